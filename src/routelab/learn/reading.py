"""From a text to its terms: words, word pairs and shape, in time bounded for any length."""

import re
import unicodedata
from itertools import pairwise
from typing import NamedTuple

_END_CHARS = 2048
"""How much of each end of a long text is read."""
_END_WORDS = 32
_LONGEST_WORD = 24
_GRAM_SIZES = (2, 3, 4, 5)

# No word holds a space, so terms with one cannot be mistaken for words.
START, END = "<s>", "</s>"
CLOSING, BODY, SHAPE, GRAM = "<end> ", "<body> ", "<shape> ", "<gram> "

_IDEOGRAPHS = "\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff"
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Burmese and Khmer.
_MARKS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0966-\u0dff"
_ASCII_WORD = re.compile(rf"[a-z0-9]{{1,{_LONGEST_WORD}}}|\S")
_WORD = re.compile(
    rf"[{_UNSPACED}]+|(?:[^\W_{_IDEOGRAPHS}{_UNSPACED}]|[{_MARKS}]){{1,{_LONGEST_WORD}}}|\S"
)
_IS_UNSPACED = re.compile(rf"[{_UNSPACED}]{{3}}")


class Reading(NamedTuple):
    words: list[str]
    """The distinct words of the opening, which is all of a short text."""
    pairs: list[str]
    closing: list[str]
    body: list[str]
    shape: list[str]


def clip(text: str) -> str:
    """Both ends of a long text, since an instruction comes before its material or after it."""
    if len(text) > 2 * _END_CHARS:
        return f"{text[:_END_CHARS]}\n{text[-_END_CHARS:]}"
    return text


def split_words(text: str) -> list[str]:
    """Words and punctuation marks. Scripts without spaces give characters or pairs of them."""
    if text.isascii():
        return _ASCII_WORD.findall(text.lower())
    words: list[str] = []
    for word in _WORD.findall(unicodedata.normalize("NFKC", text).casefold()):
        if _IS_UNSPACED.match(word):
            words += map("".join, pairwise(word))
        else:
            words.append(word)
    return words


def read(text: str) -> Reading:
    words = split_words(clip(text))
    shape = [f"{SHAPE}length {(len(text) ** 2).bit_length()}"]
    if len(words) <= _END_WORDS:
        return Reading(list(dict.fromkeys(words)), _pairs([START, *words, END]), [], [], shape)
    opening, closing = words[:_END_WORDS], words[-_END_WORDS:]
    return Reading(
        list(dict.fromkeys(opening)),
        _pairs([START, *opening]),
        [CLOSING + it for it in (*dict.fromkeys(closing), *_pairs([*closing, END]))],
        [BODY + it for it in dict.fromkeys(words)],
        shape,
    )


def grams_of(word: str) -> list[str]:
    """The runs of characters in a word, through which an unseen word borrows from seen ones."""
    padded = f" {word} "
    return [
        GRAM + padded[start : start + size]
        for size in _GRAM_SIZES
        for start in range(len(padded) - size + 1)
    ]


def _pairs(words: list[str]) -> list[str]:
    return list(dict.fromkeys(map(" ".join, pairwise(words))))


def wording_of(term: str) -> str:
    """A term as a person would read it."""
    if term.startswith(SHAPE):
        return f"({term.removeprefix(SHAPE).rpartition(' ')[0]})"
    words = term.removeprefix(CLOSING).removeprefix(BODY).split()
    return " ".join(word for word in words if word not in (START, END))
