"""From a text to its terms: words, word pairs and shape, in time bounded for any length."""

import re
import unicodedata
from dataclasses import dataclass
from itertools import pairwise
from operator import add

from routelab.learn.boilerplate import split_boilerplate

_END_CHARS = 2048
"""How much of each end of a long text is read."""
_END_WORDS = 32
_FIRST_WORDS = 4
_LONGEST_WORD = 24

# A term is a word, or two parts joined by a space. None of these marks can be a word.
START, END = "<s>", "</s>"
FIRST, OPENING, CLOSING, BODY = "<first>", "<opening>", "<closing>", "<body>"
SHAPE, GRAM = "<shape>", "<gram>"
_LENGTHS, _ROUGH_LENGTHS, _LINES, _COMMAS = (
    [f"{name} {size}" for size in range(128)]
    for name in ("length", "rough length", "lines", "commas")
)

_IDEOGRAPHS = "\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff"
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Burmese and Khmer.
_MARKS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0966-\u0dff"
_ASCII_WORD = re.compile(rf"[a-z0-9]{{1,{_LONGEST_WORD}}}|\S")
_WORD = re.compile(
    rf"[{_UNSPACED}]+|(?:[^\W_{_IDEOGRAPHS}{_UNSPACED}]|[{_MARKS}]){{1,{_LONGEST_WORD}}}|\S"
)
IS_IDEOGRAPH = re.compile(rf"[{_IDEOGRAPHS}]").fullmatch
_IS_UNSPACED = re.compile(rf"[{_UNSPACED}]{{3}}")


@dataclass(slots=True)
class Reading:
    text: str
    """Without its boilerplate. This is what the encoder reads."""
    words: list[str]
    """The distinct words of the opening, which is all of a short text."""
    chain: list[str]
    """The opening in order, whose neighbours make the word pairs."""
    blocks: list[tuple[str, list[str], float]]
    """Other terms under their mark, in blocks with a set weight however many terms they hold."""

    def terms(self) -> list[str]:
        """All but the words, spelled out. Serving looks terms up by their parts instead."""
        marked = (f"{mark} {part}" for mark, parts, _ in self.blocks for part in parts)
        return [*_pairs(self.chain), *marked]


def clip(text: str) -> str:
    """Keep both ends of a long text, since an instruction comes before or after its material."""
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


def read(text: str, boilerplate: frozenset[int]) -> Reading:
    text, passages = split_boilerplate(text, boilerplate)
    clipped = clip(text)
    words = split_words(clipped)
    shape = [
        _LENGTHS[(len(text) ** 2).bit_length()],
        _ROUGH_LENGTHS[len(text).bit_length()],
        _LINES[clipped.count("\n").bit_length()],
        _COMMAS[clipped.count(",").bit_length()],
    ]
    blocks = [(SHAPE, shape, 0.3), (FIRST, words[:_FIRST_WORDS], 0.3)]
    if passages:
        # Which template a prompt came in can be all that its label depends on.
        blocks.append((SHAPE, [f"boilerplate {key}" for key in passages], 0.7))
    if len(words) <= _END_WORDS:
        return Reading(text, [*dict.fromkeys(words)], [START, *words, END], blocks)
    opening, closing = words[:_END_WORDS], words[-_END_WORDS:]
    chain = [START, *opening]
    blocks += [
        # The same opening can mean another thing when material follows it.
        (OPENING, [*dict.fromkeys(opening + _pairs(chain))], 0.5),
        (CLOSING, [*dict.fromkeys(closing + _pairs([*closing, END]))], 0.5),
        (BODY, [*dict.fromkeys(words)], 0.5),
    ]
    return Reading(text, [*dict.fromkeys(opening)], chain, blocks)


def grams_of(word: str) -> list[str]:
    """Return a word's character 3- and 4-grams, which let an unseen word match similar ones."""
    padded = f" {word} "
    threes = [padded[start : start + 3] for start in range(len(word))]
    return [*threes, *map(add, threes, padded[3:])]


def _pairs(words: list[str]) -> list[str]:
    return [*map(" ".join, pairwise(words))]


def wording_of(term: str) -> str:
    """Format a term for a person to read."""
    if term.startswith(SHAPE):
        return f"({term.split()[-2]})"
    marks = (START, END, FIRST, OPENING, CLOSING, BODY)
    return " ".join(word for word in term.split() if word not in marks)
