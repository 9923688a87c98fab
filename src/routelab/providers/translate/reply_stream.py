"""A whole reply as the stream that would have delivered it."""

from collections.abc import Iterator

from routelab.core.errors import DataError
from routelab.providers.translate import sse
from routelab.providers.translate.fields import Format, Json, objects, optional, parts, required
from routelab.providers.translate.replies import (
    anthropic_head,
    bad_reply,
    openai_head,
    reply_message,
)
from routelab.providers.wire import dumps

_ENDING = ("stop_reason", "stop_sequence", "stop_details")


def reply_as_stream(reply: Json, format: Format, request_body: Json) -> bytes:
    """`reply` is already in `format`. Raises BadReplyError if it is malformed."""
    reply_message(reply, format)
    try:
        if format == "openai":
            return b"".join(_openai_events(reply, sse.wants_usage(request_body)))
        return b"".join(_anthropic_events(reply))
    except DataError as error:
        raise bad_reply(error) from None


def _openai_events(reply: Json, wants_usage: bool) -> Iterator[bytes]:
    kind = "chat.completion.chunk"
    head = openai_head(reply, kind) | reply | {"object": kind}
    usage = head.pop("usage", None)
    for index, (choice, place) in enumerate(objects(reply, "choices")):
        delta = required(choice, "message", dict, place) | {"role": "assistant"}
        calls = objects(delta, "tool_calls", f"{place}.message")
        if numbered := [call | {"index": number} for number, (call, _) in enumerate(calls)]:
            delta["tool_calls"] = numbered
        reason = choice.get("finish_reason") or ("tool_calls" if numbered else "stop")
        steps: tuple[Json, ...] = (
            {"delta": {"role": delta.pop("role")}, "finish_reason": None},
            {"delta": delta, "finish_reason": None, "logprobs": choice.get("logprobs")},
            {"delta": {}, "finish_reason": reason},
        )
        for step in steps:
            yield sse.openai_event(head | {"choices": [{"index": index, **step}]})
    if wants_usage and usage:
        yield sse.openai_event(head | {"choices": [], "usage": usage})
    yield sse.DONE


def _anthropic_events(reply: Json) -> Iterator[bytes]:
    head = anthropic_head(reply)
    usage = head["usage"] | (optional(reply, "usage", dict) or {})
    unfinished = {"content": [], "usage": usage | {"output_tokens": 0}, **dict.fromkeys(_ENDING)}
    yield sse.anthropic_event("message_start", message=head | reply | unfinished)
    for index, (kind, block, place) in enumerate(parts(reply, "content")):
        emptied, deltas = _block_deltas(index, kind, block, place)
        yield sse.anthropic_event("content_block_start", index=index, content_block=block | emptied)
        yield deltas
        yield sse.anthropic_event("content_block_stop", index=index)
    ending = {key: reply.get(key) for key in _ENDING}
    yield sse.anthropic_event("message_delta", delta=ending, usage=usage)
    yield sse.anthropic_event("message_stop")


def _block_deltas(index: int, kind: str, block: Json, place: str) -> tuple[Json, bytes]:
    """The fields that are empty when a block starts, and the events that fill them."""
    if kind == "text":
        text = required(block, "text", str, place)
        return {"text": ""}, sse.block_delta(index, "text_delta", text=text)
    if kind == "thinking":
        thinking = required(block, "thinking", str, place)
        deltas = sse.block_delta(index, "thinking_delta", thinking=thinking)
        deltas += sse.block_delta(index, "signature_delta", signature=block.get("signature") or "")
        return {"thinking": "", "signature": ""}, deltas
    if kind in ("tool_use", "server_tool_use"):
        arguments = dumps(required(block, "input", dict, place)).decode()
        return {"input": {}}, sse.block_delta(index, "input_json_delta", partial_json=arguments)
    return {}, b""
