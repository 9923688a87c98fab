"""Whether intervals still cover when a queue is split, unevenly finished and has ties.

python -m tests.benchmarks.split_queue split [DRAWS]
python -m tests.benchmarks.split_queue alpha [DRAWS]

Dealing, inclusion probabilities and intervals are the product's own. The store is left out for speed.
"""

import sys
from collections import defaultdict
from types import SimpleNamespace

import numpy as np

from routelab.evaluation.design import Design
from routelab.evaluation.intervals import paired, proportion
from routelab.evaluation.queue import deal, probabilities_in_round, sampling_weights
from routelab.lab.evidence.evidence import Evidence
from tests.analysis.traffic import synthetic, true_figures
from tests.labelling.test_agreement import alpha_of, ratings

ITEMS, REQUESTS = 1000, 160


def stages(rng, wrong, people, overlap):
    """Yield each stage of one split, with the places in the queue that have a vote, and are tied.

    A request's second vote is wrong 40% of the time where the first classifier is, and else 4%.
    So ties are not missing at random. Settling gives the true label.
    """
    place, person = np.array(sorted(deal(REQUESTS, people, overlap))).T
    slips = rng.random(REQUESTS) < np.where(wrong, 0.4, 0.04)
    stops = np.append(REQUESTS, rng.integers(5, REQUESTS, people - 1))
    for stage, done in {
        "one finished, the others not begun": person == 0,
        "one finished, the others stopped anywhere": place < stops[person],
        "all finished, ties unsettled": person >= 0,
    }.items():
        votes = np.bincount(place[done], minlength=REQUESTS)
        yield stage, votes > 0, slips & (votes == 2)
    nothing = np.zeros(REQUESTS, bool)
    yield "ties settled", ~nothing, nothing
    yield "a second sheet back, the first still out", np.arange(REQUESTS) >= REQUESTS // 2, nothing


def simulate(people, overlap, count):
    """For each stage: each draw's estimate, low and high, less the truth, of three figures."""
    population, rng = synthetic(0.15, 0.05), np.random.default_rng(people)
    truth, errors = true_figures(population), defaultdict(list)
    everything = np.ones(ITEMS, bool)
    for _ in range(count):
        rows = population[rng.integers(len(population), size=ITEMS)]
        weights = sampling_weights(rows[:, 1] != rows[:, 2], everything)
        order = np.argsort(ranks := rng.random(ITEMS) / weights)
        rows, weights, ranks = rows[order], weights[order][:REQUESTS], ranks[order]
        right, contested = rows[:, 1:3] == rows[:, :1], rows[:, 1] != rows[:, 2]
        for stage, voted, tied in stages(rng, ~right[:REQUESTS, 0], people, overlap):
            drawn, label, chance = ranks[:REQUESTS], np.zeros(ITEMS, int), np.full(ITEMS, np.nan)
            found = probabilities_in_round(
                weights, drawn, ~voted, drawn[voted][-1], ranks[REQUESTS]
            )
            chance[:REQUESTS], label[:REQUESTS] = np.where(voted, found, np.nan), voted & ~tied
            evidence = SimpleNamespace(
                label=label,
                chance=chance,
                tied=np.flatnonzero(tied),
                in_reach=everything,
                contested=contested,
                imported=None,
                design=lambda _, weights, strata: Design(weights, strata=strata),
            )
            has, design = Evidence.labelled(evidence, np.arange(ITEMS), np.ones(ITEMS))
            first, second = right[has].T
            gap = paired(first, second, design, contested[has]).difference
            figures = [proportion(first, design), proportion(second, design), gap]
            errors[stage].append(np.array(figures) - truth[:, None])
    return {stage: np.array(found) for stage, found in errors.items()}


def coverage(errors):
    return ((errors[..., 1] <= 0) & (errors[..., 2] >= 0)).mean(axis=0)


def print_splits(count=1000):
    print("coverage | bias | width, each for: the first's accuracy, the second's, and the gap")
    for people, overlap in ((2, 0.2), (2, 1.0), (3, 0.2)):
        for stage, errors in simulate(people, overlap, int(count)).items():
            width = (errors[..., 2] - errors[..., 1]).mean(axis=0)
            figures = coverage(errors), errors[..., 0].mean(axis=0), width
            cells = (", ".join(f"{100 * value:.1f}" for value in row) for row in figures)
            print(people, overlap, stage, *cells, sep=" | ", flush=True)


def print_alpha(count=1000):
    """People who take care with probability c, and else guess, have an alpha of c squared."""
    rng = np.random.default_rng(0)
    for people, items, shares, care in (
        (2, 20, [0.25] * 4, 0.95),
        (2, 60, [0.25] * 4, 0.85),
        (2, 60, [0.85, 0.1, 0.05], 0.85),
        (3, 60, [0.5, 0.3, 0.2], 0.7),
        (2, 300, [0.85, 0.1, 0.05], 0.9),
    ):
        found = np.array(
            [alpha_of(ratings(rng, people, items, shares, care, 0)) for _ in range(int(count))]
        )
        print(people, items, shares, f"{care**2:.2f}", f"{coverage(found - care**2):.1%}")


if __name__ == "__main__":
    {"split": print_splits, "alpha": print_alpha}[sys.argv[1]](*sys.argv[2:])
