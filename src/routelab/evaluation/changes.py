"""Tests of whether a rate has risen, at a level that allows for testing every night."""

from typing import NamedTuple

import numpy as np
from scipy.special import betainc, gammaln, softmax

from routelab.evaluation.design import Design, Flags

FALSE_ALARM_CHANCE, QUIET_NIGHTS = 0.05, 30
NIGHTLY_LEVEL = FALSE_ALARM_CHANCE / QUIET_NIGHTS
"""The significance level that all of one night's tests share, by Bonferroni's correction."""


class Rate(NamedTuple):
    share: float
    rows: int
    worth: float
    """The effective sample size: how many independent rows would be as informative."""


def rate(hits: Flags, design: Design) -> Rate:
    share = min(design.mean(hits), 1.0)
    worth = design.total / design.unit
    if 0 < share < 1 and (spread := design.spread(hits)):
        worth = min(share * (1 - share) * design.total**2 / spread, len(design))
    return Rate(share, len(design), worth)


def p_of_rise(before: Rate, now: Rate) -> float:
    """Fisher's exact test, one-sided, with the mid-p correction for its discreteness."""
    sizes = [max(round(side.worth), 1) for side in (before, now)]
    earlier, seen = round(before.share * sizes[0]), round(now.share * sizes[1])
    possible = np.arange(max(earlier + seen - sizes[0], 0), min(earlier + seen, sizes[1]) + 1)
    rest = earlier + seen - possible
    cells = np.array([possible, sizes[1] - possible, rest, sizes[0] - rest])
    probability = softmax(-gammaln(cells + 1).sum(axis=0))
    return float(probability[possible > seen].sum() + probability[possible == seen].sum() / 2)


def p_of_excess(now: Rate, bound: float) -> float:
    """The exact binomial test of a rate against a stated bound."""
    hits = now.share * now.worth
    return float(betainc(hits, now.worth - hits + 1, bound)) if hits else 1.0
