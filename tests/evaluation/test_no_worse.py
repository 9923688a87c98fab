"""The promise to lose at most a point against the call. tests/benchmarks/promise.py has more draws."""

import numpy as np
import pytest
from scipy.stats import binom

from routelab.evaluation.mean_test import Sample, p_above, upper_bound
from routelab.evaluation.no_worse import Forecast, certify_no_worse
from tests.evaluation.simulated_calls import Population


def plain(values, confidence=0.9):
    count = len(values)
    return Sample(
        np.full(count, confidence), np.array(values, float), np.ones(count), np.arange(count)
    )


NO_FORECAST = Forecast(np.zeros(0), np.zeros(0))


@pytest.mark.parametrize(("errors", "count"), [(0, 59), (3, 100), (20, 700)])
def test_plain_values_get_the_exact_binomial_test(errors, count):
    sample = plain(np.arange(count) < errors)

    assert p_above(sample, 0.05, 1) == pytest.approx(binom.cdf(errors, count, 0.05))
    assert binom.cdf(errors, count, upper_bound(sample, 1, 0.05)) == pytest.approx(0.05, abs=1e-3)


def test_a_model_that_seldom_disagrees_needs_no_label():
    def certified(disagreements):
        traffic = plain(np.arange(1000) < disagreements)
        return certify_no_worse(traffic, plain([]), np.zeros(0, bool), NO_FORECAST)

    assert (certified(3).coverage, certified(3).max_disagreement) == (1, pytest.approx(0.01))
    assert certified(30).threshold is None
    assert certified(30).labels_needed.low > 0


def test_one_long_session_does_not_bar_a_certificate():
    traffic = plain(np.zeros(1000))._replace(groups=np.maximum(np.arange(1000), 9))

    assert certify_no_worse(traffic, plain([]), np.zeros(0, bool), NO_FORECAST).coverage == 1


def test_a_model_that_wins_its_disagreements_has_no_bound_on_them():
    losses = [-1] * 25 + [1] * 4 + [0] * 71
    traffic = plain(np.arange(1000) < 300)

    found = certify_no_worse(traffic, plain(losses), np.arange(100) < 30, NO_FORECAST)

    assert (found.coverage, found.max_disagreement) == (1, None)


@pytest.mark.parametrize(
    ("teacher", "session", "looks"),
    [
        ("far better", 1, [100]),
        ("far better", 4, [100]),
        ("a little over a point better", 1, [50, 100, 200]),
    ],
)
@pytest.mark.slow
def test_the_promise_holds_in_simulation(teacher, session, looks):
    population = Population(teacher, session)

    broken, answered = population.run(25, looks, queue=True)

    assert population.true_loss(0) > 0.01
    assert broken <= 0.08
    assert answered > 0.1
