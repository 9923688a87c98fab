"""Goes back to the requests behind a finding, for the figures, hours and ids that it quotes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from sqlalchemy import Connection

from routelab.evaluation.design import Design, Flags, Ints
from routelab.evaluation.intervals import Estimate
from routelab.lab.audit.outages import stretches
from routelab.lab.evidence.evidence import Evidence
from routelab.lab.evidence.nights import Night
from routelab.lab.nightly import kinds
from routelab.lab.nightly.kinds import Key
from routelab.lab.nightly.metrics import Metric, coverage, metrics_of
from routelab.lab.nightly.special_tracks import ModelTrack
from routelab.lab.nightly.timeline import Timeline
from routelab.lab.nightly.tracks import RECENT_NIGHTS, Finding
from routelab.lab.nightly.traffic import Traffic, load_traffic
from routelab.store import queries
from routelab.store.queries import Window

_MINUTE = 60_000_000
_LONGEST_PAUSE = 30 * _MINUTE
_MOST_OF_IT = 0.7
_COME_IN_STRETCHES = (kinds.FAILURES, kinds.COVERAGE, kinds.FALLBACKS, kinds.MODEL, kinds.DECLINES)


@dataclass(frozen=True, eq=False)
class Period:
    """The traffic of one night or of several in a row, measured as `compare` measures it."""

    window: Window
    traffic: Traffic

    @cached_property
    def metrics(self) -> dict[Key, Metric]:
        return metrics_of(self.traffic)


@dataclass(frozen=True, eq=False)
class Measured:
    """A finding's metric, on the nights that are quoted for it."""

    finding: Finding
    nights: list[int]
    period: Period
    metric: Metric

    @property
    def evidence(self) -> Evidence:
        return self.period.traffic.on(self.metric.key.axis)

    @cached_property
    def estimate(self) -> Estimate:
        if self.metric.key.kind is kinds.VOLUME:
            return Estimate(len(self.metric.at), np.nan, np.nan)
        return self.metric.estimate()

    @property
    def before(self) -> float:
        return self.metric.key.kind.orient(self.finding.before)

    @property
    def offenders(self) -> Ints:
        """The positions of the items that show it: the worst first, or else the newest."""
        badness, at = self.metric.badness, self.metric.at
        order = np.lexsort((-self.evidence.items["seen_at"].to_numpy()[at], -badness))
        return at[order[badness[order] > 0]]

    @property
    def comes_in_stretches(self) -> bool:
        return self.metric.key.kind in _COME_IN_STRETCHES

    def hours(self) -> list[Window]:
        """The stretches of time that hold most of it. There are none if it is spread out."""
        moments = self.evidence.items["timestamp"].to_numpy()[self.metric.at]
        if not self.comes_in_stretches or np.isnan(moments).any():
            return []
        order = np.argsort(moments, kind="stable")
        is_bad, moments = self.metric.badness[order] > 0, moments[order].astype(np.int64)
        found: list[Window] = []
        for run in stretches(is_bad):
            since, last = (moments[run[[0, -1]]] // _MINUTE * _MINUTE).tolist()
            if found and since - (found[-1].until or 0) <= _LONGEST_PAUSE:
                since = found.pop().since
            found.append(Window(since, last + _MINUTE))
        held = sum(int(window.holds(moments[is_bad]).sum()) for window in found)
        is_all_night = len(found) == 1 and found[0].holds(moments).all()
        return found if held >= _MOST_OF_IT * is_bad.sum() and not is_all_night else []


@dataclass(eq=False)
class Measurer:
    connection: Connection
    timeline: Timeline
    zone: str
    axes: Sequence[str]
    periods: dict[Window, Period] = field(default_factory=dict)

    def public_ids(self, item_ids: Ints) -> list[str]:
        found = queries.item_texts(self.connection, item_ids, texts=False)
        return found["external_id"].reindex(item_ids).tolist()

    def window(self, first: int, last: int) -> Window:
        start, end = (Night(self.timeline.nights[at].day, self.zone) for at in (first, last))
        return Window(start.start(), end.start(1))

    def period(self, first: int, last: int) -> Period:
        window = self.window(first, last)
        if window not in self.periods:
            self.periods[window] = Period(window, load_traffic(self.connection, window, self.axes))
        return self.periods[window]

    def measure(self, finding: Finding, night: int | None = None) -> Measured:
        """Labels are few, so they are taken from the latest nights together. The rest from one."""
        key, measured = finding.key, self.timeline.tracks[finding.key].measured
        nights = finding.wrong[-1:] if night is None else [night]
        if key.kind.needs_labels or key.kind is kinds.BOUND:
            since = finding.start + np.flatnonzero(measured[finding.start :])
            nights = since[-RECENT_NIGHTS:].tolist()
        period = self.period(nights[0], nights[-1])
        return Measured(finding, nights, period, self._metric(key, period, nights[-1]))

    def _metric(self, key: Key, period: Period, night: int) -> Metric:
        if key in period.metrics:
            return period.metrics[key]
        evidence, track = period.traffic.on(key.axis), self.timeline.tracks[key]
        if key.kind is kinds.COVERAGE:
            return coverage(key, evidence)
        if isinstance(track, ModelTrack):
            axis = next(one for one in period.traffic.axes if key.classifier in one.classifiers)
            judged, names = axis.classifiers[key.classifier], period.traffic.models
            model = judged.column("model_version_id")
            new = [id_ for id_, name in names.items() if name == track.new_model]
            named = key._replace(axis=axis.axis.name)
            return _plain(named, judged.at[model != 0], np.isin(model[model != 0], new))
        if key.kind is kinds.NEW_INPUTS:
            ids, first = np.unique(evidence.items["text_id"].to_numpy(), return_index=True)
            tested = np.isin(ids, self.timeline.nights[night].texts)
            is_new = np.isin(ids[tested], self.timeline.new_inputs.unfamiliar[night])
            return _plain(key, first[tested], is_new)
        assert key.kind is kinds.VOLUME
        return _plain(key, np.arange(len(evidence.items)), np.ones(len(evidence.items), bool))


def _plain(key: Key, at: Ints, values: Flags) -> Metric:
    return Metric(key, at, values, Design.of(len(at)))
