"""Putting the chains that the search picked through the real router, and choosing among them."""

import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from routelab.config.patch import Patch
from routelab.evaluation.design import Design
from routelab.evaluation.intervals import (
    loses_at_most,
    proportion,
)
from routelab.lab.recommend.options import Kind
from routelab.lab.recommend.panel import NO_FOLD
from routelab.lab.recommend.search import Choice, Goal, Search
from routelab.lab.recommend.writing import Chain, ChainWriter, chain_of
from routelab.lab.replay.billing import answer_codes, grade
from routelab.lab.replay.change import Baseline
from routelab.lab.results.bill import Bill

_LEAST_SHARE = 0.05
"""Calls or latency must fall by this share to count, and cash may rise by it without counting."""
_LEAST_WAIT_MS = 1.0
"""Two timings of one local model differ by less than this."""
_MOST_RISE_IN_UNDER_ROUTING = 0.02
_WIDENING = 1.15
"""Cross-validation measures a way of choosing, and the config that it gives may be better or worse."""


@dataclass(frozen=True, eq=False)
class Offer:
    goals: tuple[Goal, ...]
    chains: Mapping[str, Chain]
    change: Patch
    bill: Bill

    def uses(self, kind: Kind) -> bool:
        return any(option.kind is kind for chain in self.chains.values() for option, _ in chain)

    @property
    def more_accurate_on(self) -> list[str]:
        return [axis for axis, own in self.bill.accuracies.items() if own.rises]

    def fall(self, *keys: str) -> float:
        """The share by which the first known figure among `keys` falls."""
        for key in keys:
            before, after = self.bill.before[key], self.bill.after[key]
            if before > 0 and not math.isnan(after):
                return 1 - after / before
        return 0.0

    @property
    def cash_fall(self) -> float:
        return self.fall(
            "cost_usd_per_1000", "classifier_cost_usd_per_1000", "classifier_calls_per_1000"
        )

    @property
    def wait_fall(self) -> float:
        key = "classifier_latency_ms_mean"
        if abs(self.bill.before[key] - self.bill.after[key]) < _LEAST_WAIT_MS:
            return 0.0
        return self.fall(key, "classifier_calls_per_1000")

    def meets(self, goal: Goal) -> bool:
        if goal is Goal.ACCURATE:
            return bool(self.more_accurate_on)
        if goal is Goal.FAST:
            return self.wait_fall >= _LEAST_SHARE
        is_priced = not math.isnan(self.bill.cost_change.value)
        if self.bill.after["refused"] > self.bill.before["refused"] + 0.001:
            return False  # A request that is refused costs nothing, and that is no saving.
        return self.bill.saves if is_priced else self.cash_fall >= _LEAST_SHARE

    @property
    def error_fall(self) -> float:
        """The share of today's errors that it is shown to mend."""
        accuracies = self.bill.accuracies.values()
        mended = sum(own.gain.difference.value for own in accuracies if own.rises)
        return mended / sum(1 - own.before.value for own in accuracies if own.n) if mended else 0.0


@dataclass(frozen=True, eq=False)
class OfferTester:
    baseline: Baseline
    searches: Mapping[str, Search]
    writer: ChainWriter
    sample: "pd.Series[float]"
    folds: Mapping[int, int]
    """By the id of each labelled request."""
    tolerance: float
    _tested: dict[object, Offer | None] = field(default_factory=dict)

    def offers(self) -> list[Offer]:
        """Return up to three configs that differ, each under the goals that it is best for."""
        passed = list(dict.fromkeys(filter(None, map(self._offer_for, Goal))))
        merits = {
            Goal.ACCURATE: lambda offer: offer.error_fall,
            Goal.CHEAP: lambda offer: offer.cash_fall,
            Goal.FAST: lambda offer: offer.wait_fall,
        }
        best: dict[Offer, list[Goal]] = {}
        for goal, merit in merits.items():
            if able := [offer for offer in passed if offer.meets(goal)]:
                best.setdefault(max(able, key=merit), []).append(goal)
        return [replace(offer, goals=tuple(goals)) for offer, goals in best.items()]

    def _offer_for(self, goal: Goal) -> Offer | None:
        picks = {axis: search.choose(goal) for axis, search in self.searches.items()}
        choices = {axis: choice for axis, choice in picks.items() if choice}
        key = tuple((axis, choice[NO_FOLD]) for axis, choice in choices.items())
        if choices and not self._tested.get(key):
            self._tested[key] = self._test(choices)
        return self._tested.get(key)

    def _test(self, choices: Mapping[str, Choice]) -> Offer | None:
        baseline, chains = self.baseline, self._chains(choices, NO_FOLD)
        if not (change := self.writer.write(chains)):
            return None
        held_out = self._held_out(choices)
        for axis, choice in choices.items():  # Most that fail do so here, before the long replay.
            search = self.searches[axis]
            graded = grade(
                search.panel.evidence, baseline.sides(baseline.rows, self.sample), held_out
            )
            if not (
                loses_at_most(graded.accuracy.gain, self.tolerance) or search.is_harmless(choice)
            ):
                return None
        bill = baseline.bill(after := baseline.replay(change.changed), held_out=held_out)
        if not bill.is_complete:  # Missing verdicts are paid for only on the sample.
            after = baseline.replay(change.changed, self.sample.index)
            bill = baseline.bill(after, self.sample, held_out)
        for axis, accuracy in bill.accuracies.items():
            if not (
                loses_at_most(accuracy.gain, self.tolerance)
                or self._hardly_differs(axis, after.rows, chains)
            ):
                return None
        if bill.after["under_routed"] - bill.before["under_routed"] > max(
            self.tolerance, _MOST_RISE_IN_UNDER_ROUTING
        ):
            return None
        return Offer((), chains, change, bill.widened(chains, _WIDENING))

    def _chains(self, choices: Mapping[str, Choice], fold: int) -> dict[str, Chain]:
        return {
            axis: chain_of(self.searches[axis].options, choice.get(fold, choice[NO_FOLD]))
            for axis, choice in choices.items()
        }

    def _held_out(self, choices: Mapping[str, Choice]) -> pd.DataFrame:
        """Route each labelled request by the config that was chosen and learnt without its fold."""
        by_change: dict[Patch, list[int]] = {}
        for fold in sorted(set(self.folds.values())):
            change = self.writer.write(self._chains(choices, fold), fold)
            ids = (id_ for id_, own in self.folds.items() if own == fold)
            by_change.setdefault(change, []).extend(ids)
        tested = ((change.changed, ids) for change, ids in by_change.items())
        return self.baseline.replay_held_out(tested)

    def _hardly_differs(self, axis: str, after: pd.DataFrame, changed: Container[str]) -> bool:
        """Accuracy cannot fall by more than the share of answers that change, which needs no label."""
        baseline, today = self.baseline, self.baseline.rows
        evidence = next(
            own for own in (baseline.evidence, *baseline.others) if own.axis.name == axis
        )
        both = today.index.intersection(after.index).intersection(
            self.sample.index[self.sample > 0]
        )
        differs = answer_codes(evidence, today.loc[both]) != answer_codes(evidence, after.loc[both])
        design = Design.of(
            np.asarray(self.sample[both], np.float64), today["opener"][both].to_numpy()
        )
        is_untouched = axis not in changed and not differs.any()
        return is_untouched or proportion(differs, design).high <= self.tolerance


def choose_offer(offers: Sequence[Offer], prefer: Goal | None) -> Offer | None:
    """Take the offer whose errors, cash and latency fall most, added up as shares of today's.

    One that costs clearly more is taken only for accuracy, and only if no other is left.
    """
    if prefer is not None:
        return next((offer for offer in offers if prefer in offer.goals), None)
    affordable = [offer for offer in offers if offer.cash_fall >= -_LEAST_SHARE]
    return max(
        affordable or [offer for offer in offers if offer.more_accurate_on],
        key=lambda offer: offer.error_fall + offer.cash_fall + offer.wait_fall,
        default=None,
    )
