"""The seven ways in which a pattern can match a text."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import pairwise
from typing import Any, Literal

Mode = Literal[
    "prefix", "exact", "line_prefix", "line_exact", "paragraph_prefix", "paragraph_exact", "regex"
]

Span = tuple[int, int]

_BLANK_LINE = re.compile(r"\n[^\S\n]*\n")
_SPLITTERS: dict[str, Callable[[str], Iterable[str]]] = {
    "": lambda text: (text,),
    "line": lambda text: text.split("\n"),
    "paragraph": _BLANK_LINE.split,
}


def compile_matcher(mode: Mode, pattern: str) -> Callable[[str], bool]:
    """A test for one pattern. Raises ValueError, with the reason, if it is unusable."""
    if not pattern.strip():
        raise ValueError("is empty")
    if mode == "regex":
        return _regex_matcher(pattern)
    unit, _, comparison = mode.rpartition("_")
    split = _SPLITTERS[unit]
    if comparison == "exact":
        whole = pattern.strip().lower()
        return lambda text: any(part.strip().lower() == whole for part in split(text))
    start = pattern.lower()
    return lambda text: any(
        part.lstrip()[: len(start)].lower().startswith(start) for part in split(text)
    )


def compile_finder(mode: Mode, pattern: str) -> Callable[[str], list[Span]]:
    """The parts of a text that a pattern matches: a prefix itself, else the whole line or paragraph."""
    matches = compile_matcher(mode, pattern)

    def find(text: str) -> list[Span]:
        if not matches(text):
            return []
        if mode == "regex":
            return list(_regex_spans(pattern, text))
        if mode == "prefix":
            start = len(text) - len(text.lstrip())
            return [(start, start + len(pattern))]
        if mode == "exact":
            return [(0, len(text))]
        gaps = (_BLANK_LINE if mode.startswith("paragraph") else re.compile("\n")).finditer(text)
        edges = [0, *(gap.end() for gap in gaps), len(text)]
        return [(start, end) for start, end in pairwise(edges) if matches(text[start:end])]

    return find


def _regex_spans(pattern: str, text: str) -> Iterator[Span]:
    encoded, done, chars = text.encode("utf-8", "replace"), 0, 0
    for found in compile_regex(pattern).finditer(encoded):
        start = chars + len(encoded[done : found.start()].decode("utf-8", "ignore"))
        chars, done = start + len(found.group().decode("utf-8", "ignore")), found.end()
        if chars > start:
            yield start, chars


def _regex_matcher(pattern: str) -> Callable[[str], bool]:
    search = compile_regex(pattern).search
    return lambda text: bool(text) and search(text.encode("utf-8", "replace")) is not None


@lru_cache(maxsize=1024)
def compile_regex(pattern: str) -> Any:
    """A pattern over UTF-8 bytes. Raises ValueError, with the reason, if it is not valid."""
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
