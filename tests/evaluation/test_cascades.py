"""Cascades, against walking each item through the merge."""

import numpy as np
import pytest

from routelab.core.signals import Signals
from routelab.core.verdict import Outcome, Verdict
from routelab.evaluation.cascades import (
    Stage,
    cheapest_reaching,
    frontier,
    of_winner,
    rights,
    run_plan,
    score_plans,
)


def merged(plan, stages, item):
    signals, asked = Signals(), []
    for index, threshold in zip(plan.order, (*plan.thresholds, 0), strict=True):
        if signals.is_set("domain"):
            break
        asked.append(index)
        if (stage := stages[index]).score[item] >= threshold:
            outcome = Outcome.ESCAPED if stage.escapes[item] else Outcome.ANSWERED
            signals.add(Verdict("domain", "", None, None, outcome, str(stage.right[item]), 1.0))
    return "domain" in signals.winners and signals.winners["domain"].value == "True", asked


@pytest.mark.parametrize("seed", range(3))
def test_every_plan_scores_as_the_merge_would(seed):
    rng, n = np.random.default_rng(seed), 40
    stages = [
        Stage(rng.choice([-np.inf, 0, 0.5, 0.9], n), rng.random(n) < 0.7, rng.random(n) < 0.25)
        for _ in range(3)
    ]
    weights, folds = rng.uniform(1, 5, n), np.arange(n) % 4

    scores = score_plans(stages, [(1,), (2, 0), (0, 1, 2)], weights, folds)

    assert len(scores.plans) == 1 + 3 + 9
    for row, plan in enumerate(scores.plans):
        right, asked = zip(*(merged(plan, stages, item) for item in range(n)), strict=True)
        assert of_winner(rights(stages), run_plan(plan, stages)[0]).tolist() == list(right)
        assert scores.right[row] == pytest.approx(np.bincount(folds, weights * right))
        for index in range(3):
            reached = [index in it for it in asked]
            assert scores.reached[row, :, index] == pytest.approx(
                np.bincount(folds, weights * reached)
            )


@pytest.mark.parametrize("seed", range(3))
def test_the_frontier_and_the_choice_match_a_search(seed):
    accuracy, price = np.random.default_rng(seed).random((2, 60)).round(1)
    points = set(zip(price, accuracy, strict=True))

    unbeaten = [
        (p, a) for p, a in points if not any(q <= p and b >= a for q, b in points - {(p, a)})
    ]
    assert [(price[it], accuracy[it]) for it in frontier(accuracy, price)] == sorted(unbeaten)
    assert price[cheapest_reaching(accuracy, price, 0.8)] == min(p for p, a in points if a >= 0.8)
    assert accuracy[cheapest_reaching(accuracy, price, 2)] == accuracy.max()
