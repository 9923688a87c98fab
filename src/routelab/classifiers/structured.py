"""Chat calls that ask for JSON, and the strict reading of what comes back."""

import json
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

from routelab.providers.targets import Target
from routelab.providers.wire import Call, build_call

_BOUNDS = frozenset(
    {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
    | {"minLength", "maxLength", "maxItems"}
)


class UnusableReplyError(Exception):
    """Its message becomes the rationale of a failed verdict."""


class NamedSchema(NamedTuple):
    name: str
    schema: dict[str, Any]


def json_call(
    target: Target,
    system: str,
    messages: Sequence[Sequence[str]],
    schema: NamedSchema | None,
    max_tokens: int,
    extra: dict[str, Any],
    limit_field: str = "max_completion_tokens",
) -> Call:
    """`messages` are pairs of role and text. With no schema, any JSON object is asked for."""
    turns = [{"role": role, "content": text} for role, text in messages]
    if target.provider.type == "anthropic":
        body: dict[str, Any] = {"system": system, "messages": turns, "max_tokens": max_tokens}
        if schema:
            # Anthropic refuses a schema that has bounds. They are still checked on the reply.
            unbounded = without_keywords(schema.schema, _BOUNDS, int | float)
            body["output_config"] = {"format": {"type": "json_schema", "schema": unbounded}}
        return build_call(target, "/v1/messages", body, extra)
    body = {
        "messages": [{"role": "system", "content": system}, *turns],
        "max_tokens" if target.provider.type == "ollama" else limit_field: max_tokens,
        "response_format": {"type": "json_object"},
    }
    if schema:
        wrapper = {"name": schema.name, "strict": True, "schema": schema.schema}
        body["response_format"] = {"type": "json_schema", "json_schema": wrapper}
    return build_call(target, "/chat/completions", body, extra)


def without_keywords(schema: Any, names: Container[str], of_type: Any) -> Any:
    """Copy a schema without these keywords. `of_type` tells them from properties of that name."""
    if isinstance(schema, list):
        return [without_keywords(element, names, of_type) for element in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: without_keywords(value, names, of_type)
        for key, value in schema.items()
        if key not in names or not isinstance(value, of_type)
    }


def parse_json(text: str | None, may_be_fenced: bool) -> Any:
    """Return the JSON that is the whole of a reply's text."""
    text = (text or "").strip()
    if not text:
        raise UnusableReplyError("the reply holds no text")
    if may_be_fenced and text.startswith("```"):
        text = text.removeprefix("```").removeprefix("json").removesuffix("```")
    try:
        return json.loads(text, object_pairs_hook=_without_repeats, parse_constant=_refuse)
    except (ValueError, RecursionError):
        raise UnusableReplyError(f"the reply is not JSON: {text[:1000]}") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        raise UnusableReplyError("the reply gives a key twice")
    return found


def _refuse(constant: str) -> None:
    raise UnusableReplyError(f"the reply holds {constant}, which is not a number")
