"""A Responses request as a chat one."""

from routelab.core.errors import DataError
from routelab.providers.translate.fields import (
    Json,
    number,
    of_type,
    one_of,
    optional,
    parts,
    present,
    required,
    text_part,
    token_limit,
)
from routelab.providers.translate.responses import reasoning, toolbox
from routelab.providers.translate.responses.toolbox import needs_responses
from routelab.providers.translate.responses.view import input_items, item_type

_KEPT_BY_PROVIDER = {
    "previous_response_id": "an earlier response",
    "conversation": "a stored conversation",
    "prompt": "a stored prompt",
}
SEND_IT_ALL = 'The gateway keeps none: send the whole conversation in "input".'
_ROLES = {"developer": "system"} | {role: role for role in ("system", "user", "assistant")}
_TOOL_MODES = {mode: mode for mode in ("auto", "required", "none")}
_CALLS = ("function_call", "custom_tool_call", "tool_search_call")
_RESULTS = ("function_call_output", "custom_tool_call_output", "tool_search_output")
_PASSED_OVER = ("additional_tools", "web_search_call")
"""The first is among the request's tools, and what the second found is in the reply after it."""
_SEE_BELOW = "The result's attachments are in the next user message."


def chat_request(body: Json) -> tuple[Json, list[str]]:
    """Return the chat request, and notes on what it leaves out. Raises DataError."""
    refuse_background(body)
    for key, what in _KEPT_BY_PROVIDER.items():
        if body.get(key):
            raise _not_kept(key, what)
    for key in ("moderation", "top_logprobs"):
        if body.get(key):
            raise needs_responses(key, "this field")
    tools, notes = toolbox.chat_tools(body)
    request = present(
        messages=_messages(body),
        stream=optional(body, "stream", bool),
        max_tokens=token_limit(body, "max_output_tokens"),
        temperature=number(body, "temperature", 2),
        top_p=number(body, "top_p", 1),
        user=optional(body, "safety_identifier", str) or optional(body, "user", str),
        reasoning_effort=(optional(body, "reasoning", dict) or {}).get("effort"),
        response_format=_response_format(optional(body, "text", dict) or {}),
        **_tool_fields(body, tools),
    )
    return request, notes


def refuse_background(body: Json) -> None:
    if body.get("background"):
        raise DataError("background: the gateway cannot fetch a response later. Stream it instead.")


def _not_kept(place: str, what: str) -> DataError:
    return DataError(f"{place}: this provider does not hold {what}. {SEND_IT_ALL}")


def _response_format(text: Json) -> Json | None:
    wanted = optional(text, "format", dict, "text")
    if wanted is None or (kind := required(wanted, "type", str, "text.format")) == "text":
        return None
    if kind != "json_schema":
        return {"type": kind}
    return {"type": kind, kind: {name: value for name, value in wanted.items() if name != "type"}}


def _tool_fields(body: Json, tools: list[Json]) -> Json:
    wanted = body.get("tool_choice")
    choice: str | Json | None
    if not isinstance(wanted, dict):
        choice = None if wanted is None else one_of(body, "tool_choice", _TOOL_MODES)
    elif (kind := required(wanted, "type", str, "tool_choice")) == "allowed_tools":
        names = {tool.flat_name for tool in toolbox.listed_tools(wanted, "tool_choice")}
        tools = [tool for tool in tools if tool["function"]["name"] in names]
        choice = one_of(wanted, "mode", _TOOL_MODES, "tool_choice")
    elif kind in ("function", "custom"):
        choice = {
            "type": "function",
            "function": {"name": toolbox.flat_name(wanted, "tool_choice")},
        }
    else:
        raise needs_responses("tool_choice", f"a built-in tool of {of_type(kind)}")
    if not tools:
        if choice not in (None, "auto", "none"):
            raise DataError("tool_choice demands a tool call, but no tool suits this provider.")
        return {}
    # Parallel calls are the default, and some models refuse the field.
    one_at_a_time = optional(body, "parallel_tool_calls", bool) is False
    fields = {"tools": tools, "tool_choice": choice}
    return fields | {"parallel_tool_calls": False} if one_at_a_time else fields


def _messages(body: Json) -> list[Json]:
    conversation = _Conversation()
    conversation.add_message("system", optional(body, "instructions", str) or "")
    for item, place in input_items(body):
        kind = item_type(item, place)
        if kind == "message":
            role = one_of(item, "role", _ROLES, place)
            content = _parts(item, "content", place, media=role == "user")
            conversation.add_message(role, _simplest(content))
        elif kind in _CALLS:
            conversation.reply().setdefault("tool_calls", []).append(toolbox.chat_call(item, place))
        elif kind in _RESULTS:
            conversation.add_result(required(item, "call_id", str, place), _result(item, place))
        elif kind == "reasoning":
            conversation.add_reasoning(reasoning.carried_by(item))
        elif kind == "item_reference":
            raise _not_kept(place, "the item that this refers to")
        elif kind not in _PASSED_OVER:
            raise needs_responses(place, f"an item of {of_type(kind)}")
    return conversation.finished()


class _Conversation:
    """Joins items into messages. In chat, one message holds a reply's text and all its calls,
    and the results of those calls must come straight after it."""

    def __init__(self) -> None:
        self._messages: list[Json] = []
        self._after_results: list[Json] = []
        self._unanswered: set[str] = set()

    def reply(self) -> Json:
        """Return the assistant message that is being built, starting one if need be."""
        if not self._messages or self._messages[-1]["role"] != "assistant":
            self._release()
            self._messages.append({"role": "assistant", "content": None})
        return self._messages[-1]

    def add_message(self, role: str, content: str | list[Json]) -> None:
        if not content and role != "user":
            return
        last = self._messages[-1] if self._messages else {}
        if role == "assistant" or role == last.get("role") == "system":
            # Many servers take only one system message.
            joined = self.reply() if role == "assistant" else last
            joined["content"] = "\n\n".join(filter(None, [joined["content"], str(content)]))
            return
        self._after_results.append({"role": role, "content": content})
        if not (self._unanswered or last.get("tool_calls")):
            self._release()

    def add_result(self, call_id: str, content: list[Json]) -> None:
        if self._messages and (calls := self._messages[-1].get("tool_calls")):
            self._unanswered = {call["id"] for call in calls}
        texts = [part["text"] for part in content if part["type"] == "text"]
        if attachments := [part for part in content if part["type"] != "text"]:
            heading = text_part(f"Attached to the result of tool call {call_id}:")
            self._after_results.append({"role": "user", "content": [heading, *attachments]})
            texts.append(_SEE_BELOW)
        self._messages.append(
            {"role": "tool", "tool_call_id": call_id, "content": "\n".join(texts)}
        )
        self._unanswered.discard(call_id)

    def add_reasoning(self, thought: str) -> None:
        if thought:
            reply = self.reply()
            reply["reasoning_content"] = reply.get("reasoning_content", "") + thought

    def finished(self) -> list[Json]:
        self._release()
        # A reply that was cut while it was still reasoning has nothing to say.
        return [
            message
            for message in self._messages
            if message["content"] is not None or "tool_calls" in message
        ]

    def _release(self) -> None:
        self._messages += self._after_results
        self._after_results, self._unanswered = [], set()


def _result(item: Json, place: str) -> list[Json]:
    if item["type"] != "tool_search_output":
        return _parts(item, "output", place, media=True)
    names = ", ".join(tool.flat_name for tool in toolbox.listed_tools(item, place))
    return [text_part(f"You can now call these tools: {names}" if names else "No tool was found.")]


def _parts(item: Json, key: str, place: str, *, media: bool) -> list[Json]:
    found = []
    for kind, part, here in parts(item, key, place):
        if kind in ("text", "input_text", "output_text", "refusal"):
            found.append(
                text_part(required(part, kind if kind == "refusal" else "text", str, here))
            )
        elif not media or kind not in ("input_image", "input_file"):
            raise needs_responses(here, f"a part of {of_type(kind)}")
        elif kind == "input_file" and not part.get("file_url"):
            file = present(
                **{name: part.get(name) for name in ("file_data", "file_id", "filename")}
            )
            found.append({"type": "file", "file": file})
        elif part.get("file_url") or part.get("file_id"):
            raise needs_responses(here, "an attachment that the provider must fetch")
        else:
            # Chat has no "original" detail.
            detail = {"original": "high"}.get(str(part.get("detail")), part.get("detail"))
            image = present(url=required(part, "image_url", str, here), detail=detail)
            found.append({"type": "image_url", "image_url": image})
    return found


def _simplest(content: list[Json]) -> str | list[Json]:
    """Every server takes a string, and not every one takes a list of parts."""
    if all(part["type"] == "text" for part in content):
        return "\n\n".join(part["text"] for part in content)
    return content
