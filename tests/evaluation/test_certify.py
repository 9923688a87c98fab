import numpy as np
import pytest
from scipy.stats import binomtest

from routelab.core.errors import DataError
from routelab.evaluation.certify import certify_threshold, fewest_rows, point_threshold

DRAWS = 200
MOST_MISSES = 0.05 + 2 * np.sqrt(0.05 * 0.95 / DRAWS)


@pytest.mark.parametrize("n", [58, 59, 93, 200, 1000])
def test_one_tied_confidence_is_the_exact_binomial_test(n):
    for errors in range(n // 20 + 1):
        certificate = certify_threshold(np.full(n, 0.9), np.arange(n) < errors, 0.05, advise=False)

        passes = binomtest(errors, n, 0.05, alternative="less").pvalue <= 0.05
        assert certificate.threshold == (0.9 if passes else None)


def test_the_figures_match_filtering_at_the_threshold():
    rng = np.random.default_rng(0)
    confidence, weights = rng.beta(5, 1, 2000).round(2), rng.uniform(1, 2, 2000)
    wrong = rng.random(2000) > confidence

    certificate = certify_threshold(confidence, wrong, 0.1, weights=weights)

    kept = confidence >= certificate.threshold
    assert certificate.coverage == pytest.approx(np.average(kept, weights=weights))
    assert certificate.error == pytest.approx(np.average(wrong[kept], weights=weights[kept]))
    assert certificate.error < certificate.error_bound <= 0.1
    assert (certificate.n, certificate.rows_needed) == (2000, 0)


def misses_and_coverage(choose, draw):
    """Confidence is uniform on (0.7, 1) and calibrated, so 0.8 is the true threshold for 10%."""
    rng = np.random.default_rng(0)
    found = [choose(*draw(rng)) for _ in range(DRAWS)]
    thresholds = np.array([1.0 if it is None else it for it in found])
    return np.mean(thresholds < 0.8), np.mean(1 - thresholds) / 0.3


def plain(rng, n=500):
    confidence = rng.uniform(0.7, 1, n)
    return confidence, rng.random(n) > confidence


def test_it_keeps_its_promise_where_the_point_estimate_does_not():
    misses, coverage = misses_and_coverage(
        lambda *it: certify_threshold(*it, 0.1, advise=False).threshold, plain
    )

    assert misses <= MOST_MISSES
    assert coverage > 0.35
    assert misses_and_coverage(lambda *it: point_threshold(*it, 0.1), plain)[0] > 0.4


@pytest.mark.slow
def test_it_holds_under_unequal_sampling():
    def draw(rng):
        confidence, wrong = plain(rng, 2000)
        # A queue that prefers confident rows makes the labelled ones look too good.
        chance = np.where(confidence > 0.9, 0.8, 0.2)
        kept = rng.random(2000) < chance
        return confidence[kept], wrong[kept], 1 / chance[kept]

    def weighted(confidence, wrong, weights):
        return certify_threshold(confidence, wrong, 0.1, weights=weights, advise=False).threshold

    misses, coverage = misses_and_coverage(weighted, draw)
    assert misses <= MOST_MISSES
    assert coverage > 0.3
    assert misses_and_coverage(lambda c, w, _: weighted(c, w, None), draw)[0] > 0.3


@pytest.mark.slow
def test_it_holds_with_repeats_of_uneven_size():
    def draw(rng):
        confidence, wrong = plain(rng, 400)
        groups = np.repeat(np.arange(400), rng.integers(1, 8, 400))
        return confidence[groups], wrong[groups], groups

    def grouped(confidence, wrong, groups):
        return certify_threshold(confidence, wrong, 0.1, groups=groups, advise=False).threshold

    misses, coverage = misses_and_coverage(grouped, draw)
    assert misses <= MOST_MISSES
    assert coverage > 0.1
    assert misses_and_coverage(lambda c, w, _: grouped(c, w, None), draw)[0] > MOST_MISSES


def test_copies_and_scaled_weights_add_no_evidence():
    confidence, wrong = plain(np.random.default_rng(1))
    once = certify_threshold(confidence, wrong, 0.1).threshold
    copies = np.repeat(np.arange(500), 7)
    names = [f"session {it}" for it in copies]

    assert once is not None
    assert certify_threshold(confidence[copies], wrong[copies], 0.1, groups=names).threshold == once
    assert certify_threshold(confidence, wrong, 0.1, weights=np.full(500, 9.1)).threshold == once


def test_it_says_how_many_more_labels_it_needs_and_what_they_support_now():
    def certified(n, errors):
        return certify_threshold(np.ones(n), np.arange(n) < errors, 0.05)

    assert fewest_rows(0.05) == 59
    assert [certified(0, 0).rows_needed, certified(59, 0).rows_needed] == [59, 0]
    assert 39 <= certified(20, 0).labels_needed.low <= 50
    assert certified(20, 0).supported_error == 0.15  # 0.85 ** 20 < 0.05 < 0.88 ** 20
    assert certified(500, 100).labels_needed.low is None


@pytest.mark.slow
@pytest.mark.parametrize(("labels", "doubt"), [(60, 2), (150, 4), (300, 6)])
def test_the_range_of_labels_holds_in_simulation(labels, doubt):
    too_soon = too_late = advised = 0
    for seed in range(30):
        rng = np.random.default_rng(seed)
        confidence = 1 - rng.beta(0.6, 12 / doubt, 60_000)
        wrong = rng.random(60_000) > confidence

        def passes(n, confidence=confidence, wrong=wrong):
            return certify_threshold(confidence[:n], wrong[:n], 0.03, advise=False).coverage >= 0.1

        low, _, high = certify_threshold(confidence[:labels], wrong[:labels], 0.03).labels_needed
        if low:
            advised += 1
            too_soon += passes(labels + int(0.9 * low))
            too_late += high is not None and not passes(labels + high)
    assert advised >= 20
    assert max(too_soon, too_late) <= 0.15 * advised


def test_a_looser_target_never_asks_for_more_labels():
    rng = np.random.default_rng(0)
    confidence = rng.uniform(0.6, 1, 80)
    wrong = rng.random(80) > confidence

    needed = [
        certify_threshold(confidence, wrong, limit).labels_needed for limit in (0.04, 0.06, 0.08)
    ]

    assert [each.low for each in needed] == sorted((each.low for each in needed), reverse=True)


def test_a_row_without_confidence_is_never_answered():
    confidence = np.append(np.full(100, 0.9), np.full(100, np.nan))

    certificate = certify_threshold(confidence, np.isnan(confidence), 0.05)

    assert (certificate.threshold, certificate.coverage) == (0.9, 0.5)


@pytest.mark.parametrize(
    "change",
    [{"max_error": 0}, {"level": 95}, {"weights": [1, -1]}, {"wrong": [0]}, {"wrong": [0, 2]}],
)
def test_mistakes_are_refused(change):
    with pytest.raises(DataError):
        certify_threshold(**{"confidence": [1, 1], "wrong": [0, 1], "max_error": 0.1} | change)
