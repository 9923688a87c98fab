"""Writes records that have ids: their items, their verdicts and how they were served.

It avoids DataFrames, whose overhead would slow a gateway, which writes every second.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any

from sqlalchemy import Connection, bindparam, select

from routelab.core.errors import DataError
from routelab.core.interface import option
from routelab.core.record import Record, Served
from routelab.core.request import Request
from routelab.core.verdict import Verdict
from routelab.core.wrapping import VERBATIM
from routelab.store.bookmarks import drop_nightly_sums
from routelab.store.bulk import insert_rows, next_id, rows_among
from routelab.store.encoding import VERDICT_COLUMNS, axis_and_verdict_row
from routelab.store.erased import (
    Erasures,
    Tombstone,
    fingerprint_of,
    save_tombstones,
    tombstones_of,
)
from routelab.store.names import Names
from routelab.store.queries import text_bodies
from routelab.store.requests import save_served
from routelab.store.schema import erased_items, items, verdicts

_DETAILS = ("text_id", "cut", "length", "system_id", "session", "timestamp", "seen_at")
_VERDICT = ("item_id", "row_label_id", "judged_at", "axis_id", *VERDICT_COLUMNS)
_CONFIDENCE = _VERDICT.index("confidence")
_COST, _INPUT_TOKENS = _VERDICT.index("cost_usd"), _VERDICT.index("input_tokens")
_TIME_AND_ANSWER = itemgetter(slice(_CONFIDENCE))
_WHOLE_ANSWER = itemgetter(0, *range(_VERDICT.index("axis_id"), _VERDICT.index("reason_code")))


@dataclass(slots=True)
class RecordWithVerdicts(Record):
    """A record with an id and several verdicts, which costs less than a record for each.

    Its source must not repeat itself: the verdicts are checked against stored ones only.
    """

    verdicts: Sequence[Verdict] = ()


@dataclass(slots=True)
class _Incoming:
    """All that a batch says about one item."""

    line: int
    text: str | None
    cut: bool
    system: str | None
    session: str | None
    timestamp: int | None
    served: Served | None
    id: int = 0
    erased: bool = False


@dataclass(frozen=True)
class Written:
    item_ids: list[int]
    """The item of each record."""
    new_rows: set[tuple[int, int]]
    """The line and item of each row that added something."""
    verdicts: int


class IdWriter:
    def __init__(
        self, connection: Connection, names: Names, erasures: Erasures, imported_at: int
    ) -> None:
        self._connection = connection
        self._names = names
        self._erasures = erasures
        self._imported_at = imported_at
        self.items_added = 0

    def write(self, batch: list[Record], file: str | None) -> Written:
        """Write a batch. An id with two texts is an error in a `file`; else the first whole one wins."""
        first_new = next_id(self._connection, items)
        per_record, new_rows = self._write_items(batch, file)
        item_ids = [incoming.id for incoming in per_record]
        served = {
            incoming.id: incoming.served for incoming in per_record if incoming.served is not None
        }
        if newly_served := save_served(self._connection, self._names, served, first_new):
            pairs = zip(batch, item_ids, strict=True)
            new_rows |= {
                (record.line, id_) for record, id_ in pairs if record.served and id_ in newly_served
            }
        batch = [
            _without_rationales(record) if incoming.erased else record
            for record, incoming in zip(batch, per_record, strict=True)
        ]
        added = self._save_verdicts(batch, item_ids, first_new, file is None, new_rows)
        return Written(item_ids, new_rows, added)

    def write_items(self, batch: Sequence[Record], file: str) -> Written:
        """Write only the items of these records."""
        per_record, new_rows = self._write_items(batch, file)
        return Written([incoming.id for incoming in per_record], new_rows, 0)

    def _write_items(
        self, batch: Sequence[Record], file: str | None
    ) -> tuple[list[_Incoming], set[tuple[int, int]]]:
        by_source, per_record = _group_by_id(batch, file)
        new_rows = set()
        for source, by_id in by_source.items():
            new_rows |= self._save_items(source, by_id, file)
        return per_record, new_rows

    def _save_items(
        self, source: str, by_id: dict[str, _Incoming], file: str | None
    ) -> set[tuple[int, int]]:
        query = select(*items.c["external_id", "id", *_DETAILS]).where(items.c.id_source == source)
        found = rows_among(self._connection, query, items.c.external_id, by_id)
        stored = {name: current for name, *current in found}
        for name, (id_, text_id, cut, length, system_id, *_) in stored.items():
            incoming = by_id[name]
            incoming.id = id_
            must_check = file is not None and not incoming.cut
            if text_id and not must_check and not _is_fuller(incoming, cut, length):
                incoming.text = None
            if system_id:
                incoming.system = None
        with_text = {name for name, (_, text_id, *_) in stored.items() if text_id}
        copies = self._withhold_erased(by_id, with_text, file)
        text_ids = self._names.texts([incoming.text for incoming in by_id.values()])
        system_ids = self._names.texts([incoming.system for incoming in by_id.values()])

        new_rows, added, changed = set(), [], []
        id_ = next_id(self._connection, items)
        for (name, incoming), text_id, system_id in zip(
            by_id.items(), text_ids, system_ids, strict=True
        ):
            details: tuple[Any, ...] = (
                text_id or None,
                incoming.cut,
                None if incoming.text is None else len(incoming.text),
                system_id or None,
                incoming.session,
                incoming.timestamp,
                self._imported_at if incoming.timestamp is None else incoming.timestamp,
            )
            if not incoming.id:
                incoming.id, id_ = id_, id_ + 1
                added.append((incoming.id, source, name, *details))
            else:
                current = tuple(stored[name][1:])
                if (
                    file is not None
                    and text_id
                    and current[0] not in (None, text_id)
                    and not current[1]
                ):
                    if text_bodies(self._connection, [current[0]])[current[0]] not in _turns_of(
                        incoming
                    ):
                        raise _two_texts(file, incoming.line, name)
                    text_id = current[0]
                # A cut text that was exported and imported again is still cut.
                if file is not None and text_id == current[0]:
                    details = (*current[:3], *details[3:])
                if (filled := _filled_in(current, details)) == current:
                    continue
                changed.append(dict(zip(("item", *_DETAILS), (incoming.id, *filled), strict=True)))
            new_rows.add((incoming.line, incoming.id))
        insert_rows(self._connection, items, ("id", "id_source", "external_id", *_DETAILS), added)
        if changed:
            self._connection.execute(items.update().where(items.c.id == bindparam("item")), changed)
        save_tombstones(self._connection, {by_id[name].id: copies[name] for name in copies})
        self._erasures.kept_erased.update(
            incoming.id for incoming in by_id.values() if incoming.erased
        )
        self.items_added += len(added)
        return new_rows

    def _withhold_erased(
        self, by_id: dict[str, _Incoming], with_text: set[str], file: str | None
    ) -> dict[str, Tombstone]:
        """Remove the text of requests that were erased, and return the tombstones to add, by id."""
        textless = {name: incoming for name, incoming in by_id.items() if name not in with_text}
        names = list(textless)
        found = self._erasures.copies_among(list(textless.values()))
        copies = {names[index]: tombstone for index, tombstone in found.items()}
        stored = {incoming.id: name for name, incoming in textless.items() if incoming.id}
        learned = []
        for item, tombstone in tombstones_of(self._connection, stored).items():
            incoming = by_id[name := stored[item]]
            copies.pop(name, None)
            if incoming.text is not None and not incoming.cut:
                fingerprint = fingerprint_of(incoming.text)
                if tombstone.fingerprint is None or tombstone.was_cut:
                    learned.append({"item": item, "fingerprint": fingerprint, "was_cut": False})
                elif file is not None and tombstone.fingerprint not in (
                    fingerprint,
                    *map(fingerprint_of, _turns_of(incoming)),
                ):
                    raise _two_texts(file, incoming.line, name)
            _remove_text(incoming)
        if learned:
            update = erased_items.update().where(erased_items.c.item_id == bindparam("item"))
            self._connection.execute(update, learned)
        for name in copies:
            _remove_text(by_id[name])
        return copies

    def _save_verdicts(
        self,
        batch: list[Record],
        item_ids: list[int],
        first_new: int,
        from_gateway: bool,
        new_rows: set[tuple[int, int]],
    ) -> int:
        """Add the new verdicts. A gateway's exports vary in detail, so time and answer identify one."""
        older = {id_ for id_ in item_ids if id_ < first_new}
        query = select(*verdicts.c[*_VERDICT, "id"])
        stored = rows_among(self._connection, query, verdicts.c.item_id, older)
        identity = _TIME_AND_ANSWER if from_gateway else _WHOLE_ANSWER
        seen = {identity(row) for row in stored}
        # A cost may have come from the catalog, so such a verdict is also known as it was logged.
        priced = (row for row in stored if row[_INPUT_TOKENS] is not None)
        seen.update(identity((*row[:_COST], None, *row[_COST + 1 :])) for row in priced)
        without_confidence = {identity(row): row[-1] for row in stored if row[_CONFIDENCE] is None}

        names = self._names
        new: list[tuple[Any, ...]] = []
        completed = []
        for record, item_id in zip(batch, item_ids, strict=True):
            given: Sequence[Verdict] = (record.verdict,) if record.verdict else ()
            if isinstance(record, RecordWithVerdicts):
                given = record.verdicts
            label = (
                names.label(record.axis, record.label)
                if record.label is not None and record.axis
                else None
            )
            start = (
                item_id,
                label,
                record.timestamp if record.judged_at is None else record.judged_at,
            )
            if item_id >= first_new and isinstance(record, RecordWithVerdicts):
                for verdict in given:
                    new.append(start + axis_and_verdict_row(names, verdict))
                if given:
                    new_rows.add((record.line, item_id))
                continue
            is_new = False
            for verdict in given:
                row = start + axis_and_verdict_row(names, verdict)
                if (key := identity(row)) not in seen:
                    seen.add(key)
                    new.append(row)
                    is_new = True
                elif verdict.confidence is not None and key in without_confidence:
                    completed.append(
                        {"verdict": without_confidence.pop(key), "confidence": verdict.confidence}
                    )
                    is_new = True
            if is_new:
                new_rows.add((record.line, item_id))
        insert_rows(self._connection, verdicts, _VERDICT, new)
        if completed:
            update = verdicts.update().where(verdicts.c.id == bindparam("verdict"))
            self._connection.execute(update, completed)
            drop_nightly_sums(self._connection)
        return len(new)


def _group_by_id(
    batch: Sequence[Record], file: str | None
) -> tuple[dict[str, dict[str, _Incoming]], list[_Incoming]]:
    """Merge the records about each item. Return the items by source and id, and by record."""
    by_source: dict[str, dict[Any, _Incoming]] = defaultdict(dict)
    per_record = []
    for record in batch:
        by_id = by_source[record.id_source]
        if (incoming := by_id.get(record.id)) is None:
            cut = record.cut and record.text is not None
            incoming = _Incoming(
                record.line,
                record.text,
                cut,
                record.system,
                record.session,
                record.timestamp,
                record.served,
            )
            by_id[record.id] = incoming
        else:
            if (record.text is not None and record.text != incoming.text) or (
                incoming.cut and record.text
            ):
                if incoming.text is None or _is_fuller(record, incoming.cut, len(incoming.text)):
                    incoming.text, incoming.cut = record.text, record.cut
                elif file is not None and not record.cut:
                    raise _two_texts(file, record.line, record.id or "")
            incoming.system = incoming.system or record.system
            incoming.session = incoming.session or record.session
            incoming.served = incoming.served or record.served
            if incoming.timestamp is None:
                incoming.timestamp = record.timestamp
        per_record.append(incoming)
    return by_source, per_record


def _turns_of(incoming: _Incoming) -> list[str]:
    """Return the user's turns as they came. The same request may be stored as one of these."""
    if incoming.served is None or incoming.served.conversation is None:
        return []
    request = Request.from_stored("", None, None, incoming.served.conversation)
    return list(request.user_texts(reader=VERBATIM))


def _remove_text(incoming: _Incoming) -> None:
    incoming.text, incoming.system, incoming.cut, incoming.erased = None, None, False, True
    if incoming.served is not None:
        incoming.served = replace(incoming.served, conversation=None, details=None)


def _without_rationales(record: Record) -> Record:
    if isinstance(record, RecordWithVerdicts):
        return replace(record, verdicts=[replace(one, rationale=None) for one in record.verdicts])
    return replace(record, verdict=record.verdict and replace(record.verdict, rationale=None))


def _is_fuller(incoming: _Incoming | Record, stored_is_cut: bool, stored_length: int) -> bool:
    return bool(stored_is_cut) and (not incoming.cut or len(incoming.text or "") > stored_length)


def _filled_in(current: tuple[Any, ...], offered: tuple[Any, ...]) -> tuple[Any, ...]:
    """Fill the gaps in stored `_DETAILS`. An offered text is already known to be the better one."""
    return (
        *(offered if offered[0] else current)[:3],
        current[3] or offered[3],
        current[4] or offered[4],
        *(offered if current[5] is None and offered[5] is not None else current)[5:],
    )


def _two_texts(file: str, line: int, name: str) -> DataError:
    return DataError(
        f'{file}:{line}: the id "{name}" already belongs to another text. If this file '
        f"has ids of its own, keep them apart with {option('source', 'NAME')}."
    )
