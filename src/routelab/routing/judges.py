"""Routers that ask a judge: `capability`, `custom` and `escalation`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Generic, TypeVar, cast

from routelab.classifiers.askers import Asker
from routelab.classifiers.stack import ClassifierStack
from routelab.classifiers.window import task_and_window
from routelab.config.routers import (
    ROUNDING_TOLERANCE,
    CapabilityOptions,
    CustomOptions,
    CustomRouter,
    EscalationOptions,
    JudgedRouter,
)
from routelab.core.hashing import text_hash
from routelab.core.request import Request
from routelab.core.verdict import BOUNDARY, UNMATCHED, Outcome, Verdict
from routelab.providers.targets import Target
from routelab.routing.decision import Decision, RefusedError
from routelab.routing.destinations import Destinations
from routelab.routing.rules import check_label
from routelab.routing.sessions import Pin, Pins, is_subagent, switchyard_session
from routelab.routing.transcript import transcript

_STEPS = {"supported": 0, "uncertain": 1, "unsupported": 2}
_STREAK_SECONDS = 3600.0


def steps_for(boundary: str | None, unmatched_steps: int = 1) -> int:
    """A judge that names no boundary is held to the base threshold."""
    return unmatched_steps if boundary == UNMATCHED else _STEPS.get(boundary or "", 0)


Options = TypeVar("Options", CapabilityOptions, CustomOptions, EscalationOptions)


class JudgeRouter(ABC, Generic[Options]):
    def __init__(
        self,
        entry: JudgedRouter,
        index: int,
        stack: ClassifierStack,
        destinations: Destinations,
        pins: Pins,
    ) -> None:
        self.name, self.models = entry.name, entry.models
        self._stack, self._destinations, self._pins = stack, destinations, pins
        options = entry.config
        self._options: Options = cast(Options, options)
        self._judge, self.subagents_only = options.judge, options.subagents_only
        label = None if isinstance(entry, CustomRouter) else entry.config.label
        check_label(stack, options.judge, options.axis, label, ("routers", index, "config"))

    async def route(self, decision: Decision, asker: Asker) -> Sequence[Target]:
        if self.subagents_only and not is_subagent(decision.request):
            return ()
        return await self._route(decision, asker)

    @abstractmethod
    async def _route(self, decision: Decision, asker: Asker) -> Sequence[Target]: ...

    async def _verdict(
        self, decision: Decision, asker: Asker, text: str | None = None
    ) -> Verdict | None:
        """What the judge says about the request, or about `text` in its place."""
        request = decision.request
        if text is not None:
            request = Request.from_text(text)
            # Whatever it has said so far was about the request.
            decision.classified.standing.pop(self._judge, None)
        await self._stack.consult([self._judge], request, asker, decision.classified)
        verdict = decision.classified.said_by(self._judge, self._options.axis)
        if verdict and verdict.unreached and not self._options.fail_open:
            message = f"the judge {self._judge} failed: {verdict.rationale}"
            raise RefusedError(502, message, "judge", "judge_failed")
        return verdict

    def _choose(self, decision: Decision, why: str, *names: str) -> Sequence[Target]:
        decision.decided_by, decision.reason = "judge", f'router "{self.name}": {why}'
        chain: dict[str, Target] = {}
        for name in names:
            for target in self._destinations.named(name):
                chain.setdefault(target.name, target)
        return list(chain.values())


class Capability(JudgeRouter[CapabilityOptions]):
    async def _route(self, decision: Decision, asker: Asker) -> Sequence[Target]:
        options, text = self._options, None
        if options.recent_turn_window is not None:
            shown = task_and_window(decision.request.turns, options.recent_turn_window)
            text = "\n".join(f"[{role}] {words}" for role, words in shown)
        verdict = await self._verdict(decision, asker, text)
        p_solve = verdict.score_for(options.label) if verdict else None
        if p_solve is None:
            why = f"{self._judge} gave no usable verdict, so strong"
            return self._choose(decision, why, options.strong, options.weak)
        on_boundary = decision.classified.said_by(self._judge, BOUNDARY)
        boundary = on_boundary.value if on_boundary else None
        if on_boundary and on_boundary.outcome is Outcome.ESCAPED:
            boundary = UNMATCHED
        steps = steps_for(boundary, options.unmatched_steps)
        threshold = options.base_threshold + steps * options.threshold_step
        evidence = (
            f"p_solve is {p_solve:.3g}{f' ({boundary})' if boundary else ''}"
            f" against a threshold of {threshold:.3g}"
        )
        if p_solve >= threshold - ROUNDING_TOLERANCE:
            return self._choose(decision, f"{evidence}, so weak", options.weak, options.strong)
        return self._choose(decision, f"{evidence}, so strong", options.strong, options.weak)


class Custom(JudgeRouter[CustomOptions]):
    async def _route(self, decision: Decision, asker: Asker) -> Sequence[Target]:
        targets, default = self._options.targets, self._options.default_target
        verdict = await self._verdict(decision, asker)
        label, why = default, f'{self._judge} named no target, so the default "{default}"'
        if verdict and verdict.outcome is Outcome.ANSWERED and verdict.value in targets:
            label, why = verdict.value or "", f'{self._judge} chose "{verdict.value}"'
        return self._choose(decision, why, targets[label], *targets.values())


class Escalation(JudgeRouter[EscalationOptions]):
    """Each turn goes to the weak model, and a judge reads its reply before the client does."""

    async def _route(self, decision: Decision, asker: Asker) -> Sequence[Target]:
        options = self._options
        decision.pin_slot = None  # A pin would keep the session from the judge.
        if self._streak(decision) >= options.confirmations:
            self._save_streak(decision, options.confirmations)
            return self._choose(decision, "this session was escalated, so strong", options.strong)
        decision.escalation = self
        why = "weak answers first, and a judge reads its reply"
        return self._choose(decision, why, options.weak, options.strong)

    async def review(self, decision: Decision, reply: dict[str, Any], asker: Asker) -> bool:
        """Judge the weak model's message. If true, `decision` now names the strong model."""
        options = self._options
        text = transcript(
            decision.request, reply, options.recent_turn_window, options.window_message_chars
        )
        verdict = await self._verdict(decision, asker, text)
        streak = self._streak(decision)
        if verdict and verdict.outcome is Outcome.ANSWERED:
            streak = streak + 1 if verdict.value == options.label else 0
        self._save_streak(decision, streak)
        decision.escalation = None
        if streak < options.confirmations:
            return False
        strong = self._destinations.named(options.strong)
        decision.override("escalation", strong, f"{self._judge} escalated the session")
        return True

    def is_weak(self, target: Target) -> bool:
        return any(
            weak.name == target.name for weak in self._destinations.named(self._options.weak)
        )

    def _key(self, decision: Decision) -> str | None:
        session = switchyard_session(decision.request)
        if session is None:
            return None
        return "streak:" + text_hash(f"{decision.request.client}\0{self.name}\0{session}").hex()

    def _streak(self, decision: Decision) -> int:
        pin = self._pins.get(self._key(decision) or "", decision.now)
        return pin.streak if pin else 0

    def _save_streak(self, decision: Decision, streak: int) -> None:
        if key := self._key(decision):
            self._pins.put(key, Pin("", (), decision.now + _STREAK_SECONDS, streak=streak))


JUDGE_ROUTERS: dict[str, type[JudgeRouter[Any]]] = {
    "capability": Capability,
    "custom": Custom,
    "escalation": Escalation,
}
