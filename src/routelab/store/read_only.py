"""Reading an SQLite file without writing to it or beside it."""

import os
import shutil
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import gettempdir

from routelab.core.files import scratch_folder

Stamp = tuple[int, int, int] | None


def is_read_only(path: Path) -> bool:
    """Whether this process may not write to an existing database, or may not start its log."""
    real = path.resolve()
    has_writable_log = all(os.access(_beside(real, end), os.W_OK) for end in ("-wal", "-shm"))
    return not (os.access(real, os.W_OK) and (has_writable_log or os.access(real.parent, os.W_OK)))


def stamps(path: Path) -> tuple[Stamp, Stamp]:
    """A value that changes whenever the database or its write-ahead log is written to."""
    real = path.resolve()
    return _stamp(real), _stamp(_beside(real, "-wal"))


@contextmanager
def open_read_only(
    path: Path, changed: Callable[[], Exception], timeout: float
) -> Iterator[sqlite3.Connection]:
    """One consistent view, with the rows that are still in the write-ahead log.

    An idle database is read without locks. If a writer changes it meanwhile, what was read
    cannot be trusted, and `changed()` is raised.
    """
    real = path.resolve()
    log = _beside(real, "-wal")
    before = _stamp(real)
    with ExitStack() as stack:
        # Any other way of opening an idle WAL database leaves files of ours beside it.
        unlocked = not log.exists() and _uses_a_log(real)
        try:
            connection = _view(stack, real, "immutable=1" if unlocked else "mode=ro", timeout)
        except sqlite3.OperationalError:
            if not log.exists():
                raise
            # A log can be read only with its index, which a read-only folder cannot take.
            folder = stack.enter_context(scratch_folder(Path(gettempdir())))
            copy, _ = (Path(shutil.copyfile(file, folder / file.name)) for file in (real, log))
            connection, unlocked = _view(stack, copy, "mode=ro", timeout), True
        yield connection
        if unlocked and _stamp(real) != before:
            raise changed()


def _view(stack: ExitStack, path: Path, mode: str, timeout: float) -> sqlite3.Connection:
    uri = f"{path.as_uri()}?{mode}"
    connection = stack.enter_context(
        closing(sqlite3.connect(uri, uri=True, timeout=timeout, isolation_level=None))
    )
    connection.execute("PRAGMA cache_size = -65536")
    connection.execute("BEGIN")
    connection.execute("SELECT count(*) FROM sqlite_master").fetchall()
    return connection


def _uses_a_log(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(19)[18:] == b"\2"


def _beside(path: Path, ending: str) -> Path:
    return path.with_name(path.name + ending)


def _stamp(path: Path) -> Stamp:
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size
