import numpy as np
import pytest

from routelab.evaluation.queue import deal, probabilities_of_gaps
from tests.benchmarks import split_queue


def test_the_probability_of_a_gap_is_the_share_of_keys_whose_rank_falls_in_one():
    weights, starts, ends = np.array([0.5, 3, 8, 40]), np.array([0.05, 0.2]), np.array([0.1, 0.4])
    ranks = np.linspace(0, 1, 20_001)[:, None, None] / weights[:, None]
    expected = ((starts <= ranks) & (ranks < ends)).any(axis=2).mean(axis=0)
    assert probabilities_of_gaps(weights, starts, ends) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("people", [2, 3, 4, 7])
@pytest.mark.parametrize("overlap", [0, 0.2, 0.5, 1])
def test_shares_are_even_and_overlap_as_asked(people, overlap):
    places, persons = np.array(dealt := deal(100, people, overlap)).T
    assert len(set(dealt)) == len(dealt) and np.ptp(np.bincount(persons)) <= 1
    assert np.bincount(places).min() >= 1 and (np.bincount(places) > 1).sum() == 100 * overlap


@pytest.mark.slow
def test_intervals_cover_at_every_stage_of_a_split():
    for errors in split_queue.simulate(people=2, overlap=0.5, count=300).values():
        assert split_queue.coverage(errors).min() >= 0.93
