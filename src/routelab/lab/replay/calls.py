"""What a config's classifiers take for one request: paid calls, cash and time."""

import math
from collections import Counter, OrderedDict
from collections.abc import Container, Iterable, Mapping
from typing import NamedTuple

from sqlalchemy import Connection

from routelab.classifiers.remote import Remote
from routelab.classifiers.stack import ClassifierStack
from routelab.classifiers.types import traits_of
from routelab.config.classifiers import LocalEntry
from routelab.core.request import Request
from routelab.core.signals import Signals
from routelab.core.verdict import GAVE_ANSWER, Outcome, Verdict
from routelab.lab.evidence.token_prices import TokenPrices
from routelab.store.traffic import StoredRequest, typical_call


class Taken(NamedTuple):
    """NaN is unknown."""

    calls: float = 0.0
    cost: float = 0.0
    latency_ms: float = 0.0


class CallMeter:
    """Give it requests in their order, since the router does not pay twice for a recent text."""

    def __init__(self, connection: Connection, stack: ClassifierStack) -> None:
        self._named = stack.classifiers
        self._connection, self._typical = connection, dict[str, tuple[float | None, float | None]]()
        self._token_prices = TokenPrices(stack.config)
        self._recent: OrderedDict[tuple[str, int], None] = OrderedDict()
        settings = stack.config.settings
        self._most_recent = settings.routing.classifier_cache
        self._shadows = {entry.name: entry.shadow for entry in settings.classifiers if entry.shadow}
        self._audits = {
            entry.name: entry.config.audit
            for entry in settings.classifiers
            if isinstance(entry, LocalEntry) and entry.config.audit
        }
        self.estimated: Counter[str] = Counter()
        """By classifier, the calls that had no cost on record and were priced by their length."""

    def replayed(self, stored: StoredRequest, request: Request, signals: Signals) -> Taken:
        if not signals.verdicts:
            return Taken()
        recorded = {verdict.classifier for verdict in stored.live if not verdict.sampled}
        taken = [
            self.one(stored, request, verdict, name in recorded)
            for name, verdict in {given.classifier: given for given in signals.verdicts}.items()
        ]
        shares = dict(self._shadows)
        for name, audit in self._audits.items():
            if any(said.outcome in GAVE_ANSWER for said in signals.standing.get(name, ())):
                shares[audit.teacher] = max(shares.get(audit.teacher, 0.0), audit.share)
        return _sum([*taken, *self._in_background(stored, request, shares, signals.standing)])

    def recorded(self, stored: StoredRequest) -> Taken:
        """The config's own shadows count as in `replayed`, so that their random draw does not show."""
        taken, asked = [], set()
        for verdict in stored.calls:
            if not verdict.sampled:
                taken.append(self.one(stored, stored.request, verdict, on_record=True))
                asked.add(verdict.classifier)
            elif verdict.classifier not in self._shadows:
                call = self.one(stored, stored.request, verdict, on_record=True)
                taken.append(call._replace(latency_ms=0.0))
        shadows = self._shadows if asked else {}
        return _sum([*taken, *self._in_background(stored, stored.request, shadows, asked)])

    def one(
        self, stored: StoredRequest, request: Request, verdict: Verdict, on_record: bool
    ) -> Taken:
        """What it takes to get a verdict. A call that is `on_record` was made, whatever came before."""
        name, latency = verdict.classifier, verdict.latency_ms
        cost = self._token_prices.cost(name, verdict)
        if verdict.reason_code or traits_of(verdict.type).is_free:
            return Taken(latency_ms=latency or 0.0)
        was_cached, failed = cost == latency == 0, verdict.outcome is Outcome.FAILED
        is_repeat = not failed and self._is_repeat(stored, request, name)
        if was_cached if on_record else is_repeat:
            return Taken()
        if was_cached or cost is None:
            cost = 0.0 if failed else self._usual_cost(request, name)
        if was_cached or latency is None:
            latency = self._usual(name)[1]
        return Taken(1.0, cost, math.nan if latency is None else latency)

    def _in_background(
        self,
        stored: StoredRequest,
        request: Request,
        shares: Mapping[str, float],
        asked: Container[str],
    ) -> Iterable[Taken]:
        """Shadows and audits are paid for at their share, and keep no one waiting."""
        for name, share in shares.items():
            is_paid = name not in asked and not traits_of(self._named[name].type).is_free
            if is_paid and not (share == 1 and self._is_repeat(stored, request, name)):
                yield Taken(share, share * self._usual_cost(request, name))

    def _is_repeat(self, stored: StoredRequest, request: Request, name: str) -> bool:
        if not (stored.has_text and self._most_recent and name in self._named):
            return False
        if (key := (name, hash(self._named[name].read(request)))) in self._recent:
            return True
        self._recent[key] = None
        if len(self._recent) > self._most_recent:
            self._recent.popitem(last=False)
        return False

    def _usual(self, name: str) -> tuple[float | None, float | None]:
        if name not in self._typical:
            self._typical[name] = typical_call(self._connection, name)
        return self._typical[name]

    def _usual_cost(self, request: Request, name: str) -> float:
        classifier = self._named.get(name)
        if (cost := self._usual(name)[0]) is None and isinstance(classifier, Remote):
            cost = classifier.estimate_cost(classifier.read(request))
            self.estimated[name] += bool(cost)
        return math.nan if cost is None else cost


def _sum(taken: list[Taken]) -> Taken:
    return taken[0] if len(taken) == 1 else Taken(*map(sum, zip(*taken, strict=True)))
