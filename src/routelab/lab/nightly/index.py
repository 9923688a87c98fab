"""The page that lists the nights, with trends across them."""

import base64
import io
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, timedelta
from html import escape
from pathlib import Path
from typing import Any

from routelab.core.errors import DataError
from routelab.core.files import replacing
from routelab.lab.reports import page
from routelab.lab.reports.report import PAGE, read_summary
from routelab.lab.results.result import interval_of, prose_html

INDEX = "index.html"
_MAX_NIGHTS_DRAWN = 90
_MAX_LINES = 7
_TRENDS = {
    "accuracy": "Accuracy",
    "agreement": "Agreement",
    "failures": "Failed calls",
    "latency": "Mean latency, ms",
    "cost": "Cost of a call, USD",
}

Points = list[tuple[date, float, float, float]]


def write_index(folder: Path, last_run: dict[str, Any]) -> None:
    if page.is_foreign(folder / INDEX):
        raise DataError(f"{folder / INDEX} is not routelab's, so it was left alone.")
    nights = []
    for dated in sorted(folder.glob("????-??-??")):
        with suppress(ValueError, KeyError):  # A folder that is not a night's.
            summary = read_summary(dated)
            kept = {key: summary[key] for key in ("status", "conclusion", "readings")}
            nights.append(kept | {"day": date.fromisoformat(dated.name)})
    heading = escape(f"The last run, for {last_run['night']}: {last_run['status']}")
    rows = "".join(
        f'<tr><td style="white-space:nowrap"><a href="{night["day"]}/{PAGE}">{night["day"]}</a></td>'
        f"<td>{escape(night['status'])}</td><td>{prose_html(night['conclusion'])}</td></tr>"
        for night in reversed(nights)
    )
    body = (
        page.finding(heading, last_run["conclusion"], alarm=last_run["status"] != "fine")
        + _trends(nights[-_MAX_NIGHTS_DRAWN:])
        + "<h2>Nights</h2><table><tr><th>night</th><th>status</th><th>what changed</th></tr>"
        + f"{rows}</table>"
    )
    index = page.document("Nightly reports", f"{len(nights):,} on file.", body)
    with replacing(folder / INDEX, private=False) as draft:
        draft.write_text(index, encoding="utf-8")


def _lines(nights: Sequence[dict[str, Any]], kind: str) -> dict[str, Points]:
    """Collect one line for each subject. If there are too many, keep those of the latest nights."""
    lines: dict[str, Points] = {}
    for night in reversed(nights):
        for reading in night["readings"]:
            if reading["kind"] == kind and reading["value"] is not None:
                value, low, high = interval_of(reading, "value")
                band = (value, value) if high is None else (low, high)
                lines.setdefault(reading["subject"], []).append((night["day"], value, *band))
    return dict(list(lines.items())[:_MAX_LINES])


def _trends(nights: Sequence[dict[str, Any]]) -> str:
    series = {kind: lines for kind in _TRENDS if (lines := _lines(nights, kind))}
    if len(nights) < 2 or not series:
        return ""
    from matplotlib.figure import Figure

    from routelab.lab.results import figures as draw

    subjects = list(dict.fromkeys(name for lines in series.values() for name in lines))
    figure = Figure(figsize=(9.5, 2.3 * len(series)), layout="constrained")
    panels = figure.subplots(len(series), sharex=True, squeeze=False)[:, 0]
    for ax, (kind, lines) in zip(panels, series.items(), strict=True):
        for name, points in lines.items():
            (days, value, low, high), style = zip(*points, strict=True), subjects.index(name)
            draw.canvas(ax).plot(days, value, label=draw.plain(name), **draw.pen(style, 4))
            ax.fill_between(days, low, high, color=draw.colour(style), alpha=0.12, linewidth=0)
        if kind in ("latency", "cost"):
            ax.set_ylim(0, ax.get_ylim()[1] * 1.1)
            draw.label(ax, _TRENDS[kind])
        else:
            draw.label(ax, f"{_TRENDS[kind]}, with 95% bands", percent="y")
        draw.legend(ax, "beside")
    first, length = nights[0]["day"], (nights[-1]["day"] - nights[0]["day"]).days
    ticks = [first + timedelta(days=days) for days in range(0, length + 1, length // 8 + 1)]
    panels[-1].set_xticks(ticks, [f"{tick:%b %d}" for tick in ticks])
    figure.savefig(picture := io.BytesIO(), format="png")
    encoded = base64.b64encode(picture.getvalue()).decode()
    return "<h2>Trends</h2>" + page.image("Trends across nights", encoded)
