"""Did anything get worse last night?"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sqlalchemy import Connection

from routelab.analysis.evidence import Evidence, load_evidence
from routelab.analysis.result import Result, with_interval
from routelab.core import wording as say
from routelab.evaluation.changes import NIGHTLY_LEVEL, p_of_excess, p_of_rise, rate
from routelab.evaluation.design import Floats
from routelab.evaluation.intervals import proportion
from routelab.nightly.gauges import COLUMNS, Gauge, gauges_of, novelty_gauge, upstream_gauges
from routelab.nightly.job import Baseline, Night
from routelab.store import queries
from routelab.store.queries import Window

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Labels are scarce, so accuracy gets most of the allowance for false alarms, and spends most of
# that on three nights together. The other gauges see every request, and need little of it.
_ACCURACY_SHARE = 0.7
_SPANS = {"accuracy": {1: 0.15, 3: 0.7, 7: 0.15}, "new inputs": {1: 1.0}}
_OTHER_SPANS = {1: 0.6, 3: 0.2, 7: 0.2}
_LONGEST_SPAN = 7
_NEW_MODEL_SHARE = 0.05


class Watch(Result):
    """`frame` has a row for each gauge with rows that night, and `alarms` one for each finding."""

    def __init__(
        self, connection: Connection, night: Night, axes: Sequence[str], baseline: Baseline
    ) -> None:
        self.night, self.title, self._baseline = night, f"The night of {night.day}", baseline
        self._held_until = None if baseline.until is None else Night(baseline.until, night.zone)
        span = night.window(baseline.nights + _LONGEST_SPAN)
        if self._held_until is not None:
            span = Window(
                min(self._held_until.start(-baseline.nights), night.start(1 - _LONGEST_SPAN)),
                span.until,
            )
        self.alarms: list[dict[str, Any]] = []
        self._readings: list[dict[str, Any]] = []
        self.notes = []
        definitions = dict(queries.definitions(connection))
        gauges: list[Gauge] = []
        for number, axis in enumerate(list(axes) or [None]):
            evidence = load_evidence(connection, axis, span, columns=COLUMNS)
            self._seen_at = evidence.items["seen_at"].to_numpy()
            gauges += gauges_of(connection, evidence, definitions)
            if number == 0:
                gauges += [
                    *upstream_gauges(connection, evidence, span),
                    *novelty_gauge(connection, evidence, night.start()),
                ]
            self._look_for_new_models(evidence, queries.model_versions(connection))
        self.items = int((self._seen_at >= night.start()).sum())
        gauges = [it for it in gauges if len(it.at)]
        for gauge, level in zip(gauges, _levels(gauges), strict=True):
            self._read(gauge, level)
        if self.items and not (self._seen_at < night.start()).any():
            self.notes.append("There is no earlier traffic to compare this night with.")
        if self.items and not any(it["kind"] == "accuracy" for it in self._readings):
            self.notes.append(
                "No item of this night has a label, so its accuracy is not known. `routelab "
                "label --since 1d` picks some."
            )

    def _before(self, moments: Floats, nights: int) -> Any:
        """The baseline for a span of nights: what came just before it, or before the held date."""
        end = self.night.start(1 - nights)
        if self._held_until is None:
            return (moments < end) & (
                moments >= self.night.start(1 - nights - self._baseline.nights)
            )
        return (moments < min(end, self._held_until.start())) & (
            moments >= self._held_until.start(-self._baseline.nights)
        )

    def _read(self, gauge: Gauge, level: float) -> None:
        moments = self._seen_at[gauge.at]
        tonight, earlier = moments >= self.night.start(), self._before(moments, 1)
        if tonight.any():
            hits = gauge.hits[tonight] ^ gauge.inverted
            value = proportion(hits, gauge.design.take(tonight))
            estimate = value if gauge.amounts is None else (_value(gauge, tonight), np.nan, np.nan)
            self._readings.append(
                {
                    "kind": gauge.kind,
                    "subject": gauge.subject,
                    "what": gauge.what,
                    "n": int(tonight.sum()),
                }
                | with_interval("value", estimate)
                | {
                    "baseline": _value(gauge, earlier),
                    "n_baseline": int(earlier.sum()),
                    "shown": gauge.shown,
                }
            )
        for nights, share in _SPANS.get(gauge.kind, _OTHER_SPANS).items():
            recent = moments >= self.night.start(1 - nights)
            if alarm := self._test(gauge, recent, self._before(moments, nights), level * share):
                when = "last night" if nights == 1 else f"over the last {nights} nights"
                alarm["message"] = (
                    f"{gauge.subject}: {alarm.pop('change')} {when} (n = {alarm['n']:,})."
                )
                self.alarms.append(
                    {
                        "kind": gauge.kind,
                        "subject": gauge.subject,
                        "nights": nights,
                        **alarm,
                        "advice": gauge.advice,
                    }
                )
                return

    def _test(self, gauge: Gauge, recent: Any, earlier: Any, level: float) -> dict[str, Any] | None:
        if not recent.any() or (gauge.bound is None and not earlier.any()):
            return None
        now, before = (
            _value(gauge, recent),
            _value(gauge, earlier) if gauge.bound is None else gauge.bound,
        )
        rise = (
            now / before - 1
            if gauge.amounts is not None
            else before - now
            if gauge.inverted
            else now - before
        )
        if rise < gauge.least_rise:
            return None
        lately = rate(gauge.hits[recent], gauge.design.take(recent))
        if gauge.bound is None:
            p_value = p_of_rise(rate(gauge.hits[earlier], gauge.design.take(earlier)), lately)
            change = f"{gauge.what} went from {gauge.shown(before)} to {gauge.shown(now)}"
        else:
            p_value = p_of_excess(lately, gauge.bound)
            change = (
                f"{gauge.what} was {gauge.shown(now)}, against a bound of {gauge.shown(before)},"
            )
        return (
            {"before": before, "now": now, "n": lately.rows, "p_value": p_value, "change": change}
            if p_value <= level
            else None
        )

    def _look_for_new_models(self, evidence: Evidence, models: Mapping[int, str]) -> None:
        for judged in evidence.classifiers.values():
            moments, model, version = (
                self._seen_at[judged.at],
                judged.column("model_version_id"),
                judged.column("classifier_id"),
            )
            tonight, earlier = (
                (moments >= self.night.start()) & (model != 0),
                (moments < self.night.start()) & (model != 0),
            )
            if (
                set(version[moments >= self.night.start()])
                - set(version[moments < self.night.start()])
                and earlier.any()
            ):
                self.notes = [
                    *self.notes,
                    f"{judged.name} was changed in the config, so a change in its figures may be meant.",
                ]
            for new, n in _new_models(
                model[tonight], version[tonight], model[earlier], version[earlier]
            ):
                if not any(
                    it["kind"] == "model version" and it["subject"] == judged.name
                    for it in self.alarms
                ):
                    old = models[int(model[earlier][moments[earlier].argmax()])]
                    self.alarms.append(
                        {
                            "kind": "model version",
                            "subject": judged.name,
                            "nights": 1,
                            "n": n,
                            "message": (
                                f"{judged.name}: {models[new]} answered {say.count(n, 'call')} in "
                                f"place of {old}, with no change in the config."
                            ),
                            "advice": (
                                "Thresholds belong to the old model. Pin its version, or compare "
                                "the two with `--by version` and tune again."
                            ),
                        }
                    )

    @property
    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(self._readings).drop(columns="shown", errors="ignore")

    def _conclude(self) -> str:
        if not self.items:
            return f"There is no traffic for {self.night.day} ({self.night.zone})."
        if not self.alarms:
            return f"Nothing got worse on {self.night.day}, in {say.count(self.items, 'request')}."
        return " ".join(it["message"] for it in self.alarms[:8])

    def _data(self) -> dict[str, Any]:
        night = {"night": str(self.night.day), "timezone": self.night.zone, "items": self.items}
        return night | {"alarms": self.alarms, "readings": self.frame}

    def tables(self) -> dict[str, pd.DataFrame]:
        raised = {(it["kind"], it["subject"]) for it in self.alarms}
        shown = [it for it in self._readings if it["kind"] != "label mix"]
        return {
            "What to do": pd.DataFrame(
                [(it["subject"], it["kind"], it["advice"]) for it in self.alarms],
                columns=["of", "alarm", "advice"],
            ),
            "That night, beside the nights before": pd.DataFrame(
                {
                    "of": it["subject"],
                    "what": it["what"],
                    "n": it["n"],
                    "that night": it["shown"](it["value"])
                    if np.isnan(it["value_low"])
                    else say.percent_range([it["value"], it["value_low"], it["value_high"]]),
                    "before": it["shown"](it["baseline"]),
                }
                for it in sorted(shown, key=lambda it: (it["kind"], it["subject"]) not in raised)
            ),
        }

    @property
    def _figure_rows(self) -> int:
        return len(self._lines)

    @property
    def _lines(self) -> list[dict[str, Any]]:
        return [it for it in self._readings if it["kind"] in ("accuracy", "agreement", "failures")][
            :15
        ]

    def _draw(self, ax: "Axes") -> None:
        from routelab.analysis import figures as draw

        if not (lines := self._lines):
            draw.nothing(ax, "No classifier judged that night's traffic.")
            return
        names = [f"{it['subject']}: {it['what']} (n = {it['n']:,})" for it in lines]
        draw.whiskers(
            ax,
            names,
            [(it["value"], it["value_low"], it["value_high"]) for it in lines],
            [0] * len(lines),
        )
        ax.plot(
            [it["baseline"] for it in lines],
            range(len(lines)),
            "|",
            color=draw.GREY,
            markersize=16,
            label="the nights before",
        )
        draw.label(ax, self.title, "Share, with its 95% interval", percent="x")
        draw.legend(ax)


def _value(gauge: Gauge, rows: Any) -> float:
    if not rows.any():
        return float("nan")
    values = gauge.hits ^ gauge.inverted if gauge.amounts is None else gauge.amounts
    return float(np.average(values[rows], weights=gauge.design.weights[rows]))


def _levels(gauges: Sequence[Gauge]) -> list[float]:
    kinds = Counter(it.kind for it in gauges)
    others = len(kinds.keys() - {"accuracy"})
    rest = (1 - _ACCURACY_SHARE if "accuracy" in kinds else 1) / max(others, 1)
    return [
        NIGHTLY_LEVEL * (_ACCURACY_SHARE if it.kind == "accuracy" else rest) / kinds[it.kind]
        for it in gauges
    ]


def _new_models(
    model: Any, version: Any, earlier_model: Any, earlier_version: Any
) -> Iterator[tuple[int, int]]:
    """Models that answer for a classifier version which other models answered for before."""
    new = np.isin(version, earlier_version) & ~np.isin(model, earlier_model)
    for found, n in Counter(model[new].tolist()).items():
        if n >= _NEW_MODEL_SHARE * len(model):
            yield found, n
