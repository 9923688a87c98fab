"""From an alias or a model name to the providers to try, in order."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from routelab.config.loader import Config
from routelab.config.schema import Alias, CatalogRow, Member, Provider

_FIGURES = {
    "cheapest_input": "input_cost_per_mtok",
    "cheapest_output": "output_cost_per_mtok",
    "fastest": "latency_ms_p50",
}


@dataclass(frozen=True, slots=True)
class Target:
    provider_name: str
    provider: Provider
    model: str
    catalog_row: CatalogRow | None


def model_target(config: Config, model: str) -> Target:
    return _target(config, config.settings.provider_of(model) or "", model)


def alias_targets(
    config: Config, name: str, pick: Callable[[int], int] = random.randrange
) -> list[Target]:
    """The selected member, then the group's other direct members in declared order."""
    alias = config.settings.aliases[name]
    members = alias.destinations
    chosen = _select(config, alias, members, pick)
    siblings = [
        _target(config, member.provider, member.model)
        for index, member in enumerate(members)
        if index != chosen and member.provider in config.settings.providers
    ]
    primary = members[chosen]
    if primary.provider in config.settings.providers:
        return [_target(config, primary.provider, primary.model), *siblings]
    nested = alias_targets(config, primary.provider, pick)[0]
    return [_target(config, nested.provider_name, primary.model or nested.model), *siblings]


def reachable_targets(config: Config, name: str) -> list[Target]:
    """Every target that the alias could ever select, whatever chance decides."""
    found: dict[tuple[str, str], Target] = {}
    visited = set()
    pending: list[tuple[str, str | None]] = [(name, None)]
    for step in pending:
        if step in visited:
            continue
        visited.add(step)
        destination, model = step
        if alias := config.settings.aliases.get(destination):
            pending += [(member.provider, model or member.model) for member in alias.destinations]
        else:
            target = _target(config, destination, model)
            found[destination, target.model] = target
    return list(found.values())


def _select(
    config: Config, alias: Alias, members: Sequence[Member], pick: Callable[[int], int]
) -> int:
    if alias.type == "pinned" or alias.select == "ordered":
        return 0
    if alias.select == "random":
        return pick(len(members))
    rows = (config.catalog.get((member.provider, member.model or "")) for member in members)
    figures = [getattr(row, _FIGURES[alias.select], None) for row in rows]
    # An unknown figure ranks last, and a tie goes to the first declared.
    return min(range(len(members)), key=lambda i: (figures[i] is None, figures[i] or 0))


def _target(config: Config, provider_name: str, model: str | None) -> Target:
    provider = config.settings.providers[provider_name]
    model = model or next(iter(provider.models), "")
    return Target(provider_name, provider, model, config.catalog.get((provider_name, model)))
