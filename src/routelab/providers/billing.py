"""What a call may cost before its bill is known, and which failures a provider may bill."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from routelab.catalog.prices import Usage
from routelab.providers.wire import as_number

# English runs nearer to 4. An estimate that guards a cap should err on the high side.
BYTES_PER_TOKEN = 3.5
_TOKENS_PER_ATTACHMENT = 3000
_ATTACHMENT = re.compile(rb'(?:;base64,|"data": ?")[A-Za-z0-9+/=]{10000,}')
_OUTPUT_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_MAX_OUTPUT_TOKENS = 1_000_000
_MAX_CHOICES = 128
_TIMEOUT_STATUSES = (408, 504, 524)


def estimate_usage(content: bytes, body: Mapping[str, Any], default_output: int) -> Usage:
    """The tokens of a request that is sent as `content`, and of the longest reply that it allows."""
    attachments = 0
    if b"base64" in content:  # An image is billed by its size in pixels, not in bytes.
        content, attachments = _ATTACHMENT.subn(b"", content)
    limits = (as_number(body.get(name), 1, _MAX_OUTPUT_TOKENS) for name in _OUTPUT_LIMITS)
    output = max(filter(None, limits), default=default_output)
    choices = as_number(body.get("n"), 1, _MAX_CHOICES) or 1
    sent = round(len(content) / BYTES_PER_TOKEN) + attachments * _TOKENS_PER_ATTACHMENT
    return Usage(sent, round(output * choices))


def fill_in_usage(reported: Usage, estimated: Usage) -> Usage:
    """The counts that a provider reported, with estimates for those that it did not."""
    if reported.input_tokens is None:
        reported = replace(reported, input_tokens=estimated.input_tokens)
    if reported.output_tokens is None:
        reported = replace(reported, output_tokens=estimated.output_tokens)
    return reported


def may_be_billed(status: int) -> bool:
    """An error is free, unless it is a proxy giving up on a model that may still be working."""
    return status < 300 or status in _TIMEOUT_STATUSES
