"""The ladder: budget, literal model, pin, alias, cache, rules, automatic policy, default."""

import time
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from typing import TYPE_CHECKING, Any, Self

from routelab.classifiers.askers import Asker, blocking_asker, calling_asker, never_call
from routelab.classifiers.stack import ClassifierStack
from routelab.config.conditions import OLD_SPELLINGS
from routelab.config.loader import Config, load_config
from routelab.config.routers import PolicyRouter, SimpleRouter
from routelab.config.schema import Alias
from routelab.core import lazy
from routelab.core.errors import DataError
from routelab.core.locations import ConfigSource
from routelab.core.record import MAX_NAME_CHARS
from routelab.core.request import Request
from routelab.core.signals import Signals
from routelab.core.sync import finish
from routelab.core.verdict import REQUEST_KIND, SET_AXES, Outcome, Verdict, label_key
from routelab.providers.client import Client
from routelab.providers.targets import Target
from routelab.providers.translate.responses.view import read_request
from routelab.providers.transport import HttpxTransport
from routelab.routing.budgets import Budgets
from routelab.routing.callers import stated
from routelab.routing.decision import Decision, RefusedError
from routelab.routing.destinations import Destinations, can_take
from routelab.routing.evaluator import Values
from routelab.routing.guardrails import Guardrails
from routelab.routing.judges import JUDGE_ROUTERS, JudgeRouter
from routelab.routing.rules import Policy
from routelab.routing.sessions import Pin, has_asked, pin_seconds, pin_slot
from routelab.routing.state import State

if TYPE_CHECKING:
    from routelab.routing.automatic import AutomaticStage
    from routelab.routing.cache import ReplyCache

Link = Policy | JudgeRouter[Any] | SimpleRouter
Body = str | Mapping[str, Any]


class Router:
    """Decides where requests go. It calls classifiers, and never the model that it picks.

    Make one with `from_config`.

    Examples
    --------
    >>> router = routelab.Router.from_config(routelab.shipped("data/examples/ladder.yaml"))
    >>> router.classify("Why does this function deadlock?").values
    {'domain': 'code', 'difficulty': 'hard'}
    """

    def __init__(
        self,
        config: Config,
        state: State | None = None,
        transport: "lazy.AsyncBaseTransport | None" = None,
    ) -> None:
        self.config, self.state = config, state or State()
        settings = self._settings = config.settings
        self._reader = settings.reader
        self.stack = ClassifierStack(config)
        self.destinations = Destinations(config)
        self.links = [self._link(index) for index in range(len(settings.routers))]
        self.guardrails = Guardrails(settings.guardrails.pre, self.state.arrivals)
        self.budgets = Budgets(config, self.state.ledger, self.destinations)
        self.meter = self.budgets.reserve_for_classifier if self.budgets else None
        self._has_guardrails, self._has_budgets = bool(self.guardrails), bool(self.budgets)
        routing = settings.routing
        self._task_axis = routing.task_axis
        self._cache, self._automatic = _reply_cache(config), _automatic(config, self.destinations)
        self._asker = blocking_asker(
            Client(HttpxTransport(transport)), routing.classifier_cache, self.meter
        )
        policies = self.policies = [link for link in self.links if isinstance(link, Policy)]
        self._failing_closed = [policy for policy in policies if policy.must_resolve]
        self._own_axes = {
            axis for classifier in self.stack.classifiers.values() for axis in classifier.axes
        }
        self._reads = {key for policy in policies for key in policy.reads} - self._own_axes
        self._reads.discard(self._task_axis)
        self._recording = copy(self.stack)
        """Classifies a request that names its model, only so that the verdicts are stored."""
        spared = {entry.name for entry in settings.classifiers if entry.only_in_ai_mode}
        self._recording.merged = [
            classifier for classifier in self.stack.merged if classifier.name not in spared
        ]

    @classmethod
    def from_config(
        cls,
        path: ConfigSource,
        *,
        transport: "lazy.AsyncBaseTransport | None" = None,
        call: bool = True,
    ) -> Self:
        """Load a router.

        Parameters
        ----------
        path : path or dict
            A config, in routelab's format or in another that it reads, or what its file would hold.
        transport : httpx.AsyncBaseTransport, optional
            Carries the classifiers' calls in place of the network.
        call : bool
            With False, nothing is paid for: a classifier that needs a call declines.
        """
        router = cls(load_config(path), transport=transport)
        if not call:
            router._asker = calling_asker(never_call)
        return router

    def route(self, request: Body, headers: Mapping[str, str] | None = None) -> Decision:
        """Decide where a request goes, and pin its conversation as if it had been served.

        Parameters
        ----------
        request : str or dict
            A prompt, or the body of a chat request in OpenAI's or Anthropic's format.
        headers : dict, optional
            Its HTTP headers, which may name a session, an application or a task type.
        """
        decision = finish(self.decide(_read(request, headers), self._asker))
        if decision.targets:
            self.served(decision, decision.targets[0])
        return decision

    def classify(self, request: Body, headers: Mapping[str, str] | None = None) -> Signals:
        """Get the merged answer of the config's classifiers, with no routing.

        Parameters
        ----------
        request, headers
            As in `route`.
        """
        guarded, _ = self.guardrails.apply(_read(request, headers), None)
        return finish(self.stack.merge(guarded, self._asker))

    def review(self, decision: Decision, reply: Mapping[str, Any]) -> Decision:
        """Under an escalation router, judge the weak model's reply. The route may become strong.

        Parameters
        ----------
        decision, reply
            What `route` returned, and the message that the weak model answered with.
        """
        if decision.escalation is not None:
            try:
                finish(decision.escalation.review(decision, dict(reply), self._asker))
            except RefusedError as refusal:
                decision.refuse(refusal)
        return decision

    def begin(self, request: Request, now: float | None = None) -> Decision:
        return Decision(request, time.time() if now is None else now, task_axis=self._task_axis)

    async def decide(self, request: Request, asker: Asker, now: float | None = None) -> Decision:
        return await self.resolve(self.begin(request, now), asker)

    async def resolve(self, decision: Decision, asker: Asker) -> Decision:
        """Fill in a decision from `begin`. If this is cancelled, it still lists the calls paid for."""
        request = decision.request
        try:
            if self._has_budgets:
                self.budgets.block_early(decision)
            decision.targets = self.destinations.with_fallbacks(
                await self._choose_route(decision, asker), request
            )
            if self._has_budgets:
                if asker.meter is not None:
                    decision.already_charged = sum(filter(None, decision.classified.costs))
                self.budgets.apply(decision)
        except RefusedError as refusal:
            decision.refuse(refusal)
        except DataError as error:
            decision.refuse(RefusedError(400, str(error), "request", "invalid_request"))
        finally:
            if self._has_budgets and asker.meter is None:
                self.charge(decision, decision.classified.costs)
        return decision

    def charge(
        self, decision: Decision, costs: Iterable[float | None], target: Target | None = None
    ) -> None:
        """Count costs that were not reserved, such as those of stored verdicts in a replay."""
        self.budgets.charge(decision, target, sum(filter(None, costs)))

    def served(
        self,
        decision: Decision,
        target: Target,
        cost: float | None = None,
        reply: bytes | None = None,
    ) -> None:
        """Note that `target` answered: pin the conversation, count the request and keep the reply.

        `cost` is for a call that was not reserved and settled.
        """
        if self._has_budgets:
            self.budgets.charge(decision, target, cost, requests=1)
        if reply is not None and self._cache and decision.cache_key and decision.cached is None:
            self._cache.put(decision.cache_key, target, reply, decision.now)
        failed = self._note_failures(decision.classified)
        if (slot := decision.pin_slot) is None or not self._worth_pinning(decision, target, failed):
            return
        affinity = self._settings.session_affinity
        winner = decision.classified.winners.get(REQUEST_KIND)
        kind = winner.value if winner else None
        if kind not in affinity.no_pin:
            route = [(target.provider_name, target.model, target.extra_body)]
            for fallback in decision.targets:
                if fallback is not target:
                    route.append((fallback.provider_name, fallback.model, fallback.extra_body))
            expires_at = decision.now + pin_seconds(slot, affinity, target.provider.cache_ttl)
            self.state.pins.put(
                slot.key, Pin(decision.request.model, tuple(route), expires_at, kind)
            )

    def _note_failures(self, signals: Signals) -> bool:
        """Keep track of which classifiers are failing, and tell whether any of these did."""
        failed = {one.classifier for one in signals.verdicts if one.outcome is Outcome.FAILED}
        if failed or self.state.failing_classifiers:
            self.state.failing_classifiers.difference_update(signals.standing)
            self.state.failing_classifiers.update(failed)
        return bool(failed)

    def _worth_pinning(self, decision: Decision, target: Target, classifier_failed: bool) -> bool:
        request = decision.request
        alias = self._settings.aliases.get(request.model)
        if request.from_arbiter or (alias and alias.affinity):
            return True  # Arbiter's and Switchyard's sessions keep whatever served first.
        if (
            target.name != decision.targets[0].name
            or decision.pin_is_resting
            or (classifier_failed and decision.decided_by not in ("literal", "passthrough"))
        ):
            self.state.pins.withheld += 1
            return False
        return decision.decided_by == "pin" or has_asked(request.as_sent or request, self._reader)

    async def _choose_route(self, decision: Decision, asker: Asker) -> Sequence[Target]:
        request, pins = decision.request, self.state.pins
        model, alias = request.model, self._settings.aliases.get(request.model)
        slot = decision.pin_slot = pin_slot(
            request,
            self._settings.session_affinity,
            alias.affinity if alias else None,
            self._reader,
        )
        if self._has_guardrails:
            decision.request, unpin = self.guardrails.apply(request, decision.now)
            if unpin and slot:
                pins.put(slot.key, None)
        pin = pins.get(slot.key, decision.now) if slot and slot.may_use else None

        if alias is None and model and not self._defers(model):
            targets = self._literal(decision)
            if pin is None:  # It changes no route, but lets all traffic be studied.
                await self._recording.merge(decision.request, asker, self._provided(decision))
            return targets

        hit, is_destination = None, alias is not None and alias.type is not None
        if self._cache and not is_destination:
            key = decision.cache_key = self._cache.key(request)
            hit = self._cache.get(key, decision.now) if key else None
        if pin and not is_destination and self._is_side_call(decision.request, alias):
            pin = None
        pinned = self._pinned(pin, decision) if pin and pin.requested == model else []
        gives_way = bool(pinned) and not request.from_arbiter and not can_take(pinned[0], request)
        if gives_way:
            decision.warnings.append(f"The pin gave way: {pinned[0].name} cannot take the request.")
        elif pin and pinned:
            decision.decided_by, decision.reason = "pin", "the conversation is pinned to it"
            if kind := (alias and alias.request_kind) or pin.kind:
                _force(decision.classified, REQUEST_KIND, kind, model or "pin")
            if hit and hit.target.name == pinned[0].name:
                decision.cached = hit.reply
                decision.reason += ", and its reply is cached"
            return pinned
        if is_destination:
            decision.decided_by, decision.reason = "alias", f'the request names the alias "{model}"'
            if not (targets := self.destinations.named(model)):
                message = f'no provider of the alias "{model}" is connected'
                raise RefusedError(400, message, "alias", "provider_not_connected")
            return self._able(decision, targets) if gives_way and len(targets) > 1 else targets
        if hit:
            decision.decided_by, decision.reason = "cache", "the same request was just answered"
            # Nothing was classified, so this may be a kind of request that must not be pinned.
            decision.cached, decision.pin_slot = hit.reply, None
            if alias and alias.request_kind:
                _force(decision.classified, REQUEST_KIND, alias.request_kind, model)
            return [hit.target]
        await self.stack.merge(decision.request, asker, self._provided(decision))
        if alias is not None:
            self._apply_force(decision.classified, alias, model)
        routed = await self._through_routers(decision, asker)
        by_default = decision.decided_by == "default" and not request.from_arbiter
        return self._able(decision, routed) if gives_way or by_default else routed

    def _is_side_call(self, request: Request, alias: Alias | None) -> bool:
        """An app may ask for a title under its chat's session header, and must not get that pin."""
        kinds = self._settings.session_affinity.no_pin
        if not kinds or self._reader.verbatim or request.from_arbiter or (alias and alias.affinity):
            return False
        return not request.has_reply and any(
            classifier.recognises_kind(request, kinds) for classifier in self.stack.merged
        )

    def _able(self, decision: Decision, targets: Sequence[Target]) -> Sequence[Target]:
        """Move to a model that can take the request, if the chosen one cannot."""
        request = decision.request
        if can_take(targets[0], request) or not (
            able := self.destinations.able_to_take(targets, request)
        ):
            return targets
        decision.targets = targets
        decision.override("capability", able, f"{targets[0].name} could not take the request")
        return able

    def _literal(self, decision: Decision) -> list[Target]:
        model = decision.request.model
        literal = self.destinations.literal.get(model)
        targets = [literal] if literal else self.destinations.pass_through(decision.request)
        decision.decided_by = "literal" if literal else "passthrough"
        decision.reason = f'the request names the {"" if literal else "undeclared "}model "{model}"'
        return targets

    def _defers(self, model: str) -> bool:
        """Tell whether the client leaves the choice to us. `auto` does only with `routing.automatic`."""
        if self._automatic is not None and model.strip().lower() == "auto":
            return model not in self.destinations.literal
        return not model.strip()

    def _pinned(self, pin: Pin, decision: Decision) -> list[Target]:
        """Return the pin's route, unless its model left the config or is rate limited."""
        offered = [step for step in pin.route if self.destinations.offers(*step[:2], pin.requested)]
        if offered[:1] != [pin.route[0]]:
            return []
        if self.state.cooldown_left(*offered[0][:2], decision.now):
            decision.pin_is_resting = True
            return []
        return [self.destinations.target(*step) for step in offered]

    def _provided(self, decision: Decision) -> Signals:
        """Return the decision's signals, with the task type that the caller stated."""
        if task := stated(decision.request, "task_type"):
            axis, value = self._task_axis, label_key(task[:MAX_NAME_CHARS])
            verdict = Verdict(axis, "caller", "provided", None, Outcome.ANSWERED, value, 1.0)
            decision.classified.winners[axis] = verdict
        return decision.classified

    def _apply_force(self, signals: Signals, alias: Alias, name: str) -> None:
        for written, forced in (alias.force or {}).items():
            is_own = written in self._own_axes or written == self._task_axis
            axis = written if is_own else OLD_SPELLINGS.get(written, written)
            if forced and axis in SET_AXES:
                signals.members[axis] = set(forced)
            elif forced:
                _force(signals, axis, forced[0], name)
        if alias.request_kind:
            _force(signals, REQUEST_KIND, alias.request_kind, name)

    async def _through_routers(self, decision: Decision, asker: Asker) -> Sequence[Target]:
        request = decision.request
        values: Values = decision.classified.single_values
        values.update(decision.classified.members)
        for key in self._reads:
            values[key] = request.effort if key == "effort" else stated(request, key)
        # A rule that must fail closed does so even if an earlier one would have matched.
        for policy in self._failing_closed:
            if policy.models is None or request.model in policy.models:
                await self.stack.consult(policy.consults, request, asker, decision.classified)
                policy.refuse_if_unresolved(decision, values)

        for link in self.links:
            if link.models is not None and request.model not in link.models:
                continue
            if isinstance(link, Policy):
                if link.consults:
                    await self.stack.consult(link.consults, request, asker, decision.classified)
                targets = link.route(decision, values)
            elif isinstance(link, SimpleRouter):
                targets = self._default(decision, link)
            else:
                targets = await link.route(decision, asker)
            if targets:
                return targets
        if self._automatic and (targets := self._automatic.route(decision, ())):
            return targets
        raise RefusedError(500, "no router found a route for this request", "default", "no_route")

    def _default(self, decision: Decision, link: SimpleRouter) -> Sequence[Target]:
        options, request = link.config, decision.request
        application = stated(request, "application") if options.by_application else None
        scope, own = "application", options.by_application.get(application or "")
        reason = f'nothing else applied, so the default of the application "{application}"'
        if not (default := self.destinations.named(own) if own else []):
            default = self.destinations.at(options.default_provider, options.default_model, request)
            scope = "global"
            reason = f'nothing else applied, so the default of router "{link.name}"'
        if not default and options.fallback_provider:
            default = self.destinations.at(options.fallback_provider, None, request)
            reason = (
                f'the default provider of router "{link.name}" is not available, so its fallback'
            )
        decision.default_scope = scope if default else None
        if self._automatic and (chosen := self._automatic.route(decision, default)):
            return chosen
        decision.decided_by, decision.reason = "default", reason
        return default

    def _link(self, index: int) -> Link:
        entry, parts = self._settings.routers[index], (index, self.stack, self.destinations)
        if isinstance(entry, PolicyRouter):
            return Policy(entry, *parts)
        if isinstance(entry, SimpleRouter):
            return entry
        return JUDGE_ROUTERS[entry.type](entry, *parts, self.state.pins)


def _reply_cache(config: Config) -> "ReplyCache | None":
    if (settings := config.settings.routing.cache) is None or not settings.enabled:
        return None
    from routelab.routing.cache import ReplyCache  # A start loads only the stages that it uses.

    return ReplyCache(settings)


def _automatic(config: Config, destinations: Destinations) -> "AutomaticStage | None":
    if (settings := config.settings.routing.automatic) is None:
        return None
    from routelab.routing.automatic import AutomaticStage

    return AutomaticStage(config, settings, destinations)


def _force(signals: Signals, axis: str, value: str, source: str) -> None:
    signals.winners[axis] = Verdict(axis, source, "force", None, Outcome.ANSWERED, value, 1.0)


def _read(request: Body, headers: Mapping[str, str] | None) -> Request:
    if isinstance(request, str):
        request = {"messages": [{"role": "user", "content": request}]}
    return read_request(request, {name.lower(): value for name, value in (headers or {}).items()})
