"""Caps on spending and on requests, by UTC calendar day or month."""

import time
from collections import defaultdict
from collections.abc import Sequence

from routelab.config.routers import Budget
from routelab.providers.targets import Target
from routelab.routing.callers import stated
from routelab.routing.decision import Decision, RefusedError
from routelab.routing.destinations import Destinations

Account = tuple[str, str]
"""What is counted, and the day or month."""


class Ledger:
    def __init__(self) -> None:
        self.totals: dict[Account, float] = defaultdict(float)
        self.unsaved: dict[Account, float] = defaultdict(float)

    def add(self, account: Account, amount: float) -> None:
        self.totals[account] += amount
        self.unsaved[account] += amount


class Budgets:
    def __init__(
        self, budgets: Sequence[Budget], ledger: Ledger, destinations: Destinations
    ) -> None:
        self._budgets = [it for it in budgets if it.enabled]
        self._ledger, self._destinations = ledger, destinations

    def __bool__(self) -> bool:
        return bool(self._budgets)

    def block_early(self, decision: Decision) -> None:
        """A request that will be blocked wherever it goes should not pay for a classifier."""
        self._block(decision, self._breached(decision, None))

    def apply(self, decision: Decision) -> None:
        breached = self._breached(decision, decision.targets[0])
        self._block(decision, breached)
        downgrading = next((it for it in breached if it.action == "downgrade"), None)
        if downgrading and (
            light := self._destinations.lighter(decision.targets[0], decision.request)
        ):
            chain = self._destinations.with_fallbacks([light], decision.request)
            decision.override(
                "budget",
                [it for it in chain if it.name != decision.targets[0].name],
                f"{_describe(downgrading)} is used up, so the light model serves",
            )
            decision.basis = decision.decided_by
            decision.decided_by, decision.cached, decision.cache_key = "budget", None, None
            decision.escalation = decision.pin_slot = None  # The downgrade ends with the period.
            self._block(decision, self._breached(decision, light))
        # A fallback must not spend what a cap on its own provider or model forbids.
        allowed = [
            it
            for it in decision.targets[1:]
            if not any(cap.action == "block" for cap in self._breached(decision, it))
        ]
        decision.targets = [decision.targets[0], *allowed]
        for budget in self._covering(decision, decision.targets[0]):
            used = self._used(budget, decision.now)
            if used >= budget.limit or (
                budget.warning_threshold and used >= budget.warning_threshold * budget.limit
            ):
                share = f"{used / budget.limit:.0%} used" if used < budget.limit else "used up"
                decision.warnings.append(f"Note that {_describe(budget)} is {share}.")

    def charge(
        self, decision: Decision, target: Target | None, cost: float | None, requests: int = 0
    ) -> None:
        """With no target, it is what classifiers cost, which only global budgets see."""
        amounts = {"spend": cost or 0.0, "requests": requests}
        covering = (
            self._covering(decision, target)
            if target
            else [it for it in self._budgets if not it.dimension]
        )
        # Two budgets on one thing, say an alert and a block, share one account.
        for account, metric in {_account(it, decision.now): it.metric for it in covering}.items():
            if amounts[metric]:
                self._ledger.add(account, amounts[metric])

    def _covering(self, decision: Decision, target: Target | None) -> list[Budget]:
        def value_of(dimension: str) -> str | None:
            if dimension in ("provider", "model"):
                return (
                    None
                    if target is None
                    else (target.provider_name if dimension == "provider" else target.model)
                )
            return stated(decision.request, dimension)

        return [
            it for it in self._budgets if it.dimension is None or value_of(it.dimension) == it.value
        ]

    def _used(self, budget: Budget, now: float) -> float:
        # Ten charges of 0.1 sum to a hair under 1, and must use up a budget of 1.
        return round(self._ledger.totals.get(_account(budget, now), 0.0), 10)

    def _breached(self, decision: Decision, target: Target | None) -> list[Budget]:
        return [
            it
            for it in self._covering(decision, target)
            if self._used(it, decision.now) >= it.limit
        ]

    def _block(self, decision: Decision, breached: Sequence[Budget]) -> None:
        for budget in breached:
            if budget.action == "block":
                raise RefusedError(
                    429, f"{_describe(budget)} is used up", "budget", "budget_exceeded"
                )


def _account(budget: Budget, now: float) -> Account:
    period = time.strftime("%Y-%m-%d" if budget.period == "day" else "%Y-%m", time.gmtime(now))
    return f"{budget.metric}:{budget.dimension or ''}:{budget.value or ''}", period


def _describe(budget: Budget) -> str:
    amount = (
        f"${budget.limit:,.10g}" if budget.metric == "spend" else f"{budget.limit:,.0f} requests"
    )
    scope = f' for {budget.dimension} "{budget.value}"' if budget.dimension else ""
    name = f' "{budget.name}"' if budget.name else ""
    return f"the budget{name} of {amount} a {budget.period}{scope}"
