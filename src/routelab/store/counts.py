"""Counts of what the store holds, made in SQL so that they are quick at any size."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from sqlalchemy import Connection, func, select

from routelab.store import queries
from routelab.store.bulk import fetch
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
    later = labels.alias()
    superseded = select(later.c.id).where(
        later.c.item_id == labels.c.item_id,
        later.c.axis_id == labels.c.axis_id,
        (later.c.labelled_at > labels.c.labelled_at)
        | ((later.c.labelled_at == labels.c.labelled_at) & (later.c.id > labels.c.id)),
    )
    keys = labels.c["axis_id", "source"]
    query = select(*keys, func.count(labels.c.value_id).label("labels")).where(~superseded.exists())
    rows = fetch(connection, window.narrow(query.group_by(*keys), labels))
    named = rows.assign(axis=rows["axis_id"].map(queries.axis_names(connection)))
    counted = named.loc[rows["labels"] > 0, ["axis", "source", "labels"]].astype({"labels": int})
    return counted.sort_values(["axis", "source"], ignore_index=True)
