"""One open incident, as a result that shows itself."""

import html
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

import pandas as pd

from routelab.core import lazy
from routelab.core import wording as say
from routelab.lab.evidence.evidence import ClassifierVerdicts
from routelab.lab.nightly import kinds
from routelab.lab.results.result import Result, as_text_html, list_html, table_html

Alarm = dict[str, Any]

_MOST_LABELS_IN_A_MATRIX, _MOST_MISTAKES, _MOST_TICKS = 8, 10, 6
_ALARM = 1
"""The style of the nights and hours that are wrong."""
_LINE_STYLE = "white-space:pre-wrap;overflow-wrap:anywhere;user-select:all"
_HOURLY = {
    kinds.FAILURES: "failed",
    kinds.COVERAGE: "missed",
    kinds.FALLBACKS: "failed or rerouted",
    kinds.MODEL: "answered by the new model",
    kinds.DECLINES: "declined",
}


@dataclass(frozen=True)
class Brief:
    """What can be said of an incident without reading its requests."""

    id: str
    cause: str
    since: str
    age: int
    """In nights."""


@dataclass(frozen=True, eq=False, repr=False)
class Incident(Result):
    """Something that is wrong: its cause, its effects, and the way to its requests.

    Attributes
    ----------
    alarm : dict
        Its entry in `Watch.alarms`.
    frame : DataFrame
        Its metric on each of the last nights.
    confusion : DataFrame
        The troubled classifier's confusion matrix, which is empty without labels.

    Examples
    --------
    >>> for incident in lab.watch("latest").incidents:
    ...     print(incident.conclusion())
    """

    alarm: Alarm
    _kind: kinds.Kind
    _zone: str
    _series: list[dict[str, Any]]
    _by_hour: pd.DataFrame | None
    confusion: pd.DataFrame
    _judged: ClassifierVerdicts | None

    @property
    def title(self) -> str:
        return str(self.alarm["cause"])

    @property
    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(self._series)

    @property
    def snippet(self) -> str:
        return "\n".join(f"# {purpose}\n{line}" for purpose, line in self._lines.items())

    @property
    def _lines(self) -> dict[str, str]:
        commands = {one["purpose"]: one["line"] for one in self.alarm["commands"]}
        return {"Open the requests in a notebook": self.alarm["explore"]} | commands

    @property
    def notes(self) -> Sequence[str]:
        notes = [f"Effect: {effect['message']}" for effect in self.alarm["effects"]]
        if ids := self.alarm["ids"]:
            total = self.alarm["requests"]
            which = f"{len(ids)} of its" if len(ids) < total else "Its"
            notes.append(f"{which} {say.count(total, 'request')}: {', '.join(map(say.name, ids))}.")
        return notes

    def _conclude(self) -> str:
        return f"{self.alarm['message']} {self.alarm['advice']}"

    def _data(self) -> dict[str, Any]:
        return self.alarm | {"series": self._series}

    def tables(self) -> dict[str, pd.DataFrame]:
        moved = [
            {"label or topic": move["name"], "measure": move["what"]}
            | {"before": say.percent(move["before"]), "now": say.percent(move["now"])}
            | {"requests": move["n"]}
            for move in self.alarm["moved"]
        ]
        tables, name = {"What moved": pd.DataFrame(moved)}, self.alarm["classifier"]
        if len(self.confusion.columns) > _MOST_LABELS_IN_A_MATRIX:
            matrix = self.confusion.rename_axis(index="label", columns="verdict")
            cells = matrix.melt(value_name="requests", ignore_index=False).reset_index()
            wrong = cells[(cells["label"] != cells["verdict"]) & (cells["requests"] > 0)]
            tables[f"Commonest mistakes of {name}"] = wrong.nlargest(_MOST_MISTAKES, "requests")
        elif len(self.confusion):
            matrix = self.confusion.rename_axis(index="label ↓ verdict →", columns=None)
            tables[f"What {name} said for each label"] = matrix.reset_index()
        return tables

    def _repr_html_(self) -> str:
        return parts_html(self.shown_tables(), self.notes, self._lines)

    def plot_confusion(self, ax: "lazy.Axes | None" = None) -> "lazy.Axes":
        """Draw what the troubled classifier said for each label, on the nights that are quoted.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, on a new figure.
        """
        from routelab.lab.compare.figures import plot_confusion

        return plot_confusion(ax, self._judged, self.confusion)

    def _draw(self, ax: "lazy.Axes") -> None:
        from routelab.lab.results import figures as draw

        alarm = self.alarm
        if self._by_hour is None:
            draw_nights(ax, self._kind, self._series, alarm["before"])
            draw.label(ax, f"{alarm['subject']}: {alarm['what']}", f"Night ({self._zone})")
        else:
            _draw_hours(ax, self._by_hour, _HOURLY[self._kind])
            night = f"{self._series[-1]['night']} ({self._zone})"
            draw.label(ax, f"{alarm['subject']}: requests by hour", night, "Requests")
        draw.legend(ax)


def parts_html(
    tables: Mapping[str, pd.DataFrame], notes: Sequence[str], lines: Mapping[str, str]
) -> str:
    """Tables, notes, and then lines to paste, each of which one click selects."""
    parts = [*(table_html(caption, table) for caption, table in tables.items()), list_html(notes)]
    parts += [
        f'<p><em>{html.escape(purpose)}</em></p><pre style="{_LINE_STYLE}">{html.escape(line)}</pre>'
        for purpose, line in lines.items()
    ]
    return as_text_html("".join(parts))


def _draw_hours(ax: "lazy.Axes", hours: pd.DataFrame, what_happened: str) -> None:
    from routelab.lab.results import figures as draw

    for column, name, style in (("size", "all", draw.REFERENCE), ("sum", what_happened, _ALARM)):
        ax.bar(hours.index, hours[column], 0.9, align="edge", color=draw.colour(style), label=name)
    ticks = range(0, 25, 6)
    ax.set_xticks(ticks, [f"{hour:02}:00" for hour in ticks])
    ax.locator_params(axis="y", integer=True)
    ax.margins(y=0.25)


def draw_nights(
    ax: "lazy.Axes", kind: kinds.Kind, series: Sequence[dict[str, Any]], reference: float
) -> None:
    """A metric's value on each night, with the nights that alarmed marked."""
    from routelab.lab.results import figures as draw

    frame = pd.DataFrame(series)
    days = frame["night"].map(lambda night: date.fromisoformat(night).toordinal())
    ax.axhline(reference, color=draw.GREY, linestyle="--", label="expected")
    ax.plot(days, frame["value"], **draw.pen(0, 4))
    wrong = frame["alarm"]
    ax.plot(days[wrong], frame["value"][wrong], linestyle="", label="alarm", **draw.pen(_ALARM, 7))
    first, last = int(days.min()), int(days.max())
    ticks = range(last, first - 1, -((last - first) // _MOST_TICKS + 1))
    ax.set_xticks(ticks, [f"{date.fromordinal(tick):%b %d}" for tick in ticks])
    ax.yaxis.set_major_formatter(lambda value, _: draw.plain(kind.format(value)))
    if kind.unit not in ("share", "score"):
        ax.set_ylim(bottom=0)
