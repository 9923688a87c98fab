"""One cell to one value. Each reader raises ValueError with the end of a sentence about it."""

import ast
import json
import math
import re
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any

from routelab.core.record import MAX_NAME_CHARS, MAX_TEXT_CHARS, well_formed
from routelab.core.times import DateOrder, parse_time, to_micros
from routelab.core.verdict import encode_set, label_key

# These mean "nothing" only where a number, a time or a distribution belongs. As a label or a
# text, each is itself.
_NOTHING = frozenset({"", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "-", "—", "\\n"})
_UNITS = re.compile(r"^(?:us)?\$|(?:\$|usd|ms)$|[\s']")
_GROUPED = {mark: re.compile(rf"[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ".,"}
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_PLAIN_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")
_EPOCH, _MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)
_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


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
        value = json.dumps(value, ensure_ascii=False, default=str) if is_nested else _spell(value)
    if len(value) > MAX_TEXT_CHARS:
        raise ValueError(f"is longer than the limit of {MAX_TEXT_CHARS:,} characters")
    return well_formed(value)


def read_name(value: Any) -> str | None:
    if not isinstance(value, str):
        if isinstance(value, dict | list):
            raise ValueError("is not a single value; only tags and capabilities hold several")
        if is_nothing(value):
            return None
        value = _spell(value)
    if len(value) > MAX_NAME_CHARS:
        raise ValueError(f"is longer than the limit of {MAX_NAME_CHARS} characters for a name")
    return well_formed(value).strip() or None


def _spell(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    # A column of whole numbers with a gap in it is saved as floats by pandas and by Excel.
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def read_set(value: Any) -> str | None:
    if isinstance(value, str) and value.lstrip().startswith("["):
        value = _structure(value)
    if not isinstance(value, list):
        if (written := read_name(value)) is None:
            return None
        value = re.split("[,;|]", written)
    return encode_set({label_key(it): it for it in filter(None, map(read_name, value))}.values())


def read_number(value: Any, decimal_comma: bool = False) -> float | None:
    """`decimal_comma` settles `1,234`, which is the only spelling that could mean two things."""
    if isinstance(value, str):
        try:
            number = float(value)
        except ValueError:
            return None if is_nothing(value) else _spelled_number(value, decimal_comma)
    elif isinstance(value, int | float | Decimal) and not isinstance(value, bool):
        number = float(value) if value != value or -1e300 < value < 1e300 else math.inf
    elif value is None:
        return None
    else:
        raise ValueError("is not a number")
    if math.isinf(number):
        raise ValueError("is not a finite number")
    return None if math.isnan(number) else number


def _spelled_number(written: str, decimal_comma: bool) -> float:
    text = _UNITS.sub("", written.strip().lower()).replace("−", "-")
    exponent = "e-2" if text.endswith("%") else ""
    text = text.removesuffix("%")
    if "," in text and "." in text:
        grouping = "," if text.rfind(",") < text.rfind(".") else "."
        text = text.replace(grouping, "")
    elif grouping_mark := next((it for it in ".," if text.count(it) > 1), None):
        text = text.replace(grouping_mark, "") if _GROUPED[grouping_mark].fullmatch(text) else ""
    elif _GROUPED[","].fullmatch(text) and not decimal_comma:
        plain, fraction = text.replace(",", ""), text.replace(",", ".")
        raise ValueError(f"could mean {plain} or {fraction}. Write it as one of those")
    try:
        number = float(text.replace(",", ".") + exponent)
    except ValueError:
        raise ValueError("is not a number") from None
    if not math.isfinite(number):
        raise ValueError("is not a finite number")
    return number


def read_amount(value: Any, decimal_comma: bool = False) -> float | None:
    number = read_number(value, decimal_comma)
    if number is not None and number < 0:
        raise ValueError("is negative")
    return number


def read_probability(value: Any) -> float | None:
    number = read_number(value, decimal_comma=True)
    if number is not None and not 0 <= number <= 1:
        if not 1 < number <= 1 + 1e-6:
            raise ValueError("is not between 0 and 1. Write a percentage with its % sign")
        return 1.0
    return number


def read_distribution(value: Any) -> dict[str, float] | None:
    if is_nothing(value):
        return None
    if isinstance(value, str):
        value = _structure(value)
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


def _structure(text: str) -> Any:
    """JSON, or the Python spelling that pandas leaves in a CSV file."""
    for parse in (json.loads, ast.literal_eval):
        try:
            return parse(text.strip())
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    raise ValueError("is not valid JSON")


def read_time(value: Any, order: DateOrder | None = None) -> int | None:
    if isinstance(value, str) and (micros := fast_time(value.removesuffix("Z"))):
        return micros
    if isinstance(value, date):
        return to_micros(value)
    return None if is_nothing(value) else parse_time(_spell(value).strip(), order)


def fast_time(written: str) -> int | None:
    """An ISO time with no zone, which most logs are once their mark of UTC is off; else None."""
    try:
        if written[4:5] == "-":
            return (datetime.fromisoformat(written) - _EPOCH) // _MICROSECOND
    except (ValueError, TypeError):
        pass
    return None


def read_flag(value: Any) -> bool:
    if is_nothing(value):
        return False
    if (flag := _FLAGS.get(_spell(value).strip().lower())) is None:
        raise ValueError("is neither true nor false")
    return flag
