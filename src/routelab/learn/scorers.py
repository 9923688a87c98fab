"""The two learners: a linear model on terms, and kernel regression on embeddings."""

import warnings

import numpy as np
from scipy.linalg import solve
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import LinearSVC

from routelab.learn.arrays import Bools, Floats, Sparse

SHARPNESS = 3.0
_RIDGE = 0.1


def fit_terms(features: Sparse, truth: Bools, seed: int) -> tuple[Floats, Floats]:
    """Weights (features by labels) and intercepts, each label against the rest."""
    weights = np.zeros((features.shape[1], truth.shape[1]), dtype=np.float32)
    intercepts = np.where(truth.all(axis=0), 1.0, -1.0)
    features = features.astype(np.float64)
    svm = LinearSVC(C=0.5, dual=True, tol=0.1, max_iter=100, random_state=seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        for label in np.flatnonzero(truth.any(axis=0) & ~truth.all(axis=0)):
            svm.fit(features, truth[:, label])
            weights[:, label], intercepts[label] = svm.coef_[0], svm.intercept_[0]
    return weights, intercepts


def kernel(embeddings: Floats, landmarks: Floats) -> Floats:
    return np.exp(SHARPNESS * (embeddings @ landmarks.T - 1))


def fit_kernel(embeddings: Floats, truth: Bools) -> tuple[Floats, Floats]:
    """Landmarks, and their weights for each label."""
    keep = np.random.default_rng(0).permutation(len(embeddings))[:4000]
    gram = kernel(embeddings[keep], embeddings[keep]) + _RIDGE * np.eye(len(keep), dtype=np.float32)
    return embeddings[keep], solve(gram, truth[keep].astype(np.float32), assume_a="pos")
