"""One import: any number of files, all or nothing."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from sqlalchemy import Connection

from routelab.core.errors import DataError
from routelab.core.progress import Progress
from routelab.importers.rows import Findings, ImportOptions, RowReader
from routelab.store import queries
from routelab.store.database import Store
from routelab.store.ingest import Ingest


def import_files(
    store: Store, paths: Sequence[Path], options: ImportOptions, progress: Progress
) -> tuple[Counter[str], Findings]:
    if not paths:
        raise DataError("Name at least one file to import.")
    findings = Findings()
    with store.write_or_create() as connection:
        ingest, default_axis = Ingest(connection), _default_axis_now(connection)
        for path in paths:
            progress.start(f"Importing {path.name}")
            ingest.add(RowReader(path, options, default_axis, findings).records(), str(path))
        return ingest.finish(), findings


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
