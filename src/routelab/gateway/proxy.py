"""The router as a gateway: decide, forward, answer, and only then record."""

import asyncio
import itertools
import json
import secrets
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import orjson

from routelab.classifiers.base import Classifier
from routelab.config.classifiers import LocalEntry
from routelab.config.loader import MODEL_FILE, Config, load_config, model_folder
from routelab.core.errors import DataError
from routelab.core.request import Request
from routelab.core.verdict import Verdict
from routelab.gateway.access import Access
from routelab.gateway.forwarding import Answer, Forwarder, deliver
from routelab.gateway.http import CLIENT_LEFT, Exchange, Headers, HttpError, header_value, log
from routelab.gateway.listing import routed_models
from routelab.gateway.recorder import Recorder
from routelab.gateway.reloading import ReloadingApp
from routelab.gateway.rows import RowMaker
from routelab.gateway.shadows import ServingAsker, Shadows
from routelab.gateway.upstream import Upstream
from routelab.providers.client import Client
from routelab.providers.targets import Target
from routelab.providers.translate import BadReplyError, reply_message
from routelab.routing.automatic import policy_path
from routelab.routing.decision import Decision, RefusedError
from routelab.routing.router import Router
from routelab.routing.state import State

MAX_SHADOWS_IN_FLIGHT = 256
_SECONDS_FOR_SHADOWS = 10.0
_RELOADS = ("reloads", "n")
_CHAT_PATHS = ("/v1/chat/completions", "/chat/completions", "/v1/messages", "/messages")


def access_of(config: Config, host: str) -> Access:
    admin = config.settings.admin
    return Access(host, config.settings.server.client_keys, admin.key, admin.forward_auth_header)


class Engine:
    """All that comes from one reading of the config."""

    def __init__(self, config: Config, host: str, state: State, upstream: Upstream) -> None:
        self.access = access_of(config, host)
        self.router = Router(config, state)
        self.asker = ServingAsker(Client(upstream), config.settings.routing.classifier_cache)
        self.forwarder = Forwarder(upstream, state.cooling_until)
        self.shadows = Shadows(self.router, self.asker)
        self.has_shadows = bool(self.shadows)
        self.rows = RowMaker(self.router)
        self.models = json.dumps(routed_models(self.router)).encode()
        folders = [
            model_folder(it.config.model_path, config.path)
            for it in config.settings.classifiers
            if isinstance(it, LocalEntry)
        ]
        # A generated catalog is not watched: it takes effect on the next reload, as in Arbiter.
        self.watched = [config.path, policy_path(config), *(it / MODEL_FILE for it in folders)]


class Gateway(ReloadingApp[Engine]):
    def __init__(self, config: Path, store: str, host: str) -> None:
        self._config, self._host, self._state = config, host, State()
        super().__init__()
        self._recorder = Recorder(store, self._state, self.metrics)
        self._ids = (
            f"{prefix}-{n}" for prefix in [secrets.token_hex(8)] for n in itertools.count(1)
        )
        self._background: set[asyncio.Task[None]] = set()
        self._reloads_seen = 0.0
        self.adopt(self.loaded)
        self.routes |= dict.fromkeys(_CHAT_PATHS, ("POST", self._chat))
        self.routes |= dict.fromkeys(("/v1/models", "/models"), ("GET", self._models))
        self.routes["/admin/cooldowns/clear"] = ("POST", self._clear_cooldowns)

    def load(self) -> Engine:
        return Engine(load_config(self._config), self._host, self._state, self.upstream)

    def adopt(self, loaded: Engine) -> None:
        stack = loaded.router.stack
        loaded.shadows.review()
        self._recorder.definitions |= stack.definitions(stack.classifiers.values())
        self._recorder.content_ttl = stack.config.settings.storage.content_ttl
        super().adopt(loaded)

    async def start(self) -> None:
        await self._recorder.start()
        self._reloads_seen = self._state.ledger.totals.get(_RELOADS, 0.0)
        await self.tick()
        await super().start()

    async def stop(self) -> None:
        if self._background:
            await asyncio.wait(self._background, timeout=_SECONDS_FOR_SHADOWS)
        await super().stop()
        await self._recorder.stop()

    async def tick(self) -> None:
        engine = self.loaded
        before = (
            set(engine.asker.retired) if self.metrics.gauges.get("models_out_of_service") else set()
        )
        engine.shadows.review()
        for name in engine.asker.retired - before:
            log.warning(
                f"{name} broke its bound in the audit, and is out of service until it is trained again."
            )
        self.metrics.gauges |= {
            "models_out_of_service": len(engine.asker.retired),
            "rows_waiting": self._recorder.waiting,
        }
        if (asked := self._state.ledger.totals.get(_RELOADS, 0.0)) > self._reloads_seen:
            self._reloads_seen = asked
            await self.reload()

    async def reload_on_request(self, exchange: Exchange) -> None:
        await super().reload_on_request(exchange)
        self._state.ledger.add(_RELOADS, 1)  # The other workers see the count rise, and follow.
        self._reloads_seen += 1

    def health(self) -> dict[str, Any]:
        return {
            "recording": self._recorder.error is None,
            "rows_waiting": self._recorder.waiting,
            "rows_lost": self.metrics.total("rows_lost"),
            "audits": self.loaded.shadows.review(),
            "out_of_service": sorted(self.loaded.asker.retired),
        }

    async def _models(self, exchange: Exchange) -> None:
        await exchange.reply(200, self.loaded.models)

    async def _clear_cooldowns(self, exchange: Exchange) -> None:
        self._state.cooling_until.clear()
        await exchange.reply(200, b'{"status":"cleared"}')

    async def _chat(self, exchange: Exchange) -> None:
        engine, id_, answer = self.loaded, next(self._ids), Answer()
        decision: Decision | None = None
        route: tuple[str | None, str | None] = (None, None)
        try:
            try:
                request = Request(await exchange.json(), exchange.headers)
            except DataError as error:
                raise HttpError(400, str(error), "invalid_request") from None
            request.format, request.client = exchange.format, exchange.client
            decision = await engine.router.decide(request, engine.asker)
            if not decision.targets:
                raise HttpError(decision.status, decision.error or decision.reason, decision.code)
            route = decision.provider, decision.model
            await self._answer(engine, exchange, decision, answer, id_)
        except HttpError as error:
            decision = decision or _unreadable(error)
            await exchange.refuse(error, _describe(id_, decision, None))
        finally:
            status = (
                CLIENT_LEFT if exchange.left else 502 if answer.broke else exchange.status or 500
            )
            self._record(
                engine,
                id_,
                decision or _unreadable(None),
                route,
                answer,
                status,
                time.perf_counter() - exchange.started,
            )

    async def _answer(
        self, engine: Engine, exchange: Exchange, decision: Decision, answer: Answer, id_: str
    ) -> None:
        body = decision.request.body
        if decision.cached is not None:
            answer.target, answer.body, answer.cost = decision.targets[0], decision.cached, 0.0
        elif decision.escalation is not None:
            await self._answer_under_review(engine, exchange, decision, answer)
        else:
            describe = (
                (lambda target: _describe(id_, decision, target)) if body.get("stream") else None
            )
            try:
                await engine.forwarder.forward(exchange, decision, answer, describe)
            finally:
                if (
                    answer.target is not None and answer.body is None
                ):  # A stream, even a cut one, is paid for.
                    engine.router.served(decision, answer.target, answer.cost)
        if answer.target is not None and answer.body is not None:
            engine.router.served(decision, answer.target, answer.cost, answer.body)
            await deliver(exchange, answer.body, body, _describe(id_, decision, answer.target))

    async def _answer_under_review(
        self, engine: Engine, exchange: Exchange, decision: Decision, answer: Answer
    ) -> None:
        """The weak reply is held back, even from a streaming client, until the judge has read it."""
        escalation = decision.escalation
        await engine.forwarder.forward(exchange, decision, answer, None)
        assert escalation is not None and answer.target is not None
        if not escalation.is_weak(answer.target):
            return
        judged = len(decision.classified.verdicts)
        try:
            message = reply_message(orjson.loads(answer.body or b""), exchange.format)
            escalates = await escalation.review(decision, message, engine.asker)
        except BadReplyError:
            return
        except RefusedError as refusal:
            raise HttpError(refusal.status, str(refusal), refusal.code) from None
        engine.router.charge(
            decision, [it.cost_usd for it in decision.classified.verdicts[judged:]]
        )
        if escalates and decision.targets:
            dropped, answer.target, answer.body = answer.cost, None, None
            await engine.forwarder.forward(exchange, decision, answer, None)
            answer.cost = None if answer.cost is None else answer.cost + (dropped or 0.0)

    def _record(
        self,
        engine: Engine,
        id_: str,
        decision: Decision,
        route: tuple[str | None, str | None],
        answer: Answer,
        status: int,
        seconds: float,
    ) -> None:
        metrics, target = self.metrics, answer.target
        # A client may name any model under pass-through, and each name would be a new series.
        model = (
            target.model
            if target and (target.catalog_row or target.model in target.provider.models)
            else ""
        )
        metrics.add(
            "requests", status, decision.decided_by, target.provider_name if target else "", model
        )
        metrics.observe(seconds)
        if target and answer.cost:
            metrics.add("cost_usd", target.provider_name, amount=answer.cost)
        for name, code in answer.failures:
            metrics.add("upstream_failures", name.partition("/")[0], code)
        self._count(decision.classified.verdicts)
        self._recorder.add(engine.rows.of_request(id_, decision, route, answer, status))
        if engine.has_shadows and any(picked := engine.shadows.pick(decision)):
            if len(self._background) >= MAX_SHADOWS_IN_FLIGHT:
                metrics.add("shadows_skipped")
                return
            self._background.add(
                task := asyncio.create_task(self._shadow(engine, id_, decision, *picked))
            )
            task.add_done_callback(self._background.discard)

    async def _shadow(
        self,
        engine: Engine,
        id_: str,
        decision: Decision,
        classifiers: list[Classifier],
        audits: Any,
    ) -> None:
        try:
            verdicts = await engine.shadows.run(decision, classifiers, audits)
        except DataError:  # The request is malformed in a part that routing had no need to read.
            return
        if verdicts:
            self._count(verdicts)
            self._recorder.add(engine.rows.of_verdicts(id_, decision, verdicts))

    def _count(self, verdicts: Sequence[Verdict]) -> None:
        for verdict in verdicts:
            self.metrics.add("verdicts", verdict.classifier, verdict.outcome)


def _unreadable(error: HttpError | None) -> Decision:
    """Stands in for the decision on a request that never got one."""
    reason = str(error) if error else "the request ended before it was routed"
    return Decision(Request({"messages": []}), time.time(), decided_by="request", reason=reason)


def _describe(id_: str, decision: Decision, target: Target | None) -> Headers:
    headers = [
        (b"x-routelab-request-id", id_.encode()),
        (b"x-routelab-decided-by", header_value(decision.decided_by)),
        (b"x-routelab-reason", header_value(decision.reason)),
    ]
    if target is not None:
        headers += [
            (b"x-routelab-provider", header_value(target.provider_name)),
            (b"x-routelab-model", header_value(target.model)),
        ]
        if target is not decision.targets[0]:
            headers.append((b"x-routelab-fallback-from", header_value(decision.targets[0].name)))
    if decision.overrides or decision.warnings:
        notes = [*(it["why"] for it in decision.overrides), *decision.warnings]
        headers.append((b"x-routelab-notes", header_value("; ".join(notes))))
    return headers
