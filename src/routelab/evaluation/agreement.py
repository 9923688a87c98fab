"""How well labellers agree: Krippendorff's alpha for labels that have no order."""

import numpy as np
from scipy.sparse import csr_array

from routelab.evaluation.design import Floats, Ints
from routelab.evaluation.intervals import UNKNOWN, Estimate, share_from_size


def vote_counts(items: Ints, labels: Ints) -> csr_array:
    """Count each item's votes for each label. Rows and columns are in the order of their numbers."""
    (row_ids, rows), (column_ids, columns) = (
        np.unique(numbers, return_inverse=True) for numbers in (items, labels)
    )
    return csr_array((np.ones(len(rows)), (rows, columns)), (len(row_ids), len(column_ids)))


def shares_that_agree(counts: csr_array) -> Floats:
    """For each item with two or more votes, the share of its pairs of votes that are the same."""
    votes, squares = counts.sum(axis=1), counts.power(2).sum(axis=1)
    shares: Floats = (squares - votes) / (votes * (votes - 1))
    return shares


def krippendorff_alpha(counts: csr_array) -> Estimate:
    """One minus the observed disagreement over that expected by chance, with a 95% interval.

    Each item needs two or more votes. The jackknife over items gives the variance, and so the
    number of independent trials that the observed disagreement is worth. The interval is the exact
    one for that many, so that it is not empty where nobody happened to differ.
    """
    votes, totals = counts.sum(axis=1), counts.sum(axis=0)
    if len(totals) < 2:
        return UNKNOWN
    differing, n = votes * (1 - shares_that_agree(counts)), votes.sum()
    observed, expected = differing.sum() / n, (n**2 - totals @ totals) / (n * (n - 1))

    rest = n - votes
    squares = totals @ totals - 2 * (counts @ totals) + counts.power(2).sum(axis=1)
    usable = rest**2 > squares  # Without some item, only one label may be left.
    ratios = ((differing.sum() - differing) * (rest - 1))[usable] / (rest**2 - squares)[usable]
    variance = (len(votes) - 1) * ratios.var() * expected**2 if usable.all() else 0.0
    size = observed * (1 - observed) / variance if variance > 1e-12 and observed < 1 else len(votes)
    _, low, high = share_from_size(observed, size)
    return Estimate(1 - observed / expected, max(1 - high / expected, -1.0), 1 - low / expected)
