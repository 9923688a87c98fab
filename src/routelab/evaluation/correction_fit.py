"""Fitting a correction: multinomial logistic regression on log probabilities, shrunk toward none."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from routelab.evaluation.calibration import folds_of, log_loss
from routelab.evaluation.correction import (
    Correction,
    Form,
    Reads,
    best_answers,
    softmax,
)
from routelab.evaluation.design import Design, Flags, Floats, Ints
from routelab.evaluation.intervals import Finding, finding, mean, paired

FEWEST_GROUPS = 20
"""With fewer groups of related requests, cross-validation cannot show a gain."""
SMALLEST_GAIN = 0.01
"""A fall in log loss that is too small to be worth a change, however certain it is."""
_FLOORS = (1e-6, 1e-4, 1e-3, 1e-2)
_BIAS_STRENGTHS = (8.0, 2.0, 0.5)
_WEIGHT_STRENGTHS = (64.0, 16.0, 4.0, 1.0)
_MOST_LABELS_FOR_MATRIX = 16
_MOST_ROWS_TO_CHOOSE = 2000
_SCALE_RANGE = (0.01, 20.0)
_DECIMALS = 3


@dataclass(frozen=True, eq=False)
class LabelledVerdicts:
    """Labelled verdicts. Arrays have a row for each, and a column for each of `labels`."""

    labels: tuple[str, ...]
    probabilities: Floats
    truth: Flags
    """The answers that count as right: none if the label is no option, several after a merge."""
    answers: Ints
    """What the classifier answered. On a scale, that need not be the most probable level."""
    weights: Floats
    groups: Ints
    reads: Reads = "probabilities"

    def __len__(self) -> int:
        return len(self.answers)

    def take(self, rows: Flags | Ints) -> "LabelledVerdicts":
        arrays = ("probabilities", "truth", "answers", "weights", "groups")
        return replace(self, **{name: getattr(self, name)[rows] for name in arrays})

    @cached_property
    def design(self) -> Design:
        return Design.of(self.weights, np.unique(self.groups, return_inverse=True)[1] + 1)

    @cached_property
    def folds(self) -> Ints:
        return folds_of(self.groups)

    @property
    def are_enough(self) -> bool:
        return len(np.unique(self.groups[self.truth.any(axis=1)])) >= FEWEST_GROUPS

    def outcomes(self, corrected: Floats | None = None) -> "Outcomes":
        """Score corrected probabilities or, by default, the classifier's own."""
        probabilities = self.probabilities if corrected is None else corrected
        answers = self.answers if corrected is None else best_answers(corrected, self.answers)
        rows = np.arange(len(self))
        of_truth = np.minimum((probabilities * self.truth).sum(axis=1), 1)
        return Outcomes(self.truth[rows, answers], of_truth, probabilities[rows, answers], answers)


class Outcomes(NamedTuple):
    right: Flags
    of_truth: Floats
    confidence: Floats
    answers: Ints

    @property
    def loss(self) -> Floats:
        return log_loss(self.of_truth)

    @property
    def confidence_loss(self) -> Floats:
        """The log loss of the confidence, as a forecast that the answer is right."""
        return log_loss(np.where(self.right, self.confidence, 1 - self.confidence))


class Recipe(NamedTuple):
    form: Form
    floor: float
    strength: float = 0.0
    """The L2 penalty on what the form adds, against the log loss summed over the labels."""


def fit_correction(examples: LabelledVerdicts) -> Correction | None:
    """Fit the correction that cross-validates best, or return None if none shows a gain."""
    if not examples.are_enough:
        return None
    recipe, sample, held_out = _choose(examples, keep_answers=False)
    return _fit_all(examples, recipe) if helps(sample, held_out) else None


def fit_best(examples: LabelledVerdicts, keep_answers: bool = False) -> Correction:
    """Fit the correction that cross-validates best, whether or not it shows a gain.

    `keep_answers` allows only a temperature, which leaves the order of the labels as it is.
    """
    return _fit_all(examples, _choose(examples, keep_answers)[0])


def cross_validate(examples: LabelledVerdicts, keep_answers: bool = False) -> Outcomes:
    """Score each row under a correction that was both chosen and fitted without its fold."""
    corrected = np.empty_like(examples.probabilities)
    for fold in np.unique(examples.folds):
        inside = examples.folds == fold
        correction = fit_best(examples.take(~inside), keep_answers)
        corrected[inside] = correction.apply(examples.probabilities[inside])
    return examples.outcomes(corrected)


def helps(examples: LabelledVerdicts, after: Outcomes) -> bool:
    """Tell whether held-out outcomes have a clearly lower log loss, at no loss of accuracy."""
    before, design = examples.outcomes(), examples.design

    def is_lower(old: Floats, new: Floats) -> bool:
        gain = mean(old - new, design)
        return gain.value >= SMALLEST_GAIN and finding(gain) is Finding.BETTER

    if not (_keeps_accuracy(examples, after) and is_lower(before.loss, after.loss)):
        return False
    if examples.reads == "probabilities":
        return True
    # It never claimed that the other labels are equally likely, so to beat that proves nothing.
    test = paired(after.right, before.right, design)
    is_more_accurate = finding(test.difference, test.p_value) is Finding.BETTER
    return is_more_accurate or is_lower(before.confidence_loss, after.confidence_loss)


def without_own_fold(correction: Correction, examples: LabelledVerdicts) -> Floats:
    """Correct the rows that a correction was fitted on, each as if its fold had been left out.

    What a fold adds to a fit is subtracted from the correction, so edits to its numbers still count.
    """
    assert correction.form is not None
    if not examples.truth.any():
        return correction.apply(examples.probabilities)
    recipe = Recipe(correction.form, correction.floor, correction.strength)
    added = _fit_all(examples, recipe).scores(examples.probabilities)
    added -= _held_out_scores(examples, recipe)
    return softmax(correction.scores(examples.probabilities) - added)


def sample_of(count: int, most: int) -> Ints:
    """A fixed random choice of at most `most` of `count` positions, in order."""
    return np.sort(np.random.default_rng(0).permutation(count)[:most])


def _keeps_accuracy(examples: LabelledVerdicts, after: Outcomes) -> bool:
    return examples.design.mean(after.right.astype(float) - examples.outcomes().right) > -1e-12


def _choose(
    examples: LabelledVerdicts, keep_answers: bool
) -> tuple[Recipe, LabelledVerdicts, Outcomes]:
    """Return the best recipe, the rows that it was chosen on, and its held-out outcomes there."""
    examples = examples.take(sample_of(len(examples), _MOST_ROWS_TO_CHOOSE))
    design, tried = examples.design, dict[Recipe, Outcomes]()

    def loss(recipe: Recipe) -> float:
        if recipe not in tried:
            tried[recipe] = examples.outcomes(softmax(_held_out_scores(examples, recipe)))
        return design.mean(tried[recipe].loss)

    best = plain = min((Recipe("temperature", floor) for floor in _FLOORS), key=loss)
    richest: Form = "matrix" if len(examples.labels) <= _MOST_LABELS_FOR_MATRIX else "diagonal"
    ladders: dict[Form, Sequence[float]] = {"bias": _BIAS_STRENGTHS, richest: _WEIGHT_STRENGTHS}
    for form, strengths in () if keep_answers else ladders.items():
        previous = np.inf
        for recipe in (Recipe(form, plain.floor, strength) for strength in strengths):
            if loss(recipe) > previous:
                break  # It has begun to overfit, and a weaker penalty would do so more.
            previous = loss(recipe)
            # A form that changes answers must beat the temperature by a standard error.
            gain = tried[plain].loss - tried[recipe].loss
            is_clear = design.mean(gain) > design.standard_error(gain)
            is_best = previous < loss(best) or not _keeps_accuracy(examples, tried[best])
            if is_clear and is_best and _keeps_accuracy(examples, tried[recipe]):
                best = recipe
    return best, examples, tried[best]


def _held_out_scores(examples: LabelledVerdicts, recipe: Recipe) -> Floats:
    scores = np.empty_like(examples.probabilities)
    folds = examples.folds == np.unique(examples.folds)[:, None]
    for inside, correction in zip(folds, _fit(examples, recipe, ~folds), strict=True):
        scores[inside] = correction.scores(examples.probabilities[inside])
    return scores


def _fit_all(examples: LabelledVerdicts, recipe: Recipe) -> Correction:
    return _fit(examples, recipe, np.ones((1, len(examples)), dtype=bool))[0]


def _fit(examples: LabelledVerdicts, recipe: Recipe, subsets: Flags) -> list[Correction]:
    """Fit a correction on each subset of the rows. One search serves all, which is far quicker."""
    from scipy.optimize import Bounds, minimize

    (count, _), size, form = subsets.shape, len(examples.labels), recipe.form
    # Unequal weights hold less information than their number, and so must move the fit less.
    weights = examples.weights * examples.weights.sum() / (examples.weights @ examples.weights)
    weights = (subsets * weights * examples.truth.any(axis=1))[:, None, :]
    # From here on, arrays are by subset, label and row. Features have unit spread, so that a
    # strength means the same for a sharp classifier as for a hesitant one.
    logs = np.ascontiguousarray(np.log(examples.probabilities + recipe.floor).T)
    truth, centre = np.ascontiguousarray(examples.truth.T), logs.mean(axis=1, keepdims=True)
    unit = max(float((logs - centre).std()), 0.1)
    features, relative = (logs - centre) / unit, (logs - logs.max(axis=0)) / unit

    biases = 0 if form == "temperature" else size
    extras = {"diagonal": size, "matrix": size * size}.get(form, 0)
    bias_strength = recipe.strength if form == "bias" else recipe.strength / 8
    penalty = np.repeat([1 / unit**2, bias_strength, recipe.strength], [1, biases, extras])
    identity = np.repeat([unit, 0.0], [1, biases + extras])
    # The search takes fewer steps when the loss curves about equally in each direction.
    information = weights.sum() / count / 4
    stretch = np.sqrt(penalty + information * np.repeat([1, 1 / size], [1, biases + extras]))

    def objective(flat: Floats) -> tuple[float, Floats]:
        change = flat.reshape(count, -1) / stretch
        scale, bias, extra = np.split(identity + change, [1, 1 + biases], axis=1)
        scores = scale[:, :, None] * relative
        if biases:
            scores += bias[:, :, None]
        if form == "diagonal":
            scores += extra[:, :, None] * features
        elif form == "matrix":
            scores += extra.reshape(count, size, size) @ features
        scores -= scores.max(axis=1, keepdims=True)
        powers = np.exp(np.maximum(scores, -600, out=scores), out=scores)
        of_truth = powers * truth
        total, right = powers.sum(axis=1, keepdims=True), of_truth.sum(axis=1, keepdims=True)
        right += 1e-300
        slope = powers * (weights / total) - of_truth * (weights / right)
        parts = [slope.reshape(count, -1) @ relative.reshape(-1, 1)]
        if biases:
            parts.append(slope.sum(axis=2))
        if form == "diagonal":
            parts.append(np.einsum("skr,kr->sk", slope, features))
        elif form == "matrix":
            parts.append((slope @ features.T).reshape(count, -1))
        loss = (weights * np.log(total / right)).sum() + (penalty * change**2).sum() / 2
        return float(loss), ((np.hstack(parts) + penalty * change) / stretch).ravel()

    # Only the scale, which is the first parameter, has bounds.
    low, high = (np.full((count, len(penalty)), end) for end in (-np.inf, np.inf))
    low[:, 0], high[:, 0] = ((end - 1) * unit * stretch[0] for end in _SCALE_RANGE)
    found = minimize(
        objective,
        np.zeros(low.size),
        jac=True,
        method="L-BFGS-B",
        bounds=Bounds(low.ravel(), high.ravel()),
        options={"ftol": 1e-6, "gtol": 1e-2, "maxiter": 200},
    )

    def written(parameters: Floats) -> Correction:
        scale, bias, extra = np.split(parameters, [1, 1 + biases])
        matrix = np.zeros((size, size))
        if extras:
            matrix = (np.diag(extra) if form == "diagonal" else extra.reshape(size, size)) / unit
        # Rounded here, so that what is measured is what the config will hold.
        matrix = matrix.round(_DECIMALS) + 0.0
        bias = ((bias if biases else 0.0) - matrix @ centre[:, 0]).round(_DECIMALS) + 0.0
        temperature = round(float(unit / scale[0]), _DECIMALS)
        shape = (examples.reads, form, recipe.strength)
        return Correction(examples.labels, temperature, recipe.floor, bias, matrix, *shape)

    return list(map(written, identity + found.x.reshape(count, -1) / stretch))
