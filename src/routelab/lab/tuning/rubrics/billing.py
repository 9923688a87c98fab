"""The before-and-after table for a new rubric, from the requests of the locked test split."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from routelab.config.loader import Config
from routelab.lab.replay.change import Baseline
from routelab.lab.results.bill import Bill
from routelab.lab.tuning.rubrics.splits import Part

_LEAST_REPLAYED = 0.99


@dataclass(frozen=True, eq=False, kw_only=True)
class _SampledBaseline(Baseline):
    sample: "pd.Series[float]"

    @cached_property
    def weights(self) -> "pd.Series[float]":
        return self.sample


def bill_on_test(baseline: Baseline, changed: Config, test: Part) -> Bill:
    """Only the test split has replies for both rubrics and played no part in the choice.

    It tells how the figures change. Today's come from all the traffic if all of it has verdicts.
    """
    items, replayed = baseline.evidence.items, baseline.weights.index
    weights = test.design.weights * len(items) / test.design.total
    sample = pd.Series(weights, items.index[test.at])
    sample = sample[sample.index.isin(replayed)]
    # A request may be pinned by an earlier turn, so its whole session is replayed.
    sessions = items["session"].loc[replayed].to_numpy()
    is_tested = replayed.isin(sample.index)
    ids = replayed[is_tested | (np.isin(sessions, sessions[is_tested]) & (sessions != 0))]
    if len(baseline.rows) < _LEAST_REPLAYED * len(baseline.passes.requests):
        baseline = _SampledBaseline(
            baseline.connection,
            baseline.config,
            baseline.evidence,
            baseline.window,
            baseline.progress,
            sample=sample.reindex(ids, fill_value=0.0),
        )
    return baseline.bill(baseline.replay(changed, ids.tolist()), sample)
