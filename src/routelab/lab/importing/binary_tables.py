"""Rows from Parquet files and Excel workbooks."""

from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from routelab.core.errors import DataError
from routelab.lab.importing.blocks import Block, ColumnBlock, Row
from routelab.lab.importing.headers import find_header, header_score, rows_by_column
from routelab.lab.importing.table_files import LINES_ABOVE_HEADER, TableFile


def read_parquet(file: TableFile) -> Iterator[Block]:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(file.path) as opened:
            keys, first = file.keys_of(opened.schema_arrow.names), 1
            for batch in opened.iter_batches(batch_size=10_000):
                columns = dict(zip(keys, map(_parquet_cells, batch.columns), strict=True))
                yield ColumnBlock(range(first, first + len(batch)), columns)
                first += len(batch)
    except pyarrow.ArrowException as error:
        raise DataError(f"Cannot read {file.path}: {error}") from None


def read_xlsx(file: TableFile) -> Iterator[Row]:
    import openpyxl

    try:
        book = openpyxl.load_workbook(file.path, read_only=True, data_only=True)
    except (KeyError, ValueError, SyntaxError):
        raise DataError(f"{file.path} is not an Excel workbook.") from None
    try:
        tables = []
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # Some writers state a wrong size.
            rows = enumerate(sheet.iter_rows(values_only=True), 1)
            top = list(islice(rows, LINES_ABOVE_HEADER))
            splits = [[["" if cell is None else str(cell) for cell in cells]] for _, cells in top]
            if (found := find_header(file, splits)) is not None:
                header = splits[found[0]][0]
                tables.append((sheet.title, header, chain(top[found[0] + 1 :], rows)))
        readable = [table for table in tables if header_score(file, table[1])]
        if len(readable) > 1:
            titles = ", ".join(title for title, _, _ in readable)
            raise DataError(
                f"{file.path} has rows on several sheets ({titles}). Save each as a file."
            )
        for _, header, body in (readable or tables)[:1]:
            yield from rows_by_column(file, header, body)
    finally:
        book.close()


def _parquet_cells(column: Any) -> list[Any]:
    if column.null_count == len(column):
        return [None] * len(column)
    if str(column.type).startswith("timestamp"):  # Python's zones are slow, and the values are UTC.
        column = column.cast("timestamp[us]", safe=False)
    elif str(column.type) == "float":  # Widened as it is, 0.9 would be 0.8999999761.
        column = column.cast("string").cast("double")
    cells: list[Any] = column.to_pylist()
    return cells
