"""Where judgements come from. The merge and the ladder ask; they never call a provider themselves."""

import asyncio
import weakref
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial
from threading import Lock
from typing import TYPE_CHECKING

from routelab.classifiers.base import Classifier, Judgement
from routelab.classifiers.remote import Remote, all_failed
from routelab.core.hashing import text_hash
from routelab.core.ledger import Reservation
from routelab.core.request import Request
from routelab.core.verdict import Verdict
from routelab.providers.client import Client
from routelab.providers.targets import Target
from routelab.providers.wire import Call

if TYPE_CHECKING:
    from anyio.from_thread import BlockingPortal

Caller = Callable[[Remote, str], Awaitable[list[Verdict]]]
"""Gets a remote classifier's verdicts on a prepared text: from the network, or from a cache."""
Meter = Callable[[Remote, Target, Call], Awaitable[Reservation]]
"""Reserves the cost of one attempt at a classifier's call."""


class Asker:
    _judged: Mapping[str, Judgement] | None = None
    meter: Meter | None = None
    """If it is set, calls are charged as they are made, and not by the verdicts that they give."""

    def __init__(self, call: Caller, judged: Mapping[str, Judgement] | None = None) -> None:
        """`judged` holds, by name, what classifiers already said about the one request to come."""
        self._call, self._judged = call, judged

    async def ask(self, classifier: Classifier, request: Request) -> Judgement:
        """One classifier's own judgement, with no gate, threshold or fallback."""
        if self._judged and classifier.name in self._judged:
            return self._judged[classifier.name]
        return classifier.judge(request) or await self._ask_remote(classifier, request)

    async def ask_all(self, classifiers: Sequence[Classifier], request: Request) -> list[Judgement]:
        if sum(isinstance(it, Remote) for it in classifiers) < 2:
            return [await self.ask(it, request) for it in classifiers]
        return await asyncio.gather(*(self.ask(it, request) for it in classifiers))

    async def _ask_remote(self, classifier: Classifier, request: Request) -> Judgement:
        assert isinstance(classifier, Remote)
        return classifier.conclude(await self._call(classifier, classifier.read(request)))


class LiveAsker(Asker):
    """For a request that someone waits for: no retries, and recent answers kept in memory."""

    def __init__(self, client: Client, remembered: int, meter: Meter | None = None) -> None:
        super().__init__(self._call_live)
        self._client, self._remembered, self.meter = client, remembered, meter
        self._recent: OrderedDict[bytes, list[Verdict]] = OrderedDict()

    async def _call_live(self, classifier: Remote, text: str) -> list[Verdict]:
        key = text_hash(f"{classifier.name}\0{classifier.version}\0{text}")
        if (held := self._recent.get(key)) is not None:
            return [replace(it, latency_ms=0.0, cost_usd=0.0) for it in held]
        reserve = partial(self.meter, classifier) if self.meter else None
        verdicts = (await classifier.call(text, self._client, reserve)).verdicts
        if self._remembered and not all_failed(verdicts):
            self._recent[key] = [replace(it) for it in verdicts]
            if len(self._recent) > self._remembered:
                self._recent.popitem(last=False)
        return verdicts


class BlockingAsker(Asker):
    """For synchronous callers. It never yields to a loop, so `core.sync.finish` can drive it."""

    def __init__(self, client: Client, remembered: int, meter: Meter | None = None) -> None:
        self._client, self._live, self.meter = client, LiveAsker(client, remembered, meter), meter
        self._starting = Lock()

    @cached_property
    def _portal(self) -> "BlockingPortal":
        """A loop on a thread of its own, which keeps connections open between requests."""
        from anyio.from_thread import start_blocking_portal

        stack = ExitStack()
        portal = stack.enter_context(start_blocking_portal())
        stack.enter_context(portal.wrap_async_context_manager(self._client))
        weakref.finalize(self, stack.close)
        return portal

    async def ask_all(self, classifiers: Sequence[Classifier], request: Request) -> list[Judgement]:
        if sum(isinstance(it, Remote) for it in classifiers) < 2:
            return await super().ask_all(classifiers, request)
        return self._started().call(self._live.ask_all, classifiers, request)

    async def _ask_remote(self, classifier: Classifier, request: Request) -> Judgement:
        return self._started().call(self._live.ask, classifier, request)

    def _started(self) -> "BlockingPortal":
        with self._starting:
            return self._portal
