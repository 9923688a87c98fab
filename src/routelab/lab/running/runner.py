"""One run: find what is missing, price it, ask for it and store it."""

import asyncio
import time
from collections.abc import Iterable, Iterator
from contextlib import AsyncExitStack, ExitStack
from dataclasses import asdict
from importlib.metadata import version as package_version
from typing import TYPE_CHECKING, Any

from routelab.classifiers.askers import Asker
from routelab.classifiers.base import Judgement
from routelab.classifiers.local import Local, predict_here
from routelab.classifiers.python import PythonClassifier
from routelab.classifiers.python_answers import BadAnswerError
from routelab.classifiers.remote import Remote, all_failed
from routelab.classifiers.stack import ClassifierStack
from routelab.core import lazy
from routelab.core import wording as say
from routelab.core.errors import ConfigError
from routelab.core.progress import Progress
from routelab.core.request import Request
from routelab.core.verdict import MERGED, Outcome, Verdict
from routelab.lab.running.calls import PaidCalls, for_each
from routelab.lab.running.options import RunOptions, Tally
from routelab.lab.running.plan import Planner, Task, applied_thresholds, choose_classifiers
from routelab.lab.running.saving import Saver
from routelab.lab.running.spending import Spending
from routelab.providers.client import Client
from routelab.providers.transport import HttpxTransport
from routelab.store import queries
from routelab.store import runs as stored
from routelab.store.bulk import batches
from routelab.store.database import Store

if TYPE_CHECKING:
    from routelab.lab.running.cluster import Cluster

__all__ = ["Run", "RunOptions", "Tally"]

_LOCAL_BATCH_PER_THREAD = 2000
_LARGEST_LOCAL_BATCH = 50_000
_ITEMS_BETWEEN_PAUSES = 250
_SECONDS_BETWEEN_SAVES = 1.0


class Run:
    def __init__(
        self,
        store: Store,
        stack: ClassifierStack,
        options: RunOptions,
        progress: Progress,
        spending: Spending | None = None,
    ) -> None:
        """`spending` takes the place of the caps in `options`, for runs that share theirs."""
        self._store, self._stack, self._options, self._progress = store, stack, options, progress
        self._chosen = choose_classifiers(stack, options)
        self._local = [classifier for classifier in self._chosen if isinstance(classifier, Local)]
        # Behind a gate, a function is asked only about the requests that get there.
        self._functions = [
            classifier
            for classifier in self._chosen
            if isinstance(classifier, PythonClassifier)
            and not (options.as_routed and classifier.gated)
        ]
        self._has_answered: set[str] = set()
        """The versions of the functions that are known to work."""
        self._sampled = self._sampled_classifiers()
        self._spending = spending or Spending(options.max_cost, options.max_calls)
        self._cluster: Cluster | None = None
        self._local_judgements: dict[int, dict[str, Judgement]] = {}
        self._verdicts = Saver(self._write)
        self._saved_at = time.monotonic()
        self._run_id: int | None = None
        self.tally = Tally(is_upper_bound=options.as_routed)

    async def execute(self, transport: "lazy.AsyncBaseTransport | None" = None) -> Tally:
        spending, tally = self._spending, self.tally
        calls, estimated = spending.calls, spending.estimated_calls
        spent, unpriced = spending.spent, spending.unpriced_calls
        client = Client(HttpxTransport(transport), retries=self._options.retries, patient=True)
        self._calls = PaidCalls(self._store, client, spending)
        remote = [classifier for classifier in self._chosen if isinstance(classifier, Remote)]
        async with client, AsyncExitStack() as locks:
            if remote and not self._options.dry_run and self._store.exists():
                await locks.enter_async_context(self._calls.exclusive(remote, self._progress))
            await self._plan_and_work()
        self._raise_if_any_cannot_work(remote)
        tally.calls, tally.reused = spending.calls - calls, self._calls.reused
        tally.spent = spending.spent - spent
        tally.unpriced_calls = spending.unpriced_calls - unpriced
        tally.estimated_calls = spending.estimated_calls - estimated
        return tally

    async def _plan_and_work(self) -> None:
        options, tally = self._options, self.tally
        planner = Planner(self._store, self._stack, self._chosen, options, self._calls)
        item_ids = await planner.plan(tally)
        if options.dry_run:
            tally.items = len(item_ids)
            return
        planner.check_keys()
        if calls := tally.planned_calls:
            bound = "Up to " if options.as_routed else ""
            self._progress.say(f"{bound}{calls:,} calls to make: {tally.price}.")
        with ExitStack() as cleanup:
            if options.scheduler is not None and self._local and item_ids:
                from routelab.lab.running.cluster import connect

                self._cluster = cleanup.enter_context(connect(options.scheduler))
            cleanup.callback(self._verdicts.save_now)
            self._progress.start("Classifying", len(item_ids))
            tally.stopped = await self._work_through(planner.tasks(item_ids))

    def _raise_if_any_cannot_work(self, classifiers: Iterable[Remote]) -> None:
        for classifier in classifiers:
            if problem := self._calls.lasting_failure(classifier, is_final=True):
                # A failure may quote a prompt, so it is shown here and kept out of the error.
                if first := self.tally.first_failures.get(classifier.name):
                    self._progress.say(f"The first failure: {first}")
                raise ConfigError(f"{problem}.")

    def _sampled_classifiers(self) -> set[str]:
        """Name those that see a random sample. One behind a gate or a decisive match does not."""
        if self._options.sample is None:
            return set()
        if not self._options.as_routed:
            return {classifier.name for classifier in self._chosen}
        names = {MERGED}
        for classifier in self._stack.merged:
            if not classifier.gated:
                names.add(classifier.name)
            if classifier.decisive:
                break
        return names

    async def _work_through(self, tasks: Iterator[Task]) -> str | None:
        work = self._route if self._options.as_routed else self._classify
        if not (self._local or self._functions):
            return await for_each(tasks, work, self._options.concurrency)
        # Models and calls take turns, or a model's time would count as the calls' latency.
        size = _LOCAL_BATCH_PER_THREAD * (self._cluster.threads if self._cluster else 1)
        for batch in batches(tasks, min(size, _LARGEST_LOCAL_BATCH)):
            await self._predict_locally(batch)
            if stopped := await for_each(batch, work, self._options.concurrency):
                return stopped
        return None

    async def _predict_locally(self, tasks: list[Task]) -> None:
        self._local_judgements = {task.item.id: {} for task in tasks}
        batched: list[Local | PythonClassifier] = [*self._local, *self._functions]
        for classifier in batched:
            items = [
                task.item for task in tasks if self._options.as_routed or classifier in task.missing
            ]
            for part in batches(items, len(tasks) if self._cluster else _ITEMS_BETWEEN_PAUSES):
                requests = [item.request for item in part]
                if isinstance(classifier, PythonClassifier):
                    judgements = self._call_function(classifier, requests)
                    await asyncio.sleep(0)
                elif self._cluster:
                    spread = self._cluster.predict
                    judgements = await asyncio.to_thread(classifier.judge_all, requests, spread)
                else:
                    judgements = classifier.judge_all(requests, predict_here)
                    await asyncio.sleep(0)
                for item, judgement in zip(part, judgements, strict=True):
                    self._local_judgements[item.id][classifier.name] = judgement

    def _call_function(
        self, classifier: PythonClassifier, requests: list[Request]
    ) -> list[Judgement]:
        """Stop, before anything is stored, if a function that has never answered fails on all."""
        judgements = classifier.judge_all(requests)
        asked = [
            verdict
            for judgement in judgements
            for verdict in judgement.verdicts
            if verdict.reason_code is None and verdict.axis in classifier.axes
        ]
        if asked and classifier.version not in self._has_answered:
            with self._store.read() as connection:
                is_new = classifier.version not in set(queries.classifiers(connection)["version"])
            if is_new and all_failed(asked):
                # A failure may quote a prompt, and this sentence can reach a report.
                error = classifier.last_error
                cause = str(error) if isinstance(error, BadAnswerError) else asked[-1].rationale
                if error and not isinstance(error, BadAnswerError):
                    self._progress.say(f"The last failure: {cause}")
                    cause = f"it raised {type(error).__name__}"
                raise ConfigError(
                    f"{say.name(classifier.name)} failed on every text: {cause}. It is called with "
                    "a list of texts, and must return a list with one answer for each."
                ) from error
            self._has_answered.add(classifier.version)
        return judgements

    def _asker(self, task: Task) -> Asker:
        return self._calls.asker(task.item.text_id, judged=self._local_judgements.get(task.item.id))

    async def _classify(self, task: Task) -> None:
        asker = self._asker(task)
        for classifier in task.missing:
            self._keep(task, (await asker.ask(classifier, task.item.request)).verdicts)
        await self._finish()

    async def _route(self, task: Task) -> None:
        signals = await self._stack.merge(task.item.request, self._asker(task))
        missing = {classifier.name for classifier in task.missing}
        new = [verdict for verdict in signals.verdicts if verdict.classifier in missing]
        # A failure that a gate now hides is not retried, and so changes nothing.
        if new or not task.is_retry:
            self._keep(task, [*new, *self._stack.merged_verdicts(signals)])
        await self._finish()

    def _keep(self, task: Task, verdicts: Iterable[Verdict]) -> None:
        for verdict in verdicts:
            verdict.sampled = verdict.classifier in self._sampled
            self._verdicts.add([(task.item.id, verdict)])
            self.tally.outcomes[verdict.classifier][verdict.outcome] += 1
            if verdict.outcome is Outcome.FAILED:
                self.tally.first_failures.setdefault(verdict.classifier, verdict.rationale or "")

    async def _finish(self) -> None:
        self.tally.items += 1
        self._progress.advance()
        if time.monotonic() - self._saved_at > _SECONDS_BETWEEN_SAVES:
            self._saved_at = time.monotonic()
            # Without this await, work that needs no call would never see an interrupt.
            await self._verdicts.save()

    def _write(self, verdicts: list[tuple[int, Verdict]]) -> None:
        """Replies are stored as they arrive, so verdicts lost to a kill cost nothing to redo."""
        with self._store.write() as connection:
            if (run_id := self._run_id) is None:
                run_id = stored.start_run(connection, self._details())
                stored.save_definitions(connection, self._stack.definitions(self._chosen))
            stored.save_verdicts(connection, run_id, verdicts)
        self._run_id = run_id

    def _details(self) -> dict[str, Any]:
        return {
            "routelab": package_version("routelab"),
            "config": self._stack.config.path.name,
            "reader": self._stack.config.settings.reader.to_json(),
            "options": asdict(self._options),
            "classifiers": {classifier.name: classifier.version for classifier in self._chosen},
            "thresholds": applied_thresholds(self._chosen),
        }
