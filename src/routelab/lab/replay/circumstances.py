"""Restore from a request's record what its text does not tell: session, random picks, cache hits."""

import json
from collections.abc import Sequence

from routelab.config.loader import Config
from routelab.config.routers import AliasAffinity
from routelab.config.schema import Member
from routelab.core.hashing import text_hash
from routelab.core.request import Request
from routelab.providers.targets import Target, reachable_targets, target_at
from routelab.routing.cache import Entry, ReplyCache
from routelab.routing.decision import Decision
from routelab.routing.router import Router
from routelab.routing.sessions import Pin, PinSlot, pin_slot
from routelab.store.traffic import Recorded, StoredRequest

_SWITCHYARD_HEADER = "x-session-id"


def declared_target(config: Config, provider: str | None, model: str | None) -> Target | None:
    known = provider is not None and model and provider in config.settings.providers
    return target_at(config, provider or "", model) if known else None


def _capped(config: Config) -> set[str | None]:
    return {budget.value for budget in config.settings.budgets if budget.action == "block"}


def _led_to(record: Recorded, route: tuple[str, str], capped: set[str | None]) -> bool:
    """Whether a budget could have made the record of `route`: a light model, or a refusal."""
    return route[0] == record.provider if record.provider else not capped.isdisjoint(route)


class RecordedCache(ReplyCache):
    """A stored request lacks fields that a cache key has, so the record says which were hits."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._hit: Target | None = None
        self._answered: dict[tuple[int, str, str | None, str | None], Target] = {}

    def expect(self, stored: StoredRequest) -> None:
        record, self._hit = stored.recorded, None
        if record.decided_by == "cache":
            first = (stored.text_id, stored.request.model, record.provider, record.model)
            self._hit = self._answered.get(first) or declared_target(self._config, *first[2:])

    def note(self, stored: StoredRequest, target: Target) -> None:
        """Whoever answers a request in the replay also answers its repeats."""
        record = stored.recorded
        if stored.text_id and record.served_model and record.decided_by != "cache":
            key = (
                stored.text_id,
                stored.request.model,
                record.served_provider,
                record.served_model,
            )
            self._answered[key] = target

    @staticmethod
    def key(request: Request) -> bytes:
        return b"any"

    def get(self, key: bytes, now: float) -> Entry | None:
        return None if self._hit is None else Entry(self._hit, b"", now)


class ReplayedRouter(Router):
    """The real router, with its random picks and its cache hits as they were for `stored`."""

    stored: StoredRequest

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self._cache = self.recorded_cache = RecordedCache(config) if self._cache else None
        self.destinations.pick = self._pick
        self._capped = _capped(config)

    def names_its_model(self, request: Request) -> bool:
        return request.model not in self._settings.aliases and not self._defers(request.model)

    def _pick(self, members: Sequence[Member]) -> int:
        """Pick the group member that was drawn at the time, or else the same one in every config."""
        record = self.stored.recorded
        reached = [(n, pair) for n, member in enumerate(members) for pair in self._reached(member)]
        picks = [n for n, pair in reached if pair == (record.provider, record.model)]
        if not picks and record.decided_by == "budget":
            picks = [n for n, pair in reached if _led_to(record, pair, self._capped)]
        if picks:
            return picks[0]
        digest = text_hash(f"{self.stored.id} {reached[0][1]}")
        return int.from_bytes(digest[:4]) % len(members)

    def _reached(self, member: Member) -> list[tuple[str, str]]:
        if member.provider in self._settings.aliases:
            targets = reachable_targets(self.config, member.provider)
            return [(target.provider_name, member.model or target.model) for target in targets]
        declared = self._settings.providers[member.provider].models
        return [(member.provider, member.model or next(iter(declared), ""))]


def cooling_models(recorded: Recorded) -> list[str]:
    """List what was rate limited when the request came. The record was made when it ended.

    A name is `provider/model`, or a provider's if all its models were rested.
    """
    if not recorded.details or '"cooling"' not in recorded.details:
        return []
    details = json.loads(recorded.details)
    tried = {name for name, _ in details.get("failures", ())}
    if recorded.decided_by == "pin":
        tried.add(f"{recorded.provider}/{recorded.model}")
    tried |= {name.partition("/")[0] for name in tried}
    return [name for name in details.get("cooling", ()) if name not in tried]


class Conversations:
    """Puts each request in the conversation that it was in, so that it finds the same pin."""

    def __init__(self, router: Router, pins_on_record: bool) -> None:
        self._settings, self._pins = router.config.settings, router.state.pins
        self._reader = self._settings.reader
        self._header = self._settings.session_affinity.header.lower()
        self._follows_record = pins_on_record and self._settings.session_affinity.enabled
        self._seen: set[str] = set()
        self._served: dict[str, dict[tuple[str, str], None]] = {}
        self._capped = _capped(router.config)

    def as_read(self, stored: StoredRequest) -> Request:
        """Arbiter's traffic is read as Arbiter read it, unless the config names a `reading`."""
        if stored.from_arbiter and self._settings.reading != "request":
            return _copy_with(stored.request, from_arbiter=True)
        return stored.request

    def place(self, stored: StoredRequest) -> Request:
        """Return the request, changed so that it falls in its recorded session."""
        request = self.as_read(stored)
        if stored.session is None:
            return request
        own = self._own_affinity(request)
        # A session that came from a hash of the opening text cannot be found again without it.
        if (header := _SWITCHYARD_HEADER if own else self._header) not in request.headers:
            request = _copy_with(request, headers={header: stored.session, **request.headers})
        if own and stored.recorded.decided_by == "pin" and not stored.has_text:
            return _copy_with(request, turns=[*request.turns, {"role": "assistant"}])
        if self._guesses_thread(stored):
            return _in_thread(request, self._thread(stored))
        return request

    def slot_of(self, request: Request) -> PinSlot | None:
        return pin_slot(
            request, self._settings.session_affinity, self._own_affinity(request), self._reader
        )

    def resume(self, stored: StoredRequest, slot: PinSlot) -> None:
        """Give a conversation that began before the stored traffic the pin that it had."""
        record = stored.recorded
        if slot.key not in self._seen and record.provider and record.model:
            route = ((record.provider, record.model, dict[str, object]()),)
            self._pins.put(slot.key, Pin(stored.request.model, route, stored.at + 1))

    def carry_on(self, stored: StoredRequest, request: Request, decision: Decision | None) -> None:
        """Have the pin kept where the next turn will look for it."""
        record, slot = stored.recorded, decision.pin_slot if decision else None
        if own_slot := slot or self.slot_of(request):
            self._seen.add(own_slot.key)
        if not (stored.session and record.served_model and self._guesses_thread(stored)):
            return
        route = record.served_provider or "", record.served_model
        moved = self.slot_of(_in_thread(request, "/".join(route)))
        if moved is not None and record.decided_by != "budget":
            self._seen.add(moved.key)
            self._served.setdefault(stored.session, {})[route] = None
            if decision is not None and slot is not None:
                decision.pin_slot = moved

    def _own_affinity(self, request: Request) -> AliasAffinity | None:
        alias = self._settings.aliases.get(request.model)
        return alias.affinity if alias else None

    def _guesses_thread(self, stored: StoredRequest) -> bool:
        if not self._follows_record or stored.knows_system or stored.recorded.status is None:
            return False
        return self._own_affinity(stored.request) is None

    def _thread(self, stored: StoredRequest) -> str:
        """System prompts tell a session's threads apart. Without them, their recorded routes do."""
        record = stored.recorded
        if record.decided_by == "pin":
            return f"{record.provider}/{record.model}"
        if record.decided_by == "budget" and not stored.calls:
            for route in self._served.get(stored.session or "", ()):
                if _led_to(record, route, self._capped):
                    return "/".join(route)
        return str(stored.id)


def _in_thread(request: Request, thread: str) -> Request:
    return _copy_with(request, system=thread, opening_system=thread)


def _copy_with(request: Request, **changes: object) -> Request:
    copied = object.__new__(Request)
    copied.__dict__.update(vars(request), **changes)
    return copied
