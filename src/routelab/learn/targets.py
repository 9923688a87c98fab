"""What a model is asked to learn on one axis, checked and encoded as a matrix."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, get_args

import numpy as np

from routelab.core.errors import DataError, suggest
from routelab.core.verdict import decode_set, encode_set
from routelab.learn.arrays import Bools, Floats, Ints
from routelab.learn.axis import Kind, Label

_NAME_PARTS = re.compile(r"[^\W_]+")


class Call(NamedTuple):
    """The paid classifier that the model would stand in front of."""

    answers: Sequence[Label]
    """For each text, or None where it gave no answer."""
    weights: Floats
    """How many requests each text stands for, or 0 where the call did not see it."""
    passed_on: Collection[Label] = ()
    """The answers of a model that do not spare the call: an escape, or a "no"."""


@dataclass(frozen=True, eq=False)
class AxisData:
    """Every sequence but `levels` has one entry for each text."""

    targets: Sequence[Any]
    """None where a text has no target. Tags are a collection, or as `encode_set` spells them."""
    kind: Kind = "choice"
    levels: Sequence[Label] | None = None
    """The order of the labels, lowest first."""
    taught: Sequence[bool] | None = None
    """Whether the target is a teacher's verdict rather than a label."""
    teacher: Sequence[Any] | None = None
    descriptions: Mapping[Label, str] | None = None
    weights: Sequence[float | None] | None = None
    """One over the probability that the text was labelled. None counts as 1."""
    chosen: Sequence[bool] | None = None
    """Whether the label was chosen for what it teaches, which makes it no fair test."""
    tied: Sequence[bool] | None = None
    """Whether the text was drawn for labelling and its labellers are tied. It has no label."""
    teacher_confidence: Floats | None = None
    teacher_probabilities: Sequence[Mapping[Label, float] | None] | None = None
    call: Call | None = None

    def labels(self) -> list[Label]:
        """The targets that are labels, with None for the rest."""
        values = as_values(self.targets, self.kind)
        taught = self.taught or [False] * len(values)
        return [None if flag else value for value, flag in zip(values, taught, strict=True)]

    def teacher_verdicts(self) -> list[Label]:
        verdicts = self.teacher or [None] * len(self.targets)
        taught = self.taught or [False] * len(self.targets)
        return [
            target if flag else verdict
            for target, verdict, flag in zip(self.targets, verdicts, taught, strict=True)
        ]


def check_data(name: str, data: AxisData, n_texts: int) -> None:
    if data.kind not in get_args(Kind):
        hint = suggest(data.kind, get_args(Kind), "kinds")
        raise DataError(f'The axis "{name}" has the unknown kind "{data.kind}". {hint}')
    for part in ("targets", "taught", "teacher", "weights"):
        if (values := getattr(data, part)) is not None and len(values) != n_texts:
            raise DataError(f'The axis "{name}" has {len(values):,} {part} for {n_texts:,} texts.')
    if all(target is None for target in data.targets):
        raise DataError(f'No text has a target on the axis "{name}", so there is nothing to learn.')
    if data.kind == "tags" and not any(
        target is not None and _tags(target) for target in data.targets
    ):
        raise DataError(f'No text has a tag on the axis "{name}", so there is nothing to learn.')
    if data.weights is not None and not all(w is None or 0 < w < np.inf for w in data.weights):
        raise DataError(f'The weights of the axis "{name}" must be positive numbers.')


def as_values(targets: Sequence[Any], kind: Kind) -> list[Label]:
    """Encode targets as predictions are encoded, so that the two can be compared."""
    if kind == "tags":
        return [None if target is None else encode_set(_tags(target)) for target in targets]
    return [target.item() if isinstance(target, np.generic) else target for target in targets]


def labels_of(values: Sequence[Label], data: AxisData) -> list[Label]:
    if data.kind == "tags":
        return sorted({tag for value in set(values) for tag in decode_set(value)})
    found = set(values)
    ordered = (
        []
        if data.levels is None
        else [level for level in dict.fromkeys(data.levels) if level in found]
    )
    return ordered + sorted(
        found.difference(ordered), key=lambda label: (isinstance(label, str), label)
    )


def truth_of(values: Sequence[Label], labels: Sequence[Label], kind: Kind) -> Bools:
    """Return a boolean matrix, rows by labels, that says which labels each row has."""
    column_of = {label: column for column, label in enumerate(labels)}
    truth = np.zeros((len(values), len(labels)), dtype=bool)
    for row, value in enumerate(values):
        for label in decode_set(value) if kind == "tags" else (value,):
            truth[row, column_of[label]] = True
    return truth


def descriptions_of(labels: Sequence[Label], data: AxisData) -> tuple[list[str], Ints]:
    """A label's rubric, and a name that means something, each count as one more example."""
    found = []
    for column, label in enumerate(labels):
        if description := (data.descriptions or {}).get(label):
            found.append((description, column))
        if data.kind == "choice" and isinstance(label, str) and sum(map(str.isalpha, label)) > 3:
            found.append((" ".join(_NAME_PARTS.findall(label)), column))
    return [text for text, _ in found], np.array([column for _, column in found], dtype=int)


def _tags(target: Any) -> list[str]:
    if not isinstance(target, str):
        return [str(tag) for tag in target]
    try:
        return [str(tag) for tag in decode_set(target)] if target.startswith("[") else [target]
    except ValueError:
        return [target]
