"""In what order, and at what thresholds, should classifiers be asked?"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from routelab.classifiers.stack import ClassifierStack
from routelab.classifiers.types import traits_of
from routelab.config.editing import Verbatim, as_options
from routelab.core import lazy
from routelab.core import wording as say
from routelab.core.interface import command, option
from routelab.core.locations import ConfigSource
from routelab.evaluation.cascades import frontier
from routelab.lab.evidence.corrected import with_corrections
from routelab.lab.evidence.evidence import load_evidence
from routelab.lab.evidence.token_prices import with_token_prices
from routelab.lab.replay.change import Baseline
from routelab.lab.results.result import interval_of
from routelab.lab.results.tables import Column, display_table
from routelab.lab.tuning.cascades.search import Goal, Search, prepare_search
from routelab.lab.tuning.patches import Step, as_cascades, patch
from routelab.lab.tuning.tuned import Tuned
from routelab.lab.tuning.verdicts import VERDICT_COLUMNS
from routelab.store.database import Store
from routelab.store.queries import Window

_ROUNDING = 1e-9
_PLAN_COLUMNS: dict[str, Column] = {
    "ask": "ask",
    "accuracy": ("accuracy", say.percent),
    "passed to the second": ("escalated", say.percent),
    "cost per 1,000": ("cost", say.dollars),
    "latency": ("latency", say.duration),
}
_HELD_OUT_COLUMNS: dict[str, Column] = {
    "labels": "n",
    "accuracy": ("accuracy", say.percent_range),
    "points above one classifier, also chosen without those labels": ("gain", say.points_range),
}
_AXIS_TITLES = {
    "cost": "Cost per 1,000 requests, USD",
    "latency": "Mean latency, ms",
    "calls": "Paid calls per request",
}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Cascade(Tuned):
    """The cheapest chain of classifiers that reaches a target accuracy.

    Attributes
    ----------
    plans, frame : DataFrame
        Every chain that was tried, and those that no other beats on both accuracy and price.
    target, minimise : float, str
        The accuracy aimed at, and the price kept low: "cost", "latency" or "calls".

    Examples
    --------
    >>> lab.tune_cascade(axis="domain").least_escalated()
    """

    plans: pd.DataFrame
    best_alone: dict[str, Any]
    styles: list[int]
    _kept_for: Sequence[str] = ()

    @property
    def frame(self) -> pd.DataFrame:
        accuracy, price = (self.plans[key].to_numpy() for key in ("accuracy", self.minimise))
        return self.plans.iloc[frontier(accuracy, price)]

    def least_escalated(self, accuracy: float | None = None) -> pd.DataFrame:
        """For each pair of classifiers, find the threshold that passes on the fewest requests.

        Parameters
        ----------
        accuracy : float, optional
            The accuracy that the pair must reach. By default, `target`.
        """
        reaching = self.plans[self.plans["accuracy"] >= (accuracy or self.target) - _ROUNDING]
        length, first = reaching["order"].map(len), reaching["order"].map(lambda order: order[0])
        needs_the_second = ~first.isin(first[length == 1])
        pairs = reaching[(length == 2) & needs_the_second].sort_values("escalated", kind="stable")
        return pairs[~pairs["order"].map(tuple).duplicated()].reset_index(drop=True)

    def _conclude(self) -> str:
        chosen, best = self.recommendation, self.best_alone
        held_out, measure = chosen["held_out"], self.minimise
        if self._kept_for and self.bill:
            return (
                f"Keep your config: it is right on {say.percent(self.bill.before['accuracy'])} of labels. "
                f"Without {say.listing(map(say.name, self._kept_for))}, the choice would be "
                f"{_spell(chosen, say.name)}, which is right on {say.percent(chosen['accuracy'])}."
            )
        missed = chosen["accuracy"] < self.target - _ROUNDING
        opening = f"No cascade reaches {say.percent(self.target)}. " if missed else ""
        if chosen["order"] == best["order"]:
            return (
                f"{opening}Ask {_spell(chosen, say.name)}: it is right on {say.percent(best['accuracy'])} "
                f"of labels, and no chain reaches that for less.{self._next_step}{self._other_choice}"
            )
        return (
            f"{opening}Ask {_spell(chosen, say.name)}. On held-out labels that is "
            f"{say.percent(held_out['accuracy'])} right for {_price(held_out, measure)}; "
            f"{_spell(best, say.name)} is {say.percent(best['accuracy'])} right for "
            f"{_price(best, measure)}.{self._next_step}{self._other_choice}"
        )

    @property
    def _other_choice(self) -> str:
        if (plan := self.beats_today) is None:
            return ""
        held_out, today = plan["held_out"], plan["today"]
        aim = option("accuracy", math.floor(plan["accuracy"] * 1000) / 1000)
        return (
            f" Another choice beats {say.name(today['order'][0])} on both accuracy and latency: "
            f"{_spell(plan, say.name)} is {say.percent(held_out['accuracy'])} right in "
            f"{say.duration(held_out['latency'])}, against {say.percent(today['accuracy'])} in "
            f"{say.duration(today['latency'])}. To get it, give {aim} and {option('minimise', 'latency')}."
        )

    def _data(self) -> dict[str, Any]:
        tables = {"least_escalated": self.least_escalated(), "frontier": self.frame}
        return super()._data() | tables

    def tables(self) -> dict[str, pd.DataFrame]:
        def shown(plans: pd.DataFrame) -> pd.DataFrame:
            rows = plans.to_dict("records")
            return display_table((row | {"ask": _spell(row)} for row in rows), _PLAN_COLUMNS)

        best, pairs, held_out = self.frame, self.least_escalated(), self.recommendation["held_out"]
        spread = np.unique(np.linspace(0, len(best) - 1, 10).round().astype(int))
        chosen_on, target = "on the labels that chose them", say.percent(self.target)
        return {
            "The recommendation, on held-out labels": display_table([held_out], _HELD_OUT_COLUMNS),
            f"The best cascades, by {self.minimise}, {chosen_on}": shown(best.iloc[spread]),
            f"Pairs that reach the target accuracy, {target}, on those labels": shown(pairs),
        }

    def _draw(self, ax: "lazy.Axes") -> None:
        from routelab.lab.results import figures as draw

        best, x, held_out = self.frame, self.minimise, self.recommendation["held_out"]
        legend = "best cascades, on the labels that chose them"
        ax.step(best[x], best["accuracy"], where="post", color=draw.GREY, label=legend)
        for plan, style in zip(self.alone.to_dict("records"), self.styles, strict=True):
            legend = f"{draw.plain(plan['order'][0])} alone"
            ax.plot(plan[x], plan["accuracy"], linestyle="", label=legend, **draw.pen(style, 8))
        value, low, high = interval_of(held_out, "accuracy")
        errors, legend = [[value - low], [high - value]], "recommended, held out (95% interval)"
        ax.errorbar(held_out[x], value, errors, fmt="*k", markersize=12, label=legend)
        ax.set_xlim(left=0)
        title = f"Accuracy against {x} on {self.axis} (n = {held_out['n']:,})"
        draw.label(ax, title, _AXIS_TITLES[x], "Accuracy", percent="y")
        draw.legend(ax)


def _spell(plan: Any, mark: Callable[[str], str] = str) -> str:
    *first, last = map(mark, plan["order"])
    steps = [
        f"{name} (if confidence ≥ {at_least:.3g})" if at_least else name
        for name, at_least in zip(first, plan["thresholds"], strict=True)
    ]
    return ", then ".join([*steps, last]) if steps else f"{last} alone"


def _price(plan: dict[str, Any], measure: str) -> str:
    return {
        "cost": f"{say.dollars(plan[measure])} per 1,000 requests",
        "latency": f"{say.duration(plan[measure])} a request",
        "calls": f"{plan[measure]:.2f} paid calls a request",
    }[measure]


def tune_cascade(
    store: Store,
    names: list[str],
    goal: Goal,
    config: ConfigSource | None,
    axis: str | None,
    window: Window,
) -> Cascade:
    stack = None if config is None else ClassifierStack.from_config(config)
    with store.read() as connection:
        evidence = load_evidence(connection, axis, window, names, VERDICT_COLUMNS)
        configured = [name for name in evidence.classifiers if stack and name in stack.classifiers]
        if configured and not names:
            evidence = load_evidence(connection, axis, window, configured, VERDICT_COLUMNS)
        evidence = with_corrections(connection, evidence, stack)
        evidence = with_token_prices(connection, evidence, stack.config) if stack else evidence
        search = prepare_search(connection, evidence, goal, stack)
        chosen, best, target = search.choose()
        held_out, plans = search.cross_validate(search.choose, search.minimise), search.table()
        recommended, best_alone = (
            dict(plans.iloc[index]) | search.summary(index) for index in (chosen, best)
        )
        snippet, notes = _change(search, chosen)
        result = Cascade(
            title=f"Cascades on {evidence.axis.name}",
            facts={
                "axis": evidence.axis.name,
                "n": held_out["n"],
                "minimise": search.minimise,
                "target": target,
                "recommendation": recommended | {"held_out": held_out},
                "beats_today": _beating_today(search, chosen, plans),
                "alone": plans[: len(search.judged)],
            },
            plans=plans,
            best_alone=best_alone,
            styles=[judged.style for judged in search.judged],
            notes=[*evidence.notes, *_cost_notes(search), *notes],
            snippet=snippet,
        )
        if stack is None:
            return result
        baseline = Baseline(connection, stack.config, evidence, window)
        return result.billed(baseline) if names else _beside_untried(result, search, baseline)


def _beside_untried(result: Cascade, search: Search, baseline: Baseline) -> Cascade:
    """Bill the change, and withhold it if it loses accuracy by dropping a model that was not tried."""
    axis, tried = search.evidence.axis.name, search.evidence.classifiers
    untried = [
        own.name
        for own in (search.stack.merged if search.stack else ())
        if axis in own.axes and own.name not in tried and not traits_of(own.type).uses_keywords
    ]
    if not untried:
        return result.billed(baseline)
    note = (
        f"No chain has {say.listing(map(say.name, untried))}, for lack of stored verdicts on requests "
        f"that are new to it. {command('recommend')} tries all of the config's classifiers."
    )
    result = replace(result, notes=[note, *result.notes])
    billed = result.billed(baseline)
    if billed.bill is None or search.goal.accuracy is not None:
        return billed
    if not billed.bill.before["accuracy"] - billed.bill.after["accuracy"] > search.goal.tolerance:
        return billed
    return replace(result, snippet="", _kept_for=untried).billed(baseline)


def _beating_today(search: Search, chosen: int, plans: pd.DataFrame) -> dict[str, Any] | None:
    """Find a plan that is both more accurate and quicker than today's classifier, if `chosen` is not.

    Today's is the config's first paid classifier, or else the paid one that judged the most.
    """
    serving = [classifier.name for classifier in search.stack.merged] if search.stack else []
    names = [judged.name.partition("@")[0] for judged in search.judged]

    def precedence(index: int) -> tuple[float, int, int]:
        place = serving.index(names[index]) if names[index] in serving else len(serving)
        return search.prices["calls"][index], -place, len(search.judged[index].at)

    today = max(range(len(search.judged)), key=precedence)
    ours, theirs = plans.iloc[chosen], plans.iloc[today]
    if ours["accuracy"] > theirs["accuracy"] + _ROUNDING and ours["latency"] < theirs["latency"]:
        return None
    if (better := search.dominating(today)) == today:
        return None
    held_out = search.cross_validate(
        lambda fold: (search.dominating(today, fold), today), "latency"
    )
    if not (held_out["gain"] > 0 and held_out["latency"] < theirs["latency"]):
        return None
    return dict(plans.iloc[better]) | {"held_out": held_out, "today": dict(theirs)}


def _cost_notes(search: Search) -> Iterator[str]:
    if search.minimise == "cost" and search.spend is None:
        priced = "a config that prices them" if search.stack else option("config")
        yield f"Costs are for the classifiers alone. To count the models that answer too, give {priced}."
    elif search.spend is not None:
        yield "Costs include the models that answer, for the labelled requests, each classified afresh."
    yield f"These thresholds do not guarantee an error rate. {command('tune threshold')} finds one that does."


def _lines_to_paste(steps: Sequence[Step], axis: str) -> str:
    names = [say.shorten(name, 80) for name, _ in steps]
    parts = [
        f"# Ask only these, in this order: {', '.join(names)}. {option('config')} gives a diff.\n"
    ]
    for position, (name, (_, threshold)) in enumerate(zip(names, steps, strict=True)):
        if position:
            parts.append(f"# Add this below the `name:` of {name}.\n    only_if_unset: true\n")
        if threshold:
            parts.append(f"# Add this to the `config:` of {name}.\n")
            parts.append(as_options({"threshold": {Verbatim(axis): threshold}}))
    return "".join(parts)


def _change(search: Search, chosen: int) -> tuple[str, list[str]]:
    """Return the config change for a plan, and notes about it."""
    steps, stack, axis = search.steps(chosen), search.stack, search.evidence.axis.name
    if stack is None:
        return _lines_to_paste(steps, axis), []
    if stale := search.stale(chosen):
        return "", stale
    note = (
        "This config has fallbacks, decisive matches or classifiers with several axes. The "
        "recommendation allows for them; the other tables and the figure show plain chains."
    )
    change = patch(stack.config, as_cascades(stack, {axis: steps}))
    return change, [note] if search.needs_merge(chosen) else []
