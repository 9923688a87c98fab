"""Whether intervals still cover when a queue is split, unevenly finished and has ties.

python -m tests.benchmarks.split_queue PEOPLE OVERLAP [DRAWS]
python -m tests.benchmarks.split_queue alpha [DRAWS]
"""

import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

from routelab import Workbench
from routelab.store import assignments, draws, schema
from routelab.store.bulk import insert_frame
from tests.analysis.traffic import Traffic, estimates, synthetic, true_figures
from tests.labelling.test_agreement import alpha_of, ratings

ITEMS, REQUESTS = 1000, 160


def give(traffic, rows, **columns):
    """Store these assignments' labels in one write, where people would make many."""
    with traffic.lab.store.write() as connection:
        labels = rows.drop(columns="id").assign(axis_id=1, source="queue", labelled_at=1, **columns)
        insert_frame(connection, schema.labels, labels)
        draws.update_reached(connection, int(rows["round_id"].iloc[0]))
        draws.set_state(connection, 1, rows["item_id"], schema.LABELLED)


def stages(traffic, people, overlap):
    """Yield the name of each stage of one split, once the store is at it.

    A later vote on a request is wrong 40% of the time where the first classifier is, and else 4%.
    So ties are not missing at random. Settling gives the true label.
    """
    traffic.clear()
    traffic.add(ITEMS)
    traffic.lab.split_queue(list("abcde"[:people]), REQUESTS, overlap=overlap)
    with traffic.lab.store.read() as connection:
        dealt = assignments.open_assignments(connection, 1).sort_values(["labeller_id", "id"])
    truth, first = traffic.rows[dealt["item_id"] - 1, :2].T
    slips = traffic.rng.random(len(dealt)) < np.where(truth != first, 0.4, 0.04)
    slips &= dealt.groupby("item_id").cumcount().to_numpy() == 1
    dealt = dealt.assign(value_id=np.where(slips, truth % 5 + 1, truth))
    is_first = dealt["labeller_id"] == dealt["labeller_id"].min()
    is_early = dealt.groupby("labeller_id").cumcount() < traffic.rng.integers(5, is_first.sum() - 5)

    give(traffic, dealt[is_first])
    yield "one finished, the others not begun"
    give(traffic, dealt[~is_first & is_early])
    yield "one finished, the others stopped anywhere"
    give(traffic, dealt[~is_first & ~is_early])
    yield "all finished, ties unsettled"
    if slips.any():
        give(traffic, dealt[slips].assign(value_id=truth[slips]), correction=True)
    yield "ties settled"


def simulate(lab, people, overlap, count):
    """For each stage: each draw's estimate, low and high, less the truth, of three figures."""
    traffic = Traffic(lab, synthetic(0.15, 0.05), np.random.default_rng(people), ITEMS)
    truth, errors = true_figures(traffic.population), defaultdict(list)
    for _ in range(count):
        for stage in stages(traffic, people, overlap):
            errors[stage].append(estimates(traffic.evidence()) - truth[:, None])
    return {stage: np.array(found) for stage, found in errors.items()}


def coverage(errors):
    return ((errors[..., 1] <= 0) & (errors[..., 2] >= 0)).mean(axis=0)


def print_splits(people, overlap, count=400):
    with tempfile.TemporaryDirectory() as folder, Workbench(Path(folder, "s.db")) as lab:
        found = simulate(lab, int(people), float(overlap), int(count))
    print("stage | coverage | bias | width, each for: first's accuracy, second's, the gap")
    for stage, errors in found.items():
        figures = coverage(errors), errors[..., 0].mean(0), np.ptp(errors[..., 1:], axis=2).mean(0)
        print(
            stage, *(", ".join(f"{100 * value:.1f}" for value in row) for row in figures), sep=" | "
        )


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
    print_alpha(*sys.argv[2:]) if sys.argv[1] == "alpha" else print_splits(*sys.argv[1:])
