"""Checked reads of untrusted JSON. A `place` is the path of an object, such as `messages[2]`."""

import json
from collections.abc import Iterator
from typing import Any, Literal, TypeVar

import orjson

from routelab.core.errors import DataError
from routelab.providers.wire import as_number

Format = Literal["openai", "anthropic", "responses"]
Json = dict[str, Any]
_T = TypeVar("_T")

_KINDS: dict[type, str] = {
    str: "a string",
    dict: "an object",
    list: "a list",
    bool: "true or false",
    int: "a whole number",
}
_LONGEST_NAME_SHOWN = 60
EFFORTS = {effort: effort for effort in ("low", "medium", "high", "xhigh", "max")}


def path(place: str, key: str) -> str:
    return f"{place}.{key}" if place else key


def required(holder: Json, key: str, kind: type[_T], place: str = "") -> _T:
    value = holder.get(key)
    if type(value) is kind:
        return value
    raise DataError(f"{path(place, key)} must be {_KINDS[kind]}.")


def optional(holder: Json, key: str, kind: type[_T], place: str = "") -> _T | None:
    return None if holder.get(key) is None else required(holder, key, kind, place)


def number(holder: Json, key: str, highest: int) -> float | None:
    if holder.get(key) is None:
        return None
    if (value := as_number(holder[key], 0, highest)) is None:
        raise DataError(f"{key} must be a number from 0 to {highest}.")
    return value


def token_limit(body: Json, key: str) -> int | None:
    limit = optional(body, key, int)
    if limit is not None and limit < 1:
        raise DataError(f"{key} must be 1 or more.")
    return limit


def one_of(holder: Json, key: str, choices: dict[str, _T], place: str = "") -> _T:
    """What `choices` maps the field's value to."""
    value = holder.get(key)
    if isinstance(value, str) and value in choices:
        return choices[value]
    raise DataError(f"{path(place, key)} must be one of: {', '.join(choices)}.")


def strings(holder: Json, key: str) -> list[str]:
    values = optional(holder, key, list) or []
    if not all(isinstance(value, str) for value in values):
        raise DataError(f"{key} must be a list of strings.")
    return values


def objects(holder: Json, key: str, place: str = "") -> Iterator[tuple[Json, str]]:
    """Each object of a list that may be absent, with its place."""
    for index, value in enumerate(optional(holder, key, list, place) or ()):
        here = f"{path(place, key)}[{index}]"
        if not isinstance(value, dict):
            raise DataError(f"{here} must be an object.")
        yield value, here


def parts(holder: Json, key: str, place: str = "") -> Iterator[tuple[str, Json, str]]:
    """The type, value and place of each part of some content. A bare string is one text part."""
    content = holder.get(key)
    if isinstance(content, str):
        yield "text", text_part(content), place
    elif isinstance(content, list):
        for part, here in objects(holder, key, place):
            yield required(part, "type", str, here), part, here
    elif content is not None:
        raise DataError(f"{path(place, key)} must be a string or a list of parts.")


def text_part(text: str) -> Json:
    return {"type": "text", "text": text}


def present(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def untranslatable(place: str, what: str, target: Format) -> DataError:
    vendor = "OpenAI" if target == "openai" else "Anthropic"
    return DataError(f"{place}: {what} cannot be translated to the {vendor} format.")


def of_type(kind: str) -> str:
    return f'the type "{kind[:_LONGEST_NAME_SHOWN]}"'


def loads(text: str | bytes) -> Any:
    """Parsed JSON, or None if it is not JSON."""
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        pass
    # Vendors' clients accept what orjson does not: half an emoji, or a logprob of -Infinity.
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None
