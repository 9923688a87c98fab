"""Splits that keep a session, and texts that nearly repeat each other, on one side."""

import numpy as np

from routelab.learn.arrays import Bools, Ints

_MAX_TIMES_MEAN_SIZE = 10


def hold_out(groups: Ints, eligible: Bools, share: float, seed: int) -> Bools:
    """Hold out a random `share` of the groups with eligible rows, without regard to labels.

    A very large group, such as a health check sent all day, is always fitted: it is sure to come
    again, and held out it would outweigh all other evidence.
    """
    sizes = np.bincount(groups[eligible], minlength=groups.max() + 1)
    candidates = np.flatnonzero(
        (sizes > 0)
        & (sizes <= _MAX_TIMES_MEAN_SIZE * sizes.sum() / max(np.count_nonzero(sizes), 1))
    )
    # The same draw for every axis, so that axes labelled on the same texts hold out the same.
    draw = np.random.default_rng(seed).random(len(sizes))
    chosen = candidates[np.argsort(draw[candidates])][: round(share * len(candidates))]
    return np.isin(groups, chosen)


def assign_folds(groups: Ints, strata: Ints, n_folds: int, seed: int) -> Ints:
    """Assign whole groups to folds, so that each fold gets its share of every stratum."""
    _, first, inverse = np.unique(groups, return_index=True, return_inverse=True)
    draw = np.random.default_rng(seed).random(len(first))
    folds = np.empty(len(first), dtype=np.int64)
    folds[np.lexsort((draw, strata[first]))] = np.arange(len(first)) % n_folds
    return folds[inverse]
