"""`heuristic` and `capability_detector`: keywords, and facts about a request's shape."""

from typing import Any

from routelab.classifiers.base import Classifier, Judgement, preparation_of
from routelab.config.classifiers import HeuristicEntry
from routelab.config.loader import Config
from routelab.core.matching import has_word
from routelab.core.request import Request
from routelab.core.verdict import SET_AXES, Outcome, encode_set


class Heuristic(Classifier):
    def __init__(self, entry: HeuristicEntry, _config: Config) -> None:
        options = entry.config
        only_names_a_kind = not (options.groups or options.detect or options.value)
        axes = [] if only_names_a_kind else [entry.own_axis]
        super().__init__(entry, axes, preparation_of(options, default=None))
        self.substrings, self._words = _lowered(options.substrings), _lowered(options.whole_words)
        self._groups = [
            (value, self.substrings.get(value, ()), self._words.get(value, ()))
            for value in options.groups
        ]
        self._detect = options.detect
        self._long_context_tokens = options.long_context_tokens or 0

    def _settings(self) -> dict[str, Any]:
        settings = {
            "keywords": self.substrings,
            "detect": self._detect,
            "long": self._long_context_tokens,
        }
        return settings | {"words": self._words} if self._words else settings

    def _judge_text(self, request: Request) -> Judgement:
        text = self.read(request).lower() if self._groups else ""
        hits = {}
        for value, substrings, words in self._groups:
            found = [word for word in substrings if word in text]
            if words:
                found += [word for word in words if word not in found and has_word(text, word)]
            if found:
                hits[value] = found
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
        # Arbiter does not look inside tool results.
        verbatim = self.prepare.reader.verbatim or request.from_arbiter
        if fact == "long_context":
            tokens = request.extent.tokens if verbatim else request.estimated_tokens
            return tokens >= self._long_context_tokens
        if fact == "attachment":
            return request.extent.attachment if verbatim else request.has_attachment
        # `vision` is accepted as in Arbiter, but no shape proves it.
        return fact == "tool_use" and request.has_tools


def _lowered(groups: dict[str, list[str]]) -> dict[str, list[str]]:
    return {value: [word.lower() for word in words] for value, words in groups.items()}
