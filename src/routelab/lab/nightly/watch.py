"""Did anything get worse last night?"""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from routelab.core import times
from routelab.core import wording as say
from routelab.lab.nightly.alarms import LONGEST_SPAN, Series, changes, swapped_models
from routelab.lab.nightly.gauges import (
    ACCURACY,
    AGREEMENT,
    COVERAGE,
    FAILURES,
    LABEL_MIX,
    Gauge,
    gauges_of,
)
from routelab.lab.nightly.job import Baseline, Night
from routelab.lab.nightly.traffic import Traffic
from routelab.lab.results.result import MOST_LINES, Result, interval_of, with_interval

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TONIGHT = range(1)
_MOST_ALARMS_SAID = 8
_COLUMNS = ("kind", "subject", "what", "n", "value", "value_low", "value_high")


def nights_to_read(night: Night, baseline: Baseline) -> int:
    return max(baseline.ages(night, LONGEST_SPAN).stop, LONGEST_SPAN)


class Watch(Result):
    """`frame` has a row for each gauge with rows that night, and `alarms` one for each finding."""

    def __init__(self, traffic: Traffic, night: Night, baseline: Baseline) -> None:
        self.night, self.title = night, f"The night of {night.day}"
        self.items = int((traffic.age == 0).sum())
        baselines = [baseline.ages(night, nights) for nights in range(LONGEST_SPAN + 1)]
        self._baseline = before = baselines[1]
        self._has_baseline = ((traffic.age >= before.start) & (traffic.age < before.stop)).any()
        gauges = gauges_of(traffic) if self.items else []
        self._series = [Series(gauge, traffic.age) for gauge in gauges]
        self.alarms = [*swapped_models(traffic), *changes(self._series, baselines)]
        self.notes = self._notes(traffic) if self.items else []

    def _notes(self, traffic: Traffic) -> list[str]:
        notes = ["That day has not ended yet."] * (times.now() < self.night.start(1))
        for evidence in traffic.axes:
            if not evidence.label[traffic.age == 0].any():
                notes.append(
                    f"No item of that night has a label on {evidence.axis.name}, so its accuracy "
                    f"is not known. `routelab label --since {self.night.day}` picks some."
                )
            for name, judged in evidence.classifiers.items():
                version, tonight = judged.column("classifier_id"), traffic.age[judged.at] == 0
                if not tonight.all() and not np.isin(version[tonight], version[~tonight]).all():
                    notes.append(f"{name} is a new version, so a change in it may be meant.")
        return list(dict.fromkeys(notes))

    @cached_property
    def _readings(self) -> list[tuple[Gauge, dict[str, Any]]]:
        readings = []
        for series in self._series:
            gauge, (value, n) = series.gauge, series.figure(_TONIGHT)
            if not n:
                continue
            named = {"kind": gauge.kind.name, "subject": gauge.subject, "what": gauge.what}
            row = named | {"n": n} | with_interval("value", value)
            (row["baseline"], _, _), row["n_baseline"] = series.figure(self._baseline)
            readings.append((gauge, row))
        return readings

    @property
    def frame(self) -> pd.DataFrame:
        columns = [*_COLUMNS, "baseline", "n_baseline"]
        return pd.DataFrame([row for _, row in self._readings], columns=columns)

    def _conclude(self) -> str:
        day, requests = self.night.day, say.count(self.items, "request")
        if not self.items:
            return f"There is no traffic for {day} ({self.night.zone})."
        if self.alarms:
            said = [it["message"] for it in self.alarms[:_MOST_ALARMS_SAID]]
            more = len(self.alarms) - len(said)
            return " ".join(said) + f" And {say.count(more, 'more alarm')}." * bool(more)
        if not self._has_baseline:
            return f"There is no earlier traffic to compare the {requests} of {day} with."
        return f"Nothing got clearly worse on {day}, in {requests}."

    def _data(self) -> dict[str, Any]:
        night = {"night": str(self.night.day), "timezone": self.night.zone, "items": self.items}
        return night | {"alarms": self.alarms, "readings": self.frame}

    def tables(self) -> dict[str, pd.DataFrame]:
        """Alarms come first. The label mix and coverage are many and dull, unless they moved."""
        advice = [(it["subject"], it["kind"], it["advice"]) for it in self.alarms]
        raised = {(it["subject"], it["kind"], it.get("what")) for it in self.alarms}
        first: list[dict[str, Any]] = []
        rest: list[dict[str, Any]] = []
        for gauge, row in self._readings:
            shown = gauge.kind.shown
            line = {"of": gauge.subject, "what": gauge.what, "n": row["n"]} | {
                "that night": say.percent_range(interval_of(row, "value"))
                if gauge.amounts is None
                else shown(row["value"]),
                "before": shown(row["baseline"]),
                "n before": row["n_baseline"],
            }
            if (gauge.subject, gauge.kind.name, gauge.what) in raised:
                first.append(line)
            elif gauge.kind not in (LABEL_MIX, COVERAGE):
                rest.append(line)
        return {
            "What to do": pd.DataFrame(advice, columns=["of", "alarm", "advice"]).drop_duplicates(),
            "That night, beside the nights before": pd.DataFrame(first + rest),
        }

    @property
    def _figure_rows(self) -> int:
        return len(self._lines)

    @property
    def _lines(self) -> list[dict[str, Any]]:
        drawn = (ACCURACY, AGREEMENT, FAILURES)
        rows = [row for kind in drawn for gauge, row in self._readings if gauge.kind is kind]
        return rows[:MOST_LINES]

    def _draw(self, ax: "Axes") -> None:
        from routelab.lab.results import figures as draw

        if not (lines := self._lines):
            draw.nothing(ax, "No classifier judged that night's traffic.")
            return
        names = [f"{draw.brief(it['subject'], 32)}: {it['what']} (n = {it['n']:,})" for it in lines]
        draw.whiskers(ax, names, [interval_of(it, "value") for it in lines], [0] * len(lines))
        if self._has_baseline:
            before, name = [it["baseline"] for it in lines], "the nights before"
            ax.plot(before, range(len(lines)), "|", color=draw.GREY, markersize=16, label=name)
        draw.label(ax, self.title, "Share, with its 95% interval", percent="x")
        draw.legend(ax)
