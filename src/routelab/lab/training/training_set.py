"""What a local model learns from: the labels, a named teacher's verdicts, and other traffic."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sqlalchemy import Connection

from routelab.classifiers.local import CALLS, DENIALS, ESCAPE_LABELS, RUBRICS, SYNONYMS, TEACHERS
from routelab.classifiers.types import build_classifier, traits_of
from routelab.config.loader import Config
from routelab.core import wording as say
from routelab.core.errors import DataError, TooLittleDataError, suggest
from routelab.core.interface import option
from routelab.core.preparation import Preparation
from routelab.core.verdict import MERGED, SET_AXES, denial_of, label_key
from routelab.evaluation.design import Ints
from routelab.evaluation.queue import TRAINING_STREAM, random_keys
from routelab.lab.evidence import scores
from routelab.lab.evidence.corrected import under_correction
from routelab.lab.evidence.evidence import TIED, ClassifierVerdicts, Evidence, load_evidence
from routelab.learn.targets import AxisData, Call
from routelab.store import queries
from routelab.store.queries import Window
from routelab.store.runs import load_items

_MOST_UNLABELLED = 20_000
_COLUMNS = ("latency_ms", "cost_usd", "confidence")


@dataclass(frozen=True)
class AxisRows:
    evidence: Evidence
    teacher: ClassifierVerdicts | None
    call: ClassifierVerdicts | None
    """The classifier to replace: the teacher, or else the paid one that is right most often."""
    data: AxisData


@dataclass(frozen=True)
class TrainingSet:
    at: Ints
    """The position of each text's item in any axis's evidence."""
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
    serving: Config | None = None,
) -> TrainingSet:
    evidences = [load_evidence(connection, axis, window, columns=_COLUMNS) for axis in axes]
    taught_by = [_teacher_of(connection, evidence, teachers, window) for evidence in evidences]
    if idle := set(teachers) - {teacher.name for teacher in taught_by if teacher}:
        names = {name for evidence in evidences for name in evidence.classifiers}
        hint = suggest(min(idle), names, "classifiers there")
        where = " or ".join(evidence.axis.name for evidence in evidences)
        raise DataError(f'The teacher "{min(idle)}" has no verdicts on {where}. {hint}')
    at, notes = _choose_items(evidences, taught_by, max_rows)

    definitions = dict(queries.definitions(connection))
    taught = next((definitions.get(teacher.name, {}) for teacher in taught_by if teacher), {})
    # A cap is there to hold down a call's price. The model bounds its own time, and reads on.
    prepare = replace(Preparation.from_json(taught.get("preparation", {})), max_input_chars=None)
    # A model learns from the person's request, even if its teacher was shown the wrapping too.
    prepare = replace(prepare, reader=replace(prepare.reader, verbatim=False))
    stored = load_items(connection, evidences[0].item_ids[at].tolist())
    texts = [prepare.read(item.request) for item in stored]
    at = at[[bool(text.strip()) for text in texts]]
    texts = [text for text in texts if text.strip()]

    rows = {}
    keys = (ESCAPE_LABELS, DENIALS, RUBRICS, TEACHERS, CALLS, SYNONYMS)
    preparation: dict[str, Any] = prepare.record() | {key: {} for key in keys}
    for evidence, teacher in zip(evidences, taught_by, strict=True):
        axis = evidence.axis.name
        call, corrected = _call_as_served(connection, evidence, teacher, serving)
        notes += corrected
        rows[axis], record = _axis_rows(connection, evidence, teacher, call, at)
        for key, value in record.items():
            preparation[key][axis] = value
    sessions = [number or None for number in evidences[0].items["session"].to_numpy()[at].tolist()]
    return TrainingSet(at, texts, sessions, rows, preparation, notes)


def _choose_items(
    evidences: Sequence[Evidence], teachers: Sequence[ClassifierVerdicts | None], most: int | None
) -> tuple[Ints, list[str]]:
    """Labels are the scarcest, then a teacher's verdicts, then texts that have neither."""
    items, notes = evidences[0].items, []
    whole = ((items["text_id"] != 0) & ~items["cut"]).to_numpy()
    labelled = np.any([evidence.with_ties.any_label != 0 for evidence in evidences], axis=0)
    taught = np.any([_answers(teacher, len(items)) for teacher in teachers], axis=0)
    has_target = labelled | taught
    if lacking := int((has_target & ~whole).sum()):
        notes.append(
            f"Left out for having no text, or only its start: {say.count(lacking, 'request')}."
        )
    rank = random_keys(evidences[0].item_ids, TRAINING_STREAM) + ~labelled + ~has_target
    available = int((has_target & whole).sum())
    room = min(available + _MOST_UNLABELLED, most or len(rank))
    if room < available:
        notes.append(
            f"Trained on a random {room:,} of {available:,} requests, labelled ones first."
        )
    return np.sort(np.flatnonzero(whole)[np.argsort(rank[whole])[:room]]), notes


def _teacher_of(
    connection: Connection, evidence: Evidence, teachers: Sequence[str], window: Window
) -> ClassifierVerdicts | None:
    for name in teachers:
        known = evidence.classifiers
        if name not in known and name.rpartition("@")[0] in known:
            known = load_evidence(
                connection, evidence.axis.name, window, [name], _COLUMNS
            ).classifiers
        if name == MERGED or (name in known and traits_of(known[name].type).is_trained):
            raise DataError(f'"{name}" cannot teach: a model would learn its own earlier answers.')
        if name in known:
            return known[name]
    return None


def _call_as_served(
    connection: Connection,
    evidence: Evidence,
    teacher: ClassifierVerdicts | None,
    serving: Config | None,
) -> tuple[ClassifierVerdicts | None, list[str]]:
    """The classifier to replace, under the config's correction, and a note if it has one."""
    call = teacher or _best_paid(evidence, serving)
    if call is None or serving is None:
        return call, []
    for entry in serving.settings.classifiers:
        if (
            entry.name == call.name.partition("@")[0]
            and evidence.axis.name in entry.config.correction
        ):
            # Only this one is built, since the config may name the model that is yet to be trained.
            call, note = under_correction(
                connection, evidence, call, build_classifier(entry, serving)
            )
            return call, [note]
    return call, []


def _best_paid(evidence: Evidence, serving: Config | None) -> ClassifierVerdicts | None:
    """A classifier that is right on a handful of labels is not the one to replace."""
    paid = [
        judged for judged in evidence.classifiers.values() if not traits_of(judged.type).is_free
    ]
    asked = (
        [entry.name for entry in serving.settings.classifiers if entry.serves] if serving else []
    )
    paid = [judged for judged in paid if judged.name in asked] or paid
    enough = max((len(judged.at) for judged in paid), default=0) / 2
    return max(
        (judged for judged in paid if len(judged.at) >= enough),
        key=lambda judged: np.nan_to_num(scores.accuracy(evidence, judged)[0].value),
        default=None,
    )


def _answers(judged: ClassifierVerdicts | None, count: int) -> Ints:
    """For each item, what the classifier itself answered. A failed or declined call says nothing."""
    answers = np.zeros(count, dtype=np.int64)
    if judged is not None:
        answers[judged.at] = judged.answer
    return answers


def _names_in_service(
    connection: Connection, evidence: Evidence
) -> tuple[dict[int, str], dict[str, str]]:
    """The name that the model gives each label, and by key the other names that mean the same.

    A config's rules match the names that its classifiers give. So after a rename in the store, the
    model keeps the old name until some classifier gives the new one.
    """
    vocabulary, given = evidence.vocabulary, queries.names_as_given(connection)
    if evidence.axis.name in SET_AXES:
        return vocabulary.names, {}
    said: Counter[int] = Counter()
    for judged in evidence.classifiers.values():
        if not traits_of(judged.type).is_trained:
            said.update(judged.column("value_id")[judged.answer != 0].tolist())
    spellings: dict[int, list[str]] = {}
    for stored_id, _ in said.most_common():
        spellings.setdefault(int(vocabulary.code_of[stored_id]), []).append(given[stored_id])
    names = dict(vocabulary.names)
    for code, spelled in spellings.items():
        if label_key(names[code]) not in map(label_key, spelled):
            names[code] = spelled[0]
    synonyms = {
        label_key(name): names[code]
        for code, spelled in spellings.items()
        for name in spelled
        if label_key(name) != label_key(names[code])
    }
    return names, synonyms


def _axis_rows(
    connection: Connection,
    evidence: Evidence,
    teacher: ClassifierVerdicts | None,
    call: ClassifierVerdicts | None,
    at: Ints,
) -> tuple[AxisRows, dict[str, Any]]:
    """The data of one axis, and what the saved model should record about it."""
    axis, vocabulary, count = evidence.axis.name, evidence.vocabulary, len(evidence.label)
    label, verdict = evidence.any_label[at], _answers(teacher, count)[at]
    if not (label.any() or verdict.any()):
        raise TooLittleDataError(_nothing_to_learn(evidence))
    names, synonyms = _names_in_service(connection, evidence)
    rubric = queries.rubric_of(connection, axis, teacher.name if teacher else None)
    described = {
        names[code]: text
        for name, text in rubric.get("labels", {}).items()
        if (code := vocabulary.find(name))
    }
    record: dict[str, Any] = {
        RUBRICS: rubric.get("labels", {}),
        TEACHERS: teacher and teacher.name.partition("@")[0],
        CALLS: call and call.name.partition("@")[0],
        SYNONYMS: synonyms,
    }
    if vocabulary.escape:
        record[ESCAPE_LABELS] = names[vocabulary.escape]
    if rubric.get("kind") == "yes_no":
        record[DENIALS] = [denial_of(value) for value in rubric["labels"]]

    def spelled(codes: Ints) -> list[str | None]:
        return [names.get(code) for code in codes.tolist()]

    weights, sampled = np.ones(count), np.flatnonzero(evidence.with_ties.label)
    weights[sampled] = evidence.with_ties.design_of_labels(sampled).weights
    data = AxisData(
        spelled(np.where(label, label, verdict)),
        "tags" if axis in SET_AXES else rubric.get("kind", "choice"),
        levels=list(described) if rubric.get("kind") == "levels" else None,
        taught=((label == 0) & (verdict != 0)).tolist(),
        teacher=spelled(verdict),
        descriptions={name: text for name, text in described.items() if text} or None,
        weights=weights[at].tolist(),
        chosen=(label != evidence.label[at]).tolist(),
        tied=(evidence.with_ties.label[at] == TIED).tolist(),
    )
    if teacher is not None and axis not in SET_AXES:
        data = _with_teacher_confidence(connection, data, evidence, teacher, at, names)
    # Every classifier adds to a set, so on such an axis no model can spare a call.
    if call is not None and axis not in SET_AXES:
        call_weights = np.zeros(count)
        call_weights[call.at] = call.weight
        passed_on = {record.get(ESCAPE_LABELS), *record.get(DENIALS, ())}
        # A "no" is right for every label but one, so where it is right it counts as the label.
        answers = _answers(call, count)
        answers[call.at] = np.where(call.right, evidence.label[call.at], call.answer)
        data = replace(data, call=Call(spelled(answers[at]), call_weights[at], passed_on))
    return AxisRows(evidence, teacher, call, data), record


def _nothing_to_learn(evidence: Evidence) -> str:
    callers = [
        name
        for name, judged in evidence.classifiers.items()
        if not traits_of(judged.type).is_trained
    ]
    other = f", or name a teacher, as in {option('teacher', callers[0])}" if callers else ""
    return (
        f"No request with a whole text has a label on {say.name(evidence.axis.name)}. "
        f"Import or make labels{other}."
    )


def _with_teacher_confidence(
    connection: Connection,
    data: AxisData,
    evidence: Evidence,
    teacher: ClassifierVerdicts,
    at: Ints,
    names: dict[int, str],
) -> AxisData:
    _, places, rows = np.intersect1d(at, teacher.at, return_indices=True)
    confidence = np.full(len(at), np.nan)
    confidence[places] = teacher.column("confidence")[rows]
    probabilities: list[dict[str, float]] = [{} for _ in at]
    stored = teacher.column("has_probabilities")[rows]
    for found, given in queries.distributions(connection, teacher.column("id")[rows[stored]]):
        codes = evidence.vocabulary.code_of[given.label_id].tolist()
        owners = places[stored][found][given.row].tolist()
        for place, code, probability in zip(owners, codes, given.probability.tolist(), strict=True):
            probabilities[place][names[code]] = (
                probabilities[place].get(names[code], 0) + probability
            )
    for place in np.flatnonzero(np.isnan(confidence)).tolist():
        confidence[place] = max(probabilities[place].values(), default=np.nan)
    return replace(data, teacher_confidence=confidence, teacher_probabilities=probabilities)
