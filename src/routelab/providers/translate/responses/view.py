"""A Responses request in the shape of a chat request, so that routing needs to know only one.

Each input item becomes one turn, which keeps the item. Guardrails edit the turns, and `body_of`
writes their edits back into the items. The view is never sent to a provider.
"""

from collections.abc import Mapping
from typing import Any

from routelab.core.errors import DataError
from routelab.core.nesting import TOO_DEEP, is_too_deep
from routelab.core.request import Request
from routelab.providers.translate.fields import Json, objects, optional, present, required

_SOURCE = "responses_item"
_TEXT_PARTS = ("input_text", "output_text", "text")
_ATTACHMENTS = {"input_image": "image_url", "input_file": "file"}
_TOOL_RESULTS = ("function_call_output", "custom_tool_call_output")
_TOOL_INPUTS = {"function_call": "arguments", "custom_tool_call": "input"}
_PAYLOAD_FIELDS = ("action", "arguments", "code", "operation", "output", "result")
"""Where the items of OpenAI's built-in tools hold text, which guardrails must see too."""
_VIEW_FIELDS = ("messages", "system", "reasoning_effort")


class ResponsesRequest(Request):
    """A request whose `body` is the view, and whose `original` is what the client sent."""

    format = "responses"

    def __init__(self, body: Mapping[str, Any], headers: Mapping[str, str]) -> None:
        if is_too_deep(body):
            raise DataError(f"The request is {TOO_DEEP}.")
        self.original = dict(body)
        super().__init__(_view(self.original), headers, checked=True)


def is_responses_body(body: object) -> bool:
    """Tell a Responses body from a chat one, where no URL does."""
    if not isinstance(body, Mapping) or "messages" in body:
        return False
    return isinstance(body.get("input"), str | list)


def read_request(body: Mapping[str, Any], headers: Mapping[str, str]) -> Request:
    """Read a body of any of the three formats."""
    return ResponsesRequest(body, headers) if is_responses_body(body) else Request(body, headers)


def body_of(request: Request) -> Json:
    """Return the body in the client's own format, with any edits that guardrails made."""
    if isinstance(request, ResponsesRequest):
        return request.original
    if request.format != "responses":
        return dict(request.body)
    body = {name: value for name, value in request.body.items() if name not in _VIEW_FIELDS}
    items = [_item(turn) for turn in request.turns]
    return body | present(instructions=request.body.get("system"), input=items)


def input_items(body: Json) -> list[tuple[Json, str]]:
    """Return each input item with its place. A bare string is one message from the user."""
    given = body.get("input")
    if isinstance(given, str):
        return [({"role": "user", "content": given}, "input")]
    if isinstance(given, list) or body.get("prompt") or body.get("previous_response_id"):
        return list(objects(body, "input"))
    raise DataError('A Responses request needs "input", a string or a list.')


def item_type(item: Json, place: str) -> str:
    """A message and a reference to a stored item may both leave out their type."""
    if kind := optional(item, "type", str, place):
        return kind
    return "item_reference" if "id" in item and "role" not in item else "message"


def _view(body: Json) -> Json:
    view = {name: value for name, value in body.items() if name not in ("input", "instructions")}
    reasoning = optional(body, "reasoning", dict) or {}
    return view | {
        "messages": _turns(body),
        "system": optional(body, "instructions", str),
        "reasoning_effort": optional(reasoning, "effort", str, "reasoning"),
    }


def _turns(body: Json) -> list[Json]:
    if not isinstance(items := body.get("input"), list):
        return [_turn(item, place) for item, place in input_items(body)]
    turns = []
    for index, item in enumerate(items):
        if not isinstance(item, dict):
            raise DataError(f"input[{index}] must be an object.")
        # Most of an agent's hundreds of items are of these two kinds, so they skip the checked reads.
        kind = item.get("type")
        if kind == "function_call" and isinstance(item.get("arguments"), str):
            turns.append({"role": "assistant", "tool_calls": [{"function": item}], _SOURCE: item})
        elif kind in _TOOL_RESULTS and isinstance(output := item.get("output"), str):
            turns.append({"role": "tool", "content": output, _SOURCE: item})
        else:
            turns.append(_turn(item, f"input[{index}]"))
    return turns


def _turn(item: Json, place: str) -> Json:
    kind = item_type(item, place)
    if kind == "message":
        role = required(item, "role", str, place)
        return {"role": role, "content": _content(item, "content", place), _SOURCE: item}
    if kind in _TOOL_RESULTS:
        return {"role": "tool", "content": _content(item, "output", place), _SOURCE: item}
    arguments: Any
    if kind in _TOOL_INPUTS:
        arguments = required(item, _TOOL_INPUTS[kind], str, place)
    elif not (arguments := {name: item[name] for name in _PAYLOAD_FIELDS if name in item}):
        return {"role": "assistant", _SOURCE: item}
    name = item.get("name", kind)
    if kind == "custom_tool_call":
        call = {"custom": {"name": name, "input": arguments}}
    else:
        call = {"function": {"name": name, "arguments": arguments}}
    return {"role": "assistant", "tool_calls": [call], _SOURCE: item}


def _content(item: Json, key: str, place: str) -> str | list[Json]:
    if isinstance(content := item.get(key), str):
        return content
    if not isinstance(content, list):
        raise DataError(f"{place}.{key} must be a string or a list of parts.")
    viewed = []
    for part, here in objects(item, key, place):
        kind = required(part, "type", str, here)
        if kind in _TEXT_PARTS:
            viewed.append(
                {"type": "text", "text": required(part, "text", str, here), _SOURCE: part}
            )
        else:
            viewed.append({"type": _ATTACHMENTS.get(kind, kind), _SOURCE: part})
    return viewed


def _item(turn: Json) -> Json:
    item: Json = turn.get(_SOURCE) or {"role": turn["role"]}  # A guardrail may add a turn.
    kind = item_type(item, "")
    if kind == "message" or kind in _TOOL_RESULTS:
        content = turn["content"]
        if isinstance(content, list):
            content = [_part(part) for part in content]
        return item | {"content" if kind == "message" else "output": content}
    if "tool_calls" not in turn:
        return item
    [call] = turn["tool_calls"]
    arguments = call["custom"]["input"] if "custom" in call else call["function"]["arguments"]
    return item | ({_TOOL_INPUTS[kind]: arguments} if kind in _TOOL_INPUTS else arguments)


def _part(viewed: Json) -> Json:
    part: Json = viewed.get(_SOURCE) or {"type": "input_text"}
    return part | {"text": viewed["text"]} if viewed["type"] == "text" else part
