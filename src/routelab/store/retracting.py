"""Takes back what one imported row added, once its last cell turns out to have been cut."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import Column, Connection, Table, select

from routelab.core.hashing import text_hash
from routelab.core.record import Record
from routelab.core.verdict import label_key
from routelab.store.bookmarks import drop_nightly_sums
from routelab.store.bulk import next_id
from routelab.store.schema import axes, classifiers, items, labels, metadata, texts, verdicts

_IDENTIFY_THE_ITEM = ("id", "id_source", "text", "system", "session", "timestamp", "text_cut")
_CHANGE_THE_LABEL = (
    "label",
    "label_source",
    "labelled_at",
    "chance",
    "label_chosen",
    "labeller",
    "label_correction",
    "label_saw_verdicts",
    "axis",
    *_IDENTIFY_THE_ITEM,
)
_UNKNOWN_AGAIN: dict[str, dict[str, Any]] = {
    "text": {"cut": True},
    "system": {"system_id": None},
    "session": {"session": None},
    "timestamp": {"timestamp": None},
}


class NextIds(NamedTuple):
    item: int
    verdict: int
    label: int


@dataclass(frozen=True)
class Added:
    column: str
    """The column whose cell may have been cut."""
    new_item: int | None
    verdicts: list[dict[str, int]]
    labels: list[dict[str, int]]
    """Rows are identified by more than their id, since the id of a deleted row is reused."""


def next_ids(connection: Connection) -> NextIds:
    return NextIds(*(next_id(connection, table) for table in (items, verdicts, labels)))


def find_added(
    connection: Connection, record: Record, column: str, before: NextIds, after: NextIds
) -> Added | None:
    """Find what a file's last row added, given the next ids before and after that file."""
    about = select(items.c.id).order_by(items.c.id)
    if record.id is not None:
        about = about.filter_by(id_source=record.id_source, external_id=record.id)
    else:
        about = about.join(texts, texts.c.id == items.c.text_id)
        about = about.where(texts.c.hash == text_hash(record.text or ""))
    item_ids = list(connection.scalars(about))
    axis = select(axes.c.id).filter_by(name=label_key(record.axis or "")).scalar_subquery()
    judged = []
    if record.verdict is not None:
        named = select(classifiers.c.id).filter_by(name=record.verdict.classifier)
        query = select(*verdicts.c["id", "item_id", "classifier_id"]).where(
            verdicts.c.item_id.in_(about),
            verdicts.c.id.between(before.verdict, after.verdict - 1),
            verdicts.c.axis_id == axis,
            verdicts.c.classifier_id.in_(named),
        )
        latest = query.order_by(verdicts.c.id.desc()).limit(1)
        judged = [dict(row) for row in connection.execute(latest).mappings()]
        if judged:
            item_ids = [judged[0]["item_id"]]
    labelled = []
    if record.label is not None and column in _CHANGE_THE_LABEL:
        given = select(*labels.c["id", "item_id", "value_id"]).where(
            labels.c.item_id.in_(item_ids if judged else about),
            labels.c.id >= before.label,
            labels.c.axis_id == axis,
            labels.c.source == record.label_source,
        )
        labelled = [dict(row) for row in connection.execute(given).mappings()]
    new_item = item_ids[-1] if item_ids and item_ids[-1] >= before.item else None
    return Added(column, new_item, judged, labelled) if new_item or judged or labelled else None


def retract(connection: Connection, added: Added) -> None:
    """An item that has gained a label or a verdict from elsewhere stays, without the cut cell."""
    for row in added.labels:
        connection.execute(labels.delete().filter_by(**row))
    for row in added.verdicts:
        connection.execute(verdicts.delete().filter_by(**row))
        drop_nightly_sums(connection)
        _delete_if_unused(connection, classifiers, row["classifier_id"])
    if added.new_item is None or added.column not in _IDENTIFY_THE_ITEM:
        return
    held = select(items.c.text_id, items.c.system_id).filter_by(id=added.new_item)
    text_ids = connection.execute(held).first() or ()
    if unknown := _UNKNOWN_AGAIN.get(added.column):
        connection.execute(items.update().filter_by(id=added.new_item).values(unknown))
    _delete_if_unused(connection, items, added.new_item)
    for text_id in filter(None, text_ids):
        _delete_if_unused(connection, texts, text_id)


def _delete_if_unused(connection: Connection, table: Table, id_: int) -> None:
    users: list[Column[Any]] = [
        key.parent
        for other in metadata.tables.values()
        for key in other.foreign_keys
        if key.references(table)
    ]
    if not any(connection.scalar(select(user).where(user == id_).limit(1)) for user in users):
        connection.execute(table.delete().filter_by(id=id_))
