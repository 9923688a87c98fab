"""A provider's stream on its way to a client."""

from collections.abc import Callable
from dataclasses import replace

from routelab.catalog.prices import Usage
from routelab.core.errors import DataError
from routelab.core.redaction import Redactor
from routelab.providers.translate import sse
from routelab.providers.translate.failures import BAD_GATEWAY, error_body, status_of
from routelab.providers.translate.fields import Format, Json, loads
from routelab.providers.translate.responses.reply_to_chat import ENDING_EVENTS
from routelab.providers.translate.signatures import SignatureReader
from routelab.providers.translate.stream_writers import response_failure, writer_for
from routelab.providers.wire import (
    as_list,
    as_number,
    as_object,
    as_text,
    dig,
    error_text,
    read_usage,
)

_KEY_SHAPES_ONLY = Redactor()


class StreamRelay:
    """`source` is the provider's format, `target` the client's, and `request_body` the client's own.

    No method raises on bad bytes. The client gets one error event, `error` is set, and all that
    follows is ignored, so the caller can stop reading once `ended` is true. `redact` is applied to
    errors, and never to the reply.
    """

    def __init__(
        self,
        source: Format,
        target: Format,
        request_body: Json,
        redact: Callable[[str], str] = _KEY_SHAPES_ONLY,
    ) -> None:
        self._redact = redact
        self.model: str | None = None
        self.error: str | None = None
        self.ended = self.has_relayed = False
        self.signatures = SignatureReader()
        self._source, self._target = source, target
        self._wants_usage = sse.wants_usage(request_body)
        self._splitter = sse.EventSplitter()
        self._usage: Json = {}
        self._has_begun = self._usage_is_final = False
        self._unfinished_choices = as_number(request_body.get("n"), 1) or 1
        self._writer = writer_for(source, target, request_body)

    @property
    def usage(self) -> Usage:
        """What the provider has reported. A running count says nothing of the reply's whole cost."""
        usage = read_usage({"usage": self._usage})
        return (
            usage
            if self._usage_is_final
            else replace(usage, output_tokens=None, reported_cost=None)
        )

    @property
    def awaits_usage(self) -> bool:
        """The reply is whole, and a client may leave, but OpenAI's format sends the counts after it."""
        return self._unfinished_choices <= 0 and not self.ended

    def feed(self, chunk: bytes) -> bytes:
        """The whole events that these bytes complete, in the client's format."""
        if self.ended:
            return b""
        relayed = bytearray()
        for event in self._splitter.split(chunk):
            relayed += self._relay(event)
            if relayed and self.error is None:
                self.has_relayed = True
        if len(self._splitter.pending) > sse.MAX_EVENT_BYTES and not self.ended:
            limit = sse.MAX_EVENT_BYTES // 2**20
            relayed += self._fail(f"An event in the provider's stream exceeds {limit} MiB.")
        return bytes(relayed)

    def finish(self, problem: str | None = None) -> bytes:
        """The last bytes for the client. `problem` says why the provider's body broke, if it did."""
        if self.ended:
            return b""
        rest = bytes(self._splitter.pending)
        data = sse.read_event(rest)[1]
        relayed = b""
        if data == b"[DONE]" or loads(data) is not None:  # Whole, but for its blank line.
            relayed = self._relay(rest.rstrip(b"\r\n") + b"\n\n")
        elif data:
            problem = problem or "it stopped inside an event"
        # Some compatible servers never send [DONE]: every choice finishes, and the body ends.
        if problem is None and self._source == "openai" and self._unfinished_choices <= 0:
            relayed += self._relay(sse.DONE)
        if not self.ended:
            cause = f": {problem}" if problem else "."
            relayed += self._fail(f"The provider's stream ended before the reply did{cause}")
        return relayed

    def _relay(self, event: bytes) -> bytes:
        if self.ended:
            return b""
        name, text = sse.read_event(event)
        if not text and name != b"error":
            return event if self._writer is None else sse.KEEP_ALIVE
        try:
            if text == b"[DONE]" and self._source == "openai":
                return self._close(event)
            data = loads(text)
            if name == b"error" or (isinstance(data, dict) and _is_error(data)):
                return self._pass_error(event, name, text)
            if not isinstance(data, dict):
                raise DataError("An event is not a JSON object.")
            if self._source == "responses":
                return self._relay_response_event(event, data)
            if self._source == "openai":
                if not self._note_chunk(data) and self._writer is None:
                    return b""
            elif data.get("type") == "message_stop":
                return self._close(event)
            else:
                self._note_event(data)
            return event if self._writer is None else self._writer.write(data)
        except DataError as error:
            return self._fail(f"The provider's stream cannot be used. {error}")

    def _relay_response_event(self, event: bytes, data: Json) -> bytes:
        if response := as_object(data.get("response")):
            self._has_begun, self.model = True, as_text(response.get("model"))
            self._usage = as_object(response.get("usage"))
        if data.get("type") == "response.failed":
            self._usage_is_final = True
            message = error_text(response) or "The provider's response failed."
            failure = self._fail(message, status_of(response))
            return failure if self._writer else self._redacted(event)
        relayed = event if self._writer is None else self._writer.write(data)
        return relayed + self._close(b"") if data.get("type") in ENDING_EVENTS else relayed

    def _note_chunk(self, chunk: Json) -> bool:
        """False for a chunk that only the gateway asked for."""
        self.model = self.model or as_text(chunk.get("model")) or None
        choices = as_list(chunk.get("choices"))
        for choice in choices:
            self._has_begun = True
            if not isinstance(choice, dict):
                continue
            if isinstance(delta := choice.get("delta"), dict) and "tool_calls" in delta:
                self.signatures.read(delta["tool_calls"])
            if reason := choice.get("finish_reason"):
                if reason == "error":
                    raise DataError(error_text(choice) or 'The finish_reason is "error".')
                self._unfinished_choices -= 1
        if isinstance(usage := chunk.get("usage"), dict):
            self._usage, self._usage_is_final = usage, self._unfinished_choices <= 0
            return bool(choices) or self._wants_usage
        return True

    def _note_event(self, event: Json) -> None:
        if event.get("type") == "message_start":
            self._has_begun = True
            self.model = as_text(dig(event, "message", "model"))
            if isinstance(usage := dig(event, "message", "usage"), dict):
                # The output count here is a placeholder. If the stream is cut, it is unknown.
                self._usage = usage | {"output_tokens": None}
        elif isinstance(usage := event.get("usage"), dict):
            self._usage |= {name: count for name, count in usage.items() if count is not None}
            self._usage_is_final = bool(dig(event, "delta", "stop_reason"))

    def _close(self, event: bytes) -> bytes:
        if not self._has_begun:
            raise DataError("It held no reply.")
        last = event if self._writer is None else self._writer.close(self._usage)
        self.ended = self._usage_is_final = True
        return last

    def _pass_error(self, event: bytes, name: bytes, text: bytes) -> bytes:
        data = loads(text)
        message = error_text(data) or "The provider reported an error in its stream."
        if self._target == "responses":  # Codex acts on codes, such as context_length_exceeded.
            code = as_text(dig(data, "error", "code") or dig(data, "code"))
            return self._fail(message, status_of(data), code and self._redact(code))
        translated = self._fail(message, status_of(data))
        sdk_raises = dig(data, "error") if self._target == "openai" else name == b"error"
        if self._writer is None and sdk_raises:
            return self._redacted(event)
        return translated

    def _redacted(self, event: bytes) -> bytes:
        return self._redact(event.decode("utf-8", "replace")).encode()

    def _fail(self, message: str, status: int = BAD_GATEWAY, code: str | None = None) -> bytes:
        message = self._redact(message)
        self.error, self.ended = message, True
        self._splitter.pending.clear()
        body = error_body(self._target, status, message, code)
        if self._target == "responses":
            return response_failure(self._writer, body["error"])
        if self._target == "openai":
            return sse.openai_event(body)
        return sse.anthropic_event("error", error=body["error"])


def _is_error(data: Json) -> bool:
    return bool(data.get("error")) or "error" in (data.get("type"), data.get("object"))
