"""The metrics of some traffic. Each has a value for every request that it is measured on."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from routelab.evaluation.design import Design, Flags, Floats, Ints
from routelab.evaluation.intervals import Estimate, mean, proportion
from routelab.lab.evidence import scores
from routelab.lab.evidence.evidence import ClassifierVerdicts, Evidence, both_saw
from routelab.lab.nightly import kinds
from routelab.lab.nightly.kinds import Key, Kind
from routelab.lab.nightly.traffic import Traffic, everyone
from routelab.store.schema import DECLINED

_MAX_LABELS, _MAX_PAIRS = 20, 6
_SMALLEST_SHARE = 0.02
"""A label that is rarer than this on a night counts as absent from its mix."""
_MAX_FAILURES = 0.05
"""More failed calls than this are wrong whatever came before."""


@dataclass(frozen=True, eq=False)
class Metric:
    key: Key
    at: Ints
    """The positions of the items that it is measured on."""
    values: Flags | Floats
    design: Design
    limit: float | None = None
    """If set, a share above this is wrong even with no baseline."""

    @property
    def badness(self) -> Floats:
        """The values, turned so that higher is worse."""
        values = self.values.astype(float)
        return 1 - values if self.key.kind.inverted else values

    def estimate(self) -> Estimate:
        if self.key.kind.unit == "share":
            return proportion(self.values, self.design)
        return mean(self.values, self.design, low=0)


def metrics_of(traffic: Traffic) -> dict[Key, Metric]:
    """A metric that applies but has no rows, such as accuracy with no labels, is there too."""
    found = [metric for evidence in traffic.axes for metric in _on_axis(traffic, evidence)]
    at, events = (traffic.forwarded[name].to_numpy() for name in ("at", "failed_or_rerouted"))
    if len(at):
        design = traffic.axes[0].design(at, np.ones(len(at)))
        found.append(Metric(Key(kinds.FALLBACKS.name), at, events, design))
    return {metric.key: metric for metric in found}


def coverage(key: Key, evidence: Evidence) -> Metric:
    """Some gateways keep no row for a call that failed, so an outage shows as missing verdicts."""
    seen = np.zeros(len(evidence.items), dtype=bool)
    if judged := evidence.classifiers.get(key.classifier):
        seen[judged.at[judged.column("in_service")]] = True
    at = np.arange(len(seen))
    return Metric(key, at, seen, evidence.design(at, np.ones(len(at))))


def definition_of(traffic: Traffic, judged: ClassifierVerdicts) -> tuple[int, Mapping[str, Any]]:
    """The id of the version that judged last, and what its config said."""
    version = int(judged.column("classifier_id")[-1])
    return version, traffic.definitions.get(version, {})


def _key(kind: Kind, evidence: Evidence, *judged: ClassifierVerdicts, **more: str) -> Key:
    return Key(kind.name, evidence.axis.name, *(one.name for one in judged), **more)


def _on_axis(traffic: Traffic, evidence: Evidence) -> Iterator[Metric]:
    for judged in everyone(evidence).values():
        yield from _quality(evidence, judged)
        answered = judged.answer != 0
        at = judged.at[answered]
        design = evidence.design(at, judged.weight[answered])
        key = _key(kinds.LABEL_MIX, evidence, judged)
        yield from _mix(key, evidence, at, judged.answer[answered], design)
    for judged in evidence.classifiers.values():
        yield from _calls(evidence, judged)
        yield _switches(evidence, judged)
        if judged.column("in_service").any():
            yield coverage(_key(kinds.COVERAGE, evidence, judged), evidence)
        if len(evidence.classifiers) > 2:
            yield _outvoted(evidence, judged)
        version, definition = definition_of(traffic, judged)
        if bound := definition.get("bounds", {}).get(evidence.axis.name):
            key = _key(kinds.BOUND, evidence, judged, setting=traffic.versions[version])
            yield from _bound(key, evidence, judged, version, bound)
    yield from _pairs(evidence)
    at = np.flatnonzero(evidence.label)
    design = evidence.design_of_labels(at)
    yield from _mix(_key(kinds.TRUE_MIX, evidence), evidence, at, evidence.label[at], design)


def _quality(evidence: Evidence, judged: ClassifierVerdicts) -> Iterator[Metric]:
    rows, truth, predicted, design = scores.labelled_answers(evidence, judged)
    at, right, answered = judged.at[rows], judged.right[rows], predicted != 0
    yield Metric(_key(kinds.ACCURACY, evidence, judged), at, right, design)
    key = _key(kinds.ANSWERED_RIGHT, evidence, judged)
    yield Metric(key, at[answered], right[answered], design.take(answered))
    counts = np.bincount(truth[answered])
    for code in np.argsort(-counts, kind="stable")[: min(_MAX_LABELS, np.count_nonzero(counts))]:
        key = _key(kinds.RECALL, evidence, judged, detail=evidence.vocabulary.name(int(code)))
        own = answered & (truth == code)
        yield Metric(key, at[own], right[own], design.take(own))
    if judged is evidence.merged:
        return
    score = np.where(answered, judged.column("confidence_score")[rows], np.nan)
    known = score[~np.isnan(score)]
    confident = score >= (np.median(known) if len(known) and np.ptp(known) else np.inf)
    key = _key(kinds.CALIBRATION, evidence, judged)
    yield Metric(key, at[confident], ~right[confident], design.take(confident))


def _calls(evidence: Evidence, judged: ClassifierVerdicts) -> Iterator[Metric]:
    at, design = judged.at, evidence.design(judged.at, judged.weight)
    failed, declined = judged.column("ever_failed"), judged.column("outcome") == DECLINED
    yield Metric(_key(kinds.FAILURES, evidence, judged), at, failed, design, _MAX_FAILURES)
    yield Metric(_key(kinds.DECLINES, evidence, judged), at, declined, design)
    latency, cost, score = map(judged.column, ("latency_ms", "cost_usd", "confidence_score"))
    for kind, values, known in (
        (kinds.CONFIDENCE, score, (judged.answer != 0) & ~np.isnan(score)),
        # A timeout is a failure, and a cached reply takes no time.
        (kinds.LATENCY, latency, (latency > 0) & ~failed),
        (kinds.COST, cost, ~np.isnan(cost) & ~np.isnan(scores.mean_cost(judged))),
    ):
        # As in `compare`, a call counts once in a cost, whatever its sampling weight.
        weights = judged.weight[known] if kind is kinds.CONFIDENCE else np.ones(known.sum())
        key = _key(kind, evidence, judged)
        yield Metric(key, at[known], values[known], evidence.design(at[known], weights))


def _switches(evidence: Evidence, judged: ClassifierVerdicts) -> Metric:
    """A session mostly keeps its topic, so more mistakes mean more changes of answer within one."""
    rows = np.flatnonzero(judged.answer)
    session, moment = (
        evidence.items[name].to_numpy()[judged.at[rows]] for name in ("session", "seen_at")
    )
    order = np.lexsort((moment, session))
    rows, session = rows[order], session[order]
    follows = (session[1:] == session[:-1]) & (session[1:] != 0)
    later, earlier = rows[1:][follows], rows[:-1][follows]
    design = evidence.design(judged.at[later], judged.weight[later])
    changed = judged.answer[later] != judged.answer[earlier]
    return Metric(_key(kinds.SWITCHES, evidence, judged), judged.at[later], changed, design)


def _outvoted(evidence: Evidence, judged: ClassifierVerdicts) -> Metric:
    """Where two or more others answered and all of them agree, whether this one differs."""
    others = [other for other in evidence.classifiers.values() if other is not judged]
    votes, weight = np.zeros((len(others), len(evidence.items)), dtype=np.int64), judged.weight
    for place, other in enumerate(others):
        votes[place, other.at] = other.answer
        theirs = np.ones(len(evidence.items))
        theirs[other.at] = other.weight
        weight = np.maximum(weight, theirs[judged.at])
    votes = votes[:, judged.at]
    winner = votes.max(axis=0)
    unanimous = ((votes == winner) | (votes == 0)).all(axis=0) & ((votes != 0).sum(axis=0) > 1)
    rows = unanimous & (judged.answer != 0)
    voters = ", ".join(sorted(other.name for other in others))
    key, at = _key(kinds.OUTVOTED, evidence, judged, setting=voters), judged.at[rows]
    return Metric(key, at, (judged.answer != winner)[rows], evidence.design(at, weight[rows]))


def _pairs(evidence: Evidence) -> Iterator[Metric]:
    busiest = sorted(evidence.classifiers.values(), key=lambda one: (-len(one.at), one.name))
    for pair in list(combinations(busiest, 2))[:_MAX_PAIRS]:
        first, second = sorted(pair, key=lambda one: one.name)
        ours, theirs, weight = both_saw(first, second)
        at, same = first.at[ours], scores.agree(first.answer[ours], second.answer[theirs])
        key = _key(kinds.AGREEMENT, evidence, first, second)
        yield Metric(key, at, same, evidence.design(at, weight))
        # Failures and declines have metrics of their own, so only different answers are tested.
        at, differs, design = _differences(evidence, first, second)
        yield Metric(_key(kinds.SAME_ANSWER, evidence, first, second), at, ~differs, design)


def _differences(
    evidence: Evidence, first: ClassifierVerdicts, second: ClassifierVerdicts
) -> tuple[Ints, Flags, Design]:
    """Find the items that both answered, and whether the answers differ."""
    ours, theirs, weight = both_saw(first, second)
    both = (first.answer[ours] != 0) & (second.answer[theirs] != 0)
    at, differs = first.at[ours][both], (first.answer[ours] != second.answer[theirs])[both]
    return at, differs, evidence.design(at, weight[both])


def _mix(key: Key, evidence: Evidence, at: Ints, codes: Ints, design: Design) -> Iterator[Metric]:
    """The share of each label, commonest first. The key with no label stands for an absent one."""
    yield Metric(key, at, np.zeros(len(at), dtype=bool), design)
    weights = np.bincount(codes, design.weights)
    for code in np.argsort(-weights, kind="stable").tolist():
        if weights[code] >= _SMALLEST_SHARE * design.total:
            label = evidence.vocabulary.name(code)
            yield Metric(key._replace(detail=label), at, codes == code, design)


def _bound(
    key: Key, evidence: Evidence, judged: ClassifierVerdicts, version: int, bound: Mapping[str, Any]
) -> Iterator[Metric]:
    at_most = bound["at_most"]
    own = (judged.column("classifier_id") == version) & (judged.answer != 0)
    if bound["on"] == "error":
        has_label, design = evidence.labelled(judged.at[own], judged.weight[own])
        at, wrong = judged.at[own][has_label], ~judged.right[own][has_label]
        yield Metric(key._replace(detail="error on what it answers"), at, wrong, design, at_most)
        return
    if (call := evidence.classifiers.get(bound.get("teacher") or "")) is None:
        return
    at, differs, design = _differences(evidence, judged, call)
    kept = np.isin(at, judged.at[own])
    # A model that was shown to beat its teacher has no bound on disagreeing with it.
    if (most := bound.get("max_disagreement", at_most)) is not None:
        named = key._replace(detail=f"disagreement with {call.name}")
        yield Metric(named, at[kept], differs[kept], design.take(kept), most)
    if bound["on"] == "loss":
        named = key._replace(detail=f"share of disagreements that {call.name} wins")
        most = at_most / own.mean() if own.any() else 1
        yield _loss(named, evidence, (judged, call), at[kept], most)


def _loss(
    key: Key,
    evidence: Evidence,
    model_and_call: tuple[ClassifierVerdicts, ClassifierVerdicts],
    at: Ints,
    at_most: float,
) -> Metric:
    """Where just one of the two is right, how often it is the call. Above a half, accuracy is lost."""
    has_label, design = evidence.labelled(at, np.ones(len(at)))
    at = at[has_label]
    ours, theirs = (judged.right[judged.at.searchsorted(at)] for judged in model_and_call)
    decisive = ours != theirs
    most = min(0.5 + at_most / (2 * design.mean(decisive)), 1.0) if decisive.any() else 1.0
    return Metric(key, at[decisive], theirs[decisive], design.take(decisive), most)
