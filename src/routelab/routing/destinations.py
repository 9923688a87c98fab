"""From what a rule or a client names to the providers to try, in order."""

from collections.abc import Sequence
from functools import cached_property

from routelab.config.loader import Config
from routelab.core.errors import suggest
from routelab.core.request import Request
from routelab.providers.targets import (
    Pick,
    Target,
    alias_targets,
    pick_at_random,
    reachable_targets,
    target_at,
)
from routelab.routing.decision import RefusedError


class Destinations:
    def __init__(self, config: Config) -> None:
        self._config = config
        settings = config.settings
        self.pick: Pick = pick_at_random
        self.providers = {
            name: it for name, it in settings.providers.items() if it.enabled and it.chats
        }
        self.literal = {
            model: target_at(config, name, model)
            for name in sorted(self.providers, reverse=True)  # So that the first by name stands.
            for model in self.providers[name].models
        }
        self._fixed: dict[str, list[Target]] = {}

    def named(self, name: str) -> list[Target]:
        """The targets of a pinned or group alias, or of a declared model, less any that are off."""
        if (targets := self._fixed.get(name)) is not None:
            return targets
        if name not in self._config.settings.aliases:
            return [self.literal[name]] if name in self.literal else []
        targets = [
            it
            for it in alias_targets(self._config, name, self.pick)
            if it.provider_name in self.providers
        ]
        if name in self._single:
            self._fixed[name] = targets
        return targets

    @cached_property
    def _single(self) -> set[str]:
        """The aliases that leave nothing to chance."""
        aliases = {name: it for name, it in self._config.settings.aliases.items() if it.type}
        return {
            name
            for name, alias in aliases.items()
            if len(reachable_targets(self._config, name)) == 1
            or (
                alias.select != "random"
                and not any(it.provider in aliases for it in alias.destinations)
            )
        }

    def at(self, provider: str, model: str | None, request: Request) -> list[Target]:
        """With no model named, the provider's first; if it declares none, the client's own."""
        if provider not in self.providers:
            return []
        model = model or next(iter(self.providers[provider].models), request.model)
        return [target_at(self._config, provider, model)]

    def pass_through(self, request: Request) -> list[Target]:
        """The route for a model that the config does not declare, or a refusal."""
        settings, model = self._config.settings, request.model
        if allowed := settings.routing.pass_through:
            named = request.body.get("provider")
            prefix, _, rest = model.partition("/")
            if not isinstance(named, str) and rest and prefix in settings.providers:
                named, model = prefix, rest
            if not isinstance(named, str) and isinstance(allowed, str):
                named = allowed
            if isinstance(named, str):
                if targets := self.at(named, model, request):
                    return targets
                hint = suggest(named, self.providers, "providers")
                raise RefusedError(
                    400,
                    f'provider "{named[:200]}" is not connected. {hint}',
                    "passthrough",
                    "provider_not_connected",
                )
        if (owner := settings.provider_of(model)) and not settings.providers[owner].enabled:
            raise RefusedError(
                400,
                f'model "{model}" is at "{owner}", which is not connected',
                "literal",
                "provider_not_connected",
            )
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
        chain = {it.name: it for it in targets}
        for name in [*listed, *scoped]:
            for target in self.at(
                name,
                None if self.providers.get(name, first.provider).models else first.model,
                request,
            ):
                if name in listed or can_take(target, request):
                    chain.setdefault(target.name, target)
        return list(chain.values())

    def lighter(self, target: Target, request: Request) -> Target | None:
        """The provider's light model, if it is another and can take the request."""
        light = target.provider.light_model
        if light is None or light == target.model:
            return None
        found = target_at(self._config, target.provider_name, light)
        return found if can_take(found, request) else None


def can_take(target: Target, request: Request) -> bool:
    """False only if the catalog says that the model takes text alone and the request has more."""
    modalities = target.catalog_row and target.catalog_row.input_modalities
    return not modalities or set(modalities) != {"text"} or not request.has_attachment
