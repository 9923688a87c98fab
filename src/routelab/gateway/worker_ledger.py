"""One ledger for all workers of a gateway, in shared memory, so that it needs no store."""

import mmap
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from routelab.core.hashing import text_hash
from routelab.core.ledger import Account, Ledger

_SLOTS = 128
"""Twice the limit on workers, since the replacement of a dead worker takes a new slot."""
_SPENT, _RESERVED, _ELSEWHERE = (column * _SLOTS for column in range(3))
_FILE_BYTES = 3 * _SLOTS * 8
_OPEN_ACCOUNTS = 128


class WorkerLedger(Ledger):
    """Each account is a mapped file in `folder`. A worker writes only its own slot, so none waits.

    A slot holds what the worker has spent, what it has reserved, and the most that it knows to
    have been spent elsewhere: before this gateway started, or by another one on the same store.
    """

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder
        self._slot = _take_number(folder) % _SLOTS
        self._numbers = lru_cache(_OPEN_ACCOUNTS)(self._map)

    def spent(self, account: Account) -> float:
        numbers = self._numbers(account)
        here = sum(numbers[_SPENT : _SPENT + _SLOTS])
        # The totals are the store's and this worker's own, so they may lag but never lead.
        own = _ELSEWHERE + self._slot
        numbers[own] = max(numbers[own], super().spent(account) - here)
        return here + max(numbers[_ELSEWHERE : _ELSEWHERE + _SLOTS])

    def reserved(self, account: Account) -> float:
        return sum(self._numbers(account)[_RESERVED : _RESERVED + _SLOTS])

    def add(self, account: Account, amount: float) -> None:
        super().add(account, amount)
        self._numbers(account)[_SPENT + self._slot] += amount

    def hold(self, account: Account, amount: float) -> None:
        super().hold(account, amount)
        self._numbers(account)[_RESERVED + self._slot] = super().reserved(account)

    def _map(self, account: Account) -> "memoryview[float]":
        self._folder.mkdir(mode=0o700, exist_ok=True)  # Temporary folders get cleared out.
        with (self._folder / text_hash(repr(account)).hex()).open("a+b") as file:
            if file.tell() < _FILE_BYTES:
                file.truncate(_FILE_BYTES)
            return memoryview(mmap.mmap(file.fileno(), _FILE_BYTES)).cast("d")


def _take_number(folder: Path) -> int:
    folder.mkdir(mode=0o700, exist_ok=True)
    number = 0
    while True:
        with suppress(FileExistsError):
            (folder / f"worker-{number}").touch(exist_ok=False)
            return number
        number += 1
