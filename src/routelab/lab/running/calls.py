"""Paid calls: each is made once, stored as it returns, and counted against the cap."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import TypeVar

from routelab.classifiers.askers import Asker, calling_asker
from routelab.classifiers.base import Judgement
from routelab.classifiers.remote import Called, Remote, all_failed
from routelab.core import wording as say
from routelab.core.ledger import Reservation
from routelab.core.progress import Progress
from routelab.core.verdict import Verdict
from routelab.lab.running.saving import Saver
from routelab.lab.running.spending import Spending, StopRunError
from routelab.providers.client import Client, WaitTooLongError
from routelab.providers.targets import Target
from routelab.providers.wire import Call
from routelab.store import runs as stored
from routelab.store.database import Store
from routelab.store.locks import try_locks

T = TypeVar("T")

DEFAULT_CONCURRENCY = 8
DEFAULT_RETRIES = 4
MOST_SETUP_FAULTS = 3
MOST_UNUSABLE = 20
"""After this many failures of each kind and no success, a classifier is not called again."""
_SECONDS_BETWEEN_LOCK_TRIES = 0.1


class PaidCalls:
    def __init__(self, store: Store, client: Client, spending: Spending) -> None:
        self._store = store
        self._client = client
        self.spending = spending
        self.reused = 0
        self._cache: dict[bytes, str | None] = {}
        self._in_flight: dict[bytes, asyncio.Future[str]] = {}
        self._first_call: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._has_replied: set[str] = set()
        self._works: set[str] = set()
        """The versions of the classifiers that have given a usable answer."""
        self._faults: dict[str, list[Called]] = defaultdict(list)
        """By version, the failures of the others, leaving out those that may pass."""
        self._replies = Saver(self._write)
        self._reserved_calls = 0
        self._settled = asyncio.Event()

    @asynccontextmanager
    async def exclusive(
        self, classifiers: Iterable[Remote], progress: Progress
    ) -> AsyncIterator[None]:
        """Be the only process that calls these classifiers for this store.

        Look replies up after this begins: by then the process before has stored its own.
        """
        names, has_waited = [f"calls:{classifier.version}" for classifier in classifiers], False
        if names:
            self._store.check_writable()
        while True:
            with try_locks(self._store, names) as is_ours:
                if is_ours:
                    try:
                        yield
                    finally:
                        self._replies.save_now()
                    return
            if not has_waited:
                progress.say("Waiting for another run of the same classifier, to pay only once.")
                has_waited = True
            await asyncio.sleep(_SECONDS_BETWEEN_LOCK_TRIES)

    def look_up(self, keys: Iterable[bytes]) -> None:
        """Read many cached replies in one query, ahead of the calls that will ask for them."""
        wanted: dict[bytes, str | None] = dict.fromkeys(keys)
        with self._store.read() as connection:
            self._cache = wanted | stored.cached_calls(connection, wanted)

    def cached(self, key: bytes) -> str | None:
        if key in self._cache:
            return self._cache[key]
        with self._store.read() as connection:
            return stored.cached_calls(connection, [key]).get(key)

    def asker(
        self, text_id: int | None, repeat: int = 0, judged: Mapping[str, Judgement] | None = None
    ) -> Asker:
        return calling_asker(partial(self.verdicts, text_id=text_id, repeat=repeat), judged)

    async def verdicts(
        self, classifier: Remote, text: str, text_id: int | None, repeat: int = 0
    ) -> list[Verdict]:
        """`repeat` asks the same question afresh, to see whether the answer is stable."""
        key = stored.call_key(classifier.version + "+" * repeat, text)
        if (encoded := self.cached(key)) is not None:
            self.reused += 1
        elif key in self._in_flight:
            encoded = await self._in_flight[key]
            self.reused += 1
        else:
            self._in_flight[key] = asyncio.ensure_future(self._call(classifier, text, text_id, key))
            try:
                encoded = await self._in_flight[key]
            finally:
                del self._in_flight[key]
        return stored.decode_call(encoded, classifier.name)

    async def _call(self, classifier: Remote, text: str, text_id: int | None, key: bytes) -> str:
        # Calls go alone until one gets a whole reply, to find a bad key or setting and the price.
        if classifier.name not in self._has_replied:
            async with self._first_call[classifier.name]:
                if classifier.name not in self._has_replied:
                    return await self._pay(classifier, text, text_id, key)
        return await self._pay(classifier, text, text_id, key)

    async def _pay(self, classifier: Remote, text: str, text_id: int | None, key: bytes) -> str:
        name, is_retry = classifier.name, False
        if problem := self.lasting_failure(classifier, is_final=False):
            raise StopRunError(problem)

        async def reserve(target: Target, call: Call) -> Reservation:
            nonlocal is_retry
            reservation = await self._reserve(name, classifier.most_cost(target, call), is_retry)
            is_retry = True
            return reservation

        try:
            called = await classifier.call(text, self._client, reserve)
        except WaitTooLongError as error:
            raise StopRunError(str(error)) from None
        self.spending.note_outcome(name, called.replied)
        if not all_failed(called.verdicts):
            self._works.add(classifier.version)
        elif called.replied or called.setup_fault:
            self._faults[classifier.version].append(called)
        encoded = stored.encode_call(called.verdicts)
        if called.replied:
            if not called.setup_fault:
                self._has_replied.add(name)
            self._replies.add([(key, (text_id, encoded))])
            await self._replies.save()
            self._cache[key] = encoded
        return encoded

    def lasting_failure(self, classifier: Remote, is_final: bool) -> str | None:
        """Say why a classifier is taken not to work at all, or return None.

        Once the work is over (`is_final`), it is enough that every call had a fault of setup.
        """
        faults = [] if classifier.version in self._works else self._faults[classifier.version]
        causes = [called.setup_fault for called in faults if called.setup_fault]
        all_setup = is_final and 0 < len(causes) == len(faults)
        if not (all_setup or len(causes) >= MOST_SETUP_FAULTS or len(faults) >= MOST_UNUSABLE):
            return None
        # A reply may repeat a prompt's words, and this sentence can reach a report.
        cause = causes[-1] if causes else "no reply had the form that it asks for"
        calls = say.count(len(faults), "call")
        return f"{say.name(classifier.name)} gave no usable answer in {calls}: {cause.rstrip('.')}"

    def _write(self, replies: list[tuple[bytes, tuple[int | None, str]]]) -> None:
        with self._store.write() as connection:
            stored.save_calls(connection, dict(replies))

    async def _reserve(self, name: str, estimate: float | None, is_retry: bool) -> Reservation:
        while self._reserved_calls and self.spending.may_exceed_cap(name, estimate):
            await self._settled.wait()
        self._client.raise_if_ended()
        reservation = self.spending.reserve(name, estimate, is_retry, self._wake_waiting)
        self._reserved_calls += 1
        return reservation

    def _wake_waiting(self) -> None:
        self._reserved_calls -= 1
        self._settled.set()
        self._settled.clear()


async def for_each(
    tasks: Iterable[T], work: Callable[[T], Awaitable[None]], concurrency: int
) -> str | None:
    """Work through `tasks`, and return the reason if a cap ended it early.

    A cap lets the calls in flight finish, since they are paid for. Any other error cancels them.
    """
    remaining = iter(tasks)
    reasons: list[str] = []

    async def worker() -> None:
        for task in remaining:
            try:
                await work(task)
            except StopRunError as stop:
                reasons.append(str(stop))
            if reasons:
                return

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(concurrency):
                group.create_task(worker())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return reasons[0] if reasons else None
