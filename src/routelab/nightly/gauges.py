"""The things that are watched. Each is a yes or no for every row, so one exact test serves all."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from sqlalchemy import Connection, select

from routelab.analysis.confidence import load_sureness
from routelab.analysis.evidence import Evidence, Judged, both_saw
from routelab.core import wording as say
from routelab.evaluation.calibration import folds_of
from routelab.evaluation.design import Design, Flags, Floats, Ints
from routelab.store import queries
from routelab.store.bulk import fetch
from routelab.store.queries import Window
from routelab.store.schema import DECLINED, FAILED, requests

COLUMNS = ("confidence", "model_version_id", "latency_ms", "cost_usd")
_MOST_LABELS, _MOST_PAIRS = 20, 6
_TEXTS_READ = 3000
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]|[^\W\d_]{2,}")
_CHARS_READ = 2000


@dataclass(frozen=True, eq=False)
class Gauge:
    kind: str
    subject: str
    what: str
    """Completes "its share of ... went from"."""
    advice: str
    at: Ints
    hits: Flags
    design: Design
    least_rise: float
    """On enough traffic any wobble is significant. A smaller rise than this is not worth a call."""
    amounts: Floats | None = None
    """If set, their mean must have risen by `least_rise` of itself, and is what gets quoted."""
    shown: Callable[[float], str] = say.percent
    inverted: bool = False
    """The hits are misses, and the share to quote is the rest."""
    bound: float | None = None
    """If set, the share is held to this and not to the baseline's."""


def gauges_of(
    connection: Connection, evidence: Evidence, definitions: Mapping[str, Any]
) -> Iterator[Gauge]:
    everyone = [*evidence.classifiers.values(), *filter(None, [evidence.merged])]
    for judged in everyone:
        yield from _quality(connection, evidence, judged)
    for judged in evidence.classifiers.values():
        definition = definitions.get(judged.name, {})
        yield from _calls(evidence, judged, definition.get("fallback"))
        if bound := definition.get("bounds", {}).get(evidence.axis.name):
            yield from _bound(evidence, judged, bound)
    busiest = sorted(evidence.classifiers.values(), key=lambda it: -len(it.at))
    for first, second in list(combinations(busiest, 2))[:_MOST_PAIRS]:
        yield _agreement(evidence, first, second)
    for judged in busiest[:1]:
        yield from _label_mix(evidence, judged)


def _subject(evidence: Evidence, judged: Judged) -> str:
    return f"{judged.name} on {evidence.axis.name}"


def _quality(connection: Connection, evidence: Evidence, judged: Judged) -> Iterator[Gauge]:
    has_label, design = evidence.labelled(judged.at, judged.weight)
    if not has_label.any():
        return
    subject, at, wrong = _subject(evidence, judged), judged.at[has_label], ~judged.right[has_label]
    advice = "See which labels it now gets wrong below, and whether its rubric, its model or the traffic changed."
    yield Gauge("accuracy", subject, "accuracy", advice, at, wrong, design, 0.02, inverted=True)
    score = load_sureness(connection, evidence, judged).score[has_label]
    if judged is not evidence.merged and len(known := score[~np.isnan(score)]) and np.ptp(known):
        sure = (score >= np.median(known)) & (judged.answer[has_label] != 0)
        advice = "Its confidence no longer means what it did. Run `routelab tune threshold` again."
        yield Gauge(
            "calibration",
            subject,
            "error among its surest answers",
            advice,
            at[sure],
            wrong[sure],
            design.take(sure),
            0.02,
        )


def _calls(evidence: Evidence, judged: Judged, fallback: str | None) -> Iterator[Gauge]:
    subject, outcome = _subject(evidence, judged), judged.column("outcome")
    design = evidence.design(judged.at, judged.weight)
    instead = f"{fallback} answered in its place. " if fallback else ""
    advice = f"{instead}Check its provider, key and timeout; `routelab audit` lists the stretches."
    yield Gauge(
        "failures", subject, "failure rate", advice, judged.at, outcome == FAILED, design, 0.02
    )
    if (outcome == DECLINED).any():
        advice = "More requests pass it by. Label some of them, and retrain it or add keywords."
        yield Gauge(
            "declines",
            subject,
            "decline rate",
            advice,
            judged.at,
            outcome == DECLINED,
            design,
            0.05,
        )
    if judged.type in ("heuristic", "capability_detector"):
        return
    for kind, column, what, shown, advice in (
        (
            "latency",
            "latency_ms",
            "mean latency",
            say.duration,
            "Check its provider, and whether prompts have grown.",
        ),
        (
            "cost",
            "cost_usd",
            "cost per 1,000 calls",
            lambda usd: say.dollars(usd * 1000),
            "Check its price, its rubric's length and its input cap.",
        ),
    ):
        amounts = judged.column(column)
        if (known := amounts > 0).any():
            # The cut is made on all nights together, so on a quiet one each row is as likely to pass it.
            high = amounts[known] > np.quantile(amounts[known], 0.75)
            high = high if high.any() else amounts[known] == amounts[known].max()
            yield Gauge(
                kind,
                subject,
                what,
                advice,
                judged.at[known],
                high,
                design.take(known),
                0.25,
                amounts[known],
                shown,
            )


def _bound(evidence: Evidence, judged: Judged, bound: Mapping[str, Any]) -> Iterator[Gauge]:
    advice = (
        "It has broken its certified bound. Retrain it, and until then take it out of the config."
    )
    subject, answered = _subject(evidence, judged), np.flatnonzero(judged.answer != 0)
    if bound["on"] == "error":
        has_label, design = evidence.labelled(judged.at[answered], judged.weight[answered])
        rows = answered[has_label]
        yield Gauge(
            "bound",
            subject,
            "error on what it answers",
            advice,
            judged.at[rows],
            ~judged.right[rows],
            design,
            0,
            bound=bound["at_most"],
        )
    elif teacher := evidence.classifiers.get(bound.get("teacher") or ""):
        ours, theirs, weight = both_saw(judged, teacher)
        both = (judged.answer[ours] != 0) & (teacher.answer[theirs] != 0)
        at, differs = judged.at[ours][both], (judged.answer[ours] != teacher.answer[theirs])[both]
        yield Gauge(
            "bound",
            subject,
            f"disagreement with {teacher.name}",
            advice,
            at,
            differs,
            evidence.design(at, weight[both]),
            0,
            bound=bound["at_most"],
        )


def _agreement(evidence: Evidence, first: Judged, second: Judged) -> Gauge:
    ours, theirs, weight = both_saw(first, second)
    both = (first.answer[ours] != 0) & (second.answer[theirs] != 0)
    at, differs = first.at[ours][both], (first.answer[ours] != second.answer[theirs])[both]
    subject, advice = (
        f"{first.name} and {second.name} on {evidence.axis.name}",
        "One of them changed, or the traffic did. `routelab label` will tell which.",
    )
    return Gauge(
        "agreement",
        subject,
        "agreement",
        advice,
        at,
        differs,
        evidence.design(at, weight[both]),
        0.03,
        inverted=True,
    )


def _label_mix(evidence: Evidence, judged: Judged) -> Iterator[Gauge]:
    answered = judged.answer != 0
    answers, at = judged.answer[answered], judged.at[answered]
    design, counts = evidence.design(at, judged.weight[answered]), np.bincount(answers)
    advice = "The mix of traffic moved, and routes and cost with it. Label some recent items to see that it is real."
    for code in np.argsort(-counts)[: min(_MOST_LABELS, np.count_nonzero(counts))].tolist():
        what = f'share of "{evidence.vocabulary.name(code)}"'
        yield Gauge(
            "label mix", _subject(evidence, judged), what, advice, at, answers == code, design, 0.1
        )


def upstream_gauges(connection: Connection, evidence: Evidence, window: Window) -> Iterator[Gauge]:
    same = (requests.c.served_provider == requests.c.provider) & (
        requests.c.served_model == requests.c.model
    )
    troubled = ((requests.c.status >= 500) | ~same).label("troubled")
    rows = fetch(
        connection,
        window.narrow(
            select(requests.c.item_id, troubled).where(requests.c.provider.is_not(None)), requests
        ),
    )
    if len(rows):
        at = np.searchsorted(evidence.item_ids, rows["item_id"].to_numpy())
        advice = "A provider is failing. The gateway's metrics count failures for each."
        hits, design = rows["troubled"].to_numpy(bool), evidence.design(at, np.ones(len(at)))
        yield Gauge(
            "fallbacks",
            "the gateway",
            "share of failed or rerouted requests",
            advice,
            at,
            hits,
            design,
            0.02,
        )


def novelty_gauge(connection: Connection, evidence: Evidence, since: int) -> Iterator[Gauge]:
    """Texts made mostly of words that earlier traffic did not use."""
    items = evidence.items.assign(at=np.arange(len(evidence.items)))
    items = items[items["text_id"] != 0]
    earlier, tonight = items[items["seen_at"] < since], items[items["seen_at"] >= since]
    if len(earlier) < 100 or tonight.empty:
        return
    earlier, tonight = (
        it.sample(min(len(it), most), random_state=0)
        for it, most in ((earlier, 2 * _TEXTS_READ), (tonight, _TEXTS_READ))
    )
    bodies = queries.text_bodies(connection, [*earlier["text_id"], *tonight["text_id"]])
    words = {id_: set(_WORD.findall(text[:_CHARS_READ].lower())) for id_, text in bodies.items()}
    # Half of the earlier sessions give the vocabulary, and the rest show how new an ordinary text is.
    sessions = earlier["session"].to_numpy()
    known_from = folds_of(np.where(sessions, sessions, -1 - earlier["at"].to_numpy()), 2) == 0
    known = set().union(*(words[id_] for id_ in earlier["text_id"][known_from]))
    ids = [*earlier["text_id"][~known_from], *tonight["text_id"]]
    at = np.concatenate([earlier["at"][~known_from], tonight["at"]])
    strange = np.array([len(words[id_] - known) > len(words[id_]) / 2 for id_ in ids])
    advice = "A new client, language or task has arrived. Label some of it, and see that the rubric has a place for it."
    yield Gauge(
        "new inputs",
        "the traffic",
        "share of prompts in unfamiliar words",
        advice,
        at,
        strange,
        evidence.design(at, np.ones(len(at))),
        0.05,
    )
