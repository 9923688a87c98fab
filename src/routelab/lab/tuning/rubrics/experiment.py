"""The steps of a rubric trial, which make the paid calls."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from routelab.core import wording as say
from routelab.evaluation.intervals import proportion
from routelab.lab.results.result import with_interval
from routelab.lab.tuning.rubrics.drafts import Draft
from routelab.lab.tuning.rubrics.planning import Plan
from routelab.lab.tuning.rubrics.rewriting import Writer, as_description, propose
from routelab.lab.tuning.rubrics.scoring import (
    ASKED_AGAIN,
    Scorer,
    Stage,
    side_by_side,
    successive_halving,
)
from routelab.lab.tuning.rubrics.variants import Variant


@dataclass(eq=False)
class Experiment:
    """A trial in progress. The first of `variants` is the current rubric."""

    scorer: Scorer
    plan: Plan
    variants: list[Variant]
    kept: list[Variant] = field(default_factory=list)
    """Each variant that beat the best before it."""
    rounds: int = 0
    saved_for_test: bool = False
    """The rounds ended early, so that the locked test would fit under the cap."""
    rejected: int = 0
    written: set[str] = field(default_factory=set)
    writer_failures: list[str] = field(default_factory=list)
    _rewrites: Counter[str] = field(default_factory=Counter)

    @property
    def best(self) -> Variant:
        return self.kept[-1] if self.kept else self.variants[0]

    async def try_given_variants(self) -> None:
        if given := self.plan.variants:
            await self._race(given, side_by_side(len(given), self.plan.rows("development")))

    async def search(self) -> None:
        """Learn changes from the errors on the train split. The development split picks among them."""
        scorer, plan = self.scorer, self.plan
        while self.rounds < plan.rounds and not scorer.trial.stopped:
            if self.kept and not plan.fits_a_round_and_the_test(scorer.trial.calls.spending):
                self.saved_for_test = True
                return
            if not await scorer.ask(self.best, "train") or scorer.right(self.best, "train").all():
                return
            drafts: list[tuple[str, Draft]] = []
            if plan.learner is not None:
                drafts += plan.learner.candidates(self.best.draft, self.best.answers["train"])
            if plan.writer is not None:
                drafts.append(("rewrite", await self._rewritten(plan.writer)))
            candidates = self._untried(drafts)
            if scorer.trial.stopped or not (candidates or plan.writer):
                return
            self.rounds += 1
            if candidates:
                racing = say.count(len(candidates), "candidate")
                scorer.trial.progress.say(f"Round {self.rounds} of up to {plan.rounds}: {racing}.")
                stages = successive_halving(len(candidates), plan.rows("development"))
                await self._race(candidates, stages)

    def _untried(self, drafts: Sequence[tuple[str, Draft]]) -> list[Variant]:
        tried, candidates = {variant.classifier.version for variant in self.variants}, []
        for kind, draft in drafts:
            variant = self.scorer.rubric.write(f"round {self.rounds + 1}: {kind}", draft)
            if draft != self.best.draft and variant.classifier.version not in tried:
                tried.add(variant.classifier.version)
                candidates.append(variant)
        return candidates

    async def _race(self, variants: Sequence[Variant], stages: Sequence[Stage]) -> None:
        self.variants += variants
        finishers = await self.scorer.race(variants, self.best, stages)
        if finishers and (gain := self.scorer.gain(finishers[0], self.best)) > 0:
            self.kept.append(finishers[0])
            self.scorer.trial.progress.say(
                f"Kept {say.name(self.best.name)}: {say.points(gain)} points on the development split."
            )

    async def _rewritten(self, writer: Writer) -> Draft:
        draft, rewritten = self.best.draft, {}
        for label, reply in (await propose(self.scorer, writer, self.best, self._rewrites)).items():
            if not (text := as_description(reply.value, label) if reply.value else ""):
                self.writer_failures.append(reply.rationale or "the reply holds no description")
            elif self.plan.guard.copies(text):
                self.rejected += 1
            else:
                rewritten[label] = text
        self.written.update(rewritten.values())
        return replace(draft, descriptions={**draft.descriptions, **rewritten})

    async def measure_sensitivity(self) -> list[dict[str, Any]]:
        """Measure how often the answer changes when nothing that should matter does."""
        scorer, current, rows = self.scorer, self.variants[0], []
        if not await scorer.ask(current, "development"):
            return []
        await scorer.ask(current, "development", repeat=1)
        others = {ASKED_AGAIN: current.answers[ASKED_AGAIN]}
        if not scorer.rubric.is_ordered:
            await scorer.ask(flipped := scorer.rubric.reversed(), "development")
            others["options reversed"] = flipped.answers["development"]
        for name, answers in others.items():
            n = len(answers)
            differs = np.not_equal(answers, current.answers["development"][:n])
            changed = proportion(differs, scorer.parts["development"].first(n))
            rows.append({"when": name, "n": n, **with_interval("changed", changed)})
        return rows

    async def score_locked_test(self) -> dict[str, Any] | None:
        scorer, current = self.scorer, self.variants[0]
        if self.best is current or scorer.trial.stopped:
            return None
        if not (await scorer.ask(current, "test") and await scorer.ask(self.best, "test")):
            return None
        before = proportion(scorer.right(current, "test"), scorer.parts["test"].design)
        return self.measure(self.best, "test") | with_interval("current", before)

    def measure(self, variant: Variant, part: str) -> dict[str, Any]:
        scorer = self.scorer
        right, test = scorer.right(variant, part), scorer.compare(variant, self.variants[0], part)
        costs = [cost for cost in variant.costs if cost is not None]
        return {
            "variant": variant.name,
            "n": len(right),
            **with_interval("accuracy", proportion(right, scorer.parts[part].first(len(right)))),
            "fixed": test.only_first,
            "broken": test.only_second,
            **with_interval("difference", test.difference),
            "p_value": test.p_value,
            "cost_usd_per_1000": 1000 * sum(costs) / len(costs) if costs else None,
            "failed": len(variant.failures),
            "stopped_early": variant.stopped_early,
            "kept": variant in self.kept,
        }
