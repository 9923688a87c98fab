"""Writing to the store from async code, without holding up the loop that times the calls."""

import asyncio
import threading
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

T = TypeVar("T")


class Saver(Generic[T]):
    """Collects rows, and writes them on a thread. Rows that come during a write share the next."""

    def __init__(self, write: Callable[[list[T]], None]) -> None:
        self._write = write
        self._rows: list[T] = []
        self._added = self._saved = 0
        # Waiting here takes no thread from the pool, which calls need for looking up host names.
        self._saving = asyncio.Lock()
        self._writing = threading.Lock()

    def add(self, rows: Iterable[T]) -> None:
        for row in rows:
            self._rows.append(row)
            self._added += 1

    async def save(self) -> None:
        """Returns once all that was added so far is in the store."""
        wanted = self._added
        async with self._saving:
            if self._saved < wanted:
                await asyncio.to_thread(self.save_now)

    def save_now(self) -> None:
        """Write at once, so that no interrupt can skip it. It blocks: no call may be in flight."""
        with self._writing:
            if rows := self._rows[:]:
                self._write(rows)
                del self._rows[: len(rows)]
                self._saved += len(rows)
