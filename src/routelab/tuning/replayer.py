"""One config taken through stored traffic by the real router, with time as it was then."""

import heapq
import json
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from routelab.catalog.prices import Usage, cost_of
from routelab.config.loader import Config
from routelab.config.schema import Member
from routelab.core.request import Request
from routelab.core.sync import finish
from routelab.providers.targets import Target, reachable_targets
from routelab.routing.decision import Decision, RefusedError
from routelab.routing.router import Router
from routelab.routing.rules import CompiledRule
from routelab.routing.sessions import Pin, pin_slot
from routelab.store.runs import StoredItem
from routelab.store.traffic import Passage
from routelab.tuning.stored_answers import KnowingAsker, StoredAsker, UndecidedError, without_memory

ASSUMED_OUTPUT_TOKENS = 300


class Outcome(NamedTuple):
    route: str
    """`provider/model`, or `refused 429`."""
    cost: float | None
    stage: str


def route_name(status: int | None, provider: str | None, model: str | None) -> str | None:
    if provider and model:
        return f"{provider}/{model}"
    return f"refused {status}" if status and status >= 400 else None


def usage_of(passage: Passage) -> Usage:
    """What it used, or failing that a guess."""
    used = passage.recorded
    if used.input_tokens is None:
        return Usage(passage.request.estimated_tokens, ASSUMED_OUTPUT_TOKENS)
    return Usage(used.input_tokens, used.output_tokens or 0)


class Replayer:
    def __init__(self, config: Config) -> None:
        settings = config.settings
        # A stored request lacks fields that a cache key has, so the record says which were hits.
        self._caches = settings.routing.cache is not None and settings.routing.cache.enabled
        uncached = settings.model_copy(
            update={"routing": settings.routing.model_copy(update={"cache": None})}
        )
        self.config, self.router = config, Router(replace(config, settings=uncached))
        self._ideal: Router | None = None
        self.router.destinations.pick = self._pick
        self._in_flight: list[tuple[float, int, Decision, Target, float | None]] = []
        self._sessions: set[str] = set()
        self._answered: dict[tuple[int, str], str] = {}
        self.fired: Counter[CompiledRule] = Counter()
        self.missing: dict[str, list[StoredItem]] = {}
        """By classifier, the requests that a paid call would decide."""

    def replay(self, passage: Passage, asker: StoredAsker) -> Outcome | None:
        """None if the route depends on a verdict that is not stored."""
        recorded, router, self._passage = passage.recorded, self.router, passage
        while self._in_flight and self._in_flight[0][0] <= passage.at:
            router.served(*heapq.heappop(self._in_flight)[2:])
        request = self._in_its_session(passage)
        repeat = (passage.text_id, request.model)
        if self._caches and recorded.decided_by == "cache":
            route = self._answered.get(repeat) if passage.text_id else None
            return Outcome(route or f"{recorded.provider}/{recorded.model}", 0.0, "cache")
        self._restore_what_came_before(passage, request)
        try:
            decision = finish(router.decide(request, asker, passage.at))
        except UndecidedError as gap:
            if passage.has_text:
                self.missing.setdefault(gap.classifier.name, []).append(
                    StoredItem(passage.id, passage.text_id, gap.request)
                )
            return None
        if decision.rule is not None:
            self.fired[decision.rule] += 1
        asking = sum(
            filter(
                None, {it.classifier: it.cost_usd for it in decision.classified.verdicts}.values()
            )
        )
        if not decision.targets:
            return Outcome(f"refused {decision.status}", asking, decision.decided_by)
        target = decision.targets[0]
        cost = self._serve(passage, decision, asker)
        if self._caches:
            self._answered[repeat] = target.name
        return Outcome(target.name, None if cost is None else cost + asking, decision.decided_by)

    def ideal(self, passage: Passage, asker: StoredAsker) -> str | None:
        """The route that this config would give if its classifiers knew the item's labels."""
        if self._ideal is None:
            self._ideal = Router(without_memory(self.config))
            self._ideal.destinations.pick = self._pick
        self._passage = passage
        if not any(
            axis in passage.labels
            for it in self._ideal.stack.classifiers.values()
            for axis in it.axes
        ):
            return None
        try:
            decision = finish(
                self._ideal.decide(passage.request, KnowingAsker(asker, passage.labels), passage.at)
            )
        except UndecidedError:
            return None
        return route_name(decision.status, decision.provider, decision.model)

    def _serve(self, passage: Passage, decision: Decision, asker: StoredAsker) -> float | None:
        """Pins and budgets hear of a request when it ended, and of the fallback if one served it."""
        recorded, target = passage.recorded, decision.targets[0]
        cost = charged = cost_of(usage_of(passage), target.catalog_row)
        if (target.provider_name, target.model) == (recorded.provider, recorded.model):
            if recorded.served_model is None and (recorded.status or 0) >= 400:
                return cost
            served = (recorded.served_provider, recorded.served_model)
            target = next(
                (it for it in decision.targets if (it.provider_name, it.model) == served), target
            )
            charged = cost if recorded.cost_usd is None else recorded.cost_usd
            if decision.escalation is not None:
                with suppress(
                    UndecidedError, RefusedError
                ):  # The judge's stored verdict stands for the reply.
                    finish(
                        decision.escalation.review(
                            decision, {"role": "assistant", "content": ""}, asker
                        )
                    )
        ended = passage.at + (recorded.latency_ms or 0) / 1000
        heapq.heappush(self._in_flight, (ended, passage.id, decision, target, charged))
        return cost

    def _in_its_session(self, passage: Passage) -> Request:
        """A session that was told from the opener's hash cannot be told again without the text."""
        request, header = passage.request, self.config.settings.session_affinity.header.lower()
        from_table = passage.recorded.status is None
        if (
            passage.session
            and header not in request.headers
            and (from_table or not passage.has_text)
        ):
            request.headers = {**request.headers, header: passage.session}
        return request

    def _restore_what_came_before(self, passage: Passage, request: Request) -> None:
        recorded, state, settings = passage.recorded, self.router.state, self.config.settings
        state.cooling_until.clear()
        if recorded.details and '"cooling"' in recorded.details:
            state.cooling_until.update(
                dict.fromkeys(json.loads(recorded.details)["cooling"], passage.at + 1)
            )
        if passage.session is None or passage.session in self._sessions:
            return
        self._sessions.add(passage.session)
        if (
            recorded.decided_by == "pin" and recorded.provider and recorded.model
        ):  # It began before the window.
            alias = settings.aliases.get(request.model)
            if slot := pin_slot(
                request, settings.session_affinity, alias.affinity if alias else None
            ):
                state.pins.put(
                    slot.key,
                    Pin(request.model, ((recorded.provider, recorded.model, {}),), passage.at + 1),
                )

    def _pick(self, members: Sequence[Member]) -> int:
        """The member that chance picked at the time; else one that is the same for every config."""
        was = (self._passage.recorded.provider, self._passage.recorded.model)
        settings = self.config.settings
        for index, member in enumerate(members):
            if member.provider in settings.aliases:
                reached = [
                    (it.provider_name, member.model or it.model)
                    for it in reachable_targets(self.config, member.provider)
                ]
            else:
                reached = [
                    (
                        member.provider,
                        member.model or next(iter(settings.providers[member.provider].models), ""),
                    )
                ]
            if was in reached:
                return index
        return self._passage.id % len(members)
