"""A sampling design (weights, clusters and strata), and the variances that follow from it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

Floats = NDArray[np.float64]
Ints = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]

TAIL = 0.025
"""Every interval is a 95% interval."""
_MOST_SESSIONS_PER_TEXT = 10


class DuplicateSample(NamedTuple):
    """The near-duplicates among a random sample of the texts, where all are too many to search."""

    families: Ints
    """For each row, or 0 if its text is not in the sample."""
    texts: Ints
    share_of_pairs: float
    """The probability that two given texts are both in the sample."""

    def take(self, rows: Flags | Ints) -> "DuplicateSample":
        return DuplicateSample(self.families[rows], self.texts[rows], self.share_of_pairs)

    def products(self, terms: Floats) -> float:
        """An estimate of the sum of products of `terms` over all pairs of near-duplicates."""
        rows = np.flatnonzero(self.families)
        within_families, within_texts = (
            _square_of_sums(_renumber(groups[rows]), terms[rows])
            for groups in (self.families, self.texts)
        )
        return max(within_families - within_texts, 0.0) / self.share_of_pairs


@dataclass(frozen=True, eq=False)
class Design:
    weights: Floats
    """The sampling weights: how many items of the traffic each row represents."""
    groupings: tuple[Ints, ...] = ()
    """Cluster numbers, for up to two ways in which rows are related: by session and by text."""
    strata: Ints | None = None
    """Classes whose weights add up to their known size in the traffic."""
    unseen: float = 0.0
    """The size of a part of the traffic from which no row happened to be drawn."""
    sample: DuplicateSample | None = None
    tied: float = 0.0
    """The share of the traffic that has no row because its labellers are tied."""

    @classmethod
    def of(
        cls,
        weights: Floats | int,
        *groupings: Ints,
        strata: Ints | None = None,
        sample: DuplicateSample | None = None,
    ) -> Self:
        """`weights` may be a count of equal rows. A row in group 0 is related to no other."""
        held = np.ones(weights) if isinstance(weights, int) else weights
        numbered = (_renumber(_separate_unknown(groups)) for groups in groupings)
        return cls(
            held, tuple(groups for groups in numbered if _has_repeats(groups)), strata, 0.0, sample
        )

    def __len__(self) -> int:
        return len(self.weights)

    def take(self, rows: Flags | Ints) -> "Design":
        """Part of the sample. Its size in each stratum is not known, so it has none."""
        numbered = (_renumber(groups[rows]) for groups in self.groupings)
        groupings = tuple(groups for groups in numbered if _has_repeats(groups))
        sample = self.sample and self.sample.take(rows)
        return Design(self.weights[rows], groupings, sample=sample, tied=self.tied)

    @property
    def has_repeats(self) -> bool:
        return bool(self.groupings or self.sample)

    @cached_property
    def total(self) -> float:
        return float(self.weights.sum())

    def mean(self, values: NDArray[Any]) -> float:
        return float(self.weights @ values / self.total)

    def spread(self, values: NDArray[Any]) -> float:
        """The variance of the weighted sum of `values`, around their mean."""
        mean = self.mean(values)
        if self.strata is None:
            return self.sum_of_squares(values - mean)
        sizes = np.bincount(self.strata, self.weights)
        means = np.bincount(self.strata, self.weights * values) / np.where(sizes, sizes, 1)
        within = self.weights * (values - means[self.strata])
        # Stratum sizes are known for this traffic, but tomorrow's traffic will have others.
        alone = float(within @ within + sizes @ (means - mean) ** 2)
        if not self.has_repeats:
            return alone
        terms = self.weights * (values - mean)
        return (alone + self._repetition(terms)) * self._few_groups_factor

    def standard_error(self, values: NDArray[Any]) -> float:
        return float(np.sqrt(self.spread(values)) / self.total)

    def sum_of_squares(self, residuals: NDArray[Any]) -> float:
        """A cluster-robust sum of squares, with the two-way correction of Cameron, Gelbach and Miller (2011)."""
        terms = self.weights * residuals
        alone = float(terms @ terms)
        if not self.has_repeats:
            return alone
        return (alone + self._repetition(terms)) * self._few_groups_factor

    def _repetition(self, terms: Floats) -> float:
        """What the products of rows in one group add to a sum of squares."""
        sums = [_square_of_sums(groups, terms) for groups in self.groupings]
        if len(sums) == 2:
            sums.append(sums[0] + sums[1] - _square_of_sums(self._cells, terms))
        return max(max(sums, default=0) - float(terms @ terms), 0.0) + self._sampled_products(terms)

    def _sampled_products(self, terms: Floats) -> float:
        return self.sample.products(terms) if self.sample else 0.0

    def inflation(self, values: NDArray[Any]) -> float:
        """How many times larger repeats make the variance of the mean of `values`."""
        alone = Design(self.weights, strata=self.strata).spread(values) if self.has_repeats else 0
        return max(self.spread(values) / alone, 1.0) if alone > 1e-12 else 1.0

    @cached_property
    def unit(self) -> float:
        """The weight of the group that a typical item is in: what one more unexpected result would weigh."""
        squares = [_square_of_sums(groups, self.weights) for groups in self.groupings]
        largest = max([float(self.weights @ self.weights), *squares])
        return max((largest + self._sampled_products(self.weights)) / self.total, self.unseen)

    @cached_property
    def groups(self) -> Ints:
        """One number for each row, shared by all rows that a session or a text links."""
        if len(self.groupings) == 2:
            return related_groups(*self.groupings)
        return self.groupings[0] if self.groupings else np.arange(len(self))

    @cached_property
    def _cells(self) -> Ints:
        first, second = self.groupings
        return _renumber(first.astype(np.int64) * (int(second.max()) + 1) + second)

    @cached_property
    def _few_groups_factor(self) -> float:
        """Widen a variance that was estimated from few groups, as Student's t does."""

        def penalty(count: float) -> float:
            count = max(count, 2.0)
            return float(stdtrit(count - 1, 1 - TAIL) ** 2 * count / (count - 1))

        rows = self.total**2 / float(self.weights @ self.weights)
        return penalty(self.total / self.unit) / penalty(rows)


def related_groups(sessions: Ints, texts: Ints) -> Ints:
    """A number for each row, shared by all rows that a session or a text links."""
    sessions, texts = (np.unique(numbers, return_inverse=True)[1] for numbers in (sessions, texts))
    count = len(texts)
    # A stock text such as "continue" is in every session, and would chain them all into one.
    pairs = np.sort(texts * count + sessions)  # Far quicker than `np.unique`, which hashes.
    sessions_of_text = np.bincount(pairs[np.diff(pairs, prepend=-1) != 0] // max(count, 1))
    links = sessions_of_text[texts] <= _MOST_SESSIONS_PER_TEXT
    return connected(texts[links], count + sessions[links], 2 * count)[texts]


def connected(left: Ints, right: Ints, count: int) -> Ints:
    """The component of each of `count` nodes, in the graph that has these edges."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    edges = coo_array((np.ones(len(left)), (left, right)), shape=(count, count))
    components: Ints = connected_components(edges, directed=False)[1]
    return components


def _square_of_sums(groups: Ints, terms: Floats) -> float:
    sums = np.bincount(groups, terms)
    return float(sums @ sums)


def _separate_unknown(groups: Ints) -> Ints:
    return np.where(groups == 0, groups.max(initial=0) + 1 + np.arange(len(groups)), groups)


def _renumber(groups: Ints) -> Ints:
    """Keep the numbers small enough to count in an array."""
    if groups.max(initial=0) <= 8 * len(groups):
        return groups
    return np.unique(groups, return_inverse=True)[1]


def _has_repeats(groups: Ints) -> bool:
    return bool(np.bincount(groups).max(initial=0) > 1)
