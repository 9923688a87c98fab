"""Whether the labelling queue's estimates are unbiased, honest and worth it, in simulation.

python -m tests.benchmarks.queue_sampling efficiency VERDICTS_JSONL [DRAWS]
python -m tests.benchmarks.queue_sampling stopping VERDICTS_JSONL [DRAWS]
python -m tests.benchmarks.queue_sampling histories VERDICTS_JSONL [DRAWS]

VERDICTS_JSONL is clinc150-jev-vs-llms, whose 200 items are resampled.
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np

from routelab import Workbench
from routelab.evaluation.design import Design
from routelab.evaluation.intervals import paired, proportion
from routelab.evaluation.queue import inclusion_probabilities, random_keys, sampling_weights
from tests.analysis.traffic import Traffic, estimates, recorded, synthetic, true_figures

JEV, NANO, TERRA = "jev", "gpt-5.4-nano", "gpt-5.6-terra"
LABELS = 100
ITEMS = 1000


def one_round(traffic):
    traffic.add(ITEMS)
    traffic.work(LABELS)


def stopped_anywhere(traffic):
    traffic.add(ITEMS)
    traffic.work(300, stop=traffic.rng.integers(10, 300), skip=0.1)


def three_rounds(traffic):
    """Between them come a third classifier, then traffic of another kind."""
    traffic.add(ITEMS // 2, classifiers=[1, 2])
    traffic.work(50, stop=35)
    traffic.judge(3, np.arange(1, ITEMS // 2 + 1))
    traffic.work(35)
    traffic.add(ITEMS // 2, population=synthetic(0.2, -0.1, 3, size=2000))
    traffic.work(60, stop=50)


def mistakes_first(traffic):
    traffic.add(ITEMS)
    traffic.import_mistakes(0.5)
    traffic.work(LABELS)


def mistakes_afterwards(traffic):
    traffic.add(ITEMS)
    traffic.work(250, stop=LABELS)
    traffic.import_mistakes(0.5)


def chances_alone(traffic):
    """As in a store that the labels were exported to: it has their chances, but no rounds."""
    mistakes_first(traffic)
    evidence = traffic.evidence()
    return replace(evidence, in_reach=np.zeros_like(evidence.in_reach))


HISTORIES = (
    one_round,
    stopped_anywhere,
    three_rounds,
    mistakes_first,
    mistakes_afterwards,
    chances_alone,
)


def summarise(found, truths):
    """For each figure: bias, its standard error, coverage, root mean squared error and width."""
    value, low, high = np.moveaxis(found, 2, 0)
    error = value - truths
    return (
        error.mean(axis=0),
        error.std(axis=0) / np.sqrt(len(error)),
        ((low <= truths + 1e-12) & (truths - 1e-12 <= high)).mean(axis=0),
        np.sqrt((error**2).mean(axis=0)),
        (high - low).mean(axis=0),
    )


def replay(traffic, history, draws):
    """Through the store. The truth is that of the traffic stored."""
    found, truths = [], []
    for stream in range(1, draws + 1):
        traffic.clear()
        # Each draw reuses the item ids, and so would reuse one sample of random keys.
        with patch(
            "routelab.lab.labelling.rounds.random_keys",
            lambda ids, _, own=stream: random_keys(ids, own),
        ):
            found.append(estimates(history(traffic) or traffic.evidence()))
        truths.append(true_figures(traffic.rows))
    return summarise(np.array(found), np.array(truths))


def beside_uniform(lab, population, draws, labels=LABELS, items=5000):
    """One store, with new random keys for each draw: the queue, then uniform samples of 3 and 1 times its size."""
    traffic = Traffic(lab, population, rng := np.random.default_rng(1), items)
    traffic.add(items)
    traffic.lab.label(1)
    evidence, everything = traffic.evidence(), np.ones(items, dtype=bool)
    truth = evidence.vocabulary.code_of[traffic.rows[:, 0]]
    judged = {
        name: replace(it, right=it.answer == truth) for name, it in evidence.classifiers.items()
    }
    evidence = replace(evidence, classifiers=judged)
    weight = sampling_weights(evidence.disagree, everything)

    def queue():
        rank = rng.random(items) / weight
        stop = np.partition(rank, labels)[labels]
        chance = np.where(rank < stop, inclusion_probabilities(weight, stop), np.nan)
        return estimates(replace(evidence, label=truth * (rank < stop), chance=chance))

    def uniform(size):
        rows, design = rng.choice(items, size, replace=False), Design.of(size)
        first, second = (judged[name].right[rows] for name in "ab")
        return (
            proportion(first, design),
            proportion(second, design),
            paired(first, second, design).difference,
        )

    ways = (queue, lambda: uniform(3 * labels), lambda: uniform(labels))
    true = true_figures(traffic.rows)
    summaries = [summarise(np.array([way() for _ in range(draws)]), true) for way in ways]
    return evidence.disagree.mean(), true[2], *summaries


def efficiency(folder, clinc, draws=1000):
    populations = {
        "CLINC: terra, jev": recorded(clinc, [TERRA, JEV]),
        "CLINC: jev, nano": recorded(clinc, [JEV, NANO]),
        "CLINC: terra, nano": recorded(clinc, [TERRA, NANO]),
        "CLINC: jev, nano, terra": recorded(clinc, [JEV, NANO, TERRA]),
    }
    for count in (2, 3):
        for share, gap in ((0.05, 0.01), (0.15, 0.0), (0.15, 0.02), (0.15, 0.11)):
            populations[f"synthetic, {count} ({share}, {gap})"] = synthetic(share, gap, count)
    for index, (name, population) in enumerate(populations.items()):
        with Workbench(folder / f"{index}.db", progress=False) as lab:
            share, gap, queue, thrice, once = beside_uniform(lab, population, draws)
        bias, _, held, error, width = (100 * it for it in queue)
        print(
            f"| {name.split(' (')[0]} | {share:.1%} | {100 * gap:.1f} | {np.abs(bias).max():.2f} "
            f"| {held[:2].min():.1f} | {held[2]:.1f} | {width[2]:.1f} / {100 * thrice[4][2]:.1f} "
            f"| {error[2]:.2f} / {100 * thrice[3][2]:.2f} "
            f"| {width[:2].mean():.1f} / {100 * once[4][:2].mean():.1f} |",
            flush=True,
        )


def stopping(folder, clinc, draws=1000):
    for labels in (1, 3, 6, 10, 20, 50, 300):
        with Workbench(folder / f"{labels}.db", progress=False) as lab:
            queue = beside_uniform(lab, recorded(clinc, [JEV, NANO]), draws, labels)[2]
        cells = (
            f"{100 * bias:+.1f} | {100 * held:.1f}"
            for bias, held in zip(queue[0], queue[2], strict=True)
        )
        print(f"| {labels} | {' | '.join(cells)} |", flush=True)


def histories(folder, clinc, draws=100):
    with Workbench(folder / "store.db", progress=False) as lab:
        traffic = Traffic(lab, recorded(clinc, [JEV, NANO, TERRA]), np.random.default_rng(1))
        for history in HISTORIES:
            bias, unsure, held, *_ = (100 * it for it in replay(traffic, history, draws))
            cells = (
                f"{b:+.2f} ± {u:.2f} | {h:.1f}" for b, u, h in zip(bias, unsure, held, strict=True)
            )
            print(f"| {history.__name__.replace('_', ' ')} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        part = {"efficiency": efficiency, "stopping": stopping, "histories": histories}[sys.argv[1]]
        part(Path(scratch), Path(sys.argv[2]), *map(int, sys.argv[3:]))
