"""The words of a prompt, and those that tell one set of prompts from another."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain, pairwise

from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

CHARS_READ = 4000
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]{2}|[^\W\d_]{3,}")
_TELLING = {"how", "what", "when", "where", "which", "who", "why", "you", "bill", "name", "call"}
_BEFORE_APOSTROPHE = {"aren", "didn", "doesn", "don", "hasn", "haven", "isn", "wasn", "won"}
FILLER = (ENGLISH_STOP_WORDS - _TELLING) | _BEFORE_APOSTROPHE
"""These words would only point to whichever label has the longer prompts."""


def terms_of(text: str) -> set[str]:
    """Return the words of a text, and its pairs of adjacent words."""
    words = list(_WORD.finditer(text))
    pairs = (
        text[a.start() : b.end()]
        for a, b in pairwise(words)
        if text[a.end() : b.start()] in ("", " ")
    )
    return {*(word[0] for word in words), *pairs}


def separating_terms(
    ours: Sequence[set[str]], theirs: Sequence[set[str]], least_ratio: float
) -> dict[str, int]:
    """Rank the terms that tell our texts from theirs by the z-score of their log odds ratio.

    Each is more than `least_ratio` times as frequent in ours, and comes with its count there.
    """
    own, other = Counter(chain(*ours)), Counter(chain(*theirs))

    def z_score(term: str) -> float:
        counts = own[term], len(ours) - own[term], other[term], len(theirs) - other[term]
        a, b, c, d = (count + 0.5 for count in counts)
        return math.log(a * d / (b * c)) / math.sqrt(1 / a + 1 / b + 1 / c + 1 / d)

    typical = (
        term
        for term in own.keys() - FILLER
        if own[term] * max(len(theirs), 1) > least_ratio * other[term] * len(ours)
    )
    return {term: own[term] for term in sorted(typical, key=lambda term: (-z_score(term), term))}
