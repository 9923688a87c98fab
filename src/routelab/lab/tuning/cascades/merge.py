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
from routelab.lab.evidence.token_prices import TokenPrices
from routelab.lab.replay.stored_answers import StoredAnswers, reusable
from routelab.lab.replay.unseen import UnseenJudge
from routelab.store.traffic import stored_requests


class Run(NamedTuple):
    """What one plan does with each request."""

    right: Flags
    escalated: Flags
    prices: dict[str, Floats]


def is_plain_chain(stack: ClassifierStack, axis: str) -> bool:
    """A fallback, a second axis or a decisive match changes who gets asked."""
    return not any(
        classifier.decisive
        or (axis in classifier.axes and (classifier.fallback or len(classifier.all_axes) > 1))
        for classifier in stack.classifiers.values()
    )


def run_merge(
    connection: Connection,
    evidence: Evidence,
    stack: ClassifierStack,
    at: Ints,
    first: str,
    means: dict[str, Floats],
) -> Run:
    """Run the merge on stored verdicts. One that is missing counts as no answer.

    A classifier of `evidence` is charged its price in `means`, and any other what its verdict took.
    """
    axis, prices = evidence.axis.name, {measure: np.zeros(len(at)) for measure in means}
    positions = {name.partition("@")[0]: index for index, name in enumerate(evidence.classifiers)}
    answers, escalated = np.zeros(len(at), dtype=np.int64), np.zeros(len(at), dtype=bool)
    stored = StoredAnswers(connection, UnseenJudge(stack.config))
    wanted = reusable(connection, [stack], trust_names=True)
    token_prices = TokenPrices(stack.config)
    ids = evidence.item_ids[at].tolist()
    for row, stored_request in enumerate(stored_requests(connection, ids, wanted, latest=True)):
        stored.turn_to(stored_request)
        signals = finish(stack.merge(stored_request.request, stored.lenient))
        if answer := _answer(signals, stack, axis):
            answers[row] = evidence.vocabulary.find(answer.value or "") or 0
        for name in (name for name in signals.standing if axis in stack.classifiers[name].axes):
            escalated[row] |= name != first
            if name in positions:
                for measure, mean in means.items():
                    prices[measure][row] += mean[positions[name]]
                continue
            prices["calls"][row] += not traits_of(stack.classifiers[name].type).is_free
            if verdict := signals.said_by(name, axis):
                prices["cost"][row] += 1000 * (token_prices.cost(name, verdict) or 0)
                prices["latency"][row] += verdict.latency_ms or 0
    return Run(evidence.vocabulary.is_right(answers, evidence.label[at]), escalated, prices)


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
