"""In what order, and at what thresholds, should classifiers be asked?"""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sqlalchemy import Connection

from routelab.classifiers.stack import ClassifierStack
from routelab.config.editing import Verbatim, to_yaml
from routelab.core import wording as say
from routelab.evaluation import cascades
from routelab.lab.evidence.evidence import Evidence
from routelab.lab.results.result import Result, interval_of
from routelab.lab.tuning.cascades.search import Goal, Search
from routelab.lab.tuning.patches import as_cascade, patch

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MEASURES = {
    "cost": "Cost per 1,000 requests, USD",
    "latency": "Mean latency, ms",
    "calls": "Paid calls per request",
}


class Cascade(Result):
    """`frame` is the frontier and `plans` all that was tried. Both are measured on every row."""

    def __init__(
        self, connection: Connection, evidence: Evidence, goal: Goal, stack: ClassifierStack | None
    ) -> None:
        self._axis, self._stack = evidence.axis.name, stack
        self.title = f"Cascades on {self._axis}"
        self._search = search = Search(connection, evidence, goal, stack)
        self._judged, self.minimise = search.judged, search.minimise
        self._chosen, self._best, self.target = search.choose()
        self._held_out = search.cross_validate()
        self._recommended, self._best_alone = map(self._as_served, (self._chosen, self._best))
        self.notes = [
            *evidence.notes,
            "A cascade's thresholds carry no bound on the error. `routelab tune threshold` certifies one.",
        ]
        self._snippet = self._change()

    @cached_property
    def plans(self) -> pd.DataFrame:
        (accuracy, reached), plans = self._search.measured(), self._search.plans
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
                    for name, prices in self._search.prices.items()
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
        plans = self.plans
        reaches, length = (
            plans["accuracy"] >= (accuracy or self.target) - 1e-9,
            plans["order"].map(len),
        )
        first = plans["order"].map(lambda it: it[0])
        needs_the_second = ~first.isin(first[reaches & (length == 1)])
        pairs = plans[reaches & (length == 2) & needs_the_second]
        pairs = pairs.sort_values("escalated", kind="stable")
        return pairs[~pairs["order"].map(tuple).duplicated()].reset_index(drop=True)

    @property
    def snippet(self) -> str:
        return self._snippet

    def _change(self) -> str:
        steps, stack = self._search.steps(self._chosen), self._stack
        if stack is None:
            listed = [
                {"name": Verbatim(name)}
                | ({"only_if_unset": True} if n else {})
                | ({"config": {"threshold": {Verbatim(self._axis): entry}}} if entry else {})
                for n, (name, entry) in enumerate(steps)
            ]
            advice = "# Add these keys to the classifiers, in this order. --config gives a diff.\n"
            return advice + to_yaml(listed)
        if stale := self._search.stale(self._chosen):
            self.notes = [*self.notes, *stale]
            return ""
        if self._search.needs_merge(self._chosen):
            note = (
                "This config has fallbacks, decisive matches or classifiers with several axes. The "
                "recommendation's figures allow for them; the frontier shows plain chains."
            )
            self.notes = [*self.notes, note]
        return patch(stack.config, as_cascade(stack, self._axis, steps))

    def _as_served(self, index: int) -> dict[str, Any]:
        row: dict[Any, Any] = self.plans.iloc[index].to_dict()
        return row | self._search.summary(index)

    def _spell(self, row: Any) -> str:
        steps = [
            f"{name} at {at:.3g} or more" if at else name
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
        chosen, best, held = self._recommended, self._best_alone, self._held_out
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
            "n": self._held_out["n"],
            "minimise": self.minimise,
            "target": self.target,
            "recommendation": self._recommended | {"held_out": self._held_out},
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
        from routelab.lab.results import figures as draw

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
