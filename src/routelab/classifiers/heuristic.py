"""`heuristic` and `capability_detector`: keywords, and facts about a request's shape."""

from typing import Any

from routelab.classifiers.base import Classifier, Judgement, preparation_of
from routelab.config.classifiers import HeuristicEntry
from routelab.config.loader import Config
from routelab.core.request import Request
from routelab.core.verdict import SET_AXES, Outcome, encode_set


class Heuristic(Classifier):
    def __init__(self, entry: HeuristicEntry, _config: Config) -> None:
        options = entry.config
        only_names_a_kind = not (options.groups or options.detect or options.value)
        axes = [] if only_names_a_kind else [entry.own_axis]
        super().__init__(entry, axes, preparation_of(options, default=None))
        self._groups = {
            value: [word.lower() for word in words] for value, words in options.groups.items()
        }
        self._detect = options.detect
        self._long_context_tokens = options.long_context_tokens or 0

    def _settings(self) -> dict[str, Any]:
        return {"keywords": self._groups, "detect": self._detect, "long": self._long_context_tokens}

    def _judge_text(self, request: Request) -> Judgement:
        text = self.read(request).lower()
        hits = {
            value: found
            for value, words in self._groups.items()
            if (found := [word for word in words if word in text])
        }
        proven = [fact for fact in self._detect if self._proves(fact, request)]
        if not self.axes:
            return Judgement([])
        axis = self.axes[0]
        if not hits and not proven and axis not in SET_AXES:
            return Judgement([self.verdict(axis, Outcome.DECLINED, rationale="no keyword")])

        # Of equal groups max() keeps the first, which is the first declared.
        best = max(hits, key=lambda value: len(hits[value]), default="")
        confidence = 1.0 if proven else len(hits[best]) / (len(hits[best]) + 1) if hits else None
        if axis in SET_AXES:
            value = encode_set([*hits, *proven])
            evidence = [*proven, *(word for found in hits.values() for word in found)]
        else:
            value, evidence = best, hits[best]
        rationale = f"found: {', '.join(evidence)}" if evidence else "no keyword"
        fields = {"value": value, "confidence": confidence, "rationale": rationale}
        return Judgement([self.verdict(axis, Outcome.ANSWERED, **fields)])

    def _proves(self, fact: str, request: Request) -> bool:
        if fact == "long_context":
            return request.estimated_tokens >= self._long_context_tokens
        # `vision` is accepted as in Arbiter, but no shape proves it.
        return {"tool_use": request.has_tools, "attachment": request.has_attachment}.get(
            fact, False
        )
