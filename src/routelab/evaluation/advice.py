"""How many more labels a certificate would take, as a range found by simulating them."""

from typing import NamedTuple

import numpy as np

from routelab.evaluation.design import Floats
from routelab.evaluation.mean_test import Sample, p_from_sums

_FUTURES = 400
_GROWTH = np.geomspace(0.02, 300, 48)
"""The sizes to try, as multiples of the labels that there are."""
_HOPELESS = 0.8
"""If this share of the simulated futures never passes, more labels are said not to help."""
_TAIL = 0.05


class LabelsNeeded(NamedTuple):
    """Fewer than `low` are unlikely to do, and `high` very likely will. None means no number."""

    low: int | None
    likely: int | None
    high: int | None


NONE_NEEDED, NO_HELP = LabelsNeeded(0, 0, 0), LabelsNeeded(None, None, None)


def simulate_labels_needed(
    sample: Sample,
    thresholds: Floats,
    limits: Floats,
    level: float,
    *,
    labels: int,
    possible: tuple[int, ...] = (0, 1),
    tested_share: float = 1.0,
) -> LabelsNeeded:
    """The labels needed until the mean value above some threshold is provably within its limit.

    `thresholds` run from strict to lax, `possible` lists the values that a request can have, and
    it took `labels` labels to get `sample`. With a `tested_share` below 1, the test will see a
    fresh sample of that share of all labels. Each future draws its true rates from the posterior.
    """
    values = np.array(possible, dtype=float)
    band = np.searchsorted(-thresholds, -sample.confidence)  # The last band is never answered.
    counts = np.zeros((len(thresholds) + 1, len(values)))
    np.add.at(counts, (band, np.searchsorted(values, sample.values)), sample.weights)
    counts /= sample.typical_group_weight()
    size = max(counts.sum(), 1.0)

    rng = np.random.default_rng(0)
    # Jeffreys' prior is spread over the bands by their size, as the sample is.
    prior = 0.5 * (counts.sum(axis=1, keepdims=True) + 1e-3) / size
    rates = rng.dirichlet((counts + prior).ravel(), _FUTURES)
    is_kept = tested_share == 1
    totals = np.round(size * (_GROWTH if is_kept else tested_share * (1 + _GROWTH))).astype(int)
    drawn = rng.multinomial(np.diff(totals, prepend=0)[:, None], rates).cumsum(axis=0)
    tested = drawn.reshape(len(_GROWTH), _FUTURES, *counts.shape) + counts * is_kept
    answered = tested[:, :, :-1].cumsum(axis=2)

    excess = values - limits[:, None]
    over, under, worst = np.maximum(excess, 0), np.maximum(-excess, 0), np.maximum(1 - limits, 1e-9)
    p_values = p_from_sums(
        (answered * over).sum(axis=3) + worst,
        (answered * over**2).sum(axis=3) + worst**2,
        (answered * under).sum(axis=3),
        (answered * under**2).sum(axis=3),
    ).min(axis=2)
    # The real search has finer thresholds, but must pick them beforehand. It lies between the ends.
    may_pass, passes, will_pass = (
        (p_values <= level * ease).mean(axis=1) for ease in (4, 0.5, 0.1)
    )
    if passes[-1] < 1 - _HOPELESS:
        return NO_HELP

    def first(reached: Floats, share: float) -> int | None:
        if not (enough := reached >= share).any():
            return None
        more = max(int(np.ceil(_GROWTH[enough.argmax()] * labels)), 1)
        return round(more, 2 - len(str(more)))

    return LabelsNeeded(first(may_pass, _TAIL), first(passes, 0.5), first(will_pass, 1 - _TAIL))
