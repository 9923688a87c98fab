"""A config's classifiers in their order: gates, fallbacks, decisive hits and the merge."""

import os
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Self

import httpx

from routelab.classifiers.base import Classifier, Judgement
from routelab.classifiers.decisions import Decisions
from routelab.classifiers.heuristic import Heuristic
from routelab.classifiers.llm import Llm
from routelab.classifiers.local import Local
from routelab.classifiers.remote import Remote
from routelab.config.loader import Config, load_config
from routelab.core.request import Request
from routelab.core.signals import Signals
from routelab.core.sync import run_sync
from routelab.core.verdict import Verdict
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

    def classify(self, request: str | Mapping[str, Any]) -> Signals:
        """Classify a text or a chat request body as a gateway would: no retries, no cache."""
        read = (
            Request.from_text(request) if isinstance(request, str) else Request.from_body(request)
        )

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
        return classifier.conclude(await call(classifier, classifier.prepare(request.text)))
    return judgement
