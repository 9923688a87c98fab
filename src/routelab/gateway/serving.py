"""Starting a server: everything that can be wrong is found before the port opens."""

import gc
import json
import logging
import os
import socket
from pathlib import Path
from typing import Any

import uvicorn

from routelab.config.loader import load_config
from routelab.core.errors import ConfigError, DataError
from routelab.core.locations import STORE_VARIABLE, store_location
from routelab.gateway.http import App, log

MAX_WORKERS = 64
_SETTINGS_VARIABLE = "ROUTELAB_SERVING"
_SECONDS_TO_FINISH = 30


def make_app() -> App:
    """Each worker builds its own, from settings in its environment."""
    _show_log()
    settings = json.loads(os.environ[_SETTINGS_VARIABLE])
    app: App
    if "config" in settings:
        from routelab.gateway.proxy import Gateway

        app = Gateway(Path(settings["config"]), settings["store"], settings["host"])
    else:
        from routelab.gateway.model_server import ModelServer

        app = ModelServer(Path(settings.pop("model")), **settings)
    gc.freeze()  # The config and the model live for good, so no collection need walk them.
    return app


def serve_config(path: Path, store: str | None, host: str, port: int, workers: int) -> None:
    from routelab.gateway.proxy import access_of
    from routelab.store.database import Store

    _show_log()
    config = load_config(path)
    access_of(config, host)
    storage = config.settings.storage
    opened = Store(store_location(store or os.environ.get(STORE_VARIABLE) or storage.path))
    with opened.write(create=True):
        pass
    opened.close()
    for line in (*config.faults, *config.advice):
        log.warning(line)
    if not storage.capture_content:
        log.warning(
            "storage.capture_content is off: no prompt is kept, so this traffic cannot be "
            "labelled, replayed or trained on."
        )
    _serve(
        {"config": str(path), "store": opened.location, "host": host},
        port,
        workers,
        f"{path}, recording to {opened.name}",
    )


def serve_model(
    folder: Path,
    host: str,
    port: int,
    workers: int,
    axis: str | None,
    upstream: str | None,
    upstream_model: str | None,
) -> None:
    if upstream is not None and not upstream.startswith(("http://", "https://")):
        raise DataError("--upstream is the whole URL of the service that this model replaces.")
    settings = {
        "model": str(folder),
        "host": host,
        "axis": axis,
        "upstream": upstream,
        "upstream_model": upstream_model,
    }
    _serve(settings, port, workers, str(folder))


def _serve(settings: dict[str, Any], port: int, workers: int, what: str) -> None:
    if not 1 <= workers <= MAX_WORKERS:
        raise DataError(f"--workers is {workers}. Give 1 to {MAX_WORKERS}.")
    os.environ[_SETTINGS_VARIABLE] = json.dumps(settings)
    app, host = make_app(), settings["host"]
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
        )
    except (OSError, OverflowError) as error:
        raise ConfigError(
            f"Cannot listen on {host}, port {port}: {getattr(error, 'strerror', None) or error}"
        ) from None
    log.info(
        f"Serving {what} at http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
    )
    config = uvicorn.Config(
        app if workers == 1 else f"{__name__}:make_app",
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
        uvicorn.Server(config).run([listener])
    else:
        from uvicorn.supervisors import Multiprocess

        Multiprocess(config, sockets=[listener]).run()


def _show_log() -> None:
    if not log.handlers:
        log.addHandler(logging.StreamHandler())
        log.setLevel(logging.INFO)
        log.propagate = False
