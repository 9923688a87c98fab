"""How much of the strong model's quality can be had with how few calls to it?"""

import math
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sqlalchemy import Connection

from routelab.catalog.prices import cost_of
from routelab.config.loader import Config
from routelab.core import wording as say
from routelab.core.errors import ConfigError, DataError
from routelab.evaluation import gaps
from routelab.evaluation.design import Flags, Floats
from routelab.evaluation.gaps import Goal, Setting
from routelab.evaluation.intervals import mean, paired, proportion
from routelab.lab.replay.replayer import ASSUMED_OUTPUT_TOKENS, usage_of
from routelab.lab.results.result import Result, interval_of, with_interval
from routelab.lab.tuning.routes.outcomes_config import Switch, snippet_for
from routelab.lab.tuning.routes.outcomes_rows import Forecast, LocalJudge, Outcomes
from routelab.store.traffic import stored_requests

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_STEP_SIZES = (0.0, 0.05, 0.1, 0.15, 0.2, 0.25)
_SHARES = np.linspace(0, 1, 101)


def goal_of(gap: float | None, max_strong: float | None) -> Goal:
    if gap is not None and max_strong is not None:
        raise DataError("Give --gap or --max-strong, not both.")
    for name, share in (("--gap", gap), ("--max-strong", max_strong)):
        if share is not None and not 0 < share <= 1:
            raise DataError(f"{name} is {share:g}. Give a share above 0 and up to 1, such as 0.5.")
    return Goal(0.5 if gap is None and max_strong is None else gap, max_strong)


class OutcomeRoutes(Result):
    """`frame` has a row for each judge, and `curves` their quality at each share of strong calls."""

    title = "Weak or strong"

    def __init__(
        self,
        connection: Connection,
        outcomes: Outcomes,
        stored: Sequence[Forecast],
        local: LocalJudge | None,
        folder: Path | None,
        goal: Goal,
        config: Config | None,
        switch: Switch | None,
    ) -> None:
        self._outcomes, self._goal, self._switch, self._folder = outcomes, goal, switch, folder
        self._config, self.model = config, local.model if local else None
        self._local = local.forecast if local else None
        self._forecasts = [*stored, *filter(None, [self._local])]
        self._remarks = [*outcomes.evidence.notes, *(local.notes if local else ())]
        self.notes = self._remarks
        self._gain = outcomes.strong.astype(float) - outcomes.weak
        self._prices = self._load_prices(connection)
        self._rows = [self._measure(it) for it in self._forecasts]
        index = self._recommend()
        self._chosen, self._best = self._forecasts[index], self._rows[index]
        self.judge = self._chosen.name
        self.base_threshold = self._best["base_threshold"]
        self.threshold_step = self._best["threshold_step"]
        self._baselines = self._measure_baselines()
        self._snippet = self._change()

    def _load_prices(self, connection: Connection) -> Floats | None:
        """For each item, what 1,000 like it cost at the weak and at the strong model."""
        if self._switch is None:
            return None
        evidence, models = self._outcomes.evidence, self._switch.models or ()
        at = np.flatnonzero(self._outcomes.known)
        used = [
            (usage_of(it), it.recorded.input_tokens is None)
            for it in stored_requests(connection, evidence.item_ids[at].tolist(), {})
        ]
        costs = np.array([[cost_of(it, to.catalog_row) for to in models] for it, _ in used], float)
        if not models or np.isnan(costs).any():
            self._remarks.append("Costs are left out: the catalog does not price both models.")
            return None
        if any(guessed for _, guessed in used):
            self._remarks.append(
                f"Where no usage is recorded, {ASSUMED_OUTPUT_TOKENS} output tokens are assumed."
            )
        prices = np.zeros((len(evidence.label), 2))
        prices[at] = 1000 * costs
        return prices

    def _p_solve(self, it: Forecast) -> Floats:
        unknown = np.inf if self._switch and self._switch.weak_if_unknown else -np.inf
        return np.where(np.isnan(it.p_solve), unknown, it.p_solve)

    def _measure(self, it: Forecast) -> dict[str, Any]:
        p_solve, gain, design = self._p_solve(it), self._gain[it.at], it.design
        takes_steps = it.steps.any() and not (self._switch and self._switch.bound)
        sizes = _STEP_SIZES if takes_steps else _STEP_SIZES[:1]
        given = (p_solve, it.steps, gain, design.weights)
        setting = gaps.choose_setting(*given, self._goal, sizes)
        half, overall = gaps.summarise(p_solve, gain, design)
        if missing := int(np.isnan(it.p_solve).sum()):
            side = "weak" if self._switch and self._switch.weak_if_unknown else "strong"
            self._remarks.append(
                f"{it.name} gave no p_solve for {say.count(missing, 'item')}, which go to {side}."
            )
        return {
            "judge": it.name,
            "n": len(design),
            **with_interval("half_gap_share", half),
            **with_interval("mean_gap_recovered", overall),
            "base_threshold": setting.base,
            "threshold_step": setting.step,
            **self._routed(it, gaps.route_held_out(*given, it.folds, self._goal, sizes), it.cost),
        }

    def _routed(self, it: Forecast, to_strong: Flags, asking: float = 0.0) -> dict[str, Any]:
        outcomes, design = self._outcomes, it.design
        solved = np.where(to_strong, outcomes.strong[it.at], outcomes.weak[it.at])
        cost = (math.nan,) * 3
        if self._prices is not None:
            each = self._prices[it.at, to_strong.astype(int)] + 1000 * np.nan_to_num(asking)
            cost = mean(each, design, 0.0)
        return {
            **with_interval("strong_share", proportion(to_strong, design)),
            **with_interval("quality", proportion(solved, design)),
            **with_interval("gap_recovered", gaps.recovered(to_strong, self._gain[it.at], design)),
            **with_interval("cost_per_1000", cost),
        }

    def _recommend(self) -> int:
        if len({it.at.tobytes() for it in self._forecasts}) > 1:
            self._remarks.append("The judges saw different items, so compare them with care.")
        if self._prices is not None and (
            unpriced := [it.name for it in self._forecasts if math.isnan(it.cost)]
        ):
            self._remarks.append(f"The cost of asking {say.listing(unpriced)} is not known.")
        if self._local is not None:
            return len(self._rows) - 1
        if len(self._rows) > 1:
            self._remarks.append(
                "Thresholds are cross-validated. The pick among judges is not, so a narrow lead "
                "may be luck."
            )
        # A judge that saw a few items could win by chance, so the interval's low end decides.
        return int(np.nan_to_num([it["mean_gap_recovered_low"] for it in self._rows]).argmax())

    def _measure_baselines(self) -> dict[str, dict[str, Any]]:
        """On the rows of the recommended judge."""
        it, switch, outcomes = self._chosen, self._switch, self._outcomes
        gain, everyone = self._gain[it.at], np.ones(len(it.at), dtype=bool)
        self._gap = paired(outcomes.strong[it.at], outcomes.weak[it.at], it.design).difference
        ways = {"weak": ~everyone, "strong": everyone, "oracle": gain > 0}
        measured = {name: self._routed(it, way) for name, way in ways.items()}
        if switch and it is not self._local and it.name.partition("@")[0] == switch.judge:
            p_solve = self._p_solve(it)
            sent = switch.now.to_strong(p_solve, it.steps)
            if switch.bound and (switch.bound.sign in ("gt", "lte")) == (
                switch.bound.leaf.label == "yes"
            ):
                sent |= np.isclose(p_solve, switch.now.base)
            measured["as_configured"] = self._routed(it, sent, it.cost)
        return measured

    @property
    def _has_gap(self) -> bool:
        return not math.isnan(self._best["mean_gap_recovered"])

    def _change(self) -> str:
        if not self._has_gap:
            return ""
        setting, switch = Setting(self.base_threshold, self.threshold_step), self._switch
        is_local = self._chosen is self._local
        name = self.judge.partition("@")[0]
        if is_local and self._folder is None:
            self._remarks.append("The judge was not saved. --train DIR saves it.")
            return snippet_for(setting, name, Path("DIR"))
        if switch is None:
            if self._config is not None:
                self._remarks.append(
                    "The config has no capability router, nor a score predicate on weak_correct."
                )
        elif is_local or name in [it.name for it in switch.config.settings.classifiers]:
            try:
                change = switch.change(setting, name, self._folder)
                if not is_local and switch.version_of(name) != self._chosen.version:
                    self._remarks.append(
                        f"The verdicts of {name} are not known to come from its version in the config."
                    )
            except ConfigError as error:
                self._remarks.append(f"The change cannot be given as a diff. {error}")
            else:
                return change or "# The config already has this setting.\n"
        else:
            self._remarks.append(f"The config has no classifier {name}; add it first.")
        return snippet_for(setting, name, self._folder)

    @property
    def snippet(self) -> str:
        return self._snippet

    @property
    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(self._rows)

    @cached_property
    def curves(self) -> pd.DataFrame:
        """Random and the oracle are on the rows of the recommended judge."""
        chosen = self._chosen
        lines = [(it.name, it, self._p_solve(it), it.cost) for it in self._forecasts]
        lines.append(("(random)", chosen, np.zeros(len(chosen.at)), 0.0))
        lines.append(("(oracle)", chosen, -self._gain[chosen.at], 0.0))
        return pd.concat([self._curve(*line) for line in lines], ignore_index=True)

    def _curve(self, name: str, it: Forecast, score: Floats, asking: float) -> pd.DataFrame:
        def along(weak: Any, rise: Floats) -> Floats:
            curve = gaps.gap_curve(score, rise, it.design.weights)
            return it.design.mean(weak) + np.interp(_SHARES, curve.share, curve.gained)

        cost = np.full(len(_SHARES), np.nan)
        if self._prices is not None:
            weak, strong = self._prices[it.at].T
            cost = along(weak + 1000 * np.nan_to_num(asking), strong - weak)
        quality = along(self._outcomes.weak[it.at], self._gain[it.at])
        return pd.DataFrame(
            {"judge": name, "strong_share": _SHARES, "quality": quality, "cost_per_1000": cost}
        )

    def _conclude(self) -> str:
        best, goal = self._best, self._goal
        gap = f"{say.points_range(self._gap)} points"
        if not self._has_gap:
            return (
                f"The strong model is no better on these {best['n']:,} items: it leads by {gap}. "
                "There is no gap for a judge to recover."
            )
        share, part = (
            say.percent_range(interval_of(best, it)) for it in ("strong_share", "gap_recovered")
        )
        step = f" and a step of {self.threshold_step:g}" if self.threshold_step else ""
        sentences = [
            f"With a threshold of {self.base_threshold:g}{step}, {self.judge} sends {share} of "
            f"requests to the strong model and recovers {part} of the quality gap of {gap}, "
            f"cross-validated on {best['n']:,} items."
        ]
        if self._prices is not None:
            sentences.append(
                f"That costs {say.dollars(best['cost_per_1000'])} per 1,000, against "
                f"{say.dollars(self._baselines['strong']['cost_per_1000'])} for strong alone."
            )
        if best["gap_recovered_high"] < (goal.gap or -math.inf) or (
            best["strong_share_low"] > (goal.max_strong or 1)
        ):
            sentences.append("That misses the target.")
        overall = interval_of(best, "mean_gap_recovered")
        doubt = "" if overall[1] > 0.5 else ", so it is not shown to beat chance"
        sentences.append(
            f"Over all budgets it recovers {say.decimal_range(overall)} of the gap, where random "
            f"routing recovers 0.5{doubt}."
        )
        return " ".join(sentences)

    def _data(self) -> dict[str, Any]:
        return {
            "mode": "outcomes",
            **self._best,
            "target": self._goal._asdict(),
            **with_interval("quality_gap", self._gap),
            "judges": self._rows,
            "baselines": self._baselines,
            "curves": self.curves,
            "model": self._folder and str(self._folder),
            "change": self._snippet or None,
        }

    def tables(self) -> dict[str, pd.DataFrame]:
        def shares(row: dict[str, Any], name: str) -> str:
            value, _, high = estimate = interval_of(row, name)
            return say.percent(value) if math.isnan(high) else say.percent_range(estimate)

        def at_target(name: str, row: dict[str, Any]) -> dict[str, Any]:
            shown = {"routed by": name, "to strong": shares(row, "strong_share")}
            shown |= {"quality": shares(row, "quality"), "gap": shares(row, "gap_recovered")}
            cost = {"per 1,000": say.dollars(row["cost_per_1000"])}
            return shown if self._prices is None else shown | cost

        at = self._chosen
        oracle = gaps.gap_curve(-self._gain[at.at], self._gain[at.at], at.design.weights)
        overall = [
            (
                it["judge"],
                it["n"],
                shares(it, "half_gap_share"),
                say.decimal_range(interval_of(it, "mean_gap_recovered")),
            )
            for it in self._rows
        ]
        if self._has_gap:
            best = say.percent(oracle.share_for(0.5)), say.decimal(oracle.mean_recovered)
            overall += [("(random)", len(at.at), "50.0%", "0.500"), ("(oracle)", len(at.at), *best)]
        columns = ["judge", "n", "strong calls for half the gap", "mean gap recovered"]
        routed = [at_target(it["judge"], it) for it in self._rows]
        routed += [
            at_target(f"({it.replace('_', ' ')})", row) for it, row in self._baselines.items()
        ]
        return {
            "Over all budgets": pd.DataFrame(overall, columns=columns),
            "At the target, on held-out rows": pd.DataFrame(routed),
        }

    def plot_cost(self, ax: "Axes | None" = None) -> "Axes":
        """Quality against cost, where the config prices both models."""
        from routelab.lab.results import figures as draw

        ax = draw.canvas(ax)
        if self._prices is None:
            draw.nothing(ax, "This figure needs a config that prices both models.")
        else:
            self._draw(ax, "cost_per_1000")
        return ax

    def _draw(self, ax: "Axes", across: str = "strong_share") -> None:
        from routelab.lab.results import figures as draw

        lines: list[tuple[str, dict[str, Any]]] = [
            (draw.counted(it.name, len(it.at)), draw.pen(it.style) | {"markevery": 10})
            for it in self._forecasts
        ]
        lines.append(("random", {"color": draw.GREY, "linestyle": "--"}))
        lines.append(("oracle", {"color": draw.GREY, "linestyle": ":"}))
        for index, (name, pen) in enumerate(lines):
            curve = self.curves.iloc[index * len(_SHARES) : (index + 1) * len(_SHARES)]
            ax.plot(curve[across], curve["quality"], label=draw.plain(name, 60), **pen)
        value, low, high = interval_of(self._best, "quality")
        ax.plot([self._best[across]] * 2, [low, high], color="black")
        ax.plot(self._best[across], value, "*k", markersize=12, label="chosen, on held-out rows")
        by_share = across == "strong_share"
        words = "Share sent to the strong model" if by_share else "Cost per 1,000 requests, USD"
        title = "Quality bought with calls to the strong model"
        draw.label(ax, title, words, "Tasks solved", "xy" if by_share else "y")
        draw.legend(ax, "lower right")
