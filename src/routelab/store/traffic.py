"""Stored requests in the order in which they came, with their verdicts, labels and routes."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, select

from routelab.core.request import Request
from routelab.core.verdict import Verdict
from routelab.store import queries
from routelab.store.bulk import batches, fetch, fetch_among
from routelab.store.encoding import unpack
from routelab.store.labels import HISTORY, current
from routelab.store.queries import Window
from routelab.store.schema import OUTCOMES, items, labels, requests, texts, verdicts

_ITEMS_AT_ONCE = 2000


class Recorded(NamedTuple):
    """What a gateway did with a request. All is None for an item that came from a plain table."""

    status: int | None
    decided_by: str | None
    provider: str | None
    model: str | None
    served_provider: str | None
    served_model: str | None
    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    latency_ms: float | None
    details: str | None


@dataclass(slots=True)
class Passage:
    id: int
    text_id: int
    request: Request
    has_text: bool
    """It has its whole text, so a classifier can be run on it."""
    session: str | None
    at: float
    recorded: Recorded
    verdicts: dict[str, dict[str, Verdict]]
    """The latest, by the key that its classifier was asked for under, and by axis."""
    labels: dict[str, str]


def items_in_time_order(connection: Connection, window: Window) -> list[int]:
    query = window.narrow_items(select(items.c.id)).order_by(items.c.seen_at, items.c.id)
    return fetch(connection, query)["id"].tolist()


def passages(
    connection: Connection, item_ids: Sequence[int], wanted: Mapping[int, str]
) -> Iterator[Passage]:
    """`wanted` gives a key to each stored classifier whose verdicts are needed."""
    system, turns = texts.alias(), texts.alias()
    query = (
        select(
            *items.c["id", "text_id", "cut", "session", "seen_at"],
            texts.c.body,
            system.c.body,
            requests.c.facts,
            turns.c.body,
        )
        .add_columns(*requests.c[*Recorded._fields])
        .select_from(items)
        .outerjoin(texts, texts.c.id == items.c.text_id)
        .outerjoin(system, system.c.id == items.c.system_id)
        .outerjoin(requests, requests.c.item_id == items.c.id)
        .outerjoin(turns, turns.c.id == requests.c.conversation_id)
        .where(items.c.id.in_(bindparam("ids", expanding=True)))
    )
    reader = _Reader(connection, wanted)
    for batch in batches(item_ids, _ITEMS_AT_ONCE):
        rows = {row[0]: tuple(row) for row in connection.execute(query, {"ids": batch})}
        said, labelled = reader.verdicts(batch), reader.labels(batch)
        for id_ in batch:
            _, text_id, cut, session, seen_at, text, *parts = rows[id_]
            request = Request.from_stored(text or "", *parts[:3])
            whole = text is not None and not cut
            yield Passage(
                id_,
                text_id or 0,
                request,
                whole,
                session,
                seen_at / 1e6,
                Recorded(*parts[3:]),
                said[id_],
                labelled[id_],
            )


class _Reader:
    def __init__(self, connection: Connection, wanted: Mapping[int, str]) -> None:
        self._connection, self._wanted = connection, wanted
        self._axes = {axis.id: axis.name for axis in queries.list_axes(connection)}
        self._names = queries.label_names(connection)
        self._models = queries.model_versions(connection)

    def verdicts(self, batch: list[int]) -> dict[int, dict[str, dict[str, Verdict]]]:
        said: dict[int, dict[str, dict[str, Verdict]]] = defaultdict(dict)
        columns = (
            "value_id",
            "confidence",
            "probabilities",
            "score",
            "model_version_id",
            "latency_ms",
            "cost_usd",
            "rationale",
            "in_sample",
        )
        query = select(*verdicts.c["item_id", "classifier_id", "axis_id", "outcome", *columns])
        query = query.where(verdicts.c.item_id.in_(batch)).order_by(
            verdicts.c.judged_at.nulls_first(), verdicts.c.id
        )
        rest: list[Any]
        for (
            item,
            classifier,
            axis_id,
            outcome,
            value,
            confidence,
            packed,
            score,
            model,
            *rest,
        ) in self._connection.execute(query):
            if (key := self._wanted.get(classifier)) is not None:
                axis = self._axes[axis_id]
                given = (
                    self._names.get(value),
                    confidence,
                    packed and unpack(packed, self._names),
                    score,
                    self._models.get(model),
                )
                said[item].setdefault(key, {})[axis] = Verdict(
                    axis, "", None, None, OUTCOMES[outcome], *given, *rest
                )
        return said

    def labels(self, batch: list[int]) -> dict[int, dict[str, str]]:
        labelled: dict[int, dict[str, str]] = defaultdict(dict)
        if len(history := fetch_among(self._connection, HISTORY, labels.c.item_id, batch)):
            for item, axis, value in (
                current(history)[["item_id", "axis_id", "value_id"]].to_numpy().tolist()
            ):
                labelled[item][self._axes[axis]] = self._names[value]
        return labelled
