"""What the wire formats share. A reply is untrusted, so each value is checked as it is read."""

import json
import math
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import orjson

from routelab.catalog.prices import Usage
from routelab.config.schema import Provider
from routelab.core.errors import DataError
from routelab.providers.targets import Target

ANTHROPIC_VERSION = "2023-06-01"
MAX_TOKENS_PER_CALL = 10**9
MAX_USD_PER_CALL = 10**5


@dataclass(frozen=True, slots=True)
class Call:
    """One POST, ready to send."""

    endpoint: str = field(repr=False)
    path: str
    headers: dict[str, str] = field(repr=False)
    body: dict[str, Any]
    max_reply_bytes: int = 8 * 2**20

    @property
    def url(self) -> str:
        return url_of(self.endpoint, self.path)


def url_of(endpoint: str, path: str) -> str:
    """Add a path to an endpoint, in front of any query such as Azure's `?api-version=`."""
    root, mark, query = endpoint.partition("?")
    if not (mark and path):
        return endpoint + path
    # Azure's portal shows the URL with the path already in it.
    return f"{root.rstrip('/').removesuffix(path)}{path}?{query}"


def headers_for(provider: Provider) -> dict[str, str]:
    """Return the headers that carry the key. The provider's configured headers override them."""
    key = provider.key.strip()
    headers = {"content-type": "application/json"}
    if provider.type == "anthropic":
        headers |= {"anthropic-version": ANTHROPIC_VERSION, "x-api-key": key}
    elif key:
        headers["authorization"] = f"Bearer {key}"
    return headers | {name.lower(): value.strip() for name, value in provider.headers.items()}


def build_call(target: Target, path: str, body: dict[str, Any], extra: dict[str, Any]) -> Call:
    """A null in `extra` removes that field."""
    fields = {"model": target.model} | target.extra_body | body | extra
    return Call(
        target.provider.endpoint,
        path,
        headers_for(target.provider),
        {name: value for name, value in fields.items() if value is not None},
    )


def dig(value: Any, *steps: str | int) -> Any:
    """The value at a path, or None where the reply has another shape."""
    for step in steps:
        if isinstance(step, str):
            value = value.get(step) if isinstance(value, dict) else None
        else:
            value = value[step] if isinstance(value, list) and step < len(value) else None
    return value


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def as_object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def as_text(value: Any) -> str | None:
    return value if isinstance(value, str) else None


def as_number(value: Any, low: float = -math.inf, high: float = math.inf) -> float | None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < 1e300:
        return None
    return float(value) if low <= value <= high else None


def as_probability(value: Any) -> float | None:
    # Single-precision hosts overshoot 1 by a rounding error.
    number = as_number(value, 0, 1 + 1e-6)
    return None if number is None else min(number, 1.0)


def as_token_count(value: Any) -> int | None:
    """Return None for an impossible count, so that it is neither billed nor passed on."""
    number = as_number(value, 0, MAX_TOKENS_PER_CALL)
    return None if number is None else int(number)


def read_usage(reply: Any) -> Usage:
    usage = as_object(dig(reply, "usage"))
    sent, got = _count(usage, "prompt_tokens"), _count(usage, "completion_tokens")
    details = usage.get("prompt_tokens_details")
    if sent is None and got is None:
        sent, got = _count(usage, "input_tokens"), _count(usage, "output_tokens")
        details = usage.get("input_tokens_details")
    # OpenAI counts cached tokens inside the input total, and Anthropic beside it.
    read = _count(as_object(details), "cached_tokens") or 0
    written = _count(as_object(details), "cache_write_tokens") or 0
    uncached = None if sent is None else max(sent - read - written, 0)
    read = read or _count(usage, "cache_read_input_tokens") or 0
    written = written or _count(usage, "cache_creation_input_tokens") or 0
    if uncached is not None:
        prompt = uncached + read + written
        # Some hosts bill reasoning as output, but count it only in the total.
        if (rest := (_count(usage, "total_tokens") or 0) - prompt) > (got or 0):
            got = rest
        if not prompt and not got:  # No call is that small. Hosts that do not count send zeros.
            uncached = got = None
    for_an_hour = _count(as_object(usage.get("cache_creation")), "ephemeral_1h_input_tokens") or 0
    return Usage(uncached, got, read, written, _reported_cost(usage), for_an_hour)


def _reported_cost(usage: dict[str, Any]) -> float | None:
    """With the user's own key, OpenRouter's `cost` is only its fee, and the vendor bills the rest.

    Otherwise `upstream_inference_cost` repeats a part of `cost`, and must not be added to it.
    """
    cost = as_number(usage.get("cost"), 0, MAX_USD_PER_CALL)
    upstream = as_number(dig(usage, "cost_details", "upstream_inference_cost"), 0, MAX_USD_PER_CALL)
    if usage.get("is_byok") is True:
        return (cost or 0.0) + upstream if upstream else None
    return upstream if upstream and not cost else cost


def _count(counts: dict[str, Any], name: str) -> int | None:
    return as_token_count(counts[name]) if name in counts else None


def error_text(reply: Any) -> str | None:
    """A provider's own words about an error, from wherever its format puts them."""
    places: list[tuple[str | int, ...]] = [
        ("error",),
        ("error", "message"),
        (0, "error", "message"),
        ("message",),
        ("detail",),
        ("detail", "message"),
        ("detail", "error_type"),
        ("detail", 0, "msg"),
    ]
    return next(filter(None, (as_text(dig(reply, *place)) for place in places)), None)


def dumps(value: Any, place: str = "The reply") -> bytes:
    with suppress(orjson.JSONEncodeError):  # It refuses lone surrogates and very large integers.
        return orjson.dumps(value)
    try:
        return json.dumps(value, separators=(",", ":")).encode()
    except (ValueError, TypeError, RecursionError):
        raise DataError(f"{place} cannot be written as JSON.") from None
