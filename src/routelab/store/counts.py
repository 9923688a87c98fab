"""Counts of what the store holds."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from sqlalchemy import Connection, func, select

from routelab.store import queries
from routelab.store.bulk import fetch
from routelab.store.column_reads import fetch_columns
from routelab.store.labels import HISTORY, current
from routelab.store.queries import Window
from routelab.store.schema import OUTCOMES, items, labels, texts, verdicts


def item_counts(connection: Connection, window: Window) -> dict[str, Any]:
    query = select(
        func.count().label("items"),
        func.count(items.c.text_id).label("with_text"),
        func.min(items.c.timestamp).label("first"),
        func.max(items.c.timestamp).label("last"),
    )
    return connection.execute(window.narrow_items(query)).one()._asdict()


def system_prompts(connection: Connection, window: Window) -> Iterator[tuple[str, int]]:
    """Each distinct system prompt with its number of requests, the commonest first."""
    used = (
        window.narrow_items(select(items.c.system_id, func.count().label("n")))
        .group_by(items.c.system_id)
        .subquery()
    )
    query = select(texts.c.body, used.c.n).join(used, used.c.system_id == texts.c.id)
    return iter(connection.execute(query.order_by(used.c.n.desc(), texts.c.id)))


def verdict_counts(connection: Connection, window: Window) -> pd.DataFrame:
    """A row for each classifier and axis, with a column for each outcome."""
    keys = verdicts.c["axis_id", "classifier_id", "outcome"]
    query = select(*keys, func.count().label("verdicts")).group_by(*keys)
    rows = fetch(connection, window.narrow(query, verdicts)).astype(int)
    known = queries.classifiers(connection)
    named = pd.DataFrame(
        {
            "axis": rows["axis_id"].map(queries.axis_names(connection)),
            "classifier": rows["classifier_id"].map(known["name"]),
            "type": rows["classifier_id"].map(known["type"]),
            "verdicts": rows["verdicts"],
        }
    )
    for code, outcome in enumerate(OUTCOMES):
        named[outcome.value] = rows["verdicts"].where(rows["outcome"] == code, 0)
    return named.groupby(["axis", "classifier", "type"], as_index=False).sum()


def label_counts(connection: Connection, window: Window) -> pd.DataFrame:
    history = fetch_columns(connection, window.narrow(HISTORY.add_columns(labels.c.source), labels))
    rows = (
        current(connection, history)
        .groupby(["axis_id", "source"])
        .size()
        .reset_index(name="labels")
    )
    named = rows.assign(axis=rows["axis_id"].map(queries.axis_names(connection)))
    return named[["axis", "source", "labels"]].sort_values(["axis", "source"], ignore_index=True)
