"""What a run may still spend, and the reasons for which it stops early."""

import math
from collections import Counter
from collections.abc import Callable

from routelab.core import wording as say
from routelab.core.errors import DataError
from routelab.core.interface import option
from routelab.core.ledger import Ledger, Reservation

DEFAULT_MAX_COST = 5.0
DEFAULT_MAX_UNPRICED_CALLS = 5000
MOST_FAILURES_IN_A_ROW = 50
_ROUNDING = 1e-12
_ACCOUNT = ("spend", "this run")


class StopRunError(Exception):
    """No further call may start. What has finished is kept."""


class Spending:
    """Enforces the caps on cost and calls. Several runs, one after another, can share them.

    Each attempt at a call is reserved and settled apart, since each can be billed.
    """

    def __init__(self, max_cost: float | None = None, max_calls: int | None = None) -> None:
        if max_cost is not None and not max_cost >= 0:
            raise DataError(
                f"{option('max_cost')} is {max_cost}. Give an amount in USD, 0 or more."
            )
        if max_calls is not None and max_calls < 0:
            raise DataError(f"{option('max_calls')} is {max_calls}. Give 0 or more.")
        self.max_cost = DEFAULT_MAX_COST if max_cost is None else max_cost
        self._max_calls = max_calls
        self._allows_unpriced = max_cost is None or math.isinf(max_cost) or max_calls is not None
        self._ledger = Ledger()
        self.calls = 0
        """A call and its retries count as one."""
        self.estimated_calls = 0
        """Attempts whose cost is unknown, and that count at their estimate."""
        self._unpriced: Counter[str] = Counter()
        self._unpriced_in_flight = 0
        self._failures: Counter[str] = Counter()

    @property
    def spent(self) -> float:
        return self._ledger.spent(_ACCOUNT)

    @property
    def unpriced_calls(self) -> int:
        """Attempts that may have been billed, with neither a cost nor an estimate."""
        return self._unpriced.total()

    def has_room(self, calls: int, cost: float | None) -> bool:
        """Whether this many more calls, at this cost in all if that is known, fit under the caps."""
        if self._max_calls is not None:
            if self.calls + calls > self._max_calls:
                return False
        elif self.unpriced_calls and not math.isinf(self.max_cost):
            return self.unpriced_calls + calls <= DEFAULT_MAX_UNPRICED_CALLS
        if cost is None:
            cost = calls * self.spent / max(self.calls, 1)
        return self.spent + cost <= self.max_cost + _ROUNDING

    def may_exceed_cap(self, name: str, estimate: float | None) -> bool:
        """Whether the calls in flight must settle before it is known that another one fits."""
        if (expected := self._ledger.expected(name, estimate)) is None:
            return not self._allows_unpriced
        committed = self.spent + self._ledger.reserved(_ACCOUNT)
        return committed + expected > self.max_cost + _ROUNDING

    def reserve(
        self, name: str, estimate: float | None, is_retry: bool, on_end: Callable[[], None]
    ) -> Reservation:
        """Reserve money for one attempt by the classifier `name`, or raise StopRunError."""
        if not is_retry and self._max_calls is not None and self.calls >= self._max_calls:
            raise StopRunError(
                f"it reached its cap of {self._max_calls:,} calls ({option('max_calls')})"
            )
        if not is_retry and self._failures[name] >= MOST_FAILURES_IN_A_ROW:
            raise StopRunError(
                f"{MOST_FAILURES_IN_A_ROW} calls of {say.name(name)} in a row got no reply"
            )
        is_unpriced = self._ledger.expected(name, estimate) is None
        if is_unpriced:
            self._check_unpriced(name)
            exceeds_cap = self.spent >= self.max_cost - _ROUNDING
        else:
            exceeds_cap = self.may_exceed_cap(name, estimate)
        if exceeds_cap:
            raise StopRunError(
                f"the next call would exceed its cap of ${self.max_cost:g} ({option('max_cost')})"
            )
        self.calls += not is_retry
        self._unpriced_in_flight += is_unpriced

        def ended(billed: bool, cost: float | None) -> None:
            self._unpriced_in_flight -= is_unpriced
            if billed:
                self._count_bill(name, estimate, cost)
            on_end()

        return Reservation(self._ledger, name, estimate, [_ACCOUNT], on_end=ended)

    def note_outcome(self, name: str, replied: bool) -> None:
        self._failures[name] = 0 if replied else self._failures[name] + 1

    def _count_bill(self, name: str, estimate: float | None, cost: float | None) -> None:
        if cost is not None:
            # The first known cost is the only estimate there is for the calls before it.
            earlier = self._unpriced.pop(name, 0)
            self._ledger.add(_ACCOUNT, earlier * cost)
            self.estimated_calls += earlier
        elif self._ledger.expected(name, estimate) is None:
            self._unpriced[name] += 1
        else:
            self.estimated_calls += 1

    def _check_unpriced(self, name: str) -> None:
        if self._max_calls is not None or math.isinf(self.max_cost):
            return
        # One call may be made to learn its price. After one that gave none, no other may.
        if not self._allows_unpriced and self._unpriced:
            raise StopRunError(
                f"{say.name(name)} has no price, so {option('max_cost')} cannot limit it. Add its "
                f"model to `model_catalog`, or set {option('max_calls')}"
            )
        if self.unpriced_calls + self._unpriced_in_flight >= DEFAULT_MAX_UNPRICED_CALLS:
            raise StopRunError(
                f"it made {DEFAULT_MAX_UNPRICED_CALLS:,} calls of unknown price. Add the model to "
                f"`model_catalog`, or allow more with {option('max_calls')}"
            )
