"""Loads a config and reports all of its mistakes at once, each with its file and line."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from routelab.config.classifiers import DEFAULT_TIMEOUT, RemoteOptions
from routelab.config.document import Document, Place, parse_document, read_document, read_text
from routelab.config.fields import Section
from routelab.config.references import Problem, broken_references
from routelab.config.schema import CatalogFile, CatalogRow, Settings
from routelab.core.errors import ConfigError, suggest

S = TypeVar("S", bound=Section)

_CLASSIFIER_TYPES = ("heuristic", "capability_detector", "llm", "decisions", "local")
_EXPECTED = {
    "dict_type": "must be a map",
    "model_type": "must be a map",
    "model_attributes_type": "must be a map",
    "list_type": "must be a list",
    "string_type": "must be text",
    "missing": "is missing",
    "too_short": "is empty",
}


@dataclass(frozen=True)
class Config:
    settings: Settings
    catalog: dict[tuple[str, str], CatalogRow]
    """Rows by provider and model; an inline row replaces the file's row whole."""
    path: Path
    text: str
    document: Document
    advice: list[str]
    """What loads, but is probably not what was meant."""

    @property
    def label(self) -> str:
        """What a diff calls the file."""
        return self.path.name if self.path.is_absolute() else str(self.path)

    def place_of(self, classifier: str) -> Place:
        return "classifiers", [it.name for it in self.settings.classifiers].index(classifier)

    def __repr__(self) -> str:
        return f"Config({str(self.path)!r})"  # The document holds keys.


def load_config(path: str | os.PathLike[str]) -> Config:
    path = Path(path).expanduser()
    return parse_config(read_text(path), path)


def parse_config(text: str, path: Path) -> Config:
    """`path` is where the text stands, or would: other paths in it start from there."""
    document = parse_document(text, str(path))
    settings = _validate(Settings, document)
    unknown = list(_unknown_keys(settings, ()))
    # Arbiter ignores what it does not know inside `config:`, so working configs hold such keys.
    ignored = [(place, problem) for place, problem in unknown if "config" in place[:-1]]
    _raise_any(
        document, [*(it for it in unknown if it not in ignored), *broken_references(settings)]
    )

    rows = settings.model_catalog
    if settings.model_catalog_file:
        listing = read_document(path.parent / settings.model_catalog_file)
        generated = _validate(CatalogFile, listing)
        _raise_any(listing, list(_unknown_keys(generated, ())))
        rows = generated.model_catalog + rows
    advice = [*ignored, *_advice(settings, document)]
    return Config(
        settings,
        {(row.provider, row.model): row for row in rows},
        path,
        text,
        document,
        [_sentence(document, problem) for problem in advice],
    )


def _validate(schema: type[S], document: Document) -> S:
    try:
        return schema.model_validate(document.value)
    except ValidationError as error:
        problems = [_translate(details) for details in error.errors()]
    raise ConfigError("\n".join(_sentence(document, problem) for problem in problems))


def _raise_any(document: Document, problems: list[Problem]) -> None:
    if problems:
        raise ConfigError("\n".join(_sentence(document, problem) for problem in problems))


def _sentence(document: Document, problem: Problem) -> str:
    return document.describe(*problem).removesuffix(".") + "."


def _translate(details: ErrorDetails) -> Problem:
    """Pydantic's finding in our words. Only a choice is quoted back, as any other may be a key."""
    place, kind, context = details["loc"], details["type"], details.get("ctx", {})
    if place[:1] == ("classifiers",) and len(place) > 2:
        place = place[:2] + place[3:]  # Pydantic puts the entry's type into the path.
    if kind == "union_tag_not_found":
        return (*place, "type"), "is missing"
    if kind == "union_tag_invalid":
        found = context["tag"]
        return (*place, "type"), f'is "{found}". {suggest(found, _CLASSIFIER_TYPES, "types")}'
    if kind == "literal_error":
        found = str(details["input"])
        choices = context["expected"].split("'")[1::2]
        return place, f'is "{found}". {suggest(found, choices, "choices")}'
    if kind == "value_error":
        return place, str(context["error"])
    return place, _EXPECTED.get(kind) or details["msg"].replace("Input should", "must", 1)


def _unknown_keys(value: Any, place: Place) -> Iterator[Problem]:
    if isinstance(value, BaseModel):
        known = type(value).model_fields
        for key in value.model_extra or ():
            yield (*place, key), f"is not a known key. {suggest(key, known, 'keys')}"
        value = {key: getattr(value, key) for key in known}
    if isinstance(value, dict | list):
        for step, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _unknown_keys(inner, (*place, step))


def _advice(settings: Settings, document: Document) -> Iterator[Problem]:
    for index, entry in enumerate(settings.classifiers):
        written = document.value["classifiers"][index]["config"].get("timeout")
        if isinstance(entry.config, RemoteOptions) and written and entry.config.timeout is None:
            yield (
                ("classifiers", index, "config", "timeout"),
                f'has no unit, so the default of {DEFAULT_TIMEOUT:g}s applies. Write "{written}s"',
            )
    if settings.guardrails.get("pre"):
        yield ("guardrails", "pre"), "is not applied: classifiers read the stored text as it is"
