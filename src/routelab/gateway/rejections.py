"""What a provider's error means for the next attempt, and what the client is told."""

import math
import re
from dataclasses import dataclass
from typing import Any

from routelab.gateway.http import HttpError, header_value
from routelab.providers.accounts import is_out_of_credit
from routelab.providers.client import MAX_RETRY_AFTER, redact, retry_after
from routelab.providers.targets import Target
from routelab.providers.transport import Reply
from routelab.providers.wire import as_text, dig, error_text

_COOLDOWN_SECONDS = 5.0
_MAX_BYTES_PASSED_ON = 100_000
_HEADERS_PASSED_ON = (
    "x-should-retry",
    "retry-after-ms",
    "retry-after",
    "request-id",
    "x-request-id",
)
_MODEL_CODES = ("unsupported_parameter", "unsupported_value", "model_not_found")
_FILTER_CODES = ("content_filter", "content_policy_violation", "invalid_prompt")
# Only OpenAI has codes for these causes. With other providers, only their words tell.
_TOO_LONG = re.compile(
    r"context.{0,12}(length|window|size|limit)|(prompt|input|request) is too long"
    r"|too many tokens|token count.{0,20} exceeds",
    re.IGNORECASE,
)
_NOT_FOR_THIS_MODEL = re.compile(
    r"(not|n't|only|no longer) support|unsupported|(this|the selected) model|not a multimodal"
    r"|(unknown|unrecognized) (parameter|request argument|field|name)|extra inputs are not"
    r"|max_\w*tokens.{0,60}(too large|maximum|at most|less than|range)|too long|signature"
    r"|anthropic-beta|beta is not|valid model"
    r"|unexpected role|system message must|roles must alternate|^model: |model.{0,80}not found",
    re.IGNORECASE,
)


@dataclass(eq=False)
class AttemptError(HttpError):
    transient: bool = False
    """The same provider may answer if it is asked again."""
    final: bool = False
    """The provider rejected the request itself, so no fallback is tried."""
    unsuitable: bool = False
    """This model cannot take the request, though another may."""
    cooldown: float = 0.0
    """The seconds for which this model should be left alone."""
    out_of_credit: bool = False
    """The provider's other models would answer the same."""
    code: str | None = "provider_error"


def rate_limited(message: str, seconds: float) -> AttemptError:
    headers = [(b"retry-after", b"%d" % math.ceil(seconds))]
    return AttemptError(429, message, headers=headers, cooldown=seconds)


def rejection(reply: Reply, parsed: Any, target: Target, same_format: bool) -> AttemptError:
    """Read a reply that holds no answer. `parsed` is its body as JSON."""
    status, content = reply.status, reply.body or b"no usable body"
    explained = error_text(parsed)
    said = redact(target, explained or content.decode("utf-8", "replace"))
    message = f'provider "{target.provider_name}" answered {status}: {said}'
    out_of_credit = is_out_of_credit(status, parsed)
    if status == 429:
        asked = retry_after(reply.headers)
        wait = min(_COOLDOWN_SECONDS if asked is None else asked, MAX_RETRY_AFTER)
        error = rate_limited(message, wait)
    elif out_of_credit and status >= 400:
        error = AttemptError(status, message)
    elif 400 <= status < 500 and status != 408:
        error = _refusal(status, message, said, as_text(dig(parsed, "error", "code")))
    else:
        may_retry = reply.headers.get("x-should-retry") != "false"
        error = AttemptError(status if status >= 400 else 502, message, transient=may_retry)
    error.out_of_credit = out_of_credit
    if status < 400:
        return error
    passed = {
        name.encode(): header_value(target.redact(value))
        for name in _HEADERS_PASSED_ON
        if (value := reply.headers.get(name))
    }
    error.headers = list((dict(error.headers) | passed).items())
    # Clients read an error's type, code and words to decide how to recover.
    if same_format and explained and len(content) <= _MAX_BYTES_PASSED_ON:
        error.body = target.redact(content.decode("utf-8", "replace")).encode()
    return error


def _refusal(status: int, message: str, said: str, code: str | None) -> AttemptError:
    if code in _FILTER_CODES or (status in (401, 403) and code not in _MODEL_CODES):
        return AttemptError(status, message, final=True)
    if code == "context_length_exceeded" or _TOO_LONG.search(said):
        # OpenAI's clients shorten their history on this code, and Anthropic's on these words.
        message = f"prompt is too long: {message}"
        return AttemptError(status, message, "context_length_exceeded", unsuitable=True)
    unsuitable = status == 413 or code in _MODEL_CODES or bool(_NOT_FOR_THIS_MODEL.search(said))
    return AttemptError(status, message, final=not unsuitable, unsuitable=unsuitable)
