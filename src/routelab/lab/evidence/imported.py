"""Labels that were drawn elsewhere, and imported with their inclusion probabilities.

No round of this store says which requests they were drawn from, so that is worked out from them.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from sqlalchemy import Connection

from routelab.evaluation.design import Flags, Floats, Ints
from routelab.store.draws import latest_states
from routelab.store.queries import Axis
from routelab.store.schema import LABELLED

_MOST_EXPECTED_DRAWS = 7
"""Where this many draws are expected, the probability of none is under 0.001."""
_MOST_STANDARD_ERRORS = 3


@dataclass(frozen=True, eq=False)
class ImportedSample:
    drawn: Flags
    """The items that have such a label."""
    reach: Flags
    """The items that they could have been drawn from."""


def find_imported(
    connection: Connection, axis: Axis, items: pd.DataFrame, probability: Floats
) -> ImportedSample | None:
    drawn = ~np.isnan(probability)
    if drawn.any():
        states = latest_states(connection, axis.id)
        drawn[drawn] = ~items.index[drawn].isin(states.index[states == LABELLED])
    return ImportedSample(drawn, reach_of(drawn, probability, items)) if drawn.any() else None


def reach_of(drawn: Flags, probability: Floats, items: pd.DataFrame) -> Flags:
    """A sample reaches from its first request to its last, and over an end too short for a draw."""
    seen_at, has_text = items["seen_at"].to_numpy(), items["text_id"].to_numpy() != 0
    rate = drawn.sum() / (1 / probability[drawn]).sum()
    reach: Flags = has_text.copy()
    for beyond in (seen_at < seen_at[drawn].min(), seen_at > seen_at[drawn].max()):
        if rate * (beyond & has_text).sum() > _MOST_EXPECTED_DRAWS:
            reach &= ~beyond
    return reach


def is_sample_of(pool: Floats, weights: Floats, probability: Floats) -> bool:
    """Whether drawn labels' weights add up to the size of a pool, given as its items' weights.

    They add up to far more in a store that got the labels without the rest of their traffic.
    """
    error = np.sqrt(weights**2 @ (1 - probability))
    is_near = abs(weights.sum() - pool.sum()) <= _MOST_STANDARD_ERRORS * error
    return bool(is_near and len(pool) > len(weights))


def join_samples(
    probability: Floats, imported: ImportedSample, pool: Flags, strata: Ints
) -> Floats:
    """Return one over each label's weight, where this store's queue drew from the same traffic.

    Each of the two samples represents that traffic by itself. Left so, ten new labels would weigh
    as much as a thousand imported ones. Instead each label counts for itself, and the samples
    share the unlabelled items of the queue's `pool` by their effective sizes.
    """
    weights, drawn, in_both = 1 / probability, ~np.isnan(probability), imported.reach & pool
    for stratum in np.unique(strata[in_both & drawn & ~imported.drawn]):
        here = in_both & (strata == stratum)
        theirs, ours = here & imported.drawn, here & drawn & ~imported.drawn
        sizes = [_effective_size(weights[sample]) for sample in (theirs, ours)]
        unlabelled = (here & ~drawn).sum()
        our_part = unlabelled * sizes[1] / sum(sizes)
        their_part = unlabelled - our_part
        if not is_sample_of(np.ones(here.sum()), weights[theirs], probability[theirs]):
            their_part += max(weights[theirs].sum() - here.sum(), 0)  # Traffic that is not stored.
        for sample, part in ((theirs, their_part), (ours, our_part)):
            weights[sample] = 1 + part * weights[sample] / weights[sample].sum()
    return 1 / weights


def _effective_size(weights: Floats) -> float:
    return float(weights.sum() ** 2 / (weights @ weights)) if len(weights) else 0.0
