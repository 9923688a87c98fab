"""From an alias or a model name to the providers to try, in order."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from routelab.catalog.abilities import Abilities, abilities_of
from routelab.config.loader import Config
from routelab.config.schema import Alias, CatalogRow, Member, Provider
from routelab.core.redaction import Redactor, secrets_in_url

_RANKED_BY = {
    "cheapest_input": "input_cost_per_mtok",
    "cheapest_output": "output_cost_per_mtok",
    "fastest": "latency_ms_p50",
}


@dataclass(frozen=True)
class Target:
    provider_name: str
    provider: Provider
    model: str
    catalog_row: CatalogRow | None
    extra_body: dict[str, Any]

    @property
    def name(self) -> str:
        return f"{self.provider_name}/{self.model}"

    @cached_property
    def abilities(self) -> Abilities:
        return abilities_of(self.model, self.catalog_row)

    def redact(self, text: str) -> str:
        """Providers quote keys back in their errors, which clients see and the store keeps."""
        values = (self.provider.key, *self.provider.headers.values())
        words = [word for value in values for word in value.split()]
        return Redactor([*words, *secrets_in_url(self.provider.endpoint)])(text)


Pick = Callable[[Sequence[Member]], int]
"""Chooses among the members of a group that selects at random."""


def pick_at_random(members: Sequence[Member]) -> int:
    return random.randrange(len(members))


def model_target(config: Config, model: str) -> Target:
    return target_at(config, config.settings.provider_of(model) or "", model)


def alias_targets(config: Config, name: str, pick: Pick = pick_at_random) -> list[Target]:
    """The selected member, then the group's other direct members in declared order."""
    alias = config.settings.aliases[name]
    enabled = [member for member in alias.destinations if not _is_off(config, member)]
    members = enabled or alias.destinations
    chosen = _select(config, alias, members, pick)
    siblings = [
        target_at(config, member.provider, member.model, member.extra_body)
        for index, member in enumerate(members)
        if index != chosen and member.provider in config.settings.providers
    ]
    primary = members[chosen]
    if primary.provider in config.settings.providers:
        return [target_at(config, primary.provider, primary.model, primary.extra_body), *siblings]
    nested = alias_targets(config, primary.provider, pick)[0]
    extra_body = nested.extra_body | primary.extra_body
    first = target_at(config, nested.provider_name, primary.model or nested.model, extra_body)
    return [first, *siblings]


def reachable_targets(config: Config, name: str) -> list[Target]:
    """Return every target that the alias could select, including by random choice."""
    found: dict[tuple[str, str], Target] = {}
    visited = set()
    pending: list[tuple[str, str | None, dict[str, Any]]] = [(name, None, {})]
    for destination, model, extra_body in pending:
        if (destination, model) in visited:
            continue
        visited.add((destination, model))
        if alias := config.settings.aliases.get(destination):
            pending += [
                (member.provider, model or member.model, member.extra_body | extra_body)
                for member in alias.destinations
            ]
        else:
            target = target_at(config, destination, model, extra_body)
            found[destination, target.model] = target
    return list(found.values())


def _is_off(config: Config, member: Member) -> bool:
    provider = config.settings.providers.get(member.provider)
    return provider is not None and not provider.enabled


def _select(config: Config, alias: Alias, members: Sequence[Member], pick: Pick) -> int:
    if alias.type == "pinned" or alias.select == "ordered":
        return 0
    if alias.select == "random":
        return pick(members)
    rows = (config.catalog.get((member.provider, member.model or "")) for member in members)
    figures = [getattr(row, _RANKED_BY[alias.select], None) for row in rows]
    # An unknown figure ranks last, and a tie goes to the first declared.
    return min(range(len(members)), key=lambda i: (figures[i] is None, figures[i] or 0))


def target_at(
    config: Config, provider_name: str, model: str | None, extra_body: dict[str, Any] | None = None
) -> Target:
    provider = config.settings.providers[provider_name]
    model = model or next(iter(provider.models), "")
    return Target(
        provider_name, provider, model, config.catalog.get((provider_name, model)), extra_body or {}
    )
