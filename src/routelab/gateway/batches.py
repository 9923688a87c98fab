"""The messages between a gateway and its writer process."""

from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, NamedTuple

from routelab.core.ledger import Account
from routelab.core.record import GATEWAY_SOURCE
from routelab.core.verdict import Verdict
from routelab.routing.sessions import Pin

ID_SOURCE = GATEWAY_SOURCE
LENGTH_BYTES = 8

verdict_as_tuple = attrgetter(*(member.name for member in fields(Verdict)))
"""Tuples are pickled several times faster than objects, and pickling holds up requests."""

Row = tuple[
    str, int, str | None, str | None, str | None, tuple[Any, ...] | None, list[tuple[Any, ...]]
]
"""Id, time, session, text, system prompt, the fields of core.record.Served, and verdicts."""


@dataclass
class Batch:
    rows: list[Row] = field(default_factory=list)
    pins: dict[str, Pin | None] = field(default_factory=dict)
    spent: dict[Account, float] = field(default_factory=dict)
    definitions: dict[tuple[str, str, str], dict[str, Any]] = field(default_factory=dict)
    content_ttl: float | None = None
    """Zero keeps text for good. With None, nothing is erased, so an empty batch needs no lock."""


class Receipt(NamedTuple):
    error: str | None
    """Why nothing was written."""
    lost: int
    pins: dict[str, Pin | None]
    """What other processes pinned since the last receipt."""
    totals: dict[Account, float]
    problems: tuple[str, ...] = ()
    """Why rows, pins or definitions were left out of a batch that was otherwise written."""
