"""The hop to providers, on wreq.

httpx would cost ten times what routing does, and pyreqwest cannot abort a call that is still
waiting for its reply, so a client who left would go on paying.
"""

import asyncio
import os
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from datetime import timedelta
from functools import lru_cache
from pathlib import Path

from wreq import Client, Response, exceptions, redirect
from wreq.runtime import Runtime

from routelab.core.errors import ConfigError
from routelab.providers.transport import Reply, TransportError

MAX_REPLY_BYTES = 64 * 2**20
TIMED_OUT = "timed out"
_PASSING = (
    exceptions.BodyError,
    exceptions.ConnectionError,
    exceptions.ConnectionResetError,
    exceptions.DecodingError,
    exceptions.ProxyConnectionError,
    exceptions.RequestError,
)
_INVALID = (exceptions.BuilderError, RuntimeError)
_FAULTS = (*_PASSING, *_INVALID, exceptions.TimeoutError, exceptions.TlsError)

_duration = lru_cache(maxsize=64)(lambda seconds: timedelta(seconds=seconds))


class Upstream:
    """Also the transport of the gateway's classifier calls. Every fault is a TransportError."""

    def __init__(self) -> None:
        self._client: Client | None = None
        named = os.environ.get("SSL_CERT_FILE")
        self._authorities = Path(named) if named else None
        if self._authorities and not self._authorities.is_file():
            raise ConfigError(f"SSL_CERT_FILE is {named}, which is not a file.")

    def open(self) -> Client:
        if self._client is None:
            self._client = Client(
                runtime=Runtime(workers=1, work_steal=False),
                # A redirect would carry the provider's key to wherever it points.
                redirect=redirect.Policy.none(),
                user_agent="routelab",
                tls_verify=self._authorities or True,
            )
        return self._client

    async def stream(
        self, url: str, headers: Mapping[str, str], content: bytes, pause: float
    ) -> Response:
        """`pause` is the longest silence allowed. Read the body with `chunks` or `whole`."""
        try:
            return await self.open().post(
                url, headers=headers, body=content, read_timeout=_duration(pause)
            )
        except _FAULTS as error:
            raise _failure(error) from None

    async def post(
        self,
        url: str,
        headers: Mapping[str, str],
        content: bytes,
        limit: int = MAX_REPLY_BYTES,
        seconds: float | None = None,
    ) -> Reply:
        # Requests that came together are then routed together and sent together, which keeps
        # the processor's caches warm and wakes the sending thread once.
        await asyncio.sleep(0)
        try:
            send = self.open().post
            if seconds is None:
                response = await send(url, headers=headers, body=content)
            else:
                response = await send(
                    url, headers=headers, body=content, timeout=_duration(seconds)
                )
        except _FAULTS as error:
            raise _failure(error) from None
        return await whole(response, limit)

    async def close(self) -> None:
        if self._client is not None:
            self._client.close()
            self._client = None


def is_events(response: Response) -> bool:
    kind = bytes(response.headers.get("content-type") or b"")
    return response.status.as_int() == 200 and b"json" not in kind


async def chunks(response: Response) -> AsyncGenerator[bytes]:
    """Closing this before its end drops the connection, which stops the provider's work."""
    try:
        async with response.stream() as parts:
            async for part in parts:
                if isinstance(part, memoryview):  # Else it is a trailer.
                    yield bytes(part)
    except _FAULTS as error:
        raise _failure(error) from None


async def whole(response: Response, limit: int = MAX_REPLY_BYTES) -> Reply:
    headers = {}
    if (status := response.status.as_int()) != 200:
        headers = {str(name, "latin-1"): str(it, "latin-1") for name, it in response.headers}
    if (declared := response.content_length) is not None and declared <= limit:
        try:
            return Reply(status, headers, bytes(await response.bytes()))
        except _FAULTS as error:
            raise _failure(error) from None
    body = bytearray()
    async with aclosing(chunks(response)) as parts:
        async for part in parts:
            body += part
            if len(body) > limit:
                return Reply(status, headers, None)
    return Reply(status, headers, bytes(body))


def _failure(error: Exception) -> TransportError:
    """The kind of fault alone: the library's own message quotes the URL, which may hold a key."""
    if isinstance(error, exceptions.TimeoutError) or "TimedOut" in str(error):
        return TransportError(TIMED_OUT, passing=False)
    if isinstance(error, _INVALID):
        return TransportError("its endpoint or a header is not valid", passing=False, sent=False)
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return TransportError("its certificate is not trusted", passing=False, sent=False)
    unreached = isinstance(error, exceptions.ConnectionError | exceptions.ProxyConnectionError)
    return TransportError(
        "no connection" if unreached else "connection lost",
        isinstance(error, _PASSING),
        not unreached,
    )
