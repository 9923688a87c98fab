"""Which of the metrics that are wrong is the cause, and which are its effects."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from routelab.core.verdict import MERGED
from routelab.lab.nightly import kinds
from routelab.lab.nightly.kinds import Key
from routelab.lab.nightly.sums import NightSums
from routelab.lab.nightly.tracks import RECENT_NIGHTS, Finding, Track

OUTAGES = (kinds.FAILURES, kinds.COVERAGE)
_OF_THE_CALL = (*OUTAGES, kinds.LATENCY, kinds.COST, kinds.MODEL)
"""These belong to a call, and so are the same on all the axes that it answers."""
_OF_THE_ANSWERS = (
    *(kinds.BOUND, kinds.ANSWERED_RIGHT, kinds.OUTVOTED, kinds.SAME_ANSWER, kinds.CALIBRATION),
    *(kinds.SWITCHES, kinds.CONFIDENCE, kinds.LABEL_MIX),
)
_SLACK = 2
"""By how many nights the estimate of a start may be off."""
_FEWEST_WITNESS_ROWS = 30


@dataclass(eq=False)
class Problem:
    """An open incident on one night: a cause and its effects."""

    cause: Finding
    is_traffic_shift: bool = False
    effects: list[Finding] = field(default_factory=list)

    @property
    def findings(self) -> list[Finding]:
        """Those that are measured. A change of config is only an event."""
        return [one for one in (self.cause, *self.effects) if one.key.kind is not kinds.CONFIG]

    @property
    def start(self) -> int:
        """Where the cause has an exact start, that. Otherwise the first sign of it."""
        if self.cause.key.kind in (*OUTAGES, kinds.MODEL, kinds.CONFIG, kinds.VOLUME):
            return self.cause.start
        return min(finding.start for finding in self.findings)

    @property
    def classifier(self) -> str:
        """The troubled one: of a pair that disagrees, the one that is in most disagreements."""
        if self.is_traffic_shift:
            return ""
        if self.cause.key.kind is kinds.CONFIG:
            return self.effects[0].key.classifier
        named = [name for finding in self.findings for name in finding.key.classifiers]
        return max(self.cause.key.classifiers, key=named.count, default="")


def config_changes(nights: Sequence[NightSums]) -> list[Finding]:
    """Find each night on which a classifier, or the whole config, has another version."""
    found, last = [], dict[str, list[str]]()
    for at, night in enumerate(nights):
        for name, versions in night.versions.items():
            if set(versions) - set(last.get(name, versions)):
                found.append(Finding(Key(kinds.CONFIG.name, classifier=name), at, np.nan))
        last |= {name: versions for name, versions in night.versions.items() if versions}
    return found


def group_by_cause(
    tracks: Mapping[Key, Track], changes: Sequence[Finding], standby: Collection[str]
) -> list[Problem]:
    """Put each open finding under the first cause that explains it. Causes come first."""
    findings = [track.finding for track in tracks.values() if track.finding]
    if not findings:
        return []
    shifts = {finding for finding in findings if _is_traffic_shift(finding, tracks)}
    order = list(kinds.KINDS.values())

    def rank(finding: Finding) -> tuple[bool, int, float]:
        kind = kinds.NEW_INPUTS if finding in shifts else finding.key.kind
        return finding.key.classifier == MERGED, order.index(kind), -finding.z

    # A classifier's own new version is a likelier cause than the config's, and a recent one too.
    latest = sorted(changes, key=lambda change: (change.key.classifier == MERGED, -change.start))
    problems: list[Problem] = []
    configs = [Problem(change) for change in latest]
    for finding in sorted(findings, key=rank):
        candidates = problems if finding in shifts else [*problems, *configs]
        problem = next((one for one in candidates if _explains(one, finding, standby)), None)
        if problem is None:
            problems.append(Problem(finding, finding in shifts))
            continue
        problem.effects.append(finding)
        if problem not in problems:
            problems.append(problem)
    return problems


def _is_traffic_shift(finding: Finding, tracks: Mapping[Key, Track]) -> bool:
    """One classifier's mix may move by its own fault. If most others or the labels agree, it did not."""
    key = finding.key
    if key.kind is not kinds.LABEL_MIX:
        return key.kind is kinds.NEW_INPUTS
    recent = np.array(finding.wrong[-RECENT_NIGHTS:])
    rise, agree = tracks[key].pooled(recent).mean - finding.before, []
    for other, track in tracks.items():
        is_mix = other.kind in (kinds.LABEL_MIX, kinds.TRUE_MIX)
        is_witness = other.classifier not in (key.classifier, MERGED) and key.classifier != MERGED
        if is_mix and is_witness and (other.axis, other.detail) == (key.axis, key.detail):
            now, before = track.pooled(recent), track.pooled(finding.baseline)
            if min(now.rows, before.rows) >= _FEWEST_WITNESS_ROWS:
                agree.append(now.mean - before.mean >= rise / 2)
    return sum(agree) > len(agree) / 2


def _explains(problem: Problem, effect: Finding, standby: Collection[str]) -> bool:
    cause, kind = problem.cause, effect.key.kind
    source = cause.key.kind
    is_own = bool(set(cause.key.classifiers) & set(effect.key.classifiers))
    # What the merged answer and a standby classifier get depends on the other classifiers.
    is_downstream = not is_own and effect.key.classifier in (MERGED, *standby)
    if source is kinds.CONFIG and kind is kinds.FAILURES:
        return is_own and effect.start == cause.start
    if source is kinds.CONFIG and kind is kinds.COVERAGE:
        return (is_own or cause.key.classifier == MERGED) and 0 <= effect.start - cause.start <= 1
    if is_own and source is kind and (kind in _OF_THE_CALL or cause.key.axis == effect.key.axis):
        return True
    if not problem.is_traffic_shift and is_own and {source, kind} <= {*_OF_THE_ANSWERS}:
        return cause.key.axis == effect.key.axis
    if not _begin_together(cause, effect):
        return False
    if problem.is_traffic_shift or source is kinds.VOLUME:
        return kind.follows_traffic or kind in _OF_THE_ANSWERS
    if source is kinds.CONFIG and cause.key.classifier == MERGED:
        return is_own or is_downstream or kind is kinds.DECLINES
    if source in OUTAGES and is_own:  # An outage does not make its answers wrong.
        return kind in (*OUTAGES, kinds.LATENCY, kinds.COST, kinds.DECLINES, kinds.LABEL_MIX)
    if source in (kinds.FALLBACKS, kinds.LATENCY, kinds.COST):
        return is_own
    if source in _OF_THE_ANSWERS and is_own:
        return kind in _OF_THE_ANSWERS
    return (is_own or is_downstream) and kind not in (kinds.FAILURES, kinds.MODEL)


def _begin_together(cause: Finding, effect: Finding) -> bool:
    latest = effect.start + _SLACK
    if cause.key.kind in OUTAGES:  # Its start is exact, and it explains nothing that came before.
        latest = effect.start + (1 if effect.key.kind.needs_labels else 0)
    elif effect.key.kind.needs_labels:  # A few labels a night say little about the start.
        latest = max(latest, effect.noticed - _SLACK)
    return effect.earliest - _SLACK <= cause.start <= latest
