"""A cascade run by the real merge, for configs in which it is more than a plain chain."""

from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection

from routelab.classifiers.stack import ClassifierStack
from routelab.classifiers.types import traits_of
from routelab.core.signals import Signals
from routelab.core.sync import finish
from routelab.core.verdict import Outcome, Verdict
from routelab.evaluation.design import Flags, Floats, Ints
from routelab.lab.evidence.evidence import Evidence
from routelab.lab.replay.stored_answers import StoredAnswers, reusable
from routelab.store.traffic import stored_requests


class Merged(NamedTuple):
    """Each array has an entry for every request."""

    right: Flags
    asked: dict[str, Flags]
    """By classifier on the axis."""
    prices: dict[str, dict[str, Floats]]
    """By classifier and measure, what its verdicts took."""


def is_plain_chain(stack: ClassifierStack, axis: str) -> bool:
    """A fallback, a second axis or a decisive match changes who gets asked."""
    return not any(
        classifier.decisive
        or (axis in classifier.axes and (classifier.fallback or len(classifier.all_axes) > 1))
        for classifier in stack.classifiers.values()
    )


def run_merge(
    connection: Connection, evidence: Evidence, stack: ClassifierStack, at: Ints
) -> Merged:
    """Run the merge on stored verdicts. One that is missing counts as no answer."""
    axis, count = evidence.axis.name, len(at)
    names = [name for name, classifier in stack.classifiers.items() if axis in classifier.axes]
    asked = {name: np.zeros(count, dtype=bool) for name in names}
    prices = {
        name: {key: np.zeros(count) for key in ("cost", "latency", "calls")} for name in names
    }
    answers = np.zeros(count, dtype=np.int64)
    stored, wanted = StoredAnswers(connection), reusable(connection, [stack], trust_names=True)
    ids = evidence.item_ids[at].tolist()
    for row, stored_request in enumerate(stored_requests(connection, ids, wanted, latest=True)):
        stored.turn_to(stored_request)
        signals = finish(stack.merge(stored_request.request, stored.lenient))
        if answer := _answer(signals, stack, axis):
            answers[row] = evidence.vocabulary.find(answer.value or "") or 0
        for name in signals.standing.keys() & asked.keys():
            asked[name][row] = True
            prices[name]["calls"][row] = not traits_of(stack.classifiers[name].type).is_free
            if verdict := signals.said_by(name, axis):
                prices[name]["cost"][row] = 1000 * (verdict.cost_usd or 0)
                prices[name]["latency"][row] = verdict.latency_ms or 0
    return Merged(evidence.vocabulary.is_right(answers, evidence.label[at]), asked, prices)


def _answer(signals: Signals, stack: ClassifierStack, axis: str) -> Verdict | None:
    """A "no" fills no axis, and stands if nothing else does."""
    denials = (
        verdict
        for name, verdicts in signals.standing.items()
        for verdict in verdicts
        if verdict.axis == axis and verdict.outcome is Outcome.ANSWERED
        if (axis, verdict.value) in stack.classifiers[name].denials
    )
    return signals.winners.get(axis) or next(denials, None)
