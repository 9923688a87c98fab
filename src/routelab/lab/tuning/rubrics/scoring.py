"""Asking variants about labelled requests, and dropping the losers early."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from routelab.core.verdict import NOTHING_FITS, Outcome, Verdict
from routelab.evaluation.design import Flags
from routelab.evaluation.intervals import Paired, paired
from routelab.lab.evidence.vocabulary import Vocabulary
from routelab.lab.running.trial import Trial
from routelab.lab.tuning.rubrics.splits import Part
from routelab.lab.tuning.rubrics.variants import Rubric, Variant

ASKED_AGAIN = "asked again"
"""The key, in a variant's `answers`, of those that it gave when a split was put to it once more."""
_CHUNK = 40
_FEWEST_TO_DROP_ON = 40
_CLEARLY_LOSING = 0.01
_FEWEST_FOR_AN_OUTAGE = 5


class Stage(NamedTuple):
    """The best `variants` so far are asked about the development split's first `rows`."""

    variants: int
    rows: int


def side_by_side(variants: int, rows: int) -> list[Stage]:
    return [Stage(variants, min(upto, rows)) for upto in range(_CHUNK, rows + _CHUNK, _CHUNK)]


def successive_halving(variants: int, rows: int) -> list[Stage]:
    """Halve the variants and double the requests at each stage, until two have answered them all."""
    count = max(math.ceil(math.log2(max(variants, 1))), 1)
    stages = []
    for number in range(count):
        asked = max(rows // 2 ** (count - 1 - number), _FEWEST_TO_DROP_ON)
        stages.append(Stage(math.ceil(variants / 2**number), min(asked, rows)))
    return stages


def calls_in(stages: Sequence[Stage]) -> int:
    starts = [0, *(stage.rows for stage in stages)]
    return sum(
        stage.variants * (stage.rows - start) for stage, start in zip(stages, starts, strict=False)
    )


@dataclass(frozen=True, eq=False)
class Scorer:
    trial: Trial
    rubric: Rubric
    parts: Mapping[str, Part]
    vocabulary: Vocabulary

    async def ask(
        self, variant: Variant, part: str, upto: int | None = None, repeat: int = 0
    ) -> bool:
        """Get answers on a split's first requests. Returns False if it could not get them all."""
        answers = variant.answers.setdefault(ASKED_AGAIN if repeat else part, [])
        wanted = self.parts[part].items[len(answers) : upto]
        was_stopped = self.trial.stopped
        replies = await self.trial.ask(variant.classifier, wanted, repeat)
        given = [
            next(verdict for verdict in reply or () if verdict.axis == self.rubric.axis)
            for reply in takewhile(bool, replies)
        ]
        if len(given) >= _FEWEST_FOR_AN_OUTAGE and all(verdict.unreached for verdict in given):
            # Counted as wrong, these would hand the win to whichever rubric is asked next.
            self.trial.stopped = f"{len(given)} calls of {self.rubric.name} in a row got no reply"
            variant.failures.append(given[0].rationale or "")
            return False
        answers += map(self._code, given)
        variant.costs += [verdict.cost_usd for verdict in given]
        variant.failures += [
            verdict.rationale or "" for verdict in given if verdict.outcome is Outcome.FAILED
        ]
        is_unusable = self.trial.calls.lasting_failure(variant.classifier, is_final=False)
        if is_unusable and variant is not self.rubric.current and len(given) < len(wanted):
            # A rubric that makes the model break its reply format loses, and the trial goes on.
            self.trial.stopped, variant.stopped_early = was_stopped, True
        return len(given) == len(wanted)

    def _code(self, verdict: Verdict) -> int:
        code = self.vocabulary.find(verdict.value) if verdict.value is not None else 0
        if code is None and verdict.outcome is Outcome.ESCAPED:
            nothing_fits = map(self.vocabulary.find, NOTHING_FITS)
            code = next(filter(None, nothing_fits), None)
        return code or 0

    def right(self, variant: Variant, part: str, upto: int | None = None) -> Flags:
        answers = np.array(variant.answers.get(part, [])[:upto], dtype=np.int64)
        return self.vocabulary.is_right(answers, self.parts[part].truth[: len(answers)])

    def compare(self, variant: Variant, other: Variant, part: str) -> Paired:
        """Compare two variants on the requests that both were asked about."""
        n = min(len(each.answers.get(part, ())) for each in (variant, other))
        design = self.parts[part].first(n)
        return paired(self.right(variant, part, n), self.right(other, part, n), design)

    def gain(self, variant: Variant, other: Variant) -> float:
        return self.compare(variant, other, "development").difference.value

    def _hoped_gain(self, variant: Variant, other: Variant) -> float:
        """The gain or, while requests remain, the upper end of its interval.

        A change that fixes five and breaks five may yet win. One that changes no answer will not.
        """
        gain, _, high = self.compare(variant, other, "development").difference
        has_finished = len(variant.answers["development"]) == len(self.parts["development"].items)
        return gain if has_finished else high

    async def race(
        self, variants: Sequence[Variant], against: Variant, stages: Sequence[Stage]
    ) -> list[Variant]:
        """Return the variants that last through all stages, best first, or none if the trial stops.

        All are asked about the same requests. One that is clearly worse than `against` is dropped
        at any stage. Of two that are level, the shorter is ahead.
        """
        running, size = list(variants), len(self.parts["development"].items)
        for stage in stages:
            for variant in running[stage.variants :]:
                variant.stopped_early = len(variant.answers["development"]) < size
            running = running[: stage.variants]
            for variant in [against, *running]:
                has_answered = await self.ask(variant, "development", stage.rows)
                if not (has_answered or variant.stopped_early):
                    return []
                test = self.compare(variant, against, "development")
                losing = test.difference.value < 0 and test.p_value < _CLEARLY_LOSING
                variant.stopped_early |= losing and stage.rows < size
            running = sorted(
                (variant for variant in running if not variant.stopped_early),
                key=lambda variant: (-self._hoped_gain(variant, against), variant.length),
            )
        return running
