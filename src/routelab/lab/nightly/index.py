"""The page that lists the nights, with trends across them, and the links between their pages."""

import calendar
import re
from collections.abc import Iterator, Sequence
from datetime import date, timedelta
from html import escape
from pathlib import Path

from routelab.core import times
from routelab.core import wording as say
from routelab.core.errors import DataError
from routelab.core.files import replacing
from routelab.lab.nightly import kinds
from routelab.lab.nightly.history import History
from routelab.lab.reports import page
from routelab.lab.reports.report import PAGE, read_summary
from routelab.lab.reports.state import (
    FINE,
    LEAST_SPANS,
    TONES,
    Outcome,
    advice_card,
    alarm_list,
    headline_tiles,
    mark,
    state_card,
)
from routelab.lab.reports.tiles import Point, Tile, Trend, tiles_html

INDEX = "index.html"
_DAYS_DRAWN = 90
_WEEKS_IN_CALENDAR = 5
_MAX_TRENDS_OF_A_KIND = 9
_TRENDS = (kinds.ACCURACY, kinds.AGREEMENT, kinds.FAILURES, kinds.LATENCY, kinds.COST)
"""The kinds of reading that get a chart."""
_KEY = "A band is the 95% interval, a square is a night with an alarm, and a gap was not measured."
_NAVIGATION = re.compile(rb'<body>(<nav class="nights".*?</nav>)?')


def nights_with_pages(folder: Path, history: History) -> list[str]:
    return [night for night in sorted(history.nights) if (folder / night / PAGE).is_file()]


def link_pages(folder: Path, nights: Sequence[str]) -> None:
    """Point each night's page at the index and its neighbours, which may be newer than it is."""
    for before, night, after in zip([None, *nights], nights, [*nights[1:], None], strict=False):
        navigation = _navigation(before, after).encode()
        path = folder / night / PAGE
        if navigation not in (old := path.read_bytes()) and not page.is_foreign(path):
            with replacing(path) as draft:
                draft.write_bytes(_NAVIGATION.sub(navigation, old, count=1))


def _navigation(before: str | None, after: str | None) -> str:
    gap = "<span></span>"
    back = f'<a rel="prev" href="../{before}/{PAGE}">← {before}</a>' if before else gap
    on = f'<a rel="next" href="../{after}/{PAGE}">{after} →</a>' if after else gap
    index = f'<a href="../{INDEX}">All nights</a>'
    return f'<body><nav class="nights" aria-label="Nights">{back}{index}{on}</nav>'


def write_index(folder: Path, history: History, zone: str) -> None:
    if page.is_foreign(folder / INDEX):
        raise DataError(f"{folder / INDEX} is not routelab's, so it was left alone.")
    nights, linked = history.in_order, set(nights_with_pages(folder, history))
    rows = "".join(_row(night, night["night"] in linked) for night in reversed(nights))
    trends = tiles_html(_trends(nights), large=True)
    body = (
        _opening(folder, history, linked)
        + f"<h2>The last weeks</h2>{_calendar(history)}"
        + (f"<h2>Trends</h2><p class=muted>{_KEY}</p>{trends}" if trends else "")
        + f'<h2 id="nights">Every night</h2>{rows}'
    )
    in_trouble = sum(night["status"] != FINE for night in nights)
    about = (
        f"{say.count(len(nights), 'night')}, {in_trouble:,} with trouble. "
        f"Updated {times.in_words(times.now(), zone)}."
    )
    with replacing(folder / INDEX, private=False) as draft:
        draft.write_text(page.document("Nightly reports", about, body), encoding="utf-8")


def _opening(folder: Path, history: History, linked: set[str]) -> str:
    state = history.state
    night, address = state["night"], f"{state['night']}/{PAGE}"
    has_page = night in linked and not history.bad_job_file
    link = f'<p><a href="{address}">Read that night’s report</a></p>' if has_page else ""
    summary = read_summary(folder / night) if has_page and state["items"] else {}
    return (
        state_card(state, f" <small>{night}</small>", link)
        + advice_card(state, f"{address}#alarm0" if summary.get("alarms") else "")
        + headline_tiles(summary | {"night": night})
    )


def _row(night: Outcome, has_page: bool) -> str:
    day, status = night["night"], night["status"]
    name = f'<a href="{day}/{PAGE}">{day}</a>' if has_page else f"<span>{day}</span>"
    text = night["error"] or ("" if night["alarms"] else night["conclusion"])
    found = (page.paragraph(text) if text else "") + alarm_list(night["alarms"])
    return (
        f'<div class="night {TONES[status]}" id="night-{day}">{name}'
        f"<b>{mark(status)} {escape(status)}</b><div>{found}</div></div>\n"
    )


def _calendar(history: History) -> str:
    first, last = (date.fromisoformat(end(history.nights)) for end in (min, max))
    start = max(first, last - timedelta(weeks=_WEEKS_IN_CALENDAR - 1))
    start -= timedelta(days=start.weekday())
    cells = [f"<span>{name}</span>" for name in calendar.day_abbr]
    for day in (start + timedelta(days=days) for days in range((last - start).days + 1)):
        label = f"{day:%b} {day.day}" if day in (first, start) or day.day == 1 else str(day.day)
        if night := history.nights.get(str(day)):
            status = night["status"]
            cells.append(
                f'<a class="{TONES[status]}" href="#night-{day}" aria-label="{day}: {status}">'
                f"{label}{mark(status)}</a>"
            )
        else:
            cells.append(f"<span>{label}<br>no run</span>" if day > first else "<span></span>")
    key = " ".join(
        f'<span class="key {tone}">{mark(status)} {status}</span>' for status, tone in TONES.items()
    )
    return f'<div class="calendar">{"".join(cells)}</div><p class="muted">{key}</p>'


def _trends(nights: Sequence[Outcome]) -> Iterator[Tile]:
    """A chart for each metric. If there are too many of a kind, those of the latest nights."""
    last = date.fromisoformat(nights[-1]["night"])
    first = max(date.fromisoformat(nights[0]["night"]), last - timedelta(days=_DAYS_DRAWN - 1))
    lines: dict[str, dict[tuple[str, str], list[Point]]] = {kind.name: {} for kind in _TRENDS}
    for night in reversed(nights):
        day = date.fromisoformat(night["night"])
        raised = {(alarm["kind"], alarm["subject"]) for alarm in night["alarms"]}
        for reading in night["readings"] if day >= first else ():
            kind, subject, value = reading["kind"], reading["subject"], reading["value"]
            if kind in lines and value is not None:
                band = reading["value_low"], reading["value_high"]
                point = Point(day, value, None if None in band else band, (kind, subject) in raised)
                lines[kind].setdefault((reading["what"], subject), []).insert(0, point)
    for drawn in _TRENDS:
        for (what, subject), points in list(lines[drawn.name].items())[:_MAX_TRENDS_OF_A_KIND]:
            if len(points) > 1:
                write, latest = drawn.format, points[-1]
                trend = Trend(points, first, last, write, LEAST_SPANS.get(drawn.unit))
                when = "" if latest.day == last else f"on {latest.day}, and unknown since"
                name = what[:1].upper() + what[1:]
                yield Tile(name, write(latest.value), subject, when, None, trend)
