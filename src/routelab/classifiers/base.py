"""What every classifier type shares: identity, input, `match`, and the shape of an answer."""

import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from routelab.config.classifiers import Entry, Options
from routelab.core.hashing import version_hash
from routelab.core.matching import compile_matcher
from routelab.core.preparation import Preparation
from routelab.core.request import Request
from routelab.core.verdict import (
    REQUEST_KIND,
    SET_AXES,
    Outcome,
    Reason,
    Verdict,
    denial_of,
    encode_set,
    label_key,
)

if TYPE_CHECKING:
    from routelab.classifiers.corrector import Corrector


@dataclass(slots=True)
class Judgement:
    """One classifier's verdicts on one request, one for each of its axes."""

    verdicts: list[Verdict]
    decisive: bool = False
    """No later classifier is asked."""
    falls_back: bool = False
    """The classifier could not do its job, so its fallback takes over."""


class Classifier(ABC):
    fallback: str | None = None
    denials: frozenset[tuple[str, str]] = frozenset()
    """Pairs of axis and value that stand for "no", and so leave their axis as it was."""
    has_main_axis = False
    """A rule that names none of its several axes reads the first."""
    rubrics: Mapping[str, dict[str, Any]] = {}
    """By axis, the `kind` of question and its `labels` with their descriptions."""
    rewrites: Sequence[Any] = ()
    """The guardrails that edit messages before it reads them."""
    spellings: Mapping[str, Mapping[str, str]] = {}
    """Its config's, as in `Config.spellings`."""
    is_loaded = True
    """If false, its code was not imported, so it cannot judge and its version is unknown."""
    has_unknown_training = False
    """It was fitted on texts that nobody named, which may be the labelled ones."""

    def __init__(self, entry: Entry, axes: Iterable[str], prepare: Preparation) -> None:
        self.name = entry.name
        self.type: str = entry.type
        self.gated = entry.only_if_unset
        self.decisive = entry.config.decisive
        self.axes = tuple(axes)
        self.prepare = prepare
        self._options: Options = entry.config
        self.offers = entry.offers
        self.thresholds = entry.config.thresholds_on(self.axes)
        """Thresholds are not part of the version: they act on a verdict after it is given and stored."""
        self.corrections = entry.config.correction
        """Nor are corrections, which act just before the thresholds."""
        self._matchers = [
            compile_matcher(match.mode, match.pattern) for match in entry.config.match
        ]

    @abstractmethod
    def _settings(self) -> dict[str, Any]:
        """Return the settings of this type that change its answers. They are hashed as its version."""

    @abstractmethod
    def _judge_text(self, request: Request) -> Judgement | None: ...

    @cached_property
    def version(self) -> str:
        options = self._options
        patterns = [(match.mode, match.pattern) for match in options.match]
        match = [patterns, options.value, options.request_kind, options.where] if patterns else []
        preparation = self.prepare.to_json()
        if self.rewrites:
            preparation = preparation | {"rewrites": self.rewrites}
        return version_hash(self.type, self.axes, self._settings(), preparation, match)

    @cached_property
    def all_axes(self) -> tuple[str, ...]:
        """The axes on which it gives a verdict, the request kind included."""
        names_kind = self._matchers and self._options.request_kind
        return (*self.axes, REQUEST_KIND) if names_kind else self.axes

    def read(self, request: Request) -> str:
        """The text that this classifier is given."""
        return self.prepare.read(request)

    def judge(self, request: Request) -> Judgement | None:
        """Answer without any I/O, or return None where only a call can."""
        started = time.perf_counter()
        matched = self._matchers and self._matches(request)
        judgement = self._match_judgement() if matched else self._judge_text(request)
        return judgement and self._timed(judgement, time.perf_counter() - started)

    def judge_quickly(self, request: Request) -> Judgement | None:
        """Return what `judge` would, if that needs no neural encoder. Otherwise return None."""
        return None

    @property
    def bounds(self) -> dict[str, dict[str, Any]]:
        """By axis, the certified bound on its loss against a call, its error or its disagreement."""
        return {}

    def own_name(self, axis: str, label: str) -> str:
        """Its name for another classifier's label, which differs after a merge of labels."""
        return label

    def _timed(self, judgement: Judgement, seconds: float) -> Judgement:
        self.complete(judgement)
        latency_ms = round(seconds * 1000, 4)
        for verdict in judgement.verdicts:
            verdict.latency_ms, verdict.cost_usd = latency_ms, 0.0
        return judgement

    def answers_on(self, axis: str) -> dict[str, str]:
        """Every value that its verdicts can have, by key. Empty if its config does not say."""
        rubric = self.rubrics.get(axis, {})
        labels = [*(rubric.get("labels") or self.offers.get(axis) or ())]
        if rubric.get("kind") == "yes_no":
            labels += map(denial_of, labels[:])
        return {label_key(label): label for label in labels}

    @cached_property
    def correctors(self) -> "dict[str, Corrector]":
        from routelab.classifiers.corrector import Corrector  # Only its users pay for NumPy.

        return {
            axis: Corrector(written, self.answers_on(axis), self.rubrics.get(axis, {}))
            for axis, written in self.corrections.items()
        }

    def as_served(self, verdict: Verdict) -> Verdict:
        """The verdict as the merge and the rules see it: corrected, then held to its threshold."""
        if verdict.axis in self.corrections:
            verdict = self.correctors[verdict.axis](verdict)
        return self.under_threshold(verdict)

    def under_threshold(self, verdict: Verdict) -> Verdict:
        """The verdict as it stands once this classifier's threshold on its axis is applied."""
        threshold = self.thresholds.get(verdict.axis)
        if threshold is None or verdict.outcome in (Outcome.DECLINED, Outcome.FAILED):
            return verdict
        if verdict.model_version and threshold.model_version not in (None, verdict.model_version):
            why = f"its threshold was measured on {threshold.model_version}, not {verdict.model_version}"
        elif (verdict.threshold_score or 0.0) < threshold.at_least:
            why = f"below its threshold of {threshold.at_least:g}"
        else:
            return verdict
        return replace(verdict, outcome=Outcome.DECLINED, rationale=why)

    def complete(self, judgement: Judgement) -> None:
        """Record a decline on each axis that got no verdict, so that silence can be counted."""
        if len(judgement.verdicts) < len(self.all_axes):
            given = {verdict.axis for verdict in judgement.verdicts}
            judgement.verdicts += [
                self.verdict(axis, Outcome.DECLINED) for axis in self.all_axes if axis not in given
            ]

    def verdict(self, axis: str, outcome: Outcome, **fields: Any) -> Verdict:
        return Verdict(axis, self.name, self.type, self.version, outcome, **fields)

    def declined(self, **fields: Any) -> Judgement:
        """Decline on every axis."""
        return Judgement([self.verdict(axis, Outcome.DECLINED, **fields) for axis in self.axes])

    def _nothing_to_read(self) -> Judgement:
        judgement = self.declined(rationale="no text", reason_code=Reason.NO_TEXT)
        return replace(judgement, falls_back=True)

    def recognises_kind(self, request: Request, kinds: Collection[str]) -> bool:
        """Tell whether its `match` gives this request one of these request kinds."""
        return self._options.request_kind in kinds and self._matches(request)

    def _matches(self, request: Request) -> bool:
        where = self._options.where or ["system"]
        # A signature is sought in the prompt as the client sent it, not behind a guardrail's.
        sent, texts = request.as_sent or request, []
        if "system" in where or "all" in where:
            texts.append(sent.system)
            if not (self.prepare.reader.verbatim or request.from_arbiter):
                texts += sent.developer_prompts
        if "messages" in where or "all" in where:
            texts += [text for message in request.messages for text in message.texts]
        if "input" in where:
            texts.append(self.read(request))
        return any(matches(text) for matches in self._matchers for text in texts)

    def _match_judgement(self) -> Judgement:
        options = self._options
        found = {}
        if options.value is not None:
            axis = self.axes[0]
            found[axis] = encode_set([options.value]) if axis in SET_AXES else options.value
        if options.request_kind is not None:
            found[REQUEST_KIND] = options.request_kind
        why = {"rationale": "match", "reason_code": Reason.MATCH}
        verdicts = [
            self.verdict(axis, Outcome.ANSWERED, value=value, confidence=1.0, **why)
            for axis, value in found.items()
        ]
        return Judgement(verdicts, decisive=options.decisive)


def preparation_of(options: Options, default: int | None) -> Preparation:
    cap = default if options.max_input_chars is None else options.max_input_chars
    blocks = tuple(block.as_pair() for block in options.strip)
    return Preparation(None if cap is None or cap < 0 else cap, blocks, options.turn == "last")
