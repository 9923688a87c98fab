"""The process that writes for a gateway, so that the store can never hold up a request.

It ends when its input does. So whatever ends the gateway, all that was handed over gets written.
"""

import os
import pickle
import signal
import sys
import time
from collections.abc import Iterable, Iterator

import orjson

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
from routelab.store.queries import Window
from routelab.store.runs import save_definitions

_MOST_SECONDS_BETWEEN_SWEEPS = 3600.0
_BUSY_SECONDS = 2.0
_HOUR = 3_600_000_000


class Writer:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._stamp = 0
        self._swept_at = 0.0

    def handle(self, batch: Batch) -> Receipt:
        try:
            try:
                return self._write(batch, lost=0)
            except (DataError, OverflowError):  # One bad row must not block all that follow it.
                lost, batch.rows = len(batch.rows), []
                return self._write(batch, lost)
        except StoreError as error:
            return Receipt(str(error), 0, {}, {})

    def _write(self, batch: Batch, lost: int) -> Receipt:
        pause = min(
            batch.content_ttl / 4 or _MOST_SECONDS_BETWEEN_SWEEPS, _MOST_SECONDS_BETWEEN_SWEEPS
        )
        sweeps = time.time() - self._swept_at > pause
        writes = batch.rows or batch.pins or batch.spent or batch.definitions or sweeps
        with self._store.write(create=True) if writes else self._store.read() as connection:
            theirs = shared_state.pins_since(connection, self._stamp, MAX_PINS)
            stamp = theirs[-1][2] if theirs else self._stamp
            if batch.rows:
                ingest = Ingest(connection)
                ingest.add(_records(batch.rows), "the gateway", from_gateway=True)
                ingest.finish()
            if batch.pins:
                now = times.now()
                encoded = {
                    key: (
                        orjson.dumps(pin and tuple(pin)).decode(),
                        round(pin.expires_at * 1e6) if pin else now,
                    )
                    for key, pin in batch.pins.items()
                }
                stamp = shared_state.save_pins(connection, encoded)
            save_definitions(connection, batch.definitions)
            shared_state.add_spending(connection, batch.spent)
            if sweeps:
                shared_state.drop_expired_pins(connection, times.now() - _HOUR)
                if batch.content_ttl > 0:
                    expired = Window(until=times.now() - round(batch.content_ttl * 1e6))
                    erase_text(connection, expired, id_source=ID_SOURCE, spare_labelled=True)
            totals = shared_state.current_spending(connection)
        self._stamp, self._swept_at = stamp, time.time() if sweeps else self._swept_at
        return Receipt(
            None, lost, {key: _pin(pin) for key, pin, _ in theirs if key not in batch.pins}, totals
        )


def _pin(encoded: str) -> Pin | None:
    if (fields := orjson.loads(encoded)) is None:
        return None
    return Pin(fields[0], tuple(map(tuple, fields[1])), *fields[2:])


def _records(rows: Iterable[Row]) -> Iterator[Record]:
    for id_, moment, session, text, system, served, verdicts in rows:
        record = Record(
            0,
            id_,
            ID_SOURCE,
            text,
            system,
            session,
            moment,
            served=Served(*served) if served else None,
        )
        for fields in verdicts:
            record.verdict, record.axis = Verdict(*fields), fields[0]
            yield record
            record = Record(0, id_, ID_SOURCE, timestamp=moment)
        if not verdicts:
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
