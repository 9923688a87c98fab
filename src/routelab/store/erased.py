"""What the store remembers of erased text, so that no import or gateway writes it again.

A row is a copy of an erased request if it has an erased item's id, if it belongs to a forgotten
session, or if it has an erased item's text and nothing shows it to be another request. Two things
show that: a different session at a different time, or a time at or after the erasure's cutoff.
A forgotten session that goes on sends its history again, so its later turns count as copies too.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Protocol

from sqlalchemy import Connection, func, select

from routelab.config.headers import session_ids_in
from routelab.core.hashing import text_hash
from routelab.core.record import Served
from routelab.store.bulk import insert_rows, rows_among
from routelab.store.schema import erased_items, erased_sessions, items

FINGERPRINT_BYTES = 8
_SECOND = 1_000_000


class Tombstone(NamedTuple):
    """A row of `erased_items`, without its item."""

    fingerprint: str | None
    was_cut: bool
    cutoff: int
    trimmed: str | None


class Offered(Protocol):
    """A request as a file or a gateway gives it."""

    text: str | None
    cut: bool
    session: str | None
    timestamp: int | None
    served: Served | None


def fingerprint_of(text: str) -> str:
    return text_hash(text)[:FINGERPRINT_BYTES].hex()


def trimmed_fingerprint(text: str | None) -> str | None:
    """Return the fingerprint of a text without the white space around it, if it has any."""
    if text is None or len(trimmed := text.strip()) == len(text):
        return None
    return fingerprint_of(trimmed)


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


@dataclass
class _ErasedText:
    """The latest cutoff among the erased requests with one text, by their session and their time."""

    by_session: dict[str | None, int] = field(default_factory=dict)
    by_second: dict[int, int] = field(default_factory=dict)

    def add(self, session: str | None, timestamp: int | None, cutoff: int) -> None:
        self.by_session[session] = max(cutoff, self.by_session.get(session, cutoff))
        if timestamp is not None:
            second = timestamp // _SECOND
            self.by_second[second] = max(cutoff, self.by_second.get(second, cutoff))

    def cutoffs_for(self, row: Offered) -> list[int]:
        """List the cutoffs of the erased requests that the row could be."""
        sessions = self.by_session if row.session is None else (row.session, None)
        found = [self.by_session.get(name) for name in sessions]
        if row.timestamp is not None:  # Another tool has its own session names, and rounds times.
            found += [self.by_second.get(row.timestamp // _SECOND + step) for step in (-1, 0, 1)]
        return [cutoff for cutoff in found if cutoff is not None]


def _resends_history(row: Offered, erased: _ErasedText | None) -> bool:
    """A conversation's text is its first turn, which is all that some logs keep of a later one."""
    conversation = row.served.conversation if row.served else None
    has_history = conversation is not None and len(json.loads(conversation)) > 1
    return has_history or (erased is not None and row.session in erased.by_session)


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
        candidates = {}
        for index, row in enumerate(rows):
            periods = self._forgotten_periods(row)
            if periods or row.timestamp is None or row.timestamp < latest:
                fingerprint = None if row.text is None else fingerprint_of(row.text)
                trimmed = trimmed_fingerprint(row.text)
                candidates[index] = periods, fingerprint, trimmed
        by_text = self._erased_texts(
            {key for found in candidates.values() for key in found[1:] if key}
        )
        copies = {}
        for index, (periods, fingerprint, trimmed) in candidates.items():
            erased = by_text.get(trimmed or fingerprint) or by_text.get(fingerprint)
            # Nearly every row of an import ends here.
            if not erased and not periods:
                continue
            row = rows[index]
            cutoffs = periods + (erased.cutoffs_for(row) if erased else [])
            if periods and row.timestamp is not None and _resends_history(row, erased):
                cutoffs.append(row.timestamp + 1)
            if cutoffs and (row.timestamp is None or row.timestamp < max(cutoffs)):
                copies[index] = Tombstone(fingerprint, row.cut, max(cutoffs), trimmed)
        return copies

    def _erased_texts(self, fingerprints: set[str]) -> dict[str | None, _ErasedText]:
        found: dict[str | None, _ErasedText] = defaultdict(_ErasedText)
        for key in erased_items.c["fingerprint", "trimmed"]:
            query = select(key, *items.c["session", "timestamp"], erased_items.c.cutoff)
            query = query.join_from(erased_items, items).distinct()
            for fingerprint, *erased in rows_among(self._connection, query, key, fingerprints):
                found[fingerprint].add(*erased)
        return found

    def _forgotten_periods(self, row: Offered) -> list[int]:
        """List the cutoffs of the row's forgotten sessions, unless it is from before their start."""
        if not self._sessions or (row.served is None and row.session not in self._sessions):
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
