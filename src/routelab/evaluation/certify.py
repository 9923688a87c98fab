"""The lowest confidence threshold whose error among answered rows has a finite-sample bound.

This is Learn-then-Test (Angelopoulos et al. 2021) with a fixed sequence: thresholds are tested from
strict to lax until one fails. The sequence is chosen from the confidences alone, never from which
rows are wrong, so a poor choice can cost coverage but not the bound.
"""

from dataclasses import dataclass
from math import ceil, log
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import betainc, xlogy
from scipy.stats import binom

from routelab.core.errors import DataError

_Floats = NDArray[np.float64]

_MOST_TESTS = 2000
_MOST_WORK = 100_000_000
_SLOPES = (0.25, 1.0, 1.5, 2.5)
_FLOORS = (0.0, 0.2, 0.4)
"""Guesses at a row's chance of error: a slope times its doubt, plus a floor times the limit."""
_LIKELY = 1.5
_MOST_GROWTH = 1000


@dataclass(frozen=True)
class Certificate:
    threshold: float | None
    """Answer when confidence is at or above this. None if nothing can be certified."""
    coverage: float
    """The share of these rows that the threshold answers, by weight."""
    error: float | None
    """The error seen on those rows."""
    error_bound: float | None
    """What is certified: the true error is at most this, which is the limit that was asked for."""
    n: int
    rows_needed: int | None
    """About how many more rows would certify: 0 if certified, None if more would not help."""


class _Rows(NamedTuple):
    confidence: _Floats
    wrong: _Floats
    weights: _Floats
    units: NDArray[np.integer[Any]]
    """Numbers the groups, which are the independent pieces of evidence."""


def fewest_rows(max_error: float, level: float = 0.95) -> int:
    """How many independent rows, all of them right, it takes to certify `max_error`."""
    return ceil(log(1 - level) / log(1 - max_error))


def point_threshold(
    confidence: ArrayLike, wrong: ArrayLike, max_error: float, *, weights: ArrayLike | None = None
) -> float | None:
    """The lowest threshold whose observed error is within `max_error`. It carries no bound."""
    rows = _checked(confidence, wrong, weights, None)
    thresholds, step = np.unique(-rows.confidence, return_inverse=True)
    excess = np.bincount(step, rows.weights * (rows.wrong - max_error)).cumsum()
    within = np.flatnonzero((excess <= 1e-9) & np.isfinite(thresholds))
    return float(-thresholds[within[-1]]) if len(within) else None


def certify_threshold(
    confidence: ArrayLike,
    wrong: ArrayLike,
    max_error: float,
    *,
    weights: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    level: float = 0.95,
) -> Certificate:
    """With probability `level`, either no threshold is returned or its error is within the limit.

    `weights` are one over each row's chance of being sampled. Rows that share a value of `groups`
    may depend on each other in any way. The bound takes it that traffic holds no group heavier
    than the heaviest seen. A row whose confidence is NaN is never answered.
    """
    if not 0 < max_error < 1:
        raise DataError(f"The largest error must lie between 0 and 1, such as 0.05: {max_error}.")
    if not 0 < level < 1:
        raise DataError(f"The level must lie between 0 and 1, such as 0.95: {level}.")
    rows = _checked(confidence, wrong, weights, groups)
    n = len(rows.confidence)
    heaviest = float(np.bincount(rows.units, rows.weights).max(initial=0))

    best = None
    for threshold in _sequence(rows, heaviest, max_error, level):
        if _p_value(rows, threshold, max_error, heaviest) > 1 - level:
            break
        best = float(threshold)
    if best is None:
        return Certificate(None, 0.0, None, None, n, _rows_needed(rows, heaviest, max_error, level))
    answered = rows.weights * (rows.confidence >= best)
    coverage, error = answered.sum() / rows.weights.sum(), answered @ rows.wrong / answered.sum()
    return Certificate(best, float(coverage), float(error), max_error, n, 0)


def _checked(
    confidence: ArrayLike, wrong: ArrayLike, weights: ArrayLike | None, groups: ArrayLike | None
) -> _Rows:
    scores = np.asarray(confidence, dtype=float)
    errors = np.asarray(wrong, dtype=float)
    mass = np.ones(len(scores)) if weights is None else np.asarray(weights, dtype=float)
    units = np.arange(len(scores))
    if groups is not None:
        number_of: dict[Any, int] = {}
        names = np.asarray(groups, dtype=object).tolist()
        # A row with no group is a group of its own.
        keys = [object() if name is None or name != name else name for name in names]
        units = np.array([number_of.setdefault(key, len(number_of)) for key in keys], dtype=int)
    if not len(scores) == len(errors) == len(mass) == len(units):
        raise DataError("Confidences, errors, weights and groups must be equally many.")
    if not np.isin(errors, (0, 1)).all():
        raise DataError("Each row must be wrong (true) or right (false).")
    if not (np.isfinite(mass) & (mass > 0)).all():
        raise DataError("Weights must be positive numbers.")
    return _Rows(np.where(np.isnan(scores), -np.inf, scores), errors, mass, units)


def _p_value(rows: _Rows, threshold: float, max_error: float, heaviest: float) -> float:
    """For the hypothesis that the error at this threshold is over `max_error`.

    Each group's excess of errors gets an exponential random weight, one more group of the heaviest
    kind is imagined to be all wrong, and this is the chance that the total is positive. For plain
    rows that is exactly the binomial test. Otherwise each side is matched to a gamma variable.
    """
    answered = rows.weights * (rows.confidence >= threshold)
    excess = np.bincount(rows.units, answered * (rows.wrong - max_error))
    over, under = np.append(excess[excess > 0], heaviest * (1 - max_error)), -excess[excess < 0]
    if not len(under):
        return 1.0
    up, down = over @ over / over.sum(), under @ under / under.sum()
    return float(betainc(under.sum() / down, over.sum() / up, up / (up + down)))


def _totals(rows: _Rows, values: _Floats, heaviest: float) -> tuple[_Floats, _Floats, _Floats]:
    """Thresholds from strict to lax; what each answers, in heaviest groups; its mean value."""
    negated, step = np.unique(-rows.confidence, return_inverse=True)
    usable = np.isfinite(negated)
    mass = np.bincount(step, rows.weights).cumsum()[usable]
    means = np.bincount(step, rows.weights * values).cumsum()[usable] / mass
    return -negated[usable], mass / heaviest, means


def _sequence(rows: _Rows, heaviest: float, max_error: float, level: float) -> _Floats:
    """The thresholds to test. The first failure ends the search, so each must be worth its risk."""
    thresholds, sizes, doubt = _totals(rows, np.clip(1 - rows.confidence, 0, 1), heaviest)
    most = int(np.clip(_MOST_WORK // max(len(rows.wrong), 1), 100, _MOST_TESTS))
    if len(sizes) > most:
        kept = np.unique(np.searchsorted(sizes, np.linspace(0, sizes[-1], most)))
        thresholds, sizes, doubt = thresholds[kept], sizes[kept], doubt[kept]
    counts = np.floor(sizes + 1e-6)
    affordable = binom.ppf(1 - level, counts, max_error) - 1
    if not (affordable >= 0).any():
        return thresholds[-1:]

    # A strict threshold has too few rows to pass, and a lax one too many errors.
    rates = [slope * doubt + floor * max_error for slope in _SLOPES for floor in _FLOORS]
    chance = binom.cdf(affordable, counts, np.minimum(rates, 0.999)).mean(axis=0)
    start = int(np.flatnonzero(chance >= (1 - 1e-3) * chance.max())[0])
    start = max(start, int(np.argmax(affordable >= 0)))
    # Where errors should be rare, only a threshold that affords one more of them is tested.
    worthwhile = (np.diff(affordable, prepend=-1) > 0) | (1 - thresholds > _LIKELY * max_error)
    worthwhile[[start, -1]] = True
    sequence: _Floats = thresholds[start:][worthwhile[start:]]
    return sequence


def _rows_needed(rows: _Rows, heaviest: float, max_error: float, level: float) -> int | None:
    """How many more rows like these would let the most promising threshold pass."""
    n, fewest = len(rows.confidence), fewest_rows(max_error, level)
    if not n:
        return fewest
    _, sizes, rate = _totals(rows, rows.wrong, heaviest)
    # A handful of lucky rows at the top promises nothing.
    promising = (rate < max_error) & (sizes >= min(fewest / 3, sizes.max(initial=0) / 2))
    if not promising.any():
        return None if sizes.max(initial=0) >= fewest or not len(sizes) else max(fewest - n, n)
    rate = rate[promising]
    # Chernoff's bound, which at no errors is the exact count.
    surprise = xlogy(rate, rate / max_error) + (1 - rate) * np.log((1 - rate) / (1 - max_error))
    growth = float((-log(1 - level) / np.maximum(surprise * sizes[promising], 1e-12)).min())
    if growth > _MOST_GROWTH and sizes.max() >= fewest:
        return None
    return ceil(n * (growth - 1) - 1e-9) if growth > 1 else n
