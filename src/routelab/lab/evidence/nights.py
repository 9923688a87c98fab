"""Calendar days in a time zone."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from routelab.core.errors import DataError
from routelab.core.interface import option
from routelab.core.times import in_zone, now, to_micros
from routelab.store.queries import Window


def problem_with_zone(name: str) -> str | None:
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return f'is "{name}", which is not a zone such as UTC or Europe/Berlin'
    return None


def find_zone(name: str) -> ZoneInfo:
    if problem := problem_with_zone(name):
        raise DataError(f"{option('timezone')} {problem}.")
    return ZoneInfo(name)


@dataclass(frozen=True)
class Night:
    """One calendar day's traffic, from midnight to midnight in a zone."""

    day: date
    zone: str = "UTC"

    @classmethod
    def named(cls, day: str | date | None, zone: str, given_as: str | None = None) -> "Night":
        """Parse a date or "today". None is yesterday. An error names the option `given_as`."""
        find_zone(zone)
        if day == "today":
            return cls.containing(now(), zone)
        if day is None:
            return cls(cls.containing(now(), zone).day - timedelta(days=1), zone)
        with suppress(ValueError):
            if 1970 <= (named := date.fromisoformat(str(day))).year < date.max.year:
                return cls(named, zone)
        given_as = given_as or option("date", argument="day")
        raise DataError(f'{given_as} is "{day}". Give a day such as 2026-09-17, or today.')

    @classmethod
    def containing(cls, moment: int, zone: str) -> "Night":
        return cls(in_zone(moment, zone).date(), zone)

    def start(self, days_later: int = 0) -> int:
        return to_micros(
            datetime.combine(self.day + timedelta(days=days_later), time(), ZoneInfo(self.zone))
        )

    def window(self, nights: int = 1) -> Window:
        """Return the window of the last `nights` nights, this one included."""
        return Window(self.start(1 - nights), self.start(1))
