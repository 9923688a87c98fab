"""Classifiers that call for a score on every label: `llm` with `reply: scores`, and
`sequence_classifier`."""

import json
import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from routelab.classifiers.base import Classifier
from routelab.classifiers.remote import Remote
from routelab.classifiers.structured import UnusableReplyError, json_call, parse_json
from routelab.config.classifiers import LlmEntry, find_label
from routelab.config.judges import SequenceEntry
from routelab.config.loader import Config
from routelab.core.preparation import Preparation
from routelab.core.request import Request
from routelab.core.verdict import DEFAULT_AXIS, SET_AXES, Outcome, Verdict, encode_set
from routelab.providers.chat import answer_text
from routelab.providers.targets import Target
from routelab.providers.wire import Call, as_number, as_text, build_call, dig

DEFAULT_MAX_RESPONSE_BYTES = 2**20
DEFAULT_MAX_OUTPUT_TOKENS = 128
SUM_TOLERANCE = 0.02
_ROUNDING = 1e-9
_DEFAULT_INSTRUCTIONS = "Classify the user's message."


def current_text(prepare: Preparation, request: Request) -> str:
    """Under `turn: last`, a request with no words from the user is read by its other messages."""
    if (text := prepare.read(request)) or not prepare.last_turn or request.verbatim_text:
        return text
    return prepare(
        " ".join(filter(None, [request.system, *(message.text for message in request.messages)]))
    )


def top_verdict(
    classifier: Classifier, scores: dict[str, float], escape: str | None = None
) -> Verdict:
    """`scores` are in the declared order, so that the first declared wins a tie."""
    axis, top = classifier.axes[0], max(scores, key=scores.__getitem__)
    return classifier.verdict(
        axis,
        Outcome.ESCAPED if top == escape else Outcome.ANSWERED,
        value=encode_set([] if top == escape else [top]) if axis in SET_AXES else top,
        confidence=scores[top],
        probabilities=scores,
    )


class Scorer(Remote):
    def __init__(
        self, entry: LlmEntry | SequenceEntry, config: Config, escape: str | None = None
    ) -> None:
        super().__init__(entry, [entry.axis or DEFAULT_AXIS], config)
        self._labels = entry.config.labels
        self._escape = find_label(escape, self._labels) if escape else None
        rubric = {"kind": "choice", "labels": self._labels, "escape": self._escape}
        self.rubrics = {self.axes[0]: rubric}
        self._max_reply_bytes = entry.config.max_response_bytes or DEFAULT_MAX_RESPONSE_BYTES

    @abstractmethod
    def _scores(self, target: Target, reply: Any) -> tuple[Sequence[tuple[Any, Any]], str | None]:
        """The labels and scores as they were given, and the rationale."""

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"ties": list(self._labels)}

    def read(self, request: Request) -> str:
        return current_text(self.prepare, request)

    def parse(self, target: Target, reply: Any) -> list[Verdict]:
        try:
            pairs, rationale = self._scores(target, reply)
            verdict = top_verdict(self, self._distribution(pairs), self._escape)
        except UnusableReplyError as error:
            return [self.failure(self.axes[0], str(error))]
        verdict.rationale = rationale
        return [verdict]

    def _distribution(self, pairs: Sequence[tuple[Any, Any]]) -> dict[str, float]:
        given = {as_text(label): score for label, score in pairs}
        if len(given) < len(pairs) or given.keys() != self._labels.keys():
            raise UnusableReplyError("the reply must score each declared label once, and no other")
        scores = {}
        for label in self._labels:
            if (score := as_number(given[label], 0, 1)) is None:
                raise UnusableReplyError(f'the score of "{label}" is not a number from 0 to 1')
            scores[label] = score
        if abs((total := math.fsum(scores.values())) - 1) > SUM_TOLERANCE + _ROUNDING:
            raise UnusableReplyError(f"the scores add up to {total:.4g}, not 1")
        return scores


class ScoringLlm(Scorer):
    def __init__(self, entry: LlmEntry, config: Config) -> None:
        options = entry.config
        super().__init__(entry, config, options.escape)
        self._needs_rationale = options.rationale
        self.expected_output_tokens = options.max_output_tokens or DEFAULT_MAX_OUTPUT_TOKENS
        labels = self._in_order(options.labels)
        listed = (f"- {name}: {about}" if about else f"- {name}" for name, about in labels.items())
        scores = ", ".join(f"{json.dumps(name, ensure_ascii=False)}: <number>" for name in labels)
        rationale = ', "rationale": "<one short sentence>"' if options.rationale else ""
        self.prompt = "\n\n".join(
            [
                options.instructions or _DEFAULT_INSTRUCTIONS,
                "\n".join(["The labels are:", *listed]),
                "Give every label a score from 0 to 1, so that the scores add up to 1. Reply with "
                f'this JSON object alone, with no Markdown:\n{{"scores": {{{scores}}}{rationale}}}',
            ]
        )

    def build(self, target: Target, text: str) -> Call:
        extra, limit = {"temperature": 0} | self._extra_body, self.expected_output_tokens
        return json_call(target, self.prompt, [("user", text)], None, limit, extra, "max_tokens")

    def _scores(self, target: Target, reply: Any) -> tuple[Sequence[tuple[Any, Any]], str | None]:
        parsed = parse_json(answer_text(target, reply), may_be_fenced=False)
        if not isinstance(dig(parsed, "scores"), dict) or parsed.keys() - {"scores", "rationale"}:
            raise UnusableReplyError('the reply must hold "scores" and "rationale", and no more')
        rationale = (as_text(parsed.get("rationale")) or "").strip()
        if self._needs_rationale and not rationale:
            raise UnusableReplyError("the reply gives no rationale")
        return list(parsed["scores"].items()), rationale or None


class SequenceClassifier(Scorer):
    expected_output_tokens = 0

    def build(self, target: Target, text: str) -> Call:
        path = "" if target.provider.endpoint.endswith("/classify") else "/classify"
        return build_call(target, path, {"model": None, "inputs": text}, self._extra_body)

    def _scores(self, target: Target, reply: Any) -> tuple[Sequence[tuple[Any, Any]], str | None]:
        if not isinstance(reply, list) or not all(isinstance(entry, dict) for entry in reply):
            raise UnusableReplyError('the reply must be a flat list of {"label", "score"}')
        return [(entry.get("label"), entry.get("score")) for entry in reply], None
