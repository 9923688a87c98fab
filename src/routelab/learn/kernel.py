"""Kernel ridge regression on embeddings, cross-validated from a single factorisation."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve
from scipy.linalg.blas import ssyrk
from scipy.linalg.lapack import spotri

from routelab.learn.arrays import Bools, Floats, Ints
from routelab.learn.axis import centred, kernel_of

_RIDGE = 0.1
_CHUNK = 512
_POINTS_WORTH_SHRINKING = 4000
_VARIANCE_DROPPED = 0.05
_MOST_POINTS = 10_000
"""Fitting takes the cube of this in time, and every pass at serving time reads them all."""
_MOST_CORRECTED_POINTS = 5000
"""Corrected targets are smooth already, so fewer points reproduce them."""


class KernelFit(NamedTuple):
    points: Floats
    weights: Floats
    scores: Floats
    """For each validated row, what a fit without its fold would score."""
    nearest: Floats
    """For each validated row, its highest similarity to a row outside its fold."""


def centroids_of(points: Floats, truth: Bools) -> Floats:
    """Return the mean of each label's points, as a unit vector."""
    return centred(truth.T.astype(np.float32) @ points, np.zeros(1, dtype=np.float32))


def find_basis(points: Floats) -> Floats:
    """Find the principal directions. Many landmarks at full width cost as much as the encoder."""
    if len(points) < _POINTS_WORTH_SHRINKING:
        return np.eye(points.shape[1], dtype=np.float32)
    variances, directions = np.linalg.eigh(points.T @ points)
    dropped = np.searchsorted(variances.cumsum(), _VARIANCE_DROPPED * variances.sum())
    return np.asarray(directions[:, dropped:].T)


def left_out_error(points: Floats, truth: Bools) -> float:
    """Return the leave-one-out squared error of kernel ridge regression on these points."""
    gram = kernel_of(points @ points.T) + 3 * _RIDGE * np.eye(len(points), dtype=np.float32)
    inverse = np.linalg.inv(gram)
    residuals = inverse @ (truth - truth.mean(axis=0)) / np.diag(inverse)[:, None]
    return float((residuals**2).sum())


def fit_kernel(
    points: Floats, truth: Bools, folds: Ints, seed: int, fold_truths: Mapping[int, Bools] = {}
) -> KernelFit:
    """Fits `points`, of which the last `len(folds)` are validated in those folds.

    `fold_truths` gives other targets to fit on while a fold is left out.
    """
    inclusion, kept = np.ones(len(points)), np.ones(len(points), dtype=bool)
    most = max(_MOST_CORRECTED_POINTS, len(folds) + 1000) if fold_truths else _MOST_POINTS
    if len(points) > most:
        first = len(points) - len(folds)
        inclusion[:first] = _inclusion_probabilities(
            points[:first], truth[:first], most - len(folds)
        )
        kept = np.random.default_rng(seed).random(len(points)) < inclusion
        points, truth, inclusion = points[kept], truth[kept], inclusion[kept]
    first = len(points) - len(folds)
    gram = kernel_of(ssyrk(1.0, points.T, trans=1, lower=1))
    # A sampled point stands for others like it, so it is followed more closely.
    gram[np.diag_indices_from(gram)] += _RIDGE * inclusion
    factor = cholesky(gram, lower=True, overwrite_a=True, check_finite=False)
    weights = cho_solve((factor, True), truth.astype(np.float32), check_finite=False)

    # Leaving out a fold moves its scores by its weights over its block of the inverse, and the
    # inverse's last rows and columns depend only on the factor's.
    inverse = spotri(factor[first:, first:], lower=1)[0]
    scores = truth[first:].astype(np.float32)
    for fold in np.unique(folds):
        rows = np.flatnonzero(folds == fold)
        block = inverse[np.ix_(rows, rows)]
        own = weights
        if fold in fold_truths:
            targets = fold_truths[fold][kept].astype(np.float32)
            scores[rows] = targets[first + rows]
            own = cho_solve((factor, True), targets, check_finite=False)
        scores[rows] -= solve(block, own[first + rows], lower=True, assume_a="pos")

    nearest = np.empty(len(folds))
    for start in range(0, len(folds), _CHUNK):
        part = slice(start, start + _CHUNK)
        similarity = points[first:][part] @ points.T
        similarity[:, first:][folds[part, None] == folds] = -1
        nearest[part] = similarity.max(axis=1)
    return KernelFit(points, weights, scores, nearest)


def _inclusion_probabilities(points: Floats, truth: Bools, count: int) -> Floats:
    """Give each point a probability of being kept, higher if it is hard. They sum to about `count`."""
    scores = points @ centroids_of(points, truth).T
    lead = np.where(truth, scores, -1).max(axis=1) - np.where(truth, -1, scores).max(axis=1)
    hardness = np.exp(-2 * lead.argsort().argsort() / len(lead))
    # Fewer rows of a label make each one count for more.
    label = truth.argmax(axis=1)
    hardness /= np.sqrt(np.bincount(label)[label])
    probabilities: Floats = hardness
    for _ in range(20):
        probabilities = np.minimum(probabilities * count / probabilities.sum(), 1)
    return probabilities
