"""A whole reply between any two formats. One in the Responses format goes by way of chat."""

from collections.abc import Iterator
from contextlib import contextmanager

from routelab.core.errors import DataError
from routelab.providers.translate import replies, reply_stream
from routelab.providers.translate.fields import Format, Json
from routelab.providers.translate.responses.events import response_as_stream
from routelab.providers.translate.responses.reply_from_chat import response_of
from routelab.providers.translate.responses.reply_to_chat import chat_reply


def reply_message(reply: Json, format: Format) -> Json:
    """Return the assistant's message as a turn for a judge to read. Raises BadReplyError."""
    if format == "responses":
        with _as_bad_reply():
            reply, format = chat_reply(reply), "openai"
    return replies.reply_message(reply, format)


def translate_reply(
    reply: Json, source: Format, target: Format, request_body: Json | None = None
) -> Json:
    """Raises BadReplyError. A Responses client's `request_body` says what kind each tool is."""
    with _as_bad_reply():
        if source == "responses":
            chat = chat_reply(reply)
            return reply if source == target else replies.translate_reply(chat, "openai", target)
        if target != "responses":
            return replies.translate_reply(reply, source, target)
        chat = replies.translate_reply(reply, source, "openai")
        return response_of(chat, replies.reply_message(chat, "openai"), request_body or {})


def reply_as_stream(reply: Json, format: Format, request_body: Json) -> bytes:
    """`reply` is already in `format`. Raises BadReplyError if it is malformed."""
    if format != "responses":
        return reply_stream.reply_as_stream(reply, format, request_body)
    with _as_bad_reply():
        return response_as_stream(reply)


@contextmanager
def _as_bad_reply() -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise replies.bad_reply(error) from None
