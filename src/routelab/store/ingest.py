"""Adds records to the store so that adding them again changes nothing.

Rows with ids are written a batch at a time. Rows without are held on disk, as numbers and with
their texts already stored, until the file ends: only then is each one's occurrence number known.
"""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sqlalchemy import Connection, select

from routelab.core import times
from routelab.core.record import Record
from routelab.core.verdict import TOKEN_COUNTS
from routelab.store import schema
from routelab.store.bookmarks import drop_nightly_sums
from routelab.store.bulk import fetch_among, insert_frame, next_id
from routelab.store.columns import Coded, Part, RecordColumns, combinations
from routelab.store.draws import note_imported_labels
from routelab.store.encoding import VERDICT_COLUMNS, pack, verdict_row
from routelab.store.erased import Erasures
from routelab.store.held_rows import HeldRows
from routelab.store.ingest_ids import IdWriter
from routelab.store.ingest_items import CONTEXT, Items
from routelab.store.labels import append_new_labels
from routelab.store.names import Names
from routelab.store.pairing import UNPAIRED, pair_in_order
from routelab.store.schema import classifiers, verdicts

Identity = tuple[str, str | None, str | None]
"""A classifier's name, type and version."""

_BATCH_CHARS = 16_000_000
_CHARS_A_RECORD = 1_500
"""The memory that a record takes besides its texts."""
_REQUEST_COLUMNS = {"length": float, "session": object, "timestamp": float, "cut": bool}
_ANSWER_COLUMNS = {
    "axis_id": np.int64,
    "row_label_id": np.int64,
    "source": object,
    "labelled_at": float,
    "judged_at": float,
    "chance": float,
    "chosen": bool,
    "labeller_id": np.int64,
    "correction": bool,
    "saw_verdicts": bool,
} | VERDICT_COLUMNS
_LABEL_COLUMNS = {"item_id": np.int64} | {
    name: _ANSWER_COLUMNS[name]
    for name in _ANSWER_COLUMNS
    if name != "judged_at" and name not in VERDICT_COLUMNS
}
_NO_VERDICT = (None,) * len(VERDICT_COLUMNS)
# A verdict that format 0001 forgot has no reason code, and must still be known as a repeat.
# The same goes for one that was imported before token counts were kept.
_SAME_VERDICT = [
    "axis_id",
    *(name for name in VERDICT_COLUMNS if name not in ("reason_code", *TOKEN_COUNTS)),
]
_STORED_VERDICTS = select(
    *verdicts.c["item_id", "row_label_id", "judged_at", "input_tokens", *_SAME_VERDICT]
)


class Ingest:
    """One import, inside one write transaction. Call `add` for each file, then `finish`."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._now = times.now()
        self._names = Names(connection)
        self._erasures = Erasures(connection)
        self._items = Items(connection, self._erasures, self._now)
        self._by_id = IdWriter(connection, self._names, self._erasures, self._now)
        self._labels_by_text: list[HeldRows] = []
        self._imported_labels: list[pd.DataFrame] = []
        self._counts: Counter[str] = Counter()
        self._voted = [pd.DataFrame({"item_id": [], "axis_id": []}, dtype=np.int64)]

    @property
    def voted(self) -> pd.DataFrame:
        """The `item_id` and `axis_id` of each label so far that names its labeller."""
        return pd.concat(self._voted)

    def add(self, records: Iterable[Part], file: str, *, from_gateway: bool = False) -> None:
        """Add one file. A gateway's rows about one request may each hold part of its text.

        Records with one `line` and id count as one row.
        """
        held, labels = HeldRows(), HeldRows()
        for batch in _batches(records):
            if isinstance(batch, RecordColumns):
                if batch.has_ids:
                    self._add_columns_with_ids(batch, file)
                else:
                    requests = self._request_numbers(batch.requests.values)
                    held.add(self._column_numbers(batch, requests))
                continue
            if with_id := [record for record in batch if record.id is not None]:
                self._add_rows_with_ids(with_id, None if from_gateway else file)
            if without_id := [record for record in batch if record.id is None]:
                answers = self._answer_numbers(without_id)
                held.add(_side_by_side(self._request_numbers(without_id), answers))
        for rows in held.parts():
            self._counts["rows"] += len(rows)
            has_verdict, has_label = rows["classifier_id"] != 0, rows["row_label_id"] != 0
            if has_verdict.any():
                self._add_verdicts_by_text(rows[has_verdict])
            if (bare := ~has_verdict & ~has_label).any():
                self._add_texts(rows[bare])
            if (only_label := ~has_verdict & has_label).any():
                labels.add(rows[only_label])
        self._labels_by_text.append(labels)

    def define(self, definitions: Mapping[Identity, Mapping[str, Any]]) -> None:
        """Describe classifiers that have no definition yet."""
        for identity, definition in definitions.items():
            undefined = classifiers.update().where(
                classifiers.c.id == self._names.classifier(*identity),
                classifiers.c.definition.is_(None),
            )
            self._connection.execute(undefined.values(definition=json.dumps(definition)))

    def withdraw(self, id_source: str, identities: Iterable[Identity]) -> None:
        """Delete the verdicts that these classifiers gave in a source, to import them anew."""
        ids = [self._names.classifier(*identity) for identity in identities]
        in_source = select(schema.items.c.id).where(schema.items.c.id_source == id_source)
        theirs = verdicts.c.classifier_id.in_(ids)
        self._connection.execute(verdicts.delete().where(theirs, verdicts.c.item_id.in_(in_source)))
        drop_nightly_sums(self._connection)
        in_use = select(verdicts.c.classifier_id).where(theirs)
        unused = classifiers.c.id.in_(ids) & classifiers.c.id.not_in(in_use)
        self._connection.execute(classifiers.delete().where(unused))
        self._names.forget_classifiers()

    def finish(self) -> Counter[str]:
        """Add the held-back labels, and return the counts of what was read, added and repeated."""
        # Last, so that these labels reach the items of every file in the import.
        for labels in self._labels_by_text:
            for rows in labels.parts():
                self._add_labels_by_text(rows)
        if self._imported_labels:
            note_imported_labels(self._connection, pd.concat(self._imported_labels))
        self._counts["items"] = self._items.added + self._by_id.items_added
        self._counts["kept_erased"] = len(self._erasures.kept_erased)
        return self._counts

    def _answer_numbers(self, batch: Sequence[Record]) -> pd.DataFrame:
        names = self._names
        rows = [
            (
                names.axis(record.axis) if record.axis else None,
                names.label(record.axis, record.label)
                if record.axis and record.label is not None
                else None,
                record.label_source,
                record.labelled_at,
                record.judged_at,
                record.chance,
                record.label_chosen,
                names.labeller(record.labeller),
                record.label_correction,
                record.label_saw_verdicts,
                *(_NO_VERDICT if record.verdict is None else verdict_row(names, record.verdict)),
            )
            for record in batch
        ]
        return _as_frame(rows, _ANSWER_COLUMNS)

    def _request_numbers(self, batch: Sequence[Record]) -> pd.DataFrame:
        """Store the texts of records without ids, and describe their items."""
        names = self._names
        rows = [
            (None if row.text is None else len(row.text), row.session, row.timestamp, row.cut)
            for row in batch
        ]
        texts, systems = [row.text for row in batch], [row.system for row in batch]
        copies = self._erasures.copies_among(batch)
        for index in copies:
            texts[index] = systems[index] = None
        text_ids = names.texts(texts)
        for index, tombstone in copies.items():
            text_ids[index] = self._items.key_of_erased(batch[index].text or "", tombstone)
        return _as_frame(rows, _REQUEST_COLUMNS).assign(
            text_id=text_ids, system_id=names.texts(systems)
        )

    def _column_numbers(self, batch: RecordColumns, requests: pd.DataFrame) -> pd.DataFrame:
        """Make a row for each record. `requests` has one for each of the batch's distinct requests."""
        answers, details = self._answer_numbers(batch.answers.values), dict(batch.details)
        if (given := details.get("probabilities")) is not None:
            axes = batch.answers.map(lambda answer: answer.axis or "")
            codes, first = combinations([given, axes], len(batch.lines))
            pairs = zip(axes.at(first), given.at(first), strict=True)
            packed = [spread and pack(self._names, axis, spread) for axis, spread in pairs]
            details["probabilities"] = Coded(codes, packed)
        answers = answers.take(batch.answers.codes).reset_index(drop=True)
        for name, column in details.items():
            dtype = _ANSWER_COLUMNS[name]
            answers[name] = pd.Series(column.array(dtype), dtype=dtype)
        return _side_by_side(requests.take(batch.requests.codes).reset_index(drop=True), answers)

    def _add_columns_with_ids(self, batch: RecordColumns, file: str) -> None:
        first_new = next_id(self._connection, schema.items)
        written = self._by_id.write_items(batch.requests.values, file)
        timestamps = np.array([request.timestamp for request in batch.requests.values], float)
        requests = pd.DataFrame({"item_id": written.item_ids, "timestamp": timestamps})
        rows = self._column_numbers(batch, requests).assign(line=batch.lines)
        if erased := self._erasures.kept_erased.intersection(written.item_ids):
            rows["rationale"] = rows["rationale"].where(~rows["item_id"].isin(erased), None)

        is_new = (rows["classifier_id"] != 0).to_numpy(copy=True)
        older = rows["item_id"][is_new & (rows["item_id"] < first_new)].unique()
        stored = _stored_verdicts(self._connection, older)
        is_new[is_new] = ~_repeated(pd.concat([stored, rows[is_new]], join="inner"))[len(stored) :]
        insert_frame(self._connection, verdicts, rows[is_new])
        self._counts["verdicts"] += int(is_new.sum())

        places = rows[["line", "item_id"]]
        new_items = pd.DataFrame(list(written.new_rows), columns=places.columns, dtype=np.int64)
        new_places = pd.concat([places[is_new | self._append_labels(rows)], new_items])
        count = len(places.drop_duplicates())
        self._counts["rows"] += count
        self._counts["repeats"] += count - len(new_places.drop_duplicates())

    def _add_rows_with_ids(self, batch: list[Record], file: str | None) -> None:
        written = self._by_id.write(batch, file)
        self._counts["verdicts"] += written.verdicts
        new_rows = written.new_rows
        names = self._names
        labelled = {
            index: (
                written.item_ids[index],
                names.axis(record.axis),
                names.label(record.axis, record.label),
                record.label_source,
                record.labelled_at,
                record.chance,
                record.label_chosen,
                names.labeller(record.labeller),
                record.label_correction,
                record.label_saw_verdicts,
            )
            for index, record in enumerate(batch)
            if record.label is not None and record.axis
        }
        if labelled:
            is_new = self._append_labels(_as_frame(list(labelled.values()), _LABEL_COLUMNS))
            new_rows |= {
                (batch[index].line, labelled[index][0]) for index in compress(labelled, is_new)
            }
        rows = len(set(zip([record.line for record in batch], written.item_ids, strict=True)))
        self._counts["rows"] += rows
        self._counts["repeats"] += rows - len(new_rows)

    def _add_verdicts_by_text(self, rows: pd.DataFrame) -> None:
        items = self._items.with_texts(rows["text_id"])
        stored = _stored_verdicts(self._connection, items["item_id"]).merge(
            items[["item_id", "text_id", *CONTEXT]], on="item_id"
        )
        stored = stored.sort_values("item_id", kind="stable")
        same = ["text_id", "judged_at", *_SAME_VERDICT]
        if are_erased := (rows["text_id"] < 0).any():
            same.remove("rationale")
        partner = pair_in_order(rows, stored, same, ["row_label_id", *CONTEXT])
        is_new = partner == UNPAIRED
        item_ids = np.zeros(len(rows), dtype=np.int64)
        item_ids[~is_new] = stored["item_id"].to_numpy()[partner[~is_new]]
        items = self._items.fill_in(rows[~is_new], item_ids[~is_new], items)
        left_over = stored[~np.isin(np.arange(len(stored)), partner)]
        relabelled = pair_in_order(rows[is_new], left_over, same, CONTEXT) != UNPAIRED
        self._counts["same_verdict_other_label"] += int(relabelled.sum())

        by_classifier = ["axis_id", "classifier_id"]
        judged = stored.groupby(by_classifier).indices
        positions = np.flatnonzero(is_new)
        groups = rows[is_new].groupby(by_classifier, sort=False).indices
        for key, among in sorted(groups.items(), key=lambda group: group[1][0]):
            taken = stored["item_id"].to_numpy()[judged.get(key, [])]
            free = items[~items["item_id"].isin(taken)]
            in_group = positions[among]
            item_ids[in_group], items = self._items.pair_or_add(
                rows.iloc[in_group], items, free, CONTEXT
            )
        if are_erased:
            has_text = ~np.isin(item_ids, list(self._erasures.kept_erased))
            rows = rows.assign(rationale=rows["rationale"].where(has_text, None))
        self._write(rows.assign(item_id=item_ids), is_new)

    def _add_texts(self, rows: pd.DataFrame) -> None:
        before = self._items.added
        items = self._items.with_texts(rows["text_id"])
        self._items.pair_or_add(rows, items, items, [*CONTEXT, "timestamp"])
        self._counts["repeats"] += len(rows) - (self._items.added - before)

    def _add_labels_by_text(self, rows: pd.DataFrame) -> None:
        items = self._items.with_texts(rows["text_id"])
        unseen = rows[~rows["text_id"].isin(items["text_id"])].drop_duplicates("text_id")
        if self._connection.scalar(select(verdicts.c.id).limit(1)):
            self._counts["labels_with_no_item"] += len(unseen)
        items = pd.concat([items, self._items.add(unseen, items)])
        # Dropping repeats first keeps a text that is common on both sides from multiplying.
        same = ["text_id", "axis_id", "row_label_id", "labelled_at", "source", "labeller_id"]
        distinct = rows.drop_duplicates([*same, "correction", "saw_verdicts"])
        spread = distinct.reset_index(names="row").merge(
            items[["text_id", "item_id"]], on="text_id"
        )
        is_new = self._append_labels(spread)
        self._counts["repeats"] += len(rows) - spread.loc[is_new, "row"].nunique()

    def _write(self, rows: pd.DataFrame, is_new: NDArray[np.bool_]) -> None:
        insert_frame(self._connection, verdicts, rows[is_new])
        self._counts["verdicts"] += int(is_new.sum())
        new_label = self._append_labels(rows)
        self._counts["repeats"] += int((~(is_new | new_label)).sum())

    def _append_labels(self, rows: pd.DataFrame) -> NDArray[np.bool_]:
        has_label = (rows["row_label_id"] != 0).to_numpy()
        # Each verdict's row repeats its request's label.
        numbers = [name for name in _LABEL_COLUMNS if name != "source"]
        label = np.nan_to_num(rows[numbers].to_numpy(float), nan=np.inf)
        has_label = has_label & np.append(True, (label[1:] != label[:-1]).any(axis=1))
        incoming = rows.loc[has_label, list(_LABEL_COLUMNS)]
        if incoming.empty:
            return np.zeros(len(rows), dtype=bool)
        offered = incoming.rename(columns={"row_label_id": "value_id"})
        # An export of verdicts has the label of its day, which may be a vote that is tied by now.
        may_settle = np.broadcast_to(rows.get("classifier_id", 0) == 0, len(rows))[has_label]
        appended = append_new_labels(self._connection, offered, self._now, may_settle)
        self._voted.append(incoming.loc[incoming["labeller_id"] != 0, ["item_id", "axis_id"]])
        if self._has_draws:
            slots = incoming[["item_id", "axis_id"]].assign(is_new=appended.is_new)
            self._imported_labels.append(slots[incoming["chance"].isna() & ~incoming["chosen"]])
        self._counts["labels"] += int(appended.is_new.sum())
        self._counts["corrected"] += appended.corrected
        self._counts["superseded"] += appended.superseded
        is_new = np.zeros(len(rows), dtype=bool)
        is_new[has_label] = appended.is_new
        return is_new

    @cached_property
    def _has_draws(self) -> bool:
        return self._connection.scalar(select(schema.draws.c.id).limit(1)) is not None


def _side_by_side(requests: pd.DataFrame, answers: pd.DataFrame) -> pd.DataFrame:
    rows = pd.concat([requests, answers], axis=1)
    return rows.assign(judged_at=rows["judged_at"].fillna(rows["timestamp"]))


def _repeated(judged: pd.DataFrame) -> NDArray[np.bool_]:
    """Mark the verdicts that an earlier one on the same item equals."""
    # Few pass the first test, which is much quicker.
    found = judged.duplicated(["item_id", "axis_id", "classifier_id"], keep=False).to_numpy(
        copy=True
    )
    found[found] = judged[found].duplicated(["item_id", *_SAME_VERDICT])
    return found


def _stored_verdicts(connection: Connection, item_ids: Iterable[int]) -> pd.DataFrame:
    """A cost may have come from the catalog, so such a verdict is also listed as it was logged."""
    stored = fetch_among(connection, _STORED_VERDICTS, verdicts.c.item_id, item_ids)
    priced = stored[stored["input_tokens"].notna() & stored["cost_usd"].notna()]
    if priced.empty:
        return stored
    return pd.concat([stored, priced.assign(cost_usd=np.nan)], ignore_index=True)


def _as_frame(rows: list[tuple[Any, ...]], dtypes: dict[str, Any]) -> pd.DataFrame:
    columns = zip(dtypes.items(), zip(*rows, strict=True), strict=True)
    return pd.DataFrame({name: _column(values, dtype) for (name, dtype), values in columns})


def _column(values: tuple[Any, ...], dtype: Any) -> "pd.Series[Any]":
    if dtype is object:
        return pd.Series(np.fromiter(values, object, len(values)), dtype=object)
    numbers = np.array(values, dtype=float)
    return pd.Series(numbers if dtype is float else np.nan_to_num(numbers).astype(dtype))


def _batches(records: Iterable[Part]) -> Iterator[list[Record] | RecordColumns]:
    batch: list[Record] = []
    room = _BATCH_CHARS
    for record in records:
        if isinstance(record, RecordColumns):
            yield from filter(None, (batch, record))
            batch, room = [], _BATCH_CHARS
            continue
        if room <= 0 and (record.id is None or record.id != batch[-1].id or room < -_BATCH_CHARS):
            yield batch
            batch, room = [], _BATCH_CHARS
        batch.append(record)
        room -= _CHARS_A_RECORD
        if record.text:
            room -= len(record.text) + len(record.system or "")
        if record.served is not None:
            room -= len(record.served.conversation or "")
        if record.verdict is not None and record.verdict.probabilities:
            room -= 100 * len(record.verdict.probabilities)
    if batch:
        yield batch
