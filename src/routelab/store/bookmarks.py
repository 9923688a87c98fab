"""Small named JSON documents: how far an import got, accepted incidents, and the like."""

import json
from typing import Any

from sqlalchemy import Connection, select

from routelab.store.schema import bookmarks

ARBITER_IMPORTS = "arbiter imports"
"""Holds, by id source, how far each of Arbiter's stores was imported."""
ACCEPTED_INCIDENTS = "accepted incidents"
NIGHTLY_SUMS = "nightly sums"
"""The start of the names under which `watch` caches each night's sums."""


def read_bookmark(connection: Connection, name: str) -> Any:
    found = connection.scalar(select(bookmarks.c.value).where(bookmarks.c.name == name))
    return None if found is None else json.loads(found)


def write_bookmark(connection: Connection, name: str, value: Any) -> None:
    connection.execute(bookmarks.delete().where(bookmarks.c.name == name))
    connection.execute(bookmarks.insert().values(name=name, value=json.dumps(value)))


def drop_nightly_sums(connection: Connection) -> None:
    """Call this on changing or deleting a stored verdict. New rows are noticed without it."""
    connection.execute(bookmarks.delete().where(bookmarks.c.name.startswith(NIGHTLY_SUMS)))
