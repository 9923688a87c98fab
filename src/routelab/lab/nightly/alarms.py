"""Describes an open incident: its cause, figures, time and requests, and what to do about it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from routelab.core import wording as say
from routelab.core.verdict import MERGED
from routelab.lab.evidence import scores
from routelab.lab.nightly import advice, kinds
from routelab.lab.nightly.advice import Scope
from routelab.lab.nightly.causes import OUTAGES, Problem
from routelab.lab.nightly.incident import Alarm, Incident
from routelab.lab.nightly.kinds import Key
from routelab.lab.nightly.measuring import Measured, Measurer
from routelab.lab.nightly.metrics import definition_of
from routelab.lab.nightly.moves import what_moved
from routelab.lab.nightly.readings import series_of
from routelab.lab.nightly.special_tracks import ModelTrack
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


@dataclass(frozen=True)
class Describer:
    scope: Scope
    measurer: Measurer
    can_label: Sequence[str]
    """The axes on which the night has requests left to label."""
    shows_text: bool

    def brief(self, problem: Problem, name: str) -> dict[str, Any]:
        since = self.measurer.timeline.nights[problem.start].day
        age = (self.scope.night.day - since).days + 1
        return {
            "id": name,
            "cause": cause_of(problem).replace("`", ""),
            "since": str(since),
            "age": age,
        }

    def incident(self, problem: Problem, name: str) -> Incident:
        scope, timeline = self.scope, self.measurer.timeline
        lead, *others = map(self.measurer.measure, problem.findings)
        key, classifier = lead.metric.key, problem.classifier
        window, period = self._when(problem, lead)
        effects = [*self._effect_on_accuracy(lead), *map(self._figure, others)]
        offenders = lead.evidence.item_ids[lead.offenders]
        ids = self.measurer.public_ids(offenders[:_IDS_SHOWN])
        quoted = self._quoted_window(lead)
        on_axis = key._replace(axis=lead.evidence.axis.name)
        selection = advice.selection_for(on_axis, classifier, ids, scope.bounds(quoted))
        confusion = self._confusion(lead, classifier)
        commands = self._commands(lead, classifier, selection, has_labels=not confusion.empty)
        commands["If this is the new normal, accept it"] = scope.accept(name)
        figure, brief = self._figure(lead), self.brief(problem, name)
        message = f"{self._opening(problem, lead)}, {period}. {figure['message']}"
        if key.kind in (*OUTAGES, kinds.DECLINES) and effects and effects[0]["kind"] == "accuracy":
            message += f" {effects[0]['remark']}" if "remark" in effects[0] else ""
        cause = problem.cause.key
        alarm: Alarm = figure | brief
        alarm |= {
            "kind": kind_of(cause),
            "subject": cause.subject if cause.kind is kinds.MODEL else figure["subject"],
            "message": message + self._doubt(lead),
            "advice": self._advice(problem, lead),
            "classifier": classifier or None,
            "axis": on_axis.axis,
            "from": scope.iso(window.since or 0),
            "to": scope.iso(window.until or 0),
            "period": period,
            "effects": [{name: one[name] for name in figure} for one in effects],
            "moved": what_moved(self.measurer, problem, lead, self.shows_text),
            "requests": len(offenders),
            "ids": ids,
            "explore": scope.explore(selection),
            "commands": [{"purpose": purpose, "line": line} for purpose, line in commands.items()],
        }
        series = series_of(timeline.tracks[lead.finding.key])
        judged = everyone(lead.evidence).get(classifier)
        return Incident(
            alarm, key.kind, scope.night.zone, series, self._by_hour(lead), confusion, judged
        )

    def _opening(self, problem: Problem, lead: Measured) -> str:
        is_silent = problem.cause.key.kind is kinds.COVERAGE and not lead.estimate.value
        return f"{say.name(problem.classifier)} is silent" if is_silent else cause_of(problem)

    def _figure(self, measured: Measured) -> dict[str, Any]:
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
        return {
            "kind": kind_of(key),
            "subject": key.subject,
            "what": key.what,
            "nights": len(measured.nights),
            "before": before,
            "now": now,
            "n": n,
            "p_value": float(ndtr(-finding.z)) if np.isfinite(finding.z) else None,
            "message": text,
        }

    def _effect_on_accuracy(self, lead: Measured) -> Iterator[dict[str, Any]]:
        """A call with no answer counts as wrong, which says nothing about the rubric."""
        key, timeline = lead.metric.key, self.measurer.timeline
        overall, answered = (
            key._replace(kind_name=kind.name) for kind in (kinds.ACCURACY, kinds.ANSWERED_RIGHT)
        )
        if key.kind not in (kinds.FAILURES, kinds.DECLINES):
            return
        if not (n := len(lead.period.metrics[overall].at)):
            return
        track, night = timeline.tracks[overall], lead.nights[-1]
        baseline = track.baseline(night, lead.finding.start, timeline.troubled(overall))
        before, now = 1 - track.pooled(baseline).mean, lead.period.metrics[overall].estimate().value
        text = f"With unanswered requests counted as wrong, its accuracy was {say.percent(now)}"
        text += f", against {say.percent(before)} before" if len(baseline) else ""
        effect = {"kind": "accuracy", "subject": key.subject, "what": overall.what, "nights": 1}
        numbers = {"before": before, "now": now, "n": n, "p_value": None}
        message = {"message": f"{text} ({say.count(n, 'label')})."}
        if count := len(lead.period.metrics[answered].at):
            right = say.percent(lead.period.metrics[answered].estimate().value)
            message["remark"] = (
                f"When it answered, it was {right} right ({say.count(count, 'label')})."
            )
        yield effect | numbers | message

    def _doubt(self, lead: Measured) -> str:
        track = self.measurer.timeline.tracks[lead.finding.key]
        if track.kind.needs_labels and not track.measured[-1]:
            return " There are no newer labels to show whether that has ended."
        if lead.finding.recovery:
            return " The last night looked better, but it is too soon to say that this has ended."
        return ""

    def _quoted_window(self, lead: Measured) -> Window:
        hours = lead.hours() if lead.metric.key.kind in (kinds.COVERAGE, kinds.MODEL) else []
        return Window(hours[0].since, hours[-1].until) if hours else lead.period.window

    def _when(self, problem: Problem, lead: Measured) -> tuple[Window, str]:
        """The time range of the whole incident, and the same in words."""
        scope, nights = self.scope, self.measurer.timeline.nights
        whole, first_day = (
            self.measurer.window(problem.start, len(nights) - 1),
            nights[problem.start].day,
        )
        first = list[Window]()
        if lead.finding.start == problem.start and lead.comes_in_stretches:
            first = self.measurer.measure(lead.finding, problem.start).hours()
        latest = lead.hours() if lead.nights[-1] == len(nights) - 1 else []
        window = Window((first or [whole])[0].since, (latest or [whole])[-1].until)
        spans = (
            " to ".join(scope.time(end or 0, "%H:%M") for end in (one.since, one.until))
            for one in latest
        )
        hours = f" from {say.listing(spans, _HOURS_SHOWN)}" if latest else ""
        if first_day == scope.night.day:
            return window, f"on {first_day}{hours} ({scope.night.zone})"
        since = scope.time(window.since or 0) if first else first_day
        age = say.count((scope.night.day - first_day).days + 1, "night")
        again = f" and on {scope.night.day}{hours}" if latest else ""
        return window, f"since {since}{again} ({age}, {scope.night.zone})"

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
        self, lead: Measured, classifier: str, selection: dict[str, Any], has_labels: bool
    ) -> dict[str, str]:
        scope, axis = self.scope, lead.evidence.axis.name
        key, zone = lead.metric.key._replace(axis=axis), scope.night.zone
        listing = scope.line("items", **selection, timezone=zone if zone != "UTC" else None)
        commands = {"List the requests": listing}
        commands |= advice.commands_for(
            scope, key, classifier, scope.bounds(lead.period.window), has_labels
        )
        is_about_answers = key.kind not in advice.WHAT_TO_CHECK or key.kind in (
            kinds.NEW_INPUTS,
            kinds.MODEL,
            kinds.ANSWERED_RIGHT,
        )
        if is_about_answers and axis in self.can_label:
            commands["Label some of that night's requests"] = scope.label(axis)
        return commands

    def _advice(self, problem: Problem, lead: Measured) -> str:
        kind = kinds.NEW_INPUTS if problem.is_traffic_shift else problem.cause.key.kind
        text = advice.WHAT_TO_CHECK.get(kind, advice.ONLY_LABELS_TELL)
        judged = lead.evidence.classifiers.get(problem.classifier)
        if kind is kinds.FAILURES and judged:
            fallback = definition_of(lead.period.traffic, judged)[1].get("fallback")
            text += f" Its fallback is {say.name(fallback)}." if fallback else ""
        return text
