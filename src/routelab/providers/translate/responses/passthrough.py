"""When a provider is called through the Responses API, and a request that needs no translation."""

from routelab.core.errors import DataError
from routelab.core.request import Request
from routelab.providers.targets import Target
from routelab.providers.translate.fields import Json
from routelab.providers.translate.responses import reasoning
from routelab.providers.translate.responses.events import ID_PREFIX
from routelab.providers.translate.responses.request_from_chat import responses_fields
from routelab.providers.translate.responses.request_to_chat import SEND_IT_ALL, refuse_background
from routelab.providers.wire import as_text

_OPENAI = "https://api.openai.com/"


def uses_responses(target: Target, request: Request) -> bool:
    """A Responses client gets that API wherever it is spoken, and others only if they need it."""
    provider, abilities = target.provider, target.abilities
    if provider.type == "anthropic" or provider.responses_api is False:
        return False
    if request.format == "responses":
        is_openai = provider.endpoint.startswith(_OPENAI)
        return provider.responses_api or is_openai or abilities.tools_need_responses
    if not (abilities.tools_need_responses and request.has_tools):
        return False
    effort = request.effort or as_text(target.extra_body.get("reasoning_effort"))
    return abilities.reasons_at(effort and abilities.nearest_effort(effort))


def passthrough_request(body: Json, target: Target) -> Json:
    """Name the model, add its configured fields, and take out reasoning items that it never made."""
    refuse_background(body)
    if (as_text(body.get("previous_response_id")) or "").startswith(ID_PREFIX):
        problem = "this response came from a provider that does not store responses."
        raise DataError(f"previous_response_id: {problem} {SEND_IT_ALL}")
    request = body | {"model": target.model}
    if isinstance(items := body.get("input"), list):
        request["input"] = [item for item in items if not reasoning.is_ours(item)]
    for name, value in responses_fields(target.extra_body).items():
        own = request.setdefault(name, value)
        # A client that asks only for a summary of the reasoning has not chosen the effort.
        if name in ("reasoning", "text") and isinstance(own, dict) and isinstance(value, dict):
            request[name] = value | own
    return request
