"""Routers that ask a judge: `capability`, `custom` and `escalation`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from routelab.classifiers.askers import Asker
from routelab.classifiers.stack import ClassifierStack
from routelab.config.routers import (
    SLACK,
    CapabilityRouter,
    CustomRouter,
    EscalationRouter,
    JudgedRouter,
)
from routelab.core.request import Request
from routelab.core.verdict import BOUNDARY, Outcome, Verdict
from routelab.providers.targets import Target
from routelab.routing.decision import Decision, RefusedError
from routelab.routing.destinations import Destinations
from routelab.routing.rules import check_label
from routelab.routing.sessions import Pin, Pins, switchyard_session

_STEPS = {"supported": 0, "uncertain": 1, "unmatched": 1, "unsupported": 2}
_STREAK_SECONDS = 3600.0


def steps_for(boundary: str | None) -> int:
    """A judge that names no boundary is held to the base threshold."""
    return _STEPS.get(boundary or "", 0)


class Judged(ABC):
    def __init__(
        self, entry: JudgedRouter, index: int, stack: ClassifierStack, destinations: Destinations
    ) -> None:
        self.name, self.models = entry.name, entry.models
        self._stack, self._destinations = stack, destinations
        options = entry.config
        self._judge, self._fail_open = options.judge, options.fail_open
        self._axis = options.axis
        label = None if isinstance(entry, CustomRouter) else entry.config.label
        check_label(stack, options.judge, options.axis, label, ("routers", index, "config"))

    @abstractmethod
    async def route(self, decision: Decision, asker: Asker) -> Sequence[Target]: ...

    async def _verdict(self, decision: Decision, asker: Asker, request: Request) -> Verdict | None:
        await self._stack.consult([self._judge], request, asker, decision.classified)
        verdict = decision.classified.said_by(self._judge, self._axis)
        if verdict and verdict.unreached and not self._fail_open:
            raise RefusedError(
                502, f"the judge {self._judge} failed: {verdict.rationale}", "judge", "judge_failed"
            )
        return verdict

    def _choose(self, decision: Decision, why: str, *names: str) -> Sequence[Target]:
        decision.decided_by, decision.reason = "judge", f'router "{self.name}": {why}'
        chain: dict[str, Target] = {}
        for name in names:
            for target in self._destinations.named(name):
                chain.setdefault(target.name, target)
        return list(chain.values())


class Capability(Judged):
    def __init__(
        self,
        entry: CapabilityRouter,
        index: int,
        stack: ClassifierStack,
        destinations: Destinations,
    ) -> None:
        super().__init__(entry, index, stack, destinations)
        self._options = entry.config

    async def route(self, decision: Decision, asker: Asker) -> Sequence[Target]:
        options = self._options
        verdict = await self._verdict(decision, asker, decision.request)
        p_solve = verdict.score_for(options.label) if verdict else None
        if p_solve is None:
            return self._choose(
                decision,
                f"{self._judge} gave no usable verdict, so strong",
                options.strong,
                options.weak,
            )
        said = decision.classified.said_by(self._judge, BOUNDARY)
        boundary = said.value if said else None
        threshold = options.base_threshold + steps_for(boundary) * options.threshold_step
        evidence = (
            f"p_solve is {p_solve:.3g}{f' ({boundary})' if boundary else ''}"
            f" against a threshold of {threshold:.3g}"
        )
        if p_solve >= threshold - SLACK:
            return self._choose(decision, f"{evidence}, so weak", options.weak, options.strong)
        return self._choose(decision, f"{evidence}, so strong", options.strong, options.weak)


class Custom(Judged):
    def __init__(
        self, entry: CustomRouter, index: int, stack: ClassifierStack, destinations: Destinations
    ) -> None:
        super().__init__(entry, index, stack, destinations)
        self._options = entry.config

    async def route(self, decision: Decision, asker: Asker) -> Sequence[Target]:
        targets, default = self._options.targets, self._options.default_target
        verdict = await self._verdict(decision, asker, decision.request)
        if verdict and verdict.outcome is Outcome.ANSWERED and verdict.value in targets:
            return self._choose(
                decision, f'{self._judge} chose "{verdict.value}"', targets[verdict.value or ""]
            )
        return self._choose(
            decision, f'{self._judge} named no target, so the default "{default}"', targets[default]
        )


class Escalation(Judged):
    """Each turn goes to the weak model, and a judge reads its reply before the client does."""

    def __init__(
        self,
        entry: EscalationRouter,
        index: int,
        stack: ClassifierStack,
        destinations: Destinations,
        pins: Pins,
    ) -> None:
        super().__init__(entry, index, stack, destinations)
        self._options, self._pins = entry.config, pins

    async def route(self, decision: Decision, asker: Asker) -> Sequence[Target]:
        options = self._options
        decision.pin_slot = None  # A pin would keep the session from the judge.
        if self._streak(decision) >= options.confirmations:
            self._keep(decision, options.confirmations)
            return self._choose(decision, "this session was escalated, so strong", options.strong)
        decision.escalation = self
        return self._choose(
            decision,
            "weak answers first, and a judge reads its reply",
            options.weak,
            options.strong,
        )

    async def review(self, decision: Decision, reply: dict[str, Any], asker: Asker) -> bool:
        """Judge the weak model's message. If true, `decision` now names the strong model."""
        from routelab.routing.transcript import transcript

        options = self._options
        text = transcript(
            decision.request, reply, options.recent_turn_window, options.window_message_chars
        )
        verdict = await self._verdict(decision, asker, Request.from_text(text))
        streak = self._streak(decision)
        if verdict and verdict.outcome is Outcome.ANSWERED:
            streak = streak + 1 if verdict.value == options.label else 0
        self._keep(decision, streak)
        decision.escalation = None
        if streak < options.confirmations:
            return False
        decision.override(
            "escalation",
            self._destinations.named(options.strong),
            f"{self._judge} escalated the session",
        )
        return True

    def is_weak(self, target: Target) -> bool:
        return any(it.name == target.name for it in self._destinations.named(self._options.weak))

    def _key(self, decision: Decision) -> str | None:
        session = switchyard_session(decision.request, message_hash=False)
        return session and f"streak:{self.name}:{session}"

    def _streak(self, decision: Decision) -> int:
        pin = self._pins.get(self._key(decision) or "", decision.now)
        return pin.streak if pin else 0

    def _keep(self, decision: Decision, streak: int) -> None:
        if key := self._key(decision):
            self._pins.put(key, Pin("", (), decision.now + _STREAK_SECONDS, streak=streak))
