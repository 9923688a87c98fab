"""Each night's sums, which are all that the alarms need, and their cache in the store.

The sums of a night depend on that night's rows alone. The cache is checked against those rows on
every read, so it changes how long a check takes and never its answer.
"""

import hashlib
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sqlalchemy import Connection, func, select

import routelab
from routelab.core.errors import StoreError
from routelab.evaluation.changes import Tally
from routelab.evaluation.design import Floats, Ints
from routelab.evaluation.queue import SAMPLE_STREAM, random_keys
from routelab.lab.evidence.evidence import Evidence
from routelab.lab.evidence.nights import Night
from routelab.lab.evidence.related import RelatedItems
from routelab.lab.nightly import kinds
from routelab.lab.nightly.kinds import Key
from routelab.lab.nightly.metrics import Metric, coverage, definition_of, metrics_of
from routelab.lab.nightly.traffic import Traffic, everyone, load_traffic
from routelab.store import schema
from routelab.store.bookmarks import NIGHTLY_SUMS, read_bookmark, write_bookmark
from routelab.store.database import Store
from routelab.store.schema import items, labels, requests, rounds, verdicts

HISTORY_NIGHTS = 730
NOBODY = Key(kinds.COVERAGE.name)
"""Its tally is the coverage of any classifier that saw nothing that night."""
_FORMAT = 1
"""Raise this when a metric's definition changes, so that cached sums are made again."""
_TEXTS_KEPT = 400
_MOST_SEARCHED = 1000
_QUARTER_HOUR = 900_000_000
_WAIT_SECONDS = 2


@dataclass(eq=False)
class NightSums:
    day: date
    items: int
    tallies: dict[Key, Tally]
    """Of values for which higher is worse."""
    limits: dict[Key, float]
    covariances: dict[Key, dict[str, float]]
    """Of a metric's total with those of its classifiers' errors and confidence, by `covariance_name`."""
    versions: dict[str, list[str]]
    """By classifier. That of the merged answer is the version of the config."""
    models: dict[str, dict[str, dict[str, int]]]
    """The number of calls, by classifier, its version, and the model that answered."""
    standby: list[str]
    """The classifiers that get only what others leave: gated ones and fallbacks."""
    texts: list[int]
    """The ids of a sample of texts, no two from one session."""
    stamp: str = ""
    unfamiliar: dict[str, list[int]] = field(default_factory=dict)
    """The texts in unfamiliar words, by a digest of the nights that gave the vocabulary."""

    def to_json(self) -> dict[str, Any]:
        by_key = {name: list(getattr(self, name).items()) for name in _BY_KEY}
        return vars(self) | by_key | {"day": str(self.day)}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "NightSums":
        by_key: dict[str, Any] = {
            name: {Key(*key): value for key, value in saved[name]} for name in _BY_KEY
        }
        by_key["tallies"] = {key: Tally(*sums) for key, sums in by_key["tallies"].items()}
        by_key["day"] = date.fromisoformat(saved["day"])
        return cls(**saved | by_key)


_BY_KEY = ("tallies", "limits", "covariances")


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def sum_up(traffic: Traffic, day: date) -> NightSums:
    axes = [replace(one, find_related=partial(_related, one)) for one in traffic.axes]
    metrics = metrics_of(replace(traffic, axes=axes)) | {NOBODY: coverage(NOBODY, axes[0])}
    tallies = {key: Tally.of(metric.badness, metric.design) for key, metric in metrics.items()}
    limits = {key: metric.limit for key, metric in metrics.items() if metric.limit is not None}
    session = traffic.items["session"].to_numpy()
    # A request that has no session is a session of its own.
    group = np.where(session, session, session.max() + 1 + np.arange(len(session)))
    versions, models, standby = {}, dict[str, Any](), set()
    for evidence in axes:
        for name, judged in everyone(evidence).items():
            versions[name] = judged.versions
            if judged.gated:
                standby.add(name)
            if fallback := definition_of(traffic, judged)[1].get("fallback"):
                standby.add(fallback)
        models |= {name: _models(traffic, one.rows) for name, one in evidence.classifiers.items()}
    return NightSums(
        day=day,
        items=len(session),
        tallies=tallies,
        limits=limits,
        covariances=_covariances(metrics, tallies, group),
        versions=versions,
        models=models,
        standby=sorted(standby),
        texts=_sample_of_texts(axes[0], group),
    )


def _sample_of_texts(evidence: Evidence, group: Ints) -> list[int]:
    text = evidence.items["text_id"].to_numpy()
    order = np.argsort(random_keys(evidence.item_ids, SAMPLE_STREAM))
    order = order[text[order] != 0]
    one_of_each_group = order[~pd.Series(group[order]).duplicated().to_numpy()]
    ids: list[int] = pd.unique(text[one_of_each_group])[:_TEXTS_KEPT].tolist()
    return ids


def _related(evidence: Evidence, at: Ints) -> RelatedItems:
    """The search for near-duplicates is slow, and on many requests the minimum changes decide."""
    if 0 < len(at) <= _MOST_SEARCHED:
        return evidence.find_related(at)
    sessions, texts = (evidence.items[name].to_numpy() for name in ("session", "text_id"))
    return RelatedItems(sessions, texts, None)


def _models(traffic: Traffic, rows: pd.DataFrame) -> dict[str, dict[str, int]]:
    version, model = (rows[name].to_numpy() for name in ("classifier_id", "model_version_id"))
    return {
        traffic.versions[own]: {
            traffic.models[id_]: calls
            for id_, calls in enumerate(np.bincount(model[version == own]).tolist())
            if id_ and calls
        }
        for own in np.unique(version[model != 0]).tolist()
    }


def _covariances(
    metrics: dict[Key, Metric], tallies: dict[Key, Tally], group: Ints
) -> dict[Key, dict[str, float]]:
    def by_session(key: Key) -> Floats:
        """Each session's part in the metric's deviation, scaled to the variance of its total."""
        metric, tally = metrics[key], tallies[key]
        terms = metric.design.weights * (metric.badness - tally.mean)
        sums: Floats = np.bincount(group[metric.at], terms, group.max() + 1).astype(float)
        return sums * math.sqrt(tally.spread / max(float(sums @ sums), 1e-12))

    related = (kinds.ANSWERED_RIGHT, *kinds.SIGNS)
    parts = {key: by_session(key) for key in metrics if key.kind in related and tallies[key].spread}
    anchors = [key for key in parts if key.kind in (kinds.ANSWERED_RIGHT, kinds.CONFIDENCE)]
    return {
        key: {
            covariance_name(anchor): float(parts[key] @ parts[anchor])
            for anchor in anchors
            if anchor.axis == key.axis and anchor.classifier in key.classifiers
        }
        for key in parts
    }


def covariance_name(anchor: Key) -> str:
    return f"{anchor.kind_name}: {anchor.classifier}"


@dataclass(frozen=True, eq=False)
class SumsHistory:
    nights: list[NightSums]
    """The nights that had traffic, up to the watched one."""
    _name: str
    _saved: dict[str, Any] | None
    _head: dict[str, Any]
    _later: dict[str, Any]
    """The cached sums of nights after the watched one."""

    def save(self, store: Store) -> None:
        """Cache the sums. A store that is read-only or busy is only checked more slowly."""
        nights = {str(sums.day): sums.to_json() for sums in self.nights} | self._later
        marks = {day: (sums["stamp"], sums["unfamiliar"]) for day, sums in nights.items()}
        document = self._head | {"digest": digest(self._head, sorted(marks.items()))}
        if not nights or (self._saved and self._saved["digest"] == document["digest"]):
            return
        impatient = Store(store.location, _WAIT_SECONDS)
        with suppress(StoreError), impatient.write() as connection:
            write_bookmark(connection, self._name, document | {"nights": nights})
        impatient.close()


def load_sums(
    connection: Connection, night: Night, axes: Sequence[str], tonight: Traffic
) -> SumsHistory:
    name = f"{NIGHTLY_SUMS} {digest(night.zone, sorted(axes))}"
    saved = read_bookmark(connection, name)
    head = {"setting": _setting(connection), "last_verdict": _last_verdict(connection)}
    cached: dict[str, Any] = {}
    if saved and saved["setting"] == head["setting"]:
        changed = _nights_judged_after(connection, saved["last_verdict"], night.zone)
        cached = {day: sums for day, sums in saved["nights"].items() if day not in changed}
    nights = []
    for past in _nights_with_traffic(connection, night):
        stamp, sums = _stamp(connection, past), cached.get(str(past.day))
        if sums and sums["stamp"] == stamp:
            nights.append(NightSums.from_json(sums))
            continue
        traffic = tonight if past == night else load_traffic(connection, past.window(), axes)
        nights.append(replace(sum_up(traffic, past.day), stamp=stamp))
    later = {day: sums for day, sums in cached.items() if day > str(night.day)}
    return SumsHistory(nights, name, saved, head, later)


def _nights_with_traffic(connection: Connection, last: Night) -> Iterator[Night]:
    window = last.window(HISTORY_NIGHTS)
    while moment := connection.scalar(window.narrow_items(select(func.min(items.c.seen_at)))):
        night = Night.containing(moment, last.zone)
        yield night
        window = replace(window, since=night.start(1))


def _setting(connection: Connection) -> str:
    """What all nights' sums depend on, besides their own rows."""
    names = schema.label_names.c
    merged = select(*names["id", "merged_into"]).where(names.merged_into.is_not(None))
    renames = [tuple(row) for row in connection.execute(merged.order_by(names.id))]
    return digest(_FORMAT, routelab.__version__, renames)


def _last_verdict(connection: Connection) -> int:
    return connection.scalar(select(func.max(verdicts.c.id))) or 0


def _nights_judged_after(connection: Connection, verdict_id: int, zone: str) -> set[str]:
    """Verdicts are only ever added. Whatever changes or deletes one also deletes the cache."""
    new = select(verdicts.c.item_id).where(verdicts.c.id > verdict_id)
    quarters = select(items.c.seen_at // _QUARTER_HOUR).where(items.c.id.in_(new)).distinct()
    moments = (int(quarter) * _QUARTER_HOUR for quarter in connection.scalars(quarters))
    return {str(Night.containing(moment, zone).day) for moment in moments}


def _stamp(connection: Connection, night: Night) -> str:
    """A digest that changes with the night's items, requests and labels."""
    window, count = night.window(), func.count
    of_items = select(count(), func.sum(items.c.id), func.sum(items.c.text_id))
    of_items = of_items.add_columns(count(items.c.session), count(requests.c.item_id))
    of_items = window.narrow_items(of_items.select_from(items.outerjoin(requests)))
    chances = func.sum(func.round(labels.c.chance * 1e9))
    of_labels = select(count(), func.sum(labels.c.id), count(labels.c.chosen), chances)
    of_labels = of_labels.where(labels.c.undone.is_not(True))
    counted = connection.execute(window.narrow(of_labels, labels)).one()
    parts = [*connection.execute(of_items).one(), *counted]
    *_, any_chosen, any_drawn = counted
    # The weights of drawn labels depend on what the queue could reach.
    if any_chosen or any_drawn:
        row, start, end = rounds.c, night.start(), night.start(1)
        overlaps = (func.coalesce(row.since, start) < end) & (func.coalesce(row.until, end) > start)
        parts.append(connection.scalar(select(func.max(row.id)).where(overlaps)))
    return digest(*parts)
