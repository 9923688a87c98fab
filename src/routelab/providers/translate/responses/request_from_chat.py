"""A chat request as a Responses one, for a model that needs that API."""

from routelab.core.errors import DataError
from routelab.providers.translate.fields import (
    Json,
    objects,
    of_type,
    optional,
    parts,
    present,
    required,
    token_limit,
)
from routelab.providers.translate.tool_calls import arguments_text

_REFUSED = ("audio", "function_call", "functions", "logit_bias", "logprobs", "web_search_options")
_DROPPED = ("frequency_penalty", "prediction", "presence_penalty", "seed", "stop")
_CHAT_ONLY = {
    *_REFUSED,
    *_DROPPED,
    *("max_completion_tokens", "max_tokens", "messages", "modalities", "n"),
    *("reasoning_effort", "response_format", "stream_options", "verbosity"),
}
_FEWEST_OUTPUT_TOKENS = 16


def responses_request(body: Json) -> tuple[Json, list[str]]:
    """Return the Responses request, and notes on what it leaves out. Raises DataError."""
    request = responses_fields(body)
    # Chat stores nothing unless it is asked to, and Responses does.
    request |= {"input": _input(body), "store": bool(body.get("store"))}
    return request, [f"{name} dropped" for name in _DROPPED if body.get(name)]


def responses_fields(body: Json) -> Json:
    """Translate all but the messages. A field that chat does not know passes as it is."""
    for key in _REFUSED:
        if body.get(key):
            raise _untranslatable(key, "this field")
    if optional(body, "n", int) not in (None, 1):
        raise _untranslatable("n", "any number of choices but one")
    limit = token_limit(body, "max_completion_tokens") or token_limit(body, "max_tokens")
    wanted = optional(body, "response_format", dict)
    text = present(format=wanted and _flat(wanted), verbosity=body.get("verbosity"))
    return {name: value for name, value in body.items() if name not in _CHAT_ONLY} | present(
        max_output_tokens=limit and max(limit, _FEWEST_OUTPUT_TOKENS),
        reasoning=present(effort=body.get("reasoning_effort")) or None,
        text=text or None,
        tools=[_tool(tool) for tool, _ in objects(body, "tools")] or None,
        tool_choice=_tool_choice(body),
    )


def _untranslatable(place: str, what: str) -> DataError:
    return DataError(f"{place}: {what} cannot be translated to the Responses API.")


def _flat(holder: Json) -> Json:
    """Chat nests an object's fields under its type, and Responses puts them beside it."""
    kind = str(holder.get("type", "function"))
    return {"type": kind} | (optional(holder, kind, dict) or {})


def _tool(tool: Json) -> Json:
    flat = _flat(tool)
    if flat["type"] == "function":  # Responses would make the schema strict by default.
        return {"parameters": None} | flat | {"strict": bool(flat.get("strict"))}
    wanted = optional(flat, "format", dict, "tools")
    return flat | {"format": _flat(wanted)} if wanted else flat


def _tool_choice(body: Json) -> object:
    if not isinstance(choice := body.get("tool_choice"), dict):
        return choice
    flat = _flat(choice)
    if flat["type"] == "allowed_tools":
        flat["tools"] = [_flat(tool) for tool, _ in objects(flat, "tools", "tool_choice")]
    return flat


def _input(body: Json) -> list[Json]:
    items = [item for found in objects(body, "messages") for item in _items(*found)]
    custom = {item["call_id"] for item in items if item["type"] == "custom_tool_call"}
    for item in items:
        if item["type"] == "function_call_output" and item["call_id"] in custom:
            item["type"] = "custom_tool_call_output"
    return items


def _items(message: Json, place: str) -> list[Json]:
    role = required(message, "role", str, place)
    content = [_part(*found) for found in parts(message, "content", place)]
    text = "".join(part["text"] for part in content if "text" in part)
    if role == "tool":
        only_text = all("text" in part for part in content)
        result = {"call_id": required(message, "tool_call_id", str, place)}
        return [result | {"type": "function_call_output", "output": text if only_text else content}]
    if role != "assistant":
        return [{"type": "message", "role": role, "content": content}]
    items: list[Json] = [{"type": "message", "role": role, "content": text}] if text else []
    for call, here in objects(message, "tool_calls", place):
        item = _flat(call) | {"call_id": required(call, "id", str, here)}
        if item["type"] == "custom":
            items.append(item | {"type": "custom_tool_call"})
        else:
            items.append(item | {"type": "function_call", "arguments": arguments_text(item, here)})
    return items


def _part(kind: str, part: Json, place: str) -> Json:
    if kind in ("text", "refusal"):
        return {"type": "input_text", "text": required(part, kind, str, place)}
    if kind == "file":
        return required(part, "file", dict, place) | {"type": "input_file"}
    if kind != "image_url":
        raise _untranslatable(place, of_type(kind))
    given = part.get(kind)  # Some compatible clients send the URL bare.
    image = {"url": given} if isinstance(given, str) else required(part, kind, dict, place)
    url = required(image, "url", str, f"{place}.image_url")
    return {"type": "input_image", "image_url": url, "detail": image.get("detail") or "auto"}
