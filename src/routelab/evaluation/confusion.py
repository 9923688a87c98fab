"""Which labels get taken for which, and macro-F1."""

from dataclasses import dataclass

import numpy as np

from routelab.evaluation.design import Design, Floats, Ints
from routelab.evaluation.intervals import UNKNOWN, Estimate, allow_for_ties, share_from_size

NO_ANSWER = 0
"""The prediction of a call that failed or declined. It is a miss, but not a label."""
_RESAMPLES = 200
_BORROWED_ROWS = 6


@dataclass(frozen=True)
class Cells:
    """The cells of a confusion matrix that are not empty."""

    truth: Ints
    predicted: Ints
    count: Ints
    weight: Floats
    squared_weight: Floats


def confusion(truth: Ints, predicted: Ints, weights: Floats) -> Cells:
    span = int(max(truth.max(initial=0), predicted.max(initial=0))) + 1
    keys, cell = np.unique(truth.astype(np.int64) * span + predicted, return_inverse=True)
    weight, squared = (np.bincount(cell, terms).astype(float) for terms in (weights, weights**2))
    return Cells(keys // span, keys % span, np.bincount(cell), weight, squared)


def macro_f1(truth: Ints, predicted: Ints, design: Design) -> Estimate:
    """The mean F1 of every label that was true or predicted, with a bootstrap interval.

    F1 depends on the rows only through the matrix, so resampling its cells gives the same
    distribution as resampling rows, at a cost that does not grow with the data.
    """
    if not len(design):
        return UNKNOWN
    cells = confusion(truth, predicted, design.weights)
    value = _macro_f1(cells, cells.weight)
    unit = cells.squared_weight / cells.weight * design.inflation(truth == predicted)
    rng = np.random.default_rng(0)
    draws = [_macro_f1(cells, rng.poisson(cells.weight / unit) * unit) for _ in range(_RESAMPLES)]
    variance = float(np.var([draw for draw in draws if not np.isnan(draw)] or [0]))
    rows = design.total / design.unit
    # A label that was always right in a few rows shows no variance, yet is far from sure.
    size = min(value * (1 - value) / variance, rows) if variance and 0 < value < 1 else rows
    # Labels with a row or two bias the mean, which no resample shows. The interval also spans the
    # figure in which such labels borrow from the rest.
    pooled = _macro_f1(cells, cells.weight, _BORROWED_ROWS * design.unit)
    ends = [share_from_size(end, size) for end in sorted((value, pooled))]
    return allow_for_ties(Estimate(value, ends[0].low, ends[1].high), design.tied)


def _macro_f1(cells: Cells, weight: Floats, borrowed: float = 0) -> float:
    size = int(max(cells.truth.max(), cells.predicted.max())) + 1
    mentions = np.bincount(cells.truth, weight, size) + np.bincount(cells.predicted, weight, size)
    hits = np.bincount(cells.truth, weight * (cells.truth == cells.predicted), size)
    mentions[NO_ANSWER] = 0
    present = mentions > 0
    if not present.any():
        return np.nan
    overall = 2 * hits.sum() / mentions.sum()
    return float(np.mean((2 * hits[present] + borrowed * overall) / (mentions[present] + borrowed)))
