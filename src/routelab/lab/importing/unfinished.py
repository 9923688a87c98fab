"""A file that ends with no line break may be whole, or may be cut inside its last cell.

If it is unclear which, the row is imported, and the store remembers what it added. If the file is
imported again and that row has grown, what it first added is removed.
"""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from routelab.core.record import Record
from routelab.lab.importing.table_files import OpenEnd
from routelab.lab.importing.tables import Table
from routelab.store.bookmarks import read_bookmark, write_bookmark
from routelab.store.columns import Part, RecordColumns
from routelab.store.retracting import Added, NextIds, find_added, next_ids, retract

_BOOKMARK = "open-ended files"
_MOST_REMEMBERED = 200


class OpenEnds:
    """For one import. It must `take_back` before anything is added, and `remember` at the end."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._marks: list[dict[str, Any]] = read_bookmark(connection, _BOOKMARK) or []
        self._pending: tuple[Table, OpenEnd, str, Record, NextIds] | None = None
        self._watched: list[tuple[Table, OpenEnd, str, Record, NextIds, NextIds]] = []

    def take_back(self, path: Path, encoding: str | None) -> bool:
        """Remove the half-written rows that this file completes, and say if there were any."""
        table = Table(path, (), encoding)
        if not self._marks or not table.is_csv():
            return False
        start = _digest(islice(table.lines(), 1))
        marks = [mark for mark in self._marks if mark["start"] == start]
        finished, digest = [], hashlib.sha256()
        last = max((mark["line"] for mark in marks), default=0)
        lines = {mark["line"] for mark in marks}
        for number, line in enumerate(islice(table.lines(), last), 1):
            for mark in marks if number in lines else ():
                if mark["line"] == number and len(line.rstrip("\r\n")) > mark["chars"]:
                    as_imported = digest.copy()
                    as_imported.update(_as_bytes(line[: mark["chars"]]))
                    if as_imported.hexdigest() == mark["digest"]:
                        finished.append(mark)
            digest.update(_as_bytes(line))
        for mark in finished:
            retract(self._connection, Added(**mark["added"]))
            self._marks.remove(mark)
        if finished:
            write_bookmark(self._connection, _BOOKMARK, self._marks)
        return bool(finished)

    def watch(
        self, table: Table, columns: dict[str, str], records: Iterable[Part]
    ) -> Iterator[Part]:
        """Pass on a table's records. `columns` gives our name for each of the file's."""
        before, record = next_ids(self._connection), None
        for record in records:
            yield record
        if isinstance(record, RecordColumns):
            record = record.record(-1)
        end = table.open_end
        if end and record and record.line == end.row_line and end.column in columns:
            self._pending = table, end, columns[end.column], record, before

    def file_added(self) -> None:
        """Call it after each file, when the store has that file's verdicts."""
        if self._pending is not None:
            self._watched.append((*self._pending, next_ids(self._connection)))
            self._pending = None

    def remember(self) -> None:
        for table, end, column, record, before, after in self._watched:
            added = find_added(self._connection, record, column, before, after)
            if added is None:
                continue
            mark = {
                "start": _digest(islice(table.lines(), 1)),
                "line": end.line,
                "chars": len(end.text),
                "digest": _digest(_up_to(table, end)),
                "added": asdict(added),
            }
            self._marks = [*self._marks, mark][-_MOST_REMEMBERED:]
            write_bookmark(self._connection, _BOOKMARK, self._marks)


def _up_to(table: Table, end: OpenEnd) -> Iterator[str]:
    """Yield the file as it was digest, though it may have grown since."""
    yield from islice(table.lines(), end.line - 1)
    yield end.text


def _digest(lines: Iterable[str]) -> str:
    digest = hashlib.sha256()
    for line in lines:
        digest.update(_as_bytes(line))
    return digest.hexdigest()


def _as_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")
