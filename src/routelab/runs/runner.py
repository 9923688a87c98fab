"""One run: find what is missing, price it, ask for it and store it."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from importlib.metadata import version as package_version
from typing import Any

import httpx

from routelab.classifiers.base import Classifier
from routelab.classifiers.remote import Remote
from routelab.classifiers.stack import ClassifierStack
from routelab.core.errors import ConfigError, CredentialError, DataError
from routelab.core.progress import Progress
from routelab.core.verdict import MERGED, Verdict
from routelab.providers.client import Client, unusable_credentials
from routelab.providers.transport import HttpxTransport
from routelab.runs.calls import DEFAULT_CONCURRENCY, DEFAULT_RETRIES, PaidCalls, for_each
from routelab.runs.inputs import as_classified
from routelab.runs.spending import Spending
from routelab.store import runs as stored
from routelab.store.bulk import batches
from routelab.store.database import Store
from routelab.store.queries import Window

MAX_CONCURRENCY = 1000
_BATCH_ITEMS = 2000
_SECONDS_BETWEEN_SAVES = 1.0


@dataclass(frozen=True)
class RunOptions:
    classifiers: Sequence[str] = ()
    window: Window = field(default_factory=Window)
    limit: int | None = None
    sample: int | None = None
    as_routed: bool = False
    concurrency: int = DEFAULT_CONCURRENCY
    retries: int = DEFAULT_RETRIES
    max_cost: float | None = None
    max_calls: int | None = None
    dry_run: bool = False

    def __post_init__(self) -> None:
        if not 1 <= self.concurrency <= MAX_CONCURRENCY:
            raise DataError(f"--concurrency is {self.concurrency}. Give 1 to {MAX_CONCURRENCY}.")
        for name in ("limit", "sample", "retries"):
            if (getattr(self, name) or 0) < 0:
                raise DataError(f"--{name} is {getattr(self, name)}. Give 0 or more.")
        if self.as_routed and self.classifiers:
            raise DataError("--as-routed runs the whole config, so it takes no --classifier.")


@dataclass
class Tally:
    items: int = 0
    calls: int = 0
    reused: int = 0
    spent: float = 0.0
    unpriced_calls: int = 0
    planned_calls: int = 0
    estimate: float = 0.0
    unpriced: set[str] = field(default_factory=set)
    stopped: str | None = None
    outcomes: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    first_failures: dict[str, str] = field(default_factory=dict)

    @property
    def price(self) -> str:
        unknown = f"no price is known for {', '.join(sorted(self.unpriced))}"
        if self.unpriced and not self.estimate:
            return unknown
        return f"about ${self.estimate:.4g}" + (f"; {unknown}" if self.unpriced else "")


@dataclass(slots=True)
class _Task:
    item: stored.StoredItem
    missing: list[Classifier]
    """Those whose current version has no verdict on the item, or one that is worth a retry."""


class Run:
    def __init__(
        self, store: Store, stack: ClassifierStack, options: RunOptions, progress: Progress
    ) -> None:
        self._store, self._stack, self._options, self._progress = store, stack, options, progress
        if not stack.classifiers:
            raise ConfigError(f"{stack.config.path} has no classifiers to run.")
        # An escalation judge reads a reply, which a stored request does not have.
        everyone = [name for name, it in stack.classifiers.items() if it.type != "escalation_judge"]
        self._chosen = (
            stack.merged
            if options.as_routed
            else [stack.named(name) for name in options.classifiers or everyone]
        )
        self._remote = [it for it in self._chosen if isinstance(it, Remote)]
        self._spending = Spending(options.max_cost, options.max_calls)
        self._unsaved: list[tuple[int, Verdict]] = []
        self._saved_at = time.monotonic()
        self._run_id: int | None = None
        self.tally = Tally()

    async def execute(self, transport: httpx.AsyncBaseTransport | None = None) -> Tally:
        options, tally = self._options, self.tally
        async with Client(
            HttpxTransport(transport), retries=options.retries, patient=True
        ) as client:
            self._calls = PaidCalls(self._store, client, self._spending)
            item_ids = self._plan()
            if options.dry_run:
                tally.items = len(item_ids)
                return tally
            self._progress.start("Classifying", len(item_ids))
            try:
                work = self._route if options.as_routed else self._classify
                tally.stopped = await for_each(self._tasks(item_ids), work, options.concurrency)
            finally:
                self._save()
        tally.calls, tally.reused = self._spending.calls, self._calls.reused
        tally.spent, tally.unpriced_calls = self._spending.spent, self._spending.unpriced_calls
        return tally

    def _plan(self) -> list[int]:
        """The items that lack a verdict, with the price of the calls that they need."""
        options, tally = self._options, self.tally
        with self._store.read() as connection:
            ids = stored.runnable_items(connection, options.window)
        if options.sample is not None:
            ids = stored.in_random_order(ids)
        caps = [cap for cap in (options.limit, options.sample) if cap is not None]
        planned: list[int] = []
        priced: set[bytes] = set()
        calling: dict[str, Remote] = {}
        for task in self._tasks(ids.tolist()):
            if caps and len(planned) >= min(caps):
                break
            planned.append(task.item.id)
            for classifier, text, key in self._calls_for(task):
                if key not in priced and self._calls.cached(key) is None:
                    priced.add(key)
                    calling[classifier.name] = classifier
                    if (cost := classifier.estimate_cost(text)) is None:
                        tally.unpriced.add(classifier.name)
                    tally.estimate += cost or 0.0
        tally.planned_calls = len(priced)
        if priced and not options.dry_run:
            _check_keys(calling.values())
            self._progress.say(
                f"{'Up to ' if options.as_routed else ''}{len(priced):,} calls to make: {tally.price}."
            )
        return planned

    def _tasks(self, item_ids: list[int]) -> Iterator[_Task]:
        for batch in batches(item_ids, _BATCH_ITEMS):
            with self._store.read() as connection:
                held = stored.latest_verdicts(connection, batch)
                items = {
                    item.id: item
                    for item in as_classified(
                        self._stack.config, stored.load_items(connection, batch)
                    )
                }
            tasks = [_Task(items[id_], []) for id_ in batch if id_ in items]
            for task in tasks:
                task.missing = [
                    it
                    for it in self._chosen
                    if held.get((task.item.id, it.name)) != (it.version, False)
                ]
            self._calls.look_up(key for task in tasks for _, _, key in self._calls_for(task))
            for task in tasks:
                if self._is_wanted(task, held):
                    yield task

    def _is_wanted(self, task: _Task, held: dict[tuple[int, str], tuple[str, bool]]) -> bool:
        id_ = task.item.id
        retries = [it for it in task.missing if held.get((id_, it.name)) == (it.version, True)]
        for classifier, _, key in self._calls_for(_Task(task.item, list(retries))):
            if (reply := self._calls.cached(key)) is not None and stored.has_failure(reply):
                # It replied, uselessly. Asking again would pay twice for one question.
                retries.remove(classifier)
                task.missing.remove(classifier)
        if self._options.as_routed:
            return bool(retries) or held.get((id_, MERGED), ("",))[0] != self._stack.version
        return bool(task.missing)

    def _calls_for(self, task: _Task) -> Iterator[tuple[Remote, str, bytes]]:
        for classifier in self._remote:
            if classifier in task.missing and classifier.judge(task.item.request) is None:
                text = classifier.read(task.item.request)
                yield classifier, text, stored.call_key(classifier.version, text)

    async def _classify(self, task: _Task) -> None:
        asker = self._calls.asker(task.item.text_id)
        for classifier in task.missing:
            self._keep(task, (await asker.ask(classifier, task.item.request)).verdicts)
        await self._finish()

    async def _route(self, task: _Task) -> None:
        signals = await self._stack.merge(task.item.request, self._calls.asker(task.item.text_id))
        new = {classifier.name for classifier in task.missing}
        self._keep(task, [verdict for verdict in signals.verdicts if verdict.classifier in new])
        self._keep(task, self._stack.merged_verdicts(signals))
        await self._finish()

    def _keep(self, task: _Task, verdicts: list[Verdict]) -> None:
        for verdict in verdicts:
            verdict.sampled = self._options.sample is not None
            self._unsaved.append((task.item.id, verdict))
            self.tally.outcomes[verdict.classifier][verdict.outcome] += 1
            if verdict.outcome == "failed":
                self.tally.first_failures.setdefault(verdict.classifier, verdict.rationale or "")

    async def _finish(self) -> None:
        self.tally.items += 1
        self._progress.advance()
        if time.monotonic() - self._saved_at > _SECONDS_BETWEEN_SAVES:
            self._save()
            await asyncio.sleep(
                0
            )  # Work that needs no call would otherwise never see an interrupt.

    def _save(self) -> None:
        """Replies are stored as they arrive, so verdicts lost to a kill cost nothing to redo."""
        if self._unsaved:
            with self._store.write() as connection:
                if (run_id := self._run_id) is None:
                    run_id = stored.start_run(connection, self._details())
                    stored.save_definitions(connection, self._stack.definitions(self._chosen))
                stored.save_verdicts(connection, run_id, self._unsaved)
            self._run_id, self._unsaved = run_id, []
        self._saved_at = time.monotonic()

    def _details(self) -> dict[str, Any]:
        return {
            "routelab": package_version("routelab"),
            "config": self._stack.config.path.name,
            "options": asdict(self._options),
            "classifiers": {it.name: it.version for it in self._chosen},
        }


def _check_keys(classifiers: Iterable[Remote]) -> None:
    """A missing key should stop a run before any other classifier is paid for."""
    for classifier in classifiers:
        problems = [unusable_credentials(target) for target in classifier.targets]
        if all(problems):
            raise CredentialError(problems[0])
