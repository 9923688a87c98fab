"""The cascades that stored verdicts allow, and a choice among them that can be cross-validated."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sqlalchemy import Connection

from routelab.classifiers.stack import ClassifierStack
from routelab.classifiers.types import traits_of
from routelab.config.loader import Config, parse_config
from routelab.core import wording as say
from routelab.core.errors import DataError, TooLittleDataError
from routelab.core.interface import command, option
from routelab.core.verdict import SET_AXES, denial_of
from routelab.evaluation import cascades
from routelab.evaluation.calibration import folds_of
from routelab.evaluation.design import Design, Flags, Floats, Ints
from routelab.evaluation.intervals import mean, paired, proportion
from routelab.lab.evidence.evidence import ClassifierVerdicts, Evidence
from routelab.lab.evidence.latest import Latest, latest_version
from routelab.lab.evidence.scores import mean_cost
from routelab.lab.replay.passes import routes_by_answer
from routelab.lab.results.result import with_interval
from routelab.lab.tuning.cascades.merge import Run, is_plain_chain, run_merge
from routelab.lab.tuning.patches import Step, as_cascades, threshold_entry
from routelab.lab.tuning.tuned import MOST_LABELS, require_labels
from routelab.lab.tuning.verdicts import stale_notes, usable_confidences
from routelab.store import queries
from routelab.store.schema import ESCAPED

MAX_CLASSIFIERS = 6
_QUICKER = 0.95


class Goal(NamedTuple):
    accuracy: float | None
    tolerance: float
    """With no `accuracy`: how far below the best classifier a cascade may be."""
    minimise: str | None


@dataclass(frozen=True, eq=False)
class Search:
    """Every plan, scored in each fold of the labels. Methods take a plan's index in `scores.plans`."""

    connection: Connection
    evidence: Evidence
    goal: Goal
    stack: ClassifierStack | None
    latest: list[Latest]
    at: Ints
    design: Design
    folds: Ints
    stages: list[cascades.Stage]
    prices: dict[str, Floats]
    """By measure, what one verdict of each classifier takes."""
    minimise: str
    scores: cascades.Scores
    spend: Floats | None
    """Per 1,000, the cost of the model that each classifier's answer leads to, if that has a price."""
    _runs: dict[int, Run] = field(default_factory=dict)

    @property
    def judged(self) -> list[ClassifierVerdicts]:
        return list(self.evidence.classifiers.values())

    def table(self) -> pd.DataFrame:
        (accuracy, reached), plans = self.measured(), self.scores.plans
        names = [judged.name for judged in self.judged]
        escalated = [
            shares[plan.order[1]] if plan.thresholds else 0.0
            for plan, shares in zip(plans, reached, strict=True)
        ]
        table = pd.DataFrame({"order": [[names[index] for index in plan.order] for plan in plans]})
        table["thresholds"] = [list(plan.thresholds) for plan in plans]
        table["accuracy"], table["escalated"] = accuracy, escalated
        for measure, prices in self.prices.items():
            table[measure] = np.where(reached > 0, reached * prices, 0).sum(axis=1)
        table["cost"] += self._mean(self.scores.spent, None)
        return table

    def _mean(self, by_fold: Floats, without_fold: int | None) -> Floats:
        """Turn each plan's weighted sums in each fold into a mean over the labels."""
        folds: Flags = np.arange(by_fold.shape[1]) != without_fold
        means: Floats = by_fold[:, folds].sum(axis=1) / self.design.weights[folds[self.folds]].sum()
        return means

    def measured(self, without_fold: int | None = None) -> tuple[Floats, Floats]:
        """Return each plan's accuracy, and the share of requests that reach each classifier."""
        scores = self.scores
        return self._mean(scores.right, without_fold), self._mean(scores.reached, without_fold)

    def choose(self, without_fold: int | None = None) -> tuple[int, int, float]:
        """Return the plan to use, the best single classifier, and the accuracy aimed at."""
        (accuracy, reached), goal = self.measured(without_fold), self.goal
        best = int(accuracy[: len(self.judged)].argmax())
        target = float(accuracy[best]) - goal.tolerance if goal.accuracy is None else goal.accuracy
        # Of plans that cost the same, the shorter is easier to run.
        lengths = np.array([len(plan.order) for plan in self.scores.plans])
        price = reached @ self.prices[self.minimise] + 1e-9 * lengths
        if self.minimise == "cost":
            price += self._mean(self.scores.spent, without_fold)
        chosen = cascades.cheapest_reaching(accuracy, price, target)
        if self.needs_merge(chosen) and self.needs_merge(best):
            # In this config the chain may save nothing, so it must beat the best one alone there.
            both = [self.summary(index, self.folds != without_fold) for index in (best, chosen)]
            served = (np.array([row[key] for row in both]) for key in ("accuracy", self.minimise))
            accuracy, price = served
            chosen = (best, chosen)[cascades.cheapest_reaching(accuracy, price, target)]
        return chosen, best, target

    def dominating(self, today: int, without_fold: int | None = None) -> int:
        """Return the most accurate plan that is quicker than the plan `today`, or else that one."""
        accuracy, reached = self.measured(without_fold)
        latency = reached @ np.nan_to_num(self.prices["latency"], nan=1e9)
        better = (latency < _QUICKER * latency[today]) & (accuracy > accuracy[today] + 1e-9)
        candidates = np.flatnonzero(better).tolist()
        return min(candidates, key=lambda plan: (-accuracy[plan], latency[plan]), default=today)

    def steps(self, index: int) -> list[Step]:
        """Return a plan's classifiers, each with the threshold to write into a config."""
        plan, steps = self.scores.plans[index], []
        for position, at_least in zip(plan.order, [*plan.thresholds, None], strict=True):
            name = self.judged[position].name.partition("@")[0]
            _, version, model_version = self.latest[position]
            if self.stack is not None:
                version = self.stack.named(name).version
            entry = threshold_entry(at_least, version, model_version) if at_least else None
            if entry is None and traits_of(self.judged[position].type).is_trained:
                entry = {"at_least": 0.0}  # Else the model's own threshold would apply.
            steps.append((name, entry))
        return steps

    def stale(self, index: int) -> list[str]:
        """Return a note for each of a plan's classifiers that has changed in the config."""
        named = zip(self.scores.plans[index].order, self.steps(index), strict=True)
        return [
            note
            for position, (name, _) in named
            for note in stale_notes(
                self.connection, self.stack, name, self.latest[position].version
            )
        ]

    def needs_merge(self, index: int) -> bool:
        stack, axis = self.stack, self.evidence.axis.name
        if stack is None or is_plain_chain(stack, axis):
            return False
        names = (self.judged[position].name for position in self.scores.plans[index].order)
        configured = all(name.partition("@")[0] in stack.classifiers for name in names)
        return configured and not self.stale(index)

    def run(self, index: int) -> Run:
        """Work out what a plan does once it is written into the config."""
        if index not in self._runs:
            self._runs[index] = (self._merged if self.needs_merge(index) else self._chained)(index)
        return self._runs[index]

    def summary(self, index: int, rows: Flags | slice = slice(None)) -> dict[str, float]:
        run, weights = self.run(index), self.design.weights[rows]
        columns: dict[str, Any] = {"accuracy": run.right, "escalated": run.escalated, **run.prices}
        return {
            key: float(np.average(column[rows], weights=weights)) for key, column in columns.items()
        }

    def _chained(self, index: int) -> Run:
        plan = self.scores.plans[index]
        winner, reached = cascades.run_plan(plan, self.stages)
        right = cascades.of_winner(cascades.rights(self.stages), winner)
        escalated = reached[1] if plan.thresholds else np.zeros(len(right), dtype=bool)
        prices = {
            key: np.where(reached, prices[list(plan.order), None], 0).sum(axis=0)
            for key, prices in self.prices.items()
        }
        if self.spend is not None:
            prices["cost"] = prices["cost"] + cascades.of_winner(self.spend, winner)
        return Run(right, escalated, prices)

    def _merged(self, index: int) -> Run:
        assert self.stack is not None
        steps, config = self.steps(index), self.stack.config
        text = as_cascades(self.stack, {self.evidence.axis.name: steps})
        stack = ClassifierStack(parse_config(text, config.path))
        run = run_merge(self.connection, self.evidence, stack, self.at, steps[0][0], self.prices)
        if self.spend is not None:
            winner, _ = cascades.run_plan(self.scores.plans[index], self.stages)
            run.prices["cost"] += cascades.of_winner(self.spend, winner)
        return run

    def cross_validate(
        self, choose: Callable[[int], Sequence[Any]], measure: str
    ) -> dict[str, Any]:
        """Repeat a choice without each fold, and score it on that fold.

        `choose` gives the plan, and then the one to compare it with.
        """
        n = len(self.design)
        right, alone, price = np.zeros(n, dtype=bool), np.zeros(n, dtype=bool), np.zeros(n)
        for fold in np.unique(self.folds).tolist():
            chosen, best = choose(fold)[:2]
            run, held_out = self.run(chosen), self.folds == fold
            right[held_out], alone[held_out] = run.right[held_out], self.run(best).right[held_out]
            price[held_out] = run.prices[measure][held_out]
        return {
            "n": n,
            **with_interval("accuracy", proportion(right, self.design)),
            **with_interval("gain", paired(right, alone, self.design).difference),
            **with_interval(measure, mean(price, self.design, low=0)),
        }


def prepare_search(
    connection: Connection, evidence: Evidence, goal: Goal, stack: ClassifierStack | None
) -> Search:
    _check(evidence, goal)
    classifiers = list(evidence.classifiers.values())
    latest = [latest_version(connection, judged) for judged in classifiers]
    at, design = _shared_labels(evidence, latest)
    folds = folds_of(evidence.groups(at))
    stages = [_stage(connection, evidence, judged, at, stack) for judged in classifiers]
    paid = np.array([not traits_of(judged.type).is_free for judged in classifiers])
    prices: dict[str, Floats] = {
        "cost": np.where(paid, [mean_cost(judged) * 1000 for judged in classifiers], 0.0),
        "latency": np.array([judged.rows["latency_ms"].mean() for judged in classifiers]),
        "calls": paid.astype(float),
    }
    known = [measure for measure in prices if not np.isnan(prices[measure]).any()]
    spend = _spend(connection, evidence, at, stack.config) if stack else None
    has_cost = prices["cost"].any() or spend is not None
    minimise = goal.minimise or next(key for key in known if key != "cost" or has_cost)
    if minimise not in known:
        raise DataError(
            f"{option('minimise', minimise)} is not known for every classifier. Give {' or '.join(known)}."
        )
    # Keywords cannot be gated, so they come first. Long chains go from cheap to expensive.
    orders = [
        order
        for length in (1, 2, 3, 4)
        for order in permutations(range(len(classifiers)), length)
        if not any(traits_of(classifiers[index].type).uses_keywords for index in order[1:])
        and (length < 3 or (np.diff(prices[minimise][list(order)]) >= 0).all())
    ]
    scores = cascades.score_plans(stages, orders, design.weights, folds, spend)
    return Search(
        connection,
        evidence,
        goal,
        stack,
        latest,
        at,
        design,
        folds,
        stages,
        prices,
        minimise,
        scores,
        spend,
    )


def _spend(connection: Connection, evidence: Evidence, at: Ints, config: Config) -> Floats | None:
    """Price the route that each classifier's answer, and no answer, gives each labelled request."""
    given = [judged.guess[judged.at.searchsorted(at)] for judged in evidence.classifiers.values()]
    codes = np.array([*given, np.zeros(len(at), dtype=np.int64)])
    routes = routes_by_answer(connection, config, evidence, evidence.item_ids[at], codes)
    spend = 1000 * np.array(
        [[route and route.cost for route in row] for row in routes], dtype=float
    )
    return spend if spend.any() and not np.isnan(spend).any() else None


def _shared_labels(evidence: Evidence, latest: list[Latest]) -> tuple[Ints, Design]:
    """Find the labelled requests that the latest version of every classifier judged."""
    classifiers = evidence.classifiers.values()
    seen = (judged.at[own.current] for judged, own in zip(classifiers, latest, strict=True))
    shared: Ints = reduce(np.intersect1d, seen)
    weights = [judged.weight[np.searchsorted(judged.at, shared)] for judged in classifiers]
    has_label, design = evidence.labelled(shared, np.max(weights, axis=0))
    kept = np.sort(np.random.default_rng(0).permutation(len(design))[:MOST_LABELS])
    design = design if len(kept) == len(design) else design.take(kept)
    require_labels(design, (judged.name for judged in classifiers))
    return shared[has_label][kept], design


def _check(evidence: Evidence, goal: Goal) -> None:
    axis, number = say.name(evidence.axis.name), len(evidence.classifiers)
    if evidence.axis.name in SET_AXES:
        raise DataError(f"Every classifier adds to {axis}, so a cascade cannot save any call.")
    if number > MAX_CLASSIFIERS:
        flag = option("classifier", argument="classifiers")
        raise DataError(
            f"There are {number} classifiers. Name up to {MAX_CLASSIFIERS} with {flag}."
        )
    if not 0 <= (goal.tolerance if goal.accuracy is None else goal.accuracy) <= 1:
        flags = f"{option('accuracy')} and {option('tolerance')}"
        raise DataError(f"{flags} are shares between 0 and 1, such as 0.9 and 0.01.")
    if number < 2:
        raise TooLittleDataError(
            f"A cascade needs verdicts of two classifiers on {axis}. Get those of keywords, or of another classifier, "
            f"with {command('run')}."
        )


def _stage(
    connection: Connection,
    evidence: Evidence,
    judged: ClassifierVerdicts,
    at: Ints,
    stack: ClassifierStack | None,
) -> cascades.Stage:
    confidences = usable_confidences(connection, evidence, judged)
    rows, unscored = np.searchsorted(judged.at, at), np.where(judged.answer != 0, 0.0, -np.inf)
    score = np.where(np.isnan(confidences.score), unscored, confidences.score)
    score[judged.column("confidence") <= 0] = -np.inf
    # By value, since a local model's decline becomes an escape under a lower threshold.
    open_ended = {*judged.guess[judged.column("outcome") == ESCAPED].tolist()}
    open_ended.update(map(evidence.vocabulary.find, _denials(connection, evidence, judged, stack)))
    escapes = np.isin(judged.guess, list(filter(None, open_ended)))
    return cascades.Stage(score[rows], confidences.right[rows], escapes[rows])


def _denials(
    connection: Connection,
    evidence: Evidence,
    judged: ClassifierVerdicts,
    stack: ClassifierStack | None,
) -> list[str]:
    """Return a classifier's answers that mean "no", which leave the axis open as an escape does."""
    name, axis = judged.name.partition("@")[0], evidence.axis.name
    if stack is not None and name in stack.classifiers:
        return [value for own, value in stack.classifiers[name].denials if own == axis]
    rubric = dict(queries.definitions(connection)).get(name, {}).get("rubrics", {}).get(axis, {})
    return list(map(denial_of, rubric["labels"])) if rubric.get("kind") == "yes_no" else []
