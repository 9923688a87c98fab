"""The record of spending: an estimate is reserved before each call, and settled after it."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass

Account = tuple[str, str]
"""What is counted, and the period that it is counted in."""


@dataclass(slots=True)
class _CostHistory:
    """How the known costs of one kind of call have compared with their estimates."""

    highest_cost: float = 0.0
    worst_ratio: float = 1.0
    cost: float = 0.0
    estimate: float = 0.0


class Ledger:
    """Totals by account. Whoever owns a cap compares it with `spent` and `reserved`."""

    def __init__(self) -> None:
        self.totals: dict[Account, float] = defaultdict(float)
        self.unsaved: dict[Account, float] = defaultdict(float)
        """The part of the totals that no store has been told of."""
        self._reserved: dict[Account, float] = {}
        self._history: dict[str, _CostHistory] = {}

    def spent(self, account: Account) -> float:
        return self.totals.get(account, 0.0)

    def reserved(self, account: Account) -> float:
        """Return what the calls in flight are expected to add."""
        return self._reserved.get(account, 0.0)

    def add(self, account: Account, amount: float) -> None:
        self.totals[account] += amount
        self.unsaved[account] += amount

    def hold(self, account: Account, amount: float) -> None:
        """Add to what is reserved. A negative amount gives it back."""
        # Rounded, so that nothing is left over once every call has settled.
        self._reserved[account] = round(self._reserved.get(account, 0.0) + amount, 12)

    def expected(self, kind: str, estimate: float | None) -> float | None:
        """Return the estimate, raised if earlier calls of this kind cost more than theirs."""
        if (history := self._history.get(kind)) is None:
            return estimate
        if not estimate:
            return history.highest_cost
        usual_ratio = max(history.cost / history.estimate, 1.0) if history.estimate else 1.0
        # A small call that cost a hundred times its estimate says little about a large one.
        return max(
            estimate * usual_ratio, min(estimate * history.worst_ratio, history.highest_cost)
        )

    def learn(self, kind: str, estimate: float | None, cost: float) -> None:
        history = self._history.setdefault(kind, _CostHistory())
        history.highest_cost = max(history.highest_cost, cost)
        if estimate:
            history.worst_ratio = max(history.worst_ratio, cost / estimate)
            history.cost += cost
            history.estimate += estimate


class Reservation:
    """Room in a ledger for one call. End it once, with `settle` or `release`.

    `accounts` are charged the call's cost. `also_held` is only set aside until the call ends.
    """

    def __init__(
        self,
        ledger: Ledger,
        kind: str,
        estimate: float | None,
        accounts: list[Account],
        also_held: Mapping[Account, float] | None = None,
        on_end: Callable[[bool, float | None], None] | None = None,
    ) -> None:
        self._ledger, self._kind, self._estimate = ledger, kind, estimate
        self._accounts, self._on_end = accounts, on_end
        amount = round(ledger.expected(kind, estimate) or 0.0, 12)
        self._held = {**dict.fromkeys(accounts, amount), **(also_held or {})}
        for account, held in self._held.items():
            ledger.hold(account, held)

    def settle(self, cost: float | None, closer_estimate: float | None = None) -> None:
        """Record a call that was or may have been billed. An unknown cost counts at its estimate."""
        if cost is None:
            estimate = self._estimate if closer_estimate is None else closer_estimate
            amount = self._ledger.expected(self._kind, estimate)
        else:
            self._ledger.learn(self._kind, self._estimate, cost)
            amount = cost
        # Charged first, so that another process never sees the call as neither spent nor reserved.
        if amount:
            for account in self._accounts:
                self._ledger.add(account, amount)
        self._end(True, cost)

    def release(self) -> None:
        """End a call that was certainly not billed."""
        self._end(False, None)

    def _end(self, billed: bool, cost: float | None) -> None:
        for account, held in self._held.items():
            self._ledger.hold(account, -held)
        if self._on_end is not None:
            self._on_end(billed, cost)
