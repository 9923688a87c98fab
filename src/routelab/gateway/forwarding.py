"""Getting one request answered: retries, cooldowns, fallbacks, and relaying the reply."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import orjson
from aiohttp import ClientResponse

from routelab.catalog.prices import Usage, cost_of
from routelab.config.schema import DEFAULT_PROVIDER_TIMEOUT
from routelab.core.errors import DataError
from routelab.gateway.http import EVENTS, Exchange, Headers, HttpError
from routelab.gateway.rejections import AttemptError, rate_limited, rejection
from routelab.gateway.upstream import Upstream, read_chunk, read_reply
from routelab.providers import translate
from routelab.providers.billing import estimate_usage, fill_in_usage, may_be_billed
from routelab.providers.client import redact, unusable_credentials
from routelab.providers.targets import Target
from routelab.providers.translate import BadReplyError, Format, StreamRelay
from routelab.providers.translate.fields import loads
from routelab.providers.translate.responses.passthrough import passthrough_request, uses_responses
from routelab.providers.translate.responses.request_from_chat import responses_request
from routelab.providers.translate.responses.request_to_chat import chat_request
from routelab.providers.translate.responses.view import body_of
from routelab.providers.translate.signatures import SignatureReader, Signatures
from routelab.providers.transport import Reply, TransportError, TransportTimeoutError
from routelab.providers.wire import dig, dumps, headers_for, read_usage, url_of
from routelab.routing.budgets import Budgets
from routelab.routing.callers import ROUTING_FIELDS
from routelab.routing.decision import Decision, RefusedError
from routelab.routing.state import State

_SECONDS_FOR_END_OF_BODY = 0.1
_SECONDS_FOR_USAGE = 2.0
_ASSUMED_OUTPUT_TOKENS = 4096
"""For a request with no limit on its reply, to a model with none in the catalog."""
_PATHS = {"openai": "/chat/completions", "anthropic": "/v1/messages", "responses": "/responses"}
_PASSED_ON = ("anthropic-beta", "anthropic-version")
_NAMING_STAGES = ("literal", "passthrough")
_ANSWER_FIELDS = {"openai": "choices", "anthropic": "content", "responses": "output"}
NO_CACHING = [(b"cache-control", b"no-cache"), (b"x-accel-buffering", b"no")]


@dataclass(slots=True)
class Answer:
    """The result of forwarding. It is filled in step by step, so a cancelled call is recorded too."""

    target: Target | None = None
    body: bytes | None = None
    """The reply in the client's format, unless it was streamed as it came."""
    usage: Usage | None = None
    cost: float | None = None
    stream_broke: bool = False
    failures: list[tuple[str, int]] = field(default_factory=list)
    discarded_cost: float = 0.0
    """The cost of a weak model's reply that was replaced by a strong model's."""

    def set_usage(self, target: Target, usage: Usage) -> None:
        self.target, self.usage, self.cost = target, usage, cost_of(usage, target.catalog_row)


@dataclass(frozen=True, slots=True)
class _Endpoint:
    """What is the same for every call to one provider."""

    format: Format
    url: str
    headers: dict[str, str]
    seconds: float
    problem: str | None


@dataclass(slots=True)
class Forwarding:
    """One request on its way to a provider."""

    exchange: Exchange
    decision: Decision
    answer: Answer
    stream_headers: Callable[[Target], Headers] | None = None
    """Makes the reply's headers. If it is given, a stream is relayed as it comes."""
    unbilled: bool = False
    """The latest attempt surely cost nothing: it was never sent, or the provider refused it."""


class Forwarder:
    """Forwards the requests of one loaded config."""

    def __init__(self, upstream: Upstream, state: State, budgets: Budgets) -> None:
        self._budgets = budgets if budgets else None
        self._upstream, self._state = upstream, state
        self._endpoints: dict[tuple[str, bool], _Endpoint] = {}

    async def forward(self, job: Forwarding) -> None:
        """Try the decision's targets in order, and raise HttpError if none answers."""
        decision = job.decision
        names_model = decision.decided_by in _NAMING_STAGES
        error: AttemptError | None = None
        for target in decision.targets:
            if wait := self._state.cooldown_left(target.provider_name, target.model, time.time()):
                limited = rate_limited(f'model "{target.name}" is rate limited', wait)
                if names_model and target is decision.targets[0]:
                    raise limited
                error = error or limited
                continue
            for _ in range(target.provider.retry_max + 1):
                try:
                    return await self._attempt(job, target)
                except RefusedError as refusal:
                    if error is None:
                        decision.refuse(refusal)
                        raise HttpError(refusal.status, str(refusal), refusal.code) from None
                    break  # The client is told why the attempt before this one failed.
                except AttemptError as failed:
                    # That a fallback cannot take the request does not make it a bad request.
                    if error is None or not failed.unsuitable:
                        error = failed
                    job.answer.failures.append((target.name, failed.status))
                    if not (failed.transient or (names_model and failed.status == 429)):
                        break
            assert error is not None
            if error.final or (names_model and error.status == 429):
                break
        assert error is not None
        raise error

    async def _attempt(self, job: Forwarding, target: Target) -> None:
        by_responses = uses_responses(target, job.decision.request)
        if (endpoint := self._endpoints.get(key := (target.provider_name, by_responses))) is None:
            endpoint = self._endpoints[key] = _endpoint(target, by_responses)
        if endpoint.problem:
            raise AttemptError(502, endpoint.problem)
        headers, job.decision.adjustments = endpoint.headers, ()
        try:
            body = _outgoing_body(job, endpoint.format, target, self._state.signatures)
            # YAML allows numbers as keys, as in a logit_bias.
            content = orjson.dumps(body, option=orjson.OPT_NON_STR_KEYS if target.extra_body else 0)
        except (DataError, orjson.JSONEncodeError) as error:
            message = f'the request cannot be sent to provider "{target.provider_name}": {error}'
            raise AttemptError(400, message, unsuitable=True) from None
        if job.exchange.format == endpoint.format == "anthropic":
            headers = headers | _passed_on(job.exchange, target)
        if self._budgets is None:
            await self._send(job, target, endpoint, headers, content)
            return
        row = target.catalog_row
        longest = (row and row.max_output_tokens) or _ASSUMED_OUTPUT_TOKENS
        estimated = estimate_usage(content, body, longest)
        reservation = await self._budgets.reserve(job.decision, target, estimated)
        job.unbilled = False
        try:
            await self._send(job, target, endpoint, headers, content)
        finally:
            if job.unbilled:
                reservation.release()
            else:
                usage = fill_in_usage(job.answer.usage or Usage(), estimated)
                reservation.settle(job.answer.cost, self._budgets.estimate(target, usage))

    async def _send(
        self,
        job: Forwarding,
        target: Target,
        endpoint: _Endpoint,
        headers: dict[str, str],
        content: bytes,
    ) -> None:
        url, seconds = endpoint.url, endpoint.seconds
        try:
            if job.stream_headers is None:
                reply = await self._upstream.post(url, headers, content, seconds=seconds)
            else:
                async with await self._upstream.stream(url, headers, content, seconds) as response:
                    kind = response.headers.get("content-type", "")
                    if response.status == 200 and "json" not in kind:
                        await _relay(job, response, endpoint.format, target, self._state.signatures)
                        return
                    reply = await read_reply(response)
        except TransportError as error:
            job.unbilled = not error.sent
            status = 504 if isinstance(error, TransportTimeoutError) else 502
            message = f'provider "{target.provider_name}" gave no reply ({error})'
            raise AttemptError(status, message, transient=error.transient) from None
        job.unbilled = not may_be_billed(reply.status)
        self._accept(job, reply, endpoint.format, target)

    def _accept(self, job: Forwarding, reply: Reply, source: Format, target: Target) -> None:
        name, status, body = target.provider_name, reply.status, reply.body
        parsed, client = loads(body or b""), job.exchange.format
        has_failed = source == "responses" and dig(parsed, "status") == "failed"
        if (
            status < 300
            and isinstance(dig(parsed, _ANSWER_FIELDS[source]), list)
            and not has_failed
        ):
            if calls := dig(parsed, "choices", 0, "message", "tool_calls"):
                (reader := SignatureReader()).read(calls)
                self._state.signatures.keep(_owner(job, target), reader.found)
            try:
                if source != client:
                    asked = body_of(job.decision.request)
                    body = dumps(translate.translate_reply(parsed, source, client, asked))
            except (BadReplyError, DataError) as error:
                message = f'provider "{name}" sent a reply that cannot be read'
                raise AttemptError(502, f"{message}: {redact(target, str(error))}") from None
            job.answer.body = body
            job.answer.set_usage(target, read_usage(parsed))
            return
        # OpenAI's two formats have one shape of error.
        failure = rejection(
            reply, parsed, target, (source == "anthropic") == (client == "anthropic")
        )
        if failure.cooldown:
            rested = name if failure.out_of_credit else target.name
            self._state.cool_down(rested, time.time(), failure.cooldown)
        # A client that names its model wants that model's refusal, not another's answer.
        if _is_named(job.decision, target) and (failure.unsuitable or failure.out_of_credit):
            failure.final = True
        raise failure


def _endpoint(target: Target, by_responses: bool) -> _Endpoint:
    provider = target.provider
    kind: Format = "anthropic" if provider.type == "anthropic" else "openai"
    if by_responses:
        kind = "responses"
    seconds = provider.timeout if provider.timeout > 0 else DEFAULT_PROVIDER_TIMEOUT
    # The model is left out of the check, since a client may have named it.
    problem = unusable_credentials(Target(target.provider_name, provider, "", None, {}))
    url = url_of(provider.endpoint, _PATHS[kind])
    return _Endpoint(kind, url, headers_for(provider), seconds, problem)


def _passed_on(exchange: Exchange, target: Target) -> dict[str, str]:
    """Return the headers in which the client chooses features, unless the config sets them."""
    names = (exchange.headers.keys() & _PASSED_ON) - set(map(str.lower, target.provider.headers))
    passed = {name: exchange.headers[name] for name in sorted(names)}
    for name, value in passed.items():
        if not (value.isascii() and value.isprintable()):
            raise HttpError(400, f"the header {name} must be printable ASCII", "invalid_request")
    return passed


def _outgoing_body(
    job: Forwarding, provider: Format, target: Target, signatures: Signatures
) -> dict[str, Any]:
    """Translate the request, fit it to the target's model, and note the changes in the decision."""
    decision, abilities, client = job.decision, target.abilities, job.exchange.format
    body = body_of(decision.request)
    dropped = ROUTING_FIELDS.intersection(body)
    if isinstance(body.get("provider"), str):
        dropped |= {"provider"}
    if job.stream_headers is None and body.get("stream"):
        dropped |= {"stream", "stream_options"}
    if dropped:
        body = {name: value for name, value in body.items() if name not in dropped}
    notes: list[str] = []
    if client == provider == "responses":
        sent = passthrough_request(body, target)
    else:
        sent, notes = _translated(body, client, provider, target)
    # A client that names its model, in that model's format, knows best what it takes.
    if client != provider or not _is_named(decision, target):
        sent, changes = translate.fit_request(sent, provider, abilities)
        notes += changes
    if provider == "openai" and (signatures or abilities.thought_signatures):
        sent, lost = signatures.restore(_owner(job, target), sent, abilities.thought_signatures)
        notes += lost
    decision.adjustments = notes
    return sent


def _translated(
    body: dict[str, Any], client: Format, provider: Format, target: Target
) -> tuple[dict[str, Any], list[str]]:
    """Translate a request, and note what is left out. The Responses API is reached through chat."""
    notes: list[str] = []
    if client == "responses":
        (body, notes), client = chat_request(body), "openai"
    sent = translate.translate_request(
        body,
        client,
        "openai" if provider == "responses" else provider,
        model=target.model,
        default_max_tokens=target.catalog_row.max_output_tokens if target.catalog_row else None,
        abilities=target.abilities,
    )
    if target.extra_body:
        sent = target.extra_body | sent
    return responses_request(sent) if provider == "responses" else (sent, notes)


def _is_named(decision: Decision, target: Target) -> bool:
    return (
        decision.decided_by in _NAMING_STAGES
        and target is decision.targets[0]
        and not decision.overrides
    )


def _owner(job: Forwarding, target: Target) -> tuple[str, str]:
    return job.exchange.client, target.name


async def _relay(
    job: Forwarding,
    response: ClientResponse,
    source: Format,
    target: Target,
    signatures: Signatures,
) -> None:
    """Pass a stream on. Until its first event has gone to the client, a fault can fall back."""
    assert job.stream_headers is not None
    exchange, problem = job.exchange, None
    stream = f'the stream from provider "{target.provider_name}"'
    relay = StreamRelay(source, exchange.format, body_of(job.decision.request), target.redact)
    try:
        while not relay.ended and (chunk := await _next_chunk(response, relay)):
            if not (events := relay.feed(chunk)):
                continue
            if exchange.status is None:
                if not relay.has_relayed:  # All that there is to send is an error.
                    break
                await exchange.begin(200, EVENTS, [*job.stream_headers(target), *NO_CACHING])
            await exchange.write(events)
    except TransportError as error:
        problem = f"{stream} broke ({error})"
    finally:
        signatures.keep(_owner(job, target), relay.signatures.found)
        if exchange.status is not None:
            job.answer.set_usage(target, relay.usage)
    ending = relay.finish(problem)
    if exchange.status is None:
        why = redact(target, relay.error or problem or "it was empty")
        raise AttemptError(502, f"{stream} failed at once: {why}", transient=True)
    job.answer.stream_broke = bool(relay.error)
    await exchange.write(ending, last=True)
    if relay.error is None and not response.content.is_eof():
        # A connection is used again only if its body was read to the end, which follows [DONE].
        with suppress(TransportError, TimeoutError):
            async with asyncio.timeout(_SECONDS_FOR_END_OF_BODY):
                await read_chunk(response)


async def _next_chunk(response: ClientResponse, relay: StreamRelay) -> bytes:
    """If the client leaves once it has the whole reply, the token counts that follow are still read."""
    try:
        return await read_chunk(response)
    except asyncio.CancelledError:
        with suppress(TransportError, TimeoutError):
            async with asyncio.timeout(_SECONDS_FOR_USAGE):
                while relay.awaits_usage and (chunk := await read_chunk(response)):
                    relay.feed(chunk)
        raise


async def deliver(exchange: Exchange, body: bytes, request: Any, headers: Headers) -> None:
    """Send a whole reply, as a stream if the client asked for one."""
    if not request.get("stream"):
        await exchange.reply(200, body, headers)
        return
    try:
        events = translate.reply_as_stream(loads(body), exchange.format, request)
    except BadReplyError:
        raise AttemptError(502, "the provider's reply cannot be turned into a stream") from None
    await exchange.reply(200, events, [*headers, *NO_CACHING], EVENTS)
