"""Classifier calls made after a request is answered: shadows, and the audit of local models."""

import asyncio
import random
from collections.abc import Container, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from routelab.classifiers.askers import Asker, live_asker
from routelab.classifiers.base import Classifier, Judgement
from routelab.classifiers.python import PythonClassifier
from routelab.classifiers.types import traits_of
from routelab.config.classifiers import LocalEntry
from routelab.core import wording
from routelab.core.request import Request
from routelab.core.verdict import Outcome, Verdict, label_key
from routelab.evaluation.sequential import provably_above
from routelab.gateway.encoder_threads import in_encoder_thread
from routelab.providers.client import Client
from routelab.routing.decision import Decision
from routelab.routing.router import Router

OUT_OF_SERVICE = "out of service: it broke its bound in the audit"
_FALSE_RETIREMENT_RATE = 0.01
"""The highest probability that a model within its bounds on all axes is ever retired."""
_GAVE_ANSWER = (Outcome.ANSWERED, Outcome.ESCAPED)
_NOT_CLASSIFIED = ("pin", "cache", "guardrail", "request")
# Functions have threads of their own, so that one that hangs holds up nothing else.
_FUNCTION_THREADS = ThreadPoolExecutor(16, "function")


async def _ask_function(classifier: PythonClassifier, request: Request) -> Judgement:
    call = asyncio.get_running_loop().run_in_executor(_FUNCTION_THREADS, classifier.judge, request)
    try:
        judgement = await asyncio.wait_for(call, classifier.timeout)
    except TimeoutError:
        return classifier.failed(f"it gave no answer in {classifier.timeout:g}s")
    assert judgement is not None
    return judgement


def serving_asker(live: Asker, retired: Container[str]) -> Asker:
    """Keep encoders off the event loop, and models that failed their audit out of the merge."""

    async def ask(classifier: Classifier, request: Request) -> Judgement:
        if isinstance(classifier, PythonClassifier):
            return await _ask_function(classifier, request)
        if not traits_of(classifier.type).is_trained:
            return await live.ask(classifier, request)
        if classifier.name in retired:
            return classifier.declined(rationale=OUT_OF_SERVICE)
        judgement = classifier.judge_quickly(request) or await in_encoder_thread(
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
    """The most disagreement on each axis. A model that was shown to beat its teacher has none."""


class Shadows:
    def __init__(self, router: Router, client: Client) -> None:
        self.retired: set[str] = set()
        live = live_asker(client, router.config.settings.routing.classifier_cache, router.meter)
        self.asker, self._ledger = serving_asker(live, self.retired), router.state.ledger
        entries, named = router.config.settings.classifiers, router.stack.classifiers
        self._shadows = [(named[entry.name], entry.shadow) for entry in entries if entry.shadow]
        self.audits, self.warnings = [], []
        for entry in entries:
            if isinstance(entry, LocalEntry) and (audit := entry.config.audit):
                model = named[entry.name]
                bounds = {
                    axis: bound["max_disagreement"]
                    for axis, bound in model.bounds.items()
                    if bound["max_disagreement"] is not None
                }
                if audit.max_disagreement is not None:
                    bounds = dict.fromkeys(model.axes, audit.max_disagreement)
                self.audits.append(Audit(model, named[audit.teacher], audit.share, bounds))
                if not bounds and all(bound["on"] != "loss" for bound in model.bounds.values()):
                    self.warnings.append(
                        f"The audit of {wording.name(entry.name)} only counts disagreements, and "
                        "never takes the model out of service. Set audit.max_disagreement for that."
                    )
        self.in_use = bool(self._shadows or self.audits)

    def pick(self, decision: Decision) -> tuple[list[Classifier], list[Audit]]:
        if decision.decided_by in _NOT_CLASSIFIED or decision.status == 429:
            return [], []
        # One draw for all, so that two shadows see the same requests and can be compared.
        draw, standing = random.random(), decision.classified.standing
        audits = [
            audit
            for audit in self.audits
            if draw < audit.share
            and any(said.outcome in _GAVE_ANSWER for said in standing.get(audit.model.name, ()))
        ]
        shadows = [shadow for shadow, share in self._shadows if draw < share]
        wanted = dict.fromkeys([*shadows, *(audit.teacher for audit in audits)])
        return [classifier for classifier in wanted if classifier.name not in standing], audits

    async def run(
        self, decision: Decision, classifiers: Sequence[Classifier], audits: Sequence[Audit]
    ) -> list[Verdict]:
        judgements = await self.asker.ask_all(classifiers, decision.request)
        fresh = [replace(said, sampled=True) for judged in judgements for said in judged.verdicts]
        verdicts = [*decision.classified.verdicts, *fresh]
        said = {(verdict.classifier, verdict.axis): verdict for verdict in verdicts}
        for audit in audits:
            for ours in decision.classified.standing[audit.model.name]:
                theirs = said.get((audit.teacher.name, ours.axis))
                if (
                    ours.outcome in _GAVE_ANSWER
                    and theirs is not None
                    and theirs.outcome in _GAVE_ANSWER
                ):
                    name = _account(audit, ours.axis)
                    self._ledger.add((name, "n"), 1)
                    self._ledger.add((name, "wrong"), not _agree(audit.model, ours, theirs))
        self.review()
        return fresh

    def review(self) -> dict[str, object]:
        """Retire models that are provably over their bound, and return the audits' counts."""
        report: dict[str, object] = {}
        for audit in self.audits:
            for axis in audit.model.axes:
                account, totals = _account(audit, axis), self._ledger.totals
                n, wrong = totals.get((account, "n"), 0), totals.get((account, "wrong"), 0)
                if (bound := audit.bounds.get(axis)) is not None:
                    # Kept apart from the counts, which audits still in flight may bring back down.
                    broken = (account, f"over {bound}")
                    level = _FALSE_RETIREMENT_RATE / len(audit.bounds)
                    if not totals.get(broken) and provably_above(bound, wrong, n, level):
                        self._ledger.add(broken, 1)
                    if totals.get(broken):
                        self.retired.add(audit.model.name)
                counts = {"audited": int(n), "disagreed": int(wrong), "bound": bound}
                report[f"{audit.model.name}/{axis}"] = counts
        return report


def _account(audit: Audit, axis: str) -> str:
    return f"audit:{audit.model.version}:{audit.teacher.version}:{axis}:{audit.model.thresholds.get(axis)}"


def _agree(model: Classifier, ours: Verdict, theirs: Verdict) -> bool:
    both_escaped = ours.outcome is theirs.outcome is Outcome.ESCAPED
    their_label = model.own_name(ours.axis, theirs.value or "")
    return both_escaped or label_key(ours.value or "") == label_key(their_label)
