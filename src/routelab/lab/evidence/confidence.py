"""Each verdict's confidence score, and the losses that its probabilities imply."""

from dataclasses import dataclass

import numpy as np
from sqlalchemy import Connection

from routelab.core.verdict import SET_AXES
from routelab.evaluation.design import Flags, Floats
from routelab.lab.evidence.evidence import ClassifierVerdicts, Evidence
from routelab.store import queries
from routelab.store.schema import FAILED

VERDICT_COLUMNS = ("confidence",)


@dataclass(frozen=True, eq=False)
class Confidences:
    """One entry for each of a classifier's verdicts. A score is NaN where it gave none."""

    score: Floats
    right: Flags
    """Whether its value was right, even where it declined."""
    has_distribution: Flags
    of_truth: Floats
    """The probability that it gave to the label or, with no distribution, to how it turned out."""
    squared_error: Floats

    @property
    def source(self) -> str:
        kinds = self.has_distribution[~np.isnan(self.score)]
        if kinds.any() and not kinds.all():
            return "top probability, else confidence"
        return "top probability" if kinds.any() else "confidence"


def load_confidences(
    connection: Connection, evidence: Evidence, judged: ClassifierVerdicts
) -> Confidences:
    truth, vocabulary = evidence.label[judged.at], evidence.vocabulary
    right = vocabulary.is_right(judged.guess, truth)
    score = judged.column("confidence").copy()
    of_truth, squared_error = np.where(right, score, 1 - score), (score - right) ** 2
    has_distribution = np.zeros(len(score), dtype=bool)
    # On a set axis the probabilities are of separate questions, and no distribution.
    stored = np.flatnonzero(
        judged.column("has_probabilities") & (evidence.axis.name not in SET_AXES)
    )
    for places, given in queries.distributions(connection, judged.column("id")[stored]):
        rows = stored[places]
        p, row, code = given.probability, given.row, vocabulary.code_of[given.label_id]
        # This matches `Verdict.threshold_score`. A router does not merge labels, so nor does this.
        top = np.maximum.reduceat(p, np.searchsorted(row, np.arange(len(rows))))
        own = np.bincount(row, p * (given.label_id == judged.column("value_id")[rows][row]))
        score[rows] = np.minimum(np.where(own > 0, own, top), 1)
        if vocabulary.has_synonyms:
            span = len(vocabulary.denied)
            cells, cell = np.unique(row * span + code, return_inverse=True)
            p, row, code = np.bincount(cell, p).astype(float), cells // span, cells % span
        fits = vocabulary.is_right(code, truth[rows][row])
        of_truth[rows] = np.minimum(np.bincount(row, p * fits), 1)
        squared_error[rows] = np.maximum(np.bincount(row, p**2) - 2 * of_truth[rows] + 1, 0)
        has_distribution[rows] = True
    if "corrected_of_truth" in judged.rows:
        rows = np.flatnonzero(~np.isnan(judged.column("corrected_of_truth")))
        of_truth[rows] = judged.column("corrected_of_truth")[rows]
        squared_error[rows] = judged.column("corrected_squared_error")[rows]
        has_distribution[rows] = True
    score[(judged.guess == 0) | (judged.column("outcome") == FAILED)] = np.nan
    return Confidences(score, right, has_distribution, of_truth, squared_error)
