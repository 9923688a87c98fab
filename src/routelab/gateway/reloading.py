"""A server that swaps in new files without dropping a request, and keeps the old if they are bad."""

import asyncio
import gc
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Generic, TypeVar

import orjson

from routelab.core.errors import RoutelabError
from routelab.gateway import metrics
from routelab.gateway.access import Access
from routelab.gateway.http import App, Exchange, HttpError, log
from routelab.gateway.protections import WeakerConfigError
from routelab.gateway.upstream import Upstream

_POLL_SECONDS = 0.25
_OBJECTS_BETWEEN_COLLECTIONS = 20_000
"""High enough that the garbage collector does not keep scanning rows that await the writer."""


class Loaded:
    """What a server builds from its files."""

    access: Access
    watched: Sequence[Path]


L = TypeVar("L", bound=Loaded)


class ReloadingApp(App, ABC, Generic[L]):
    """A request uses the same `loaded` from start to end, even across a reload."""

    def __init__(self) -> None:
        super().__init__()
        self.metrics, self.upstream = metrics.Metrics(), Upstream()
        self._reload_error: RoutelabError | None = None
        self.loaded = self.load_at_start()
        self._stamps = _stamps(self.loaded.watched)
        self._reloading = asyncio.Lock()
        self.routes = {
            "/health": ("GET", self._health),
            "/metrics": ("GET", self._metrics),
            "/admin/reload": ("POST", self.reload_on_request),
        }

    @abstractmethod
    def load(self) -> L:
        """Read the files afresh. It runs on another thread, so it may touch nothing that serves."""

    def load_at_start(self) -> L:
        return self.load()

    @abstractmethod
    def health(self) -> dict[str, Any]: ...

    async def tick(self) -> None:
        """Runs a few times a second."""

    def adopt(self, loaded: L) -> None:
        self.loaded = loaded

    def admit(self, exchange: Exchange) -> None:
        try:
            self.loaded.access.admit(exchange)
        except HttpError as error:  # Counted but not stored, so that a stranger cannot fill a disk.
            self.metrics.add("denied", error.status)
            raise

    async def start(self) -> None:
        self.upstream.open()
        gc.freeze()  # Modules are never freed, so the garbage collector can skip them.
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        self._watcher = asyncio.create_task(self._watch())

    async def stop(self) -> None:
        self._watcher.cancel()
        await self.upstream.close()

    async def reload(self, load: Callable[[], L] | None = None) -> RoutelabError | None:
        """Returns what was wrong, if the old files stay in use."""
        async with self._reloading:
            self._stamps = _stamps(self.loaded.watched)
            try:
                loaded = await asyncio.to_thread(load or self.load)
            except RoutelabError as error:
                self.keep_old_setup(error)
            except Exception:
                log.exception("Reloading failed because of a fault in routelab.")
                self.keep_old_setup(RoutelabError("The server has a fault. See its log."))
            else:
                # A file that changed during the load keeps its old stamp, and is read again.
                stamps = _stamps(loaded.watched)
                self._stamps = {path: self._stamps.get(path, stamps[path]) for path in stamps}
                self._reload_error = None
                self.adopt(loaded)
                log.info("Reloaded.")
            self.metrics.add("reloads", "failed" if self._reload_error else "done")
            return self._reload_error

    def keep_old_setup(self, error: RoutelabError) -> None:
        self._reload_error = error
        log.warning(f"Not reloaded, so the old setup stays in use: {error}")

    async def reload_on_request(
        self, exchange: Exchange, load: Callable[[], L] | None = None
    ) -> None:
        if problem := await self.reload(load):
            code = "weaker_config" if isinstance(problem, WeakerConfigError) else "invalid_config"
            raise HttpError(400, str(problem), code)
        await exchange.reply(200, b'{"status":"reloaded"}')

    async def _watch(self) -> None:
        before = self._stamps
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            now = _stamps(self.loaded.watched)
            try:
                # A file that is still being written is left alone.
                if now == before != self._stamps and not self._reloading.locked():
                    await self.reload()
                await self.tick()
            except Exception:
                log.exception("Reloading failed, so the old setup stays in use.")
            before = now

    async def _health(self, exchange: Exchange) -> None:
        # It needs no key, so it says only that something is wrong. The log says why.
        error = self._reload_error
        state = self.health() | {
            "last_reload_failed": error is not None,
            "reload_would_weaken": error.sections if isinstance(error, WeakerConfigError) else [],
        }
        await exchange.reply(200, orjson.dumps({"status": "ok"} | state))

    async def _metrics(self, exchange: Exchange) -> None:
        self.metrics.gauges["requests_in_flight"] = len(self.in_flight) - 1
        await exchange.reply(200, self.metrics.render(), kind=metrics.CONTENT_TYPE)


def _stamps(paths: Sequence[Path]) -> dict[Path, tuple[int, int, int] | None]:
    stamps: dict[Path, tuple[int, int, int] | None] = dict.fromkeys(paths)
    for path in paths:
        with suppress(OSError):
            found = path.stat()
            stamps[path] = (found.st_mtime_ns, found.st_size, found.st_ino)
    return stamps
