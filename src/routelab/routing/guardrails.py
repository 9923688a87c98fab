"""Pre-guardrails, which run before classification and so change what gets classified."""

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from routelab.config.routers import (
    Guardrail,
    RateLimitGuardrail,
    RewriteGuardrail,
    SystemPromptGuardrail,
    UnpinGuardrail,
)
from routelab.core.matching import Finder, Span, compile_finder
from routelab.core.request import NOT_SPOKEN, Request
from routelab.routing.decision import RefusedError

Edit = Callable[[str], str]
Splice = tuple[int, int, str]
"""A span of a text, and what takes its place."""
_SEAM = "\n\n"


class Guardrails:
    def __init__(self, entries: Sequence[Guardrail], arrivals: dict[str, deque[float]]) -> None:
        self._entries, self._arrivals = entries, arrivals
        self._finders = {
            it.name: compile_finder(it.config.mode, it.config.match)
            for it in entries
            if isinstance(it, RewriteGuardrail | UnpinGuardrail)
        }

    def __bool__(self) -> bool:
        return bool(self._entries)

    def apply(self, sent: Request, now: float | None) -> tuple[Request, bool]:
        """The request to route, and whether its pin is to be dropped. With no time, none is counted."""
        request, unpin = sent, False
        for entry in self._entries:
            if isinstance(entry, RateLimitGuardrail):
                if now is not None:
                    self._admit(entry, now)
            elif isinstance(entry, SystemPromptGuardrail):
                request = _with_system(request, entry.config.prompt, entry.config.override)
            elif isinstance(entry, RewriteGuardrail):
                request = self._rewrite(request, entry)
            elif any(map(find := self._finders[entry.name], request.last_texts)):
                unpin = True
                if entry.config.strip:
                    last = _edited_turn(request.turns[-1], partial(_without_match, find))
                    request = request.with_fields(messages=[*request.turns[:-1], last])
        return request, unpin

    def _admit(self, entry: RateLimitGuardrail, now: float) -> None:
        limits = [(entry.config.per_minute, 60, "minute"), (entry.config.per_day, 86_400, "day")]
        most = max(limit for limit, _, _ in limits)
        arrivals = self._arrivals.setdefault(entry.name, deque())
        for limit, seconds, unit in limits:
            if limit and len(arrivals) >= limit and now - arrivals[-limit] < seconds:
                raise RefusedError(
                    429,
                    f"the rate limit of {limit:,} requests a {unit} is reached",
                    "guardrail",
                    "rate_limited",
                )
        arrivals.append(now)
        while len(arrivals) > most:
            arrivals.popleft()

    def _rewrite(self, request: Request, entry: RewriteGuardrail) -> Request:
        find, where = partial(self._splice, entry), set(entry.config.where or ["system"])
        if where & {"system", "all"} and (splice := find(request.system)):
            request = _with_system_spliced(request, splice)
        if where & {"messages", "all"} and any(
            find(text) for message in request.messages for text in message.texts
        ):

            def edit(text: str) -> str:
                return _spliced(text, found) if (found := find(text)) else text

            turns = [
                it if it["role"] in NOT_SPOKEN else _edited_turn(it, edit) for it in request.turns
            ]
            request = request.with_fields(messages=turns)
        return request

    def _splice(self, entry: RewriteGuardrail, text: str) -> Splice | None:
        """What to do about the first match in a text. As in Arbiter, later ones stay."""
        options = entry.config
        if (span := self._finders[entry.name](text)) is None:
            return None
        if options.action == "block":
            message = f'blocked by the guardrail "{entry.name}"'
            raise RefusedError(options.block_status, message, "guardrail", "blocked")
        if options.action == "strip_paragraph":
            return _without_paragraph(text, span, options.paragraph_boundary)
        return *span, options.replacement if options.action == "replace" else ""


def _with_system(request: Request, prompt: str, override: bool) -> Request:
    system = None if override else request.body.get("system")
    turns = [
        it
        for it in request.turns
        if not (override and isinstance(it, dict) and it.get("role") == "system")
    ]
    if request.format == "anthropic" or system:
        if isinstance(system, list):  # Its blocks may carry cache marks, which must stay.
            return request.with_fields(
                messages=turns, system=[{"type": "text", "text": prompt}, *system]
            )
        return request.with_fields(
            messages=turns, system=f"{prompt}\n\n{system}" if system else prompt
        )
    if (
        turns
        and isinstance(first := turns[0], dict)
        and first.get("role") == "system"
        and isinstance(first.get("content"), str)
    ):
        prompt, turns = (
            f"{prompt}\n\n{first['content']}",
            turns[1:],
        )  # Some hosts take one system message.
    return request.with_fields(
        messages=[{"role": "system", "content": prompt}, *turns], system=None
    )


def _with_system_spliced(request: Request, splice: Splice) -> Request:
    """The system prompt is matched as one text, but keeps its blocks and their cache marks."""
    start, end, new = splice
    whole, done = request.system, 0

    def edit(text: str) -> str:
        nonlocal done, new
        at = whole.index(text, done)
        done = at + len(text)
        if not text or end < at or start > done:
            return text
        head, tail = text[: max(start - at, 0)], text[end - at :]
        # Blocks are parted by a blank line already.
        inserted, new = "" if new == _SEAM and not (head and tail) else new, ""
        return head + inserted + tail

    system, turns = _edited(request.body.get("system"), edit), []
    for turn in request.turns:
        is_system = isinstance(turn, dict) and turn.get("role") == "system"
        if not is_system or (turn := _edited_turn(turn, edit))["content"]:
            turns.append(turn)
    return request.with_fields(messages=turns, system=system)


def _edited_turn(turn: dict[str, Any], edit: Edit) -> dict[str, Any]:
    return turn | {"content": _edited(turn.get("content"), edit)}


def _edited(content: Any, edit: Edit) -> Any:
    if not isinstance(content, list):
        return content and edit(content)
    parts = [it | {"text": edit(it["text"])} if it["type"] == "text" else it for it in content]
    # Providers refuse an empty text block.
    return [it for it in parts if it["type"] != "text" or it["text"]] or ""


def _without_paragraph(text: str, span: Span, boundary: str) -> Splice:
    found, ends_at = text.rfind(boundary, 0, span[0]), text.find(boundary, span[1])
    before = text[: found + len(boundary)].rstrip("\n") if found >= 0 else ""
    after = text[ends_at:].lstrip("\n") if ends_at >= 0 else ""
    return len(before), len(text) - len(after), _SEAM if before and after else ""


def _without_match(find: Finder, text: str) -> str:
    return _spliced(text, (*span, "")) if (span := find(text)) else text


def _spliced(text: str, splice: Splice) -> str:
    start, end, new = splice
    return text[:start] + new + text[end:]
