"""The before-and-after table that ends every result which changes a config."""

import math
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import pandas as pd

from routelab.core import wording as say
from routelab.evaluation.intervals import UNKNOWN, Estimate, Finding, Paired, finding
from routelab.lab.results.result import Result, interval_of, jsonable, with_interval

Figures = dict[str, float]
"""One config's column of the table, by the keys that JSON gives it. NaN is unknown."""

_SAME_COST = 0.001
"""A change of less than this share of the bill is no change."""
_MOST_LEARNT = 0.1
MOST_LEFT_OUT = 0.01


def _number(value: float) -> str:
    return say.decimal(value, 0 if value >= 10 or not value else 1)


_SHARES = {
    "route_accuracy": "reach the right model",
    "under_routed": "sent to too weak a model",
}
_AMOUNTS: dict[str, tuple[str, Callable[[float], str]]] = {
    "refused": ("refused by a budget, guardrail or rule", say.percent),
    "cost_usd_per_1000": ("cash per 1,000 requests", say.dollars),
    "classifier_cost_usd_per_1000": ("… for classifiers", say.dollars),
    "model_cost_usd_per_1000": ("… for answering models", say.dollars),
    "cost_usd_per_month": ("cash per month", say.dollars),
    "classifier_calls_per_1000": ("classifier calls per 1,000", _number),
    "classifier_calls_per_month": ("classifier calls per month", _number),
    "classifier_latency_ms": ("added latency, median", say.duration),
    "classifier_latency_ms_p95": ("added latency, p95", say.duration),
}
_NONE_REFUSED = (_AMOUNTS["refused"][0], say.percent(0), say.percent(0))


class Accuracy(NamedTuple):
    n: int
    before: Estimate
    after: Estimate
    gain: Paired

    @property
    def rises(self) -> bool:
        return finding(self.gain.difference, self.gain.p_value) is Finding.BETTER

    @property
    def falls(self) -> bool:
        return finding(self.gain.difference, self.gain.p_value) is Finding.WORSE

    def to_dict(self) -> dict[str, float]:
        figures = {"before": self.before, "after": self.after, "gain": self.gain.difference}
        parts = (with_interval(name, estimate).items() for name, estimate in figures.items())
        return {"n": self.n} | {key: value for part in parts for key, value in part}


@dataclass(frozen=True, eq=False)
class Bill:
    """What the same traffic gets, and costs, under two configs."""

    axis: str
    before: Figures
    after: Figures
    accuracies: Mapping[str, Accuracy]
    """For `axis`, and for each other labelled axis that the rules read."""
    cost_change: Estimate
    """Per 1,000 requests. Its interval is a point if every request was replayed."""
    left_out: float
    """The share of the traffic that a config cannot route without more paid calls."""
    requests_per_month: float
    learnt: float
    """The share of the requests that a local model in either config has been trained on."""
    has_pins: bool
    """Some labelled request was routed by a pin."""
    notes: tuple[str, ...] = ()

    @property
    def is_complete(self) -> bool:
        """Requests that lack a verdict are the ones that need a call, so they cannot be ignored."""
        return self.left_out <= MOST_LEFT_OUT

    @property
    def saves(self) -> bool:
        return self.is_complete and self._cost_moves and self.cost_change.value < 0

    @property
    def costs_more(self) -> bool:
        return self._cost_moves and self.cost_change.value > 0

    @property
    def _cost_differs(self) -> bool:
        is_large = abs(self.cost_change.value) > _SAME_COST * self.before["cost_usd_per_1000"]
        sides = (say.dollars(side["cost_usd_per_1000"]) for side in (self.before, self.after))
        return is_large and len(set(sides)) > 1

    @property
    def _cost_moves(self) -> bool:
        return self._cost_differs and finding(self.cost_change) is not Finding.UNCLEAR

    def losses(self) -> list[str]:
        """Say, for each axis on which it clearly does, that accuracy falls."""
        return [
            f"The config's accuracy on {say.name(axis)} falls from {say.percent(own.before.value)} "
            f"to {say.percent(own.after.value)}."
            for axis, own in self.accuracies.items()
            if own.falls
        ]

    def without_before(self) -> Self:
        """The same table where nothing tells what happened before."""
        unknown = dict.fromkeys(self.before, math.nan) | {"n": 0, "n_labels": 0}
        accuracies = {
            axis: own._replace(before=UNKNOWN, gain=own.gain._replace(difference=UNKNOWN))
            for axis, own in self.accuracies.items()
        }
        return replace(self, before=unknown, accuracies=accuracies, cost_change=UNKNOWN)

    def widened(self, axes: Container[str], factor: float) -> Self:
        """The same table, with the intervals of the new accuracy on these axes `factor` times as wide."""

        def widen(estimate: Estimate) -> Estimate:
            ends = (estimate.value + factor * (end - estimate.value) for end in estimate[1:])
            return Estimate(estimate.value, *(min(max(end, 0.0), 1.0) for end in ends))

        accuracies = {
            axis: own._replace(after=widen(own.after)) if axis in axes else own
            for axis, own in self.accuracies.items()
        }
        after = self.after | with_interval("accuracy", accuracies[self.axis].after)
        return replace(self, after=after, accuracies=accuracies)

    def money(self) -> str:
        """Say what happens to the bill, in cash alone, and what limits that. It may be empty."""
        if not (cash := self._cash()):
            return ""
        sentences, refused = [cash], (self.before["refused"], self.after["refused"])
        if sum(refused) > 0.01:
            before, after = map(say.percent, refused)
            sentences.append(f"Refused requests, which cost nothing, go from {before} to {after}.")
        if self.learnt > _MOST_LEARNT:
            sentences.append(
                f"Expect more calls than that: a local model was trained on {say.percent(self.learnt)} "
                "of these requests, and is less sure of new ones."
            )
        return " ".join(sentences)

    def _cash(self) -> str:
        before, after = self.before["cost_usd_per_1000"], self.after["cost_usd_per_1000"]
        if math.isnan(before + after):
            return self._calls()
        change = f"from {say.dollars(before)} to {say.dollars(after)} per 1,000 requests"
        if not self.is_complete:
            return (
                f"The whole bill is unknown, since {say.percent(self.left_out)} of requests lack a "
                f"stored verdict. On the rest it goes {change}."
            )
        if self._cost_differs and not self._cost_moves:
            return f"The bill goes {change}, which is within the error of the sample."
        if not self._cost_moves:
            stays = f"The bill stays at about {say.dollars(before)} per 1,000 requests."
            return stays if before else ""
        monthly = abs(after - before) * self.requests_per_month / 1000
        amount = f"{abs(after / before - 1):.0%}" if before else say.dollars(after)
        amount = "under 1%" if amount == "0%" else amount
        amount += "" if self.saves else " more"
        if not math.isnan(monthly):
            amount += f", or {say.dollars(monthly)} a month"
        if self.saves:
            return f"It saves {amount}: the bill falls {change}."
        return f"It costs {amount}: the bill rises {change}.{self._cause_of_rise()}"

    def _cause_of_rise(self) -> str:
        """A change that spares classifier calls can still cost more, which needs saying."""
        before, after = self.before, self.after
        if not after["classifier_cost_usd_per_1000"] <= before["classifier_cost_usd_per_1000"]:
            return ""
        is_earned = after["under_routed"] < before["under_routed"]
        why = ", as fewer requests get too weak a one" if is_earned else ""
        return f" The rise is all for the models that answer{why}."

    def _calls(self) -> str:
        before, after = (side["classifier_calls_per_1000"] for side in (self.before, self.after))
        if not self.is_complete or not abs(after - before) >= 1:
            return ""
        cash = [side["classifier_cost_usd_per_1000"] for side in (self.before, self.after)]
        cost = f", and their cost from {say.dollars(cash[0])} to {say.dollars(cash[1])}"
        return (
            f"Classifier calls go from {_number(before)} to {_number(after)} per 1,000 requests"
            f"{cost if sum(cash) > 0 else ''}. "
            "The whole bill is unknown, since not every request has a route with a price."
        )

    @property
    def caption(self) -> str:
        requests, labels = int(self.after["n"]), int(self.after["n_labels"])
        labelled = f" ({labels:,} labelled; 95% intervals)" if labels else ""
        if self.learnt > _MOST_LEARNT:
            labelled += f". Calls are too low: a local model was trained on {say.percent(self.learnt)} of them"
        return f"Before and after, on {say.count(requests, 'replayed request')}{labelled}"

    @property
    def frame(self) -> pd.DataFrame:
        """The table as it is shown. A row that is unknown on both sides is left out."""
        sides = self.before, self.after
        rows = [
            (f"accuracy on {axis}", *map(say.percent_range, (own.before, own.after)))
            for axis, own in self.accuracies.items()
        ]
        rows += [
            (name, *(say.percent_range(interval_of(side, key)) for side in sides))
            for key, name in _SHARES.items()
        ]
        rows += [
            (name, *(write(side[key]) for side in sides)) for key, (name, write) in _AMOUNTS.items()
        ]
        known = [row for row in rows if set(row[1:]) - {say.UNKNOWN} and row != _NONE_REFUSED]
        table = pd.DataFrame(known, columns=["measure", "before", "after"])
        if all(math.isnan(side["cost_usd_per_1000"]) for side in sides):  # There is no row above.
            table["measure"] = table["measure"].str.replace("…", "cash per 1,000")
        return table

    def to_dict(self) -> dict[str, Any]:
        counted = [
            side | {"n": int(side["n"]), "n_labels": int(side["n_labels"])}
            for side in (self.before, self.after)
        ]
        return {
            "before": counted[0],
            "after": counted[1],
            "bill": {
                "axis": self.axis,
                "accuracy": {axis: own.to_dict() for axis, own in self.accuracies.items()},
                **with_interval("cost_change_usd_per_1000", self.cost_change),
                "saves": self.saves,
                "left_out": self.left_out,
                "trained_on": self.learnt,
                "requests_per_month": self.requests_per_month,
            },
        }


class Billed(Result):
    """A result that, given a config, ends in the before-and-after table."""

    if TYPE_CHECKING:

        @property
        def bill(self) -> Bill | None: ...

    def to_dict(self) -> dict[str, Any]:
        """Return the numbers as plain lists and dictionaries. This is what `--json` prints."""
        return super().to_dict() | (jsonable(self.bill.to_dict()) if self.bill else {})

    def shown_tables(self) -> dict[str, pd.DataFrame]:
        """Return the tables that are not empty, as text and cut to a readable size."""
        shown = super().shown_tables()
        if self.bill and len(table := self.bill.frame):
            shown[self.bill.caption] = table
        return shown
