"""What a model call needs from an HTTP library, and its implementation on httpx."""

from collections.abc import Mapping
from contextlib import aclosing
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple, Protocol

if TYPE_CHECKING:
    import ssl

    import httpx


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes | None
    """None if it was longer than the limit."""


class TransportError(Exception):
    def __init__(self, cause: str, transient: bool, sent: bool = True) -> None:
        super().__init__(cause)
        self.transient = transient
        """The fault may be gone in a moment."""
        self.sent = sent
        """False if the request surely never reached the provider, which then cannot bill it."""


class TransportTimeoutError(TransportError):
    """The provider took too long."""


class Transport(Protocol):
    def open(self) -> object:
        """Do any slow setup now, so that it is not counted in a call's latency."""

    async def post(
        self, url: str, headers: Mapping[str, str], content: bytes, limit: int
    ) -> Reply: ...

    async def close(self) -> None: ...


class HttpxTransport:
    """Nothing is loaded until the first call: certificates take longer than most cached runs do.

    httpx searches all of a client's connections several times for each request, so each call in
    flight borrows a client of its own.
    """

    def __init__(self, transport: "httpx.AsyncBaseTransport | None" = None) -> None:
        self._transport = transport
        self._certificates: ssl.SSLContext | None = None
        self._clients: list[httpx.AsyncClient] = []
        self._idle: list[httpx.AsyncClient] = []

    def open(self) -> None:
        if self._idle:
            return
        import httpx

        if self._transport is None:
            self._certificates = self._certificates or httpx.create_ssl_context()
            self._clients.append(httpx.AsyncClient(verify=self._certificates, timeout=None))
        elif not self._clients:  # A caller's transport is one pool, to be closed once.
            self._clients.append(httpx.AsyncClient(transport=self._transport, timeout=None))
        self._idle.append(self._clients[-1])

    async def post(self, url: str, headers: Mapping[str, str], content: bytes, limit: int) -> Reply:
        import httpx

        self.open()
        client = self._idle.pop()
        try:
            # Made by hand, since a client's own way parses the URL twice and gathers cookies.
            fields = {**client.headers, **headers}
            request = httpx.Request("POST", _parsed(url), headers=fields, content=content)
            async with aclosing(await client.send(request, stream=True)) as response:
                body = bytearray()
                async for chunk in response.aiter_bytes():
                    body += chunk
                    if len(body) > limit:
                        return Reply(response.status_code, response.headers, None)
                return Reply(response.status_code, response.headers, bytes(body))
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            transient = isinstance(error, httpx.NetworkError | httpx.RemoteProtocolError)
            unconnected = httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError
            invalid = httpx.InvalidURL | httpx.UnsupportedProtocol | httpx.LocalProtocolError
            sent = not isinstance(error, unconnected | invalid)
            raise TransportError(f"{type(error).__name__}: {error}", transient, sent) from None
        finally:
            self._idle.append(client)

    async def close(self) -> None:
        for client in self._clients:
            await client.aclose()


@lru_cache(maxsize=256)
def _parsed(url: str) -> "httpx.URL":
    import httpx

    return httpx.URL(url)
