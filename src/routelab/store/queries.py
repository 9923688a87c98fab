"""The queries that the readers of a store share. Large ones return columns of numbers."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sqlalchemy import BigInteger, Connection, Select, Table, case, cast, select

from routelab.core.errors import DataError, suggest
from routelab.core.interface import option
from routelab.core.verdict import DEFAULT_AXIS, MERGED, label_key
from routelab.store import schema
from routelab.store.bulk import fetch, fetch_among
from routelab.store.column_reads import fetch_columns, fetch_joined
from routelab.store.encoding import Distributions, unpack_many
from routelab.store.labels import HISTORY, current
from routelab.store.names import current_names
from routelab.store.schema import items, labels, requests, texts, verdicts

Query = Select[*tuple[Any, ...]]

OLDEST_FIRST = (verdicts.c.judged_at.nulls_first(), verdicts.c.id)
"""The order of verdicts. Of a classifier's verdicts on one item and axis, the last one counts."""

_system, _turns = texts.alias(), texts.alias()
REQUESTS: Query = (
    select(
        items.c.id, items.c.text_id, texts.c.body, _system.c.body, requests.c.facts, _turns.c.body
    )
    .select_from(items)
    .outerjoin(texts, texts.c.id == items.c.text_id)
    .outerjoin(_system, _system.c.id == items.c.system_id)
    .outerjoin(requests, requests.c.item_id == items.c.id)
    .outerjoin(_turns, _turns.c.id == requests.c.conversation_id)
)
"""Each item's id and text id, then the arguments of `Request.from_stored`."""

_DISTRIBUTIONS_AT_ONCE = 5_000


@dataclass(frozen=True)
class Window:
    """Items seen from `since` up to, but not at, `until`."""

    since: int | None = None
    until: int | None = None

    def __bool__(self) -> bool:
        return self.since is not None or self.until is not None

    def holds(self, seen_at: NDArray[Any]) -> NDArray[np.bool_]:
        since = -np.inf if self.since is None else self.since
        return (seen_at >= since) & (seen_at < (np.inf if self.until is None else self.until))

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


def axis_names(connection: Connection) -> dict[int, str]:
    return {axis.id: axis.name for axis in list_axes(connection)}


def default_axis(connection: Connection) -> str:
    names = [axis.name for axis in list_axes(connection)]
    if len(names) == 1:
        return names[0]
    if not names or DEFAULT_AXIS in names:
        return DEFAULT_AXIS
    known = ", ".join(sorted(names))
    raise DataError(f"The store has several axes: {known}. Name one with {option('axis')}.")


def axes_worth_reporting(connection: Connection, window: Window | None = None) -> list[str]:
    """The axes with a label or a classifier's own verdict, the default axis first."""
    own = select(schema.classifiers.c.id).where(schema.classifiers.c.type != MERGED)
    judged = select(verdicts.c.id).where(verdicts.c.classifier_id.in_(own))

    def has(query: Query, table: Table, axis: Axis) -> bool:
        query = (window or Window()).narrow(query.where(table.c.axis_id == axis.id), table)
        return connection.scalar(query.limit(1)) is not None

    names = [
        axis.name
        for axis in list_axes(connection)
        if has(judged, verdicts, axis) or has(select(labels.c.id), labels, axis)
    ]
    return sorted(names, key=lambda name: name != DEFAULT_AXIS)


def axes_judged_by(connection: Connection, classifier: str, window: Window) -> list[str]:
    named = select(schema.classifiers.c.id).where(schema.classifiers.c.name == classifier)
    query = select(verdicts.c.axis_id).where(verdicts.c.classifier_id.in_(named)).distinct()
    judged = set(connection.scalars(window.narrow(query, verdicts)))
    return [axis.name for axis in list_axes(connection) if axis.id in judged]


def find_axis(connection: Connection, name: str | None) -> Axis:
    """The named axis or the default one. In a store that has none yet, its id is 0."""
    wanted = default_axis(connection) if name is None else label_key(name)
    axes = {axis.name: axis for axis in list_axes(connection)}
    if wanted not in axes and axes:
        raise DataError(f'The store has no axis "{name}". {suggest(wanted, axes, "axes")}')
    return axes.get(wanted, Axis(0, wanted))


def label_names(connection: Connection, axis: Axis | None = None) -> dict[int, str]:
    """The name that each id has today. Labels that were merged share one."""
    return current_names(connection, None if axis is None else axis.id)


def names_as_given(connection: Connection) -> dict[int, str]:
    """The name that each label had when it was stored, which is what a router's rules saw."""
    table = schema.label_names
    return {id_: name for id_, name in connection.execute(select(table.c.id, table.c.name))}  # noqa: C416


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
    return [
        (name, json.loads(definition))
        for name, definition in connection.execute(query.order_by(table.c.id))
    ]


def rubric_of(connection: Connection, axis: str, preferred: str | None = None) -> dict[str, Any]:
    """The latest rubric on an axis, from the `preferred` classifier if it has one."""
    given = [
        (name, definition["rubrics"][axis])
        for name, definition in definitions(connection)
        if axis in definition.get("rubrics", {})
    ]
    return max(reversed(given), key=lambda named: named[0] == preferred, default=("", {}))[1]


def renamings(connection: Connection, axis: Axis) -> dict[str, str]:
    """Today's name for the key of each label that was ever stored."""
    table, names = schema.label_names, label_names(connection, axis)
    rows = connection.execute(select(table.c.id, table.c.key).where(table.c.axis_id == axis.id))
    return {key: names[id_] for id_, key in rows}


def verdict_numbers(
    connection: Connection, axis: Axis, window: Window, columns: Sequence[str]
) -> pd.DataFrame:
    """The verdicts on an axis, in the order of `OLDEST_FIRST`."""
    flags = {
        "in_sample": verdicts.c.in_sample,
        "sampled": verdicts.c.sampled,
        "has_probabilities": verdicts.c.probabilities.is_not(None),
    }
    # Each value that leaves the database takes time, so five small ones are packed into one number.
    packed = cast(verdicts.c.classifier_id, BigInteger) * 32 + verdicts.c.outcome * 8
    for bit, flag in enumerate(flags.values()):
        packed += case((flag, 1 << bit), else_=0)
    query = select(
        *verdicts.c["id", "item_id", "value_id", "judged_at", *columns], packed.label("packed")
    )
    query = window.narrow(query.where(verdicts.c.axis_id == axis.id), verdicts)
    frame = fetch_columns(connection, query)
    small = frame.pop("packed").to_numpy(np.int64)
    frame["classifier_id"], frame["outcome"] = small >> 5, (small >> 3) & 3
    for bit, name in enumerate(flags):
        frame[name] = small & (1 << bit) != 0
    # Sorted here, so that the database can return rows in whatever order is quickest.
    judged_at = frame.pop("judged_at").fillna(-np.inf)
    if judged_at.is_monotonic_increasing and frame["id"].is_monotonic_increasing:
        return frame
    order = np.lexsort((frame["id"], judged_at))
    return pd.DataFrame(
        {name: frame.pop(name).to_numpy()[order] for name in frame.columns.tolist()}, copy=False
    )


def runs_of(connection: Connection, verdict_ids: NDArray[Any]) -> NDArray[np.int64]:
    """The run that made each verdict, or 0."""
    found = fetch_among(connection, select(*verdicts.c["id", "run_id"]), verdicts.c.id, verdict_ids)
    return found.set_index("id")["run_id"].loc[verdict_ids].to_numpy(np.int64)


def run_windows(connection: Connection, run_ids: NDArray[Any]) -> dict[int, Window]:
    runs = schema.runs
    found = fetch_among(connection, select(runs.c.id, runs.c.details), runs.c.id, run_ids)
    return {
        int(id_): Window(**json.loads(details).get("options", {}).get("window", {}))
        for id_, details in found.to_numpy()
    }


def current_labels(connection: Connection, axis: Axis, window: Window) -> pd.DataFrame:
    return current(connection, label_history(connection, axis, window))


def picked_by_eye(connection: Connection, axis: Axis) -> "pd.Series[int]":
    query = select(labels.c.item_id).where(labels.c.axis_id == axis.id, labels.c.picked_by_eye)
    return fetch(connection, query)["item_id"]


def label_history(connection: Connection, axis: Axis, window: Window) -> pd.DataFrame:
    return fetch_columns(
        connection, window.narrow(HISTORY.where(labels.c.axis_id == axis.id), labels)
    )


def item_numbers(connection: Connection, window: Window) -> pd.DataFrame:
    """The items in a window, by id, with a number for each session and 0 for none."""
    query = select(*items.c["id", "text_id", "cut", "length", "timestamp", "seen_at"])
    frame = fetch_columns(connection, window.narrow_items(query.add_columns(items.c.session)))
    return frame.assign(session=pd.factorize(frame["session"])[0] + 1).set_index("id").sort_index()


def distributions(
    connection: Connection, verdict_ids: NDArray[Any]
) -> Iterator[tuple[NDArray[np.intp], Distributions]]:
    """In batches: the positions in `verdict_ids` that have probabilities, and those probabilities."""
    order = np.argsort(verdict_ids, kind="stable")
    for start in range(0, len(order), _DISTRIBUTIONS_AT_ONCE):
        places = order[start : start + _DISTRIBUTIONS_AT_ONCE]
        ids = verdict_ids[places]
        found, sizes, joined = fetch_joined(
            connection, verdicts.c.id, verdicts.c.probabilities, ids
        )
        if len(found):
            pairs = unpack_many([joined])
            rows = np.repeat(np.arange(len(found)), sizes * len(pairs.row) // len(joined))
            yield places[np.searchsorted(ids, found)], replace(pairs, row=rows)


def item_texts(connection: Connection, item_ids: Iterable[int], texts: bool = True) -> pd.DataFrame:
    """The public id and the text of the given items, by item."""
    query: Query = select(items.c.id, items.c.external_id)
    if texts:
        query = query.add_columns(schema.texts.c.body.label("text"))
        query = query.outerjoin(schema.texts, schema.texts.c.id == items.c.text_id)
    return fetch_among(connection, query, items.c.id, item_ids).set_index("id")


def text_bodies(connection: Connection, text_ids: Iterable[int]) -> dict[int, str]:
    found = fetch_among(connection, select(texts.c.id, texts.c.body), texts.c.id, text_ids)
    return dict(zip(found["id"].tolist(), found["body"], strict=True))
