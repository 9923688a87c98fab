"""Helpers for the importers of gateways' logs. A bad row is listed, and the import goes on."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import orjson

from routelab.core.record import Record, well_formed
from routelab.core.redaction import Redactor
from routelab.core.request import Request
from routelab.lab.importing import cells
from routelab.lab.importing.blocks import Row
from routelab.lab.importing.json_tables import cells_of
from routelab.lab.importing.rows import Findings, ImportOptions

T = TypeVar("T")
Cells = Mapping[str, Any]

_MOST_ERROR_CHARS = 500
_redact = Redactor()


@dataclass(frozen=True)
class Log:
    path: Path
    rows: Iterable[Row]
    options: ImportOptions
    findings: Findings
    default_axis: Callable[[], str]
    tally: Counter[str] = field(default_factory=Counter)
    """How many rows had each shortcoming, for `note_counts`."""

    def read(
        self, convert: Callable[[int, Cells], list[Record]], page_key: str | None = None
    ) -> Iterator[Record]:
        """Yield the records of each row. A row with a list under `page_key` is a page of rows."""
        for line, row in self.rows:
            page = row.get(page_key) if page_key and isinstance(row, dict) else None
            if isinstance(page, list):
                for number, entry in enumerate(page, 1):
                    yield from self._convert(convert, line, cells_of(entry), f"entry {number}: ")
            else:
                yield from self._convert(convert, line, row, "")

    def _convert(
        self, convert: Callable[[int, Cells], list[Record]], line: int, row: Cells | str, entry: str
    ) -> list[Record]:
        try:
            if isinstance(row, str):
                raise ValueError(row)
            return convert(line, row)
        except ValueError as error:
            self.findings.skip(str(self.path), line, entry + str(error).removesuffix("."))
            return []

    def note(self, note: str) -> None:
        self.findings.note(f"{self.path}: {note}")

    def note_counts(self, notes: Mapping[str, str]) -> None:
        """Add each note whose key was counted in `tally`, with the count filled in."""
        for key, note in notes.items():
            if self.tally[key]:
                self.note(note.format(self.tally[key]))


def first_entry(row: Cells, page_key: str) -> Cells:
    """Return the row itself, or the first entry if it is a page."""
    page = row.get(page_key)
    entry = cells_of(page[0]) if isinstance(page, list) and page else row
    return {} if isinstance(entry, str) else entry


def cell(row: Cells, name: str, read: Callable[[Any], T | None]) -> T | None:
    if (value := row.get(name)) is None:
        return None
    try:
        return read(value)
    except ValueError as error:
        raise ValueError(f"{name} {error}") from None


def name_in(row: Cells, name: str) -> str | None:
    return cell(row, name, cells.read_name)


def count_in(row: Cells, name: str) -> int | None:
    return cell(row, name, cells.read_count)


def mapping_in(row: Cells, name: str) -> Cells:
    if not isinstance(value := row.get(name) or {}, dict):
        raise ValueError(f"{name} is not a JSON object")
    return value


def compact(**known: Any) -> str:
    """Encode as JSON, leaving out what is None."""
    present = {key: value for key, value in known.items() if value is not None}
    try:
        return orjson.dumps(present).decode()
    except TypeError:
        raise ValueError("this row holds text that is not valid Unicode") from None


def texts_of(request: Request) -> tuple[str | None, str | None]:
    """Return the first user text and the system prompt, checked for storing."""
    return cells.read_text(request.text) or None, cells.read_text(request.system) or None


def safe_error(error: str | None) -> str | None:
    """Shorten an error and redact it, since providers quote API keys back in their errors."""
    if not error:
        return None
    return well_formed(_redact(error[: _MOST_ERROR_CHARS * 2]))[:_MOST_ERROR_CHARS]
