"""Where the real router sends each labelled item: for its label, and for a classifier's verdict."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection

from routelab.catalog.prices import cost_of
from routelab.classifiers.askers import Asker
from routelab.config.loader import Config
from routelab.core.errors import ConfigError
from routelab.core.sync import finish
from routelab.core.verdict import Outcome, Verdict
from routelab.evaluation.design import Flags, Floats, Ints
from routelab.lab.evidence.evidence import ClassifierVerdicts, Evidence
from routelab.lab.replay.replayer import route_name, usage_of
from routelab.lab.replay.stored_answers import (
    StoredAnswers,
    reusable,
    without_memory,
)
from routelab.lab.tuning.routes.bounds import Bound, bounds_on
from routelab.routing.decision import Decision
from routelab.routing.router import Router
from routelab.store.traffic import stored_requests

AS_CONFIGURED = "(as configured)"
SAME, DEARER, LEVEL, UNDER = "same model", "dearer", "same price", "under-routed"
_TIERS = {"light": 1, "mid": 2, "premium": 3}


class PricedRoute(NamedTuple):
    route: str
    cost: float | None
    tier: int
    refused: bool


def compare(given: PricedRoute, due: PricedRoute) -> tuple[str, float]:
    """What kind of mistake it is to take `given` in place of `due`, and what it overspends."""
    if given.route == due.route or (given.refused and due.refused):
        return SAME, 0.0
    rise = given.tier - due.tier if given.tier and due.tier else 0
    if given.refused or due.refused or rise < 0:
        return UNDER, 0.0
    if given.cost is None or due.cost is None:
        return (DEARER if rise else UNDER), 0.0
    extra = given.cost - due.cost
    if extra > 0:
        return DEARER, extra
    return (UNDER if extra < 0 and not rise else LEVEL), 0.0


class Errors(NamedTuple):
    """An entry for each item."""

    route: NDArray[np.str_]
    kind: NDArray[np.str_]
    overspend: Floats

    def where(self, chosen: Flags, other: "Errors") -> "Errors":
        return Errors(*(np.where(chosen, *pair) for pair in zip(self, other, strict=True)))


class Sweep(NamedTuple):
    """A bound acts only through whether a score passes it, so two routings give them all."""

    bound: Bound
    score: Floats
    above: Errors
    below: Errors

    def at(self, value: float) -> Errors:
        on_it = (self.score == value) & (self.bound.sign in ("gte", "lt"))
        return self.above.where((self.score > value) | on_it, self.below)


@dataclass(frozen=True, eq=False)
class Contender:
    """Each array has an entry for every item that was routed, of which it judged those `seen`."""

    name: str
    judged: ClassifierVerdicts | None
    seen: Flags
    answer: Ints
    cost: Floats
    """Of its verdicts, or NaN."""
    errors: Errors
    sweeps: list[Sweep]


class RoutePricer:
    """On other axes an item has its label if there is one, so only this axis's errors show."""

    def __init__(
        self, connection: Connection, evidence: Evidence, config: Config, at: Ints
    ) -> None:
        self._connection, self._evidence, self._axis = connection, evidence, evidence.axis.name
        self.at, self._config = at, without_memory(config)
        self._own = self._router(self._config, alone=False)
        self.stack = self._own.stack
        if not any(self._axis in it.axes for it in self.stack.classifiers.values()):
            raise ConfigError(
                f"{config.path} has no classifier on {self._axis}, so no verdict on it can change "
                "a route. Add one, or name another axis with --axis."
            )
        bounds = [
            it
            for it in bounds_on(self._config, self._axis)
            if it.leaf.axis or self.stack.named(it.leaf.classifier or "").axes[0] == self._axis
        ]
        self._routers = {
            alone: [
                self._router(self._config, alone) if alone else self._own,
                *(
                    self._router(it.moved(self._config, end), alone)
                    for it in bounds
                    for end in (-np.inf, np.inf)
                ),
            ]
            for alone in (False, True)
        }
        self._bounds, self._asker = bounds, StoredAnswers(connection)
        wanted = reusable(connection, [self.stack], trust_names=True)
        self._passages = list(
            stored_requests(connection, evidence.item_ids[at].tolist(), wanted, latest=True)
        )
        self.unpriced: set[str] = set()
        self.due: list[PricedRoute] = []
        self.incomplete = self.named_model = 0
        self.guessed = sum(it.recorded.input_tokens is None for it in self._passages)
        for stored_request in self._passages:
            self._asker.turn_to(stored_request)
            decision = self._decide(
                self._own, self._asker.knowing(stored_request.labels, self._asker.lenient)
            )
            self.due.append(self._trip(decision))
            self.incomplete += bool(self._asker.lacking)
            self.named_model += decision.decided_by in ("literal", "alias", "passthrough")

    def _router(self, config: Config, alone: bool) -> Router:
        router = Router(config)
        router.destinations.pick = lambda members: self._asker.stored_request.id % len(members)
        # A threshold belongs to the classifier that gave the verdict, not to one that repeats it.
        for it in router.stack.classifiers.values() if alone else ():
            it.thresholds = {key: at for key, at in it.thresholds.items() if key != self._axis}
        return router

    def _decide(self, router: Router, asker: Asker) -> Decision:
        stored_request = self._asker.stored_request
        return finish(router.decide(stored_request.request, asker, stored_request.at))

    def _trip(self, decision: Decision) -> PricedRoute:
        name = route_name(decision.status, decision.provider, decision.model) or "refused"
        if not decision.targets:
            return PricedRoute(name, 0.0, 0, True)
        row = decision.targets[0].catalog_row
        if (cost := cost_of(usage_of(self._asker.stored_request), row)) is None:
            self.unpriced.add(name)
        return PricedRoute(name, cost, _TIERS.get((row and row.tier) or "", 0), False)

    def alone(self, judged: ClassifierVerdicts) -> Contender:
        """As the only classifier on the axis, under the threshold that the config gives it."""
        seen = np.isin(self.at, judged.at)
        ids = self._evidence.item_ids[self.at[seen]].tolist()
        wanted = dict.fromkeys(np.unique(judged.column("classifier_id")).tolist(), judged.name)
        own = self.stack.classifiers.get(judged.name.partition("@")[0])
        said = {}
        for stored_request in stored_requests(self._connection, ids, wanted, latest=True):
            verdict = stored_request.verdicts[judged.name][self._axis]
            said[stored_request.id] = own.under_threshold(verdict) if own else verdict
        decisions = []
        for stored_request in self._passages:
            self._asker.turn_to(stored_request)
            given = said.get(stored_request.id)
            asker = self._asker.knowing(stored_request.labels, self._asker.lenient, given)
            decisions.append(self._all(True, asker) if given else None)
        answer = np.zeros(len(self.at), dtype=np.int64)
        answer[seen] = [self._code(it) for it in said.values()]
        cost = np.full(len(self.at), np.nan)
        cost[seen] = [it.cost_usd for it in said.values()]
        return self._contender(judged.name, judged, answer, cost, decisions)

    def as_configured(self) -> Contender:
        """The config's own classifiers, merged. It cannot speak for texts that they learnt from."""
        answer, cost = np.zeros(len(self.at), dtype=np.int64), np.zeros(len(self.at))
        routed: list[list[tuple[PricedRoute, float | None]] | None] = []
        for row, stored_request in enumerate(self._passages):
            self._asker.turn_to(stored_request)
            others = {key: it for key, it in stored_request.labels.items() if key != self._axis}
            asker = self._asker.knowing(others, self._asker.lenient)
            signals = self._decide(self._own, asker).classified
            heard = [it for it in signals.verdicts if it.axis == self._axis]
            lacking = any(self._axis in it.axes for it in self._asker.lacking)
            if lacking or any(it.in_sample for it in heard):
                routed.append(None)
                continue
            routed.append(self._all(False, asker))
            # A judge on demand fills no axis, so the merge does not hold its answer.
            standing = [it for each in signals.standing.values() for it in each]
            answers = [*self.stack.merged_verdicts(signals), *standing]
            answer[row] = next((self._code(it) for it in answers if it.axis == self._axis), 0)
            cost[row] = np.array([it.cost_usd for it in heard], dtype=float).sum()
        return self._contender(AS_CONFIGURED, None, answer, cost, routed)

    def _code(self, verdict: Verdict) -> int:
        if verdict.outcome not in (Outcome.ANSWERED, Outcome.ESCAPED):
            return 0
        vocabulary = self._evidence.vocabulary
        return vocabulary.find(verdict.value or "") or 0

    def _all(self, alone: bool, asker: Asker) -> list[tuple[PricedRoute, float | None]]:
        """By the config as it is, then with each bound below and above every score."""
        bounds = [None, *(it for it in self._bounds for _ in range(2))]
        decisions = (self._decide(router, asker) for router in self._routers[alone])
        return [
            (self._trip(it), bound.score_in(it.classified) if bound else None)
            for it, bound in zip(decisions, bounds, strict=True)
        ]

    def _contender(
        self,
        name: str,
        judged: ClassifierVerdicts | None,
        answer: Ints,
        cost: Floats,
        routed: Sequence[list[tuple[PricedRoute, float | None]] | None],
    ) -> Contender:
        def errors(index: int) -> Errors:
            trips = [it[index][0] if it else due for it, due in zip(routed, self.due, strict=True)]
            kinds, extras = zip(*map(compare, trips, self.due), strict=True)
            return Errors(np.array([it.route for it in trips]), np.array(kinds), np.array(extras))

        sweeps = []
        for number, bound in enumerate(self._bounds):
            above = 1 + 2 * number
            score = np.array([it[above][1] if it else None for it in routed], dtype=float)
            sweeps.append(Sweep(bound, score, errors(above), errors(above + 1)))
        seen = np.array([it is not None for it in routed])
        return Contender(name, judged, seen, answer, cost, errors(0), sweeps)
