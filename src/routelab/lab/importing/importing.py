"""One import: any number of files, each in the format that its content shows, all or nothing."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from sqlalchemy import Connection

from routelab.core.errors import DataError
from routelab.core.garbage import fewer_collections
from routelab.core.progress import Progress
from routelab.core.record import Record
from routelab.lab.importing import arbr, outcomes, request_bodies, semantic_router, switchyard
from routelab.lab.importing.arbiter.source import is_sqlite
from routelab.lab.importing.known_ids import KnownIds
from routelab.lab.importing.logs import Log
from routelab.lab.importing.rows import Findings, ImportOptions, RowReader
from routelab.lab.importing.tables import Row
from routelab.lab.importing.unfinished import OpenEnds
from routelab.store import queries
from routelab.store.database import Store
from routelab.store.ingest import Ingest

_LOG_FORMATS = (arbr, semantic_router, switchyard, request_bodies)
_OUR_OWN = frozenset({"text", "verdict", "classifier", "probabilities"})
_ROWS_TO_TELL_BY = 20
_ROWS_A_STEP = 5_000


def import_files(
    store: Store, paths: Sequence[Path], options: ImportOptions, progress: Progress
) -> tuple[Counter[str], Findings]:
    if not paths:
        raise DataError("Name at least one file to import.")
    # Opening and closing the store's own file would drop this process's locks on it.
    if store.path is not None and store.path.resolve() in [it.resolve() for it in paths]:
        raise DataError(f"{store.name} is named both as the store and as a file to import.")
    findings = Findings()
    with fewer_collections(), store.write_or_create() as connection:
        open_ends, known_ids = OpenEnds(connection), KnownIds(connection)
        for path in paths:
            if open_ends.take_back(path, options.encoding):
                findings.note(
                    f"{path}: a row that was half written at an earlier import is now replaced."
                )
        ingest, default_axis = Ingest(connection), _default_axis_now(connection)
        for number, path in enumerate(paths, 1):
            if is_sqlite(path):
                # It brings in the config and the classifiers, which tables do not need.
                from routelab.lab.importing.arbiter.importing import import_arbiter

                import_arbiter(path, connection, ingest, options, findings, progress)
                continue
            progress.start(f"Importing {path.name}")
            records, from_gateway = _read(
                path, options, default_axis, findings, progress, open_ends
            )
            if not from_gateway:
                records = known_ids.resolve(records, str(path), is_last=number == len(paths))
            ingest.add(records, str(path), from_gateway=from_gateway)
            open_ends.file_added()
        known_ids.check_order()
        counts = ingest.finish()
        open_ends.remember()
    if counts["labels_with_no_item"]:
        findings.note(
            f"Labelled texts that no stored item has, and so were added as new: "
            f"{counts['labels_with_no_item']:,}. A text must match to the last space and line "
            "break; where a spreadsheet may have changed it, label by id."
        )
    return counts, findings


def _read(
    path: Path,
    options: ImportOptions,
    default_axis: Callable[[], str],
    findings: Findings,
    progress: Progress,
    open_ends: OpenEnds,
) -> tuple[Iterator[Record], bool]:
    """The file's records, and whether a gateway wrote it."""
    others = (*arbr.COLUMNS, *outcomes.COLUMNS)
    reader = RowReader(path, options, default_axis, findings, others, skip_unfinished=True)
    table = reader.table
    if switchyard.is_stderr(table.first_lines_of_log()):
        lines = switchyard.stderr_rows(table.lines())
        return switchyard.records(Log(path, lines, options, findings, default_axis)), True
    rest = _counted(iter(table), progress)
    top = list(islice(rest, _ROWS_TO_TELL_BY))
    rows = chain(top, rest)
    for row in (row for _, row in top if isinstance(row, dict)):
        if columns := outcomes.columns_in(row, options.columns):
            records = outcomes.records(reader, rows, columns)
            return open_ends.watch(table, reader.our_names, records), False
        if switchyard.is_stats(row):
            raise DataError(
                f"{path} is Switchyard's /v1/stats, which holds totals and no requests. "
                "Import the file that its --routing-log-file writes."
            )
        if options.columns or _OUR_OWN & row.keys():
            break
        for module in _LOG_FORMATS:
            if module.recognises(row):
                log = Log(path, rows, options, findings, default_axis)
                return module.records(log), module is not request_bodies
    return open_ends.watch(table, reader.our_names, reader.records(rows)), False


def _counted(rows: Iterator[Row], progress: Progress) -> Iterator[Row]:
    for number, row in enumerate(rows, 1):
        yield row
        if not number % _ROWS_A_STEP:
            progress.advance(_ROWS_A_STEP)


def _default_axis_now(connection: Connection) -> Callable[[], str]:
    """The default as it was before the import, which is an error only if a row needs it."""
    try:
        name = queries.default_axis(connection)
    except DataError as error:
        problem = error

        def refuse() -> str:
            raise problem

        return refuse
    return lambda: name
