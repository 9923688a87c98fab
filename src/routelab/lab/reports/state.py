"""How a night stands, as the first screen of a page shows it."""

from collections.abc import Callable
from datetime import date
from html import escape
from typing import Any

from routelab.core import wording as say
from routelab.lab.reports import page
from routelab.lab.reports.page import Tone
from routelab.lab.reports.tiles import Point, Tile, Trend, change_from, tiles_html
from routelab.lab.results.result import list_html

Outcome = dict[str, Any]

FINE, BROKEN, DROPPED, NO_DATA = "fine", "job broken", "quality dropped", "no data"
TONES: dict[str, Tone] = {FINE: "good", DROPPED: "bad", BROKEN: "bad", NO_DATA: "warn"}
_MARKS = {FINE: "✓", DROPPED: "!", BROKEN: "✕", NO_DATA: "?"}
WRITERS: dict[str, Callable[[float], str]] = {
    "count": lambda count: say.decimal(count, 0),
    "score": lambda score: say.decimal(score, 2),
    "share": say.percent,
    "ms": say.duration,
    "usd": lambda cost: say.dollars(cost * 1000),
}
LEAST_SPANS = {"share": 0.1}


def mark(status: str) -> str:
    """A sign of its own for each status, so that none is told by colour alone."""
    return f'<span class="mark" aria-hidden="true">{_MARKS[status]}</span>'


def state_card(outcome: Outcome, when: str = "", more: str = "") -> str:
    """The status and what caused it. `when` and `more` are HTML for the heading and the end."""
    status, alarms = outcome["status"], outcome.get("alarms", [])
    if error := outcome.get("error"):
        body = page.paragraph(error) + alarm_list(alarms)
    elif alarms:
        first, *others = (alarm["message"] for alarm in alarms)
        body = page.paragraph(first) + list_html(map(page.first_sentences, others))
    else:
        body = page.paragraph(outcome["conclusion"])
    heading = f"{mark(status)} {escape(status.capitalize())}{when}"
    return page.card(heading, body + more, TONES[status], "state")


def alarm_list(alarms: list[dict[str, Any]]) -> str:
    return list_html(alarm["message"] for alarm in alarms)


def advice_card(outcome: Outcome, address: str = "") -> str:
    """What to do about the first alarm, whose details are on the page at `address`."""
    if not (alarms := outcome.get("alarms")):
        return ""
    link = f'<p><a href="{address}">See the requests behind it</a></p>' if address else ""
    first = alarms[0]
    is_alone = len(alarms) == 1 and not outcome.get("error")
    about = (
        "" if is_alone or not first.get("cause") else f" <small>{escape(first['cause'])}</small>"
    )
    return page.card(f"What to do{about}", page.paragraph(first["advice"]) + link, "info")


def headline_tiles(outcome: Outcome) -> str:
    night = date.fromisoformat(outcome["night"])
    return tiles_html(_tile(headline, night) for headline in outcome.get("headlines", ()))


def _tile(headline: dict[str, Any], night: date) -> Tile:
    write = WRITERS[headline["unit"]]
    points = [
        Point(date.fromisoformat(point["night"]), point["value"], alarm=point["alarm"])
        for point in headline["series"]
    ]
    has_alarm = any(point.alarm and point.day == night for point in points)
    change = change_from(headline["baseline"], headline["value"], write)
    first = points[0].day if points else night
    return Tile(
        headline["name"],
        headline["text"],
        "; ".join(filter(None, [f"{headline['subject']}, that night", headline.get("note")])),
        f"Alarm: {change}".removesuffix(": ") if has_alarm else change,
        "bad" if has_alarm else None,
        Trend(points, first, night, write, LEAST_SPANS.get(headline["unit"])),
    )
