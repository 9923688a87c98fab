"""One tool call in each format, as both requests and replies hold them."""

from uuid import uuid4

from routelab.core.errors import DataError
from routelab.providers.translate.fields import (
    Json,
    loads,
    of_type,
    optional,
    required,
    untranslatable,
)
from routelab.providers.wire import dumps


def new_id(prefix: str) -> str:
    return prefix + uuid4().hex[:24]


def function_of(holder: Json, place: str) -> Json:
    """The function of an OpenAI tool, tool choice or tool call."""
    kind = optional(holder, "type", str, place) or "function"
    if kind != "function":
        raise untranslatable(place, of_type(kind), "anthropic")
    return required(holder, "function", dict, place)


def arguments_text(function: Json, place: str) -> str:
    # Some compatible servers send the object itself.
    if isinstance(arguments := function.get("arguments"), dict):
        return dumps(arguments, f"{place}.arguments").decode()
    return optional(function, "arguments", str, place) or ""


def parse_arguments(text: str) -> Json | None:
    """The arguments as an object, or None if they are not one."""
    arguments = loads(text) if text and not text.isspace() else {}
    return arguments if isinstance(arguments, dict) else None


def as_tool_use(call: Json, call_id: str, place: str) -> Json:
    function, here = function_of(call, place), f"{place}.function"
    name = required(function, "name", str, here)
    arguments = parse_arguments(arguments_text(function, here))
    if arguments is None:
        raise DataError(f"{here}.arguments must hold a JSON object.")
    return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}


def as_tool_call(block: Json, place: str) -> Json:
    arguments = dumps(required(block, "input", dict, place), f"{place}.input").decode()
    return {
        "id": required(block, "id", str, place),
        "type": "function",
        "function": {"name": required(block, "name", str, place), "arguments": arguments},
    }
