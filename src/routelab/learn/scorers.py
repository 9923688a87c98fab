"""Linear scorers of terms. Their weighted sum is one table, so serving costs only one lookup."""

import warnings
from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn import config_context
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import LinearSVC

from routelab.learn.arrays import Bools, Floats, Sparse

_LEAST_RIVALS = 500
_RIVALS_PER_ROW = 8
_SMOOTHING = 0.02
_DISTILLING_RIDGE = 1.0
_DISTILLING_STEPS = 15


class Linear(NamedTuple):
    weights: Floats
    """Features by labels."""
    intercepts: Floats


def fit_margins(features: Sparse, truth: Bools, seed: int, hint: Linear | None = None) -> Linear:
    """Fit a support vector machine for each label against the rest.

    Only rows near a label's boundary move it. So given the `hint` of a cheaper scorer, a label
    among many is fitted against its likeliest rivals and a sample of the rest.
    """
    weights = np.zeros((truth.shape[1], features.shape[1]), dtype=np.float32)
    intercepts = np.where(truth.all(axis=0), 1.0, -1.0)
    rivalry = None
    if hint is not None and len(truth) > 2 * _LEAST_RIVALS:
        scores = features @ hint.weights
        rivalry = np.ascontiguousarray((scores - scores.max(axis=1, keepdims=True)).T)
    features = features.astype(np.float64)
    rng = np.random.default_rng(seed)
    svm = LinearSVC(C=0.5, dual=True, tol=0.3, max_iter=50, random_state=seed % 2**32)
    with (
        warnings.catch_warnings(),
        config_context(assume_finite=True, skip_parameter_validation=True),
    ):
        # Scores settle long before the solver's own test is met.
        warnings.simplefilter("ignore", ConvergenceWarning)
        for label in np.flatnonzero(truth.any(axis=0) & ~truth.all(axis=0)):
            has = truth[:, label]
            n_rivals = max(_LEAST_RIVALS, _RIVALS_PER_ROW * int(has.sum()))
            if rivalry is None or 2 * n_rivals > len(truth):
                svm.fit(features, has)
            else:
                chosen = has | (rng.random(len(has)) < n_rivals / len(has) / 2)
                chosen[np.argpartition(-rivalry[label], n_rivals)[:n_rivals]] = True
                svm.fit(features[chosen], has[chosen])
            weights[label], intercepts[label] = svm.coef_[0], svm.intercept_[0]
    return Linear(np.ascontiguousarray(weights.T), intercepts)


def fit_order(features: Sparse, truth: Bools, seed: int) -> Linear:
    """Fit ordered levels. A level's score is the sum of the steps up to it, so levels share data."""
    at_least = np.cumsum(truth[:, ::-1], axis=1)[:, ::-1] > 0
    steps = fit_margins(features, at_least, seed)
    return Linear(steps.weights.cumsum(axis=1), steps.intercepts.cumsum())


def fit_counts(features: Sparse, truth: Bools, *, tags: bool) -> Linear:
    """Fit naive Bayes, which learns from a rare term sooner than a support vector machine does."""

    def log_shares(counts: Floats) -> Floats:
        counts = np.maximum(counts, 0) + _SMOOTHING
        logs: Floats = np.log(counts / counts.sum(axis=0))
        return logs

    counts = (features.T @ sparse.csr_array(truth, dtype=np.float32)).toarray()
    totals = features.sum(axis=0)[:, None]
    weights = log_shares(counts)
    weights -= log_shares(totals - counts) if tags else weights.mean(axis=1, keepdims=True)
    # A term that no fitted row has would otherwise speak for the smallest label.
    weights *= totals > 0
    return Linear(weights, np.zeros(truth.shape[1]))


def fit_imitation(terms: Sparse, spelling: Sparse, targets: Floats) -> Linear:
    """Distil the encoder's scores into terms by ridge regression. It needs no labels."""
    mean = targets.mean(axis=0)
    # Conjugate gradients on the dual, for all labels at once.
    overlap = _Overlap(terms, spelling)
    residual = (targets - mean).astype(np.float32)
    duals, direction = np.zeros_like(residual), residual.copy()
    size = _column_dots(residual, residual)
    for _ in range(_DISTILLING_STEPS):
        image = overlap(direction) + _DISTILLING_RIDGE * direction
        step = size / _column_dots(direction, image)
        duals += step * direction
        residual -= step * image
        size, previous = _column_dots(residual, residual), size
        direction = residual + size / previous * direction
    weights = spelling.T @ (terms.T @ duals)
    return Linear(weights, mean - (terms.mean(axis=0) @ spelling) @ weights)


class _Overlap:
    """Multiplies by the centred Gram matrix of `terms @ spelling` without forming it."""

    def __init__(self, terms: Sparse, spelling: Sparse) -> None:
        # Most terms spell only themselves, and a term of one text adds only to the diagonal.
        spelled = np.diff(spelling.indptr) > 1
        shared = np.bincount(terms.indices, minlength=terms.shape[1]) > 1
        grams = np.bincount(spelling[spelled].indices, minlength=terms.shape[1]) > 0
        plain = ~spelled & ~grams
        self._own = terms[:, plain & ~shared].power(2).sum(axis=1)[:, None]
        self._plain = terms[:, plain & shared]
        self._words, self._spelling = terms[:, ~plain], spelling[~plain][:, ~plain]

    def __call__(self, vectors: Floats) -> Floats:
        vectors = vectors - vectors.mean(axis=0)
        image: Floats = self._own * vectors + self._plain @ (self._plain.T @ vectors)
        image += self._words @ (self._spelling @ (self._spelling.T @ (self._words.T @ vectors)))
        image -= image.mean(axis=0)
        return image


def _column_dots(left: Floats, right: Floats) -> Floats:
    dots: Floats = np.einsum("ij,ij->j", left, right) + 1e-20
    return dots
