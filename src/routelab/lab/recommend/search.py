"""Every chain of one axis's options, scored by fold, and the choice among them for each goal.

This screens thousands of chains on arrays. The few that it picks then go through the real router.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from itertools import permutations, product

import numpy as np

from routelab.evaluation.cascades import Plan, candidate_thresholds, of_winner, run_plan
from routelab.evaluation.design import Flags, Floats
from routelab.evaluation.intervals import (
    Finding,
    Paired,
    Z,
    finding,
    loses_at_most,
    more_rows_needed,
    paired,
)
from routelab.lab.recommend.options import Kind, Option
from routelab.lab.recommend.panel import NO_FOLD, Panel

_THRESHOLDS = {Kind.KEYWORDS: 3, Kind.NEW_KEYWORDS: 1, Kind.NEW_MODEL: 14, Kind.OTHER: 7}
_MARGINS = (Z, 2.8)
"""In standard errors. If the chain picked with the first margin fails its test, the second is used."""
_MOST_MISSING = 0.02
_LEAST_STEP = {"cash": 0.02, "calls": 0.1, "latency": 0.1}
"""The least improvement, as a share of today's, that is worth a change."""
_NEAR = {"cash": 0.01, "calls": 0.02, "latency": 0.02}
"""Chains that differ by less than this share of today's are level."""
_NEAR_ACCURACY, _ACCURACY_PER_STAGE = 0.005, 0.005
_MOST_LABELS_ADVISED = 3000


class Goal(StrEnum):
    ACCURATE = "most accurate"
    CHEAP = "cheapest"
    FAST = "fastest"


PREFERRED = {"accuracy": Goal.ACCURATE, "cost": Goal.CHEAP, "speed": Goal.FAST}

Choice = Mapping[int, Plan]
"""A chain by the fold that it was chosen without. The one to ship is under `NO_FOLD`."""


@dataclass(frozen=True, eq=False)
class Search:
    panel: Panel
    options: Sequence[Option]
    tolerance: float
    plans: list[Plan]
    right: Flags
    """Options, then no answer, then today's config; by labelled rows."""
    sums: Floats
    """Plans by folds by: gain, its squares by group, groups that differ, and rise in under-routing."""
    prices: dict[str, Floats]
    """By measure that is known: each plan's, and last today's."""
    differs: Floats
    """For each plan, the share of the traffic on which it does not answer as today's config does."""

    def choose(self, goal: Goal) -> Choice | None:
        """Return the chain for a goal, if choosing this way passes its test on held-out labels."""
        for margin_z in _MARGINS[: 1 if goal is Goal.ACCURATE else None]:
            if (choice := self._in_each_fold(goal, margin_z)) is None:
                return None
            test = self._held_out(choice)
            if goal is Goal.ACCURATE:
                if finding(test.difference, test.p_value) is Finding.BETTER:
                    return choice
            elif loses_at_most(test, self.tolerance) or self.is_harmless(choice):
                return choice
        return None

    def unproven_plan(self, goal: Goal) -> tuple[Plan, int] | None:
        """Find a chain that looks good but is not proven, and how many more labels it would take."""
        if (choice := self._in_each_fold(goal, margin_z=0.5)) is None:
            return None
        test = self._held_out(choice)
        margin = test.difference.value + (0 if goal is Goal.ACCURATE else self.tolerance)
        if margin < self.tolerance / 2 or not math.isfinite(test.variance_per_row):
            return None
        shifted = test._replace(difference=test.difference._replace(value=margin))
        more = more_rows_needed(shifted, len(self.panel.labelled), margin)
        return (choice[NO_FOLD], max(more, 50)) if more <= _MOST_LABELS_ADVISED else None

    def waits_for_ties(self, goal: Goal) -> bool:
        """Whether a chain would pass, or look good, if the ties did not count against it."""
        panel = replace(self.panel, design=replace(self.panel.design, tied=0.0))
        settled = replace(self, panel=panel)
        return bool(settled.choose(goal) or settled.unproven_plan(goal))

    @cached_property
    def _length_penalty(self) -> Floats:
        """Among thousands of long chains some will be lucky, so each further stage must add accuracy."""
        stages = np.array([len(plan.order) for plan in self.plans], float)
        penalty: Floats = _ACCURACY_PER_STAGE * np.maximum(stages - 2, 0) + 1e-6 * stages
        return penalty

    @cached_property
    def _stands_alone(self) -> Flags:
        """The plans that hold whatever the other axes do.

        A classifier that is asked for another axis passes its gate, and may then outbid earlier answers.
        """
        shared = {n for n, option in enumerate(self.options) if len(option.classifier.axes) > 1}
        shared -= {n for n in shared if self.options[n].kind is not Kind.OTHER}
        return np.array([shared.isdisjoint(plan.order[1:]) for plan in self.plans])

    def is_harmless(self, choice: Choice) -> bool:
        """A chain that hardly ever answers otherwise needs no label."""
        return bool(self.differs[self.plans.index(choice[NO_FOLD])] <= self.tolerance / 2)

    def _in_each_fold(self, goal: Goal, margin_z: float) -> Choice | None:
        if (final := self._pick(goal, margin_z, NO_FOLD)) is None:
            return None
        folds = np.unique(self.panel.folds).tolist()
        picks = {fold: self._pick(goal, margin_z, fold) for fold in folds} | {NO_FOLD: final}
        return {fold: self.plans[pick or 0] for fold, pick in picks.items()}

    def _held_out(self, choice: Choice) -> Paired:
        count, stages = len(self.panel.labelled), [option.stage for option in self.options]
        right = np.zeros(count, dtype=bool)
        for fold, plan in choice.items():
            own = of_winner(self.right[:-1], run_plan(plan, stages)[0][:count])
            right = np.where(self.panel.folds == fold, own, right)
        return paired(right, self.right[-1], self.panel.design)

    def _pick(self, goal: Goal, margin_z: float, without: int) -> int | None:
        """Without a fold it always picks, or keeping today's config there would hide a loss."""
        design, folds = self.panel.design, self.panel.folds
        weight = design.weights[folds != without].sum()
        kept = np.arange(self.sums.shape[1]) != without
        total, squares, differing, too_weak = self.sums[:, kept].sum(axis=1).T
        unit = np.where(differing, squares / np.maximum(differing, 1), design.unit**2)
        gain = total / weight
        error = np.sqrt((squares + 2 * unit) / weight / design.total)  # As with all the labels.
        merit = gain - self._length_penalty
        cash_or_calls = next(iter(self.prices))
        if goal is Goal.ACCURATE:
            merit = np.where(self._stands_alone, merit - error, -np.inf)
            pool = self._near_least(merit >= merit.max() - _NEAR_ACCURACY, "calls")
            return int(np.flatnonzero(pool)[merit[pool].argmax()])
        latency_or_calls = "latency" if "latency" in self.prices else "calls"
        measure = cash_or_calls if goal is Goal.CHEAP else latency_or_calls
        price = self.prices[measure]
        worth_it = price[:-1] < (1 - _LEAST_STEP[measure]) * price[-1]
        low = np.maximum(merit - margin_z * error, -2 * self.differs)
        pool = worth_it & (low >= -self.tolerance) & (too_weak / weight <= self.tolerance)
        if not pool.any():
            is_final = without == NO_FOLD
            return None if is_final else int(np.where(worth_it, low, -np.inf).argmax())
        pool = self._near_least(self._near_least(pool, measure), "calls")
        return int(np.flatnonzero(pool)[merit[pool].argmax()])

    def _near_least(self, pool: Flags, measure: str) -> Flags:
        price = self.prices[measure]
        near: Flags = pool & (price[:-1] <= price[:-1][pool].min() + _NEAR[measure] * price[-1])
        return near


def search_axis(
    panel: Panel, options: Sequence[Option], shares: Mapping[str, float], tolerance: float
) -> Search | None:
    """`shares` gives the part of each classifier's call that this axis could spare."""
    count, stages = len(panel.labelled), [option.stage for option in options]
    codes = np.array([*(option.codes for option in options), 0 * panel.today, panel.today])
    spend, too_weak = panel.consequences(codes)
    right = panel.evidence.vocabulary.is_right(codes, panel.truth[None, :])[:, :count]
    taken = np.array(
        [option.taken * shares.get(option.name, 1.0) * panel.traffic for option in options]
    )
    missing = np.array([option.missing for option in options])
    exposure = np.array([panel.traffic, np.append(panel.design.weights, 0 * panel.traffic[count:])])
    exposure[1] /= panel.design.total
    groups = np.unique(panel.design.groups, return_inverse=True)[1]
    fold_of_group = np.zeros(groups.max() + 1, dtype=np.int64)
    fold_of_group[groups], folds = panel.folds, int(panel.folds.max()) + 1

    def price_of(order: Sequence[int], reached: Sequence[Flags], answers: Floats) -> list[float]:
        each = (taken[index] @ asked for index, asked in zip(order, reached, strict=True))
        calls, cost, latency = sum(each, np.zeros(3))
        return [cost + float(answers @ panel.traffic), calls, latency]

    plans, sums, prices, differs = [], [], [], []
    for plan in _plans(options):
        winner, reached = run_plan(plan, stages)
        lacking = np.any(missing[list(plan.order)] & reached, axis=0)
        if (exposure @ lacking).max() > _MOST_MISSING:
            continue
        own = winner[:count]
        gain = panel.design.weights * (of_winner(right[:-1], own) * 1.0 - right[-1])
        rise = panel.design.weights * (of_winner(too_weak[:-1], own) * 1.0 - too_weak[-1, :count])
        by_group = np.bincount(groups, gain)
        columns = (by_group, by_group**2, by_group != 0, np.bincount(groups, rise))
        plans.append(plan)
        sums.append([np.bincount(fold_of_group, column, folds) for column in columns])
        prices.append(price_of(plan.order, reached, of_winner(spend[:-1], winner)))
        differs.append((of_winner(codes[:-1], winner) != panel.today) @ panel.traffic)
    if not plans:
        return None
    order, reached = _today(panel, options)
    table = np.array([*prices, price_of(order, reached, spend[-1])])
    known = {
        measure: column
        for measure, column in zip(("cash", "calls", "latency"), table.T, strict=True)
        if measure == "calls" or (column[-1] > 0 and not np.isnan(column).any())
    }
    return Search(
        panel, options, tolerance, plans, right, np.swapaxes(sums, 1, 2), known, np.array(differs)
    )


def _today(panel: Panel, options: Sequence[Option]) -> tuple[Sequence[int], list[Flags]]:
    """Today's classifiers as options, and the rows that each is asked about."""
    stack = panel.baseline.passes.each[0].replayer.router.stack
    plain = {option.name: index for index, option in enumerate(options) if not option.learnt}
    serving = [classifier for classifier in stack.merged if classifier.name in plain]
    held = (classifier.thresholds.get(panel.axis) for classifier in serving)
    order = tuple(plain[classifier.name] for classifier in serving)
    plan = Plan(order, tuple(threshold.at_least if threshold else 0.0 for threshold in held))
    reached = run_plan(plan, [option.stage for option in options])[1]
    pairs = zip(reached, serving, strict=True)
    return order, [asked | (not own.gated) for asked, own in pairs]


def _plans(options: Sequence[Option]) -> Iterator[Plan]:
    """Keywords, then a new model, then one or two of the other classifiers, with any part left out.

    A new model is followed by another classifier, for texts unlike any that it learnt. If that one
    is asked for another axis anyway, it may come first instead, or leave this axis to the model.
    """
    of_kind = {
        kind: [n for n, option in enumerate(options) if option.kind is kind] for kind in Kind
    }
    old, new = tuple(of_kind[Kind.KEYWORDS]), tuple(of_kind[Kind.NEW_KEYWORDS])
    tails = [
        tail
        for length in (1, 2)
        for tail in permutations(of_kind[Kind.OTHER], length)
        if len({options[index].name for index in tail}) == length
    ]
    levels = [
        sorted({math.floor(level * 1000) / 1000 for level in found})
        for found in (candidate_thresholds(each.stage, _THRESHOLDS[each.kind]) for each in options)
    ]
    heads = dict.fromkeys([(), old, new, old + new])
    models = dict.fromkeys([(), tuple(of_kind[Kind.NEW_MODEL])])
    orders = [(*head, *model, *tail) for head, model, tail in product(heads, models, tails or [()])]
    for index, model in product(of_kind[Kind.OTHER], of_kind[Kind.NEW_MODEL]):
        if len(options[index].classifier.axes) > 1:
            orders += [(index, model), (model,)]
    for order in dict.fromkeys(orders):
        if order:
            varied = (levels[index] if index not in old[1:] else [0.0] for index in order[:-1])
            yield from (Plan(order, thresholds) for thresholds in product(*varied))
