"""The task types in recent traffic, and what that traffic would cost under a policy."""

import json
from typing import Any

import pandas as pd
from sqlalchemy import Connection, select

from routelab.catalog.prices import Usage, cost_of
from routelab.classifiers.stack import ClassifierStack
from routelab.config.headers import CALLER_HEADERS
from routelab.config.loader import Config
from routelab.core.errors import DataError
from routelab.core.interface import option
from routelab.core.verdict import MERGED, label_key
from routelab.lab.policy.proposals import Task
from routelab.routing.automatic import DIFFICULTY, automatic_settings, tier_of
from routelab.routing.destinations import Destinations
from routelab.routing.policy_file import Assignments
from routelab.store import queries
from routelab.store.bulk import fetch
from routelab.store.database import Store
from routelab.store.schema import ANSWERED, requests

MAX_TASKS = 100
_SERVED = ("item_id", "facts", "status", "served_provider", "served_model", "cost_usd")
_TOKENS = ["input_tokens", "output_tokens"]
_USAGE = (*_TOKENS, "cache_read_tokens", "cache_write_tokens", "cache_write_1h_tokens")


def recent_traffic(
    store: Store, config: Config, axis: str | None, window: queries.Window, application: str | None
) -> pd.DataFrame | None:
    """Load the answered requests that have a task type. Returns None if there are none."""
    if not store.exists():
        return None
    with store.read() as connection:
        if axis is not None:
            queries.find_axis(connection, axis)
        query = window.narrow(select(*requests.c[*_SERVED, *_USAGE]), requests)
        served = fetch(connection, query).set_index("item_id")
        judged = _values(connection, axis or config.settings.routing.task_axis, window, 0.0)
        floor = automatic_settings(config).confidence_floor
        served["difficulty"] = _values(connection, DIFFICULTY, window, floor).reindex(served.index)
    headers = [json.loads(facts).get("headers", {}) for facts in served["facts"].fillna("{}")]
    stated = pd.DataFrame(headers, served.index, list(CALLER_HEADERS.values()), dtype=object)
    tasks = stated[CALLER_HEADERS["task_type"]]
    served["task"] = tasks.where(tasks.notna(), judged.reindex(served.index))
    if application is not None:
        served = served[stated[CALLER_HEADERS["application"]] == application]
    served = served[served["status"].fillna(200) < 400].dropna(subset="task")
    return served.assign(task=served["task"].map(label_key)) if len(served) else None


def _values(
    connection: Connection, name: str, window: queries.Window, floor: float
) -> "pd.Series[Any]":
    """Get each request's label, else its merged answer, else any classifier's latest answer."""
    axis = next(
        (axis for axis in queries.list_axes(connection) if axis.name == label_key(name)), None
    )
    if axis is None:
        return pd.Series(dtype=object)
    said = queries.verdict_numbers(connection, axis, window, ["confidence"])
    said = said[said["outcome"] == ANSWERED]
    is_merged = said["classifier_id"].map(queries.classifiers(connection)["type"]) == MERGED
    said = pd.concat([said[~is_merged], said[is_merged]]).drop_duplicates("item_id", keep="last")
    said = said[said["confidence"].fillna(1.0) >= floor]
    labels = queries.current_labels(connection, axis, window)
    both = pd.concat([frame[["item_id", "value_id"]] for frame in (said, labels)])
    latest = both.drop_duplicates("item_id", keep="last").set_index("item_id")["value_id"]
    return latest.map(queries.label_names(connection, axis)).astype(object)


def task_types(config: Config, traffic: pd.DataFrame | None) -> tuple[list[Task], list[str]]:
    """List the task types in the config and in the traffic, the busiest first, with any notes."""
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
            f"store's axis with {option('axis')}."
        )
    ranked = sorted(tasks.values(), key=lambda task: -task.requests)
    note = f"Only the {MAX_TASKS} busiest of {len(ranked):,} task types are assigned."
    return ranked[:MAX_TASKS], [note] if len(ranked) > MAX_TASKS else []


def reprice(config: Config, assignments: Assignments, traffic: pd.DataFrame | None) -> pd.DataFrame:
    """Sum the costs by task. Both cover the same requests: those for which both are known."""
    destinations, rows = Destinations(config), []
    destinations.pick = lambda _: 0
    assigned = {label_key(task): models for task, models in assignments.items()}
    adjusts = automatic_settings(config).adjust_for_difficulty
    known = pd.DataFrame() if traffic is None else traffic.astype(object)
    for row in known.where(known.notna(), None).to_dict("records"):
        if (models := assigned.get(row["task"])) is None:
            continue
        tier = tier_of(row["difficulty"] or "") if adjusts else None
        targets = destinations.named(models.get(tier or "") or models["model"])
        usage, before = Usage.from_totals(*(row[name] for name in _USAGE)), row["cost_usd"]
        if before is None:
            prices = config.catalog.get((row["served_provider"], row["served_model"]))
            before = cost_of(usage, prices)
        after = cost_of(usage, targets[0].catalog_row) if targets else None
        is_priced = before is not None and after is not None
        rows.append((row["task"], 1, *((1, before, after) if is_priced else (0, None, None))))
    frame = pd.DataFrame(
        rows, columns=["task", "requests", "repriced", "cost_usd", "policy_cost_usd"]
    )
    return frame.set_index("task").astype(float).groupby("task").sum(min_count=1)
