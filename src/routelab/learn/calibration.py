"""Turning out-of-fold scores into probabilities."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize

from routelab.learn.arrays import Bools, Floats
from routelab.learn.axis import probabilities_of


def fit_mix(scores: Sequence[Floats], truth: Bools, *, tags: bool) -> tuple[Floats, Floats]:
    """A slope for each set of scores and a bias for each label, by penalised likelihood."""
    stacked = np.stack(scores).astype(np.float64)
    n_sets, n_rows, n_labels = stacked.shape
    # As in Platt scaling: n rows without an error do not justify certainty.
    doubt = 1 / (n_rows + 2)
    target = truth * (1 - doubt) + doubt / (2 if tags else n_labels)

    def loss(values: Floats) -> tuple[float, Floats]:
        slopes, bias = values[:n_sets], values[n_sets:]
        shares = probabilities_of(np.tensordot(slopes, stacked, 1) + bias, tags=tags)
        total = -(target * np.log(shares + 1e-30)).sum()
        if tags:
            total -= ((1 - target) * np.log(1 - shares + 1e-30)).sum()
        residual = shares - target
        gradient = [np.tensordot(stacked, residual, 2), residual.sum(axis=0) + 4 * bias]
        return total + 2 * bias @ bias, np.concatenate(gradient)

    start = np.concatenate([np.full(n_sets, 2.0), np.zeros(n_labels)])
    bounds = [(0.05, 50.0)] * n_sets + [(None, None)] * n_labels
    best = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-6).x
    return best[:n_sets], best[n_sets:]
