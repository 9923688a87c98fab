"""How much of the quality gap between two models a forecast recovers, and at what threshold.

A row's gain is the strong model's outcome less the weak one's. Low scores go to the strong model.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from routelab.evaluation.design import TAIL, Design, Flags, Floats, Ints
from routelab.evaluation.intervals import UNKNOWN, Estimate, Z

_RESAMPLES = 400
_PLACES = 6
"""Scores that agree to this many places are tied: 0.7 - 0.1 must not differ from 0.6."""
_SLACK = 1e-9


@dataclass(frozen=True, eq=False)
class GapCurve:
    """A point for each cut between two scores. Between points, tied rows go at random."""

    scores: Floats
    """The distinct scores, ascending. Point `k` sends the first `k` to the strong model."""
    share: Floats
    gained: Floats
    """The rise in quality over using the weak model alone."""

    @property
    def gap(self) -> float:
        return float(self.gained[-1])

    def share_for(self, part: float) -> float:
        """The least share of strong calls that recovers this part of the gap."""
        if self.gap <= _SLACK:
            return math.nan
        wanted = part * self.gap
        last = int(np.argmax(self.gained >= wanted - _SLACK))
        span = slice(max(last - 1, 0), last + 1)
        return float(np.interp(wanted, self.gained[span], self.share[span]))

    @property
    def mean_recovered(self) -> float:
        """Over all budgets: RouteLLM's average performance gap recovered. Random gives 0.5."""
        area = np.diff(self.share) @ (self.gained[1:] + self.gained[:-1]) / 2
        return float(area / self.gap) if self.gap > _SLACK else math.nan


def gap_curve(score: Floats, gain: Floats, weights: Floats) -> GapCurve:
    return _curve(*np.unique(score.round(_PLACES), return_inverse=True), gain, weights)


def _curve(scores: Floats, rank: Ints, gain: Floats, weights: Floats) -> GapCurve:
    share, gained = (
        np.append(0.0, np.bincount(rank, terms, len(scores)).cumsum() / weights.sum())
        for terms in (weights, weights * gain)
    )
    return GapCurve(scores, share, gained)


def summarise(score: Floats, gain: Floats, design: Design) -> tuple[Estimate, Estimate]:
    """The share that recovers half of the gap, and the mean recovered, by a bootstrap of groups."""
    scores, rank = np.unique(score.round(_PLACES), return_inverse=True)
    groups = np.unique(design.groups, return_inverse=True)[1]
    rng, count = np.random.default_rng(0), int(groups.max()) + 1

    def measure(weights: Floats) -> tuple[float, float]:
        curve = _curve(scores, rank, gain, weights)
        return curve.share_for(0.5), curve.mean_recovered

    times = (np.bincount(rng.integers(count, size=count), None, count) for _ in range(_RESAMPLES))
    resampled = np.array([measure(design.weights * drawn[groups]) for drawn in times])
    # Where the gap itself is in doubt, no part of it has bounds.
    doubted = np.isnan(resampled[:, 0]).mean() > TAIL
    ends = np.full((2, 2), np.nan) if doubted else np.nanquantile(resampled, [TAIL, 1 - TAIL], 0)
    half, mean = (
        Estimate(value, *ends[:, index].tolist())
        for index, value in enumerate(measure(design.weights))
    )
    return half, mean


def recovered(to_strong: Flags, gain: Floats, design: Design) -> Estimate:
    """The part of the gap that one way of routing recovers. The interval is that of a ratio."""
    if (gap := design.mean(gain)) <= _SLACK:
        return UNKNOWN
    part = design.mean(gain * to_strong) / gap
    margin = Z * design.standard_error(gain * (to_strong - part)) / gap
    return Estimate(part, part - margin, part + margin)


class Goal(NamedTuple):
    """One of the two is set."""

    gap: float | None = None
    max_strong: float | None = None


class Setting(NamedTuple):
    base: float
    step: float

    def to_strong(self, p_solve: Floats, steps: Ints) -> Flags:
        sent: Flags = (p_solve - self.step * steps).round(_PLACES) < self.base
        return sent


def choose_setting(
    p_solve: Floats,
    steps: Ints,
    gain: Floats,
    weights: Floats,
    goal: Goal,
    step_sizes: Sequence[float] = (0.0,),
) -> Setting:
    """The fewest strong calls that reach the gap, or the best quality within the share.

    If no setting meets the goal, it is the nearest. Of equals, the earliest step size wins.
    """
    found = []
    for step in step_sizes:
        curve, top = gap_curve(p_solve - step * steps, gain, weights), round(1 - 2 * step, _PLACES)
        below, above = np.append(-np.inf, curve.scores), np.append(curve.scores, np.inf)
        if goal.gap is not None:
            keys = [np.maximum(goal.gap * curve.gap - curve.gained, 0), curve.share, -curve.gained]
        else:
            excess = curve.share - (goal.max_strong or 0.0)
            keys = [np.maximum(excess, 0), -curve.gained, curve.share]
        # A router takes no base below 0, nor one that two steps carry past 1.
        allowed = np.flatnonzero((above >= 0) & (below < top))
        ranks = np.array(keys).round(9)[:, allowed]
        best = np.lexsort(ranks[::-1])[0]
        base = roundest_between(max(below[allowed[best]], 0.0), min(above[allowed[best]], top))
        found.append((ranks[:, best].tolist(), Setting(base, step)))
    return min(found, key=lambda candidate: candidate[0])[1]


def roundest_between(low: float, high: float) -> float:
    """A short decimal that equals neither, so that `>` and `>=` cut at the same place."""
    middle = float(low + high) / 2
    rounded = (round(middle, places) for places in range(1, _PLACES + 2))
    return next((number for number in rounded if low < number < high), middle)


def route_held_out(
    p_solve: Floats,
    steps: Ints,
    gain: Floats,
    weights: Floats,
    folds: Ints,
    goal: Goal,
    step_sizes: Sequence[float] = (0.0,),
) -> Flags:
    """Which rows go to the strong model, under a setting chosen without their fold."""
    to_strong = np.zeros(len(gain), dtype=bool)
    for fold in np.unique(folds):
        out, rest = folds == fold, folds != fold
        setting = choose_setting(
            p_solve[rest], steps[rest], gain[rest], weights[rest], goal, step_sizes
        )
        to_strong[out] = setting.to_strong(p_solve[out], steps[out])
    return to_strong
