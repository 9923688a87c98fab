"""Stored rows with their names and texts put back, in the columns that import reads."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from sqlalchemy import Connection, Table, func, select

from routelab.core.garbage import fewer_collections
from routelab.core.record import TEXT_COLUMNS
from routelab.core.verdict import MERGED, TOKEN_COUNTS
from routelab.store import queries
from routelab.store.bulk import fetch, fetch_among
from routelab.store.column_reads import fetch_by_ids, fetch_columns
from routelab.store.database import Store
from routelab.store.encoding import unpack, unpack_many
from routelab.store.labels import HISTORY, current, latest_of_each
from routelab.store.names import labeller_names
from routelab.store.queries import Window
from routelab.store.schema import OUTCOMES, items, labels, verdicts

_PAGE_ROWS = 20_000
_LARGE_COLUMNS = ("probabilities", "rationale")


@dataclass(frozen=True)
class Selection:
    axis: str | None
    window: Window
    include_text: bool
    limit: int | None = None
    """Keep only this many rows, the latest stored."""
    classifiers: Sequence[str] = ()
    everyone: bool = False
    """Of labels: list each labeller's, and those that were corrected, besides those that count."""


def as_frame(
    store: Store,
    pages: Callable[[Connection, Selection], Iterator[pd.DataFrame]],
    count: Callable[[Connection, Selection], int],
    selection: Selection,
) -> tuple[pd.DataFrame, int]:
    """Return the rows, and how many there would be with no limit."""
    with store.read() as connection, fewer_collections():
        frame = pd.concat(pages(connection, selection), ignore_index=True)
        return frame, count(connection, selection) if len(frame) == selection.limit else len(frame)


def verdict_pages(connection: Connection, selection: Selection) -> Iterator[pd.DataFrame]:
    """Yield at least one frame."""
    known = queries.classifiers(connection)
    query = _verdict_ids(connection, selection).order_by(verdicts.c.id.desc())
    ids = fetch(connection, query.limit(selection.limit))["id"].to_numpy()[::-1]

    names = queries.label_names(connection)
    models, described = queries.model_versions(connection), known.astype("str")
    labellers = labeller_names(connection)
    has_kinds = labellers or connection.scalar(
        select(labels.c.id).where(labels.c.correction).limit(1)
    )
    has_tokens = connection.scalar(
        select(verdicts.c.id).where(verdicts.c.input_tokens.is_not(None)).limit(1)
    )
    for rows in _pages(connection, verdicts, ids):
        history = fetch_by_ids(connection, HISTORY, labels.c.item_id, rows["item_id"].unique())
        slot = ["item_id", "axis_id"]
        label = rows[slot].merge(current(connection, history), how="left", on=slot)
        classifier = described.loc[rows["classifier_id"]].reset_index(drop=True)
        own = {
            "label": _named(label["value_id"], names),
            "classifier": classifier["name"].astype("str"),
            "type": _text_or_missing(classifier["type"]),
            "verdict": _named(rows["value_id"], names),
            "confidence": rows["confidence"],
            "probabilities": pd.Series(
                _distributions(rows["probabilities"].tolist(), names), dtype=object
            ),
            "latency_ms": rows["latency_ms"],
            "cost_usd": rows["cost_usd"],
            "outcome": _named(
                rows["outcome"], {i: outcome.value for i, outcome in enumerate(OUTCOMES)}
            ),
            "score": rows["score"],
            "version": _text_or_missing(classifier["version"]),
            "model_version": _named(rows["model_version_id"], models),
            "in_sample": rows["in_sample"],
            "chance": label["chance"],
            "label_chosen": label["chosen"].eq(True),
            "sampled": rows["sampled"],
            "judged_at": as_times(rows["judged_at"]),
            "rationale": rows["rationale"].astype("str"),
            "reason_code": rows["reason_code"].astype("str"),
        }
        if has_tokens:
            own |= {name: rows[name].astype("Int64") for name in TOKEN_COUNTS}
        if has_kinds:  # So that the label is known as a repeat of the one in an export of labels.
            own |= {"labelled_at": as_times(label["labelled_at"]), **_kinds(label, labellers)}
        yield _with_items(connection, rows, own, selection)


def label_pages(connection: Connection, selection: Selection) -> Iterator[pd.DataFrame]:
    """Yield at least one frame of the current labels, or of everyone's."""
    listed = _listed_labels(connection, selection)
    ids = np.sort(listed.index)
    if selection.limit is not None:
        ids = ids[max(len(ids) - selection.limit, 0) :]
    names, labellers = queries.label_names(connection), labeller_names(connection)
    for rows in _pages(connection, labels, ids):
        page = listed.loc[rows["id"]].reset_index()
        own = {
            "label": _named(rows["value_id"], names),
            "label_source": rows["source"].astype("str"),
            "labelled_at": as_times(rows["labelled_at"]),
            "chance": page["chance"],
            "label_chosen": page["chosen"],
            **_kinds(page, labellers),
        }
        if selection.everyone:
            own["label_counts"] = page["counts"]
        yield _with_items(connection, rows, own, selection)


def _kinds(rows: pd.DataFrame, labellers: Mapping[int, str]) -> dict[str, Any]:
    return {
        "labeller": _named(rows["labeller_id"], labellers),
        "label_correction": rows["correction"].eq(True),
        "label_saw_verdicts": rows["saw_verdicts"].eq(True),
    }


def count_verdicts(connection: Connection, selection: Selection) -> int:
    """Count what `verdict_pages` would list with no limit."""
    query = _verdict_ids(connection, selection).with_only_columns(func.count(verdicts.c.id))
    return connection.scalar(query) or 0


def count_labels(connection: Connection, selection: Selection) -> int:
    return len(_listed_labels(connection, selection))


def _verdict_ids(connection: Connection, selection: Selection) -> queries.Query:
    """The gateway's merged answer is included only when it is named."""
    query = _narrowed(connection, select(verdicts.c.id), verdicts, selection)
    known = queries.classifiers(connection)
    wanted = known.index[known["type"] != MERGED].tolist()
    if classifiers := selection.classifiers:
        wanted = [id_ for name in classifiers for id_ in queries.pick_classifiers(known, name)]
    return query.where(verdicts.c.classifier_id.in_(wanted))


def _listed_labels(connection: Connection, selection: Selection) -> pd.DataFrame:
    history = fetch_columns(connection, _narrowed(connection, HISTORY, labels, selection))
    counting = current(connection, history)
    listed = (latest_of_each(history) if selection.everyone else counting).set_index("id")
    return listed.assign(counts=listed.index.isin(counting["id"]))


def _narrowed(
    connection: Connection, query: queries.Query, table: Table, selection: Selection
) -> queries.Query:
    if selection.axis is not None:
        query = query.where(table.c.axis_id == queries.find_axis(connection, selection.axis).id)
    return selection.window.narrow(query, table)


def _pages(connection: Connection, table: Table, ids: Any) -> Iterator[pd.DataFrame]:
    large = [column for column in table.c if column.name in _LARGE_COLUMNS]
    small = select(*(column for column in table.c if column.name not in _LARGE_COLUMNS))
    for start in range(0, max(len(ids), 1), _PAGE_ROWS):
        page = ids[start : start + _PAGE_ROWS]
        rows = fetch_by_ids(connection, small, table.c.id, page).sort_values(
            "id", ignore_index=True
        )
        if large:
            found = fetch_among(connection, select(table.c.id, *large), table.c.id, page)
            rows = rows.join(found.set_index("id"), on="id")
        yield rows


def _with_items(
    connection: Connection, rows: pd.DataFrame, own: dict[str, Any], selection: Selection
) -> pd.DataFrame:
    stored = fetch_by_ids(connection, select(items), items.c.id, rows["item_id"].unique())
    item = stored.set_index("id").loc[rows["item_id"]].reset_index(drop=True)
    bodies: dict[int, str] = {}
    if selection.include_text:
        bodies = queries.text_bodies(connection, np.union1d(stored["text_id"], stored["system_id"]))
    frame = pd.DataFrame(
        {
            "id": item["external_id"].astype("str"),
            "text": _named(item["text_id"], bodies),
            "axis": _named(rows["axis_id"], queries.axis_names(connection)),
            **own,
            "session": item["session"].astype("str"),
            "timestamp": as_times(item["timestamp"]),
            "id_source": _text_or_missing(item["id_source"]),
            "text_cut": item["cut"],
            "system": _named(item["system_id"], bodies),
        }
    )
    return frame if selection.include_text else frame.drop(columns=[*TEXT_COLUMNS], errors="ignore")


def _named(ids: "pd.Series[Any]", names: Mapping[int, str]) -> "pd.Series[str]":
    codes, distinct = pd.factorize(ids, use_na_sentinel=False)
    return pd.Series(pd.array([names.get(id_) for id_ in distinct.tolist()], "str").take(codes))


def _distributions(blobs: list[bytes | None], names: Mapping[int, str]) -> list[Any]:
    """Return what `unpack` gives for each blob, or None."""
    given = unpack_many(blobs)
    codes, ids = pd.factorize(given.label_id)
    named = np.array([names[id_] for id_ in ids.tolist()], dtype=object)[codes]
    pairs = zip(named.tolist(), given.probability.tolist(), strict=True)
    unpacked = []
    for blob, size in zip(
        blobs, np.bincount(given.row, minlength=len(blobs)).tolist(), strict=True
    ):
        distribution = dict(islice(pairs, size)) if blob else None
        has_merged_labels = distribution and len(distribution) < size
        unpacked.append(unpack(blob, names) if blob and has_merged_labels else distribution)
    return unpacked


def _text_or_missing(values: "pd.Series[Any]") -> "pd.Series[str]":
    return values.astype("str").where(values != "")


def as_times(micros: "pd.Series[Any]") -> "pd.Series[pd.Timestamp]":
    # Through whole numbers, since pandas would round a float of this size.
    return pd.to_datetime(micros.astype("Int64"), unit="us", utc=True).dt.as_unit("us")
