"""The metrics that are watched. Each is a yes or no for every request, so one test serves all."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import Any, Literal, NamedTuple

import numpy as np

from routelab.core import wording as say
from routelab.core.interface import command
from routelab.evaluation.calibration import folds_of
from routelab.evaluation.design import Design, Flags, Floats, Ints
from routelab.evaluation.intervals import Estimate
from routelab.lab.evidence import scores
from routelab.lab.evidence.evidence import ClassifierVerdicts, Evidence, both_saw
from routelab.lab.nightly.traffic import Traffic
from routelab.store.schema import DECLINED

_MAX_LABELS, _MAX_PAIRS = 20, 6
_TEXTS_READ, _MIN_TEXTS = 3000, 100
_NEARLY_ALL = 0.9


@dataclass(frozen=True)
class Kind:
    name: str
    min_rise: float
    """On enough traffic any wobble is significant, so a smaller rise than this raises no alarm."""
    advice_template: str
    """What to do. A word in braces is a command."""
    inverted: bool = False
    """The events are bad ones, such as errors, and the share to quote is that of the rest."""
    unit: Literal["share", "ms", "usd"] = "share"

    @property
    def advice(self) -> str:
        return re.sub(r"{(.+?)}", lambda found: command(found[1]), self.advice_template)

    def format(self, value: float) -> str:
        if self.unit == "usd":
            return say.dollars(value * 1000)
        return say.duration(value) if self.unit == "ms" else say.percent(value)


ACCURACY = Kind("accuracy", 0.02, "See which labels it now gets wrong: {compare}.", inverted=True)
CALIBRATION = Kind("calibration", 0.02, "Its confidence has shifted. Run {tune threshold} again.")
AGREEMENT = Kind(
    "agreement", 0.03, "Label some recent requests, then run {compare}.", inverted=True
)
FAILURES = Kind("failures", 0.02, "Check its provider, key and timeout. {audit} lists the outages.")
COVERAGE = Kind(
    "coverage", 0.05, "Unless you changed the config, check that it runs.", inverted=True
)
DECLINES = Kind("declines", 0.05, "Label some recent requests, then retrain it or add keywords.")
LATENCY = Kind("latency", 10, "Check its provider, and the length of prompts.", unit="ms")
COST = Kind("cost", 0, "Check its price, its rubric's length and its input cap.", unit="usd")
BOUND = Kind("bound", 0, "Retrain it, and until then take it out of the config.")
LABEL_MIX = Kind("label mix", 0.1, "Label some recent requests, to see if the traffic has changed.")
FALLBACKS = Kind("fallbacks", 0.02, "A provider is failing. The gateway's metrics show which.")
NEW_INPUTS = Kind("new inputs", 0.05, "Label some recent requests, to see if the rubric fits them.")


class Subject(NamedTuple):
    """Whose metric it is, such as "llm on domain"."""

    plain: str
    marked: str
    """With the names marked as names, for sentences."""


@dataclass(frozen=True, eq=False)
class Metric:
    kind: Kind
    subject: Subject
    what: str
    """The name of the metric in a sentence, such as "failure rate"."""
    at: Ints
    """The positions of the items that it is measured on."""
    events: Flags
    design: Design
    amounts: Floats | None = None
    """If set, their mean is what must have risen, and what gets quoted."""
    bound: float | None = None
    """If set, the share is held to this and not to the baseline's."""
    remark: str = ""
    estimate: Callable[[Flags], tuple[Estimate, int]] | None = None
    """If set, it gives the estimate to quote for some of the items, as `compare` would give it."""


def metrics_of(traffic: Traffic) -> list[Metric]:
    metrics = [metric for evidence in traffic.axes for metric in _on_axis(traffic, evidence)]
    return [
        metric for metric in (*metrics, *_upstream(traffic), *_novelty(traffic)) if len(metric.at)
    ]


def _on_axis(traffic: Traffic, evidence: Evidence) -> Iterator[Metric]:
    everything = evidence.design(np.arange(len(traffic.age)), np.ones(len(traffic.age)))
    for verdicts in filter(None, [*evidence.classifiers.values(), evidence.merged]):
        yield from _quality(evidence, verdicts)
    for verdicts in evidence.classifiers.values():
        age = traffic.age[verdicts.at]
        version = int(verdicts.column("classifier_id")[age == age.min()][-1])
        definition = traffic.definitions.get(version, {})
        yield from _calls(evidence, verdicts, definition.get("fallback"))
        yield from _coverage(evidence, verdicts, traffic.age, everything)
        if bound := definition.get("bounds", {}).get(evidence.axis.name):
            yield from _bound(evidence, verdicts, version, bound)
    busiest = sorted(evidence.classifiers.values(), key=lambda classifier: -len(classifier.at))
    for first, second in list(combinations(busiest, 2))[:_MAX_PAIRS]:
        subject = _subject(evidence, first, second)
        # Failures and declines have metrics of their own, so only different answers are tested.
        differences = _differences(evidence, first, second)
        estimate = partial(scores.agreement, evidence, first, second)
        yield Metric(AGREEMENT, subject, "agreement", *differences, estimate=estimate)
    # The merged answer is the one that routes.
    for verdicts in [evidence.merged] if evidence.merged else busiest[:1]:
        yield from _label_mix(evidence, verdicts)


def _subject(evidence: Evidence, *classifiers: ClassifierVerdicts) -> Subject:
    names, axis = [classifier.name for classifier in classifiers], evidence.axis.name
    marked = f"{' and '.join(map(say.name, names))} on {say.name(axis)}"
    return Subject(f"{' and '.join(names)} on {axis}", marked)


def _quality(evidence: Evidence, verdicts: ClassifierVerdicts) -> Iterator[Metric]:
    has_label, design = evidence.labelled(verdicts.at, verdicts.weight)
    subject, at, wrong = (
        _subject(evidence, verdicts),
        verdicts.at[has_label],
        ~verdicts.right[has_label],
    )
    estimate = partial(scores.accuracy, evidence, verdicts)
    yield Metric(ACCURACY, subject, "accuracy", at, wrong, design, estimate=estimate)
    if verdicts is evidence.merged:
        return
    score = verdicts.column("confidence_score")[has_label]
    if len(known := score[~np.isnan(score)]) and np.ptp(known):
        confident = (score >= np.median(known)) & (verdicts.answer[has_label] != 0)
        what = "error among its most confident answers"
        yield Metric(
            CALIBRATION, subject, what, at[confident], wrong[confident], design.take(confident)
        )


def _calls(
    evidence: Evidence, verdicts: ClassifierVerdicts, fallback: str | None
) -> Iterator[Metric]:
    subject, at = _subject(evidence, verdicts), verdicts.at
    design, failed = evidence.design(at, verdicts.weight), verdicts.column("ever_failed")
    remark = f"Its fallback is {say.name(fallback)}. " if fallback else ""
    yield Metric(FAILURES, subject, "failure rate", at, failed, design, remark=remark)
    if (declined := verdicts.column("outcome") == DECLINED).any():
        yield Metric(DECLINES, subject, "decline rate", at, declined, design)
    for kind, column, what in (
        (LATENCY, "latency_ms", "mean latency"),
        (COST, "cost_usd", "cost per 1,000 calls"),
    ):
        if (known := verdicts.column(column) > 0).any():
            amounts = verdicts.column(column)[known]
            # One cutoff for all nights, so that on quiet nights each call is as likely to pass it.
            high = amounts > np.quantile(amounts, 0.75)
            high = high if high.any() else amounts == amounts.max()
            yield Metric(kind, subject, what, at[known], high, design.take(known), amounts)


def _coverage(
    evidence: Evidence, verdicts: ClassifierVerdicts, age: Ints, design: Design
) -> Iterator[Metric]:
    """Some gateways keep no row for a call that failed, so an outage shows as missing verdicts."""
    missed = np.ones(len(age), dtype=bool)
    missed[verdicts.at[~verdicts.column("sampled")]] = False
    # Requiring the night before too means that a retired classifier raises only one alarm.
    if all(
        nights.any() and 1 - missed[nights].mean() >= _NEARLY_ALL for nights in (age == 1, age >= 1)
    ):
        subject, what = _subject(evidence, verdicts), "share of requests that it saw"
        yield Metric(COVERAGE, subject, what, np.arange(len(age)), missed, design)


def _bound(
    evidence: Evidence, verdicts: ClassifierVerdicts, version: int, bound: Mapping[str, Any]
) -> Iterator[Metric]:
    subject, at_most = _subject(evidence, verdicts), bound["at_most"]
    own = (verdicts.column("classifier_id") == version) & (verdicts.answer != 0)
    if bound["on"] == "error":
        has_label, design = evidence.labelled(verdicts.at[own], verdicts.weight[own])
        at, wrong = verdicts.at[own][has_label], ~verdicts.right[own][has_label]
        yield Metric(BOUND, subject, "error on what it answers", at, wrong, design, bound=at_most)
        return
    if (call := evidence.classifiers.get(bound.get("teacher") or "")) is None:
        return
    at, differs, design = _differences(evidence, verdicts, call)
    kept = np.isin(at, verdicts.at[own])
    # A model that was shown to beat its teacher has no bound on disagreeing with it.
    if (most := bound.get("max_disagreement", at_most)) is not None:
        what = f"disagreement with {call.name}"
        yield Metric(BOUND, subject, what, at[kept], differs[kept], design.take(kept), bound=most)
    if bound["on"] == "loss":
        yield from _loss(
            evidence, verdicts, call, at[kept], at_most / own.mean() if own.any() else 1
        )


def _loss(
    evidence: Evidence,
    model: ClassifierVerdicts,
    call: ClassifierVerdicts,
    at: Ints,
    at_most: float,
) -> Iterator[Metric]:
    """Where just one of the two is right, how often it is the call. Above a half, accuracy is lost."""
    has_label, design = evidence.labelled(at, np.ones(len(at)))
    at = at[has_label]
    ours, theirs = (verdicts.right[verdicts.at.searchsorted(at)] for verdicts in (model, call))
    if (decisive := ours != theirs).any():
        most = min(0.5 + at_most / (2 * design.mean(decisive)), 1.0)
        what = f"share of disagreements that {call.name} wins"
        subject, design = _subject(evidence, model), design.take(decisive)
        yield Metric(BOUND, subject, what, at[decisive], theirs[decisive], design, bound=most)


def _differences(
    evidence: Evidence, first: ClassifierVerdicts, second: ClassifierVerdicts
) -> tuple[Ints, Flags, Design]:
    """Find the items that both answered, and whether the answers differ."""
    ours, theirs, weight = both_saw(first, second)
    both = (first.answer[ours] != 0) & (second.answer[theirs] != 0)
    at, differs = first.at[ours][both], (first.answer[ours] != second.answer[theirs])[both]
    return at, differs, evidence.design(at, weight[both])


def _label_mix(evidence: Evidence, verdicts: ClassifierVerdicts) -> Iterator[Metric]:
    answered = verdicts.answer != 0
    answers, at = verdicts.answer[answered], verdicts.at[answered]
    design, counts = evidence.design(at, verdicts.weight[answered]), np.bincount(answers)
    for code in np.argsort(-counts)[: min(_MAX_LABELS, np.count_nonzero(counts))].tolist():
        what = f'share of "{say.shorten(evidence.vocabulary.name(code), 60)}"'
        yield Metric(LABEL_MIX, _subject(evidence, verdicts), what, at, answers == code, design)


def _upstream(traffic: Traffic) -> Iterator[Metric]:
    at, events = (traffic.forwarded[name].to_numpy() for name in ("at", "failed_or_rerouted"))
    design = traffic.axes[0].design(at, np.ones(len(at)))
    subject = Subject("the gateway", "The gateway")
    yield Metric(FALLBACKS, subject, "share of failed or rerouted requests", at, events, design)


def _novelty(traffic: Traffic) -> Iterator[Metric]:
    """Measure the share of texts made mostly of words that earlier traffic did not use."""
    evidence, rng = traffic.axes[0], np.random.default_rng(0)
    text, session = (evidence.items[name].to_numpy() for name in ("text_id", "session"))
    earlier = rng.permutation(np.flatnonzero((text != 0) & (traffic.age > 0)))[: 2 * _TEXTS_READ]
    tonight = rng.permutation(np.flatnonzero((text != 0) & (traffic.age == 0)))[:_TEXTS_READ]
    if len(earlier) < _MIN_TEXTS or not len(tonight):
        return
    words = traffic.words(np.unique(text[np.concatenate([earlier, tonight])]).tolist())
    # Half of the earlier sessions give the vocabulary; the rest show how new an ordinary text is.
    gives_vocabulary = folds_of(np.where(session[earlier], session[earlier], -1 - earlier), 2) == 0
    known = set[str]().union(*(words[id_] for id_ in text[earlier[gives_vocabulary]].tolist()))
    at = np.concatenate([earlier[~gives_vocabulary], tonight])
    tested = [words[id_] for id_ in text[at].tolist()]
    unfamiliar = np.array([len(used - known) > len(used) / 2 for used in tested])
    what, design = "share of prompts in unfamiliar words", evidence.design(at, np.ones(len(at)))
    yield Metric(NEW_INPUTS, Subject("the traffic", "The traffic"), what, at, unfamiliar, design)
