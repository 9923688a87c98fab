"""From what a rule or a client names to the providers to try, in order."""

from collections.abc import Sequence
from typing import Any

from routelab.catalog.prices import Usage, cost_of
from routelab.config.loader import Config
from routelab.config.routers import PolicyRouter, SimpleRouter
from routelab.core.errors import suggest
from routelab.core.record import MAX_NAME_CHARS
from routelab.core.request import Request
from routelab.providers.targets import Pick, Target, alias_targets, pick_at_random, target_at
from routelab.routing.decision import RefusedError


class Destinations:
    def __init__(self, config: Config) -> None:
        self._config = config
        settings = config.settings
        self.pick: Pick = pick_at_random
        self.providers = {
            name: provider
            for name, provider in settings.providers.items()
            if provider.enabled and provider.chats
        }
        self._declared = {
            (name, model): target_at(config, name, model)
            for name, provider in self.providers.items()
            for model in (None, *provider.models)
        }
        self.literal = {
            model: self._declared[name, model]
            for name in sorted(self.providers, reverse=True)  # So that the first by name wins.
            for model in self.providers[name].models
        }
        self._fixed: dict[str, list[Target]] = {}
        self._mentioned = _mentioned_models(config)

    def offers(self, provider: str, model: str, requested: str) -> bool:
        """Whether this config can still send a request for `requested` to that model."""
        if provider not in self.providers:
            return False
        if declared := self.providers[provider].models:
            return model in declared
        return model == requested or model in self._mentioned

    def named(self, name: str) -> list[Target]:
        """The targets of a pinned or group alias, or of a declared model, less any that are off."""
        if (targets := self._fixed.get(name)) is not None:
            return targets
        if (alias := self._config.settings.aliases.get(name)) is None or alias.type is None:
            return [self.literal[name]] if name in self.literal else []
        targets = [
            target
            for target in alias_targets(self._config, name, self.pick)
            if target.provider_name in self.providers
        ]
        if self._is_deterministic(name):
            self._fixed[name] = targets
        return targets

    def _is_deterministic(self, name: str) -> bool:
        aliases = self._config.settings.aliases
        members = aliases[name].destinations
        draws = aliases[name].select == "random" and len(members) > 1
        return not draws and not any(member.provider in aliases for member in members)

    def at(self, provider: str, model: str | None, request: Request) -> list[Target]:
        """With no model named, the provider's first; if it declares none, the client's own."""
        if provider not in self.providers:
            return []
        if not model and (first := self._declared[provider, None]).model:
            return [first]
        return [self.target(provider, model or request.model)]

    def target(self, provider: str, model: str, extra_body: dict[str, Any] | None = None) -> Target:
        """A declared model's target is shared, so that its abilities are worked out only once."""
        shared = None if extra_body else self._declared.get((provider, model))
        return shared or target_at(self._config, provider, model, extra_body)

    def pass_through(self, request: Request) -> list[Target]:
        """The route for a model that the config does not declare, or a refusal."""
        settings, model = self._config.settings, request.model
        if (allowed := settings.routing.pass_through) and len(model) <= MAX_NAME_CHARS:
            named = request.body.get("provider")
            prefix, _, rest = model.partition("/")
            if not isinstance(named, str) and rest and prefix in settings.providers:
                named, model = prefix, rest
            if not isinstance(named, str) and isinstance(allowed, str):
                named = allowed
            if isinstance(named, str):
                if targets := self.at(named, model, request):
                    return targets
                hint = suggest(named[:200], self.providers, "providers")
                message = f'provider "{named[:200]}" is not connected. {hint}'
                raise RefusedError(400, message, "passthrough", "provider_not_connected")
        if (owner := settings.provider_of(model)) and not settings.providers[owner].enabled:
            message = f'model "{model}" is at "{owner}", which is not connected'
            raise RefusedError(400, message, "literal", "provider_not_connected")
        hint = suggest(model[:200], [*self.literal, *settings.aliases], "choices")
        message = f'model "{model[:200]}" is not a configured provider model or alias. {hint}'
        raise RefusedError(400, message, "literal", "model_not_found")

    def with_fallbacks(self, targets: Sequence[Target], request: Request) -> Sequence[Target]:
        """The route and its group, then `fallback_providers`, then what `fallback_scope` adds."""
        routing, first = self._config.settings.routing, targets[0]
        if not routing.fallback_providers and routing.fallback_scope == "none":
            return targets
        listed = [name for name in routing.fallback_providers if name != first.provider_name]
        scoped = {
            "none": [],
            "same-provider": [first.provider_name],
            "cross-provider": [name for name in self.providers if name != first.provider_name],
        }[routing.fallback_scope]
        chain = {target.name: target for target in targets}
        for name in [*listed, *scoped]:
            model = None if self.providers.get(name, first.provider).models else first.model
            for target in self.at(name, model, request):
                if name in listed or can_take(target, request):
                    chain.setdefault(target.name, target)
        return list(chain.values())

    def able_to_take(self, targets: Sequence[Target], request: Request) -> list[Target]:
        """Those of a route that can take the request, or else its provider's cheapest that can.

        No other provider is tried, since the route may be what keeps the request private.
        """
        if able := [target for target in targets if can_take(target, request)]:
            return able
        name, models = targets[0].provider_name, targets[0].provider.models
        others = (self.target(name, model) for model in models)
        able = [target for target in others if can_take(target, request)]
        # A model that the catalog does not describe is a guess, so it comes last.
        return sorted(able, key=lambda one: (one.catalog_row is None, price_of(one) or 0.0))[:1]

    def lighter(self, target: Target, request: Request) -> Target | None:
        """Return the provider's light model, if it costs no more and can take the request."""
        light = target.provider.light_model
        if light is None or light == target.model:
            return None
        found = self.target(target.provider_name, light)
        before, after = price_of(target), price_of(found)
        costs_more = before is not None and after is not None and after > before
        return found if can_take(found, request) and not costs_more else None


def _mentioned_models(config: Config) -> set[str | None]:
    """Collect every model that the config names. A provider that declares no models may be sent these."""
    settings = config.settings
    found = {member.model for alias in settings.aliases.values() for member in alias.destinations}
    for provider in settings.providers.values():
        found.update(provider.models, [provider.light_model, provider.strong_model])
    for router in settings.routers:
        if isinstance(router, PolicyRouter):
            found.update(rule.model for rule in router.config.rules)
        elif isinstance(router, SimpleRouter):
            found.add(router.config.default_model)
    return found


def price_of(target: Target) -> float | None:
    """Price a million tokens in and a million out, at the rates for a short prompt."""
    price = cost_of(Usage(1, 1), target.catalog_row)
    return None if price is None else round(price * 10**6, 10)


def accepts(target: Target, modalities: frozenset[str]) -> bool:
    """Tell whether the catalog lists these modalities. A model that it lacks accepts none."""
    return modalities.issubset((target.catalog_row and target.catalog_row.input_modalities) or ())


def can_take(target: Target, request: Request) -> bool:
    """False only if the model is known to take text alone, or less text, and the request has more."""
    modalities = target.catalog_row and target.catalog_row.input_modalities
    if modalities and set(modalities) == {"text"} and request.has_attachment:
        return False
    limit = target.abilities.max_input_tokens
    return limit is None or request.estimated_tokens <= limit
