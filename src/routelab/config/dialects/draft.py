"""A native config being put together from another format, with what is wrong or left out."""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from difflib import get_close_matches
from typing import Any, TypeVar

import yaml
from pydantic import TypeAdapter, ValidationError

from routelab.config.classifiers import Rubric
from routelab.config.dialects.documents import bounded_copy
from routelab.config.document import Document, Place, Problem
from routelab.config.fields import Section
from routelab.config.problems import (
    MAX_PROBLEMS_SHOWN,
    check_name,
    describe_problems,
    raise_any,
    try_validate,
    unknown_key,
)
from routelab.core.verdict import MERGED

S = TypeVar("S", bound=Section)
Json = dict[str, Any]

_TYPO_SIMILARITY = 0.85
_PLAIN_DOLLAR = "\ue004"
_NEEDS_QUOTES = re.compile(rf"\A[-+.\d][-+.\deE]*\Z|\$\{{|{_PLAIN_DOLLAR}")


class Draft:
    def __init__(self, document: Document, *, strict: bool) -> None:
        self.document = document
        self._strict = strict
        """An unknown key is an error. Otherwise it is only noted, unless it looks like a typo."""
        self.providers: dict[str, Json] = {}
        self.catalog: dict[tuple[str, str], Json] = {}
        self.aliases: dict[str, Json] = {}
        self.classifiers: list[Json] = []
        self.routers: list[Json] = []
        self.taken: set[str] = set()
        """Providers, aliases and declared models share one space of names."""
        self._classifier_names = {MERGED}
        self._errors: list[Problem] = []
        self._notes: list[Problem] = []

    def error(self, place: Place, problem: str) -> None:
        self._errors.append((place, problem))
        if len(self._errors) > MAX_PROBLEMS_SHOWN:  # Stop, since each suggestion takes time.
            raise_any(self.document, self._errors)

    def check_name(
        self, place: Place, name: str, what: str, choices: Collection[str], plural: str
    ) -> bool:
        """Tell whether `name` is one of `choices`, and report an error if it is not."""
        for problem in check_name(place, name, what, choices, plural):
            self.error(*problem)
        return name in choices

    def note(self, place: Place, problem: str) -> None:
        self._notes.append((place, problem))

    def forget_notes(self, place: Place) -> None:
        """Drop the latest notes on the parts of something that is left out whole."""
        while self._notes and self._notes[-1][0][: len(place)] == place:
            self._notes.pop()

    def not_carried(self, section: Section, place: Place, keys: Iterable[str]) -> None:
        for key in keys:
            if getattr(section, key) not in (None, False, {}, []):
                self.note((*place, key), "is not carried over")

    def read(self, schema: type[S], value: Any, place: Place, strict: bool = False) -> S | None:
        """Validate a section and report its problems. Return None if it is invalid."""
        section, problems = try_validate(schema, value)
        for where, problem in problems:
            self.error((*place, *where), problem)
        for key in value if isinstance(value, dict) else ():
            if key in schema.model_fields:
                continue
            if strict or self._strict or is_typo(key, schema.model_fields):
                self.error(*unknown_key(place, key, schema.model_fields))
            else:
                self.note((*place, key), "is not carried over")
        return section

    def read_each(
        self, schema: type[S], values: list[Any], place: Place
    ) -> Iterator[tuple[Place, S]]:
        """Yield each valid section of a list with its place, and report the others."""
        for index, value in enumerate(values):
            if section := self.read(schema, value, (*place, index)):
                yield (*place, index), section

    def entries(self, listed: Any, place: Place) -> list[tuple[Place, Json]]:
        """Return each map of a list with its place, or report that it is no such list."""
        listed = [] if listed is None else listed
        if not isinstance(listed, list) or not all(isinstance(entry, dict) for entry in listed):
            self.error(place, "must be a list of maps")
            return []
        return [((*place, index), entry) for index, entry in enumerate(listed)]

    def add_provider(self, wanted: str, provider: Json) -> str:
        self.providers[name := _unique_name(wanted, self.taken)] = present(provider)
        return name

    def add_alias(self, wanted: str, alias: Json) -> str:
        self.aliases[name := _unique_name(wanted, self.taken)] = present(alias)
        return name

    def add_classifier(self, wanted: str, entry: Json, options: Json) -> str:
        name = _unique_name(wanted, self._classifier_names)
        self.classifiers.append({"name": name, **present(entry), "config": present(options)})
        return name

    def add_router(self, name: str, kind: str, models: list[str] | None, options: Json) -> None:
        name = _unique_name(name, {router["name"] for router in self.routers})
        router = {"name": name, "type": kind, "models": models, "config": present(options)}
        self.routers.append(present(router))

    def finish(self) -> tuple[str, list[str]]:
        """Return the native text and what it leaves out, or raise ConfigError for any error."""
        raise_any(self.document, self._errors)
        native = {
            "providers": self.providers,
            "model_catalog": list(self.catalog.values()),
            "aliases": self.aliases,
            "classifiers": self.classifiers,
            "routers": self.routers,
            "session_affinity": {"enabled": False},
        }
        filled = bounded_copy(
            {key: part for key, part in native.items() if part}, self.document.name
        )
        plain = json.loads(json.dumps(filled, default=str))  # YAML writes no subclass of int.
        text = yaml.dump(plain, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**30)
        return text.replace(_PLAIN_DOLLAR, r"\x24"), describe_problems(self.document, self._notes)


def present(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value is not None}


def is_typo(name: str, known: Iterable[str]) -> bool:
    return bool(get_close_matches(name, known, n=1, cutoff=_TYPO_SIMILARITY))


def serving(members: list[Json]) -> Json:
    """Make an alias whose first member serves, with the others as its fallbacks."""
    if len(members) == 1:
        return {"type": "pinned", **members[0]}
    return {"type": "group", "select": "ordered", "members": members}


def seconds(amount: float | None) -> str | None:
    return f"{amount:.3f}".rstrip("0").rstrip(".") + "s" if amount else None


def variable(name: str | None) -> str | None:
    return name and f"${{{name}}}"


def verbatim(text: str | None) -> str | None:
    """Protect text so that a `${NAME}` in it is not replaced from the environment."""
    return text and text.replace("${", _PLAIN_DOLLAR + "{")


def chat_provider(url: str, anthropic: bool) -> Json:
    """Return a provider's type and endpoint. An endpoint omits the path that each call adds."""
    url = url.rstrip("/")
    if anthropic:
        return {"type": "anthropic", "endpoint": url.removesuffix("/messages").removesuffix("/v1")}
    endpoint = url.removesuffix("/chat/completions").removesuffix("/responses")
    return {"type": "openai", "endpoint": endpoint}


def label_problem(labels: list[str]) -> str | None:
    """Say why routelab cannot use these labels, or return None if it can."""
    try:
        TypeAdapter(Rubric).validate_python(labels)
    except ValidationError as error:
        return str(error.errors()[0]["ctx"]["error"])
    return None


def _unique_name(wanted: str, taken: set[str]) -> str:
    name, number = wanted, 1
    while name in taken:
        number += 1
        name = f"{wanted}-{number}"
    taken.add(name)
    return name


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        # The loader reads a bare 1e3 as a number, and a bare variable as whatever it holds.
        style = '"' if _NEEDS_QUOTES.search(text) else "|" if "\n" in text else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)

    def represent_items(self, items: list[Any]) -> yaml.SequenceNode:
        flat = not any(isinstance(item, dict | list) for item in items)
        return self.represent_sequence("tag:yaml.org,2002:seq", items, flat)


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(list, _Dumper.represent_items)
