"""Deleting prompt text. Items, verdicts and labels stay, so every figure still stands."""

import sqlite3
from collections.abc import Sequence
from contextlib import closing

from sqlalchemy import ColumnElement, Connection, or_, select, union

from routelab.core.errors import StoreError
from routelab.store.bulk import batches
from routelab.store.database import BUSY_SECONDS, Store
from routelab.store.queries import Query, Window
from routelab.store.schema import WAITING, calls, draws, items, labels, requests, texts, verdicts

_AT_ONCE = 10_000
_HOLDERS = (items.c.text_id, items.c.system_id, requests.c.conversation_id)


def erase_text(
    connection: Connection,
    window: Window,
    session: str | None = None,
    id_source: str | None = None,
    spare_labelled: bool = False,
) -> int:
    """Returns the number of items that lost their text. A text that other items have stays for them."""
    conditions: list[ColumnElement[bool]] = [or_(*(it.is_not(None) for it in _HOLDERS))]
    if session is not None:
        conditions.append(items.c.session == session)
    if id_source is not None:
        conditions.append(items.c.id_source == id_source)
    if spare_labelled:
        conditions.append(~select(labels.c.id).where(labels.c.item_id == items.c.id).exists())
        conditions.append(
            ~select(draws.c.id)
            .where(draws.c.item_id == items.c.id, draws.c.state == WAITING)
            .exists()
        )
    query = select(items.c.id, *_HOLDERS).select_from(items)
    found = connection.execute(
        window.narrow_items(query.outerjoin(requests).where(*conditions))
    ).all()
    if not found:
        return 0
    if connection.dialect.name == "sqlite":
        # Else it stays in the file's free pages.
        connection.exec_driver_sql("PRAGMA secure_delete = ON")
    for ids in batches((row[0] for row in found), _AT_ONCE):
        connection.execute(
            items.update()
            .where(items.c.id.in_(ids))
            .values(text_id=None, system_id=None, cut=False)
        )
        _clear_quotes(connection, ids)
    _drop_unused(connection, {id_ for row in found for id_ in row[1:] if id_ is not None})
    return len(found)


def erase_textless(connection: Connection, window: Window, session: str | None) -> None:
    """An item that came without its text may still have a verdict that quotes it."""
    query = select(items.c.id) if session is None else select(items.c.id).filter_by(session=session)
    _clear_quotes(connection, window.narrow_items(query))


def compact(store: Store, busy_seconds: float = BUSY_SECONDS) -> None:
    """Rewrite an SQLite file and empty its log. Moving a row leaves a copy that no delete finds."""
    if store.path is None:
        return
    try:
        with closing(sqlite3.connect(store.path, busy_seconds, isolation_level=None)) as file:
            file.execute("VACUUM")
            if file.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                raise sqlite3.OperationalError("another program is reading it")
    except sqlite3.Error as error:
        raise StoreError(f"Traces may remain in {store.name}: {error}.") from None


def _clear_quotes(connection: Connection, ids: Sequence[int] | Query) -> None:
    """An error or a judge's reasoning may quote the prompt."""
    served = requests.update().where(requests.c.item_id.in_(ids))
    connection.execute(served.values(conversation_id=None, details=None))
    judged = verdicts.update().where(verdicts.c.item_id.in_(ids), verdicts.c.rationale.is_not(None))
    connection.execute(judged.values(rationale=None))


def _drop_unused(connection: Connection, candidates: set[int]) -> None:
    # One pass over each column, since they have no index that a pass for each text could use.
    low, high = min(candidates), max(candidates)
    unused = candidates.difference(
        connection.scalars(union(*(select(it).where(it.between(low, high)) for it in _HOLDERS)))
    )
    replies = connection.execute(
        select(calls.c.id, calls.c.text_id).where(calls.c.text_id.between(low, high))
    )
    for ids in batches([id_ for id_, text_id in replies if text_id in unused], _AT_ONCE):
        connection.execute(calls.delete().where(calls.c.id.in_(ids)))
    for ids in batches(sorted(unused), _AT_ONCE):
        connection.execute(texts.delete().where(texts.c.id.in_(ids)))
