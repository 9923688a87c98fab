"""Certified thresholds beside MAPIE's Learn-then-Test and the point estimate, in simulation.

    python tests/benchmarks/local_certify.py

Each classifier is a known population, so the true error and coverage of a threshold are known.
"""

import warnings

import numpy as np
from mapie.risk_control import BinaryClassificationController

from routelab.evaluation.certify import certify_threshold, point_threshold

DRAWS = 400
LIMIT = 0.05
POPULATION = 200_000


def populations():
    """For each classifier, confidences in falling order and each row's chance of being wrong."""
    rng = np.random.default_rng(0)

    def falling(values):
        return np.sort(values)[::-1]

    sharp, soft = (falling(rng.beta(a, b, POPULATION)) for a, b in ((4, 0.4), (5, 1)))
    tied = falling(rng.choice([1, 0.95, 0.9, 0.8, 0.6], POPULATION, p=[0.5, 0.2, 0.12, 0.1, 0.08]))
    return {
        "calibrated, 91% right": (sharp, 1 - sharp),
        "calibrated, 83% right": (soft, 1 - soft),
        "overconfident": (sharp, np.minimum(0.015 + 1.5 * (1 - sharp), 1)),
        "five tied values": (tied, 0.015 + 0.7 * (1 - tied)),
    }


def mapie(confidence, wrong):
    controller = BinaryClassificationController(
        lambda scores: np.column_stack([1 - scores, scores]),
        risk="precision",
        target_level=1 - LIMIT,
        confidence_level=0.95,
        fwer_method="fixed_sequence",
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        controller.calibrate(confidence, (~wrong).astype(int))
    return min(controller.valid_predict_params, default=None)


def certified(confidence, wrong, weights=None):
    return certify_threshold(confidence, wrong, LIMIT, weights=weights, advise=False).threshold


def simulate(confidence, risk, size, chance, methods):
    """A table row: for each method, how often it misses the limit and how much it answers."""
    rng = np.random.default_rng(size)
    thresholds = []
    for rows in rng.choice(POPULATION, (DRAWS, size), p=chance / chance.sum()):
        sample = confidence[rows], rng.random(size) < risk[rows], 1 / chance[rows]
        thresholds.append([method(*sample) for method in methods])
    found = np.nan_to_num(np.array(thresholds, dtype=float), nan=np.inf)
    answered = np.searchsorted(-confidence, -found, side="right")
    missed = np.append(0, risk.cumsum())[answered] > LIMIT * answered
    cells = zip(missed.mean(axis=0), answered.mean(axis=0) / POPULATION, strict=True)
    return " | ".join(f"{misses:.1%} / {coverage:.1%}" for misses, coverage in cells)


def point(confidence, wrong, weights):
    return point_threshold(confidence, wrong, LIMIT, weights=weights, advise=False)


def main():
    print("Missed / answered\n\n| Classifier | Labels | routelab | MAPIE | Point estimate |")
    methods = [certified, lambda confidence, wrong, _: mapie(confidence, wrong), point]
    for name, (confidence, risk) in populations().items():
        for size in (200, 1000):
            row = simulate(confidence, risk, size, np.ones(POPULATION), methods)
            print(f"| {name} | {size:,} | {row} |", flush=True)

    print("\n| Labelled 4 times as often | Labels | routelab | Weights ignored | Point estimate |")
    methods = [certified, lambda confidence, wrong, _: certified(confidence, wrong), point]
    confidence, risk = populations()["calibrated, 91% right"]
    for name, favoured in {"unsure rows": confidence < 0.9, "sure rows": confidence >= 0.9}.items():
        for size in (200, 1000):
            row = simulate(confidence, risk, size, np.where(favoured, 4.0, 1.0), methods)
            print(f"| {name} | {size:,} | {row} |", flush=True)


if __name__ == "__main__":
    main()
