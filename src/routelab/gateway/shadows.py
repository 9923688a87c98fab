"""Classifier calls made after a request is answered: shadows, and the audit of local models."""

import asyncio
import random
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace

from routelab.classifiers.askers import Asker, live_asker
from routelab.classifiers.base import Classifier, Judgement
from routelab.classifiers.types import traits_of
from routelab.config.classifiers import LocalEntry
from routelab.core.request import Request
from routelab.core.verdict import Outcome, Verdict, label_key
from routelab.evaluation.sequential import provably_above
from routelab.providers.client import Client
from routelab.routing.decision import Decision
from routelab.routing.router import Router

OUT_OF_SERVICE = "out of service: it broke its bound in the audit"
_FALSE_RETIREMENTS = 0.01
"""The most chance that a model within its bounds is ever retired, over all its axes."""
_SPOKE = (Outcome.ANSWERED, Outcome.ESCAPED)
_NOT_CLASSIFIED = ("pin", "cache", "guardrail", "request")


def serving_asker(live: Asker, retired: Container[str]) -> Asker:
    """Keep encoders off the event loop, and models that failed their audit out of the merge."""

    async def ask(classifier: Classifier, request: Request) -> Judgement:
        if not traits_of(classifier.type).is_trained:
            return await live.ask(classifier, request)
        if classifier.name in retired:
            return classifier.declined(rationale=OUT_OF_SERVICE)
        judgement = classifier.judge_quickly(request) or await asyncio.to_thread(
            classifier.judge, request
        )
        assert judgement is not None
        return judgement

    return replace(live, ask=ask)


@dataclass(frozen=True)
class Audit:
    model: Classifier
    teacher: Classifier
    share: float
    bounds: dict[str, float]
    """By axis. A bound on error against labels says nothing about disagreeing with a teacher."""


class Shadows:
    def __init__(self, router: Router, client: Client) -> None:
        self.retired: set[str] = set()
        live = live_asker(client, router.config.settings.routing.classifier_cache, router.meter)
        self.asker, self._ledger = serving_asker(live, self.retired), router.state.ledger
        entries, named = router.config.settings.classifiers, router.stack.classifiers
        self._shadows = [(named[it.name], it.shadow) for it in entries if it.shadow]
        self.audits, self.warnings = [], []
        for entry in entries:
            if isinstance(entry, LocalEntry) and (audit := entry.config.audit):
                model = named[entry.name]
                bounds = {
                    axis: it["at_most"]
                    for axis, it in model.bounds.items()
                    if it["on"] == "disagreement"
                }
                if audit.max_disagreement is not None:
                    bounds = dict.fromkeys(model.axes, audit.max_disagreement)
                self.audits.append(Audit(model, named[audit.teacher], audit.share, bounds))
                if not bounds:
                    self.warnings.append(
                        f"The audit of {entry.name} only counts: the model has no bound on "
                        "disagreeing with its teacher. Set audit.max_disagreement to hold it to one."
                    )

    def __bool__(self) -> bool:
        return bool(self._shadows or self.audits)

    def pick(self, decision: Decision) -> tuple[list[Classifier], list[Audit]]:
        if decision.decided_by in _NOT_CLASSIFIED or decision.status == 429:
            return [], []
        # One draw for all, so that two shadows see the same requests and can be compared.
        draw, standing = random.random(), decision.classified.standing
        audits = [
            it
            for it in self.audits
            if draw < it.share
            and any(said.outcome in _SPOKE for said in standing.get(it.model.name, ()))
        ]
        wanted = [
            *(it for it, share in self._shadows if draw < share),
            *(it.teacher for it in audits),
        ]
        return [it for it in dict.fromkeys(wanted) if it.name not in standing], audits

    async def run(
        self, decision: Decision, classifiers: Sequence[Classifier], audits: Sequence[Audit]
    ) -> list[Verdict]:
        judgements = await self.asker.ask_all(classifiers, decision.request)
        fresh = [replace(verdict, sampled=True) for it in judgements for verdict in it.verdicts]
        said = {(it.classifier, it.axis): it for it in [*decision.classified.verdicts, *fresh]}
        for audit in audits:
            for ours in decision.classified.standing[audit.model.name]:
                theirs = said.get((audit.teacher.name, ours.axis))
                if ours.outcome in _SPOKE and theirs is not None and theirs.outcome in _SPOKE:
                    name = _account(audit, ours.axis)
                    self._ledger.add((name, "n"), 1)
                    self._ledger.add((name, "wrong"), not _agree(ours, theirs))
        self.review()
        return fresh

    def review(self) -> dict[str, dict[str, object]]:
        """Retire what has provably broken its bound. The counts are shared, and outlive restarts."""
        report: dict[str, dict[str, object]] = {}
        for audit in self.audits:
            for axis in audit.model.axes:
                account, totals = _account(audit, axis), self._ledger.totals
                n, wrong = totals.get((account, "n"), 0), totals.get((account, "wrong"), 0)
                if (bound := audit.bounds.get(axis)) is not None:
                    # Kept apart from the counts, which audits still in flight may bring back down.
                    broken = (account, f"over {bound}")
                    level = _FALSE_RETIREMENTS / len(audit.bounds)
                    if not totals.get(broken) and provably_above(bound, wrong, n, level):
                        self._ledger.add(broken, 1)
                    if totals.get(broken):
                        self.retired.add(audit.model.name)
                report[f"{audit.model.name}/{axis}"] = {
                    "audited": int(n),
                    "disagreed": int(wrong),
                    "bound": bound,
                }
        return report


def _account(audit: Audit, axis: str) -> str:
    return f"audit:{audit.model.version}:{audit.teacher.version}:{axis}:{audit.model.thresholds.get(axis)}"


def _agree(ours: Verdict, theirs: Verdict) -> bool:
    both_escaped = ours.outcome is theirs.outcome is Outcome.ESCAPED
    return both_escaped or label_key(ours.value or "") == label_key(theirs.value or "")
