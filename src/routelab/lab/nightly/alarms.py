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
from routelab.lab.nightly.metrics import ACCURACY, CALIBRATION, COVERAGE, NEW_INPUTS, Metric
from routelab.lab.nightly.traffic import Traffic

Alarm = dict[str, Any]

LONGEST_SPAN = 7
# Labels are scarce, so accuracy gets most of the allowance for false alarms, and spends most of
# that on three nights together. The other metrics see every request, and need little of it.
_ACCURACY_SHARE = 0.85
_SPANS = {ACCURACY: {1: 0.05, 3: 0.9, 7: 0.05}, NEW_INPUTS: {1: 1.0}, COVERAGE: {1: 1.0}}
_OTHER_SPANS = {1: 0.6, 3: 0.2, 7: 0.2}
_NEW_MODEL_SHARE = 0.05
_MIN_FACTOR = 1.25
"""How much latency or cost must grow to raise an alarm."""


class Series:
    """A metric, summed by night. Nights are counted back from the watched one, which is 0."""

    def __init__(self, metric: Metric, age: Ints) -> None:
        self.metric, self._item_age, self._age = metric, age, age[metric.at]
        values = metric.events ^ metric.kind.inverted if metric.amounts is None else metric.amounts
        self._weights = np.bincount(self._age, metric.design.weights)
        self._sums = np.bincount(self._age, metric.design.weights * values)

    def rows(self, nights: range) -> Flags:
        return (self._age >= nights.start) & (self._age < nights.stop)

    def mean(self, nights: range) -> float:
        among = slice(nights.start, nights.stop)
        total = self._weights[among].sum()
        return float(self._sums[among].sum() / total) if total else float("nan")

    def estimate(self, nights: range) -> tuple[Estimate, int]:
        """Return the estimate to quote for those nights, and its sample size."""
        metric, rows = self.metric, self.rows(nights)
        if metric.estimate is not None:
            return metric.estimate(
                (self._item_age >= nights.start) & (self._item_age < nights.stop)
            )
        if metric.amounts is not None:
            return Estimate(self.mean(nights), np.nan, np.nan), int(rows.sum())
        events = metric.events[rows] ^ metric.kind.inverted
        return proportion(events, metric.design.take(rows)), len(events)

    def alarm(self, nights: int, baseline: range, level: float) -> Alarm | None:
        metric, kind = self.metric, self.metric.kind
        before = self.mean(baseline) if metric.bound is None else metric.bound
        now = self.mean(range(nights))
        if not self._is_worse(now, before) or not self._is_ongoing(nights, now, before):
            return None
        recent, earlier = self.rows(range(nights)), self.rows(baseline)
        recent_rate = rate(metric.events[recent], metric.design.take(recent))
        if metric.bound is None:
            p_value = p_of_rise(
                rate(metric.events[earlier], metric.design.take(earlier)), recent_rate
            )
        else:
            p_value = p_of_excess(recent_rate, metric.bound)
        if p_value > level:
            return None
        (now, _, _), n = self.estimate(range(nights))
        if metric.bound is None:
            before = self.estimate(baseline)[0].value
            change = f"{'rose' if now > before else 'fell'} from {kind.format(before)} to {kind.format(now)}"
        else:
            change = f"was {kind.format(now)}, above its certified bound of {kind.format(before)},"
        sample = say.count(n, "label" if kind in (ACCURACY, CALIBRATION) else "request")
        when = "last night" if nights == 1 else f"over the last {nights} nights"
        return {
            "kind": kind.name,
            "subject": metric.subject.plain,
            "what": metric.what,
            "nights": nights,
            "before": before,
            "now": now,
            "n": n,
            "p_value": p_value,
            "message": f"{metric.subject.marked}: {metric.what} {change} {when} ({sample}).",
            "advice": metric.remark + kind.advice,
        }

    def _is_ongoing(self, nights: int, now: float, before: float) -> bool:
        """One bad night stays in the longer spans for a week, and is no news once it is over."""
        each = [self.mean(range(age, age + 1)) for age in np.flatnonzero(self._weights[:nights])]
        typical = float(np.median(each))
        return self._is_worse(each[0], before) and (typical - before) / (now - before) >= 0.5

    def _is_worse(self, now: float, before: float) -> bool:
        kind = self.metric.kind
        if kind.inverted:
            return before - now > kind.min_rise
        return now - before > kind.min_rise and (kind.unit == "share" or now > before * _MIN_FACTOR)


def changes(series: Sequence[Series], baselines: Sequence[range]) -> Iterator[Alarm]:
    """Test every metric. `baselines[n]` is what the last n nights are compared with."""
    kinds = Counter(one.metric.kind for one in series)
    other_share = (1 - _ACCURACY_SHARE * (ACCURACY in kinds)) / max(
        len(kinds.keys() - {ACCURACY}), 1
    )
    for one in series:
        kind = one.metric.kind
        level = NIGHTLY_LEVEL * (_ACCURACY_SHARE if kind is ACCURACY else other_share) / kinds[kind]
        for nights, share in _SPANS.get(kind, _OTHER_SPANS).items():
            if alarm := one.alarm(nights, baselines[nights], level * share):
                yield alarm
                break


def swapped_models(traffic: Traffic) -> Iterator[Alarm]:
    # One call may answer on several axes, and should raise one alarm.
    everyone = {
        name: verdicts for axis in traffic.axes for name, verdicts in axis.classifiers.items()
    }
    for name, verdicts in everyone.items():
        for new, old, calls in _new_models(verdicts, traffic.age[verdicts.at]):
            message = (
                f"{say.name(name)}: {say.name(traffic.models[new])} answered {say.count(calls, 'call')} "
                f"in place of {say.name(traffic.models[old])}, with no change in the config."
            )
            advice = "Pin the old model's version, or tune its thresholds again for the new one."
            alarm = {"kind": "model version", "subject": name, "nights": 1, "n": calls}
            yield alarm | {"message": message, "advice": advice}


def _new_models(verdicts: ClassifierVerdicts, age: Ints) -> Iterator[tuple[int, int, int]]:
    """Yield (new, old, calls) for a model, seen within a week, that first takes a real share.

    That way a swap just before midnight, or a slow rollout, still raises one alarm.
    """
    model, version = verdicts.column("model_version_id"), verdicts.column("classifier_id")
    for current in np.unique(version[age == 0]):
        known = (version == current) & (model != 0)
        models, ages = model[known], age[known]
        for new in np.unique(models[ages == 0]).tolist():
            calls = np.bincount(ages[models == new])
            enough = calls >= np.maximum(_NEW_MODEL_SHARE * np.bincount(ages)[: len(calls)], 1)
            earlier_models = models[ages >= len(calls)]
            if (
                len(earlier_models)
                and len(calls) <= LONGEST_SPAN
                and enough[0]
                and enough.sum() == 1
            ):
                last = earlier_models[ages[ages >= len(calls)] == ages[ages >= len(calls)].min()]
                yield new, int(np.bincount(last).argmax()), int(calls[0])
