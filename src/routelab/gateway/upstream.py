"""The hop to providers, on pyreqwest: httpx would cost ten times what routing does."""

from collections.abc import Mapping
from datetime import timedelta
from functools import lru_cache

from pyreqwest.client import Client, ClientBuilder
from pyreqwest.exceptions import NetworkError, PyreqwestError
from pyreqwest.request import StreamRequest
from pyreqwest.response import Response

from routelab.providers.transport import Reply, TransportError

MAX_REPLY_BYTES = 64 * 2**20
_READ_AHEAD_BYTES = 2**20

_duration = lru_cache(maxsize=64)(lambda seconds: timedelta(seconds=seconds))


class Upstream:
    """Also the transport of the gateway's classifier calls."""

    def __init__(self) -> None:
        self._clients: dict[float | None, Client] = {}

    def open(self, pause: float | None = None) -> Client:
        """`pause` is the longest silence allowed inside a reply."""
        if (client := self._clients.get(pause)) is None:
            # A redirect would carry the provider's key to wherever it points.
            builder = (
                ClientBuilder()
                .follow_redirects(False)
                .error_for_status(False)
                .user_agent("routelab")
            )
            client = self._clients[pause] = (
                builder.read_timeout(_duration(pause)) if pause else builder
            ).build()
        return client

    def stream(
        self, url: str, headers: Mapping[str, str], content: bytes, pause: float
    ) -> StreamRequest:
        request = self.open(pause).post(url).headers(headers).body_bytes(content)
        return request.streamed_read_buffer_limit(0).build_streamed()

    async def post(
        self,
        url: str,
        headers: Mapping[str, str],
        content: bytes,
        limit: int = MAX_REPLY_BYTES,
        seconds: float | None = None,
    ) -> Reply:
        try:
            request = (
                self.open()
                .post(url)
                .headers(headers)
                .body_bytes(content)
                .streamed_read_buffer_limit(_READ_AHEAD_BYTES)
            )
            async with (
                request.timeout(_duration(seconds)) if seconds else request
            ).build_streamed() as response:
                return await whole(response, limit)
        except (PyreqwestError, ValueError) as error:
            raise failure(error) from None

    async def close(self) -> None:
        for client in self._clients.values():
            await client.close()
        self._clients.clear()


async def whole(response: Response, limit: int = MAX_REPLY_BYTES) -> Reply:
    status = response.status
    headers: Mapping[str, str] = {} if status == 200 else dict(response.headers.items())
    declared = response.get_header("content-length")
    if declared is not None and int(declared) <= limit:
        return Reply(status, headers, bytes(await response.bytes()))
    body, reader = bytearray(), response.body_reader
    while (chunk := await reader.read_chunk()) is not None:
        body += chunk
        if len(body) > limit:
            return Reply(status, headers, None)
    return Reply(status, headers, bytes(body))


def failure(error: Exception) -> TransportError:
    """The kind of fault alone: the library's own message quotes the URL, which may hold a key."""
    return TransportError(type(error).__name__, isinstance(error, NetworkError))
