"""The stage between the rules and the default: the cost guardrail, or an approved policy."""

import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from routelab.config.loader import Config
from routelab.config.routers import Automatic
from routelab.core.errors import ConfigError
from routelab.core.verdict import label_key
from routelab.providers.targets import Target
from routelab.routing.callers import stated
from routelab.routing.decision import Decision
from routelab.routing.destinations import Destinations, can_take, price_of
from routelab.routing.policy_file import Assignments, PolicyFile

DIFFICULTY = "difficulty"
_TIERS = {
    **dict.fromkeys(("light", "easy", "low", "simple", "trivial", "1", "2", "3"), "easy"),
    **dict.fromkeys(("premium", "hard", "high", "complex", "difficult", "8", "9", "10"), "hard"),
}
_SECONDS_BETWEEN_CHECKS = 1.0


def automatic_settings(config: Config) -> Automatic:
    return config.settings.routing.automatic or Automatic()


def policy_path(config: Config) -> Path:
    return config.path.parent / automatic_settings(config).policy_file


def tier_of(difficulty: str) -> str | None:
    """Return `easy`, `hard`, or None for a normal request."""
    return _TIERS.get(label_key(difficulty))


class AutomaticStage:
    def __init__(self, config: Config, settings: Automatic, destinations: Destinations) -> None:
        self._settings, self._destinations = settings, destinations
        self._path = policy_path(config).absolute()
        self._policies: dict[str | None, tuple[int, Assignments]] = {}
        self._checked_at = time.monotonic()
        self._stamp: object = None
        if settings.mode == "ai":
            self._read_if_changed()

    def route(self, decision: Decision, default: Sequence[Target]) -> Sequence[Target]:
        """Return this stage's route, or nothing to leave the request to the default."""
        if not decision.classified.is_set(decision.task_axis):
            return ()
        task = label_key(decision.classified.winners[decision.task_axis].value or "")
        if self._settings.mode == "ai":
            return self._follow_policy(decision, task)
        is_cheap = self._settings.mode == "guardrail" and task in self._settings.cheap_task_types
        return self._guard_cost(decision, task, default[0]) if is_cheap and default else ()

    def _read_if_changed(self) -> None:
        stamp = None
        with suppress(OSError, ValueError):
            status = self._path.stat()
            stamp = status.st_ino, status.st_mtime_ns, status.st_size
        if stamp != self._stamp:
            self._stamp, file = stamp, PolicyFile.read(self._path)
            policies = {}
            for scope, approval in file.standing().items():
                assignments = file.version(approval["version"])["assignments"]
                by_task = {label_key(task): models for task, models in assignments.items()}
                policies[scope] = approval["version"], by_task
            self._policies = policies

    def _guard_cost(self, decision: Decision, task: str, default: Target) -> Sequence[Target]:
        if (light := self._destinations.lighter(default, decision.request)) is None:
            return ()
        if self._settings.guardrail == "aggressive":
            before, after = price_of(default), price_of(light)
            worth_it = before is not None and after is not None and before > after
        else:
            worth_it = default.catalog_row is None or default.catalog_row.tier in (None, "premium")
        if not worth_it:
            return ()
        decision.decided_by = "cost_guardrail"
        decision.reason = f'the cost guardrail moves the cheap task "{task}" off {default.model}'
        return [light]

    def _follow_policy(self, decision: Decision, task: str) -> Sequence[Target]:
        # An approval or a revert must reach a running gateway, whose config has not changed.
        if (now := time.monotonic()) - self._checked_at >= _SECONDS_BETWEEN_CHECKS:
            self._checked_at = now
            with suppress(ConfigError):  # A broken file leaves the last good policy in force.
                self._read_if_changed()
        application = stated(decision.request, "application")
        scope = application if application in self._policies else None
        version, assignments = self._policies.get(scope, (0, {}))
        if not (assigned := assignments.get(task)):
            return ()
        if not (base := self._destinations.named(assigned["model"])):
            return ()
        tier = self._tier(decision)
        adjusted = self._adjusted(decision, assigned.get(tier), tier, base[0]) if tier else ()
        if adjusted and adjusted[0].name == base[0].name:
            adjusted = ()
        decision.decided_by = "policy"
        decision.reason = f'policy {version} assigns "{task}" to {assigned["model"]}'
        if adjusted:
            article = "an" if tier == "easy" else "a"
            decision.reason += f", and {article} {tier} request to {adjusted[0].model}"
        decision.policy = {
            "version": version,
            "source": "global" if scope is None else "application",
            "base": assigned["model"],
            "adjusted_for": tier if adjusted else None,
        }
        return adjusted or base

    def _tier(self, decision: Decision) -> str | None:
        if not self._settings.adjust_for_difficulty or not decision.classified.is_set(DIFFICULTY):
            return None
        verdict = decision.classified.winners[DIFFICULTY]
        confidence = verdict.threshold_score if verdict.confidence is None else verdict.confidence
        if confidence is not None and confidence < self._settings.confidence_floor:
            return None
        return tier_of(verdict.value or "")

    def _adjusted(
        self, decision: Decision, named: str | None, tier: str, base: Target
    ) -> Sequence[Target]:
        """The policy's own model for the tier, else the provider's light or strong one."""
        request, strong = decision.request, base.provider.strong_model
        if named:
            targets = self._destinations.named(named)
        elif tier == "easy":
            targets = list(filter(None, [self._destinations.lighter(base, request)]))
        else:
            targets = self._destinations.at(base.provider_name, strong, request) if strong else []
        return targets if targets and can_take(targets[0], request) else ()
