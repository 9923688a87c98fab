"""Stored requests in the order in which they came, with their verdicts, labels and routes."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sqlalchemy import Connection, exists, func, select

from routelab.core.request import Request
from routelab.core.verdict import MERGED, TOKEN_COUNTS, Reason, Verdict
from routelab.store import queries
from routelab.store.bookmarks import ARBITER_IMPORTS, read_bookmark
from routelab.store.bulk import batches, fetch, fetch_among, rows_among
from routelab.store.encoding import unpack
from routelab.store.labels import HISTORY, current
from routelab.store.queries import Window
from routelab.store.schema import FAILED, OUTCOMES, classifiers, items, labels, requests, verdicts

_ITEMS_AT_ONCE = 500
_LABELS_AT_ONCE = 20_000
_TYPICAL_CALLS = 2000
_LIVE_SECONDS = 60
"""A verdict given this soon after a gateway got the request is its own, unless a run gave it."""

_VERDICTS = select(
    *verdicts.c["item_id", "classifier_id", "axis_id", "judged_at", "sampled", "run_id"],
    *verdicts.c["cost_usd", "outcome", "value_id", "confidence", "probabilities", "score"],
    *verdicts.c["model_version_id", "latency_ms", "rationale", "in_sample", "reason_code"],
    *verdicts.c[*TOKEN_COUNTS],
).order_by(*queries.OLDEST_FIRST)


class Recorded(NamedTuple):
    """What a gateway did with a request. Every field is None if it came from a plain table."""

    status: int | None
    decided_by: str | None
    provider: str | None
    model: str | None
    served_provider: str | None
    served_model: str | None
    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    latency_ms: float | None
    details: str | None
    cache_read_tokens: int | None
    cache_write_tokens: int | None
    cache_write_1h_tokens: int | None


_REQUESTS = queries.REQUESTS.add_columns(
    *items.c["cut", "session", "seen_at", "id_source"], *requests.c[*Recorded._fields]
)


@dataclass(slots=True)
class StoredRequest:
    id: int
    text_id: int
    request: Request
    has_text: bool
    """It has its whole text, so a classifier can be run on it."""
    session: str | None
    at: float
    recorded: Recorded
    verdicts: dict[str, dict[str, Verdict]] = field(default_factory=dict)
    """By the key of their classifier, and by axis: those that the gateway got, else the latest."""
    labels: dict[str, str] = field(default_factory=dict)
    """Labels by axis, under today's names. Verdicts keep the names that they came with."""
    has_chosen_label: bool = False
    """It has a label that was chosen for training. That is no fair test, so `labels` lacks it."""
    label_weight: float = 1.0
    """One over the probability that it was labelled, where that is known."""
    live: list[Verdict] = field(default_factory=list)
    """The verdicts that the gateway got for it, its shadows' included, without probabilities."""
    knows_system: bool = True
    """False if it may have had a system prompt that was not kept."""
    from_arbiter: bool = False

    @property
    def calls(self) -> Iterable[Verdict]:
        """One live verdict of each classifier. Each carries the whole call's cost and time."""
        named = {verdict.classifier: verdict for verdict in self.live}
        named.pop(MERGED, None)
        return named.values()


def items_in_time_order(connection: Connection, window: Window) -> list[int]:
    query = window.narrow_items(select(items.c.id)).order_by(items.c.seen_at, items.c.id)
    return fetch(connection, query)["id"].tolist()


def has_pinned_requests(connection: Connection) -> bool:
    return bool(connection.scalar(select(exists().where(requests.c.decided_by == "pin"))))


def pinned_items(connection: Connection, window: Window) -> list[int]:
    """The turns that followed a pin, about which the gateway asked no classifier."""
    query = select(items.c.id).join_from(items, requests).where(requests.c.decided_by == "pin")
    return fetch(connection, window.narrow_items(query))["id"].tolist()


def typical_call(connection: Connection, classifier: str) -> tuple[float | None, float | None]:
    """The mean cost and latency of a classifier's latest calls, where those are known."""
    own = select(classifiers.c.id).where(classifiers.c.name == classifier)
    latest = (
        select(verdicts.c.cost_usd, verdicts.c.latency_ms)
        .where(verdicts.c.classifier_id.in_(own), verdicts.c.outcome != FAILED)
        .where(verdicts.c.reason_code.is_(None), func.coalesce(verdicts.c.latency_ms, 1) > 0)
        .order_by(verdicts.c.id.desc())
        .limit(_TYPICAL_CALLS)
        .subquery()
    )
    cost, latency = connection.execute(select(*map(func.avg, latest.c))).one()
    return cost, latency


def stored_requests(
    connection: Connection,
    item_ids: Sequence[int],
    wanted: Mapping[int, str],
    *,
    latest: bool = False,
) -> Iterator[StoredRequest]:
    """`wanted` gives a key to each stored classifier whose verdicts are needed.

    The verdict that the gateway itself got counts. With `latest`, the newest does, as in `compare`.
    """
    reader = _Reader(connection, wanted)
    for block in batches(item_ids, _LABELS_AT_ONCE):
        labelled = reader.labels(block)
        for batch in batches(block, _ITEMS_AT_ONCE):
            found = reader.requests(batch)
            reader.add_verdicts(found, latest)
            for item in labelled.keys() & batch:
                _add_labels(found[item], labelled[item])
            yield from map(found.__getitem__, batch)


class _Label(NamedTuple):
    axis: str
    value: str
    chosen: bool
    probability: float


def _add_labels(stored: StoredRequest, given: list[_Label]) -> None:
    fair = [label for label in given if not label.chosen]
    stored.has_chosen_label = len(fair) < len(given)
    stored.labels = {label.axis: label.value for label in fair}
    if known := [label.probability for label in fair if not math.isnan(label.probability)]:
        stored.label_weight = 1 / max(known)


class _Reader:
    def __init__(self, connection: Connection, wanted: Mapping[int, str]) -> None:
        self._connection, self._wanted = connection, wanted
        self._arbiter_sources = read_bookmark(connection, ARBITER_IMPORTS) or {}
        self._axes = queries.axis_names(connection)
        self._names = queries.label_names(connection)
        self._given_names = queries.names_as_given(connection)
        self._models = queries.model_versions(connection)
        known = queries.classifiers(connection)
        self._identities = {
            id_: (name, type_ or None) for id_, name, type_, _ in known.itertuples()
        }

    def requests(self, batch: list[int]) -> dict[int, StoredRequest]:
        found = {}
        for row in rows_among(self._connection, _REQUESTS, items.c.id, batch):
            id_, text_id, text, system, facts, turns, cut, session, seen_at, source = row[:10]
            request = Request.from_stored(text or "", system, facts, turns)
            whole, recorded = text is not None and not cut, Recorded._make(row[10:])
            found[id_] = stored = StoredRequest(
                id_, text_id or 0, request, whole, session, seen_at / 1e6, recorded
            )
            # A gateway that captured the messages also counted their tokens.
            captured = whole and (facts is None or '"tokens":' in facts)
            stored.from_arbiter = source in self._arbiter_sources
            stored.knows_system = captured or system is not None
        return found

    def add_verdicts(self, found: Mapping[int, StoredRequest], latest: bool) -> None:
        live = set()
        for row in rows_among(self._connection, _VERDICTS, verdicts.c.item_id, found):
            item, classifier, axis_id, judged_at, sampled, run_id = row[:6]
            if (slot := row[:3]) in live and not latest:
                continue
            stored = found[item]
            soon = (judged_at or 0) / 1e6 <= stored.at + _LIVE_SECONDS
            axis = self._axes[axis_id]
            if soon and run_id is None and stored.recorded.status is not None:
                verdict = self._decode(axis, row[6:], with_probabilities=False)
                verdict.classifier, verdict.type = self._identities[classifier]
                verdict.sampled = bool(sampled)
                stored.live.append(verdict)
                if not sampled:
                    live.add(slot)
            if (key := self._wanted.get(classifier)) is not None:
                stored.verdicts.setdefault(key, {})[axis] = self._decode(axis, row[6:])

    def _decode(self, axis: str, row: Sequence[Any], with_probabilities: bool = True) -> Verdict:
        cost, outcome, value, confidence, packed, score, model, latency, why, in_sample = row[:10]
        code, sent, got, cache_read, cache_write = row[10:]
        return Verdict(
            axis,
            "",
            None,
            None,
            OUTCOMES[outcome],
            self._given_names.get(value),
            confidence,
            unpack(packed, self._given_names) if packed and with_probabilities else None,
            score,
            self._models.get(model),
            latency,
            cost,
            why,
            bool(in_sample),
            reason_code=code and Reason(code),
            input_tokens=sent,
            output_tokens=got,
            cache_read_tokens=cache_read,
            cache_write_tokens=cache_write,
        )

    def labels(self, item_ids: list[int]) -> dict[int, list[_Label]]:
        found: dict[int, list[_Label]] = {}
        if len(history := fetch_among(self._connection, HISTORY, labels.c.item_id, item_ids)):
            latest = current(self._connection, history)
            columns = latest[["item_id", "axis_id", "value_id", "chosen", "chance"]]
            for item, axis, value, chosen, probability in columns.itertuples(index=False):
                label = _Label(self._axes[axis], self._names[value], chosen, probability)
                found.setdefault(item, []).append(label)
        return found
