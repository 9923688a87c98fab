"""The names in a set of prompts, which a change to a config must not carry into version control.

There is no list of people's names, so a name is told by how it is written and introduced.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from routelab.lab.tuning.rubrics.common_words import is_common

_ADDRESS = re.compile(r"(?<!\S)\S*(?:@\w|://|/home/|/Users/|\\Users\\)\S*")
_WORD = re.compile(r"[^\W\d_]{2,}")
_WORD_OR_STOP = re.compile(r"[^\W\d_]+|[.!?\n]")
_TITLES = frozenset({"mr", "mrs", "ms", "dr", "prof"})
_INTRODUCED = re.compile(
    rf"\b(?:name is|name['’]s|name to|named|call me|{'|'.join(sorted(_TITLES))})\.? ([^\W\d_]{{2,}})"
)
_PROMPTS_FOR_AN_ORDINARY_WORD = 3
_LONGEST_ACRONYM = 4
_SHORTEST_IN_A_PAIR = 4


class _Word(NamedTuple):
    lowered: str
    is_capitalised: bool
    opens_sentence: bool


class ProperNames:
    """`allowed` is text that the config holds already, such as its labels and descriptions."""

    def __init__(self, prompts: Iterable[str], allowed: Iterable[str] = ()) -> None:
        in_lower_case: Counter[str] = Counter()
        names: set[str] = set()
        openers: set[str] = set()
        in_addresses: set[str] = set()
        introduced: set[str] = set()
        self._pairs: set[tuple[str, str]] = set()
        for prompt in prompts:
            self._pairs.update(_pairs(prompt))
            introduced.update(_INTRODUCED.findall(prompt.lower()))
            in_addresses.update(_WORD.findall(" ".join(_ADDRESS.findall(prompt)).lower()))
            words = set(_words(_ADDRESS.sub(" ", prompt)))
            in_lower_case.update({word.lowered for word in words if not word.is_capitalised})
            for word in words:
                if word.is_capitalised:
                    (openers if word.opens_sentence else names).add(word.lowered)
        seen = names | openers | in_addresses | introduced | in_lower_case.keys()
        frequent = {word for word, n in in_lower_case.items() if n >= _PROMPTS_FOR_AN_ORDINARY_WORD}
        self.ordinary = set(filter(is_common, seen)) | (frequent - introduced)
        """The words that are surely no names."""
        self.ordinary.update(_WORD.findall(" ".join(allowed).lower()))
        self._names = (names | introduced | (in_addresses - in_lower_case.keys())) - self.ordinary
        self._only_openers = openers - in_lower_case.keys() - self.ordinary
        self._uncommon = (openers | in_lower_case.keys()) - self.ordinary

    def found_in(self, text: str) -> bool:
        """Whether the text holds a word of the prompts that either of them writes as a name."""
        for word in _words(text):
            if word.lowered in self._names:
                return True
            suspects = self._only_openers if word.opens_sentence else self._uncommon
            if word.is_capitalised and word.lowered in suspects:
                return True
        return False

    def has_rare_pair(self, text: str) -> bool:
        """Whether it copies two uncommon words in a row, as a full name in lower case is."""
        return any(pair in self._pairs and self._uncommon.issuperset(pair) for pair in _pairs(text))


def _pairs(text: str) -> Iterator[tuple[str, str]]:
    pairs = pairwise(_WORD_OR_STOP.findall(text.lower()))
    return (pair for pair in pairs if min(map(len, pair)) >= _SHORTEST_IN_A_PAIR)


def _words(text: str) -> Iterator[_Word]:
    """A lone acronym, such as SQL, does not count as capitalised."""
    tokens = ["\n", "\n", *_WORD_OR_STOP.findall(text), "\n"]
    for earlier, before, token, after in zip(
        tokens, tokens[1:], tokens[2:], tokens[3:], strict=False
    ):
        if len(token) < 2:
            continue
        is_acronym = token.isupper() and len(token) <= _LONGEST_ACRONYM
        is_alone = not (before.isupper() or after.isupper())
        is_capitalised = token[0].isupper() and not (is_acronym and is_alone)
        opens_sentence = before in ".!?\n" and earlier.lower() not in _TITLES
        yield _Word(token.lower(), is_capitalised, opens_sentence)
