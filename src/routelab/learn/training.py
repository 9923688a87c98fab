"""Training a model on several axes, and certifying the threshold of exactly that model."""

import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from routelab.core.errors import DataError
from routelab.evaluation.advice import LabelsNeeded
from routelab.learn import promises
from routelab.learn.arrays import Bools, Floats, Ints
from routelab.learn.axis import AxisModel, Label
from routelab.learn.boilerplate import find_boilerplate
from routelab.learn.corpus import Corpus
from routelab.learn.encoder import DEFAULT_ENCODER, Encoder
from routelab.learn.fitting import Fit, fit_axis
from routelab.learn.model import LocalModel, fingerprints
from routelab.learn.plan import HELD_SHARE, BoundOn, Plan, make_plan
from routelab.learn.promises import Answers
from routelab.learn.reading import read
from routelab.learn.related import find_groups
from routelab.learn.splits import hold_out
from routelab.learn.targets import AxisData, as_values, check_data, truth_of
from routelab.learn.unseen import UnseenAnswer, UnseenAnswers, estimate_answers

__all__ = ["AxisData", "AxisReport", "Training", "learning_curve", "train_model"]

_RARE = 5
_CURVE_SHARES = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 1.0)
_CURVE_ROWS = 20_000


@dataclass(frozen=True, eq=False)
class AxisReport:
    n_fit: int
    n_certify: int
    threshold: float
    certified: bool
    limit: float
    """The bound that was aimed at."""
    bound_on: BoundOn
    labels_needed: LabelsNeeded
    supported_error: float | None
    uses_encoder: bool
    encoder_share: float
    rows: Ints = field(repr=False)
    """The texts that have an out-of-sample prediction. The next five follow its order."""
    values: list[Label] = field(repr=False)
    confidences: Floats = field(repr=False)
    declined: Bools = field(repr=False)
    familiar: Bools = field(repr=False)
    held_out: Bools = field(repr=False)
    """True where the saved model made the prediction, False where a fold's model did."""
    held_traffic: Ints = field(repr=False)
    """The held-out texts that are a random sample of what the call saw."""
    notes: list[str]

    @property
    def error_bound(self) -> float | None:
        return self.limit if self.certified else None

    @property
    def rows_needed(self) -> int | None:
        return self.labels_needed.likely


@dataclass(frozen=True, eq=False)
class Training:
    model: LocalModel
    reports: dict[str, AxisReport]
    notes: list[str]


def train_model(
    texts: Sequence[str],
    axes: Mapping[str, AxisData],
    *,
    sessions: Sequence[Hashable | None] | None = None,
    max_error: float | None = None,
    encoder: Encoder | str | os.PathLike[str] | None = DEFAULT_ENCODER,
    preparation: Mapping[str, Any] | None = None,
    seed: int = 0,
    progress: Callable[[str], None] | None = None,
    certify: bool = True,
) -> Training:
    """Fit every axis. Without `certify`, nothing is held out and no threshold has a bound.

    Without `max_error`, an axis that has a call promises to lose at most a point against it.
    """
    texts = list(texts)
    _check(texts, axes, sessions)
    if max_error is not None and not 0 < max_error < 1:
        raise DataError(f"The largest error must lie between 0 and 1, such as 0.05: {max_error}.")
    say = progress or _say_nothing
    say("Grouping sessions and near-duplicates")
    groups = find_groups(texts, None if sessions is None else list(sessions))
    plans = {name: make_plan(data, groups, max_error, seed) for name, data in axes.items()}
    if not certify:
        plans = {name: plan._replace(held=plan.held & False) for name, plan in plans.items()}
    held = np.any([plan.held for plan in plans.values()], axis=0)
    boilerplate = find_boilerplate(texts[row] for row in np.flatnonzero(~held))
    corpus = Corpus(texts, groups, boilerplate, encoder, say)

    model = LocalModel({}, dict(preparation or {}), {}, boilerplate)
    reports = {}
    for name, data in axes.items():
        say(f"Fitting {name}")
        model.axes[name], reports[name] = _train_axis(corpus, data, plans[name], seed)
        model.seen[name] = fingerprints(texts[row] for row in _with_target(data))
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
    most_rows: int | None = None,
) -> list[tuple[int, float, int]]:
    """Fit on growing parts of the rows, and count those fitted, right and tested on one split.

    Where there are labels, only they are tested, with their weights: to match a teacher is not
    to be right.
    """
    texts = list(texts)
    _check(texts, {"to be drawn": data}, sessions)
    groups = find_groups(texts, None if sessions is None else list(sessions))
    targets = as_values(data.targets, data.kind)
    has_target = np.array([target is not None for target in targets])
    scored = np.array([label is not None for label in data.labels()])
    if data.chosen is not None:
        scored &= ~np.asarray(data.chosen, dtype=bool)
    scored = scored if scored.any() else has_target
    share = min(HELD_SHARE, HELD_SHARE * _CURVE_ROWS / scored.sum())
    held = hold_out(groups, scored, share, seed)
    test, rest = np.flatnonzero(scored & held), np.flatnonzero(has_target & ~held)
    if not len(test):
        return []
    boilerplate = find_boilerplate(texts[row] for row in np.flatnonzero(~held))
    corpus = Corpus(texts, groups, boilerplate, encoder, _say_nothing)
    rest = np.random.default_rng(seed).permutation(rest)
    sizes = {round(share * len(rest)) for share in _CURVE_SHARES}
    weights = [1.0 if data.weights is None else data.weights[row] or 1.0 for row in test.tolist()]
    curve = []
    for size in sorted(size for size in sizes if min(10, len(rest)) <= size <= (most_rows or size)):
        fit = fit_axis(corpus, np.sort(rest[:size]), rest[:0], data, seed)
        answers = _answer(fit.model, corpus, test)
        right = [value == targets[row] for row, value in zip(test, answers.values, strict=True)]
        curve.append((size, float(np.average(right, weights=weights)) * len(test), len(test)))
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


def _with_target(data: AxisData) -> Ints:
    return np.flatnonzero([target is not None for target in data.targets])


def _train_axis(
    corpus: Corpus, data: AxisData, plan: Plan, seed: int
) -> tuple[AxisModel, AxisReport]:
    targeted, groups = _with_target(data), corpus.groups
    if plan.held[targeted].all():
        plan = plan._replace(held=plan.held & False)
    others = np.setdiff1d(np.arange(len(groups)), targeted)
    fitted, held = targeted[~plan.held[targeted]], np.flatnonzero(plan.held)
    if plan.bound_on != "loss":
        held = np.intersect1d(held, np.union1d(targeted, np.flatnonzero(data.tied or [])))
    fit = fit_axis(corpus, fitted, others[~plan.held[others]], data, seed)
    checked = _answer(fit.model, corpus, held)
    promise = promises.certify(fit, checked, plan, data, groups)
    threshold = promise.threshold
    if threshold is None:
        supported = _supported_error(checked, plan, data, groups, seed)
        if len(held):
            # With no certificate to keep true, the held-out texts are worth more as training texts.
            fitted, held = targeted, held[:0]
            fit = fit_axis(corpus, fitted, others, data, seed)
            checked = _answer(fit.model, corpus, held)
        threshold, promise = promises.without_certificate(fit, promise, plan, data, groups)
        promise = replace(promise, supported_error=supported)

    model = fit.model
    model.certified, model.threshold = promise.threshold is not None, threshold
    model.max_error, model.bound_on = plan.limit, plan.bound_on
    model.facts = {"n_fit": len(fitted), "encoder_share": fit.encoder_share}
    n_certify = sum(plan.reference[row] is not None or plan.held_traffic[row] for row in held)
    if model.certified:
        answered = checked.familiar & (checked.confidences >= threshold)
        among = plan.held_traffic[held] if plan.bound_on == "loss" else slice(None)
        model.facts |= {
            "n_certify": int(n_certify),
            "error_bound": plan.limit,
            "coverage": float(np.average(answered[among], weights=plan.weights[held][among])),
            "max_disagreement": promise.max_disagreement,
        }

    model.unseen = _unseen_answers(corpus.texts, fit, checked, data)
    rows = np.concatenate([fit.rows, checked.rows])
    order = np.argsort(rows)
    values = fit.values + checked.values
    confidences = np.concatenate([fit.confidences, checked.confidences])
    familiar = np.concatenate([fit.familiar, checked.familiar])
    declined = ~familiar | (confidences < threshold)
    return model, AxisReport(
        n_fit=len(fitted),
        n_certify=int(n_certify),
        threshold=threshold,
        certified=model.certified,
        limit=plan.limit,
        bound_on=plan.bound_on,
        labels_needed=promise.labels_needed,
        supported_error=promise.supported_error,
        uses_encoder=model.head is not None,
        encoder_share=fit.encoder_share,
        rows=rows[order],
        values=[values[place] for place in order],
        confidences=confidences[order],
        declined=declined[order],
        familiar=familiar[order],
        held_out=order >= len(fit.rows),
        held_traffic=held[plan.held_traffic[held]],
        notes=_notes(model, [data.targets[row] for row in fitted], corpus),
    )


def _unseen_answers(
    texts: Sequence[str], fit: Fit, checked: Answers, data: AxisData
) -> UnseenAnswers:
    def by_text(own: Fit | Answers) -> dict[str, UnseenAnswer]:
        said = map(UnseenAnswer, own.values, own.confidences.tolist(), own.familiar.tolist())
        return {texts[row]: answer for row, answer in zip(own.rows.tolist(), said, strict=True)}

    validated, others = by_text(fit), fit.others
    known = validated | by_text(checked)
    places = {texts[row]: place for place, row in enumerate(others.rows.tolist())}
    places = {text: place for text, place in places.items() if text not in known}
    # Every label is validated, and the queue favours hard texts, so only the others are typical.
    labelled = {text for text, label in zip(texts, data.labels(), strict=True) if label is not None}
    typical = [answer for text, answer in validated.items() if text not in labelled]
    at = list(places.values())
    estimates = estimate_answers(
        [others.values[place] for place in at],
        others.confidences[at],
        typical or validated.values(),
    )
    return UnseenAnswers.of(known | dict(zip(places, estimates, strict=True)))


def _supported_error(
    checked: Answers, plan: Plan, data: AxisData, groups: Ints, seed: int
) -> float | None:
    """A looser limit that passes, unless asking for it would bring another test."""
    if plan.bound_on == "loss" or not (limit := promises.supported_error(checked, plan, groups)):
        return None
    looser = make_plan(data, groups, limit, seed)
    is_same_test = looser.bound_on == plan.bound_on and np.array_equal(looser.held, plan.held)
    return limit if is_same_test else None


def _answer(model: AxisModel, corpus: Corpus, rows: Ints) -> Answers:
    """Classify with the serving code, so that the certificate covers what is served."""
    first = {
        row: model.score_terms(read(corpus.texts[row], corpus.boilerplate)) for row in rows.tolist()
    }
    embeddings = corpus.embed_as_served([row for row in first if model.needs_encoder(first[row])])
    answers = [model.decide(first[row], embeddings.get(row)) for row in first]
    return Answers(
        rows,
        [answer.value for answer in answers],
        np.array([answer.confidence for answer in answers]),
        np.array([not answer.unfamiliar for answer in answers], dtype=bool),
    )


def _notes(model: AxisModel, targets: Sequence[Any], corpus: Corpus) -> list[str]:
    notes = []
    values = as_values(targets, model.kind)
    if model.kind != "tags":  # Past the most texts that are corrected, a rare verdict is left out.
        values = [value for value in values if value in model.labels]
    counts = truth_of(values, model.labels, model.kind).sum(axis=0)
    rare = [str(label) for label, count in zip(model.labels, counts, strict=True) if count < _RARE]
    if len(model.labels) == 1 and model.kind != "tags":
        notes.append(f'Every request has the label "{model.labels[0]}", so it is the only answer.')
    elif rare:
        more = f" and {len(rare) - 8} more" if len(rare) > 8 else ""
        notes.append(
            f"Labels with fewer than {_RARE} examples will seldom be chosen: "
            f"{', '.join(rare[:8])}{more}."
        )
    if corpus.encoder is not None and model.head is None:
        notes.append("The encoder is left out, since it did not help in validation.")
    return notes
