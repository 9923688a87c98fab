"""The terms that a model knows, and the weight that each has in a text."""

from math import sqrt
from typing import NamedTuple

from routelab.learn.arrays import Floats
from routelab.learn.reading import GRAM, Reading, grams_of

_PAIRS, _CLOSING, _BODY, _SHAPE = 0.7, 0.5, 0.5, 0.2


class Weighed(NamedTuple):
    rows: list[int]
    weights: list[float]
    known: float
    """The share of the opening's words that training saw."""


class Lexicon:
    """Training and serving both go through `weigh`, so they cannot read a text differently."""

    def __init__(self, terms: list[str], rarity: Floats) -> None:
        self.terms = terms
        self.rarity = rarity
        self.row_of = {term: row for row, term in enumerate(terms)}
        self._rarity: list[float] = rarity.tolist()
        self._unseen = max(self._rarity, default=1.0)

    def weigh(self, reading: Reading) -> Weighed:
        row_of, rarity = self.row_of.get, self._rarity
        rows, unseen = [], []
        for word in reading.words:
            if (row := row_of(word)) is None:
                unseen.append(word)
            else:
                rows.append(row)
        known = len(rows) / (len(reading.words) or 1)
        weights = [rarity[row] for row in rows]
        norm = sqrt(sum([w * w for w in weights]) + len(unseen) * self._unseen**2) or 1.0
        weights = [w / norm for w in weights]
        for word in unseen:
            gram_rows, gram_weights = self.spell(word)
            rows += gram_rows
            weights += [w * self._unseen / norm for w in gram_weights]
        for terms, share in (
            (reading.pairs, _PAIRS),
            (reading.closing, _CLOSING),
            (reading.body, _BODY),
            (reading.shape, _SHAPE),
        ):
            if found := [row for row in map(row_of, terms) if row is not None]:
                block = [rarity[row] for row in found]
                norm = sqrt(sum([w * w for w in block])) / share
                rows += found
                weights += [w / norm for w in block]
        return Weighed(rows, weights, known)

    def spell(self, word: str) -> tuple[list[int], list[float]]:
        """A word as a vector over its character grams."""
        grams = grams_of(word)
        rows = [row for row in map(self.row_of.get, grams) if row is not None]
        return rows, [1 / sqrt(len(grams))] * len(rows)

    def attribute(self, reading: Reading) -> list[tuple[str, int, float]]:
        """Each row and weight of `weigh` with its term, a gram going by its unseen word."""
        rows, weights, _ = self.weigh(reading)
        unseen = (word for word in reading.words if word not in self.row_of)
        owners = (word for word in unseen for _ in self.spell(word)[0])
        terms = (self.terms[row] for row in rows)
        named = [next(owners) if term.startswith(GRAM) else term for term in terms]
        return list(zip(named, rows, weights, strict=True))
