"""The router as a gateway: decide, forward, answer, and only then record."""

import asyncio
import itertools
import json
import os
import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from routelab.config.classifiers import LocalEntry
from routelab.config.loader import MODEL_FILE, Config, load_config, model_folder, parse_config
from routelab.core import wording
from routelab.core.errors import DataError, RoutelabError
from routelab.core.ledger import Ledger
from routelab.core.locations import STORE_VARIABLE, store_location
from routelab.core.record import MAX_NAME_CHARS
from routelab.core.request import Request
from routelab.core.verdict import Verdict
from routelab.gateway.access import Access
from routelab.gateway.forwarding import Answer, Forwarder, Forwarding, deliver
from routelab.gateway.http import CLIENT_LEFT, Exchange, Headers, HttpError, header_value, log
from routelab.gateway.listing import routed_models
from routelab.gateway.protections import AcceptedConfig, require_no_weaker
from routelab.gateway.recorder import Recorder
from routelab.gateway.reloading import Loaded, ReloadingApp
from routelab.gateway.rows import RowMaker
from routelab.gateway.shadows import Shadows
from routelab.gateway.upstream import Upstream
from routelab.providers.client import Client
from routelab.providers.targets import Target
from routelab.providers.translate import BadReplyError, reply_message
from routelab.providers.translate.fields import loads
from routelab.providers.translate.responses.view import ResponsesRequest
from routelab.routing.automatic import policy_path
from routelab.routing.decision import Decision, RefusedError
from routelab.routing.router import Router
from routelab.routing.state import State

MAX_SHADOWS_IN_FLIGHT = 256
_SECONDS_FOR_SHADOWS = 10.0
_UNROUTED = "the request ended before it was routed"
_RELOADS = ("reloads", "n")
_CHAT_PATHS = [
    root + path for path in ("/chat/completions", "/responses", "/messages") for root in ("/v1", "")
]


class Engine(Loaded):
    """Everything that is built from one version of the config."""

    def __init__(self, config: Config, host: str, state: State, upstream: Upstream) -> None:
        admin, keys = config.settings.admin, config.settings.server.client_keys
        self.access = Access(host, keys, admin.key, admin.forward_auth_header)
        self.router = Router(config, state)
        self.forwarder = Forwarder(upstream, state, self.router.budgets)
        self.shadows = Shadows(self.router, Client(upstream))
        self.asker = self.shadows.asker
        self.rows = RowMaker(self.router)
        stack = self.router.stack
        self.definitions = stack.definitions(stack.classifiers.values())
        self.models = json.dumps(routed_models(self.router)).encode()
        self.warnings = [*config.faults, *config.advice, *self.shadows.warnings]
        if not config.settings.storage.capture_content:
            self.warnings.append(
                "storage.capture_content is off: no prompt is kept, so this traffic cannot be "
                "labelled, classified again or trained on."
            )
        folders = [
            model_folder(entry.config.model_path, config.path)
            for entry in config.settings.classifiers
            if isinstance(entry, LocalEntry)
        ]
        # A generated catalog is not watched: it takes effect on the next reload, as in Arbiter.
        self.watched = [
            config.path,
            policy_path(config),
            *(folder / MODEL_FILE for folder in folders),
        ]

    async def answer(self, job: Forwarding, request_id: str) -> None:
        """Send the client its reply, from the cache or from a provider."""
        decision, answer, reply = job.decision, job.answer, None
        body, headers = decision.request.body, partial(_reply_headers, request_id, decision)
        try:
            if decision.cached is not None:
                answer.target, answer.body, answer.cost = decision.targets[0], decision.cached, 0.0
            elif decision.escalation is not None:
                await self._answer_under_review(job)
            else:
                job.stream_headers = headers if body.get("stream") else None
                await self.forwarder.forward(job)
            reply = answer.body
        finally:
            if answer.target is not None:  # A reply counts even if it is cut or never sent.
                self.router.served(decision, answer.target, reply=reply)
        if reply is not None:
            await deliver(job.exchange, reply, body, headers(answer.target))

    async def _answer_under_review(self, job: Forwarding) -> None:
        """The weak reply is held back, even from a streaming client, until the judge has read it."""
        decision, answer, escalation = job.decision, job.answer, job.decision.escalation
        await self.forwarder.forward(job)
        assert escalation is not None and answer.target is not None
        if not escalation.is_weak(answer.target):
            return
        try:
            message = reply_message(loads(answer.body or b""), job.exchange.format)
            escalates = await escalation.review(decision, message, self.asker)
        except (BadReplyError, DataError):  # A reply that the judge cannot be shown stands.
            return
        except RefusedError as refusal:
            raise HttpError(refusal.status, str(refusal), refusal.code) from None
        if escalates and decision.targets:
            answer.discarded_cost = answer.cost or 0.0
            answer.target = answer.body = answer.usage = answer.cost = None
            await self.forwarder.forward(job)


class Gateway(ReloadingApp[Engine]):
    def __init__(
        self,
        config: Path,
        store: str | None,
        host: str,
        accepted: AcceptedConfig,
        ledger: Ledger | None = None,
    ) -> None:
        self._accepted = accepted
        self._config, self._host, self._state = config, host, State(ledger=ledger or Ledger())
        super().__init__()
        configured = self.loaded.router.config.settings.storage.path
        self.store = str(store_location(store or os.environ.get(STORE_VARIABLE) or configured))
        self._recorder = Recorder(self.store, self._state, self.metrics)
        self._ids = map(f"{secrets.token_hex(8)}-{{}}".format, itertools.count(1))
        self._background: set[asyncio.Task[None]] = set()
        self._reloads_seen = 0.0
        self._retired: set[str] = set()
        self._accept(self.loaded)
        self.routes |= dict.fromkeys(_CHAT_PATHS, ("POST", self._chat))
        self.routes |= dict.fromkeys(("/v1/models", "/models"), ("GET", self._models))
        self.routes["/admin/cooldowns/clear"] = ("POST", self._clear_cooldowns)
        self.routes["/admin/reload/force"] = ("POST", self._force_reload)

    def load(self) -> Engine:
        config = load_config(self._config)
        require_no_weaker(self._accepted, config, str(self._config))
        return self._engine_for(config)

    def load_at_start(self) -> Engine:
        try:
            return self.load()
        except RoutelabError as error:
            if not (accepted := self._accepted.read()):
                raise
            # This worker replaces one that died, and must serve what the others do.
            self.keep_old_setup(error)
            return self._engine_for(parse_config(accepted, self._config))

    def _engine_for(self, config: Config) -> Engine:
        return Engine(config, self._host, self._state, self.upstream)

    def adopt(self, loaded: Engine) -> None:
        for client in sorted(self.loaded.access.clients - loaded.access.clients):
            log.warning(f'The client "{client}" no longer has a key.')
        for line in loaded.warnings:
            if line not in self.loaded.warnings:
                log.warning(line)
        loaded.shadows.review()
        self._accept(loaded)
        super().adopt(loaded)

    def _accept(self, engine: Engine) -> None:
        self._accepted.write(engine.router.config)
        self._recorder.definitions |= engine.definitions
        self._recorder.content_ttl = engine.router.config.settings.storage.content_ttl

    async def start(self) -> None:
        await self._recorder.start()
        self._reloads_seen = self._state.ledger.totals.get(_RELOADS, 0.0)
        await self.tick()
        await super().start()

    async def stop(self) -> None:
        if self._background:
            await asyncio.wait(self._background, timeout=_SECONDS_FOR_SHADOWS)
        for task in self._background:
            task.cancel()
        await super().stop()
        await self._recorder.stop()

    async def tick(self) -> None:
        engine = self.loaded
        self._state.pins.drop_expired(time.time())
        engine.shadows.review()
        for name in engine.shadows.retired - self._retired:
            log.warning(
                f"{wording.name(name)} broke its bound in the audit: it disagrees with its teacher "
                "too often. It is out of service until you train it again."
            )
        self._retired = set(engine.shadows.retired)
        self.metrics.gauges |= {
            "models_out_of_service": len(engine.shadows.retired),
            "rows_waiting": self._recorder.waiting,
        }
        if (asked := self._state.ledger.totals.get(_RELOADS, 0.0)) > self._reloads_seen:
            self._reloads_seen = asked
            await self.reload()

    async def _force_reload(self, exchange: Exchange) -> None:
        await self.reload_on_request(exchange, lambda: self._engine_for(load_config(self._config)))

    async def reload_on_request(
        self, exchange: Exchange, load: Callable[[], Engine] | None = None
    ) -> None:
        await super().reload_on_request(exchange, load)
        self._state.ledger.add(_RELOADS, 1)  # The other workers see the count rise, and follow.
        self._reloads_seen += 1

    def health(self) -> dict[str, Any]:
        return {
            "recording": self._recorder.error is None,
            "rows_waiting": self._recorder.waiting,
            "rows_lost": self.metrics.total("rows_lost"),
            "failing_classifiers": sorted(
                self._state.failing_classifiers.intersection(self.loaded.router.stack.classifiers)
            ),
            "pins_withheld": self._state.pins.withheld,
            "audits": self.loaded.shadows.review(),
            "out_of_service": sorted(self.loaded.shadows.retired),
        }

    async def _models(self, exchange: Exchange) -> None:
        await exchange.reply(200, self.loaded.models)

    async def _clear_cooldowns(self, exchange: Exchange) -> None:
        self._state.cooling_until.clear()
        await exchange.reply(200, b'{"status":"cleared"}')

    async def _chat(self, exchange: Exchange) -> None:
        engine, request_id, answer = self.loaded, next(self._ids), Answer()
        decision, cancelled_status = None, None
        route: tuple[str | None, str | None] = (None, None)
        try:
            decision = engine.router.begin(_request(await exchange.json(), exchange))
            await engine.router.resolve(decision, engine.asker)
            if not decision.targets:
                raise HttpError(decision.status, decision.error or decision.reason, decision.code)
            route = decision.targets[0].provider_name, decision.targets[0].model
            await engine.answer(Forwarding(exchange, decision, answer), request_id)
        except HttpError as error:
            decision = decision or _unreadable(str(error))
            if not decision.targets:  # A budget can still refuse a request that has its route.
                route = (None, None)
            await exchange.refuse(error, _reply_headers(request_id, decision, None))
        except asyncio.CancelledError:
            cancelled_status = CLIENT_LEFT if exchange.left else 503
            raise
        finally:
            decision = decision or _unreadable(_UNROUTED)
            if not decision.decided_by:
                decision.decided_by, decision.reason = "request", _UNROUTED
            status = cancelled_status or (502 if answer.stream_broke else exchange.status or 500)
            self.metrics.observe(time.perf_counter() - exchange.started)
            self._count_request(decision, answer, status)
            self._recorder.add(engine.rows.of_request(request_id, decision, route, answer, status))
            if engine.shadows.in_use:
                self._start_shadows(engine, request_id, decision)

    def _count_request(self, decision: Decision, answer: Answer, status: int) -> None:
        provider = model = ""
        if (target := answer.target) is not None:
            provider = target.provider_name
            # A client may name any model under pass-through, and each name would be a new series.
            if target.catalog_row or target.model in target.provider.models:
                model = target.model
            if cost := (answer.cost or 0.0) + answer.discarded_cost:
                self.metrics.add("cost_usd", provider, amount=cost)
        self.metrics.add("requests", status, decision.decided_by, provider, model)
        for name, code in answer.failures:
            self.metrics.add("upstream_failures", name.partition("/")[0], code)
        self._count_verdicts(decision.classified.verdicts)

    def _start_shadows(self, engine: Engine, request_id: str, decision: Decision) -> None:
        classifiers, audits = engine.shadows.pick(decision)

        async def run() -> None:
            # The request may be malformed in a part that routing had no need to read.
            with suppress(DataError):
                if verdicts := await engine.shadows.run(decision, classifiers, audits):
                    self._count_verdicts(verdicts)
                    self._recorder.add(engine.rows.of_verdicts(request_id, decision, verdicts))

        if not classifiers and not audits:
            return
        if len(self._background) >= MAX_SHADOWS_IN_FLIGHT:
            self.metrics.add("shadows_skipped")
            return
        self._background.add(task := asyncio.create_task(run()))
        task.add_done_callback(self._background.discard)

    def _count_verdicts(self, verdicts: Sequence[Verdict]) -> None:
        for verdict in verdicts:
            self.metrics.add("verdicts", verdict.classifier, verdict.outcome)


def _request(body: dict[str, Any], exchange: Exchange) -> Request:
    try:
        read = ResponsesRequest if exchange.format == "responses" else Request
        request = read(body, exchange.headers)
    except DataError as error:
        raise HttpError(400, str(error), "invalid_request") from None
    if len(request.model) > MAX_NAME_CHARS or len(request.effort or "") > MAX_NAME_CHARS:
        problem = f"the model and the effort may have at most {MAX_NAME_CHARS} characters"
        raise HttpError(400, problem, "invalid_request")
    request.format, request.client = exchange.format, exchange.client
    return request


def _unreadable(reason: str) -> Decision:
    """Make a decision to record for a body that could not be read as a request."""
    return Decision(Request({"messages": []}), time.time(), decided_by="request", reason=reason)


def _reply_headers(request_id: str, decision: Decision, target: Target | None) -> Headers:
    headers = [
        (b"x-routelab-request-id", request_id.encode()),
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
    if decision.overrides or decision.warnings or decision.adjustments:
        whys = (override["why"] for override in decision.overrides)
        notes = [*decision.adjustments, *whys, *decision.warnings]
        headers.append((b"x-routelab-notes", header_value("; ".join(notes))))
    return headers
