"""Whether a rate has risen, tested so that checking it every night stays honest."""

from typing import NamedTuple

import numpy as np
from scipy.special import betainc, gammaln

from routelab.evaluation.design import Design, Flags

FALSE_ALARM_CHANCE, QUIET_NIGHTS = 0.05, 30
NIGHTLY_LEVEL = FALSE_ALARM_CHANCE / QUIET_NIGHTS
"""Shared among all of a night's tests, so that their number and their overlap do not matter."""


class Rate(NamedTuple):
    share: float
    rows: int
    worth: float
    """The number of independent rows that would tell as much."""


def rate(hits: Flags, design: Design) -> Rate:
    share = min(design.mean(hits), 1.0)
    worth = design.total / design.unit
    if 0 < share < 1 and (spread := design.spread(hits)):
        worth = min(share * (1 - share) * design.total**2 / spread, len(design))
    return Rate(share, len(design), worth)


def p_of_rise(before: Rate, now: Rate) -> float:
    """Fisher's exact test, one-sided, with the mid-p correction for its discreteness."""
    sizes = [max(round(it.worth), 1) for it in (before, now)]
    earlier, seen = round(before.share * sizes[0]), round(now.share * sizes[1])
    possible = np.arange(max(earlier + seen - sizes[0], 0), min(earlier + seen, sizes[1]) + 1)
    rest = earlier + seen - possible
    logs = -(
        gammaln(possible + 1)
        + gammaln(sizes[1] - possible + 1)
        + gammaln(rest + 1)
        + gammaln(sizes[0] - rest + 1)
    )
    chances = np.exp(logs - logs.max())
    return float(
        (chances[possible > seen].sum() + chances[possible == seen].sum() / 2) / chances.sum()
    )


def p_of_excess(now: Rate, bound: float) -> float:
    """The exact binomial test of a rate against a stated bound."""
    hits = now.share * now.worth
    return float(betainc(hits, now.worth - hits + 1, bound)) if hits else 1.0
