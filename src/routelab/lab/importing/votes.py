"""Files that name their labellers: which rows are about one request, and where people differ."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
from sqlalchemy import Connection

from routelab.core.record import Record
from routelab.store import queries
from routelab.store.id_lookup import items_with_ids
from routelab.store.labels import history_of, meanings, standing, votes, votes_in_words

_MOST_SHOWN = 1000


def under_one_id(connection: Connection, records: Iterable[Record]) -> Iterator[Record]:
    """Make one request of those that differ only in their id and in who labelled them.

    Some tools number each labeller's copy of a task. An id that is stored keeps its own request.
    """
    records = list(records)
    labelled_by: dict[tuple[Any, ...], dict[str, set[str]]] = defaultdict(dict)
    for record in records:
        if record.id and record.text and record.labeller and record.verdict is None:
            labelled_by[_content(record)].setdefault(record.id, set()).add(record.labeller)
    repeated = {content: ids for content, ids in labelled_by.items() if len(ids) > 1}
    stored = items_with_ids(
        connection,
        (id_ for ids in repeated.values() for id_ in ids),
        list({record.id_source for record in records}),
    )
    joined = {}
    for content, ids in repeated.items():
        requests: dict[str, set[str]] = {}
        for id_ in sorted(ids, key=lambda id_: id_ not in stored):
            # A copy joins the first request that none of its labellers has labelled yet.
            joinable = (first for first, who in requests.items() if who.isdisjoint(ids[id_]))
            first = id_ if id_ in stored else next(joinable, id_)
            joined[content, id_] = first
            requests.setdefault(first, set()).update(ids[id_])
    for record in records:
        first_id = joined.get((_content(record), record.id or ""), record.id)
        yield record if first_id == record.id else replace(record, id=first_id)


def _content(record: Record) -> tuple[Any, ...]:
    return record.id_source, record.text, record.system, record.session, record.timestamp


@dataclass(frozen=True)
class Disagreements:
    count: int
    ties: int
    table: pd.DataFrame
    """The first thousand."""


def find_disagreements(connection: Connection, voted: pd.DataFrame) -> Disagreements:
    """Find the items on which the votes now differ. `voted` has `item_id` and `axis_id`."""
    count, ties, rows = 0, 0, list[dict[str, str]]()
    for axis_id in voted["axis_id"].unique().tolist():
        history = history_of(connection, axis_id, voted["item_id"][voted["axis_id"] == axis_id])
        cast = votes(history)
        opinions = meanings(connection, cast["value_id"]).groupby(cast["item_id"]).nunique()
        outcomes = (
            standing(connection, history).set_index("item_id").loc[opinions.index[opinions > 1]]
        )
        count, ties = count + len(outcomes), ties + int(outcomes["tied"].sum())
        shown = outcomes["value_id"].head(_MOST_SHOWN - len(rows))
        ids = queries.item_texts(connection, shown.index, texts=False)["external_id"]
        said = votes_in_words(connection, axis_id, shown.index)
        names = queries.label_names(connection)
        rows += [
            {
                "request": ids[item],
                "labels": said[item],
                "label that counts": names.get(value, "none: a tie"),
            }
            for item, value in zip(shown.index, shown, strict=True)
        ]
    return Disagreements(count, ties, pd.DataFrame(rows))
