"""Rows of named cells from CSV, JSONL, JSON, Parquet and Excel files. No cell is retyped."""

import csv
import gzip
import json
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np
import orjson

from routelab.core.errors import DataError
from routelab.core.interface import option
from routelab.core.nesting import MAX_NESTING, TOO_DEEP, is_too_deep
from routelab.core.record import MAX_TEXT_CHARS
from routelab.lab.importing.blocks import Block, ColumnBlock, RowBlock
from routelab.lab.importing.blocks import Row as Row
from routelab.lab.importing.cells import DecimalMark, decimal_mark, restore
from routelab.lab.importing.delimited import CutRows, unfinished

FORMATS = {
    ".csv": "csv",
    ".tsv": "csv",
    ".txt": "csv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".parquet": "parquet",
    ".xlsx": "xlsx",
}
MAX_LINE_CHARS = 128_000_000
MAX_JSON_CHARS = 1_000_000_000
_LINES_ABOVE_HEADER = 50
_ROWS_TO_DETECT_DECIMAL_MARK = 200
_FENCE = "```"
_PEEK_CHARS = 20_000
_NOT_SPACE = re.compile(r"\S")
_SEPARATORS = ",;\t|"
_ROWS_IN_FIRST_BLOCK = 400
"""Few, since some callers want only the first rows."""
ROWS_A_BLOCK = 20_000
_CHARS_A_BLOCK = 16_000_000

T = TypeVar("T")


@lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """`Latency (ms)` and `latencyMs` are both `latency_ms`."""
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).casefold()).strip("_")


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def format_of(path: Path) -> tuple[str, bool]:
    """Return the format that a file's suffix stands for, and whether it is gzipped."""
    kind, is_gzipped = FORMATS.get(_suffix(path)), path.name.lower().endswith(".gz")
    if kind is None or (is_gzipped and kind in ("parquet", "xlsx")):
        raise DataError(
            f"{path}: the name must end in .csv, .tsv, .jsonl or .json (each may be gzipped), "
            ".parquet or .xlsx."
        )
    return kind, is_gzipped


@dataclass(frozen=True)
class OpenEnd:
    """The last row of a CSV file that has no final line break. Its last cell may be cut."""

    row_line: int
    line: int
    """The file's last line, which is later than `row_line` if a cell holds line breaks."""
    text: str
    """The text of that line."""
    column: str


@dataclass
class Table:
    path: Path
    wanted: Collection[str]
    """The columns that the caller knows. The header is the row that names most of them."""
    encoding: str | None = None
    numeric: Collection[str] = ()
    decimal_mark: DecimalMark = None
    """A CSV file's, detected from the first rows of the `numeric` columns."""
    names: Collection[str] = ()
    """The columns whose few values repeat, so that one that was cut short stands out."""
    classifier: str | None = None
    """The one among them that names the classifier."""
    open_end: OpenEnd | None = None
    """Set when the last row is reached, if it has no line break."""
    written: dict[str, str] = field(default_factory=dict)
    """Each column's name as the file spells it, by its key."""
    _unterminated_line: str | None = None
    """The last line, once it has been read, if it has no line break."""
    _chars_read: int = 0

    def __iter__(self) -> Iterator[Row]:
        return chain.from_iterable(self.blocks())

    def blocks(self) -> Iterator[Block]:
        with self._errors():
            kind = self._kind()
            if by_column := {"csv": self._csv, "parquet": self._parquet}.get(kind):
                yield from by_column()
            else:
                by_row = {"jsonl": self._jsonl, "json": self._json, "xlsx": self._xlsx}[kind]
                yield from self.in_blocks(by_row())

    def in_blocks(self, rows: Iterable[Row]) -> Iterator[Block]:
        """Group this table's rows, or rows that are made from them."""
        return map(RowBlock, self._batches(rows))

    def _batches(self, rows: Iterable[T]) -> Iterator[list[T]]:
        batch: list[T] = []
        most_rows, most_chars = _ROWS_IN_FIRST_BLOCK, self._chars_read + _CHARS_A_BLOCK
        for row in rows:
            batch.append(row)
            if len(batch) >= most_rows or self._chars_read > most_chars:
                yield batch
                batch, most_rows, most_chars = [], ROWS_A_BLOCK, self._chars_read + _CHARS_A_BLOCK
        if batch:
            yield batch

    def lines(self) -> Iterator[str]:
        with self._errors(), self.open_text() as file:
            yield from self._lines(file)

    def is_csv(self) -> bool:
        return FORMATS.get(_suffix(self.path)) == "csv"

    def first_lines_of_log(self) -> list[str]:
        """Return the first lines, unless the suffix is a table's. A log may have any name."""
        if _suffix(self.path) in FORMATS and _suffix(self.path) != ".txt":
            return []
        return self._start().splitlines()[:_LINES_ABOVE_HEADER]

    def _kind(self) -> str:
        if FORMATS.get(_suffix(self.path)) == "jsonl" or self.first_lines_of_log():
            if (start := self._start().lstrip()).startswith('{"'):
                return "jsonl"
            if start.startswith(("{\n", "{\r", "[")):
                return "json"
        return format_of(self.path)[0]

    def _start(self) -> str:
        with self._errors(), self.open_text() as file:
            return file.read(_PEEK_CHARS)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        if not self.path.is_file():
            raise DataError(f"{self.path} is {'a folder' if self.path.is_dir() else 'missing'}.")
        if _suffix(self.path) == ".xls":
            raise DataError(f"{self.path} is in Excel's old .xls format. Save it as .xlsx or .csv.")
        try:
            yield
        except UnicodeError:
            raise DataError(
                f"{self.path} is not {self.encoding or 'UTF-8'} text. Save it as UTF-8, or name "
                f"its encoding, as in {option('encoding', 'cp1252')} or "
                f"{option('encoding', 'utf-16')}. A file that is still being written may also end "
                "inside a character."
            ) from None
        except (OSError, EOFError, zlib.error, zipfile.BadZipFile) as error:
            cause = getattr(error, "strerror", None) or error
            raise DataError(f"Cannot read {self.path}: {cause}.") from None

    @contextmanager
    def open_text(self) -> Iterator[IO[str]]:
        opener = gzip.open if self.path.suffix.lower() == ".gz" else open
        encoding = self.encoding or "utf-8"
        try:
            "".encode(encoding)
        except LookupError:
            raise DataError(f'There is no encoding called "{encoding}".') from None
        encoding = "utf-8-sig" if column_key(encoding) in ("utf_8", "utf8") else encoding
        with opener(self.path, "rt", encoding=encoding, newline="") as file:
            yield file

    def _lines(self, file: IO[str]) -> Iterator[str]:
        while line := file.readline(MAX_LINE_CHARS):
            if len(line) >= MAX_LINE_CHARS:
                raise DataError(f"{self.path} has a line of over {MAX_LINE_CHARS:,} characters.")
            self._chars_read += len(line)
            yield line
            if line[-1] not in "\r\n":
                return  # What a writer adds now is the rest of this line, not a new one.

    def _csv(self) -> Iterator[Block]:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_TEXT_CHARS + 1))
        with self.open_text() as file:
            lines = self._lines(file)
            top = list(islice(lines, _LINES_ABOVE_HEADER))
            separators = _SEPARATORS[2:] + ",;" if ".tsv" in self.path.suffixes else _SEPARATORS
            splits = [
                [
                    next(
                        csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), []
                    )
                    for separator in separators
                ]
                for line in top
            ]
            found = self._find_header(splits)
            if found is None:
                return
            start, way = found
            header, padded = splits[start][way], f"{separators[way]} " in top[start]
            split = partial(csv.reader, delimiter=separators[way], skipinitialspace=padded)
            reader = split(self._track_last_line(chain(top[start + 1 :], lines)), strict=True)
            keys = [column_key(name) for name in header]
            numbered = self._numbered(
                reader, start + 2, keys, lambda after: split(islice(self.lines(), after, None))
            )
            blocks = (self._csv_block(header, batch) for batch in self._batches(numbered))
            first_block = next(blocks, None) or self._csv_block(header, [])
            first = list(islice(first_block, _ROWS_TO_DETECT_DECIMAL_MARK))
            cells = (
                row.get(name) for _, row in first if isinstance(row, dict) for name in self.numeric
            )
            # Semicolons are what a spreadsheet saves where the comma is the decimal mark.
            by_default: DecimalMark = "either" if separators[way] == ";" else None
            self.decimal_mark = decimal_mark(filter(None, cells)) or by_default
            yield first_block
            yield from blocks

    def _csv_block(
        self, header: Sequence[str], batch: Sequence[tuple[int, Sequence[str] | str]]
    ) -> Block:
        lines, rows = zip(*batch, strict=True) if batch else ((), ())
        if set(map(type, rows)) == {list} and set(map(len, rows)) == {len(header)}:
            flat = list(chain.from_iterable(rows))
            columns = [flat[index :: len(header)] for index in range(len(header))]
            if block := self._column_block(header, lines, columns, _csv_cell):
                return block
        cleaned = (
            (line, cells if isinstance(cells, str) else list(map(_csv_cell, cells)))
            for line, cells in batch
        )
        return RowBlock(list(self._rows_by_column(header, cleaned)))

    def _column_block(
        self,
        header: Sequence[str],
        lines: Sequence[int],
        columns: Sequence[Sequence[Any]],
        clean: Callable[[str], str | None] | None = None,
    ) -> ColumnBlock | None:
        """Return None if `_rows_by_column` may have a row to leave out or to refuse."""
        keys = self._unique_keys(header)
        if not keys or not keys[-1]:
            return None
        block = ColumnBlock(lines, dict(zip(keys, columns, strict=True)), clean)
        may_be_no_row = np.ones(len(lines), bool)
        for key, name in dict(zip(keys, header, strict=True)).items():
            column = block.column(key)
            is_filler = [_is_blank(cell) or cell == name for cell in column.values]
            may_be_no_row &= np.array(is_filler)[column.codes]
            if not may_be_no_row.any():
                return block
        return None

    def _track_last_line(self, lines: Iterable[str]) -> Iterator[str]:
        self._unterminated_line = self.open_end = None
        for line in lines:
            if line[-1] not in "\r\n":
                self._unterminated_line = line
            yield line

    def _numbered(
        self,
        reader: Any,
        first: int,
        keys: Sequence[str],
        rows_after: Callable[[int], Iterable[list[str]]],
    ) -> Iterator[tuple[int, Sequence[Any] | str]]:
        line, width = first, len(keys)
        cut_rows = CutRows(keys, self.names, self.classifier, partial(rows_after, first - 1))
        try:
            for cells in reader:
                problem, end = None, self._unterminated_line
                if (len(cells) < width or end) and "".join(cells).strip() not in ("", _FENCE):
                    problem = cut_rows.problem(cells, has_line_break=end is None)
                    if end and not problem and len(cells) <= width:
                        last_line = first + reader.line_num - 1
                        self.open_end = OpenEnd(line, last_line, end, keys[len(cells) - 1])
                yield line, problem or cells
                line = first + reader.line_num
        except csv.Error as error:
            if self._unterminated_line and self._ends_inside_quotes(line, width, rows_after):
                yield line, unfinished("it ends inside a quoted cell")
                return
            raise DataError(
                f"{self.path}:{line}: this row is not valid CSV ({error}). A quote inside a "
                "quoted cell must be doubled, and each opening quote needs a closing one."
            ) from None

    def _ends_inside_quotes(
        self, line: int, width: int, rows_after: Callable[[int], Iterable[list[str]]]
    ) -> bool:
        """A quote that is never closed may instead have swallowed whole rows."""
        is_open = sum(text.count('"') for text in islice(self.lines(), line - 1, None)) % 2
        try:
            return bool(is_open) and all(len(cells) != width for cells in rows_after(line))
        except csv.Error:
            return False

    def _find_header(self, splits: Sequence[Sequence[Sequence[str]]]) -> tuple[int, int] | None:
        """Find the line and the separator that look most like a header."""
        scores = {
            (start, way): self._header_score(cells)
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

    def _header_score(self, cells: Sequence[str]) -> int:
        return len({column_key(cell) for cell in cells if len(cell) < 200} & set(self.wanted))

    def _rows_by_column(
        self, header: Sequence[str], rows: Iterable[tuple[int, Sequence[Any] | str]]
    ) -> Iterator[Row]:
        keys = self._unique_keys(header)
        named = max((index + 1 for index, key in enumerate(keys) if key), default=0)
        first_name = header[0] if header else None
        for line, cells in rows:
            if isinstance(cells, str):
                yield line, cells
                continue
            if all(map(_is_blank, cells)):
                continue
            if len(keys) > 1 and cells[0] == _FENCE and len(cells) == 1:
                continue
            if len(keys) > 1 and cells[0] == first_name and list(cells) == list(header):
                continue  # Files that were joined end to end.
            if len(cells) > named and not all(_is_blank(cell) for cell in cells[named:]):
                problem = f"has {len(cells)} cells, but the header names {named}"
                yield line, f"this row {problem}. A cell that holds the separator needs quotes"
            elif len(cells) < len(keys):
                yield line, dict.fromkeys(keys) | dict(zip(keys, cells, strict=False))
            else:
                yield line, dict(zip(keys, cells, strict=False))

    def _unique_keys(self, header: Sequence[str]) -> list[str]:
        keys = self._keys_of(header)
        for key, count in Counter(keys).items():
            if count > 1 and key in self.wanted:
                raise DataError(f'{self.path} has the column "{key}" more than once.')
        return keys

    def _keys_of(self, names: Iterable[str]) -> list[str]:
        pairs = [(column_key(name), name.strip()) for name in names]
        self.written |= pairs
        return [key for key, _ in pairs]

    def json_rows(self, entries: Iterable[Any], first: int = 1) -> Iterator[Row]:
        return ((number, self._json_cells(entry)) for number, entry in enumerate(entries, first))

    def _json_cells(self, row: Any) -> dict[str, Any] | str:
        if is_too_deep(row):
            return f"this row is {TOO_DEEP}"
        if isinstance(row, dict) and _renamed(tuple(row)):
            self._keys_of(row)
        return cells_of(row)

    def _jsonl(self) -> Iterator[Row]:
        with self.open_text() as file:
            for line, text in enumerate(self._lines(file), 1):
                if text.isspace():
                    continue
                try:
                    row = _parse_line(text)
                    # A level takes two characters, so most lines are too short to need the check.
                    is_plain = len(text) <= 2 * MAX_NESTING and line > _LINES_ABOVE_HEADER
                    yield line, cells_of(row) if is_plain else self._json_cells(row)
                except json.JSONDecodeError as error:
                    problem = f"not valid JSON ({error.msg}, column {error.colno})"
                    if line > 1 and text[-1] not in "\r\n" and text.lstrip().startswith("{"):
                        yield line, unfinished(f"it is {problem}")
                    else:
                        yield line, f"this line is {problem}"
                except RecursionError:
                    yield line, f"this row is {TOO_DEEP}"
                except ValueError:
                    yield line, "this line holds too long a number"

    def _json(self) -> Iterator[Row]:
        with self.open_text() as file:
            text = file.read(MAX_JSON_CHARS)
        if len(text) >= MAX_JSON_CHARS:
            raise DataError(f"{self.path} is too large to read at once. Save it as JSONL.")
        try:
            document = json.loads(text) if text.strip() else []
        except json.JSONDecodeError as error:
            if error.msg == "Extra data":
                is_a_line = "\n" not in text[: error.pos].strip() and text[error.pos - 1] in "\r\n"
                yield from self._jsonl() if is_a_line else self._documents(text)
                return
            raise DataError(f"{self.path}:{error.lineno}: not valid JSON ({error.msg}).") from None
        except (RecursionError, ValueError):
            raise DataError(f"{self.path} holds too long a number, or is {TOO_DEEP}.") from None
        yield from self.json_rows(document if isinstance(document, list) else [document])

    def _documents(self, text: str) -> Iterator[Row]:
        """Read JSON documents that were saved one after another into one file."""
        decoder, position, line = json.JSONDecoder(), 0, 1
        while start := _NOT_SPACE.search(text, position):
            line += text.count("\n", position, start.start())
            try:
                document, position = decoder.raw_decode(text, start.start())
            except (ValueError, RecursionError):
                yield line, "from here to its end, the file is not valid JSON"
                return
            for row in document if isinstance(document, list) else [document]:
                yield line, self._json_cells(row)
            line += text.count("\n", start.start(), position)

    def _parquet(self) -> Iterator[Block]:
        import pyarrow
        import pyarrow.parquet

        try:
            with pyarrow.parquet.ParquetFile(self.path) as file:
                keys, first = self._keys_of(file.schema_arrow.names), 1
                for batch in file.iter_batches(batch_size=10_000):
                    columns = dict(zip(keys, map(_parquet_cells, batch.columns), strict=True))
                    yield ColumnBlock(range(first, first + len(batch)), columns)
                    first += len(batch)
        except pyarrow.ArrowException as error:
            raise DataError(f"Cannot read {self.path}: {error}") from None

    def _xlsx(self) -> Iterator[Row]:
        import openpyxl

        try:
            book = openpyxl.load_workbook(self.path, read_only=True, data_only=True)
        except (KeyError, ValueError, SyntaxError):
            raise DataError(f"{self.path} is not an Excel workbook.") from None
        try:
            tables = []
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # Some writers state a wrong size.
                rows = enumerate(sheet.iter_rows(values_only=True), 1)
                top = list(islice(rows, _LINES_ABOVE_HEADER))
                splits = [
                    [["" if cell is None else str(cell) for cell in cells]] for _, cells in top
                ]
                if (found := self._find_header(splits)) is not None:
                    header = splits[found[0]][0]
                    tables.append((sheet.title, header, chain(top[found[0] + 1 :], rows)))
            readable = [table for table in tables if self._header_score(table[1])]
            if len(readable) > 1:
                titles = ", ".join(title for title, _, _ in readable)
                raise DataError(
                    f"{self.path} has rows on several sheets ({titles}). Save each as a file."
                )
            for _, header, body in (readable or tables)[:1]:
                yield from self._rows_by_column(header, body)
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


def _csv_cell(written: str) -> str | None:
    return (restore(written) if written[0] == "'" else written) if written else None


def _is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def _parse_line(text: str) -> Any:
    try:
        row = orjson.loads(text)
        if type(row) is not dict or type(row.get("id")) is not float:
            return row
    except orjson.JSONDecodeError:
        pass
    # Slower, but it takes NaN and half an emoji, and keeps every digit of a very long number.
    return json.loads(text)


def cells_of(row: Any) -> dict[str, Any] | str:
    if not isinstance(row, dict):
        return "this row is not a JSON object"
    keys = _renamed(tuple(row))
    return row if keys is None else dict(zip(keys, row.values(), strict=True))


@lru_cache(maxsize=256)
def _renamed(names: tuple[str, ...]) -> tuple[str, ...] | None:
    keys = tuple(map(column_key, names))
    return None if keys == names else keys
