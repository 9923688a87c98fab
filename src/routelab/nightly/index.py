"""The page that lists the nights, with trends across them."""

import base64
import io
import json
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from html import escape
from pathlib import Path
from typing import Any

from routelab.core.files import replacing
from routelab.reports import page
from routelab.reports.report import PAGE, SUMMARY

INDEX = "index.html"
_MOST_NIGHTS_DRAWN = 90
_MOST_LINES = 7
_TRENDS = {
    "accuracy": "Accuracy",
    "agreement": "Agreement",
    "failures": "Failed calls",
    "latency": "Mean latency, ms",
    "cost": "Cost of a call, USD",
}


def write_index(folder: Path, last_run: dict[str, Any]) -> None:
    nights = []
    for file in sorted(folder.glob(f"????-??-??/{SUMMARY}")):
        with suppress(OSError, ValueError, KeyError, TypeError):  # A folder that is not a night's.
            summary = json.loads(file.read_bytes())
            nights.append(
                {key: summary[key] for key in ("status", "conclusion", "readings")}
                | {"day": date.fromisoformat(file.parent.name)}
            )
    heading = escape(f"The last run, for {last_run['night']}: {last_run['status']}")
    rows = "".join(
        f'<tr><td style="white-space:nowrap"><a '
        f'href="{it["day"]}/{PAGE}">{it["day"]}</a></td><td>{escape(it["status"])}</td><td>{escape(it["conclusion"])}</td></tr>'
        for it in reversed(nights)
    )
    body = page.finding(
        heading, last_run["conclusion"], alarm=last_run["status"] != "fine"
    ) + _trends(nights[-_MOST_NIGHTS_DRAWN:])
    body += f"<h2>Nights</h2><table><tr><th>night</th><th>status</th><th>what changed</th></tr>{rows}</table>"
    with replacing(folder / INDEX) as draft:
        draft.write_text(
            page.document("Nightly reports", f"{len(nights):,} on file.", body), encoding="utf-8"
        )


def _trends(nights: Sequence[dict[str, Any]]) -> str:
    import matplotlib.dates
    from matplotlib.figure import Figure

    from routelab.analysis import figures as draw

    series: dict[str, dict[str, list[tuple[Any, ...]]]] = {kind: {} for kind in _TRENDS}
    for night in nights:
        for it in night["readings"]:
            if it["kind"] in series and it["value"] is not None:
                ends = (
                    it["value"] if it[end] is None else it[end]
                    for end in ("value_low", "value_high")
                )
                series[it["kind"]].setdefault(it["subject"], []).append(
                    (night["day"], it["value"], *ends)
                )
    if len(nights) < 2 or not (series := {kind: lines for kind, lines in series.items() if lines}):
        return ""
    styles = {
        name: index
        for index, name in enumerate(
            dict.fromkeys(name for lines in series.values() for name in lines)
        )
    }
    figure = Figure(figsize=(9.5, 2.3 * len(series)), layout="constrained")
    for ax, (kind, lines) in zip(
        figure.subplots(len(series), sharex=True, squeeze=False)[:, 0], series.items(), strict=True
    ):
        for name, points in list(lines.items())[:_MOST_LINES]:
            days, value, low, high = zip(*points, strict=True)
            draw.canvas(ax).plot(days, value, label=draw.plain(name), **draw.pen(styles[name], 4))
            ax.fill_between(
                days, low, high, color=draw.colour(styles[name]), alpha=0.12, linewidth=0
            )
        is_share = kind not in ("latency", "cost")
        draw.label(ax, _TRENDS[kind] + ", with 95% bands" * is_share, percent="y" * is_share)
        ax.xaxis.set_major_locator(matplotlib.dates.DayLocator(interval=max(len(nights) // 8, 1)))  # type: ignore[no-untyped-call]
        ax.xaxis.set_major_formatter(matplotlib.dates.DateFormatter("%b %d"))  # type: ignore[no-untyped-call]
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9)
    figure.savefig(picture := io.BytesIO(), format="png")
    return (
        f'<h2>Trends</h2><img alt="Trends across nights" '
        f'src="data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}">'
    )
