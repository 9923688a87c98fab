import numpy as np
import pytest
from scipy.special import expit, logit
from scipy.stats import kstest
from sklearn.metrics import confusion_matrix, f1_score, roc_auc_score

from routelab.evaluation import calibration
from routelab.evaluation.confusion import confusion, macro_f1
from routelab.evaluation.design import Design
from routelab.evaluation.queue import random_keys


def sample(seed, n=300, shift=1.0):
    rng = np.random.default_rng(seed)
    p = rng.beta(4, 1.5, n)
    return expit(logit(p) + shift).round(2), rng.random(n) < p, rng.uniform(1, 9, n)


@pytest.mark.parametrize("seed", range(3))
def test_macro_f1_and_confusion_match_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    truth, weights = rng.integers(1, 30, 200), rng.uniform(1, 9, 200)
    said = np.where(rng.random(200) < 0.7, truth, rng.integers(0, 35, 200))
    labels = np.setdiff1d([truth, said], [0])
    expected = f1_score(truth, said, labels=labels, average="macro", sample_weight=weights)
    assert macro_f1(truth, said, Design.of(weights)).value == pytest.approx(expected)
    cells, matrix = confusion(truth, said, weights), np.zeros((35, 35))
    matrix[cells.truth, cells.predicted] = cells.weight
    expected = confusion_matrix(truth, said, labels=range(35), sample_weight=weights)
    assert matrix == pytest.approx(expected)


@pytest.mark.parametrize("bins", [1, 10, 15, 100])
def test_ece_matches_bins_taken_in_whole_hundredths(bins):
    sure, right, weights = sample(bins)
    sure[:2] = 0, 1
    where = np.maximum(-(-np.rint(sure * 100).astype(int) * bins // 100), 1)
    gaps = [(weights * (right - sure))[where == it].sum() for it in set(where)]
    found = calibration.calibration_error(sure, right, Design.of(weights), bins)
    assert found.ece.value == pytest.approx(np.abs(gaps).sum() / weights.sum())


@pytest.mark.parametrize("n", [100, 12_000])
def test_ece_if_perfect_is_what_a_perfect_classifier_shows(n):
    sure, right, weights = sample(0, n)
    rng, where = np.random.default_rng(5), calibration.bin_of(sure, 10)
    misses = ((rng.random(n) < sure) - sure for _ in range(400))
    shown = [np.abs(np.bincount(where, weights * it)).sum() / weights.sum() for it in misses]
    found = calibration.calibration_error(sure, right, Design.of(weights), 10)
    assert found.if_perfect == pytest.approx(np.mean(shown), rel=0.07)
    assert found.if_perfect_high == pytest.approx(np.quantile(shown, 0.95), rel=0.12)


def test_auroc_and_risk_match_brute_force_with_ties_and_weights():
    sure, right, weights = sample(0)
    expected = roc_auc_score(right, sure, sample_weight=weights)
    assert calibration.auroc(sure, right, Design.of(weights)).value == pytest.approx(expected)
    curve = calibration.risk_coverage(sure, right, weights)
    assert sorted(curve.threshold) == sorted(set(sure))
    for threshold, coverage, risk in zip(curve.threshold, curve.coverage, curve.risk, strict=True):
        kept = sure >= threshold
        assert coverage == pytest.approx(np.average(kept, weights=weights))
        assert risk == pytest.approx(np.average(~right[kept], weights=weights[kept]))


@pytest.mark.parametrize("flip", [False, True])
def test_one_mistake_cannot_pin_an_auroc(flip):
    sure = np.linspace(0.5, 1, 50)[:: -1 if flip else 1]
    value, low, high = calibration.auroc(sure, np.arange(50) > 0, Design.of(50))
    assert value == pytest.approx(0 if flip else 1)
    assert low < 0.5 < high


def test_lots_are_uniform_and_streams_unrelated():
    first, second = (random_keys(np.arange(1, 50_001), stream) for stream in (0, 1))
    assert kstest(first, "uniform").pvalue > 0.01
    assert abs(np.corrcoef([first[1:], first[:-1], second[1:]]) - np.eye(3)).max() < 0.015
