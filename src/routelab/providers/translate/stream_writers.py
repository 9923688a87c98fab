"""What rewrites a stream, for each pair of formats. A pair without chat goes by way of it."""

from typing import Protocol

from routelab.providers.translate.fields import Format, Json, loads
from routelab.providers.translate.responses.reply_from_chat import ResponsesWriter
from routelab.providers.translate.responses.reply_to_chat import ChunkWriter
from routelab.providers.translate.sse import KEEP_ALIVE, read_event, wants_usage
from routelab.providers.translate.stream_to_anthropic import AnthropicWriter
from routelab.providers.translate.stream_to_openai import OpenAIWriter


class Writer(Protocol):
    def write(self, event: Json, /) -> bytes: ...

    def close(self, usage: Json, /) -> bytes: ...


def writer_for(source: Format, target: Format, request_body: Json) -> Writer | None:
    """Return None if the events need no rewriting."""
    if source == target:
        return None
    to_chat = OpenAIWriter if source == "anthropic" else ChunkWriter
    if target == "openai":
        return to_chat(wants_usage(request_body))
    from_chat = AnthropicWriter() if target == "anthropic" else ResponsesWriter(request_body)
    return from_chat if source == "openai" else _ThroughChat(to_chat(True), from_chat)


def response_failure(writer: Writer | None, error: Json) -> bytes:
    """Return the event that ends a Responses stream, in sequence with those that were written."""
    last = writer.from_chat if isinstance(writer, _ThroughChat) else writer
    return (last if isinstance(last, ResponsesWriter) else ResponsesWriter({})).fail(error)


class _ThroughChat:
    def __init__(self, to_chat: Writer, from_chat: Writer) -> None:
        self.to_chat, self.from_chat = to_chat, from_chat
        self._usage: Json = {}

    def write(self, event: Json) -> bytes:
        return self._rewrite(self.to_chat.write(event))

    def close(self, usage: Json) -> bytes:
        return self._rewrite(self.to_chat.close(usage)) + self.from_chat.close(self._usage)

    def _rewrite(self, events: bytes) -> bytes:
        if events == KEEP_ALIVE:
            return events
        written = []
        for event in events.split(b"\n\n")[:-1]:
            if chunk := loads(read_event(event)[1]):
                self._usage = chunk.get("usage") or self._usage
                written.append(self.from_chat.write(chunk))
        return b"".join(written)
