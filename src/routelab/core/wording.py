"""Numbers and names as they appear in sentences."""

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
UNKNOWN = "–"
_MOST_NAME_CHARS = 80


def _is_unknown(value: float | None) -> bool:
    return value is None or math.isnan(value)


def name(given: str) -> str:
    """Mark a classifier's, label's or axis's name, so that it is not read as a word."""
    return f"`{shorten(given, _MOST_NAME_CHARS).replace('`', '‘')}`"


def count(number: int, singular: str, plural: str | None = None) -> str:
    return f"{number:,} {singular if number == 1 else plural or singular + 's'}"


def label_range(low: int, high: int | None) -> str:
    """Say how many more requests to label. With no `high`, no number may be enough."""
    if high is None:
        return f"at least {low:,} more requests, and perhaps far more"
    return f"{low:,} to {high:,} more requests"


def percent(share: float | None) -> str:
    return UNKNOWN if _is_unknown(share) else f"{share:z.1%}"


def decimal(value: float | None, places: int = 3) -> str:
    return UNKNOWN if _is_unknown(value) else f"{value:,.{places}f}"


def p_value(value: float | None) -> str:
    return decimal(value).replace("0.000", "<0.001")


def points(share: float) -> str:
    """Format a difference between two shares in percentage points."""
    places = 2 if 0.005 < abs(share * 100) < 0.05 else 1
    return decimal(round(share * 100, places) + 0.0, places)


def percent_range(estimate: Sequence[float]) -> str:
    value, low, high = estimate
    return UNKNOWN if _is_unknown(value) else f"{value:.1%} ({points(low)} to {points(high)})"


def decimal_range(estimate: Sequence[float]) -> str:
    value, low, high = estimate
    return decimal(value) + ("" if _is_unknown(high) else f" ({low:.3f} to {high:.3f})")


def points_range(estimate: Sequence[float]) -> str:
    value, low, high = estimate
    return UNKNOWN if _is_unknown(value) else f"{points(value)} ({points(low)} to {points(high)})"


def dollars(amount: float | None) -> str:
    if amount is None or math.isnan(amount):
        return UNKNOWN
    places = (
        2 if not amount or abs(amount) >= 0.1 else min(1 - math.floor(math.log10(abs(amount))), 8)
    )
    return f"{'-' if amount < 0 else ''}${abs(amount):,.{places}f}"


def calls_and_price(costs: Sequence[float | None]) -> str:
    price = "price unknown" if None in costs else f"about {dollars(sum(filter(None, costs)))}"
    return f"{count(len(costs), 'call')} ({price})"


def duration(milliseconds: float | None) -> str:
    if milliseconds is None or math.isnan(milliseconds):
        return UNKNOWN
    return f"{milliseconds:,.0f} ms" if milliseconds >= 10 else f"{milliseconds:.2g} ms"


def listing(names: Iterable[str], most: int = 6) -> str:
    shown = list(names)
    if len(shown) > most:
        shown[most - 1 :] = [f"{len(shown) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def numbered(stem: str) -> Iterator[str]:
    """Yield `stem`, `stem-2`, `stem-3` and so on, from which to take the first that is free."""
    yield stem
    yield from (f"{stem}-{number}" for number in itertools.count(2))


def shorten(text: str, most: int) -> str:
    line = " ".join(text[: most * 4].split())
    return line if len(line) <= most and len(text) <= most * 4 else line[: most - 1] + "…"


def both_ends(text: str, most: int) -> str:
    """Cut a long prompt in the middle, since its question is at one end or the other."""
    if (left_out := len(text) - most) <= 0:
        return text
    return f"{text[: most // 2]}\n[… {left_out:,} characters left out …]\n{text[-(most // 2) :]}"


def printable(text: str) -> str:
    """Replace control characters, so that a prompt cannot send commands to a terminal."""
    return _CONTROL.sub("\ufffd", text)
