"""What the store remembers of erased text, so that no import or gateway writes it again.

A row is a copy of an erased request if it has an erased item's id, if it belongs to a forgotten
session, or if it has an erased item's text and nothing shows it to be another request. Two things
show that: a different session, or a time at or after the erasure's cutoff.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple, Protocol

from sqlalchemy import Connection, func, select

from routelab.config.headers import session_ids_in
from routelab.core.hashing import text_hash
from routelab.core.record import Served
from routelab.store.bulk import insert_rows, rows_among
from routelab.store.schema import erased_items, erased_sessions, items

FINGERPRINT_BYTES = 8


class Tombstone(NamedTuple):
    """A row of `erased_items`, without its item."""

    fingerprint: str | None
    was_cut: bool
    cutoff: int


class Offered(Protocol):
    """A request as a file or a gateway gives it."""

    text: str | None
    cut: bool
    session: str | None
    timestamp: int | None
    served: Served | None


def fingerprint_of(text: str) -> str:
    return text_hash(text)[:FINGERPRINT_BYTES].hex()


def sessions_of(session: str | None, facts: str | None) -> set[str]:
    """Return an item's session, which routing may have hashed, and the ids its client sent."""
    sent = session_ids_in(json.loads(facts).get("headers", {})) if facts else set()
    return sent if session is None else sent | {session}


def save_tombstones(connection: Connection, by_item: dict[int, Tombstone]) -> None:
    rows = ((item, *tombstone) for item, tombstone in by_item.items())
    insert_rows(connection, erased_items, ("item_id", *Tombstone._fields), rows)


def tombstones_of(connection: Connection, item_ids: Iterable[int]) -> dict[int, Tombstone]:
    query = select(*erased_items.c["item_id", *Tombstone._fields])
    found = rows_among(connection, query, erased_items.c.item_id, item_ids)
    return {item: Tombstone(*fields) for item, *fields in found}


def erased_hashes(connection: Connection, hashes: Iterable[bytes]) -> set[bytes]:
    """Return the text hashes that belong to some erased item."""
    by_fingerprint = {digest[:FINGERPRINT_BYTES].hex(): digest for digest in hashes}
    key = erased_items.c.fingerprint
    found = rows_among(connection, select(key).distinct(), key, by_fingerprint)
    return {by_fingerprint[fingerprint] for (fingerprint,) in found}


class Erasures:
    """Recognises copies of erased requests. Valid for one write transaction."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.kept_erased: set[int] = set()
        """The items that were offered a text and did not get it."""

    def copies_among(self, rows: Sequence[Offered]) -> dict[int, Tombstone]:
        """Find the rows whose session or text marks them as copies, and return them by position."""
        if (latest := self._latest_cutoff) is None:
            return {}
        candidates = {
            index: None if row.text is None else fingerprint_of(row.text)
            for index, row in enumerate(rows)
            if row.timestamp is None or row.timestamp < latest
        }
        by_text = self._cutoffs_by_text(filter(None, candidates.values()))
        if not candidates:
            return {}
        copies, forgotten = {}, self._sessions
        for index, fingerprint in candidates.items():
            row = rows[index]
            # Nearly every row of an import ends here.
            if fingerprint not in by_text and row.session not in forgotten and row.served is None:
                continue
            cutoffs = self._cutoffs_of_session(row)
            if by_session := by_text.get(fingerprint):
                sessions = by_session if row.session is None else (row.session, None)
                cutoffs += [by_session[name] for name in sessions if name in by_session]
            if cutoffs and (row.timestamp is None or row.timestamp < max(cutoffs)):
                copies[index] = Tombstone(fingerprint, row.cut, max(cutoffs))
        return copies

    def _cutoffs_by_text(
        self, fingerprints: Iterable[str]
    ) -> dict[str | None, dict[str | None, int]]:
        """The latest cutoff for each fingerprint and session."""
        keys = (erased_items.c.fingerprint, items.c.session)
        query = select(*keys, func.max(erased_items.c.cutoff)).join_from(erased_items, items)
        found: dict[str | None, dict[str | None, int]] = defaultdict(dict)
        for fingerprint, session, cutoff in rows_among(
            self._connection, query.group_by(*keys), erased_items.c.fingerprint, fingerprints
        ):
            found[fingerprint][session] = cutoff
        return found

    def _cutoffs_of_session(self, row: Offered) -> list[int]:
        if not self._sessions:
            return []
        return [
            cutoff
            for name in sessions_of(row.session, row.served.facts if row.served else None)
            for since, cutoff in self._sessions.get(name, ())
            if since is None or row.timestamp is None or row.timestamp >= since
        ]

    @cached_property
    def _sessions(self) -> dict[str, list[tuple[int | None, int]]]:
        periods = defaultdict(list)
        query = select(*erased_sessions.c["session", "since", "cutoff"])
        for session, since, cutoff in self._connection.execute(query):
            periods[session].append((since, cutoff))
        return periods

    @cached_property
    def _latest_cutoff(self) -> int | None:
        """Rows from this time on need no look-up, and a gateway's nearly always are."""
        tables = (erased_items, erased_sessions)
        latest = [select(func.max(table.c.cutoff)).scalar_subquery() for table in tables]
        found = self._connection.execute(select(*latest)).one()
        return max((cutoff for cutoff in found if cutoff is not None), default=None)
