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
from routelab.evaluation.design import Ints
from routelab.evaluation.queue import sampling_weights
from routelab.lab.evidence.evidence import Evidence
from routelab.lab.evidence.nights import Night
from routelab.lab.evidence.notes import chosen_note
from routelab.lab.labelling import rounds
from routelab.lab.nightly import kinds
from routelab.lab.nightly.accepting import load_acceptances, save_acceptances
from routelab.lab.nightly.advice import LABELS_OFFERED, Scope
from routelab.lab.nightly.alarms import Describer, ids_of
from routelab.lab.nightly.job import MAX_BASELINE_NIGHTS, Baseline, load_job
from routelab.lab.nightly.measuring import Measurer, Period
from routelab.lab.nightly.readings import Reading, headlines_of, readings_of
from routelab.lab.nightly.sums import SumsHistory, load_sums
from routelab.lab.nightly.timeline import Acceptance, Timeline
from routelab.lab.nightly.traffic import latest_night, load_traffic, load_words
from routelab.lab.nightly.watch import Watch
from routelab.lab.reports.report import axes_to_report, axes_to_watch
from routelab.lab.results.summaries import Summary
from routelab.store import queries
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
    axes, night = axes_to_watch(scope.store, scope.axes), scope.night
    worth_labelling = axes_to_report(scope.store, scope.axes)
    with scope.store.read() as connection:
        tonight = Period(night.window(), load_traffic(connection, night.window(), axes))
        unlabelled = [
            one.axis.name
            for one in tonight.traffic.axes
            if one.classifiers and not one.label.any() and one.axis.name in worth_labelling
        ]
        history, timeline = _timeline(connection, scope, axes, tonight)
        items = len(tonight.traffic.items)
        measurer = Measurer(connection, timeline, night.zone, axes, {tonight.window: tonight})
        to_label = list(_to_label(measurer, scope, tonight)) if items else []
        describer = Describer(scope, measurer, [offer["axis"] for offer in to_label], shows_text)
        named = list(zip(timeline.problems, ids_of(timeline.problems), strict=True))
        briefs = [describer.brief(*pair) | {"state": "open"} for pair in named]
        incidents, readings, headlines, notes = [], [], [], list[str]()
        if items:
            incidents = [describer.incident(*pair) for pair in named]
            readings = list(readings_of(timeline, tonight))
            headlines = headlines_of(timeline, readings)
            for pair in zip(timeline.ended, ids_of(timeline.ended), strict=True):
                brief = describer.brief(*pair)
                briefs.append(brief | {"age": brief["age"] - 1, "state": "ended"})
            notes += _notes(scope, timeline, tonight, readings, unlabelled)
            notes += _accepted_notes(load_acceptances(connection), night.day, briefs)
    history.save(scope.store)
    to_label = [offer for offer in to_label if offer["axis"] in unlabelled]
    has_baseline = len(timeline.nights) > 1
    return Watch(
        night,
        items,
        incidents,
        briefs,
        readings,
        headlines,
        to_label,
        unlabelled,
        has_baseline,
        notes,
    )


def _timeline(
    connection: Connection, scope: Scope, axes: Sequence[str], tonight: Period
) -> tuple[SumsHistory, Timeline]:
    night = scope.night
    history = load_sums(connection, night, axes, tonight.traffic)
    words = partial(load_words, connection)
    timeline = Timeline(history.nights, scope.baseline, load_acceptances(connection), words)
    for _ in timeline.run(night.day if times.now() < night.start(1) else None):
        pass
    if history.nights:
        timeline.accept_before(night.day, len(history.nights) - 1)
    return history, timeline


def _to_label(measurer: Measurer, scope: Scope, tonight: Period) -> Iterator[dict[str, Any]]:
    for evidence in tonight.traffic.axes:
        if ids := measurer.public_ids(_next_in_queue(measurer.connection, evidence, tonight)):
            yield {
                "axis": evidence.axis.name,
                "ids": ids,
                "command": scope.label(evidence.axis.name),
            }


def _next_in_queue(connection: Connection, evidence: Evidence, tonight: Period) -> Ints:
    """The items that the labelling queue would offer first. Nothing is drawn or stored."""
    axis = evidence.axis
    labels = queries.current_labels(connection, axis, tonight.window)
    with_text = evidence.item_ids[evidence.items["text_id"] != 0]
    states = rounds.pool_states(connection, axis.id, with_text, labels)
    pool = evidence.items.index.get_indexer(states.index)
    weights = sampling_weights(evidence.disagree[pool], evidence.has_verdict[pool])
    sample, _ = rounds.draw_sample(axis.id, states, weights, LABELS_OFFERED)
    return np.array(list(rounds.waiting_ranks(sample)), dtype=np.int64)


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


def _accepted_notes(
    acceptances: list[Acceptance], day: date, briefs: list[dict[str, Any]]
) -> Iterator[str]:
    names = {brief["id"] for brief in briefs if brief["state"] == "open"}
    for one in acceptances:
        if one.day == day and one.incident in names:
            yield f"{say.name(one.incident)} was accepted, and raises no alarm after {day}."


def accept(scope: Scope, incident: str) -> Summary:
    axes, night = axes_to_watch(scope.store, scope.axes), scope.night
    with scope.store.read() as connection:
        tonight = Period(night.window(), load_traffic(connection, night.window(), axes))
        _, timeline = _timeline(connection, scope, axes, tonight)
    problems = dict(zip(ids_of(timeline.problems), timeline.problems, strict=True))
    if incident not in problems:
        hint = suggest(incident, problems, "open incidents") if problems else "None is."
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
            hint = suggest(incident, known, "accepted incidents") if known else "None was."
            raise DataError(f'No incident "{incident}" was accepted. {hint}')
        save_acceptances(connection, [one for one in acceptances if one is not same[-1]])
    sentence = f"Took back the acceptance of {say.name(incident)} on {same[-1].day}."
    return Summary(
        "Accept", sentence, {"incident": incident, "night": str(same[-1].day), "accepted": False}
    )
