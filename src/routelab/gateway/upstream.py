"""The gateway's HTTP client, on aiohttp. httpx would cost several times what routing does."""

import asyncio
import math
import os
import re
import ssl
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from ipaddress import ip_address, ip_network
from urllib.request import getproxies, proxy_bypass

import aiohttp
import certifi
from aiohttp import ClientResponse
from yarl import URL

from routelab.core.errors import ConfigError
from routelab.providers.transport import Reply, TransportError, TransportTimeoutError

MAX_REPLY_BYTES = 64 * 2**20
_MAX_HEADER_BYTES = 64 * 2**10
_IDLE_CONNECTION_SECONDS = 55.0
"""Just under the minute after which many load balancers close a connection."""
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_FAULTS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError, ValueError)
_NOT_SENT = (
    (aiohttp.ClientConnectorCertificateError, "its certificate is not trusted", False),
    (aiohttp.ClientHttpProxyError, "the proxy refused the connection", True),
    (aiohttp.ClientConnectorError, "no connection", True),
    (aiohttp.NonHttpUrlClientError | ValueError, "its endpoint or a header is not valid", False),
)
"""Faults that come before a request is sent: the type, the cause, and whether it is transient."""


class Upstream:
    """Calls providers, for answers and for classifiers. Every fault is a TransportError."""

    def __init__(self) -> None:
        self._session: aiohttp.ClientSession | None = None
        self._tls = _tls_context()

    def open(self) -> aiohttp.ClientSession:
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(
                    ssl=self._tls, limit=0, keepalive_timeout=_IDLE_CONNECTION_SECONDS
                ),
                cookie_jar=aiohttp.DummyCookieJar(),  # Clients must not share a provider's cookies.
                headers={"user-agent": "routelab"},
                max_field_size=_MAX_HEADER_BYTES,
            )
        return self._session

    async def stream(
        self, url: str, headers: Mapping[str, str], content: bytes, silence: float
    ) -> ClientResponse:
        """Start a call whose reply may pause for `silence` seconds. The caller must release it."""
        try:
            async with asyncio.timeout(silence):  # aiohttp's clock starts once all is sent.
                return await self._start(url, headers, content, _timeout(None, silence))
        except _FAULTS as error:
            raise _transport_error(error) from None

    async def post(
        self,
        url: str,
        headers: Mapping[str, str],
        content: bytes,
        limit: int = MAX_REPLY_BYTES,
        seconds: float | None = None,
    ) -> Reply:
        try:
            response = await self._start(url, headers, content, _timeout(seconds, None))
        except _FAULTS as error:
            raise _transport_error(error) from None
        return await read_reply(response, limit)

    async def _start(
        self, url: str, headers: Mapping[str, str], content: bytes, timeout: aiohttp.ClientTimeout
    ) -> ClientResponse:
        # Requests that arrived together are all routed before any is sent, which keeps the
        # processor's caches warm.
        await asyncio.sleep(0)
        address, proxy = _address_and_proxy(url, tuple(headers))
        return await self.open().post(
            address,
            data=aiohttp.BytesPayload(content),
            headers=headers,
            proxy=proxy,
            timeout=timeout,
            allow_redirects=False,  # A redirect would carry the key to wherever it points.
        )

    async def close(self) -> None:
        if self._session is not None:
            await self._session.close()
            self._session = None


async def read_chunk(response: ClientResponse) -> bytes:
    """Return all of the body that has arrived since the last read, or nothing at its end."""
    try:
        return await response.content.readany()
    except _FAULTS as error:
        raise _transport_error(error) from None


async def read_reply(response: ClientResponse, limit: int = MAX_REPLY_BYTES) -> Reply:
    parts, size = [], 0
    try:
        while chunk := await read_chunk(response):
            parts.append(chunk)
            if (size := size + len(chunk)) > limit:
                return Reply(response.status, response.headers, None)
        return Reply(response.status, response.headers, b"".join(parts))
    finally:
        response.release()  # Before the body's end, this hangs up and stops the provider's work.


def _tls_context() -> ssl.SSLContext:
    """Trust the same authorities as httpx does, so that `serve` and `run` reach the same hosts."""
    file, folder = os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR")
    if folder and not file:
        return ssl.create_default_context(capath=folder)
    try:
        return ssl.create_default_context(cafile=file or certifi.where())
    except OSError:
        raise ConfigError(
            f"SSL_CERT_FILE is {file}, which is not a file of certificates."
        ) from None


@lru_cache(maxsize=64)
def _timeout(total: float | None, silence: float | None) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(total=total, sock_read=silence, ceil_threshold=math.inf)


@lru_cache(maxsize=256)
def _address_and_proxy(url: str, header_names: tuple[str, ...]) -> tuple[URL, URL | None]:
    """aiohttp's `trust_env` would use two threads on each call, and send passwords from .netrc."""
    if not all(map(_HEADER_NAME.fullmatch, header_names)):
        raise ValueError("A header name is malformed.")  # aiohttp would send it as it is.
    address, proxies = URL(url), getproxies()
    if (
        "authorization" in header_names
    ):  # A password in the URL needs that header too. The key wins.
        address = address.with_user(None)
    proxy = proxies.get(address.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(f"{address.host}:{address.port}"):
        return address, None
    for exempt in proxies.get("no", "").split(","):  # urllib knows names, but not 10.0.0.0/8.
        with suppress(ValueError):
            if ip_address(address.host or "") in ip_network(exempt.strip(), strict=False):
                return address, None
    parsed = URL(proxy if "://" in proxy else f"http://{proxy}")
    if parsed.scheme not in ("http", "https"):
        raise TransportError("the proxy must be http:// or https://", transient=False, sent=False)
    return address, parsed


def _transport_error(error: Exception) -> TransportError:
    """Name only the kind of fault, since aiohttp's message quotes the URL, which may hold a key."""
    if isinstance(error, TimeoutError):
        return TransportTimeoutError("timed out", transient=False)
    for kind, cause, transient in _NOT_SENT:
        if isinstance(error, kind):
            return TransportError(cause, transient, sent=False)
    return TransportError("connection lost", transient=True)
