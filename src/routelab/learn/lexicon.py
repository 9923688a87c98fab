"""The terms that a model knows, and the weight that each has in a text."""

from itertools import repeat
from math import hypot, sqrt
from sys import intern

from routelab.learn.arrays import Floats
from routelab.learn.reading import GRAM, Reading, grams_of

_PAIR_WEIGHT = 0.7
_NOTHING: dict[str, int] = {}


class Lexicon:
    """Training and serving both go through `weigh`, so they cannot read a text differently.

    The first term is the empty one, which no text has, so that any row found is true.
    """

    def __init__(self, terms: list[str], rarity: Floats) -> None:
        self.terms = terms
        self.rarity = rarity
        self.row_of: dict[str, int] = {}
        """Words only."""
        # Other terms go by their first part and then the rest, which saves joining and hashing.
        self._after: dict[str, dict[str, int]] = {}
        for row, term in enumerate(terms):
            first, space, rest = term.partition(" ")
            if space:
                self._after.setdefault(intern(first), {})[intern(rest)] = row
            else:
                self.row_of[intern(term)] = row
        self._rarity: list[float] = rarity.tolist()
        self._unseen = max(self._rarity, default=1.0)

    def weigh(self, reading: Reading) -> tuple[list[int], list[float], float]:
        """Return the table rows of a text's terms, their weights, and the text's `known_share`."""
        row_of, rarity, words = self.row_of.get, self._rarity, reading.words
        rows = [*filter(None, map(row_of, words))]
        n_unseen = len(words) - len(rows)
        known = 1.0 if rows and not n_unseen else self.known_share(rows, len(words))
        weights = [rarity[row] for row in rows]
        # Unseen terms count in every norm, so a text of mostly new words gets weak scores.
        norm = hypot(*weights, sqrt(n_unseen) * self._unseen)
        weights = [weight / norm for weight in weights]
        if n_unseen:
            for word in words:
                if word not in self.row_of:
                    gram_rows, gram_weights = self.spell(word, self._unseen / norm)
                    rows += gram_rows
                    weights += gram_weights
        after, chain = self._after.get, reading.chain
        pairs = map(dict.get, map(after, chain, repeat(_NOTHING)), chain[1:])
        rows += filter(None, pairs)
        weights += [_PAIR_WEIGHT / sqrt(len(chain) - 1)] * (len(rows) - len(weights))
        for mark, parts, share in reading.blocks:
            rows += filter(None, map(after(mark, _NOTHING).get, parts))
            weights += [share / sqrt(len(parts) or 1)] * (len(rows) - len(weights))
        return rows, weights, known

    def known_share(self, rows: list[int], n_words: int) -> float:
        """Return the share of a text that known words make up. A rare word counts for more."""
        known = sum([self._rarity[row] for row in rows])
        return known / (known + (n_words - len(rows)) * self._unseen or 1.0)

    def spell(self, word: str, length: float = 1.0) -> tuple[list[int], list[float]]:
        """Represent a word by its character n-grams, as a vector of the given length."""
        grams = grams_of(word)
        rows = [*filter(None, map(self._after.get(GRAM, _NOTHING).get, grams))]
        weights = [self._rarity[row] for row in rows]
        scale = length / hypot(*weights, sqrt(len(grams) - len(rows)) * self._unseen)
        return rows, [weight * scale for weight in weights]

    def attribute(self, reading: Reading) -> list[tuple[str, int, float]]:
        """Name the term behind each row of `weigh`. An n-gram is named by the word that it is from."""
        rows, weights, _ = self.weigh(reading)
        unseen = (word for word in reading.words if word not in self.row_of)
        owners = (word for word in unseen for _ in self.spell(word)[0])
        terms = (self.terms[row] for row in rows)
        named = [next(owners) if term.startswith(GRAM) else term for term in terms]
        return list(zip(named, rows, weights, strict=True))
