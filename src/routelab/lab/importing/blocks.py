"""A run of a table's rows, which can be read by row or by column."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from types import NoneType
from typing import Any, Protocol

import numpy as np

from routelab.store.columns import Coded, combinations, encode

Row = tuple[int, dict[str, Any] | str]
"""A line number, and the cells by column name or the reason that there are none."""

_HASHABLE = (str, int, float, bool, datetime)


class Block(Protocol):
    lines: Sequence[int]

    def __iter__(self) -> Iterator[Row]: ...

    def shapes(self) -> Coded[tuple[str, ...]] | None:
        """Return the names of each row's columns, or None if some row has no cells."""

    def column(self, key: str) -> Coded[Any]: ...

    def cells(self, row: int) -> dict[str, Any]: ...


class RowBlock:
    def __init__(self, rows: Sequence[Row]) -> None:
        self.lines: Sequence[int] = [line for line, _ in rows]
        self._cells: list[Any] = [cells for _, cells in rows]

    def __iter__(self) -> Iterator[Row]:
        return zip(self.lines, self._cells, strict=True)

    def shapes(self) -> Coded[tuple[str, ...]] | None:
        if set(map(type, self._cells)) != {dict}:
            return None
        return encode(list(map(tuple, self._cells)))

    def column(self, key: str) -> Coded[Any]:
        return _encode_cells([cells.get(key) for cells in self._cells])

    def cells(self, row: int) -> dict[str, Any]:
        cells: dict[str, Any] = self._cells[row]
        return cells


class ColumnBlock:
    def __init__(
        self,
        lines: Sequence[int],
        columns: Mapping[str, Sequence[Any]],
        clean: Callable[[str], str | None] | None = None,
    ) -> None:
        """`clean` is for a CSV file, whose cells are all text. It gives the cell that one means."""
        self.lines = lines
        self._columns = columns
        self._clean = clean
        self._encoded: dict[str, Coded[Any]] = {}

    def __iter__(self) -> Iterator[Row]:
        columns = [
            map(self._clean, cells) if self._clean else cells for cells in self._columns.values()
        ]
        for line, cells in zip(self.lines, zip(*columns, strict=True), strict=True):
            yield line, dict(zip(self._columns, cells, strict=True))

    def shapes(self) -> Coded[tuple[str, ...]]:
        return Coded(np.zeros(len(self.lines), np.intp), [tuple(self._columns)])

    def column(self, key: str) -> Coded[Any]:
        if key not in self._encoded:
            cells, clean = self._columns[key], self._clean
            self._encoded[key] = encode(cells).map(clean) if clean else _encode_cells(cells)
        return self._encoded[key]

    def cells(self, row: int) -> dict[str, Any]:
        clean = self._clean
        return {
            key: clean(cells[row]) if clean else cells[row] for key, cells in self._columns.items()
        }


def _encode_cells(cells: Sequence[Any]) -> Coded[Any]:
    types = set(map(type, cells)) - {NoneType}
    if len(types) <= 1 and all(issubclass(kind, _HASHABLE) for kind in types):
        return encode(cells)
    # To a dict, 1 and True are one key, and a list is none.
    if types <= {str, int, float, bool}:
        return encode(list(zip(map(type, cells), cells, strict=True))).map(lambda pair: pair[1])
    if (
        dict in types
    ):  # Distributions seldom repeat, and to compare them costs more than to read them.
        return Coded(np.arange(len(cells)), cells)
    written = encode(list(map(repr, cells)))
    return Coded(written.codes, [cells[row] for row in combinations([written], len(cells))[1]])
