"""A chat reply, whole or in chunks, as a Responses client reads it."""

from dataclasses import dataclass, field

from routelab.core.errors import DataError
from routelab.providers.translate import endings
from routelab.providers.translate.fields import Json, objects, optional
from routelab.providers.translate.replies import message_text
from routelab.providers.translate.responses.events import Events, new_response
from routelab.providers.translate.responses.reasoning import reasoning_item
from routelab.providers.translate.responses.toolbox import Tool, call_item, tools_of
from routelab.providers.translate.sse import MAX_EVENT_BYTES
from routelab.providers.translate.tool_calls import arguments_text, new_id
from routelab.providers.wire import as_text, as_token_count, dig

_DELTA = "choices[0].delta"
_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}


@dataclass(slots=True, eq=False)
class _Item:
    """An output item whose text is still arriving."""

    kind: str
    """One of reasoning, output_text, refusal and call."""
    pieces: list[str] = field(default_factory=list)
    name: str = ""
    call_id: str = ""
    wanted_back: bool = False
    index: int | None = None
    """Its place in the output, once it has been announced."""


class ResponsesWriter:
    """Text and function arguments are relayed as they come. No call is closed, which is what makes
    a client run it, until the reply is known to be whole."""

    def __init__(self, request: Json) -> None:
        self.response = new_response(request, "")
        self._tools = {tool.flat_name: tool for tool in tools_of(request)}
        self._events = Events()
        self._started = False
        self._finish_reason: str | None = None
        self._text: _Item | None = None
        self._calls: list[_Item] = []
        self._call_at: dict[int | None, _Item] = {}
        self._size = 0

    def write(self, chunk: Json) -> bytes:
        events = []
        for choice, place in objects(chunk, "choices"):
            if not self._started:
                self._started, self.response["model"] = True, as_text(chunk.get("model")) or ""
                events.append(self._events.begin(self.response))
            delta = optional(choice, "delta", dict, place) or {}
            thought = as_text(delta.get("reasoning_content")) or as_text(delta.get("reasoning"))
            events += (
                self._add_text("reasoning", thought, "reasoning_content" in delta),
                self._add_text("output_text", message_text(delta, _DELTA)),
                self._add_text("refusal", optional(delta, "refusal", str, _DELTA)),
            )
            events += (self._add_call(*found) for found in objects(delta, "tool_calls", _DELTA))
            if reason := optional(choice, "finish_reason", str, place):
                self._finish_reason = reason
        return b"".join(events)

    def close(self, usage: Json) -> bytes:
        if not self._started:
            raise DataError("It held no reply.")
        if self._finish_reason == "error":
            raise DataError('The finish_reason is "error".')
        cut_by = _INCOMPLETE.get(self._finish_reason or "")
        events = [self._close_text()]
        # The last call of a reply that was cut may lack its end, and must not be run.
        calls = self._calls[:-1] if cut_by else self._calls
        events += map(self._close_call, calls)
        self.response |= {
            "status": "incomplete" if cut_by else "completed",
            "incomplete_details": {"reason": cut_by} if cut_by else None,
            "output": [item for item in self.response["output"] if not _is_open(item)],
            "usage": _usage(usage) if usage else None,
        }
        return b"".join(events) + self._events.end(self.response)

    def fail(self, error: Json) -> bytes:
        return self._events.fail(self.response | {"output": []}, error)

    def _add_text(self, kind: str, text: str | None, wanted_back: bool = False) -> bytes:
        if not text:
            return b""
        events = b""
        if self._text is None or self._text.kind != kind:
            events = self._close_text()
            self._text = _Item(kind, wanted_back=wanted_back)
            events += self._announce(self._text, _text_item(self._text, ""))
        return events + self._extend(self._text, text)

    def _close_text(self) -> bytes:
        text, self._text = self._text, None
        return b"" if text is None else self._finish(text, _text_item(text, "".join(text.pieces)))

    def _add_call(self, given: Json, place: str) -> bytes:
        function, here = optional(given, "function", dict, place) or {}, f"{place}.function"
        position, call_id = optional(given, "index", int, place), optional(given, "id", str, place)
        name = optional(function, "name", str, here) or ""
        call = self._call_at.get(position)
        # Some compatible servers give all calls one index, or none, and only the id tells them apart.
        if call is None or (name and call_id and call_id != call.call_id):
            call = self._call_at[position] = _Item("call", call_id=call_id or new_id("call_"))
            self._calls.append(call)
        if name != call.name:
            call.name += name
        events, text = self._close_text(), arguments_text(function, here)
        if text and not call.pieces and self._can_stream(call):
            events += self._announce(call, call_item(self._tool(call), call.call_id, ""))
        return events + self._extend(call, text) if text else events

    def _can_stream(self, call: _Item) -> bool:
        """A function's call is announced once its name is whole, unless an earlier call waits."""
        earlier = self._calls[: self._calls.index(call)]
        is_next = all(other.index is not None for other in earlier)
        return is_next and bool(call.name) and self._tool(call).kind == "function"

    def _close_call(self, call: _Item) -> bytes:
        if not call.name:
            raise DataError("A tool call has no name.")
        item = call_item(self._tool(call), call.call_id, "".join(call.pieces))
        return self._add_whole(item) if call.index is None else self._finish(call, item)

    def _tool(self, call: _Item) -> Tool:
        return self._tools.get(call.name) or Tool("function", call.name)

    def _announce(self, item: _Item, shown: Json) -> bytes:
        item.index = len(self.response["output"])
        self.response["output"].append(shown | {"status": "in_progress"})
        return self._events.open(item.index, shown)

    def _extend(self, item: _Item, text: str) -> bytes:
        item.pieces.append(text)
        self._size += len(text)
        if self._size > MAX_EVENT_BYTES:  # The last event repeats the whole reply.
            raise DataError(f"It exceeds {MAX_EVENT_BYTES // 2**20} MiB.")
        if item.index is None:
            return b""
        return self._events.delta(item.index, self.response["output"][item.index], text)

    def _finish(self, item: _Item, whole: Json) -> bytes:
        assert item.index is not None
        output = self.response["output"]
        output[item.index] = whole | {"id": output[item.index]["id"]}
        return self._events.close(item.index, output[item.index])

    def _add_whole(self, item: Json) -> bytes:
        self.response["output"].append(item)
        return self._events.whole(len(self.response["output"]) - 1, item)


def response_of(reply: Json, message: Json, request: Json) -> Json:
    """Translate a whole chat reply, as a stream of one chunk. Raises DataError."""
    calls = objects(message, "tool_calls", "choices[0].message")
    numbered = [call | {"index": index} for index, (call, _) in enumerate(calls)]
    choice = reply["choices"][0] | {"delta": message | {"tool_calls": numbered}}
    writer = ResponsesWriter(request)
    writer.write(reply | {"choices": [choice]})
    writer.close(optional(reply, "usage", dict) or {})
    return writer.response


def _is_open(item: Json) -> bool:
    return item.get("status") == "in_progress"


def _text_item(item: _Item, text: str) -> Json:
    if item.kind == "reasoning":
        return reasoning_item(text, item.wanted_back)
    part: Json = {"type": "refusal", "refusal": text}
    if item.kind == "output_text":
        part = {"type": "output_text", "text": text, "annotations": []}
    message = {"type": "message", "id": new_id("msg_"), "role": "assistant", "status": "completed"}
    return message | {"content": [part]}


def _usage(reported: Json) -> Json:
    counts = endings.openai_usage({"usage": reported})
    thought = dig(reported, "completion_tokens_details", "reasoning_tokens")
    return {
        "input_tokens": counts["prompt_tokens"],
        "input_tokens_details": counts["prompt_tokens_details"],
        "output_tokens": counts["completion_tokens"],
        "output_tokens_details": {"reasoning_tokens": as_token_count(thought) or 0},
        "total_tokens": counts["total_tokens"],
    }
