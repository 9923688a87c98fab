"""YAML text to plain values, remembering the line on which each was written."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from routelab.core.errors import ConfigError

Place = tuple[str | int, ...]
Problem = tuple[Place, str]

MAX_BYTES = 16 * 2**20
MAX_DEPTH = 64
MAX_VALUES = 1_000_000
MAX_REPEATED_VALUES = 50_000
"""How many more values YAML's aliases may stand for."""

VARIABLE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")
# Variables are filled in after parsing, so a secret can neither change the structure nor show
# up in a syntax error. Until then private-use characters stand in for braces, which YAML reads.
_HIDDEN_VARIABLE = re.compile("\ue000(\\w+)\ue001")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_BOOLEANS = {"true": True, "True": True, "TRUE": True}
_BOOLEANS |= {"false": False, "False": False, "FALSE": False}


class WrittenInt(int):
    """A number that remembers its spelling, since the label `007` is not the label `7`."""

    written: str


class WrittenFloat(float):
    written: str


@dataclass
class Document:
    name: str
    value: Any = None
    lines: dict[Place, int] = field(default_factory=dict)

    def line_of(self, place: Place) -> int:
        """Return the line of `place`, or of its nearest parent if it is not in the file."""
        return next(
            (self.lines[place[:n]] for n in range(len(place), 0, -1) if place[:n] in self.lines), 1
        )

    def describe(self, place: Place, problem: str) -> str:
        """Format a problem as `file:line: the.key[0] problem`."""
        key = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in place)
        return f"{self.name}:{self.line_of(place)}: {key[1:] or 'the config'} {problem}"


def children(value: Any) -> Iterable[tuple[Any, Any]]:
    """Return the keys and values of a map, or the indexes and entries of a list, or nothing."""
    if isinstance(value, dict):
        return value.items()
    return enumerate(value) if isinstance(value, list) else ()


def read_document(path: Path) -> Document:
    return parse_document(read_text(path), str(path))


def read_text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:  # So that a diff applies.
            text = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        raise ConfigError(f"{path} is not UTF-8 (byte {error.start}). Save it as UTF-8.") from None
    except ValueError:
        raise ConfigError(f"{str(path)!r} cannot be the name of a file.") from None
    if len(text.encode()) > MAX_BYTES:
        raise ConfigError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MiB.")
    return text


def hide_variables(text: str) -> str:
    """Put marks in place of the braces of each `${VARIABLE}`, which YAML would read as a map."""
    return VARIABLE.sub("\ue000\\1\ue001", text)


def parse_document(text: str, name: str) -> Document:
    document = Document(name)
    try:
        root = Composer(hide_variables(text), name).get_single_node()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ConfigError(f"{name}:{line}: not valid YAML: {error.problem}.") from None
    except yaml.YAMLError as error:
        raise ConfigError(f"{name}: not valid YAML: {str(error).splitlines()[0]}.") from None
    document.value = _Builder(document).build(root, ()) if root else None
    return document


class Composer(yaml.composer.Composer, yaml.resolver.Resolver):
    """Builds nodes from libyaml's events. Its own composer has no limits, and recurses in C."""

    def __init__(self, text: str, name: str) -> None:
        yaml.composer.Composer.__init__(self)
        yaml.resolver.Resolver.__init__(self)
        parser = getattr(yaml, "CSafeLoader", yaml.SafeLoader)(text.encode("utf-8", "replace"))
        self.check_event, self.get_event = parser.check_event, parser.get_event
        self.peek_event = parser.peek_event
        self._name, self._depth, self._count = name, 0, 0

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        self._depth += 1
        self._count += not isinstance(parent, yaml.MappingNode) or index is not None
        if self._depth > MAX_DEPTH or self._count > MAX_VALUES:
            raise ConfigError(
                f"{self._name}:{self.peek_event().start_mark.line + 1}: the config is past the "
                f"limit of {MAX_DEPTH} levels or {MAX_VALUES:,} values."
            )
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node


class _Builder:
    """YAML as Arbiter reads it: `yes` and `no` stay text, and a repeated key is an error."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._seen: set[yaml.Node] = set()
        self._repeated = self._chars = 0

    def build(self, node: yaml.Node, place: Place) -> Any:
        self._repeated += node in self._seen
        self._seen.add(node)
        if len(place) > MAX_DEPTH or self._repeated > MAX_REPEATED_VALUES:
            raise self._too_large(node)
        self._document.lines.setdefault(place, node.start_mark.line + 1)
        if isinstance(node, yaml.SequenceNode):
            return [self.build(item, (*place, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, place)
        text = self._text(node)
        return text if getattr(node, "style", None) else _plain_scalar(text)

    def _text(self, node: yaml.Node) -> str:
        self._chars += len(node.value)
        if self._chars > MAX_BYTES:
            raise self._too_large(node)
        return _fill_variables(node.value)

    def _too_large(self, node: yaml.Node) -> ConfigError:
        return ConfigError(
            f"{self._document.name}:{node.start_mark.line + 1}: the config's anchors expand past the "
            f"limit of {MAX_DEPTH} levels, {MAX_REPEATED_VALUES:,} values or {MAX_BYTES >> 20} MiB."
        )

    def _mapping(self, node: yaml.MappingNode, place: Place) -> dict[str, Any]:
        inherited: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key_node, value_node in node.value:
            where = f"{self._document.name}:{key_node.start_mark.line + 1}"
            if not isinstance(key_node, yaml.ScalarNode):
                raise ConfigError(f"{where}: a key must be plain text.")
            key = self._text(key_node)
            if key in own:
                raise ConfigError(f'{where}: the key "{key}" is given twice.')
            self._document.lines[*place, key] = key_node.start_mark.line + 1
            value = self.build(value_node, (*place, key))
            if key_node.tag != "tag:yaml.org,2002:merge":
                own[key] = value
                continue
            for parent in value if isinstance(value, list) else [value]:
                if not isinstance(parent, dict):
                    raise ConfigError(f"{where}: only maps can be merged with <<.")
                inherited = parent | inherited
        return inherited | own


def _fill_variables(text: str) -> str:
    """An unset variable stays as written: only the call that needs it should fail."""
    return _HIDDEN_VARIABLE.sub(lambda hit: os.environ.get(hit[1], f"${{{hit[1]}}}"), text)


def _plain_scalar(text: str) -> Any:
    if text in _NULLS:
        return None
    if text in _BOOLEANS:
        return _BOOLEANS[text]
    if len(text) > 100 or not _NUMBER.fullmatch(text):
        return text
    number = WrittenInt(text) if text.lstrip("+-").isdigit() else WrittenFloat(text)
    number.written = text
    return number
