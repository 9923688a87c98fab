"""The steps of a rubric trial, which make the paid calls."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from routelab.core.locations import StrPath
from routelab.evaluation.intervals import proportion
from routelab.lab.results.result import with_interval
from routelab.lab.tuning.rubrics.rewriting import CopyGuard, Writer, as_description, propose
from routelab.lab.tuning.rubrics.variants import Scorer, Variant

_LABELS_AT_FIRST, _LABELS_AT_ONCE = 12, 2


class RubricOptions(NamedTuple):
    variants: Mapping[str, Mapping[str, Any]] | StrPath | None
    writer: str | None
    rounds: int
    sensitivity: bool
    axis: str | None
    max_rows: int


@dataclass(eq=False)
class Experiment:
    """A trial in progress. The first of `variants` is the current rubric."""

    scorer: Scorer
    variants: list[Variant]
    best: Variant
    rejected: int = 0
    written: set[str] = field(default_factory=set)
    writer_failures: list[str] = field(default_factory=list)

    async def try_variants(self, variants: list[Variant]) -> None:
        """Race variants against the best so far, and keep any that finishes ahead of it."""
        self.variants += variants
        await self.scorer.race(variants, self.best)
        size = len(self.scorer.parts["development"].items)
        for variant in variants:
            gain = self.scorer.compare(variant, self.best, "development").difference.value
            if len(variant.answers.get("development", ())) == size and gain > 0:
                self.best = variant

    async def improve(self, writer: Writer, rounds: int) -> None:
        """Let the writer read errors on the train split. The development split decides what is kept."""
        scorer, read = self.scorer, self.best.classifier.read
        requests = [item.request for part in scorer.parts.values() for item in part.items]
        guard = CopyGuard(
            (text for request in requests for text in {request.text, read(request)}),
            allowed=(f"{label} {text or ''}" for label, text in self.best.descriptions.items()),
        )
        tried: Counter[str] = Counter()
        for number in range(1, rounds + 1):
            if scorer.trial.stopped or not await scorer.ask(self.best, "train"):
                return
            count = _LABELS_AT_ONCE if any(self.best.descriptions.values()) else _LABELS_AT_FIRST
            rewritten = {}
            for label, reply in (await propose(scorer, writer, self.best, tried, count)).items():
                if not (text := as_description(reply.value, label) if reply.value else ""):
                    self.writer_failures.append(reply.rationale or "the reply holds no description")
                elif guard.copies(text):
                    self.rejected += 1
                else:
                    rewritten[label] = text
            self.written.update(rewritten.values())
            known = [variant.descriptions for variant in self.variants]
            if self.best.descriptions | rewritten not in known and not scorer.trial.stopped:
                variant = scorer.rubric.vary(f"round {number}", {"labels": rewritten}, self.best)
                await self.try_variants([variant])

    async def measure_sensitivity(self) -> list[dict[str, Any]]:
        """Measure how often the answer changes when nothing that should matter does."""
        scorer, current, rows = self.scorer, self.variants[0], []
        if not await scorer.race([], current):
            return []
        await scorer.ask(current, "development", repeat=1)
        others = {"asked again": current.answers["development+"]}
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
        }
