"""The ways in which a pattern or a keyword can match a text."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, Literal

Mode = Literal[
    "prefix", "exact", "line_prefix", "line_exact", "paragraph_prefix", "paragraph_exact", "regex"
]

Span = tuple[int, int]
Finder = Callable[[str], Span | None]
Scanner = Callable[[str], Iterator[Span]]

_GAPS = {"line": re.compile(r"\n"), "paragraph": re.compile(r"\n(?:[^\S\n]*+\n)++")}

# Thai, Lao, Burmese, Khmer, Japanese and Chinese put no space between words, and Korean joins
# particles to them, so a word may start or end at any of their letters.
_UNSPACED = (
    r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2e80-\u9fff\uac00-\ud7af\uf900-\ufaff"
    r"\uff66-\uff9f\U00020000-\U0003ffff"
)
# Accents and the vowel signs of Indic scripts belong to a word, though `\w` leaves them out.
_WORD_LETTER = rf"(?:[^\W{_UNSPACED}]|[\u0300-\u036f\u0900-\u0963\u0981-\u0dff])"


def has_word(text: str, word: str) -> bool:
    """Tell whether `word` is in `text` other than as a part of a longer word. Case counts."""
    return (start := text.find(word)) >= 0 and _whole_word(word).search(text, start) is not None


@lru_cache(maxsize=4096)
def _whole_word(word: str) -> re.Pattern[str]:
    # The word comes first, and its left edge is checked afterwards, so that the search is quick.
    pattern = escaped = re.escape(word)
    if re.match(_WORD_LETTER, word[0]):
        pattern += f"(?<!{_WORD_LETTER}{escaped})"
    if re.match(_WORD_LETTER, word[-1]):
        pattern += f"(?!{_WORD_LETTER})"
    return re.compile(pattern)


def compile_matcher(mode: Mode, pattern: str) -> Callable[[str], bool]:
    """Compile a test for one pattern. Raise ValueError, with the reason, if it is unusable."""
    scan = compile_scanner(mode, pattern)
    return lambda text: next(scan(text), None) is not None


def compile_finder(mode: Mode, pattern: str) -> Finder:
    """Compile a search for the first match."""
    scan = compile_scanner(mode, pattern)
    return lambda text: next(scan(text), None)


def compile_scanner(mode: Mode, pattern: str) -> Scanner:
    """Compile a search for every match: a prefix, or an exact text, line or paragraph whole."""
    if not pattern.strip():
        raise ValueError("is empty")
    if mode == "regex":
        return _regex_scanner(pattern)
    unit, _, comparison = mode.rpartition("_")
    gap, is_exact = _GAPS.get(unit), comparison == "exact"
    wanted = (pattern.strip() if is_exact else pattern).lower()

    def scan(text: str) -> Iterator[Span]:
        for start, part in _parts(text, gap) if gap else ((0, text),):
            if is_exact:
                if len(whole := part.strip()) <= len(wanted) and whole.lower() == wanted:
                    yield start, start + len(part)
            elif (rest := part.lstrip())[: len(pattern)].lower() == wanted:
                start += len(part) - len(rest)
                yield start, start + len(pattern)

    return scan


def _parts(text: str, gap: re.Pattern[str]) -> Iterator[tuple[int, str]]:
    start = 0
    for found in gap.finditer(text):
        yield start, text[start : found.start()]
        start = found.end()
    yield start, text[start:]


def _regex_scanner(pattern: str) -> Scanner:
    regex = compile_regex(pattern)

    def scan(text: str) -> Iterator[Span]:
        encoded, bytes_read, end = text.encode("utf-8", "replace"), 0, 0
        for number, found in enumerate(regex.finditer(encoded) if text else ()):
            first, last = found.span()
            # A pattern such as `x*` matches nothing between any two bytes. That counts only once.
            if last > first or number == 0:
                start = end + len(encoded[bytes_read:first].decode("utf-8", "ignore"))
                bytes_read, end = last, start + len(encoded[first:last].decode("utf-8", "ignore"))
                yield start, end

    return scan


@lru_cache(maxsize=1024)
def compile_regex(pattern: str) -> Any:
    """Compile a pattern over UTF-8 bytes. Raise ValueError, with the reason, if it is invalid."""
    # RE2 is Arbiter's dialect, and no pattern can make it take more than linear time.
    import re2

    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    try:
        return re2.compile(pattern.encode(), options)
    except re2.error as error:
        reason = error.args[0].decode() if isinstance(error.args[0], bytes) else error.args[0]
        raise ValueError(
            f"is not a valid RE2 pattern ({reason}); RE2 has no look-around or back-references"
        ) from None
