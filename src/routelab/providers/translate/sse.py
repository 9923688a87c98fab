"""Server-sent events: finding whole ones in a stream of bytes, reading them and writing them."""

import re

from routelab.providers.translate.fields import Json
from routelab.providers.wire import dig, dumps

MAX_EVENT_BYTES = 16 * 2**20
DONE = b"data: [DONE]\n\n"
KEEP_ALIVE = b": ping\n\n"
# A CR at the end of what has arrived may be half of a CRLF, so it waits for the next byte.
_BLANK_LINE = re.compile(rb"(?:\r\n|\n|\r(?=[^\n])){2}")
_LONGEST_BLANK_LINE = 4


class EventSplitter:
    """Cuts bytes into events, each with its own closing blank line. No byte is changed."""

    def __init__(self) -> None:
        self.pending = bytearray()

    def split(self, chunk: bytes) -> list[bytes]:
        pending = self.pending
        if not pending and b"\r" not in chunk:
            *events, rest = chunk.split(b"\n\n")
            pending += rest
            return [event + b"\n\n" for event in events]
        unseen = max(len(pending) - _LONGEST_BLANK_LINE, 0)
        pending += chunk
        events, start = [], 0
        for end in [found.end() for found in _BLANK_LINE.finditer(pending, unseen)]:
            events.append(bytes(pending[start:end]))
            start = end
        del pending[:start]
        return events


def read_event(event: bytes) -> tuple[bytes, bytes]:
    """An event's name and data; each is empty if it has none."""
    name, data = b"", []
    for line in event.removeprefix(b"\xef\xbb\xbf").splitlines():
        if line.startswith(b"data:"):
            data.append(line[5:])
        elif line.startswith(b"event:"):
            name = line[6:].strip()
    return name, b"\n".join(data).strip()


def openai_event(data: Json) -> bytes:
    return b"data: %b\n\n" % dumps(data)


def openai_delta(head: Json, delta: Json, finish_reason: str | None = None) -> bytes:
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    return openai_event(head | {"choices": [choice]})


def anthropic_event(kind: str, /, **fields: object) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (kind.encode(), dumps({"type": kind, **fields}))


def block_delta(index: int, kind: str, /, **fields: object) -> bytes:
    return anthropic_event("content_block_delta", index=index, delta={"type": kind, **fields})


def wants_usage(request_body: Json) -> bool:
    """Whether an OpenAI client asked for a last chunk that has usage and no choices."""
    return bool(dig(request_body, "stream_options", "include_usage"))
