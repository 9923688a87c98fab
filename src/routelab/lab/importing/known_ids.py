"""Finds the stored item for a row that gives an id but not the id's source."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, groupby, islice

from sqlalchemy import Connection

from routelab.core import wording as say
from routelab.core.errors import DataError
from routelab.core.interface import option
from routelab.core.record import Record
from routelab.lab.importing.late_ids import give_ids
from routelab.lab.importing.rows import Findings
from routelab.store.bulk import batches, next_id
from routelab.store.columns import Part, RecordColumns, first_parts, one_by_one
from routelab.store.id_lookup import (
    KnownItem,
    ids_of_texts,
    items_with_ids,
    named_sources,
    textless_ids,
    was_labelled_by,
)
from routelab.store.schema import items

_BATCH_SIZE = 2_000


class KnownIds:
    """For one import. Pass each table through `resolve`, then call `check_order`."""

    def __init__(self, connection: Connection, findings: Findings) -> None:
        self._findings = findings
        self._connection = connection
        self._unmatched: dict[str, list[str]] = {}
        self._first_new_item = next_id(connection, items)

    def resolve(self, records: Iterable[Part], file: str, is_last: bool) -> Iterator[Part]:
        """Yield the records, each with the source of the stored item that it is about."""
        records = self._without_foreign_ids(iter(records), file)
        records = self._with_sources(records, file, is_last)
        return give_ids(self._connection, records, file, self._findings)

    def _with_sources(self, records: Iterable[Part], file: str, is_last: bool) -> Iterator[Part]:
        sources = named_sources(self._connection)
        if is_last and not sources:
            yield from records
            return
        for batch in _batches(records):
            if not isinstance(batch, RecordColumns):
                yield from self._resolve_each(batch, sources, file, is_last)
                continue
            ids = [row.id for row in batch.requests.values if row.id and row.any_source]
            if sources and items_with_ids(self._connection, ids, sources):
                yield from self._resolve_each(one_by_one([batch]), sources, file, is_last)
                continue
            if ids and not is_last:
                self._unmatched.setdefault(file, []).extend(ids)
            yield batch

    def _resolve_each(
        self, records: Iterable[Record], sources: list[str], file: str, is_last: bool
    ) -> Iterator[Record]:
        for batch in batches(records, _BATCH_SIZE):
            open_ids = [(record.id, record) for record in batch if record.id and record.any_source]
            found = {}
            if sources:
                found = items_with_ids(self._connection, (id_ for id_, _ in open_ids), sources)
            unnamed = items_with_ids(self._connection, found, [""])
            for id_, record in open_ids:
                if id_ in found:
                    self._assign_source(record, [*unnamed.get(id_, ()), *found[id_]], file)
                elif not is_last:
                    self._unmatched.setdefault(file, []).append(id_)
            yield from batch

    def _without_foreign_ids(self, records: Iterator[Part], file: str) -> Iterator[Part]:
        """A file that labels mostly stored texts, under other ids, has a labelling tool's own ids."""
        first = first_parts(records, _BATCH_SIZE)
        labelled = list(filter(_is_label_with_id_and_text, islice(one_by_one(first), _BATCH_SIZE)))
        stored = ids_of_texts(self._connection, {record.text or "" for record in labelled})
        is_known = [
            record.id in stored[record.text] for record in labelled if record.text in stored
        ]
        if any(is_known) or 2 * len(is_known) <= len(labelled):
            return chain(first, records)
        self._findings.note(
            f"{file}: its texts are stored under other ids, so its labels were matched by text. "
            f"{option('source', 'NAME')} keeps them apart as new requests."
        )
        return (
            replace(record, id=None, served=None) if _is_label_with_id_and_text(record) else record
            for record in one_by_one(chain(first, records))
        )

    def check_order(self) -> None:
        """Refuse a table that came before the log it is about, since its rows became new items."""
        self._note_unknown_ids()
        if not self._unmatched or not (sources := named_sources(self._connection)):
            return
        for file, ids in self._unmatched.items():
            for id_, found in items_with_ids(self._connection, ids, sources).items():
                if any(item.is_logged for item in found):
                    raise DataError(
                        f'{file} has the id "{id_}", which belongs to a log that is named after '
                        "it. Name the log first."
                    )

    def _note_unknown_ids(self) -> None:
        if self._first_new_item == 1:
            return
        if ids := textless_ids(self._connection, self._first_new_item):
            self._findings.note(
                "Ids that match no stored request, and so were added as new requests with no "
                f"text: {len(ids):,}, such as {say.listing(ids[:3])}."
            )

    def _assign_source(self, record: Record, candidates: list[KnownItem], file: str) -> None:
        place = f'{file}:{record.line}: the id "{record.id}"'
        matching = [item for item in candidates if _could_match(record, item)]
        if not matching:
            if logged := next((item for item in candidates if item.is_logged), None):
                raise DataError(
                    f'{place} already belongs to another text, from "{logged.id_source}". If the '
                    "file is about the stored requests, ignore its texts with "
                    f"{option('map', {'text': ''})}. If it has ids of its own, keep them apart "
                    f"with {option('source', 'NAME')}."
                )
            return
        if len(matching) > 1 and not self._is_own_item(record, matching):
            names = say.listing(f'"{item.id_source}"' for item in matching)
            raise DataError(
                f"{place} belongs to a request in each of the sources {names}. Say which with "
                f"{option('source')}, or keep the id_source column of the table that it came from."
            )
        item = matching[0]
        record.id_source = item.id_source
        if (
            record.text is not None
            and item.text is not None
            and _is_same_text(record.text, item.text)
        ):
            record.text, record.cut = None, False

    def _is_own_item(self, record: Record, matching: list[KnownItem]) -> bool:
        """Whether the row belongs to the item with no source, though a named source has its id."""
        if matching[0].id_source or any(item.is_logged for item in matching[1:]):
            return False
        if record.text is not None and (record.label is None or record.verdict is not None):
            return True
        return was_labelled_by(self._connection, matching[0].item_id, record.label_source)


def _batches(parts: Iterable[Part]) -> Iterator[RecordColumns | Iterator[Record]]:
    """Join the single records that follow one another."""
    for kind, alike in groupby(parts, type):
        if kind is RecordColumns:
            yield from (part for part in alike if isinstance(part, RecordColumns))
        else:
            yield one_by_one(alike)


def _is_label_with_id_and_text(record: Record) -> bool:
    is_only_a_label = record.label is not None and record.verdict is None
    return bool(is_only_a_label and record.any_source and record.id and record.text)


def _could_match(record: Record, item: KnownItem) -> bool:
    if record.text is None:
        return True
    if item.text is None:
        return item.is_logged or record.cut or item.length in (None, len(record.text))
    return (
        _is_same_text(record.text, item.text)
        or (item.cut and _is_start_of(item.text, record.text))
        or (record.cut and _is_start_of(record.text, item.text))
    )


def _is_same_text(shown: str, stored: str) -> bool:
    """Whether this is the stored text, as a table may shorten it or a spreadsheet respace it."""
    if shown == stored or shown.split() == stored.split():
        return True
    return shown.endswith("…") and _is_start_of(shown, stored)


def _is_start_of(preview: str, text: str) -> bool:
    return "".join(text.split()).startswith("".join(preview.removesuffix("…").split()))
