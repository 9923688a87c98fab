"""One HTTP exchange over ASGI. A web framework would double the cost of a request."""

import asyncio
import logging
import time
import zlib
from collections.abc import Awaitable, Callable, MutableMapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from urllib.parse import quote

import orjson
import zstandard

from routelab.core.request import MAX_BODY_BYTES
from routelab.providers.translate import Format, StreamRelay, error_body

Scope = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Scope]]
Send = Callable[[Scope], Awaitable[None]]
Headers = Sequence[tuple[bytes, bytes]]
Handler = Callable[["Exchange"], Awaitable[None]]

JSON, EVENTS = b"application/json", b"text/event-stream"
CLIENT_LEFT = 499
MAX_HEADER_BYTES = 64 * 2**10
_FORMATS: dict[str, Format] = {"messages": "anthropic", "responses": "responses"}
_WATCH_SECONDS = 0.05
_MAX_HEADER_CHARS = 500
_PRINTABLE = "".join(chr(code) for code in range(32, 127) if chr(code) != "%")

log = logging.getLogger("routelab")


@dataclass(eq=False)
class HttpError(Exception):
    status: int
    message: str
    code: str | None = None
    headers: Headers = ()
    body: bytes | None = None
    """A provider's own error, to send in place of one made from the message."""

    def __str__(self) -> str:
        return self.message


@lru_cache(maxsize=4096)
def header_value(text: str) -> bytes:
    """Percent-encode a name or reason, since a line break in it would start a new header."""
    return quote(text[:_MAX_HEADER_CHARS].strip(), _PRINTABLE, errors="replace").encode()


class Exchange:
    """One request and its reply."""

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.started = time.perf_counter()
        self.path: str = scope["path"]
        self.headers = {
            name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]
        }
        self.receive, self.send = receive, send
        self.format: Format = _FORMATS.get(self.path.rpartition("/")[2], "openai")
        self.client = ""
        self.status: int | None = None
        """Set once the reply has begun."""
        self.left = False
        self.task: asyncio.Task[Any] | None = None
        """The task to cancel if the client leaves. It is set once the body has been read."""
        self.watcher: asyncio.Task[None] | None = None

    async def json(self) -> dict[str, Any]:
        if sum(map(len, self.headers.values())) > MAX_HEADER_BYTES:
            limit = MAX_HEADER_BYTES >> 10
            raise HttpError(431, f"the headers are larger than the limit of {limit} KiB")
        if self.headers.get("content-type", "").startswith("multipart/"):
            raise HttpError(415, "the body must be JSON, not a form or an upload")
        try:
            parsed = orjson.loads(await self._body())
        except orjson.JSONDecodeError as error:
            raise HttpError(400, f"the body is not valid JSON: {error}", "invalid_json") from None
        if not isinstance(parsed, dict):
            raise HttpError(400, "the body must be a JSON object", "invalid_json")
        self.task = asyncio.current_task()
        return parsed

    async def _body(self) -> bytes:
        _require_within_limit(int(self.headers.get("content-length") or 0))
        parts, size = [], 0
        while True:
            message = await self.receive()
            if message["type"] == "http.disconnect":
                raise HttpError(CLIENT_LEFT, "the client left")
            parts.append(message.get("body", b""))
            _require_within_limit(size := size + len(parts[-1]))
            if not message.get("more_body"):
                break
        if (encoding := self.headers.get("content-encoding")) in (None, "identity"):
            return b"".join(parts)
        return await asyncio.to_thread(_decoded, b"".join(parts), encoding or "")

    async def begin(self, status: int, kind: bytes, headers: Headers) -> None:
        self.status, fields = status, [(b"content-type", kind), *headers]
        await self.send({"type": "http.response.start", "status": status, "headers": fields})

    async def write(self, chunk: bytes, last: bool = False) -> None:
        if last:
            self.task = None  # The server reports a finished reply as a disconnect.
        await self.send({"type": "http.response.body", "body": chunk, "more_body": not last})

    async def reply(
        self, status: int, body: bytes, headers: Headers = (), kind: bytes = JSON
    ) -> None:
        await self.begin(status, kind, [*headers, (b"content-length", b"%d" % len(body))])
        await self.write(body, last=True)

    async def refuse(self, error: HttpError, headers: Headers = ()) -> None:
        if self.status is None:
            # HTTP allows no body with these, so a rule that names one could not say why it refused.
            status = 400 if error.status < 200 or error.status in (204, 205, 304) else error.status
            body = error.body or orjson.dumps(
                error_body(self.format, status, str(error), error.code)
            )
            await self.reply(status, body, [*headers, *error.headers])

    async def give_up(self, status: int, message: str) -> None:
        """End the reply with an error, whether or not a stream has begun."""
        if self.status is None:
            await self.refuse(HttpError(status, message))
        elif self.task is not None:
            await self.write(StreamRelay(self.format, self.format, {}).finish(message), last=True)

    async def watch(self) -> None:
        await self.receive()
        if self.task is not None:
            self.left = True
            self.task.cancel()


def _require_within_limit(size: int) -> None:
    if size > MAX_BODY_BYTES:
        message = f"the body is larger than the limit of {MAX_BODY_BYTES >> 20} MiB"
        raise HttpError(413, message, "request_too_large")


def _decoded(body: bytes, encoding: str) -> bytes:
    try:
        if encoding.lower() == "zstd":
            reader = zstandard.ZstdDecompressor().stream_reader(body, read_across_frames=True)
            plain: bytes = reader.read(MAX_BODY_BYTES + 1)
        elif encoding.lower() in ("gzip", "deflate"):
            plain = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(body, MAX_BODY_BYTES + 1)
        else:
            raise HttpError(415, "the content-encoding must be gzip, deflate or zstd")
    except (zlib.error, zstandard.ZstdError):
        raise HttpError(400, f"the body is not valid {encoding}") from None
    _require_within_limit(len(plain))
    return plain


class App:
    """Dispatches by path, and cancels the work of clients who have gone."""

    routes: dict[str, tuple[str, Handler]]

    def __init__(self) -> None:
        self.in_flight: set[Exchange] = set()

    async def start(self) -> None:
        """Runs before the first request."""

    async def stop(self) -> None:
        """Runs after the last request."""

    def admit(self, exchange: Exchange) -> None:
        """Raises HttpError unless this caller may use this path."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._lifespan(receive, send)
            return
        exchange = Exchange(scope, receive, send)
        self.in_flight.add(exchange)
        try:
            self.admit(exchange)
            if (route := self.routes.get(exchange.path)) is None:
                paths = ", ".join(self.routes)
                raise HttpError(404, f"there is no such path. The paths are: {paths}")
            method, handler = route
            if scope["method"] != method:
                allowed = [(b"allow", method.encode())]
                raise HttpError(405, f"this path takes {method}", headers=allowed)
            await handler(exchange)
        except HttpError as error:
            await exchange.refuse(error)
        except asyncio.CancelledError:
            if not exchange.left:  # It has outlasted the wait at shutdown.
                await exchange.give_up(503, "the server is shutting down")
        except Exception:
            log.exception("A request failed because of a fault in routelab.")
            await exchange.give_up(500, "the server has a fault, which its log describes")
        finally:
            self.in_flight.discard(exchange)
            if exchange.watcher is not None:
                exchange.watcher.cancel()

    async def _lifespan(self, receive: Receive, send: Send) -> None:
        await receive()
        await self.start()
        watcher = asyncio.create_task(self._watch_slow_requests())
        await send({"type": "lifespan.startup.complete"})
        await receive()
        if self.in_flight:  # They have just been cancelled, and have yet to be recorded.
            await asyncio.sleep(_WATCH_SECONDS)
        watcher.cancel()
        await self.stop()
        await send({"type": "lifespan.shutdown.complete"})

    async def _watch_slow_requests(self) -> None:
        """Only requests that take a while get a task to watch their client."""
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            for exchange in self.in_flight:
                if exchange.task is not None and exchange.watcher is None:
                    exchange.watcher = asyncio.create_task(exchange.watch())
