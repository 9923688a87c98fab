"""One import: any number of tables, each in the format that its content shows, all or nothing."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from sqlalchemy import Connection

from routelab.core import wording as say
from routelab.core.errors import DataError
from routelab.core.garbage import fewer_collections
from routelab.core.interface import option
from routelab.core.locations import user_path
from routelab.core.progress import Progress
from routelab.core.record import Record
from routelab.lab.importing import formats, hints
from routelab.lab.importing.frames import as_sources
from routelab.lab.importing.known_ids import KnownIds
from routelab.lab.importing.paths import find
from routelab.lab.importing.pricing import price_stored_calls
from routelab.lab.importing.reading import read_table
from routelab.lab.importing.rows import Findings, ImportOptions
from routelab.lab.importing.summary import next_step, summarise
from routelab.lab.importing.tables import Table
from routelab.lab.importing.unfinished import OpenEnds
from routelab.lab.importing.votes import find_disagreements, under_one_id
from routelab.lab.results.summaries import Summary
from routelab.store import queries
from routelab.store.bulk import next_id
from routelab.store.columns import first_parts, one_by_one
from routelab.store.database import Store
from routelab.store.id_lookup import remove_empty_items
from routelab.store.ingest import Ingest
from routelab.store.schema import items

_ROWS_PREVIEWED = 5


class _RollBackError(Exception):
    """Ends the transaction of a dry run."""


@dataclass(frozen=True)
class _AddedByTable:
    name: str
    item_ids: range
    sample: hints.Sample


def import_files(
    store: Store, files: Iterable[Any], options: ImportOptions, progress: Progress
) -> Summary:
    sources = as_sources(files)
    paths = [source.resolve() for source in sources if isinstance(source, Path)]
    if not isinstance(options.config, Mapping | None) and not user_path(options.config).is_file():
        raise DataError(f"The gateway's config, {options.config}, is not a file.")
    if not sources:
        raise DataError("Name at least one file to import.")
    # Opening and closing the store's own file would drop this process's locks on it.
    if store.path is not None and store.path.resolve() in paths:
        raise DataError(f"{store.name} is named both as the store and as a file to import.")
    with suppress(_RollBackError), fewer_collections(), store.write_or_create() as connection:
        summary = _import(connection, sources, options, progress)
        if options.dry_run:
            raise _RollBackError
    return summary


def _import(
    connection: Connection,
    sources: Sequence[Path | Table],
    options: ImportOptions,
    progress: Progress,
) -> Summary:
    findings, open_ends = Findings(), OpenEnds(connection)
    for path in sources:
        if isinstance(path, Path) and open_ends.take_back(path, options.encoding):
            findings.note(
                f"{path}: a row that was half written at an earlier import is now replaced."
            )
    ingest, default_axis = Ingest(connection), _default_axis_now(connection)
    known_ids = KnownIds(connection, findings)
    preview: list[Record] = []
    added = []
    for number, source in enumerate(sources, 1):
        path = source if isinstance(source, Path) else source.path
        databases = formats.DATABASE_FORMATS if isinstance(source, Path) else ()
        if database := next((kind for kind in databases if kind.recognises(path)), None):
            resolve_name(database.importer)(path, connection, ingest, options, findings, progress)
            continue
        progress.start(f"Importing {path.name}")
        first_item = next_id(connection, items)
        reading = read_table(source, options, default_axis, findings, progress)
        records, reader = reading.parts, reading.reader
        if not reading.from_gateway:
            records = open_ends.watch(reader.table, reader.our_names, records)
            records = known_ids.resolve(records, str(path), is_last=number == len(sources))
        if reading.names_labellers:
            records = under_one_id(connection, one_by_one(records))
        if options.dry_run:
            first = first_parts(records, _ROWS_PREVIEWED)
            preview += islice(one_by_one(first), _ROWS_PREVIEWED)
            records = chain(first, records)
        ingest.add(records, str(path), from_gateway=reading.from_gateway)
        open_ends.file_added()
        if not reading.from_gateway:
            item_ids = range(first_item, next_id(connection, items))
            added.append(_AddedByTable(str(path), item_ids, reader.sample))
    known_ids.check_order()
    counts = ingest.finish()
    if options.config is not None:
        price_stored_calls(connection, options.config, findings)
    disagreements = find_disagreements(connection, ingest.voted)
    counts["conflicts"], counts["ties"] = disagreements.count, disagreements.ties
    counts["repeats"] = min(counts["repeats"], counts["rows"])
    for table in added:
        counts["items"] -= _refuse_empty_items(connection, table, options, findings)
    open_ends.remember()
    shown = preview if options.dry_run else None
    return summarise(counts, findings, disagreements.table, next_step(connection), shown)


def _refuse_empty_items(
    connection: Connection, table: _AddedByTable, options: ImportOptions, findings: Findings
) -> int:
    """Return how many were removed. This comes last, since a later file may give their texts."""
    ids = remove_empty_items(connection, table.item_ids)
    problem = f"{say.count(len(ids), 'request')} with no text, no label and no verdict"
    text = options.mapped.get("text", "text")
    has_texts = len(ids) < len(table.item_ids) and any(find(row, text) for row in table.sample)
    if ids and not has_texts:
        advice = hints.where_the_text_is(table.sample)
        raise DataError(f"{table.name} would add {problem}. {advice}")
    if ids and not options.skip_bad_rows:
        raise DataError(
            f"{table.name} would add {problem}: {say.listing(ids)}. "
            f"{option('skip_bad_rows', True)} leaves them out."
        )
    if ids:
        findings.note(f"{table.name}: left out {problem}: {say.listing(ids)}.")
    return len(ids)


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
