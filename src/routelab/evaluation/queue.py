"""The order of the labelling queue, and each item's chance of being in it.

This is priority sampling (Duffield, Lund and Thorup 2007). An item has a lot, a fixed random
number, and a pull, which is larger where classifiers disagree. The queue runs in order of rank,
lot over pull. Wherever labelling stops, an item's chance was its pull times the rank of the first
item left waiting. Lots never change, so over several rounds the chance is simply the largest.
"""

import numpy as np

from routelab.evaluation.design import Flags, Floats, Ints

DISAGREEMENT_SHARE = 0.7
"""The share of the queue given to disagreements, while they last."""
_UNJUDGED_PULL = 1 / 3

# Each use of lots has a stream of its own. The labelling queue's is the id of its axis.
SAMPLE_STREAM, TRAINING_STREAM, SPLIT_STREAM = 0, 2**22, 2**22 + 1


def random_keys(item_ids: Ints, stream: int) -> Floats:
    """Uniform on (0, 1) and fixed for each item: SplitMix64's output at that position."""
    with np.errstate(over="ignore"):
        state = (item_ids.astype(np.uint64) + np.uint64(stream << 40)) * np.uint64(
            0x9E3779B97F4A7C15
        )
        state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    drawn: Floats = (((state ^ (state >> np.uint64(31))) >> np.uint64(11)) + 0.5) / 2.0**53
    return drawn


def pulls(disagree: Flags, judged: Flags) -> Floats:
    pull = np.where(judged | ~judged.any(), 1.0, _UNJUDGED_PULL)
    if disagree.any():
        odds = DISAGREEMENT_SHARE / (1 - DISAGREEMENT_SHARE)
        pull[disagree] = max(odds * pull[~disagree].sum() / disagree.sum(), 1.0)
    return pull


def chances(pull: Floats, first_waiting_rank: float | Floats) -> Floats:
    return np.minimum(pull * first_waiting_rank, 1.0)


def fit_to_strata(weights: Floats, strata: Ints, sizes: Floats) -> Floats | None:
    """Weights scaled to add up to each stratum's size, or None if a stratum has no row."""
    held = np.bincount(strata, weights, len(sizes))
    if ((held == 0) & (sizes > 0)).any():
        return None
    return weights * (sizes / np.where(held, held, 1))[strata]
