import numpy as np
import pytest
from scipy.stats import binom, binomtest, hypergeom

from routelab.evaluation.changes import Rate, p_of_excess, p_of_rise, rate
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
    assert rate(hits, Design.of(200)).worth == pytest.approx(200)
    copies = rate(hits.repeat(10), Design.of(2000, np.arange(1, 201).repeat(10)))
    assert copies.worth == pytest.approx(200, rel=0.03)
