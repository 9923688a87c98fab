"""The figures for one classifier, and for one pair."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from routelab.evaluation.confusion import NO_ANSWER, macro_f1
from routelab.evaluation.design import Design, Flags, Floats, Ints
from routelab.evaluation.intervals import Estimate, Paired, paired, proportion
from routelab.lab.evidence.evidence import ClassifierVerdicts, Evidence, both_saw
from routelab.lab.results.result import with_interval
from routelab.store.schema import DECLINED, ESCAPED, FAILED


def accuracy(
    evidence: Evidence, judged: ClassifierVerdicts, within: Flags | None = None
) -> tuple[Estimate, int]:
    """A classifier's accuracy and its number of labels, on all items or on those `within`."""
    rows = slice(None) if within is None else within[judged.at]
    has_label, design = evidence.labelled(judged.at[rows], judged.weight[rows])
    return proportion(judged.right[rows][has_label], design), len(design)


def agreement(
    evidence: Evidence,
    first: ClassifierVerdicts,
    second: ClassifierVerdicts,
    within: Flags | None = None,
) -> tuple[Estimate, int]:
    """How often two classifiers gave the same answer, and on how many items that both saw."""
    ours, theirs, weight = both_saw(first, second)
    at = first.at[ours]
    rows = slice(None) if within is None else within[at]
    same = agree(first.answer[ours], second.answer[theirs])[rows]
    return proportion(same, evidence.design(at[rows], weight[rows])), len(same)


def agree(first: Ints, second: Ints) -> Flags:
    """Two classifiers that both gave no answer do not agree."""
    same: Flags = (first == second) & (first != 0)
    return same


def labelled_answers(
    evidence: Evidence, judged: ClassifierVerdicts
) -> tuple[Flags, Ints, Ints, Design]:
    """Which verdicts have labels; and for those, the truth, the answer and the design."""
    rows, design = evidence.labelled(judged.at, judged.weight)
    truth = evidence.label[judged.at[rows]]
    return rows, truth, np.where(judged.right[rows], truth, judged.answer[rows]), design


def _named(evidence: Evidence, predicted: Ints) -> Ints:
    """A wrong "not urgent" is a miss, but names no label."""
    return np.where(evidence.vocabulary.denied[predicted] != 0, NO_ANSWER, predicted)


def score(evidence: Evidence, judged: ClassifierVerdicts) -> dict[str, Any]:
    rows, truth, predicted, design = labelled_answers(evidence, judged)
    right, answered = judged.right[rows], predicted != 0
    outcome = judged.column("outcome")
    everything = evidence.design(judged.at, judged.weight)
    scores = {
        "classifier": judged.name,
        "type": judged.type,
        "n": len(design),
        **with_interval("accuracy", proportion(right, design)),
        **with_interval("macro_f1", macro_f1(truth, _named(evidence, predicted), design)),
        "n_answered": int(answered.sum()),
        **with_interval(
            "accuracy_when_answered", proportion(right[answered], design.take(answered))
        ),
        "judged": len(outcome),
    }
    for name, rate, code in (
        ("failed", "failure_rate", FAILED),
        ("escaped", "escape_rate", ESCAPED),
        ("declined", "decline_rate", DECLINED),
    ):
        scores[name] = int((outcome == code).sum())
        scores |= with_interval(rate, proportion(outcome == code, everything))
    latency, cost = (_known(judged.column(name)) for name in ("latency_ms", "cost_usd"))
    median, slow = np.quantile(latency, [0.5, 0.95]) if len(latency) else (math.nan, math.nan)
    return scores | {
        "latency_ms_p50": median,
        "latency_ms_p95": slow,
        "n_latency": len(latency),
        "cost_usd_per_1000": mean_cost(judged) * 1000,
        "n_cost": len(cost),
    }


def mean_cost(judged: ClassifierVerdicts) -> float:
    """The mean cost of a verdict. It is unknown if only those that needed no call have a cost."""
    known = _known(judged.column("cost_usd"))
    return float(known.mean()) if known.any() or len(known) == len(judged.at) else math.nan


def _known(values: Floats) -> Floats:
    return values[~np.isnan(values)]


def score_pair(
    evidence: Evidence, first: ClassifierVerdicts, second: ClassifierVerdicts
) -> tuple[dict[str, Any], Paired]:
    ours, theirs, weight = both_saw(first, second)
    at = first.at[ours]
    same = first.answer[ours] == second.answer[theirs]
    rows, design = evidence.labelled(at, weight)
    test = paired(first.right[ours][rows], second.right[theirs][rows], design, ~same[rows])
    return {
        "a": first.name,
        "b": second.name,
        "n": len(design) if evidence.label.any() else len(at),
        "n_both": len(at),
        **with_interval("agreement", agreement(evidence, first, second)[0]),
        **dict(zip(("difference", "low", "high"), test.difference, strict=True)),
        "p_value": test.p_value,
        "p_value_uncorrected": test.p_value,
        "only_a_right": test.only_first,
        "only_b_right": test.only_second,
    }, test


def majority_baseline(
    evidence: Evidence, among: ClassifierVerdicts | None = None
) -> dict[str, Any] | None:
    """Always answering the commonest label. It is picked on the same labels, which flatters it.

    To be set beside a classifier, it must be measured `among` the requests that this one saw.
    Others, such as an agent's later turns, may have quite another mix of labels.
    """
    seen = among.at if among else np.arange(len(evidence.label))
    rows, design = evidence.labelled(seen, among.weight if among else np.ones(len(seen)))
    if not len(design):
        return None
    truth = evidence.label[seen[rows]]
    commonest = int(np.bincount(truth, design.weights).argmax())
    return {
        "label": evidence.vocabulary.name(commonest),
        "n": len(design),
        **with_interval("accuracy", proportion(truth == commonest, design)),
    }


def split_by(keys: Ints) -> Iterator[tuple[int, Ints]]:
    """Each distinct key, with the rows that have it."""
    order = np.argsort(keys, kind="stable")
    distinct, starts = np.unique(keys[order], return_index=True)
    return zip(distinct.tolist(), np.split(order, starts[1:]), strict=False)


def per_label(evidence: Evidence, judged: ClassifierVerdicts) -> pd.DataFrame:
    _, truth, predicted, design = labelled_answers(evidence, judged)
    right, predicted = truth == predicted, _named(evidence, predicted)
    true_rows, predicted_rows = dict(split_by(truth)), dict(split_by(predicted))
    none = np.empty(0, dtype=np.intp)
    table = []
    for code in sorted((true_rows.keys() | predicted_rows.keys()) - {0}):
        were, said = true_rows.get(code, none), predicted_rows.get(code, none)
        table.append(
            {
                "classifier": judged.name,
                "label": evidence.vocabulary.name(code),
                "n": len(were),
                "missed": int((~right[were]).sum()),
                **with_interval("recall", proportion(right[were], design.take(were))),
                "n_predicted": len(said),
                **with_interval("precision", proportion(right[said], design.take(said))),
            }
        )
    return pd.DataFrame(table)
