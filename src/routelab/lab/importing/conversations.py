"""Reads a conversation in any common shape as a `Request`, which then chooses its text."""

from collections.abc import Mapping
from typing import Any

from routelab.core.request import Request
from routelab.lab.importing.cells import unpack
from routelab.lab.importing.paths import find
from routelab.providers.translate.responses.view import is_responses_body, read_request

BODY_FIELDS = frozenset(
    {"messages", "model", "system", "instructions", "tools", "reasoning", "reasoning_effort"}
    | {"output_config", "system_instruction"}
)
"""What is read from a row that is itself a request body."""
_RESPONSES_FIELDS = frozenset(
    {"instructions", "max_output_tokens", "previous_response_id", "reasoning", "store", "stream"}
)
_TURN_LISTS = ("messages", "conversations", "conversation", "contents", "input", "kwargs.messages")
# In order: OpenAI and Anthropic, ShareGPT, chat apps, and LangChain's two ways of saving.
_SPEAKER = ("role", "from", "speaker", "author.role", "author", "sender", "kwargs.type", "type")
_CONTENT = ("content.parts", "content", "parts", "value", "text", "data.content", "kwargs.content")
_ROLES = {
    **dict.fromkeys(("user", "human", "prompter"), "user"),
    **dict.fromkeys(("assistant", "gpt", "ai", "model", "bot", "chatbot"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("tool", "function", "observation"), "tool"),
}
_PART_TYPES = {"input_text": "text", "output_text": "text", "input_image": "image"}


def request_in(cell: Any) -> Request | None:
    """Read a list of turns, one turn, its parts or a request body. Return None for anything else."""
    value = unpack(cell)
    if isinstance(value, dict) and _role(value):
        value = [value]
    if isinstance(value, list) and value and all(map(_is_part, value)):
        value = [{"role": "user", "content": value}]
    if isinstance(value, list) and value and all(map(_is_pair, value)):
        value = [{"role": role, "content": content} for role, content in value]
    if isinstance(value, list):
        return Request({"messages": [_turn(turn) for turn in value]}) if _is_turns(value) else None
    return body_request(value, is_row=False) if isinstance(value, dict) else None


def body_request(body: Mapping[str, Any], is_row: bool = True) -> Request | None:
    """Read a request body, which may be a whole row with other columns beside its fields."""
    if isinstance(turns := body.get("messages"), list) and all(map(_is_native, turns)):
        return Request(body)
    # Many tables have a column named `input`, so that alone makes no request to the Responses API.
    is_bare = not is_row or len(body) == 2 or not _RESPONSES_FIELDS.isdisjoint(body)
    is_request = is_responses_body(body) and "model" in body and is_bare
    if is_request and unpack(body["input"]) is body["input"]:
        return read_request(body, {})
    for key in _TURN_LISTS:
        turns = unpack(find(body, key))
        if isinstance(turns, list) and _is_turns(turns):
            system = find(body, "system", "instructions", "systemInstruction.parts")
            system = system or find(body, "system_instruction.parts")
            return Request({**body, "system": content_of(system), "messages": [*map(_turn, turns)]})
    return None


def content_of(content: Any) -> Any:
    """Write the parts of a message as OpenAI and Anthropic do."""
    return [_part(part) for part in content] if isinstance(content, list) else content


def _is_native(turn: Any) -> bool:
    """Whether `Request` takes the turn as it is, or else is the one to say what is wrong."""
    if not isinstance(turn, dict):
        return True
    content = turn.get("content")
    has_odd_parts = isinstance(content, list) and content_of(content) != content
    is_named = turn.get("role") in ("user", "assistant", "system", "developer", "tool", "function")
    return is_named and "parts" not in turn and not has_odd_parts


def _is_part(entry: Any) -> bool:
    kinds = ("text", "image_url", "image", *_PART_TYPES)
    return isinstance(entry, dict) and entry.get("type") in kinds and "role" not in entry


def _is_pair(entry: Any) -> bool:
    return isinstance(entry, list | tuple) and len(entry) == 2 and str(entry[0]) in _ROLES


def _is_turns(turns: list[Any]) -> bool:
    return all(isinstance(turn, dict) for turn in turns) and any(map(_role, turns))


def _role(turn: dict[str, Any]) -> str | None:
    speaker = find(turn, *_SPEAKER)
    if speaker is None and "parts" in turn:  # Gemini lets a single turn leave out its role.
        return "user"
    if not isinstance(speaker, str) or find(turn, *_CONTENT, "message") is None:
        return None
    return _ROLES.get(speaker.lower())


def _turn(turn: dict[str, Any]) -> dict[str, Any]:
    # A prompt may itself be JSON, and no path must lead into it.
    content = turn.get("content")
    if not isinstance(content, str):
        content = find(turn, *_CONTENT, "message")
    return {"role": _role(turn) or "tool", "content": content_of(content)}


def _part(part: Any) -> Any:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if not isinstance(part, dict):
        return part
    kind = str(part.get("type") or ("text" if part.get("text") is not None else "other"))
    kind = _PART_TYPES.get(kind, kind)
    if kind == "text" and part.get("text") is None:  # As OpenTelemetry writes it.
        return {"type": kind, "text": part.get("content")}
    return part | {"type": kind}
