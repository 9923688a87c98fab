"""The one thing that a classifier's call needs from an HTTP library, and httpx's way to do it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple, Protocol

if TYPE_CHECKING:
    import httpx


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes | None
    """None if it was longer than the limit."""


class TransportError(Exception):
    def __init__(self, cause: str, passing: bool) -> None:
        super().__init__(cause)
        self.passing = passing
        """The fault may be gone in a moment."""


class Transport(Protocol):
    def open(self) -> object:
        """Get ready, so that no call's time includes it."""

    async def post(
        self, url: str, headers: Mapping[str, str], content: bytes, limit: int
    ) -> Reply: ...

    async def close(self) -> None: ...


class HttpxTransport:
    """Nothing is loaded until the first call: certificates take longer than most cached runs do."""

    def __init__(self, transport: "httpx.AsyncBaseTransport | None" = None) -> None:
        self._transport = transport
        self._http: httpx.AsyncClient | None = None

    def open(self) -> "httpx.AsyncClient":
        import httpx

        if self._http is None:
            limits = httpx.Limits(max_connections=None, max_keepalive_connections=None)
            self._http = httpx.AsyncClient(transport=self._transport, timeout=None, limits=limits)
        return self._http

    async def post(self, url: str, headers: Mapping[str, str], content: bytes, limit: int) -> Reply:
        import httpx

        try:
            async with self.open().stream(
                "POST", url, headers=headers, content=content
            ) as response:
                body = bytearray()
                async for chunk in response.aiter_bytes():
                    body += chunk
                    if len(body) > limit:
                        return Reply(response.status_code, response.headers, None)
                return Reply(response.status_code, response.headers, bytes(body))
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            passing = isinstance(error, httpx.NetworkError | httpx.RemoteProtocolError)
            raise TransportError(f"{type(error).__name__}: {error}", passing) from None

    async def close(self) -> None:
        if self._http is not None:
            await self._http.aclose()
