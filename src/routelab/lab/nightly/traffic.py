"""What the watch reads from a store: a night or a few of traffic, as arrays."""

import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sqlalchemy import Connection, case, func, select

from routelab.evaluation.design import Floats
from routelab.lab.evidence.confidence import load_confidences
from routelab.lab.evidence.evidence import ClassifierVerdicts, Evidence, load_evidence
from routelab.lab.evidence.nights import Night
from routelab.store import queries
from routelab.store.bulk import fetch, fetch_among
from routelab.store.column_reads import fetch_columns
from routelab.store.queries import Window
from routelab.store.schema import FAILED, classifiers, items, requests, texts, verdicts

_COLUMNS = ("confidence", "model_version_id", "latency_ms", "cost_usd")
# Scripts that have no spaces count each character as a word.
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]|[^\W\d_]{2,}")
_CHARS_READ = 2000
_CONFIDENCES_READ = 3000


@dataclass(frozen=True, eq=False)
class Traffic:
    axes: list[Evidence]
    """All on the same items. Each classifier also has three more columns: `confidence_score`,
    `ever_failed`, and `in_service` for a verdict that came with the request and not from a `run`.
    """
    definitions: Mapping[int, Mapping[str, Any]]
    """By classifier version, so that a past night is held to the bound of its own time."""
    versions: Mapping[int, str]
    models: Mapping[int, str]
    forwarded: pd.DataFrame
    """For each item that went to a provider, its position (`at`) and `failed_or_rerouted`."""

    @property
    def items(self) -> pd.DataFrame:
        return self.axes[0].items

    def on(self, axis: str) -> Evidence:
        """The evidence on an axis. What concerns no axis uses the first."""
        return next((one for one in self.axes if one.axis.name == axis), self.axes[0])


def everyone(evidence: Evidence) -> dict[str, ClassifierVerdicts]:
    """The classifiers and the merged answer, by name."""
    both = filter(None, [*evidence.classifiers.values(), evidence.merged])
    return {judged.name: judged for judged in both}


def routing_answers(evidence: Evidence) -> ClassifierVerdicts | None:
    """The merged answer, or else the busiest classifier's."""
    busiest = max(evidence.classifiers.values(), key=lambda judged: len(judged.at), default=None)
    return evidence.merged or busiest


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


def load_traffic(connection: Connection, window: Window, axes: Sequence[str]) -> Traffic:
    named = list[str | None](axes) or [None]
    loaded = [load_evidence(connection, axis, window, columns=_COLUMNS) for axis in named]
    defined = select(*classifiers.c["id", "definition"]).where(classifiers.c.definition != "")
    known = queries.classifiers(connection)
    for evidence in loaded:
        _add_columns(connection, evidence, window, known)
    return Traffic(
        loaded,
        {id_: json.loads(definition) for id_, definition in connection.execute(defined)},
        dict(zip(known.index.tolist(), known["version"], strict=True)),
        queries.model_versions(connection),
        _forwarded(connection, loaded[0], window),
    )


def _add_columns(
    connection: Connection, evidence: Evidence, window: Window, known: pd.DataFrame
) -> None:
    # A later run retries failed calls and fills gaps, which must not hide what happened in service.
    row = verdicts.c
    query = select(*row["id", "item_id", "classifier_id", "outcome", "run_id"])
    query = query.where(row.axis_id == evidence.axis.id)
    notable = (row.outcome == FAILED) | row.run_id.is_not(None)
    found = fetch_columns(connection, window.narrow(query.where(notable), verdicts))
    has_runs = (found["run_id"] > 0).any()
    if has_runs:
        found = fetch_columns(connection, window.narrow(query, verdicts))
    for judged in everyone(evidence).values():
        own = found[found["classifier_id"].isin(known.index[known["name"] == judged.name])]
        item_ids = judged.rows["item_id"]
        judged.rows["ever_failed"] = item_ids.isin(own["item_id"][own["outcome"] == FAILED])
        served = own["item_id"][~(own["run_id"] > 0)]
        judged.rows["in_service"] = item_ids.isin(served) if has_runs else True
        judged.rows["confidence_score"] = _confidences(connection, evidence, judged)


def _confidences(connection: Connection, evidence: Evidence, judged: ClassifierVerdicts) -> Floats:
    """Probabilities are slow to read, so a busy night's are read for an even sample."""
    if not judged.column("has_probabilities").any():
        return judged.column("confidence")
    rows = np.arange(0, len(judged.at), math.ceil(len(judged.at) / _CONFIDENCES_READ))
    score = np.full(len(judged.at), np.nan)
    score[rows] = load_confidences(connection, evidence, judged.take(rows)).score
    return score


def _forwarded(connection: Connection, evidence: Evidence, window: Window) -> pd.DataFrame:
    row = requests.c
    failed = (row.status >= 500) | (row.status == 429)
    rerouted = (row.served_provider != row.provider) | (row.served_model != row.model)
    query = select(row.item_id, case((failed | rerouted, 1), else_=0).label("failed_or_rerouted"))
    found = fetch(connection, window.narrow(query.where(row.provider.is_not(None)), requests))
    at = np.searchsorted(evidence.item_ids, found["item_id"].to_numpy())
    return found.assign(at=at).astype({"failed_or_rerouted": bool})


def load_words(connection: Connection, text_ids: Iterable[int]) -> dict[int, set[str]]:
    start = func.substr(texts.c.body, 1, _CHARS_READ, type_=texts.c.body.type).label("start")
    found = fetch_among(connection, select(texts.c.id, start), texts.c.id, text_ids)
    return dict(zip(found["id"].tolist(), map(words_of, found["start"]), strict=True))
