"""What a new config would have done with the stored traffic."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from routelab.core import lazy
from routelab.core import wording as say
from routelab.core.interface import option
from routelab.evaluation.intervals import Finding
from routelab.lab.evidence.texts import Texts
from routelab.lab.results.bill import Bill, Billed
from routelab.lab.results.result import interval_of

_MOST_FLIPS_LISTED = 10_000
_MOST_BARS = 12
_MISROUTING = {Finding.BETTER: "that fewer requests", Finding.WORSE: "that more requests"}


@dataclass(frozen=True, eq=False, repr=False)
class Replay(Billed):
    """Which routes a new config would change, and what that would fix, break and cost.

    Attributes
    ----------
    requests, undecided : int
        How many requests were replayed, and how many of them lack a verdict that they need.
    frame, flips : DataFrame
        The changes, counted by old and new route, and listed by request.
    bill
        Accuracy, routes, cash, calls and latency: `bill.before`, `bill.after` and `bill.frame`.

    Examples
    --------
    >>> lab.replay("router.yaml", against="router.yaml").flips.empty
    True
    """

    title = "What would the new config change?"

    requests: int
    undecided: int
    bill: Bill
    _baseline: str
    _facts: dict[str, Any]
    _changes: pd.DataFrame
    _texts: Texts
    notes: tuple[str, ...]

    @property
    def frame(self) -> pd.DataFrame:
        table = self._changes.groupby(["from", "to"], as_index=False).agg(
            requests=("item", "size"), fixed=("fixed", "sum"), broken=("broken", "sum")
        )
        return table.sort_values("requests", ascending=False, ignore_index=True)

    @property
    def flips(self) -> pd.DataFrame:
        """Up to 10,000 requests whose route changed, the broken ones first."""
        table = self._changes.sort_values("broken", ascending=False, kind="stable")
        return self._texts.beside(table.head(_MOST_FLIPS_LISTED), len(table))

    def _conclude(self) -> str:
        facts, sentences = self._facts, []
        if facts["compared"]:
            sentences.append(
                f"The new config changes {facts['flipped']:,} of {facts['compared']:,} routes "
                f"({say.percent(facts['flip_rate'])}), compared with {self._baseline}."
            )
        else:
            routed = f"{self.requests - self.undecided:,} of {say.count(self.requests, 'request')}"
            sentences.append(f"The new config routes {routed}, with no old routes to compare.")
            if facts["routes"]:
                sentences.append(f"Name the old config with {option('against', 'OLD.yaml')}.")
        if facts["labelled_flips"]:
            effect = _MISROUTING.get(facts["finding"], "no clear change in how many requests")
            sentences.append(
                f"Your labels show {effect} are misrouted by a wrong verdict: it fixes "
                f"{say.count(facts['fixed'], 'route')} and breaks {facts['broken']:,}. "
                "They cannot show which model answers better."
            )
        sentences.append(self.bill.money())
        if self.undecided:
            left_out = say.count(self.undecided, "request is", "requests are")
            sentences.append(f"{left_out} left out for lack of a stored verdict: see the notes.")
        if facts["never_fired"] and facts["routes"]:
            idle = say.listing(map(say.name, facts["never_fired"]))
            decided = say.count(self.requests - self.undecided, "routed request")
            sentences.append(f"Rules that never fired on the {decided}: {idle}.")
        return " ".join(filter(None, sentences))

    def _data(self) -> dict[str, Any]:
        return {
            "requests": self.requests,
            "undecided": self.undecided,
            **self._facts,
            "changes": self.frame,
        }

    def tables(self) -> dict[str, pd.DataFrame]:
        """Return the tables as they are shown, by caption."""
        facts = self._facts
        overall = {
            "requests compared": facts["compared"],
            "changed (95% interval)": say.percent_range(interval_of(facts, "flip_rate")),
            "changes with a label": facts["labelled_flips"],
            "p-value, fixed against broken": say.p_value(
                facts["p_value"] if facts["labelled_flips"] else None
            ),
        }
        routes = pd.DataFrame(facts["routes"].items(), columns=["route", "requests"])
        return {
            "Overall": pd.DataFrame([overall] if facts["compared"] else []),
            "Routes that change": self.frame,
            "Where the new config sends requests": routes,
            "Rules": pd.DataFrame(facts["rules"]),
        }

    @property
    def _figure_rows(self) -> int:
        return min(len(self.frame) or len(self._facts["routes"]), _MOST_BARS)

    def _draw(self, ax: "lazy.Axes") -> None:
        from routelab.lab.results import figures as draw

        changes, routes = self.frame.head(_MOST_BARS), self._facts["routes"]
        if len(changes):
            names = changes["from"] + " → " + changes["to"]
            draw.bars(ax, names.tolist(), changes["requests"].tolist())
            draw.label(ax, f"Routes that change (n = {self._facts['compared']:,})", "Requests")
        elif routes:
            draw.bars(ax, list(routes)[:_MOST_BARS], list(routes.values())[:_MOST_BARS])
            draw.label(ax, f"Where requests go (n = {sum(routes.values()):,})", "Requests")
        else:
            draw.nothing(ax, "No request could be routed.")
