"""Reads for analysis: numbers in columns, never text."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sqlalchemy import Connection, Select, Table, func, select

from routelab.core.errors import DataError, suggest
from routelab.core.verdict import DEFAULT_AXIS, label_key
from routelab.store import schema
from routelab.store.bulk import fetch, fetch_among
from routelab.store.labels import HISTORY, current
from routelab.store.schema import items, labels, verdicts

Query = Select[*tuple[Any, ...]]


@dataclass(frozen=True)
class Window:
    """Items seen from `since` up to, but not at, `until`."""

    since: int | None = None
    until: int | None = None

    def __bool__(self) -> bool:
        return self.since is not None or self.until is not None

    def narrow_items(self, query: Query) -> Query:
        if self.since is not None:
            query = query.where(items.c.seen_at >= self.since)
        if self.until is not None:
            query = query.where(items.c.seen_at < self.until)
        return query

    def narrow(self, query: Query, table: Table) -> Query:
        """Narrow a query on verdicts or labels, at a cost that follows the window's size."""
        if not self:
            return query
        return query.where(table.c.item_id.in_(self.narrow_items(select(items.c.id))))


@dataclass(frozen=True)
class Axis:
    id: int
    name: str


def list_axes(connection: Connection) -> list[Axis]:
    rows = connection.execute(select(*schema.axes.c["id", "name"]).order_by(schema.axes.c.id))
    return [Axis(*row) for row in rows]


def default_axis(connection: Connection) -> str:
    names = [axis.name for axis in list_axes(connection)]
    if len(names) == 1:
        return names[0]
    if not names or DEFAULT_AXIS in names:
        return DEFAULT_AXIS
    raise DataError(
        f"The store has several axes: {', '.join(sorted(names))}. Name one with --axis."
    )


def find_axis(connection: Connection, name: str | None) -> Axis:
    """The named axis or the default one. In a store that has none yet, its id is 0."""
    wanted = default_axis(connection) if name is None else label_key(name)
    axes = {axis.name: axis for axis in list_axes(connection)}
    if wanted not in axes and axes:
        raise DataError(f'The store has no axis "{name}". {suggest(wanted, axes, "axes")}')
    return axes.get(wanted, Axis(0, wanted))


def label_names(connection: Connection, axis: Axis | None = None) -> dict[int, str]:
    query = select(*schema.label_names.c["id", "name"]).order_by(schema.label_names.c.id)
    if axis is not None:
        query = query.where(schema.label_names.c.axis_id == axis.id)
    return {id_: name for id_, name in connection.execute(query)}  # noqa: C416


def model_versions(connection: Connection) -> dict[int, str]:
    return {id_: name for id_, name in connection.execute(select(schema.model_versions))}  # noqa: C416


def classifiers(connection: Connection) -> pd.DataFrame:
    """Every version of every classifier, by id. Unknown types and versions are empty."""
    table = schema.classifiers
    query = select(*table.c["id", "name", "type", "version"]).order_by(table.c.id)
    return fetch(connection, query).set_index("id")


def pick_classifiers(known: pd.DataFrame, wanted: str) -> list[int]:
    """The ids that `NAME` or `NAME@VERSION` stands for. A version's start is enough."""
    picked = known[known["name"] == wanted]
    if picked.empty:
        name, _, version = wanted.rpartition("@")
        versions = known[known["name"] == name]
        picked = versions[[held.startswith(version) for held in versions["version"]]]
        if len(versions) and len(picked) != 1:
            hint = suggest(version, filter(None, versions["version"]), "versions")
            raise DataError(f'"{wanted}" does not name one version of {name}. {hint}')
    if picked.empty:
        hint = suggest(wanted, set(known["name"]), "classifiers")
        raise DataError(f'There are no verdicts of a classifier "{wanted}". {hint}')
    return picked.index.tolist()


def definitions(connection: Connection) -> list[tuple[str, dict[str, Any]]]:
    """What configs said about each classifier that was run, by name, oldest first."""
    table = schema.classifiers
    query = select(table.c.name, table.c.definition).where(table.c.definition.is_not(None))
    return [(name, json.loads(it)) for name, it in connection.execute(query.order_by(table.c.id))]


def verdict_numbers(
    connection: Connection, axis: Axis, window: Window, columns: Sequence[str]
) -> pd.DataFrame:
    """The verdicts on an axis, oldest first, so that of two on one item the later comes last."""
    base = ["id", "item_id", "classifier_id", "outcome", "value_id", "in_sample", "judged_at"]
    query = select(*verdicts.c[*base, *columns]).where(verdicts.c.axis_id == axis.id)
    frame = fetch(connection, window.narrow(query, verdicts))
    order = np.lexsort((frame["id"], frame["judged_at"].fillna(0)))
    return frame.take(order).drop(columns="judged_at").reset_index(drop=True)


def current_labels(connection: Connection, axis: Axis, window: Window) -> pd.DataFrame:
    query = HISTORY.where(labels.c.axis_id == axis.id)
    return current(fetch(connection, window.narrow(query, labels)))


def item_numbers(connection: Connection, window: Window) -> pd.DataFrame:
    query = select(*items.c["id", "text_id", "length", "timestamp", "session"])
    return fetch(connection, window.narrow_items(query)).set_index("id").sort_index()


def item_texts(connection: Connection, item_ids: Sequence[int]) -> pd.DataFrame:
    """The public id and the text of the given items, by item."""
    query = select(items.c.id, items.c.external_id, schema.texts.c.body.label("text")).outerjoin(
        schema.texts, schema.texts.c.id == items.c.text_id
    )
    return fetch_among(connection, query, items.c.id, item_ids).set_index("id")


def count_rows(connection: Connection, table: Table) -> int:
    return connection.scalar(select(func.count()).select_from(table)) or 0
