"""Opens a store, and never writes to anything that is not one."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, inspect, make_url, text
from sqlalchemy.exc import ArgumentError, DBAPIError
from sqlalchemy.pool import StaticPool

from routelab.core.errors import StoreError
from routelab.core.files import scratch_folder
from routelab.core.interface import command, option
from routelab.core.locations import StrPath, user_path
from routelab.store import read_only
from routelab.store.schema import REVISION, VERSION_TABLE

APPLICATION_ID = 0x524C4142  # "RLAB", in the file's header.
BUSY_SECONDS = 60
_CACHE_KIB = 128 * 1024


class Store:
    """A database by path or URL. Nothing is touched until the first read or write."""

    def __init__(
        self, location: str | os.PathLike[str], busy_seconds: float = BUSY_SECONDS
    ) -> None:
        self._busy_seconds = busy_seconds
        written = os.fspath(location)
        try:
            url = make_url(written) if "://" in written else URL.create("sqlite", database=written)
        except (ArgumentError, ValueError):
            raise StoreError("The store's URL cannot be read.") from None
        self.path: Path | None = None
        if url.get_backend_name() == "sqlite":
            if url.database in (None, "", ":memory:"):
                raise StoreError("A store needs a path, such as data/routelab.db.")
            self.path = user_path(url.database or "", StoreError).absolute()
            self.name = url.database or ""
            url = url.set(database=str(self.path))
        else:
            self.name = url.set(query={}).render_as_string(hide_password=True)
        self._url = url
        self._engine: Engine | None = None
        self._upgraded_copy: tuple[object, Engine] | None = None
        """A migrated copy of a read-only store in an older format, with the file's stamps."""

    @property
    def location(self) -> str:
        """What another process needs to open this store. It may hold a password."""
        return str(self.path or self._url.render_as_string(hide_password=False))

    @property
    def public_location(self) -> str | None:
        """None if the location holds a secret, which no message, report or webhook may repeat."""
        return self.location if self.path or self.name == self.location else None

    def argument_from(self, folder: Path, default: StrPath) -> str | None:
        """What `--store` must say in that folder. None if `default` is this store, or for a secret."""
        if self.path is None:
            return None if self.location == str(default) else self.public_location
        path, folder = self.path.resolve(), folder.resolve()
        if path == (folder / default).resolve():
            return None
        return str(path.relative_to(folder) if path.is_relative_to(folder) else self.path)

    def exists(self) -> bool:
        path = self.path
        return path is None or path.is_dir() or (path.exists() and path.stat().st_size > 0)

    def check_writable(self) -> None:
        """Raise StoreError if read-only. Paid calls must not start unless they can be stored."""
        if self._read_only_path() is not None:
            raise StoreError(
                f"The store {self.name} is read-only: this user cannot write to the file or its "
                "folder. To change it, copy it, with any -wal file, to a folder that you can "
                f"write to, and name the copy with {option('store')}."
            )

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """Open a snapshot, which stays the same whatever is written meanwhile."""
        with self._errors():
            path = self._read_only_path()
            view = self._open(create=False).begin() if path is None else self._view_of(path)
            with view as connection:
                yield connection.execution_options(store=self)

    @contextmanager
    def write(self, *, create: bool = False) -> Iterator[Connection]:
        """Open a write transaction. There is one writer at a time."""
        self.check_writable()
        with self._errors(), _writing(self._open(create)) as connection:
            yield connection.execution_options(store=self)

    @contextmanager
    def write_or_create(self) -> Iterator[Connection]:
        """Like `write`, but a first write that fails leaves no empty store behind."""
        if self.path is None or self.exists():
            with self.write(create=True) as connection:
                yield connection
            return
        with self._errors(), _draft_of(self.path) as draft:
            with draft.write() as connection:
                yield connection
            if not _publish(draft, self.path):
                raise StoreError(
                    f"{self.name} was created by another process meanwhile. Try again."
                )

    def flush_log(self) -> None:
        """Empty SQLite's write-ahead log, where deleted text would otherwise linger."""
        if self.path is not None:
            with self._errors(), closing(self._open(create=False).raw_connection()) as connection:
                connection.cursor().execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def require_utf8(self, connection: Connection) -> None:
        """Raises StoreError unless the database can hold any prompt."""
        if self.path is None:
            from routelab.store.postgres import require_utf8

            require_utf8(connection, self.name)

    def close(self) -> None:
        if self._engine is not None:
            self._engine.dispose()
            self._engine = None
        if self._upgraded_copy is not None:
            self._upgraded_copy[1].dispose()
            self._upgraded_copy = None

    def _read_only_path(self) -> Path | None:
        if self._engine is not None or self.path is None or not self.exists():
            return None
        return self.path if self.path.is_file() and read_only.is_read_only(self.path) else None

    @contextmanager
    def _view_of(self, path: Path) -> Iterator[Connection]:
        """Each read opens the file anew, since another user may be writing to it."""
        self._check_header(path)
        stamps = read_only.stamps(path)
        if self._upgraded_copy is None or self._upgraded_copy[0] != stamps:
            with self._open_read_only(path) as file:
                engine = _engine_on(file)
                with engine.connect() as connection:
                    if not file.in_transaction:  # A new engine starts with a rollback.
                        file.execute("BEGIN")
                    if self._is_up_to_date(connection, may_create=True):
                        yield connection
                        return
                    # With no name, SQLite keeps it in memory or in a file that it has already
                    # unlinked, so not even a killed process leaves a copy of the prompts behind.
                    copy = sqlite3.connect("", isolation_level=None, check_same_thread=False)
                    file.backup(copy)
            engine = _engine_on(copy)
            self._bring_up_to_date(engine, may_create=True)
            copy.execute("PRAGMA query_only = ON")
            self._upgraded_copy = stamps, engine
        with self._upgraded_copy[1].connect() as connection:
            yield connection

    @contextmanager
    def _open_read_only(self, path: Path) -> Iterator[sqlite3.Connection]:
        changed = partial(StoreError, f"{self.name} changed while it was being read. Try again.")
        with ExitStack() as stack:
            try:
                file = stack.enter_context(
                    read_only.open_read_only(path, changed, self._busy_seconds)
                )
            except OSError as error:
                raise StoreError(f"Cannot read {error.filename}: {error.strerror}.") from None
            yield file

    def _check_header(self, path: Path) -> None:
        if not _has_our_header(path):
            raise StoreError(f"{self.name} is not a routelab store, so it was left untouched.")

    def _open(self, create: bool) -> Engine:
        if self._engine is not None:
            return self._engine
        if self.path is not None:
            if not self.exists():
                if not create:
                    raise StoreError(
                        f"There is no store at {self.name}. {command('import', 'FILE')} creates "
                        f"one, and {option('store')} names another."
                    )
                with _draft_of(self.path) as draft:
                    _publish(draft, self.path)
            self._check_header(self.path)
        engine = self._create_engine()
        try:
            self._bring_up_to_date(engine, create or self.path is not None)
        except BaseException:
            engine.dispose()
            raise
        self._engine = engine
        return engine

    def _create_engine(self) -> Engine:
        if self.path is None:
            return self._create_postgres_engine()
        engine = create_engine(self._url, connect_args={"timeout": self._busy_seconds})
        event.listen(engine, "connect", _configure_sqlite)
        event.listen(engine, "begin", _begin_sqlite)
        return engine

    def _create_postgres_engine(self) -> Engine:
        if self._url.get_backend_name() not in ("postgresql", "postgres"):
            raise StoreError(f"{self.name} is neither SQLite nor PostgreSQL.")
        try:
            from routelab.store.postgres import configure
        except ImportError:
            raise StoreError(
                "PostgreSQL needs its driver. Install routelab with the extra [postgres]."
            ) from None
        url = self._url.set(drivername="postgresql+psycopg")
        url = url.update_query_dict({"client_encoding": "utf8"})
        engine = create_engine(
            url, paramstyle="format", pool_pre_ping=True, isolation_level="REPEATABLE READ"
        )
        event.listen(engine, "connect", configure)
        return engine

    def _bring_up_to_date(self, engine: Engine, may_create: bool) -> None:
        with engine.begin() as connection:
            if self._is_up_to_date(connection, may_create):
                return
        from routelab.store.migrations import upgrade  # Alembic is slow to import.

        with _writing(engine) as connection:
            upgrade(connection)

    def _is_up_to_date(self, connection: Connection, may_create: bool) -> bool:
        """False for a database that a migration can bring up to date. Any other is refused."""
        tables = inspect(connection).get_table_names()
        query = text(f"SELECT version_num FROM {VERSION_TABLE}")
        revision = connection.scalar(query) if VERSION_TABLE in tables else None
        if revision is None and (tables or not may_create):
            raise StoreError(f"{self.name} is not a routelab store, so it was left untouched.")
        if revision is None:
            self.require_utf8(connection)
        if revision is not None and revision > REVISION:
            raise StoreError(
                f"{self.name} has format {revision}, and this routelab reads up to {REVISION}. "
                "Upgrade routelab. The store was left untouched."
            )
        return bool(revision == REVISION)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (DBAPIError, sqlite3.Error) as error:
            # SQLAlchemy's own message quotes the statement's parameters, which are prompts.
            cause = str(getattr(error, "orig", error)).splitlines()[0]
            raise StoreError(f"The store {self.name} cannot be used: {cause}.") from None


def store_of(connection: Connection) -> Store:
    """Return a connection's store, to read again later: a read-only engine lasts one read."""
    store: Store = connection.get_execution_options()["store"]
    return store


@contextmanager
def _writing(engine: Engine) -> Iterator[Connection]:
    is_postgres = engine.dialect.name == "postgresql"
    # A writer must see what the one before it wrote while it waited for the lock.
    options: dict[str, Any] = (
        {"isolation_level": "READ COMMITTED"} if is_postgres else {"writes": True}
    )
    with engine.connect() as connection, connection.execution_options(**options).begin():
        if is_postgres:
            connection.execute(text(f"SELECT pg_advisory_xact_lock({APPLICATION_ID})"))
        yield connection


def _engine_on(connection: sqlite3.Connection) -> Engine:
    return create_engine("sqlite://", creator=lambda: connection, poolclass=StaticPool)


def _configure_sqlite(connection: sqlite3.Connection, _record: Any) -> None:
    connection.isolation_level = None  # The driver's own BEGIN comes too late for a snapshot.
    # In WAL mode NORMAL survives a killed process, and a commit costs no disk flush.
    connection.execute("PRAGMA synchronous = NORMAL")
    connection.execute(f"PRAGMA cache_size = -{_CACHE_KIB}")
    connection.execute("PRAGMA journal_size_limit = 67108864")


def _begin_sqlite(connection: Connection) -> None:
    writes = connection.get_execution_options().get("writes")
    connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")


def _has_our_header(path: Path) -> bool:
    # An ordinary connection could fold another program's write-ahead log into its database.
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as connection:
            # A checkpoint in progress can make the file look short; the header is still right.
            connection.execute("PRAGMA writable_schema = ON")
            return bool(connection.execute("PRAGMA application_id").fetchone()[0] == APPLICATION_ID)
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorname == "SQLITE_NOTADB" or path.is_dir():
            return False
        raise


@contextmanager
def _draft_of(path: Path) -> Iterator[Store]:
    """Create a private store beside `path`, so that no one ever opens a half-made one."""
    with ExitStack() as stack:
        try:
            folder = stack.enter_context(scratch_folder(path.parent))
        except OSError as error:
            raise StoreError(f"Cannot create {path}: {error.strerror}.") from None
        draft = stack.enter_context(closing(Store(folder / path.name)))
        Path(draft.location).touch(mode=0o600)
        with closing(sqlite3.connect(draft.location)) as connection:
            connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        draft._open(create=True)
        yield draft


def _publish(draft: Store, path: Path) -> bool:
    """Put the draft in its place, unless another process got there first."""
    draft.close()
    with closing(sqlite3.connect(draft.location)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
    try:
        os.link(draft.location, path)
    except OSError:  # The name is taken, or this file system has no links.
        with suppress(FileNotFoundError):
            if path.stat().st_size:
                return False
        Path(draft.location).replace(path)
    return True
