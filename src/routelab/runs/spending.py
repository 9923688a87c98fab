"""What a run may still spend, and the reasons for which it stops early."""

import math
from collections import defaultdict

from routelab.core.errors import DataError

DEFAULT_MAX_COST = 5.0
DEFAULT_MAX_UNPRICED_CALLS = 5000
MOST_FAILURES_IN_A_ROW = 50
_ROUNDING = 1e-12


class StopRunError(Exception):
    """No further call may start. What has finished is kept."""


class Spending:
    """Calls in flight count at their estimate, so concurrency cannot carry a run past its cap."""

    def __init__(self, max_cost: float | None = None, max_calls: int | None = None) -> None:
        if max_cost is not None and not max_cost >= 0:
            raise DataError(f"--max-cost is {max_cost}. Give an amount in USD, 0 or more.")
        if max_calls is not None and max_calls < 0:
            raise DataError(f"--max-calls is {max_calls}. Give 0 or more.")
        self.max_cost = DEFAULT_MAX_COST if max_cost is None else max_cost
        self._cost_was_capped = max_cost is not None
        self._max_calls = max_calls
        self.calls = 0
        self.unpriced_calls = 0
        self.spent = 0.0
        self._reserved = 0.0
        self._dearest: dict[str, float] = {}
        self._overrun: dict[str, float] = {}
        self._has_replied: set[str] = set()
        self._failures: dict[str, int] = defaultdict(int)

    def is_tight(self, name: str, estimate: float | None) -> bool:
        """Whether the calls in flight must settle before it is known that another one fits."""
        if (expected := self._expected(name, estimate)) is None:
            return self._cost_was_capped and self._max_calls is None and self.max_cost < math.inf
        return self.spent + self._reserved + expected > self.max_cost + _ROUNDING

    def reserve(self, name: str, estimate: float | None) -> float | None:
        """Room for one call, or StopRunError. Returns what was set aside, to give to `settle`."""
        if self._max_calls is not None and self.calls >= self._max_calls:
            raise StopRunError(f"it reached its cap of {self._max_calls:,} calls (--max-calls)")
        if self._failures[name] >= MOST_FAILURES_IN_A_ROW:
            raise StopRunError(f"{MOST_FAILURES_IN_A_ROW} calls of {name} in a row got no reply")
        if (expected := self._expected(name, estimate)) is None:
            self._allow_unpriced(name)
            self.unpriced_calls += 1
        elif self.is_tight(name, estimate):
            raise StopRunError(
                f"the next call would pass its cap of ${self.max_cost:g} (--max-cost)"
            )
        self.calls += 1
        self._reserved += expected or 0.0
        return expected

    def settle(
        self,
        name: str,
        reserved: float | None,
        cost: float | None,
        replied: bool,
        estimate: float | None = None,
    ) -> None:
        self._reserved -= reserved or 0.0
        self._failures[name] = 0 if replied else self._failures[name] + 1
        if replied:
            self._has_replied.add(name)
        # A call with no reply still costs, if an earlier member of its group gave a useless one.
        if cost is not None:
            self.spent += cost
            self._dearest[name] = max(cost, self._dearest.get(name, 0.0))
            self.unpriced_calls -= reserved is None
            if estimate:
                self._overrun[name] = max(cost / estimate, self._overrun.get(name, 1.0))
        elif replied:
            self.spent += reserved or 0.0

    def _expected(self, name: str, estimate: float | None) -> float | None:
        """An estimate, raised by the most that this classifier's bills have exceeded theirs."""
        if not estimate:
            return self._dearest.get(name, estimate)
        return estimate * self._overrun.get(name, 1.0)

    def _allow_unpriced(self, name: str) -> None:
        if self._max_calls is not None or math.isinf(self.max_cost):
            return
        if self._cost_was_capped and (name in self._has_replied or not self.max_cost):
            raise StopRunError(
                f"{name} has no price, so --max-cost cannot hold it. Give its model a row in "
                "model_catalog, or cap it with --max-calls"
            )
        if self.unpriced_calls >= DEFAULT_MAX_UNPRICED_CALLS:
            raise StopRunError(
                f"it made {DEFAULT_MAX_UNPRICED_CALLS:,} calls of unknown price. Give the model a "
                "row in model_catalog, or allow more with --max-calls"
            )
