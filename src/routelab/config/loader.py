"""Loads a config and reports all of its mistakes at once, each with its file and line."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from routelab.config.classifiers import DEFAULT_TIMEOUT, LocalEntry, RemoteOptions
from routelab.config.conditions import Equals, When, leaves
from routelab.config.dialects import translate
from routelab.config.document import MAX_DEPTH, Document, Place, Problem, parse_document, read_text
from routelab.config.editing import to_yaml
from routelab.config.listing import parse_listing
from routelab.config.problems import (
    MAX_PROBLEMS_CHECKED,
    describe_problems,
    misspelt_keys,
    raise_any,
    raise_messages,
    try_validate,
    unknown_keys,
    validate,
)
from routelab.config.references import broken_references
from routelab.config.rule_checks import RuleFindings, check_routing
from routelab.config.schema import CatalogFile, CatalogRow, Settings
from routelab.core.errors import ConfigError, UnknownName
from routelab.core.locations import ConfigSource, base_folder, user_path
from routelab.core.verdict import label_key

MODEL_FILE = "model.json"
DICT_NAME = "<dict>"
"""Takes the place of a file name for a config that was given as a dict."""
_STAND_IN_RULE = {"target": {"stop": {"error": 500, "message": "a broken rule"}}}


@dataclass(frozen=True)
class Config:
    settings: Settings
    catalog: dict[tuple[str, str], CatalogRow]
    """Rows by provider and model; an inline row replaces the file's row whole."""
    whens: dict[Place, When]
    path: Path
    text: str
    """In the native format, even where the file is in another."""
    document: Document
    advice: list[str]
    """What loads, but is probably not what was meant, or was left out in translation."""
    faults: list[str]
    """What loads, as it does in Arbiter, but fails a router when a request gets there."""
    base: Path = field(default_factory=base_folder)
    """The folder from which the user's relative paths started when this was loaded."""
    lost_rules: str | None = None
    """How many rules were lost in translation, if any. It is also the first piece of advice."""
    imports_code: bool = True
    """If false, a `python` classifier imports nothing, and so can only be checked."""
    objects: Mapping[tuple[str, str], Any] = field(default_factory=dict)
    """By classifier and key, the functions and models that were handed over, and need no file."""

    @property
    def is_translated(self) -> bool:
        return self.document.name != str(self.path)

    @property
    def label(self) -> str:
        """What a diff calls the file."""
        if self.base.is_absolute() and self.path.is_relative_to(self.base):
            return str(self.path.relative_to(self.base))
        return (
            self.path.name if self.path.is_absolute() or ".." in self.path.parts else str(self.path)
        )

    @cached_property
    def spellings(self) -> dict[str, dict[str, str]]:
        """By axis and key, each label as the rules spell it, or else as a classifier does."""
        named = [
            (axis, label)
            for entry in self.settings.classifiers
            for axis, labels in entry.offers.items()
            for label in labels or ()
        ]
        conditions = (leaf for when in self.whens.values() for leaf in leaves(when.condition))
        named += [(leaf.key, leaf.value) for leaf in conditions if isinstance(leaf, Equals)]
        spellings: dict[str, dict[str, str]] = {}
        for axis, label in named:
            spellings.setdefault(axis, {})[label_key(label)] = label
        return spellings

    def place_of(self, classifier: str) -> Place:
        return "classifiers", [entry.name for entry in self.settings.classifiers].index(classifier)

    def __repr__(self) -> str:
        return f"Config({str(self.path)!r})"  # The document holds keys.


def load_config(source: ConfigSource) -> Config:
    """Load a native (or Arbiter) YAML file, Switchyard's TOML, or Semantic Router's YAML."""
    if isinstance(source, Mapping):
        path, text = base_folder() / DICT_NAME, to_yaml(_plain(source, ()))
    else:
        path = user_path(source, ConfigError)
        text = read_text(path)
    if (translation := translate(text, path)) is None:
        return parse_config(text, path)
    config = parse_config(
        translation.text, path, f"{path} (as `routelab config convert` prints it)"
    )
    lost = translation.lost_rules
    advice = [*([lost] if lost else []), *translation.left_out, *config.advice]
    return replace(config, advice=advice, lost_rules=lost)


def _plain(value: Any, place: Place) -> Any:
    """Convert a part of a dict to the types that YAML has."""
    if len(place) > MAX_DEPTH:
        raise ConfigError(f"The config holds itself, or is more than {MAX_DEPTH} levels deep.")
    if isinstance(value, Mapping):
        return {_plain(key, place): _plain(held, (*place, key)) for key, held in value.items()}
    if hasattr(value, "tolist"):  # NumPy's and pandas' numbers and arrays.
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(held, (*place, index)) for index, held in enumerate(value)]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if value is None or isinstance(value, str | int | float):
        return value
    hint = (
        ' Name it as "module:name"'
        if place[-1:] == ("callable",)
        else " Give text, a number or a list"
    )
    problem = f"is a {type(value).__name__}, which a config cannot hold.{hint}."
    raise ConfigError(Document(DICT_NAME).describe(place, problem))


def parse_config(text: str, path: Path, name: str | None = None) -> Config:
    """Load native YAML text. Relative paths in it start from the folder of `path`."""
    document = parse_document(text, name or str(path))
    settings, problems = try_validate(Settings, document.value)
    if settings is None:
        # An unknown key that would be ignored is reported if its section failed: it may be why.
        broken = {place[:n] for place, _ in problems for n in (len(place), len(place) - 1)}
        misspelt = islice(misspelt_keys(Settings, document.value), MAX_PROBLEMS_CHECKED)
        causes = [(at, why) for at, why in misspelt if at[:-1] in broken or not _is_ignored(at)]
        elsewhere = _problems_elsewhere(document.value, problems, path)
        raise_any(document, [*problems, *causes, *elsewhere])
    assert settings is not None
    rules, errors, ignored = _cross_check(settings, path)
    messages = describe_problems(document, [*errors, *rules.faults] if errors else [])
    try:
        rows = [*_generated_rows(settings, path, document), *settings.model_catalog]
    except ConfigError as error:
        messages.append(str(error))
    raise_messages(messages)
    return Config(
        settings,
        {(row.provider, row.model): row for row in rows},
        rules.whens,
        path,
        text,
        document,
        describe_problems(document, [*ignored, *_advice(settings, document)]),
        describe_problems(document, rules.faults),
    )


def model_folder(model_path: str, config_path: Path) -> Path:
    """Find a model's folder beside the config, or else where `train` would have put it."""
    written = Path(os.path.expanduser(model_path))  # noqa: PTH111 (that of Path raises for ~nobody)
    beside_config = config_path.parent / written
    in_base = base_folder() / written
    is_elsewhere = os.path.lexists(in_base) and not os.path.lexists(beside_config)
    return in_base if is_elsewhere else beside_config


def _cross_check(
    settings: Settings, path: Path
) -> tuple[RuleFindings, list[Problem], list[Problem]]:
    rules = check_routing(settings, _model_axes(settings, path))
    errors: list[Problem] = []
    ignored: list[Problem] = []
    for place, problem in unknown_keys(settings):
        (ignored if _is_ignored(place) else errors).append((place, problem))
    errors += [*islice(broken_references(settings), MAX_PROBLEMS_CHECKED), *rules.errors]
    return rules, errors, ignored


def _is_ignored(unknown_key: Place) -> bool:
    """Arbiter ignores what it does not know inside `config:`, so working configs hold such keys."""
    return "config" in unknown_key[2:-1]


def _model_axes(settings: Settings, path: Path) -> Iterator[str]:
    for entry in settings.classifiers:
        if isinstance(entry, LocalEntry) and entry.axis is None:
            # Loading the model will say why.
            with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
                manifest = json.loads(
                    (model_folder(entry.config.model_path, path) / MODEL_FILE).read_bytes()
                )
                yield from (label_key(axis["name"]) for axis in manifest["axes"])


def _problems_elsewhere(value: Any, problems: list[Problem], path: Path) -> Iterator[Problem]:
    """Check the config without its broken entries, so that one run shows every mistake."""
    if not isinstance(value, dict):
        return
    value, broken = deepcopy(value), set()
    for place, _ in problems:
        if place[:1] == ("routers",) and place[2:4] == ("config", "rules") and len(place) > 4:
            rules = value["routers"][place[1]]["config"]["rules"]
            when = rules[place[4]].get("when") if isinstance(rules[place[4]], dict) else None
            rules[place[4]] = _STAND_IN_RULE | {"when": when if isinstance(when, dict) else {}}
        else:
            broken.add(place[:2])
    if broken & {("providers",), ("aliases",), ("classifiers",)}:
        return  # Every name that leads there would be reported.
    rest: dict[str, Any] = {}
    positions: dict[str, list[int]] = {}
    names = set()
    for key, section in value.items():
        if isinstance(section, list):
            positions[key] = [n for n in range(len(section)) if (key, n) not in broken]
            dropped = [entry for n, entry in enumerate(section) if (key, n) in broken]
            names |= {str(entry.get("name")) for entry in dropped if isinstance(entry, dict)}
            section = [section[n] for n in positions[key]]
        elif isinstance(section, dict):
            names |= {name for name in section if (key, name) in broken}
            section = {name: section[name] for name in section if (key, name) not in broken}
        if (key,) not in broken:
            rest[key] = section
    if (settings := try_validate(Settings, rest)[0]) is None:
        return
    found, errors, _ = _cross_check(settings, path)
    sections = {place[0] for place in broken}
    for place, problem in [*errors, *found.faults]:
        # What a broken entry would have offered is unknown, so its absence is no mistake.
        is_consequence = isinstance(problem, UnknownName) and (
            problem.name in names or (problem.may_be_model and "providers" in sections)
        )
        if sections & {"classifiers", "aliases"} and {"when", "no_pin", "force"} & set(place):
            is_consequence = True
        if not is_consequence:
            if len(place) > 1 and isinstance(place[0], str) and isinstance(place[1], int):
                place = (place[0], positions[place[0]][place[1]], *place[2:])
            yield place, problem


def _generated_rows(settings: Settings, path: Path, document: Document) -> list[CatalogRow]:
    """Read the catalog file's rows for the declared models. Its other rows are no mistake."""
    if not settings.model_catalog_file:
        return []
    file = path.parent / settings.model_catalog_file
    try:
        listing = parse_listing(read_text(file), str(file))
    except ConfigError as error:
        problem = f"cannot be used. {error}"
        raise ConfigError(document.describe(("model_catalog_file",), problem)) from None
    generated = validate(CatalogFile, listing)
    problems = list(unknown_keys(generated))
    inline = {(row.provider, row.model) for row in settings.model_catalog}
    rows: dict[tuple[str, str], CatalogRow] = {}
    for index, row in enumerate(generated.model_catalog):
        provider, key = settings.providers.get(row.provider), (row.provider, row.model)
        if provider and (row.model in provider.models or not provider.models) and key not in inline:
            if key in rows:
                problems.append((("model_catalog", index), f"repeats {row.provider}/{row.model}"))
            rows[key] = row
    raise_any(listing, problems)
    return list(rows.values())


def _advice(settings: Settings, document: Document) -> Iterator[Problem]:
    for index, entry in enumerate(settings.classifiers):
        written = document.value["classifiers"][index]["config"].get("timeout")
        if isinstance(entry.config, RemoteOptions) and written and entry.config.timeout is None:
            yield (
                ("classifiers", index, "config", "timeout"),
                f'has no unit, so the default of {DEFAULT_TIMEOUT:g}s applies. Write "{written}s"',
            )
    if settings.guardrails.post:
        yield ("guardrails", "post"), "is not applied: replies pass through as they are"
