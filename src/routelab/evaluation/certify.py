"""The lowest confidence threshold whose error among answered rows has a finite-sample bound."""

from dataclasses import dataclass
from math import ceil, log
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import betainc

from routelab.core.errors import DataError

_Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Certificate:
    threshold: float | None
    """Answer when confidence is at or above this. None if nothing can be certified."""
    coverage: float
    error: float | None
    error_bound: float | None
    n: int
    rows_needed: int | None
    """About how many more rows would certify: 0 if certified, None if more would not help."""


def fewest_rows(max_error: float, level: float = 0.95) -> int:
    """How many independent rows, all of them right, it takes to certify `max_error`."""
    return ceil(log(1 - level) / log(1 - max_error))


def point_threshold(
    confidence: ArrayLike, wrong: ArrayLike, max_error: float, *, weights: ArrayLike | None = None
) -> float | None:
    """The lowest threshold whose observed error is within `max_error`. It carries no bound."""
    scores = np.asarray(confidence, dtype=float)
    mass = np.ones(len(scores)) if weights is None else np.asarray(weights, dtype=float)
    thresholds, step = np.unique(-scores, return_inverse=True)
    excess = np.bincount(step, mass * (np.asarray(wrong, dtype=float) - max_error)).cumsum()
    within = np.flatnonzero(excess <= 1e-9)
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
    scores, errors = np.asarray(confidence, dtype=float), np.asarray(wrong, dtype=float)
    mass = np.ones(len(scores)) if weights is None else np.asarray(weights, dtype=float)
    if not 0 < max_error < 1:
        raise DataError("The largest error must lie between 0 and 1.")
    unit: NDArray[Any] = np.arange(len(scores))
    if groups is not None:
        unit = np.unique(np.asarray(groups), return_inverse=True)[1]
    fewest = fewest_rows(max_error, level)
    best = None
    for threshold in np.unique(np.quantile(scores, np.linspace(0, 0.8, 41), method="lower"))[::-1]:
        kept = scores >= threshold
        if kept.sum() < min(2 * fewest, len(scores)):
            continue
        excess = np.bincount(unit, kept * mass * (errors - max_error))
        up = np.append(excess[excess > 0], np.bincount(unit, mass).max() * (1 - max_error))
        down = -excess[excess < 0]
        if not len(down):
            break
        a, b = up @ up / up.sum(), down @ down / down.sum()
        if betainc(down.sum() / b, up.sum() / a, a / (a + b)) > 1 - level:
            break
        best = Certificate(
            float(threshold),
            float(mass[kept].sum() / mass.sum()),
            float(np.average(errors[kept], weights=mass[kept])),
            max_error,
            len(scores),
            0,
        )
    return best or Certificate(None, 0.0, None, None, len(scores), max(fewest, len(scores)))
