"""The events of a Responses stream. Each output item is opened, filled by deltas, and closed."""

import itertools
import time
from collections.abc import Iterator

from routelab.providers.translate.fields import Json, objects, required
from routelab.providers.translate.tool_calls import new_id
from routelab.providers.wire import as_text, dumps

ID_PREFIX = "resp_routelab_"
"""Marks a response that no provider has stored."""
_ECHOED = ("instructions", "max_output_tokens", "metadata", "temperature", "top_p")
_CALL_FIELDS = {"function_call": "arguments", "custom_tool_call": "input"}
_PART_LISTS = {"message": "content", "reasoning": "summary"}
_STREAMED_AS = {
    "output_text": ("response.output_text", "text"),
    "refusal": ("response.refusal", "refusal"),
    "summary_text": ("response.reasoning_summary_text", "text"),
    "function_call": ("response.function_call_arguments", "arguments"),
    "custom_tool_call": ("response.custom_tool_call_input", "input"),
}
"""For each type of part or call, the stem of its events' names and the field that they fill."""


def new_response(request: Json, model: str) -> Json:
    return {
        "id": new_id(ID_PREFIX),
        "object": "response",
        "created_at": int(time.time()),
        "status": "in_progress",
        "model": model,
        "output": [],
        "error": None,
        "incomplete_details": None,
        "parallel_tool_calls": request.get("parallel_tool_calls") is not False,
        "tool_choice": request.get("tool_choice") or "auto",
        "tools": request.get("tools") or [],
        "store": False,
        "usage": None,
    } | {name: request.get(name) for name in _ECHOED}


class Events:
    """Writes numbered events. An item's `index` is its place in the response's output."""

    def __init__(self) -> None:
        self._numbers = itertools.count()

    def event(self, kind: str, /, **fields: object) -> bytes:
        data = {"type": kind, "sequence_number": next(self._numbers), **fields}
        return b"event: %b\ndata: %b\n\n" % (kind.encode(), dumps(data))

    def begin(self, response: Json) -> bytes:
        empty: Json = response | {"status": "in_progress", "output": [], "usage": None}
        created = self.event("response.created", response=empty)
        return created + self.event("response.in_progress", response=empty)

    def end(self, response: Json) -> bytes:
        ending = "incomplete" if response.get("status") == "incomplete" else "completed"
        return self.event(f"response.{ending}", response=response)

    def fail(self, response: Json, error: Json) -> bytes:
        """Codex reads the response's error, and OpenAI's SDK raises for the event's own."""
        is_limit = error["type"] == "rate_limit_error"
        code = error["code"] or ("rate_limit_exceeded" if is_limit else "server_error")
        failed = response | {"status": "failed", "error": error | {"code": code}}
        return self.event("response.failed", response=failed, error=failed["error"])

    def open(self, index: int, item: Json) -> bytes:
        """Announce an item and its parts, all still empty."""
        kind = item["type"]
        empty = item | {"status": "in_progress"} if "status" in item else dict(item)
        if kind in _CALL_FIELDS:
            empty[_CALL_FIELDS[kind]] = ""
        elif kind in _PART_LISTS:
            empty[_PART_LISTS[kind]] = []
        events = [self.event("response.output_item.added", output_index=index, item=empty)]
        for part, address in _streamed_parts(index, item):
            if part is not item:
                emptied = part | {_STREAMED_AS[part["type"]][1]: ""}
                events.append(self.event(f"{_part_stem(item)}.added", **address, part=emptied))
        return b"".join(events)

    def delta(self, index: int, item: Json, text: str) -> bytes:
        """Add text to an item that has one part."""
        part, address = next(_streamed_parts(index, item))
        return self._text_event(part, "delta", address | {"delta": text})

    def fill(self, index: int, item: Json) -> bytes:
        """Send all of an item's text at once."""
        return b"".join(
            self._text_event(part, "delta", address | {"delta": _text_of(part)})
            for part, address in _streamed_parts(index, item)
        )

    def close(self, index: int, item: Json) -> bytes:
        events = []
        for part, address in _streamed_parts(index, item):
            whole = {_STREAMED_AS[part["type"]][1]: _text_of(part)}
            events.append(self._text_event(part, "done", address | whole))
            if part is not item:
                events.append(self.event(f"{_part_stem(item)}.done", **address, part=part))
        events.append(self.event("response.output_item.done", output_index=index, item=item))
        return b"".join(events)

    def whole(self, index: int, item: Json) -> bytes:
        return self.open(index, item) + self.fill(index, item) + self.close(index, item)

    def _text_event(self, part: Json, step: str, fields: Json) -> bytes:
        if part["type"] == "output_text":
            fields = fields | {"logprobs": []}
        return self.event(f"{_STREAMED_AS[part['type']][0]}.{step}", **fields)


def response_as_stream(response: Json) -> bytes:
    """Return the stream that would have delivered a whole response. Raises DataError."""
    events = Events()
    written = [events.begin(response)]
    for index, (item, place) in enumerate(objects(response, "output")):
        required(item, "type", str, place)
        written.append(events.whole(index, item))
    return b"".join([*written, events.end(response)])


def _streamed_parts(index: int, item: Json) -> Iterator[tuple[Json, Json]]:
    """Yield each part whose text comes in deltas, with the fields by which events address it."""
    address = {"item_id": item.get("id"), "output_index": index}
    if item["type"] in _CALL_FIELDS:
        yield item, address
    elif key := _PART_LISTS.get(item["type"]):
        for number, (part, _) in enumerate(objects(item, key)):
            if as_text(part.get("type")) in _STREAMED_AS:
                yield part, address | {f"{key}_index": number}


def _part_stem(item: Json) -> str:
    is_message = item["type"] == "message"
    return "response.content_part" if is_message else "response.reasoning_summary_part"


def _text_of(part: Json) -> str:
    return required(part, _STREAMED_AS[part["type"]][1], str)
