"""A table's file: its format, opening it, and what its readers learn about it."""

import gzip
import re
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import IO, TypeVar

from routelab.core.errors import DataError
from routelab.core.interface import option
from routelab.lab.importing.cells import DecimalMark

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
LINES_ABOVE_HEADER = 50
_ROWS_IN_FIRST_BLOCK = 400
"""Few, since some callers want only the first rows."""
ROWS_A_BLOCK = 20_000
_CHARS_A_BLOCK = 16_000_000

T = TypeVar("T")


@lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """`Latency (ms)` and `latencyMs` are both `latency_ms`."""
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).casefold()).strip("_")


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def format_of(path: Path) -> tuple[str, bool]:
    """Return the format that a file's suffix stands for, and whether it is gzipped."""
    kind, is_gzipped = FORMATS.get(suffix_of(path)), path.name.lower().endswith(".gz")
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
class TableFile:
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
    unterminated_line: str | None = None
    """The last line, once it has been read, if it has no line break."""
    _chars_read: int = 0

    def batches(self, rows: Iterable[T]) -> Iterator[list[T]]:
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
        with self.explaining_errors(), self.open_text() as file:
            yield from self.lines_in(file)

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        if not self.path.is_file():
            raise DataError(f"{self.path} is {'a folder' if self.path.is_dir() else 'missing'}.")
        if suffix_of(self.path) == ".xls":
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

    def lines_in(self, file: IO[str]) -> Iterator[str]:
        while line := file.readline(MAX_LINE_CHARS):
            if len(line) >= MAX_LINE_CHARS:
                raise DataError(f"{self.path} has a line of over {MAX_LINE_CHARS:,} characters.")
            self._chars_read += len(line)
            yield line
            if line[-1] not in "\r\n":
                return  # What a writer adds now is the rest of this line, not a new one.

    def keys_of(self, names: Iterable[str]) -> list[str]:
        pairs = [(column_key(name), name.strip()) for name in names]
        self.written |= pairs
        return [key for key, _ in pairs]
