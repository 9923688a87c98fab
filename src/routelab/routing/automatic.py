"""The stage between the rules and the default: the cost guardrail, or an approved policy."""

from collections.abc import Sequence
from pathlib import Path

from routelab.config.loader import Config
from routelab.config.routers import Automatic
from routelab.core.verdict import label_key
from routelab.providers.targets import Target
from routelab.routing.decision import Decision
from routelab.routing.destinations import Destinations
from routelab.routing.policy_file import PolicyFile

_EASY = frozenset({"light", "easy", "low", "simple", "trivial", "1", "2", "3"})
_HARD = frozenset({"premium", "hard", "high", "complex", "difficult", "8", "9", "10"})


def policy_path(config: Config) -> Path:
    return config.path.parent / (config.settings.routing.automatic or Automatic()).policy_file


class AutomaticStage:
    def __init__(self, config: Config, settings: Automatic, destinations: Destinations) -> None:
        self._settings, self._destinations = settings, destinations
        policy = PolicyFile.read(policy_path(config)).in_force() if settings.mode == "ai" else None
        self._version = policy and policy["version"]
        self._assignments = {
            label_key(task): it for task, it in (policy or {}).get("assignments", {}).items()
        }

    def route(self, decision: Decision, default: Sequence[Target]) -> Sequence[Target]:
        """Its choice, or none to leave the request to the default."""
        if not decision.classified.is_set(decision.task_axis):
            return ()
        task = label_key(decision.classified.winners[decision.task_axis].value or "")
        if (
            self._settings.mode == "guardrail"
            and default
            and task in self._settings.cheap_task_types
        ):
            return self._guard_cost(decision, task, default[0])
        return self._follow_policy(decision, task) if task in self._assignments else ()

    def _guard_cost(self, decision: Decision, task: str, default: Target) -> Sequence[Target]:
        if (light := self._destinations.lighter(default, decision.request)) is None:
            return ()
        if self._settings.guardrail == "aggressive":
            prices = _price(default), _price(light)
            worth_it = prices[0] is not None and prices[1] is not None and prices[0] > prices[1]
        else:
            worth_it = default.catalog_row is None or default.catalog_row.tier in (None, "premium")
        if not worth_it:
            return ()
        decision.decided_by = "cost_guardrail"
        decision.reason = f'the cost guardrail moves the cheap task "{task}" off {default.model}'
        return [light]

    def _follow_policy(self, decision: Decision, task: str) -> Sequence[Target]:
        assigned = self._assignments[task]
        if not (base := self._destinations.named(assigned["model"])):
            return ()
        decision.decided_by = "policy"
        decision.reason = f'policy {self._version} assigns "{task}" to {assigned["model"]}'
        difficulty = decision.classified.winners.get("difficulty")
        if not self._settings.adjust_for_difficulty or difficulty is None:
            return base
        level = label_key(difficulty.value or "")
        tier = "easy" if level in _EASY else "hard" if level in _HARD else None
        if tier is None or (
            difficulty.confidence is not None
            and difficulty.confidence < self._settings.confidence_floor
        ):
            return base
        provider = base[0].provider
        other = assigned.get(tier) or (
            provider.light_model if tier == "easy" else provider.strong_model
        )
        if (
            not other
            or not (adjusted := self._destinations.named(other))
            or adjusted[0].name == base[0].name
        ):
            return base
        decision.reason += f", and {'an' if tier == 'easy' else 'a'} {tier} request to {other}"
        return adjusted


def _price(target: Target) -> float | None:
    row = target.catalog_row
    if row is None or row.input_cost_per_mtok is None or row.output_cost_per_mtok is None:
        return None
    return row.input_cost_per_mtok + row.output_cost_per_mtok
