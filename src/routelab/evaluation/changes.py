"""Tests of whether a rate has risen, at a level that allows for testing every night."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import betainc, gammaln, ndtri, softmax

from routelab.evaluation.design import Design, Flags, Floats

FALSE_ALARM_CHANCE, QUIET_NIGHTS = 0.05, 30
NIGHTLY_LEVEL = FALSE_ALARM_CHANCE / QUIET_NIGHTS
"""The significance level of one night, by Bonferroni's correction for thirty."""
_MOST_CORRELATION = 0.8


class Rate(NamedTuple):
    share: float
    rows: int
    effective_size: float
    """How many independent rows would be as informative."""


class Tally(NamedTuple):
    """The sums that a test needs from one night. Those of several nights add up."""

    rows: float = 0
    weight: float = 0
    total: float = 0
    """The weighted sum of the values."""
    spread: float = 0
    """The variance of `total`, allowing for repeated sessions and texts."""
    plain_spread: float = 0
    """What that variance would be for independent rows."""
    squared_weights: float = 0
    squared_group_weights: float = 0

    @classmethod
    def of(cls, values: Flags | Floats, design: Design) -> "Tally":
        if not len(design):
            return cls()
        mean, squares = design.mean(values), float(design.weights @ design.weights)
        plain = squares * design.mean((values - mean) ** 2)
        sums = design.total, mean * design.total, design.spread(values), plain, squares
        return cls(len(design), *sums, design.total * design.unit)

    @property
    def mean(self) -> float:
        return self.total / self.weight if self.weight else math.nan

    @property
    def variance(self) -> float:
        """The variance of the mean."""
        return self.spread / self.weight**2

    def rate(self, night_variance: float = 0.0) -> Rate:
        """The mean as a share. `night_variance` is what chance adds beyond the sampling of rows."""
        share = min(max(self.mean, 0.0), 1.0)
        effective_size = self.weight**2 / self.squared_group_weights
        if self.plain_spread > 1e-9 and self.spread > 1e-9:
            design_effect = self.spread / self.plain_spread
            effective_size = min(self.weight**2 / self.squared_weights / design_effect, self.rows)
        if night_variance:
            effective_size = 1 / (
                1 / effective_size + night_variance / max(share * (1 - share), 0.01)
            )
        return Rate(share, int(self.rows), effective_size)


def between_nights(means: Floats, rows: Floats, pooled: Tally) -> float:
    """How much the true level varies from night to night: DerSimonian and Laird's estimate.

    One standard error is taken off, so that nights which are in fact alike mostly give zero.
    """
    if len(means) < 3 or pooled.spread <= 0:
        return 0.0
    weights, freedom = rows / (pooled.variance * pooled.rows), len(means) - 1
    excess = weights @ (means - pooled.mean) ** 2 - freedom - math.sqrt(2 * freedom)
    return max(float(excess / (weights.sum() - weights @ weights / weights.sum())), 0.0)


def z_of(p_value: float) -> float:
    return -float(ndtri(min(max(p_value, 1e-300), 1 - 1e-16)))


def combined_z(first: float, second: float, correlation: float) -> float:
    """Stouffer's combination of two correlated tests."""
    return (first + second) / math.sqrt(2 + 2 * min(max(correlation, 0.0), 1.0))


def controlled_z(z: float, control: float, correlation: float) -> float:
    """What is left of a test once the part that a control variable predicts is taken out."""
    correlation = min(max(correlation, 0.0), _MOST_CORRELATION)
    return (z - correlation * control) / math.sqrt(1 - correlation**2)


def log_likelihood_ratio(seen: Rate, usual: float, raised: float) -> float:
    """How much better the `usual` share explains what was seen than the `raised` one does."""
    usual, raised = (min(max(share, 0.002), 0.998) for share in (usual, raised))
    hit, miss = math.log(usual / raised), math.log((1 - usual) / (1 - raised))
    return seen.effective_size * (seen.share * hit + (1 - seen.share) * miss)


def p_of_rise(before: Rate, now: Rate) -> float:
    """Fisher's exact test, one-sided, with the mid-p correction for its discreteness."""
    sizes = [max(round(side.effective_size), 1) for side in (before, now)]
    earlier, seen = round(before.share * sizes[0]), round(now.share * sizes[1])
    possible = np.arange(max(earlier + seen - sizes[0], 0), min(earlier + seen, sizes[1]) + 1)
    rest = earlier + seen - possible
    cells = np.array([possible, sizes[1] - possible, rest, sizes[0] - rest])
    probability = softmax(-gammaln(cells + 1).sum(axis=0))
    return float(probability[possible > seen].sum() + probability[possible == seen].sum() / 2)


def p_of_excess(now: Rate, bound: float) -> float:
    """The exact binomial test of a rate against a stated bound."""
    hits = now.share * now.effective_size
    return float(betainc(hits, now.effective_size - hits + 1, bound)) if hits else 1.0
