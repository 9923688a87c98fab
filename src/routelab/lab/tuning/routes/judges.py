"""The quality and cost of routing between a weak and a strong model by a judge's forecasts."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sqlalchemy import Connection

from routelab.catalog.prices import cost_of
from routelab.evaluation import gaps
from routelab.evaluation.design import Flags, Floats
from routelab.evaluation.intervals import mean, proportion
from routelab.lab.replay.prices import ASSUMED_USAGE, usage_of
from routelab.lab.results.result import with_interval
from routelab.lab.tuning.routes.forecasts import Forecast, Outcomes
from routelab.lab.tuning.routes.switches import Switch
from routelab.store.traffic import stored_requests

_STEP_SIZES = (0.0, 0.05, 0.1, 0.15, 0.2, 0.25)
SHARES = np.linspace(0, 1, 101)


def load_prices(
    connection: Connection, outcomes: Outcomes, switch: Switch | None
) -> tuple[Floats | None, list[str]]:
    """Return what 1,000 of each request cost at the weak and at the strong model, and notes."""
    if switch is None:
        return None, []
    at, models = np.flatnonzero(outcomes.known), switch.models or ()
    costs, assumed = [], False
    for request in stored_requests(connection, outcomes.evidence.item_ids[at].tolist(), {}):
        costs.append([cost_of(usage_of(request), model.catalog_row) for model in models])
        assumed |= request.recorded.input_tokens is None
    if not models or np.isnan(np.array(costs, float)).any():
        return None, ["Costs are left out: the catalog does not price both models."]
    prices = np.zeros((len(outcomes.known), 2))
    prices[at] = 1000 * np.array(costs)
    return prices, [ASSUMED_USAGE] if assumed else []


@dataclass(frozen=True, eq=False)
class Judging:
    """What every judge is measured against."""

    outcomes: Outcomes
    goal: gaps.Goal
    switch: Switch | None
    prices: Floats | None

    @property
    def weak_if_unknown(self) -> bool:
        return self.switch is not None and self.switch.weak_if_unknown

    def gain(self, forecast: Forecast) -> Floats:
        """Return 1 where only the strong model solved a task, -1 where only the weak one did, else 0."""
        strong, weak = self.outcomes.strong[forecast.at], self.outcomes.weak[forecast.at]
        return np.asarray(strong.astype(float) - weak)

    def p_solve(self, forecast: Forecast) -> Floats:
        unknown = np.inf if self.weak_if_unknown else -np.inf
        return np.where(np.isnan(forecast.p_solve), unknown, forecast.p_solve)

    def measure(self, forecast: Forecast) -> dict[str, Any]:
        p_solve, gain, design = self.p_solve(forecast), self.gain(forecast), forecast.design
        takes_steps = forecast.steps.any() and not (self.switch and self.switch.bound)
        sizes = _STEP_SIZES if takes_steps else _STEP_SIZES[:1]
        given = (p_solve, forecast.steps, gain, design.weights)
        setting = gaps.choose_setting(*given, self.goal, sizes)
        half, overall = gaps.summarise(p_solve, gain, design)
        to_strong = gaps.route_held_out(*given, forecast.folds, self.goal, sizes)
        return {
            "judge": forecast.name,
            "n": len(design),
            **with_interval("half_gap_share", half),
            **with_interval("mean_gap_recovered", overall),
            "base_threshold": setting.base,
            "threshold_step": setting.step,
            **self._routed(forecast, to_strong, forecast.cost),
        }

    def baselines(self, forecast: Forecast) -> dict[str, dict[str, Any]]:
        """Measure other ways to route the requests that this judge saw."""
        switch, everyone = self.switch, np.ones(len(forecast.at), dtype=bool)
        ways = {"weak": ~everyone, "strong": everyone, "oracle": self.gain(forecast) > 0}
        measured = {name: self._routed(forecast, way) for name, way in ways.items()}
        if switch and not forecast.is_new and forecast.name.partition("@")[0] == switch.judge:
            p_solve, bound = self.p_solve(forecast), switch.bound
            to_strong = switch.now.to_strong(p_solve, forecast.steps)
            if bound and (bound.sign in ("gt", "lte")) == (bound.leaf.label == "yes"):
                to_strong |= np.isclose(p_solve, switch.now.base)
            measured["as_configured"] = self._routed(forecast, to_strong, forecast.cost)
        return measured

    def _routed(
        self, forecast: Forecast, to_strong: Flags, judge_cost: float = 0.0
    ) -> dict[str, Any]:
        at, design, cost = forecast.at, forecast.design, (math.nan,) * 3
        solved = np.where(to_strong, self.outcomes.strong[at], self.outcomes.weak[at])
        if self.prices is not None:
            each = self.prices[at, to_strong.astype(int)] + 1000 * np.nan_to_num(judge_cost)
            cost = mean(each, design, 0.0)
        return {
            **with_interval("strong_share", proportion(to_strong, design)),
            **with_interval("quality", proportion(solved, design)),
            **with_interval(
                "gap_recovered", gaps.recovered(to_strong, self.gain(forecast), design)
            ),
            **with_interval("cost_per_1000", cost),
        }

    def curve(
        self, name: str, forecast: Forecast, score: Floats, judge_cost: float = 0.0
    ) -> pd.DataFrame:
        """Trace quality and cost as more requests go to the strong model, lowest score first."""

        def along(weak: Any, rise: Floats) -> Floats:
            curve = gaps.gap_curve(score, rise, forecast.design.weights)
            return forecast.design.mean(weak) + np.interp(SHARES, curve.share, curve.gained)

        quality = along(self.outcomes.weak[forecast.at], self.gain(forecast))
        table = pd.DataFrame({"judge": name, "strong_share": SHARES, "quality": quality})
        if self.prices is None:
            return table.assign(cost_per_1000=np.nan)
        weak, strong = self.prices[forecast.at].T
        return table.assign(
            cost_per_1000=along(weak + 1000 * np.nan_to_num(judge_cost), strong - weak)
        )
