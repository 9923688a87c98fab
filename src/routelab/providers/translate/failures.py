"""Errors in each vendor's shape."""

from typing import Any

from routelab.core.errors import RoutelabError
from routelab.providers.translate.fields import Format, Json
from routelab.providers.wire import as_number, as_text, dig

BAD_GATEWAY = 502
_ANTHROPIC_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    409: "conflict_error",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}
_OPENAI_TYPES = {
    401: "authentication_error",
    402: "insufficient_quota",
    403: "permission_error",
    429: "rate_limit_error",
}
_STATUSES = {
    name: status for types in (_ANTHROPIC_TYPES, _OPENAI_TYPES) for status, name in types.items()
} | {"rate_limit_exceeded": 429}


class BadReplyError(RoutelabError):
    """A provider's reply is not a usable answer in its format; another provider's may be."""


def error_body(format: Format, status: int, message: str, code: str | None = None) -> Json:
    """Anthropic's shape has no code, so one is added only when given; its clients ignore it."""
    if format != "anthropic":
        kind = "server_error" if status >= 500 else "invalid_request_error"
        kind = _OPENAI_TYPES.get(status, kind)
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}
    kind = _ANTHROPIC_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
    error = {"type": kind, "message": message}
    return {"type": "error", "error": error | {"code": code} if code else error}


def status_of(event: Any) -> int:
    """The HTTP status that an error inside a stream stands for."""
    code, kind = dig(event, "error", "code"), dig(event, "error", "type")
    named = _STATUSES.get(as_text(code) or "") or _STATUSES.get(as_text(kind) or "")
    return int(as_number(code, 400, 599) or named or BAD_GATEWAY)
