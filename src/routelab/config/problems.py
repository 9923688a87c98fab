"""Validates a config, and words each problem plainly, with its file and line."""

from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import Annotated, Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from routelab.config.document import VARIABLE, Document, Place, Problem, children
from routelab.config.fields import ByType, Section, members_by_type
from routelab.core.errors import ConfigError, not_a, suggest

S = TypeVar("S", bound=Section)

MAX_PROBLEMS_SHOWN = 50
MAX_PROBLEMS_CHECKED = 200
"""A check stops after this many problems, since each suggestion is a search."""
_EXPECTED = {
    "dict_type": "must be a map",
    "model_type": "must be a map",
    "model_attributes_type": "must be a map",
    "list_type": "must be a list",
    "string_type": "must be text",
    "missing": "is missing",
    **dict.fromkeys(("bool_type", "bool_parsing"), "must be true or false"),
    **dict.fromkeys(("int_type", "int_parsing", "int_from_float"), "must be a whole number"),
    **dict.fromkeys(("float_type", "float_parsing"), "must be a number"),
}


def try_validate(schema: type[S], value: Any) -> tuple[S | None, list[Problem]]:
    try:
        return schema.model_validate(value), []
    except ValidationError as error:
        found = [_translate(details, value) for details in error.errors()[:MAX_PROBLEMS_CHECKED]]
    # Of the ways in which a value fails a union, the deepest says the most.
    deeper = {place[:n] for place, _ in found for n in range(len(place))}
    return None, [(place, problem) for place, problem in dict(found).items() if place not in deeper]


def validate(schema: type[S], document: Document) -> S:
    section, problems = try_validate(schema, document.value)
    raise_any(document, problems)
    assert section is not None
    return section


def raise_any(document: Document, problems: Iterable[Problem]) -> None:
    raise_messages(describe_problems(document, problems))


def raise_messages(messages: list[str]) -> None:
    if len(messages) > MAX_PROBLEMS_SHOWN:
        messages = [
            *messages[:MAX_PROBLEMS_SHOWN],
            f"Only the first {MAX_PROBLEMS_SHOWN} are shown.",
        ]
    if messages:
        raise ConfigError("\n".join(messages))


def describe_problems(document: Document, problems: Iterable[Problem]) -> list[str]:
    distinct = dict.fromkeys(islice(problems, 5 * MAX_PROBLEMS_CHECKED))
    ordered = sorted(distinct, key=lambda problem: document.line_of(problem[0]))
    return [document.describe(*problem).removesuffix(".") + "." for problem in ordered]


def check_name(
    place: Place, name: str | None, what: str, choices: Collection[str], plural: str
) -> Iterator[Problem]:
    """Yield a problem, with a suggestion, if `name` is set and is not one of `choices`."""
    if name is not None and name not in choices:
        yield place, not_a(name, what, choices, plural)


def _translate(details: ErrorDetails, value: Any) -> Problem:
    """Reword pydantic's error. Only a choice is quoted, as any other value may be a secret."""
    kind, context = details["type"], details.get("ctx", {})
    place = _as_written(details["loc"], value, missing=kind == "missing")
    if kind == "union_tag_not_found":
        return (*place, "type"), "is missing"
    if kind == "union_tag_invalid":
        found, choices = context["tag"], context["expected_tags"].split("'")[1::2]
        return (*place, "type"), f'is "{found}". {suggest(found, choices, "types")}'
    if kind == "literal_error":
        found, choices = str(details["input"]), context["expected"].split("'")[1::2]
        return place, f'is "{found}". {suggest(found, choices, "choices")}'
    if kind == "value_error":
        return place, str(context["error"])
    if kind in ("too_short", "string_too_short"):
        least = context["min_length"]
        return place, "is empty" if least == 1 else f"needs at least {least} entries"
    if kind == "too_long":
        return place, f"has more than the limit of {context['max_length']:,} entries"
    if isinstance(given := details["input"], str) and (unset := VARIABLE.fullmatch(given)):
        return place, f"needs the environment variable {unset[1]}, which is not set"
    return place, _EXPECTED.get(kind) or details["msg"].replace("Input should", "must", 1)


def _as_written(path: Place, value: Any, missing: bool) -> Place:
    """Pydantic's path also holds the names of union members, which are not in the file."""
    place: Place = ()
    for number, step in enumerate(path, 1):
        in_list = isinstance(value, list) and isinstance(step, int) and step < len(value)
        if in_list or (isinstance(value, dict) and step in value):
            place, value = (*place, step), value[step]
        elif missing and number == len(path):
            place = (*place, step)
    return place


def unknown_keys(value: Any, place: Place = ()) -> Iterator[Problem]:
    if isinstance(value, BaseModel):
        known = type(value).model_fields
        for key in value.model_extra or ():
            yield unknown_key(place, key, known)
        value = {key: getattr(value, key) for key in value.model_fields_set & known.keys()}
    for step, child in children(value):
        if isinstance(child, BaseModel | dict | list):
            yield from unknown_keys(child, (*place, step))


def misspelt_keys(annotation: Any, value: Any, place: Place = ()) -> Iterator[Problem]:
    """Find the unknown keys of a value that failed validation. One of them is often the cause."""
    origin, inner = get_origin(annotation), get_args(annotation)
    if origin is Annotated and ByType in inner:
        tag = str(value.get("type")) if isinstance(value, dict) else ""
        yield from misspelt_keys(members_by_type(inner[0]).get(tag), value, place)
    elif origin in (list, dict):
        for step, child in children(value) if isinstance(value, origin) else ():
            yield from misspelt_keys(inner[-1], child, (*place, step))
    elif inner:
        for option in inner[:1] if origin is Annotated else inner:
            yield from misspelt_keys(option, value, place)
    elif isinstance(value, dict) and (known := getattr(annotation, "model_fields", None)):
        for key, child in value.items():
            if key in known:
                yield from misspelt_keys(known[key].annotation, child, (*place, key))
            else:
                yield unknown_key(place, key, known)


def unknown_key(place: Place, key: str, known: Iterable[str]) -> Problem:
    return (*place, key), f"is not a known key. {suggest(key, known, 'keys')}"
