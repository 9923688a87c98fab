"""A provider's whole reply, as a client of either format reads it."""

import time
from typing import Any

from routelab.core.errors import DataError
from routelab.providers.translate import endings
from routelab.providers.translate.failures import BadReplyError
from routelab.providers.translate.fields import (
    Format,
    Json,
    objects,
    optional,
    parts,
    required,
    text_part,
)
from routelab.providers.translate.tool_calls import as_tool_call, as_tool_use, new_id
from routelab.providers.wire import as_text, dig, error_text


def reply_message(reply: Json, format: Format) -> Json:
    """The assistant's message, in the reply's own format. Raises BadReplyError if there is none."""
    if format == "openai":
        if isinstance(message := dig(reply, "choices", 0, "message"), dict):
            return message if message.get("role") else message | {"role": "assistant"}
    elif isinstance(content := dig(reply, "content"), list):
        return {"role": "assistant", "content": content}
    missing = "choices[0].message" if format == "openai" else "content list"
    raise bad_reply(error_text(reply) or f"It has no {missing}.")


def bad_reply(cause: object) -> BadReplyError:
    return BadReplyError(f"The provider's reply cannot be used. {cause}")


def translate_reply(reply: Json, source: Format, target: Format) -> Json:
    """Raises BadReplyError if the reply holds no message, even within one format."""
    message = reply_message(reply, source)
    if source == target:
        return reply
    try:
        return _openai_reply(reply) if target == "openai" else _anthropic_reply(reply, message)
    except DataError as error:
        raise bad_reply(error) from None


def openai_head(reply: Any, kind: str) -> Json:
    return {
        "id": as_text(dig(reply, "id")) or new_id("chatcmpl-"),
        "object": kind,
        "created": int(time.time()),
        "model": as_text(dig(reply, "model")) or "",
    }


def anthropic_head(reply: Any) -> Json:
    return {
        "id": as_text(dig(reply, "id")) or new_id("msg_"),
        "type": "message",
        "role": "assistant",
        "model": as_text(dig(reply, "model")) or "",
        "content": [],
        "stop_reason": None,
        "stop_sequence": None,
        "usage": {"input_tokens": 0, "output_tokens": 0},
    }


def message_text(message: Json, place: str) -> str:
    """The text of a message or a delta. Some compatible servers send it in parts."""
    if isinstance(content := message.get("content"), str):
        return content
    found = parts(message, "content", place)
    return "".join(required(part, "text", str, at) for kind, part, at in found if kind == "text")


def _openai_reply(reply: Json) -> Json:
    blocks = parts(reply, "content")
    calls = [as_tool_call(block, place) for kind, block, place in blocks if kind == "tool_use"]
    text, refusal = message_text(reply, ""), endings.refusal_text(reply)
    content = text or (None if calls or refusal else "")
    message: Json = {"role": "assistant", "content": content, "refusal": refusal}
    if calls:
        message["tool_calls"] = calls
    reason = endings.finish_reason(reply.get("stop_reason"), bool(calls))
    choice = {"index": 0, "message": message, "finish_reason": reason, "logprobs": None}
    usage = endings.openai_usage(reply) if reply.get("usage") else None
    return openai_head(reply, "chat.completion") | {"choices": [choice], "usage": usage}


def _anthropic_reply(reply: Json, message: Json) -> Json:
    place, finish = "choices[0].message", reply["choices"][0].get("finish_reason")
    refusal = optional(message, "refusal", str, place) or ""
    text = message_text(message, place) + refusal
    calls = []
    for call, here in objects(message, "tool_calls", place):
        try:
            calls.append(as_tool_use(call, as_text(call.get("id")) or new_id("toolu_"), here))
        except DataError:
            # A call that the token limit cut in half is left out; the stop reason says why.
            if finish != "length":
                raise
    return anthropic_head(reply) | {
        "content": [text_part(text), *calls] if text else calls,
        "stop_reason": endings.stop_reason(finish, bool(calls), bool(refusal)),
        "usage": endings.anthropic_usage(reply),
    }
