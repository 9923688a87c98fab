import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.preprocessing import normalize

from routelab.learn import kernel, scorers
from routelab.learn.calibration import fit_sharpness
from routelab.learn.catch_all import favour_catch_all
from routelab.learn.features import build_features
from tests.learn.traffic import traffic


def clusters(n, seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(3, size=n)
    points = normalize(2 * np.eye(8)[labels] + rng.normal(size=(n, 8))).astype(np.float32)
    return points, labels[:, None] == np.arange(3)


def test_one_factorisation_gives_what_refitting_each_fold_gives():
    points, truth = clusters(90, 0)
    folds = np.arange(60) % 3

    fit = kernel.fit_kernel(points, truth, folds, seed=0)

    for fold in range(3):
        left_out = np.append(np.zeros(30, dtype=bool), folds == fold)
        oracle = KernelRidge(alpha=0.1, kernel="rbf", gamma=1)
        oracle.fit(points[~left_out], truth[~left_out].astype(float))
        nearest = (points[left_out] @ points[~left_out].T).max(axis=1)
        assert fit.scores[folds == fold] == pytest.approx(
            oracle.predict(points[left_out]), abs=1e-3
        )
        assert fit.nearest[folds == fold] == pytest.approx(nearest, abs=1e-5)


def test_sampling_landmarks_keeps_validated_rows_and_accuracy(monkeypatch):
    points, truth = clusters(1200, 0)
    folds = np.zeros(300, dtype=int)
    whole = kernel.fit_kernel(points, truth, folds, seed=0)
    monkeypatch.setattr(kernel, "_MOST_POINTS", 800)

    sampled = kernel.fit_kernel(points, truth, folds, seed=0)

    assert len(sampled.points) == pytest.approx(800, abs=50)
    assert np.array_equal(sampled.points[-300:], points[-300:])
    assert np.mean(sampled.scores.argmax(axis=1) == whole.scores.argmax(axis=1)) > 0.9


def test_imitation_is_ridge_regression():
    texts = [f"{text} only{row}" for row, text in enumerate(traffic(80)[0])]
    features = build_features(texts, frozenset(), 2)
    matrix = (features.terms @ features.spelling).toarray()
    targets = np.random.default_rng(0).normal(size=(80, 2))

    weights, intercepts = scorers.fit_imitation(features.terms, features.spelling, targets)

    expected = Ridge(alpha=1).fit(matrix, targets).predict(matrix)
    assert matrix @ weights + intercepts == pytest.approx(expected, abs=0.01)


def test_fitting_against_rivals_matches_fitting_against_all(monkeypatch):
    rng = np.random.default_rng(0)
    labels = rng.integers(30, size=1500)
    texts = [
        " ".join(f"w{it}x" for it in (3 * label + rng.integers(9, size=4)) % 90) for label in labels
    ]
    features = build_features(texts, frozenset(), 30)
    matrix, truth = features.terms @ features.spelling, labels[:, None] == np.arange(30)
    hint = scorers.fit_counts(matrix[:1200], truth[:1200], tags=False)
    monkeypatch.setattr(scorers, "_LEAST_RIVALS", 100)

    fits = [scorers.fit_margins(matrix[:1200], truth[:1200], 0, it) for it in (None, hint)]

    whole, screened = ((matrix[1200:] @ w + b).argmax(axis=1) for w, b in fits)
    assert not np.array_equal(fits[0].weights, fits[1].weights)
    assert np.mean(whole == screened) > 0.95


@pytest.mark.parametrize("factor", [0.4, 2.5])
def test_sharpness_recovers_a_known_temperature(factor):
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(5000, 4))
    labels = (factor * logits + rng.gumbel(size=logits.shape)).argmax(axis=1)

    found = fit_sharpness(logits, labels[:, None] == np.arange(4), tags=False)

    assert found == pytest.approx(factor, rel=0.1)


@pytest.mark.parametrize(("outlying", "noise", "favoured"), [(1, 0.5, 1), (0, 0.5, 0), (1, 6, 0)])
def test_only_an_outlying_label_is_favoured_and_only_when_that_is_free(outlying, noise, favoured):
    rng = np.random.default_rng(0)
    truth = rng.choice(3, size=4000, p=[0.48, 0.48, 0.04])[:, None] == np.arange(3)
    logits = 6 * truth + noise * rng.normal(size=truth.shape)
    nearest = rng.normal(0.8 - 0.4 * outlying * truth[:, 2], 0.05)

    assert (favour_catch_all(logits, truth, nearest) > 0).tolist() == [False, False, favoured]


@pytest.mark.parametrize(
    ("similarities", "favoured"),
    [([0.4, 0.4, 0.4], True), ([0.4, 0.4, 0.8], False), ([0.4, 0.4], False)],
)
def test_three_outlying_texts_make_a_catch_all(similarities, favoured):
    truth = np.repeat([0, 1, 2], [200, 200, len(similarities)])[:, None] == np.arange(3)
    nearest = np.append(np.linspace(0.7, 0.9, 400), similarities)

    assert favour_catch_all(6.0 * truth, truth, nearest).any() == favoured
