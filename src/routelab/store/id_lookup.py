"""Finds items by the id that tables show, which is unique only within its source."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, func, select

from routelab.core.hashing import text_hash
from routelab.core.record import Record
from routelab.core.verdict import STRONG_CORRECT, WEAK_CORRECT
from routelab.store.bulk import rows_among
from routelab.store.erased import FINGERPRINT_BYTES
from routelab.store.schema import (
    axes,
    draws,
    erased_items,
    items,
    labels,
    requests,
    texts,
    verdicts,
)


class KnownItem(NamedTuple):
    item_id: int
    id_source: str
    text: str | None
    cut: bool
    length: int | None
    is_logged: bool
    """It came from a log of requests, whose ids no other file has by chance."""


class UnnamedItem(NamedTuple):
    """An item that was stored from a row with no id, and so has one made from its text."""

    item_id: int
    session: str | None
    timestamp: int | None
    system_hash: bytes | None
    is_drawn: bool
    """It was drawn for labelling, so a sheet may refer to it by its present id."""

    def could_be(self, record: Record) -> bool:
        system_hash = text_hash(record.system) if record.system else None
        pairs = (
            (self.session, record.session),
            (self.timestamp, record.timestamp),
            (self.system_hash, system_hash),
        )
        return all(None in pair or pair[0] == pair[1] for pair in pairs)


_MAY_BE_UNNAMED = (
    items.c.id_source == "",
    items.c.external_id.like("_" * 2 * FINGERPRINT_BYTES + "-%"),
)


def last_unnamed_item(connection: Connection) -> int:
    """Return an item id that no unnamed item exceeds, or 0 if there are none."""
    return connection.scalar(select(func.max(items.c.id)).where(*_MAY_BE_UNNAMED)) or 0


def unnamed_items(
    connection: Connection, bodies: Iterable[str], last_item: int
) -> dict[str, list[UnnamedItem]]:
    """Find them by text, oldest first. An outcome table relies on its ids, so its items are left out."""
    by_hash = {text_hash(body): body for body in bodies}
    systems = texts.alias()
    outcome_axes = select(axes.c.id).where(axes.c.name.in_([WEAK_CORRECT, STRONG_CORRECT]))
    outcomes = select(labels.c.id).where(
        labels.c.item_id == items.c.id, labels.c.axis_id.in_(outcome_axes)
    )
    query = (
        select(
            texts.c.hash,
            *items.c["external_id", "id", "session", "timestamp"],
            systems.c.hash,
            select(draws.c.id).where(draws.c.item_id == items.c.id).exists(),
            items.c.id_source,
        )
        .join_from(texts, items, items.c.text_id == texts.c.id)
        .outerjoin(systems, systems.c.id == items.c.system_id)
        .where(~outcomes.exists())
    )
    found = defaultdict(list)
    for digest, name, *item, source in rows_among(connection, query, texts.c.hash, by_hash):
        is_unnamed = not source and name.rpartition("-")[0] == digest[:FINGERPRINT_BYTES].hex()
        if is_unnamed and item[0] <= last_item:
            found[by_hash[digest]].append(UnnamedItem(*item))
    return {body: sorted(alike) for body, alike in found.items()}


def rename_items(connection: Connection, names: dict[str, int]) -> None:
    if names:
        connection.execute(
            items.update().where(items.c.id == bindparam("item")),
            [{"item": item, "external_id": name} for name, item in names.items()],
        )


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


def textless_ids(connection: Connection, first_item: int) -> list[str]:
    """Return the ids with no source, from this item on, for which no text was ever given."""
    is_erased = select(erased_items.c.item_id).where(erased_items.c.item_id == items.c.id).exists()
    query = select(items.c.external_id).where(
        items.c.id >= first_item, items.c.id_source == "", items.c.text_id.is_(None), ~is_erased
    )
    return list(connection.scalars(query))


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
