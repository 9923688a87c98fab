"""A config's classifiers in their order: gates, thresholds, fallbacks, decisive hits and the merge."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

from routelab.classifiers.askers import Asker
from routelab.classifiers.base import Classifier, Judgement
from routelab.classifiers.types import build_classifier
from routelab.config.loader import Config, load_config
from routelab.core.errors import ConfigError, suggest
from routelab.core.hashing import version_hash
from routelab.core.locations import ConfigSource
from routelab.core.request import Request
from routelab.core.signals import Signals
from routelab.core.verdict import MERGED, Outcome, Verdict, encode_set


class ClassifierStack:
    """The classifiers of one config."""

    def __init__(self, config: Config) -> None:
        self.config = config
        entries, automatic = config.settings.classifiers, config.settings.routing.automatic
        self.classifiers = {entry.name: build_classifier(entry, config) for entry in entries}
        in_ai_mode = automatic is not None and automatic.mode == "ai"
        self.merged = [
            self.classifiers[entry.name]
            for entry in entries
            if entry.serves and (in_ai_mode or not entry.only_in_ai_mode)
        ]
        """Those that the merge asks. The others wait for a rule or a router that names them."""
        reached = list(self.merged)
        for classifier in reached:
            if classifier.fallback and self.classifiers[classifier.fallback] not in reached:
                reached.append(self.classifiers[classifier.fallback])
        self.fallbacks_only = reached[len(self.merged) :]
        """Those that the merge asks only when another fails."""

    @classmethod
    def from_config(cls, source: ConfigSource) -> Self:
        return cls(load_config(source))

    def named(self, name: str) -> Classifier:
        if name not in self.classifiers:
            hint = suggest(name, self.classifiers, "classifiers")
            raise ConfigError(f'{self.config.path} has no classifier "{name}". {hint}')
        return self.classifiers[name]

    @cached_property
    def version(self) -> str:
        """A hash of all that changes the merged answer."""
        return version_hash(
            [
                (
                    classifier.version,
                    classifier.gated,
                    classifier.fallback,
                    repr(classifier.thresholds),
                    *(
                        (axis, correction.id, correction.model_version)
                        for axis, correction in classifier.corrections.items()
                    ),
                )
                for classifier in (*self.merged, *self.fallbacks_only)
            ]
        )

    def definitions(
        self, chosen: Iterable[Classifier]
    ) -> dict[tuple[str, str, str], dict[str, Any]]:
        """What a store should remember about classifiers, by name, type and version."""
        return {
            (classifier.name, classifier.type, classifier.version): {
                "rubrics": classifier.rubrics,
                "preparation": classifier.prepare.record(),
                "gated": classifier.gated,
                "fallback": classifier.fallback,
                "bounds": classifier.bounds,
                "unknown_training": classifier.has_unknown_training,
            }
            for classifier in chosen
        }

    async def merge(
        self, request: Request, asker: Asker, signals: Signals | None = None
    ) -> Signals:
        """`signals` may already hold what the caller provided, which no classifier replaces."""
        signals = signals or Signals()
        provided = set(signals.winners)
        # A fallback also runs in its own place, and must not be paid for twice.
        judged: dict[str, Judgement] = {}
        for first in self.merged:
            if first.gated and all(signals.is_set(axis) for axis in first.axes):
                continue
            if provided and provided.issuperset(first.all_axes):
                continue
            classifier = first
            while True:
                if (judgement := judged.get(classifier.name)) is None:
                    judgement = judged[classifier.name] = await asker.ask(classifier, request)
                    for verdict in _record(signals, classifier, judgement):
                        if (verdict.axis, verdict.value) not in classifier.denials:
                            signals.add(verdict)
                if not judgement.falls_back or classifier.fallback is None:
                    break
                classifier = self.classifiers[classifier.fallback]
            if judged[first.name].decisive:
                break
        return signals

    async def consult(
        self, names: Sequence[str], request: Request, asker: Asker, signals: Signals
    ) -> None:
        """Ask, all at once, those of `names` that were not asked yet. They fill no axis."""
        waiting = [self.classifiers[name] for name in names if name not in signals.standing]
        judgements = await asker.ask_all(waiting, request)
        for classifier, judgement in zip(waiting, judgements, strict=True):
            _record(signals, classifier, judgement)

    def merged_verdicts(self, signals: Signals) -> list[Verdict]:
        """The answer of the whole config on each axis, at the time and cost of all it asked."""
        asked = {verdict.classifier: verdict for verdict in signals.verdicts}.values()
        costs = signals.costs
        merged = []
        for axis in dict.fromkeys(
            axis for classifier in self.merged for axis in classifier.all_axes
        ):
            verdict = Verdict(axis, MERGED, MERGED, self.version, Outcome.DECLINED)
            if axis in signals.members:
                verdict.outcome, verdict.value = Outcome.ANSWERED, encode_set(signals.members[axis])
            elif winner := signals.winners.get(axis):
                verdict = replace(
                    winner, classifier=MERGED, type=MERGED, version=self.version, probabilities=None
                )
                verdict.rationale, verdict.reason_code = f"from {winner.classifier}", None
            verdict.latency_ms = sum(given.latency_ms or 0.0 for given in asked)
            verdict.cost_usd = None if None in costs else sum(filter(None, costs), 0.0)
            merged.append(verdict)
        return merged


def _record(signals: Signals, classifier: Classifier, judgement: Judgement) -> list[Verdict]:
    signals.verdicts += judgement.verdicts
    standing = judgement.verdicts
    if classifier.thresholds or classifier.corrections:
        standing = [classifier.as_served(verdict) for verdict in standing]
    signals.standing[classifier.name] = standing
    return standing
