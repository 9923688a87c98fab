"""Semantic Router's `providers`, as providers, aliases and catalog rows."""

from typing import Any

from routelab.config.dialects.documents import MAX_VALUES, too_large
from routelab.config.dialects.draft import Draft, Json, chat_endpoint, present, variable
from routelab.config.dialects.semantic_schema import Backend, Defaults, Model, Pricing, Providers
from routelab.config.document import Place
from routelab.core.errors import not_a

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
        self._stand_in: str | None = None
        self._handed_out = 0
        providers = draft.read(Providers, written or {}, ("providers",), False) or Providers()
        self._declared = [str(it.get("name")) for it in providers.models if isinstance(it, dict)]
        draft.taken.update(self._declared)
        for index, value in enumerate(providers.models):
            place = ("providers", "models", index)
            if model := draft.read(Model, value, place, closed=False):
                if model.name in self._members:
                    draft.error((*place, "name"), f'is "{model.name}", which is already taken')
                self._add(model, place)

        at = ("providers", "defaults")
        defaults = draft.read(Defaults, providers.defaults, at, closed=False) or Defaults()
        key = "default_model" if defaults.default_model else "model"
        name = getattr(defaults, key)
        self.default: list[Json] = self.members(name, (*at, key)) if name else []

    def members(self, name: str, place: Place) -> list[Json]:
        """Where a model is served, best first. A fragment declares no models, and may name any."""
        if name not in self._members and not self._declared:
            self._members[name] = [{"provider": self._somewhere(name, place), "model": name}]
            self._draft.add_alias(name, serving(self._members[name]))
        elif name not in self._members and name not in self._declared:
            self._draft.error(
                place, not_a(name, "one of providers.models", self._declared, "models")
            )
        members = self._members.get(name, [])
        self._handed_out += len(members)
        if self._handed_out > MAX_VALUES:
            raise too_large(self._draft.document.name)
        return members

    def alias_for(self, wanted: str, names: list[str], members: list[Json]) -> str:
        """An alias that tries the members in order: a lone model's own, else a new one."""
        if len(names) == 1 and self._draft.aliases.get(names[0]) == serving(members):
            return names[0]
        return self._draft.add_alias(wanted, serving(members))

    def _add(self, model: Model, place: Place) -> None:
        draft = self._draft
        if model.api_format not in ("openai", "anthropic"):
            problem = "is not carried over: the model is called at /chat/completions"
            draft.note((*place, "api_format"), problem)
        weighted = []
        for index, value in enumerate(model.backend_refs):
            at = (*place, "backend_refs", index)
            if backend := draft.read(Backend, value, at, closed=False):
                weighted.append((backend.weight, self._provider(model, backend, at)))
        if len(weighted) > 1:
            problem = "are not balanced: the heaviest serves, and the others are its fallbacks"
            draft.note((*place, "backend_refs"), problem)
        providers = [name for _, name in sorted(weighted, key=lambda it: -it[0])]
        members = self._members[model.name] = [
            {"provider": name, "model": model.provider_model_id or model.name}
            for name in providers or [self._somewhere(model.name, place)]
        ]
        draft.aliases[model.name] = serving(members)
        pricing = draft.read(Pricing, model.pricing, (*place, "pricing"), closed=False)
        if pricing and pricing.currency != "USD":
            draft.note((*place, "pricing"), "is not carried over: prices here are in USD")
        elif prices := present({ours: getattr(pricing, it, None) for it, ours in _PRICES.items()}):
            draft.catalog |= {(it["provider"], it["model"]): it | prices for it in members}

    def _provider(self, model: Model, backend: Backend, place: Place) -> str:
        anthropic = model.api_format == "anthropic"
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
        provider = {
            "type": "anthropic" if anthropic else "openai",
            "endpoint": chat_endpoint(url, anthropic),
            "key": key,
            "headers": headers or None,
        }
        return self._draft.add_provider(backend.name or f"{model.name}-backend", provider)

    def _somewhere(self, name: str, place: Place) -> str:
        """The provider of the models whose backend the file does not give."""
        self._draft.note(place, f'has no backend for "{name}": set {BACKEND_VARIABLE} to serve it')
        if self._stand_in is None:
            provider = {"type": "openai", "endpoint": variable(BACKEND_VARIABLE)}
            self._stand_in = self._draft.add_provider("backend", provider)
        return self._stand_in


def serving(members: list[Json]) -> Json:
    if len(members) == 1:
        return {"type": "pinned", **members[0]}
    return {"type": "group", "select": "ordered", "members": members}
