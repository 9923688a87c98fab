"""The order of the labelling queue, and each item's inclusion probability.

This is priority sampling (Duffield, Lund and Thorup 2007). An item's rank is its random key divided
by its sampling weight, and the smallest rank comes first. Wherever labelling stops, an item's
inclusion probability is its weight times the rank of the first item left waiting. Keys never
change, so over several rounds the probability is the largest that any round gave.
"""

import numpy as np

from routelab.evaluation.design import Flags, Floats, Ints

DISAGREEMENT_SHARE = 0.7
"""The share of the queue given to disagreements, while they last."""
_UNJUDGED_WEIGHT = 1 / 3

# Each use of random keys has its own stream. The labelling queue uses the id of its axis.
SAMPLE_STREAM, TRAINING_STREAM, SPLIT_STREAM = 0, 2**22, 2**22 + 1
TOPIC_STREAM = 2**23
"""The seed is added to it."""
REPLAY_STREAM = 2**22 + 8


def random_keys(item_ids: Ints, stream: int) -> Floats:
    """Give each item a fixed number, uniform on (0, 1): SplitMix64's output at its position."""
    with np.errstate(over="ignore"):
        state = (item_ids.astype(np.uint64) + np.uint64(stream << 40)) * np.uint64(
            0x9E3779B97F4A7C15
        )
        state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    keys: Floats = (((state ^ (state >> np.uint64(31))) >> np.uint64(11)) + 0.5) / 2.0**53
    return keys


def sampling_weights(disagree: Flags, judged: Flags) -> Floats:
    """Favour items on which classifiers disagree, and disfavour those that none has judged."""
    weights = np.where(judged | ~judged.any(), 1.0, _UNJUDGED_WEIGHT)
    if disagree.any():
        odds = DISAGREEMENT_SHARE / (1 - DISAGREEMENT_SHARE)
        weights[disagree] = max(odds * weights[~disagree].sum() / disagree.sum(), 1.0)
    return weights


def inclusion_probabilities(weights: Floats, first_waiting_rank: float | Floats) -> Floats:
    return np.minimum(weights * first_waiting_rank, 1.0)


def probabilities_in_round(
    weights: Floats, ranks: Floats, waiting: Flags, reached: float, next_rank: float
) -> Floats:
    """The inclusion probability of each draw, in the order of rank. NaN from where labelling stopped.

    An item that waits below the highest rank `reached` was left to another tab, sheet or labeller.
    It is a gap, and not the stop, or whoever is slowest would take the weights from later labels.
    """
    stop = ranks[waiting & (ranks > reached)].min(initial=next_rank)
    probabilities = inclusion_probabilities(weights, stop)
    if len(gaps := np.flatnonzero(waiting & (ranks < reached))):
        # Each draw stands for the ranks from its own up to the next one's, and the first from 0.
        edges = np.concatenate([[0.0], ranks[1:]])
        probabilities -= probabilities_of_gaps(weights, edges[gaps], edges[gaps + 1])
    return np.where(ranks < stop, probabilities, np.nan)


def probabilities_of_gaps(weights: Floats, starts: Floats, ends: Floats) -> Floats:
    """Each item's probability of a rank in any of these stretches, which are in order and apart."""
    lengths = np.concatenate([[0.0], np.cumsum(ends - starts)])
    knots = np.column_stack([starts, ends]).ravel()
    # A rank is uniform between 0 and 1 / weight.
    within: Floats = np.interp(1 / weights, knots, np.repeat(lengths, 2)[1:-1])
    return weights * within


def deal(count: int, people: int, overlap: float) -> list[tuple[int, int]]:
    """Deal out places in the queue by turns, as (place, person), whatever requests they hold.

    The share `overlap` is spread evenly. It goes to up to three people, so that there can be a
    majority.
    """
    shared_so_far, per_shared = 0, min(people, 3)
    dealt = []
    for place in range(count):
        if int((place + 1) * overlap + 0.5) > shared_so_far:
            # These go round the other way from the rest, which keeps the shares even.
            turns = range(-per_shared * (shared_so_far + 1), -per_shared * shared_so_far)
            shared_so_far += 1
        else:
            turns = range(place - shared_so_far, place - shared_so_far + 1)
        dealt += [(place, turn % people) for turn in turns]
    return dealt


def fit_to_strata(weights: Floats, strata: Ints, sizes: Floats) -> Floats | None:
    """Scale weights to add up to each stratum's size. Return None if a stratum has no sample."""
    totals = np.bincount(strata, weights, len(sizes))
    if ((totals == 0) & (sizes > 0)).any():
        return None
    return weights * (sizes / np.where(totals, totals, 1))[strata]
