"""Rows from a CSV file, with any separator, and what to make of one that was cut short."""

import csv
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any

from routelab.core.errors import DataError
from routelab.core.record import MAX_TEXT_CHARS
from routelab.lab.importing.blocks import Block, RowBlock
from routelab.lab.importing.cells import DecimalMark, decimal_mark, restore
from routelab.lab.importing.delimited import CutRows, unfinished
from routelab.lab.importing.headers import (
    FENCE,
    column_block,
    find_header,
    rows_by_column,
)
from routelab.lab.importing.table_files import LINES_ABOVE_HEADER, OpenEnd, TableFile, column_key

_ROWS_TO_DETECT_DECIMAL_MARK = 200
_SEPARATORS = ",;\t|"


def read_csv(file: TableFile) -> Iterator[Block]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_TEXT_CHARS + 1))
    with file.open_text() as opened:
        lines = file.lines_in(opened)
        top = list(islice(lines, LINES_ABOVE_HEADER))
        separators = _SEPARATORS[2:] + ",;" if ".tsv" in file.path.suffixes else _SEPARATORS
        splits = [
            [
                next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), [])
                for separator in separators
            ]
            for line in top
        ]
        found = find_header(file, splits)
        if found is None:
            return
        start, way = found
        header, padded = splits[start][way], f"{separators[way]} " in top[start]
        split = partial(csv.reader, delimiter=separators[way], skipinitialspace=padded)
        reader = split(_track_last_line(file, chain(top[start + 1 :], lines)), strict=True)
        keys = [column_key(name) for name in header]
        numbered = _numbered(
            file, reader, start + 2, keys, lambda after: split(islice(file.lines(), after, None))
        )
        blocks = (_csv_block(file, header, batch) for batch in file.batches(numbered))
        first_block = next(blocks, None) or _csv_block(file, header, [])
        first = list(islice(first_block, _ROWS_TO_DETECT_DECIMAL_MARK))
        cells = (
            row.get(name) for _, row in first if isinstance(row, dict) for name in file.numeric
        )
        # Semicolons are what a spreadsheet saves where the comma is the decimal mark.
        by_default: DecimalMark = "either" if separators[way] == ";" else None
        file.decimal_mark = decimal_mark(filter(None, cells)) or by_default
        yield first_block
        yield from blocks


def _csv_block(
    file: TableFile, header: Sequence[str], batch: Sequence[tuple[int, Sequence[str] | str]]
) -> Block:
    lines, rows = zip(*batch, strict=True) if batch else ((), ())
    if set(map(type, rows)) == {list} and set(map(len, rows)) == {len(header)}:
        flat = list(chain.from_iterable(rows))
        columns = [flat[index :: len(header)] for index in range(len(header))]
        if block := column_block(file, header, lines, columns, _csv_cell):
            return block
    cleaned = (
        (line, cells if isinstance(cells, str) else list(map(_csv_cell, cells)))
        for line, cells in batch
    )
    return RowBlock(list(rows_by_column(file, header, cleaned)))


def _track_last_line(file: TableFile, lines: Iterable[str]) -> Iterator[str]:
    file.unterminated_line = file.open_end = None
    for line in lines:
        if line[-1] not in "\r\n":
            file.unterminated_line = line
        yield line


def _numbered(
    file: TableFile,
    reader: Any,
    first: int,
    keys: Sequence[str],
    rows_after: Callable[[int], Iterable[list[str]]],
) -> Iterator[tuple[int, Sequence[Any] | str]]:
    line, width = first, len(keys)
    cut_rows = CutRows(keys, file.names, file.classifier, partial(rows_after, first - 1))
    try:
        for cells in reader:
            problem, end = None, file.unterminated_line
            if (len(cells) < width or end) and "".join(cells).strip() not in ("", FENCE):
                problem = cut_rows.problem(cells, has_line_break=end is None)
                if end and not problem and len(cells) <= width:
                    last_line = first + reader.line_num - 1
                    file.open_end = OpenEnd(line, last_line, end, keys[len(cells) - 1])
            yield line, problem or cells
            line = first + reader.line_num
    except csv.Error as error:
        if file.unterminated_line and _ends_inside_quotes(file, line, width, rows_after):
            yield line, unfinished("it ends inside a quoted cell")
            return
        raise DataError(
            f"{file.path}:{line}: this row is not valid CSV ({error}). A quote inside a "
            "quoted cell must be doubled, and each opening quote needs a closing one."
        ) from None


def _ends_inside_quotes(
    file: TableFile, line: int, width: int, rows_after: Callable[[int], Iterable[list[str]]]
) -> bool:
    """A quote that is never closed may instead have swallowed whole rows."""
    is_open = sum(text.count('"') for text in islice(file.lines(), line - 1, None)) % 2
    try:
        return bool(is_open) and all(len(cells) != width for cells in rows_after(line))
    except csv.Error:
        return False


def _csv_cell(written: str) -> str | None:
    return (restore(written) if written[0] == "'" else written) if written else None
