"""Finds items by the id that tables show, which is unique only within its source."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from routelab.core.hashing import text_hash
from routelab.store.bulk import rows_among
from routelab.store.schema import erased_items, items, labels, requests, texts, verdicts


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


def ids_of_texts(connection: Connection, bodies: Iterable[str]) -> dict[str, set[str]]:
    """Return the ids of the items with each of these texts that is stored."""
    by_hash = {text_hash(body): body for body in bodies}
    query = select(texts.c.hash, items.c.external_id).join(items, items.c.text_id == texts.c.id)
    found = defaultdict(set)
    for digest, name in rows_among(connection, query, texts.c.hash, by_hash):
        found[by_hash[digest]].add(name)
    return dict(found)


def remove_empty_items(connection: Connection, among: range) -> list[str]:
    """Delete those of these new items about which nothing is stored, and return their ids."""
    is_empty = [items.c.id >= among.start, items.c.id < among.stop, items.c.text_id.is_(None)]
    for table in (labels, verdicts, requests, erased_items):
        is_empty.append(~select(table.c.item_id).where(table.c.item_id == items.c.id).exists())
    names = list(connection.scalars(select(items.c.external_id).where(*is_empty)))
    if names:
        connection.execute(items.delete().where(*is_empty))
    return names


def was_labelled_by(connection: Connection, item_id: int, source: str | None) -> bool:
    query = select(labels.c.id).filter_by(item_id=item_id, source=source)
    return connection.scalar(query.limit(1)) is not None
