"""Where the real router sends each labelled request: for its label, and for a classifier's verdict."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection

from routelab.classifiers.askers import Asker
from routelab.classifiers.stack import ClassifierStack
from routelab.config.loader import Config
from routelab.core import wording as say
from routelab.core.errors import ConfigError
from routelab.core.interface import option
from routelab.core.sync import finish
from routelab.core.verdict import Outcome, Verdict
from routelab.evaluation.design import Flags, Floats, Ints
from routelab.lab.evidence.evidence import ClassifierVerdicts, Evidence
from routelab.lab.replay.prices import PricedRoute, compare, price_route
from routelab.lab.replay.stored_answers import StoredAnswers, reusable, without_memory
from routelab.lab.replay.unseen import UnseenJudge
from routelab.lab.tuning.routes.bounds import Bound, bounds_on
from routelab.routing.decision import Decision
from routelab.routing.router import Router
from routelab.store.traffic import StoredRequest, stored_requests

AS_CONFIGURED = "(as configured)"
_REQUESTS_PROBED = 50


class Errors(NamedTuple):
    """For each request, the route taken and how it compares with the label's."""

    route: NDArray[np.str_]
    kind: NDArray[np.str_]
    overspend: Floats

    def where(self, chosen: Flags, other: "Errors") -> "Errors":
        return Errors(*(np.where(chosen, *pair) for pair in zip(self, other, strict=True)))


class Sweep(NamedTuple):
    """The errors at any value of a bound, from two routings: with every score above it, and below."""

    bound: Bound
    score: Floats
    above: Errors
    below: Errors

    def at(self, value: float) -> Errors:
        tie_is_above = (self.score == value) & (self.bound.sign in ("gte", "lt"))
        return self.above.where((self.score > value) | tie_is_above, self.below)


@dataclass(frozen=True, eq=False)
class Contender:
    """A classifier's routes. Arrays cover every routed request, and it judged those `seen`."""

    name: str
    judged: ClassifierVerdicts | None
    seen: Flags
    answer: Ints
    cost: Floats
    """The cost of its verdicts, or NaN."""
    errors: Errors
    sweeps: list[Sweep]


_Routings = list[tuple[PricedRoute, float | None]]
"""A request's route and score under the config, then with each bound at minus and plus infinity."""


@dataclass(eq=False)
class RoutePricer:
    """Routes labelled requests. Other axes get their labels, so only this axis's errors show."""

    connection: Connection
    evidence: Evidence
    at: Ints
    stack: ClassifierStack
    stored: StoredAnswers
    requests: list[StoredRequest]
    bounds: list[Bound]
    routers: dict[bool, list[Router]]
    """In the order of `_Routings`. Those under True have no thresholds on the axis."""
    expected: list[PricedRoute] = field(default_factory=list)
    unpriced: set[str] = field(default_factory=set)
    incomplete: int = 0
    named_model: int = 0

    def decide(self, router: Router, asker: Asker) -> Decision:
        request = self.stored.stored_request
        return finish(router.decide(request.request, asker, request.at))

    def price(self, decision: Decision) -> PricedRoute:
        priced = price_route(self.stored.stored_request, decision)
        if priced.cost is None:
            self.unpriced.add(priced.route)
        return priced

    def alone(self, judged: ClassifierVerdicts) -> Contender:
        """Route by one classifier alone, under the correction and threshold that the config gives it."""
        seen, stored = np.isin(self.at, judged.at), self.stored
        ids = self.evidence.item_ids[self.at[seen]].tolist()
        wanted = dict.fromkeys(np.unique(judged.column("classifier_id")).tolist(), judged.name)
        own, verdicts, routed = self.stack.classifiers.get(judged.name.partition("@")[0]), {}, []
        for request in stored_requests(self.connection, ids, wanted, latest=True):
            verdict = request.verdicts[judged.name][self.evidence.axis.name]
            verdicts[request.id] = own.as_served(verdict) if own else verdict
        for request in self.requests:
            stored.turn_to(request)
            given = verdicts.get(request.id)
            asker = stored.knowing(request.labels, stored.lenient, given)
            routed.append(self._routings(True, asker) if given else None)
        answer, cost = np.zeros(len(self.at), dtype=np.int64), np.full(len(self.at), np.nan)
        answer[seen] = [self._code(verdict) for verdict in verdicts.values()]
        cost[seen] = [verdict.cost_usd for verdict in verdicts.values()]
        return self._contender(judged, answer, cost, routed)

    def as_configured(self) -> Contender:
        """Route by the config's own classifiers, skipping the texts that they were trained on."""
        answer, cost = np.zeros(len(self.at), dtype=np.int64), np.zeros(len(self.at))
        axis, stored = self.evidence.axis.name, self.stored
        routed: list[_Routings | None] = [None] * len(self.at)
        for row, request in enumerate(self.requests):
            stored.turn_to(request)
            others = {key: label for key, label in request.labels.items() if key != axis}
            asker = stored.knowing(others, stored.lenient)
            signals = self.decide(self.routers[False][0], asker).classified
            verdicts = [verdict for verdict in signals.verdicts if verdict.axis == axis]
            lacking = any(axis in classifier.axes for classifier in stored.lacking)
            if lacking or any(verdict.in_sample for verdict in verdicts):
                continue
            routed[row] = self._routings(False, asker)
            # A judge on demand fills no axis, so the merge does not hold its answer.
            answers = chain(self.stack.merged_verdicts(signals), *signals.standing.values())
            answer[row] = next((self._code(each) for each in answers if each.axis == axis), 0)
            cost[row] = np.array([verdict.cost_usd for verdict in verdicts], dtype=float).sum()
        return self._contender(None, answer, cost, routed)

    def depends_on_axis(self) -> bool:
        """Tell whether another answer on the axis could move a request, by trying each label on some."""
        axis, stored, router = self.evidence.axis.name, self.stored, self.routers[False][0]
        labels = {request.labels[axis] for request in self.requests if axis in request.labels}
        if len(labels) < 2:  # There is no other label to try.
            return bool(router.policies)
        step = max(len(self.requests) // _REQUESTS_PROBED, 1)
        for request, expected in zip(self.requests[::step], self.expected[::step], strict=True):
            stored.turn_to(request)
            for label in labels:
                asker = stored.knowing({**request.labels, axis: label}, stored.lenient)
                if self.price(self.decide(router, asker)).route != expected.route:
                    return True
        return bool(self.bounds)

    def _code(self, verdict: Verdict) -> int:
        if verdict.outcome not in (Outcome.ANSWERED, Outcome.ESCAPED):
            return 0
        return self.evidence.vocabulary.find(verdict.value or "") or 0

    def _routings(self, alone: bool, asker: Asker) -> _Routings:
        bounds = [None, *(bound for bound in self.bounds for _ in range(2))]
        decisions = (self.decide(router, asker) for router in self.routers[alone])
        return [
            (self.price(decision), bound.score_in(decision.classified) if bound else None)
            for decision, bound in zip(decisions, bounds, strict=True)
        ]

    def _contender(
        self,
        judged: ClassifierVerdicts | None,
        answer: Ints,
        cost: Floats,
        routed: Sequence[_Routings | None],
    ) -> Contender:
        def errors(index: int) -> Errors:
            pairs = zip(routed, self.expected, strict=True)
            taken = [routings[index][0] if routings else expected for routings, expected in pairs]
            kinds, extras = zip(*map(compare, taken, self.expected), strict=True)
            return Errors(
                np.array([each.route for each in taken]), np.array(kinds), np.array(extras)
            )

        sweeps = []
        for number, bound in enumerate(self.bounds):
            above = 1 + 2 * number
            score = np.array([each[above][1] if each else None for each in routed], dtype=float)
            sweeps.append(Sweep(bound, score, errors(above), errors(above + 1)))
        seen = np.array([routings is not None for routings in routed])
        name = judged.name if judged else AS_CONFIGURED
        return Contender(name, judged, seen, answer, cost, errors(0), sweeps)


def route_labels(
    connection: Connection, evidence: Evidence, config: Config, at: Ints
) -> RoutePricer:
    """Route the requests `at` by their labels, ready to compare any classifier's routes with those."""
    axis, config = evidence.axis.name, without_memory(config)
    stored = StoredAnswers(connection, UnseenJudge(config))

    def build(config: Config, alone: bool = False) -> Router:
        router = Router(config)
        router.destinations.pick = lambda members: stored.stored_request.id % len(members)
        # A threshold belongs to the classifier that gave the verdict, not to one that repeats it.
        for classifier in router.stack.classifiers.values() if alone else ():
            classifier.thresholds = {
                key: kept for key, kept in classifier.thresholds.items() if key != axis
            }
        return router

    stack = (own := build(config)).stack
    if not any(axis in classifier.axes for classifier in stack.classifiers.values()):
        raise ConfigError(
            f"{config.path} has no classifier on {say.name(axis)}, so no verdict on it can change "
            f"a route. Add one, or name another axis with {option('axis')}."
        )
    bounds = [
        bound
        for bound in bounds_on(config, axis)
        if bound.leaf.axis or stack.named(bound.leaf.classifier or "").axes[0] == axis
    ]
    moved = [bound.moved(config, end) for bound in bounds for end in (-np.inf, np.inf)]
    routers = {
        False: [own, *map(build, moved)],
        True: [build(each, True) for each in [config, *moved]],
    }
    wanted = reusable(connection, [stack], trust_names=True)
    requests = list(
        stored_requests(connection, evidence.item_ids[at].tolist(), wanted, latest=True)
    )
    pricer = RoutePricer(connection, evidence, at, stack, stored, requests, bounds, routers)
    for request in requests:
        stored.turn_to(request)
        decision = pricer.decide(own, stored.knowing(request.labels, stored.lenient))
        pricer.expected.append(pricer.price(decision))
        pricer.incomplete += bool(stored.lacking)
        pricer.named_model += decision.decided_by in ("literal", "alias", "passthrough")
    return pricer
