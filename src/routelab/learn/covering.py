"""Which texts to label first, when there is neither a label nor a teacher to go by."""

import heapq
from collections import Counter
from collections.abc import Sequence

import numpy as np

from routelab.learn.arrays import Bools, Floats, Ints

_OPENING_SHARES = (0.0, 0.25, 0.5)
"""How far two texts' likeness may rest on how they open, which tells a task but not a subject."""
_RIDGE = 0.5
_FEWEST_LABELS = 20
_DOUBT_WIDTH = 0.5
"""The margin, as a share of the median one, at which a text counts as doubtful."""
_NEIGHBOURS = 20
_PICKS_PER_OUTLIER, _OUTLIERS_TO_TRY = 10, 8


def outliers_first(points: Floats) -> Ints:
    """Order the rows by their mean similarity to their nearest neighbours, the lowest first."""
    similarities, count = points @ points.T, min(_NEIGHBOURS + 1, len(points))
    np.fill_diagonal(similarities, 1)
    similarities.partition(-count)
    return np.argsort(similarities[:, -count:].mean(axis=1), kind="stable")


def with_outliers(
    picks: list[int], outliers: Ints, allowed: Bools, labels: dict[int, int]
) -> list[int]:
    """Make every tenth pick an outlier, so that a label for "nothing fits" gets examples too.

    Its texts resemble no others, so they cover nothing and `most_covering` would not pick them.
    Outliers teach other labels little. So after the first few, they are added only while some
    label has at least half of its examples among them.
    """
    tried = outliers[: allowed[outliers].argmax()].tolist()
    found = Counter(labels[row] for row in tried if row in labels)
    totals = Counter(labels.values())
    has_own_label = any(2 * count >= totals[label] for label, count in found.items())
    if found.total() >= _OUTLIERS_TO_TRY and not has_own_label:
        return picks
    mixed, unpicked = list(picks), outliers[allowed[outliers] & ~np.isin(outliers, picks)]
    places = range(_PICKS_PER_OUTLIER // 2, len(picks), _PICKS_PER_OUTLIER)
    for place, row in zip(places, unpicked.tolist(), strict=False):
        mixed.insert(place, row)
    return mixed


def most_covering(
    parts: Sequence[Floats],
    weights: Floats,
    allowed: Bools,
    taken: Ints,
    labels: dict[int, int],
    count: int,
) -> list[int]:
    """Pick up to `count` allowed rows, so that every text has a labelled one that is like it.

    `parts` is what `vectors_of` gives, centred. `taken` are the rows that have a label or will get one, and
    `labels` holds the known ones by row. This is greedy facility location. Once there are some
    labels, the texts that they leave in doubt count most.
    """
    points, doubt = _in_view_of_labels(parts, labels)
    similarities, demand = points @ points.T, (weights * doubt).astype(np.float32)
    nearest = similarities[taken].max(axis=0, initial=0)

    def loss(row: int) -> float:
        return -float(doubt[row] * (np.maximum(similarities[row] - nearest, 0) @ demand))

    heap = sorted((loss(row), row) for row in np.flatnonzero(allowed).tolist())
    picks: list[int] = []
    while heap and len(picks) < count:
        row = heapq.heappop(heap)[1]
        # A row's gain only falls, so one that still leads needs no look at the others.
        if (current := loss(row)) <= (heap[0][0] if heap else 0):
            picks.append(row)
            nearest = np.maximum(nearest, similarities[row])
        else:
            heapq.heappush(heap, (current, row))
    return picks


def _in_view_of_labels(parts: Sequence[Floats], labels: dict[int, int]) -> tuple[Floats, Floats]:
    """Return the mix of the parts that predicts the labels best, and the doubt about each text."""
    rows, codes = list(labels), np.unique(list(labels.values()), return_inverse=True)[1]
    if len(rows) < _FEWEST_LABELS or not codes.any():
        return parts[0], np.ones(len(parts[0]))
    truth = np.eye(codes.max() + 1)[codes]
    truth -= truth.mean(axis=0)

    def mixed(share: float, at: list[int] | slice) -> Floats:
        scales = np.sqrt([1 - share, share], dtype=np.float32)
        return np.hstack([scale * part[at] for scale, part in zip(scales, parts, strict=False)])

    def inverse(share: float) -> Floats:
        known = mixed(share, rows)
        return np.linalg.inv(known @ known.T + _RIDGE * np.eye(len(rows)))

    def left_out_error(share: float) -> float:
        solved = inverse(share)
        return float((((solved @ truth) / np.diag(solved)[:, None]) ** 2).sum())

    share = min(_OPENING_SHARES, key=left_out_error) if len(parts) > 1 else 0.0
    points = mixed(share, slice(None))
    scores = np.sort(points @ (points[rows].T @ inverse(share) @ truth), axis=1)
    margins = scores[:, -1] - scores[:, -2] + 1e-9
    return points, np.exp(-((margins / np.median(margins) / _DOUBT_WIDTH) ** 2) / 2)
