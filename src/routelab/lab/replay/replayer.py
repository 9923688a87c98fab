"""One config taken through stored traffic by the real router, with time as it was then."""

import heapq
from collections import Counter
from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from sqlalchemy import Connection

from routelab.catalog.prices import cost_of
from routelab.classifiers.askers import Asker
from routelab.classifiers.base import Classifier, Judgement
from routelab.classifiers.remote import Remote
from routelab.config.loader import Config
from routelab.core.request import Request
from routelab.core.signals import Signals
from routelab.core.sync import finish
from routelab.core.verdict import GAVE_ANSWER, REQUEST_KIND, Verdict, encode_set
from routelab.lab.replay.calls import CallMeter, Taken
from routelab.lab.replay.circumstances import (
    Conversations,
    ReplayedRouter,
    cooling_models,
    declared_target,
)
from routelab.lab.replay.prices import PricedRoute, mistake_of, price_model, price_route, usage_of
from routelab.lab.replay.reuse import axes_routed_by, named_by_routers
from routelab.lab.replay.stored_answers import (
    StoredAnswers,
    UndecidedError,
    recorded_answers,
    without_memory,
)
from routelab.providers.targets import Target
from routelab.routing.decision import Decision, RefusedError
from routelab.routing.evaluator import CompiledRule
from routelab.routing.sessions import PinSlot
from routelab.store.runs import StoredItem
from routelab.store.traffic import StoredRequest, has_pinned_requests

Answers = Mapping[str, str | None]
"""By axis, the merged answer, or None if there was none. An axis whose answer is unknown is absent."""


class Classified(NamedTuple):
    """The classification that a request was routed by. A pinned request has its opener's."""

    opener: int
    answers: Answers
    trained_on: bool = False
    """A local model that was asked had been trained on the text."""
    overconfident: bool = False
    """Such a model also kept no answer from validation, so its own confidence was taken."""


class Replayed(NamedTuple):
    route: str
    stage: str
    model_cost: float | None
    calls: float
    classifier_cost: float
    latency_ms: float
    opener: int
    answers: Answers
    trained_on: bool
    overconfident: bool
    mistake: str | None
    """How the route compares with the one for its labels: see `mistake_of`. None if unknown."""


class _InFlight(NamedTuple):
    ends: float
    item: int
    decision: Decision
    target: Target
    cost: float | None


def _answers_in(signals: Signals) -> dict[str, str | None]:
    """A "no", or the answer of a judge on demand, fills no axis and stands if nothing else does."""
    answers: dict[str, str | None] = {}
    for verdicts in signals.standing.values():
        for verdict in verdicts:
            if answers.get(verdict.axis) is None:
                stands = verdict.outcome in GAVE_ANSWER and verdict.confidence != 0
                answers[verdict.axis] = verdict.value if stands else None
    answers.update((axis, winner.value) for axis, winner in signals.winners.items())
    answers.update((axis, encode_set(members)) for axis, members in signals.members.items())
    return answers


class Replayer:
    def __init__(self, connection: Connection, config: Config, answers: StoredAnswers) -> None:
        self.config, self.router, self._answers = config, ReplayedRouter(config), answers
        self.meter = CallMeter(connection, self.router.stack)
        # A meter remembers recent texts, so what was recorded needs one of its own.
        self._record_meter = CallMeter(connection, self.router.stack)
        self._ideal: ReplayedRouter | None = None
        self._conversations = Conversations(self.router, has_pinned_requests(connection))
        self._in_flight: list[_InFlight] = []
        self._opened: dict[str, Classified] = {}
        self._opened_on_record: dict[str, Classified] = {}
        self._distinct_answers: dict[object, Answers] = {}
        routed_by, named = axes_routed_by(config), set(named_by_routers(config))
        self._moves_no_route = {
            name
            for name, classifier in self.router.stack.classifiers.items()
            if name not in named and routed_by.isdisjoint(classifier.axes)
        }
        self._as_if_unseen = {
            name
            for name, classifier in self.router.stack.classifiers.items()
            if answers.unseen and answers.unseen.covers(classifier)
        }
        self._asker = Asker(self._ask)
        self.fired: Counter[CompiledRule] = Counter()
        self.missing: dict[str, list[StoredItem]] = {}
        """By classifier, the requests that a paid call would decide."""

    def replay(self, stored: StoredRequest) -> Replayed | None:
        """Route one request. Returns None if that depends on a verdict or a text that is not stored."""
        answers, request = self._answers, self._conversations.place(stored)
        answers.turn_to(stored)
        self._catch_up(stored, request)
        # No verdict can change the route of a request that names its model.
        source = answers.lenient if self.router.names_its_model(request) else self._asker
        decision = None
        try:
            decision = finish(self.router.decide(request, source, stored.at))
        except UndecidedError as gap:
            self._note_missing(stored, gap)
        self._conversations.carry_on(stored, request, decision)
        if decision is None or self._may_be_blocked(stored, decision):
            self.charge_as_recorded(stored)
            return None
        if decision.rule is not None:
            self.fired[decision.rule] += 1
        priced = price_route(stored, decision)
        if decision.targets:
            self._serve(stored, decision)
        taken = self.meter.replayed(stored, decision.request, decision.classified)
        if answers.lacking and stored.recorded.status is not None and not stored.live:
            taken = Taken()  # The gateway did not classify it either.
        classified = self._classified(stored, decision)
        right = self.route_for(stored, stored.labels) if stored.labels else None
        is_free = decision.cached is not None
        return _replayed(priced, decision.decided_by, is_free, taken, classified, right)

    def as_recorded(self, stored: StoredRequest) -> Replayed | None:
        """What the gateway did, priced from this config's catalog. None if the record does not tell."""
        record = stored.recorded
        if record.provider and record.model:
            row = self.config.catalog.get((record.provider, record.model))
            priced = price_model(stored, f"{record.provider}/{record.model}", row)
        elif not record.provider and (record.status or 0) >= 400:
            priced = PricedRoute(f"refused {record.status}", 0.0, refused=True)
        else:
            return None
        classified = Classified(stored.id, self._shared(recorded_answers(stored)))
        if record.decided_by == "pin":  # Arbiter's row for it may look like a decline.
            unknown = Classified(stored.id, self._shared({}))
            classified = self._opened_on_record.get(stored.session or "", unknown)
        elif stored.session and classified.answers:
            self._opened_on_record[stored.session] = classified
        right = None
        if stored.labels:
            # The old rules are unknown, so these can grade only where they act as those did.
            alike = self.route_for(stored, classified.answers)
            if alike and alike.route == priced.route:
                right = self.route_for(stored, stored.labels)
        stage, taken = record.decided_by or "", self._record_meter.recorded(stored)
        return _replayed(priced, stage, stage == "cache", taken, classified, right)

    def consult(
        self, stored: StoredRequest, classifier: Classifier
    ) -> tuple[list[Verdict], Taken] | None:
        """Ask one classifier whatever its gate, or return None if that would take a paid call."""
        self._answers.turn_to(stored)
        request, _ = self.router.guardrails.apply(self._conversations.as_read(stored), None)
        try:
            verdicts = finish(self._answers.ask(classifier, request)).verdicts
        except UndecidedError as gap:
            self._note_missing(stored, gap)
            return None
        if not verdicts:
            return [], Taken()
        on_record = any(call.classifier == classifier.name for call in stored.calls)
        return verdicts, self.meter.one(stored, request, verdicts[0], on_record)

    def _note_missing(self, stored: StoredRequest, gap: UndecidedError) -> None:
        if stored.has_text:
            waiting = StoredItem(stored.id, stored.text_id, gap.request)
            self.missing.setdefault(gap.classifier.name, []).append(waiting)

    def gaps(
        self, asked: Container[tuple[str, int]] = ()
    ) -> Iterator[tuple[Remote, list[StoredItem]]]:
        """List the calls that would decide more requests, but not those in `asked`."""
        for name, items in self.missing.items():
            classifier = self.router.stack.classifiers[name]
            assert isinstance(classifier, Remote)
            if waiting := [item for item in items if (classifier.version, item.id) not in asked]:
                yield classifier, waiting

    async def _ask(self, classifier: Classifier, request: Request) -> Judgement:
        is_idle = classifier.name in self._moves_no_route
        asker = self._answers.lenient if is_idle else self._answers.strict
        return await asker.ask(classifier, request)

    def _classified(self, stored: StoredRequest, decision: Decision) -> Classified:
        signals, slot = decision.classified, decision.pin_slot
        if not signals.standing:
            opened = self._opened.get(slot.key) if slot and decision.decided_by == "pin" else None
            return opened or Classified(stored.id, self._shared({}))
        answers = _answers_in(signals)
        for classifier in self._answers.lacking:
            for axis in classifier.axes:
                answers.pop(axis, None)
        trained = {verdict.classifier for verdict in signals.verdicts if verdict.in_sample}
        classified = Classified(
            stored.id, self._shared(answers), bool(trained), not trained <= self._as_if_unseen
        )
        if slot and answers.get(REQUEST_KIND) not in self.config.settings.session_affinity.no_pin:
            self._opened[slot.key] = classified
        return classified

    def _shared(self, answers: Answers) -> Answers:
        """Keep one copy of each, since a million requests have only a few."""
        return self._distinct_answers.setdefault(tuple(answers.items()), answers)

    def charge_as_recorded(self, stored: StoredRequest) -> None:
        """A request that is not replayed still used up its part of the budgets."""
        record, decision = stored.recorded, Decision(stored.request, stored.at)
        self.router.charge(decision, [call.cost_usd for call in stored.calls if not call.sampled])
        if target := declared_target(self.config, record.served_provider, record.served_model):
            self.router.served(decision, target, record.cost_usd)

    def route_for(
        self, stored: StoredRequest, known: Answers, others: Asker | None = None
    ) -> PricedRoute | None:
        """The route that this config would give if its classifiers were sure of the `known` answers."""
        router = self._ideal = self._ideal or ReplayedRouter(without_memory(self.config))
        router.stored, classifiers = stored, router.stack.classifiers.values()
        if not any(axis in known for classifier in classifiers for axis in classifier.axes):
            return None
        self._answers.turn_to(stored)
        knowing = self._answers.knowing(known, others or self._asker)
        try:
            decision = finish(
                router.decide(self._conversations.as_read(stored), knowing, stored.at)
            )
        except UndecidedError:
            return None
        return price_route(stored, decision)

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

    def _serve(self, stored: StoredRequest, decision: Decision) -> None:
        """Queue the request's pin and its charge for the time at which it ended."""
        record, target = stored.recorded, decision.targets[0]
        is_hit = decision.cached is not None
        cost = charged = 0.0 if is_hit else cost_of(usage_of(stored), target.catalog_row)
        if target.provider_name == record.provider and record.model in (target.model, None):
            if record.served_model is None and (record.status or 0) >= 400:
                return
            target = self._as_served(stored, decision)
            if record.cost_usd is not None or record.input_tokens is None:
                charged = record.cost_usd if is_hit or record.decided_by != "cache" else cost
            if decision.escalation is not None:
                # The judge's stored verdict stands for the reply, which is not kept.
                reply = {"role": "assistant", "content": ""}
                judged = len(decision.classified.verdicts)
                with suppress(UndecidedError, RefusedError):
                    finish(decision.escalation.review(decision, reply, self._answers.strict))
                fresh = decision.classified.verdicts[judged:]
                self.router.charge(decision, [verdict.cost_usd for verdict in fresh])
        if self.router.recorded_cache is not None:
            self.router.recorded_cache.note(stored, target)
        ends = stored.at + (record.latency_ms or 0) / 1000
        heapq.heappush(self._in_flight, _InFlight(ends, stored.id, decision, target, charged))

    def _as_served(self, stored: StoredRequest, decision: Decision) -> Target:
        served = stored.recorded.served_provider, stored.recorded.served_model
        for target in decision.targets:
            if (target.provider_name, target.model) == served:
                return target
        # A pin from before the stored traffic comes without its fallbacks.
        pinned = declared_target(self.config, *served) if decision.decided_by == "pin" else None
        return pinned or decision.targets[0]


def _replayed(
    priced: PricedRoute,
    stage: str,
    is_free: bool,
    taken: Taken,
    classified: Classified,
    right: PricedRoute | None,
) -> Replayed:
    mistake = mistake_of(priced, right) if right else None
    cost = 0.0 if is_free else priced.cost
    calls, classifier_cost, latency_ms = taken
    return Replayed(
        priced.route, stage, cost, calls, classifier_cost, latency_ms, *classified, mistake
    )
