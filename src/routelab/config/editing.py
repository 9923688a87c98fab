"""Changes to a config's text that leave its comments, order and variables as they were."""

import io
import re
import textwrap
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import reduce, wraps
from operator import getitem
from typing import Any, Concatenate, ParamSpec

import yaml

from routelab.config.anchors import written_out
from routelab.config.document import VARIABLE, Composer, Place, parse_document
from routelab.core.errors import ConfigError

_OPEN_VARIABLE = "$\ue002"
_LONGEST_INLINE = 70
_ODD_BREAK = re.compile("[\x85\u2028\u2029]")
_DASH = re.compile(r"^ *-", re.MULTILINE)
_KEY = re.compile(r"^ *[^\s#]", re.MULTILINE)
_BLOCK_SCALAR = ("|", ">")
_ALIAS = re.compile(r"[\s\[,]\*\w")
_Arguments = ParamSpec("_Arguments")


class Verbatim(str):
    """Text from a prompt, in which `${NAME}` must not come to mean a variable."""


class Inline(dict[str, Any]):
    """A map that is written between braces, however long it is."""


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True  # Anchors of its own could clash with the file's.

    def represent_text(self, text: str) -> yaml.ScalarNode:
        written = text.replace("${", _OPEN_VARIABLE) if isinstance(text, Verbatim) else text
        style = None
        if written != text or _ODD_BREAK.search(text):
            style = '"'
        elif "\n" in text:  # Space at the end of a block would mingle with the lines after it.
            style = "|" if text == text.strip() else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", str(written), style)


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_multi_representer(str, _Dumper.represent_text)
_Dumper.add_representer(
    Inline, lambda dumper, held: dumper.represent_mapping("tag:yaml.org,2002:map", held, True)
)
_Dumper.add_multi_representer(int, lambda dumper, number: dumper.represent_int(int(number)))
_Dumper.add_multi_representer(float, lambda dumper, number: dumper.represent_float(float(number)))
# Configs read `1e3` and `089` as numbers, which PyYAML does not, so such text needs quotes.
_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"), None
)


class _Alias(yaml.ScalarNode):
    """A YAML alias, `*name`, kept at the position where it is written."""


class _Composer(Composer):
    def compose_node(self, parent: Any, index: Any) -> Any:
        if not self.check_event(yaml.AliasEvent):
            return super().compose_node(parent, index)
        event = self.get_event()
        return _Alias("", None, event.start_mark, event.end_mark)


def to_yaml(value: Any) -> str:
    return _dump(value, width=100)


def as_classifiers(entries: list[dict[str, Any]]) -> str:
    """Write entries to paste under `classifiers:`, indented as in the starter config."""
    return textwrap.indent(to_yaml(entries), " " * 2)


def as_options(options: dict[str, Any]) -> str:
    """Write keys to paste under a classifier's `config:`, indented as in the starter config."""
    return textwrap.indent(to_yaml(options), " " * 6)


def value_at(text: str, place: Place) -> Any:
    """Read a value in the form in which it is written, such as a list or a map of labels."""
    return reduce(getitem, place, parse_document(text, "the config").value)


def has_variable(text: str, place: Place) -> bool:
    """Whether the value at `place` is written with a `${VARIABLE}`, and so may hold a secret."""
    return bool(VARIABLE.search(text)) and _descend(_read(text), place) != value_at(text, place)


def _despite_anchors(
    edit: Callable[Concatenate[str, Place, _Arguments], str],
) -> Callable[Concatenate[str, Place, _Arguments], str]:
    """Make an edit write out the aliases that it would spread to, or leave without their anchor."""

    @wraps(edit)
    def tried(
        text: str, place: Place, /, *args: _Arguments.args, **kwargs: _Arguments.kwargs
    ) -> str:
        try:
            return edit(text, place, *args, **kwargs)
        except ConfigError:
            if not _ALIAS.search(text):
                raise
            expected = _read(text)
            for plain in written_out(text, str(place[0])):
                with suppress(ConfigError):
                    return edit(_checked(plain, expected, place), place, *args, **kwargs)
            raise

    return tried


@_despite_anchors
def set_value(text: str, place: Place, value: Any) -> str:
    """Set the key at `place`, adding it, and any map above it, if need be."""
    expected = _read(text)
    holder, depth = expected, 0
    while depth < len(place) - 1 and _inside(holder, place, depth) is not None:
        holder, depth = holder[place[depth]], depth + 1
    _inside(holder, place, depth)
    for outer in reversed(place[depth + 1 :]):
        value = {outer: value}
    holder[place[depth]] = _read(f"[{_inline(value)}]")[0]

    parent, step = _node_at(text, place[:depth]), place[depth]
    if isinstance(step, int):
        edited = _replace(text, parent, None, parent.value[step], value)
    elif pair := _pair(parent, step):
        edited = _replace(text, parent, pair[0], pair[1], value)
    else:
        edited = _add_key(text, parent, step, value)
    return _checked(edited, expected, place)


@_despite_anchors
def unset(text: str, place: Place) -> str:
    """Take out a key's lines, or set it to null where that would lose a comment or change more."""
    expected, key = _read(text), str(place[-1])
    if pair := _pair(_node_at(text, place[:-1]), key):
        del _descend(expected, place[:-1])[key]
        start = pair[0].start_mark.index
        above = text[: max(text.rfind("\n", 0, start), 0)].removesuffix("\r")
        if not re.search(r"\s#", text[start : _line_end(text, start)]):
            with suppress(ConfigError):
                below = text[_line_end(text, _end_of(text, pair[1])) :]
                return _checked(above + below, expected, place)
    return set_value(text, place, None)


@_despite_anchors
def append(text: str, place: Place, values: Sequence[Any]) -> str:
    """Add values to the end of a list, leaving its entries and their comments in place."""
    expected = _read(text)
    entries = _descend(expected, place)
    if not entries:
        return set_value(text, place, list(values))
    if not isinstance(entries, list):
        raise ConfigError(f"{_spell(place)} is not a list.")
    entries += _read(_inline(list(values)))
    node = _node_at(text, place)
    at, separator = _end_of(text, node.value[-1]), ", "
    if not node.flow_style:
        dash = _DASH.findall(text, text.rfind("\n", 0, node.start_mark.index) + 1) or ["-"]
        at, separator = _line_end(text, at), f"{_newline(text)}{dash[0]} "
    added = "".join(separator + _inline(value) for value in values)
    return _checked(text[:at] + added + text[at:], expected, place)


@_despite_anchors
def insert(text: str, place: Place, index: int, value: Any) -> str:
    """Add an entry to a list, before the one at `index` and the comments above that."""
    expected = _read(text)
    entries = _descend(expected, place)
    if not isinstance(entries, list) or index >= len(entries):
        raise ConfigError(f"{_spell(place)} is not a list with an entry {index}.")
    entries.insert(index, _read(f"[{_inline(value)}]")[0])
    node = _node_at(text, place)
    if node.flow_style:
        at, added = node.value[index].start_mark.index, f"{_inline(value)}, "
    else:
        ends = [_end_of(text, entry) for entry in node.value]
        at, end = _whole_lines(text, node.start_mark.index, ends, _DASH)[index]
        indent = _DASH.findall(text, at, end)[0].removesuffix("-")
        gap = "\n" * text[:at].endswith(("\n\n", "\n\r\n"))
        added = (textwrap.indent(to_yaml([value]), indent) + gap).replace("\n", _newline(text))
    return _checked(text[:at] + added + text[at:], expected, place)


@_despite_anchors
def reorder(text: str, place: Place, order: Sequence[int]) -> str:
    """Rearrange a list's or map's entries whose indexes are in `order`. The others stay put."""
    expected = _read(text)
    entries = _descend(expected, place)
    size = len(entries) if isinstance(entries, list | dict) else -1
    if size < 0 or len(set(order) & set(range(size))) < len(order):
        raise ConfigError(f"{_spell(place)} is not a list with the entries {list(order)}.")
    node, is_map = _node_at(text, place), isinstance(entries, dict)
    if len(node.value) != size:
        raise ConfigError(f"{_spell(place)} is merged from a YAML anchor. Write it out.")
    pairs = node.value if is_map else [(entry, entry) for entry in node.value]
    spans = [(first.start_mark.index, _end_of(text, last)) for first, last in pairs]
    if not node.flow_style:
        start, opening = (spans[0][0], _KEY) if is_map else (node.start_mark.index, _DASH)
        spans = _whole_lines(text, start, [end for _, end in spans], opening)
    edited, before = text, list(entries)
    for slot, source in sorted(zip(sorted(order), order, strict=True), reverse=True):
        edited = edited[: spans[slot][0]] + text[slice(*spans[source])] + edited[spans[slot][1] :]
        if not is_map:
            entries[slot] = before[source]
    return _checked(edited, expected, place)


def _masked(text: str) -> str:
    # Braces of variables would be read as maps; stand-ins of equal length keep every position.
    return VARIABLE.sub(r"$_\1_", text)


def _read(text: str) -> Any:
    return parse_document(_masked(text), "the config").value


def _inside(holder: Any, place: Place, depth: int) -> Any:
    """The value at one step of a place, or None if that key is not set."""
    step = place[depth]
    if isinstance(holder, dict) and isinstance(step, str):
        return holder.get(step)
    if isinstance(holder, list) and isinstance(step, int) and 0 <= step < len(holder):
        return holder[step]
    raise ConfigError(f"The config has no place for {_spell(place)}.")


def _descend(value: Any, place: Place) -> Any:
    return reduce(lambda holder, depth: _inside(holder, place, depth), range(len(place)), value)


def _node_at(text: str, place: Place) -> Any:
    node: Any = _Composer(_masked(text), "the config").get_single_node()
    for depth, step in enumerate(place, 1):
        node = node.value[step] if isinstance(step, int) else _value_of(node, step)
        if node is None or isinstance(node, _Alias):
            raise ConfigError(
                f"{_spell(place[:depth])} is shared through a YAML anchor. Write it out."
            )
    return node


def _pair(mapping: Any, key: str) -> Any:
    return next((pair for pair in mapping.value if pair[0].value == key), None)


def _value_of(mapping: Any, key: str) -> Any:
    """A key's node, also from a map that is merged in with `<<` and written out there."""
    if pair := _pair(mapping, key):
        return pair[1]
    merged = (_pair(mapping, "<<") or [None])[-1]
    return _value_of(merged, key) if isinstance(merged, yaml.MappingNode) else None


def _replace(text: str, parent: Any, key: Any, node: Any, value: Any) -> str:
    start = node.start_mark.index if key is None else text.find(":", key.end_mark.index) + 1
    end = max(_end_of(text, node), start)
    if key is None:
        return text[:start] + " " * (text[start - 1] == "-") + _inline(value) + text[end:]
    if parent.flow_style:
        return f"{text[:start]} {_inline(value)}{text[end:]}"
    # The comment on the key's line is about the key, and stays there.
    line_end = _line_end(text, start)
    if end <= line_end:
        comment = text[end:line_end]
    elif node.start_mark.index > line_end or getattr(node, "style", None) in _BLOCK_SCALAR:
        comment = found[0] if (found := re.search(r"\s+#.*", text[start:line_end])) else ""
    else:
        comment = text[end : _line_end(text, end)]
    written = _after_key(text, value, key.start_mark.column, comment, _line_end(text, end))
    return text[:start] + written + text[_line_end(text, end) :]


def _add_key(text: str, mapping: Any, key: str, value: Any) -> str:
    if mapping.flow_style:
        at = text.index("{", mapping.start_mark.index) + 1
        comma = ", " if mapping.value else ""
        return f"{text[:at]}{_inline(key)}: {_inline(value)}{comma}{text[at:]}"
    column = mapping.value[0][0].start_mark.column
    at = _line_end(text, _end_of(text, mapping))
    written = _after_key(text, value, column, "", at)
    return f"{text[:at]}{_newline(text)}{' ' * column}{_inline(key)}:{written}{text[at:]}"


def _after_key(text: str, value: Any, column: int, comment: str, at: int) -> str:
    """What follows the colon of a key in a block, up to the line's end at `at`."""
    if not _is_block(value):
        return f" {_inline(value)}{comment}"
    block = to_yaml(value)
    following = next(filter(str.strip, io.StringIO(text[at:])), "")
    if " |-\n" in block and following.startswith(" " * (column + 1)):
        # A block of text would take in an indented comment below it.
        return f" {_inline(value)}{comment}"
    indented = textwrap.indent(block, " " * (column + 2)).rstrip("\n")
    return comment + f"\n{indented}".replace("\n", _newline(text))


def _end_of(text: str, node: Any) -> int:
    """Where a value's own text ends. YAML's mark for a block runs on to the next key."""
    while not isinstance(node, yaml.ScalarNode) and not node.flow_style:
        node = node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1]
    end: int = node.end_mark.index
    if getattr(node, "style", None) not in _BLOCK_SCALAR:
        return end
    if node.value.endswith("\n\n"):  # With `|+`, the empty lines below belong to it.
        return len(text[:end].removesuffix("\n").removesuffix("\r"))
    return _line_end(text, len(text[:end].rstrip()))


def _newline(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"


def _line_end(text: str, index: int) -> int:
    end = text.find("\n", index)
    return len(text) if end < 0 else max(end - (text[end - 1] == "\r"), index)


def _whole_lines(
    text: str, start: int, ends: Sequence[int], opening: re.Pattern[str]
) -> list[tuple[int, int]]:
    """Each entry from its dash or key, with the comments right above it, and the one at its end."""
    spans: list[tuple[int, int]] = []
    at, floor = text.rfind("\n", 0, start) + 1, 0
    for end in ends:
        at = found.start() if (found := opening.search(text, at)) else at
        while at and (above := text.rfind("\n", 0, at - 1) + 1) >= floor:
            if not text[above:at].lstrip().startswith("#"):
                break
            at = above
        spans.append((at, floor := _line_end(text, end)))
        at = floor
    return spans


def _is_block(value: Any) -> bool:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return any(isinstance(entry, dict | list) for entry in inner) or (
        bool(inner) and len(_inline(value)) > _LONGEST_INLINE
    )


def _dump(value: Any, **style: Any) -> str:
    written: str = yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, **style)
    return written.replace(_OPEN_VARIABLE, r"$\x7b")


def _inline(value: Any) -> str:
    return _dump([value], default_flow_style=True, width=2**30)[1:-2]


def _spell(place: Place) -> str:
    return ".".join(map(str, place))


def _checked(text: str, expected: Any, place: Place) -> str:
    """Check that an edit means what was asked for, and changes nothing else through an anchor."""
    try:
        if _read(text) == expected:
            return text
    except ConfigError:
        pass
    hint = " If it holds a YAML anchor, write that out." if _ALIAS.search(text) else ""
    raise ConfigError(f"{_spell(place)} is written in a way that cannot be edited in place.{hint}")
