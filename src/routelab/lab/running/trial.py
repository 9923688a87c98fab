"""Asking classifiers that are only being tried: cached and capped, but with no verdict stored."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

import httpx

from routelab.classifiers.base import Classifier
from routelab.classifiers.remote import Remote
from routelab.core.progress import Progress
from routelab.core.verdict import Verdict
from routelab.lab.running.calls import DEFAULT_CONCURRENCY, DEFAULT_RETRIES, PaidCalls, for_each
from routelab.lab.running.spending import Spending, StopRunError
from routelab.providers.client import Client
from routelab.providers.transport import HttpxTransport
from routelab.store.database import Store
from routelab.store.runs import StoredItem, call_key, has_failure


@dataclass(frozen=True)
class Allowance:
    max_cost: float | None = None
    max_calls: int | None = None
    concurrency: int = DEFAULT_CONCURRENCY
    transport: httpx.AsyncBaseTransport | None = None


@dataclass
class Trial:
    calls: PaidCalls
    concurrency: int
    progress: Progress
    stopped: str | None = None
    """The reason, once a cap has stopped a call."""

    async def ask(
        self, classifier: Classifier, items: Sequence[StoredItem], repeat: int = 0
    ) -> list[list[Verdict] | None]:
        """Return the verdicts on each item, or None where a cap stopped the call."""
        answers: list[list[Verdict] | None] = [None] * len(items)

        async def work(index: int) -> None:
            asker = self.calls.asker(items[index].text_id, repeat)
            try:
                answers[index] = (await asker.ask(classifier, items[index].request)).verdicts
            except StopRunError as stop:  # Later items may still be in the cache.
                self.stopped = str(stop)
            self.progress.advance()

        async with AsyncExitStack() as locks:
            if isinstance(classifier, Remote):
                version = classifier.version + "+" * repeat
                keys = [call_key(version, classifier.read(item.request)) for item in items]
                self.calls.look_up(keys)
                if any(self.calls.cached(key) is None for key in keys):
                    await locks.enter_async_context(
                        self.calls.exclusive([classifier], self.progress)
                    )
                    self.calls.look_up(keys)
            self.progress.start(f"Asking {classifier.name}", len(items))
            await for_each(range(len(items)), work, self.concurrency)
        return answers

    async def ask_text(self, model: Remote, text: str) -> Verdict:
        """Ask one question that quotes no stored item, or raise StopRunError if a cap forbids it.

        A usable reply is paid for once. After an unusable one, the question is asked afresh.
        """
        async with self.calls.exclusive([model], self.progress):
            repeat = 0
            while reply := self.calls.cached(call_key(model.version + "+" * repeat, text)):
                if not has_failure(reply):
                    break
                repeat += 1
            return (await self.calls.verdicts(model, text, None, repeat))[0]


@asynccontextmanager
async def trial(store: Store, allowance: Allowance, progress: Progress) -> AsyncIterator[Trial]:
    async with Client(
        HttpxTransport(allowance.transport), retries=DEFAULT_RETRIES, patient=True
    ) as client:
        calls = PaidCalls(store, client, Spending(allowance.max_cost, allowance.max_calls))
        yield Trial(calls, allowance.concurrency, progress)
