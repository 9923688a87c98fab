"""One import: any number of files, each in the format that its content shows, all or nothing."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from pkgutil import resolve_name

import pandas as pd
from sqlalchemy import Connection

from routelab.core import wording as say
from routelab.core.errors import DataError
from routelab.core.garbage import fewer_collections
from routelab.core.interface import command
from routelab.core.locations import StrPath, user_path
from routelab.core.progress import Progress
from routelab.core.record import Record
from routelab.lab.importing import formats, outcomes
from routelab.lab.importing.known_ids import KnownIds
from routelab.lab.importing.logs import Log
from routelab.lab.importing.rows import Findings, ImportOptions, RowReader
from routelab.lab.importing.tables import Row
from routelab.lab.importing.unfinished import OpenEnds
from routelab.lab.results.summaries import Summary
from routelab.store import queries
from routelab.store.database import Store
from routelab.store.ingest import Ingest

_OWN_COLUMNS = frozenset({"text", "verdict", "classifier", "probabilities"})
_ROWS_TO_DETECT_FORMAT = 20
_ROWS_PER_PROGRESS_STEP = 5_000
_NOTES_BY_COUNT = {
    "labels_with_no_item": (
        "Labelled texts that match no stored request, and so were added as new: {:,}. A text must "
        "match to the last space and line break. If a spreadsheet may have changed it, label by id."
    ),
    "corrected": "Labels that replaced an earlier one: {:,}.",
    "superseded": "Labels that were not applied, because the store has a later one: {:,}.",
    "kept_erased": "Requests that get no text, because it was forgotten or expired: {:,}.",
    "same_verdict_other_label": (
        "Rows that repeat a stored verdict with another label, and so were added as new: {:,}. "
        "To correct labels, import a file that has only ids or texts, and labels."
    ),
}


def import_files(
    store: Store,
    files: Iterable[StrPath | Iterable[StrPath]],
    options: ImportOptions,
    progress: Progress,
) -> Summary:
    groups = [
        file if isinstance(file, Iterable) and not isinstance(file, str) else [file]
        for file in files
    ]
    paths = [user_path(path) for group in groups for path in group]
    if options.config is not None and not user_path(options.config).is_file():
        raise DataError(f"The gateway's config, {options.config}, is not a file.")
    if not paths:
        raise DataError("Name at least one file to import.")
    # Opening and closing the store's own file would drop this process's locks on it.
    if store.path is not None and store.path.resolve() in [path.resolve() for path in paths]:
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
            if database := next(
                (kind for kind in formats.DATABASE_FORMATS if kind.recognises(path)), None
            ):
                resolve_name(database.importer)(
                    path, connection, ingest, options, findings, progress
                )
                continue
            progress.start(f"Importing {path.name}")
            records, from_gateway = _read_records(
                path, options, default_axis, findings, progress, open_ends
            )
            if not from_gateway:
                records = known_ids.resolve(records, str(path), is_last=number == len(paths))
            ingest.add(records, str(path), from_gateway=from_gateway)
            open_ends.file_added()
        known_ids.check_order()
        counts = ingest.finish()
        open_ends.remember()
    return _summarise(counts, findings)


def _summarise(counts: Counter[str], findings: Findings) -> Summary:
    nouns = {"items": "request", "verdicts": "verdict", "labels": "label"}
    added = say.listing(say.count(counts[key], noun) for key, noun in nouns.items())
    sentence = f"Added {added}."
    if counts["repeats"]:
        sentence += f" {say.count(counts['repeats'], 'row was', 'rows were')} already stored."
    if skipped := findings.skipped.total():
        sentence += f" {say.count(skipped, 'row')} could not be read; the reasons are below."
    else:
        sentence += f" {command('status')} shows all that the store holds."
    notes = [note.format(counts[key]) for key, note in _NOTES_BY_COUNT.items() if counts[key]]
    facts = {key: counts[key] for key in (*nouns, "repeats", "rows")}
    problems = pd.DataFrame({"place and reason": findings.problems})
    return Summary(
        "Import",
        sentence,
        facts | {"skipped": skipped, "problems": findings.problems},
        [*findings.notes, *notes],
        {"Rows that could not be read": problems} if skipped else {},
    )


def _read_records(
    path: Path,
    options: ImportOptions,
    default_axis: Callable[[], str],
    findings: Findings,
    progress: Progress,
    open_ends: OpenEnds,
) -> tuple[Iterator[Record], bool]:
    """Return the file's records, and whether a gateway wrote it."""
    others = chain(outcomes.COLUMNS, *(kind.columns for kind in formats.ROW_FORMATS))
    reader = RowReader(path, options, default_axis, findings, others, skip_unfinished=True)
    table = reader.table
    first_lines = table.first_lines_of_log()
    for text_format in formats.TEXT_FORMATS:
        if text_format.recognises(first_lines):
            log = Log(path, text_format.rows(table.lines()), options, findings, default_axis)
            return text_format.records(log), True
    rest = _with_progress(iter(table), progress)
    top = list(islice(rest, _ROWS_TO_DETECT_FORMAT))
    rows = chain(top, rest)
    for row in (row for _, row in top if isinstance(row, dict)):
        if columns := outcomes.columns_in(row, options.columns):
            records = outcomes.records(reader, rows, columns)
            return open_ends.watch(table, reader.our_names, records), False
        for refuse in formats.REFUSALS:
            refuse(path, row)
        if options.columns or _OWN_COLUMNS & row.keys():
            break
        for kind in formats.ROW_FORMATS:
            if kind.recognises(row):
                log = Log(path, rows, options, findings, default_axis)
                return kind.records(log), kind.from_gateway
    return open_ends.watch(table, reader.our_names, reader.records(rows)), False


def _with_progress(rows: Iterator[Row], progress: Progress) -> Iterator[Row]:
    for number, row in enumerate(rows, 1):
        yield row
        if not number % _ROWS_PER_PROGRESS_STEP:
            progress.advance(_ROWS_PER_PROGRESS_STEP)


def _default_axis_now(connection: Connection) -> Callable[[], str]:
    """Fix the default axis before the import adds any. Having none fails only if a row needs it."""
    try:
        name = queries.default_axis(connection)
    except DataError as error:
        problem = error

        def refuse() -> str:
            raise problem

        return refuse
    return lambda: name
