"""Drafting a task-to-model policy, and showing one beside what recent traffic would have cost."""

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd
from sqlalchemy import Connection, select

from routelab.catalog.prices import Usage, cost_of
from routelab.classifiers.free_text import AXIS, FreeText
from routelab.classifiers.stack import ClassifierStack
from routelab.config.loader import Config
from routelab.config.routers import Automatic
from routelab.core.errors import ConfigError, DataError, suggest
from routelab.core.progress import Progress
from routelab.core.sync import run_sync
from routelab.core.verdict import MERGED, Outcome, Verdict, label_key
from routelab.core.wording import count, dollars, listing
from routelab.lab.results.result import Result
from routelab.lab.running.spending import StopRunError
from routelab.lab.running.trial import Allowance, trial
from routelab.providers.targets import Target
from routelab.routing import proposals
from routelab.routing.automatic import DIFFICULTY, tier_of
from routelab.routing.callers import HEADERS
from routelab.routing.destinations import Destinations
from routelab.routing.policy_file import PolicyFile
from routelab.routing.proposals import Proposal, Task
from routelab.store import queries
from routelab.store.bulk import fetch
from routelab.store.database import Store
from routelab.store.schema import ANSWERED, requests

if TYPE_CHECKING:
    import httpx
    from matplotlib.axes import Axes

MAX_TASKS = 100
_REPLY_TOKENS_A_TASK = 100
_SPARE_REPLY_TOKENS = 2000  # A reasoning model thinks within the same cap.
_SERVED = ("item_id", "facts", "status", "served_provider", "served_model", "cost_usd")
_TOKENS = ["input_tokens", "output_tokens"]


def recent_traffic(
    connection: Connection,
    config: Config,
    axis: str | None,
    window: queries.Window,
    application: str | None,
) -> pd.DataFrame | None:
    """The answered requests that have a task type, or None if the store has none."""
    if axis is not None:
        queries.find_axis(connection, axis)
    served = fetch(connection, window.narrow(select(*requests.c[*_SERVED, *_TOKENS]), requests))
    served = served[served["status"].fillna(200) < 400].set_index("item_id")
    headers = [json.loads(it).get("headers", {}) for it in served["facts"].fillna("{}")]
    stated = pd.Series([it.get(HEADERS["task_type"]) for it in headers], served.index, dtype=object)
    judged = _values(connection, axis or config.settings.routing.task_axis, window, 0.0)
    floor = (config.settings.routing.automatic or Automatic()).confidence_floor
    served["task"] = stated.where(stated.notna(), judged.reindex(served.index))
    served["difficulty"] = _values(connection, DIFFICULTY, window, floor).reindex(served.index)
    if application is not None:
        served = served.loc[[it.get(HEADERS["application"]) == application for it in headers]]
    served = served.dropna(subset="task")
    return served.assign(task=served["task"].map(label_key)) if len(served) else None


def _values(
    connection: Connection, name: str, window: queries.Window, floor: float
) -> "pd.Series[Any]":
    """By item: its label, else the merged answer, else the latest answer of any classifier."""
    axis = next((it for it in queries.list_axes(connection) if it.name == label_key(name)), None)
    if axis is None:
        return pd.Series(dtype=object)
    said = queries.verdict_numbers(connection, axis, window, ["confidence"])
    said = said[said["outcome"] == ANSWERED]
    is_merged = said["classifier_id"].map(queries.classifiers(connection)["type"]) == MERGED
    said = pd.concat([said[~is_merged], said[is_merged]]).drop_duplicates("item_id", keep="last")
    said = said[said["confidence"].fillna(1.0) >= floor]
    labels = queries.current_labels(connection, axis, window)
    both = pd.concat([it[["item_id", "value_id"]] for it in (said, labels)])
    latest = both.drop_duplicates("item_id", keep="last").set_index("item_id")["value_id"]
    return latest.map(queries.label_names(connection, axis)).astype(object)


def task_types(config: Config, traffic: pd.DataFrame | None) -> tuple[list[Task], list[str]]:
    """Those that the config's classifiers give and those seen, the busiest first, and notes."""
    axis = config.settings.routing.task_axis
    described: dict[str, str] = {}
    for classifier in ClassifierStack(config).classifiers.values():
        rubric = classifier.rubrics.get(axis, {})
        for label in classifier.offers.get(axis) or ():
            if label != rubric.get("escape") and not described.get(label_key(label)):
                described[label_key(label)] = rubric.get("labels", {}).get(label, "")
    tasks = {name: Task(name, description) for name, description in described.items()}
    for name, rows in traffic.groupby("task") if traffic is not None else ():
        means = rows[_TOKENS].dropna().astype(float).mean()
        tokens = None if means.isna().any() else (round(means.iloc[0]), round(means.iloc[1]))
        tasks[str(name)] = Task(str(name), described.get(str(name), ""), len(rows), tokens)
    if not tasks:
        raise DataError(
            f"There are no task types to assign: no classifier in {config.path} fills {axis}, and "
            "the store has no recent requests with one. Set routing.task_axis, or name the "
            "store's axis with --axis."
        )
    ranked = sorted(tasks.values(), key=lambda it: -it.requests)
    rest = len(ranked) - MAX_TASKS
    notes = [
        f"Only the {MAX_TASKS} busiest task types are assigned; {rest:,} are left to the default."
    ]
    return ranked[:MAX_TASKS], notes * (rest > 0)


class _PolicyWriter(FreeText):
    def __init__(self, config: Config, name: str, tasks: list[Task]) -> None:
        most_tokens = _SPARE_REPLY_TOKENS + _REPLY_TOKENS_A_TASK * len(tasks)
        super().__init__(config, name, "the policy writer", proposals.PROMPT, most_tokens)
        self._tasks, self._models = tasks, Destinations(config).literal
        self.question = proposals.question(tasks, self._models)

    def proposal(self, reply: Verdict) -> Proposal:
        return proposals.from_reply(reply.value or "", self._tasks, self._models)

    def parse(self, target: Target, reply: Any) -> list[Verdict]:
        """A reply that holds no policy is a failure, so that it can be asked for again."""
        [said] = super().parse(target, reply)
        try:
            self.proposal(said)
        except DataError as error:
            return [self.failure(AXIS, str(error))]
        return [said]


def ask_llm(
    store: Store,
    config: Config,
    name: str,
    tasks: list[Task],
    max_cost: float | None,
    transport: "httpx.AsyncBaseTransport | None",
) -> Proposal:
    """One call, which is refused beforehand if its longest reply could pass `max_cost`."""
    destinations = Destinations(config)
    if not destinations.named(name):
        hint = suggest(name, filter(destinations.named, config.settings.destinations), "choices")
        raise ConfigError(f'--model is "{name}", which is not a connected model or alias. {hint}')
    writer = _PolicyWriter(config, name, tasks)
    estimate = writer.estimate_cost(writer.question)
    if estimate is None and max_cost is not None:
        raise DataError(
            f"{name} has no price, so --max-cost cannot hold it. Give it a row in model_catalog."
        )
    if not store.exists():  # The reply is kept there.
        with store.write(create=True):
            pass

    async def ask() -> tuple[Verdict, int]:
        async with trial(store, Allowance(max_cost, transport=transport), Progress()) as asking:
            return await asking.ask_text(writer, writer.question), asking.calls.reused

    try:
        reply, reused = run_sync(ask)
    except StopRunError as stop:
        raise DataError(f"{name} was not asked: at up to {dollars(estimate)}, {stop}.") from None
    if reply.outcome is Outcome.FAILED:
        raise DataError(f"{name} gave no policy: {reply.rationale}")
    proposal = writer.proposal(reply)
    if reused:
        proposal.notes.append("The reply came from the cache, and cost nothing.")
    elif reply.cost_usd is not None:
        proposal.notes.append(f"The call cost {dollars(reply.cost_usd)}.")
    return proposal


def check_routable(config: Config, version: Mapping[str, Any]) -> None:
    named = {it for each in version["assignments"].values() for it in each.values()}
    if unknown := sorted(named.difference(config.settings.destinations)):
        hint = suggest(unknown[0], config.settings.destinations, "choices")
        raise ConfigError(
            f"Policy {version['version']} names {listing(unknown)}, which {config.path} does not "
            f"declare, so it was not approved. {hint}"
        )


class PolicyView(Result):
    """One version of the policy, or the fact that there is none."""

    title = "Which model serves each type of task?"

    def __init__(
        self,
        config: Config,
        file: PolicyFile,
        version: dict[str, Any] | None,
        traffic: pd.DataFrame | None = None,
        notes: Sequence[str] = (),
        news: str = "",
    ) -> None:
        self._config, self._file, self._policy, self._news = config, file, version or {}, news
        self._automatic = config.settings.routing.automatic or Automatic()
        self.version: int | None = self._policy.get("version")
        self.assignments: dict[str, dict[str, str]] = self._policy.get("assignments", {})
        self._traffic = self._repriced(traffic)
        self.notes = list(notes)
        if version and self._automatic.mode != "ai":
            self.notes.append("No policy routes anything until routing.automatic.mode is ai.")
        if self._traffic["repriced"].sum():
            self.notes.append(
                "Re-pricing keeps each request's token counts and ignores prompt caching, and "
                "counts requests that a rule or a named model would still decide."
            )

    @property
    def state(self) -> str | None:
        return None if self.version is None else self._state_of(self._policy)

    @property
    def frame(self) -> pd.DataFrame:
        reasons = self._policy.get("reasons", {})
        rows = [
            (task, it["model"], it.get("easy"), it.get("hard"), reasons.get(task))
            for task, it in self.assignments.items()
        ]
        frame = pd.DataFrame(rows, columns=["task", "model", "easy", "hard", "reason"])
        traffic = self._traffic.reindex(frame["task"].map(label_key)).reset_index(drop=True)
        counts = traffic[["requests", "repriced"]].fillna(0).astype(int)
        return pd.concat([frame, counts, traffic[["cost_usd", "policy_cost_usd"]]], axis=1)

    @property
    def history(self) -> pd.DataFrame:
        columns = ["version", "application", "proposed_by", "proposed_at"]
        rows = [[*map(it.get, columns), self._state_of(it)] for it in self._file.versions]
        return pd.DataFrame(rows, columns=[*columns, "state"])

    def tables(self) -> Mapping[str, pd.DataFrame]:
        frame = self.frame
        costs = frame.loc[frame["requests"] > 0, ["task", *self._traffic.columns]]
        return {
            "": frame[["task", "model", "easy", "hard", "reason"]],
            "Recent traffic, re-priced": costs,
            "Versions": self.history.iloc[::-1],
        }

    def _state_of(self, version: dict[str, Any]) -> str:
        if self._file.in_force(version.get("application")) is version:
            return "in force"
        own = [it for it in self._file.approvals if it["version"] == version["version"]]
        return "draft" if not own else "reverted" if "reverted_at" in own[-1] else "replaced"

    def _repriced(self, traffic: pd.DataFrame | None) -> pd.DataFrame:
        """By task. Both costs cover the same requests: those for which both are known."""
        destinations, rows = Destinations(self._config), []
        destinations.pick = lambda _: 0
        assigned = {label_key(task): it for task, it in self.assignments.items()}
        known = (
            pd.DataFrame()
            if traffic is None
            else traffic.astype(object).where(traffic.notna(), None)
        )
        for it in known.to_dict("records"):
            if (models := assigned.get(it["task"])) is None:
                continue
            tier = (
                tier_of(it["difficulty"] or "") if self._automatic.adjust_for_difficulty else None
            )
            targets = destinations.named(models.get(tier or "") or models["model"])
            usage, before = Usage(it["input_tokens"], it["output_tokens"]), it["cost_usd"]
            if before is None:
                before = cost_of(
                    usage, self._config.catalog.get((it["served_provider"], it["served_model"]))
                )
            after = cost_of(usage, targets[0].catalog_row) if targets else None
            both = before is not None and after is not None
            rows.append((it["task"], 1, int(both), *((before, after) if both else (None, None))))
        columns = ["task", "requests", "repriced", "cost_usd", "policy_cost_usd"]
        frame = pd.DataFrame(rows, columns=columns).set_index("task").astype(float)
        return frame.groupby("task").sum(min_count=1)

    def _conclude(self) -> str:
        if self.version is None:
            return (
                f"{self._news} No policy is in force. `routelab policy propose` drafts one.".strip()
            )
        scope = self._policy.get("application")
        name = f"Policy {self.version}" + (f' for the application "{scope}"' if scope else "")
        said = [self._news, f"{name} assigns {count(len(self.assignments), 'task type')}."]
        if self.state == "in force":
            approval = self._file.standing()[scope]
            said.append(f"It is in force, approved by {approval['by']} at {approval['at']}.")
        else:
            what = "is a draft" if self.state == "draft" else f"was {self.state}"
            said.append(
                f"It {what}, and routes nothing until `routelab policy approve {self.version}`."
            )
        totals = self._traffic.sum()
        if totals["repriced"]:
            said.append(
                f"On {count(int(totals['repriced']), 'recent request')} that cost "
                f"{dollars(totals['cost_usd'])}, it would have cost {dollars(totals['policy_cost_usd'])}."
            )
        return " ".join(filter(None, said))

    def _data(self) -> dict[str, Any]:
        totals = self._traffic.sum(min_count=1)
        return {
            "version": self.version,
            "state": self.state,
            "application": self._policy.get("application"),
            "proposed_by": self._policy.get("proposed_by"),
            "assignments": self.assignments,
            "tasks": self.frame,
            "repriced": int(self._traffic["repriced"].sum()),
            "cost_usd": totals["cost_usd"],
            "policy_cost_usd": totals["policy_cost_usd"],
            "versions": self.history,
            "approvals": self._file.approvals,
        }

    @property
    def _figure_rows(self) -> int:
        return len(self._traffic.dropna())

    def _draw(self, ax: "Axes") -> None:
        from routelab.lab.results import figures

        costs = self._traffic.dropna().sort_values("cost_usd")
        if costs.empty:
            figures.nothing(ax, "The store has no recent traffic to re-price.")
            return
        for shift, column, name, colour in (
            (0.2, "cost_usd", "As served", figures.GREY),
            (-0.2, "policy_cost_usd", f"Under policy {self.version}", figures.colour(0)),
        ):
            places = [row + shift for row in range(len(costs))]
            ax.barh(places, costs[column], height=0.38, color=colour, label=name)
        names = [
            f"{figures.plain(str(task))} (n = {n:,.0f})" for task, n in costs["repriced"].items()
        ]
        ax.set_yticks(range(len(costs)), names)
        figures.label(ax, "What recent traffic would have cost under the policy", x="Cost, USD")
        figures.legend(ax)
