"""A task-to-model policy, beside what recent traffic would have cost under it."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from routelab.core import lazy
from routelab.core.interface import command
from routelab.core.verdict import label_key
from routelab.core.wording import count, dollars, name
from routelab.lab.results.result import Result
from routelab.routing.policy_file import Assignments, PolicyFile

_HEADINGS = {
    "easy": "if easy",
    "hard": "if hard",
    "repriced": "with prices",
    "cost_usd": "cost as served, USD",
    "policy_cost_usd": "cost under the policy, USD",
}


@dataclass(frozen=True, eq=False, repr=False)
class PolicyView(Result):
    """One version of the policy, or the fact that there is none.

    Attributes
    ----------
    version, state : int and str, or None
        Its number, and whether it is a "draft", "in force", "replaced" or "reverted".
    assignments : dict
        For each task type, the `model`, and any others for `easy` and `hard` requests.
    frame, history : DataFrame
        The task types with their models and costs, and all versions of the policy.

    Examples
    --------
    >>> lab.show_policy("router.yaml").version is None
    True
    """

    title = "Which model serves each type of task?"

    version: int | None
    state: str | None
    assignments: Assignments
    _file: PolicyFile
    _costs: pd.DataFrame
    _news: str
    notes: list[str]

    @property
    def _policy(self) -> dict[str, Any]:
        return {} if self.version is None else self._file.version(self.version)

    @property
    def frame(self) -> pd.DataFrame:
        reasons = self._policy.get("reasons", {})
        rows = [
            (task, models["model"], models.get("easy"), models.get("hard"), reasons.get(task))
            for task, models in self.assignments.items()
        ]
        frame = pd.DataFrame(rows, columns=["task", "model", "easy", "hard", "reason"])
        traffic = self._costs.reindex(frame["task"].map(label_key)).reset_index(drop=True)
        counts = traffic[["requests", "repriced"]].fillna(0).astype(int)
        return pd.concat([frame, counts, traffic[["cost_usd", "policy_cost_usd"]]], axis=1)

    @property
    def history(self) -> pd.DataFrame:
        columns = ["version", "application", "proposed_by", "proposed_at"]
        rows = [
            [*map(policy.get, columns), self._file.state_of(policy)]
            for policy in self._file.versions
        ]
        return pd.DataFrame(rows, columns=[*columns, "state"])

    def tables(self) -> dict[str, pd.DataFrame]:
        """Return the tables as they are shown, by caption."""
        frame = self.frame
        costs = frame.loc[frame["requests"] > 0, ["task", *self._costs.columns]]
        return {
            "": frame[["task", "model", "easy", "hard", "reason"]].rename(columns=_HEADINGS),
            "Recent traffic, re-priced": costs.rename(columns=_HEADINGS),
            "Versions": self.history.iloc[::-1],
        }

    def _conclude(self) -> str:
        if self.version is None:
            return f"{self._news}No policy is in force. {command('policy propose')} drafts one."
        scope, totals = self._policy.get("application"), self._costs.sum()
        subject = f"Policy {self.version}" + (
            f" for the application {name(scope)}" if scope else ""
        )
        state = "a draft" if self.state == "draft" else self.state
        tasks = count(len(self.assignments), "task type")
        sentences = [f"{self._news}{subject} is {state}, and assigns {tasks}."]
        if totals["repriced"]:
            sentences.append(
                f"On {count(int(totals['repriced']), 'recent request')} that cost "
                f"{dollars(totals['cost_usd'])}, it would have cost {dollars(totals['policy_cost_usd'])}."
            )
        if self.state == "in force":
            approval = self._file.standing()[scope]
            sentences.append(f"It was approved by {approval['by']} at {approval['at']}.")
        else:
            sentences.append(
                f"It routes nothing until you approve it with {command('policy approve')}."
            )
        return " ".join(sentences)

    def _data(self) -> dict[str, Any]:
        totals = self._costs.sum(min_count=1)
        return {
            "version": self.version,
            "state": self.state,
            "application": self._policy.get("application"),
            "proposed_by": self._policy.get("proposed_by"),
            "assignments": self.assignments,
            "tasks": self.frame,
            "repriced": int(self._costs["repriced"].sum()),
            "cost_usd": totals["cost_usd"],
            "policy_cost_usd": totals["policy_cost_usd"],
            "versions": self.history,
            "approvals": self._file.approvals,
        }

    @property
    def _figure_rows(self) -> int:
        return len(self._costs.dropna())

    def _draw(self, ax: "lazy.Axes") -> None:
        from routelab.lab.results import figures

        costs = self._costs.dropna().sort_values("cost_usd")
        if costs.empty:
            figures.nothing(ax, "The store has no recent traffic to re-price.")
            return
        for shift, column, label, colour in (
            (0.2, "cost_usd", "As served", figures.GREY),
            (-0.2, "policy_cost_usd", f"Under policy {self.version}", figures.colour(0)),
        ):
            places = [row + shift for row in range(len(costs))]
            ax.barh(places, costs[column], height=0.38, color=colour, label=label)
        names = [
            f"{figures.plain(str(task))} (n = {n:,.0f})" for task, n in costs["repriced"].items()
        ]
        ax.set_yticks(range(len(costs)), names)
        figures.label(ax, "What recent traffic would have cost under the policy", x="Cost, USD")
        figures.legend(ax)
