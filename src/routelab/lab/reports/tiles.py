"""Large numbers with their trends. The text is HTML, so it keeps its size on any screen."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from html import escape
from typing import NamedTuple

from routelab.lab.reports.page import Tone
from routelab.lab.results.result import prose_html


class Point(NamedTuple):
    day: date
    value: float
    interval: tuple[float, float] | None = None
    alarm: bool = False

    @property
    def low(self) -> float:
        return self.interval[0] if self.interval else self.value

    @property
    def high(self) -> float:
        return self.interval[1] if self.interval else self.value


@dataclass(frozen=True)
class Trend:
    points: Sequence[Point]
    """In order of time. A day that is not here is a gap in the line, never a zero."""
    first: date
    last: date
    write: Callable[[float], str]
    least_span: float | None = None
    """The scale covers at least this much, so that noise looks small. With None it starts at 0."""


@dataclass(frozen=True)
class Tile:
    name: str
    number: str
    subject: str = ""
    change: str = ""
    tone: Tone | None = None
    trend: Trend | None = None


def change_from(before: float | None, now: float | None, write: Callable[[float], str]) -> str:
    if before is None or now is None:
        return ""
    if write(before) == write(now):
        return "unchanged"
    return f"{'▲' if now > before else '▼'} from {write(before)}"


def tiles_html(tiles: Iterable[Tile], large: bool = False) -> str:
    inner = "".join(
        f'<div class="tile {tile.tone or ""}"><p class="name">{escape(tile.name)}</p>'
        f'<p class="number">{escape(tile.number)}</p><p class="change">{escape(tile.change)}</p>'
        f"<p>{prose_html(tile.subject)}</p>{_trend(tile.trend, large) if tile.trend else ''}</div>"
        for tile in tiles
    )
    style = "tiles large" if large else "tiles"
    return f'<div class="{style}">{inner}</div>\n' if inner else ""


def _scale(trend: Trend, with_band: bool) -> tuple[float, float]:
    bottom = min(point.low if with_band else point.value for point in trend.points)
    top = max(point.high if with_band else point.value for point in trend.points)
    if trend.least_span is None:
        return 0, top or 1
    bottom = max(min(bottom, top - trend.least_span), 0)
    return bottom, max(top, bottom + trend.least_span)


def _trend(trend: Trend, large: bool) -> str:
    if not trend.points or trend.first == trend.last:
        return ""
    bottom, top = _scale(trend, large)

    def place(day: date, value: float) -> str:
        x = (day - trend.first).days / (trend.last - trend.first).days
        return f"{100 * x:.1f},{100 * (top - value) / (top - bottom):.1f}"

    runs: list[list[Point]] = []
    for point in trend.points:
        if not runs or (point.day - runs[-1][-1].day).days > 1:
            runs.append([])
        runs[-1].append(point)
    bands = [
        [place(point.day, point.low) for point in run]
        + [place(point.day, point.high) for point in reversed(run)]
        for run in runs
    ]
    spots = [(f"M{place(point.day, point.value)}h.01", point.alarm) for point in trend.points]
    paths = {
        "band": "".join(f"M{' '.join(band)}z" for band in bands) if large else "",
        "line": "".join(
            f"M{' '.join(place(point.day, point.value) for point in run)}" for run in runs
        ),
        "dots": "".join(spot for spot, _ in spots),
        "alarms": "".join(spot for spot, alarm in spots if alarm),
    }
    drawn = "".join(f'<path class="{name}" d="{path}"/>' for name, path in paths.items() if path)
    start, end = trend.points[0], trend.points[-1]
    said = f"{trend.write(start.value)} on {start.day}, {trend.write(end.value)} on {end.day}"
    scale = f'<div class="scale"><span>{trend.write(top)}</span><span>{trend.write(bottom)}</span></div>'
    return (
        f'<div class="trend">{scale if large else ""}<svg viewBox="0 0 100 100" role="img" '
        f'preserveAspectRatio="none" aria-label="{escape(said)}">{drawn}</svg><div class="ends">'
        f"<span>{trend.first:%b %d}</span><span>{trend.last:%b %d}</span></div></div>"
    )
