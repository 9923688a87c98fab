"""Versions of one classifier that differ in their rubric, and their answers on labelled items."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from routelab.analysis.vocabulary import Vocabulary
from routelab.classifiers.remote import Remote
from routelab.classifiers.stack import ClassifierStack
from routelab.classifiers.types import build_classifier
from routelab.config.classifiers import DecisionsOptions, LlmOptions
from routelab.config.document import Place
from routelab.config.editing import set_value
from routelab.config.loader import parse_config
from routelab.core.errors import ConfigError, DataError, suggest
from routelab.core.verdict import Outcome, label_key
from routelab.evaluation.design import Flags
from routelab.evaluation.intervals import Paired, paired
from routelab.runs.inputs import as_classified
from routelab.runs.trial import Trial
from routelab.tuning.splits import Part

_CHUNK = 40
_CLEARLY_LOSING = 0.01


@dataclass(eq=False)
class Variant:
    name: str
    text: str
    """The whole config, with this rubric in it."""
    classifier: Remote
    descriptions: dict[str, str]
    answers: dict[str, list[int]] = field(default_factory=dict)
    """By part, for as many of its first rows as were asked."""
    costs: list[float | None] = field(default_factory=list)
    stopped_early: bool = False


class Rubric:
    """Where one classifier's rubric for one axis stands in a config, and how to vary it."""

    def __init__(self, stack: ClassifierStack, name: str, axis: str) -> None:
        self.config, self.name, self.axis = stack.config, name, axis
        classifier = stack.named(name)
        self._place: Place = (*self.config.place_of(name), "config")
        options = self.config.settings.classifiers[int(self._place[1])].config
        self._question: Place = self._place
        self._key, self._labels = "labels", {}
        if isinstance(options, LlmOptions) and axis in classifier.axes:
            self._labels = options.labels
        elif isinstance(options, DecisionsOptions):
            for key, question in options.questions.items():
                if question.axis == axis and question.type != "noul":
                    self._question, self._key = (
                        (*self._place, "questions", key),
                        "labels" if question.labels else "levels",
                    )
                    self._labels = question.labels or question.levels
        if not self._labels or not isinstance(classifier, Remote):
            raise ConfigError(
                f"{name} has no labels or levels to describe on {axis}. Name an llm or a "
                f"decisions classifier, and its --axis."
            )
        self.is_ordered = self._key == "levels"
        self._has_threshold = bool(classifier.thresholds)
        self.current = Variant("current", self.config.text, classifier, dict(self._labels))

    def vary(self, name: str, change: Mapping[str, Any], base: Variant | None = None) -> Variant:
        """`change` may give `labels`, a map of some labels to new descriptions, and `instructions`."""
        base = base or self.current
        given = change.get("labels", {}) if isinstance(change, Mapping) else None
        if not isinstance(given, Mapping) or change.keys() - {"labels", "instructions"}:
            raise DataError(
                f'The variant "{name}" must be a map with "labels" (label: description), "instructions" or both.'
            )
        descriptions, spelled = dict(base.descriptions), {label_key(it): it for it in self._labels}
        for label, description in given.items():
            if label_key(str(label)) not in spelled:
                raise DataError(
                    f'The variant "{name}" describes "{label}". {suggest(str(label), self._labels, "labels")}'
                )
            descriptions[spelled[label_key(str(label))]] = str(description or "")
        text = self._described(base, descriptions)
        if "instructions" in change:
            text = set_value(text, (*self._question, "instructions"), change["instructions"])
        return self._built(name, text, descriptions)

    def reversed(self) -> Variant:
        text = set_value(
            self.current.text,
            (*self._question, "labels"),
            dict(reversed(self.current.classifier.rubrics[self.axis]["labels"].items()))
            if self._key == "labels"
            else self._labels,
        )
        if (
            escape := self.current.classifier.rubrics[self.axis].get("escape")
        ) and escape not in self._labels:
            text = set_value(text, (*self._question, "escape"), escape)
        return self._built(
            "options reversed",
            set_value(text, (*self._place, "option_order"), "declared"),
            self.current.descriptions,
        )

    def _described(self, base: Variant, descriptions: dict[str, str]) -> str:
        written: Any = parse_config(base.text, self.config.path).document.value
        for step in (*self._question, self._key):
            written = written[step]
        text, changed = (
            base.text,
            [it for it in descriptions if descriptions[it] != base.descriptions[it]],
        )
        if isinstance(written, dict):  # One value at a time, so that comments between them stay.
            for label in changed:
                text = set_value(text, (*self._question, self._key, label), descriptions[label])
        elif changed:
            listed = [{"name": label, "description": it} for label, it in descriptions.items()]
            text = set_value(
                text, (*self._question, self._key), listed if self.is_ordered else descriptions
            )
        return text

    def _built(self, name: str, text: str, descriptions: dict[str, str]) -> Variant:
        if self._has_threshold:  # It was measured on the old rubric.
            text = set_value(text, (*self._place, "threshold"), None)
        config = parse_config(text, self.config.path)
        classifier = build_classifier(config.settings.classifiers[int(self._place[1])], config)
        assert isinstance(classifier, Remote)
        return Variant(name, text, classifier, descriptions)


class Scorer:
    def __init__(
        self, trial: Trial, rubric: Rubric, parts: Mapping[str, Part], vocabulary: Vocabulary
    ) -> None:
        self.trial, self.rubric, self.parts, self.vocabulary = trial, rubric, parts, vocabulary

    async def ask(
        self, variant: Variant, part: str, upto: int | None = None, repeat: int = 0
    ) -> bool:
        """Get its answers on a part's first rows. False if a cap stood in the way."""
        answers = variant.answers.setdefault(part + "+" * repeat, [])
        wanted = self.parts[part].items[len(answers) : upto]
        read = {it.id: it for it in as_classified(self.rubric.config, wanted)}
        for said in await self.trial.ask(
            variant.classifier, [read.get(it.id, it) for it in wanted], repeat
        ):
            if said is None:
                return False
            verdict = next(it for it in said if it.axis == self.rubric.axis)
            code = self.vocabulary.find(verdict.value) if verdict.value is not None else 0
            if code is None and verdict.outcome is Outcome.ESCAPED:
                code = next(
                    filter(None, map(self.vocabulary.find, ("none", "other", "unmatched"))), None
                )
            answers.append(code or 0)
            variant.costs.append(verdict.cost_usd)
        return True

    def right(self, variant: Variant, part: str, upto: int | None = None) -> Flags:
        answers = np.array(variant.answers.get(part, [])[:upto], dtype=np.int64)
        return self.vocabulary.is_right(answers, self.parts[part].truth[: len(answers)])

    def compare(self, variant: Variant, other: Variant, part: str) -> Paired:
        """On the rows that both were asked about."""
        n = min(len(it.answers.get(part, ())) for it in (variant, other))
        return paired(
            self.right(variant, part, n),
            self.right(other, part, n),
            self.parts[part].design.take(np.arange(n)),
        )

    async def race(self, variants: Sequence[Variant], against: Variant) -> bool:
        """Ask about the development rows a chunk at a time, dropping any that is clearly worse."""
        for upto in range(_CHUNK, len(self.parts["development"].items) + _CHUNK, _CHUNK):
            for variant in [against, *(it for it in variants if not it.stopped_early)]:
                if not await self.ask(variant, "development", upto):
                    return False
                test = self.compare(variant, against, "development")
                losing = test.difference.value < 0 and test.p_value < _CLEARLY_LOSING
                variant.stopped_early = losing and upto < len(self.parts["development"].items)
        return True
