"""Building a lexicon from texts, and the matrix that a linear model is fitted on."""

from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from routelab.learn.arrays import Floats, Sparse
from routelab.learn.lexicon import Lexicon
from routelab.learn.reading import GRAM, grams_of, read

_MOST_TERMS = 200_000
_MOST_COUNTED = 3_000_000
_MOST_WEIGHTS = 12_000_000
_WHOLE_WORD = 0.5


@dataclass(frozen=True, eq=False)
class Features:
    lexicon: Lexicon
    terms: Sparse
    """Texts by terms, as `Lexicon.weigh` gives them."""
    spelling: Sparse
    """Terms by terms: spreads each word over its character grams.

    The model is fitted on `terms @ spelling`. Its table is `spelling @ weights`, so that serving
    needs one look-up for a known word rather than one for each of its grams.
    """
    known: Floats
    """For each text, its `known_share` as if it had been left out."""


def build_features(texts: Sequence[str], boilerplate: frozenset[int], n_labels: int) -> Features:
    words: Counter[str] = Counter()
    others: Counter[str] = Counter()
    for text in texts:
        reading = read(text, boilerplate)
        words.update(reading.words)
        others.update(reading.terms())
        if len(others) > _MOST_COUNTED:
            others = Counter(dict(others.most_common(_MOST_COUNTED // 4)))
    room = min(_MOST_TERMS, _MOST_WEIGHTS // max(n_labels, 1))
    counts = {"": len(texts)} | dict(words.most_common(room // 3))
    n_words = len(counts)
    grams = Counter(f"{GRAM} {gram}" for word in counts for gram in grams_of(word))
    counts |= dict(grams.most_common(room // 3))
    counts |= dict(others.most_common(room - len(counts)))
    # A gram is rare among words, and any other term among texts.
    among = np.array([n_words if term in grams else len(texts) for term in counts])
    rarity = 1 + np.log((1 + among) / (1 + np.array(list(counts.values()))))
    lexicon = Lexicon(list(counts), np.maximum(rarity, 1).astype(np.float32))

    known = np.empty(len(texts))

    def weigh(index: int) -> tuple[list[int], list[float]]:
        reading = read(texts[index], boilerplate)
        shared = [lexicon.row_of[word] for word in reading.words if counts.get(word, 0) > 1]
        known[index] = lexicon.known_share(shared, len(reading.words))
        return lexicon.weigh(reading)[:2]

    def spell(row: int) -> tuple[list[int], list[float]]:
        if not 0 < row < n_words:
            return [row], [1.0]
        rows, weights = lexicon.spell(lexicon.terms[row])
        return [row, *rows], [_WHOLE_WORD, *weights]

    terms = _stack(map(weigh, range(len(texts))), len(counts))
    return Features(lexicon, terms, _stack(map(spell, range(len(counts))), len(counts)), known)


def _stack(rows: Iterable[tuple[list[int], list[float]]], width: int) -> Sparse:
    columns, values, ends = array("i"), array("f"), array("i", [0])
    for row, weights in rows:
        columns.extend(row)
        values.extend(weights)
        ends.append(len(columns))
    parts = (np.asarray(values), np.asarray(columns), np.asarray(ends))
    return sparse.csr_array(parts, shape=(len(ends) - 1, width))
