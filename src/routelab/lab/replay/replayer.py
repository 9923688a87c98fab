"""One config taken through stored traffic by the real router, with time as it was then."""

import heapq
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from routelab.catalog.prices import Usage, cost_of
from routelab.config.loader import Config
from routelab.core.request import Request
from routelab.core.sync import finish
from routelab.lab.replay.circumstances import (
    Conversations,
    ReplayedRouter,
    cooling_models,
    declared_target,
)
from routelab.lab.replay.stored_answers import (
    StoredAnswers,
    UndecidedError,
    without_memory,
)
from routelab.providers.targets import Target
from routelab.routing.decision import Decision, RefusedError
from routelab.routing.evaluator import CompiledRule
from routelab.routing.sessions import PinSlot
from routelab.store.runs import StoredItem
from routelab.store.traffic import StoredRequest

ASSUMED_OUTPUT_TOKENS = 300


class Replayed(NamedTuple):
    route: str
    """`provider/model`, or `refused 429`."""
    cost: float | None
    stage: str
    trained_on: bool = False
    """A local model that was asked had been trained on the request's text."""


class _InFlight(NamedTuple):
    ends: float
    item: int
    decision: Decision
    target: Target
    cost: float | None


def route_name(status: int | None, provider: str | None, model: str | None) -> str | None:
    """None where a record does not tell, as when a provider failed and its model was not kept."""
    if provider:
        return f"{provider}/{model}" if model else None
    return f"refused {status}" if status and status >= 400 else None


def usage_of(stored: StoredRequest) -> Usage:
    """Return the tokens that a request used, or an estimate if none are recorded."""
    used = stored.recorded
    if used.input_tokens is None:
        return Usage(stored.request.estimated_tokens, ASSUMED_OUTPUT_TOKENS)
    return Usage(used.input_tokens, used.output_tokens or 0)


class Replayer:
    def __init__(self, config: Config, pins_on_record: bool = False) -> None:
        self.config, self.router = config, ReplayedRouter(config)
        self._ideal: ReplayedRouter | None = None
        self._conversations = Conversations(self.router, pins_on_record)
        self._in_flight: list[_InFlight] = []
        self.fired: Counter[CompiledRule] = Counter()
        self.missing: dict[str, list[StoredItem]] = {}
        """By classifier, the requests that a paid call would decide."""

    def replay(self, stored: StoredRequest, answers: StoredAnswers) -> Replayed | None:
        """Route one request. Returns None if that depends on a verdict or a text that is not stored."""
        request = self._conversations.place(stored)
        self._catch_up(stored, request)
        # No verdict can change the route of a request that names its model.
        source = answers.lenient if self.router.names_its_model(request) else answers.strict
        decision = None
        try:
            decision = finish(self.router.decide(request, source, stored.at))
        except UndecidedError as gap:
            if stored.has_text:
                waiting = StoredItem(stored.id, stored.text_id, gap.request)
                self.missing.setdefault(gap.classifier.name, []).append(waiting)
        self._conversations.carry_on(stored, request, decision)
        if decision is None or self._may_be_blocked(stored, decision):
            self.charge_as_recorded(stored)
            return None
        if decision.rule is not None:
            self.fired[decision.rule] += 1
        stage, targets = decision.decided_by, decision.targets
        route = targets[0].name if targets else f"refused {decision.status}"
        cost = self._serve(stored, decision, answers) if targets else 0.0
        trained_on = any(verdict.in_sample for verdict in decision.classified.verdicts)
        total = None if cost is None else cost + sum(filter(None, decision.classified.costs))
        return Replayed(route, total, stage, trained_on)

    def charge_as_recorded(self, stored: StoredRequest) -> None:
        """A request that is not replayed still used up its part of the budgets."""
        record, decision = stored.recorded, Decision(stored.request, stored.at)
        self.router.charge(decision, stored.asked.values())
        if target := declared_target(self.config, record.served_provider, record.served_model):
            self.router.served(decision, target, record.cost_usd)

    def route_for(
        self, stored: StoredRequest, answers: StoredAnswers, known: Mapping[str, str | None]
    ) -> str | None:
        """The route that this config would give if its classifiers were sure of the `known` answers."""
        router = self._ideal = self._ideal or ReplayedRouter(without_memory(self.config))
        router.stored, classifiers = stored, router.stack.classifiers.values()
        if not any(axis in known for classifier in classifiers for axis in classifier.axes):
            return None
        knowing = answers.knowing(known, answers.strict)
        try:
            decision = finish(
                router.decide(self._conversations.as_read(stored), knowing, stored.at)
            )
        except UndecidedError:
            return None
        return route_name(decision.status, decision.provider, decision.model)

    def _catch_up(self, stored: StoredRequest, request: Request) -> None:
        """Bring the router to the moment at which the request came."""
        router, in_flight = self.router, self._in_flight
        while in_flight and in_flight[0].ends <= stored.at:
            router.served(*heapq.heappop(in_flight)[2:])
        if stored.recorded.decided_by == "pin" and (slot := self._conversations.slot_of(request)):
            self._pin_early(stored, slot)
            self._conversations.resume(stored, slot)
        router.stored = stored
        router.state.cooling_until = dict.fromkeys(cooling_models(stored.recorded), stored.at + 1)
        if router.recorded_cache is not None:
            router.recorded_cache.expect(stored)

    def _pin_early(self, stored: StoredRequest, slot: PinSlot) -> None:
        """A reply is pinned before its last byte is sent, which is when its time is taken."""
        pinned_to = f"{stored.recorded.provider}/{stored.recorded.model}"
        pin = self.router.state.pins.get(slot.key, stored.at)
        if pin is not None and "/".join(pin.route[0][:2]) == pinned_to:
            return
        for call in sorted(call for call in self._in_flight if call.decision.pin_slot == slot):
            if pin is None or call.target.name == pinned_to:
                self.router.served(*call[2:])
                self._in_flight.remove(call)
                heapq.heapify(self._in_flight)

    def _may_be_blocked(self, stored: StoredRequest, decision: Decision) -> bool:
        """Tell whether a guardrail refused the request for text that was not stored."""
        record = stored.recorded
        return (
            record.decided_by == "guardrail" != decision.decided_by
            and record.status != 429
            and not stored.has_text
            and bool(self.router.guardrails)
        )

    def _serve(
        self, stored: StoredRequest, decision: Decision, answers: StoredAnswers
    ) -> float | None:
        """Price the request, and queue its pin and its charge for the time at which it ended."""
        record, target = stored.recorded, decision.targets[0]
        is_hit = decision.cached is not None
        cost = charged = 0.0 if is_hit else cost_of(usage_of(stored), target.catalog_row)
        if target.provider_name == record.provider and record.model in (target.model, None):
            if record.served_model is None and (record.status or 0) >= 400:
                return cost
            target = self._as_served(stored, decision)
            if record.cost_usd is not None or record.input_tokens is None:
                charged = record.cost_usd if is_hit or record.decided_by != "cache" else cost
            if decision.escalation is not None:
                # The judge's stored verdict stands for the reply, which is not kept.
                reply = {"role": "assistant", "content": ""}
                judged = len(decision.classified.verdicts)
                with suppress(UndecidedError, RefusedError):
                    finish(decision.escalation.review(decision, reply, answers.strict))
                fresh = decision.classified.verdicts[judged:]
                self.router.charge(decision, [verdict.cost_usd for verdict in fresh])
        if self.router.recorded_cache is not None:
            self.router.recorded_cache.note(stored, target)
        ends = stored.at + (record.latency_ms or 0) / 1000
        heapq.heappush(self._in_flight, _InFlight(ends, stored.id, decision, target, charged))
        return cost

    def _as_served(self, stored: StoredRequest, decision: Decision) -> Target:
        served = stored.recorded.served_provider, stored.recorded.served_model
        for target in decision.targets:
            if (target.provider_name, target.model) == served:
                return target
        # A pin from before the stored traffic comes without its fallbacks.
        pinned = declared_target(self.config, *served) if decision.decided_by == "pin" else None
        return pinned or decision.targets[0]
