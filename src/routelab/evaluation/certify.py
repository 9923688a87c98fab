"""The lowest confidence threshold whose error among answered requests has a finite-sample bound.

This is Learn-then-Test (Angelopoulos et al. 2021) with a fixed sequence: thresholds are tested from
strict to lax until one fails. The sequence is chosen from the confidences alone, never from which
answers are wrong, so a poor choice can cost coverage but not the bound.
"""

from dataclasses import dataclass
from math import ceil, log
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import binom

from routelab.core.errors import DataError
from routelab.evaluation.advice import NO_HELP, NONE_NEEDED, LabelsNeeded, simulate_labels_needed
from routelab.evaluation.design import Floats
from routelab.evaluation.mean_test import Sample, p_above

_MOST_TESTS = 2000
_MOST_WORK = 100_000_000
_SLOPES = (0.25, 1.0, 1.5, 2.5)
_FLOORS = (0.0, 0.2, 0.4)
"""Guesses at an answer's probability of error: a slope times its doubt, plus a floor times the limit."""
_LIKELY = 1.5
_SHARES_ANSWERED = (0.1, 0.2, 0.3, 0.45, 0.6, 0.8, 1.0)
_LOOSER_LIMITS = (0.01, 0.02, 0.03, 0.05, 0.08, 0.1, 0.12, 0.15, 0.2, 0.25, 0.3, 0.4)


@dataclass(frozen=True)
class Certificate:
    threshold: float | None
    """Answer when confidence is at or above this. None if nothing can be certified."""
    coverage: float
    """The share of these requests that the threshold answers, by weight."""
    error: float | None
    """The error seen on those requests."""
    error_bound: float | None
    """What is certified: the true error is at most this, which is the limit that was asked for."""
    n: int
    labels_needed: LabelsNeeded
    supported_error: float | None
    """If nothing is certified, the lowest of some round limits that these labels do certify."""

    @property
    def rows_needed(self) -> int | None:
        """About how many more labels would certify: 0 if certified, None if there is no number."""
        return self.labels_needed.likely


def fewest_rows(max_error: float, level: float = 0.95) -> int:
    """How many independent labels, all answered rightly, it takes to certify `max_error`."""
    return ceil(log(1 - level) / log(1 - max_error))


def point_threshold(
    confidence: ArrayLike, wrong: ArrayLike, max_error: float, *, weights: ArrayLike | None = None
) -> float | None:
    """The lowest threshold whose observed error is within `max_error`. It carries no bound."""
    sample = _checked(confidence, wrong, weights, None)
    thresholds, step = np.unique(-sample.confidence, return_inverse=True)
    excess = np.bincount(step, sample.weights * (sample.values - max_error)).cumsum()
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
    advise: bool = True,
) -> Certificate:
    """With probability `level`, either no threshold is returned or its error is within the limit.

    `weights` are one over each request's inclusion probability. Requests that share a value of
    `groups` may depend on each other in any way. The bound assumes that traffic holds no group
    heavier than the heaviest seen. A request whose confidence is NaN is never answered. Without
    `advise`, a failure does not work out the labels needed or the error supported.
    """
    if not 0 < max_error < 1:
        raise DataError(f"The largest error must lie between 0 and 1, such as 0.05: {max_error}.")
    if not 0 < level < 1:
        raise DataError(f"The level must lie between 0 and 1, such as 0.95: {level}.")
    sample = _checked(confidence, wrong, weights, groups)
    count = len(sample.values)
    if (threshold := _lowest_passing(sample, max_error, level)) is not None:
        answered = sample.answered_at(threshold)
        coverage = float(answered.weights.sum() / sample.weights.sum())
        error = float(np.average(answered.values, weights=answered.weights))
        return Certificate(threshold, coverage, error, max_error, count, NONE_NEEDED, None)
    if not advise:
        return Certificate(None, 0.0, None, None, count, NO_HELP, None)
    looser = (limit for limit in _LOOSER_LIMITS if limit > max_error)
    supported = next(
        (limit for limit in looser if _lowest_passing(sample, limit, level) is not None), None
    )
    needed = labels_needed(sample, max_error, level)
    return Certificate(None, 0.0, None, None, count, needed, supported)


def labels_needed(
    sample: Sample, max_error: float, level: float = 0.95, tested_share: float = 1.0
) -> LabelsNeeded:
    """The further labels that would certify a threshold which answers a tenth or more."""
    answerable = sample.take(np.isfinite(sample.confidence))
    fewest = ceil(fewest_rows(max_error, level) / tested_share) - len(sample.values)
    if not len(answerable.values):
        return NO_HELP if len(sample.values) else LabelsNeeded(fewest, fewest, None)
    quantiles = 1 - np.array(_SHARES_ANSWERED)
    thresholds = np.unique(np.quantile(answerable.confidence, quantiles, method="lower"))[::-1]
    limits = np.full(len(thresholds), max_error)
    needed = simulate_labels_needed(
        sample, thresholds, limits, 1 - level, labels=len(sample.values), tested_share=tested_share
    )
    return LabelsNeeded(*(count and max(count, fewest) for count in needed))


def _checked(
    confidence: ArrayLike, wrong: ArrayLike, weights: ArrayLike | None, groups: ArrayLike | None
) -> Sample:
    scores = np.asarray(confidence, dtype=float)
    errors = np.asarray(wrong, dtype=float)
    mass = np.ones(len(scores)) if weights is None else np.asarray(weights, dtype=float)
    numbers = np.arange(len(scores))
    if groups is not None:
        number_of: dict[Any, int] = {}
        names = np.asarray(groups, dtype=object).tolist()
        # A request with no group is a group of its own.
        keys = [object() if name is None or name != name else name for name in names]
        numbers = np.array([number_of.setdefault(key, len(number_of)) for key in keys], dtype=int)
    if not len(scores) == len(errors) == len(mass) == len(numbers):
        raise DataError("Confidences, errors, weights and groups must be equally many.")
    if not np.isin(errors, (0, 1)).all():
        raise DataError("Each answer must be wrong (true) or right (false).")
    if not (np.isfinite(mass) & (mass > 0)).all():
        raise DataError("Weights must be positive numbers.")
    return Sample(np.where(np.isnan(scores), -np.inf, scores), errors, mass, numbers)


def _lowest_passing(sample: Sample, max_error: float, level: float) -> float | None:
    heaviest, lowest = sample.heaviest_group_weight(), None
    for threshold in _sequence(sample, heaviest, max_error, level):
        if p_above(sample.answered_at(threshold), max_error, heaviest) > 1 - level:
            break
        lowest = float(threshold)
    return lowest


def _sequence(sample: Sample, heaviest: float, max_error: float, level: float) -> Floats:
    """The thresholds to test. The first failure ends the search, so each must be worth its risk."""
    negated, step = np.unique(-sample.confidence, return_inverse=True)
    usable = np.isfinite(negated)
    mass = np.bincount(step, sample.weights).cumsum()[usable]
    doubts = sample.weights * np.clip(1 - sample.confidence, 0, 1)
    thresholds, sizes = -negated[usable], mass / heaviest
    doubt = np.bincount(step, doubts).cumsum()[usable] / mass
    most = int(np.clip(_MOST_WORK // max(len(sample.values), 1), 100, _MOST_TESTS))
    if len(sizes) > most:
        kept = np.unique(np.searchsorted(sizes, np.linspace(0, sizes[-1], most)))
        thresholds, sizes, doubt = thresholds[kept], sizes[kept], doubt[kept]
    counts = np.floor(sizes + 1e-6)
    affordable = binom.ppf(1 - level, counts, max_error) - 1
    if not (affordable >= 0).any():
        return thresholds[-1:]

    # A strict threshold has too few labels to pass, and a lax one too many errors.
    rates = [slope * doubt + floor * max_error for slope in _SLOPES for floor in _FLOORS]
    power = binom.cdf(affordable, counts, np.minimum(rates, 0.999)).mean(axis=0)
    start = int(np.flatnonzero(power >= (1 - 1e-3) * power.max())[0])
    start = max(start, int(np.argmax(affordable >= 0)))
    # Where errors should be rare, only a threshold that affords one more of them is tested.
    worthwhile = (np.diff(affordable, prepend=-1) > 0) | (1 - thresholds > _LIKELY * max_error)
    worthwhile[[start, -1]] = True
    sequence: Floats = thresholds[start:][worthwhile[start:]]
    return sequence
