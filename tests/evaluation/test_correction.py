"""Corrections against scikit-learn and SciPy, and on classifiers whose truth is known."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax
from sklearn.linear_model import LogisticRegression

from routelab.evaluation import correction_fit as fit
from routelab.evaluation.correction import Correction, completed, from_confidence
from routelab.evaluation.correction_fit import LabelledVerdicts, Recipe, fit_correction


def labelled(labels, probabilities, truth):
    """`truth` is the column of each row's label."""
    count, whole = len(truth), completed(probabilities)
    return LabelledVerdicts(
        tuple(labels),
        whole,
        truth[:, None] == np.arange(len(labels)),
        whole.argmax(axis=1),
        np.ones(count),
        np.arange(count),
    )


def simulated(count, size, seed=0, sharpen=1.0, lean=0.0):
    """A classifier that is calibrated until its scores are scaled, or its first label favoured."""
    rng = np.random.default_rng(seed)
    scores = rng.normal(size=(count, size)) * (1 + np.log(size) / 2)
    truth = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    scores[:, 0] += lean
    labels = [f"label {number}" for number in range(size)]
    return labelled(labels, softmax(scores * sharpen, axis=1), truth)


def test_a_matrix_with_no_penalty_is_weighted_logistic_regression():
    weights = np.random.default_rng(1).uniform(1, 9, 1500)
    examples = replace(simulated(1500, 4, lean=1), weights=weights)
    logs = np.log(examples.probabilities + 1e-3)
    oracle = LogisticRegression(C=1e6, tol=1e-8, max_iter=1000)
    oracle.fit(logs, examples.truth.argmax(axis=1), weights)

    correction = fit._fit_all(examples, Recipe("matrix", 1e-3, 1e-4))

    corrected = correction.apply(examples.probabilities)
    assert corrected == pytest.approx(oracle.predict_proba(logs), abs=0.01)


def test_a_temperature_minimises_the_log_loss():
    examples = simulated(2000, 5, sharpen=2)
    logs = np.log(examples.probabilities + 1e-6)
    oracle = minimize_scalar(
        lambda heat: -log_softmax(logs / heat, axis=1)[examples.truth].sum(), bounds=(0.2, 9)
    )
    found = fit._fit_all(examples, Recipe("temperature", 1e-6))
    assert found.temperature == pytest.approx(oracle.x, rel=0.01)


@pytest.mark.parametrize(("size", "lean"), [(4, 2.5), (77, 6)])
def test_a_favoured_label_is_corrected_on_fresh_requests(size, lean):
    correction = fit_correction(simulated(250, size, lean=lean))
    fresh = simulated(3000, size, seed=1, lean=lean)
    before, after = fresh.outcomes(), fresh.outcomes(correction.apply(fresh.probabilities))
    assert after.right.mean() > before.right.mean() + 0.03
    assert after.loss.mean() < before.loss.mean() - 0.1
    reread = Correction.from_config(correction.to_config())
    assert np.array_equal(reread.apply(fresh.probabilities), correction.apply(fresh.probabilities))


@pytest.mark.parametrize(("count", "size"), [(40, 2), (200, 6), (150, 150)])
def test_a_calibrated_classifier_is_left_alone(count, size):
    assert [fit_correction(simulated(count, size, seed)) for seed in range(2)] == [None, None]


def test_a_calibrated_confidence_is_left_alone_though_its_mistakes_have_a_pattern():
    rng = np.random.default_rng(0)
    answers, confidence = rng.integers(6, size=400), rng.uniform(0.6, 1, 400)
    truth = np.where(rng.random(400) < confidence, answers, (answers + 1) % 6)
    examples = labelled(list("abcdef"), from_confidence(answers, confidence, 6), truth)
    assert fit_correction(examples) is not None
    assert fit_correction(replace(examples, reads="confidence")) is None


def test_repeats_of_a_request_are_not_taken_for_a_gain():
    rows = np.repeat(np.arange(30), 20)
    repeated = simulated(30, 8).take(rows)
    assert fit_correction(repeated) is None
    assert fit_correction(replace(repeated, groups=np.arange(600))) is not None


def test_a_held_out_score_does_not_depend_on_its_own_fold_of_labels():
    examples = simulated(150, 3, lean=2)
    inside = examples.folds == 0
    truth = np.where(inside[:, None], np.roll(examples.truth, 1, axis=1), examples.truth)
    first, second = (
        fit.cross_validate(replace(examples, truth=given)) for given in (examples.truth, truth)
    )
    assert np.array_equal(first.confidence[inside], second.confidence[inside])
    assert not np.array_equal(first.confidence[~inside], second.confidence[~inside])


def test_rows_that_were_fitted_on_are_scored_as_by_a_fit_without_them():
    examples, recipe = simulated(100, 4, lean=2), Recipe("matrix", 1e-3, 1.0)
    inside = examples.folds == 3
    oracle = fit._fit_all(examples.take(~inside), recipe).apply(examples.probabilities[inside])
    found = fit.without_own_fold(fit._fit_all(examples, recipe), examples)
    assert found[inside] == pytest.approx(oracle, abs=0.02)


def test_labels_that_were_left_out_share_what_is_left():
    given = np.array([[0.7, np.nan, np.nan], [0.6, 0.5, np.nan]])
    assert completed(given) == pytest.approx(np.array([[0.7, 0.15, 0.15], [0.6, 0.5, 0]]))
