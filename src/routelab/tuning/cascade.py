"""In what order, and at what thresholds, should classifiers be asked?"""

from functools import cached_property, reduce
from itertools import permutations
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sqlalchemy import Connection

from routelab.analysis.evidence import Evidence
from routelab.analysis.result import Result, interval_of, with_interval
from routelab.analysis.scores import mean_cost
from routelab.classifiers.stack import ClassifierStack
from routelab.config.editing import reorder, set_value, to_yaml
from routelab.core import wording as say
from routelab.core.errors import DataError, TooLittleDataError
from routelab.evaluation import cascades
from routelab.evaluation.calibration import folds_of
from routelab.evaluation.design import Floats
from routelab.evaluation.intervals import mean, paired, proportion
from routelab.store.schema import ESCAPED
from routelab.tuning.patches import patch, threshold_entry, with_threshold
from routelab.tuning.threshold import latest_version, usable_sureness

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_CLASSIFIERS = 6
_MOST_ROWS = 20_000
_FEWEST_GROUPS = 10
_KEYWORDS = ("heuristic", "capability_detector")
_MEASURES = {
    "cost": "Cost per 1,000 requests, USD",
    "latency": "Mean latency, ms",
    "calls": "Paid calls per request",
}


class Cascade(Result):
    """`frame` is the frontier and `plans` all that was tried. Both are measured on every row."""

    def __init__(
        self,
        connection: Connection,
        evidence: Evidence,
        accuracy: float | None,
        tolerance: float,
        minimise: str | None,
        stack: ClassifierStack | None,
    ) -> None:
        self._axis, self._stack, self.title = (
            evidence.axis.name,
            stack,
            f"Cascades on {evidence.axis.name}",
        )
        self._judged = judged = list(evidence.classifiers.values())
        if len(judged) > MAX_CLASSIFIERS:
            raise DataError(
                f"There are {len(judged)} classifiers. Name up to {MAX_CLASSIFIERS} with --classifier."
            )
        if not 0 <= (tolerance if accuracy is None else accuracy) <= 1:
            raise DataError(
                "--accuracy and --tolerance are shares between 0 and 1, such as 0.9 and 0.01."
            )
        self._load(connection, evidence)
        self._prices = {
            "cost": np.array(
                [0.0 if it.type in (*_KEYWORDS, "local") else mean_cost(it) * 1000 for it in judged]
            ),
            "latency": np.array([it.rows["latency_ms"].mean() for it in judged]),
            "calls": np.array([it.type not in (*_KEYWORDS, "local") for it in judged], dtype=float),
        }
        known = [name for name, prices in self._prices.items() if not np.isnan(prices).any()]
        self.minimise = minimise or next(
            it for it in known if it != "cost" or self._prices[it].any()
        )
        if self.minimise not in known:
            raise DataError(
                f"--minimise {minimise} is not known for every classifier. Give {' or '.join(known)}."
            )
        self._scores = cascades.score_plans(
            self._stages, self._orders(), self._design.weights, self._folds
        )
        self._accuracy, self._tolerance = accuracy, tolerance
        self._chosen, self._best, self.target = self._choose(
            np.ones(self._scores.right.shape[1], dtype=bool)
        )
        self._held_out = self._cross_validate()
        self.notes = [
            *evidence.notes,
            "A cascade's thresholds carry no bound on the error. `routelab tune threshold` certifies one.",
        ]
        self._snippet = self._change()

    def _load(self, connection: Connection, evidence: Evidence) -> None:
        judged = self._judged
        if len(judged) < 2:
            raise TooLittleDataError(
                f"A cascade needs verdicts of two classifiers on {self._axis}."
            )
        self._versions = [latest_version(connection, it) for it in judged]
        shared = reduce(
            np.intersect1d,
            (it.at[current] for it, (current, _, _) in zip(judged, self._versions, strict=True)),
        )
        weight = np.max([it.weight[np.searchsorted(it.at, shared)] for it in judged], axis=0)
        has_label, design = evidence.labelled(shared, weight)
        kept = np.sort(np.random.default_rng(0).permutation(len(design))[:_MOST_ROWS])
        at, self._design = (
            shared[has_label][kept],
            design if len(kept) == len(design) else design.take(kept),
        )
        if len(np.unique(self._design.groups)) < _FEWEST_GROUPS:
            raise TooLittleDataError(
                f"Only {len(at):,} labelled items were judged by all of {say.listing(it.name for it in judged)}. "
                "Name fewer with --classifier, label more, or fill the gaps with `routelab run`."
            )
        self._folds, self._stages = folds_of(self._design.groups), []
        for it in judged:
            rows, sure = np.searchsorted(it.at, at), usable_sureness(connection, evidence, it)
            score = np.where(
                np.isnan(sure.score), np.where(it.answer != 0, 0.0, -np.inf), sure.score
            )
            self._stages.append(
                cascades.Stage(
                    score[rows], sure.right[rows], (it.column("outcome") == ESCAPED)[rows]
                )
            )

    def _orders(self) -> list[tuple[int, ...]]:
        """Keywords cannot be gated, so they come first. Long chains go from cheap to dear."""
        price, everyone = self._prices[self.minimise], range(len(self._judged))
        return [
            order
            for length in (1, 2, 3, 4)
            for order in permutations(everyone, length)
            if not any(self._judged[index].type in _KEYWORDS for index in order[1:])
            and (length < 3 or (np.diff(price[list(order)]) >= 0).all())
        ]

    def _measured(self, folds: Any) -> tuple[Floats, Floats]:
        """Each plan's accuracy, and the share of requests that reach each classifier."""
        total = self._design.weights[folds[self._folds]].sum()
        return self._scores.right[:, folds].sum(axis=1) / total, self._scores.reached[:, folds].sum(
            axis=1
        ) / total

    def _choose(self, folds: Any) -> tuple[int, int, float]:
        """On these folds: the plan to use, the best single classifier, and the accuracy aimed at."""
        accuracy, reached = self._measured(folds)
        best = int(accuracy[: len(self._judged)].argmax())
        target = (
            float(accuracy[best]) - self._tolerance if self._accuracy is None else self._accuracy
        )
        # Of plans that cost the same, the shorter is easier to run.
        price = reached @ self._prices[self.minimise] + 1e-9 * np.array(
            [len(it.order) for it in self._scores.plans]
        )
        return cascades.cheapest_reaching(accuracy, price, target), best, target

    def _cross_validate(self) -> dict[str, Any]:
        """What choosing this way is worth on rows that had no say in the choice."""
        n, count = len(self._design), self._scores.right.shape[1]
        right, alone, price = np.zeros(n, dtype=bool), np.zeros(n, dtype=bool), np.zeros(n)
        for fold in range(count):
            chosen, best, _ = self._choose(np.arange(count) != fold)
            plan, mine = self._scores.plans[chosen], self._folds == fold
            ends_right, reached = cascades.run_plan(plan, self._stages)
            right[mine] = ends_right[mine]
            alone[mine] = cascades.run_plan(self._scores.plans[best], self._stages)[0][mine]
            price[mine] = (self._prices[self.minimise][list(plan.order)] @ np.array(reached))[mine]
        return {
            "n": n,
            **with_interval("accuracy", proportion(right, self._design)),
            **with_interval("gain", paired(right, alone, self._design).difference),
            **with_interval(self.minimise, mean(price, self._design, low=0)),
        }

    @cached_property
    def plans(self) -> pd.DataFrame:
        accuracy, reached = self._measured(np.ones(self._scores.right.shape[1], dtype=bool))
        plans = self._scores.plans
        return pd.DataFrame(
            {
                "order": [[self._judged[index].name for index in it.order] for it in plans],
                "thresholds": [list(it.thresholds) for it in plans],
                "accuracy": accuracy,
                "escalated": [
                    reached[row, it.order[1]] if it.thresholds else 0.0
                    for row, it in enumerate(plans)
                ],
                **{
                    name: np.where(reached > 0, reached * prices, 0).sum(axis=1)
                    for name, prices in self._prices.items()
                },
            }
        )

    @property
    def frame(self) -> pd.DataFrame:
        return self.plans.iloc[
            cascades.frontier(
                self.plans["accuracy"].to_numpy(), self.plans[self.minimise].to_numpy()
            )
        ]

    def least_escalated(self, accuracy: float | None = None) -> pd.DataFrame:
        """For each two classifiers in a row, the threshold that reaches `accuracy` by passing on least."""
        pairs = self.plans[
            (self.plans["order"].map(len) == 2)
            & (self.plans["accuracy"] >= (accuracy or self.target) - 1e-9)
        ]
        pairs = pairs.sort_values("escalated", kind="stable")
        needs_the_second = ~pairs["order"].map(tuple).duplicated() & (pairs["escalated"] > 0)
        return pairs[needs_the_second].reset_index(drop=True)

    @property
    def snippet(self) -> str:
        return self._snippet

    def _change(self) -> str:
        plan, stack = self._scores.plans[self._chosen], self._stack
        names = [self._judged[index].name.partition("@")[0] for index in plan.order]
        entries = [
            threshold_entry(at, *self._versions[index][1:])
            for index, at in zip(plan.order, plan.thresholds, strict=False)
        ]
        steps = list(zip(names, [*entries, None], strict=True))
        if stack is None:
            listed = [
                {"name": name}
                | ({"only_if_unset": True} if n else {})
                | ({"config": {"threshold": {self._axis: entry}}} if entry else {})
                for n, (name, entry) in enumerate(steps)
            ]
            return (
                "# Add these keys to the classifiers, in this order. --config gives a diff.\n"
                + to_yaml(listed)
            )
        config, text = stack.config, stack.config.text
        for n, (name, entry) in enumerate(steps):
            classifier = stack.named(name)
            if (entry or {}).get("version", classifier.version) != classifier.version:
                self.notes = [
                    *self.notes,
                    f"{name} has changed in the config since these verdicts. `routelab run` gets new ones.",
                ]
                return ""
            if entry is None and classifier.type == "local":  # Last in line, it must not decline.
                entry = {"at_least": 0.0}
            text = with_threshold(text, stack, name, self._axis, entry)
            if n and not classifier.gated:
                text = set_value(text, (*config.place_of(name), "only_if_unset"), True)
            for key in ("shadow", "on_demand"):
                if getattr(config.settings.classifiers[int(config.place_of(name)[1])], key):
                    text = set_value(text, (*config.place_of(name), key), None)
        for other in stack.merged:
            if other.name not in names and other.all_axes == (self._axis,):
                text = set_value(text, (*config.place_of(other.name), "on_demand"), True)
            elif self._axis in other.axes and len(other.all_axes) > 1 and other.name != names[0]:
                self.notes = [
                    *self.notes,
                    f"{other.name} has other axes too, so it still runs whenever one of those is open.",
                ]
        return patch(
            config,
            reorder(text, ("classifiers",), [int(config.place_of(name)[1]) for name in names]),
        )

    def _spell(self, row: Any) -> str:
        steps = [
            f"{name} at {at:.3g} or more"
            for name, at in zip(row["order"], row["thresholds"], strict=False)
        ]
        return ", then ".join([*steps, row["order"][-1]]) if steps else f"{row['order'][0]} alone"

    def _price(self, value: float) -> str:
        shown = {
            "cost": f"{say.dollars(value)} per 1,000",
            "latency": say.duration(value),
            "calls": f"{value:.2f} calls",
        }
        return shown[self.minimise]

    def _conclude(self) -> str:
        chosen, best, held = (
            self.plans.iloc[self._chosen],
            self.plans.iloc[self._best],
            self._held_out,
        )
        aim = (
            ""
            if chosen["accuracy"] >= self.target - 1e-9
            else f"No cascade reaches {say.percent(self.target)}. "
        )
        return (
            f"{aim}Ask {self._spell(chosen)}. On these {held['n']:,} labels that is "
            f"{say.percent(chosen['accuracy'])} right at "
            f"{self._price(chosen[self.minimise])}, against {say.percent(best['accuracy'])} at "
            f"{self._price(best[self.minimise])} "
            f"for {self._spell(best)}. Held out, a cascade chosen this way is "
            f"{say.percent_range(interval_of(held, 'accuracy'))} "
            f"right at {self._price(held[self.minimise])}: "
            f"{say.points_range(interval_of(held, 'gain'))} points beside the best one alone."
        )

    def _data(self) -> dict[str, Any]:
        return {
            "axis": self._axis,
            "n": len(self._design),
            "minimise": self.minimise,
            "target": self.target,
            "recommendation": self.plans.iloc[self._chosen].to_dict()
            | {"held_out": self._held_out},
            "alone": self.plans[: len(self._judged)],
            "least_escalated": self.least_escalated(),
            "frontier": self.frame,
            "change": self._snippet or None,
        }

    def tables(self) -> dict[str, pd.DataFrame]:
        def shown(table: pd.DataFrame) -> pd.DataFrame:
            return pd.DataFrame(
                {
                    "ask": self._spell(row),
                    "accuracy": say.percent(row["accuracy"]),
                    "passed on": say.percent(row["escalated"]),
                    "per 1,000": say.dollars(row["cost"]),
                    "latency": say.duration(row["latency"]),
                }
                for row in table.to_dict("records")
            )

        frontier = self.frame
        return {
            "The frontier, on the rows it was chosen on": shown(
                frontier.iloc[np.unique(np.linspace(0, len(frontier) - 1, 10).round().astype(int))]
            ),
            f"Pairs that reach {say.percent(self.target)}, on those rows": shown(
                self.least_escalated()
            ),
        }

    def _draw(self, ax: "Axes") -> None:
        from routelab.analysis import figures as draw

        frontier, x, held = self.frame, self.minimise, self._held_out
        ax.step(
            frontier[x],
            frontier["accuracy"],
            where="post",
            color=draw.GREY,
            label="best cascades, on the rows they were chosen on",
        )
        for index, judged in enumerate(self._judged):
            row = self.plans.iloc[index]
            ax.plot(
                row[x],
                row["accuracy"],
                linestyle="",
                label=f"{draw.plain(judged.name)} alone",
                **draw.pen(judged.style, 8),
            )
        value, low, high = interval_of(held, "accuracy")
        ax.errorbar(
            held[x],
            value,
            [[value - low], [high - value]],
            fmt="*",
            color="black",
            markersize=12,
            label="the choice, held out (95% interval)",
        )
        ax.set_xlim(left=0)
        draw.label(
            ax,
            f"Accuracy against {x} on {self._axis} (n = {held['n']:,})",
            _MEASURES[x],
            "Accuracy",
            percent="y",
        )
        draw.legend(ax)
