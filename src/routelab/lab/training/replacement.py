"""How a trained model measures up, on one axis, to the labels and to the call it would replace."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from routelab.evaluation.calibration import folds_of
from routelab.evaluation.certify import point_threshold
from routelab.evaluation.design import Design, Flags, Floats, Ints
from routelab.evaluation.intervals import finding, paired, proportion
from routelab.lab.evidence import scores
from routelab.lab.evidence.evidence import ClassifierVerdicts, Evidence
from routelab.lab.results.result import with_interval
from routelab.lab.training.training_set import AxisRows
from routelab.learn.training import AxisReport


@dataclass(frozen=True, eq=False)
class Predicted:
    """Answers on items that the answering model was not fitted on, in the order of the items."""

    at: Ints
    guess: Ints
    confidence: Floats
    answered: Flags
    fair: Flags
    """Whether the item can show what the threshold is worth."""
    is_traffic: Flags
    """Whether it belongs to a random sample of the traffic, or else of the labels."""


def out_of_sample(rows: AxisRows, report: AxisReport, at: Ints) -> Predicted:
    evidence, at = rows.evidence, at[report.rows]
    codes = {value: evidence.vocabulary.find(str(value)) or 0 for value in set(report.values)}
    guess = np.array([codes[value] for value in report.values], dtype=np.int64)
    answered, fair = ~report.declined, np.ones(len(at), dtype=bool)
    has_label = evidence.label[at] != 0
    if report.bound_on == "error" and report.certified:
        fair = ~report.held_out
    elif report.bound_on == "error" and len(at):
        answered = _cross_validated(evidence, report, at, guess)
    if rows.data.call is not None:
        answered &= [value not in rows.data.call.passed_on for value in report.values]
    if len(report.held_traffic):
        is_traffic = np.isin(report.rows, report.held_traffic)
    else:
        # Every label is validated but only some other texts, so the two do not mix.
        unlabelled = evidence.any_label[at] == 0
        is_traffic = unlabelled if unlabelled.sum() > has_label.sum() else has_label
    return Predicted(at, guess, report.confidences.astype(float), answered, fair, is_traffic)


def _cross_validated(evidence: Evidence, report: AxisReport, at: Ints, guess: Ints) -> Flags:
    """The saved threshold was set on these very labels, so each fold gets one set on the others."""
    has_label = evidence.label[at] != 0
    wrong = ~evidence.vocabulary.is_right(guess, evidence.label[at])
    familiar = ~report.declined | (report.confidences < report.threshold)
    folds = folds_of(evidence.design(at, np.ones(len(at))).groups)
    weights, answered = np.ones(len(at)), np.zeros(len(at), dtype=bool)
    weights[has_label] = evidence.design_of_labels(at[has_label]).weights
    for fold in np.unique(folds):
        others = (folds != fold) & has_label & familiar
        threshold = point_threshold(
            report.confidences[others], wrong[others], report.limit, weights=weights[others]
        )
        reached = report.confidences >= (math.inf if threshold is None else threshold)
        answered |= (folds == fold) & reached & familiar
    return answered


def measure(rows: AxisRows, report: AxisReport, predicted: Predicted) -> dict[str, Any]:
    evidence, at, traffic = rows.evidence, predicted.at, predicted.is_traffic
    right = evidence.vocabulary.is_right(predicted.guess, evidence.label[at])
    has_label = evidence.label[at] != 0
    design = evidence.design_of_labels(at[has_label])
    coverage = proportion(predicted.answered[traffic], _traffic(evidence, at[traffic]))
    baseline = scores.majority_baseline(evidence)
    accuracy = proportion(right[has_label], design)
    return {
        "axis": evidence.axis.name,
        "teacher": rows.teacher and rows.teacher.name,
        "n_fit": report.n_fit,
        "n_certify": report.n_certify,
        "threshold": report.threshold,
        "certified": report.certified,
        "target": report.limit,
        "error_bound": report.error_bound,
        "bound_on": report.bound_on,
        "supported_error": report.supported_error,
        "rows_needed": report.labels_needed.likely,
        "rows_needed_low": report.labels_needed.low,
        "rows_needed_high": report.labels_needed.high,
        "uses_encoder": report.uses_encoder,
        "n": len(design),
        "ties": sum(rows.data.tied or ()),
        **with_interval("accuracy", accuracy),
        "beats_baseline": baseline and bool(accuracy.low > baseline["accuracy"]),
        "n_coverage": int(traffic.sum()),
        **with_interval("coverage", coverage),
        "call": rows.call and _beside(evidence, rows.call, predicted, right, coverage.value),
    }


def share_calls(measured: list[dict[str, Any]], axes_of_call: dict[str, list[str]]) -> None:
    """A call that answers several axes is spared only where all of them are answered locally."""
    coverage = {row["axis"]: row["coverage"] for row in measured}
    for row in measured:
        if call := row["call"]:
            axes = axes_of_call[row["axis"]]
            call["other_axes"] = [axis for axis in axes if axis not in coverage]
            least = min(coverage[axis] for axis in (row["axis"], *axes) if axis in coverage)
            if least < row["coverage"]:
                for key in ("saved_ms_per_request", "saved_usd_per_1000"):
                    call[key] *= least / row["coverage"]


def _traffic(evidence: Evidence, at: Ints, among: ClassifierVerdicts | None = None) -> Design:
    """Labelled items may have been drawn unevenly, so they get their weights."""
    if evidence.label[at].all():
        return evidence.design_of_labels(at, among)
    return evidence.design(
        at, among.weight[among.at.searchsorted(at)] if among else np.ones(len(at))
    )


def _beside(
    evidence: Evidence,
    call: ClassifierVerdicts,
    predicted: Predicted,
    right: Flags,
    coverage: float,
) -> dict[str, Any]:
    _, ours, theirs = np.intersect1d(predicted.at, call.at, return_indices=True)
    at, call_right, traffic = predicted.at[ours], call.right[theirs], predicted.is_traffic[ours]
    same = scores.agree(predicted.guess[ours], call.answer[theirs])[traffic]
    has_label = evidence.label[at] != 0
    design = evidence.design_of_labels(at[has_label], call)
    alone = paired(right[ours][has_label], call_right[has_label], design)
    fair = predicted.fair[ours] & has_label
    chained = np.where(predicted.answered[ours], right[ours], call_right)[fair]
    fair_design = evidence.design_of_labels(at[fair], call)
    gain = paired(chained, call_right[fair], fair_design)
    accuracy, n = scores.accuracy(evidence, call)
    return {
        "classifier": call.name,
        "n": n,
        **with_interval("accuracy", accuracy),
        "model_accuracy": proportion(right[ours][has_label], design).value,
        "model_is": finding(alone.difference, alone.p_value),
        "n_agreement": len(same),
        **with_interval("agreement", proportion(same, _traffic(evidence, at[traffic], call))),
        "n_chained": len(fair_design),
        **with_interval("chained_accuracy", proportion(chained, fair_design)),
        **with_interval("chained_gain", gain.difference),
        "chained_is": finding(gain.difference, gain.p_value),
        "saved_ms_per_request": coverage * call.rows["latency_ms"].mean(),
        "saved_usd_per_1000": coverage * scores.mean_cost(call) * 1000,
    }
