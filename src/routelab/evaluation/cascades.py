"""Every way to chain classifiers, scored fold by fold so that a choice can be cross-validated."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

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
    """One for each stage. That of the last may be left out, and then it has none."""


@dataclass(frozen=True, eq=False)
class Scores:
    plans: list[Plan]
    right: Floats
    """Plans by folds: the weight of the items that end up right."""
    reached: Floats
    """Plans by folds by classifiers: the weight of the items that each is asked about."""
    spent: Floats
    """Plans by folds: the weighted cost of the models that the answers lead to."""


def run_plan(plan: Plan, stages: Sequence[Stage]) -> tuple[Ints, list[Flags]]:
    """For each item the stage whose answer stands, or -1; and which items reach each stage."""
    state, reached = _start(len(stages[0].score)), []
    thresholds = (*plan.thresholds, 0.0)[: len(plan.order)]
    for index, threshold in zip(plan.order, thresholds, strict=True):
        reached.append(state[0])
        state = _step(state, index, stages[index], threshold)
    return state[1], reached


def of_winner(by_stage: NDArray[Any], winner: Ints) -> NDArray[Any]:
    """Pick each item's value from its winner's row. A last, extra row stands for no answer."""
    picked: NDArray[Any] = by_stage[winner, np.arange(len(winner))]
    return picked


def rights(stages: Sequence[Stage]) -> Flags:
    return np.array([*(stage.right for stage in stages), np.zeros_like(stages[0].right)])


_State = tuple[Flags, Ints]
"""For each item: it has no answer yet, or only an escape; the stage whose answer or escape it has."""


def _start(n: int) -> _State:
    return np.ones(n, dtype=bool), np.full(n, -1, dtype=np.int8)


def _step(state: _State, index: int, stage: Stage, threshold: float) -> _State:
    still_open, winner = state
    answers = still_open & (stage.score >= threshold)
    counts = answers & ~(stage.escapes & (winner >= 0))
    return still_open & ~(answers & ~stage.escapes), np.where(counts, np.int8(index), winner)


def score_plans(
    stages: Sequence[Stage],
    orders: Sequence[tuple[int, ...]],
    weights: Floats,
    folds: Ints,
    spend: Floats | None = None,
) -> Scores:
    """`spend` is what each stage's answer on each item leads to, in the form that `of_winner` takes."""
    count, is_right = int(folds.max()) + 1, rights(stages)
    plans: list[Plan] = []
    right: list[Floats] = []
    reached: list[Floats] = []
    spent: list[Floats] = []

    def by_fold(values: NDArray[Any]) -> Floats:
        return np.bincount(folds, weights * values, count).astype(float)

    def extend(
        order: tuple[int, ...], chosen: tuple[float, ...], state: _State, asked: Floats
    ) -> None:
        stage, asked = stages[index := order[len(chosen)]], asked.copy()
        asked[:, index] = by_fold(state[0])
        if len(chosen) == len(order) - 1:
            winner = _step(state, index, stage, 0.0)[1]
            plans.append(Plan(order, chosen))
            right.append(by_fold(of_winner(is_right, winner)))
            reached.append(asked)
            spent.append(np.zeros(count) if spend is None else by_fold(of_winner(spend, winner)))
            return
        for threshold in candidate_thresholds(stage, _THRESHOLDS_BY_LENGTH[len(order)]):
            extend(order, (*chosen, threshold), _step(state, index, stage, threshold), asked)

    for order in orders:
        extend(order, (), _start(len(weights)), np.zeros((count, len(stages))))
    return Scores(plans, np.array(right), np.array(reached), np.array(spent))


def candidate_thresholds(stage: Stage, most: int) -> list[float]:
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
