"""Anthropic's stream events as OpenAI's chunks."""

from routelab.core.errors import DataError
from routelab.providers.translate import endings
from routelab.providers.translate.fields import Json, required
from routelab.providers.translate.replies import openai_head
from routelab.providers.translate.sse import DONE, KEEP_ALIVE, openai_delta, openai_event
from routelab.providers.translate.tool_calls import as_tool_call


class OpenAIWriter:
    def __init__(self, wants_usage: bool) -> None:
        self._wants_usage = wants_usage
        self._head: Json = {}
        self._ending: Json = {}
        self._calls: dict[int, int] = {}
        """Anthropic numbers all blocks, and OpenAI only the calls."""
        self._unsent_arguments: dict[int, str] = {}
        """What a block started with, which stands if no delta follows."""

    def write(self, event: Json) -> bytes:
        kind = event.get("type")
        if kind == "message_start" and not self._head:
            self._head = openai_head(required(event, "message", dict), "chat.completion.chunk")
            return openai_delta(self._head, {"role": "assistant", "content": ""})
        if kind == "content_block_delta":
            return self._block_delta(event)
        if kind == "content_block_start":
            return self._block_start(event)
        if kind == "content_block_stop":
            index = required(event, "index", int)
            return self._arguments(index, self._unsent_arguments.get(index, ""))
        if kind == "message_delta":
            delta = required(event, "delta", dict)
            self._ending = delta if delta.get("stop_reason") else self._ending
        # A comment keeps the client's connection alive while the model thinks.
        return KEEP_ALIVE if kind == "ping" else b""

    def close(self, usage: Json) -> bytes:
        """The finish reason waits until here, so that a cut stream never shows one."""
        reason = endings.finish_reason(self._ending.get("stop_reason"), bool(self._calls))
        events = [self._arguments(*unsent) for unsent in list(self._unsent_arguments.items())]
        if refusal := endings.refusal_text(self._ending):
            events.append(self._delta({"refusal": refusal}))
        events.append(self._delta({}, reason))
        if self._wants_usage and usage:
            counts = endings.openai_usage({"usage": usage})
            events.append(openai_event(self._head | {"choices": [], "usage": counts}))
        return b"".join(events) + DONE

    def _block_start(self, event: Json) -> bytes:
        block = required(event, "content_block", dict)
        if block.get("type") == "text" and block.get("text"):
            return self._delta({"content": required(block, "text", str, "content_block")})
        if block.get("type") != "tool_use":
            return b""
        index = required(event, "index", int)
        if index in self._calls:
            raise DataError(f"Block {index} started twice.")
        call = as_tool_call({"input": {}} | block, "content_block")
        self._calls[index] = call["index"] = len(self._calls)
        self._unsent_arguments[index] = call["function"]["arguments"]
        call["function"]["arguments"] = ""
        return self._delta({"tool_calls": [call]})

    def _block_delta(self, event: Json) -> bytes:
        delta = required(event, "delta", dict)
        if delta.get("type") == "text_delta":
            return self._delta({"content": required(delta, "text", str, "delta")})
        if delta.get("type") == "input_json_delta":
            text = required(delta, "partial_json", str, "delta")
            return self._arguments(required(event, "index", int), text)
        return b""

    def _arguments(self, index: int, text: str) -> bytes:
        if not text or index not in self._calls:
            return b""
        self._unsent_arguments.pop(index, None)
        call = {"index": self._calls[index], "function": {"arguments": text}}
        return self._delta({"tool_calls": [call]})

    def _delta(self, delta: Json, finish_reason: str | None = None) -> bytes:
        if not self._head:
            raise DataError("It did not begin with message_start.")
        return openai_delta(self._head, delta, finish_reason)
