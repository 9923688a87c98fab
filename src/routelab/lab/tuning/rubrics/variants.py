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
from routelab.config.editing import Verbatim, set_value, value_at
from routelab.config.fields import as_written
from routelab.config.loader import parse_config
from routelab.core import wording as say
from routelab.core.errors import ConfigError, DataError, suggest
from routelab.core.interface import option
from routelab.core.verdict import NOTHING_FITS, Outcome, Verdict, label_key
from routelab.evaluation.design import Flags
from routelab.evaluation.intervals import Paired, paired
from routelab.lab.evidence.vocabulary import Vocabulary
from routelab.lab.running.trial import Trial
from routelab.lab.tuning.patches import entry_of, without_threshold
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
    """By split, its answers on as many of the first requests as it was asked about."""
    costs: list[float | None] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    """The reason for each failed call. Such a call counts as wrong."""
    stopped_early: bool = False


@dataclass(frozen=True, eq=False)
class Rubric:
    """One classifier's rubric for one axis, and ways to vary it."""

    stack: ClassifierStack
    name: str
    axis: str
    question: Place
    """Where the config has the map that holds its labels or levels, and its instructions."""
    is_ordered: bool
    current: Variant

    def vary(self, name: str, change: Mapping[str, Any], base: Variant | None = None) -> Variant:
        """`change` may give `labels`, a map of some labels to new descriptions, and `instructions`."""
        base = base or self.current
        given = change.get("labels", {}) if isinstance(change, Mapping) else None
        if not isinstance(given, Mapping) or change.keys() - {"labels", "instructions"}:
            raise DataError(
                f'The variant "{name}" must be a map with "labels" (label: description), "instructions" or both.'
            )
        descriptions = dict(base.descriptions)
        spelled = {label_key(label): label for label in descriptions}
        for label, description in given.items():
            if (key := label_key(str(label))) not in spelled:
                hint = suggest(str(label), descriptions, "labels")
                raise DataError(f'The variant "{name}" describes "{label}". {hint}')
            is_text = isinstance(description, str)  # `str` would undo a Verbatim.
            descriptions[spelled[key]] = description if is_text else str(description or "")
        text = self._described(base, descriptions)
        if "instructions" in change:
            text = set_value(text, (*self.question, "instructions"), change["instructions"])
        return self._built(name, text, descriptions)

    def reversed(self) -> Variant:
        """Build a variant that lists the options, the escape among them, in the opposite order."""
        sent = self.current.classifier.rubrics[self.axis]
        labels = {
            Verbatim(label): Verbatim(sent["labels"][label]) for label in reversed(sent["labels"])
        }
        text = set_value(self.current.text, (*self.question, "labels"), labels)
        if (escape := sent.get("escape")) and escape not in self.current.descriptions:
            text = set_value(text, (*self.question, "escape"), escape)
        text = set_value(
            text, (*self.stack.config.place_of(self.name), "config", "option_order"), "declared"
        )
        return self._built("options reversed", text, self.current.descriptions)

    def _described(self, base: Variant, descriptions: dict[str, str]) -> str:
        """Write one description at a time, so that comments and variables in the others stay."""
        text, place = base.text, (*self.question, "levels" if self.is_ordered else "labels")
        written = value_at(text, place)
        changed = {
            label: new for label, new in descriptions.items() if new != base.descriptions[label]
        }
        if changed and written == list(descriptions):
            listed = [{label: new} for label, new in descriptions.items()]
            bare = set_value(text, place, [])
            if all(bare.count(mark) == text.count(mark) for mark in ("#", "${")):
                return set_value(text, place, listed if self.is_ordered else descriptions)
        for label, description in changed.items():
            inside, value = _where_described(written, label, description)
            text = set_value(text, (*place, *inside), value)
        return text

    def _built(self, name: str, text: str, descriptions: dict[str, str]) -> Variant:
        text = without_threshold(text, self.stack, self.name)
        config = parse_config(text, self.stack.config.path)
        classifier = build_classifier(entry_of(config, self.name), config)
        assert isinstance(classifier, Remote)
        return Variant(name, text, classifier, descriptions)


def find_rubric(stack: ClassifierStack, name: str, axis: str) -> Rubric:
    classifier, options = stack.named(name), entry_of(stack.config, name).config
    inside: Place = ()
    labels, is_ordered = {}, False
    if isinstance(options, LlmOptions) and axis in classifier.axes:
        labels = options.labels
    elif isinstance(options, DecisionsOptions):
        for key, question in options.questions.items():
            if question.axis == axis and question.type != "noul":
                inside, is_ordered = ("questions", key), not question.labels
                labels = question.labels or question.levels
    if not labels or not isinstance(classifier, Remote):
        raise ConfigError(
            f"{say.name(name)} has no labels or levels to describe on {say.name(axis)}. Name an "
            f"`llm` or a `decisions` classifier, and its {option('axis')}."
        )
    current = Variant("current", stack.config.text, classifier, dict(labels))
    return Rubric(
        stack, name, axis, (*stack.config.place_of(name), "config", *inside), is_ordered, current
    )


def _where_described(written: Any, label: str, description: str) -> tuple[Place, Any]:
    """Return where a label's description goes, in any form of rubric, and what to put there."""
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


@dataclass(frozen=True, eq=False)
class Scorer:
    trial: Trial
    rubric: Rubric
    parts: Mapping[str, Part]
    vocabulary: Vocabulary

    async def ask(
        self, variant: Variant, part: str, upto: int | None = None, repeat: int = 0
    ) -> bool:
        """Get answers on a split's first requests. Returns False if a cap or outage prevents it."""
        answers = variant.answers.setdefault(part + "+" * repeat, [])
        wanted = self.parts[part].items[len(answers) : upto]
        replies = await self.trial.ask(variant.classifier, wanted, repeat)
        given = [
            next(verdict for verdict in reply or () if verdict.axis == self.rubric.axis)
            for reply in takewhile(bool, replies)
        ]
        if len(given) >= _FEWEST_FOR_AN_OUTAGE and all(verdict.unreached for verdict in given):
            # Counted as wrong, these would hand the win to whichever rubric is asked next.
            self.trial.stopped = f"{len(given)} calls of {self.rubric.name} in a row got no reply"
            variant.failures.append(given[0].rationale or "")
            return False
        answers += map(self._code, given)
        variant.costs += [verdict.cost_usd for verdict in given]
        variant.failures += [
            verdict.rationale or "" for verdict in given if verdict.outcome is Outcome.FAILED
        ]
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
        """Compare two variants on the requests that both were asked about."""
        n = min(len(each.answers.get(part, ())) for each in (variant, other))
        design = self.parts[part].first(n)
        return paired(self.right(variant, part, n), self.right(other, part, n), design)

    async def race(self, variants: Sequence[Variant], against: Variant) -> bool:
        """Ask about the development split in chunks, dropping any variant that is clearly worse."""
        for upto in range(_CHUNK, len(self.parts["development"].items) + _CHUNK, _CHUNK):
            for variant in [against, *(each for each in variants if not each.stopped_early)]:
                if not await self.ask(variant, "development", upto):
                    return False
                test = self.compare(variant, against, "development")
                losing = test.difference.value < 0 and test.p_value < _CLEARLY_LOSING
                variant.stopped_early = losing and upto < len(self.parts["development"].items)
        return True
