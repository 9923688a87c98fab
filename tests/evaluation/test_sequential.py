import numpy as np
import pytest
from scipy.stats import binom

from routelab.evaluation.sequential import provably_above


def fewest_hits_that_prove(bound, most):
    hits, needed = 0, []
    for n in range(1, most + 1):
        while hits <= n and not provably_above(bound, hits, n):
            hits += 1
        needed.append(hits)
    return np.array(needed)


@pytest.mark.parametrize("bound", [0.01, 0.05, 0.3])
def test_a_rate_at_its_bound_is_condemned_at_most_once_in_a_hundred(bound):
    """Exactly, over every path, with a look after each of 5,000 observations."""
    alive = np.ones(1)
    for needed in fewest_hits_that_prove(bound, 5000):
        alive = np.convolve(alive, [1 - bound, bound])[:needed]

    assert 0.002 < 1 - alive.sum() <= 0.01


def condemned(rate, looks, runs):
    hits = (np.random.default_rng(0).random((runs, looks)) < rate).cumsum(axis=1)
    return (hits >= fewest_hits_that_prove(0.05, looks)).any(axis=1).mean()


def test_simulated_models_are_kept_within_their_bound_and_retired_past_it():
    assert condemned(0.05, looks=1000, runs=5000) <= 0.01
    assert condemned(0.10, looks=1000, runs=1000) > 0.99
    assert condemned(0.30, looks=100, runs=1000) > 0.99


def test_it_never_claims_more_than_a_single_exact_test_would():
    for n, needed in enumerate(fewest_hits_that_prove(0.1, 300), 1):
        assert binom.sf(needed - 1, n, 0.1) <= 0.01


def test_the_ends():
    assert provably_above(0, 1, 1)
    assert not provably_above(0, 0, 1000)
    assert not provably_above(1, 1000, 1000)
    assert not provably_above(0.05, 0, 0)
    assert provably_above(0.05, 10**8, 10**9)
