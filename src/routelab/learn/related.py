"""Near-duplicate texts. Splits and intervals both take their definition from here."""

import re
from array import array
from collections.abc import Hashable, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple
from zlib import crc32

import numpy as np
from scipy import sparse

from routelab.evaluation.design import connected, related_groups
from routelab.learn.arrays import Ints, Sparse
from routelab.learn.reading import clip, split_words

_NUMBER = re.compile(r"\d+")
_LEAST_OVERLAP = 0.8
_FEWEST_WORDS_FOR_OVERLAP = 8
_FEWEST_WORDS_BESIDE_NUMBERS = 3
_MOST_TEXTS_PER_RARE_TERM = 20
_CHUNK = 2000


class NearDuplicates(NamedTuple):
    """Each array has a number for each text, shared by the texts that are alike in that way."""

    same_words: Ints
    """They differ at most in letter case, spacing and punctuation."""
    family: Ints
    """They may also differ in their numbers, or in a fifth of their words and word pairs."""


def near_duplicates(texts: Iterable[str]) -> NearDuplicates:
    first_with_words: dict[Hashable, int] = {}
    first_with_pattern: dict[Hashable, int] = {}
    same_words, same_pattern = [], []
    columns, ends = array("I"), [0]
    for row, text in enumerate(texts):
        words = split_words(clipped := clip(text))
        words = [word for word in words if len(word) > 1 or word.isalnum()] or words
        # Two long texts can share both ends, as an agent's wrapping does, and nothing between.
        length = len(text) if clipped is not text else 0
        joined = " ".join(words)
        pattern, numbers = _NUMBER.subn("0", joined)
        if len(words) - numbers < _FEWEST_WORDS_BESIDE_NUMBERS:
            pattern = joined
        same_words.append(first_with_words.setdefault((joined, length), row))
        same_pattern.append(first_with_pattern.setdefault((pattern, length), row))
        if same_pattern[-1] == row and len(words) >= _FEWEST_WORDS_FOR_OVERLAP:
            parts = pattern.encode("utf-8", "replace").split()
            columns.extend({*map(crc32, parts), *map(crc32, map(b" ".join, pairwise(parts)))})
        ends.append(len(columns))
    count = len(same_words)
    distinct, indices = np.unique(np.asarray(columns), return_inverse=True)
    terms = sparse.csr_array(
        (np.ones(len(indices), dtype=np.float32), indices, ends), shape=(count, len(distinct))
    )
    links = np.array([*enumerate(same_pattern), *_overlapping_pairs(terms)], dtype=np.int64)
    left, right = links.reshape(-1, 2).T
    return NearDuplicates(np.array(same_words, dtype=np.int64), connected(left, right, count))


def find_groups(texts: Sequence[str], sessions: Sequence[Hashable | None] | None = None) -> Ints:
    """Give each text a group number. Texts in one group are not independent evidence."""
    families = near_duplicates(texts).family
    if sessions is None:
        return families
    numbers: dict[Hashable, int] = {}
    numbered = [
        # NaN is no session, and is the one value that differs from itself.
        numbers.setdefault(name if name not in (None, "") and name == name else object(), row)
        for row, name in enumerate(sessions)
    ]
    return related_groups(np.array(numbered, dtype=np.int64), families)


def _overlapping_pairs(terms: Sparse) -> list[tuple[int, int]]:
    """Find the pairs of texts that share most of their terms, other than through a template."""
    # Only rare terms propose pairs, which also keeps the search linear in the number of texts.
    rare = terms[:, np.flatnonzero(terms.sum(axis=0) <= _MOST_TEXTS_PER_RARE_TERM)]
    n_rare, n_terms, by_term = rare.sum(axis=1), terms.sum(axis=1), rare.T.tocsr()
    pairs: list[tuple[int, int]] = []
    for start in range(0, terms.shape[0], _CHUNK):
        shared = (rare[start : start + _CHUNK] @ by_term).tocoo()
        left, right = shared.row + start, shared.col
        likely = (left < right) & (2 * shared.data >= np.maximum(n_rare[left], n_rare[right]))
        left, right = left[likely], right[likely]
        both = terms[left].multiply(terms[right]).sum(axis=1)
        near = both >= _LEAST_OVERLAP * (n_terms[left] + n_terms[right] - both)
        pairs += zip(left[near].tolist(), right[near].tolist(), strict=True)
    return pairs
