"""Estimates with 95% intervals, and paired tests. docs/statistics.md gives the methods."""

import math
from collections.abc import Sequence
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import betainc, betaincinv, gammaincinv, ndtri

from routelab.evaluation.design import TAIL, Design, Flags, Floats

Z = float(ndtri(1 - TAIL))
POWER = 0.8
SIGNIFICANCE = 2 * TAIL


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


UNKNOWN = Estimate(math.nan, math.nan, math.nan)


def allow_for_ties(estimate: Estimate, tied: float, lowest: float = 0.0) -> Estimate:
    """Widen an interval for a share `tied` of the traffic, which may all score `lowest`, or all 1."""
    value, low, high = estimate
    return Estimate(value, low + tied * (lowest - low), high + tied * (1 - high))


def proportion(hits: Flags | Floats, design: Design) -> Estimate:
    """Clopper and Pearson's interval, extended to weights and groups.

    Their bound is the share that would be seen after one more row on the far side. Here that row
    weighs as much as a typical group, which keeps the interval wide enough when the rows that weigh
    most happen to show no error.
    """
    if not len(design):
        return UNKNOWN
    share = min(design.mean(hits), 1.0)
    spread, total, unit = design.spread(hits), design.total, design.unit

    def bound(extra: int, level: float) -> float:
        mean = (share * total + extra * unit) / (total + unit)
        squares = spread + total * unit * (mean - share) ** 2 + (unit * (extra - mean)) ** 2
        if not 1e-12 < mean < 1 - 1e-12:
            return float(extra)
        size = mean * (1 - mean) * (total + unit) ** 2 / squares
        return float(betaincinv(mean * size, (1 - mean) * size, level))

    estimate = Estimate(share, min(bound(0, TAIL), share), max(bound(1, 1 - TAIL), share))
    return allow_for_ties(estimate, design.tied)


def share_from_size(share: float, size: float) -> Estimate:
    """The exact interval for a share of `size` independent rows, which need not be whole."""
    hits, misses = share * size, (1 - share) * size
    low = betaincinv(hits, misses + 1, TAIL) if hits > 1e-9 else 0.0
    high = betaincinv(hits + 1, misses, 1 - TAIL) if misses > 1e-9 else 1.0
    return Estimate(share, float(low), float(high))


def mean(values: NDArray[Any], design: Design, low: float = -math.inf) -> Estimate:
    if not len(design):
        return UNKNOWN
    value = design.mean(values)
    margin = Z * design.standard_error(values) if len(design) > 1 else math.nan
    return Estimate(value, max(value - margin, low), value + margin)


def mean_loss(losses: NDArray[Any], design: Design, surprise: float) -> Estimate:
    """Fay and Feuer's gamma interval, for a mean that rare large values decide.

    Its upper end allows for one more typical group with a loss of `surprise`.
    """
    if not len(design):
        return UNKNOWN
    value, variance = design.mean(losses), design.standard_error(losses) ** 2
    extra = surprise * design.unit / (design.total + design.unit)

    def bound(centre: float, spread: float, level: float) -> float:
        if min(centre, spread) < 1e-20:
            return centre
        return float(gammaincinv(centre**2 / spread, level) * spread / centre)

    spread = variance + (value * design.unit / design.total) ** 2
    high = bound(value + extra, variance + extra**2, 1 - TAIL)
    return Estimate(value, min(bound(value, spread, TAIL), value), high)


class Paired(NamedTuple):
    difference: Estimate
    p_value: float
    only_first: int
    only_second: int
    variance_per_row: float


class Finding(StrEnum):
    BETTER = "better"
    WORSE = "worse"
    UNCLEAR = "too close to call"


def finding(difference: Sequence[float], p_value: float = 0.0) -> Finding:
    """The one test of "better": the p-value and the interval of the difference must both say so.

    `p_value` comes corrected for the number of comparisons. A mean of costs has none.
    """
    _, low, high = difference
    if p_value < SIGNIFICANCE and (low > 0 or high < 0):
        return Finding.BETTER if low > 0 else Finding.WORSE
    return Finding.UNCLEAR


def loses_at_most(test: Paired, tolerance: float) -> bool:
    """The one test of "no worse": the whole interval of the difference is within `tolerance`."""
    return bool(test.difference.low >= -tolerance)


def paired(
    first: Flags | Floats, second: Flags | Floats, design: Design, disagree: Flags | None = None
) -> Paired:
    """Bonett and Price's interval for first minus second, and McNemar's exact test.

    `disagree` marks the rows on which the two gave different answers, right or wrong.
    """
    if not len(design):
        return Paired(UNKNOWN, math.nan, 0, 0, math.nan)
    gain = first.astype(float) - second
    value, total = design.mean(gain), design.total
    differs = gain != 0 if disagree is None else disagree
    # The two added rows, one for each side, each weigh as much as a disagreement.
    unit = max(design.take(differs).unit, design.unseen) if differs.any() else design.unit
    spread = design.spread(gain)

    def adjusted(among: float) -> tuple[float, float]:
        """The ends when the two rows join a part of the traffic that has this size."""
        seen, shrink = value * total / among, among / (among + 2 * unit)
        squares = spread + among * unit * (seen * (1 - shrink)) ** 2
        squares += 2 * unit**2 * (1 + (seen * shrink) ** 2)
        margin = Z * math.sqrt(squares) / total
        return (value - margin) * shrink, (value + margin) * shrink

    ends = list(plain := adjusted(total))
    # If the number of disagreements is known, only who wins them is uncertain.
    if design.strata is not None and differs.any():
        ends += adjusted(float(design.weights @ differs))
    difference = Estimate(value, max(min(*ends, value), -1.0), min(max(*ends, value), 1.0))
    return Paired(
        allow_for_ties(difference, design.tied, lowest=-1),
        _mcnemar(gain, design),
        int((gain > 0).sum()),
        int((gain < 0).sum()),
        ((plain[1] - plain[0]) / 2 / Z) ** 2 * len(design),
    )


def _mcnemar(gain: NDArray[np.float64], design: Design) -> float:
    wins, losses = (float(design.weights @ side) for side in (gain > 0, gain < 0))
    if not wins + losses:
        return 1.0
    # What one independent discordant pair weighs: 1, unless rows are weighted or repeated.
    unit = design.sum_of_squares(gain) / (wins + losses)
    fewer, more = sorted((wins / unit, losses / unit))
    return min(1.0, 2 * float(betainc(more, fewer + 1, 0.5)))


def holm(p_values: Sequence[float]) -> list[float]:
    """P-values corrected for their number. A test that could not be made does not count."""
    given = np.asarray(p_values, dtype=float)
    order = np.argsort(given)[: np.count_nonzero(~np.isnan(given))]
    corrected = given.copy()
    corrected[order] = np.maximum.accumulate(given[order] * np.arange(len(order), 0, -1))
    listed: list[float] = np.minimum(corrected, 1).tolist()
    return listed


def more_rows_needed(result: Paired, n: int, smallest: float, tests: int = 1) -> int:
    """Further rows for an 80% chance to show the gap seen, or one of `smallest` if that is more."""
    gap = max(abs(result.difference.value), smallest)
    needed = (ndtri(1 - TAIL / tests) + ndtri(POWER)) ** 2 * result.variance_per_row / gap**2
    more = max(math.ceil(needed) - n, 10)
    return int(round(more, 2 - len(str(more))))
