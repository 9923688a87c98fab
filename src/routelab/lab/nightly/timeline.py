"""Goes through the nights in order, to find which incidents are open on the last.

No state is kept between runs, so a night's answer does not depend on which checks ran before it.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np

from routelab.core.verdict import MERGED
from routelab.evaluation.changes import NIGHTLY_LEVEL
from routelab.evaluation.design import Flags
from routelab.lab.nightly import kinds
from routelab.lab.nightly.accuracy_track import AccuracyTrack
from routelab.lab.nightly.causes import OUTAGES, Problem, config_changes, group_by_cause
from routelab.lab.nightly.job import Baseline
from routelab.lab.nightly.kinds import Key
from routelab.lab.nightly.special_tracks import (
    FEWEST_REQUESTS,
    LoadWords,
    ModelTrack,
    NewInputsTrack,
    VolumeTrack,
)
from routelab.lab.nightly.sums import NOBODY, NightSums
from routelab.lab.nightly.tracks import Track

# Labels are scarce, so accuracy gets most of the allowance for false alarms. The other metrics see
# every request, and need little of it.
_ACCURACY_SHARE = 0.85


@dataclass(frozen=True)
class Acceptance:
    """A person's decision that these metrics are as they should be on `day`."""

    incident: str
    day: date
    keys: Sequence[Key]


class Timeline:
    def __init__(
        self,
        nights: Sequence[NightSums],
        rules: Baseline,
        acceptances: Sequence[Acceptance],
        load_words: LoadWords,
    ) -> None:
        self.nights, self._waiting, self._since = nights, list(acceptances), rules.since
        self.new_inputs = NewInputsTrack(nights, rules, load_words)
        keys = dict.fromkeys(key for night in nights for key in night.tallies if key != NOBODY)
        names = dict.fromkeys(name for night in nights for name in night.models)
        tracks = [
            VolumeTrack(Key(kinds.VOLUME.name), nights, rules),
            self.new_inputs,
            *(ModelTrack(Key(kinds.MODEL.name, classifier=name), nights, rules) for name in names),
            *(
                (AccuracyTrack if key.kind is kinds.ANSWERED_RIGHT else Track)(key, nights, rules)
                for key in keys
                if key.detail or key.kind not in (kinds.LABEL_MIX, kinds.TRUE_MIX)
            ),
        ]
        order = list(kinds.KINDS)
        tracks.sort(key=lambda track: order.index(track.key.kind_name))
        self.tracks = {track.key: track for track in tracks}
        self._tested = [track for track in tracks if track.kind.min_change is not None]
        signs = [track for track in tracks if track.kind in kinds.SIGNS]
        for track in tracks:
            if isinstance(track, AccuracyTrack):
                on_axis = (sign for sign in signs if sign.key.axis == track.key.axis)
                track.signs = [
                    sign for sign in on_axis if track.key.classifier in sign.key.classifiers
                ]
        self._alarmed: list[Track] = []
        self.changes = config_changes(nights)
        self.problems: list[Problem] = []
        self.ended: list[Problem] = []
        """Those that were open on the night before, and are not now."""
        self.removed: list[str] = []
        """The classifiers that a change of config took out of service, on the night before."""

    def run(self, unfinished: date | None = None) -> Iterator[int]:
        """Take in one night after another. The traffic of an `unfinished` day is not all there."""
        for night, sums in enumerate(self.nights):
            self.accept_before(sums.day, night - 1)
            self._retire(night)
            if night and self._since and self.nights[night - 1].day < self._since <= sums.day:
                for track in self._tested:  # A baseline that starts afresh accepts everything.
                    track.accept(night - 1)
                self.problems = []
            self._step(night, sums.day == unfinished)
            yield night

    def accept_before(self, day: date, last_night: int) -> None:
        due = [one for one in self._waiting if one.day < day]
        self._waiting = [one for one in self._waiting if one.day >= day]
        for key in {key for one in due for key in one.keys} & self.tracks.keys():
            self.tracks[key].accept(last_night)
        if due:
            self.problems = self._problems_on(last_night)

    def troubled(self, key: Key) -> Flags:
        """The nights on which something was wrong that could distort this metric."""
        found = np.zeros(len(self.nights), dtype=bool)
        for track in self._alarmed:
            if _can_distort(track.key, key):
                found |= track.alarmed
        return found

    def _step(self, night: int, is_unfinished: bool) -> None:
        sums = self.nights[night]
        known = [track for track in self._tested if track.first <= night]
        counts = Counter(track.kind for track in known if track.measured[night])
        self._alarmed = [track for track in known if track.alarmed.any()]
        # Once an outage or a swapped model has ended, its effects need no proof of having ended.
        effects = {
            problem.cause: problem.effects
            for problem in self.problems
            if problem.cause.key.kind in (*OUTAGES, kinds.MODEL, kinds.VOLUME)
        }
        for track in known:
            was_open = track.finding
            # If its classifier is gone, that has an alarm of its own.
            is_gone = not track.applies[night] and sums.items >= FEWEST_REQUESTS
            if was_open and is_gone:
                track.end(night)
            if not (is_unfinished and track.kind is kinds.VOLUME):
                track.step(night, self.troubled(track.key), _level(track.kind, counts))
            if was_open and not track.finding:
                for effect in effects.get(was_open, ()):
                    if effect.key.kind not in OUTAGES:
                        self.tracks[effect.key].end(night)
        before, self.problems = self.problems, self._problems_on(night)
        still_open = {finding.key for problem in self.problems for finding in problem.findings}
        self.ended = [problem for problem in before if problem.findings[0].key not in still_open]

    def _problems_on(self, night: int) -> list[Problem]:
        changes = [change for change in self.changes if change.start <= night]
        return group_by_cause(self.tracks, changes, self.nights[night].standby)

    def _retire(self, night: int) -> None:
        """A classifier that fell silent as the config changed was removed. One alarm is enough."""
        self.removed = []
        for problem in self.problems:
            for finding in problem.effects if problem.cause.key.classifier == MERGED else ():
                track = self.tracks[finding.key]
                if track.kind is kinds.COVERAGE and track.value(night) > 1 - 1e-9:
                    track.accept(night - 1)
                    self.removed.append(finding.key.classifier)
        if self.removed:
            self.problems = self._problems_on(night - 1)


def _can_distort(trouble: Key, metric: Key) -> bool:
    if trouble.kind in (kinds.NEW_INPUTS, kinds.VOLUME) or metric.classifier == MERGED:
        return True
    if metric.kind is kinds.COVERAGE:
        return trouble.kind in OUTAGES
    return not set(metric.classifiers).isdisjoint(trouble.classifiers)


def _level(kind: kinds.Kind, measured: Counter[kinds.Kind]) -> float:
    """One metric's significance level, given how many of each kind were `measured` that night."""
    if kind is kinds.ANSWERED_RIGHT:
        share = _ACCURACY_SHARE
    else:
        rest = 1 - _ACCURACY_SHARE if kinds.ANSWERED_RIGHT in measured else 1
        share = rest / max(len(measured.keys() - {kinds.ANSWERED_RIGHT}), 1)
    return NIGHTLY_LEVEL * share / max(measured[kind], 1)
