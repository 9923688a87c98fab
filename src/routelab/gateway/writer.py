"""The process that writes for a gateway, so that the store can never hold up a request.

It ends when its input does. So whatever ends the gateway, all that was handed over gets written.
"""

import math
import os
import pickle
import signal
import sqlite3
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import starmap
from typing import Any, TypeVar

import orjson
from sqlalchemy import Connection

from routelab.core import times
from routelab.core.errors import StoreError
from routelab.core.locations import STORE_VARIABLE
from routelab.core.record import Record, Served
from routelab.core.verdict import Verdict
from routelab.gateway.batches import ID_SOURCE, LENGTH_BYTES, Batch, Receipt, Row
from routelab.routing.sessions import MAX_PINS, Pin
from routelab.store import shared_state
from routelab.store.database import Store
from routelab.store.erasing import expire_text
from routelab.store.ingest import Ingest
from routelab.store.ingest_ids import RecordWithVerdicts
from routelab.store.runs import save_definitions

_MAX_SECONDS_BETWEEN_SWEEPS = 3600.0
_BUSY_SECONDS = 2.0
_CACHE_KIB = 4096
"""Appending needs little cache, and the size that imports use would look like a memory leak."""
_BAD_VALUE_STATES = ("22", "23", "54")
"""The SQLSTATE classes for bad data, a broken constraint and a value that is too large."""
_HOUR = 3_600_000_000

T = TypeVar("T")
Add = Callable[[Connection, list[T]], None]


class _BadValueError(Exception):
    """The store works, but will never take one of the values."""


class Writer:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._stamp = 0
        self._swept_at = 0.0

    def handle(self, batch: Batch) -> Receipt:
        try:
            try:
                return self._write(batch, _save_all)
            except _BadValueError:
                return self._write(batch, _save_good)
        except StoreError as error:
            return Receipt(str(error), 0, {}, {})
        except Exception as error:  # Its message may quote a prompt, so only its type is told.
            return Receipt(f"The store's writer failed with {type(error).__name__}.", 0, {}, {})

    def _write(self, batch: Batch, save: Callable[..., list[str]]) -> Receipt:
        ttl = batch.content_ttl
        pause = min((ttl or math.inf) / 4, _MAX_SECONDS_BETWEEN_SWEEPS)
        sweeps, erased = ttl is not None and time.time() - self._swept_at > pause, 0
        writes = batch.rows or batch.pins or batch.spent or batch.definitions or sweeps
        with self._store.write(create=True) if writes else self._store.read() as connection:
            theirs = shared_state.pins_since(connection, self._stamp, MAX_PINS)
            stamp = theirs[-1][2] if theirs else self._stamp

            def add_pins(connection: Connection, pins: list[tuple[str, Pin | None]]) -> None:
                nonlocal stamp
                encoded = {key: _encoded(pin) for key, pin in pins}
                stamp = shared_state.save_pins(connection, encoded)

            lost = save(connection, batch.rows, _add_rows)
            skipped = save(connection, list(batch.pins.items()), add_pins)
            skipped += save(connection, list(batch.definitions.items()), _add_definitions)
            shared_state.add_spending(connection, batch.spent)
            if sweeps:
                shared_state.drop_expired_pins(connection, times.now() - _HOUR)
            if sweeps and ttl:
                erased = expire_text(connection, times.now() - round(ttl * 1e6), ID_SOURCE)
            totals = shared_state.current_spending(connection)
        self._stamp, self._swept_at = stamp, time.time() if sweeps else self._swept_at
        if erased:
            with suppress(StoreError):  # The batch is written, and must not be sent again.
                self._store.flush_log()
        pins = {key: _pin(pin) for key, pin, _ in theirs if key not in batch.pins}
        return Receipt(None, len(lost), pins, totals, tuple(sorted({*lost, *skipped})))


def _add_rows(connection: Connection, rows: list[Row]) -> None:
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql(f"PRAGMA cache_size = -{_CACHE_KIB}")
    ingest = Ingest(connection)
    ingest.add(_records(rows), "the gateway", from_gateway=True)
    ingest.finish()


def _add_definitions(connection: Connection, definitions: list[Any]) -> None:
    save_definitions(connection, dict(definitions))


def _save_all(connection: Connection, values: list[T], add: Add[T]) -> list[str]:
    try:
        if values:
            add(connection, values)
    except Exception as error:
        cause = getattr(error, "orig", None) or error
        if _is_transient(cause):
            raise
        raise _BadValueError(type(cause).__name__) from None
    return []


def _save_good(connection: Connection, values: list[T], add: Add[T]) -> list[str]:
    """Halves the values until each bad one stands alone. Returns the error type of each."""
    try:
        with connection.begin_nested():
            return _save_all(connection, values, add)
    except _BadValueError as error:
        if len(values) == 1:
            return [str(error)]
    half = len(values) // 2
    return _save_good(connection, values[:half], add) + _save_good(connection, values[half:], add)


def _is_transient(error: BaseException) -> bool:
    """Say whether the fault is the store's, so that the same values may be written later."""
    if isinstance(error, sqlite3.Error):
        of_values = (sqlite3.DataError, sqlite3.IntegrityError, sqlite3.ProgrammingError)
        return not isinstance(error, of_values)
    if hasattr(error, "sqlstate"):  # From PostgreSQL. A lost connection has a state of None.
        return not (error.sqlstate or "").startswith(_BAD_VALUE_STATES)
    return isinstance(error, StoreError | OSError | MemoryError)


def _encoded(pin: Pin | None) -> tuple[str, int]:
    expiry = round(pin.expires_at * 1e6) if pin else times.now()
    return orjson.dumps(pin and tuple(pin), option=orjson.OPT_NON_STR_KEYS).decode(), expiry


def _pin(encoded: str) -> Pin | None:
    if (fields := orjson.loads(encoded)) is None:
        return None
    return Pin(fields[0], tuple(map(tuple, fields[1])), *fields[2:])


def _records(rows: Iterable[Row]) -> Iterator[Record]:
    for request_id, moment, session, text, system, served, verdicts in rows:
        record = RecordWithVerdicts(0, request_id, ID_SOURCE, text, system, session, moment)
        record.served = Served(*served) if served else None
        record.verdicts = list(starmap(Verdict, verdicts))
        yield record


def _main() -> None:
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.SIG_IGN)
    with suppress(AttributeError, OSError):  # Windows has no `nice`, and a sandbox may forbid it.
        os.nice(5)  # Where cores are short, requests come first.
    store = Store(os.environ[STORE_VARIABLE], busy_seconds=_BUSY_SECONDS)
    writer, given, answers = Writer(store), sys.stdin.buffer, sys.stdout.buffer
    try:
        while size := int.from_bytes(given.read(LENGTH_BYTES)):
            receipt = pickle.dumps(writer.handle(pickle.loads(given.read(size))))
            answers.write(len(receipt).to_bytes(LENGTH_BYTES) + receipt)
            answers.flush()
    except (BrokenPipeError, pickle.UnpicklingError, EOFError):  # The gateway was killed.
        os.dup2(os.open(os.devnull, os.O_WRONLY), answers.fileno())
    finally:
        store.close()


if __name__ == "__main__":
    _main()
