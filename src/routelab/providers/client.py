"""Sends calls, and decides what a failure means: try the next target, wait, or stop."""

import asyncio
import json
import math
import random
import re
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from routelab.catalog.prices import cost_of
from routelab.config.document import VARIABLE
from routelab.config.schema import DEFAULT_PROVIDER_TIMEOUT
from routelab.core.errors import CredentialError
from routelab.core.ledger import Reservation
from routelab.providers.accounts import is_key_refused, is_out_of_credit
from routelab.providers.billing import may_be_billed
from routelab.providers.targets import Target
from routelab.providers.transport import Reply, Transport, TransportError
from routelab.providers.wire import Call, as_number, dig, error_text, read_usage

MAX_RETRY_AFTER = 300.0
_FIRST_BACKOFF = 0.5
_MAX_BACKOFF = 8.0
_MAX_ERROR_CHARS = 300
_MAX_CHARS_READ = 100_000
_SETUP_CODES = ("unsupported_parameter", "unsupported_value", "model_not_found")
# Anthropic gives such errors no code, but starts the message with the field's name.
_NAMES_A_SETTING = re.compile(r"\W*(temperature|top_p|max_tokens|thinking|output_config)\b")


@dataclass(frozen=True, slots=True)
class Attempt:
    """One try at one target: a reply, or the reason that there is none."""

    target: Target
    seconds: float
    reply: Any = None
    error: str | None = None
    replied: bool = False
    """The provider did the work and may charge for it, whether or not the reply is usable."""
    transient: bool = False
    """The fault may be gone in a moment."""
    unbilled: bool = False
    """It surely cost nothing: it was never sent, or the provider refused it."""
    bad_setup: bool = False
    """The provider refused the model, the address or a setting, so any other text would fail too."""

    @property
    def cost(self) -> float | None:
        return cost_of(read_usage(self.reply), self.target.catalog_row)


Reserve = Callable[[Target, Call], Awaitable[Reservation]]
"""Finds room in a ledger for one attempt, or raises."""


class WaitTooLongError(Exception):
    """A provider asked for a pause longer than a run should wait."""


class Client:
    """`retries` and `patient` suit a batch; the defaults suit a request that someone waits for.

    A patient client waits for `Retry-After`, and raises CredentialError in place of failing one
    call after another with the same bad key.
    """

    def __init__(self, transport: Transport, *, retries: int = 0, patient: bool = False) -> None:
        self._transport = transport
        self._retries = retries
        self._patient = patient
        self._resume_at: dict[str, float] = {}
        self._ended: CredentialError | WaitTooLongError | None = None
        """The error that stopped this client. Calls that were queued raise it without being sent."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._transport.close()

    def raise_if_ended(self) -> None:
        if self._ended is not None:
            raise type(self._ended)(str(self._ended))

    async def send(
        self,
        targets: Sequence[Target],
        build: Callable[[Target], Call],
        usable: Callable[[Attempt], bool],
        timeout: float,
        reserve: Reserve | None = None,
    ) -> list[Attempt]:
        """Try targets in order until a reply is usable, and return every attempt made.

        All attempts share `timeout`. Waiting between them does not count against it, because a
        rate limit is the batch's doing and says nothing about the classifier.
        """
        attempts: list[Attempt] = []
        for retry in range(self._retries + 1):
            again = []
            for target in targets:
                left = timeout - sum(attempt.seconds for attempt in attempts)
                if attempts and left <= 0:
                    return attempts
                call = build(target)
                reservation = await reserve(target, call) if reserve else None
                attempt = await self._attempt_and_settle(target, call, left, retry, reservation)
                attempts.append(attempt)
                if usable(attempt):
                    return attempts
                if attempt.transient:
                    again.append(target)
            targets = again
        return attempts

    async def _attempt_and_settle(
        self, target: Target, call: Call, left: float, retry: int, reservation: Reservation | None
    ) -> Attempt:
        """Make one attempt, and settle or release its reservation even if it is cancelled."""
        billed, cost = False, None
        try:
            await self._wait_for_endpoint(target, retry)
            billed = True
            attempt = await self._attempt(target, call, left)
            billed, cost = not attempt.unbilled, attempt.cost
            return attempt
        except (CredentialError, WaitTooLongError):
            billed = False
            raise
        finally:
            if reservation is not None and billed:
                reservation.settle(cost)
            elif reservation is not None:
                reservation.release()

    async def _wait_for_endpoint(self, target: Target, retry: int) -> None:
        endpoint = target.provider.endpoint
        if retry and self._resume_at.get(endpoint, 0) <= time.monotonic():
            backoff = min(_FIRST_BACKOFF * 2 ** (retry - 1), _MAX_BACKOFF)
            await asyncio.sleep(backoff * random.uniform(0.75, 1))
        # One pause holds back every call to the endpoint, and may grow while we wait.
        while (wait := self._resume_at.get(endpoint, 0) - time.monotonic()) > 0:
            await asyncio.sleep(wait)

    async def _attempt(self, target: Target, call: Call, left: float) -> Attempt:
        self.raise_if_ended()
        if problem := unusable_credentials(target):
            return self._refuse(target, 0.0, problem)
        self._transport.open()
        limit = target.provider.timeout
        limit = min(left, limit if limit > 0 else DEFAULT_PROVIDER_TIMEOUT)
        started = time.perf_counter()
        try:
            async with asyncio.timeout(limit):
                content = json.dumps(call.body, separators=(",", ":")).encode()
                response = await self._transport.post(
                    call.url, call.headers, content, call.max_reply_bytes
                )
        except TimeoutError:
            return Attempt(target, limit, error=f"no reply within {limit:.3g}s")
        except TransportError as error:
            failure = Attempt(target, time.perf_counter() - started, unbilled=not error.sent)
            return replace(failure, error=redact(target, str(error)), transient=error.transient)
        return self._interpret(target, time.perf_counter() - started, call, response)

    def _interpret(self, target: Target, seconds: float, call: Call, response: Reply) -> Attempt:
        status, body = response.status, response.body
        if body is None:
            error = f"the reply is larger than the limit of {call.max_reply_bytes:,} bytes"
            unbilled = not may_be_billed(status)
            return Attempt(target, seconds, error=error, replied=status < 300, unbilled=unbilled)
        try:
            reply = json.loads(body)
        except (ValueError, RecursionError):
            reply = None
        if status < 300:
            if not isinstance(reply, dict | list):
                return Attempt(target, seconds, error="the reply is not JSON")
            if not dig(reply, "error"):
                return Attempt(target, seconds, reply, replied=True)
            # OpenRouter sends its headers early, and then the real status in the body.
            status = int(as_number(dig(reply, "error", "code"), 400, 599) or status)
        said = redact(target, error_text(reply) or body.decode("utf-8", "replace"))
        error = f"HTTP {status}: {said}".removesuffix(": ")
        if is_out_of_credit(status, reply):
            problem = (
                f'Provider "{target.provider_name}" refused the account, which has no credit left '
                f"or has reached a spend limit ({error})."
            )
            return self._refuse(target, seconds, problem)
        if is_key_refused(status, said):
            problem = f'Provider "{target.provider_name}" refused the key or the account ({error}).'
            return self._refuse(target, seconds, problem)
        transient = status in (408, 429) or (status >= 500 and status != 501)
        if transient and self._patient and (wait := retry_after(response.headers)):
            if wait > MAX_RETRY_AFTER:
                self._ended = WaitTooLongError(
                    f'provider "{target.provider_name}" asked for a pause of {wait:,.0f} seconds'
                )
                raise self._ended
            endpoint = target.provider.endpoint
            resume_at = time.monotonic() + wait
            self._resume_at[endpoint] = max(self._resume_at.get(endpoint, 0), resume_at)
        return Attempt(
            target,
            seconds,
            error=error,
            transient=transient,
            unbilled=not may_be_billed(status),
            bad_setup=_is_about_the_setup(status, reply, said),
        )

    def _refuse(self, target: Target, seconds: float, problem: str) -> Attempt:
        if self._patient:
            self._ended = CredentialError(problem)
            raise self._ended
        return Attempt(target, seconds, error=problem, unbilled=True)


def _is_about_the_setup(status: int, reply: Any, said: str) -> bool:
    if status == 404 or dig(reply, "error", "code") in _SETUP_CODES:
        return True
    return status == 400 and bool(_NAMES_A_SETTING.match(said))


def unusable_credentials(target: Target) -> str | None:
    provider = target.provider
    secrets = (provider.key, *provider.headers.values())
    for setting in (provider.endpoint, target.model, *secrets):
        if unset := VARIABLE.search(setting):
            return (
                f'Provider "{target.provider_name}" needs the environment variable {unset[1]}, '
                "which is not set."
            )
    texts = (*secrets, *provider.headers)
    if not all(text.isascii() and text.strip().isprintable() for text in texts):
        return (
            f'The key or a header of provider "{target.provider_name}" holds a line break or '
            "another character that HTTP does not allow."
        )
    return None


def redact(target: Target, text: str) -> str:
    """What a provider said, as one short line with no key in it."""
    return " ".join(target.redact(text[:_MAX_CHARS_READ]).split())[:_MAX_ERROR_CHARS]


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The pause that a provider asked for, in seconds."""
    for name, unit in (("retry-after-ms", 1e-3), ("retry-after", 1.0)):
        if (value := headers.get(name)) is None:
            continue
        try:
            wait = float(value) * unit
        except ValueError:
            import email.utils

            if (date := email.utils.parsedate_tz(value)) is None:
                continue
            wait = email.utils.mktime_tz(date) - time.time()
        if math.isfinite(wait):
            return max(wait, 0.0)
    return None
