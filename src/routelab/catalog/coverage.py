"""Reports which of a config's models got a row. Names must match exactly, so a miss is easy."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from routelab.config.schema import CatalogRow
from routelab.core.wording import listing

STATES = ("matched", "manual", "unexpected")


@dataclass(frozen=True)
class Coverage:
    providers: dict[str, dict[str, list[str]]]
    """Declared models by provider and state."""

    @property
    def totals(self) -> dict[str, int]:
        counts = {
            state: sum(len(models[state]) for models in self.providers.values()) for state in STATES
        }
        return {"declared": sum(counts.values()), **counts}

    @property
    def unexpected(self) -> list[tuple[str, str]]:
        return [
            (provider, model)
            for provider, models in self.providers.items()
            for model in models["unexpected"]
        ]

    def to_dict(self) -> dict[str, Any]:
        return {"providers": self.providers, "totals": self.totals}

    def __str__(self) -> str:
        lines = []
        for provider, models in self.providers.items():
            misses = "".join(
                f" ({len(models[state])} {state}: {listing(models[state])})"
                for state in STATES[1:]
                if models[state]
            )
            declared = sum(map(len, models.values()))
            lines.append(f"{provider}: {len(models['matched'])}/{declared} matched{misses}")
        totals = ", ".join(f"{number} {state}" for state, number in self.totals.items())
        return "\n".join([*lines, f"total: {totals}"])


def measure_coverage(
    declared: dict[str, list[str]], rows: list[CatalogRow], manual: Collection[str]
) -> Coverage:
    written = {(row.provider, row.model) for row in rows}
    providers: dict[str, dict[str, list[str]]] = {}
    for provider, models in declared.items():
        states = providers[provider] = {state: [] for state in STATES}
        for model in models:
            if (provider, model) in written:
                states["matched"].append(model)
            elif model in manual or f"{provider}/{model}" in manual:
                states["manual"].append(model)
            else:
                states["unexpected"].append(model)
    return Coverage(providers)
