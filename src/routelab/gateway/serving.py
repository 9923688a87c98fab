"""Starts a server. Everything that can be wrong is found before the port opens."""

import logging
import signal
import socket
import tempfile
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

import uvicorn
from uvicorn.supervisors import Multiprocess

from routelab.core.errors import ConfigError, DataError
from routelab.core.interface import option
from routelab.core.redaction import Redactor, secrets_in_environment
from routelab.gateway.http import App, log
from routelab.gateway.protections import AcceptedConfig
from routelab.gateway.proxy import Gateway
from routelab.gateway.worker_ledger import WorkerLedger

MAX_WORKERS = 64
_SECONDS_TO_FINISH = 30


def serve_config(path: Path, store: str | None, host: str, port: int, workers: int) -> None:
    from routelab.store.database import Store

    _show_log()
    accepted = AcceptedConfig(shared=workers > 1)
    gateway = Gateway(path, store, host, accepted)
    for line in gateway.loaded.warnings:
        log.warning(line)
    opened = Store(gateway.store)
    opened.check_writable()
    # Reading takes no lock, so another program's long write cannot hold up the start.
    check = opened.read() if opened.path and opened.exists() else opened.write(create=True)
    with closing(opened), check as connection:
        opened.require_utf8(connection)
    what = f"{path}, recording to {opened.name}"
    if workers == 1:
        return _serve(lambda: gateway, host, port, workers, what)
    with tempfile.TemporaryDirectory("-routelab") as ledger:
        make = partial(_worker_gateway, path, gateway.store, host, accepted, Path(ledger))
        return _serve(make, host, port, workers, what)


def _worker_gateway(
    path: Path, store: str, host: str, accepted: AcceptedConfig, ledger: Path
) -> Gateway:
    return Gateway(path, store, host, accepted, WorkerLedger(ledger))


def serve_model(
    folder: Path,
    host: str,
    port: int,
    workers: int,
    axis: str | None,
    upstream: str | None,
    upstream_model: str | None,
) -> None:
    from routelab.gateway.model_server import ModelServer

    if upstream is not None and not upstream.startswith(("http://", "https://")):
        raise DataError(
            f"{option('upstream')} must be the whole URL of the service that this model replaces."
        )
    _show_log()
    make = partial(ModelServer, folder, host, axis, upstream, upstream_model)
    server = make()
    _serve(make if workers > 1 else lambda: server, host, port, workers, str(folder))


def _start_worker(make: Callable[[], App]) -> App:
    _show_log()
    return make()


def _serve(make: Callable[[], App], host: str, port: int, workers: int, what: str) -> None:
    """With several workers, `make` is pickled, and each calls it to build its own app."""
    if not 1 <= workers <= MAX_WORKERS:
        raise DataError(f"{option('workers')} is {workers}. Give 1 to {MAX_WORKERS}.")
    family, shown = (socket.AF_INET6, f"[{host}]") if ":" in host else (socket.AF_INET, host)
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ConfigError(f"Cannot listen on {host}, port {port}: {cause}") from None
    log.info(f"Serving {what} at http://{shown}:{listener.getsockname()[1]}")
    config = uvicorn.Config(
        partial(_start_worker, make),
        factory=True,
        workers=workers,
        interface="asgi3",
        lifespan="on",
        ws="none",
        log_level="warning",
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=_SECONDS_TO_FINISH,
    )
    if workers == 1:
        server = uvicorn.Server(config)
        # Once it has stopped, uvicorn raises the signal again, which would read as a failure.
        for stop in (signal.SIGINT, signal.SIGTERM):
            signal.signal(stop, lambda *_: setattr(server, "should_exit", True))
        server.run([listener])
    else:
        Multiprocess(config, sockets=[listener]).run()


class _RedactingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return Redactor(secrets_in_environment())(super().format(record))


def _show_log() -> None:
    if not log.handlers:
        handler = logging.StreamHandler()
        handler.setFormatter(_RedactingFormatter())
        log.addHandler(handler)
        log.setLevel(logging.INFO)
        log.propagate = False
