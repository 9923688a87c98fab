"""Moments as people and programs write them. Inside, a moment is microseconds since 1970, UTC."""

import os
import re
import time
from datetime import UTC, date, datetime, timedelta, tzinfo
from typing import Literal
from zoneinfo import ZoneInfo

from routelab.core import interface
from routelab.core.errors import DataError
from routelab.core.locations import ZONE_VARIABLE

DateOrder = Literal["dmy", "mdy"]
Moment = str | date | datetime | timedelta

DAY = 86_400_000_000
"""In microseconds."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_AGO = re.compile(r"(\d{1,6}(?:\.\d+)?) ?([smhdw])")
_GO_SUFFIX = re.compile(r" ([+-]\d{4}) [A-Z+-][\w+-]*(?: m=[+-][\d.]+)?$")
_SINCE_EPOCH = re.compile(r"\d{9,19}(\.\d+)?")
_YEAR_LAST = re.compile(r"(\d{1,2})([./-])(\d{1,2})\2(\d{2}|\d{4})\b")


def now() -> int:
    return time.time_ns() // 1000


def to_micros(moment: date) -> int:
    """Convert to microseconds. With no time zone it is UTC, so that every machine agrees."""
    if not isinstance(moment, datetime):
        moment = datetime(moment.year, moment.month, moment.day)
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // _MICROSECOND


def to_datetime(micros: int) -> datetime:
    return _EPOCH + micros * _MICROSECOND


def in_zone(micros: int, zone: str) -> datetime:
    return to_datetime(micros).astimezone(ZoneInfo(zone))


def shown_zone() -> tzinfo:
    """The zone for times that people read: a nightly job's own in its notebooks, else UTC."""
    return ZoneInfo(name) if (name := os.environ.get(ZONE_VARIABLE)) else UTC


def in_words(micros: int, zone: str) -> str:
    return f"{in_zone(micros, zone):%Y-%m-%d %H:%M %Z}"


def parse_time(text: str, order: DateOrder | None = None) -> int:
    """Parse a time. A ValueError's message completes a sentence that begins with the value."""
    if _SINCE_EPOCH.fullmatch(text):
        # Seconds, milliseconds, microseconds and nanoseconds are a factor of 1,000 apart.
        digits = len(text.partition(".")[0])
        if digits in (9, 10, 13, 16, 19):
            return round(float(text) * 10.0 ** (16 - max(digits, 10)))
    try:
        return to_micros(datetime.fromisoformat(_GO_SUFFIX.sub(r"\1", text)))
    except ValueError:
        return to_micros(_parse_loosely(text, order))


def _parse_loosely(text: str, order: DateOrder | None) -> datetime:
    from dateutil import parser

    day_first = False
    if written := _YEAR_LAST.match(text):
        first, second = int(written[1]), int(written[3])
        if order is None and written[2] != "." and first != second and max(first, second) <= 12:
            flag = interface.option("date_order")
            raise ValueError(f"could have the day or the month first. Set {flag} to dmy or mdy")
        day_first = order == "dmy" if order else written[2] == "." or first > 12

    def zone(name: str | None, offset: int | None) -> int | None:
        if name and offset is None:
            raise parser.ParserError("a zone's abbreviation does not fix its offset")
        return offset

    try:
        # A part that is missing is taken from the default, so two defaults expose it.
        one, other = (
            parser.parse(text, default=default, dayfirst=day_first, tzinfos=zone)
            for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))
        )
        if one == other:
            return one
    except (ValueError, OverflowError):
        pass
    raise ValueError("is not a time such as 2026-09-17, 2026-09-17 10:11 or 2026-09-17T10:11+02:00")


def parse_bound(value: Moment | None, option: str) -> int | None:
    """Parse one end of a time window: a time, or an age such as `7d` or `12h`."""
    if value is None:
        return None
    if isinstance(value, timedelta):
        return now() - value // _MICROSECOND
    if isinstance(value, date):
        return to_micros(value)
    if ago := _AGO.fullmatch(text := str(value).strip()):
        return now() - round(float(ago[1]) * _SECONDS[ago[2]] * 1e6)
    try:
        return parse_time(text)
    except ValueError:
        raise DataError(
            f'{option} is "{value}". Give an age such as 7d or 12h, or a time such as 2026-09-17.'
        ) from None
