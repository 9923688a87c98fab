"""Reading many rows of numbers and names, a column at a time.

SQLite's driver takes several times longer to hand over a value than SQLite takes to read it. So
here SQLite gathers each column into one value, which NumPy then takes apart.
"""

from typing import Any

import numpy as np
import orjson
import pandas as pd
from numpy.typing import NDArray
from sqlalchemy import Boolean, Connection, Float, Integer, func, literal_column, select
from sqlalchemy.sql.elements import ColumnElement

from routelab.store.bulk import Query, fetch, fetch_among, is_whole

_NULL = -(2**62)
_MOST_SCANNED_PER_KEY = 4


class _PackDoubles(list[float | None]):
    """An aggregate function, since SQLite's own would round a double to 15 digits."""

    step = list.append

    def finalize(self) -> bytes:
        return np.array(self, dtype=float).tobytes()


class _JoinBytes(list[bytes]):
    """An aggregate function, since SQLite's own is for text."""

    step = list.append

    def finalize(self) -> bytes:
        return b"".join(self)


def _add_aggregates(connection: Connection) -> None:
    if "has_aggregates" not in connection.info:
        driver: Any = connection.connection.driver_connection
        driver.create_aggregate("pack_doubles", 1, _PackDoubles)
        driver.create_aggregate("join_bytes", 1, _JoinBytes)
        connection.info["has_aggregates"] = True


def fetch_joined(
    connection: Connection, key: ColumnElement[int], column: ColumnElement[bytes], ids: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any], bytes]:
    """Return those of `ids` that have bytes in `column`, the size of each one's, and all in a row."""
    query: Query = select(key, func.length(column, type_=Integer)).where(column.is_not(None))
    if connection.dialect.name != "sqlite":
        # Binding this many parameters would take longer than reading their rows.
        among = key.op("IN")(literal_column(f"({','.join(map(str, ids.astype(int).tolist()))})"))
        found = fetch(connection, query.add_columns(column).where(among))
        keys, sizes, blobs = (found[name].to_numpy() for name in found)
        return keys, sizes.astype(np.int64), b"".join(blobs)
    _add_aggregates(connection)
    wanted = func.json_each(orjson.dumps(ids.tolist()).decode()).table_valued("value")
    query = query.with_only_columns(*map(_gather, query.selected_columns), func.join_bytes(column))
    keys, sizes, joined = connection.execute(query.where(key == wanted.c.value)).one()
    return _integers(keys), _integers(sizes), joined or b""


def fetch_columns(connection: Connection, query: Query) -> pd.DataFrame:
    """Return what `fetch` does, for a query with no order, limit, grouping, bytes or long text."""
    if connection.dialect.name != "sqlite":
        return fetch(connection, query)
    _add_aggregates(connection)
    columns = query.selected_columns
    gathered = query.with_only_columns(*map(_gather, columns), maintain_column_froms=True)
    values = map(_take_apart, connection.execute(gathered).one(), columns)
    series = (pd.Series(array, dtype=array.dtype, copy=False) for array in values)
    return pd.DataFrame(dict(zip(columns.keys(), series, strict=True)), copy=False)


def fetch_by_ids(
    connection: Connection, query: Query, column: ColumnElement[int], ids: NDArray[Any]
) -> pd.DataFrame:
    """Return what `fetch_among` does, for a query that `fetch_columns` takes and that has `column`."""
    if not len(ids) or ids.max() - ids.min() >= _MOST_SCANNED_PER_KEY * len(ids):
        return fetch_among(connection, query, column, ids)
    found = fetch_columns(connection, query.where(column.between(int(ids.min()), int(ids.max()))))
    return found[np.isin(found[column.name], ids)].reset_index(drop=True)


def _gather(column: ColumnElement[Any]) -> ColumnElement[Any]:
    if isinstance(column.type, Float):
        return func.pack_doubles(column)
    if not isinstance(column.type, Integer | Boolean):
        return func.json_group_array(column)
    if getattr(column, "nullable", False):
        is_number = isinstance(column.type, Integer) and not is_whole(column)
        column = func.ifnull(column, literal_column(str(_NULL if is_number else 0)))
    return func.group_concat(column)


def _integers(listed: str | None) -> NDArray[np.int64]:
    return np.fromstring(listed or "", np.int64, sep=",")


def _take_apart(gathered: Any, column: ColumnElement[Any]) -> NDArray[Any]:
    if isinstance(column.type, Float):
        return np.frombuffer(gathered or b"").copy()
    if not isinstance(column.type, Integer | Boolean):
        return np.array(orjson.loads(gathered), dtype=object)
    numbers = _integers(gathered)
    if isinstance(column.type, Boolean):
        return np.equal(numbers, 1)
    return numbers if is_whole(column) else np.where(numbers == _NULL, np.nan, numbers)
