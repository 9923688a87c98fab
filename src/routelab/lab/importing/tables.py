"""Rows of named cells from CSV, JSONL, JSON, Parquet and Excel files. No cell is retyped."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain

from routelab.lab.importing.binary_tables import read_parquet, read_xlsx
from routelab.lab.importing.blocks import Block, Row, RowBlock
from routelab.lab.importing.csv_tables import read_csv
from routelab.lab.importing.json_tables import read_json, read_jsonl
from routelab.lab.importing.table_files import (
    FORMATS,
    LINES_ABOVE_HEADER,
    TableFile,
    format_of,
    suffix_of,
)

_PEEK_CHARS = 20_000


class Table(TableFile):
    def __iter__(self) -> Iterator[Row]:
        return chain.from_iterable(self.blocks())

    def blocks(self) -> Iterator[Block]:
        with self.explaining_errors():
            kind = self._kind()
            if by_column := {"csv": read_csv, "parquet": read_parquet}.get(kind):
                yield from by_column(self)
            else:
                by_row = {"jsonl": read_jsonl, "json": read_json, "xlsx": read_xlsx}[kind]
                yield from self.in_blocks(by_row(self))

    def in_blocks(self, rows: Iterable[Row]) -> Iterator[Block]:
        """Group this table's rows, or rows that are made from them."""
        return map(RowBlock, self.batches(rows))

    def is_csv(self) -> bool:
        return FORMATS.get(suffix_of(self.path)) == "csv"

    def first_lines_of_log(self) -> list[str]:
        """Return the first lines, unless the suffix is a table's. A log may have any name."""
        if suffix_of(self.path) in FORMATS and suffix_of(self.path) != ".txt":
            return []
        return self._start.splitlines()[:LINES_ABOVE_HEADER]

    def _kind(self) -> str:
        if FORMATS.get(suffix_of(self.path)) == "jsonl" or self.first_lines_of_log():
            if (start := self._start.lstrip()).startswith('{"'):
                return "jsonl"
            if start.startswith(("{\n", "{\r", "[")):
                return "json"
        return format_of(self.path)[0]

    @cached_property
    def _start(self) -> str:
        with self.explaining_errors(), self.open_text() as file:
            return file.read(_PEEK_CHARS)
