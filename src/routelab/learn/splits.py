"""Splits that keep a session, and texts that nearly repeat each other, on one side."""

import re
from array import array
from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import pairwise
from zlib import crc32

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from routelab.learn.arrays import Bools, Ints, Sparse
from routelab.learn.reading import clip, split_words

_NUMBER = re.compile(r"\d+")
_LEAST_OVERLAP = 0.8
_LEAST_WORDS = 8
_MOST_TEXTS_PER_CLUE = 20
_MOST_SESSIONS_PER_TEXT = 10
_CHUNK = 2000
_OUTSIZE = 10


def find_groups(texts: Sequence[str], sessions: Sequence[Hashable | None] | None = None) -> Ints:
    """A number for each text, shared by texts that are not independent evidence."""
    first: dict[Hashable, int] = {}
    links = []
    columns, ends = array("I"), [0]
    for row, text in enumerate(texts):
        words = split_words(_NUMBER.sub("0", clip(text)))
        words = [word for word in words if len(word) > 1 or word.isalnum()] or words
        original = first.setdefault(" ".join(words), row)
        links.append((row, original))
        if original == row and len(words) >= _LEAST_WORDS:
            terms = {*words, *map(" ".join, pairwise(words))}
            columns.extend({crc32(term.encode("utf-8", "replace")) for term in terms})
        ends.append(len(columns))
    distinct, indices = np.unique(np.asarray(columns), return_inverse=True)
    terms_by_text = sparse.csr_array(
        (np.ones(len(indices), dtype=np.float32), indices, ends), shape=(len(texts), len(distinct))
    )
    if sessions is not None:
        links += _sessions(sessions, [original for _, original in links])
    links += _near_repeats(terms_by_text)
    left, right = np.array(links).T
    graph = sparse.coo_array((np.ones(len(links)), (left, right)), shape=(len(texts),) * 2)
    groups: Ints = connected_components(graph, directed=False)[1]
    return groups


def _sessions(sessions: Sequence[Hashable | None], originals: list[int]) -> list[tuple[int, int]]:
    # A stock text such as "continue" is in every session, and would chain them all into one.
    named = [it is not None and it == it and it != "" for it in sessions]  # NaN is no session.
    rows = np.flatnonzero(named).tolist()
    spread = Counter(text for text, _ in {(originals[row], sessions[row]) for row in rows})
    first: dict[Hashable, int] = {}
    return [
        (row, first.setdefault(sessions[row], row))
        for row in rows
        if spread[originals[row]] <= _MOST_SESSIONS_PER_TEXT
    ]


def _near_repeats(terms: Sparse) -> list[tuple[int, int]]:
    """Pairs that share most of their terms, and not just through a template."""
    # Only rare terms propose pairs, which also keeps the search linear in the number of texts.
    clues = terms[:, np.flatnonzero(terms.sum(axis=0) <= _MOST_TEXTS_PER_CLUE)]
    n_clues, n_terms, by_clue = clues.sum(axis=1), terms.sum(axis=1), clues.T.tocsr()
    pairs: list[tuple[int, int]] = []
    for start in range(0, terms.shape[0], _CHUNK):
        shared = (clues[start : start + _CHUNK] @ by_clue).tocoo()
        left, right = shared.row + start, shared.col
        likely = (left < right) & (2 * shared.data >= np.maximum(n_clues[left], n_clues[right]))
        left, right = left[likely], right[likely]
        both = terms[left].multiply(terms[right]).sum(axis=1)
        near = both >= _LEAST_OVERLAP * (n_terms[left] + n_terms[right] - both)
        pairs += zip(left[near].tolist(), right[near].tolist(), strict=True)
    return pairs


def hold_out(groups: Ints, eligible: Bools, share: float, seed: int) -> Bools:
    """A random `share` of the groups with eligible rows, blind to labels so as to keep their mix.

    An outsize group, such as a health check sent all day, is always fitted: it is sure to come
    again, and held out it would outweigh all other evidence.
    """
    sizes = np.bincount(groups[eligible], minlength=groups.max() + 1)
    candidates = np.flatnonzero((sizes > 0) & (sizes <= _OUTSIZE * sizes[sizes > 0].mean()))
    # The same draw for every axis, so that axes labelled on the same texts hold out the same.
    draw = np.random.default_rng(seed).random(len(sizes))
    chosen = candidates[np.argsort(draw[candidates])][: round(share * len(candidates))]
    return np.isin(groups, chosen)


def assign_folds(groups: Ints, strata: Ints, n_folds: int, seed: int) -> Ints:
    """Deals whole groups to folds, one stratum after another, so that each gets its share."""
    _, first, inverse = np.unique(groups, return_index=True, return_inverse=True)
    draw = np.random.default_rng(seed).random(len(first))
    folds = np.empty(len(first), dtype=np.int64)
    folds[np.lexsort((draw, strata[first]))] = np.arange(len(first)) % n_folds
    return folds[inverse]
