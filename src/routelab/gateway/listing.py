"""`/v1/models`, in a shape that the OpenAI and the Anthropic clients both accept."""

from collections.abc import Mapping
from typing import Any

from routelab.routing.router import Router

_CAPABILITIES = ("input_modalities", "max_input_tokens", "max_output_tokens", "metadata")
_COMMON = {"object": "model", "created": 0, "type": "model", "created_at": "1970-01-01T00:00:00Z"}


def model_list(models: Mapping[str, dict[str, Any]]) -> dict[str, Any]:
    names = sorted(models)
    data = [{"id": name, "display_name": name, **_COMMON, **models[name]} for name in names]
    ends = {"first_id": names[0] if names else None, "last_id": names[-1] if names else None}
    return {"object": "list", "data": data, "has_more": False, **ends}


def routed_models(router: Router) -> dict[str, Any]:
    """List aliases and models. Unknown capabilities are left out, since empty would mean none."""
    settings = router.config.settings
    models = {name: {"owned_by": "alias"} for name in settings.aliases}
    if settings.routing.automatic is not None:
        models["auto"] = {"owned_by": "alias"}
    for name, target in router.destinations.literal.items():
        known = {
            key: value for key in _CAPABILITIES if (value := getattr(target.catalog_row, key, None))
        }
        models[name] = {"owned_by": target.provider_name, **known}
    return model_list(models)
