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
from routelab.providers.targets import Target
from routelab.routing.decision import Decision, RefusedError
from routelab.routing.rules import CompiledRule
from routelab.routing.sessions import PinSlot
from routelab.store.runs import StoredItem
from routelab.store.traffic import Passage
from routelab.tuning.circumstances import (
    Conversations,
    ReplayedRouter,
    cooling_providers,
    declared_target,
)
from routelab.tuning.stored_answers import (
    KnowingAsker,
    LenientAsker,
    StoredAsker,
    UndecidedError,
    without_memory,
)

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


def usage_of(passage: Passage) -> Usage:
    """What it used, or failing that a guess."""
    used = passage.recorded
    if used.input_tokens is None:
        return Usage(passage.request.estimated_tokens, ASSUMED_OUTPUT_TOKENS)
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

    def replay(self, passage: Passage, asker: StoredAsker) -> Outcome | None:
        """None if the route depends on a verdict or a text that is not stored."""
        request = self._conversations.place(passage)
        self._catch_up(passage, request)
        # A request that names its model is classified for the record alone.
        source = LenientAsker(asker) if self.router.names_its_model(request) else asker
        decision = None
        try:
            decision = finish(self.router.decide(request, source, passage.at))
        except UndecidedError as gap:
            if passage.has_text:
                waiting = StoredItem(passage.id, passage.text_id, gap.request)
                self.missing.setdefault(gap.classifier.name, []).append(waiting)
        self._conversations.carry_on(passage, request, decision)
        if decision is None or self._may_be_blocked(passage, decision):
            self.charge_as_recorded(passage)
            return None
        if decision.rule is not None:
            self.fired[decision.rule] += 1
        stage, targets = decision.decided_by, decision.targets
        route = targets[0].name if targets else f"refused {decision.status}"
        cost = self._serve(passage, decision, asker) if targets else 0.0
        asked = {it.classifier: it.cost_usd or 0.0 for it in decision.classified.verdicts}
        trained_on = any(verdict.in_sample for verdict in decision.classified.verdicts)
        total = None if cost is None else cost + sum(asked.values())
        return Outcome(route, total, stage, trained_on)

    def charge_as_recorded(self, passage: Passage) -> None:
        """A request that is not replayed still used up its part of the budgets."""
        was, decision = passage.recorded, Decision(passage.request, passage.at)
        self.router.charge(decision, passage.asked.values())
        if target := declared_target(self.config, was.served_provider, was.served_model):
            self.router.served(decision, target, was.cost_usd)

    def route_for(
        self, passage: Passage, asker: StoredAsker, answers: Mapping[str, str | None]
    ) -> str | None:
        """The route that this config would give if its classifiers were sure of these answers."""
        router = self._ideal = self._ideal or ReplayedRouter(without_memory(self.config))
        router.passage, classifiers = passage, router.stack.classifiers.values()
        if not any(axis in answers for it in classifiers for axis in it.axes):
            return None
        knowing = KnowingAsker(asker, answers)
        try:
            decision = finish(router.decide(passage.request, knowing, passage.at))
        except UndecidedError:
            return None
        return route_name(decision.status, decision.provider, decision.model)

    def _catch_up(self, passage: Passage, request: Request) -> None:
        """Bring the router to the moment at which the request came."""
        router, in_flight = self.router, self._in_flight
        while in_flight and in_flight[0].ends <= passage.at:
            router.served(*heapq.heappop(in_flight)[2:])
        if passage.recorded.decided_by == "pin" and (slot := self._conversations.slot_of(request)):
            self._pin_early(passage, slot)
            self._conversations.resume(passage, slot)
        router.passage = passage
        router.state.cooling_until = dict.fromkeys(
            cooling_providers(passage.recorded), passage.at + 1
        )
        if router.recorded_cache is not None:
            router.recorded_cache.expect(passage)

    def _pin_early(self, passage: Passage, slot: PinSlot) -> None:
        """A reply is pinned before its last byte is sent, which is when its time is taken."""
        pinned_to = f"{passage.recorded.provider}/{passage.recorded.model}"
        pin = self.router.state.pins.get(slot.key, passage.at)
        if pin is not None and "/".join(pin.route[0][:2]) == pinned_to:
            return
        for it in sorted(it for it in self._in_flight if it.decision.pin_slot == slot):
            if pin is None or it.target.name == pinned_to:
                self.router.served(*it[2:])
                self._in_flight.remove(it)
                heapq.heapify(self._in_flight)

    def _may_be_blocked(self, passage: Passage, decision: Decision) -> bool:
        """A guardrail refused it for words that were not kept."""
        was = passage.recorded
        return (
            was.decided_by == "guardrail" != decision.decided_by
            and was.status != 429
            and not passage.has_text
            and bool(self.router.guardrails)
        )

    def _serve(self, passage: Passage, decision: Decision, asker: StoredAsker) -> float | None:
        """Pins and budgets hear of a request when it ended, and of the fallback if one served it."""
        was, target = passage.recorded, decision.targets[0]
        is_hit = decision.cached is not None
        cost = charged = 0.0 if is_hit else cost_of(usage_of(passage), target.catalog_row)
        if target.provider_name == was.provider and was.model in (target.model, None):
            if was.served_model is None and (was.status or 0) >= 400:
                return cost
            target = self._as_served(passage, decision)
            if was.cost_usd is not None or was.input_tokens is None:
                charged = was.cost_usd if is_hit or was.decided_by != "cache" else cost
            if decision.escalation is not None:
                # The judge's stored verdict stands for the reply, which is not kept.
                reply = {"role": "assistant", "content": ""}
                judged = len(decision.classified.verdicts)
                with suppress(UndecidedError, RefusedError):
                    finish(decision.escalation.review(decision, reply, asker))
                fresh = decision.classified.verdicts[judged:]
                self.router.charge(decision, [it.cost_usd for it in fresh])
        if self.router.recorded_cache is not None:
            self.router.recorded_cache.note(passage, target)
        ends = passage.at + (was.latency_ms or 0) / 1000
        heapq.heappush(self._in_flight, _InFlight(ends, passage.id, decision, target, charged))
        return cost

    def _as_served(self, passage: Passage, decision: Decision) -> Target:
        served = passage.recorded.served_provider, passage.recorded.served_model
        for target in decision.targets:
            if (target.provider_name, target.model) == served:
                return target
        # A pin from before the stored traffic comes without its fallbacks.
        pinned = declared_target(self.config, *served) if decision.decided_by == "pin" else None
        return pinned or decision.targets[0]
