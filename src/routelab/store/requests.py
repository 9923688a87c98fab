"""What gateways recorded about requests, besides their texts and verdicts."""

from collections.abc import Sequence
from dataclasses import fields
from operator import attrgetter

from sqlalchemy import Connection, select

from routelab.core.record import Served
from routelab.store.bulk import fetch_among, insert_rows
from routelab.store.names import Names
from routelab.store.schema import requests

_PLAIN = [field.name for field in fields(Served) if field.name != "conversation"]


def save_served(
    connection: Connection, names: Names, item_ids: Sequence[int], given: Sequence[Served | None]
) -> None:
    """An item keeps the first record of how it was served."""
    offered = {id_: it for id_, it in zip(item_ids[::-1], given[::-1], strict=True) if it}
    if not offered:
        return
    key = requests.c.item_id
    for id_ in fetch_among(connection, select(key), key, offered)["item_id"].tolist():
        del offered[id_]
    new = sorted(offered.items())
    conversations = names.texts([it.conversation for _, it in new])
    plain = attrgetter(*_PLAIN)
    rows = (
        (id_, conversation or None, *plain(it))
        for (id_, it), conversation in zip(new, conversations, strict=True)
    )
    insert_rows(connection, requests, ("item_id", "conversation_id", *_PLAIN), rows)
