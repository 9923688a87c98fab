"""Parsers for single cells. A ValueError's text follows the cell's name: "is negative"."""

import ast
import json
import math
import re
import unicodedata
from collections.abc import Callable, Iterable
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Any, Literal

import orjson

from routelab.core.record import MAX_NAME_CHARS, MAX_TEXT_CHARS, well_formed
from routelab.core.times import DateOrder, parse_time, to_micros
from routelab.core.verdict import encode_set, label_key

DecimalMark = Literal[".", ",", "either"] | None
"""The decimal mark of a file's numbers. If it is None, a point is assumed, as in JSON."""

# These mean "nothing" only where a number, a time or a distribution belongs. As a label or a
# text, each is itself.
_NOTHING = frozenset({"", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "-", "—", "\\n"})
_UNITS = re.compile(r"^(?:us)?\$|(?:\$|usd|ms)$|[\s']")
MILLISECONDS_IN = {
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), 1.0),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1000.0),
    **dict.fromkeys(("us", "μs", "micros", "microseconds"), 1e-3),
    **dict.fromkeys(("ns", "nanos", "nanoseconds"), 1e-6),
    **dict.fromkeys(("min", "minutes"), 60_000.0),
}
_WITH_UNIT = re.compile(r"(.*\d)\s*([^\W\d]+)")
_STARTS_NESTED = re.compile(r"\s*[\[{]")
_TAG_SEPARATOR = re.compile(r"[,;|]|(?<=\S)#(?=\w)")  # doccano writes `c##sql` for c# and sql.
# A string or a closing bracket, then the space that NumPy prints in place of a comma.
_ARRAY_ENTRY = re.compile(r"""('(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?|[}\]])(\s+(?=['"{\[]))?""")
_TIMEDELTA = re.compile(r"(\d{1,5}) days (\d\d):(\d\d):(\d\d(?:\.\d+)?)")
_GROUPED = {mark: re.compile(rf"[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ".,"}
_DECIMAL = re.compile(r"\d[\d.,]*([.,])\d+")
_SERIAL_DAY = re.compile(r"[3-6]\d{4}([.,]\d+)?")
_SERIAL_OF_1970 = 25_569
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_PLAIN_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")
_EPOCH, _MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)
_FLAGS = dict.fromkeys(("true", "yes", "1", "1.0"), True)
_FLAGS |= dict.fromkeys(("false", "no", "0", "0.0"), False)


def defuse(cell: str) -> str:
    """Keep a spreadsheet from running a cell as a formula. `restore` undoes it."""
    return f"'{cell}" if _FORMULA.match(cell) and not _PLAIN_NUMBER.fullmatch(cell) else cell


def restore(cell: str) -> str:
    return cell[1:] if cell[:1] == "'" and _FORMULA.match(cell) else cell


def is_nothing(value: Any) -> bool:
    if isinstance(value, str):
        return value.strip().lower() in _NOTHING
    return value is None or (isinstance(value, float) and math.isnan(value))


def read_text(value: Any) -> str | None:
    if not isinstance(value, str):
        if is_nothing(value):
            return None
        # A decision model's input may be an object, and it reads it as JSON.
        is_nested = isinstance(value, dict | list)
        value = (
            json.dumps(value, ensure_ascii=False, default=str) if is_nested else _as_string(value)
        )
    if len(value) > MAX_TEXT_CHARS:
        raise ValueError(f"is longer than the limit of {MAX_TEXT_CHARS:,} characters")
    return well_formed(value)


def read_name(value: Any) -> str | None:
    if not isinstance(value, str):
        if isinstance(value, dict | list):
            raise ValueError("is not a single value; only tags and capabilities hold several")
        if is_nothing(value):
            return None
        value = _as_string(value)
    if len(value) > MAX_NAME_CHARS:
        raise ValueError(f"is longer than the limit of {MAX_NAME_CHARS} characters for a name")
    if not value.isascii():
        value = unicodedata.normalize("NFC", well_formed(value))
    return value.strip() or None


def read_label(value: Any) -> str | None:
    """Read a name, which a labelling tool may have written as a list of one."""
    if type(value) is not str or value[:1] in "[{":
        inner = _choices(unpack(value))
        if isinstance(inner, list) and len(inner) <= 1:
            value = inner[0] if inner else None
        elif isinstance(inner, list) and all(isinstance(name, str) for name in inner):
            value = inner
    return read_name(value)


def _choices(value: Any) -> Any:
    """Label Studio wraps a list of labels in an object."""
    return value["choices"] if isinstance(value, dict) and "choices" in value else value


def unpack(value: Any) -> Any:
    """Parse a list or an object that a cell holds as text. Anything else is left as it is."""
    return _unpack_text(value) if isinstance(value, str) and _STARTS_NESTED.match(value) else value


@lru_cache(maxsize=8)  # Several paths often lead into one cell.
def _unpack_text(text: str) -> Any:
    try:
        parsed = _parse_nested(text, orjson.loads)
    except ValueError:
        return text
    return parsed if isinstance(parsed, list | dict) else text


def _as_string(value: Any) -> str:
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            raise ValueError("holds bytes that are not UTF-8 text") from None
    if isinstance(value, bool):
        return str(value).lower()
    # A column of whole numbers with a gap in it is saved as floats by pandas and by Excel.
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def read_set(value: Any) -> str | None:
    if isinstance(value, str) and value.lstrip().startswith("["):
        value = _parse_nested(value)
    if not isinstance(value := _choices(unpack(value)), list):
        if (written := read_name(value)) is None:
            return None
        value = _TAG_SEPARATOR.split(written)
    return encode_set(
        {label_key(name): name for name in filter(None, map(read_name, value))}.values()
    )


def decimal_mark(numbers: Iterable[str]) -> DecimalMark:
    """Detect the decimal mark from those numbers that are not ambiguous."""
    marks = {
        found[1]
        for number in numbers
        if (found := _DECIMAL.search(number)) and not _GROUPED[found[1]].fullmatch(found[0])
    }
    return "." if marks == {"."} else "," if marks == {","} else "either" if marks else None


def read_number(value: Any, mark: DecimalMark = None) -> float | None:
    """`mark` settles `1,234` and `1.234`, the only spellings that could mean two things."""
    if isinstance(value, str):
        if mark in (",", "either") and "." in value:
            return _formatted_number(value, mark)
        try:
            number = float(value)
        except ValueError:
            return None if is_nothing(value) else _formatted_number(value, mark)
    elif isinstance(value, int | float | Decimal) and not isinstance(value, bool):
        number = float(value) if value != value or -1e300 < value < 1e300 else math.inf
    elif value is None:
        return None
    else:
        raise ValueError("is not a number")
    if math.isinf(number):
        raise ValueError("is not a finite number")
    return None if math.isnan(number) else number


def _formatted_number(written: str, mark: DecimalMark) -> float:
    text = _UNITS.sub("", unicodedata.normalize("NFKC", written).strip().lower()).replace("−", "-")
    exponent = "e-2" if text.endswith("%") else ""
    text = text.removesuffix("%")
    if "," in text and "." in text:
        grouping = "," if text.rfind(",") < text.rfind(".") else "."
        text = text.replace(grouping, "")
    elif grouping_mark := next((sign for sign in ".," if text.count(sign) > 1), None):
        text = text.replace(grouping_mark, "") if _GROUPED[grouping_mark].fullmatch(text) else ""
    elif ambiguous := next((sign for sign in ".," if _GROUPED[sign].fullmatch(text)), None):
        plain, fraction = text.replace(ambiguous, ""), text.replace(",", ".")
        if mark == "either" or (mark is None and ambiguous == ","):
            raise ValueError(f"could mean {plain} or {fraction}. Write it as {plain} or {text}0")
        text = fraction if ambiguous == (mark or ".") else plain
    try:
        number = float(text.replace(",", ".") + exponent)
    except ValueError:
        raise ValueError("is not a number") from None
    if not math.isfinite(number):
        raise ValueError("is not a finite number")
    return number


def read_count(cell: Any) -> int | None:
    number = read_amount(cell)
    if number is not None and number >= 2**31:
        raise ValueError("is too large")
    return None if number is None else round(number)


def read_amount(value: Any, mark: DecimalMark = None) -> float | None:
    number = read_number(value, mark)
    if number is not None and number < 0:
        raise ValueError("is negative")
    return number


def read_duration(value: Any, mark: DecimalMark = None, unit: float = 1.0) -> float | None:
    """Read milliseconds. `unit` is the column's, and a cell such as `1.2 s` may name its own."""
    if isinstance(value, timedelta):
        return value / timedelta(milliseconds=1)
    if isinstance(value, str) and (printed := _TIMEDELTA.fullmatch(value)):  # By pandas.
        days, hours, minutes, seconds = map(float, printed.groups())
        value, unit = ((days * 24 + hours) * 60 + minutes) * 60 + seconds, 1000.0
    if isinstance(value, str) and value[-1:].isalpha():
        found = _WITH_UNIT.fullmatch(value.casefold())
        if found and found[2] in MILLISECONDS_IN:
            value, unit = found[1], MILLISECONDS_IN[found[2]]
    amount = read_amount(value, mark)
    return amount if amount is None or unit == 1 else round(amount * unit, 9)


def read_probability(value: Any) -> float | None:
    if type(value) is float and 0 <= value <= 1:
        return value
    number = read_number(value.replace(",", ".") if isinstance(value, str) else value)
    if number is not None and not 0 <= number <= 1:
        if not 1 < number <= 1 + 1e-6:
            raise ValueError("is not between 0 and 1. Write a percentage with its % sign")
        return 1.0
    return number


def read_distribution(value: Any) -> dict[str, float] | None:
    if is_nothing(value):
        return None
    if isinstance(value, str):
        value = _parse_nested(value, orjson.loads)
    if isinstance(value, list) and all(isinstance(pair, tuple) for pair in value):
        value = dict(value)  # How Parquet's maps arrive.
    if not isinstance(value, dict):
        raise ValueError('is not a map of labels to probabilities, such as {"code": 0.9}')
    distribution = {}
    for label, given in value.items():
        if type(given) is not float or not 0 <= given <= 1:
            try:
                given = read_probability(given)
            except ValueError as error:
                raise ValueError(f'has a value for "{label}" that {error}') from None
        if given is not None and (name := read_name(label)) is not None:
            distribution[name] = given
    return distribution or None


def _parse_nested(text: str, *quicker: Callable[[str], Any]) -> Any:
    """Parse JSON, or the Python literal that pandas leaves in a CSV file."""
    for parse in (*quicker, json.loads, _parse_literal):
        try:
            return parse(text.strip())
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    raise ValueError("is not valid JSON")


def _parse_literal(text: str) -> Any:
    """Python alone would read NumPy's `['a' 'b']` as `['ab']`."""
    return ast.literal_eval(_ARRAY_ENTRY.sub(lambda end: end[1] + ("," if end[2] else ""), text))


def read_time(value: Any, order: DateOrder | None = None) -> int | None:
    if isinstance(value, str) and (micros := fast_time(value.removesuffix("Z"))):
        return micros
    if isinstance(value, date):
        return to_micros(value)
    if is_nothing(value):
        return None
    if _SERIAL_DAY.fullmatch(
        written := _as_string(value).strip()
    ):  # A spreadsheet's count of days.
        return round((float(written.replace(",", ".")) - _SERIAL_OF_1970) * 86_400) * 1_000_000
    return parse_time(written, order)


def fast_time(written: str) -> int | None:
    """Parse an ISO time with no zone quickly, or return None. Callers take off a UTC suffix."""
    try:
        if written[4:5] == "-":
            return (datetime.fromisoformat(written) - _EPOCH) // _MICROSECOND
    except (ValueError, TypeError):
        pass
    return None


def read_flag(value: Any) -> bool:
    if type(value) is bool:
        return value
    if is_nothing(value):
        return False
    if (flag := _FLAGS.get(_as_string(value).strip().lower())) is None:
        raise ValueError("is neither true nor false")
    return flag
