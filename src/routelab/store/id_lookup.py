"""Finds items by the id that tables show, which is unique only within its source."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from routelab.store.bulk import rows_among
from routelab.store.schema import items, labels, requests, texts


class KnownItem(NamedTuple):
    item_id: int
    id_source: str
    text: str | None
    cut: bool
    length: int | None
    is_logged: bool
    """It came from a log of requests, whose ids no other file has by chance."""


def named_sources(connection: Connection) -> list[str]:
    """List the id sources but the unnamed one, with an index look-up for each and no scan."""
    found = [""]
    first = select(func.min(items.c.id_source))
    while (following := connection.scalar(first.where(items.c.id_source > found[-1]))) is not None:
        found.append(following)
    return found[1:]


def items_with_ids(
    connection: Connection, ids: Iterable[str], sources: Sequence[str]
) -> dict[str, list[KnownItem]]:
    query = (
        select(
            *items.c["external_id", "id", "id_source"],
            texts.c.body,
            *items.c["cut", "length"],
            requests.c.item_id.is_not(None),
        )
        .select_from(
            items.outerjoin(texts, texts.c.id == items.c.text_id).outerjoin(
                requests, requests.c.item_id == items.c.id
            )
        )
        .where(items.c.id_source.in_(sources))
    )
    found = defaultdict(list)
    for name, *item in rows_among(connection, query, items.c.external_id, ids):
        found[name].append(KnownItem(*item))
    return dict(found)


def was_labelled_by(connection: Connection, item_id: int, source: str | None) -> bool:
    query = select(labels.c.id).filter_by(item_id=item_id, source=source)
    return connection.scalar(query.limit(1)) is not None
