"""Training a model on several axes, and certifying the threshold of exactly that model."""

import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from routelab.core.errors import DataError
from routelab.core.verdict import UNFAMILIAR
from routelab.evaluation.certify import (
    Certificate,
    certify_threshold,
    fewest_rows,
    point_threshold,
)
from routelab.learn.arrays import Bools, Floats, Ints
from routelab.learn.axis import AxisModel, Label
from routelab.learn.boilerplate import find_boilerplate
from routelab.learn.corpus import Corpus
from routelab.learn.encoder import DEFAULT_ENCODER, Encoder
from routelab.learn.fitting import Fit, fit_axis
from routelab.learn.model import LocalModel, fingerprints
from routelab.learn.reading import read
from routelab.learn.related import find_groups
from routelab.learn.splits import hold_out
from routelab.learn.targets import AxisData, as_values, check_data, truth_of

__all__ = ["AxisData", "AxisReport", "Training", "learning_curve", "train_model"]

_HELD_SHARE = 0.2
_HELD_SHARE_BESIDE_TEACHER = 0.5
_HELD_PER_FEWEST = 80
"""More held-out groups than this many times the fewest possible hardly tighten the bound."""
_RARE = 5
_CURVE_SHARES = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 1.0)
_CURVE_ROWS = 20_000


@dataclass(frozen=True, eq=False)
class AxisReport:
    n_fit: int
    n_certify: int
    threshold: float
    certified: bool
    error_bound: float | None
    bound_on: str
    """"error" against labels, or "disagreement" with the teacher."""
    rows_needed: int | None
    """About how many more rows would certify: 0 if certified, None if more would not help."""
    uses_encoder: bool
    encoder_share: float
    rows: Ints = field(repr=False)
    """The texts that have an out-of-sample prediction. The next four follow its order."""
    values: list[Label] = field(repr=False)
    confidences: Floats = field(repr=False)
    declined: Bools = field(repr=False)
    held_out: Bools = field(repr=False)
    """True where the saved model made the prediction, False where a fold's model did."""
    notes: list[str]


@dataclass(frozen=True, eq=False)
class Training:
    model: LocalModel
    reports: dict[str, AxisReport]
    notes: list[str]


class _Plan(NamedTuple):
    """What an axis is judged against, settled before any answer is seen."""

    rows: Ints
    bound_on: str
    reference: list[Label]
    """For each text, the answer that counts as right, or None."""
    weights: Floats
    share: float
    held: Bools
    n_groups: int


class _Answers(NamedTuple):
    rows: Ints
    values: list[Label]
    confidences: Floats
    familiar: Bools


def train_model(
    texts: Sequence[str],
    axes: Mapping[str, AxisData],
    *,
    sessions: Sequence[Hashable | None] | None = None,
    max_error: float = 0.05,
    encoder: Encoder | str | os.PathLike[str] | None = DEFAULT_ENCODER,
    preparation: Mapping[str, Any] | None = None,
    seed: int = 0,
    progress: Callable[[str], None] | None = None,
    certify: bool = True,
) -> Training:
    """Fits every axis. Without `certify`, no row is held out and no threshold has a bound."""
    texts = list(texts)
    _check(texts, axes, sessions)
    if not 0 < max_error < 1:
        raise DataError(f"The largest error must lie between 0 and 1, such as 0.05: {max_error}.")
    say = progress or _say_nothing
    say("Grouping sessions and near-duplicates")
    groups = find_groups(texts, None if sessions is None else list(sessions))
    plans = {name: _plan(data, groups, max_error, seed, certify) for name, data in axes.items()}
    held = np.any([plan.held for plan in plans.values()], axis=0)
    boilerplate = find_boilerplate(texts[row] for row in np.flatnonzero(~held))
    corpus = Corpus(texts, groups, boilerplate, encoder, say)

    model = LocalModel({}, dict(preparation or {}), {}, boilerplate)
    reports = {}
    for name, data in axes.items():
        say(f"Fitting {name}")
        model.axes[name], reports[name] = _train_axis(corpus, data, plans[name], max_error, seed)
        model.seen[name] = fingerprints(texts[row] for row in plans[name].rows)
        if reports[name].uses_encoder:
            model.encoder = corpus.encoder
    return Training(model, reports, corpus.notes)


def learning_curve(
    texts: Sequence[str],
    data: AxisData,
    *,
    sessions: Sequence[Hashable | None] | None = None,
    encoder: Encoder | str | os.PathLike[str] | None = DEFAULT_ENCODER,
    seed: int = 0,
) -> list[tuple[int, int, int]]:
    """Rows fitted, right and tested, for ever larger parts of the rows against one test split."""
    texts = list(texts)
    _check(texts, {"to be drawn": data}, sessions)
    groups = find_groups(texts, None if sessions is None else list(sessions))
    targets = as_values(data.targets, data.kind)
    has_target = np.array([target is not None for target in targets])
    share = min(_HELD_SHARE, _HELD_SHARE * _CURVE_ROWS / has_target.sum())
    held = hold_out(groups, has_target, share, seed)
    test, rest = np.flatnonzero(has_target & held), np.flatnonzero(has_target & ~held)
    if not len(test):
        return []
    boilerplate = find_boilerplate(texts[row] for row in np.flatnonzero(~held))
    corpus = Corpus(texts, groups, boilerplate, encoder, _say_nothing)
    rest = np.random.default_rng(seed).permutation(rest)
    sizes = {round(share * len(rest)) for share in _CURVE_SHARES}
    curve = []
    for size in sorted(it for it in sizes if it >= min(10, len(rest))):
        fit = fit_axis(corpus, np.sort(rest[:size]), rest[:0], data, seed)
        answers = _answer(fit.model, corpus, test)
        right = sum(value == targets[row] for row, value in zip(test, answers.values, strict=True))
        curve.append((size, right, len(test)))
    return curve


def _say_nothing(message: str) -> None:
    pass


def _check(
    texts: Sequence[str], axes: Mapping[str, AxisData], sessions: Sequence[Any] | None
) -> None:
    if not axes:
        raise DataError("There is no axis to train.")
    for row, text in enumerate(texts):
        if not isinstance(text, str):
            raise DataError(f"Text {row} is {text!r}, which is not a string.")
    if sessions is not None and len(sessions) != len(texts):
        raise DataError(f"There are {len(sessions):,} sessions for {len(texts):,} texts.")
    for name, data in axes.items():
        check_data(name, data, len(texts))


def _plan(data: AxisData, groups: Ints, max_error: float, seed: int, certify: bool) -> _Plan:
    targets = as_values(data.targets, data.kind)
    has_target = np.array([target is not None for target in targets])
    taught = has_target & (False if data.taught is None else np.array(data.taught, dtype=bool))
    fewest = fewest_rows(max_error)
    weights = np.ones(len(targets))
    share = _HELD_SHARE_BESIDE_TEACHER if taught.any() else _HELD_SHARE
    # Labels give the better bound, but only a few times the fewest can spare an error or two.
    if not taught.any() or share * len(set(groups[has_target & ~taught])) >= 3 * fewest:
        bound_on = "error"
        reference = [None if taught[row] else it for row, it in enumerate(targets)]
        if data.weights is not None:
            weights = np.array([1.0 if it is None else it for it in data.weights])
    else:
        bound_on, share = "disagreement", _HELD_SHARE
        verdicts = [None] * len(targets) if data.teacher is None else data.teacher
        reference = [
            targets[row] if taught[row] else it if has_target[row] else None
            for row, it in enumerate(as_values(verdicts, data.kind))
        ]
    judged = np.array([it is not None for it in reference])
    n_groups = len(set(groups[judged]))
    share = min(share, _HELD_PER_FEWEST * fewest / n_groups)
    held = np.zeros(len(targets), dtype=bool)
    if certify and share * n_groups >= fewest:
        held = hold_out(groups, judged, share, seed)
    return _Plan(np.flatnonzero(has_target), bound_on, reference, weights, share, held, n_groups)


def _train_axis(
    corpus: Corpus, data: AxisData, plan: _Plan, max_error: float, seed: int
) -> tuple[AxisModel, AxisReport]:
    fitted, held = plan.rows[~plan.held[plan.rows]], plan.rows[plan.held[plan.rows]]
    traffic = np.setdiff1d(np.flatnonzero(~plan.held), plan.rows)
    fit = fit_axis(corpus, fitted, traffic, data, seed)
    checked = _answer(fit.model, corpus, held)
    certificate = None
    if len(held):
        rows, confidences, wrong = _judge(checked, plan)
        certificate = certify_threshold(
            confidences, wrong, max_error, weights=plan.weights[rows], groups=corpus.groups[rows]
        )
    threshold = None if certificate is None else certificate.threshold
    if len(held) and threshold is None:
        # With no certificate to keep true, the held-out rows are worth more as training rows.
        fitted, held = plan.rows, held[:0]
        fit = fit_axis(corpus, fitted, traffic, data, seed)
        checked = _answer(fit.model, corpus, held)

    model = fit.model
    model.certified, model.max_error = threshold is not None, max_error
    model.bound_on = plan.bound_on
    model.threshold = _estimate_threshold(fit, plan, max_error) if threshold is None else threshold
    model.facts = {"n_fit": len(fitted), "encoder_share": fit.encoder_share}
    n_certify, error_bound = 0, None
    if certificate is not None and model.certified:
        n_certify, error_bound = (
            sum(plan.reference[it] is not None for it in held),
            certificate.error_bound,
        )
        answered = checked.familiar & (checked.confidences >= model.threshold)
        coverage = float(np.average(answered, weights=plan.weights[held]))
        model.facts |= {"n_certify": n_certify, "error_bound": error_bound, "coverage": coverage}

    rows_needed = 0 if model.certified else _rows_needed(certificate, fit, plan, corpus, max_error)
    rows = np.concatenate([fit.rows, checked.rows])
    order = np.argsort(rows)
    values = fit.values + checked.values
    confidences = np.concatenate([fit.confidences, checked.confidences])
    declined = ~np.concatenate([fit.familiar, checked.familiar]) | (confidences < model.threshold)
    return model, AxisReport(
        n_fit=len(fitted),
        n_certify=n_certify,
        threshold=model.threshold,
        certified=model.certified,
        error_bound=error_bound,
        bound_on=plan.bound_on,
        rows_needed=rows_needed,
        uses_encoder=model.head is not None,
        encoder_share=fit.encoder_share,
        rows=rows[order],
        values=[values[it] for it in order],
        confidences=confidences[order],
        declined=declined[order],
        held_out=order >= len(fit.rows),
        notes=_notes(model, [data.targets[row] for row in fitted], corpus),
    )


def _answer(model: AxisModel, corpus: Corpus, rows: Ints) -> _Answers:
    """Answers by the code that serves, so that a certificate is about what gets served."""
    glances = [model.glance(read(corpus.texts[row], corpus.boilerplate)) for row in rows]
    hard = [row for row, it in zip(rows, glances, strict=True) if model.needs_encoder(it)]
    embeddings = corpus.embed_as_served(hard)
    answers = [model.decide(it, embeddings.get(row)) for row, it in zip(rows, glances, strict=True)]
    return _Answers(
        rows,
        [it.value for it in answers],
        np.array([it.confidence for it in answers]),
        np.array([it.reason != UNFAMILIAR for it in answers], dtype=bool),
    )


def _judge(answers: _Answers | Fit, plan: _Plan) -> tuple[Ints, Floats, Bools]:
    """The rows that a threshold decides on, their confidences, and which are wrong."""
    reference = [plan.reference[row] for row in answers.rows]
    kept = answers.familiar & np.array([it is not None for it in reference], dtype=bool)
    wrong = np.array([a != b for a, b in zip(answers.values, reference, strict=True)], dtype=bool)
    return answers.rows[kept], answers.confidences[kept], wrong[kept]


def _estimate_threshold(fit: Fit, plan: _Plan, max_error: float) -> float:
    rows, confidences, wrong = _judge(fit, plan)
    threshold = point_threshold(confidences, wrong, max_error, weights=plan.weights[rows])
    if threshold is None:
        # No confidence seen in validation was good enough, so only a higher one is.
        return min(max(1 - max_error, float(confidences.max(initial=0)) + 1e-6), 1.0)
    return threshold


def _rows_needed(
    certificate: Certificate | None, fit: Fit, plan: _Plan, corpus: Corpus, max_error: float
) -> int | None:
    """Cross-validation saw more rows than any held-out part, so it tells whether more would help."""
    rows, confidences, wrong = _judge(fit, plan)
    validated = certify_threshold(
        confidences, wrong, max_error, weights=plan.weights[rows], groups=corpus.groups[rows]
    )
    needed = (certificate or validated).rows_needed
    if needed is None or (len(rows) and validated.rows_needed is None):
        return None
    if certificate is not None:
        return int(np.ceil(needed / plan.share))
    rows_per_group = sum(value is not None for value in plan.reference) / plan.n_groups
    groups = fewest_rows(max_error) / plan.share - plan.n_groups
    return max(int(np.ceil(groups * rows_per_group)), 1)


def _notes(model: AxisModel, targets: Sequence[Any], corpus: Corpus) -> list[str]:
    notes = []
    counts = truth_of(as_values(targets, model.kind), model.labels, model.kind).sum(axis=0)
    rare = [str(label) for label, count in zip(model.labels, counts, strict=True) if count < _RARE]
    if len(model.labels) == 1 and model.kind != "tags":
        notes.append(f'Every row has the label "{model.labels[0]}", so it is the only answer.')
    elif rare:
        more = f" and {len(rare) - 8} more" if len(rare) > 8 else ""
        notes.append(
            f"Labels with fewer than {_RARE} rows will seldom be chosen: "
            f"{', '.join(rare[:8])}{more}."
        )
    if corpus.encoder is not None and model.head is None:
        notes.append("The encoder is left out, since it did not help in validation.")
    return notes
