"""The cascades that stored verdicts allow, and a choice among them that can be cross-validated."""

from functools import reduce
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import Connection

from routelab.classifiers.stack import ClassifierStack
from routelab.config.loader import parse_config
from routelab.core import wording as say
from routelab.core.errors import DataError, TooLittleDataError
from routelab.core.verdict import FREE_TYPES, KEYWORD_TYPES, SET_AXES, denial_of
from routelab.core.wording import count
from routelab.evaluation import cascades
from routelab.evaluation.calibration import folds_of
from routelab.evaluation.design import Flags, Floats, Ints
from routelab.evaluation.intervals import mean, paired, proportion
from routelab.lab.evidence.evidence import ClassifierVerdicts, Evidence
from routelab.lab.evidence.scores import mean_cost
from routelab.lab.results.result import with_interval
from routelab.lab.tuning.cascades.merge import is_plain_chain, run_merge
from routelab.lab.tuning.patches import Step, as_cascade, threshold_entry
from routelab.lab.tuning.thresholds.threshold import (
    changed_since,
    latest_version,
    usable_confidences,
)
from routelab.store import queries
from routelab.store.schema import ESCAPED

MAX_CLASSIFIERS = 6
_MOST_ROWS = 20_000
_FEWEST_GROUPS = 10


class Goal(NamedTuple):
    accuracy: float | None
    tolerance: float
    """With no `accuracy`: how far below the best classifier a cascade may be."""
    minimise: str | None


class Run(NamedTuple):
    """What one plan does with each item."""

    right: Flags
    escalated: Flags
    prices: dict[str, Floats]


class Search:
    def __init__(
        self, connection: Connection, evidence: Evidence, goal: Goal, stack: ClassifierStack | None
    ) -> None:
        self.judged, self._goal = list(evidence.classifiers.values()), goal
        _check(evidence, goal)
        self._connection, self._evidence, self._stack = connection, evidence, stack
        self._at = at = self._shared_rows(connection, evidence)
        self._folds = folds_of(evidence.groups(at))
        self._runs: dict[int, Run] = {}
        self._stages = [_stage(connection, evidence, it, at, stack) for it in self.judged]
        paid = np.array([it.type not in FREE_TYPES for it in self.judged])
        self.prices: dict[str, Floats] = {
            "cost": np.where(paid, [mean_cost(it) * 1000 for it in self.judged], 0.0),
            "latency": np.array([it.rows["latency_ms"].mean() for it in self.judged]),
            "calls": paid.astype(float),
        }
        known = [name for name, prices in self.prices.items() if not np.isnan(prices).any()]
        self.minimise = goal.minimise or next(
            it for it in known if it != "cost" or self.prices[it].any()
        )
        if self.minimise not in known:
            raise DataError(
                f"--minimise {goal.minimise} is not known for every classifier. "
                f"Give {' or '.join(known)}."
            )
        weights = self._design.weights
        self._scores = cascades.score_plans(self._stages, self._orders(), weights, self._folds)
        self.plans = self._scores.plans

    def _shared_rows(self, connection: Connection, evidence: Evidence) -> Ints:
        """The labelled items that the latest version of every classifier judged."""
        latest = [latest_version(connection, it) for it in self.judged]
        self.versions = [it[1:] for it in latest]
        seen = (it.at[current] for it, (current, _, _) in zip(self.judged, latest, strict=True))
        shared: Ints = reduce(np.intersect1d, seen)
        weight = np.max([it.weight[np.searchsorted(it.at, shared)] for it in self.judged], axis=0)
        has_label, design = evidence.labelled(shared, weight)
        kept = np.sort(np.random.default_rng(0).permutation(len(design))[:_MOST_ROWS])
        self._design = design if len(kept) == len(design) else design.take(kept)
        if len(np.unique(self._design.groups)) < _FEWEST_GROUPS:
            names = say.listing(it.name for it in self.judged)
            raise TooLittleDataError(
                f"Only {count(len(kept), 'labelled item was', 'labelled items were')} judged by "
                f"all of {names}. Name fewer with "
                "--classifier, label more, or fill the gaps with `routelab run`."
            )
        return shared[has_label][kept]

    def _orders(self) -> list[tuple[int, ...]]:
        """Keywords cannot be gated, so they come first. Long chains go from cheap to dear."""
        price, everyone = self.prices[self.minimise], range(len(self.judged))
        return [
            order
            for length in (1, 2, 3, 4)
            for order in permutations(everyone, length)
            if not any(self.judged[index].type in KEYWORD_TYPES for index in order[1:])
            and (length < 3 or (np.diff(price[list(order)]) >= 0).all())
        ]

    def measured(self, without_fold: int | None = None) -> tuple[Floats, Floats]:
        """Each plan's accuracy, and the share of requests that reach each classifier."""
        folds: Flags = np.arange(self._scores.right.shape[1]) != without_fold
        total = self._design.weights[folds[self._folds]].sum()
        right, reached = self._scores.right[:, folds], self._scores.reached[:, folds]
        return right.sum(axis=1) / total, reached.sum(axis=1) / total

    def choose(self, without_fold: int | None = None) -> tuple[int, int, float]:
        """The plan to use, the best single classifier, and the accuracy aimed at."""
        (accuracy, reached), goal = self.measured(without_fold), self._goal
        best = int(accuracy[: len(self.judged)].argmax())
        target = float(accuracy[best]) - goal.tolerance if goal.accuracy is None else goal.accuracy
        # Of plans that cost the same, the shorter is easier to run.
        lengths = np.array([len(it.order) for it in self.plans])
        price = reached @ self.prices[self.minimise] + 1e-9 * lengths
        chosen = cascades.cheapest_reaching(accuracy, price, target)
        if self.needs_merge(chosen) and self.needs_merge(best):
            # In this config the chain may save nothing, so it must beat the best one alone there.
            both = [self.summary(index, self._folds != without_fold) for index in (best, chosen)]
            served = (np.array([row[key] for row in both]) for key in ("accuracy", self.minimise))
            accuracy, price = served
            chosen = (best, chosen)[cascades.cheapest_reaching(accuracy, price, target)]
        return chosen, best, target

    def steps(self, index: int) -> list[Step]:
        """A plan's classifiers, each with the threshold to write into a config."""
        plan, steps = self.plans[index], []
        for position, at_least in zip(plan.order, [*plan.thresholds, None], strict=True):
            name = self.judged[position].name.partition("@")[0]
            version, model_version = self.versions[position]
            if self._stack is not None:
                version = self._stack.named(name).version
            entry = threshold_entry(at_least, version, model_version) if at_least else None
            if entry is None and self.judged[position].type == "local":
                entry = {"at_least": 0.0}  # Else the model's own threshold would apply.
            steps.append((name, entry))
        return steps

    def stale(self, index: int) -> list[str]:
        """Why a plan's verdicts say nothing about the config's classifiers, if they do not."""
        if self._stack is None:
            return []
        reasons = (
            changed_since(self._stack, name, self.versions[position][0])
            for position, (name, _) in zip(self.plans[index].order, self.steps(index), strict=True)
        )
        return list(filter(None, reasons))

    def needs_merge(self, index: int) -> bool:
        stack, axis = self._stack, self._evidence.axis.name
        if stack is None or is_plain_chain(stack, axis):
            return False
        names = (self.judged[position].name for position in self.plans[index].order)
        configured = all(name.partition("@")[0] in stack.classifiers for name in names)
        return configured and not self.stale(index)

    def run(self, index: int) -> Run:
        """What a plan does once it is written into the config."""
        if index not in self._runs:
            plan = self.plans[index]
            self._runs[index] = (
                self._merged(index) if self.needs_merge(index) else self._chained(plan)
            )
        return self._runs[index]

    def summary(self, index: int, rows: Flags | slice = slice(None)) -> dict[str, float]:
        run, weights = self.run(index), self._design.weights[rows]
        columns: dict[str, Any] = {"accuracy": run.right, "escalated": run.escalated, **run.prices}
        return {
            key: float(np.average(column[rows], weights=weights)) for key, column in columns.items()
        }

    def _chained(self, plan: cascades.Plan) -> Run:
        right, reached = cascades.run_plan(plan, self._stages)
        escalated = reached[1] if plan.thresholds else np.zeros(len(right), dtype=bool)
        prices = {
            key: np.where(reached, prices[list(plan.order), None], 0).sum(axis=0)
            for key, prices in self.prices.items()
        }
        return Run(right, escalated, prices)

    def _merged(self, index: int) -> Run:
        assert self._stack is not None
        steps, config = self.steps(index), self._stack.config
        text = as_cascade(self._stack, self._evidence.axis.name, steps)
        stack = ClassifierStack(parse_config(text, config.path))
        merged = run_merge(self._connection, self._evidence, stack, self._at)
        for position, judged in enumerate(self.judged):
            if (name := judged.name.partition("@")[0]) in merged.asked:
                merged.prices[name] = {
                    key: np.where(merged.asked[name], prices[position], 0)
                    for key, prices in self.prices.items()
                }
        others = [asked for name, asked in merged.asked.items() if name != steps[0][0]]
        escalated = np.any([np.zeros(len(self._at), dtype=bool), *others], axis=0)
        prices = {
            key: np.sum([own[key] for own in merged.prices.values()], axis=0) for key in self.prices
        }
        return Run(merged.right, escalated, prices)

    def cross_validate(self) -> dict[str, Any]:
        """What choosing this way is worth on rows that had no say in the choice."""
        n = len(self._design)
        right, alone, price = np.zeros(n, dtype=bool), np.zeros(n, dtype=bool), np.zeros(n)
        for fold in np.unique(self._folds).tolist():
            chosen, best, _ = self.choose(without_fold=fold)
            run, mine = self.run(chosen), self._folds == fold
            right[mine], alone[mine] = run.right[mine], self.run(best).right[mine]
            price[mine] = run.prices[self.minimise][mine]
        return {
            "n": n,
            **with_interval("accuracy", proportion(right, self._design)),
            **with_interval("gain", paired(right, alone, self._design).difference),
            **with_interval(self.minimise, mean(price, self._design, low=0)),
        }


def _check(evidence: Evidence, goal: Goal) -> None:
    axis, number = evidence.axis.name, len(evidence.classifiers)
    if axis in SET_AXES:
        raise DataError(f"Every classifier adds to {axis}, so none can spare another its call.")
    if number > MAX_CLASSIFIERS:
        raise DataError(
            f"There are {number} classifiers. Name up to {MAX_CLASSIFIERS} with --classifier."
        )
    if not 0 <= (goal.tolerance if goal.accuracy is None else goal.accuracy) <= 1:
        raise DataError(
            "--accuracy and --tolerance are shares between 0 and 1, such as 0.9 and 0.01."
        )
    if number < 2:
        raise TooLittleDataError(f"A cascade needs verdicts of two classifiers on {axis}.")


def _stage(
    connection: Connection,
    evidence: Evidence,
    judged: ClassifierVerdicts,
    at: Ints,
    stack: ClassifierStack | None,
) -> cascades.Stage:
    sure, rows = usable_confidences(connection, evidence, judged), np.searchsorted(judged.at, at)
    score = np.where(np.isnan(sure.score), np.where(judged.answer != 0, 0.0, -np.inf), sure.score)
    score[judged.column("confidence") <= 0] = -np.inf
    # By value, since a local model's decline becomes an escape under a lower threshold.
    open_ended = {*judged.guess[judged.column("outcome") == ESCAPED].tolist()}
    open_ended.update(map(evidence.vocabulary.find, _denials(connection, evidence, judged, stack)))
    escapes = np.isin(judged.guess, list(filter(None, open_ended)))
    return cascades.Stage(score[rows], sure.right[rows], escapes[rows])


def _denials(
    connection: Connection,
    evidence: Evidence,
    judged: ClassifierVerdicts,
    stack: ClassifierStack | None,
) -> list[str]:
    """Its answers that mean "no", which leave the axis open as an escape does."""
    name, axis = judged.name.partition("@")[0], evidence.axis.name
    if stack is not None and name in stack.classifiers:
        return [value for own, value in stack.classifiers[name].denials if own == axis]
    rubric = dict(queries.definitions(connection)).get(name, {}).get("rubrics", {}).get(axis, {})
    return [denial_of(it) for it in rubric["labels"]] if rubric.get("kind") == "yes_no" else []
