"""Rows from JSONL, from a JSON document, and from several in one file."""

import json
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

import orjson

from routelab.core.errors import DataError
from routelab.core.nesting import MAX_NESTING, TOO_DEEP, is_too_deep
from routelab.lab.importing.blocks import Row
from routelab.lab.importing.delimited import unfinished
from routelab.lab.importing.table_files import LINES_ABOVE_HEADER, TableFile, column_key

MAX_JSON_CHARS = 1_000_000_000
_NOT_SPACE = re.compile(r"\S")


def json_rows(file: TableFile, entries: Iterable[Any], first: int = 1) -> Iterator[Row]:
    return ((number, json_cells(file, entry)) for number, entry in enumerate(entries, first))


def json_cells(file: TableFile, row: Any) -> dict[str, Any] | str:
    if is_too_deep(row):
        return f"this row is {TOO_DEEP}"
    if isinstance(row, dict) and _renamed(tuple(row)):
        file.keys_of(row)
    return cells_of(row)


def read_jsonl(file: TableFile) -> Iterator[Row]:
    with file.open_text() as opened:
        for line, text in enumerate(file.lines_in(opened), 1):
            if text.isspace():
                continue
            try:
                row = _parse_line(text)
                # A level takes two characters, so most lines are too short to need the check.
                is_plain = len(text) <= 2 * MAX_NESTING and line > LINES_ABOVE_HEADER
                yield line, cells_of(row) if is_plain else json_cells(file, row)
            except json.JSONDecodeError as error:
                problem = f"not valid JSON ({error.msg}, column {error.colno})"
                if line > 1 and text[-1] not in "\r\n" and text.lstrip().startswith("{"):
                    yield line, unfinished(f"it is {problem}")
                else:
                    yield line, f"this line is {problem}"
            except RecursionError:
                yield line, f"this row is {TOO_DEEP}"
            except ValueError:
                yield line, "this line holds too long a number"


def read_json(file: TableFile) -> Iterator[Row]:
    with file.open_text() as opened:
        text = opened.read(MAX_JSON_CHARS)
    if len(text) >= MAX_JSON_CHARS:
        raise DataError(f"{file.path} is too large to read at once. Save it as JSONL.")
    try:
        document = json.loads(text) if text.strip() else []
    except json.JSONDecodeError as error:
        if error.msg == "Extra data":
            is_a_line = "\n" not in text[: error.pos].strip() and text[error.pos - 1] in "\r\n"
            yield from read_jsonl(file) if is_a_line else _documents(file, text)
            return
        raise DataError(f"{file.path}:{error.lineno}: not valid JSON ({error.msg}).") from None
    except (RecursionError, ValueError):
        raise DataError(f"{file.path} holds too long a number, or is {TOO_DEEP}.") from None
    yield from json_rows(file, document if isinstance(document, list) else [document])


def _documents(file: TableFile, text: str) -> Iterator[Row]:
    """Read JSON documents that were saved one after another into one file."""
    decoder, position, line = json.JSONDecoder(), 0, 1
    while start := _NOT_SPACE.search(text, position):
        line += text.count("\n", position, start.start())
        try:
            document, position = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError):
            yield line, "from here to its end, the file is not valid JSON"
            return
        for row in document if isinstance(document, list) else [document]:
            yield line, json_cells(file, row)
        line += text.count("\n", start.start(), position)


def _parse_line(text: str) -> Any:
    try:
        row = orjson.loads(text)
        if type(row) is not dict or type(row.get("id")) is not float:
            return row
    except orjson.JSONDecodeError:
        pass
    # Slower, but it takes NaN and half an emoji, and keeps every digit of a very long number.
    return json.loads(text)


def cells_of(row: Any) -> dict[str, Any] | str:
    if not isinstance(row, dict):
        return "this row is not a JSON object"
    keys = _renamed(tuple(row))
    return row if keys is None else dict(zip(keys, row.values(), strict=True))


@lru_cache(maxsize=256)
def _renamed(names: tuple[str, ...]) -> tuple[str, ...] | None:
    keys = tuple(map(column_key, names))
    return None if keys == names else keys
