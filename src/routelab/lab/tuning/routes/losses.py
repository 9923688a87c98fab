"""What each classifier's routing errors cost, and the choice of classifier and bound that costs least."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from routelab.evaluation.calibration import folds_of
from routelab.evaluation.design import Design, Flags, Floats, Ints
from routelab.evaluation.gaps import roundest_between
from routelab.evaluation.intervals import mean, mean_loss, proportion
from routelab.lab.evidence import scores
from routelab.lab.evidence.evidence import Evidence
from routelab.lab.replay.prices import SAME, UNDER, PricedRoute
from routelab.lab.results.result import with_interval
from routelab.lab.tuning.routes.priced_routes import Contender, Errors, Sweep
from routelab.lab.tuning.tuned import require_labels

_MOST_BOUNDS = 40


class Choice(NamedTuple):
    """A classifier, with at most one of the config's bounds moved to `value`."""

    contender: Contender
    sweep: Sweep | None = None
    value: float = math.nan

    @property
    def errors(self) -> Errors:
        return self.sweep.at(self.value) if self.sweep else self.contender.errors


@dataclass(frozen=True, eq=False)
class Losses:
    """Measures of the labelled requests `at`, whose labels lead to the routes `expected`."""

    evidence: Evidence
    at: Ints
    expected: list[PricedRoute]
    miss_cost: float
    dearest: float
    """The mean cost of a request on the most expensive route."""

    def design(self, seen: Flags, *contenders: Contender) -> Design:
        """Weight the requests in `seen` to stand for all the traffic that these classifiers saw."""
        weight = np.ones(len(self.evidence.label))
        for judged in filter(None, (contender.judged for contender in contenders)):
            own = np.zeros(len(weight))
            own[judged.at] = judged.weight
            weight = np.where((weight > 0) & (own > 0), np.maximum(weight, own), 0)
        shared = np.flatnonzero(weight)
        has_label, design = self.evidence.labelled(shared, weight[shared])
        kept = np.isin(shared[has_label], self.at[seen])
        return design if kept.all() else design.take(kept)

    def _loss(self, choice: Choice, with_verdicts: bool = True) -> Floats:
        """Return each request's loss, per 1,000 requests like it."""
        errors, calls = choice.errors, np.nan_to_num(choice.contender.cost) if with_verdicts else 0
        return 1000 * (errors.overspend + np.where(errors.kind == UNDER, self.miss_cost, 0) + calls)

    def _figures(self, errors: Errors, loss: Floats, rows: Flags, design: Design) -> dict[str, Any]:
        kind, overspend = errors.kind[rows], 1000 * errors.overspend[rows]
        worst_overspend = max(float(overspend.max()), 1000 * self.dearest)
        worst_loss = max(worst_overspend, 1000 * self.miss_cost)
        return {
            "n": len(design),
            **with_interval("route_accuracy", proportion(kind == SAME, design)),
            **with_interval("under_routed", proportion(kind == UNDER, design)),
            **with_interval("overspend_per_1000", mean_loss(overspend, design, worst_overspend)),
            **with_interval("loss_per_1000", mean_loss(loss[rows], design, worst_loss)),
        }

    def measure(self, contender: Contender) -> dict[str, Any]:
        evidence, seen = self.evidence, contender.seen
        design = self.design(seen, contender)
        if contender.judged:
            accuracy = scores.accuracy(evidence, contender.judged)[0]
        else:
            right = evidence.vocabulary.is_right(contender.answer, evidence.label[self.at])
            accuracy = proportion(right[seen], design)
        return {
            "classifier": contender.name,
            **with_interval("accuracy", accuracy),
            **self._figures(contender.errors, self._loss(Choice(contender)), seen, design),
            "asking_per_1000": 1000 * design.mean(contender.cost[seen]),
        }

    def confusions(self, contender: Contender) -> pd.DataFrame:
        """Tally the errors that change a route under today's bounds."""
        design, name = self.design(contender.seen, contender), self.evidence.vocabulary.name
        loss = self._loss(Choice(contender), with_verdicts=False)[contender.seen]
        keys = {
            "classifier": contender.name,
            "label": map(name, self.evidence.label[self.at].tolist()),
            "verdict": map(name, contender.answer.tolist()),
            "due": [priced.route for priced in self.expected],
            "given": contender.errors.route,
            "kind": contender.errors.kind,
        }
        table = pd.DataFrame(keys)[contender.seen]
        table = table.assign(items=1, loss_per_1000=loss * design.weights / design.total)
        return table[table["kind"] != SAME].groupby(list(keys), as_index=False).sum()

    def choose(self, rivals: list[Contender]) -> tuple[Choice, dict[str, Any]]:
        """Return the choice of least loss, and the cross-validated figures of choosing this way."""
        rows = np.all([rival.seen for rival in rivals], axis=0)
        design = self.design(rows, *rivals)
        require_labels(design, (rival.name for rival in rivals))
        # The first of equals wins, so the order is from the smallest change to the largest.
        choices = [Choice(rival) for rival in rivals]
        for rival in rivals:
            choices += [
                Choice(rival, sweep, value)
                for sweep in rival.sweeps
                for value in _cuts(sweep, rows)
            ]
        folds = np.full(len(rows), -1)
        folds[rows] = folds_of(design.groups)
        weighted = (design.weights * self._loss(choice)[rows] for choice in choices)
        totals = np.array([np.bincount(folds[rows], loss) for loss in weighted])
        chosen = choices[totals.sum(axis=1).round(6).argmin()]
        errors, loss = chosen.errors, self._loss(chosen)
        for fold in range(totals.shape[1]):
            other = choices[np.delete(totals, fold, axis=1).sum(axis=1).round(6).argmin()]
            errors = other.errors.where(folds == fold, errors)
            loss = np.where(folds == fold, self._loss(other), loss)
        saving = (math.nan,) * 3
        if rivals[0].judged is None:  # The config as it stands comes first, if it is a rival.
            saving = mean((self._loss(choices[0]) - loss)[rows], design)
        return chosen, self._figures(errors, loss, rows, design) | with_interval(
            "saving_per_1000", saving
        )


def _cuts(sweep: Sweep, rows: Flags) -> list[float]:
    """List values between the scores, nearest to today's bound first, without looking at labels."""
    given = sweep.score[rows & ~np.isnan(sweep.score)]
    if not len(given):
        return []
    levels = np.unique(np.concatenate([[0.0, 1.0], given]))
    quantiles = np.quantile(given, np.linspace(0, 1, _MOST_BOUNDS), method="lower")
    places = np.searchsorted(levels, [*quantiles, *np.linspace(0, 1, _MOST_BOUNDS // 2)])
    cuts = np.unique(np.clip([*places, *(places + 1)], 1, len(levels) - 1))
    values = [roundest_between(levels[cut - 1], levels[cut]) for cut in cuts]
    return sorted(values, key=lambda value: abs(value - sweep.bound.value))
