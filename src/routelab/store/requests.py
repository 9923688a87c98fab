"""What gateways recorded about requests, besides their texts and verdicts."""

from collections.abc import Mapping
from dataclasses import fields
from operator import attrgetter

from sqlalchemy import Connection, select

from routelab.core.record import Served
from routelab.store.bulk import insert_rows, rows_among
from routelab.store.names import Names
from routelab.store.schema import requests

_PLAIN = [field.name for field in fields(Served) if field.name != "conversation"]


def save_served(
    connection: Connection, names: Names, offered: Mapping[int, Served], first_new_item: int
) -> set[int]:
    """An item keeps the first record of how it was served. Returns the items that had none."""
    key = requests.c.item_id
    older = (id_ for id_ in offered if id_ < first_new_item)
    unknown = offered.keys() - {id_ for (id_,) in rows_among(connection, select(key), key, older)}
    new = [(id_, offered[id_]) for id_ in sorted(unknown)]
    conversations = names.texts([served.conversation for _, served in new])
    plain = attrgetter(*_PLAIN)
    rows = (
        (id_, conversation or None, *plain(served))
        for (id_, served), conversation in zip(new, conversations, strict=True)
    )
    insert_rows(connection, requests, ("item_id", "conversation_id", *_PLAIN), rows)
    return unknown
