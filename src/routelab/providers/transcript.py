"""A message of either format as plain text, for a judge or a person to read."""

from typing import Any

from routelab.core.errors import DataError
from routelab.providers.wire import as_list, as_text, dig, dumps

_ATTACHMENTS = {
    "image": "[image]",
    "image_url": "[image]",
    "document": "[file]",
    "file": "[file]",
    "input_audio": "[audio]",
}


def transcript_line(turn: dict[str, Any]) -> tuple[str, str]:
    """The role and the text. Thinking and malformed parts are left out; nothing raises."""
    role, content = as_text(dig(turn, "role")) or "user", dig(turn, "content")
    blocks = as_list(content)
    only_results = blocks and all(dig(block, "type") == "tool_result" for block in blocks)
    if role == "function" or only_results:
        role = "tool"
    lines = [as_text(content), *map(_block_text, blocks), as_text(dig(turn, "refusal"))]
    calls = as_list(dig(turn, "tool_calls"))
    functions = [dig(call, "function") or dig(call, "custom") for call in calls]
    lines += map(_call_text, filter(None, [*functions, dig(turn, "function_call")]))
    return role, "\n".join(filter(None, lines))


def _block_text(block: Any) -> str | None:
    kind = dig(block, "type")
    if kind in ("tool_use", "server_tool_use"):
        return _call_text(block)
    if kind != "tool_result":
        return _part_text(block)
    content = block.get("content")
    return as_text(content) or "\n".join(filter(None, map(_part_text, as_list(content))))


def _part_text(part: Any) -> str | None:
    kind = as_text(dig(part, "type")) or ""
    return as_text(part.get(kind)) if kind in ("text", "refusal") else _ATTACHMENTS.get(kind)


def _call_text(call: Any) -> str:
    arguments = dig(call, "arguments") or dig(call, "input")
    if not isinstance(arguments, str):
        try:
            arguments = dumps(arguments or {}).decode()
        except DataError:
            arguments = "..."
    return f"tool_call {as_text(dig(call, 'name')) or ''}({arguments})"
