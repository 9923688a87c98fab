"""Bulk reads and inserts, which avoid SQLAlchemy's cost for each row.

In a frame, a missing reference is 0 and a missing number is NaN, so that columns stay numeric.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from math import nan
from typing import Any, TypeAlias, TypeVar

import numpy as np
import orjson
import pandas as pd
from numpy.typing import NDArray
from sqlalchemy import Boolean, Connection, Float, Integer, Select, Table, bindparam, func, select
from sqlalchemy.sql.elements import ColumnElement

T = TypeVar("T")
Query: TypeAlias = Select[*tuple[Any, ...]]

_FETCH_ROWS = 20_000
_MOST_PARAMETERS = 20_000
_ROWS_A_STATEMENT = 50


def batches(values: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(values)
    while batch := list(islice(iterator, size)):
        yield batch


def fetch(connection: Connection, query: Query) -> pd.DataFrame:
    return _frame(query, _blocks(query, _pages(connection, query)))


def fetch_among(
    connection: Connection, query: Query, column: ColumnElement[Any], keys: Iterable[Any]
) -> pd.DataFrame:
    """Fetch the rows of `query` whose `column` is one of `keys`, however many keys there are."""
    return _frame(query, _blocks(query, _pages_among(connection, query, column, keys)))


def rows_among(
    connection: Connection, query: Query, column: ColumnElement[Any], keys: Iterable[Any]
) -> list[tuple[Any, ...]]:
    """Like `fetch_among`, but as the driver's own tuples, with None for what is missing."""
    return list(chain.from_iterable(_pages_among(connection, query, column, keys)))


def _pages_among(
    connection: Connection, query: Query, column: ColumnElement[Any], keys: Iterable[Any]
) -> Iterator[Sequence[tuple[Any, ...]]]:
    if isinstance(keys, np.ndarray | pd.Series | pd.Index):
        keys = keys.tolist()
    if not (wanted := sorted(set(keys))):
        return
    listed = query.where(column.in_(bindparam("keys", expanding=True)))
    unpacked = func.json_each(bindparam("keys")).table_valued("value")
    for batch in batches(wanted, _MOST_PARAMETERS):
        # SQLAlchemy takes longer over each parameter than SQLite does over its row.
        if connection.dialect.name == "sqlite" and (packed := _as_json(batch)):
            among = query.where(column.in_(select(unpacked.c.value)))
            yield from _pages(connection, among, {"keys": packed})
        else:
            yield from _pages(connection, listed, {"keys": batch})


def _as_json(keys: list[Any]) -> str | None:
    """Return None for keys that SQLite would not read back: bytes, and text with a NUL."""
    try:
        packed = orjson.dumps(keys).decode()
    except TypeError:
        return None
    return None if "\\u0000" in packed else packed


def _pages(
    connection: Connection, query: Query, parameters: dict[str, Any] | None = None
) -> Iterator[Sequence[tuple[Any, ...]]]:
    with connection.execute(query, parameters) as result:
        assert result.cursor is not None
        while rows := result.cursor.fetchmany(_FETCH_ROWS):
            yield rows


def _blocks(
    query: Query, pages: Iterable[Sequence[tuple[Any, ...]]]
) -> Iterator[list[NDArray[Any]]]:
    columns = list(query.selected_columns)
    numeric = [isinstance(column.type, Integer | Float | Boolean) for column in columns]
    for rows in pages:
        # Doubles hold every id and every time in microseconds exactly.
        block = np.array(rows, dtype=float if all(numeric) else object)
        yield [
            _typed(block[:, index], column) if numeric[index] else block[:, index].copy()
            for index, column in enumerate(columns)
        ]


def _typed(values: NDArray[Any], column: ColumnElement[Any]) -> NDArray[Any]:
    numbers: NDArray[np.float64] = values.astype(float)
    if isinstance(column.type, Boolean):
        return np.isin(numbers, 1)
    return np.nan_to_num(numbers).astype(np.int64) if is_whole(column) else numbers


def is_whole(column: ColumnElement[Any]) -> bool:
    """Whether a frame holds the column as integers, because it needs no NaN."""
    is_nullable = getattr(getattr(column, "element", column), "nullable", True)
    return isinstance(column.type, Integer) and bool(column.foreign_keys or not is_nullable)


def _frame(query: Query, blocks: Iterable[list[NDArray[Any]]]) -> pd.DataFrame:
    collected = list(blocks)
    data = {}
    for index, (name, column) in enumerate(query.selected_columns.items()):
        empty = np.empty(0, dtype=object)
        if isinstance(column.type, Integer | Float | Boolean):
            empty = _typed(empty, column)
        values = np.concatenate([empty, *(block[index] for block in collected)])
        data[name] = pd.Series(values, dtype=values.dtype, copy=False)
    return pd.DataFrame(data, copy=False)


def insert_rows(
    connection: Connection, table: Table, columns: Sequence[str], rows: Iterable[tuple[Any, ...]]
) -> None:
    for batch in batches(rows, _FETCH_ROWS):
        _insert_columns(
            connection, table, dict(zip(columns, zip(*batch, strict=True), strict=True))
        )


def insert_frame(connection: Connection, table: Table, frame: pd.DataFrame) -> None:
    """Insert the columns of `frame` that the table has."""
    names = [name for name in table.columns.keys() if name in frame]  # noqa: SIM118
    for start in range(0, len(frame), _FETCH_ROWS):
        part = frame.iloc[start : start + _FETCH_ROWS]
        _insert_columns(
            connection, table, {name: nullable(part[name], table.c[name]) for name in names}
        )


def _insert_columns(connection: Connection, table: Table, given: dict[str, Sequence[Any]]) -> None:
    size = len(next(iter(given.values())))
    is_sqlite = connection.dialect.name == "sqlite"
    mark = "?" if connection.dialect.paramstyle == "qmark" else "%s"
    slots, bound = [], []
    for name, values in given.items():
        is_flag = isinstance(table.c[name].type, Boolean)
        missing = values.count(None) if table.c[name].nullable else 0
        if missing == size or (is_flag and not missing and not any(values)):
            slots.append("NULL" if missing else "FALSE")
            continue
        # Python's driver seeks an adapter for each None and bool, which is most of an insert's
        # cost. It passes a float straight on, and SQLite stores NaN as NULL.
        if is_sqlite and missing:
            values = [nan if value is None else value for value in values]
        elif is_sqlite and is_flag:
            values = list(map(int, values))
        slots.append(mark)
        bound.append(values)

    # To undo one failed statement, SQLite would copy each page that it changes. An error here undoes
    # the whole transaction anyway.
    insert = "INSERT OR FAIL" if is_sqlite else "INSERT"
    names = ", ".join(map(connection.dialect.identifier_preparer.quote, given))
    flat: list[Any] = [None] * (size * len(bound))
    for index, values in enumerate(bound):
        flat[index :: len(bound)] = values
    start = 0
    for rows in (_ROWS_A_STATEMENT, 1):
        step, statements = rows * len(bound), (size - start) // rows
        if statements:
            first = start * len(bound)
            connection.exec_driver_sql(
                f"{insert} INTO {table.name} ({names}) VALUES "
                + ", ".join([f"({', '.join(slots)})"] * rows),
                [
                    tuple(flat[first + index * step : first + (index + 1) * step])
                    for index in range(statements)
                ],
            )
        start += statements * rows


def nullable(values: "pd.Series[Any]", column: ColumnElement[Any]) -> list[Any]:
    """Convert a frame's column for the driver, with None for what is missing."""
    array = values.to_numpy()
    missing = array == 0 if column.foreign_keys else pd.isna(array)
    if isinstance(column.type, Integer) and array.dtype.kind == "f":
        array = np.nan_to_num(array).astype(np.int64)
    if missing.any():
        array = array.astype(object)
        array[missing] = None
    listed: list[Any] = array.tolist()
    return listed


def next_id(connection: Connection, table: Table) -> int:
    """Return the first free id. There is one writer at a time, so it may number its own rows."""
    return (connection.scalar(select(func.max(table.c.id))) or 0) + 1
