"""`/v1/models`, in a shape that the OpenAI and the Anthropic clients both accept."""

from collections.abc import Mapping
from typing import Any

from routelab.routing.router import Router

_CAPABILITIES = ("input_modalities", "max_input_tokens", "max_output_tokens", "metadata")


def model_list(models: Mapping[str, dict[str, Any]]) -> dict[str, Any]:
    names = sorted(models)
    data = [
        {
            "id": name,
            "object": "model",
            "created": 0,
            "type": "model",
            "display_name": name,
            "created_at": "1970-01-01T00:00:00Z",
        }
        | models[name]
        for name in names
    ]
    ends = {"first_id": names[0] if names else None, "last_id": names[-1] if names else None}
    return {"object": "list", "data": data, "has_more": False, **ends}


def routed_models(router: Router) -> dict[str, Any]:
    """What is not known is left out: an empty list would claim that a model accepts nothing."""
    models: dict[str, dict[str, Any]] = {
        name: {"owned_by": "alias"} for name in router.config.settings.aliases
    }
    if router.config.settings.routing.automatic is not None:
        models["auto"] = {"owned_by": "alias"}
    for name, target in router.destinations.literal.items():
        known = {
            key: value for key in _CAPABILITIES if (value := getattr(target.catalog_row, key, None))
        }
        models[name] = {"owned_by": target.provider_name, **known}
    return model_list(models)
