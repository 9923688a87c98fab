"""Which conversation a request belongs to, and the route that the conversation is pinned to."""

import json
from collections import OrderedDict
from contextlib import suppress
from hashlib import sha256
from typing import Any, NamedTuple

from routelab.config.headers import (
    AGENT_HEADER,
    CLAUDE_AGENT_HEADER,
    CODEX_HEADER,
    SESSION_HEADERS,
    SUBAGENT_HEADER,
)
from routelab.config.routers import DEFAULT_PIN_SECONDS, AliasAffinity, SessionAffinity
from routelab.core.request import Request
from routelab.core.wrapping import DEFAULT_READER, Reader, asks_something
from routelab.routing.callers import as_headers

MAX_PINS = 100_000
"""Past this, the pin that has been idle longest is dropped."""
_SHORTEST_OPENER_BYTES = 16
_ONE_YEAR = 365 * 86_400.0


class Pin(NamedTuple):
    requested: str
    """The client's `model`. The pin holds only while the client asks for the same."""
    route: tuple[tuple[str, str, dict[str, Any]], ...]
    """Provider, model and extra body of the target and of its fallbacks."""
    expires_at: float
    kind: str | None = None
    streak: int = 0


class PinSlot(NamedTuple):
    key: str
    session: str
    may_use: bool
    ttl: float | None
    """None where the provider's `cache_ttl`, or the default, applies."""


class Pins:
    def __init__(self) -> None:
        self._held: OrderedDict[str, Pin] = OrderedDict()
        self.changes: dict[str, Pin | None] | None = None
        """If set, it collects the changes that must be saved to the store."""
        self.withheld = 0
        """How many routes were not pinned because an outage had a part in them."""

    def get(self, key: str, now: float) -> Pin | None:
        pin = self._held.get(key)
        return pin if pin is not None and pin.expires_at > now else None

    def put(self, key: str, pin: Pin | None) -> None:
        self.adopt(key, pin)
        if self.changes is not None:
            self.changes[key] = pin

    def drop_expired(self, now: float) -> None:
        """Drop pins, the longest idle first, until one has not expired."""
        while self._held and next(iter(self._held.values())).expires_at <= now:
            self._held.popitem(last=False)

    def adopt(self, key: str, pin: Pin | None) -> None:
        """Take a pin that another process made."""
        self._held.pop(key, None)
        if pin is not None:
            self._held[key] = pin
            if len(self._held) > MAX_PINS:
                self._held.popitem(last=False)


def _digest(text: str) -> str:
    return sha256(text.encode("utf-8", "replace")).hexdigest()


def _opener_session(system: str, task: str, is_agent: bool) -> str | None:
    """Name a session by its opening text, if that is long enough or starts an agent's tool calls."""
    opener = f"{system}\0{task}".encode("utf-8", "replace")
    is_enough = len(opener) > _SHORTEST_OPENER_BYTES or (is_agent and task)
    return sha256(opener).hexdigest() if is_enough else None


def has_asked(request: Request, reader: Reader) -> bool:
    """Tell whether the person has asked for anything yet. Arbiter does not wait for that."""
    if reader.verbatim or request.from_arbiter or request.asked_unseen:
        return True
    return asks_something(request.task_for(reader))


def is_subagent(request: Request) -> bool:
    flagged = request.headers.get(SUBAGENT_HEADER, "").lower() in ("true", "1", "yes")
    return flagged or bool(request.headers.get(CLAUDE_AGENT_HEADER))


def switchyard_session(request: Request, task: str = "") -> str | None:
    """Return the session that the headers name, or else a hash of `task` if one is given."""
    headers = request.headers
    session = next(filter(None, map(headers.get, SESSION_HEADERS)), None)
    if session is None and CODEX_HEADER in headers:
        with suppress(ValueError, AttributeError, RecursionError):
            session = str(json.loads(headers[CODEX_HEADER]).get("session_id") or "") or None
    session = session or headers.get("session-id") or None
    if is_subagent(request):
        agent = headers.get(AGENT_HEADER) or headers.get(CLAUDE_AGENT_HEADER)
        return f"{session}/{agent}" if session and agent else None
    return session or (_digest(task) if task else None)


def pin_slot(
    request: Request,
    settings: SessionAffinity,
    own: AliasAffinity | None,
    reader: Reader = DEFAULT_READER,
) -> PinSlot | None:
    """Where this request's pin is kept. Each client key has pins of its own."""
    if own is not None:
        session = switchyard_session(
            request, request.task_for(reader) if own.message_hash_fallback else ""
        )
        if session is None or own.trigger == "every_request":
            return None
        may_use = own.trigger == "new_session" or not _ends_with_user_words(request)
        return PinSlot(
            _digest(f"{request.client}\0{request.model}\0{session}"), session, may_use, _ONE_YEAR
        )
    if not settings.enabled:
        return None
    verbatim = reader.verbatim or request.from_arbiter
    system = request.system if verbatim else reader.steady(request.opening_system)
    if session := request.headers.get(settings.header.lower()):
        # A title generator shares its session's header, but has a system prompt of its own.
        key = _digest(f"{session}\0{system}")
    elif session := _opener_session(
        system, request.task_for(reader), request.has_tools and not verbatim
    ):
        key = session
    else:
        return None
    # Rules read what the caller states, so one application's route must not serve another.
    if caller := as_headers(request):
        key = _digest(f"{key}\0{json.dumps(caller)}")
    return PinSlot(f"{request.client}:{key}", session, True, None)


def pin_seconds(slot: PinSlot, settings: SessionAffinity, cache_ttl: float | None) -> float:
    for seconds in (slot.ttl, cache_ttl, settings.default_ttl):
        if seconds and seconds > 0:
            return seconds
    return DEFAULT_PIN_SECONDS


def _ends_with_user_words(request: Request) -> bool:
    last = request.turns[-1] if request.turns else None
    if not isinstance(last, dict) or last.get("role") != "user":
        return False
    parts = last.get("content")
    return not isinstance(parts, list) or any(
        isinstance(part, dict) and part.get("type") != "tool_result" for part in parts
    )
