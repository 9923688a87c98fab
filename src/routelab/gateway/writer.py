"""The process that writes for a gateway, so that the store can never hold up a request.

It ends when its input does. So whatever ends the gateway, all that was handed over gets written.
"""

import math
import os
import pickle
import signal
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import starmap

import orjson
from sqlalchemy import Connection

from routelab.core import times
from routelab.core.errors import DataError, StoreError
from routelab.core.locations import STORE_VARIABLE
from routelab.core.record import Record, Served
from routelab.core.verdict import Verdict
from routelab.gateway.batches import ID_SOURCE, LENGTH_BYTES, Batch, Receipt, Row
from routelab.routing.sessions import MAX_PINS, Pin
from routelab.store import shared_state
from routelab.store.database import Store
from routelab.store.erasing import erase_text
from routelab.store.ingest import Ingest
from routelab.store.ingest_ids import Judged
from routelab.store.queries import Window
from routelab.store.runs import save_definitions

_MOST_SECONDS_BETWEEN_SWEEPS = 3600.0
_BUSY_SECONDS = 2.0
_CACHE_KIB = 4096
"""Appending rereads little, and the size that suits an import would look like a leak here."""
_BAD_ROW = (DataError, OverflowError, ValueError)
_HOUR = 3_600_000_000


class Writer:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._stamp = 0
        self._swept_at = 0.0

    def handle(self, batch: Batch) -> Receipt:
        try:
            try:
                return self._write(batch, _add_rows)
            except _BAD_ROW:
                return self._write(batch, _add_good_rows)
        except StoreError as error:
            return Receipt(str(error), 0, {}, {})

    def _write(self, batch: Batch, add: Callable[[Connection, list[Row]], int]) -> Receipt:
        ttl = batch.content_ttl
        pause = min((ttl or math.inf) / 4, _MOST_SECONDS_BETWEEN_SWEEPS)
        sweeps, erased = ttl is not None and time.time() - self._swept_at > pause, 0
        writes = batch.rows or batch.pins or batch.spent or batch.definitions or sweeps
        with self._store.write(create=True) if writes else self._store.read() as connection:
            theirs = shared_state.pins_since(connection, self._stamp, MAX_PINS)
            stamp = theirs[-1][2] if theirs else self._stamp
            lost = add(connection, batch.rows) if batch.rows else 0
            if batch.pins:
                encoded = {key: _encoded(pin) for key, pin in batch.pins.items()}
                stamp = shared_state.save_pins(connection, encoded)
            save_definitions(connection, batch.definitions)
            shared_state.add_spending(connection, batch.spent)
            if sweeps:
                shared_state.drop_expired_pins(connection, times.now() - _HOUR)
            if sweeps and ttl:
                expired = Window(until=times.now() - round(ttl * 1e6))
                erased = erase_text(connection, expired, id_source=ID_SOURCE, spare_labelled=True)
            totals = shared_state.current_spending(connection)
        self._stamp, self._swept_at = stamp, time.time() if sweeps else self._swept_at
        if erased:
            with suppress(StoreError):  # The batch is written, and must not be sent again.
                self._store.flush_log()
        pins = {key: _pin(pin) for key, pin, _ in theirs if key not in batch.pins}
        return Receipt(None, lost, pins, totals)


def _add_rows(connection: Connection, rows: list[Row]) -> int:
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql(f"PRAGMA cache_size = -{_CACHE_KIB}")
    ingest = Ingest(connection)
    ingest.add(_records(rows), "the gateway", from_gateway=True)
    ingest.finish()
    return 0


def _add_good_rows(connection: Connection, rows: list[Row]) -> int:
    """Halves the rows until each bad one stands alone. Returns how many those were."""
    try:
        with connection.begin_nested():
            return _add_rows(connection, rows)
    except _BAD_ROW:
        if len(rows) == 1:
            return 1
    half = len(rows) // 2
    return _add_good_rows(connection, rows[:half]) + _add_good_rows(connection, rows[half:])


def _encoded(pin: Pin | None) -> tuple[str, int]:
    expiry = round(pin.expires_at * 1e6) if pin else times.now()
    return orjson.dumps(pin and tuple(pin), option=orjson.OPT_NON_STR_KEYS).decode(), expiry


def _pin(encoded: str) -> Pin | None:
    if (fields := orjson.loads(encoded)) is None:
        return None
    return Pin(fields[0], tuple(map(tuple, fields[1])), *fields[2:])


def _records(rows: Iterable[Row]) -> Iterator[Record]:
    for id_, moment, session, text, system, served, verdicts in rows:
        record = Judged(0, id_, ID_SOURCE, text, system, session, moment)
        record.served = Served(*served) if served else None
        record.verdicts = list(starmap(Verdict, verdicts))
        yield record


def _main() -> None:
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.SIG_IGN)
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
