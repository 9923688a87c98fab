"""Who may use a server."""

import ipaddress
import os
from collections.abc import Mapping
from functools import lru_cache
from hashlib import sha256

from routelab.config.document import VARIABLE
from routelab.core.errors import ConfigError
from routelab.gateway.http import Exchange, HttpError

CLIENT_KEY_VARIABLE, ADMIN_KEY_VARIABLE = "ROUTELAB_CLIENT_KEY", "ROUTELAB_ADMIN_KEY"


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    """Say whether `host`, which may carry a port, is this machine."""
    name = host
    if host.startswith("["):
        name = host[1:].partition("]")[0]
    elif host.count(":") == 1:
        name = host.partition(":")[0]
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name.lower() == "localhost"


def _digest(key: str) -> bytes:
    """Keys are compared by hash, so that the time of a lookup reveals nothing about them."""
    return sha256(key.strip().encode("utf-8", "replace")).digest()


class Access:
    def __init__(
        self,
        host: str,
        client_keys: Mapping[str, str],
        admin_key: str | None = None,
        admin_header: str = "",
    ) -> None:
        keys = dict(client_keys)
        if key := os.environ.get(CLIENT_KEY_VARIABLE, "").strip():
            keys.setdefault("default", key)
        admin_key = admin_key or os.environ.get(ADMIN_KEY_VARIABLE, "").strip()
        for written in (*keys.values(), admin_key):
            if unset := VARIABLE.search(written):  # Its name would be a key that anyone can guess.
                raise ConfigError(
                    f"A key needs the environment variable {unset[1]}, which is not set."
                )
        if not keys and not is_loopback(host):
            raise ConfigError(
                f"Serving on {host} lets others spend through this server, so it needs client keys: "
                f"set {CLIENT_KEY_VARIABLE}, or server.client_keys in the config."
            )
        self._clients = {_digest(key): name for name, key in keys.items()}
        self.clients = frozenset(keys)
        self._admin = _digest(admin_key) if admin_key else None
        self._admin_header = admin_header.lower()
        if self._admin in self._clients:
            raise ConfigError("The admin key is also a client key. Give it a value of its own.")

    def admit(self, exchange: Exchange) -> None:
        """Raise HttpError unless the caller may use the path, and note which client it is."""
        headers, path = exchange.headers, exchange.path
        if path.startswith("/admin"):
            if self._admin is None:
                message = f"admin calls are off until admin.key or {ADMIN_KEY_VARIABLE} is set"
                raise HttpError(403, message, "forbidden")
            lacks_header = self._admin_header and not headers.get(self._admin_header)
            if self._admin not in _given_keys(exchange) or lacks_header:
                raise _unauthorized("this needs the admin key")
        elif not self._clients:
            # Any web page can post to loopback, or point its own name at it. Only a key stops that.
            if "origin" in headers or not is_loopback(headers.get("host", "localhost")):
                message = "a server with no client keys answers only programs on its own machine"
                raise HttpError(403, message, "forbidden")
        elif path != "/health":
            given = _given_keys(exchange)
            name = next((self._clients[key] for key in given if key in self._clients), None)
            if name is None and not (path == "/metrics" and self._admin in given):
                raise _unauthorized("this needs a client key, as a Bearer token or in x-api-key")
            exchange.client = name or ""


def _unauthorized(message: str) -> HttpError:
    return HttpError(401, message, "invalid_api_key", [(b"www-authenticate", b"Bearer")])


def _given_keys(exchange: Exchange) -> list[bytes]:
    scheme, _, token = exchange.headers.get("authorization", "").partition(" ")
    keys = (token if scheme.lower() == "bearer" else "", exchange.headers.get("x-api-key"))
    return [_digest(key) for key in keys if key]
