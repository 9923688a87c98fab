"""Rows of numbers as the tables that people read."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import pandas as pd

from routelab.core import wording as say
from routelab.lab.results.result import interval_of

Row = dict[str, Any]
Column = str | tuple[str, Callable[[Any], str]]
"""A key of the rows, alone or with the function that writes its value."""

_RANGES = (say.percent_range, say.decimal_range, say.points_range)


def display_table(rows: Iterable[Any], columns: Mapping[str, Column]) -> pd.DataFrame:
    """One column for each heading. A function that writes a range is given the whole interval."""

    def cell(row: Row, column: Column) -> Any:
        if isinstance(column, str):
            return row[column]
        key, write = column
        if key not in row:
            return None
        return write(interval_of(row, key) if write in _RANGES else row[key])

    return pd.DataFrame({title: cell(row, how) for title, how in columns.items()} for row in rows)
