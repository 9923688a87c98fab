"""Reads Arbiter's database, in an old or a new schema, without changing it or blocking its writer."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from routelab.core.errors import DataError
from routelab.store.database import APPLICATION_ID
from routelab.store.read_only import open_read_only

_MAGIC = b"SQLite format 3\0"
_PAGE_ROWS = 1_000
_MOST_SIZES = 100_000
_REQUIRED = {"id", "trace_id", "ts", "provider", "model", "routing_rationale"}

Ref = tuple[int, int, int, str | None, str, bytes]
"""A captured block: its owner, message index, position, role, type and hash."""


class Row(NamedTuple):
    id: int
    kind: str
    trace_id: str
    ts: str
    arrival_ts: str | None
    session_key: str | None
    provider: str
    model: str
    config_epoch: str | None
    routing_rationale: str
    error: str | None
    latency_ms: int | None
    cost_usd: float | None
    status_code: int | None
    domain: str | None
    difficulty: str | None
    cost_class: str | None
    required_capabilities_json: str | None
    tags_json: str | None
    request_kind: str | None
    alias_used: str | None
    actual_model: str | None
    client_effort: str | None
    input_tokens: int | None
    output_tokens: int | None
    cache_read_tokens: int | None
    cache_write_tokens: int | None

    @property
    def prompt_tokens(self) -> int | None:
        """Arbiter counts and prices the cached tokens beside `input_tokens`, not within them."""
        cached = (self.cache_read_tokens or 0) + (self.cache_write_tokens or 0)
        return (self.input_tokens or 0) + cached or None


def is_sqlite(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(len(_MAGIC)) == _MAGIC
    except OSError:
        return False


class Source:
    """One consistent view of the database."""

    def __init__(self, connection: sqlite3.Connection, table: str, has_content: bool) -> None:
        """`table` is SQL for `requests` with the columns of `Row`, whatever the schema."""
        self._connection, self.table, self.has_content = connection, table, has_content
        self.body = lru_cache(maxsize=64)(self._body)
        self.sizes: dict[bytes, int | None] = {}
        """The sizes of recent blocks, cached because a conversation sends each of them many times."""

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        with suppress(sqlite3.OperationalError):
            return self._connection.execute(sql, parameters).fetchall()
        # Go stores any bytes as text. Lenient decoding is slow, so it is only the second attempt.
        self._connection.text_factory = _as_text
        try:
            return self._connection.execute(sql, parameters).fetchall()
        finally:
            self._connection.text_factory = str

    def rows(self, condition: str, *parameters: Any) -> list[Row]:
        found = self.query(f"SELECT * FROM {self.table} WHERE {condition}", parameters)
        return list(map(partial(tuple.__new__, Row), found))  # Faster than `Row._make`.

    def pages(self, after: int) -> Iterator[tuple[list[Row], dict[int, list[Ref]]]]:
        """Yield pages of rows, oldest first, with the blocks that each client sent."""
        while rows := self.rows("id > ? ORDER BY id LIMIT ?", after, _PAGE_ROWS):
            after = rows[-1].id
            if len(self.sizes) > _MOST_SIZES:
                self.sizes.clear()
            yield rows, self.refs(rows[0].id, after)

    def refs(self, first: int, last: int, direction: str = "request") -> dict[int, list[Ref]]:
        by_owner: dict[int, list[Ref]] = defaultdict(list)
        if self.has_content:
            for ref in self.query(
                "SELECT owner_id, msg_index, position, role, block_type, hash FROM content_refs "
                "WHERE owner_kind = 'request' AND owner_id BETWEEN ? AND ? AND direction = ?",
                (first, last, direction),
            ):
                by_owner[ref[0]].append(ref)
        return by_owner

    def _body(self, digest: bytes) -> str | None:
        found = self.query("SELECT CAST(body AS BLOB) FROM content WHERE hash = ?", (digest,))
        return _as_text(found[0][0]) if found and found[0][0] is not None else None

    def size(self, digest: bytes) -> int | None:
        if digest not in self.sizes:
            found = self.query("SELECT length(body) FROM content WHERE hash = ?", (digest,))
            self.sizes[digest] = found[0][0] if found else None
        return self.sizes[digest]


def _as_text(stored: bytes) -> str:
    return stored.decode("utf-8", "replace")


def _requests_table(connection: sqlite3.Connection, path: Path) -> str:
    present = {column[1] for column in connection.execute("PRAGMA table_info(requests)")}
    if not present >= _REQUIRED:
        if connection.execute("PRAGMA application_id").fetchall() == [(APPLICATION_ID,)]:
            raise DataError(f"{path} is a routelab store. Export from it, and import that.")
        raise DataError(
            f"{path} is an SQLite database, but not Arbiter's: it has no table `requests` "
            f"with {', '.join(sorted(_REQUIRED - present))}."
        )
    substitutes = {
        "kind": "iif(routing_rationale LIKE 'LLM classifier %', 'classifier', 'client')",
        "difficulty": "effort" if "effort" in present else "NULL",
    }
    columns = [
        name if name in present else f"{substitutes.get(name, 'NULL')} AS {name}"
        for name in Row._fields
    ]
    return f"(SELECT {', '.join(columns)} FROM requests)"


@contextmanager
def open_source(path: Path) -> Iterator[Source]:
    changed = partial(DataError, f"Arbiter started on {path} while it was being read. Try again.")
    try:
        with open_read_only(path, changed, timeout=30) as connection:
            tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
            has_content = {"content", "content_refs"} <= tables
            yield Source(connection, _requests_table(connection, path), has_content)
    except (sqlite3.Error, OSError) as error:
        raise DataError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from None
