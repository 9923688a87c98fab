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
    cooling_providers,
    declared_target,
)
from routelab.lab.replay.stored_answers import (
    StoredAnswers,
    UndecidedError,
    without_memory,
)
from routelab.providers.targets import Target
from routelab.routing.decision import Decision, RefusedError
from routelab.routing.rules import CompiledRule
from routelab.routing.sessions import PinSlot
from routelab.store.runs import StoredItem
from routelab.store.traffic import StoredRequest

ASSUMED_OUTPUT_TOKENS = 300


class Outcome(NamedTuple):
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


def usage_of(stored_request: StoredRequest) -> Usage:
    """What it used, or failing that a guess."""
    used = stored_request.recorded
    if used.input_tokens is None:
        return Usage(stored_request.request.estimated_tokens, ASSUMED_OUTPUT_TOKENS)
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

    def replay(self, stored_request: StoredRequest, asker: StoredAnswers) -> Outcome | None:
        """None if the route depends on a verdict or a text that is not stored."""
        request = self._conversations.place(stored_request)
        self._catch_up(stored_request, request)
        # A request that names its model is classified for the record alone.
        source = asker.lenient if self.router.names_its_model(request) else asker.strict
        decision = None
        try:
            decision = finish(self.router.decide(request, source, stored_request.at))
        except UndecidedError as gap:
            if stored_request.has_text:
                waiting = StoredItem(stored_request.id, stored_request.text_id, gap.request)
                self.missing.setdefault(gap.classifier.name, []).append(waiting)
        self._conversations.carry_on(stored_request, request, decision)
        if decision is None or self._may_be_blocked(stored_request, decision):
            self.charge_as_recorded(stored_request)
            return None
        if decision.rule is not None:
            self.fired[decision.rule] += 1
        stage, targets = decision.decided_by, decision.targets
        route = targets[0].name if targets else f"refused {decision.status}"
        cost = self._serve(stored_request, decision, asker) if targets else 0.0
        asked = {it.classifier: it.cost_usd or 0.0 for it in decision.classified.verdicts}
        trained_on = any(verdict.in_sample for verdict in decision.classified.verdicts)
        total = None if cost is None else cost + sum(asked.values())
        return Outcome(route, total, stage, trained_on)

    def charge_as_recorded(self, stored_request: StoredRequest) -> None:
        """A request that is not replayed still used up its part of the budgets."""
        was, decision = stored_request.recorded, Decision(stored_request.request, stored_request.at)
        self.router.charge(decision, stored_request.asked.values())
        if target := declared_target(self.config, was.served_provider, was.served_model):
            self.router.served(decision, target, was.cost_usd)

    def route_for(
        self, stored_request: StoredRequest, asker: StoredAnswers, answers: Mapping[str, str | None]
    ) -> str | None:
        """The route that this config would give if its classifiers were sure of these answers."""
        router = self._ideal = self._ideal or ReplayedRouter(without_memory(self.config))
        router.stored_request, classifiers = stored_request, router.stack.classifiers.values()
        if not any(axis in answers for it in classifiers for axis in it.axes):
            return None
        knowing = asker.knowing(answers, asker.strict)
        try:
            decision = finish(router.decide(stored_request.request, knowing, stored_request.at))
        except UndecidedError:
            return None
        return route_name(decision.status, decision.provider, decision.model)

    def _catch_up(self, stored_request: StoredRequest, request: Request) -> None:
        """Bring the router to the moment at which the request came."""
        router, in_flight = self.router, self._in_flight
        while in_flight and in_flight[0].ends <= stored_request.at:
            router.served(*heapq.heappop(in_flight)[2:])
        if stored_request.recorded.decided_by == "pin" and (
            slot := self._conversations.slot_of(request)
        ):
            self._pin_early(stored_request, slot)
            self._conversations.resume(stored_request, slot)
        router.stored_request = stored_request
        router.state.cooling_until = dict.fromkeys(
            cooling_providers(stored_request.recorded), stored_request.at + 1
        )
        if router.recorded_cache is not None:
            router.recorded_cache.expect(stored_request)

    def _pin_early(self, stored_request: StoredRequest, slot: PinSlot) -> None:
        """A reply is pinned before its last byte is sent, which is when its time is taken."""
        pinned_to = f"{stored_request.recorded.provider}/{stored_request.recorded.model}"
        pin = self.router.state.pins.get(slot.key, stored_request.at)
        if pin is not None and "/".join(pin.route[0][:2]) == pinned_to:
            return
        for it in sorted(it for it in self._in_flight if it.decision.pin_slot == slot):
            if pin is None or it.target.name == pinned_to:
                self.router.served(*it[2:])
                self._in_flight.remove(it)
                heapq.heapify(self._in_flight)

    def _may_be_blocked(self, stored_request: StoredRequest, decision: Decision) -> bool:
        """A guardrail refused it for words that were not kept."""
        was = stored_request.recorded
        return (
            was.decided_by == "guardrail" != decision.decided_by
            and was.status != 429
            and not stored_request.has_text
            and bool(self.router.guardrails)
        )

    def _serve(
        self, stored_request: StoredRequest, decision: Decision, asker: StoredAnswers
    ) -> float | None:
        """Pins and budgets hear of a request when it ended, and of the fallback if one served it."""
        was, target = stored_request.recorded, decision.targets[0]
        is_hit = decision.cached is not None
        cost = charged = 0.0 if is_hit else cost_of(usage_of(stored_request), target.catalog_row)
        if target.provider_name == was.provider and was.model in (target.model, None):
            if was.served_model is None and (was.status or 0) >= 400:
                return cost
            target = self._as_served(stored_request, decision)
            if was.cost_usd is not None or was.input_tokens is None:
                charged = was.cost_usd if is_hit or was.decided_by != "cache" else cost
            if decision.escalation is not None:
                # The judge's stored verdict stands for the reply, which is not kept.
                reply = {"role": "assistant", "content": ""}
                judged = len(decision.classified.verdicts)
                with suppress(UndecidedError, RefusedError):
                    finish(decision.escalation.review(decision, reply, asker.strict))
                fresh = decision.classified.verdicts[judged:]
                self.router.charge(decision, [it.cost_usd for it in fresh])
        if self.router.recorded_cache is not None:
            self.router.recorded_cache.note(stored_request, target)
        ends = stored_request.at + (was.latency_ms or 0) / 1000
        heapq.heappush(
            self._in_flight, _InFlight(ends, stored_request.id, decision, target, charged)
        )
        return cost

    def _as_served(self, stored_request: StoredRequest, decision: Decision) -> Target:
        served = stored_request.recorded.served_provider, stored_request.recorded.served_model
        for target in decision.targets:
            if (target.provider_name, target.model) == served:
                return target
        # A pin from before the stored traffic comes without its fallbacks.
        pinned = declared_target(self.config, *served) if decision.decided_by == "pin" else None
        return pinned or decision.targets[0]
