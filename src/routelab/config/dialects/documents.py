"""Another router's TOML or YAML as plain values with their lines, within stated limits."""

import re
import tomllib
from collections.abc import Iterator
from typing import Any

from routelab.config.document import MAX_BYTES, MAX_DEPTH, VARIABLE, Document, Place, parse_document
from routelab.core.errors import ConfigError

MAX_TOML_CHARS = 2**20
MAX_VALUES = 50_000

_STRING = r"""(?:"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
_WORD = rf"(?:[\w-]++|{_STRING})"
_STEP = rf"\.[ \t]*+{_WORD}[ \t]*+"
_DOTTED = rf"{_WORD}[ \t]*+(?:{_STEP})*+"
_TOO_DOTTED = re.compile(rf"(?:{_STEP}){{{MAX_DEPTH}}}")
_TOML_TOKEN = re.compile(
    rf"^[ \t]*+(?:\[\[?[ \t]*+(?P<table>{_DOTTED})\]|(?P<key>{_DOTTED})=)"
    rf"""|"{{3}}(?:[^\\]|\\[\s\S])*?"{{3,5}}|'{{3}}[\s\S]*?'{{3,5}}|{_STRING}|#.*""",
    re.MULTILINE,
)
_KEPT_VARIABLE = re.compile("\ue002(\\w+)\ue003")


def toml_document(text: str, name: str) -> Document:
    if len(text) > MAX_TOML_CHARS:
        raise ConfigError(
            f"{name} is larger than the limit of {MAX_TOML_CHARS >> 20} MiB for TOML."
        )
    try:
        if _TOO_DOTTED.search(text):  # The parser takes quadratic time over such a key.
            raise RecursionError
        document = Document(name, tomllib.loads(text))
    except RecursionError:
        raise ConfigError(f"{name} is nested deeper than the limit of {MAX_DEPTH}.") from None
    except ValueError as error:
        at = re.search(r" \(at line (\d+), column \d+\)$", problem := str(error))
        where, problem = (f"{name}:{at[1]}", problem[: at.start()]) if at else (name, problem)
        raise ConfigError(f"{where}: not valid TOML: {problem}.") from None
    document.value = bounded_copy(document.value, name)
    for place, line in _toml_keys(text):
        for length in range(1, len(place) + 1):
            document.lines.setdefault(place[:length], line)
    return document


def yaml_document(text: str, name: str) -> Document:
    """Parse YAML with its variables masked, so that no secret reaches the translation."""
    return parse_document(VARIABLE.sub("\ue002\\1\ue003", text), name)


def bounded_copy(value: Any, name: str) -> Any:
    """Copy a value with its `${VARIABLES}` restored. Refuse one that anchors make too large."""
    values = chars = 0

    def copy(part: Any, depth: int = 0) -> Any:
        nonlocal values, chars
        values += 1
        chars += len(part) if isinstance(part, str) else 0
        if depth > MAX_DEPTH or values > MAX_VALUES or chars > MAX_BYTES // 8:
            raise too_large(name)
        if isinstance(part, dict):
            return {copy(key): copy(child, depth + 1) for key, child in part.items()}
        if isinstance(part, list):
            return [copy(child, depth + 1) for child in part]
        return _KEPT_VARIABLE.sub(r"${\1}", part) if isinstance(part, str) else part

    return copy(value)


def too_large(name: str) -> ConfigError:
    return ConfigError(
        f"{name} expands past the limit for a translated config: {MAX_DEPTH} levels, "
        f"{MAX_VALUES:,} keys and values, or {MAX_BYTES >> 23} MiB of text."
    )


def _toml_keys(text: str) -> Iterator[tuple[Place, int]]:
    """Yield each header and key of valid TOML with its line, which tomllib does not tell."""
    table: Place = ()
    line, counted = 1, 0
    for token in _TOML_TOKEN.finditer(text):
        if written := token["table"] or token["key"]:
            line, counted = line + text.count("\n", counted, token.start()), token.start()
            steps = tuple(word.strip("\"'") for word in re.findall(_WORD, written))
            table = steps if token["table"] else table
            yield table if token["table"] else (*table, *steps), line
