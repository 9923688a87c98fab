"""The requests on which choices for one axis are tried: the labelled ones, and a sample of all."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from routelab.catalog.prices import cost_of
from routelab.evaluation.design import Design, Flags, Floats, Ints
from routelab.lab.evidence.evidence import Evidence
from routelab.lab.replay.billing import answer_codes, grade
from routelab.lab.replay.change import Baseline
from routelab.lab.replay.passes import routes_by_answer
from routelab.lab.replay.prices import UNDER, PricedRoute, compare

NO_FOLD = -1


@dataclass(frozen=True, eq=False)
class Panel:
    """Its rows are the labelled requests, and then the openers of the sampled conversations.

    A pinned request is routed by its opener's answer, so a labelled row is classified as its opener.
    """

    baseline: Baseline
    evidence: Evidence
    labelled: Ints
    """Item ids."""
    design: Design
    folds: Ints
    """For each labelled row."""
    sample: "pd.Series[float]"
    """The weight of each request of the sampled conversations."""

    @property
    def axis(self) -> str:
        return self.evidence.axis.name

    @cached_property
    def conversations(self) -> pd.DataFrame:
        """The sampled requests that were routed by an answer on the axis."""
        rows = self.baseline.rows
        rows = rows.loc[rows.index.intersection(self.sample.index[self.sample > 0])]
        return rows[answer_codes(self.evidence, rows) >= 0]

    @cached_property
    def openers(self) -> Ints:
        """For each row, the id of the request that is classified."""
        of_labelled = self.baseline.rows["opener"][self.labelled]
        return np.concatenate([of_labelled, self.conversations["opener"].unique()])

    @cached_property
    def row_folds(self) -> Ints:
        return np.append(self.folds, np.full(len(self.openers) - len(self.folds), NO_FOLD))

    @cached_property
    def traffic(self) -> Floats:
        """For each row, its share of the sampled conversations. A labelled row has none."""
        weights = self.sample[self.openers].to_numpy(np.float64) * (self.row_folds == NO_FOLD)
        shares: Floats = weights / max(weights.sum(), 1e-12)
        return shares

    @cached_property
    def truth(self) -> Ints:
        """For each row, its label's code, or 0."""
        labels = self.evidence.label[self.evidence.items.index.get_indexer(pd.Index(self.labelled))]
        return np.append(labels, np.zeros(len(self.openers) - len(labels), dtype=np.int64))

    @cached_property
    def today(self) -> Ints:
        """For each row, the code of the answer that today's config gives."""
        return answer_codes(self.evidence, self.baseline.rows.loc[self.openers])

    def consequences(self, codes: Ints) -> tuple[Floats, Flags]:
        """For each row of answers: what each conversation then costs, and which get too weak a model.

        The costs are 0 if any is unknown.
        """
        baseline, count = self.baseline, len(self.labelled)
        *routes, due = routes_by_answer(
            baseline.connection,
            baseline.config,
            self.evidence,
            self.openers,
            np.vstack([codes, self.truth]),
        )
        usages = baseline.passes.requests["usage"][self.conversations.index]
        turns = usages.groupby(self.conversations["opener"]).agg(list).to_dict()
        costs: dict[tuple[int, str], float] = {}

        def cost(opener: int, route: PricedRoute | None) -> float:
            if route is None or route.refused:
                return 0.0
            if (key := (opener, route.route)) not in costs:
                each = [cost_of(usage, route.row) for usage in turns[opener]]
                costs[key] = float(np.array(each, dtype=float).sum())
            return costs[key]

        spend, too_weak = np.zeros(codes.shape), np.zeros(codes.shape, dtype=bool)
        sampled = self.openers[count:].tolist()
        for index, row in enumerate(routes):
            spend[index, count:] = list(map(cost, sampled, row[count:]))
            too_weak[index, :count] = [
                given is not None and right is not None and compare(given, right)[0] == UNDER
                for given, right in zip(row[:count], due[:count], strict=True)
            ]
        return np.zeros(codes.shape) if np.isnan(spend).any() else spend, too_weak


def gather_panel(
    baseline: Baseline, evidence: Evidence, sample: "pd.Series[float]", folds: Mapping[int, int]
) -> Panel:
    graded = grade(evidence, baseline.sides(baseline.rows, sample))
    own_folds = np.array([folds[id_] for id_ in graded.ids.tolist()], dtype=np.int64)
    return Panel(baseline, evidence, graded.ids, graded.design, own_folds, sample)
