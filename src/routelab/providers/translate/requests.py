"""A client's request, as a provider of either format takes it."""

from routelab.catalog.abilities import Abilities, abilities_of
from routelab.core.errors import DataError
from routelab.providers.translate.caching import settle_marks
from routelab.providers.translate.fields import Format, Json, optional
from routelab.providers.translate.request_to_anthropic import anthropic_request
from routelab.providers.translate.request_to_openai import openai_request

# Anthropic requires a limit, and each of its models allows this one.
_FALLBACK_MAX_TOKENS = 4096
# A model that thinks can use that up before it answers, so one that is known to allow more gets more.
_AMPLE_MAX_TOKENS = 32_000


def translate_request(
    body: Json,
    source: Format,
    target: Format,
    *,
    model: str,
    default_max_tokens: int | None,
    abilities: Abilities | None = None,
) -> Json:
    """Raises DataError for a malformed part, or one that the target's format cannot express."""
    if not isinstance(body, dict):
        raise DataError("A chat request must be a JSON object.")
    abilities = abilities or abilities_of(model)
    if source == target:
        request = body | {"model": model}
    elif target == "openai":
        request = openai_request(body, model, abilities)
    else:
        request = anthropic_request(body, model)
        settle_marks(request, body, may_add=abilities.cache_control)

    has_limit = request.get("max_tokens") is not None
    if target == "anthropic":
        if not has_limit:
            allowed = abilities.max_output_tokens or _FALLBACK_MAX_TOKENS
            request["max_tokens"] = default_max_tokens or min(allowed, _AMPLE_MAX_TOKENS)
        return request
    if default_max_tokens and not has_limit and request.get("max_completion_tokens") is None:
        request[abilities.limit_field] = default_max_tokens
    if request.get("stream"):
        options = optional(request, "stream_options", dict) or {}
        request["stream_options"] = options | {"include_usage": True}
    return request
