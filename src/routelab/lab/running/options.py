"""What a run is asked to do, and the count of what it did."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from routelab.core import wording as say
from routelab.core.errors import DataError
from routelab.core.interface import option
from routelab.lab.running.calls import DEFAULT_CONCURRENCY, DEFAULT_RETRIES
from routelab.store.queries import Window

MAX_CONCURRENCY = 1000


@dataclass(frozen=True)
class RunOptions:
    classifiers: Sequence[str] = ()
    window: Window = field(default_factory=Window)
    limit: int | None = None
    sample: int | None = None
    as_routed: bool = False
    concurrency: int = DEFAULT_CONCURRENCY
    retries: int = DEFAULT_RETRIES
    max_cost: float | None = None
    max_calls: int | None = None
    dry_run: bool = False
    scheduler: str | None = None
    """The address of a Dask scheduler, whose workers then run the local models."""

    def __post_init__(self) -> None:
        if not 1 <= self.concurrency <= MAX_CONCURRENCY:
            raise DataError(
                f"{option('concurrency')} is {self.concurrency}. Give 1 to {MAX_CONCURRENCY}."
            )
        for name in ("limit", "sample", "retries"):
            if (getattr(self, name) or 0) < 0:
                raise DataError(f"{option(name)} is {getattr(self, name)}. Give 0 or more.")
        if self.as_routed and self.classifiers:
            raise DataError(f"{option('as_routed')} runs the whole config, so name no classifier.")


@dataclass
class Tally:
    items: int = 0
    calls: int = 0
    reused: int = 0
    spent: float = 0.0
    unpriced_calls: int = 0
    estimated_calls: int = 0
    """Attempts that reported no cost, and count in `spent` at their estimate."""
    planned_calls: int = 0
    estimate: float = 0.0
    is_upper_bound: bool = False
    """The plan counts calls that `only_if_unset` or a decisive match may make needless."""
    unpriced: set[str] = field(default_factory=set)
    stopped: str | None = None
    outcomes: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    first_failures: dict[str, str] = field(default_factory=dict)

    @property
    def price(self) -> str:
        unknown = f"no price is known for {', '.join(map(say.name, sorted(self.unpriced)))}"
        if self.unpriced and not self.estimate:
            return unknown
        about = "at most about" if self.is_upper_bound else "about"
        return f"{about} ${self.estimate:.4g}" + (f"; {unknown}" if self.unpriced else "")
