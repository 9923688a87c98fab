"""Accuracy, for which labels are scarce, so that requests without labels are made to help."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from routelab.evaluation.changes import combined_z, controlled_z, z_of
from routelab.evaluation.design import Ints
from routelab.lab.nightly import kinds
from routelab.lab.nightly.sums import covariance_name
from routelab.lab.nightly.tracks import DIFFERENT_Z, RECENT_NIGHTS, Finding, Track

_OVERLAP = 2
"""The tests of one night, and of nights in a row, see mostly the same labels. Bonferroni's
correction is then about twice too strict, as the benchmark of false alarms shows."""
_WEIGHTS = {
    kinds.OUTVOTED: 1.0,
    kinds.SAME_ANSWER: 0.5,
    kinds.SWITCHES: 1.0,
    kinds.CONFIDENCE: 0.15,
    kinds.LABEL_MIX: 0.15,
}
"""Each sign's share of the level, where that of the labels alone is 1. A large move in confidence
or in the mix has an alarm of its own."""
_LABELS_AGREE_Z, _LABELS_DECIDE_Z = 1.5, 2.0
"""How far the labels must point the same way. A sign that others can move needs more."""
_STEADY_Z = 2.5
_SHARED_EVIDENCE = 0.7
"""Labels and a sign see the same mistakes, so the sum of their evidence is discounted."""


class AccuracyTrack(Track):
    spans = ((1, 0.05), (3, 0.85), (7, 0.05), (14, 0.05))
    signs: Sequence[Track] = ()
    """The metrics of the same classifier that a fall in accuracy may also move."""

    def _significant_z(self, recent: Ints, baseline: Ints, level: float) -> float | None:
        if (z := self.z(recent, baseline)) < _LABELS_AGREE_Z:
            return None
        tests = list(self._tests(z, recent, baseline))
        unit = level * _OVERLAP / max(sum(weight for _, weight in tests), _OVERLAP)
        return max((found for found, weight in tests if found >= z_of(unit * weight)), default=None)

    def _tests(self, z: float, recent: Ints, baseline: Ints) -> Iterator[tuple[float, float]]:
        """Yield each test's statistic and its weight."""
        nights = np.concatenate([baseline, recent])
        moved = {sign: sign.z(recent, baseline) for sign in self._signs_on(int(recent[-1]))}
        moved = {sign: found for sign, found in moved.items() if math.isfinite(found)}
        alike = Counter(sign.kind for sign in moved)
        yield z, 1.0
        for sign, found in moved.items():
            is_shared = sign.kind in (kinds.SAME_ANSWER, kinds.LABEL_MIX)
            both = combined_z(z, found, _correlation(self, sign, nights))
            counts = z >= _LABELS_DECIDE_Z or not is_shared
            yield both if counts else -math.inf, _WEIGHTS[sign.kind] / alike[sign.kind]

        # Hard requests bring mistakes and low confidence together. If confidence is steady, the
        # luck of the night's requests can be taken out, and a silent fall stands out more.
        by_kind = {sign.kind: sign for sign in moved}
        if confidence := by_kind.get(kinds.CONFIDENCE):
            correlation = _correlation(confidence, self, nights)
            if disagreement := by_kind.get(kinds.OUTVOTED) or by_kind.get(kinds.SWITCHES):
                between = _correlation(self, disagreement, nights)
                z = combined_z(z, moved[disagreement], between)
                correlation = combined_z(
                    correlation, _correlation(confidence, disagreement, nights), between
                )
            is_steady = abs(moved[confidence]) <= _STEADY_Z
            yield controlled_z(z, moved[confidence], correlation) if is_steady else -math.inf, 1.0

    def _signs_on(self, night: int) -> list[Track]:
        return [sign for sign in self.signs if sign.first <= night and sign.measured[night]]

    def evidence_of_recovery(self, finding: Finding, night: int) -> float:
        """A sign that moved with it, and has moved back, speaks for recovery even with no labels."""
        gain = super().evidence_of_recovery(finding, night)
        wrong = np.array(finding.wrong[-RECENT_NIGHTS:])
        moved = {sign: sign.z(wrong, finding.baseline) for sign in self._signs_on(night)}
        if not moved or max(moved.values()) < DIFFERENT_Z:
            return gain
        sign = max(moved, key=lambda sign: moved[sign])
        usual = sign.pooled(finding.baseline).mean
        as_sign = Finding(sign.key, finding.start, usual, finding.baseline, wrong=finding.wrong)
        return _SHARED_EVIDENCE * (gain + sign.evidence_of_recovery(as_sign, night))


def _correlation(anchor: Track, other: Track, nights: Ints) -> float:
    """Of the two metrics' means over these nights. `anchor` is an accuracy or a confidence."""
    name = covariance_name(anchor.key)
    sums = (anchor.nights[night].covariances.get(other.key, {}) for night in nights.tolist())
    covariance = sum(by_anchor.get(name, 0.0) for by_anchor in sums)
    scale = math.sqrt(anchor.pooled(nights).spread * other.pooled(nights).spread)
    return covariance / scale if scale else 0.0
