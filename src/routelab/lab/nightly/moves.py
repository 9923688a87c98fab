"""The labels and topics that changed in an incident, beyond what chance would do."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from routelab.core.errors import ModelError
from routelab.evaluation.design import Ints
from routelab.lab.nightly import kinds
from routelab.lab.nightly.causes import Problem
from routelab.lab.nightly.measuring import Measured, Measurer
from routelab.lab.nightly.tracks import RECENT_NIGHTS
from routelab.lab.nightly.traffic import routing_answers
from routelab.lab.results.result import jsonable
from routelab.store import queries
from routelab.store.database import store_of
from routelab.store.topics import load_topics

Move = dict[str, Any]

_MOVES_SHOWN = 5
_SMALLEST_MOVE, _MOVED_Z = 0.05, 2.5
_MEASURES = {kinds.RECALL: "accuracy on this label", kinds.LABEL_MIX: "share of answers"}


def what_moved(
    measurer: Measurer, problem: Problem, lead: Measured, shows_text: bool
) -> list[Move]:
    """List the labels and then the topics, each with the largest change first."""
    baseline = lead.finding.baseline
    if not len(baseline):
        baseline = np.arange(problem.start)[-RECENT_NIGHTS:]
    labels = sorted(
        _labels(measurer, problem.classifier or lead.metric.key.classifier, lead, baseline),
        key=lambda move: -abs(move["now"] - move["before"]),
    )
    return labels[:_MOVES_SHOWN] + _topics(measurer, lead, baseline, shows_text)[:_MOVES_SHOWN]


def _labels(measurer: Measurer, classifier: str, lead: Measured, baseline: Ints) -> Iterator[Move]:
    recent, axis = np.array(lead.nights), lead.evidence.axis.name
    routing = routing_answers(lead.evidence)
    whose = classifier or (routing.name if routing else "")
    for key, track in measurer.timeline.tracks.items():
        if key.kind in _MEASURES and (key.axis, key.classifier) == (axis, whose):
            before, now = track.pooled(baseline), track.pooled(recent)
            z = max(track.z(recent, baseline), track.z(baseline, recent))
            if z >= _MOVED_Z and abs(now.mean - before.mean) >= _SMALLEST_MOVE:
                values = {"before": key.kind.orient(before.mean), "now": key.kind.orient(now.mean)}
                yield {
                    "name": key.detail,
                    "what": _MEASURES[key.kind],
                    **values,
                    "n": int(now.rows),
                }


def _topics(measurer: Measurer, lead: Measured, baseline: Ints, shows_text: bool) -> list[Move]:
    connection = measurer.connection
    if not len(baseline) or load_topics(connection) is None:
        return []
    from routelab.lab.discover.placing import moved_topics

    windows = (measurer.window(night, night) for night in baseline[-RECENT_NIGHTS:].tolist())
    before = [id_ for window in windows for id_ in queries.item_numbers(connection, window).index]
    with suppress(ModelError):  # An encoder that is missing must not hold an alarm back.
        moved = moved_topics(
            store_of(connection), before, lead.evidence.item_ids, shows_text=shows_text
        )
        shown = moved[["name", "before", "after", "n_after"]].set_axis(
            ["name", "before", "now", "n"], axis=1
        )
        return [{**move, "what": "share of sessions"} for move in jsonable(shown)]
    return []
