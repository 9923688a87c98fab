"""How a trained model measures up, on one axis, to the labels and to the call it would replace."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from routelab.core import wording as say
from routelab.core.verdict import FREE_TYPES
from routelab.evaluation.calibration import folds_of
from routelab.evaluation.certify import point_threshold
from routelab.evaluation.design import Design, Flags, Floats, Ints
from routelab.evaluation.intervals import finding, paired, proportion
from routelab.lab.evidence import scores
from routelab.lab.evidence.evidence import ClassifierVerdicts, Evidence
from routelab.lab.results.result import interval_of, with_interval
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
    """Its label had no say in the threshold, so it can show what the threshold is worth."""


def out_of_sample(rows: AxisRows, report: AxisReport, at: Ints, max_error: float) -> Predicted:
    evidence, at = rows.evidence, at[report.rows]
    codes = {value: evidence.vocabulary.find(str(value)) or 0 for value in set(report.values)}
    guess = np.array([codes[value] for value in report.values], dtype=np.int64)
    answered, fair = ~report.declined, np.ones(len(at), dtype=bool)
    if report.bound_on == "error" and report.certified:
        fair = ~report.held_out
    elif report.bound_on == "error" and len(at):
        # The saved threshold was set on these very rows, so each fold gets one set on the others.
        has_label = evidence.label[at] != 0
        wrong = ~evidence.vocabulary.is_right(guess, evidence.label[at])
        unfamiliar = report.declined & (report.confidences >= report.threshold)
        folds = folds_of(evidence.design(at, np.ones(len(at))).groups)
        weights = np.ones(len(at))
        weights[has_label] = evidence.design_of_labels(at[has_label]).weights
        for fold in np.unique(folds):
            others = (folds != fold) & has_label & ~unfamiliar
            found = point_threshold(
                report.confidences[others], wrong[others], max_error, weights=weights[others]
            )
            reached = report.confidences >= (math.inf if found is None else found)
            answered = np.where(folds == fold, reached & ~unfamiliar, answered)
    return Predicted(at, guess, report.confidences.astype(float), answered, fair)


def the_call(rows: AxisRows) -> ClassifierVerdicts | None:
    """The teacher, or else the paid classifier that is right most often."""
    evidence = rows.evidence
    paid = [it for it in evidence.classifiers.values() if it.type not in FREE_TYPES]

    def accuracy(judged: ClassifierVerdicts) -> float:
        return float(np.nan_to_num(scores.accuracy(evidence, judged)[0].value))

    return rows.teacher or max(paid, key=accuracy, default=None)


def measure(rows: AxisRows, report: AxisReport, predicted: Predicted) -> dict[str, Any]:
    evidence, at = rows.evidence, predicted.at
    right = evidence.vocabulary.is_right(predicted.guess, evidence.label[at])
    has_label = evidence.label[at] != 0
    design = evidence.design_of_labels(at[has_label])
    row: dict[str, Any] = {
        "axis": evidence.axis.name,
        "teacher": rows.teacher and rows.teacher.name,
        "n_fit": report.n_fit,
        "n_certify": report.n_certify,
        "threshold": report.threshold,
        "certified": report.certified,
        "error_bound": report.error_bound,
        "bound_on": report.bound_on,
        "rows_needed": report.rows_needed,
        "uses_encoder": report.uses_encoder,
        "n": len(design),
        **with_interval("accuracy", proportion(right[has_label], design)),
        "n_coverage": len(at),
        **with_interval("coverage", proportion(predicted.answered, _traffic(evidence, at))),
    }
    call = the_call(rows)
    return row | {"call": call and _beside(evidence, call, predicted, right, row["coverage"])}


def _traffic(evidence: Evidence, at: Ints, among: ClassifierVerdicts | None = None) -> Design:
    """With a teacher, the rows are the traffic. Labels alone may have been drawn unevenly."""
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
    at, call_right = predicted.at[ours], call.right[theirs]
    same = scores.agree(predicted.guess[ours], call.answer[theirs])
    fair = predicted.fair[ours] & (evidence.label[at] != 0)
    chained = np.where(predicted.answered[ours], right[ours], call_right)[fair]
    fair_design = evidence.design_of_labels(at[fair], call)
    gain = paired(chained, call_right[fair], fair_design)
    has_label = evidence.label[at] != 0
    alone = paired(
        right[ours][has_label],
        call_right[has_label],
        evidence.design_of_labels(at[has_label], call),
    )
    accuracy, n = scores.accuracy(evidence, call)
    latency, cost = call.rows["latency_ms"].mean(), scores.mean_cost(call)
    return {
        "classifier": call.name,
        "n": n,
        **with_interval("accuracy", accuracy),
        "model_is": finding(alone.difference, alone.p_value),
        "n_agreement": len(same),
        **with_interval("agreement", proportion(same, _traffic(evidence, at, call))),
        "n_chained": len(fair_design),
        **with_interval("chained_accuracy", proportion(chained, fair_design)),
        **with_interval("chained_gain", gain.difference),
        "saved_ms_per_request": coverage * latency,
        "saved_usd_per_1000": coverage * cost * 1000,
    }


def describe(row: dict[str, Any], max_error: float, tolerance: float) -> str:
    """One axis in words, beginning with the answer to "can it replace the call?"."""
    call, coverage = row["call"], say.percent(row["coverage"])
    sentences = []
    if call and call["n_chained"]:
        name, (gain, low, high) = call["classifier"], interval_of(call, "chained_gain")
        verdict = "yes, in part" if row["coverage"] < 0.9 else "yes"
        if high < -tolerance or row["coverage"] < 0.01:
            verdict = "no"
        elif low < -tolerance:
            verdict = "too close to call"
        sentences.append(
            f"Can a local model replace {name} on {row['axis']}? {verdict.capitalize()}: in front "
            f"of it, the model answers {coverage} of requests and changes accuracy by "
            f"{say.points(gain)} points ({say.points(low)} to {say.points(high)}, n = {call['n_chained']:,})."
        )
    elif row["n_coverage"]:
        sentences.append(
            f"On {row['axis']}, the model answers {coverage} of requests and declines the rest."
        )
    else:
        sentences.append(f"On {row['axis']}, there are too few rows to test the model.")
    if row["n"]:
        rival = (
            f", against {say.percent(call['accuracy'])} for {call['classifier']}"
            if call and call["n"]
            else ""
        )
        accuracy = say.percent_range(interval_of(row, "accuracy"))
        sentences.append(
            f"Made to answer everything, it is right on {accuracy} of {say.count(row['n'], 'label')}{rival}."
        )
    if row["teacher"] and call["n_agreement"]:
        agreement = say.percent_range(interval_of(call, "agreement"))
        sentences.append(f"It agrees with its teacher on {agreement}, which is not accuracy.")
    what = "error" if row["bound_on"] == "error" else "disagreement with the teacher"
    if row["certified"]:
        sentences.append(
            f"Its {what} on what it answers is certified to be at most "
            f"{say.percent(row['error_bound'])}, with 95% confidence."
        )
    else:
        needed = row["rows_needed"]
        remedy = (
            f"about {needed:,} more rows would certify it"
            if needed
            else "more labels will not help"
        )
        sentences.append(
            f"Its threshold aims at {say.percent(max_error)} {what} but is uncertified; {remedy}."
        )
    return " ".join(sentences)
