import numpy as np
import pytest
from scipy.stats import binom, binomtest, hypergeom

from routelab.evaluation.changes import (
    Rate,
    Tally,
    between_nights,
    combined_z,
    controlled_z,
    p_of_excess,
    p_of_rise,
)
from routelab.evaluation.design import Design


def plain(hits, rows):
    return Rate(hits / rows, rows, rows)


@pytest.mark.parametrize(
    ("earlier", "before", "seen", "now"),
    [(100, 1000, 60, 300), (0, 50, 0, 5), (0, 900, 3, 3), (7, 7, 2, 2), (40, 100, 1, 30)],
)
def test_a_rise_is_fishers_test_with_half_of_the_observed_table(earlier, before, seen, now):
    law = hypergeom(before + now, earlier + seen, now)
    expected = law.sf(seen) + law.pmf(seen) / 2
    assert p_of_rise(plain(earlier, before), plain(seen, now)) == pytest.approx(expected)


@pytest.mark.parametrize(("share", "now"), [(0.1, 100), (0.1, 300), (0.01, 300), (0.5, 30)])
def test_the_chance_of_a_false_alarm_stays_under_the_level(share, now):
    level, chance = 0.001, 0.0
    for earlier in range(*map(int, binom.interval(1 - 1e-6, 1000, share))):
        least = next(
            seen
            for seen in range(int(share * now), now + 1)
            if p_of_rise(plain(earlier, 1000), plain(seen, now)) <= level
        )
        chance += binom.pmf(earlier, 1000, share) * binom.sf(least - 1, now, share)
    assert level / 5 < chance <= level


@pytest.mark.parametrize(("hits", "rows"), [(0, 10), (1, 10), (14, 100), (20, 20)])
def test_an_excess_is_the_binomial_test(hits, rows):
    expected = binomtest(hits, rows, 0.05, alternative="greater").pvalue
    assert p_of_excess(plain(hits, rows), 0.05) == pytest.approx(expected)


@pytest.mark.parametrize("share", [0, 0.2])
def test_ten_copies_of_a_row_are_worth_one(share):
    hits = np.arange(200) < share * 200
    assert Tally.of(hits, Design.of(200)).rate().effective_size == pytest.approx(200)
    copies = Tally.of(hits.repeat(10), Design.of(2000, np.arange(1, 201).repeat(10))).rate()
    assert copies.effective_size == pytest.approx(200, rel=0.03)


def test_nights_add_up_to_the_effective_size_that_simulation_gives():
    rng, sessions = np.random.default_rng(0), np.arange(1, 61).repeat(4)

    def three_nights():
        nights = (rng.random(240) < rng.beta(1, 4, 60).repeat(4) for _ in range(3))
        return Tally(*np.sum([Tally.of(hits, Design.of(240, sessions)) for hits in nights], 0))

    tallies = [three_nights() for _ in range(400)]
    simulated = 0.2 * 0.8 / np.var([tally.mean for tally in tallies])
    assert np.mean([tally.rate().effective_size for tally in tallies]) == pytest.approx(
        simulated, rel=0.15
    )


@pytest.mark.parametrize("deviation", [0, 0.1])
def test_the_variance_between_nights_is_recovered(deviation):
    rng = np.random.default_rng(0)
    nights = rng.normal(size=(300, 200)) + deviation * rng.normal(size=(300, 1))
    pooled = Tally(*np.sum([Tally.of(night, Design.of(200)) for night in nights], 0))
    found = between_nights(nights.mean(axis=1), np.full(300, 200), pooled)
    assert found == pytest.approx(deviation**2, abs=0.002)


def test_correlated_tests_combine_to_a_standard_normal():
    pairs = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], 4000)
    for combine in (combined_z, controlled_z):
        assert np.std([combine(*pair, 0.6) for pair in pairs]) == pytest.approx(1, abs=0.04)
