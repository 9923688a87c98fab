"""Semantic Router's `providers`, as providers, aliases and catalog rows."""

from typing import Any

from routelab.config.dialects.documents import MAX_VALUES, too_large
from routelab.config.dialects.draft import Draft, Json, chat_provider, present, serving, variable
from routelab.config.dialects.semantic_schema import Backend, Defaults, Model, Pricing, Providers
from routelab.config.document import Place

BACKEND_VARIABLE = "SEMANTIC_ROUTER_BACKEND_URL"
_PRICES = {
    "prompt_per_1m": "input_cost_per_mtok",
    "completion_per_1m": "output_cost_per_mtok",
    "cached_input_per_1m": "cache_read_cost_per_mtok",
    "cache_write_per_1m": "cache_write_cost_per_mtok",
}


class Models:
    """Each model is an alias, since its name need not be the one that its backend knows."""

    def __init__(self, draft: Draft, written: Any) -> None:
        self._draft = draft
        self._members: dict[str, list[Json]] = {}
        self._placeholder: str | None = None
        self._members_returned = 0
        providers = draft.read(Providers, written or {}, ("providers",)) or Providers()
        self._declared = [
            str(entry.get("name")) for entry in providers.models if isinstance(entry, dict)
        ]
        draft.taken.update(self._declared)
        for place, model in draft.read_each(Model, providers.models, ("providers", "models")):
            if model.name in self._members:
                draft.error((*place, "name"), f'is "{model.name}", which is already taken')
            self._add(model, place)

        at = ("providers", "defaults")
        defaults = draft.read(Defaults, providers.defaults, at) or Defaults()
        key = "default_model" if defaults.default_model else "model"
        name = getattr(defaults, key)
        self.default: list[Json] = self.members(name, (*at, key)) if name else []

    def members(self, name: str, place: Place) -> list[Json]:
        """Return where a model is served, best first. A file that declares no models may name any."""
        if name not in self._members and not self._declared:
            self._members[name] = [
                {"provider": self._placeholder_provider(name, place), "model": name}
            ]
            self._draft.add_alias(name, serving(self._members[name]))
        elif name not in self._members:
            self._draft.check_name(place, name, "one of providers.models", self._declared, "models")
        members = self._members.get(name, [])
        self._members_returned += len(members)
        if self._members_returned > MAX_VALUES:
            raise too_large(self._draft.document.name)
        return members

    def alias_for(self, wanted: str, names: list[str], members: list[Json]) -> str:
        """Return an alias that tries the members in order: a single model's own, or a new one."""
        if len(names) == 1 and self._draft.aliases.get(names[0]) == serving(members):
            return names[0]
        return self._draft.add_alias(wanted, serving(members))

    def _add(self, model: Model, place: Place) -> None:
        draft = self._draft
        if model.api_format not in ("openai", "anthropic"):
            problem = "is not carried over: the model is called at /chat/completions"
            draft.note((*place, "api_format"), problem)
        backends = draft.read_each(Backend, model.backend_refs, (*place, "backend_refs"))
        weighted = [
            (backend.weight, self._provider(model, backend, at)) for at, backend in backends
        ]
        if len(weighted) > 1:
            problem = "are not balanced: the heaviest serves, and the others are its fallbacks"
            draft.note((*place, "backend_refs"), problem)
        providers = [name for _, name in sorted(weighted, key=lambda pair: -pair[0])]
        members = self._members[model.name] = [
            {"provider": name, "model": model.provider_model_id or model.name}
            for name in providers or [self._placeholder_provider(model.name, place)]
        ]
        draft.aliases[model.name] = serving(members)
        pricing = draft.read(Pricing, model.pricing, (*place, "pricing"))
        if pricing and pricing.currency != "USD":
            draft.note((*place, "pricing"), "is not carried over: prices here are in USD")
        elif prices := present(
            {ours: getattr(pricing, key, None) for key, ours in _PRICES.items()}
        ):
            draft.catalog |= {(row["provider"], row["model"]): row | prices for row in members}

    def _provider(self, model: Model, backend: Backend, place: Place) -> str:
        url = backend.base_url or backend.endpoint
        if url is None:
            self._draft.error(place, 'needs "endpoint" or "base_url"')
            url = ""
        if "://" not in url and not (backend.base_url or "").startswith("${"):
            url = f"{backend.protocol}://{url}{'' if '/' in url else '/v1'}"
        if backend.chat_path != Backend.model_fields["chat_path"].default:
            self._draft.note((*place, "chat_path"), "is not carried over")
        key, headers = backend.api_key or variable(backend.api_key_env), backend.extra_headers
        usual = backend.auth_header.lower() == "authorization"
        if key and not (usual and backend.auth_prefix in (None, "Bearer")):
            value = f"{backend.auth_prefix or ''} {key}".strip()
            key, headers = None, headers | {backend.auth_header: value}
        provider = chat_provider(url, anthropic=model.api_format == "anthropic")
        provider |= {"key": key, "headers": headers or None}
        return self._draft.add_provider(backend.name or f"{model.name}-backend", provider)

    def _placeholder_provider(self, name: str, place: Place) -> str:
        """Return the provider that is shared by the models for which the file gives no backend."""
        self._draft.note(place, f'has no backend for "{name}": set {BACKEND_VARIABLE} to serve it')
        if self._placeholder is None:
            provider = {"type": "openai", "endpoint": variable(BACKEND_VARIABLE)}
            self._placeholder = self._draft.add_provider("backend", provider)
        return self._placeholder
