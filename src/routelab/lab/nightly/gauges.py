"""The things that are watched. Each is a yes or no for every row, so one exact test serves all."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

from routelab.core import wording as say
from routelab.evaluation.calibration import folds_of
from routelab.evaluation.design import Design, Flags, Floats, Ints
from routelab.evaluation.intervals import Estimate
from routelab.lab.evidence import scores
from routelab.lab.evidence.evidence import ClassifierVerdicts, Evidence, both_saw
from routelab.lab.nightly.traffic import Traffic
from routelab.store.schema import DECLINED

_MOST_LABELS, _MOST_PAIRS = 20, 6
_TEXTS_READ, _FEWEST_TEXTS = 3000, 100
_NEARLY_ALL = 0.9


@dataclass(frozen=True)
class Kind:
    name: str
    least_rise: float
    """On enough traffic any wobble is significant. A smaller rise than this is not worth a call."""
    advice: str
    inverted: bool = False
    """The hits are misses, and the share to quote is the rest."""
    least_factor: float = 1.0
    shown: Callable[[float], str] = say.percent


ACCURACY = Kind(
    "accuracy",
    0.02,
    "See which labels it now gets wrong, and whether its rubric, its model or the traffic changed.",
    inverted=True,
)
CALIBRATION = Kind(
    "calibration",
    0.02,
    "Its confidence no longer means what it did. Run `routelab tune threshold` again.",
)
AGREEMENT = Kind(
    "agreement",
    0.03,
    "One of them changed, or the traffic did. `routelab label` will tell which.",
    inverted=True,
)
FAILURES = Kind(
    "failures", 0.02, "Check its provider, key and timeout; `routelab audit` lists the stretches."
)
COVERAGE = Kind(
    "coverage",
    0.05,
    "Requests passed without its verdict. Unless the config changed, check that it is running.",
    inverted=True,
)
DECLINES = Kind(
    "declines", 0.05, "More requests pass it by. Label some, and retrain it or add keywords."
)
LATENCY = Kind(
    "latency",
    10,
    "Check its provider, and whether prompts have grown.",
    least_factor=1.25,
    shown=say.duration,
)
COST = Kind(
    "cost",
    0,
    "Check its price, its rubric's length and its input cap.",
    least_factor=1.25,
    shown=lambda usd: say.dollars(usd * 1000),
)
BOUND = Kind(
    "bound",
    0,
    "It has broken its certified bound. Retrain it, and until then take it out of the config.",
)
LABEL_MIX = Kind(
    "label mix",
    0.1,
    "Routes and cost move with the mix of traffic. Label some recent items to see that it is real.",
)
FALLBACKS = Kind(
    "fallbacks", 0.02, "A provider is failing. The gateway's metrics count failures for each."
)
NEW_INPUTS = Kind(
    "new inputs",
    0.05,
    "A new client, language or task has arrived. Label some, and see that the rubric covers it.",
)


@dataclass(frozen=True, eq=False)
class Gauge:
    kind: Kind
    subject: str
    what: str
    """Comes before "went from"."""
    at: Ints
    hits: Flags
    design: Design
    amounts: Floats | None = None
    """If set, their mean is what must have risen, and what gets quoted."""
    bound: float | None = None
    """If set, the share is held to this and not to the baseline's."""
    remark: str = ""
    figure: Callable[[Flags], tuple[Estimate, int]] | None = None
    """If set, it gives the figure to quote for some of the items, as `compare` would give it."""


def gauges_of(traffic: Traffic) -> list[Gauge]:
    gauges = [it for evidence in traffic.axes for it in _on_axis(traffic, evidence)]
    return [it for it in (*gauges, *_upstream(traffic), *_novelty(traffic)) if len(it.at)]


def _on_axis(traffic: Traffic, evidence: Evidence) -> Iterator[Gauge]:
    everything = evidence.design(np.arange(len(traffic.age)), np.ones(len(traffic.age)))
    for judged in filter(None, [*evidence.classifiers.values(), evidence.merged]):
        yield from _quality(evidence, judged)
    for judged in evidence.classifiers.values():
        age = traffic.age[judged.at]
        version = int(judged.column("classifier_id")[age == age.min()][-1])
        definition = traffic.definitions.get(version, {})
        yield from _calls(evidence, judged, definition.get("fallback"))
        yield from _coverage(evidence, judged, traffic.age, everything)
        if bound := definition.get("bounds", {}).get(evidence.axis.name):
            yield from _bound(evidence, judged, version, bound)
    busiest = sorted(evidence.classifiers.values(), key=lambda it: -len(it.at))
    for first, second in list(combinations(busiest, 2))[:_MOST_PAIRS]:
        subject = f"{first.name} and {_subject(evidence, second)}"
        # Failures and declines have gauges of their own, so only different answers are tested.
        differences = _differences(evidence, first, second)
        figure = partial(scores.agreement, evidence, first, second)
        yield Gauge(AGREEMENT, subject, "agreement", *differences, figure=figure)
    # The merged answer is the one that routes.
    for judged in [evidence.merged] if evidence.merged else busiest[:1]:
        yield from _label_mix(evidence, judged)


def _subject(evidence: Evidence, judged: ClassifierVerdicts) -> str:
    return f"{judged.name} on {evidence.axis.name}"


def _quality(evidence: Evidence, judged: ClassifierVerdicts) -> Iterator[Gauge]:
    has_label, design = evidence.labelled(judged.at, judged.weight)
    subject, at, wrong = _subject(evidence, judged), judged.at[has_label], ~judged.right[has_label]
    figure = partial(scores.accuracy, evidence, judged)
    yield Gauge(ACCURACY, subject, "accuracy", at, wrong, design, figure=figure)
    if judged is evidence.merged:
        return
    score = judged.column("sureness")[has_label]
    if len(known := score[~np.isnan(score)]) and np.ptp(known):
        sure = (score >= np.median(known)) & (judged.answer[has_label] != 0)
        what = "error among its surest answers"
        yield Gauge(CALIBRATION, subject, what, at[sure], wrong[sure], design.take(sure))


def _calls(evidence: Evidence, judged: ClassifierVerdicts, fallback: str | None) -> Iterator[Gauge]:
    subject, at = _subject(evidence, judged), judged.at
    design, failed = evidence.design(at, judged.weight), judged.column("ever_failed")
    instead = f"Its fallback is {fallback}. " if fallback else ""
    yield Gauge(FAILURES, subject, "failure rate", at, failed, design, remark=instead)
    if (declined := judged.column("outcome") == DECLINED).any():
        yield Gauge(DECLINES, subject, "decline rate", at, declined, design)
    for kind, column, what in (
        (LATENCY, "latency_ms", "mean latency"),
        (COST, "cost_usd", "cost per 1,000 calls"),
    ):
        if (known := judged.column(column) > 0).any():
            amounts = judged.column(column)[known]
            # One cut for all nights, so that on a quiet one each row is as likely to pass it.
            high = amounts > np.quantile(amounts, 0.75)
            high = high if high.any() else amounts == amounts.max()
            yield Gauge(kind, subject, what, at[known], high, design.take(known), amounts)


def _coverage(
    evidence: Evidence, judged: ClassifierVerdicts, age: Ints, design: Design
) -> Iterator[Gauge]:
    """Some gateways keep no row for a call that failed, so an outage shows only as silence."""
    missed = np.ones(len(age), dtype=bool)
    missed[judged.at[~judged.column("sampled")]] = False
    # Asking for the night before too lets a classifier that was retired be missed only once.
    if all(it.any() and 1 - missed[it].mean() >= _NEARLY_ALL for it in (age == 1, age >= 1)):
        subject, what = _subject(evidence, judged), "share of requests that it saw"
        yield Gauge(COVERAGE, subject, what, np.arange(len(age)), missed, design)


def _bound(
    evidence: Evidence, judged: ClassifierVerdicts, version: int, bound: Mapping[str, Any]
) -> Iterator[Gauge]:
    subject, at_most = _subject(evidence, judged), bound["at_most"]
    own = (judged.column("classifier_id") == version) & (judged.answer != 0)
    if bound["on"] == "error":
        has_label, design = evidence.labelled(judged.at[own], judged.weight[own])
        at, wrong = judged.at[own][has_label], ~judged.right[own][has_label]
        yield Gauge(BOUND, subject, "error on what it answers", at, wrong, design, bound=at_most)
    elif teacher := evidence.classifiers.get(bound.get("teacher") or ""):
        at, differs, design = _differences(evidence, judged, teacher)
        kept, what = np.isin(at, judged.at[own]), f"disagreement with {teacher.name}"
        yield Gauge(BOUND, subject, what, at[kept], differs[kept], design.take(kept), bound=at_most)


def _differences(
    evidence: Evidence, first: ClassifierVerdicts, second: ClassifierVerdicts
) -> tuple[Ints, Flags, Design]:
    """On the items that both answered."""
    ours, theirs, weight = both_saw(first, second)
    both = (first.answer[ours] != 0) & (second.answer[theirs] != 0)
    at, differs = first.at[ours][both], (first.answer[ours] != second.answer[theirs])[both]
    return at, differs, evidence.design(at, weight[both])


def _label_mix(evidence: Evidence, judged: ClassifierVerdicts) -> Iterator[Gauge]:
    answered = judged.answer != 0
    answers, at = judged.answer[answered], judged.at[answered]
    design, counts = evidence.design(at, judged.weight[answered]), np.bincount(answers)
    for code in np.argsort(-counts)[: min(_MOST_LABELS, np.count_nonzero(counts))].tolist():
        what = f'share of "{say.shorten(evidence.vocabulary.name(code), 60)}"'
        yield Gauge(LABEL_MIX, _subject(evidence, judged), what, at, answers == code, design)


def _upstream(traffic: Traffic) -> Iterator[Gauge]:
    at, hits = (traffic.forwarded[name].to_numpy() for name in ("at", "troubled"))
    design = traffic.axes[0].design(at, np.ones(len(at)))
    yield Gauge(FALLBACKS, "the gateway", "share of failed or rerouted requests", at, hits, design)


def _novelty(traffic: Traffic) -> Iterator[Gauge]:
    """Texts made mostly of words that earlier traffic did not use."""
    evidence, rng = traffic.axes[0], np.random.default_rng(0)
    text, session = (evidence.items[name].to_numpy() for name in ("text_id", "session"))
    earlier = rng.permutation(np.flatnonzero((text != 0) & (traffic.age > 0)))[: 2 * _TEXTS_READ]
    tonight = rng.permutation(np.flatnonzero((text != 0) & (traffic.age == 0)))[:_TEXTS_READ]
    if len(earlier) < _FEWEST_TEXTS or not len(tonight):
        return
    words = traffic.words(np.unique(text[np.concatenate([earlier, tonight])]).tolist())
    # Half of the earlier sessions give the vocabulary; the rest show how new an ordinary text is.
    teaches = folds_of(np.where(session[earlier], session[earlier], -1 - earlier), 2) == 0
    known = set[str]().union(*(words[id_] for id_ in text[earlier[teaches]].tolist()))
    at = np.concatenate([earlier[~teaches], tonight])
    strange = np.array([len(words[it] - known) > len(words[it]) / 2 for it in text[at].tolist()])
    what, design = "share of prompts in unfamiliar words", evidence.design(at, np.ones(len(at)))
    yield Gauge(NEW_INPUTS, "the traffic", what, at, strange, design)
