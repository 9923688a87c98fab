"""A night's figures beside their baselines, and the few that head its page."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median_low
from typing import Any, Literal

import numpy as np

from routelab.core.verdict import MERGED
from routelab.evaluation.intervals import Estimate, share_from_size
from routelab.lab.nightly import kinds
from routelab.lab.nightly.kinds import Key
from routelab.lab.nightly.measuring import Period
from routelab.lab.nightly.timeline import Timeline
from routelab.lab.nightly.tracks import ROWS, TOTAL, Track
from routelab.lab.nightly.traffic import routing_answers
from routelab.lab.results.result import with_interval

_FAILED_CALLS = "failed calls count as wrong"
_SERIES_NIGHTS, _HEADLINES = 30, 4
_ONLY_TESTED = (kinds.RECALL, kinds.TRUE_MIX, kinds.SAME_ANSWER)
_HEADLINE_KINDS = (kinds.ACCURACY, kinds.FAILURES, kinds.AGREEMENT, kinds.COST, kinds.LATENCY)
_WHEN_ANSWERED = {kinds.ACCURACY: kinds.ANSWERED_RIGHT, kinds.AGREEMENT: kinds.SAME_ANSWER}
"""These are shown over all requests, but tested over those that got an answer."""

Role = Literal["alarm", "effect"] | None


@dataclass(frozen=True)
class Reading:
    key: Key
    estimate: Estimate
    n: int
    baseline: float
    n_baseline: int
    role: Role
    """Whether it is the figure that an alarm quotes, or is explained by one."""

    def to_dict(self) -> dict[str, Any]:
        names = {"kind": self.key.kind_name, "subject": self.key.subject, "what": self.key.what}
        before = {"baseline": self.baseline, "n_baseline": self.n_baseline}
        return names | {"n": self.n} | with_interval("value", self.estimate) | before


def series_of(track: Track) -> list[dict[str, Any]]:
    return [
        {
            "night": str(track.nights[night].day),
            "value": track.kind.orient(track.value(night)),
            "n": int(track.sums[night, TOTAL if track.kind is kinds.VOLUME else ROWS]),
            "alarm": bool(track.alarmed[night]),
        }
        for night in np.flatnonzero(track.measured)[-_SERIES_NIGHTS:].tolist()
    ]


def readings_of(timeline: Timeline, tonight: Period) -> Iterator[Reading]:
    night = len(timeline.nights) - 1
    for key, metric in tonight.metrics.items():
        routing = routing_answers(tonight.traffic.on(key.axis))
        is_minor = key.kind is kinds.LABEL_MIX and routing and key.classifier != routing.name
        track = timeline.tracks.get(key)
        if not track or (is_minor and not track.finding):
            continue
        if not len(metric.at) or key.kind in _ONLY_TESTED:
            continue
        baseline = track.baseline(night, night, timeline.troubled(key))
        before = track.pooled(track.finding.baseline if track.finding else baseline)
        if key.kind is kinds.DECLINES and not (metric.values.any() or before.total):
            continue
        role = _role(timeline, key, is_worse=track.value(night) > before.mean)
        usual = key.kind.orient(before.mean)
        yield Reading(key, metric.estimate(), len(metric.at), usual, int(before.rows), role)
    if (track := timeline.new_inputs).measured[night]:
        before = track.pooled(track.baseline(night, night, track.alarmed))
        share, n, _ = track.pooled([night]).rate()
        estimate = share_from_size(share, n)
        role = _role(timeline, track.key, is_worse=share > before.mean)
        yield Reading(track.key, estimate, n, before.mean, int(before.rows), role)


def _role(timeline: Timeline, key: Key, is_worse: bool) -> Role:
    if any(problem.findings[0].key == key for problem in timeline.problems):
        return "alarm"
    wrong = [finding.key for problem in timeline.problems for finding in problem.findings]
    if key in wrong:
        return "effect"
    if is_worse and key.kind in _WHEN_ANSWERED:
        lowering = (kinds.FAILURES, kinds.DECLINES, _WHEN_ANSWERED[key.kind])
        for other in (one for one in wrong if one.kind in lowering and one.axis == key.axis):
            if key.classifier == MERGED or {*other.classifiers} <= {*key.classifiers}:
                return "effect"
    return None


def _headline_series(timeline: Timeline, key: Key) -> list[dict[str, Any]]:
    """A night is marked too if the metric's form over answered requests alarmed."""
    tested = key.of_kind(_WHEN_ANSWERED.get(key.kind, key.kind))
    alarmed = timeline.tracks.get(tested, timeline.tracks[key]).alarmed
    nights = {str(timeline.nights[at].day) for at in np.flatnonzero(alarmed).tolist()}
    return [
        point | {"alarm": point["night"] in nights} for point in series_of(timeline.tracks[key])
    ]


def headlines_of(timeline: Timeline, readings: list[Reading]) -> list[dict[str, Any]]:
    """The traffic, then one figure of each kind: a troubled classifier's, else the busiest's."""
    volume, night = timeline.tracks[Key(kinds.VOLUME.name)], len(timeline.nights) - 1
    items = timeline.nights[night].items
    earlier = [timeline.nights[at].items for at in volume.baseline(night, night, volume.alarmed)]
    usual = median_low(earlier) if earlier else np.nan
    chosen = [Reading(volume.key, Estimate(items, np.nan, np.nan), items, usual, 0, None)]
    troubled = {problem.classifier for problem in timeline.problems}

    def prominence(reading: Reading) -> tuple[int, ...]:
        key, role = reading.key, reading.role
        is_troubled = not troubled.isdisjoint(key.classifiers)
        return role == "alarm", is_troubled, role == "effect", key.classifier == MERGED, reading.n

    failing = {
        one.key.classifier
        for one in readings
        if one.key.kind is kinds.FAILURES and one.role == "alarm"
    }

    def has_failures(reading: Reading) -> bool:
        return reading.key.kind is kinds.ACCURACY and reading.key.classifier in failing

    readings = [one for one in readings if one.key.kind is not kinds.COST or one.estimate.value]
    for kind in _HEADLINE_KINDS:
        if alike := [reading for reading in readings if reading.key.kind is kind]:
            chosen.append(max(alike, key=prominence))
    return [
        {
            "name": reading.key.what.capitalize(),
            "subject": reading.key.subject,
            "unit": reading.key.kind.unit,
            "note": _FAILED_CALLS if has_failures(reading) else None,
            **with_interval("value", reading.estimate),
            "text": reading.key.kind.format(reading.estimate.value),
            "n": reading.n,
            "baseline": reading.baseline,
            "series": _headline_series(timeline, reading.key),
        }
        for reading in chosen[:_HEADLINES]
    ]
