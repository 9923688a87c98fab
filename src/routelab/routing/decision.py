"""Where a request goes, and why: as data and as a sentence."""

import html
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from routelab.classifiers.askers import Asker
from routelab.classifiers.types import traits_of
from routelab.core.errors import RoutelabError
from routelab.core.keyed import Keyed
from routelab.core.request import Request
from routelab.core.signals import Signals
from routelab.core.verdict import Outcome, Verdict
from routelab.providers.targets import Target
from routelab.routing.evaluator import CompiledRule
from routelab.routing.sessions import PinSlot

_SET_BY = {"provided": "provided", "force": "alias"}
"""The types of the verdicts that a caller or an alias gave, and what a decision calls them."""
_RESULTS: dict[bool | str | None, bool | str | None] = {
    True: "matched",
    False: "did not match",
    None: "unknown",
}


class RefusedError(RoutelabError):
    """A stage of the ladder ends the request."""

    def __init__(
        self, status: int, message: str, stage: str, code: str, reason: str | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.stage, self.code, self.reason = status, stage, code, reason or message


class Reviewer(Protocol):
    """A router that has a weak model's reply judged before the client gets it."""

    async def review(self, decision: "Decision", reply: dict[str, Any], asker: Asker) -> bool: ...

    def is_weak(self, target: Target) -> bool: ...


@dataclass(slots=True)
class Decision(Keyed):
    """Where one request goes, and why. It can also be read like the dictionary of `to_dict`.

    Attributes
    ----------
    provider, model, fallbacks
        The route, and what to try if it fails. A refused request has none.
    status, error, code
        200, or the HTTP status of a refusal with its message and its code.
    decided_by, explanation : str
        The stage that chose, such as "rule" or "pin", and the whole reasoning in words.
    signals : dict
        The classifiers' merged answer on each axis.

    Examples
    --------
    >>> router = routelab.Router.from_config(routelab.shipped("data/examples/ladder.yaml"))
    >>> router.route("Why does this function deadlock?").signals["domain"]
    'code'
    """

    request: Request
    """The request as the guardrails left it. This is what the provider gets."""
    now: float
    status: int = 200
    targets: Sequence[Target] = ()
    """The route, then its fallbacks. A refusal has none."""
    decided_by: str = ""
    reason: str = ""
    error: str | None = None
    code: str | None = None
    classified: Signals = field(default_factory=Signals)
    tried: list[tuple[CompiledRule, bool | str | None]] = field(default_factory=list)
    overrides: list[dict[str, Any]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    rule: CompiledRule | None = None
    task_axis: str = ""
    pin_slot: PinSlot | None = None
    pin_is_resting: bool = False
    """The conversation's pin was passed over, but only until its model's rate limit ends."""
    cache_key: bytes | None = None
    cached: Any = None
    """The stored reply, if the cache has one for this request."""
    escalation: Reviewer | None = None
    """Set when the reply must be judged before the client gets it."""
    basis: str | None = None
    """The stage that chose first, if a budget then overrode it."""
    already_charged: float = 0.0
    """What its classifiers have added to the global budgets. It does not count against itself."""
    default_scope: str | None = None
    policy: dict[str, Any] | None = None
    """What the approved policy chose, if it did."""
    adjustments: Sequence[str] = ()
    """What the gateway changed in the request, to fit the last model that it was sent to."""

    @property
    def provider(self) -> str | None:
        return self.targets[0].provider_name if self.targets else None

    @property
    def model(self) -> str | None:
        return self.targets[0].model if self.targets else None

    @property
    def fallbacks(self) -> list[dict[str, str]]:
        return [
            {"provider": target.provider_name, "model": target.model} for target in self.targets[1:]
        ]

    @property
    def signals(self) -> dict[str, str | list[str]]:
        return self.classified.values

    @property
    def classified_by(self) -> str | None:
        """How the task type, or failing that the first axis, got its value."""
        winners = self.classified.winners
        winner = winners.get(self.task_axis) or next(iter(winners.values()), None)
        if winner is None:
            return None
        return _SET_BY.get(winner.type or "") or traits_of(winner.type).classified_by

    @property
    def explanation(self) -> str:
        signals, outcome = self.classified, f"Refused with {self.status}"
        if self.targets:
            outcome = f"Routed to {self.provider}/{self.model}"
        if self.targets and self.overrides:
            outcome += f". The first choice was {self.overrides[0]['from']}"
        sentences = [f"{outcome}: {self.reason.rstrip('.')}."]
        sentences += [f"Then {override['why']}." for override in self.overrides]
        found = [
            f'{axis} is "{value}" ({_source(signals.winners[axis])})'
            for axis, value in signals.single_values.items()
        ]
        sets = signals.members.items()
        found += [f"{axis} has {', '.join(sorted(members))}" for axis, members in sets if members]
        if found:
            sentences.append(f"Signals: {'; '.join(found)}.")
        failed = [given.classifier for given in signals.verdicts if given.outcome is Outcome.FAILED]
        if failed:
            sentences.append(f"Failed: {', '.join(dict.fromkeys(failed))}.")
        return " ".join([*sentences, *self.warnings])

    def override(self, kind: str, targets: Sequence[Target], why: str) -> None:
        before, after = (chain[0].name if chain else None for chain in (self.targets, targets))
        self.overrides.append({"type": kind, "from": before, "to": after, "why": why})
        self.targets = targets

    def refuse(self, refusal: RefusedError) -> None:
        if refusal.stage == "budget" and self.targets:
            self.basis = self.basis or self.decided_by
            self.override("budget", (), f"the route to {self.targets[0].name} was blocked")
        self.status, self.error, self.code = refusal.status, str(refusal), refusal.code
        self.decided_by, self.reason = refusal.stage, refusal.reason
        self.targets, self.cached, self.escalation = (), None, None

    def to_dict(self) -> dict[str, Any]:
        """Return the route, the verdicts and the rules that were tried, as plain data."""
        standing = [
            verdict for verdicts in self.classified.standing.values() for verdict in verdicts
        ]
        return {
            "status": self.status,
            "provider": self.provider,
            "model": self.model,
            "fallbacks": self.fallbacks,
            "decided_by": self.decided_by,
            "signals": self.signals,
            "explanation": self.explanation,
            "error": self.error,
            "code": self.code,
            "basis": self.basis or self.decided_by,
            "rule": self.rule and self.rule.to_dict() | {"note": self.rule.rule.note},
            "policy": self.policy,
            "default_scope": self.default_scope,
            "classified_by": self.classified_by,
            "sources": {
                axis: _described(verdict) for axis, verdict in self.classified.winners.items()
            },
            "verdicts": [_described(verdict) for verdict in standing],
            "rules": [
                rule.to_dict() | {"result": _RESULTS.get(result, result)}
                for rule, result in self.tried
            ],
            "overrides": self.overrides,
            "warnings": self.warnings,
        }

    def __repr__(self) -> str:
        return f"Decision({self.explanation!r})"

    def _repr_html_(self) -> str:
        return f'<p class="tex2jax_ignore mathjax_ignore"><strong>{html.escape(self.explanation)}</strong></p>'


def _source(verdict: Verdict) -> str:
    score = verdict.threshold_score
    return verdict.classifier + ("" if score is None else f", {score:.2f}")


def _described(verdict: Verdict) -> dict[str, Any]:
    return {
        "axis": verdict.axis,
        "classifier": verdict.classifier,
        "outcome": verdict.outcome.value,
        "value": verdict.value,
        "confidence": verdict.confidence,
        "sureness": verdict.threshold_score,
        "probabilities": verdict.probabilities and dict(verdict.probabilities),
        "rationale": verdict.rationale,
    }
