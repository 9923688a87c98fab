"""Which of a night's changes are too large to be chance, and large enough to matter."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from routelab.core import wording as say
from routelab.evaluation.changes import NIGHTLY_LEVEL, p_of_excess, p_of_rise, rate
from routelab.evaluation.design import Flags, Ints
from routelab.evaluation.intervals import Estimate, proportion
from routelab.lab.evidence.evidence import ClassifierVerdicts
from routelab.lab.nightly.gauges import ACCURACY, COVERAGE, NEW_INPUTS, Gauge
from routelab.lab.nightly.traffic import Traffic

Alarm = dict[str, Any]

LONGEST_SPAN = 7
# Labels are scarce, so accuracy gets most of the allowance for false alarms, and spends most of
# that on three nights together. The other gauges see every request, and need little of it.
_ACCURACY_SHARE = 0.85
_SPANS = {ACCURACY: {1: 0.05, 3: 0.9, 7: 0.05}, NEW_INPUTS: {1: 1.0}, COVERAGE: {1: 1.0}}
_OTHER_SPANS = {1: 0.6, 3: 0.2, 7: 0.2}
_NEW_MODEL_SHARE = 0.05


class Series:
    """A gauge, summed by night. Nights are counted back from the watched one, which is 0."""

    def __init__(self, gauge: Gauge, age: Ints) -> None:
        self.gauge, self._item_age, self._age = gauge, age, age[gauge.at]
        values = gauge.hits ^ gauge.kind.inverted if gauge.amounts is None else gauge.amounts
        self._weights = np.bincount(self._age, gauge.design.weights)
        self._sums = np.bincount(self._age, gauge.design.weights * values)

    def rows(self, nights: range) -> Flags:
        return (self._age >= nights.start) & (self._age < nights.stop)

    def mean(self, nights: range) -> float:
        among = slice(nights.start, nights.stop)
        total = self._weights[among].sum()
        return float(self._sums[among].sum() / total) if total else float("nan")

    def figure(self, nights: range) -> tuple[Estimate, int]:
        """What is quoted for those nights, and its n."""
        gauge, rows = self.gauge, self.rows(nights)
        if gauge.figure is not None:
            return gauge.figure((self._item_age >= nights.start) & (self._item_age < nights.stop))
        if gauge.amounts is not None:
            return Estimate(self.mean(nights), np.nan, np.nan), int(rows.sum())
        hits = gauge.hits[rows] ^ gauge.kind.inverted
        return proportion(hits, gauge.design.take(rows)), len(hits)

    def alarm(self, nights: int, baseline: range, level: float) -> Alarm | None:
        gauge, kind = self.gauge, self.gauge.kind
        before = self.mean(baseline) if gauge.bound is None else gauge.bound
        now = self.mean(range(nights))
        if not self._is_worse(now, before) or not self._goes_on(nights, now, before):
            return None
        recent, earlier = self.rows(range(nights)), self.rows(baseline)
        lately = rate(gauge.hits[recent], gauge.design.take(recent))
        if gauge.bound is None:
            p_value = p_of_rise(rate(gauge.hits[earlier], gauge.design.take(earlier)), lately)
        else:
            p_value = p_of_excess(lately, gauge.bound)
        if p_value > level:
            return None
        (now, _, _), n = self.figure(range(nights))
        if gauge.bound is None:
            before = self.figure(baseline)[0].value
            change = f"went from {kind.shown(before)} to {kind.shown(now)}"
        else:
            change = f"was {kind.shown(now)}, against a bound of {kind.shown(before)},"
        when = "last night" if nights == 1 else f"over the last {nights} nights"
        return {
            "kind": kind.name,
            "subject": gauge.subject,
            "what": gauge.what,
            "nights": nights,
            "before": before,
            "now": now,
            "n": n,
            "p_value": p_value,
            "message": f"{gauge.subject}: {gauge.what} {change} {when} (n = {n:,}).",
            "advice": gauge.remark + kind.advice,
        }

    def _goes_on(self, nights: int, now: float, before: float) -> bool:
        """One bad night stays in the longer spans for a week, and is no news once it is over."""
        each = [self.mean(range(it, it + 1)) for it in np.flatnonzero(self._weights[:nights])]
        typical = float(np.median(each))
        return self._is_worse(each[0], before) and (typical - before) / (now - before) >= 0.5

    def _is_worse(self, now: float, before: float) -> bool:
        kind = self.gauge.kind
        if kind.inverted:
            return before - now > kind.least_rise
        return now - before > kind.least_rise and now > before * kind.least_factor


def changes(series: Sequence[Series], baselines: Sequence[range]) -> Iterator[Alarm]:
    """`baselines[n]` is what the last n nights are compared with."""
    kinds = Counter(it.gauge.kind for it in series)
    rest = (1 - _ACCURACY_SHARE * (ACCURACY in kinds)) / max(len(kinds.keys() - {ACCURACY}), 1)
    for one in series:
        kind = one.gauge.kind
        level = NIGHTLY_LEVEL * (_ACCURACY_SHARE if kind is ACCURACY else rest) / kinds[kind]
        for nights, share in _SPANS.get(kind, _OTHER_SPANS).items():
            if alarm := one.alarm(nights, baselines[nights], level * share):
                yield alarm
                break


def swapped_models(traffic: Traffic) -> Iterator[Alarm]:
    # One call may answer on several axes, and is one piece of news.
    everyone = {name: it for axis in traffic.axes for name, it in axis.classifiers.items()}
    for name, judged in everyone.items():
        for new, old, calls in _new_models(judged, traffic.age[judged.at]):
            answered = f"{traffic.models[new]} answered {say.count(calls, 'call')}"
            yield {
                "kind": "model version",
                "subject": name,
                "nights": 1,
                "n": calls,
                "message": (
                    f"{name}: {answered} in place of {traffic.models[old]}, "
                    "with no change in the config."
                ),
                "advice": (
                    "Thresholds belong to the old model. Pin its version, or compare the two with "
                    "`--by version` and tune again."
                ),
            }


def _new_models(judged: ClassifierVerdicts, age: Ints) -> Iterator[tuple[int, int, int]]:
    """A model is news on the first night that it takes a real share, if it came within a week.

    So a swap just before midnight, or a slow rollout, is not taken for an old acquaintance.
    """
    model, version = judged.column("model_version_id"), judged.column("classifier_id")
    for current in np.unique(version[age == 0]):
        known = (version == current) & (model != 0)
        models, ages = model[known], age[known]
        for new in np.unique(models[ages == 0]).tolist():
            calls = np.bincount(ages[models == new])
            enough = calls >= np.maximum(_NEW_MODEL_SHARE * np.bincount(ages)[: len(calls)], 1)
            before_it = models[ages >= len(calls)]
            if len(before_it) and len(calls) <= LONGEST_SPAN and enough[0] and enough.sum() == 1:
                last = before_it[ages[ages >= len(calls)] == ages[ages >= len(calls)].min()]
                yield new, int(np.bincount(last).argmax()), int(calls[0])
