"""Did anything get worse last night?"""

import html
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import pandas as pd

from routelab.core import lazy
from routelab.core import wording as say
from routelab.lab.evidence.nights import Night
from routelab.lab.nightly import kinds
from routelab.lab.nightly.incident import Alarm, Brief, Incident, draw_nights, parts_html
from routelab.lab.nightly.readings import Reading
from routelab.lab.reports.state import DROPPED, FINE, NO_DATA
from routelab.lab.results.result import MOST_LINES, Result, as_text_html, cell_text, prose_html

_MAX_ALARMS_IN_CONCLUSION = 3
_COLUMNS = ["kind", "subject", "what", "n", "value", "value_low", "value_high"]
_SHOWN_WITH_AN_ALARM = (
    *(kinds.LABEL_MIX, kinds.COVERAGE, kinds.OUTVOTED, kinds.SWITCHES, kinds.CALIBRATION),
)


@dataclass(frozen=True, eq=False, repr=False)
class Watch(Result):
    """One day's traffic, compared with the quiet days before it.

    Attributes
    ----------
    night : Night
        The `day` that was checked, and its `zone`.
    items : int
        The number of requests on that day.
    state : str
        "fine", "quality dropped" or "no data".
    alarms : list of dict
        One for each open incident, with its `id`, `kind`, `subject`, `message` and `advice`.
    incidents : list of Incident
        The same, as results with tables and figures.
    to_label : list of dict
        For each axis with no labels that day, the `ids` most worth labelling and the `command`.
    frame : DataFrame
        Each metric's `value`, interval and `n` on that day, and its `baseline`.

    Examples
    --------
    >>> [alarm["message"] for alarm in lab.watch("latest").alarms]
    """

    night: Night
    items: int
    incidents: list[Incident]
    to_label: list[dict[str, Any]]
    _has_baseline: bool
    _open: Sequence[Brief]
    """A night with no traffic has these too, though it has no `incidents`."""
    _ended: Sequence[Brief] = ()
    _readings: Sequence[Reading] = ()
    _headlines: Sequence[dict[str, Any]] = ()
    _unlabelled: Sequence[str] = ()
    _remarks: Sequence[str] = ()

    @property
    def title(self) -> str:
        return f"The night of {self.night.day}"

    @property
    def state(self) -> str:
        return DROPPED if self.incidents else FINE if self.items else NO_DATA

    @property
    def alarms(self) -> list[Alarm]:
        return [incident.alarm for incident in self.incidents]

    @property
    def frame(self) -> pd.DataFrame:
        rows = [reading.to_dict() for reading in self._readings]
        return pd.DataFrame(rows, columns=[*_COLUMNS, "baseline", "n_baseline"])

    @property
    def notes(self) -> Sequence[str]:
        notes = [alarm["message"] for alarm in self.alarms[_MAX_ALARMS_IN_CONCLUSION:]]
        for incident in self.incidents:
            name = say.name(incident.alarm["id"])
            notes += [f"For {name}: {text}" for text in (incident.alarm["advice"], *incident.notes)]
        return [*notes, *self._own_notes]

    @property
    def _own_notes(self) -> list[str]:
        offers = [
            f"The {say.count(len(offer['ids']), 'request')} most worth labelling on "
            f"{say.name(offer['axis'])}: {', '.join(map(say.name, offer['ids']))}."
            for offer in self.to_label
        ]
        return [*dict.fromkeys(self._remarks), *offers]

    @property
    def snippet(self) -> str:
        parts = [f"## {one.alarm['id']}\n{one.snippet}" for one in self.incidents]
        parts += [f"# {purpose}\n{line}" for purpose, line in self._label_lines.items()]
        return "\n\n".join(parts)

    @property
    def _label_lines(self) -> dict[str, str]:
        return {f"Label requests on {one['axis']}": one["command"] for one in self.to_label}

    def _conclude(self) -> str:
        day, requests = self.night.day, say.count(self.items, "request")
        if not self.items:
            text = f"There is no traffic for {day} ({self.night.zone}). Import its logs first."
            return text + _listed("Still open", self._open)
        ended = _listed("No longer open", self._ended)
        if self.incidents:
            messages = [alarm["message"] for alarm in self.alarms[:_MAX_ALARMS_IN_CONCLUSION]]
            if more := len(self.incidents) - len(messages):
                messages.append(f"And {say.count(more, 'more alarm')}.")
            return " ".join(messages) + ended
        if not self._has_baseline:
            return f"There is no earlier traffic to compare the {requests} of {day} with."
        text = f"Nothing got clearly worse on {day}, in {requests}.{ended}"
        if self._unlabelled:
            axes = say.listing(map(say.name, self._unlabelled))
            return f"{text} Accuracy on {axes} is unknown, since that night has no labels."
        return f"{text} There is nothing to do."

    def _data(self) -> dict[str, Any]:
        return {
            "night": str(self.night.day),
            "timezone": self.night.zone,
            "items": self.items,
            "state": self.state,
            "alarms": self.alarms,
            "incidents": [
                asdict(brief) | {"state": state}
                for state, briefs in (("open", self._open), ("ended", self._ended))
                for brief in briefs
            ],
            "headlines": self._headlines,
            "to_label": self.to_label,
            "readings": self.frame,
        }

    def tables(self) -> dict[str, pd.DataFrame]:
        """List what each incident moved, then the metrics. The minor ones need an alarm to appear."""
        tables = {
            f"{incident.title}: {caption[0].lower()}{caption[1:]}": table
            for incident in self.incidents
            for caption, table in incident.tables().items()
        }
        return tables | self._metrics_table()

    def _metrics_table(self) -> dict[str, pd.DataFrame]:
        values = {reading.key: reading.estimate.value for reading in self._readings}
        lines = []
        for reading in sorted(self._readings, key=lambda one: (one.role != "alarm", not one.role)):
            key, kind = reading.key, reading.key.kind
            overall = values.get(key.of_kind(kinds.ACCURACY))
            repeats = kind is kinds.ANSWERED_RIGHT and overall == reading.estimate.value
            if not reading.role and (repeats or kind in _SHOWN_WITH_AN_ALARM):
                continue
            value = kind.format(reading.estimate.value)
            metric = f"{key.what} ({reading.role})" if reading.role else key.what
            line: dict[str, Any] = {"subject": key.subject, "metric": metric}
            line["that night"] = (
                say.percent_range(reading.estimate) if kind.unit == "share" else value
            )
            line["n"] = reading.n
            if self._has_baseline:
                before = f"{kind.format(reading.baseline)} (n = {reading.n_baseline:,})"
                line["baseline"] = before if reading.n_baseline else "none yet"
            lines.append(line)
        return {f"The figures of {self.night.day} ({self.night.zone})": pd.DataFrame(lines)}

    def _repr_html_(self) -> str:
        incidents = (
            as_text_html(f"<p><strong>{html.escape(incident.title)}</strong></p>")
            + as_text_html(f"<p>{prose_html(incident.conclusion())}</p>")
            + incident._repr_html_()
            for incident in self.incidents
        )
        return "".join(incidents) + figures_html(self)

    @property
    def _figure_rows(self) -> int | None:
        return len(self._drawn_readings) or None

    @property
    def _drawn_readings(self) -> list[Reading]:
        drawn = (kinds.ACCURACY, kinds.AGREEMENT, kinds.FAILURES)
        rows = [row for kind in drawn for row in self._readings if row.key.kind is kind]
        return rows[:MOST_LINES]

    def _draw(self, ax: "lazy.Axes") -> None:
        from routelab.lab.results import figures as draw

        if not self.items:
            draw.nothing(ax, "That night has no traffic.")
            return
        if not (lines := self._drawn_readings):
            traffic = self._headlines[0]
            draw_nights(ax, kinds.VOLUME, traffic["series"], traffic["baseline"])
            draw.label(ax, "Requests on each night", f"Night ({self.night.zone})")
            return
        names = [
            f"{draw.brief(line.key.subject, 32)}: {line.key.what} (n = {line.n:,})"
            for line in lines
        ]
        draw.whiskers(ax, names, [line.estimate for line in lines], [0] * len(lines))
        if any(line.n_baseline for line in lines):
            before, name = [line.baseline for line in lines], "quiet nights before"
            ax.plot(before, range(len(lines)), "|", color=draw.GREY, markersize=16, label=name)
        draw.label(ax, self.title, "Share, with its 95% interval", percent="x")
        draw.legend(ax)


def _listed(heading: str, briefs: Sequence[Brief]) -> str:
    causes = (f'"{brief.cause}", which began on {brief.since}' for brief in briefs)
    return f" {heading}: {say.listing(causes)}." if briefs else ""


def figures_html(watch: Watch) -> str:
    """All that a watch shows besides its incidents."""
    tables = {
        caption: table.map(cell_text)
        for caption, table in watch._metrics_table().items()
        if len(table)
    }
    notes = watch._own_notes if tables else [watch.conclusion(), *watch._own_notes]
    return parts_html(tables, notes, watch._label_lines)
