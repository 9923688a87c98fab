"""Setting a model's threshold: by a certificate on held-out texts, or else by cross-validation."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from routelab.evaluation.advice import NO_HELP, NONE_NEEDED, LabelsNeeded
from routelab.evaluation.certify import certify_threshold, labels_needed, point_threshold
from routelab.evaluation.mean_test import Sample
from routelab.evaluation.no_worse import Forecast, certify_no_worse
from routelab.learn.arrays import Bools, Floats, Ints
from routelab.learn.axis import Label
from routelab.learn.fitting import Fit
from routelab.learn.plan import (
    TIE,
    Plan,
    labels_short_of_error_bound,
    labels_to_hold_out,
    random_labels_of,
)
from routelab.learn.targets import AxisData, Call


class Answers(NamedTuple):
    """What a model says about the texts at `rows`."""

    rows: Ints
    values: list[Label]
    confidences: Floats
    familiar: Bools


@dataclass(frozen=True)
class Promise:
    threshold: float | None
    """None if nothing is certified."""
    labels_needed: LabelsNeeded = NONE_NEEDED
    supported_error: float | None = None
    max_disagreement: float | None = None


def certify(fit: Fit, held: Answers, plan: Plan, data: AxisData, groups: Ints) -> Promise:
    """`held` are the fitted model's answers on the held-out texts."""
    if not len(held.rows):
        return Promise(None, NO_HELP)
    if plan.bound_on == "loss":
        assert data.call is not None
        promise = _certify_against_call(fit, held, plan, data.call, groups)
        # The test counts held-out labels, and only a part of those that a user gives is held out.
        needed = (count and labels_to_hold_out(data, count) for count in promise.labels_needed)
        rounded = (count and round(count, 2 - len(str(count))) for count in needed)
        return replace(promise, labels_needed=LabelsNeeded(*rounded))
    sample = _errors(held, plan, groups)
    found = certify_threshold(
        sample.confidence,
        sample.values,
        plan.limit,
        weights=sample.weights,
        groups=sample.groups,
        advise=False,
    )
    return Promise(found.threshold)


def without_certificate(
    fit: Fit, failed: Promise, plan: Plan, data: AxisData, groups: Ints
) -> tuple[float, Promise]:
    """A cross-validated threshold, and advice. Validation sees more labels than a held-out part."""
    answers = Answers(fit.rows, fit.values, fit.confidences, fit.familiar)
    if plan.bound_on == "loss":
        assert data.call is not None
        forecast = _forecast(fit, data.call)
        order = np.argsort(-forecast.confidence)
        allowed = plan.limit * np.count_nonzero(data.call.weights[fit.rows])
        within = np.flatnonzero(np.cumsum(np.append(0, forecast.loss[order])) <= allowed)[-1]
        first_refused = np.append(forecast.confidence[order], -1e-6)[within]
        return min(float(first_refused) + 1e-6, 1.0), failed
    sample = _errors(answers, plan, groups)
    threshold = point_threshold(
        sample.confidence, sample.values, plan.limit, weights=sample.weights
    )
    if threshold is None:
        # No confidence seen in validation was good enough, so only a higher one is.
        threshold = min(max(1 - plan.limit, float(sample.confidence.max(initial=0)) + 1e-6), 1.0)
    if plan.bound_on == "disagreement":
        # Labels do not help this bound, but enough of them replace it with one on error.
        short = labels_short_of_error_bound(random_labels_of(data), groups, plan.limit)
        return threshold, Promise(None, LabelsNeeded(short, short, None))
    return threshold, Promise(None, labels_needed(sample, plan.limit, tested_share=plan.share))


def supported_error(held: Answers, plan: Plan, groups: Ints) -> float | None:
    """The lowest looser limit that the same held-out texts would certify."""
    sample = _errors(held, plan, groups)
    return certify_threshold(
        sample.confidence, sample.values, plan.limit, weights=sample.weights, groups=sample.groups
    ).supported_error


def _differ(values: list[Label], others: list[Label]) -> Bools:
    return np.array([a != b for a, b in zip(values, others, strict=True)], dtype=bool)


def _errors(answers: Answers, plan: Plan, groups: Ints) -> Sample:
    """The answers that a threshold decides on, with 1 for each that is wrong."""
    reference = [plan.reference[row] for row in answers.rows]
    wrong = _differ(answers.values, reference).astype(float)
    weights = plan.weights[answers.rows].astype(float)
    sample = Sample(answers.confidences.astype(float), wrong, weights, groups[answers.rows])
    return sample.take(answers.familiar & _differ(reference, [None] * len(reference)))


def _takes_over(answers: Answers | Fit, call: Call) -> Bools:
    """An escape or a "no" passes the request on to the call, as a decline does."""
    closes = np.array([value not in call.passed_on for value in answers.values], dtype=bool)
    takes_over: Bools = answers.familiar & closes
    return takes_over


def _forecast(fit: Fit, call: Call) -> Forecast:
    said = [call.answers[row] for row in fit.rows]
    kept = (call.weights[fit.rows] > 0) & _takes_over(fit, call) & _differ(fit.values, said)
    loss = fit.probability_of(said) - fit.probability_of(fit.values)
    return Forecast(fit.confidences[kept].astype(float), loss[kept].astype(float))


def _certify_against_call(fit: Fit, held: Answers, plan: Plan, call: Call, groups: Ints) -> Promise:
    rows = held.rows
    said, reference = [call.answers[row] for row in rows], [plan.reference[row] for row in rows]
    confidence = np.where(_takes_over(held, call), held.confidences, -np.inf)
    differs = _differ(held.values, said) & np.isfinite(confidence)
    loss = _differ(held.values, reference).astype(float) - _differ(said, reference)
    # A tie may be settled in the call's favour, if the call answered at all.
    is_tie = np.array([label is TIE for label in reference], dtype=bool)
    loss[is_tie] = (differs & _differ(said, [None] * len(rows)))[is_tie]
    has_label = _differ(reference, [None] * len(rows)) & (call.weights[rows] > 0)
    weights = call.weights[rows] * np.where(has_label, plan.weights[rows], 1)
    traffic = Sample(confidence, differs.astype(float), weights.astype(float), groups[rows])
    found = certify_no_worse(
        traffic.take(plan.held_traffic[rows]),
        traffic._replace(values=loss).take(has_label),
        differs[has_label],
        _forecast(fit, call),
        plan.limit,
    )
    return Promise(found.threshold, found.labels_needed, None, found.max_disagreement)
