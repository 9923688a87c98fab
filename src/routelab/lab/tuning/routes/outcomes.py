"""How much of the strong model's quality can be had with how few calls to it?"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from routelab.core import lazy
from routelab.core import wording as say
from routelab.evaluation.gaps import Setting, gap_curve
from routelab.evaluation.intervals import paired
from routelab.lab.results.result import interval_of, with_interval
from routelab.lab.tuning.routes.forecasts import Forecast
from routelab.lab.tuning.routes.judges import SHARES, Judging
from routelab.lab.tuning.routes.switches import suggest_change
from routelab.lab.tuning.tuned import Tuned
from routelab.learn.model import LocalModel

_BASELINES = {
    "weak": "(always weak)",
    "strong": "(always strong)",
    "oracle": "(perfect judge)",
    "as_configured": "(as configured)",
}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class OutcomeRoutes(Tuned):
    """The judge and threshold that best choose between a weak and a strong model.

    Attributes
    ----------
    judge, base_threshold, threshold_step : str, float, float
        The recommendation.
    frame, curves : DataFrame
        Each judge's figures, and its quality and cost at each share of strong calls.
    model : LocalModel or None
        The judge that was trained, if `train` was given.

    Examples
    --------
    >>> lab.tune_routes("router.yaml", gap=0.5).base_threshold  # doctest: +SKIP
    """

    frame: pd.DataFrame
    model: LocalModel | None
    styles: list[int]
    oracle: tuple[float, float] | None
    """A perfect judge's share of strong calls for half the gap, and its mean gap recovered."""

    def _conclude(self) -> str:
        if self.oracle is None:
            return (
                f"Use the weak model: the strong one is no better on these {self.n:,} requests, "
                "so there is no gap for a judge to recover."
            )
        step = f" and a step of {self.threshold_step:g}" if self.threshold_step else ""
        text = (
            f"{say.name(self.judge)} recovers {say.percent(self.gap_recovered)} of the strong model's lead "
            f"by sending it {say.percent(self.strong_share)} of requests, with a threshold of "
            f"{self.base_threshold:g}{step}."
        )
        gap, max_strong = self.target["gap"] or -math.inf, self.target["max_strong"] or 1
        if self.gap_recovered_high < gap or self.strong_share_low > max_strong:
            text += " That misses the target."
        if self.mean_gap_recovered_low > 0.5:
            return text + self._next_step
        return (
            f"{text} It is not shown to beat chance, so import more outcomes before you rely on it."
        )

    def tables(self) -> dict[str, pd.DataFrame]:
        def share(row: dict[str, Any], key: str) -> str:
            value, _, high = estimate = interval_of(row, key)
            return say.percent(value) if math.isnan(high) else say.percent_range(estimate)

        overall: list[tuple[Any, ...]] = [
            (row["judge"], row["n"], share(row, "half_gap_share"), share(row, "mean_gap_recovered"))
            for row in self.judges
        ]
        if self.oracle:
            overall.append(("(random)", self.n, "50.0%", "50.0%"))
            overall.append((_BASELINES["oracle"], self.n, *map(say.percent, self.oracle)))
        baselines = [row | {"judge": _BASELINES[key]} for key, row in self.baselines.items()]
        routed = pd.DataFrame(
            {
                "routed by": row["judge"],
                "sent to strong": share(row, "strong_share"),
                "tasks solved": share(row, "quality"),
                "lead recovered": share(row, "gap_recovered"),
                "cost per 1,000": say.dollars(row["cost_per_1000"]),
            }
            for row in [*self.judges, *baselines]
        )
        columns = ["judge", "requests", "sent to strong for half its lead", "mean lead recovered"]
        lead = say.points_range(interval_of(self.facts, "quality_gap"))
        return {
            "At the target, on held-out requests": routed,
            f"Over all thresholds. The strong model leads by {lead} points": pd.DataFrame(
                overall, columns=columns
            ),
        }

    def plot_cost(self, ax: "lazy.Axes | None" = None) -> "lazy.Axes":
        """Draw quality against cost, if the config prices both models.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            By default, a new figure.
        """
        from routelab.lab.results import figures as draw

        ax = draw.canvas(ax)
        if math.isnan(self.cost_per_1000):
            draw.nothing(ax, "This figure needs a config that prices both models.")
        else:
            self._draw(ax, "cost_per_1000")
        return ax

    def _draw(self, ax: "lazy.Axes", x: str = "strong_share") -> None:
        from routelab.lab.results import figures as draw

        lines: list[tuple[str, dict[str, Any]]] = [
            (draw.counted(row["judge"], row["n"]), draw.pen(style) | {"markevery": 10})
            for row, style in zip(self.judges, self.styles, strict=True)
        ]
        lines.append(("random", {"color": draw.GREY, "linestyle": "--"}))
        lines.append(("perfect judge", {"color": draw.GREY, "linestyle": ":"}))
        for index, (name, pen) in enumerate(lines):
            curve = self.curves.iloc[index * len(SHARES) : (index + 1) * len(SHARES)]
            ax.plot(curve[x], curve["quality"], label=draw.plain(name, 60), **pen)
        ax.plot([self.facts[x]] * 2, [self.quality_low, self.quality_high], color="black")
        ax.plot(self.facts[x], self.quality, "*k", markersize=12, label="recommended, held out")
        by_share = x == "strong_share"
        words = "Share sent to the strong model" if by_share else "Cost per 1,000 requests, USD"
        title = "Quality bought with calls to the strong model"
        draw.label(ax, title, words, "Tasks solved", "xy" if by_share else "y")
        draw.legend(ax, "lower right")


def compare_judges(
    judging: Judging,
    forecasts: list[Forecast],
    model: LocalModel | None,
    folder: Path | None,
    notes: list[str],
) -> OutcomeRoutes:
    """Recommend the last of `forecasts` if it is newly trained, and otherwise the best."""
    rows, outcomes = [judging.measure(forecast) for forecast in forecasts], judging.outcomes
    # A judge that saw a few requests could win by chance, so the interval's low end decides.
    lows = np.nan_to_num([row["mean_gap_recovered_low"] for row in rows])
    index = -1 if forecasts[-1].is_new else int(lows.argmax())
    chosen, best, gain = forecasts[index], rows[index], judging.gain(forecasts[index])
    gap = paired(outcomes.strong[chosen.at], outcomes.weak[chosen.at], chosen.design).difference
    curves = [
        judging.curve(each.name, each, judging.p_solve(each), each.cost) for each in forecasts
    ]
    curves.append(judging.curve("(random)", chosen, np.zeros(len(gain))))
    curves.append(judging.curve("(oracle)", chosen, -gain))
    notes, snippet, oracle = (
        [*outcomes.evidence.notes, *notes, *_caveats(judging, forecasts)],
        "",
        None,
    )
    if not math.isnan(best["mean_gap_recovered"]):
        perfect = gap_curve(-gain, gain, chosen.design.weights)
        oracle = perfect.share_for(0.5), perfect.mean_recovered
        setting = Setting(best["base_threshold"], best["threshold_step"])
        snippet = suggest_change(judging.switch, chosen, setting, folder, notes)
    return OutcomeRoutes(
        title="Routing between a weak and a strong model",
        facts={
            "mode": "outcomes",
            **best,
            "target": judging.goal._asdict(),
            **with_interval("quality_gap", gap),
            "judges": rows,
            "baselines": judging.baselines(chosen),
            "curves": pd.concat(curves, ignore_index=True),
            "model": folder and str(folder),
        },
        frame=pd.DataFrame(rows),
        model=model,
        styles=[forecast.style for forecast in forecasts],
        oracle=oracle,
        notes=notes,
        snippet=snippet,
    )


def _caveats(judging: Judging, forecasts: list[Forecast]) -> Iterator[str]:
    side = "weak" if judging.weak_if_unknown else "strong"
    for forecast in forecasts:
        if missing := int(np.isnan(forecast.p_solve).sum()):
            yield f"{say.name(forecast.name)} gave no probability for {say.count(missing, 'request')}, sent to {side}."
        if judging.prices is not None and math.isnan(forecast.cost):
            yield f"The cost of calling {say.name(forecast.name)} is not known, and is left out."
    if len({forecast.at.tobytes() for forecast in forecasts}) > 1:
        yield "The judges saw different requests, so compare them with care."
    if len(forecasts) > 1 and not forecasts[-1].is_new:
        yield "Thresholds are cross-validated. The pick among judges is not, so a narrow lead may be luck."
