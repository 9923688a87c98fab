"""OpenAI's stream chunks as Anthropic's events.

OpenAI may interleave the pieces of parallel tool calls, while Anthropic sends one block after
another. So blocks queue: the first streams as it arrives, and the next starts once it is whole.
"""

from collections import deque
from dataclasses import dataclass, field

from routelab.core.errors import DataError
from routelab.providers.translate import endings
from routelab.providers.translate.fields import Json, objects, optional, text_part
from routelab.providers.translate.replies import anthropic_head, message_text
from routelab.providers.translate.sse import MAX_EVENT_BYTES, anthropic_event, block_delta
from routelab.providers.translate.tool_calls import arguments_text, new_id, parse_arguments

_DELTA = "choices[0].delta"


@dataclass(slots=True)
class _Block:
    is_call: bool
    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    sent: int = 0
    checked: int = 0
    started: bool = False
    stopped: bool = False

    def is_whole(self) -> bool:
        if not self.is_call:
            return True
        is_new, self.checked = self.checked < len(self.pieces), len(self.pieces)
        return is_new and self.pieces[-1].rstrip().endswith("}") and self.has_valid_arguments()

    def has_valid_arguments(self) -> bool:
        return parse_arguments("".join(self.pieces)) is not None


class AnthropicWriter:
    def __init__(self) -> None:
        self._started = self._refused = False
        self._finish_reason: str | None = None
        self._queue: deque[_Block] = deque()
        self._calls: dict[int | None, _Block] = {}
        self._index = 0
        self._held = 0

    def write(self, chunk: Json) -> bytes:
        events = []
        for choice, place in objects(chunk, "choices"):
            if not self._started:
                self._started = True
                events.append(anthropic_event("message_start", message=anthropic_head(chunk)))
            self._read(optional(choice, "delta", dict, place) or {})
            if reason := optional(choice, "finish_reason", str, place):
                self._finish_reason = reason
        while self._queue:
            events += self._send(self._queue[0])
            if len(self._queue) == 1 or not self._queue[0].is_whole():
                break
            events += self._stop()
        return b"".join(events)

    def close(self, usage: Json) -> bytes:
        if not self._started:
            raise DataError("It held no reply.")
        reason = endings.stop_reason(self._finish_reason, bool(self._calls), self._refused)
        events = []
        while self._queue:
            block = self._queue[0]
            if reason == "tool_use" and block.is_call and not block.has_valid_arguments():
                raise DataError("The arguments of a tool call are not a JSON object.")
            events += self._stop()
        ending = {"stop_reason": reason, "stop_sequence": None}
        counts = endings.anthropic_usage({"usage": usage})
        events.append(anthropic_event("message_delta", delta=ending, usage=counts))
        return b"".join(events) + anthropic_event("message_stop")

    def _read(self, delta: Json) -> None:
        refusal = optional(delta, "refusal", str, _DELTA) or ""
        self._refused = self._refused or bool(refusal)
        if text := message_text(delta, _DELTA) + refusal:
            if not self._queue or self._queue[-1].is_call:
                self._queue.append(_Block(is_call=False))
            self._hold(self._queue[-1], text)
        if delta.get("tool_calls"):
            for call, place in objects(delta, "tool_calls", _DELTA):
                self._read_call(call, place)

    def _read_call(self, call: Json, place: str) -> None:
        function, here = optional(call, "function", dict, place) or {}, f"{place}.function"
        index, call_id = optional(call, "index", int, place), optional(call, "id", str, place) or ""
        name = optional(function, "name", str, here) or ""
        block = self._calls.get(index)
        # Some compatible servers give all calls one index, or none, and only the id tells them apart.
        if block is None or (name and call_id and block.id and call_id != block.id):
            block = self._calls[index] = _Block(is_call=True)
            self._queue.append(block)
        block.id = block.id or call_id
        if name != block.name:
            block.name += name
        text = arguments_text(function, here)
        if block.stopped and text.strip():
            raise DataError(f"{here}.arguments goes on after a whole JSON object.")
        # The Anthropic SDK cannot parse arguments that so far are only white space.
        if not block.stopped and (text := text if block.pieces else text.lstrip()):
            self._hold(block, text)

    def _hold(self, block: _Block, piece: str) -> None:
        block.pieces.append(piece)
        self._held += len(piece)
        if self._held > MAX_EVENT_BYTES:
            raise DataError(f"Its unfinished tool calls exceed {MAX_EVENT_BYTES // 2**20} MiB.")

    def _send(self, block: _Block, *, last: bool = False) -> list[bytes]:
        events = []
        if not block.started:
            if block.is_call and not (last or (block.name and block.pieces)):
                return []  # The name may still be arriving.
            events.append(self._start(block))
        text = "".join(block.pieces[block.sent :])
        if text and block.is_call:
            events.append(block_delta(self._index, "input_json_delta", partial_json=text))
            block.sent = len(block.pieces)
        elif text:
            events.append(block_delta(self._index, "text_delta", text=text))
            self._release(block)
        return events

    def _start(self, block: _Block) -> bytes:
        block.started, content = True, text_part("")
        if block.is_call:
            if not block.name:
                raise DataError("A tool call has no name.")
            call_id = block.id or new_id("toolu_")
            content = {"type": "tool_use", "id": call_id, "name": block.name, "input": {}}
        return anthropic_event("content_block_start", index=self._index, content_block=content)

    def _stop(self) -> list[bytes]:
        block = self._queue.popleft()
        events = self._send(block, last=True)
        events.append(anthropic_event("content_block_stop", index=self._index))
        block.stopped = True
        self._release(block)
        self._index += 1
        return events

    def _release(self, block: _Block) -> None:
        self._held -= sum(map(len, block.pieces))
        block.pieces.clear()
