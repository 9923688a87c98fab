"""How often each 95% interval holds the truth, in simulation.

python -m tests.benchmarks.interval_coverage [DRAWS]

The truth is scikit-learn's figure on a population of 200,000 rows.
"""

import sys
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit, ndtr, softmax
from sklearn.metrics import f1_score, roc_auc_score

from routelab.evaluation import calibration, intervals
from routelab.evaluation.confusion import macro_f1
from routelab.evaluation.design import Design

POPULATION = 200_000


@dataclass
class Scenario:
    name: str
    n: int
    accuracy: float
    gap: float = 0.0
    labels: int = 5
    overconfidence: float = 0.0
    """Added to the log odds of each confidence."""
    sessions: int = 0
    uneven: bool = False
    texts: int = 0


SCENARIOS = [
    Scenario("n = 50, 70% right", 50, 0.7, 0.1),
    Scenario("n = 50, 90%", 50, 0.9, 0.05, overconfidence=1),
    Scenario("n = 50, 98%", 50, 0.98),
    Scenario("n = 50, 98%, against 90%", 50, 0.98, 0.08, overconfidence=1),
    Scenario("n = 200, 98%", 200, 0.98, 0.01, overconfidence=2),
    Scenario("n = 1,000, 98%", 1000, 0.98),
    Scenario("n = 1,000, 85%", 1000, 0.85, 0.03, overconfidence=1),
    Scenario("n = 200, 151 labels", 200, 0.87, labels=151),
    Scenario("n = 1,000, 151 labels", 1000, 0.87, 0.05, labels=151, overconfidence=-1),
    Scenario("500 in 100 sessions", 500, 0.85, sessions=100),
    Scenario("500 in 5 sessions", 500, 0.85, sessions=5, overconfidence=1),
    Scenario("500 in 30 uneven sessions", 500, 0.85, 0.05, sessions=30, uneven=True),
    Scenario("500 of 40 texts", 500, 0.9, texts=40, uneven=True),
    Scenario("500 in 50 sessions, of 150 texts", 500, 0.9, sessions=50, texts=150),
]


def draw(rng, scenario, n, grouped=True):
    """Two classifiers on rows whose randomness is shared within a session or a text."""
    counts = [it for it in (scenario.sessions, scenario.texts) if it and grouped]
    groups = [
        rng.choice(it, n, p=softmax(-np.log(np.arange(it) + 1) * scenario.uneven)) for it in counts
    ]
    share = 1.0 if scenario.texts else 0.5

    def normal():
        if not groups:
            return rng.normal(size=n)
        held = sum(rng.normal(size=it)[of] for it, of in zip(counts, groups, strict=True))
        return held * np.sqrt(share / len(groups)) + rng.normal(size=n) * np.sqrt(1 - share)

    ease, luck = normal(), normal()

    def chance(accuracy):
        grid = np.linspace(-3, 3, 61)
        density, odds = softmax(-(grid**2) / 2), logit(accuracy)
        for _ in range(6):
            odds += logit(accuracy) - logit(density @ expit(odds + 1.3 * grid))
        return expit(odds + 1.3 * ease)

    p = chance(scenario.accuracy)
    right = ndtr(luck) < p
    other = ndtr(0.8 * luck + 0.6 * normal()) < chance(scenario.accuracy - scenario.gap)
    mix = softmax(-np.arange(scenario.labels) * 2 / scenario.labels).cumsum()
    truth = np.searchsorted(mix, ndtr(normal()) * mix[-1])
    wrong = (truth + 1 + (ndtr(normal()) * (scenario.labels - 1)).astype(int)) % scenario.labels
    confidence = expit(logit(p) + scenario.overconfidence).round(2)
    design = Design.of(n, *(it + 1 for it in groups))
    return truth + 1, np.where(right, truth, wrong) + 1, right, other, confidence, p, design


def truths(scenario, size=POPULATION):
    rng = np.random.default_rng(0)
    truth, said, right, _, sure, p, _ = draw(rng, scenario, size, grouped=False)
    return {
        "accuracy": scenario.accuracy,
        "difference": scenario.gap,
        "macro-F1": f1_score(truth, said, average="macro"),
        "ECE": np.abs(np.bincount(calibration.bin_of(sure, 10), p - sure)).sum() / size,
        "AUROC": roc_auc_score(right, sure),
        "Brier": np.mean((sure - right) ** 2),
        "NLL": calibration.log_loss(np.where(right, sure, 1 - sure)).mean(),
    }


def measure(scenario, draws, size=POPULATION):
    """For each figure its coverage and mean width; and how often the paired test rejects."""
    rng, true = np.random.default_rng(1), truths(scenario, size)
    found, rejected = [], 0
    for _ in range(draws):
        truth, said, right, other, sure, _, design = draw(rng, scenario, scenario.n)
        test = intervals.paired(right, other, design)
        rejected += test.p_value < 0.05
        found.append(
            [
                intervals.proportion(right, design),
                test.difference,
                macro_f1(truth, said, design),
                calibration.calibration_error(sure, right, design, 10).ece,
                calibration.auroc(sure, right, design),
                calibration.brier((sure - right) ** 2, design),
                calibration.nll(np.where(right, sure, 1 - sure), sure, design),
            ]
        )
    summary = {}
    for (name, value), (_, low, high) in zip(true.items(), np.moveaxis(found, 0, 2), strict=True):
        given = ~np.isnan(low)
        summary[name] = np.mean(((low <= value) & (value <= high))[given]), np.nanmean(high - low)
    return summary, rejected / draws


def power_after_advice(accuracy, gap, draws, n=200):
    """The median advice after an undecided pilot, and the power of a sample of that size."""
    rng, scenario = np.random.default_rng(2), Scenario("", n, accuracy, gap)

    def test(size):
        _, _, right, other, _, _, design = draw(rng, scenario, size)
        return intervals.paired(right, other, design)

    pilots = [it for it in (test(n) for _ in range(draws)) if it.p_value >= 0.05]
    more = int(np.median([intervals.more_rows_needed(it, n, 0.02) for it in pilots]))
    return more, np.mean([test(n + more).p_value < 0.05 for _ in range(draws)])


def main(draws=2000):
    for scenario in SCENARIOS:
        summary, rejected = measure(scenario, draws)
        cells = " | ".join(f"{100 * held:.1f} ({width:.2f})" for held, width in summary.values())
        alarms = "" if scenario.gap else f"{100 * rejected:.1f}"
        print(f"| {scenario.name} | {cells} | {alarms} |", flush=True)
    for gap in (0.02, 0.03, 0.05):
        more, power = power_after_advice(0.9, gap, draws)
        print(f"| {100 * gap:.0f} | {more:,} | {power:.0%} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
