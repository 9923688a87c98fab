"""The rows that a local model learns from: labels, and a named teacher where there are none."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sqlalchemy import Connection

from routelab.classifiers.local import DENIALS, ESCAPE_LABELS, RUBRICS, TEACHERS
from routelab.core.errors import DataError, TooLittleDataError, suggest
from routelab.core.preparation import Preparation
from routelab.core.verdict import MERGED, SET_AXES, denial_of
from routelab.evaluation.design import Ints
from routelab.evaluation.queue import TRAINING_STREAM, random_keys
from routelab.lab.evidence.evidence import ClassifierVerdicts, Evidence, load_evidence
from routelab.learn.targets import AxisData
from routelab.store import queries
from routelab.store.queries import Window
from routelab.store.runs import load_items

_MOST_UNLABELLED = 20_000


@dataclass(frozen=True)
class AxisRows:
    evidence: Evidence
    teacher: ClassifierVerdicts | None
    data: AxisData


@dataclass(frozen=True)
class TrainingSet:
    at: Ints
    """The position of each row's item in any axis's evidence."""
    texts: list[str]
    sessions: list[int | None]
    axes: dict[str, AxisRows]
    preparation: dict[str, Any]
    notes: list[str]

    @property
    def item_ids(self) -> Ints:
        return next(iter(self.axes.values())).evidence.item_ids[self.at]


def load_training_set(
    connection: Connection,
    axes: Sequence[str | None],
    teachers: Sequence[str],
    window: Window,
    max_rows: int | None = None,
) -> TrainingSet:
    columns = ("latency_ms", "cost_usd")
    evidences = [load_evidence(connection, axis, window, columns=columns) for axis in axes]
    taught_by = [_teacher_of(connection, it, teachers, window) for it in evidences]
    if idle := set(teachers) - {it.name for it in taught_by if it}:
        names = {name for it in evidences for name in it.classifiers}
        hint = suggest(min(idle), names, "classifiers there")
        where = " or ".join(it.axis.name for it in evidences)
        raise DataError(f'The teacher "{min(idle)}" has nothing to teach on {where}. {hint}')
    verdicts = [_answers(it, teacher) for it, teacher in zip(evidences, taught_by, strict=True)]

    items = evidences[0].items
    whole = ((items["text_id"] != 0) & ~items["cut"]).to_numpy()
    labelled = np.any([it.label != 0 for it in evidences], axis=0)
    has_target = labelled | np.any(verdicts, axis=0)
    notes = []
    if lacking := int((has_target & ~whole).sum()):
        notes.append(f"Left out for having no text, or only its start: {lacking:,} items.")
    # Labels are the scarcest, then a teacher's verdicts. Other texts only show what traffic is like.
    rank = random_keys(evidences[0].item_ids, TRAINING_STREAM) + ~labelled + ~has_target
    room = min(int((has_target & whole).sum()) + _MOST_UNLABELLED, max_rows or len(rank))
    at = np.sort(np.flatnonzero(whole)[np.argsort(rank[whole])[:room]])
    if room < (available := int((has_target & whole).sum())):
        notes.append(f"Trained on a random {room:,} of {available:,} rows, labelled ones first.")

    definitions = dict(queries.definitions(connection))
    taught = next((definitions.get(it.name, {}) for it in taught_by if it), {})
    # A cap is there to hold down a call's price. The model bounds its own time, and reads on.
    prepare = replace(Preparation.from_json(taught.get("preparation", {})), max_input_chars=None)
    stored = load_items(connection, evidences[0].item_ids[at].tolist())
    texts = [prepare.read(item.request) for item in stored]
    at, texts = at[[bool(text.strip()) for text in texts]], [it for it in texts if it.strip()]

    rows = {}
    preparation: dict[str, Any] = prepare.to_json() | {
        it: {} for it in (ESCAPE_LABELS, DENIALS, RUBRICS, TEACHERS)
    }
    for evidence, teacher, answers in zip(evidences, taught_by, verdicts, strict=True):
        name = evidence.axis.name
        rubric = queries.rubric_of(connection, name, teacher.name if teacher else None)
        rows[name] = AxisRows(evidence, teacher, _axis_data(evidence, answers, at, rubric))
        preparation[RUBRICS][name] = rubric.get("labels", {})
        preparation[TEACHERS][name] = teacher.name.partition("@")[0] if teacher else None
        if evidence.vocabulary.escape:
            preparation[ESCAPE_LABELS][name] = evidence.vocabulary.name(evidence.vocabulary.escape)
        if rubric.get("kind") == "yes_no":
            preparation[DENIALS][name] = [denial_of(value) for value in rubric["labels"]]
    sessions = [it or None for it in items["session"].to_numpy()[at].tolist()]
    return TrainingSet(at, texts, sessions, rows, preparation, notes)


def _teacher_of(
    connection: Connection, evidence: Evidence, teachers: Sequence[str], window: Window
) -> ClassifierVerdicts | None:
    for name in teachers:
        known = evidence.classifiers
        if name not in known and name.rpartition("@")[0] in known:
            columns = ("latency_ms", "cost_usd")
            one = load_evidence(connection, evidence.axis.name, window, [name], columns).only(name)
            codes = evidence.vocabulary.code_of[one.column("value_id")]
            known = {name: replace(one, guess=codes, answer=codes * (one.answer != 0))}
        if name == MERGED or (name in known and known[name].type == "local"):
            raise DataError(f'"{name}" cannot teach: a model would learn its own earlier answers.')
        if name in known:
            return known[name]
    return None


def _answers(evidence: Evidence, teacher: ClassifierVerdicts | None) -> Ints:
    """For each item, what the teacher itself answered. A failed or declined call says nothing."""
    answers = np.zeros(len(evidence.label), dtype=np.int64)
    if teacher is not None:
        answers[teacher.at] = teacher.answer
    return answers


def _axis_data(evidence: Evidence, answers: Ints, at: Ints, rubric: dict[str, Any]) -> AxisData:
    axis, vocabulary = evidence.axis.name, evidence.vocabulary
    label, verdict = evidence.label[at], answers[at]
    if not (label.any() or verdict.any()):
        callers = [name for name, it in evidence.classifiers.items() if it.type != "local"]
        other = f", or name a teacher, as in --teacher {callers[0]}" if callers else ""
        raise TooLittleDataError(
            f"No item with a whole text has a label on {axis}. Import or make labels{other}."
        )
    has_label, design = evidence.labelled(np.arange(len(answers)), np.ones(len(answers)))
    weights = np.ones(len(answers))
    weights[has_label] = design.weights
    described = {
        vocabulary.name(code): text
        for name, text in rubric.get("labels", {}).items()
        if (code := vocabulary.find(name))
    }
    return AxisData(
        [vocabulary.names.get(code) for code in np.where(label, label, verdict).tolist()],
        "tags" if axis in SET_AXES else rubric.get("kind", "choice"),
        levels=list(described) if rubric.get("kind") == "levels" else None,
        taught=((label == 0) & (verdict != 0)).tolist(),
        teacher=[vocabulary.names.get(code) for code in verdict.tolist()],
        descriptions={name: text for name, text in described.items() if text} or None,
        weights=weights[at].tolist() if (weights != 1).any() else None,
    )
