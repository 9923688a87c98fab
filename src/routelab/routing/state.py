"""What a router remembers between requests. It outlives a reload of the config."""

from collections import deque
from dataclasses import dataclass, field

from routelab.core.ledger import Ledger
from routelab.providers.translate.signatures import Signatures
from routelab.routing.sessions import Pins


@dataclass
class State:
    pins: Pins = field(default_factory=Pins)
    ledger: Ledger = field(default_factory=Ledger)
    cooling_until: dict[str, float] = field(default_factory=dict)
    """By `provider/model`: when its rate limit ends. A provider's name stands for all its models."""
    failing_classifiers: set[str] = field(default_factory=set)
    """Those whose latest call failed."""
    arrivals: dict[str, deque[float]] = field(default_factory=dict)
    """By rate-limit guardrail: when its latest requests came."""
    signatures: Signatures = field(default_factory=Signatures)

    def cooldown_left(self, provider: str, model: str, now: float) -> float:
        """Return the seconds until this model may be called again, or 0."""
        if not (until := self.cooling_until):
            return 0.0
        return max(until.get(f"{provider}/{model}", now), until.get(provider, now), now) - now

    def cool_down(self, name: str, now: float, seconds: float) -> None:
        # Under pass-through a client may name any number of models, so ended cooldowns are removed.
        for ended in [other for other, until in self.cooling_until.items() if until <= now]:
            del self.cooling_until[ended]
        self.cooling_until[name] = now + seconds
