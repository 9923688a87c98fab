"""Every way to chain classifiers, scored fold by fold so that a choice can be cross-validated."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from routelab.evaluation.design import Flags, Floats, Ints

_THRESHOLDS_BY_LENGTH = {2: 400, 3: 24, 4: 10}


@dataclass(frozen=True, eq=False)
class Stage:
    """One classifier's verdicts on the shared items."""

    score: Floats
    """-inf where it gave no answer. An answer with no confidence has 0."""
    right: Flags
    escapes: Flags
    """An escape stands only if no later stage gives a real answer, as in the merge."""


class Plan(NamedTuple):
    order: tuple[int, ...]
    thresholds: tuple[float, ...]
    """One for each stage but the last, which has no threshold."""


@dataclass(frozen=True, eq=False)
class Scores:
    plans: list[Plan]
    right: Floats
    """Plans by folds: the weight of the items that end up right."""
    reached: Floats
    """Plans by folds by classifiers: the weight of the items that each is asked about."""


def run_plan(plan: Plan, stages: Sequence[Stage]) -> tuple[Flags, list[Flags]]:
    """Which items end up right, and which reach each stage."""
    state, reached = _start(len(stages[0].score)), []
    for index, threshold in zip(plan.order, (*plan.thresholds, 0.0), strict=True):
        reached.append(state[0])
        state = _step(state, stages[index], threshold)
    return state[1], reached


_State = tuple[Flags, Flags, Flags]
"""For each item: it has no answer yet; it would be right if it ended here; it holds an escape."""


def _start(n: int) -> _State:
    return np.ones(n, dtype=bool), np.zeros(n, dtype=bool), np.zeros(n, dtype=bool)


def _step(state: _State, stage: Stage, threshold: float) -> _State:
    still_open, right, holds = state
    answers = still_open & (stage.score >= threshold)
    counts = answers & ~(stage.escapes & holds)
    return (
        still_open & ~(answers & ~stage.escapes),
        np.where(counts, stage.right, right),
        holds | answers,
    )


def score_plans(
    stages: Sequence[Stage], orders: Sequence[tuple[int, ...]], weights: Floats, folds: Ints
) -> Scores:
    count = int(folds.max()) + 1
    plans: list[Plan] = []
    right: list[Floats] = []
    reached: list[Floats] = []

    def by_fold(flags: Flags) -> Floats:
        return np.bincount(folds, weights * flags, count).astype(float)

    def extend(
        order: tuple[int, ...], chosen: tuple[float, ...], state: _State, asked: Floats
    ) -> None:
        stage, asked = stages[index := order[len(chosen)]], asked.copy()
        asked[:, index] = by_fold(state[0])
        if len(chosen) == len(order) - 1:
            plans.append(Plan(order, chosen))
            right.append(by_fold(_step(state, stage, 0.0)[1]))
            reached.append(asked)
            return
        for threshold in _candidates(stage, _THRESHOLDS_BY_LENGTH[len(order)]):
            extend(order, (*chosen, threshold), _step(state, stage, threshold), asked)

    for order in orders:
        extend(order, (), _start(len(weights)), np.zeros((count, len(stages))))
    return Scores(plans, np.array(right), np.array(reached))


def _candidates(stage: Stage, most: int) -> list[float]:
    """The thresholds to try come from the stage's scores alone, so that no label influences them."""
    given = stage.score[np.isfinite(stage.score)]
    levels = np.unique(given)
    if len(levels) > most:
        levels = np.unique(np.quantile(given, np.linspace(0, 0.99, most), method="lower"))
    return [0.0, *map(float, levels[1:])]  # The lowest score is no threshold at all.


def cheapest_reaching(accuracy: Floats, price: Floats, target: float) -> int:
    """The cheapest plan that is accurate enough, else the most accurate."""
    shortfall = np.maximum(target - accuracy - 1e-9, 0).round(12)
    return int(np.lexsort((-accuracy.round(12), price.round(12), shortfall))[0])


def frontier(accuracy: Floats, price: Floats) -> Ints:
    """The plans that no cheaper one matches, from the cheapest up."""
    order = np.lexsort((-accuracy.round(12), price.round(12)))
    best_before = np.concatenate([[-1.0], np.maximum.accumulate(accuracy[order])[:-1]])
    better: Ints = order[accuracy[order] > best_before + 1e-12]
    return better
