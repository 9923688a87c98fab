"""Turning out-of-fold scores into probabilities."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize, minimize_scalar

from routelab.learn.arrays import Bools, Floats
from routelab.learn.axis import confidence_of, probabilities_of

_SLOPE_PRIOR = 2.0
_BIAS_PRIOR = 4.0
_NOVELTY_PRIOR = 0.25
_LIKELIHOOD_FLOOR = 0.3
_TEMPERATURE_PRIOR = 5.0


class Mix(NamedTuple):
    slopes: Floats
    bias: Floats
    novelty: Floats
    logits: Floats
    """Of the rows that the mix was fitted on."""


def fit_mix(
    evidence: Sequence[Floats],
    expected: Sequence[float],
    truth: Bools,
    *,
    tags: bool,
    distance: Floats | None = None,
) -> Mix:
    """Fit a logistic model: a slope for each array of scores, and a bias for each label.

    Slopes are drawn towards `expected`, which decides where rows are few. With `distance` from
    the training texts, each label also gets a slope on that.
    """
    usual = np.array(expected)
    stacked = np.stack(evidence).astype(np.float32) * usual[:, None, None].astype(np.float32)
    n_slopes, n_rows, n_labels = stacked.shape
    middle = 0.0 if distance is None else float(distance.mean())
    spread = np.zeros(n_rows) if distance is None else distance - middle
    by_row = np.column_stack([np.ones(n_rows), spread]).astype(np.float32)
    start = np.concatenate([np.ones(n_slopes), np.zeros(2 * n_labels)])
    # Each tag has a base rate of its own, which no other label's score can stand in for.
    priors = [_SLOPE_PRIOR, _BIAS_PRIOR / (16 if tags else 1), _NOVELTY_PRIOR]
    prior = np.repeat(priors, [n_slopes, n_labels, n_labels])
    # The optimiser needs far fewer steps when all values are about equally well determined.
    per_row = np.repeat([0.2, 0.1 / n_labels, 0.002 / n_labels], [n_slopes, n_labels, n_labels])
    scale = 1 / np.sqrt(prior + n_rows * per_row)

    def logits_of(values: Floats) -> Floats:
        values = values.astype(np.float32)
        by_label = values[n_slopes:].reshape(2, n_labels)
        return np.tensordot(values[:n_slopes], stacked, 1) + by_row @ by_label

    def loss(steps: Floats) -> tuple[float, Floats]:
        shift = steps * scale
        shares = probabilities_of(logits_of(start + shift), tags=tags)
        right = np.where(truth, shares, 1 - shares) if tags else shares[truth][:, None]
        # A floor under the likelihood keeps a few wrong labels from flattening every slope.
        floored = right + _LIKELIHOOD_FLOOR / (2 if tags else n_labels)
        residual = (shares - truth) * (right / floored)
        gradient = np.append(np.tensordot(stacked, residual, 2), by_row.T @ residual)
        total = -np.log(floored).sum(dtype=float) + prior @ shift**2 / 2
        return total, (gradient + prior * shift) * scale

    lowest = np.where(np.arange(len(start)) < n_slopes, -start / scale, -np.inf)
    bounds = [(low, None) for low in lowest]
    steps = minimize(loss, 0 * start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-5).x
    best = start + steps * scale
    bias, novelty = best[n_slopes:].reshape(2, n_labels)
    return Mix(best[:n_slopes] * usual, bias - middle * novelty, novelty, logits_of(best))


def _is_right(logits: Floats, truth: Bools | Floats, *, tags: bool) -> Floats:
    if tags:
        return np.asarray(((logits > 0) == truth).all(axis=1))
    return np.asarray(truth[np.arange(len(truth)), logits.argmax(axis=1)])


def fit_sharpness(logits: Floats, truth: Bools | Floats, *, tags: bool) -> float:
    """Fit the inverse temperature that makes confidence the probability of being right.

    `truth` may hold the probability of each label.
    """
    if not len(logits):
        return 1.0
    # As in Platt scaling: n rows without an error do not justify certainty.
    smoothing = 1 / (len(logits) + 2)
    right = np.clip(_is_right(logits, truth, tags=tags).astype(float), smoothing, 1 - smoothing)
    logits = logits.astype(np.float64)

    def loss(power: float) -> float:
        confidence = confidence_of(probabilities_of(np.exp(power) * logits, tags=tags), tags=tags)
        confidence = np.clip(confidence, 1e-6, 1 - 1e-6)
        likelihood = right @ np.log(confidence) + (1 - right) @ np.log1p(-confidence)
        return float(_TEMPERATURE_PRIOR * power**2 / 2 - likelihood)

    return float(np.exp(minimize_scalar(loss, bounds=(-3, 2), options={"xatol": 0.005}).x))
