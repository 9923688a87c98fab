"""Editing the text in a message's tool calls and tool results, in either wire format."""

import json
from collections.abc import Callable
from typing import Any

from routelab.core.nesting import is_too_deep

Edit = Callable[[str], str]
_RESULT_ROLES = ("tool", "function")


def with_tools_edited(turn: dict[str, Any], edit: Edit) -> dict[str, Any]:
    """Edit what tools were given and what they returned. Ids, names and argument names stay."""
    content, changes = turn.get("content"), {}
    if turn["role"] in _RESULT_ROLES and content:
        changes["content"] = _result(content, edit)
    elif isinstance(content, list):
        changes["content"] = [_block(block, edit) for block in content]
    if isinstance(calls := turn.get("tool_calls"), list):
        changes["tool_calls"] = [_call(call, edit) for call in calls]
    if call := turn.get("function_call"):
        changes["function_call"] = _within(call, ("arguments",), _arguments, edit)
    return turn | changes


def _call(call: Any, edit: Edit) -> Any:
    call = _within(call, ("function", "arguments"), _arguments, edit)
    return _within(call, ("custom", "input"), _strings, edit)


def _block(block: Any, edit: Edit) -> Any:
    kind = block.get("type") if isinstance(block, dict) else None
    if kind == "tool_use":
        return _within(block, ("input",), _strings, edit)
    return _within(block, ("content",), _result, edit) if kind == "tool_result" else block


def _result(content: Any, edit: Edit) -> Any:
    if not isinstance(content, list):
        return _strings(content, edit)
    parts = [_result_part(part, edit) for part in content]
    # Providers refuse an empty text block.
    kept = [part for part in parts if not (isinstance(part, dict) and part.get("text") == "")]
    return content if parts == content else kept or ""


def _result_part(part: Any, edit: Edit) -> Any:
    """A part is text, a document of plain text, or a search result that has parts of its own."""
    if not isinstance(part, dict):
        return _strings(part, edit)
    if isinstance(source := part.get("source"), dict) and source.get("type") == "text":
        return _within(part, ("source", "data"), _strings, edit)
    return _within(_within(part, ("text",), _strings, edit), ("content",), _result, edit)


def _arguments(arguments: Any, edit: Edit) -> Any:
    """OpenAI's arguments are JSON in a string. Escapes must hide no match, and it must stay JSON."""
    try:
        parsed = json.loads(arguments)
    except (TypeError, ValueError, RecursionError):
        return _strings(arguments, edit)
    if is_too_deep({"arguments": parsed}):
        return edit(arguments)
    edited = _strings(parsed, edit)
    return arguments if edited == parsed else json.dumps(edited)


def _strings(value: Any, edit: Edit) -> Any:
    if isinstance(value, dict):
        return {key: _strings(inner, edit) for key, inner in value.items()}
    if isinstance(value, list):
        return [_strings(inner, edit) for inner in value]
    return edit(value) if isinstance(value, str) else value


def _within(
    value: Any, path: tuple[str, ...], change: Callable[[Any, Edit], Any], edit: Edit
) -> Any:
    """Return a copy with `change` applied at a path, or the value itself if it has no such path."""
    if not path:
        return change(value, edit)
    if not isinstance(value, dict) or path[0] not in value:
        return value
    return value | {path[0]: _within(value[path[0]], path[1:], change, edit)}
