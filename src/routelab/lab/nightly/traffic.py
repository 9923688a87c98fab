"""What the watch reads from a store: some weeks of traffic, as arrays."""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sqlalchemy import Connection, case, func, select

from routelab.evaluation.design import Floats, Ints
from routelab.lab.evidence.confidence import load_confidences
from routelab.lab.evidence.evidence import ClassifierVerdicts, Evidence, load_evidence
from routelab.lab.nightly.job import Night
from routelab.store import queries
from routelab.store.bulk import fetch, fetch_among
from routelab.store.queries import Window
from routelab.store.schema import FAILED, classifiers, items, requests, texts, verdicts

_COLUMNS = ("confidence", "model_version_id", "latency_ms", "cost_usd")
# Scripts that have no spaces count each character as a word.
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]|[^\W\d_]{2,}")
_CHARS_READ = 2000


@dataclass(frozen=True, eq=False)
class Traffic:
    axes: list[Evidence]
    """All on the same items. Each classifier also has `confidence_score` and `ever_failed`."""
    age: Ints
    """For each item, how many nights before the watched one it came."""
    definitions: Mapping[int, Mapping[str, Any]]
    """By classifier version, so that a past night is size to the bound of its own time."""
    models: Mapping[int, str]
    forwarded: pd.DataFrame
    """For each item that went to a provider, its position (`at`) and `failed_or_rerouted`."""
    words: Callable[[Iterable[int]], Mapping[int, set[str]]]
    """The words of texts, by their ids."""


def words_of(text: str) -> set[str]:
    return set(_WORD.findall(text.lower()))


def latest_night(connection: Connection, yesterday: Night) -> Night:
    newest = select(func.max(items.c.seen_at))
    ended = newest.where(items.c.seen_at < yesterday.start(1))
    moment = connection.scalar(ended) or connection.scalar(newest)
    return Night.containing(moment, yesterday.zone) if moment else yesterday


def sampled_already(connection: Connection, night: Night) -> dict[str, int]:
    """Count the night's items that each classifier was given as a random sample."""
    query = select(classifiers.c.name, func.count(verdicts.c.item_id.distinct()))
    query = query.select_from(verdicts.join(classifiers)).where(verdicts.c.sampled)
    rows = connection.execute(night.window().narrow(query, verdicts).group_by(classifiers.c.name))
    return {name: size for name, size in rows}  # noqa: C416


def load_traffic(connection: Connection, night: Night, nights: int, axes: Sequence[str]) -> Traffic:
    window, named = night.window(nights), list[str | None](axes) or [None]
    loaded = [load_evidence(connection, axis, window, columns=_COLUMNS) for axis in named]
    midnights = [night.start(-age) for age in reversed(range(nights))]
    age = nights - np.searchsorted(midnights, loaded[0].items["seen_at"].to_numpy(), "right")
    defined = select(*classifiers.c["id", "definition"]).where(classifiers.c.definition != "")
    return Traffic(
        [_with_more_columns(connection, evidence, window) for evidence in loaded],
        age,
        {id_: json.loads(definition) for id_, definition in connection.execute(defined)},
        queries.model_versions(connection),
        _forwarded(connection, loaded[0], window),
        partial(_words, connection),
    )


def _with_more_columns(connection: Connection, evidence: Evidence, window: Window) -> Evidence:
    # A later run retries failed calls, and its answers must not hide that they failed in service.
    query = select(verdicts.c.item_id, classifiers.c.name).join(classifiers)
    query = query.where(verdicts.c.axis_id == evidence.axis.id, verdicts.c.outcome == FAILED)
    failed = fetch(connection, window.narrow(query, verdicts))
    for classifier in evidence.classifiers.values():
        own = failed["item_id"][failed["name"] == classifier.name]
        classifier.rows["ever_failed"] = classifier.rows["item_id"].isin(own)
        classifier.rows["confidence_score"] = _confidence_where_labelled(
            connection, evidence, classifier
        )
    return evidence


def _confidence_where_labelled(
    connection: Connection, evidence: Evidence, classifier: ClassifierVerdicts
) -> Floats:
    rows, score = evidence.label[classifier.at] != 0, np.full(len(classifier.at), np.nan)
    part = replace(
        classifier, at=classifier.at[rows], rows=classifier.rows[rows], guess=classifier.guess[rows]
    )
    score[rows] = load_confidences(connection, evidence, part).score
    return score


def _forwarded(connection: Connection, evidence: Evidence, window: Window) -> pd.DataFrame:
    row = requests.c
    failed = (row.status >= 500) | (row.status == 429)
    rerouted = (row.served_provider != row.provider) | (row.served_model != row.model)
    query = select(row.item_id, case((failed | rerouted, 1), else_=0).label("failed_or_rerouted"))
    found = fetch(connection, window.narrow(query.where(row.provider.is_not(None)), requests))
    at = np.searchsorted(evidence.item_ids, found["item_id"].to_numpy())
    return found.assign(at=at).astype({"failed_or_rerouted": bool})


def _words(connection: Connection, text_ids: Iterable[int]) -> dict[int, set[str]]:
    start = func.substr(texts.c.body, 1, _CHARS_READ, type_=texts.c.body.type).label("start")
    found = fetch_among(connection, select(texts.c.id, start), texts.c.id, text_ids)
    return dict(zip(found["id"].tolist(), map(words_of, found["start"]), strict=True))
