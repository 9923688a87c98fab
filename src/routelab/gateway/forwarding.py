"""Getting one request answered: retries, cooldowns, fallbacks, and relaying the reply."""

import asyncio
import math
import re
import time
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from typing import Any

import orjson

from routelab.catalog.prices import Usage, cost_of
from routelab.config.schema import DEFAULT_PROVIDER_TIMEOUT
from routelab.core.errors import DataError
from routelab.gateway.http import EVENTS, Exchange, Headers, HttpError
from routelab.gateway.upstream import TIMED_OUT, Upstream, chunks, is_events, whole
from routelab.providers.billing import completed, estimate_usage, may_be_billed
from routelab.providers.client import MAX_RETRY_AFTER, redact, retry_after, unusable_credentials
from routelab.providers.targets import Target
from routelab.providers.translate import (
    BadReplyError,
    Format,
    StreamRelay,
    reply_as_stream,
    translate_reply,
    translate_request,
)
from routelab.providers.translate.fields import loads
from routelab.providers.transport import Reply, TransportError
from routelab.providers.wire import dumps, error_text, headers_for, read_usage
from routelab.routing.budgets import Budgets
from routelab.routing.callers import ROUTING_FIELDS
from routelab.routing.decision import Decision, RefusedError

_COOLDOWN_SECONDS = 5.0
_SECONDS_TO_LINGER = 0.1
_SECONDS_FOR_USAGE = 2.0
_ASSUMED_OUTPUT_TOKENS = 4096
"""For a request with no limit on its reply, to a model with none in the catalog."""
_PATHS = {"openai": "/chat/completions", "anthropic": "/v1/messages"}
_PASSED_ON = ("anthropic-beta", "anthropic-version")
_OVERFLOW = re.compile(r"context.{0,12}(length|window)|too long|too many tokens", re.IGNORECASE)
_SHAPES = {"openai": "choices", "anthropic": "content"}
NO_CACHING = [(b"cache-control", b"no-cache"), (b"x-accel-buffering", b"no")]


class AttemptError(HttpError):
    def __init__(
        self,
        status: int,
        message: str,
        *,
        again: bool = False,
        final: bool = False,
        headers: Headers = (),
    ) -> None:
        super().__init__(status, message, "provider_error", headers)
        self.again, self.final = again, final


@dataclass(slots=True)
class Answer:
    """What came of forwarding. It fills in as the work goes, so a cancelled one still tells."""

    target: Target | None = None
    body: bytes | None = None
    """The reply in the client's format, unless it was streamed as it came."""
    usage: Usage | None = None
    cost: float | None = None
    broke: str | None = None
    failures: list[tuple[str, int]] = field(default_factory=list)
    wasted: float = 0.0
    """What a weak reply cost that the client never got."""
    unbilled: bool = False
    """The latest attempt surely cost nothing: it was never sent, or the provider refused it."""

    def priced(self, target: Target, usage: Usage) -> None:
        self.target, self.usage, self.cost = target, usage, cost_of(usage, target.catalog_row)


@dataclass(frozen=True, slots=True)
class _Endpoint:
    """What is the same for every call to one provider and model."""

    format: Format
    url: str
    headers: dict[str, str]
    seconds: float
    problem: str | None


class Forwarder:
    """Belongs to one loaded config."""

    def __init__(
        self, upstream: Upstream, cooling_until: dict[str, float], budgets: Budgets
    ) -> None:
        self._budgets = budgets if budgets else None
        self._upstream, self._cooling_until = upstream, cooling_until
        self._doors: dict[str, _Endpoint] = {}

    async def forward(
        self,
        exchange: Exchange,
        decision: Decision,
        answer: Answer,
        describe: Callable[[Target], Headers] | None,
    ) -> None:
        """With `describe`, which gives the reply's headers, a stream is relayed as it comes."""
        named = decision.decided_by in ("literal", "passthrough")
        error: AttemptError | None = None
        for target in decision.targets:
            if (wait := self._cooling_until.get(target.provider_name, 0) - time.time()) > 0:
                problem = AttemptError(
                    429,
                    f'provider "{target.provider_name}" is rate limited',
                    headers=_retry_in(wait),
                )
                if named and target is decision.targets[0]:
                    raise problem
                error = error or problem
                continue
            for _ in range(target.provider.retry_max + 1):
                try:
                    await self._attempt(exchange, decision, target, answer, describe)
                except RefusedError as refusal:
                    if error is None:
                        decision.refuse(refusal)
                        raise HttpError(refusal.status, str(refusal), refusal.code) from None
                    break  # The client is told why the attempt before this one failed.
                except AttemptError as failed:
                    # That a fallback cannot take the request does not make it a bad request.
                    error = (
                        failed if error is None or failed.status != 400 or failed.final else error
                    )
                    answer.failures.append((target.name, failed.status))
                    if not (failed.again or (named and failed.status == 429)):
                        break
                else:
                    return
            assert error is not None
            overflowed = decision.escalation is not None and _OVERFLOW.search(str(error))
            if (error.final and not overflowed) or (named and error.status == 429):
                break
        assert error is not None
        raise error

    async def _attempt(
        self,
        exchange: Exchange,
        decision: Decision,
        target: Target,
        answer: Answer,
        describe: Callable[[Target], Headers] | None,
    ) -> None:
        door = self._doors.get(target.provider_name) or self._door(target)
        if door.problem:
            raise AttemptError(502, door.problem)
        content = _outgoing(decision, exchange.format, door.format, target, describe is not None)
        headers = door.headers
        if exchange.format == door.format == "anthropic":
            headers = headers | _passed_on(exchange, target)
        if self._budgets is None:
            await self._send(exchange, decision, target, answer, describe, door, headers, content)
            return
        row = target.catalog_row
        longest = (row and row.max_output_tokens) or _ASSUMED_OUTPUT_TOKENS
        estimated = estimate_usage(content, {**target.extra_body, **decision.request.body}, longest)
        reservation = await self._budgets.reserve(decision, target, estimated)
        answer.unbilled = False
        try:
            await self._send(exchange, decision, target, answer, describe, door, headers, content)
        finally:
            if answer.unbilled:
                reservation.release()
            else:
                usage = completed(answer.usage or Usage(), estimated)
                reservation.settle(answer.cost, self._budgets.estimate(target, usage))

    async def _send(
        self,
        exchange: Exchange,
        decision: Decision,
        target: Target,
        answer: Answer,
        describe: Callable[[Target], Headers] | None,
        door: _Endpoint,
        headers: dict[str, str],
        content: bytes,
    ) -> None:
        try:
            if describe is None:
                reply = await self._upstream.post(door.url, headers, content, seconds=door.seconds)
            else:
                response = await self._upstream.stream(door.url, headers, content, door.seconds)
                if is_events(response):
                    relay = StreamRelay(
                        door.format, exchange.format, dict(decision.request.body), target.redact
                    )
                    async with aclosing(chunks(response)) as parts:
                        await _relay(exchange, parts, relay, target, answer, describe)
                    return
                reply = await whole(response)
        except TransportError as cause:
            answer.unbilled = not cause.sent
            status = 504 if str(cause) == TIMED_OUT else 502
            message = f'provider "{target.provider_name}" gave no reply ({cause})'
            raise AttemptError(status, message, again=cause.passing) from None
        answer.unbilled = not may_be_billed(reply.status)
        self._accept(reply, door.format, exchange.format, target, answer)

    def _accept(
        self, reply: Reply, source: Format, client: Format, target: Target, answer: Answer
    ) -> None:
        parsed = loads(reply.body or b"")
        name, status = target.provider_name, reply.status
        if (
            status < 300
            and isinstance(parsed, dict)
            and isinstance(parsed.get(_SHAPES[source]), list)
        ):
            try:
                answer.body = (
                    reply.body
                    if source == client
                    else dumps(translate_reply(parsed, source, client))
                )
            except (BadReplyError, DataError) as error:
                raise AttemptError(
                    502,
                    f'provider "{name}" sent a reply that cannot be read: {redact(target, str(error))}',
                ) from None
            answer.priced(target, read_usage(parsed))
            return
        said = redact(
            target,
            error_text(parsed) or (reply.body or b"no usable body").decode("utf-8", "replace"),
        )
        message = f'provider "{name}" answered {status}: {said}'
        if status == 429:
            asked = retry_after(reply.headers)
            wait = min(_COOLDOWN_SECONDS if asked is None else asked, MAX_RETRY_AFTER)
            self._cooling_until[name] = time.time() + wait
            raise AttemptError(429, message, headers=_retry_in(wait))
        if 400 <= status < 500 and status != 408:
            raise AttemptError(status, message, final=True)
        raise AttemptError(status if status >= 500 else 502, message, again=True)

    def _door(self, target: Target) -> _Endpoint:
        provider = target.provider
        kind: Format = "anthropic" if provider.type == "anthropic" else "openai"
        seconds = provider.timeout if provider.timeout > 0 else DEFAULT_PROVIDER_TIMEOUT
        # The model is left out of the check, since a client may have named it.
        problem = unusable_credentials(Target(target.provider_name, provider, "", None, {}))
        door = self._doors[target.provider_name] = _Endpoint(
            kind, provider.endpoint + _PATHS[kind], headers_for(provider), seconds, problem
        )
        return door


def _passed_on(exchange: Exchange, target: Target) -> dict[str, str]:
    """The client's choice of features, unless the config makes its own."""
    fixed = {name.lower() for name in target.provider.headers}
    passed = {
        it: exchange.headers[it] for it in _PASSED_ON if it in exchange.headers and it not in fixed
    }
    for name, value in passed.items():
        if not (value.isascii() and value.isprintable()):
            raise HttpError(400, f"the header {name} must be printable ASCII", "invalid_request")
    return passed


def _retry_in(seconds: float) -> Headers:
    return [(b"retry-after", b"%d" % math.ceil(seconds))]


def _outgoing(
    decision: Decision, client: Format, provider: Format, target: Target, streamed: bool
) -> bytes:
    body: Any = decision.request.body
    dropped = ROUTING_FIELDS.intersection(body)
    if isinstance(body.get("provider"), str):
        dropped |= {"provider"}
    if not streamed and body.get("stream"):
        dropped |= {"stream", "stream_options"}
    if dropped:
        body = {name: it for name, it in body.items() if name not in dropped}
    row = target.catalog_row
    try:
        translated = translate_request(
            body,
            client,
            provider,
            model=target.model,
            default_max_tokens=row.max_output_tokens if row else None,
        )
        if target.extra_body:  # YAML allows numbers as keys, as in a logit_bias.
            return orjson.dumps(target.extra_body | translated, option=orjson.OPT_NON_STR_KEYS)
        return orjson.dumps(translated)
    except (DataError, orjson.JSONEncodeError) as error:
        raise AttemptError(
            400, f'the request cannot be sent to provider "{target.provider_name}": {error}'
        ) from None


async def _relay(
    exchange: Exchange,
    parts: AsyncIterator[bytes],
    relay: StreamRelay,
    target: Target,
    answer: Answer,
    describe: Callable[[Target], Headers],
) -> None:
    """Until the first event has gone to the client, a fault can still fall back."""
    problem = None
    try:
        while not relay.ended and (chunk := await _next_chunk(parts, relay)) is not None:
            if not (events := relay.feed(chunk)):
                continue
            if relay.error is not None and exchange.status is None:
                break
            if exchange.status is None:
                await exchange.begin(200, EVENTS, [*describe(target), *NO_CACHING])
            await exchange.write(events)
    except TransportError as error:
        problem = f'the stream from provider "{target.provider_name}" broke ({error})'
    finally:
        if exchange.status is not None:
            answer.priced(target, relay.usage)
    ending = relay.finish(problem)
    if exchange.status is None:
        why = redact(target, relay.error or problem or "it was empty")
        raise AttemptError(
            502,
            f'the stream from provider "{target.provider_name}" failed at once: {why}',
            again=True,
        )
    answer.broke = "the stream broke" if relay.error else None
    await exchange.write(ending, last=True)
    if relay.error is None:
        # A connection is used again only if its body was read to the end, which follows [DONE].
        with suppress(TransportError, TimeoutError):
            async with asyncio.timeout(_SECONDS_TO_LINGER):
                await anext(parts, None)


async def _next_chunk(parts: AsyncIterator[bytes], relay: StreamRelay) -> bytes | None:
    """If the client leaves once it has the whole reply, the bill that follows is still read."""
    if not relay.awaits_usage:
        return await anext(parts, None)
    reading = asyncio.ensure_future(anext(parts, None))
    try:
        return await asyncio.shield(reading)
    except asyncio.CancelledError:
        with suppress(TransportError, TimeoutError):
            async with asyncio.timeout(_SECONDS_FOR_USAGE):
                chunk = await reading
                while chunk is not None:
                    relay.feed(chunk)
                    chunk = None if relay.ended else await anext(parts, None)
        raise


async def deliver(exchange: Exchange, body: bytes, request: Any, headers: Headers) -> None:
    """A whole reply, in the form that the client asked for."""
    if not request.get("stream"):
        await exchange.reply(200, body, headers)
        return
    try:
        events = reply_as_stream(loads(body), exchange.format, request)
    except BadReplyError:
        raise HttpError(
            502, "the provider's reply cannot be turned into a stream", "provider_error"
        ) from None
    await exchange.reply(200, events, [*headers, *NO_CACHING], EVENTS)
