"""Checks one night, and accepts an incident."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date, timedelta
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sqlalchemy import Connection

from routelab.core import times
from routelab.core import wording as say
from routelab.core.errors import DataError, suggest
from routelab.core.locations import STORE_VARIABLE
from routelab.core.verdict import MERGED
from routelab.lab.evidence.evidence import Evidence
from routelab.lab.evidence.nights import Night
from routelab.lab.evidence.notes import chosen_note
from routelab.lab.labelling import rounds
from routelab.lab.nightly import kinds
from routelab.lab.nightly.accepting import load_acceptances, save_acceptances
from routelab.lab.nightly.advice import LABELS_OFFERED, Scope
from routelab.lab.nightly.alarms import Describer, briefs_of, ids_of
from routelab.lab.nightly.incident import Brief
from routelab.lab.nightly.job import MAX_BASELINE_NIGHTS, Baseline, load_job
from routelab.lab.nightly.measuring import Measurer, Period
from routelab.lab.nightly.readings import Reading, headlines_of, readings_of
from routelab.lab.nightly.sums import SumsHistory, load_sums
from routelab.lab.nightly.timeline import Acceptance, Timeline
from routelab.lab.nightly.traffic import latest_night, load_traffic, load_words
from routelab.lab.nightly.watch import Watch
from routelab.lab.reports.report import axes_to_watch, without_side_calls
from routelab.lab.results.summaries import Summary
from routelab.store.database import Store
from routelab.store.sample_note import sample_note
from routelab.store.schema import FAILED

_SEEN_WITHOUT_LABELS = {
    kinds.FAILURES: "failures",
    kinds.AGREEMENT: "agreement between classifiers",
    kinds.LABEL_MIX: "the mix of answers",
    kinds.CONFIDENCE: "confidence",
    kinds.SWITCHES: "consistency within sessions",
}


def scope_of(
    store: Store, day: str | date | None, zone: str, axes: Sequence[str], baseline_nights: int
) -> Scope:
    if not 1 <= baseline_nights <= MAX_BASELINE_NIGHTS:
        raise DataError(f"baseline_nights is {baseline_nights}. Give 1 to {MAX_BASELINE_NIGHTS}.")
    if day is None and sample_note(store):  # The sample's dates are fixed.
        day = "latest"
    night = Night.named(None if day == "latest" else day, zone)
    if day == "latest":
        with store.read() as connection:
            night = latest_night(connection, night)
    return Scope(store, night, axes, Baseline(nights=baseline_nights))


def scope_of_job(store: Store, day: str | date | None, path: Path) -> Scope:
    job = load_job(path)
    scope = scope_of(store, day, job.timezone, job.axes, job.baseline.nights)
    return replace(scope, baseline=job.baseline, job=path)


def check(scope: Scope, shows_text: bool = False) -> Watch:
    axes = axes_to_watch(scope.store, scope.axes)
    worth_labelling = without_side_calls(scope.store, axes, scope.axes)
    with scope.store.read() as connection:
        tonight, history, timeline = _follow_nights(connection, scope, axes)
        measurer = Measurer(connection, timeline, scope.night.zone, axes, {tonight.window: tonight})
        watch = _describe(scope, measurer, tonight, worth_labelling, shows_text)
    history.save(scope.store)
    return watch


def _follow_nights(
    connection: Connection, scope: Scope, axes: Sequence[str]
) -> tuple[Period, SumsHistory, Timeline]:
    """Load the watched night, and take every metric through the nights up to it."""
    night = scope.night
    tonight = Period(night.window(), load_traffic(connection, night.window(), axes))
    history = load_sums(connection, night, axes, tonight.traffic)
    words = partial(load_words, connection)
    timeline = Timeline(history.nights, scope.baseline, load_acceptances(connection), words)
    for _ in timeline.run(night.day if times.now() < night.start(1) else None):
        pass
    if history.nights:
        timeline.accept_before(night.day, len(history.nights) - 1)
    return tonight, history, timeline


def _describe(
    scope: Scope,
    measurer: Measurer,
    tonight: Period,
    worth_labelling: Sequence[str],
    shows_text: bool,
) -> Watch:
    night, timeline = scope.night, measurer.timeline
    briefs = briefs_of(timeline.problems, timeline, night.day)
    has_baseline = len(timeline.nights) > 1
    if not (items := len(tonight.traffic.items)):
        return Watch(night, 0, [], [], has_baseline, briefs)
    unlabelled = [
        one.axis.name
        for one in tonight.traffic.axes
        if one.classifiers and not one.label.any() and one.axis.name in worth_labelling
    ]
    offers = list(_offers_to_label(measurer, scope, tonight))
    describer = Describer(scope, measurer, [offer["axis"] for offer in offers], shows_text)
    readings = list(readings_of(timeline, tonight))
    return Watch(
        night,
        items,
        incidents=list(map(describer.incident, timeline.problems, briefs)),
        to_label=[offer for offer in offers if offer["axis"] in unlabelled],
        _has_baseline=has_baseline,
        _open=briefs,
        _ended=briefs_of(timeline.ended, timeline, night.day - timedelta(days=1)),
        _readings=readings,
        _headlines=headlines_of(timeline, readings),
        _unlabelled=unlabelled,
        _remarks=[
            *_notes(scope, timeline, tonight, readings, unlabelled),
            *_accepted_notes(load_acceptances(measurer.connection), night.day, briefs),
        ],
    )


def _offers_to_label(measurer: Measurer, scope: Scope, tonight: Period) -> Iterator[dict[str, Any]]:
    """For each axis, the requests that the labelling queue would offer first."""
    for evidence in tonight.traffic.axes:
        axis = evidence.axis
        sample, _ = rounds.random_sample(
            measurer.connection, axis, evidence, tonight.window, LABELS_OFFERED
        )
        waiting = np.array(list(rounds.waiting_ranks(sample)), dtype=np.int64)
        if ids := measurer.public_ids(waiting):
            yield {"axis": axis.name, "ids": ids, "command": scope.label(axis.name)}


def _notes(
    scope: Scope,
    timeline: Timeline,
    tonight: Period,
    readings: list[Reading],
    unlabelled: list[str],
) -> Iterator[str]:
    if times.now() < scope.night.start(1):
        yield "That day has not ended yet."
    for evidence in tonight.traffic.axes:
        if note := chosen_note(int((evidence.any_label != evidence.label).sum())):
            yield note
        if evidence.axis.name in unlabelled:
            yield _without_labels(evidence, timeline, readings)
        for name, judged in evidence.classifiers.items():
            retried = judged.column("ever_failed") & (judged.column("outcome") != FAILED)
            if count := int(retried.sum()):
                calls = say.count(count, "call")
                yield f"The failure rate of {say.name(name)} counts {calls} that a later run made good."
    for change in timeline.changes:
        if change.start == len(timeline.nights) - 1:
            name = change.key.classifier
            whose = "The config" if name == MERGED else say.name(name)
            yield f"{whose} is a new version, so a change in it may be intended."
    for name in dict.fromkeys(timeline.removed):
        yield f"{say.name(name)} fell silent when the config changed, so it counts as removed."
    if timeline.problems and not scope.store.public_location:
        yield f"The store's URL is a secret, so the lines to paste need it in {STORE_VARIABLE}."


def _without_labels(evidence: Evidence, timeline: Timeline, readings: list[Reading]) -> str:
    axis = evidence.axis.name
    compared = {one.key.kind for one in readings if one.key.axis == axis and one.n_baseline}
    text = f"That night has no labels on {say.name(axis)}, so its accuracy is unknown."
    labelled = [
        np.flatnonzero(track.measured).max(initial=-1)
        for key, track in timeline.tracks.items()
        if key.kind is kinds.ACCURACY and key.axis == axis
    ]
    if (last := max(labelled, default=-1)) >= 0:
        text += f" The latest labels are on requests of {timeline.nights[last].day}."
    if seen := [words for kind, words in _SEEN_WITHOUT_LABELS.items() if kind in compared]:
        text += f" These were checked without labels: {say.listing(seen)}."
        text += " Mistakes that move none of them go unseen."
    return text


def _accepted_notes(acceptances: list[Acceptance], day: date, briefs: list[Brief]) -> Iterator[str]:
    names = {brief.id for brief in briefs}
    for one in acceptances:
        if one.day == day and one.incident in names:
            yield f"{say.name(one.incident)} was accepted, and raises no alarm after {day}."


def accept(scope: Scope, incident: str) -> Summary:
    axes, night = axes_to_watch(scope.store, scope.axes), scope.night
    with scope.store.read() as connection:
        *_, timeline = _follow_nights(connection, scope, axes)
    problems = dict(zip(ids_of(timeline.problems), timeline.problems, strict=True))
    if incident not in problems:
        hint = suggest(incident, problems, "open incidents") if problems else "No incident is open."
        raise DataError(f'No incident "{incident}" is open on {night.day} ({night.zone}). {hint}')
    keys = [finding.key for finding in problems[incident].findings]
    with scope.store.write() as connection:
        earlier = load_acceptances(connection)
        kept = [one for one in earlier if (one.incident, one.day) != (incident, night.day)]
        save_acceptances(connection, [*kept, Acceptance(incident, night.day, keys)])
    first = night.day + timedelta(days=1)
    sentence = f"Accepted {say.name(incident)}. From {first} on, its level is the baseline."
    facts = {"incident": incident, "night": str(night.day), "accepted": True}
    metrics = [f"{key.subject}: {key.what}" for key in keys]
    note = f"The check of {night.day} and of earlier nights stays as it was."
    return Summary("Accept", sentence, facts | {"metrics": metrics}, [note])


def take_back(store: Store, incident: str) -> Summary:
    with store.write() as connection:
        acceptances = load_acceptances(connection)
        if not (same := [one for one in acceptances if one.incident == incident]):
            known = {one.incident for one in acceptances}
            hint = (
                suggest(incident, known, "accepted incidents")
                if known
                else "No incident has been accepted."
            )
            raise DataError(f'No incident "{incident}" was accepted. {hint}')
        save_acceptances(connection, [one for one in acceptances if one is not same[-1]])
    sentence = f"Took back the acceptance of {say.name(incident)} on {same[-1].day}."
    return Summary(
        "Accept", sentence, {"incident": incident, "night": str(same[-1].day), "accepted": False}
    )
