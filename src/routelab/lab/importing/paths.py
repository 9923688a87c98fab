"""Paths into a row's nested data, such as `output.0.choice`. A cell may hold JSON as text."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from routelab.lab.importing.cells import unpack
from routelab.lab.importing.table_files import column_key

_INDEX = re.compile(r"-?\d{1,9}")
_DEEPEST_LISTED = 5


@lru_cache(maxsize=1024)
def steps_of(path: str) -> tuple[str, ...]:
    return tuple(step for step in re.split(r"[.\[\]]", path) if step)


def columns_of(path: str) -> set[str]:
    """The columns in which a path may start. There are several, since a name may hold dots."""
    steps = steps_of(path)
    return {key for end in range(1, len(steps) + 1) for key in _keys(".".join(steps[:end]))}


@lru_cache(maxsize=4096)
def _keys(name: str) -> tuple[str, ...]:
    """A database may fold `startTime` to `STARTTIME`, in which the words cannot be told apart."""
    return tuple(dict.fromkeys((name, column_key(name), column_key(name.lower()))))


def find(value: Any, *paths: str) -> Any:
    """Return what is at the first of these paths that leads to something, or None."""
    for path in paths:
        found = _follow(value, steps_of(path))
        if found is not None and not (isinstance(found, str | dict) and not found):
            return found
    return None


def _follow(value: Any, steps: Sequence[str]) -> Any:
    if not steps:
        return value
    value = unpack(value)
    if isinstance(value, list) and _INDEX.fullmatch(steps[0]):
        index = int(steps[0])
        return _follow(value[index], steps[1:]) if -len(value) <= index < len(value) else None
    if not isinstance(value, dict):
        return None
    for end in range(len(steps), 0, -1):
        name = ".".join(steps[:end])
        for key in _keys(name):
            if key in value:
                return _follow(value[key], steps[end:])
    return None


def leaves(value: Any, path: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Yield the path and value of all that is not nested further. A list shows its first entry."""
    inner = unpack(value)
    if isinstance(inner, list):
        inner = {"0": inner[0]} if inner else {}
    if not isinstance(inner, Mapping):
        yield path, value
    elif depth < _DEEPEST_LISTED:
        for key, child in inner.items():
            yield from leaves(child, f"{path}.{key}" if path else str(key), depth + 1)
