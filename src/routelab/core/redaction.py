"""Takes keys and passwords out of text, for errors, streams, logs, the store and reports."""

import base64
import json
import os
import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote, unquote

_SHORTEST_SECRET = 6
SHORTEST_GUESSED_SECRET = 16
"""A shorter value may be an ordinary word, and blanking it everywhere would give it away."""
_SECRET_VARIABLE = re.compile(r"KEY|TOKEN|SECRET|PASSWORD|WEBHOOK", re.IGNORECASE)
_USER_AND_PASSWORD = re.compile(r"://([^/?#\s]+)@")
_QUERY_VALUE = re.compile(r"[?&][^=&]*=([^&]+)")

# Each pattern keeps its first group and blanks its second. No secret includes a quotation mark
# or a backslash, so JSON is still JSON afterwards.
_KEY_SHAPES = [
    re.compile(r"""(:\\?/\\?/[^/@:\s"\\]*:)([^/\s"\\]+)(?=@)"""),
    re.compile(r"""(?i)([?&][\w-]{0,20}(?:key|token|secret|password)=)([^&\s"'<\\]+)"""),
    re.compile(r"(^|\\[nrt]|\W)([sp]k-[\w*.-]{8,})"),
    re.compile(r"(^|\\[nrt]|[^\w+/])(AIza[\w-]{20,})"),  # Not in the middle of base64.
]
_NAMED_KEY = re.compile(
    r"""(?i)((?:bearer|key|token)(?:\\?["'])?[=: ]+(?:\\?["'])?)([\w*.+/=-]{16,})"""
)
_IDENTIFIER = re.compile(r"[a-z]+(?:[_.][a-z]+)+\.?|[A-Z]+(?:_[A-Z]+)+\.?|[\d.]+")
"""Such as max_completion_tokens or OPENAI_API_KEY, which an error may name after the word "key"."""


class Redactor:
    """Blanks the given secrets however they are escaped, and whatever has the shape of a key.

    It takes plain text or JSON.
    """

    def __init__(self, secrets: Iterable[str] = (), mark: str = "[redacted]") -> None:
        spellings = {
            spelling
            for secret in secrets
            if len(secret) >= _SHORTEST_SECRET
            for spelling in _spellings(secret)
        }
        self._secrets = sorted(spellings, key=len, reverse=True)
        self._mark = mark

    def __call__(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, self._mark)
        for shape in _KEY_SHAPES:
            text = shape.sub(lambda found: found[1] + self._mark, text)
        return _NAMED_KEY.sub(self._unless_identifier, text)

    def _unless_identifier(self, found: re.Match[str]) -> str:
        return found[0] if _IDENTIFIER.fullmatch(found[2]) else found[1] + self._mark


def secrets_in_url(url: str) -> Iterator[str]:
    """Yield a URL's password, the Basic credentials made from it, and its query values."""
    if found := _USER_AND_PASSWORD.search(url):
        user, _, password = found[1].partition(":")
        yield from (password or user, unquote(password or user))
        credentials = f"{unquote(user)}:{unquote(password)}"
        yield base64.b64encode(credentials.encode("utf-8", "replace")).decode()
    for value in _QUERY_VALUE.findall(url):
        yield from (value, unquote(value))


def secrets_in_environment() -> list[str]:
    return [
        value
        for name, value in os.environ.items()
        if _SECRET_VARIABLE.search(name) and len(value) >= SHORTEST_GUESSED_SECRET
    ]


def _spellings(secret: str) -> set[str]:
    in_json = json.dumps(secret)[1:-1]
    return {
        secret,
        quote(secret, safe="", errors="replace"),
        in_json,
        in_json.replace("/", r"\/"),
        json.dumps(secret, ensure_ascii=False)[1:-1],
    }
