"""A DataFrame or a list, read as a file with the same cells would be."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from routelab.core.errors import DataError
from routelab.core.locations import user_path
from routelab.core.nesting import TOO_DEEP
from routelab.lab.importing.blocks import Block, Row, RowBlock
from routelab.lab.importing.headers import column_block, rows_by_column
from routelab.lab.importing.json_tables import json_cells
from routelab.lab.importing.presets import preset_for
from routelab.lab.importing.table_files import FORMATS, ROWS_A_BLOCK, column_key
from routelab.lab.importing.tables import Table


@dataclass
class MemoryTable(Table):
    """Its `path` is only a name for messages, and its rows count from 1."""

    data: pd.DataFrame | list[Any] = field(default_factory=list)

    def blocks(self) -> Iterator[Block]:
        if not isinstance(self.data, pd.DataFrame):
            yield from self.in_blocks(self._list_rows())
            return
        header = [_column_name(name) for name in self.data.columns]
        for start in range(0, len(self.data), ROWS_A_BLOCK):
            part = self.data.iloc[start : start + ROWS_A_BLOCK]
            lines = range(start + 1, start + 1 + len(part))
            columns = [_cells(column) for _, column in part.items()]
            rows = zip(lines, zip(*columns, strict=True), strict=False)
            yield column_block(self, header, lines, columns) or RowBlock(
                list(rows_by_column(self, header, rows))
            )

    def _list_rows(self) -> Iterator[Row]:
        for number, entry in enumerate(self.data, 1):
            try:
                row = _plain(entry)
            except RecursionError:
                yield number, f"this row is {TOO_DEEP}"
                continue
            is_conversation = isinstance(row, list) and all(isinstance(turn, dict) for turn in row)
            if isinstance(row, str) or is_conversation:
                row = {"text": row}
            if isinstance(row, dict):
                yield number, json_cells(self, row)
            elif row is not None:
                yield number, "this row is not a text, a list of messages or a dict of columns"

    def first_lines_of_log(self) -> list[str]:
        return []


def as_source(given: Any) -> Path | MemoryTable:
    """Take a path, a DataFrame, a dict of columns, or any sequence of texts or of dicts."""
    if isinstance(given, str | os.PathLike):
        return user_path(given)
    if isinstance(given, Mapping) and _is_one_document(given):
        given = [given]
    elif isinstance(given, Mapping):
        try:
            given = pd.DataFrame(dict(given), dtype=object)
        except ValueError as error:
            raise DataError(f"A dict must hold columns of one length ({error}).") from None
    if isinstance(given, pd.Series) and column_key(str(given.name)) in ("text", "label", "verdict"):
        given = given.to_frame()
    if isinstance(given, pd.DataFrame) and _is_flattened_export(given):
        return MemoryTable(Path("DataFrame"), (), data=list(map(_nested, given.to_dict("records"))))
    if isinstance(given, pd.DataFrame):
        named = [name for name in given.index.names if name is not None and name not in given]
        return MemoryTable(Path("DataFrame"), (), data=given.reset_index(named) if named else given)
    if not isinstance(given, Iterable) or isinstance(given, bytes):
        raise DataError(f"Give a file's path, a DataFrame or a list, not {type(given).__name__}.")
    return MemoryTable(Path("list"), (), data=list(given))


def as_sources(arguments: Iterable[Any]) -> list[Path | MemoryTable]:
    """Like `as_source` for each argument, but a list may also be one of files or of DataFrames."""
    return list(chain.from_iterable(map(_sources_in, arguments)))


def _sources_in(given: Any) -> list[Path | MemoryTable]:
    source = as_source(given)
    if isinstance(source, MemoryTable) and isinstance(source.data, list):
        first = source.data[:20]
        if 2 * sum(map(_is_a_table, first)) >= len(first):
            return [as_source(entry) for entry in source.data]
    return [source]


def _is_flattened_export(frame: pd.DataFrame) -> bool:
    """Whether `pandas.json_normalize` has spread an export's objects over columns such as `a.b`."""
    names = list(map(str, frame.columns))
    columns = dict.fromkeys(column_key(name.partition(".")[0]) for name in names)
    is_known = preset_for([dict.fromkeys(map(column_key, names))]) is not None
    return not is_known and preset_for([columns]) is not None


def _nested(flat: Mapping[Any, Any]) -> dict[str, Any]:
    """Put the columns `a.b` and `a.c.d` under `a`, where paths find them."""
    row: dict[str, Any] = {}
    for name, cell in flat.items():
        outer, _, inner = str(name).partition(".")
        value = _plain(cell)
        if not inner and row.get(outer) is None:
            row[outer] = value
        elif inner and value is not None:
            held = row.get(outer)
            row[outer] = (held if isinstance(held, dict) else {}) | {inner: value}
    return row


def _is_one_document(given: Mapping[str, Any]) -> bool:
    """Tell one row, or a parsed JSON document with rows under a key, from a dict of columns."""
    values = given.values()
    has_objects = any(
        isinstance(value, Mapping) or (isinstance(value, list) and value and type(value[0]) is dict)
        for value in values
    )
    return not any(map(pd.api.types.is_list_like, values)) or (has_objects and "text" not in given)


def _is_a_table(entry: Any) -> bool:
    if not isinstance(entry, str):
        return isinstance(entry, os.PathLike | pd.DataFrame)
    # A prompt may end in a file's name, but it has other words too.
    is_one_word = len(entry.split()) == 1
    has_suffix = entry.lower().endswith((*FORMATS, ".gz", ".db", ".log", ".xls"))
    with suppress(OSError, DataError):  # A prompt may be too long for a path, or start with ~.
        return (is_one_word and has_suffix) or user_path(entry).is_file()
    return False


def _column_name(name: Any) -> str:
    parts = name if isinstance(name, tuple) else (name,)
    return " ".join(map(str, parts)).strip()


def _cells(column: "pd.Series[Any]") -> list[Any]:
    if str(column.dtype).lower() == "float32":  # Widened as it is, 0.9 would be 0.8999999761.
        column = pd.to_numeric(column.astype(str), errors="coerce")
    cells: list[Any] = column.astype(object).where(column.notna(), None).tolist()
    return list(map(_plain, cells)) if column.dtype == object else cells


def _plain(value: Any) -> Any:
    """Turn the values of NumPy and pandas into those that JSON would give."""
    if isinstance(value, str):
        return value
    if isinstance(value, Mapping):
        return {str(key): _plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple | set | frozenset | np.ndarray):
        return [_plain(inner) for inner in value]
    if value is None or pd.isna(value) is True:
        return None
    if isinstance(value, np.datetime64):
        return pd.Timestamp(value)
    return value.item() if isinstance(value, np.generic) else value
