"""The seven ways in which a pattern can match a text."""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, Literal

import re2

Mode = Literal[
    "prefix", "exact", "line_prefix", "line_exact", "paragraph_prefix", "paragraph_exact", "regex"
]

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


def _regex_matcher(pattern: str) -> Callable[[str], bool]:
    search = compile_regex(pattern).search
    return lambda text: bool(text) and search(text.encode("utf-8", "replace")) is not None


@lru_cache(maxsize=1024)
def compile_regex(pattern: str) -> Any:
    """A pattern over UTF-8 bytes. Raises ValueError, with the reason, if it is not valid."""
    # RE2 is Arbiter's dialect, and no pattern can make it take more than linear time.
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
