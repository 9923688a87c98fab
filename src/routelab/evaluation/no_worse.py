"""Certifying that a model in front of a call loses at most a little of the call's accuracy.

Only a request that the model answers differently from the call can change accuracy. So the loss is
the share of such requests, which needs no labels, times the mean loss on one of them: 1 if only the
call is right, -1 if only the model is, and else 0. Each factor gets an upper bound.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from routelab.evaluation.advice import NO_HELP, NONE_NEEDED, LabelsNeeded, simulate_labels_needed
from routelab.evaluation.design import Flags, Floats
from routelab.evaluation.mean_test import Sample, p_above, upper_bound

MOST_LOSS = 0.01
NEARLY_ALL = 0.9
"""A model that may answer less of the traffic than this gets advice on labelling."""

_THRESHOLDS = 50
# The 5% risk is shared among the bound on the share and two sequences of tests on the labels.
_SHARE_LEVEL, _SHARE_LEVEL_WITHOUT_LABELS = 0.012, 0.04
_MAIN_LEVEL, _FALLBACK_LEVEL = 0.035, 0.003
_LABELS_AT_FULL_LEVEL = 60
"""With more than this the level shrinks, to pay for a user who tests again after every round."""
_SAFE_Z = 4.0
_HEAVY_SHARE = 0.05


class Forecast(NamedTuple):
    """The loss expected on disagreements, from requests that the certificate does not use."""

    confidence: Floats
    loss: Floats


@dataclass(frozen=True)
class NoWorse:
    threshold: float | None
    """Answer at this confidence or more. None if nothing can be certified."""
    coverage: float
    max_disagreement: float | None
    """The most that the model can disagree, among its answers, and still keep the promise.

    None where the labels show that its disagreements gain accuracy.
    """
    labels_needed: LabelsNeeded
    """The further random labels that would let it answer nearly all requests."""


def certify_no_worse(
    traffic: Sample,
    labelled: Sample,
    differs: Flags,
    forecast: Forecast,
    most_loss: float = MOST_LOSS,
) -> NoWorse:
    """With 95% confidence, either no threshold is returned or it loses at most `most_loss`.

    The values of `traffic` say whether model and call disagree. Those of `labelled` are losses,
    and `differs` marks its disagreements. The model must have been fitted on neither.
    """
    answerable = traffic.confidence[np.isfinite(traffic.confidence)]
    if not len(answerable):
        return NoWorse(None, 0.0, None, NO_HELP)
    steps = np.linspace(0, 1, _THRESHOLDS + 1)[1:-1]
    thresholds = np.unique([0.0, *np.quantile(answerable, steps, method="lower")])[::-1]
    tests = _Tests(traffic, labelled, differs, thresholds, most_loss)

    passed = tests.last_passed(0, _FALLBACK_LEVEL)
    if (start := tests.most_promising(forecast, passed + 1)) is not None:
        passed = max(
            passed, last if (last := tests.last_passed(start, _MAIN_LEVEL)) >= start else -1
        )
    coverage = np.array(
        [_share(traffic, traffic.confidence >= at_least) for at_least in thresholds]
    )
    wanted = coverage >= NEARLY_ALL * coverage[-1]
    needed = NONE_NEEDED if passed >= 0 and wanted[passed] else tests.labels_needed(wanted)
    if passed < 0:
        return NoWorse(None, 0.0, None, needed)
    worst = tests.worst_mean_loss(passed)
    allowed = most_loss / (worst * coverage[passed]) if worst > 0 else np.inf
    most_disagreement = float(allowed) if allowed < 1 else None
    return NoWorse(float(thresholds[passed]), float(coverage[passed]), most_disagreement, needed)


def _share(sample: Sample, flags: Flags) -> float:
    return float(sample.weights @ flags / sample.weights.sum())


class _Tests:
    """The hypothesis, for each threshold, that it loses more than is allowed."""

    def __init__(
        self, traffic: Sample, labelled: Sample, differs: Flags, thresholds: Floats, loss: float
    ) -> None:
        self._thresholds, self._labelled = thresholds, labelled
        self._disagreements = labelled.take(differs)
        level = _SHARE_LEVEL if len(labelled.values) else _SHARE_LEVEL_WITHOUT_LABELS
        changed = [
            traffic._replace(values=traffic.values * (traffic.confidence >= at_least))
            for at_least in thresholds
        ]
        self._shares = [_share(traffic, sample.values > 0) for sample in changed]
        # Among a thousand groups the very heaviest is an outlier, which would bar any certificate.
        weights = np.sort(np.bincount(traffic.groups, traffic.weights)[np.unique(traffic.groups)])
        heavy = float(weights[-max(round(_HEAVY_SHARE * len(weights)), 1) :].mean())
        self._limits = loss / np.array([upper_bound(sample, heavy, level) for sample in changed])
        """The most that the mean loss on a disagreement may be. From 1 up, no label is needed."""

    def last_passed(self, start: int, level: float) -> int:
        """Test from `start` towards laxer thresholds, and stop at the first failure."""
        for index in range(start, len(self._thresholds)):
            if self._limits[index] >= 1:
                continue
            sample, unseen = self._evidence(index)
            if p_above(sample, self._limits[index], unseen) > _shrunk(level, sample):
                return index - 1
        return len(self._thresholds) - 1

    def most_promising(self, forecast: Forecast, first: int) -> int | None:
        """The laxest threshold whose test is about as likely to pass as any. No loss is read."""
        scores = []
        for index in range(first, len(self._thresholds)):
            sample, _ = self._evidence(index)
            expected = forecast.loss[forecast.confidence >= self._thresholds[index]]
            margin = self._limits[index] - expected.sum() / (len(expected) + 1)
            count = _effective_count(sample)
            scores.append((margin * count - 1) / np.sqrt(count + 1))
        if not scores:
            return None
        good = min(max(scores) - 0.1, _SAFE_Z)
        return first + int(np.flatnonzero(np.array(scores) >= good)[-1])

    def worst_mean_loss(self, index: int) -> float:
        sample, unseen = self._evidence(index)
        bound = upper_bound(sample, unseen, _shrunk(_MAIN_LEVEL, sample), lowest=-1)
        return float(min(bound, self._limits[index], 1))

    def labels_needed(self, wanted: Flags) -> LabelsNeeded:
        count = len(self._labelled.values)
        if not len(self._disagreements.values):  # The labels that it takes to meet one.
            count = max(count, round(1 / max(self._shares[-1], MOST_LOSS)))
        return simulate_labels_needed(
            self._disagreements,
            self._thresholds[wanted],
            np.minimum(self._limits[wanted], 0.999),
            _MAIN_LEVEL,
            labels=count,
            possible=(-1, 0, 1),
        )

    def _evidence(self, index: int) -> tuple[Sample, float]:
        """The labelled disagreements at a threshold, and the weight of an imagined worst one.

        The queue seldom draws a disagreement that it did not foresee, so one such label weighs
        much. If the sample holds less than its known share of disagreements, one may be missing.
        """
        sample = self._disagreements.answered_at(self._thresholds[index])
        missing = self._shares[index] * self._labelled.weights.sum() - sample.weights.sum()
        unseen = min(missing, self._labelled.heaviest_group_weight())
        return sample, max(unseen, self._disagreements.heaviest_group_weight())


def _effective_count(sample: Sample) -> float:
    return float(sample.weights.sum() / sample.typical_group_weight())


def _shrunk(level: float, sample: Sample) -> float:
    return level * float(min(1, _LABELS_AT_FULL_LEVEL / max(_effective_count(sample), 1)) ** 0.5)
