"""Caps on spending and on requests, by UTC calendar day or month."""

import asyncio
import time
from collections.abc import Iterable, Sequence

from routelab.catalog.prices import Usage, cost_of
from routelab.classifiers.remote import Remote
from routelab.config.loader import Config
from routelab.config.routers import Budget
from routelab.config.schema import CatalogRow
from routelab.core.ledger import Account, Ledger, Reservation
from routelab.providers.targets import Target
from routelab.providers.wire import Call
from routelab.routing.callers import stated
from routelab.routing.decision import Decision, RefusedError
from routelab.routing.destinations import Destinations

MOST_SECONDS_TO_WAIT = 30.0
_SECONDS_BETWEEN_CHECKS = 0.02
_ASSUMED_INPUT_PRICE, _ASSUMED_OUTPUT_PRICE = 5.0, 25.0
"""USD for a million tokens, where the catalog has no price at all."""


class Budgets:
    def __init__(self, config: Config, ledger: Ledger, destinations: Destinations) -> None:
        self._budgets = [budget for budget in config.settings.budgets if budget.enabled]
        self._global = [budget for budget in self._budgets if not budget.dimension]
        self._ledger, self._destinations = ledger, destinations
        self._highest_prices = _highest_prices(config.catalog.values() if self._budgets else ())

    def __bool__(self) -> bool:
        return bool(self._budgets)

    def block_early(self, decision: Decision) -> None:
        """A request that will be blocked wherever it goes should not pay for a classifier."""
        self._block(decision, self._breached(decision, None))

    def apply(self, decision: Decision) -> None:
        breached = self._breached(decision, decision.targets[0])
        self._block(decision, breached)
        downgrading = next((budget for budget in breached if budget.action == "downgrade"), None)
        if downgrading and (
            light := self._destinations.lighter(decision.targets[0], decision.request)
        ):
            chain = self._destinations.with_fallbacks([light], decision.request)
            decision.override(
                "budget",
                [target for target in chain if target.name != decision.targets[0].name],
                f"{_describe(downgrading)} is used up, so the light model serves",
            )
            decision.basis = decision.decided_by
            decision.decided_by, decision.cached, decision.cache_key = "budget", None, None
            decision.escalation = decision.pin_slot = None  # The downgrade ends with the period.
            self._block(decision, self._breached(decision, light))
        # A fallback must not spend what a cap on its own provider or model forbids.
        allowed = [
            fallback
            for fallback in decision.targets[1:]
            if not any(cap.action == "block" for cap in self._breached(decision, fallback))
        ]
        decision.targets = [decision.targets[0], *allowed]
        for budget in self._covering(decision, decision.targets[0]):
            used = self._used(budget, decision)
            if used >= budget.limit or (
                budget.warning_threshold and used >= budget.warning_threshold * budget.limit
            ):
                share = f"{used / budget.limit:.0%} used" if used < budget.limit else "used up"
                decision.warnings.append(f"Note that {_describe(budget)} is {share}.")

    async def reserve(self, decision: Decision, target: Target, usage: Usage) -> Reservation:
        """Reserve the cost of one attempt at answering, or raise RefusedError.

        While the calls in flight may use up a budget that blocks, this waits for their bills.
        Most cost far less than their estimate, so refusing at once would be wrong.
        """
        covering, now = self._covering(decision, target), decision.now
        blocking = [budget for budget in covering if budget.action == "block"]
        deadline = time.monotonic() + MOST_SECONDS_TO_WAIT
        while full := [budget for budget in blocking if self._is_committed(budget, decision)]:
            self._block(decision, self._breached(decision, target))
            if time.monotonic() > deadline:
                message = f"the rest of {_describe(full[0])} is reserved for requests in flight"
                raise RefusedError(429, message, "budget", "budget_exceeded")
            await asyncio.sleep(_SECONDS_BETWEEN_CHECKS)
        return Reservation(
            self._ledger,
            target.name if target.model in target.provider.models else target.provider_name,
            self.estimate(target, usage),
            _accounts(covering, "spend", now),
            also_held=dict.fromkeys(_accounts(covering, "requests", now), 1),
        )

    async def reserve_for_classifier(
        self, classifier: Remote, target: Target, call: Call
    ) -> Reservation:
        """Reserve against the global budgets, with no wait: `block_early` let the request in."""
        estimate = self.estimate(target, classifier.most_usage(call))
        accounts = _accounts(self._global, "spend", time.time())
        return Reservation(self._ledger, f"{classifier.name} at {target.name}", estimate, accounts)

    def estimate(self, target: Target, usage: Usage) -> float | None:
        """A model with no price is not free: it counts at the highest prices in the catalog."""
        cost = cost_of(usage, target.catalog_row)
        return cost_of(usage, self._highest_prices) if cost is None else cost

    def charge(
        self, decision: Decision, target: Target | None, cost: float | None, requests: int = 0
    ) -> None:
        """Charge a cost. With no target it is the classifiers', which only global budgets count."""
        covering = self._covering(decision, target) if target else self._global
        for metric, amount in (("spend", cost), ("requests", requests)):
            if amount:
                for account in _accounts(covering, metric, decision.now):
                    self._ledger.add(account, amount)

    def _covering(self, decision: Decision, target: Target | None) -> list[Budget]:
        routed = {
            "provider": target.provider_name if target else None,
            "model": target.model if target else None,
        }

        def value_of(dimension: str) -> str | None:
            return routed[dimension] if dimension in routed else stated(decision.request, dimension)

        return [
            budget
            for budget in self._budgets
            if budget.dimension is None or value_of(budget.dimension) == budget.value
        ]

    def _used(self, budget: Budget, decision: Decision) -> float:
        used = self._ledger.spent(_account(budget, decision.now))
        if budget.metric == "spend" and not budget.dimension:
            used = max(used - decision.already_charged, 0.0)
        # Ten charges of 0.1 sum to just under 1, and must use up a budget of 1.
        return round(used, 10)

    def _is_committed(self, budget: Budget, decision: Decision) -> bool:
        # In this order, a call that another worker settles meanwhile is not missed.
        reserved = self._ledger.reserved(_account(budget, decision.now))
        return round(reserved + self._used(budget, decision), 10) >= budget.limit

    def _breached(self, decision: Decision, target: Target | None) -> list[Budget]:
        return [
            budget
            for budget in self._covering(decision, target)
            if self._used(budget, decision) >= budget.limit
        ]

    def _block(self, decision: Decision, breached: Sequence[Budget]) -> None:
        for budget in breached:
            if budget.action == "block":
                message = f"{_describe(budget)} is used up"
                raise RefusedError(429, message, "budget", "budget_exceeded")


def _highest_prices(catalog: Iterable[CatalogRow]) -> CatalogRow:
    rows = list(catalog)
    inputs = filter(None, (row.input_cost_per_mtok for row in rows))
    outputs = filter(None, (row.output_cost_per_mtok for row in rows))
    return CatalogRow(
        provider="any",
        model="any",
        input_cost_per_mtok=max(inputs, default=_ASSUMED_INPUT_PRICE),
        output_cost_per_mtok=max(outputs, default=_ASSUMED_OUTPUT_PRICE),
    )


def _accounts(budgets: Iterable[Budget], metric: str, now: float) -> list[Account]:
    """Two budgets on one thing, say an alert and a block, share one account."""
    return list({_account(budget, now) for budget in budgets if budget.metric == metric})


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
