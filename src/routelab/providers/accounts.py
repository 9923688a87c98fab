"""Tells the errors that are about a provider's account, and so would meet any other call too."""

import re
from typing import Any

from routelab.providers.wire import as_text, dig, error_text

_SPENT_CODES = frozenset(
    {
        "insufficient_quota",
        "credit_balance_exhausted",
        "organization_usage_limit_exceeded",
        "organization_spend_limit_exceeded",
        "project_spend_limit_exceeded",
        "api_key_spend_limit_exceeded",
        "billing_hard_limit_reached",
        "enforced_spend_limit_reached",
    }
)
_CODE_PLACES = (("error", "code"), ("error", "type"), ("error", "details", "error_code"))
# These errors come as a plain 400, with no code of their own.
_SPENT_MESSAGES = re.compile(
    r"your credit balance is too low|you have reached your (specified )?(workspace )?API usage limit",
    re.IGNORECASE,
)
_BAD_KEY_MESSAGES = re.compile(
    r"API key (not valid|expired)|(incorrect|invalid) API key", re.IGNORECASE
)


def is_out_of_credit(status: int, reply: Any) -> bool:
    """Tell whether credit or a spend limit is used up. It often comes as a 429, but will not pass."""
    return (
        status == 402
        or any(as_text(dig(reply, *place)) in _SPENT_CODES for place in _CODE_PLACES)
        or (status in (400, 429) and bool(_SPENT_MESSAGES.match(error_text(reply) or "")))
    )


def is_key_refused(status: int, said: str) -> bool:
    if status == 403:  # Some hosts also use it to refuse one prompt.
        return not re.search("moderation|flagged", said, re.IGNORECASE)
    # Google and xAI answer a bad key with 400.
    return status == 401 or (status == 400 and bool(_BAD_KEY_MESSAGES.match(said)))
