from itertools import product

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.stats import binom, binomtest, chi2, multinomial
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests

from routelab.evaluation.design import Design
from routelab.evaluation.intervals import holm, mean_loss, paired, proportion
from tests.benchmarks.interval_coverage import Scenario, measure, power_after_advice


def discordant(wins, losses, n):
    rows = np.arange(n)
    return paired(rows < wins, (rows >= wins) & (rows < wins + losses), Design.of(n))


@pytest.mark.parametrize(("hits", "n"), [(0, 1), (1, 1), (0, 50), (49, 50), (50, 50), (174, 200)])
def test_equal_rows_give_the_exact_interval(hits, n):
    expected = binomtest(hits, n).proportion_ci()
    assert proportion(np.arange(n) < hits, Design.of(n)) == pytest.approx((hits / n, *expected))


@pytest.mark.parametrize("n", [50, 200])
def test_exact_coverage_of_an_accuracy(n):
    _, low, high = np.array([proportion(np.arange(n) < k, Design.of(n)) for k in range(n + 1)]).T
    for truth in (0.5, 0.7, 0.9, 0.95, 0.98, 0.995):
        assert binom.pmf(np.arange(n + 1), n, truth) @ ((low <= truth) & (truth <= high)) >= 0.95


def test_exact_coverage_of_a_difference_on_fifty_rows():
    counts = np.array([(*it, 50 - sum(it)) for it in product(range(31), range(21))])
    _, low, high = np.array([discordant(*it[:2], 50).difference for it in counts.tolist()]).T
    for wins, losses in product((0.01, 0.02, 0.05, 0.1, 0.2, 0.3), (0, 0.01, 0.02, 0.05, 0.15)):
        chance = multinomial.pmf(counts, 50, [wins, losses, 1 - wins - losses])
        assert chance @ ((low <= wins - losses) & (wins - losses <= high)) >= 0.93, (wins, losses)


@pytest.mark.parametrize(("wins", "losses"), [(0, 0), (1, 0), (9, 0), (4, 4), (3, 17), (60, 41)])
def test_mcnemar_and_bonett_price(wins, losses):
    result = discordant(wins, losses, 200)
    assert result.p_value == pytest.approx(mcnemar([[0, wins], [losses, 0]], exact=True).pvalue)
    first, second = (wins + 1) / 202, (losses + 1) / 202
    margin = 1.959964 * np.sqrt((first + second - (first - second) ** 2) / 202)
    expected = ((wins - losses) / 200, first - second - margin, first - second + margin)
    assert result.difference == pytest.approx(expected, abs=1e-6)


def test_holm_leaves_out_tests_that_were_not_made():
    given = [0.04, 0.001, 0.03, 0.03, 0.9]
    expected = multipletests(given, method="holm")[1]
    assert holm([np.nan, *given]) == pytest.approx([np.nan, *expected], nan_ok=True)
    assert holm([]) == []


@pytest.mark.parametrize("ways", [1, 2])
def test_grouped_errors_match_statsmodels(ways):
    rng = np.random.default_rng(0)
    groups = rng.integers(1, 600, (3000, ways))
    values = rng.normal(size=600)[groups].sum(axis=1) + rng.normal(size=3000)
    weights = rng.uniform(1, 4, 3000)
    model = sm.WLS(values, np.ones(3000), weights)
    fit = model.fit(cov_type="cluster", cov_kwds={"groups": groups.squeeze()})
    design = Design.of(weights, *groups.T)
    assert design.standard_error(values) == pytest.approx(fit.bse[0], rel=0.01)


def test_copies_of_a_row_add_no_evidence():
    first, second = np.arange(200) < 180, (np.arange(200) < 168) | (np.arange(200) > 196)
    copies = Design.of(4000, np.repeat(np.arange(200) + 1, 20))
    once, often = (
        paired(first, second, Design.of(200)),
        paired(first.repeat(20), second.repeat(20), copies),
    )
    assert often.difference == pytest.approx(once.difference, abs=0.001)
    assert often.p_value == pytest.approx(once.p_value, rel=0.1)
    expected = proportion(first, Design.of(200))
    assert proportion(first.repeat(20), copies) == pytest.approx(expected, abs=0.001)


def test_strata_do_not_hide_repeats():
    sessions = np.repeat(np.arange(40) + 1, 25)
    values = (sessions <= 10).astype(float)
    plain, stratified = (
        Design.of(1000, sessions),
        Design.of(1000, sessions, strata=values.astype(int)),
    )
    assert stratified.standard_error(values) == pytest.approx(plain.standard_error(values))


def test_rare_losses_get_about_the_poisson_interval():
    found = mean_loss((np.arange(100_000) < 3).astype(float), Design.of(100_000), 1.0)
    expected = chi2.ppf([0.025, 0.975], [6, 8]) / 2 / 100_000
    assert found[1:] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    "scenario",
    [
        Scenario("few rows", 50, 0.98, 0.08, overconfidence=1),
        Scenario("many labels", 200, 0.87, labels=151),
        Scenario("few sessions", 300, 0.85, sessions=5, overconfidence=1),
    ],
    ids=lambda it: it.name,
)
def test_every_interval_covers(scenario):
    """A quick version of the benchmark, with slack for its few draws."""
    summary, _ = measure(scenario, 60, size=30_000)
    assert min(held for held, _ in summary.values()) >= 0.85, summary


def test_the_advised_labels_usually_settle_it():
    more, power = power_after_advice(0.9, 0.03, 150)
    assert 300 < more < 2000
    assert power >= 0.75
