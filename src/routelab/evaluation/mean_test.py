"""A test that a weighted mean of values up to 1 is below a limit. Every certificate rests on it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq
from scipy.special import betainc

from routelab.evaluation.design import Flags, Floats, Ints

_PRECISION = 1e-5


class Sample(NamedTuple):
    """Each array has an entry for every request."""

    confidence: Floats
    """Minus infinity where the request is never answered."""
    values: Floats
    weights: Floats
    groups: Ints
    """Numbered from 0. Groups are the independent pieces of evidence."""

    def take(self, rows: Flags) -> "Sample":
        return Sample(*(column[rows] for column in self))  # type: ignore[arg-type]

    def answered_at(self, threshold: float) -> "Sample":
        return self.take(self.confidence >= threshold)

    def heaviest_group_weight(self) -> float:
        return float(np.bincount(self.groups, self.weights).max(initial=0))

    def typical_group_weight(self) -> float:
        sums = np.bincount(self.groups, self.weights)
        return float(sums @ sums / sums.sum()) if len(sums) else 1.0


def p_above(sample: Sample, limit: float, unseen_weight: float) -> float:
    """The p-value of the hypothesis that the true mean is over `limit`.

    Each group's excess over the limit gets an exponential random weight, one more group that weighs
    `unseen_weight` is imagined to have the worst value, and this is the probability that the total
    is positive (Gaffke's test). For plain values of 0 and 1 that is the exact binomial test.
    """
    excess = np.bincount(sample.groups, sample.weights * (sample.values - limit))
    over, under = np.append(excess[excess > 0], unseen_weight * (1 - limit)), -excess[excess < 0]
    return float(p_from_sums(over.sum(), over @ over, under.sum(), under @ under))


def p_from_sums(
    over: ArrayLike, over_squares: ArrayLike, under: ArrayLike, under_squares: ArrayLike
) -> Floats:
    """`p_above` from the sums of each side, with each side matched to a gamma variable."""
    over, under = np.maximum(over, 1e-300), np.asarray(under)
    with np.errstate(invalid="ignore", divide="ignore"):
        up, down = np.divide(over_squares, over), np.divide(under_squares, under)
        return np.where(under > 0, betainc(under / down, over / up, up / (up + down)), 1.0)


def upper_bound(sample: Sample, unseen_weight: float, level: float, lowest: float = 0.0) -> float:
    """The lowest limit, from `lowest` up to 1, that passes `p_above` at `level`."""

    def excess(limit: float) -> float:
        return p_above(sample, limit, unseen_weight) - level

    if excess(highest := 1 - _PRECISION) > 0:
        return 1.0
    return float(brentq(excess, lowest, highest, xtol=_PRECISION)) + _PRECISION
