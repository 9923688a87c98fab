"""Finds the rows of a JSON document that holds them under a key, or column by column."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from routelab.core.errors import DataError
from routelab.core.interface import option
from routelab.lab.importing.blocks import Row
from routelab.lab.importing.conversations import request_in
from routelab.lab.importing.hints import Sample
from routelab.lab.importing.json_tables import cells_of, json_rows
from routelab.lab.importing.paths import find
from routelab.lab.importing.tables import Table

_PAGE_KEYS = ("data", "items", "results", "rows", "records")
_DEEPEST = 3


def key_of_rows(
    table: Table, sample: Sample, is_readable: Callable[[Mapping[str, Any]], bool]
) -> str | None:
    """Return the path of the list of rows in a document, or in each page of a file of pages."""
    lists = dict(_lists_in(sample[0]))
    if len(sample) > 1:
        lists = {path: first for path, first in lists.items() if path in _PAGE_KEYS}
    readable = [path for path, first in lists.items() if is_readable(first)]
    if len(readable) > 1:
        raise DataError(
            f"{table.path} has rows under several keys ({', '.join(readable)}). "
            f"Choose one, as in {option('map', {'rows': readable[0]})}."
        )
    return next(iter(readable or (lists if len(sample) == 1 else ())), None)


def _lists_in(value: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    for key, inner in value.items():
        if isinstance(inner, list) and inner and isinstance(first := cells_of(inner[0]), dict):
            if request_in(inner) is None:
                yield prefix + key, first
        elif isinstance(inner, dict) and prefix.count(".") < _DEEPEST - 1:
            yield from _lists_in(inner, f"{prefix}{key}.")


def rows_under(table: Table, pages: Iterable[Row], path: str) -> Iterator[Row]:
    """Yield the rows of every page, numbered from 1."""
    number = 0
    for line, page in pages:
        if isinstance(page, str):
            yield line, page
        elif not isinstance(entries := find(page, path), list):
            yield line, f'there is no list of rows under "{path}"'
        else:
            yield from json_rows(table, entries, number + 1)
            number += len(entries)


def rows_from_columns(document: Mapping[str, Any]) -> list[dict[str, Any]] | None:
    """Read what `DataFrame.to_json` writes by default or as "split", or a dict of lists."""
    names, data = document.get("columns"), document.get("data")
    if isinstance(names, list) and isinstance(data, list):
        if all(isinstance(cells, list) and len(cells) == len(names) for cells in data):
            return [dict(zip(map(str, names), cells, strict=True)) for cells in data]
        return None
    columns = {
        name: dict(enumerate(cells)) if isinstance(cells, list) else cells
        for name, cells in document.items()
    }
    first = next(iter(columns.values()), None)
    if not isinstance(first, dict) or not all(
        isinstance(cells, dict) and cells.keys() == first.keys() for cells in columns.values()
    ):
        return None
    is_indexed = len(columns) > 1 or all(str(index).isdigit() for index in first)
    if not is_indexed or any(isinstance(cell, dict | list) for cell in first.values()):
        return None
    return [{name: cells[index] for name, cells in columns.items()} for index in first]
