"""Writes records that have ids: their items, their verdicts and how they were served.

No frames here: a gateway calls this every second, and a large import millions of times over.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any

from sqlalchemy import Connection, bindparam, select

from routelab.core.errors import DataError
from routelab.core.record import Record, Served
from routelab.core.verdict import Verdict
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
from routelab.store.requests import save_served
from routelab.store.schema import erased_items, items, verdicts

_DETAILS = ("text_id", "cut", "length", "system_id", "session", "timestamp", "seen_at")
_VERDICT = ("item_id", "row_label_id", "judged_at", "axis_id", *VERDICT_COLUMNS)
_CONFIDENCE = _VERDICT.index("confidence")
_MOMENT_AND_ANSWER = itemgetter(slice(_CONFIDENCE))
_WHOLE_ANSWER = itemgetter(0, *range(_VERDICT.index("axis_id"), _VERDICT.index("reason_code")))


@dataclass(slots=True)
class OfferedVerdict(Record):
    """A record with an id and several verdicts, which costs less than a record for each.

    Its source must not repeat itself: the verdicts are checked against stored ones only.
    """

    verdicts: Sequence[Verdict] = ()


@dataclass(slots=True)
class _Offer:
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
        """An id with two texts is an error in `file`. With no file, the first whole text stands."""
        by_source, owners = _gather(batch, file)
        first_new = next_id(self._connection, items)
        news = set()
        for source, offers in by_source.items():
            news |= self._save_items(source, offers, file)
        item_ids = [it.id for it in owners]
        offers_of_all = (it for offers in by_source.values() for it in offers.values())
        served = {it.id: it.served for it in offers_of_all if it.served is not None}
        if newly_served := save_served(self._connection, self._names, served, first_new):
            pairs = zip(batch, item_ids, strict=True)
            news |= {(it.line, id_) for it, id_ in pairs if it.served and id_ in newly_served}
        batch = [
            _without_rationales(record) if offer.erased else record
            for record, offer in zip(batch, owners, strict=True)
        ]
        added = self._save_verdicts(batch, item_ids, first_new, file is None, news)
        return Written(item_ids, news, added)

    def _save_items(
        self, source: str, offers: dict[str, _Offer], file: str | None
    ) -> set[tuple[int, int]]:
        query = select(*items.c["external_id", "id", *_DETAILS]).where(items.c.id_source == source)
        found = rows_among(self._connection, query, items.c.external_id, offers)
        stored = {name: held for name, *held in found}
        for name, (id_, text_id, cut, length, system_id, *_) in stored.items():
            offer = offers[name]
            offer.id = id_
            must_check = file is not None and not offer.cut
            if text_id and not must_check and not _is_fuller(offer, cut, length):
                offer.text = None
            if system_id:
                offer.system = None
        with_text = {name for name, (_, text_id, *_) in stored.items() if text_id}
        copies = self._withhold_erased(offers, with_text, file)
        text_ids = self._names.texts([it.text for it in offers.values()])
        system_ids = self._names.texts([it.system for it in offers.values()])

        news, added, changed = set(), [], []
        id_ = next_id(self._connection, items)
        for (name, offer), text_id, system_id in zip(
            offers.items(), text_ids, system_ids, strict=True
        ):
            details: tuple[Any, ...] = (
                text_id or None,
                offer.cut,
                None if offer.text is None else len(offer.text),
                system_id or None,
                offer.session,
                offer.timestamp,
                self._imported_at if offer.timestamp is None else offer.timestamp,
            )
            if not offer.id:
                offer.id, id_ = id_, id_ + 1
                added.append((offer.id, source, name, *details))
            else:
                held = tuple(stored[name][1:])
                if file is not None and text_id and held[0] not in (None, text_id) and not held[1]:
                    raise _two_texts(file, offer.line, name)
                if (
                    file is not None and text_id == held[0]
                ):  # A preview that comes back is one still.
                    details = (*held[:3], *details[3:])
                if (filled := _filled_in(held, details)) == held:
                    continue
                changed.append(dict(zip(("item", *_DETAILS), (offer.id, *filled), strict=True)))
            news.add((offer.line, offer.id))
        insert_rows(self._connection, items, ("id", "id_source", "external_id", *_DETAILS), added)
        if changed:
            self._connection.execute(items.update().where(items.c.id == bindparam("item")), changed)
        save_tombstones(self._connection, {offers[name].id: copies[name] for name in copies})
        self._erasures.kept_erased.update(offer.id for offer in offers.values() if offer.erased)
        self.items_added += len(added)
        return news

    def _withhold_erased(
        self, offers: dict[str, _Offer], with_text: set[str], file: str | None
    ) -> dict[str, Tombstone]:
        """Take the text out of offers of erased requests. Returns the tombstones to add, by id."""
        textless = {name: offer for name, offer in offers.items() if name not in with_text}
        names = list(textless)
        found = self._erasures.copies_among(list(textless.values()))
        copies = {names[index]: tombstone for index, tombstone in found.items()}
        stored = {offer.id: name for name, offer in textless.items() if offer.id}
        learnt = []
        for item, tombstone in tombstones_of(self._connection, stored).items():
            offer = offers[name := stored[item]]
            copies.pop(name, None)
            if offer.text is not None and not offer.cut:
                fingerprint = fingerprint_of(offer.text)
                if tombstone.fingerprint is None or tombstone.was_cut:
                    learnt.append({"item": item, "fingerprint": fingerprint, "was_cut": False})
                elif file is not None and fingerprint != tombstone.fingerprint:
                    raise _two_texts(file, offer.line, name)
            _strip(offer)
        if learnt:
            update = erased_items.update().where(erased_items.c.item_id == bindparam("item"))
            self._connection.execute(update, learnt)
        for name in copies:
            _strip(offers[name])
        return copies

    def _save_verdicts(
        self,
        batch: list[Record],
        item_ids: list[int],
        first_new: int,
        from_gateway: bool,
        news: set[tuple[int, int]],
    ) -> int:
        """A gateway's exports differ in detail, so its answer at one time is one verdict."""
        older = {id_ for id_ in item_ids if id_ < first_new}
        query = select(*verdicts.c[*_VERDICT, "id"])
        stored = rows_among(self._connection, query, verdicts.c.item_id, older)
        identity = _MOMENT_AND_ANSWER if from_gateway else _WHOLE_ANSWER
        seen = {identity(row) for row in stored}
        unsure = {identity(row): row[-1] for row in stored if row[_CONFIDENCE] is None}

        names = self._names
        new: list[tuple[Any, ...]] = []
        completed = []
        for it, item_id in zip(batch, item_ids, strict=True):
            given = (
                it.verdicts
                if isinstance(it, OfferedVerdict)
                else (it.verdict,)
                if it.verdict
                else ()
            )
            label = names.label(it.axis, it.label) if it.label is not None and it.axis else None
            start = (item_id, label, it.timestamp if it.judged_at is None else it.judged_at)
            if item_id >= first_new and isinstance(it, OfferedVerdict):
                for verdict in given:
                    new.append(start + axis_and_verdict_row(names, verdict))
                if given:
                    news.add((it.line, item_id))
                continue
            is_news = False
            for verdict in given:
                row = start + axis_and_verdict_row(names, verdict)
                if (key := identity(row)) not in seen:
                    seen.add(key)
                    new.append(row)
                    is_news = True
                elif verdict.confidence is not None and key in unsure:
                    completed.append({"verdict": unsure.pop(key), "confidence": verdict.confidence})
                    is_news = True
            if is_news:
                news.add((it.line, item_id))
        insert_rows(self._connection, verdicts, _VERDICT, new)
        if completed:
            update = verdicts.update().where(verdicts.c.id == bindparam("verdict"))
            self._connection.execute(update, completed)
        return len(new)


def _gather(
    batch: list[Record], file: str | None
) -> tuple[dict[str, dict[str, _Offer]], list[_Offer]]:
    """The offers by scope and id, and the offer that each record belongs to."""
    by_source: dict[str, dict[Any, _Offer]] = defaultdict(dict)
    owners = []
    for it in batch:
        offers = by_source[it.id_source]
        if (offer := offers.get(it.id)) is None:
            cut = it.cut and it.text is not None
            offer = _Offer(it.line, it.text, cut, it.system, it.session, it.timestamp, it.served)
            offers[it.id] = offer
        else:
            if (it.text is not None and it.text != offer.text) or (offer.cut and it.text):
                if offer.text is None or _is_fuller(it, offer.cut, len(offer.text)):
                    offer.text, offer.cut = it.text, it.cut
                elif file is not None and not it.cut:
                    raise _two_texts(file, it.line, it.id or "")
            offer.system = offer.system or it.system
            offer.session = offer.session or it.session
            offer.served = offer.served or it.served
            if offer.timestamp is None:
                offer.timestamp = it.timestamp
        owners.append(offer)
    return by_source, owners


def _strip(offer: _Offer) -> None:
    offer.text, offer.system, offer.cut, offer.erased = None, None, False, True
    if offer.served is not None:
        offer.served = replace(offer.served, conversation=None, details=None)


def _without_rationales(record: Record) -> Record:
    if isinstance(record, OfferedVerdict):
        return replace(record, verdicts=[replace(one, rationale=None) for one in record.verdicts])
    return replace(record, verdict=record.verdict and replace(record.verdict, rationale=None))


def _is_fuller(offer: _Offer | Record, held_is_cut: bool, held_length: int) -> bool:
    return bool(held_is_cut) and (not offer.cut or len(offer.text or "") > held_length)


def _filled_in(held: tuple[Any, ...], offered: tuple[Any, ...]) -> tuple[Any, ...]:
    """Both are values of _DETAILS. An offered text is one that has already won its place."""
    return (
        *(offered if offered[0] else held)[:3],
        held[3] or offered[3],
        held[4] or offered[4],
        *(offered if held[5] is None and offered[5] is not None else held)[5:],
    )


def _two_texts(file: str, line: int, name: str) -> DataError:
    return DataError(
        f'{file}:{line}: the id "{name}" already belongs to another text. If this file '
        "numbers its rows on its own, give its ids a scope with --source NAME."
    )
