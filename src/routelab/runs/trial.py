"""Asking classifiers that are only being tried: cached and capped, but with no verdict stored."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

import httpx

from routelab.classifiers.base import Classifier
from routelab.classifiers.remote import Remote
from routelab.core.progress import Progress
from routelab.core.verdict import Verdict
from routelab.providers.client import Client
from routelab.providers.transport import HttpxTransport
from routelab.runs.calls import DEFAULT_CONCURRENCY, DEFAULT_RETRIES, PaidCalls, for_each
from routelab.runs.spending import Spending, StopRunError
from routelab.store.database import Store
from routelab.store.runs import StoredItem, call_key


@dataclass(frozen=True)
class Allowance:
    max_cost: float | None = None
    max_calls: int | None = None
    concurrency: int = DEFAULT_CONCURRENCY
    transport: httpx.AsyncBaseTransport | None = None


@dataclass
class Trial:
    calls: PaidCalls
    client: Client
    concurrency: int
    progress: Progress
    stopped: str | None = None
    """Why a call was not made, once one was not."""

    async def ask(
        self, classifier: Classifier, items: Sequence[StoredItem], repeat: int = 0
    ) -> list[list[Verdict] | None]:
        """The verdicts on each item, or None where a cap stood in the way."""
        answers: list[list[Verdict] | None] = [None] * len(items)

        async def work(index: int) -> None:
            asker = self.calls.asker(items[index].text_id, repeat)
            try:
                answers[index] = (await asker.ask(classifier, items[index].request)).verdicts
            except StopRunError as stop:  # Later items may still be in the cache.
                self.stopped = str(stop)
            self.progress.advance()

        if isinstance(classifier, Remote) and not repeat:
            self.calls.look_up(
                call_key(classifier.version, classifier.read(it.request)) for it in items
            )
        self.progress.start(f"Asking {classifier.name}", len(items))
        await for_each(range(len(items)), work, self.concurrency)
        return answers


@asynccontextmanager
async def trial(store: Store, allowance: Allowance, progress: Progress) -> AsyncIterator[Trial]:
    async with Client(
        HttpxTransport(allowance.transport), retries=DEFAULT_RETRIES, patient=True
    ) as client:
        calls = PaidCalls(store, client, Spending(allowance.max_cost, allowance.max_calls))
        yield Trial(calls, client, allowance.concurrency, progress)
