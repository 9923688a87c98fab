"""Joins rows that have ids to the same requests, where those were stored earlier without ids."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from sqlalchemy import Connection

from routelab.core.interface import option
from routelab.core.record import Record
from routelab.lab.importing.rows import Findings
from routelab.store.bulk import batches
from routelab.store.columns import Part, RecordColumns, one_by_one
from routelab.store.id_lookup import items_with_ids, last_unnamed_item, rename_items, unnamed_items

_BATCH_SIZE = 2_000
_MADE_FROM_TEXT = re.compile(r"[0-9a-f]{16}-\d+")
_MOST_CANDIDATES = 100
"""Of the items with one text. It keeps a text that occurs very often from taking quadratic time."""


def give_ids(
    connection: Connection, parts: Iterable[Part], file: str, findings: Findings
) -> Iterator[Part]:
    """Yield the parts, after giving each new id to a stored request with its text and no id."""
    if not (last_item := last_unnamed_item(connection)):
        yield from parts
        return
    counts: Counter[str] = Counter()
    for is_columns, alike in groupby(parts, lambda part: isinstance(part, RecordColumns)):
        if not is_columns:
            for batch in batches(one_by_one(alike), _BATCH_SIZE):
                counts += _rename(connection, batch, last_item)
                yield from batch
            continue
        for part in alike:
            assert isinstance(part, RecordColumns)
            counts += _rename(connection, part.requests.values, last_item)
            yield part
    if counts["joined"]:
        findings.note(
            f"{file}: requests that were stored without ids, and now have this file's ids: "
            f"{counts['joined']:,}. They were matched by text, which "
            f"{option('source', 'NAME')} prevents."
        )
    if counts["drawn"]:
        findings.note(
            f"{file}: rows that were added as new requests, though their texts are stored without "
            f"ids: {counts['drawn']:,}. Those were drawn for labelling, so they keep their ids. To "
            f"match such a file by text, import it with {option('map', {'id': ''})}."
        )


def _rename(connection: Connection, records: Sequence[Record], last_item: int) -> Counter[str]:
    offered = {record.id: record for record in records if record.id and _may_join(record)}
    known = items_with_ids(connection, offered, [""])
    new = {id_: record for id_, record in offered.items() if id_ not in known}
    free = unnamed_items(connection, (record.text or "" for record in new.values()), last_item)
    names, drawn = {}, 0
    for id_, record in new.items():
        candidates = free.get(record.text or "", [])
        item = next((item for item in candidates[:_MOST_CANDIDATES] if item.could_be(record)), None)
        if item is None:
            continue
        candidates.remove(item)
        if item.is_drawn:
            drawn += 1
        else:
            names[id_] = item.item_id
    rename_items(connection, names)
    return Counter(joined=len(names), drawn=drawn)


def _may_join(record: Record) -> bool:
    is_own_id = not record.id_source and not _MADE_FROM_TEXT.fullmatch(record.id or "")
    has_turns = record.served is not None and record.served.conversation is not None
    return bool(
        record.any_source and is_own_id and record.text and not record.cut and not has_turns
    )
