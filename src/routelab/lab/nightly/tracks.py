"""One metric, followed from night to night: when it goes wrong, and when it is right again.

A night is named by its position among the nights that had traffic. Higher values are worse.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from routelab.evaluation import changes
from routelab.evaluation.changes import Tally, z_of
from routelab.evaluation.design import Flags, Floats, Ints
from routelab.lab.nightly import kinds
from routelab.lab.nightly.job import Baseline
from routelab.lab.nightly.kinds import Key
from routelab.lab.nightly.sums import NOBODY, NightSums

RECENT_NIGHTS = 7
"""How many of an incident's latest nights give its level."""
_MIN_FACTOR = 1.25
"""How much latency or cost must grow to raise an alarm."""
_LEAST_LATENCY_SPREAD = 0.05
_LIMIT_Z = z_of(0.001)
_STILL_WRONG_Z = z_of(0.01)
DIFFERENT_Z = 3.0
_ENDED, _BACK_AFTER_ACCEPTING = math.log(100), math.log(100_000)
"""The likelihood ratios at which a metric is taken to be at its old level again."""
LONGEST_WEEKEND, SATURDAY, WEEKS = 3, 5, 4
ROWS, WEIGHT, TOTAL = range(3)
"""The first columns of a track's `sums`."""


@dataclass(eq=False)
class Finding:
    """A metric that is wrong. An incident is made of one or more."""

    key: Key
    start: int
    before: float
    """The baseline's level, or the limit."""
    baseline: Ints = field(default_factory=lambda: np.arange(0))
    """The nights that it is compared with. With none, it is held to a limit."""
    z: float = math.inf
    earliest: int = 0
    """The night after the last one on which it was measured and right."""
    noticed: int = 0
    """The night of its first alarm."""
    wrong: list[int] = field(default_factory=list)
    """The nights since `start` on which it looked wrong."""
    recovery: float = 0.0
    """The evidence that it has ended: Page's cumulative sum of log likelihood ratios."""


class Track:
    spans: Sequence[tuple[int, float]] = ((1, 0.6), (3, 0.2), (RECENT_NIGHTS, 0.2))
    """The last so many nights are tested together, with this share of the significance level."""

    def __init__(self, key: Key, nights: Sequence[NightSums], rules: Baseline) -> None:
        self.key, self.kind, self.nights, self._rules = key, key.kind, nights, rules
        tallies = self._tallies()
        self.applies = np.array([tally is not None for tally in tallies], dtype=bool)
        self.sums: Floats = np.zeros((len(nights), len(Tally._fields)))
        """Each night's `Tally`, as a row."""
        self.sums[self.applies] = [tally for tally in tallies if tally is not None] or 0
        self.measured: Flags = self.sums[:, ROWS] > 0
        self.alarmed = np.zeros(len(nights), dtype=bool)
        """The nights on which it was wrong, unless that was accepted."""
        self.first = next((at for at, night in enumerate(nights) if key in night.tallies), 0)
        """Before this night the metric was unknown, and must have no influence."""
        self.finding: Finding | None = None
        self._set_aside = np.zeros(len(nights), dtype=bool)
        """The nights that are in no baseline and no test, though they raised no alarm."""
        self._accepted: Finding | None = None
        self._baseline_from = self._baseline_from_before_accepting = 0
        """Earlier nights are in no baseline, since a new level was accepted."""
        self._tested_from = 0
        """Earlier nights open no new finding, since the last one ended there."""

    def _tallies(self) -> list[Tally | None]:
        tallies = [night.tallies.get(self.key) for night in self.nights]
        if self.kind in (kinds.LABEL_MIX, kinds.TRUE_MIX):
            absent = self.key._replace(detail="")
            return [
                own or night.tallies.get(absent)
                for own, night in zip(tallies, self.nights, strict=True)
            ]
        if self.kind is kinds.COVERAGE:
            first = next(at for at, tally in enumerate(tallies) if tally is not None)
            for at in range(first, len(tallies)):
                tallies[at] = tallies[at] or self.nights[at].tallies[NOBODY]
        return tallies

    def pooled(self, nights: Ints | list[int]) -> Tally:
        return Tally(*self.sums[nights].sum(axis=0).tolist())

    def value(self, night: int) -> float:
        return Tally(*self.sums[night].tolist()).mean

    def _values(self, nights: Ints) -> Floats:
        means: Floats = self.sums[nights, TOTAL] / self.sums[nights, WEIGHT]
        return means

    def baseline(self, night: int, before: int, troubled: Flags) -> Ints:
        """The nights before `before` to compare with, as of `night`.

        Those on which something related was `troubled` are used only if there are no others.
        """
        usable = self.measured & ~self.alarmed & ~self._set_aside
        usable[: self._baseline_from] = usable[before:] = False
        # A date after the night plays no part, so that an earlier night is rebuilt as it was.
        day, since, until = self.nights[night].day, self._rules.since, self._rules.until
        if since and since <= day:
            usable &= self._days >= since.toordinal()
        if until and until <= day and not self._accepted:
            usable &= self._days < until.toordinal()
        clean = np.flatnonzero(usable & ~troubled)
        if not len(clean) and self.kind is not kinds.COVERAGE:
            clean = np.flatnonzero(usable)
        return clean[-self._rules.nights :]

    @cached_property
    def _days(self) -> Ints:
        return np.array([night.day.toordinal() for night in self.nights])

    def step(self, night: int, troubled: Flags, level: float) -> None:
        """Take in one more night. `level` is this metric's share of the chance of a false alarm."""
        if self._accepted and self._is_over(self._accepted, night, _BACK_AFTER_ACCEPTING):
            self._set_aside[self._accepted.start : night] = True
            self._baseline_from, self._tested_from = self._baseline_from_before_accepting, night
            self._accepted = None
        if self.finding and self._is_over(self.finding, night, _ENDED):
            self.end(night)
        if not self.finding and self.measured[night]:
            self.finding = self._detect(night, troubled, level)
            if self.finding and self._is_weekly(self.finding, night):
                self.finding, self._set_aside[night] = None, True
        if self.finding:
            self.alarmed[self.finding.start : night + 1] = True

    def end(self, night: int) -> None:
        self.finding, self._tested_from = None, night

    def accept(self, night: int) -> None:
        """Make the level that it has now the baseline, until it returns to the old one."""
        if not (finding := self.finding):
            return
        last = np.array(finding.wrong[-1:])
        for earlier in range(finding.start, night):
            if self.measured[earlier]:
                other = np.array([earlier])
                differs = max(self.z(other, last), self.z(last, other)) > DIFFERENT_Z
                self._set_aside[earlier] = differs
        self.alarmed[finding.start : night + 1] = False
        if not self._accepted:
            self._accepted, self._baseline_from_before_accepting = finding, self._baseline_from
        self._baseline_from = finding.start
        self.end(night + 1)

    def z(self, recent: Ints, baseline: Ints) -> float:
        """How many standard errors worse the `recent` nights are than the baseline."""
        recent, baseline = recent[self.measured[recent]], baseline[self.measured[baseline]]
        if not len(recent) or not len(baseline):
            return -math.inf
        now, before = self.pooled(recent), self.pooled(baseline)
        night_variance = self._night_variance(baseline)
        if self.kind.unit == "share":
            rates = (
                before.rate(night_variance / len(baseline)),
                now.rate(night_variance / len(recent)),
            )
            return z_of(changes.p_of_rise(*rates))
        variance = _variance_of(now, before) + before.variance
        variance += night_variance / len(recent) + night_variance / len(baseline)
        return (now.mean - before.mean) / math.sqrt(variance)

    def _night_variance(self, baseline: Ints) -> float:
        """The variance of the true level among quiet nights."""
        if not self.kind.follows_traffic or not len(baseline):
            return 0.0
        pooled = self.pooled(baseline)
        least = (_LEAST_LATENCY_SPREAD * pooled.mean) ** 2 if self.kind is kinds.LATENCY else 0.0
        rows = self.sums[baseline, ROWS]
        return max(changes.between_nights(self._values(baseline), rows, pooled), least)

    def _is_worse(self, now: float, before: float) -> bool:
        if self.kind is kinds.COVERAGE:  # One that sees only some requests may see fewer.
            if now > 1 - 1e-9:
                return before < now - 1e-9
            if before > 0.1:
                return False
        grew = self.kind.unit in ("share", "score") or now > before * _MIN_FACTOR
        return grew and now - before > (self.kind.min_change or 0)

    def _detect(self, night: int, troubled: Flags, level: float) -> Finding | None:
        # The nights that may belong to a new finding, which end with this one.
        fresh = self._tested_from + np.flatnonzero(self.measured[self._tested_from : night + 1])
        fresh = fresh[~self._set_aside[fresh]]
        if (since := self._rules.since) and since <= self.nights[night].day:
            fresh = fresh[self._days[fresh] >= since.toordinal()]
        found = None
        if self.kind is not kinds.BOUND or self._accepted:
            found = self._against_baseline(fresh, troubled, level)
        if not found and self.key in self.nights[night].limits and not self._accepted:
            found = self._against_limit(fresh)
        if found:
            found.noticed = night
            found.wrong = fresh[fresh >= found.start].tolist()
            found.earliest = int(np.flatnonzero(self.measured[: found.start]).max(initial=-1)) + 1
        return found

    def _against_baseline(self, fresh: Ints, troubled: Flags, level: float) -> Finding | None:
        night = int(fresh[-1])
        before = math.nan
        for span, share in self.spans:
            recent = fresh[-span:]
            if len(recent) > 1 and not self._is_worse(self.value(night), before):
                return None  # It is over, if it ever was.
            baseline = self.baseline(night, recent[0], troubled)
            if not len(baseline) or not self._was_regular(baseline):
                return None
            before, now = self.pooled(baseline).mean, self.pooled(recent).mean
            if self._is_worse(now, before):
                z = self._significant_z(recent, baseline, level * share)
                if z is not None:
                    start = self._start(fresh[fresh > baseline[0]], span, (before + now) / 2)
                    baseline = self.baseline(night, start, troubled)
                    return Finding(self.key, start, self.pooled(baseline).mean, baseline, z)
        return None

    def _was_regular(self, baseline: Ints) -> bool:
        """A classifier that came and went, as a fallback does, is not expected every night."""
        if self.kind is not kinds.COVERAGE:
            return True
        served = self.sums[baseline, TOTAL] < self.sums[baseline, WEIGHT] - 1e-9
        return bool(served.mean() >= 0.8 and (len(baseline) > 1 or self.applies[0]))

    def _significant_z(self, recent: Ints, baseline: Ints, level: float) -> float | None:
        z = self.z(recent, baseline)
        return z if z >= z_of(level) else None

    def _against_limit(self, fresh: Ints) -> Finding | None:
        limits = [self.nights[night].limits[self.key] for night in fresh[-RECENT_NIGHTS:].tolist()]
        for span, _ in self.spans:
            now, limit = self.pooled(fresh[-span:]), float(np.mean(limits[-span:]))
            if self.value(fresh[-1]) <= limit:
                return None
            z = z_of(changes.p_of_excess(now.rate(), limit))
            # Calls that all fail need no test, even if they come from one session.
            if z >= _LIMIT_Z or (self.kind is kinds.FAILURES and now.rows >= 5 and now.mean > 0.5):
                return Finding(
                    self.key, self._start(fresh, span, (limit + now.mean) / 2), limit, z=z
                )
        return None

    def _start(self, fresh: Ints, span: int, midpoint: float) -> int:
        """The likeliest first night: from it on, the metric is furthest above the midpoint."""
        nights = fresh[-max(span, RECENT_NIGHTS) :][::-1]
        excess = self.sums[nights, ROWS] * (self._values(nights) - midpoint)
        return int(nights[np.cumsum(excess).argmax()])

    def _is_weekly(self, finding: Finding, night: int) -> bool:
        """Whether this weekday was like this before, and the days around it were not.

        One earlier weekend is enough. Other days need two.
        """
        if not self.kind.follows_traffic:
            return False
        day, weekday = self._days[night], self.nights[night].day.weekday()
        weeks = np.flatnonzero(
            np.isin(day - self._days, 7 * np.arange(1, WEEKS + 1)) & self.measured
        )
        brief = [at for at in weeks.tolist() if self._alarm_length(at) <= LONGEST_WEEKEND]
        midpoint = (finding.before + self.value(night)) / 2
        alike = sum(self.value(at) >= midpoint for at in brief)
        return alike >= max(1 if weekday >= SATURDAY else 2, len(brief) / 2)

    def _alarm_length(self, night: int) -> int:
        quiet = np.concatenate([[-1], np.flatnonzero(~self.alarmed), [len(self.alarmed)]])
        return int(quiet[quiet >= night].min() - quiet[quiet <= night].max() - 1)

    def _is_over(self, finding: Finding, night: int, threshold: float) -> bool:
        gain = self.evidence_of_recovery(finding, night)
        finding.recovery = max(finding.recovery + gain, 0.0)
        if gain < 0 and self.measured[night]:
            finding.wrong.append(night)
        return finding.recovery >= threshold

    def evidence_of_recovery(self, finding: Finding, night: int) -> float:
        """The log of how much better the old level explains this night than the incident's does."""
        if not self.measured[night]:
            return 0.0
        seen, usual = self.pooled([night]), finding.before
        if len(finding.baseline):
            z = self.z(np.array([night]), finding.baseline)
        else:
            z = z_of(changes.p_of_excess(seen.rate(), usual))
        if z >= _STILL_WRONG_Z and self._is_worse(seen.mean, usual):
            return -math.inf
        wrong = self.pooled(finding.wrong[-RECENT_NIGHTS:])
        # Nights are noticed for being extreme, so their level is taken with a standard error off.
        rise = wrong.mean - usual
        raised = usual + max(rise - math.sqrt(wrong.variance), rise / 2, self.kind.min_change or 0)
        night_variance = self._night_variance(finding.baseline[self.measured[finding.baseline]])
        if self.kind.unit == "share":
            size = seen.rate(night_variance).effective_size
            size = size if seen.plain_spread else _effective_size_like(seen, wrong)
            return changes.log_likelihood_ratio(changes.Rate(seen.mean, 0, size), usual, raised)
        if self.kind.unit != "score":
            raised = max(raised, usual * _MIN_FACTOR**2)
        variance = _variance_of(seen, self.pooled(finding.baseline)) + night_variance
        return ((seen.mean - raised) ** 2 - (seen.mean - usual) ** 2) / (2 * variance)


def _variance_of(now: Tally, before: Tally) -> float:
    """A few calls may happen to be alike, so they are taken to vary at least as earlier ones did."""
    return max(now.variance, before.variance * before.rows / now.rows, 1e-24)


def _effective_size_like(seen: Tally, other: Tally) -> float:
    """The effective size of rows that are all alike, and so do not show how related they are."""
    return max(seen.rate().effective_size, seen.rows * other.rate().effective_size / other.rows)
