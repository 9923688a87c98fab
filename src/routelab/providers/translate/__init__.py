"""Between OpenAI's chat completions, its Responses API and Anthropic's messages, with no I/O.

`source` is the format of what is passed in and `target` that of what comes out. No input is
changed, and a result shares its large parts with the input, so treat both as read-only.
"""

from routelab.providers.translate.failures import BadReplyError, error_body
from routelab.providers.translate.fields import Format
from routelab.providers.translate.fitting import fit_request
from routelab.providers.translate.relay import StreamRelay
from routelab.providers.translate.requests import translate_request
from routelab.providers.translate.whole_replies import (
    reply_as_stream,
    reply_message,
    translate_reply,
)

__all__ = [
    "BadReplyError",
    "Format",
    "StreamRelay",
    "error_body",
    "fit_request",
    "reply_as_stream",
    "reply_message",
    "translate_reply",
    "translate_request",
]
