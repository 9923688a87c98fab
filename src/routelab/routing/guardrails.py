"""Pre-guardrails, which run before classification and so change what gets classified."""

from collections import deque
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import islice
from typing import Any

from routelab.config.routers import (
    Guardrail,
    RateLimitGuardrail,
    RewriteGuardrail,
    SystemPromptGuardrail,
    UnpinGuardrail,
)
from routelab.core.matching import Scanner, Span, compile_scanner
from routelab.core.request import NOT_SPOKEN, Request
from routelab.routing.decision import RefusedError
from routelab.routing.tool_texts import Edit, with_tools_edited

Splice = tuple[int, int, str]
"""A span of a text, and what takes its place."""
_SEAM = "\n\n"


class Guardrails:
    def __init__(self, entries: Sequence[Guardrail], arrivals: dict[str, deque[float]]) -> None:
        self._entries, self._arrivals = entries, arrivals
        self._scanners = {
            entry.name: compile_scanner(entry.config.mode, entry.config.match)
            for entry in entries
            if isinstance(entry, RewriteGuardrail | UnpinGuardrail)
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
            elif any(any(self._scanners[entry.name](text)) for text in request.last_texts):
                unpin = True
                if entry.config.strip:
                    strip = partial(_without_first_match, self._scanners[entry.name])
                    last = _edited_turn(request.turns[-1], strip)
                    request = request.with_fields(messages=[*request.turns[:-1], last])
        return request, unpin

    def _admit(self, entry: RateLimitGuardrail, now: float) -> None:
        limits = [(entry.config.per_minute, 60, "minute"), (entry.config.per_day, 86_400, "day")]
        most = max(limit for limit, _, _ in limits)
        arrivals = self._arrivals.setdefault(entry.name, deque())
        for limit, seconds, unit in limits:
            if limit and len(arrivals) >= limit and now - arrivals[-limit] < seconds:
                message = f"the rate limit of {limit:,} requests a {unit} is reached"
                raise RefusedError(429, message, "guardrail", "rate_limited")
        arrivals.append(now)
        while len(arrivals) > most:
            arrivals.popleft()

    def _rewrite(self, request: Request, entry: RewriteGuardrail) -> Request:
        find, where = partial(self._splices, entry), set(entry.config.where or ["system"])
        if where & {"system", "all"} and (splices := find(request.system)):
            request = _with_system_spliced(request, deque(splices))
        if not where & {"messages", "all"}:
            return request

        def edit(text: str) -> str:
            return _spliced(text, find(text))

        turns = request.turns
        if any(find(text) for message in request.messages for text in message.texts):
            turns = [
                turn if turn["role"] in NOT_SPOKEN else _edited_turn(turn, edit) for turn in turns
            ]
        turns = [with_tools_edited(turn, edit) for turn in turns]
        return request if turns == request.turns else request.with_fields(messages=turns)

    def _splices(self, entry: RewriteGuardrail, text: str) -> list[Splice]:
        """List the edits for every match in a text, in order and with no overlap."""
        options, spans = entry.config, self._scanners[entry.name](text)
        if options.action == "block" and any(spans):
            message = f'blocked by the guardrail "{entry.name}"'
            raise RefusedError(options.block_status, message, "guardrail", "blocked")
        if options.action == "strip_paragraph":
            return _without_paragraphs(text, spans, options.paragraph_boundary)
        return [
            (*span, options.replacement if options.action == "replace" else "") for span in spans
        ]


def _with_system(request: Request, prompt: str, override: bool) -> Request:
    system = None if override else request.body.get("system")
    turns = [turn for turn in request.turns if not (override and _is_system(turn))]
    if isinstance(system, list) and (system or request.format == "anthropic"):
        blocks = [{"type": "text", "text": prompt}, *system]  # Their cache marks must stay.
        return request.with_fields(messages=turns, system=blocks)
    if system or request.format == "anthropic":
        joined = f"{prompt}\n\n{system}" if system else prompt
        return request.with_fields(messages=turns, system=joined)
    if turns and _is_system(turns[0]) and isinstance(turns[0].get("content"), str):
        prompt += f"\n\n{turns.pop(0)['content']}"  # Some hosts take only one system message.
    first = {"role": "system", "content": prompt}
    return request.with_fields(messages=[first, *turns], system=None)


def _is_system(turn: Any) -> bool:
    return isinstance(turn, dict) and turn.get("role") == "system"


def _with_system_spliced(request: Request, pending: deque[Splice]) -> Request:
    """The system prompt is matched as one text, but keeps its blocks and their cache marks."""
    whole, block_end = request.system, 0

    def edit(text: str) -> str:
        nonlocal block_end
        offset = whole.index(text, block_end)
        block_end, own = offset + len(text), []
        while text and pending and pending[0][0] <= block_end:
            start, end, new = pending.popleft()
            if new == _SEAM and (start <= offset or end >= block_end):
                new = ""  # Blocks are parted by a blank line already.
            if end >= offset:
                own.append((max(start - offset, 0), end - offset, new))
            if end > block_end:  # The match runs on into the next block.
                pending.appendleft((start, end, ""))
                break
        return _spliced(text, own)

    system, turns = _edited(request.body.get("system"), edit), []
    for turn in request.turns:
        if not _is_system(turn) or (turn := _edited_turn(turn, edit))["content"]:
            turns.append(turn)
    return request.with_fields(messages=turns, system=system)


def _edited_turn(turn: dict[str, Any], edit: Edit) -> dict[str, Any]:
    return turn | {"content": _edited(turn.get("content"), edit)}


def _edited(content: Any, edit: Edit) -> Any:
    if not isinstance(content, list):
        return content and edit(content)
    parts = [
        part | {"text": edit(part["text"])} if part["type"] == "text" else part for part in content
    ]
    # Providers refuse an empty text block.
    return [part for part in parts if part["type"] != "text" or part["text"]] or ""


def _without_paragraphs(text: str, spans: Iterable[Span], boundary: str) -> list[Splice]:
    splices: list[Splice] = []
    for first, last in spans:
        if splices and last <= splices[-1][1]:
            continue
        before, after = text.rfind(boundary, 0, first), text.find(boundary, last)
        start, end = (
            before + len(boundary) if before >= 0 else 0,
            after if after >= 0 else len(text),
        )
        while start and text[start - 1] == "\n":
            start -= 1
        while text.startswith("\n", end):
            end += 1
        if splices and start <= splices[-1][1]:  # Neighbouring paragraphs go as one.
            start = splices.pop()[0]
        splices.append((start, end, _SEAM if start and end < len(text) else ""))
    return splices


def _without_first_match(scan: Scanner, text: str) -> str:
    return _spliced(text, [(*span, "") for span in islice(scan(text), 1)])


def _spliced(text: str, splices: Iterable[Splice]) -> str:
    pieces: list[str] = []
    position = 0
    for start, end, new in splices:
        pieces += text[position:start], new
        position = end
    return "".join(pieces) + text[position:]
