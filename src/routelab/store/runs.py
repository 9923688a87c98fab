"""What a run reads and writes: items as requests, paid replies, and fresh verdicts."""

import json
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import ColumnElement, Connection, bindparam, select

from routelab.core import times
from routelab.core.hashing import text_hash
from routelab.core.request import Request
from routelab.core.verdict import MERGED, Outcome, Verdict
from routelab.evaluation.queue import SAMPLE_STREAM, random_keys
from routelab.store import schema
from routelab.store.bulk import batches, fetch, fetch_among, insert_rows, rows_among
from routelab.store.encoding import VERDICT_COLUMNS, verdict_row
from routelab.store.erased import erased_hashes, tombstones_of
from routelab.store.names import Names
from routelab.store.queries import OLDEST_FIRST, REQUESTS, Window
from routelab.store.schema import FAILED, calls, classifiers, items, texts, verdicts

_ITEMS_AT_ONCE = 2000
_CACHED_FIELDS = [
    field.name for field in fields(Verdict) if field.name not in ("classifier", "is_final")
]
_FORGET_CALLS = calls.delete().where(calls.c.key.in_(bindparam("keys", expanding=True)))

LatestVerdicts = dict[tuple[int, str], tuple[str, bool]]
"""By item and classifier name: the latest version that judged it, and whether that failed."""


@dataclass(frozen=True, slots=True)
class StoredItem:
    id: int
    text_id: int
    request: Request


def runnable_items(connection: Connection, window: Window) -> NDArray[np.int64]:
    query = window.narrow_items(
        select(items.c.id).where(items.c.text_id.is_not(None), ~items.c.cut)
    )
    return np.sort(fetch(connection, query)["id"].to_numpy(np.int64))


def in_random_order(item_ids: NDArray[np.int64]) -> NDArray[np.int64]:
    """Shuffle by fixed random keys, so that all classifiers' samples hold the same items."""
    return item_ids[np.argsort(random_keys(item_ids, SAMPLE_STREAM))]


def sample_items(connection: Connection, window: Window, most: int) -> list[StoredItem]:
    chosen = in_random_order(runnable_items(connection, window))[:most]
    return list(load_items(connection, chosen.tolist()))


def load_items(connection: Connection, item_ids: Iterable[int]) -> Iterator[StoredItem]:
    """Yield the items that have a text, in the order of their ids."""
    query = REQUESTS.where(items.c.text_id.is_not(None)).order_by(items.c.id)
    for batch in batches(sorted(item_ids), _ITEMS_AT_ONCE):
        rows = connection.execute(query.where(among(items.c.id, batch))).all()
        for id_, text_id, *parts in rows:
            yield StoredItem(id_, text_id, Request.from_stored(*parts))


def among(column: ColumnElement[int], ids: Sequence[int]) -> ColumnElement[bool]:
    # A first run asks for unbroken ranges, and a range costs far less to bind than a list.
    if ids and max(ids) - min(ids) + 1 == len(set(ids)):
        return column.between(min(ids), max(ids))
    return column.in_(bindparam("ids", list(ids), expanding=True))


def latest_verdicts(
    connection: Connection,
    item_ids: Sequence[int],
    names: Sequence[str] | None = None,
    outdated: Container[tuple[int, str]] = (),
) -> LatestVerdicts:
    """A merged verdict no longer counts once a failure that came before it has been retried.

    Nor do the verdicts of the runs and classifiers in `outdated`.
    """
    query = (
        select(verdicts.c.item_id, classifiers.c.name, classifiers.c.version)
        .add_columns(verdicts.c.axis_id, verdicts.c.outcome, verdicts.c.run_id)
        .join(classifiers, classifiers.c.id == verdicts.c.classifier_id)
        .where(among(verdicts.c.item_id, item_ids))
        .order_by(*OLDEST_FIRST)
    )
    if names is not None:
        query = query.where(classifiers.c.name.in_(names))
    outcomes: dict[tuple[int, str], tuple[str, dict[int, int]]] = {}
    for item, name, version, axis, outcome, run in connection.execute(query).all():
        version = "" if (run, name) in outdated else version
        if outcomes.get((item, name), ("",))[0] != version or (item, name) not in outcomes:
            outcomes[item, name] = (version, {})
        if outcomes[item, name][1].get(axis) == FAILED and outcome != FAILED and name != MERGED:
            outcomes.pop((item, MERGED), None)
        outcomes[item, name][1][axis] = outcome
    return {key: (version, FAILED in axes.values()) for key, (version, axes) in outcomes.items()}


def under_other_thresholds(
    connection: Connection, thresholds: Mapping[str, Mapping[str, Any]]
) -> set[tuple[int, str]]:
    """Find the runs in which a named classifier had other thresholds, as pairs of run and name."""
    return {
        (run, name)
        for run, details in connection.execute(select(*schema.runs.c["id", "details"]))
        for name, wanted in thresholds.items()
        if json.loads(details).get("thresholds", {}).get(name, {}) != wanted
    }


def save_definitions(
    connection: Connection, definitions: Mapping[tuple[str, str, str], Mapping[str, Any]]
) -> None:
    """Record what a config says about classifiers, by their name, type and version."""
    names = Names(connection)
    for identity, definition in definitions.items():
        update = classifiers.update().where(classifiers.c.id == names.classifier(*identity))
        connection.execute(update.values(definition=json.dumps(definition)))


def start_run(connection: Connection, details: Mapping[str, Any]) -> int:
    insert = schema.runs.insert().values(started_at=times.now(), details=json.dumps(details))
    return int(connection.execute(insert.returning(schema.runs.c.id)).scalar_one())


def save_verdicts(
    connection: Connection, run_id: int, given: Iterable[tuple[int, Verdict]]
) -> None:
    names, now, given = Names(connection), times.now(), list(given)
    # An item may have been erased while it was being judged.
    if erased := tombstones_of(connection, (item_id for item_id, _ in given)):
        given = [
            (item_id, replace(verdict, rationale=None) if item_id in erased else verdict)
            for item_id, verdict in given
        ]
    rows = [
        (item_id, names.axis(verdict.axis), run_id, now, *verdict_row(names, verdict))
        for item_id, verdict in given
    ]
    columns = ("item_id", "axis_id", "run_id", "judged_at", *VERDICT_COLUMNS)
    insert_rows(connection, verdicts, columns, rows)


def call_key(version: str, text: str) -> bytes:
    return text_hash(f"{version}\0{text}")


def cached_calls(connection: Connection, keys: Iterable[bytes]) -> dict[bytes, str]:
    found = fetch_among(connection, select(calls.c.key, calls.c.verdicts), calls.c.key, keys)
    return dict(zip(found["key"], found["verdicts"], strict=True))


def save_calls(connection: Connection, replies: Mapping[bytes, tuple[int | None, str]]) -> None:
    """Store each reply's text id and encoded verdicts by key, replacing any other run's."""
    connection.execute(_FORGET_CALLS, {"keys": list(replies)})
    now = times.now()
    # A request may have been erased while its call was in flight, though others keep its text.
    asked = {text_id for text_id, _ in replies.values() if text_id is not None}
    kept = dict(rows_among(connection, select(texts.c.id, texts.c.hash), texts.c.id, asked))
    erased = erased_hashes(connection, kept.values())
    rows = [
        (key, text_id, now, without_rationales(encoded) if kept.get(text_id) in erased else encoded)
        for key, (text_id, encoded) in replies.items()
        if text_id is None or text_id in kept
    ]
    insert_rows(connection, calls, ("key", "text_id", "called_at", "verdicts"), rows)


def encode_call(given: Sequence[Verdict]) -> str:
    """Encode verdicts without the classifier's name, so that renaming it costs nothing."""
    return json.dumps(
        [
            {key: value for key in _CACHED_FIELDS if (value := getattr(verdict, key)) is not None}
            for verdict in given
        ],
        separators=(",", ":"),
    )


def without_rationales(encoded: str) -> str:
    answers = json.loads(encoded)
    for answer in answers:
        answer.pop("rationale", None)
    return json.dumps(answers, separators=(",", ":"))


def has_failure(encoded: str) -> bool:
    return any(answer["outcome"] == Outcome.FAILED for answer in json.loads(encoded))


def decode_call(encoded: str, classifier: str) -> list[Verdict]:
    return [
        Verdict(**answer | {"classifier": classifier, "outcome": Outcome(answer["outcome"])})
        for answer in json.loads(encoded)
    ]
