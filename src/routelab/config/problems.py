"""Validation whose findings are in our words, each with its file and line."""

from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from routelab.config.document import Document, Place, Problem
from routelab.config.fields import Section
from routelab.core.errors import ConfigError, suggest

S = TypeVar("S", bound=Section)

_MOST_PROBLEMS = 50
_EXPECTED = {
    "dict_type": "must be a map",
    "model_type": "must be a map",
    "model_attributes_type": "must be a map",
    "list_type": "must be a list",
    "string_type": "must be text",
    "missing": "is missing",
}


def attempt(schema: type[S], value: Any) -> tuple[S | None, list[Problem]]:
    try:
        return schema.model_validate(value), []
    except ValidationError as error:
        found = [_translate(details, value) for details in error.errors()]
    # Of the ways in which a value fails a union, the deepest says the most.
    deeper = {place[:n] for place, _ in found for n in range(len(place))}
    return None, [it for it in dict(found).items() if it[0] not in deeper]


def validate(schema: type[S], document: Document) -> S:
    section, problems = attempt(schema, document.value)
    raise_any(document, problems)
    assert section is not None
    return section


def raise_any(document: Document, problems: Iterable[Problem]) -> None:
    if said := sentences(document, problems):
        more = [f"There are {len(said) - _MOST_PROBLEMS:,} more."] * (len(said) > _MOST_PROBLEMS)
        raise ConfigError("\n".join(said[:_MOST_PROBLEMS] + more))


def sentences(document: Document, problems: Iterable[Problem]) -> list[str]:
    ordered = sorted(dict.fromkeys(problems), key=lambda it: document.line_of(it[0]))
    return [document.describe(*it).removesuffix(".") + "." for it in ordered]


def _translate(details: ErrorDetails, value: Any) -> Problem:
    """Only a choice is quoted back, as any other value may be a key."""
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
        return place, "is empty" if context[
            "min_length"
        ] == 1 else f"needs at least {context['min_length']} entries"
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
            yield (*place, key), f"is not a known key. {suggest(key, known, 'keys')}"
        value = {key: getattr(value, key) for key in value.model_fields_set & known.keys()}
    if isinstance(value, dict | list):
        for step, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from unknown_keys(inner, (*place, step))
