"""What a request says about who sent it and what it is for."""

from routelab.config.headers import CALLER_HEADERS
from routelab.core.request import Request

_BODY_FIELDS = {
    "application": ("application",),
    "workflow": ("workflow",),
    "user": ("userId", "user"),
    "department": ("department",),
    "task_type": ("taskType", "task_type"),
}
ROUTING_FIELDS = frozenset(
    {"application", "workflow", "userId", "department", "taskType", "task_type"}
)
"""Fields of a body that are meant for the router, and that a provider would refuse."""
_ALL_FIELDS = frozenset(name for names in _BODY_FIELDS.values() for name in names)
_ALL_HEADERS = frozenset(CALLER_HEADERS.values())


def stated(request: Request, key: str) -> str | None:
    """Read what the caller states: from a header such as `x-application`, or else the body."""
    if request.headers and (value := request.headers.get(CALLER_HEADERS[key], "").strip()):
        return value
    for name in _BODY_FIELDS[key]:
        if isinstance(given := request.body.get(name), str) and given.strip():
            return given.strip()
    return None


def as_headers(request: Request) -> dict[str, str]:
    """All that the request states, in the form in which it is stored."""
    if _ALL_HEADERS.isdisjoint(request.headers) and _ALL_FIELDS.isdisjoint(request.body):
        return {}
    return {
        header: value for key, header in CALLER_HEADERS.items() if (value := stated(request, key))
    }
