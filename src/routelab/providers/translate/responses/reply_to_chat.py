"""A provider's Responses reply, whole or in events, as a chat client reads it."""

from routelab.core.errors import DataError
from routelab.providers.translate import endings
from routelab.providers.translate.fields import Json, objects, parts, required
from routelab.providers.translate.replies import openai_head
from routelab.providers.translate.sse import DONE, KEEP_ALIVE, openai_delta, openai_event
from routelab.providers.wire import as_token_count, dig, error_text

ENDING_EVENTS = ("response.completed", "response.incomplete")
_CALLS = {"function_call": ("function", "arguments"), "custom_tool_call": ("custom", "input")}
_TEXT_DELTAS = {"response.output_text.delta": "content", "response.refusal.delta": "refusal"}
_CALL_DELTAS = ("response.function_call_arguments.delta", "response.custom_tool_call_input.delta")


def chat_reply(response: Json) -> Json:
    """Raises DataError if the response failed, or is malformed."""
    if not isinstance(dig(response, "output"), list) or response.get("status") == "failed":
        raise DataError(error_text(response) or "It has no output.")
    texts, refusals, calls = [], [], []
    for item, place in objects(response, "output"):
        kind = required(item, "type", str, place)
        if kind in _CALLS:
            calls.append(_chat_call(item, place))
        elif kind == "message":
            for part_type, part, here in parts(item, "content", place):
                if part_type == "refusal":
                    refusals.append(required(part, "refusal", str, here))
                elif part_type == "output_text":
                    texts.append(required(part, "text", str, here))
    content = "".join(texts) or (None if calls or refusals else "")
    message: Json = {"role": "assistant", "content": content, "refusal": "".join(refusals) or None}
    if calls:
        message["tool_calls"] = calls
    reason = _finish_reason(response, bool(calls))
    choice = {"index": 0, "message": message, "finish_reason": reason, "logprobs": None}
    usage = _usage(response["usage"]) if response.get("usage") else None
    return openai_head(response, "chat.completion") | {"choices": [choice], "usage": usage}


class ChunkWriter:
    def __init__(self, wants_usage: bool) -> None:
        self._wants_usage = wants_usage
        self._head: Json = {}
        self._ending: Json = {}
        self._calls: dict[int, tuple[int, str]] = {}
        """By place in the output, each call's number among the calls, and its type."""
        self._streamed: set[int] = set()

    def write(self, event: Json) -> bytes:
        kind = required(event, "type", str)
        if kind == "response.created" and not self._head:
            self._head = openai_head(required(event, "response", dict), "chat.completion.chunk")
            return self._delta({"role": "assistant", "content": ""})
        if kind in _TEXT_DELTAS:
            return self._delta({_TEXT_DELTAS[kind]: required(event, "delta", str)})
        if kind in _CALL_DELTAS:
            index = required(event, "output_index", int)
            return self._arguments(index, required(event, "delta", str))
        if kind in ("response.output_item.added", "response.output_item.done"):
            item = required(event, "item", dict)
            if required(item, "type", str, "item") in _CALLS:
                return self._call(required(event, "output_index", int), item, kind.endswith("done"))
        if kind in ENDING_EVENTS:
            self._ending = required(event, "response", dict)
            return b""
        return KEEP_ALIVE  # It keeps the client's connection alive while the model thinks.

    def close(self, usage: Json) -> bytes:
        events = self._delta({}, _finish_reason(self._ending, bool(self._calls)))
        if self._wants_usage and usage:
            events += openai_event(self._head | {"choices": [], "usage": _usage(usage)})
        return events + DONE

    def _call(self, index: int, item: Json, is_done: bool) -> bytes:
        field, events = _CALLS[item["type"]][1], b""
        if index not in self._calls:
            call = _chat_call(item | {field: ""}, "item") | {"index": len(self._calls)}
            self._calls[index] = len(self._calls), item["type"]
            events = self._delta({"tool_calls": [call]})
        if is_done and index not in self._streamed:  # Some servers send no deltas.
            events += self._arguments(index, required(item, field, str, "item"))
        return events

    def _arguments(self, index: int, text: str) -> bytes:
        if not text or index not in self._calls:
            return b""
        self._streamed.add(index)
        number, item_type = self._calls[index]
        kind, field = _CALLS[item_type]
        return self._delta({"tool_calls": [{"index": number, kind: {field: text}}]})

    def _delta(self, delta: Json, finish_reason: str | None = None) -> bytes:
        if not self._head:
            raise DataError("It did not begin with response.created.")
        return openai_delta(self._head, delta, finish_reason)


def _chat_call(item: Json, place: str) -> Json:
    kind, field = _CALLS[item["type"]]
    called = {"name": required(item, "name", str, place), field: required(item, field, str, place)}
    return {"id": required(item, "call_id", str, place), "type": kind, kind: called}


def _finish_reason(response: Json, has_calls: bool) -> str:
    if response.get("status") != "incomplete":
        return "tool_calls" if has_calls else "stop"
    filtered = dig(response, "incomplete_details", "reason") == "content_filter"
    return "content_filter" if filtered else "length"


def _usage(reported: Json) -> Json:
    counts = endings.openai_usage({"usage": reported})
    if thought := as_token_count(dig(reported, "output_tokens_details", "reasoning_tokens")):
        counts["completion_tokens_details"] = {"reasoning_tokens": thought}
    return counts
