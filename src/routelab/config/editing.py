"""Changes to a config's text that leave its comments, order and variables as they were."""

import difflib
import io
import json
import textwrap
from collections.abc import Sequence
from typing import Any

import yaml

from routelab.config.document import VARIABLE, Place, parse_document
from routelab.core.errors import ConfigError


def to_yaml(value: Any) -> str:
    return yaml.safe_dump(value, sort_keys=False, allow_unicode=True, width=100)


def diff(before: str, after: str, name: str) -> str:
    """A patch for `patch -p0`. It has no context lines, since a neighbour may hold a key."""
    old, new = (io.StringIO(text).readlines() for text in (before, after))
    changes = difflib.unified_diff(old, new, name, name, n=0)
    return "".join(
        it if it.endswith("\n") else f"{it}\n\\ No newline at end of file\n" for it in changes
    )


def set_value(text: str, place: Place, value: Any) -> str:
    """Set the key at `place`, adding it, and any map above it, if need be."""
    node = _compose(text)
    for depth, step in enumerate(place):
        if isinstance(node, yaml.SequenceNode) and isinstance(step, int):
            key, child = None, node.value[step]
        elif found := [pair for pair in node.value if pair[0].value == step]:
            key, child = found[0]
        else:
            for outer in reversed(place[depth + 1 :]):
                value = {outer: value}
            return _checked(_add_key(text, node, str(step), value), place)
        if child.start_mark.index < (key or node).start_mark.index:
            if key is None or depth < len(place) - 1:
                raise ConfigError(f"{_spell(place)} is shared through a YAML anchor. Write it out.")
            start = text.index("*", key.end_mark.index)
            end = start + len(text[start:].split(None, 1)[0].rstrip(",}"))
            return _checked(f"{text[:start]}{_inline(value)}{text[end:]}", place)
        parent, node = node, child
    if key is None or parent.flow_style or not _is_block(value):
        start = node.start_mark.index if key is None else text.index(":", key.end_mark.index) + 1
        written = " " * (key is not None) + _inline(value)
    else:
        start = text.index(":", key.end_mark.index) + 1
        written = _block(value, key.start_mark.column)
    return _checked(text[:start] + written + text[max(_end_of(text, node), start) :], place)


def reorder(text: str, place: Place, order: Sequence[int]) -> str:
    """Put the listed entries of a list, in this order, into the places that they now hold."""
    node = _compose(text)
    for step in place:
        node = next(value for key, value in node.value if key.value == step)
    spans = [(entry.start_mark.index, _end_of(text, entry)) for entry in node.value]
    if not node.flow_style:
        spans = [_whole_lines(text, *span) for span in spans]
    edited = text
    for slot, source in sorted(zip(sorted(order), order, strict=True), reverse=True):
        edited = edited[: spans[slot][0]] + text[slice(*spans[source])] + edited[spans[slot][1] :]
    return _checked(edited, place)


def _compose(text: str) -> Any:
    # Braces of variables would be read as maps; stand-ins of equal length keep every position.
    return yaml.compose(VARIABLE.sub(r"$_\1_", text), Loader=yaml.SafeLoader)


def _add_key(text: str, mapping: Any, key: str, value: Any) -> str:
    if mapping.flow_style:
        at = text.index("{", mapping.start_mark.index) + 1
        comma = ", " if mapping.value else ""
        return f"{text[:at]}{_inline(key)}: {_inline(value)}{comma}{text[at:]}"
    column = mapping.value[0][0].start_mark.column
    at = _line_end(text, _end_of(text, mapping))
    written = _block(value, column) if _is_block(value) else f" {_inline(value)}"
    return f"{text[:at]}\n{' ' * column}{_inline(key)}:{written}{text[at:]}"


def _end_of(text: str, node: Any) -> int:
    """Where a value's own text ends. YAML's mark for a block runs on to the next key."""
    while not isinstance(node, yaml.ScalarNode) and not node.flow_style:
        key, last = node.value[-1] if isinstance(node, yaml.MappingNode) else (node, node.value[-1])
        if last.start_mark.index < key.start_mark.index:  # An alias, whose marks are its anchor's.
            return _line_end(text, key.start_mark.index)
        node = last
    return len(text[: node.end_mark.index].rstrip())


def _line_end(text: str, index: int) -> int:
    return end if (end := text.find("\n", index)) >= 0 else len(text)


def _whole_lines(text: str, start: int, end: int) -> tuple[int, int]:
    """An entry with its dash, the comments above it, and the one at its end."""
    start = text.rfind("\n", 0, text.rindex("-", 0, start)) + 1
    while start and text[(above := text.rfind("\n", 0, start - 1) + 1) : start].lstrip().startswith(
        "#"
    ):
        start = above
    return start, _line_end(text, end)


def _is_block(value: Any) -> bool:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return any(isinstance(it, dict | list) for it in inner) or (
        bool(inner) and len(_inline(value)) > 70
    )


def _block(value: Any, column: int) -> str:
    return "\n" + textwrap.indent(to_yaml(value), " " * (column + 2)).rstrip("\n")


def _inline(value: Any) -> str:
    written = yaml.safe_dump(
        [value], default_flow_style=True, sort_keys=False, allow_unicode=True, width=2**30
    )
    return written[1:-2] if written.count("\n") == 1 else json.dumps(value, ensure_ascii=False)


def _spell(place: Place) -> str:
    return ".".join(map(str, place))


def _checked(text: str, place: Place) -> str:
    try:
        parse_document(text, "the edited config")
    except ConfigError:
        raise ConfigError(
            f"{_spell(place)} is written in a way that cannot be edited in place."
        ) from None
    return text
