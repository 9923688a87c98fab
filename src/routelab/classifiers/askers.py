"""How the router gets judgements: from providers, from a cache or from the store."""

import asyncio
import weakref
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from threading import Lock
from typing import TYPE_CHECKING

from routelab.classifiers.base import Classifier, Judgement
from routelab.classifiers.remote import Remote, all_failed
from routelab.core.hashing import text_hash
from routelab.core.ledger import Reservation
from routelab.core.request import Request
from routelab.core.verdict import Outcome, Verdict
from routelab.providers.client import Client
from routelab.providers.targets import Target
from routelab.providers.wire import Call

if TYPE_CHECKING:
    from anyio.from_thread import BlockingPortal

Caller = Callable[[Remote, str], Awaitable[list[Verdict]]]
"""Gets a remote classifier's verdicts on a prepared text: from the network, or from a cache."""
Meter = Callable[[Remote, Target, Call], Awaitable[Reservation]]
"""Reserves the cost of one attempt at a classifier's call."""
Ask = Callable[[Classifier, Request], Awaitable[Judgement]]
Gather = Callable[[Ask, Sequence[Classifier], Request], Awaitable[list[Judgement]]]


async def in_turn(ask: Ask, classifiers: Sequence[Classifier], request: Request) -> list[Judgement]:
    return [await ask(classifier, request) for classifier in classifiers]


async def at_once(ask: Ask, classifiers: Sequence[Classifier], request: Request) -> list[Judgement]:
    return await asyncio.gather(*(ask(classifier, request) for classifier in classifiers))


@dataclass(frozen=True, slots=True)
class Asker:
    """The router's only source of judgements. The router never calls a provider itself."""

    ask: Ask
    """Gets one classifier's own judgement, with no gate, threshold or fallback."""
    gather: Gather = in_turn
    """How several remote classifiers are asked. `in_turn` needs no event loop."""
    meter: Meter | None = None
    """If set, calls are charged as they are made, and not by the cost in their verdicts."""

    async def ask_all(self, classifiers: Sequence[Classifier], request: Request) -> list[Judgement]:
        remote = sum(isinstance(classifier, Remote) for classifier in classifiers)
        return await (self.gather if remote > 1 else in_turn)(self.ask, classifiers, request)


def calling_asker(
    call: Caller, judged: Mapping[str, Judgement] | None = None, meter: Meter | None = None
) -> Asker:
    """Use `call` where a classifier needs one. `judged` holds known judgements, by name."""

    async def ask(classifier: Classifier, request: Request) -> Judgement:
        if judgement := (judged and judged.get(classifier.name)) or classifier.judge(request):
            return judgement
        assert isinstance(classifier, Remote)
        return classifier.conclude(await call(classifier, classifier.read(request)))

    return Asker(ask, at_once, meter)


async def never_call(classifier: Remote, _: str) -> list[Verdict]:
    return [
        classifier.verdict(axis, Outcome.DECLINED, rationale="it was not called")
        for axis in classifier.axes
    ]


def live_asker(client: Client, cache_size: int, meter: Meter | None = None) -> Asker:
    """Ask for a request that someone waits for: no retries, and recent answers kept in memory."""
    recent: OrderedDict[bytes, list[Verdict]] = OrderedDict()

    async def call(classifier: Remote, text: str) -> list[Verdict]:
        key = text_hash(f"{classifier.name}\0{classifier.version}\0{text}")
        if (cached := recent.get(key)) is not None:
            return [replace(verdict, latency_ms=0.0, cost_usd=0.0) for verdict in cached]
        reserve = partial(meter, classifier) if meter else None
        verdicts = (await classifier.call(text, client, reserve)).verdicts
        if cache_size and not all_failed(verdicts):
            recent[key] = [replace(verdict) for verdict in verdicts]
            if len(recent) > cache_size:
                recent.popitem(last=False)
        return verdicts

    return calling_asker(call, meter=meter)


def blocking_asker(client: Client, cache_size: int, meter: Meter | None = None) -> Asker:
    """Ask live for a synchronous caller. It never yields, so `core.sync.finish` can drive it."""
    live, loop = live_asker(client, cache_size, meter), _BackgroundLoop(client)

    async def ask(classifier: Classifier, request: Request) -> Judgement:
        return classifier.judge(request) or loop.portal().call(live.ask, classifier, request)

    async def gather(
        _: Ask, classifiers: Sequence[Classifier], request: Request
    ) -> list[Judgement]:
        return loop.portal().call(live.ask_all, classifiers, request)

    return Asker(ask, gather, meter)


class _BackgroundLoop:
    """An event loop on its own thread, started at first use, that keeps connections open."""

    def __init__(self, client: Client) -> None:
        self._client, self._starting = client, Lock()
        self._portal: BlockingPortal | None = None

    def portal(self) -> "BlockingPortal":
        from anyio.from_thread import start_blocking_portal

        with self._starting:
            if self._portal is None:
                stack = ExitStack()
                self._portal = stack.enter_context(start_blocking_portal())
                stack.enter_context(self._portal.wrap_async_context_manager(self._client))
                weakref.finalize(self, stack.close)
            return self._portal
