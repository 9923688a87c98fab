"""Hands rows, pins and spending to the writer process, and takes back what others wrote."""

import asyncio
import os
import pickle
import sys
import time
from bisect import bisect_left
from contextlib import suppress
from itertools import accumulate
from typing import Any

from routelab.core.locations import STORE_VARIABLE
from routelab.gateway.batches import LENGTH_BYTES, Batch, Receipt, Row
from routelab.gateway.http import log
from routelab.gateway.metrics import Metrics
from routelab.routing.state import State

MAX_WAITING_ROWS = 200_000
MAX_WAITING_CHARS = 256_000_000
_BATCH_ROWS = 5000
_BATCH_CHARS = 16_000_000
_SECONDS_BETWEEN_BATCHES = 0.25
_SECONDS_TO_DRAIN = 15.0
_SECONDS_BETWEEN_WARNINGS = 60.0
_RECOVERED = "Requests are being recorded again."


class Recorder:
    def __init__(self, location: str, state: State, metrics: Metrics) -> None:
        self._location, self._state, self._metrics = location, state, metrics
        state.pins.changes = {}
        self._rows: list[Row] = []
        self._chars = 0
        self._warned_at: dict[str, float] = {}
        self._writer: asyncio.subprocess.Process | None = None
        self._closing = asyncio.Event()
        self.definitions: dict[tuple[str, str, str], dict[str, Any]] = {}
        self.content_ttl = 0.0
        self.error: str | None = None
        """Why the last batch could not be written."""

    @property
    def waiting(self) -> int:
        return len(self._rows)

    def add(self, row: Row) -> None:
        if len(self._rows) >= MAX_WAITING_ROWS or self._chars >= MAX_WAITING_CHARS:
            self._metrics.add("rows_lost")
            self._warn_of_loss("Too many requests are waiting for the store, so new ones are lost.")
        else:
            self._rows.append(row)
            self._chars += _size(row)

    def _warn_of_loss(self, warning: str) -> None:
        now, last = time.monotonic(), self._warned_at.get(warning)
        if last is None or now - last > _SECONDS_BETWEEN_WARNINGS:
            self._warned_at[warning] = now
            log.warning(f"{warning} Requests lost so far: {self._metrics.total('rows_lost'):,.0f}.")

    async def start(self) -> None:
        await self._send(Batch())  # Pins and budgets are known before the first request.
        self._task = asyncio.create_task(self._run())

    async def stop(self) -> None:
        self._closing.set()
        await self._task
        progress_at = time.monotonic()
        while time.monotonic() - progress_at < _SECONDS_TO_DRAIN:
            if await self._flush():
                progress_at = time.monotonic()
                if not self._rows:
                    break
            else:
                await asyncio.sleep(_SECONDS_BETWEEN_BATCHES)
        self._metrics.add("rows_lost", amount=len(self._rows))
        if lost := self._metrics.total("rows_lost"):
            log.warning(f"{lost:,} requests could not be recorded.")
        if self._writer is not None and self._writer.stdin is not None:
            self._writer.stdin.close()
            await self._writer.wait()

    async def _run(self) -> None:
        while not self._closing.is_set():
            written = await self._flush()
            if not written or (len(self._rows) < _BATCH_ROWS and self._chars < _BATCH_CHARS):
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._closing.wait(), _SECONDS_BETWEEN_BATCHES)

    async def _flush(self) -> bool:
        pins, ledger = self._state.pins, self._state.ledger
        rows = self._rows[:_BATCH_ROWS]
        if self._chars > _BATCH_CHARS:
            sizes = list(accumulate(map(_size, rows)))
            rows = rows[: bisect_left(sizes, _BATCH_CHARS) + 1]
        spent = dict(ledger.unsaved)
        batch = Batch(rows, pins.changes or {}, spent, self.definitions, self.content_ttl)
        pins.changes, self.definitions = {}, {}
        if (receipt := await self._send(batch)).error is not None:
            if len(batch.pins) < MAX_WAITING_ROWS:  # Past this, memory matters more than pins.
                pins.changes = batch.pins | pins.changes
            self.definitions = batch.definitions | self.definitions
            return False
        del self._rows[: len(batch.rows)]
        self._chars -= sum(map(_size, batch.rows))
        self._metrics.add("rows_recorded", amount=len(batch.rows) - receipt.lost)
        self._metrics.add("rows_lost", amount=receipt.lost)
        for problem in receipt.problems:
            self._warn_of_loss(f"The store cannot take a value ({problem}). The rest was written.")
        return True

    async def _send(self, batch: Batch) -> Receipt:
        try:
            receipt = await self._ask_writer(batch)
        except Exception:  # Whatever it was, this task must live, or no row is written again.
            if self._writer is not None and self._writer.stdin is not None:
                self._writer.stdin.close()
            self._writer = None
            receipt = Receipt("The store's writer stopped, and will be started again.", 0, {}, {})
        if receipt.error != self.error:
            log.warning(f"{receipt.error} Routing goes on." if receipt.error else _RECOVERED)
        self.error = receipt.error
        if receipt.error is None:
            self._apply_receipt(batch, receipt)
        return receipt

    def _apply_receipt(self, batch: Batch, receipt: Receipt) -> None:
        pins, ledger = self._state.pins, self._state.ledger
        for key, pin in receipt.pins.items():
            if key not in (pins.changes or ()):
                pins.adopt(key, pin)
        for account, amount in batch.spent.items():
            ledger.unsaved[account] -= amount
            if not ledger.unsaved[account]:
                del ledger.unsaved[account]
        ledger.totals.clear()
        ledger.totals.update(receipt.totals)
        for account, amount in ledger.unsaved.items():
            ledger.totals[account] += amount

    async def _ask_writer(self, batch: Batch) -> Receipt:
        if self._writer is None:
            self._writer = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "routelab.gateway.writer"),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                env=os.environ | {STORE_VARIABLE: self._location, "OMP_NUM_THREADS": "1"},
            )
        assert self._writer.stdin is not None and self._writer.stdout is not None
        sent = pickle.dumps(batch, pickle.HIGHEST_PROTOCOL)
        self._writer.stdin.writelines([len(sent).to_bytes(LENGTH_BYTES), sent])
        size = int.from_bytes(await self._writer.stdout.readexactly(LENGTH_BYTES))
        receipt: Receipt = pickle.loads(await self._writer.stdout.readexactly(size))
        return receipt


def _size(row: Row) -> int:
    _, _, _, text, system, served, _ = row
    size = len(text or "") + len(system or "")
    return size + len(served[0] or "") + len(served[1] or "") if served else size
