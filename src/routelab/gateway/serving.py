"""Starting a server: everything that can be wrong is found before the port opens."""

import json
import logging
import os
import signal
import socket
import tempfile
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

import uvicorn

from routelab.core.errors import ConfigError, DataError
from routelab.core.redaction import Redactor, secrets_in_environment
from routelab.gateway.http import App, log
from routelab.gateway.protections import AcceptedConfig, SharedAcceptedConfig
from routelab.gateway.worker_ledger import WorkerLedger

MAX_WORKERS = 64
_SETTINGS_VARIABLE = "ROUTELAB_SERVING"
_SECONDS_TO_FINISH = 30


def make_app(accepted: AcceptedConfig | None) -> App:
    """Each worker builds its own, from settings in its environment."""
    _show_log()
    settings = json.loads(os.environ[_SETTINGS_VARIABLE])
    if "config" in settings:
        from routelab.gateway.proxy import Gateway

        config, ledger = Path(settings["config"]), WorkerLedger(Path(settings["ledger"]))
        return Gateway(config, settings["store"], settings["host"], accepted, ledger)
    from routelab.gateway.model_server import ModelServer

    return ModelServer(Path(settings.pop("model")), **settings)


def serve_config(path: Path, store: str | None, host: str, port: int, workers: int) -> None:
    from routelab.gateway.proxy import Gateway
    from routelab.store.database import Store

    _show_log()
    accepted = SharedAcceptedConfig() if workers > 1 else None
    gateway = Gateway(path, store, host, accepted)
    for line in gateway.loaded.warnings:
        log.warning(line)
    opened = Store(gateway.store)
    opened.check_writable()
    # Reading takes no lock, so another program's long write cannot hold up the start.
    check = opened.read() if opened.path and opened.exists() else opened.write(create=True)
    with closing(opened), check as connection:
        opened.require_utf8(connection)
    settings = {"config": str(path), "store": gateway.store, "host": host}
    with ExitStack() as ending:
        if workers > 1:
            settings["ledger"] = ending.enter_context(tempfile.TemporaryDirectory("-routelab"))
        _serve(gateway, settings, port, workers, f"{path}, recording to {opened.name}", accepted)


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
        raise DataError("--upstream is the whole URL of the service that this model replaces.")
    _show_log()
    options = {"axis": axis, "upstream": upstream, "upstream_model": upstream_model}
    settings = {"model": str(folder), "host": host, **options}
    _serve(ModelServer(folder, host, **options), settings, port, workers, str(folder))


def _serve(
    app: App,
    settings: dict[str, Any],
    port: int,
    workers: int,
    what: str,
    accepted: AcceptedConfig | None = None,
) -> None:
    if not 1 <= workers <= MAX_WORKERS:
        raise DataError(f"--workers is {workers}. Give 1 to {MAX_WORKERS}.")
    os.environ[_SETTINGS_VARIABLE], host = json.dumps(settings), settings["host"]
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
        )
    except (OSError, OverflowError) as error:
        raise ConfigError(
            f"Cannot listen on {host}, port {port}: {getattr(error, 'strerror', None) or error}"
        ) from None
    shown = f"[{host}]" if ":" in host else host
    log.info(f"Serving {what} at http://{shown}:{listener.getsockname()[1]}")
    config = uvicorn.Config(
        app if workers == 1 else partial(make_app, accepted),
        factory=workers > 1,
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
        from uvicorn.supervisors import Multiprocess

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
