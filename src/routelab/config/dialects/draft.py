"""A native config being put together from another format, with what is wrong or left out."""

import json
import re
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any, TypeVar

import yaml
from pydantic import TypeAdapter, ValidationError

from routelab.config.classifiers import Rubric
from routelab.config.dialects.documents import bounded_copy
from routelab.config.document import Document, Place, Problem
from routelab.config.fields import Section
from routelab.config.problems import attempt, raise_any, sentences
from routelab.core.errors import suggest
from routelab.core.verdict import MERGED

S = TypeVar("S", bound=Section)
Json = dict[str, Any]

_MOST_ERRORS = 50
_TYPO_LIKENESS = 0.85
_PLAIN_DOLLAR = "\ue004"
_NEEDS_QUOTES = re.compile(rf"\A[-+.\d][-+.\deE]*\Z|\$\{{|{_PLAIN_DOLLAR}")


class Draft:
    def __init__(self, document: Document) -> None:
        self.document = document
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
        if len(self._errors) > _MOST_ERRORS:  # No more are shown, and each suggestion takes time.
            raise_any(self.document, self._errors)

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

    def read(self, schema: type[S], value: Any, place: Place, closed: bool = True) -> S | None:
        """None if it is faulty. Unless `closed`, an unknown key that is no typo is only listed."""
        section, problems = attempt(schema, value)
        for where, problem in problems:
            self.error((*place, *where), problem)
        for key in value if isinstance(value, dict) else ():
            if key in schema.model_fields:
                continue
            if closed or get_close_matches(key, schema.model_fields, 1, _TYPO_LIKENESS):
                hint = suggest(key, schema.model_fields, "keys")
                self.error((*place, key), f"is not a known key. {hint}")
            else:
                self.note((*place, key), "is not carried over")
        return section

    def entries(self, listed: Any, place: Place) -> list[tuple[Place, Json]]:
        """Return each map of a list with its place, or report that it is no such list."""
        listed = [] if listed is None else listed
        if not isinstance(listed, list) or not all(isinstance(entry, dict) for entry in listed):
            self.error(place, "must be a list of maps")
            return []
        return [((*place, index), entry) for index, entry in enumerate(listed)]

    def name(self, wanted: str) -> str:
        """A name for a provider or an alias that nothing else has."""
        return _claim(wanted, self.taken)

    def add_provider(self, wanted: str, provider: Json) -> str:
        self.providers[name := self.name(wanted)] = present(provider)
        return name

    def add_alias(self, wanted: str, alias: Json) -> str:
        self.aliases[name := self.name(wanted)] = present(alias)
        return name

    def add_classifier(self, wanted: str, entry: Json, options: Json) -> str:
        name = _claim(wanted, self._classifier_names)
        self.classifiers.append({"name": name, **present(entry), "config": present(options)})
        return name

    def add_router(self, name: str, kind: str, models: list[str] | None, options: Json) -> None:
        name = _claim(name, {it["name"] for it in self.routers})
        self.routers.append(
            present({"name": name, "type": kind, "models": models, "config": present(options)})
        )

    def finish(self) -> tuple[str, list[str]]:
        """The native text, and what it leaves out. Raises ConfigError if anything was faulty."""
        raise_any(self.document, self._errors)
        native = {
            "providers": self.providers,
            "model_catalog": list(self.catalog.values()),
            "aliases": self.aliases,
            "classifiers": self.classifiers,
            "routers": self.routers,
            "session_affinity": {"enabled": False},
        }
        filled = bounded_copy({key: it for key, it in native.items() if it}, self.document.name)
        plain = json.loads(json.dumps(filled, default=str))  # YAML writes no subclass of int.
        text = yaml.dump(plain, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**30)
        return text.replace(_PLAIN_DOLLAR, r"\x24"), sentences(self.document, self._notes)


def present(fields: Json) -> Json:
    return {key: it for key, it in fields.items() if it is not None}


def seconds(amount: float | None) -> str | None:
    return f"{amount:.3f}".rstrip("0").rstrip(".") + "s" if amount else None


def variable(name: str | None) -> str | None:
    return name and f"${{{name}}}"


def verbatim(text: str | None) -> str | None:
    """Text in which `${HOME}` is those seven characters, and must not pull in the environment."""
    return text and text.replace("${", _PLAIN_DOLLAR + "{")


def chat_endpoint(url: str, anthropic: bool) -> str:
    """A native endpoint stops where the path that we add begins."""
    url = url.rstrip("/")
    if anthropic:
        return url.removesuffix("/messages").removesuffix("/v1")
    return url.removesuffix("/chat/completions").removesuffix("/responses")


def label_problem(labels: list[str]) -> str | None:
    """Why labels that the other router takes cannot be labels here, if they cannot."""
    try:
        TypeAdapter(Rubric).validate_python(labels)
    except ValidationError as error:
        return str(error.errors()[0]["ctx"]["error"])
    return None


def _claim(wanted: str, taken: set[str]) -> str:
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
        flat = not any(isinstance(it, dict | list) for it in items)
        return self.represent_sequence("tag:yaml.org,2002:seq", items, flat)


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(list, _Dumper.represent_items)
