"""A config's classifiers in their order: gates, fallbacks, decisive hits and the merge."""

import os
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import httpx

from routelab.classifiers.base import Classifier, Judgement
from routelab.classifiers.decisions import Decisions
from routelab.classifiers.heuristic import Heuristic
from routelab.classifiers.llm import Llm
from routelab.classifiers.local import Local
from routelab.classifiers.remote import Remote
from routelab.config.loader import Config, load_config
from routelab.core.errors import ConfigError, suggest
from routelab.core.hashing import version_hash
from routelab.core.request import Request
from routelab.core.signals import Signals
from routelab.core.sync import run_sync
from routelab.core.verdict import MERGED, Outcome, Verdict, encode_set
from routelab.providers.client import Client

TYPES: dict[str, Callable[[Any, Config], Classifier]] = {
    "heuristic": Heuristic,
    "capability_detector": Heuristic,
    "llm": Llm,
    "decisions": Decisions,
    "local": Local,
}

Caller = Callable[[Remote, str], Awaitable[list[Verdict]]]
"""Gets a remote classifier's verdicts on a prepared text: from the network, or from a cache."""


class ClassifierStack:
    """The classifiers of one config."""

    def __init__(self, config: Config, transport: httpx.AsyncBaseTransport | None = None) -> None:
        self.config = config
        self.classifiers = {
            entry.name: TYPES[entry.type](entry, config) for entry in config.settings.classifiers
        }
        self._transport = transport

    @classmethod
    def from_config(
        cls, path: str | os.PathLike[str], *, transport: httpx.AsyncBaseTransport | None = None
    ) -> Self:
        return cls(load_config(path), transport)

    def named(self, name: str) -> Classifier:
        if name not in self.classifiers:
            hint = suggest(name, self.classifiers, "classifiers")
            raise ConfigError(f'{self.config.path} has no classifier "{name}". {hint}')
        return self.classifiers[name]

    @cached_property
    def version(self) -> str:
        """A hash of all that changes the merged answer."""
        return version_hash(
            [(it.version, it.gated, it.fallback) for it in self.classifiers.values()]
        )

    def definitions(
        self, chosen: Iterable[Classifier]
    ) -> dict[tuple[str, str, str], dict[str, Any]]:
        """What a store should remember about classifiers, by name, type and version."""
        return {
            (it.name, it.type, it.version): {
                "rubrics": it.rubrics,
                "preparation": it.prepare.to_json(),
                "gated": it.gated,
                "fallback": it.fallback,
            }
            for it in chosen
        }

    def merged_verdicts(self, signals: Signals) -> list[Verdict]:
        """The answer of the whole config on each axis, at the time and cost of all it asked."""
        asked = {verdict.classifier: verdict for verdict in signals.verdicts}.values()
        costs = [verdict.cost_usd for verdict in asked]
        merged = []
        for axis in dict.fromkeys(axis for it in self.classifiers.values() for axis in it.all_axes):
            verdict = Verdict(axis, MERGED, MERGED, self.version, Outcome.DECLINED)
            if axis in signals.members:
                verdict.outcome, verdict.value = Outcome.ANSWERED, encode_set(signals.members[axis])
            elif winner := signals.winners.get(axis):
                verdict = replace(winner, classifier=MERGED, type=MERGED, version=self.version)
                verdict.rationale = f"from {winner.classifier}"
            verdict.latency_ms = sum(it.latency_ms or 0.0 for it in asked)
            verdict.cost_usd = None if None in costs else sum(filter(None, costs), 0.0)
            merged.append(verdict)
        return merged

    def classify(self, request: str | Mapping[str, Any]) -> Signals:
        """Classify a text or a chat request body as a gateway would: no retries, no cache."""
        read = Request.from_text(request) if isinstance(request, str) else Request(request)

        async def classify_live() -> Signals:
            async with Client(transport=self._transport) as client:

                async def call(classifier: Remote, text: str) -> list[Verdict]:
                    return (await classifier.call(text, client)).verdicts

                return await self.merge(read, call)

        return run_sync(classify_live)

    async def merge(self, request: Request, call: Caller) -> Signals:
        signals = Signals()
        # A fallback also runs in its own place, and must not be paid for twice.
        judged: dict[str, Judgement] = {}
        for first in self.classifiers.values():
            if first.gated and all(signals.is_set(axis) for axis in first.axes):
                continue
            classifier = first
            while True:
                if (judgement := judged.get(classifier.name)) is None:
                    judgement = judged[classifier.name] = await ask(classifier, request, call)
                    signals.verdicts += judgement.verdicts
                for verdict in judgement.verdicts:
                    if (verdict.axis, verdict.value) not in classifier.denials:
                        signals.add(verdict)
                if not judgement.falls_back or classifier.fallback is None:
                    break
                classifier = self.classifiers[classifier.fallback]
            if judged[first.name].decisive:
                break
        return signals


async def ask(classifier: Classifier, request: Request, call: Caller) -> Judgement:
    """One classifier's own judgement, with no gate and no fallback."""
    judgement = classifier.judge(request)
    if judgement is None:
        assert isinstance(classifier, Remote)
        return classifier.conclude(await call(classifier, classifier.read(request)))
    return judgement
