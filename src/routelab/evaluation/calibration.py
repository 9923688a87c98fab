"""Whether a confidence means what it says, and whether it ranks right answers above wrong ones."""

import math
from dataclasses import dataclass

import numpy as np

from routelab.evaluation.design import Design, Flags, Floats, Ints
from routelab.evaluation.intervals import UNKNOWN, Estimate, Z, mean_loss

PROBABILITY_FLOOR = 1e-6
_SIMULATIONS = 400
_MOST_SIMULATED_ROWS = 10_000
_FOLDS = 5
_ROWS_TO_TRUST_DELONG = 20


def bin_of(confidence: Floats, bins: int) -> Ints:
    """Bins are (lo, hi]. The slack keeps 0.3, which is a hair above 3/10 when scaled, in its bin."""
    return np.clip(np.ceil(confidence * bins - 1e-9).astype(np.intp) - 1, 0, bins - 1)


@dataclass(frozen=True)
class CalibrationError:
    ece: Estimate
    if_perfect: float
    """The ECE that a perfectly calibrated classifier would show on this many rows, on average."""
    if_perfect_high: float
    """What such a classifier stays under 19 times in 20."""


def calibration_error(
    confidence: Floats, right: Flags, design: Design, bins: int
) -> CalibrationError:
    where = bin_of(confidence, bins)
    miss = right - confidence
    gaps = np.bincount(where, design.weights * miss, bins) / design.total
    ece = float(np.abs(gaps).sum())
    noise = _errors_if_perfect(confidence, where, design.weights, bins) / design.total
    noise *= math.sqrt(design.inflation(miss))
    error = design.standard_error(np.sign(gaps)[where] * miss)
    # Noise can only add to an ECE, so the lower end subtracts the ECE of noise alone.
    low = max(ece - float(noise.mean()) - Z * error - design.tied, 0.0)
    # A sample with no confident mistake shows no variance, so allow for one more.
    surprise = design.unit / (design.total + design.unit)
    high = min(ece + surprise + Z * math.hypot(error, surprise) + design.tied, 1.0)
    return CalibrationError(
        Estimate(ece, low, high), float(noise.mean()), float(np.quantile(noise, 0.95))
    )


def _errors_if_perfect(confidence: Floats, where: Ints, weights: Floats, bins: int) -> Floats:
    rng = np.random.default_rng(0)
    if len(confidence) > _MOST_SIMULATED_ROWS:
        spread = np.sqrt(np.bincount(where, weights**2 * confidence * (1 - confidence), bins))
        gaps = rng.standard_normal((_SIMULATIONS, bins)) * spread
    else:
        misses = (rng.random((_SIMULATIONS, len(confidence))) < confidence) - confidence
        gaps = np.array([np.bincount(where, weights * miss, bins) for miss in misses])
    errors: Floats = np.abs(gaps).sum(axis=1)
    return errors


def auroc(confidence: Floats, right: Flags, design: Design) -> Estimate:
    """The chance that a right answer outranks a wrong one.

    The interval is Newcombe's score interval, scaled by DeLong's variance. That variance is
    unreliable with few mistakes, so it counts for more as the rarer outcome grows.
    """
    from scipy.optimize import brentq

    if right.all() or not right.any():
        return UNKNOWN
    level = np.unique(confidence, return_inverse=True)[1]
    rights = np.bincount(level, design.weights * right)
    wrongs = np.bincount(level, design.weights * ~right)
    wrong_below = (np.cumsum(wrongs) - wrongs / 2) / wrongs.sum()
    right_above = 1 - (np.cumsum(rights) - rights / 2) / rights.sum()
    value = float(rights @ wrong_below / rights.sum())
    influence = design.total * np.where(
        right,
        (wrong_below[level] - value) / rights.sum(),
        (right_above[level] - value) / wrongs.sum(),
    )
    value = min(value, 1.0)
    fewer, more = sorted(_independent_rows(side, design) for side in (right, ~right))

    def modelled(area: float) -> float:
        shape = (1 - area) / (2 - area) + area / (1 + area)
        usual = (1 + ((fewer + more) / 2 - 1) * shape) / more
        # A lone mistake may land anywhere, so it gets the largest variance that is possible.
        return area * (1 - area) * (usual + (1 - usual) / fewer**2) / fewer

    scale = design.standard_error(influence) ** 2 / max(modelled(value), 1e-15)
    trust = fewer / (fewer + _ROWS_TO_TRUST_DELONG)
    scale = max(scale, trust * scale + 1 - trust)

    def excess(area: float) -> float:
        return abs(area - value) - Z * math.sqrt(scale * modelled(area))

    def end(limit: float) -> float:
        start = value + math.copysign(1e-12, limit - value)
        return limit if abs(limit - value) < 1e-9 else float(brentq(excess, start, limit))

    return Estimate(value, end(0.0), end(1.0))


def _independent_rows(side: Flags, design: Design) -> float:
    part = design.take(side)
    return max(
        part.total / max(part.unit, float(design.weights @ design.weights) / design.total), 1
    )


def brier(squared_errors: Floats, design: Design) -> Estimate:
    return mean_loss(squared_errors, design, float(squared_errors.max(initial=1)))


def nll(probability_of_truth: Floats, confidence: Floats, design: Design) -> Estimate:
    if not len(design):
        return UNKNOWN
    if_wrong = log_loss(np.minimum(confidence, 1 - confidence))
    return mean_loss(log_loss(probability_of_truth), design, design.mean(if_wrong))


def log_loss(probability_of_truth: Floats) -> Floats:
    return -np.log(np.maximum(probability_of_truth, PROBABILITY_FLOOR))


@dataclass(frozen=True)
class RiskCoverage:
    """For each distinct confidence, from the highest down: what answering at or above it gives."""

    threshold: Floats
    coverage: Floats
    risk: Floats


def risk_coverage(confidence: Floats, right: Flags, weights: Floats) -> RiskCoverage:
    # Tied prompts are kept or dropped together, since no threshold can separate them.
    levels, level = np.unique(-confidence, return_inverse=True)
    kept = np.cumsum(np.bincount(level, weights), dtype=float)
    wrong = np.cumsum(np.bincount(level, weights * ~right), dtype=float)
    return RiskCoverage(-levels, kept / kept[-1], wrong / kept)


def folds_of(groups: Ints, count: int = _FOLDS, seed: int = 0) -> Ints:
    """A fold for each row, with each group whole in one."""
    distinct, group = np.unique(groups, return_inverse=True)
    return np.random.default_rng(seed).permutation(len(distinct))[group] % count
