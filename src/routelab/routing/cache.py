"""Replies to recent requests, for when the very same one comes again."""

from collections import OrderedDict
from hashlib import sha256
from typing import NamedTuple

import orjson

from routelab.config.routers import Cache
from routelab.core.request import Request
from routelab.providers.targets import Target
from routelab.routing.callers import as_headers

MAX_BYTES = 256 * 2**20
_DELIVERY_FIELDS = ("stream", "stream_options")
_FEATURE_HEADERS = ("anthropic-beta", "anthropic-version")


class Entry(NamedTuple):
    target: Target
    reply: bytes
    expires_at: float


class ReplyCache:
    def __init__(self, settings: Cache) -> None:
        self._settings = settings
        self._entries: OrderedDict[bytes, Entry] = OrderedDict()
        self._bytes = 0

    @staticmethod
    def key(request: Request) -> bytes | None:
        """Every field of the body, since any may change the answer, and who is asking."""
        if request.format == "responses" and request.body.get("conversation"):
            return None  # The provider holds that conversation, and each call adds to it.
        body = {name: value for name, value in request.body.items() if name not in _DELIVERY_FIELDS}
        features = [request.headers.get(name) for name in _FEATURE_HEADERS]
        try:
            whole = orjson.dumps(
                [request.client, request.format, as_headers(request), features, body],
                option=orjson.OPT_SORT_KEYS,
            )
        except TypeError:
            return None
        return sha256(whole).digest()

    def get(self, key: bytes, now: float) -> Entry | None:
        entry = self._entries.get(key)
        return entry if entry is not None and entry.expires_at > now else None

    def put(self, key: bytes, target: Target, reply: bytes, now: float) -> None:
        if (old := self._entries.pop(key, None)) is not None:
            self._bytes -= len(old.reply)
        self._entries[key] = Entry(target, reply, now + self._settings.ttl)
        self._bytes += len(reply)
        while len(self._entries) > self._settings.max_entries or self._bytes > MAX_BYTES:
            self._bytes -= len(self._entries.popitem(last=False)[1].reply)
