"""Labels that the classifiers jointly contradict."""

from collections.abc import Callable

import numpy as np

from routelab.evaluation.design import Floats, Ints
from routelab.lab.evidence.evidence import ClassifierVerdicts, Evidence

_CONFIDENT_ALONE = 0.9
_UNSTATED_CONFIDENCE = 0.5


def likely_label_errors(
    evidence: Evidence, confidence: Callable[[ClassifierVerdicts, Ints], Floats]
) -> Ints:
    """Return the positions of doubtful labels, the most doubtful first.

    No classifier gave the label, and most of those that answered gave the same other one. A
    classifier that is alone in answering must be confident. `confidence` scores some of its verdicts.
    """
    label, vocabulary = evidence.any_label, evidence.vocabulary
    unsupported = label != 0
    for judged in evidence.classifiers.values():
        unsupported[judged.at[vocabulary.is_right(judged.answer, label[judged.at])]] = False
    at = np.flatnonzero(unsupported)
    answers = np.zeros((len(evidence.classifiers), len(at)), dtype=np.int64)
    scores = np.zeros(answers.shape)
    for index, judged in enumerate(evidence.classifiers.values()):
        rows = np.flatnonzero(unsupported[judged.at])
        columns = at.searchsorted(judged.at[rows])
        answers[index, columns] = judged.answer[rows]
        scores[index, columns] = np.nan_to_num(confidence(judged, rows), nan=_UNSTATED_CONFIDENCE)

    answered = (answers != 0).sum(axis=0)
    doubt = np.zeros(len(at))
    for answer in answers:
        same = (answers == answer) & (answer != 0)
        votes, support = same.sum(axis=0), (scores * same).sum(axis=0)
        carried = (2 * votes > answered) & ((votes > 1) | (support >= _CONFIDENT_ALONE))
        doubt[carried] = 1 + support[carried]
    order = np.argsort(-doubt, kind="stable")
    return at[order[doubt[order] > 0]]
