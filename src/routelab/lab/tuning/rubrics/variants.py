"""Versions of one classifier that differ in their rubric, and their answers on labelled items."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

import numpy as np

from routelab.classifiers.remote import Remote
from routelab.classifiers.stack import ClassifierStack
from routelab.classifiers.types import build_classifier
from routelab.config.classifiers import DecisionsOptions, LlmOptions
from routelab.config.document import Place
from routelab.config.editing import Verbatim, set_value
from routelab.config.fields import as_written
from routelab.config.loader import parse_config
from routelab.core.errors import ConfigError, DataError, suggest
from routelab.core.verdict import NOTHING_FITS, Outcome, Verdict, label_key
from routelab.evaluation.design import Flags
from routelab.evaluation.intervals import Paired, paired
from routelab.lab.evidence.vocabulary import Vocabulary
from routelab.lab.running.trial import Trial
from routelab.lab.tuning.patches import without_threshold, written_at
from routelab.lab.tuning.rubrics.splits import Part

_CHUNK = 40
_CLEARLY_LOSING = 0.01
_FEWEST_FOR_AN_OUTAGE = 5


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
    failures: list[str] = field(default_factory=list)
    """Why each call failed that did. Such a call counts as wrong."""
    stopped_early: bool = False


class Rubric:
    """Where one classifier's rubric for one axis stands in a config, and how to vary it."""

    def __init__(self, stack: ClassifierStack, name: str, axis: str) -> None:
        self._stack, self.config, self.name, self.axis = stack, stack.config, name, axis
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
        self.has_threshold = bool(classifier.thresholds)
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
            written = description if isinstance(description, str) else str(description or "")
            descriptions[spelled[label_key(str(label))]] = written
        text = self._described(base, descriptions)
        if "instructions" in change:
            text = set_value(text, (*self._question, "instructions"), change["instructions"])
        return self._built(name, text, descriptions)

    def reversed(self) -> Variant:
        """With its options, the escape among them, in the opposite of the order that is sent."""
        sent = self.current.classifier.rubrics[self.axis]
        labels = {Verbatim(it): Verbatim(sent["labels"][it]) for it in reversed(sent["labels"])}
        text = set_value(self.current.text, (*self._question, "labels"), labels)
        if (escape := sent.get("escape")) and escape not in self._labels:
            text = set_value(text, (*self._question, "escape"), escape)
        text = set_value(text, (*self._place, "option_order"), "declared")
        return self._built("options reversed", text, self.current.descriptions)

    def _described(self, base: Variant, descriptions: dict[str, str]) -> str:
        """One description at a time, so that comments and variables in the others stay."""
        text, place = base.text, (*self._question, self._key)
        written = written_at(text, self.config, place)
        changed = {it: said for it, said in descriptions.items() if said != base.descriptions[it]}
        if changed and written == list(descriptions):
            listed = [{it: said} for it, said in descriptions.items()]
            bare = set_value(text, place, [])
            if all(bare.count(it) == text.count(it) for it in ("#", "${")):
                return set_value(text, place, listed if self.is_ordered else descriptions)
        for label, description in changed.items():
            inside, value = _where_described(written, label, description)
            text = set_value(text, (*place, *inside), value)
        return text

    def _built(self, name: str, text: str, descriptions: dict[str, str]) -> Variant:
        text = without_threshold(text, self._stack, self.name)
        config = parse_config(text, self.config.path)
        classifier = build_classifier(config.settings.classifiers[int(self._place[1])], config)
        assert isinstance(classifier, Remote)
        return Variant(name, text, classifier, descriptions)


def _where_described(written: Any, label: str, description: str) -> tuple[Place, Any]:
    """The place inside a rubric, in any of its forms, and what to put there."""
    if isinstance(written, dict):
        return (label,), description
    for index, entry in enumerate(written):
        if not isinstance(entry, dict):
            if as_written(entry) == label:
                return (index,), {"name": label, "description": description}
        elif "name" in entry and entry.keys() <= {"name", "description"}:
            if as_written(entry["name"]) == label:
                return (index, "description"), description
        elif label in entry:
            return (index, label), description
    raise ConfigError(f'The label "{label}" is written in a way that cannot be edited in place.')


class Scorer:
    def __init__(
        self, trial: Trial, rubric: Rubric, parts: Mapping[str, Part], vocabulary: Vocabulary
    ) -> None:
        self.trial, self.rubric, self.vocabulary = trial, rubric, vocabulary
        self.parts = {name: it.as_classified(rubric.config) for name, it in parts.items()}

    async def ask(
        self, variant: Variant, part: str, upto: int | None = None, repeat: int = 0
    ) -> bool:
        """Get its answers on a part's first rows. False if a cap or an outage stood in the way."""
        answers = variant.answers.setdefault(part + "+" * repeat, [])
        wanted = self.parts[part].items[len(answers) : upto]
        replies = await self.trial.ask(variant.classifier, wanted, repeat)
        given = [
            next(it for it in said if it.axis == self.rubric.axis)
            for said in takewhile(bool, replies)
            if said
        ]
        if len(given) >= _FEWEST_FOR_AN_OUTAGE and all(it.unreached for it in given):
            # Counted as wrong, these would hand the win to whichever rubric is asked next.
            self.trial.stopped = f"{len(given)} calls of {self.rubric.name} in a row got no reply"
            variant.failures.append(given[0].rationale or "")
            return False
        answers += map(self._code, given)
        variant.costs += [it.cost_usd for it in given]
        variant.failures += [it.rationale or "" for it in given if it.outcome is Outcome.FAILED]
        return len(given) == len(wanted)

    def _code(self, verdict: Verdict) -> int:
        code = self.vocabulary.find(verdict.value) if verdict.value is not None else 0
        if code is None and verdict.outcome is Outcome.ESCAPED:
            nothing_fits = map(self.vocabulary.find, NOTHING_FITS)
            code = next(filter(None, nothing_fits), None)
        return code or 0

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
