"""Versions of one classifier that differ in their rubric, each as the config that would ship."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from routelab.classifiers.remote import Remote
from routelab.classifiers.stack import ClassifierStack
from routelab.classifiers.types import build_classifier
from routelab.config.classifiers import DecisionsOptions, LlmOptions
from routelab.config.document import Place
from routelab.config.editing import Verbatim, has_variable, reorder, set_value, value_at
from routelab.config.fields import as_written
from routelab.config.loader import parse_config
from routelab.config.patch import without_tuning
from routelab.core import wording as say
from routelab.core.errors import ConfigError, DataError, suggest
from routelab.core.interface import option
from routelab.core.verdict import label_key
from routelab.lab.tuning.patches import entry_of
from routelab.lab.tuning.rubrics.drafts import Draft


@dataclass(eq=False)
class Variant:
    name: str
    text: str
    """The whole config, with this rubric in it."""
    classifier: Remote
    descriptions: dict[str, str]
    draft: Draft
    answers: dict[str, list[int]] = field(default_factory=dict)
    """By split, its answers on as many of the first requests as it was asked about."""
    costs: list[float | None] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    """The reason for each failed call. Such a call counts as wrong."""
    stopped_early: bool = False

    @property
    def length(self) -> int:
        """The characters of its labels and descriptions."""
        return sum(len(label) + len(text) for label, text in self.descriptions.items())


@dataclass(frozen=True, eq=False)
class Rubric:
    """One classifier's rubric for one axis, and ways to vary it."""

    stack: ClassifierStack
    name: str
    axis: str
    question: Place
    """Where the config has the map that holds its labels or levels, and its instructions."""
    is_ordered: bool
    can_reorder: bool
    """The options are no levels, and a new order would leave other questions as they are."""
    with_variables: frozenset[str]
    """Labels whose description has a `${VARIABLE}`. Adding to it would write out the value."""
    current: Variant

    def vary(self, name: str, change: Mapping[str, Any]) -> Variant:
        """`change` may give `labels`, a map of some labels to new descriptions, and `instructions`."""
        given = change.get("labels", {}) if isinstance(change, Mapping) else None
        if not isinstance(given, Mapping) or change.keys() - {"labels", "instructions"}:
            raise DataError(
                f'The variant "{name}" must be a map with "labels" (label: description), "instructions" or both.'
            )
        descriptions = dict(self.current.descriptions)
        spelled = {label_key(label): label for label in descriptions}
        for label, description in given.items():
            if (key := label_key(str(label))) not in spelled:
                hint = suggest(str(label), descriptions, "labels")
                raise DataError(f'The variant "{name}" describes "{label}". {hint}')
            is_text = isinstance(description, str)  # `str` would undo a Verbatim.
            descriptions[spelled[key]] = description if is_text else str(description or "")
        instructions = {key: change[key] for key in change.keys() - {"labels"}}
        return self.write(name, Draft(descriptions, instructions=instructions))

    def write(self, name: str, draft: Draft) -> Variant:
        """Put a draft into the config's text."""
        sent = self.current.classifier.rubrics[self.axis]["labels"]
        labels = list(self.current.descriptions)
        if list(draft.order) == [label for label in sent if label in labels]:
            draft = replace(draft, order=())
        # A level is sent as its description alone, or as its name if it has none.
        descriptions = {
            label: draft.describe(label, label if self.is_ordered else sent[label])
            for label in labels
        }
        text = self._described(descriptions)
        if draft.order:
            positions = [labels.index(label) for label in draft.order]
            text = self._in_declared_order(reorder(text, self._place, positions))
        for key, instructions in draft.instructions.items():
            text = set_value(text, (*self.question, key), instructions)
        return self._built(name, text, descriptions, draft)

    def reversed(self) -> Variant:
        """Build a variant that lists the options, the escape among them, in the opposite order."""
        sent = self.current.classifier.rubrics[self.axis]
        labels = {
            Verbatim(label): Verbatim(sent["labels"][label]) for label in reversed(sent["labels"])
        }
        text = set_value(self.current.text, (*self.question, "labels"), labels)
        if (escape := sent.get("escape")) and escape not in self.current.descriptions:
            text = set_value(text, (*self.question, "escape"), escape)
        text = self._in_declared_order(text)
        return self._built("options reversed", text, self.current.descriptions, self.current.draft)

    @property
    def _place(self) -> Place:
        return (*self.question, "levels" if self.is_ordered else "labels")

    def _in_declared_order(self, text: str) -> str:
        place = (*self.stack.config.place_of(self.name), "config", "option_order")
        return set_value(text, place, "declared")

    def _described(self, descriptions: dict[str, str]) -> str:
        """Write one description at a time, unless that would save no comment, variable or layout."""
        text, place, old = self.current.text, self._place, self.current.descriptions
        written = value_at(text, place)
        changed = {label: new for label, new in descriptions.items() if new != old[label]}
        if changed and (written == list(old) or (written == old and len(changed) > len(old) / 2)):
            bare = set_value(text, place, [])
            if all(bare.count(mark) == text.count(mark) for mark in ("#", "${")):
                whole = {label: changed.get(label, Verbatim(old[label])) for label in old}
                listed = [{label: new} for label, new in whole.items()]
                return set_value(text, place, listed if self.is_ordered else whole)
        for label, description in changed.items():
            inside, value = _where_described(written, label, description)
            text = set_value(text, (*place, *inside), value)
        return text

    def _built(self, name: str, text: str, descriptions: dict[str, str], draft: Draft) -> Variant:
        text = without_tuning(text, self.stack.config, self.name)
        config = parse_config(text, self.stack.config.path)
        classifier = build_classifier(entry_of(config, self.name), config)
        assert isinstance(classifier, Remote)
        return Variant(name, text, classifier, descriptions, draft)


def find_rubric(stack: ClassifierStack, name: str, axis: str) -> Rubric:
    classifier, options = stack.named(name), entry_of(stack.config, name).config
    inside: Place = ()
    labels, is_ordered, choices = {}, False, 1
    if isinstance(options, LlmOptions) and axis in classifier.axes:
        labels = options.labels
    elif isinstance(options, DecisionsOptions):
        choices = sum(question.type == "choice" for question in options.questions.values())
        for key, question in options.questions.items():
            if question.axis == axis and question.type != "noul":
                inside, is_ordered = ("questions", key), not question.labels
                labels = question.labels or question.levels
    if not labels or not isinstance(classifier, Remote):
        raise ConfigError(
            f"{say.name(name)} has no labels or levels to describe on {say.name(axis)}. Name an "
            f"`llm` or a `decisions` classifier, and its {option('axis')}."
        )
    text, holder = stack.config.text, (*stack.config.place_of(name), "config", *inside)
    place = (*holder, "levels" if is_ordered else "labels")
    written = value_at(text, place)

    def holds_a_variable(label: str) -> bool:
        (entry, *_), _ = _where_described(written, label, "")
        return has_variable(text, (*place, entry))

    with_variables = frozenset(
        filter(holds_a_variable, labels) if has_variable(text, place) else ()
    )
    can_reorder = not is_ordered and (choices == 1 or options.option_order == "declared")
    try:
        reorder(text, place, range(len(labels))[::-1])
    except ConfigError:  # The labels share an entry of a list, or come from a YAML anchor.
        can_reorder = False
    current = Variant("current", text, classifier, dict(labels), Draft(dict(labels)))
    return Rubric(stack, name, axis, holder, is_ordered, can_reorder, with_variables, current)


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
