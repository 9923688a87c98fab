"""Did anything get worse last night?"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np
import pandas as pd

from routelab.core import lazy, times
from routelab.core import wording as say
from routelab.core.errors import DataError
from routelab.core.interface import command
from routelab.lab.evidence.notes import chosen_note
from routelab.lab.nightly.alarms import LONGEST_SPAN, Alarm, Series, changes, swapped_models
from routelab.lab.nightly.job import MAX_BASELINE_NIGHTS, Baseline, Night
from routelab.lab.nightly.metrics import (
    ACCURACY,
    AGREEMENT,
    COVERAGE,
    FAILURES,
    LABEL_MIX,
    Kind,
    metrics_of,
)
from routelab.lab.nightly.traffic import Traffic, latest_night, load_traffic
from routelab.lab.reports.report import axes_to_report
from routelab.lab.results.result import MOST_LINES, Result, interval_of, with_interval
from routelab.store.database import Store

_MAX_ALARMS_IN_CONCLUSION = 3
_COLUMNS = ["kind", "subject", "what", "n", "value", "value_low", "value_high"]


@dataclass(frozen=True, eq=False, repr=False)
class Watch(Result):
    """One day's traffic, compared with the days before it.

    Attributes
    ----------
    night : Night
        The `day` that was checked, and its `zone`.
    items : int
        The number of requests on that day.
    alarms : list of dict
        What got worse, each with its `kind`, `subject`, `message` and `advice`.
    frame : DataFrame
        Each metric's `value`, interval and `n` on that day, and its `baseline`.

    Examples
    --------
    >>> lab.watch("latest").alarms
    []
    """

    night: Night
    items: int
    alarms: list[Alarm]
    _readings: list[tuple[Kind, dict[str, Any]]]
    _has_baseline: bool
    title: str
    notes: Sequence[str] = ()

    @property
    def frame(self) -> pd.DataFrame:
        columns = [*_COLUMNS, "baseline", "n_baseline"]
        return pd.DataFrame([reading for _, reading in self._readings], columns=columns)

    def _conclude(self) -> str:
        day, requests = self.night.day, say.count(self.items, "request")
        if not self.items:
            return f"There is no traffic for {day} ({self.night.zone}). Import its logs first."
        if self.alarms:
            messages = [alarm["message"] for alarm in self.alarms[:_MAX_ALARMS_IN_CONCLUSION]]
            if more := len(self.alarms) - len(messages):
                messages.append(f"And {say.count(more, 'more alarm')}.")
            return " ".join(messages)
        if not self._has_baseline:
            return f"There is no earlier traffic to compare the {requests} of {day} with."
        return f"Nothing got clearly worse on {day}, in {requests}. There is nothing to do."

    def _data(self) -> dict[str, Any]:
        night = {"night": str(self.night.day), "timezone": self.night.zone, "items": self.items}
        return night | {"alarms": self.alarms, "readings": self.frame}

    def tables(self) -> dict[str, pd.DataFrame]:
        """List the metrics, alarms first. Label mix and coverage appear only with an alarm."""
        raised = {(alarm["subject"], alarm.get("what")) for alarm in self.alarms}
        lines = []
        for kind, reading in self._readings:
            has_alarm = (reading["subject"], reading["what"]) in raised
            value = kind.format(reading["value"])
            if kind.unit == "share":
                value = say.percent_range(interval_of(reading, "value"))
            if has_alarm or kind not in (LABEL_MIX, COVERAGE):
                line = {
                    "alarm": has_alarm,
                    "subject": reading["subject"],
                    "metric": reading["what"],
                }
                line |= {"that night": value, "requests": reading["n"]}
                line |= {"before": kind.format(reading["baseline"])}
                lines.append(line | {"requests before": reading["n_baseline"]})
        lines.sort(key=lambda line: not line["alarm"])
        return {"That night, beside the nights before": pd.DataFrame(lines)}

    @property
    def _figure_rows(self) -> int:
        return len(self._lines)

    @property
    def _lines(self) -> list[dict[str, Any]]:
        drawn = (ACCURACY, AGREEMENT, FAILURES)
        rows = [row for wanted in drawn for kind, row in self._readings if kind is wanted]
        return rows[:MOST_LINES]

    def _draw(self, ax: "lazy.Axes") -> None:
        from routelab.lab.results import figures as draw

        if not (lines := self._lines):
            draw.nothing(ax, "No classifier judged that night's traffic.")
            return
        names = [
            f"{draw.brief(line['subject'], 32)}: {line['what']} (n = {line['n']:,})"
            for line in lines
        ]
        draw.whiskers(ax, names, [interval_of(line, "value") for line in lines], [0] * len(lines))
        if self._has_baseline:
            before, name = [line["baseline"] for line in lines], "the nights before"
            ax.plot(before, range(len(lines)), "|", color=draw.GREY, markersize=16, label=name)
        draw.label(ax, self.title, "Share, with its 95% interval", percent="x")
        draw.legend(ax)


def watch_day(
    store: Store, day: str | date | None, zone: str, axes: Sequence[str], baseline_nights: int
) -> Watch:
    if not 1 <= baseline_nights <= MAX_BASELINE_NIGHTS:
        raise DataError(f"baseline_nights is {baseline_nights}. Give 1 to {MAX_BASELINE_NIGHTS}.")
    night = Night.named(None if day == "latest" else day, zone)
    if day == "latest":
        with store.read() as connection:
            night = latest_night(connection, night)
    return watch_night(store, night, axes, Baseline(nights=baseline_nights))


def watch_night(store: Store, night: Night, axes: Sequence[str], baseline: Baseline) -> Watch:
    axes, nights = axes_to_report(store, axes), nights_to_read(night, baseline)
    with store.read() as connection:
        return check_traffic(load_traffic(connection, night, nights, axes), night, baseline)


def nights_to_read(night: Night, baseline: Baseline) -> int:
    return max(baseline.ages(night, LONGEST_SPAN).stop, LONGEST_SPAN)


def check_traffic(traffic: Traffic, night: Night, baseline: Baseline) -> Watch:
    items, before = int((traffic.age == 0).sum()), baseline.ages(night, 1)
    series = [Series(metric, traffic.age) for metric in metrics_of(traffic)] if items else []
    baselines = [baseline.ages(night, nights) for nights in range(LONGEST_SPAN + 1)]
    alarms = [*swapped_models(traffic), *changes(series, baselines)]
    notes = [alarm["message"] for alarm in alarms[_MAX_ALARMS_IN_CONCLUSION:]]
    notes += [f"For the {alarm['kind']} alarm: {alarm['advice']}" for alarm in alarms]
    notes += _notes(traffic, night) if items else []
    has_baseline = bool(np.isin(traffic.age, before).any())
    readings, title = list(_readings(series, before)), f"The night of {night.day}"
    return Watch(night, items, alarms, readings, has_baseline, title, list(dict.fromkeys(notes)))


def _readings(all_series: list[Series], before: range) -> Iterator[tuple[Kind, dict[str, Any]]]:
    for series in all_series:
        metric, (value, n) = series.metric, series.estimate(range(1))
        if n:
            reading = {
                "kind": metric.kind.name,
                "subject": metric.subject.plain,
                "what": metric.what,
            }
            baseline, n_baseline = series.estimate(before)
            numbers = {"n": n, "baseline": baseline.value, "n_baseline": n_baseline}
            yield metric.kind, reading | numbers | with_interval("value", value)


def _notes(traffic: Traffic, night: Night) -> Iterator[str]:
    if times.now() < night.start(1):
        yield "That day has not ended yet."
    for evidence in traffic.axes:
        axis = evidence.axis.name
        is_chosen = (evidence.any_label != evidence.label)[traffic.age == 0]
        if note := chosen_note(int(is_chosen.sum())):
            yield note
        if not evidence.label[traffic.age == 0].any():
            label = command("label --export", "queue.xlsx", axis=axis, since=str(night.day))
            yield f"Accuracy on {say.name(axis)} is unknown without labels. Make some with {label}."
        for name, verdicts in evidence.classifiers.items():
            version, tonight = verdicts.column("classifier_id"), traffic.age[verdicts.at] == 0
            if not tonight.all() and not np.isin(version[tonight], version[~tonight]).all():
                yield f"{say.name(name)} is a new version, so a change in it may be intended."
