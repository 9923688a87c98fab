"""What a router remembers between requests. It outlives a reload of the config."""

from collections import deque
from dataclasses import dataclass, field

from routelab.core.ledger import Ledger
from routelab.routing.sessions import Pins


@dataclass
class State:
    pins: Pins = field(default_factory=Pins)
    ledger: Ledger = field(default_factory=Ledger)
    cooling_until: dict[str, float] = field(default_factory=dict)
    """By provider: when its rate limit ends."""
    arrivals: dict[str, deque[float]] = field(default_factory=dict)
    """By rate-limit guardrail: when its latest requests came."""
