"""Writing out a YAML alias, so that what it shares can be changed or moved in one place alone."""

from collections.abc import Iterator
from typing import Any

import yaml

from routelab.config.document import hide_variables

_Events = list[Any]


def written_out(text: str, section: str) -> Iterator[str]:
    """Yield texts that mean the same, each with more of a section's aliases replaced by their value.

    First come those for one anchor each, and then the one for all of them.
    """
    hidden = hide_variables(text)
    events: _Events = list(yaml.parse(hidden, getattr(yaml, "CSafeLoader", yaml.SafeLoader)))
    start, end = _span_of(section, events)
    anchored = {
        event.anchor: _node_from(events, index)
        for index, event in enumerate(events)
        if getattr(event, "anchor", None) and not isinstance(event, yaml.AliasEvent)
    }
    aliases: _Events = [event for event in events if isinstance(event, yaml.AliasEvent)]
    aliases = [
        alias
        for alias in aliases
        if any(start <= own.start_mark.index < end for own in (alias, anchored[alias.anchor][0]))
    ]
    names = list(dict.fromkeys(alias.anchor for alias in aliases))
    for chosen in [[name] for name in names] + [names] * (len(names) > 1):
        edited = hidden
        for alias in reversed([alias for alias in aliases if alias.anchor in chosen]):
            value = _on_one_line(_resolved(anchored[alias.anchor], anchored))
            edited = edited[: alias.start_mark.index] + value + edited[alias.end_mark.index :]
        yield edited.replace("\ue000", "${").replace("\ue001", "}")


def _node_from(events: _Events, first: int) -> _Events:
    depth = 0
    for last in range(first, len(events)):
        depth += isinstance(events[last], yaml.CollectionStartEvent)
        depth -= isinstance(events[last], yaml.CollectionEndEvent)
        if not depth:
            break
    return events[first : last + 1]


def _span_of(section: str, events: _Events) -> tuple[int, int]:
    at = 3  # After the starts of the stream, the document and its map.
    while not isinstance(events[at], yaml.CollectionEndEvent):
        value = _node_from(events, at + 1)
        if getattr(events[at], "value", None) == section:
            return value[0].start_mark.index, value[-1].end_mark.index
        at += 1 + len(value)
    return 0, 0


def _resolved(events: _Events, anchored: dict[str, _Events]) -> Iterator[Any]:
    """Copy a node's events in flow style, with no anchor and no alias."""
    for event in events:
        if isinstance(event, yaml.AliasEvent):
            yield from _resolved(anchored[str(event.anchor)], anchored)
        elif isinstance(event, yaml.CollectionStartEvent):
            yield type(event)(None, None, True, flow_style=True)
        elif isinstance(event, yaml.ScalarEvent):
            style = '"' if event.style or "\n" in event.value else None
            value = event.value if style else event.value or "null"
            yield yaml.ScalarEvent(None, None, (True, True), value, style=style)
        else:
            yield event


def _on_one_line(node: Iterator[Any]) -> str:
    # Inside a list, a scalar is quoted as it must be wherever the alias stands.
    events = [
        *(yaml.StreamStartEvent(), yaml.DocumentStartEvent()),
        *(yaml.SequenceStartEvent(None, None, True, flow_style=True), *node),
        *(yaml.SequenceEndEvent(), yaml.DocumentEndEvent(), yaml.StreamEndEvent()),
    ]
    return str(yaml.emit(events, width=2**30, allow_unicode=True)).strip()[1:-1]
