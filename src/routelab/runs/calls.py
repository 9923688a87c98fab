"""Paid calls: each is made once, stored as it returns, and counted against the cap."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial
from typing import TypeVar

from routelab.classifiers.askers import Asker
from routelab.classifiers.base import Judgement
from routelab.classifiers.remote import Called, Remote
from routelab.core.verdict import Verdict
from routelab.providers.client import Client, WaitTooLongError
from routelab.runs.spending import Spending, StopRunError
from routelab.store import runs as stored
from routelab.store.database import Store

T = TypeVar("T")

DEFAULT_CONCURRENCY = 8
DEFAULT_RETRIES = 4


class PaidCalls:
    def __init__(self, store: Store, client: Client, spending: Spending) -> None:
        self._store = store
        self._client = client
        self.spending = spending
        self.reused = 0
        self._known: dict[bytes, str | None] = {}
        self._in_flight: dict[bytes, asyncio.Future[str]] = {}
        self._first_call: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._tried: set[str] = set()
        self._unsaved: dict[bytes, tuple[int, str]] = {}
        self._paying = 0
        self._settled = asyncio.Event()

    def look_up(self, keys: Iterable[bytes]) -> None:
        """Read many cached replies in one query, ahead of the calls that will ask for them."""
        wanted: dict[bytes, str | None] = dict.fromkeys(keys)
        with self._store.read() as connection:
            self._known = wanted | stored.cached_calls(connection, wanted)

    def cached(self, key: bytes) -> str | None:
        if key in self._known:
            return self._known[key]
        with self._store.read() as connection:
            return stored.cached_calls(connection, [key]).get(key)

    def asker(
        self, text_id: int, repeat: int = 0, judged: Mapping[str, Judgement] | None = None
    ) -> Asker:
        return Asker(partial(self.verdicts, text_id=text_id, repeat=repeat), judged)

    async def verdicts(
        self, classifier: Remote, text: str, text_id: int, repeat: int = 0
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

    async def _call(self, classifier: Remote, text: str, text_id: int, key: bytes) -> str:
        # The first call goes alone: it finds a bad key, and may be the only word on the price.
        if classifier.name not in self._tried:
            async with self._first_call[classifier.name]:
                if classifier.name not in self._tried:
                    encoded = await self._pay(classifier, text, text_id, key)
                    self._tried.add(classifier.name)
                    return encoded
        return await self._pay(classifier, text, text_id, key)

    async def _pay(self, classifier: Remote, text: str, text_id: int, key: bytes) -> str:
        try:
            called = await self._within_caps(classifier, text)
        except WaitTooLongError as error:
            raise StopRunError(str(error)) from None
        encoded = stored.encode_call(called.verdicts)
        if called.replied:
            self._unsaved[key] = (text_id, encoded)
            try:
                await asyncio.sleep(0)  # Replies that arrive together share one transaction.
            finally:
                self._save()
            self._known[key] = encoded
        return encoded

    def _save(self) -> None:
        if self._unsaved:
            with self._store.write() as connection:
                stored.save_calls(connection, self._unsaved)
            self._unsaved = {}

    async def _within_caps(self, classifier: Remote, text: str) -> Called:
        name, estimate = classifier.name, classifier.estimate_cost(text)
        while self._paying and self.spending.is_tight(name, estimate):
            await self._settled.wait()
        self._client.raise_if_ended()
        reserved = self.spending.reserve(name, estimate)
        self._paying += 1
        cost, replied = None, False
        try:
            called = await classifier.call(text, self._client)
            cost, replied = called.verdicts[0].cost_usd, called.replied
            return called
        finally:
            self.spending.settle(name, reserved, cost, replied, estimate)
            self._paying -= 1
            self._settled.set()
            self._settled.clear()


async def for_each(
    things: Iterable[T], work: Callable[[T], Awaitable[None]], concurrency: int
) -> str | None:
    """Work through `things`, and return the reason if a cap ended it early.

    A cap lets the calls in flight finish, since they are paid for. Any other error cancels them.
    """
    remaining = iter(things)
    reasons: list[str] = []

    async def worker() -> None:
        for thing in remaining:
            try:
                await work(thing)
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
