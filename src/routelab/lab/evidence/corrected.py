"""Stored verdicts as the arrays that a correction takes, and the evidence as a config corrects it.

A store holds each classifier's verdicts as it gave them, never as corrected.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from sqlalchemy import Connection, select

from routelab.classifiers.base import Classifier
from routelab.classifiers.stack import ClassifierStack
from routelab.core import wording as say
from routelab.core.locations import ConfigSource
from routelab.core.verdict import label_key
from routelab.evaluation.correction import Reads, best_answers, completed, from_confidence
from routelab.evaluation.correction_fit import LabelledVerdicts, sample_of, without_own_fold
from routelab.evaluation.design import Flags, Floats, Ints
from routelab.lab.evidence.evidence import ClassifierVerdicts, Evidence
from routelab.lab.evidence.latest import latest_version
from routelab.store import queries
from routelab.store.bulk import fetch_among
from routelab.store.schema import ANSWERED, ESCAPED, verdicts

_ROWS_AT_ONCE = 10_000
_MOST_ROWS_TO_FIT = 20_000


@dataclass(frozen=True, eq=False)
class Correctable:
    """The verdicts of one classifier that a correction over `labels` can act on.

    Methods take positions among the classifier's verdicts, all of which must be in `rows`.
    """

    connection: Connection
    evidence: Evidence
    judged: ClassifierVerdicts
    labels: tuple[str, ...]
    reads: Reads
    rows: Ints
    confidence: Floats
    column_of: Ints
    """The column of each stored label id, or -1."""
    codes: Ints
    """The evidence's code for each column."""

    @property
    def labelled(self) -> Ints:
        """The verdicts to fit on: those with a label, or a fixed sample of very many."""
        rows: Ints = self.rows[self.evidence.label[self.judged.at[self.rows]] != 0]
        return rows[sample_of(len(rows), _MOST_ROWS_TO_FIT)]

    def answers(self, rows: Ints) -> Ints:
        columns: Ints = self.column_of[self.judged.column("value_id")[rows]]
        return columns

    def probabilities(self, rows: Ints) -> Floats:
        size = len(self.labels)
        if self.reads == "confidence":
            return completed(from_confidence(self.answers(rows), self.confidence[rows], size))
        table = np.full((len(rows), size + 1), np.nan)  # Other labels land in the last column.
        for places, given in queries.distributions(self.connection, self.judged.column("id")[rows]):
            table[places[given.row], self.column_of[given.label_id]] = given.probability
        return completed(table[:, :size])

    def truth(self, rows: Ints) -> Flags:
        labels = self.evidence.label[self.judged.at[rows]]
        return self.evidence.vocabulary.is_right(self.codes[None, :], labels[:, None])

    def examples(self, rows: Ints) -> LabelledVerdicts:
        """Return labelled verdicts, with their sampling weights and groups of related requests."""
        at = self.judged.at[rows]
        return LabelledVerdicts(
            self.labels,
            self.probabilities(rows),
            self.truth(rows),
            self.answers(rows),
            self.evidence.design_of_labels(at, self.judged).weights,
            self.evidence.groups(at),
            self.reads,
        )


def find_correctable(
    connection: Connection,
    evidence: Evidence,
    judged: ClassifierVerdicts,
    labels: Sequence[str],
    reads: Reads,
    version: str | None,
    model_version: str | None,
) -> Correctable:
    """Pick the verdicts that `Corrector` would correct. Those of an unknown version are among them."""
    ids, query = judged.column("id"), select(*verdicts.c["id", "confidence", "model_version_id"])
    query = query.add_columns(verdicts.c.reason_code.is_(None).label("is_judged"))
    stored = fetch_among(connection, query, verdicts.c.id, ids).set_index("id").loc[ids]
    confidence = stored["confidence"].to_numpy(float)

    names = queries.names_as_given(connection)
    own = {id_: label_key(names[id_]) for id_ in queries.label_names(connection, evidence.axis)}
    columns = {label_key(label): column for column, label in enumerate(labels)}
    column_of = np.full(max(own, default=0) + 1, -1)
    column_of[list(own)] = [columns.get(key, -1) for key in own.values()]

    usable = stored["is_judged"].to_numpy(bool) & (judged.column("outcome") <= ESCAPED)
    usable &= column_of[judged.column("value_id")] >= 0
    usable &= ~np.isnan(confidence) if reads == "confidence" else judged.column("has_probabilities")
    versions = queries.classifiers(connection)["version"]
    usable &= np.isin(judged.column("classifier_id"), versions.index[versions.isin(["", version])])
    if model_version:
        models = queries.model_versions(connection)
        same = [0, *(id_ for id_, name in models.items() if name == model_version)]
        usable &= np.isin(stored["model_version_id"], same)
    codes = np.array([evidence.vocabulary.find(label) or 0 for label in labels])
    rows = np.flatnonzero(usable)
    return Correctable(
        connection, evidence, judged, tuple(labels), reads, rows, confidence, column_of, codes
    )


def verdicts_to_fit(
    connection: Connection,
    evidence: Evidence,
    judged: ClassifierVerdicts,
    classifier: Classifier | None,
) -> Correctable | None:
    """The verdicts of a classifier's latest version that a new correction would be fitted on.

    None if they have neither probabilities nor a confidence over two labels or more. `judged`
    must have the column `model_version_id`.
    """
    latest = latest_version(connection, judged)
    answered = latest.current & (judged.column("outcome") <= ESCAPED)
    with_probabilities = answered & judged.column("has_probabilities")
    reads: Reads = "probabilities" if with_probabilities.any() else "confidence"
    ids = set(np.unique(judged.column("value_id")[answered]).tolist()) - {0}
    labelled = with_probabilities & (evidence.label[judged.at] != 0)
    for _, given in queries.distributions(connection, judged.column("id")[labelled]):
        ids.update(np.unique(given.label_id).tolist())
    names = queries.names_as_given(connection)
    labels = classifier.answers_on(evidence.axis.name) if classifier else {}
    for name in sorted(names[id_] for id_ in ids):
        labels.setdefault(label_key(name), name)
    fitted_on = (latest.version, latest.model_version)
    found = find_correctable(connection, evidence, judged, list(labels.values()), reads, *fitted_on)
    rows = found.rows[latest.current[found.rows]]
    return replace(found, rows=rows) if len(labels) > 1 and len(rows) else None


def with_corrections(
    connection: Connection, evidence: Evidence, stack: ClassifierStack | None
) -> Evidence:
    """Apply a config's corrections to the evidence, and not its thresholds.

    A correction may have been fitted on any of the labels, so each labelled verdict is corrected
    as if its fold had been left out.
    """
    classifiers, notes = dict(evidence.classifiers), list(evidence.notes)
    for name, judged in evidence.classifiers.items():
        classifier = stack.classifiers.get(name.partition("@")[0]) if stack else None
        if classifier is not None and evidence.axis.name in classifier.corrections:
            classifiers[name], note = under_correction(connection, evidence, judged, classifier)
            notes.append(note)
    if classifiers == evidence.classifiers:
        return evidence
    return replace(evidence, classifiers=classifiers, notes=notes)


def under_config(connection: Connection, evidence: Evidence, config: ConfigSource) -> Evidence:
    """Apply a config's corrections, with a note if it has none for these classifiers."""
    corrected = with_corrections(connection, evidence, ClassifierStack.from_config(config))
    if corrected is not evidence:
        return corrected
    note = f"The config has no correction for these classifiers on {say.name(evidence.axis.name)}."
    return replace(evidence, notes=[*evidence.notes, note])


def under_correction(
    connection: Connection, evidence: Evidence, judged: ClassifierVerdicts, classifier: Classifier
) -> tuple[ClassifierVerdicts, str]:
    """Apply the correction that a classifier has on the axis, and return a note that says so."""
    axis = evidence.axis.name
    written, corrector = classifier.corrections[axis], classifier.correctors[axis]
    correction = corrector.correction
    fitted_on = (classifier.version, written.model_version)
    found = find_correctable(
        connection, evidence, judged, correction.labels, correction.reads, *fitted_on
    )
    guess, outcome = judged.guess.copy(), judged.column("outcome").copy()
    confidence = found.confidence.copy()
    of_truth, squared_error = np.full((2, len(guess)), np.nan)

    def keep(rows: Ints, corrected: Floats) -> None:
        best, truth = best_answers(corrected, found.answers(rows)), found.truth(rows)
        guess[rows], confidence[rows] = found.codes[best], corrected[np.arange(len(rows)), best]
        outcome[rows] = np.where(best == corrector.escape, ESCAPED, ANSWERED)
        of_truth[rows] = np.minimum((corrected * truth).sum(axis=1), 1)
        squared_error[rows] = ((corrected * ~truth) ** 2).sum(axis=1) + (1 - of_truth[rows]) ** 2

    for start in range(0, len(found.rows), _ROWS_AT_ONCE):
        rows = found.rows[start : start + _ROWS_AT_ONCE]
        keep(rows, correction.apply(found.probabilities(rows)))
    note = f"The config's correction is applied to {say.count(len(found.rows), 'verdict')} of {say.name(judged.name)}."
    if written.fitted is not None and len(labelled := found.labelled):
        keep(labelled, without_own_fold(correction, found.examples(labelled)))
        note += " Each label is scored as if the correction had been fitted without it."
    answer = np.where(outcome <= ESCAPED, guess, 0)
    frame = judged.rows.assign(
        outcome=outcome,
        confidence=confidence,
        # The stored probabilities no longer hold. `load_confidences` takes these losses instead.
        has_probabilities=judged.column("has_probabilities") & np.isnan(of_truth),
        corrected_of_truth=of_truth,
        corrected_squared_error=squared_error,
    )
    right = evidence.vocabulary.is_right(answer, evidence.label[judged.at])
    return replace(judged, rows=frame, guess=guess, answer=answer, right=right), note
