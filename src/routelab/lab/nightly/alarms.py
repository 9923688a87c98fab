"""Describes an open incident: its cause, figures, time and requests, and what to do about it."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import date
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from routelab.core import wording as say
from routelab.core.verdict import MERGED
from routelab.lab.evidence import scores
from routelab.lab.nightly import advice, kinds
from routelab.lab.nightly.advice import Scope
from routelab.lab.nightly.causes import Problem
from routelab.lab.nightly.incident import Alarm, Brief, Incident
from routelab.lab.nightly.kinds import Key
from routelab.lab.nightly.measuring import Measured, Measurer
from routelab.lab.nightly.metrics import definition_of
from routelab.lab.nightly.moves import what_moved
from routelab.lab.nightly.readings import series_of
from routelab.lab.nightly.special_tracks import ModelTrack
from routelab.lab.nightly.timeline import Timeline
from routelab.lab.nightly.traffic import everyone
from routelab.store.queries import Window

_IDS_SHOWN, _HOURS_SHOWN = 10, 3
_CAUSES = {
    kinds.FAILURES: "{} is failing",
    kinds.COVERAGE: "{} is missing requests",
    kinds.MODEL: "The model behind {} changed",
    kinds.VOLUME: "Traffic collapsed",
    kinds.FALLBACKS: "A provider is failing",
    kinds.DECLINES: "{} declines more requests",
    kinds.BOUND: "{} broke its certified bound",
    kinds.ANSWERED_RIGHT: "{} is less accurate",
    kinds.OUTVOTED: "{} disagrees with the other classifiers",
    kinds.SAME_ANSWER: "Classifiers disagree more",
    kinds.CALIBRATION: "{} is more often confidently wrong",
    kinds.SWITCHES: "{} is less consistent",
    kinds.CONFIDENCE: "{} is less confident",
    kinds.LABEL_MIX: "The answers of {} shifted",
    kinds.LATENCY: "{} is slower",
    kinds.COST: "{} costs more",
}
_UNANSWERED = (kinds.FAILURES, kinds.DECLINES)


@dataclass(frozen=True)
class Figure:
    """One metric of an incident, with the keys that an alarm and each of its `effects` have."""

    kind: str
    subject: str
    what: str
    nights: int
    before: float
    now: float
    n: int
    p_value: float | None
    message: str


def kind_of(key: Key) -> str:
    return key.kind.alarm_name or key.kind_name


def cause_of(problem: Problem) -> str:
    """The cause in a few words, with names marked."""
    key = problem.cause.key
    if problem.is_traffic_shift:
        return "The traffic shifted"
    if key.kind is kinds.CONFIG:
        whose = "" if key.classifier == MERGED else f" of {say.name(key.classifier)}"
        return f"The config{whose} changed"
    return _CAUSES[key.kind].format(say.name(problem.classifier))


def ids_of(problems: Sequence[Problem]) -> list[str]:
    """Name each incident, in letters that need no quotes in a shell."""
    names: list[str] = []
    for problem in problems:
        words = f"{kind_of(problem.cause.key)} {problem.classifier}"
        stem = re.sub(r"\W+", "-", words[:60]).strip("-")
        names.append(next(name for name in say.numbered(stem) if name not in names))
    return names


def briefs_of(problems: Sequence[Problem], timeline: Timeline, last_day: date) -> list[Brief]:
    briefs = []
    for problem, name in zip(problems, ids_of(problems), strict=True):
        since, cause = timeline.nights[problem.start].day, cause_of(problem).replace("`", "")
        briefs.append(Brief(name, cause, str(since), (last_day - since).days + 1))
    return briefs


@dataclass(frozen=True)
class Describer:
    scope: Scope
    measurer: Measurer
    can_label: Sequence[str]
    """The axes on which the night has requests left to label."""
    shows_text: bool

    def incident(self, problem: Problem, brief: Brief) -> Incident:
        scope, classifier = self.scope, problem.classifier
        lead, *others = map(self.measurer.measure, problem.findings)
        key, cause = lead.metric.key._replace(axis=lead.evidence.axis.name), problem.cause.key
        figure, (window, period) = self._figure(lead), self._when(problem, lead)
        effects = filter(None, [self._effect_on_accuracy(lead), *map(self._figure, others)])
        offenders = lead.evidence.item_ids[lead.offenders]
        ids = self.measurer.public_ids(offenders[:_IDS_SHOWN])
        bounds = scope.bounds(self._quoted_window(lead))
        selection = advice.selection_for(key, classifier, ids, bounds)
        confusion = self._confusion(lead, classifier)
        commands = self._commands(lead, key, classifier, selection, has_labels=not confusion.empty)
        commands["If this is the new normal, accept it"] = scope.accept(brief.id)
        sentences = [
            f"{self._opening(problem, lead)}, {period}.",
            figure.message,
            self._accuracy_when_answered(lead),
            self._doubt(lead),
        ]
        alarm: Alarm = {
            **asdict(figure),
            **asdict(brief),
            "kind": kind_of(cause),
            "subject": cause.subject if cause.kind is kinds.MODEL else figure.subject,
            "message": " ".join(filter(None, sentences)),
            "advice": self._advice(problem, lead),
            "classifier": classifier or None,
            "axis": key.axis,
            "from": scope.iso(window.since or 0),
            "to": scope.iso(window.until or 0),
            "period": period,
            "effects": [asdict(effect) for effect in effects],
            "moved": what_moved(self.measurer, problem, lead, self.shows_text),
            "requests": len(offenders),
            "ids": ids,
            "explore": scope.explore(selection),
            "commands": [{"purpose": purpose, "line": line} for purpose, line in commands.items()],
        }
        series = series_of(self.measurer.timeline.tracks[lead.finding.key])
        judged = everyone(lead.evidence).get(classifier)
        return Incident(
            alarm, key.kind, scope.night.zone, series, self._by_hour(lead), confusion, judged
        )

    def _opening(self, problem: Problem, lead: Measured) -> str:
        is_silent = problem.cause.key.kind is kinds.COVERAGE and not lead.estimate.value
        return f"{say.name(problem.classifier)} is silent" if is_silent else cause_of(problem)

    def _figure(self, measured: Measured) -> Figure:
        key, finding, n = measured.finding.key, measured.finding, len(measured.metric.at)
        kind, track = key.kind, self.measurer.timeline.tracks[key]
        before, now = measured.before, measured.estimate.value
        was, became = kind.format(before), kind.format(now)
        sample = say.count(n, "label" if kind.needs_labels else "request")
        if isinstance(track, ModelTrack):
            calls = say.count(int(measured.metric.values.sum()), "call")
            new, old = say.name(track.new_model), say.name(track.old_model)
            text = f"{new} answered {calls} in place of {old}, with no change in the config."
        elif kind is kinds.VOLUME:
            text = f"The night had {sample}, against a usual {was}."
        elif len(finding.baseline):
            change = f"{'rose' if now > before else 'fell'} from {was} to {became}"
            text = f"{key.marked}: {key.what} {change} ({sample})."
        else:
            limit = "its certified bound" if kind is kinds.BOUND else "the limit"
            text = f"{key.marked}: {key.what} was {became}, above {limit} of {was} ({sample})."
        p_value = float(ndtr(-finding.z)) if np.isfinite(finding.z) else None
        nights = len(measured.nights)
        return Figure(kind_of(key), key.subject, key.what, nights, before, now, n, p_value, text)

    def _effect_on_accuracy(self, lead: Measured) -> Figure | None:
        """A call with no answer counts as wrong, which says nothing about the rubric."""
        if lead.metric.key.kind not in _UNANSWERED:
            return None
        key, timeline = lead.metric.key.of_kind(kinds.ACCURACY), self.measurer.timeline
        accuracy, track = lead.period.metrics[key], timeline.tracks[key]
        if not (n := len(accuracy.at)):
            return None
        baseline = track.baseline(lead.nights[-1], lead.finding.start, timeline.troubled(key))
        before, now = key.kind.orient(track.pooled(baseline).mean), accuracy.estimate().value
        against = f", against {say.percent(before)} before" if len(baseline) else ""
        text = (
            f"With unanswered requests counted as wrong, its accuracy was {say.percent(now)}"
            f"{against} ({say.count(n, 'label')})."
        )
        return Figure(kind_of(key), key.subject, key.what, 1, before, now, n, None, text)

    def _accuracy_when_answered(self, lead: Measured) -> str:
        if lead.metric.key.kind not in _UNANSWERED:
            return ""
        answered = lead.period.metrics[lead.metric.key.of_kind(kinds.ANSWERED_RIGHT)]
        if not (n := len(answered.at)):
            return ""
        right = say.percent(answered.estimate().value)
        return f"When it answered, it was {right} right ({say.count(n, 'label')})."

    def _doubt(self, lead: Measured) -> str:
        track = self.measurer.timeline.tracks[lead.finding.key]
        if track.kind.needs_labels and not track.measured[-1]:
            return "There are no newer labels to show whether that has ended."
        if lead.finding.recovery:
            return "The last night looked better, but it is too soon to say that this has ended."
        return ""

    def _quoted_window(self, lead: Measured) -> Window:
        hours = lead.hours() if lead.metric.key.kind in (kinds.COVERAGE, kinds.MODEL) else []
        return Window(hours[0].since, hours[-1].until) if hours else lead.period.window

    def _when(self, problem: Problem, lead: Measured) -> tuple[Window, str]:
        """The time range of the whole incident, and the same in words."""
        scope, nights = self.scope, self.measurer.timeline.nights
        last, first_day = len(nights) - 1, nights[problem.start].day
        first_hours: list[Window] = []
        if lead.finding.start == problem.start and lead.comes_in_stretches:
            first_hours = self.measurer.measure(lead.finding, problem.start).hours()
        last_hours = lead.hours() if lead.nights[-1] == last else []
        whole = self.measurer.window(problem.start, last)
        window = Window(
            first_hours[0].since if first_hours else whole.since,
            last_hours[-1].until if last_hours else whole.until,
        )
        spans = say.listing(map(self._clock_times, last_hours), _HOURS_SHOWN)
        hours = f" from {spans}" if last_hours else ""
        if first_day == scope.night.day:
            return window, f"on {first_day}{hours} ({scope.night.zone})"
        since = scope.time(window.since or 0) if first_hours else first_day
        age = say.count((scope.night.day - first_day).days + 1, "night")
        again = f" and on {scope.night.day}{hours}" if last_hours else ""
        return window, f"since {since}{again} ({age}, {scope.night.zone})"

    def _clock_times(self, hours: Window) -> str:
        return " to ".join(self.scope.time(end or 0, "%H:%M") for end in (hours.since, hours.until))

    def _by_hour(self, lead: Measured) -> pd.DataFrame | None:
        if not lead.hours():
            return None
        moments = pd.to_datetime(
            lead.evidence.items["seen_at"].to_numpy()[lead.metric.at], unit="us", utc=True
        )
        hour = moments.tz_convert(self.scope.night.zone).hour.rename("hour")
        return pd.Series(lead.metric.badness).groupby(hour).agg(["size", "sum"])

    def _confusion(self, lead: Measured, classifier: str) -> pd.DataFrame:
        evidence = lead.evidence
        if (judged := everyone(evidence).get(classifier)) is None:
            return pd.DataFrame()
        _, truth, predicted, _ = scores.labelled_answers(evidence, judged)
        label, verdict = (
            pd.Series(codes).map(evidence.vocabulary.name) for codes in (truth, predicted)
        )
        names = sorted(set(label))
        columns = names + sorted(set(verdict) - set(names))
        return pd.crosstab(label, verdict).reindex(index=names, columns=columns, fill_value=0)

    def _commands(
        self, lead: Measured, key: Key, classifier: str, selection: dict[str, Any], has_labels: bool
    ) -> dict[str, str]:
        scope, bounds = self.scope, self.scope.bounds(lead.period.window)
        commands = {"List the requests": scope.line("items", **selection, timezone=scope.timezone)}
        commands |= advice.commands_for(scope, key, classifier, bounds, has_labels)
        if advice.labels_would_help(key.kind) and key.axis in self.can_label:
            commands["Label some of that night's requests"] = scope.label(key.axis)
        return commands

    def _advice(self, problem: Problem, lead: Measured) -> str:
        kind = kinds.NEW_INPUTS if problem.is_traffic_shift else problem.cause.key.kind
        text = advice.WHAT_TO_CHECK.get(kind, advice.ONLY_LABELS_TELL)
        judged = lead.evidence.classifiers.get(problem.classifier)
        if kind is kinds.FAILURES and judged:
            fallback = definition_of(lead.period.traffic, judged)[1].get("fallback")
            text += f" Its fallback is {say.name(fallback)}." if fallback else ""
        return text
