"""Deleting prompt text. Items, verdicts and labels stay, so every figure still stands."""

import json
import re
import sqlite3
import string
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, case, func, or_, select, union

from routelab.core import times
from routelab.core.errors import DataError, StoreError
from routelab.core.record import MAX_NAME_CHARS
from routelab.learn.cache import clear_cache
from routelab.store.bulk import batches, rows_among
from routelab.store.choices import choices_of, fix_keys
from routelab.store.copies import Kind, copies_of
from routelab.store.database import BUSY_SECONDS, Store
from routelab.store.erased import (
    FINGERPRINT_BYTES,
    Tombstone,
    save_tombstones,
    sessions_of,
    tombstones_of,
    trimmed_fingerprint,
)
from routelab.store.queries import Window
from routelab.store.runs import without_rationales
from routelab.store.schema import (
    WAITING,
    calls,
    draws,
    erased_items,
    erased_sessions,
    items,
    labels,
    requests,
    texts,
    verdicts,
)
from routelab.store.text_groups import save_groups
from routelab.store.topics import forget_in_topics, load_topics, stored_axis

_BATCH_SIZE = 10_000
_TEXTS_GROUPED_ON_FORGETTING = 10_000
_TEXTS_GROUPED_ON_EXPIRY = 2000
"""Fewer, since a gateway's rows wait meanwhile. Labelled texts never expire."""
_TEXT_REFERENCES = (items.c.text_id, items.c.system_id, requests.c.conversation_id)
_NAMED_AFTER_TEXT = re.compile(rf"([0-9a-f]{{{2 * FINGERPRINT_BYTES}}})-\d+")


class Forgotten(NamedTuple):
    item_ids: list[int]
    """Every selected item, including those that already had no text."""
    lost_text: int


def forget_text(connection: Connection, window: Window, session: str | None) -> Forgotten:
    """Erase a session, a period, or a period of a session. Other items keep a text that they share."""
    now = times.now()
    cutoff = now if window.until is None else min(now, window.until)
    if session is None:
        item_ids = list(connection.scalars(window.narrow_items(select(items.c.id))))
    else:
        session = session[:MAX_NAME_CHARS]  # As a gateway stores it.
        item_ids = items_of_session(connection, window, session)
        period = {"session": session, "since": window.since, "cutoff": cutoff}
        connection.execute(erased_sessions.insert().values(period))
    save_groups(connection, item_ids, _TEXTS_GROUPED_ON_FORGETTING)
    lost_text = _erase(connection, item_ids, cutoff)
    _drop_unused_texts(connection, connection.scalar(select(func.max(texts.c.id))) or 0)
    return Forgotten(item_ids, lost_text)


def expire_text(connection: Connection, until: int, id_source: str) -> int:
    """Erase a source's items from before `until`, unless they are labelled or wait to be.

    Returns the number of items that lost their text.
    """
    query = (
        select(items.c.id, *_TEXT_REFERENCES)
        .outerjoin_from(items, requests)
        .where(
            or_(*(column.is_not(None) for column in _TEXT_REFERENCES)),
            items.c.id_source == id_source,
        )
        .where(~select(labels.c.id).where(labels.c.item_id == items.c.id).exists())
        .where(
            ~select(draws.c.id)
            .where(draws.c.item_id == items.c.id, draws.c.state == WAITING)
            .exists()
        )
    )
    if not (found := connection.execute(Window(until=until).narrow_items(query)).all()):
        return 0
    item_ids = [row[0] for row in found]
    save_groups(connection, item_ids, _TEXTS_GROUPED_ON_EXPIRY)
    _erase(connection, item_ids, until)
    _drop_unused_texts(connection, max(text_id or 0 for row in found for text_id in row[1:]))
    topics = load_topics(connection)
    if (topics and topics.encoder) or copies_of(connection, item_ids, Kind.MODEL):
        with suppress(DataError):  # A cache that cannot be cleared must not keep the text stored.
            clear_cache()
    return len(found)


def compact(store: Store, busy_seconds: float = BUSY_SECONDS) -> None:
    """Rewrite an SQLite file and empty its log. SQLite leaves stale copies of moved rows."""
    if store.path is None:
        return
    try:
        with closing(sqlite3.connect(store.path, busy_seconds, isolation_level=None)) as file:
            file.execute("VACUUM")
            if file.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                raise sqlite3.OperationalError("another program is reading it")
    except sqlite3.Error as error:
        raise StoreError(f"Traces may remain in {store.name}: {error}.") from None


def items_of_session(connection: Connection, window: Window, session: str) -> list[int]:
    # The search in SQL only narrows the rows. An id may be in any header, or be part of another.
    mentions = requests.c.facts.contains(json.dumps(session)[1:-1], autoescape=True)
    query = (
        select(items.c.id, items.c.session, requests.c.facts)
        .outerjoin_from(items, requests)
        .where(or_(items.c.session == session, mentions))
    )
    return [
        item
        for item, stored, facts in connection.execute(window.narrow_items(query))
        if session in sessions_of(stored, facts)
    ]


def _erase(connection: Connection, item_ids: Sequence[int], cutoff: int) -> int:
    """Detach the items from their texts, and return how many had any."""
    if connection.dialect.name == "sqlite":
        # Else the text stays in the file's free pages.
        connection.exec_driver_sql("PRAGMA secure_delete = ON")
    trimmed = func.ltrim(func.rtrim(texts.c.body, string.whitespace), string.whitespace)
    if_padded = case((trimmed != texts.c.body, texts.c.body))
    query = (
        select(*items.c["id", "external_id", "cut", "seen_at"], texts.c.hash, if_padded)
        .add_columns(*_TEXT_REFERENCES)
        .outerjoin_from(items, requests)
        .outerjoin(texts, texts.c.id == items.c.text_id)
    )
    lost_text, text_ids = 0, set()
    for ids in batches(item_ids, _BATCH_SIZE):
        known, new = tombstones_of(connection, ids), {}
        for item, name, cut, seen_at, digest, padded, *references in rows_among(
            connection, query, items.c.id, ids
        ):
            lost_text += any(references)
            text_ids.add(references[0])
            if item not in known:
                new[item] = Tombstone(
                    _fingerprint(digest, name),
                    bool(cut),
                    max(cutoff, seen_at + 1),
                    trimmed_fingerprint(padded),
                )
        save_tombstones(connection, new)
        earlier = erased_items.c.item_id.in_(known) & (erased_items.c.cutoff < cutoff)
        connection.execute(erased_items.update().where(earlier).values(cutoff=cutoff))
        detach = items.update().where(items.c.id.in_(ids))
        connection.execute(detach.values(text_id=None, system_id=None, cut=False))
        _clear_quotes(connection, ids)
    _clear_cached_quotes(connection, text_ids - {None})
    if topics := forget_in_topics(connection, item_ids):
        axis = stored_axis(connection, topics.axis)
        fix_keys(connection, axis, choices_of(connection, axis))  # Keys are stored by label name.
    return lost_text


def _fingerprint(digest: bytes | None, external_id: str) -> str | None:
    """An item that came from an export without texts may still be named after its text."""
    if digest is not None:
        return digest[:FINGERPRINT_BYTES].hex()
    named = _NAMED_AFTER_TEXT.fullmatch(external_id)
    return named[1] if named else None


def _clear_quotes(connection: Connection, ids: Sequence[int]) -> None:
    """Delete errors and rationales, which may quote the prompt."""
    served = requests.update().where(requests.c.item_id.in_(ids))
    connection.execute(served.values(conversation_id=None, details=None))
    judged = verdicts.update().where(verdicts.c.item_id.in_(ids), verdicts.c.rationale.is_not(None))
    connection.execute(judged.values(rationale=None))


def _clear_cached_quotes(connection: Connection, text_ids: set[int]) -> None:
    """Delete the rationales of cached replies, which may quote any turn of the conversation.

    The answer stays as long as another item has the same first turn, so it is not paid for again.
    """
    if not text_ids:
        return
    # One pass, since the column has no index that a look-up for each text could use.
    query = select(*calls.c["id", "text_id", "verdicts"]).where(
        calls.c.text_id.between(min(text_ids), max(text_ids)),
        calls.c.verdicts.contains('"rationale"'),
    )
    cleared = [
        {"call": call, "verdicts": without_rationales(encoded)}
        for call, text_id, encoded in connection.execute(query)
        if text_id in text_ids
    ]
    if cleared:
        connection.execute(calls.update().where(calls.c.id == bindparam("call")), cleared)


def _drop_unused_texts(connection: Connection, highest: int) -> None:
    """Delete the texts that nothing refers to, such as replaced previews, and their replies."""
    in_use = union(*(select(column).where(column <= highest) for column in _TEXT_REFERENCES))
    unused = set(
        connection.scalars(
            select(texts.c.id).where(texts.c.id <= highest).except_(select(in_use.subquery()))
        )
    )
    replies = connection.execute(
        select(calls.c.id, calls.c.text_id).where(calls.c.text_id <= highest)
    )
    for ids in batches([call for call, text_id in replies if text_id in unused], _BATCH_SIZE):
        connection.execute(calls.delete().where(calls.c.id.in_(ids)))
    for ids in batches(sorted(unused), _BATCH_SIZE):
        connection.execute(texts.delete().where(texts.c.id.in_(ids)))
