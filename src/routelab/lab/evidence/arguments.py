"""The arguments with which users select data."""

from collections.abc import Sequence

from routelab.core.errors import DataError
from routelab.core.times import Moment, parse_bound
from routelab.store.queries import Window

Names = str | Sequence[str] | None


def window(since: Moment | None, until: Moment | None) -> Window:
    span = Window(parse_bound(since, "since"), parse_bound(until, "until"))
    if span.since is not None and span.until is not None and span.since > span.until:
        raise DataError(f"since ({since}) is later than until ({until}).")
    return span


def as_list(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(dict.fromkeys(names or ()))
