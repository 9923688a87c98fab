"""Finding the header of a sheet or a CSV file, and naming the cells below it."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from routelab.core.errors import DataError
from routelab.lab.importing.blocks import ColumnBlock, Row
from routelab.lab.importing.table_files import TableFile, column_key

FENCE = "```"


def find_header(
    file: TableFile, splits: Sequence[Sequence[Sequence[str]]]
) -> tuple[int, int] | None:
    """Find the line and the separator that look most like a header."""
    scores = {
        (start, way): header_score(file, cells)
        for start, ways in enumerate(splits)
        for way, cells in enumerate(ways)
        if any(cell.strip() for cell in cells)
    }
    if not scores:
        return None
    # Below a plain header come prompts, and one of those may hold a table of its own.
    plain = (
        start
        for (start, way), score in scores.items()
        if score > 1 or (score and "text" in map(column_key, splits[start][way]))
    )
    last = next(plain, len(splits))
    best = max((place for place in scores if place[0] <= last), key=scores.__getitem__)
    if scores[best]:
        return best
    # With nothing to go by, the first line stands, and the reader will list its columns.
    start = min(scores)[0]
    return start, max(range(len(splits[start])), key=lambda way: len(splits[start][way]))


def header_score(file: TableFile, cells: Sequence[str]) -> int:
    return len({column_key(cell) for cell in cells if len(cell) < 200} & set(file.wanted))


def rows_by_column(
    file: TableFile, header: Sequence[str], rows: Iterable[tuple[int, Sequence[Any] | str]]
) -> Iterator[Row]:
    keys = unique_keys(file, header)
    named = max((index + 1 for index, key in enumerate(keys) if key), default=0)
    first_name = header[0] if header else None
    for line, cells in rows:
        if isinstance(cells, str):
            yield line, cells
            continue
        if all(map(is_blank, cells)):
            continue
        if len(keys) > 1 and cells[0] == FENCE and len(cells) == 1:
            continue
        if len(keys) > 1 and cells[0] == first_name and list(cells) == list(header):
            continue  # Files that were joined end to end.
        if len(cells) > named and not all(is_blank(cell) for cell in cells[named:]):
            problem = f"has {len(cells)} cells, but the header names {named}"
            yield line, f"this row {problem}. A cell that holds the separator needs quotes"
        elif len(cells) < len(keys):
            yield line, dict.fromkeys(keys) | dict(zip(keys, cells, strict=False))
        else:
            yield line, dict(zip(keys, cells, strict=False))


def column_block(
    file: TableFile,
    header: Sequence[str],
    lines: Sequence[int],
    columns: Sequence[Sequence[Any]],
    clean: Callable[[str], str | None] | None = None,
) -> ColumnBlock | None:
    """Return None if `rows_by_column` may have a row to leave out or to refuse."""
    keys = unique_keys(file, header)
    if not keys or not keys[-1]:
        return None
    block = ColumnBlock(lines, dict(zip(keys, columns, strict=True)), clean)
    may_be_no_row = np.ones(len(lines), bool)
    for key, name in dict(zip(keys, header, strict=True)).items():
        column = block.column(key)
        is_filler = [is_blank(cell) or cell == name for cell in column.values]
        may_be_no_row &= np.array(is_filler)[column.codes]
        if not may_be_no_row.any():
            return block
    return None


def unique_keys(file: TableFile, header: Sequence[str]) -> list[str]:
    keys = file.keys_of(header)
    for key, count in Counter(keys).items():
        if count > 1 and key in file.wanted:
            raise DataError(f'{file.path} has the column "{key}" more than once.')
    return keys


def is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())
