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
_ASK_FOR_KEY = [(b"www-authenticate", b"Bearer")]


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    """`host` may carry a port."""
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
    """Looking up a digest takes a time that tells nothing about the key."""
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
        headers, path = exchange.headers, exchange.path
        if path.startswith("/admin"):
            self._admit_admin(exchange)
        elif not self._clients:
            # Any web page can post to loopback, or point its own name at it. Only a key stops that.
            if "origin" in headers or not is_loopback(headers.get("host", "localhost")):
                raise HttpError(
                    403,
                    "a server with no client keys answers only programs on its own machine",
                    "forbidden",
                )
        elif path != "/health":
            given = _given(exchange)
            name = next((self._clients[it] for it in given if it in self._clients), None)
            if name is None and not (path == "/metrics" and self._admin in given):
                raise HttpError(
                    401,
                    "this needs a client key, as a Bearer token or in x-api-key",
                    "invalid_api_key",
                    _ASK_FOR_KEY,
                )
            exchange.client = name or ""

    def _admit_admin(self, exchange: Exchange) -> None:
        if self._admin is None:
            raise HttpError(
                403,
                f"admin calls are off until admin.key or {ADMIN_KEY_VARIABLE} is set",
                "forbidden",
            )
        if self._admin not in _given(exchange) or (
            self._admin_header and not exchange.headers.get(self._admin_header)
        ):
            raise HttpError(401, "this needs the admin key", "invalid_api_key", _ASK_FOR_KEY)


def _given(exchange: Exchange) -> list[bytes]:
    scheme, _, token = exchange.headers.get("authorization", "").partition(" ")
    keys = (token if scheme.lower() == "bearer" else "", exchange.headers.get("x-api-key"))
    return [_digest(key) for key in keys if key]
