"""Deleting prompt text. Items, verdicts and labels stay, so every figure still stands."""

from sqlalchemy import ColumnElement, Connection, or_, select, union

from routelab.store.bulk import batches
from routelab.store.queries import Window
from routelab.store.schema import WAITING, calls, draws, items, labels, requests, texts, verdicts

_AT_ONCE = 10_000


def erase_text(
    connection: Connection,
    window: Window,
    session: str | None = None,
    id_source: str | None = None,
    spare_labelled: bool = False,
) -> int:
    """Returns the number of items that lost their text. A text that other items have stays for them."""
    conditions: list[ColumnElement[bool]] = [
        or_(items.c.text_id.is_not(None), items.c.system_id.is_not(None))
    ]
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
    query = select(items.c.id, items.c.text_id, items.c.system_id, requests.c.conversation_id)
    found = connection.execute(
        window.narrow_items(query.outerjoin(requests).where(*conditions))
    ).all()
    if not found:
        return 0
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql(
            "PRAGMA secure_delete = ON"
        )  # Else it stays in the file's free pages.
    for ids in batches((row[0] for row in found), _AT_ONCE):
        connection.execute(
            items.update()
            .where(items.c.id.in_(ids))
            .values(text_id=None, system_id=None, cut=False)
        )
        # An error or a judge's reasoning may quote the prompt.
        connection.execute(
            requests.update()
            .where(requests.c.item_id.in_(ids))
            .values(conversation_id=None, details=None)
        )
        connection.execute(
            verdicts.update()
            .where(verdicts.c.item_id.in_(ids), verdicts.c.rationale.is_not(None))
            .values(rationale=None)
        )
    _drop_unused(connection, {id_ for row in found for id_ in row[1:] if id_ is not None})
    return len(found)


def _drop_unused(connection: Connection, candidates: set[int]) -> None:
    # One pass over each column, since they have no index that a pass for each text could use.
    low, high = min(candidates), max(candidates)
    holders = (items.c.text_id, items.c.system_id, requests.c.conversation_id)
    unused = candidates.difference(
        connection.scalars(union(*(select(it).where(it.between(low, high)) for it in holders)))
    )
    replies = connection.execute(
        select(calls.c.id, calls.c.text_id).where(calls.c.text_id.between(low, high))
    )
    for ids in batches([id_ for id_, text_id in replies if text_id in unused], _AT_ONCE):
        connection.execute(calls.delete().where(calls.c.id.in_(ids)))
    for ids in batches(sorted(unused), _AT_ONCE):
        connection.execute(texts.delete().where(texts.c.id.in_(ids)))
