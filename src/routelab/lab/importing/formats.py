"""The registry of importers. To add one, write its module and list it in one of these tables.

They are tried in the order of this file. What none recognises goes to the general reader, which
has its own table of presets for other tools' exports.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from routelab.core.record import Record
from routelab.lab.importing import arbr, semantic_router, switchyard
from routelab.lab.importing.arbiter.source import is_sqlite
from routelab.lab.importing.blocks import Row
from routelab.lab.importing.logs import Cells, Log


class DatabaseFormat(NamedTuple):
    """A file that is not made of rows, whose importer opens it and writes to the store itself."""

    recognises: Callable[[Path], bool]
    importer: str
    """As `module:function`, so that it is loaded only for such a file."""


class TextFormat(NamedTuple):
    """A gateway's plain-text log, which is recognised by its first lines."""

    recognises: Callable[[Iterable[str]], bool]
    rows: Callable[[Iterable[str]], Iterator[Row]]
    records: Callable[[Log], Iterator[Record]]


class RowFormat(NamedTuple):
    """A log in JSON, CSV or any other table, which is recognised by one of its first rows."""

    recognises: Callable[[Cells], bool]
    records: Callable[[Log], Iterator[Record]]
    columns: Sequence[str] = ()
    """Column names by which to find its header in a CSV file."""


DATABASE_FORMATS = (
    DatabaseFormat(is_sqlite, "routelab.lab.importing.arbiter.importing:import_arbiter"),
)
TEXT_FORMATS = (TextFormat(switchyard.is_stderr, switchyard.stderr_rows, switchyard.records),)
ROW_FORMATS = (
    RowFormat(arbr.recognises, arbr.records, columns=arbr.COLUMNS),
    RowFormat(semantic_router.recognises, semantic_router.records),
    RowFormat(switchyard.recognises, switchyard.records),
)
REFUSALS = (switchyard.refuse_stats,)
"""Each raises DataError for a row of a file that is easily taken for a log, but is none."""
