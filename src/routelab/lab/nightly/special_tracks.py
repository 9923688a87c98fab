"""The metrics that need rules of their own: the amount of traffic, model versions and new words."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import median_high, median_low

import numpy as np

from routelab.evaluation.changes import Tally
from routelab.evaluation.design import Design, Flags, Ints
from routelab.lab.nightly import kinds
from routelab.lab.nightly.job import Baseline
from routelab.lab.nightly.kinds import Key
from routelab.lab.nightly.sums import NightSums, digest
from routelab.lab.nightly.tracks import (
    LONGEST_WEEKEND,
    RECENT_NIGHTS,
    SATURDAY,
    TOTAL,
    WEEKS,
    Finding,
    Track,
)

LoadWords = Callable[[Iterable[int]], Mapping[int, set[str]]]

FEWEST_REQUESTS = 20
"""On fewer than this, chance alone empties a night."""
_COLLAPSE = 1 / 5
_FIRST_WEEKEND = 1 / 4
"""The share of the usual traffic that is expected of a Saturday or Sunday, until one is seen."""
_VOCABULARY_NIGHTS, _COMPARABLE_NIGHTS, _FEWEST_TEXTS = 14, 5, 50


class VolumeTrack(Track):
    """The number of requests. Here a fall is bad, and only a collapse counts."""

    def _tallies(self) -> list[Tally | None]:
        return [Tally(1, 1, night.items) for night in self.nights]

    def step(self, night: int, troubled: Flags, level: float) -> None:
        baseline = self.baseline(night, night, np.zeros_like(troubled))
        if len(baseline) < 2:
            return
        usual = median_low(self.nights[at].items for at in baseline.tolist())
        expected, items = self._expected(night, usual), self.nights[night].items
        if expected >= FEWEST_REQUESTS and items < _COLLAPSE * expected:
            self.finding = self.finding or Finding(self.key, night, usual, baseline, earliest=night)
        elif expected >= FEWEST_REQUESTS or items >= _COLLAPSE * usual:
            self.finding = None
        if self.finding:
            self.alarmed[night] = True
            self.finding.wrong.append(night)

    def _expected(self, night: int, usual: int) -> float:
        """The usual traffic, or less if this weekday has been quieter."""
        position = {day: at for at, day in enumerate(self._days[:night].tolist())}
        earlier = []
        for day in (self._days[night] - 7 * np.arange(1, WEEKS + 1)).tolist():
            if day >= self._days[0] and day not in position:
                earlier.append(0)
            elif day in position and self._alarm_length(position[day]) <= LONGEST_WEEKEND:
                earlier.append(self.nights[position[day]].items)
        if self.nights[night].day.weekday() >= SATURDAY:
            guess = usual if self.finding else usual * _FIRST_WEEKEND
            return min(median_high(earlier), usual) if earlier else guess
        return min(median_high(earlier), usual) if len(earlier) > 1 else usual

    def accept(self, night: int) -> None:
        if self.finding:
            self.alarmed[self.finding.start :] = False
            self._floor, self.finding = self.finding.start, None


class ModelTrack(Track):
    """The share of a classifier's calls that a model answered which its config did not start with."""

    def __init__(self, key: Key, nights: Sequence[NightSums], rules: Baseline) -> None:
        super().__init__(key, nights, rules)
        self.applies[:] = [key.classifier in night.versions for night in nights]
        self.new_model = self.old_model = ""
        self._known: dict[str, Counter[str]] = {}
        """By the classifier's version: the calls of each model that is not new."""
        self._first_seen: dict[tuple[str, str], int] = {}

    def step(self, night: int, troubled: Flags, level: float) -> None:
        calls = self.nights[night].models.get(self.key.classifier, {})
        new = Counter[tuple[str, str]]()
        for version, by_model in calls.items():
            known = self._known.setdefault(version, Counter(by_model))
            for model, count in by_model.items():
                first = self._first_seen.setdefault((version, model), night)
                if model in known or (night - first >= RECENT_NIGHTS and not self.finding):
                    known[model] += count
                else:
                    new[version, model] = count
        if not (total := sum(sum(by_model.values()) for by_model in calls.values())):
            return
        self.sums[night], self.measured[night] = Tally(total, total, new.total()), True
        if new.total() < total * (self.kind.min_change or 0):
            self.finding = None
            return
        (version, self.new_model), _ = new.most_common(1)[0]
        self.old_model = self._known[version].most_common(1)[0][0]
        start = max(
            self._first_seen[version, self.new_model], self._last_night_without_new_model(night) + 1
        )
        self.finding = self.finding or Finding(self.key, start, 0.0, earliest=start)
        self.finding.wrong.append(night)
        self.alarmed[self.finding.start : night + 1] = True

    def _last_night_without_new_model(self, night: int) -> int:
        return int(np.flatnonzero(self.sums[:night, TOTAL] == 0).max(initial=-1))

    def accept(self, night: int) -> None:
        if self.finding:
            self.alarmed[self.finding.start :] = False
            calls = self.nights[self.finding.wrong[-1]].models[self.key.classifier]
            for version, by_model in calls.items():
                self._known[version] = Counter(dict.fromkeys(self._known[version], 0) | by_model)
            self.finding = None


class NewInputsTrack(Track):
    """The share of texts that are made mostly of words which quiet nights did not use."""

    def __init__(self, nights: Sequence[NightSums], rules: Baseline, load: LoadWords) -> None:
        super().__init__(Key(kinds.NEW_INPUTS.name), nights, rules)
        self.applies[:] = True
        self._load, self._words = load, dict[int, list[set[str]]]()
        self.unfamiliar: dict[int, list[int]] = {}
        """The ids of such texts, by night."""

    def step(self, night: int, troubled: Flags, level: float) -> None:
        sums = self.nights[night]
        quiet = [at for at in range(night) if self.nights[at].texts and not self.alarmed[at]]
        quiet = quiet[-_VOCABULARY_NIGHTS:]
        # With nothing earlier, half of the night's texts show how new an ordinary one is.
        tested = sums.texts if quiet else sums.texts[::2]
        if tested and sum(len(self.nights[at].texts) for at in quiet or [night]) >= _FEWEST_TEXTS:
            name = digest([(self.nights[at].day, self.nights[at].stamp) for at in quiet])
            if name not in sums.unfamiliar:
                sums.unfamiliar = {name: self._find_unfamiliar(night, quiet)}
            self.unfamiliar[night] = sums.unfamiliar[name]
            is_new = np.isin(tested, self.unfamiliar[night])
            self.sums[night], self.measured[night] = Tally.of(is_new, Design.of(len(tested))), True
        super().step(night, troubled, level)

    def baseline(self, night: int, before: int, troubled: Flags) -> Ints:
        """The vocabulary grows in a store's first weeks, so only the latest nights are comparable."""
        return super().baseline(night, before, troubled)[-_COMPARABLE_NIGHTS:]

    def _find_unfamiliar(self, night: int, quiet: list[int]) -> list[int]:
        self._words = {at: self._words.get(at) or self._read(at) for at in [*quiet, night]}
        pairs = list(zip(self.nights[night].texts, self._words[night], strict=True))
        earlier = [words for at in quiet for words in self._words[at]] or self._words[night][1::2]
        known = set[str]().union(*earlier)
        tested = pairs if quiet else pairs[::2]
        return [id_ for id_, words in tested if len(words - known) > len(words) / 2]

    def _read(self, night: int) -> list[set[str]]:
        words = self._load(self.nights[night].texts)
        return [words[id_] for id_ in self.nights[night].texts]

    def accept(self, night: int) -> None:
        """The accepted nights join the vocabulary, so the share falls back to what it was."""
        if self.finding:
            self.alarmed[self.finding.start :] = False
            self._set_aside[self.finding.start : night + 1] = True
            self.end(night + 1)
