"""The tools of a Responses request as plain functions, which every provider takes.

A tool in a namespace gets one flat name. A custom tool, whose input is free text, becomes a
function with one string argument. A tool search that the client runs becomes a function too.
"""

from collections.abc import Iterator
from typing import NamedTuple

from routelab.core.errors import DataError
from routelab.core.hashing import text_hash
from routelab.providers.translate.fields import Json, objects, of_type, optional, present, required
from routelab.providers.translate.tool_calls import new_id, parse_arguments
from routelab.providers.wire import as_text, dig, dumps

TOOL_SEARCH = "tool_search"
TOOL_LISTS = ("additional_tools", "tool_search_output")
"""The input items that add tools to a request."""
_OFFERED_UNASKED = ("web_search", "image_generation")
"""Built-in tools that Codex offers on every request. To refuse them would be to refuse Codex."""
_LONGEST_NAME = 64
_TEXT_INPUT = {
    "type": "object",
    "properties": {"input": {"type": "string", "description": "The tool's whole input, as text."}},
    "required": ["input"],
    "additionalProperties": False,
}


class Tool(NamedTuple):
    kind: str
    name: str
    namespace: str | None = None
    definition: Json | None = None
    place: str = ""

    @property
    def flat_name(self) -> str:
        name = f"{self.namespace}__{self.name}" if self.namespace else self.name
        if len(name) <= _LONGEST_NAME:
            return name
        return f"{text_hash(name).hex()[:8]}_{name[9 - _LONGEST_NAME :]}"


def needs_responses(place: str, what: str) -> DataError:
    return DataError(f"{place}: {what} needs a provider that speaks the Responses API.")


def tools_of(body: Json) -> Iterator[Tool]:
    """Yield the request's tools, and those that its input items have added since."""
    holders = [(body, "")]
    if isinstance(body.get("input"), list):
        holders += (found for found in objects(body, "input") if found[0].get("type") in TOOL_LISTS)
    for holder, place in holders:
        yield from listed_tools(holder, place)


def listed_tools(holder: Json, place: str, namespace: str | None = None) -> Iterator[Tool]:
    for tool, here in objects(holder, "tools", place):
        kind = required(tool, "type", str, here)
        if kind == "namespace":
            yield from listed_tools(tool, here, required(tool, "name", str, here))
        else:
            name = required(tool, "name", str, here) if kind in ("function", "custom") else kind
            yield Tool(kind, name, namespace, tool, here)


def chat_tools(body: Json) -> tuple[list[Json], list[str]]:
    """Return the tools in the chat format, and a note for each that is left out."""
    tools: dict[str, Json] = {}
    notes = []
    for tool in tools_of(body):
        if tool.kind.startswith(_OFFERED_UNASKED):
            notes.append(f"the built-in tool {tool.kind[:_LONGEST_NAME]} dropped")
        else:
            tools[tool.flat_name] = {"type": "function", "function": _function(tool)}
    return list(tools.values()), notes


def _function(tool: Tool) -> Json:
    given, place = tool.definition or {}, tool.place
    description = optional(given, "description", str, place)
    if tool.kind == "custom":
        grammar = as_text(dig(given, "format", "definition"))
        lines = [description, 'Give the text as the string "input".']
        lines.append(grammar and f"It must follow this grammar:\n{grammar}")
        description, parameters = "\n\n".join(filter(None, lines)), _TEXT_INPUT
    elif tool.kind == "function" or (tool.kind, given.get("execution")) == (TOOL_SEARCH, "client"):
        no_arguments: Json = {"type": "object", "properties": {}}
        parameters = optional(given, "parameters", dict, place) or no_arguments
    else:
        raise needs_responses(place, f"a built-in tool of {of_type(tool.kind)}")
    strict = optional(given, "strict", bool, place) or None
    return present(
        name=tool.flat_name, description=description, parameters=parameters, strict=strict
    )


def flat_name(holder: Json, place: str) -> str:
    """Return the flat name of the tool that a call or a tool choice names."""
    name, namespace = (
        required(holder, "name", str, place),
        optional(holder, "namespace", str, place),
    )
    return Tool("function", name, namespace).flat_name


def chat_call(item: Json, place: str) -> Json:
    """Turn an item that calls a tool into a chat tool call."""
    if item["type"] == "tool_search_call":
        name, arguments = TOOL_SEARCH, dumps(item.get("arguments") or {}, place).decode()
    elif item["type"] == "custom_tool_call":
        text = required(item, "input", str, place)
        name, arguments = flat_name(item, place), dumps({"input": text}, place).decode()
    else:
        name, arguments = flat_name(item, place), required(item, "arguments", str, place) or "{}"
    function = {"name": name, "arguments": arguments}
    return {"id": required(item, "call_id", str, place), "type": "function", "function": function}


def call_item(tool: Tool, call_id: str, arguments: str) -> Json:
    """Turn a model's call of a flat function back into a call of the client's tool."""
    item = {"call_id": call_id, "status": "completed"}
    named = item | present(name=tool.name, namespace=tool.namespace)
    if tool.kind == "custom":
        # Some models write the text itself in place of the JSON that was asked for.
        text = as_text(dig(parse_arguments(arguments), "input"))
        given = arguments if text is None else text
        return named | {"type": "custom_tool_call", "id": new_id("ctc_"), "input": given}
    if tool.kind == TOOL_SEARCH:
        search = {"execution": "client", "arguments": parse_arguments(arguments) or {}}
        return item | {"type": "tool_search_call", "id": new_id("tsc_"), **search}
    return named | {"type": "function_call", "id": new_id("fc_"), "arguments": arguments or "{}"}
