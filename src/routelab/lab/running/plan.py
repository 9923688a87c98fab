"""Which stored items still lack a verdict, and what the calls for them would cost."""

import asyncio
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from routelab.classifiers.base import Classifier
from routelab.classifiers.local import Local
from routelab.classifiers.remote import Remote
from routelab.classifiers.stack import ClassifierStack
from routelab.core.errors import ConfigError, CredentialError
from routelab.core.verdict import MERGED
from routelab.lab.running.calls import PaidCalls
from routelab.lab.running.inputs import as_classified
from routelab.lab.running.options import RunOptions, Tally
from routelab.lab.running.stale import drop_stale
from routelab.providers.client import unusable_credentials
from routelab.store import runs as stored
from routelab.store.bulk import batches
from routelab.store.database import Store

_BATCH_ITEMS = 2000


@dataclass(slots=True)
class Task:
    item: stored.StoredItem
    missing: list[Classifier]
    """The classifiers whose current version has no verdict on the item, or a failed one."""
    is_retry: bool = False
    """Every missing verdict was asked for before, and got no reply."""


def choose_classifiers(stack: ClassifierStack, options: RunOptions) -> list[Classifier]:
    if not stack.classifiers:
        raise ConfigError(f"{stack.config.path} has no classifiers to run.")
    if options.as_routed:
        return [*stack.merged, *stack.fallbacks_only]
    # An escalation judge reads a reply, which a stored request does not have.
    runnable = [
        name
        for name, classifier in stack.classifiers.items()
        if classifier.type != "escalation_judge"
    ]
    return [stack.named(name) for name in options.classifiers or runnable]


def applied_thresholds(chosen: Iterable[Classifier]) -> dict[str, dict[str, list[Any]]]:
    """Return the config's thresholds of local models, which change verdicts but not versions."""
    return {
        classifier.name: {
            axis: [threshold.at_least, threshold.model_version]
            for axis, threshold in classifier.thresholds.items()
        }
        for classifier in chosen
        if isinstance(classifier, Local)
    }


class Planner:
    def __init__(
        self,
        store: Store,
        stack: ClassifierStack,
        chosen: Sequence[Classifier],
        options: RunOptions,
        calls: PaidCalls,
    ) -> None:
        self._store, self._stack, self._chosen = store, stack, chosen
        self._options, self._calls = options, calls
        self._has_remote = any(isinstance(classifier, Remote) for classifier in chosen)
        self._priced: set[bytes] = set()
        self._to_call: dict[str, Remote] = {}
        self._outdated: set[tuple[int, str]] = set()

    async def plan(self, tally: Tally) -> list[int]:
        """Return the ids of the items to classify, in order, and add their price to `tally`."""
        options = self._options
        with self._store.read() as connection:
            found = stored.runnable_items(connection, options.window)
            thresholds = applied_thresholds(self._chosen)
            self._outdated = stored.under_other_thresholds(connection, thresholds)
        ids = (found if options.sample is None else stored.in_random_order(found)).tolist()
        most = min(cap for cap in (options.limit, options.sample, len(ids)) if cap is not None)
        # Retries go last, so that items which always fail cannot keep a run from the others.
        planned: list[int] = []
        retries: list[int] = []
        for candidates in (ids, retries):
            for batch in batches(candidates, _BATCH_ITEMS):
                if len(planned) >= most:
                    break
                await asyncio.sleep(0)  # An interrupt is seen only at an await.
                if not (self._has_remote or options.dry_run or most < len(ids)):
                    planned += self._unjudged(batch)[0]  # Nothing to price, so no text is read.
                    continue
                for task in self._tasks(batch):
                    if task.is_retry and candidates is ids:
                        retries.append(task.item.id)
                    elif len(planned) < most:
                        planned.append(task.item.id)
                        self._price(task, tally)
        tally.planned_calls = len(self._priced)
        return planned

    def check_keys(self) -> None:
        """A missing key should stop a run before any other classifier is paid for."""
        for classifier in self._to_call.values():
            problems = [unusable_credentials(target) for target in classifier.targets]
            if all(problems):
                raise CredentialError(problems[0])

    def tasks(self, item_ids: Iterable[int]) -> Iterator[Task]:
        for batch in batches(item_ids, _BATCH_ITEMS):
            yield from self._tasks(batch)

    def _unjudged(self, batch: list[int]) -> tuple[list[int], stored.LatestVerdicts]:
        names = (
            None if self._options.as_routed else [classifier.name for classifier in self._chosen]
        )
        with self._store.read() as connection:
            latest = stored.latest_verdicts(connection, batch, names, self._outdated)
            drop_stale(connection, self._stack.config, self._chosen, batch, latest)
        if self._options.as_routed:
            ids = [
                id_
                for id_ in batch
                if not self._is_merged(id_, latest) or self._failed(id_, latest)
            ]
        else:
            ids = [id_ for id_ in batch if self._missing(id_, latest)]
        return ids, latest

    def _missing(self, id_: int, latest: stored.LatestVerdicts) -> list[Classifier]:
        return [one for one in self._chosen if latest.get((id_, one.name)) != (one.version, False)]

    def _is_merged(self, id_: int, latest: stored.LatestVerdicts) -> bool:
        return latest.get((id_, MERGED), ("",))[0] == self._stack.version

    def _failed(self, id_: int, latest: stored.LatestVerdicts) -> list[Classifier]:
        return [
            classifier
            for classifier in self._chosen
            if latest.get((id_, classifier.name)) == (classifier.version, True)
        ]

    def _tasks(self, batch: list[int]) -> list[Task]:
        unjudged, latest = self._unjudged(batch)
        with self._store.read() as connection:
            loaded = as_classified(self._stack.config, stored.load_items(connection, unjudged))
            items = {item.id: item for item in loaded}
        tasks = [Task(items[id_], self._missing(id_, latest)) for id_ in unjudged if id_ in items]
        if not self._has_remote:
            return tasks
        self._calls.look_up(
            key for task in tasks for _, _, key in _calls_for(task.item, task.missing)
        )
        return [task for task in tasks if self._needs_work(task, latest)]

    def _needs_work(self, task: Task, latest: stored.LatestVerdicts) -> bool:
        retries = self._failed(task.item.id, latest)
        for classifier, _, key in _calls_for(task.item, list(retries)):
            if (reply := self._calls.cached(key)) is not None and stored.has_failure(reply):
                # Its reply was unusable. Asking again would pay twice for one question.
                retries.remove(classifier)
                task.missing.remove(classifier)
        if self._options.as_routed:
            task.is_retry = self._is_merged(task.item.id, latest)
        else:
            task.is_retry = len(retries) == len(task.missing)
        return bool(retries) or not task.is_retry

    def _price(self, task: Task, tally: Tally) -> None:
        for classifier, text, key in _calls_for(task.item, task.missing):
            if key not in self._priced and self._calls.cached(key) is None:
                self._priced.add(key)
                self._to_call[classifier.name] = classifier
                if (cost := classifier.estimate_cost(text)) is None:
                    tally.unpriced.add(classifier.name)
                tally.estimate += cost or 0.0


def _calls_for(
    item: stored.StoredItem, classifiers: Iterable[Classifier]
) -> Iterator[tuple[Remote, str, bytes]]:
    for classifier in classifiers:
        if isinstance(classifier, Remote) and classifier.judge(item.request) is None:
            text = classifier.read(item.request)
            yield classifier, text, stored.call_key(classifier.version, text)
