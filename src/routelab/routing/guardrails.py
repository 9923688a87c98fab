"""Pre-guardrails, which run before classification and so change what gets classified."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from routelab.config.routers import (
    Guardrail,
    RateLimitGuardrail,
    RewriteGuardrail,
    SystemPromptGuardrail,
    UnpinGuardrail,
)
from routelab.core.matching import Span, compile_finder
from routelab.core.request import Request, texts_of
from routelab.routing.decision import RefusedError

Edit = Callable[[str], str]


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
            elif request.turns and isinstance(last := request.turns[-1], dict):
                find = self._finders[entry.name]
                if any(map(find, texts_of(last.get("content"), len(request.turns) - 1))):
                    unpin = True
                    if entry.config.strip:
                        content = _edited(last["content"], lambda text: _cut(text, find(text), ""))  # noqa: B023
                        request = request.with_fields(
                            messages=[*request.turns[:-1], last | {"content": content}]
                        )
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
        options, find = entry.config, self._finders[entry.name]

        def edit(text: str) -> str:
            if not (spans := find(text)):
                return text
            if options.action == "block":
                raise RefusedError(
                    options.block_status,
                    f'blocked by the guardrail "{entry.name}"',
                    "guardrail",
                    "blocked",
                )
            if options.action == "strip_paragraph":
                spans = _paragraphs(text, spans, options.paragraph_boundary)
            return _cut(text, spans, options.replacement if options.action == "replace" else "")

        in_system, in_messages = (
            bool({place, "all"} & set(options.where)) for place in ("system", "messages")
        )
        turns = []
        for turn in request.turns:
            role = turn.get("role") if isinstance(turn, dict) else "tool"
            if (
                role != "tool"
                and (in_system if role == "system" else in_messages)
                and turn.get("content")
            ):
                turn = turn | {"content": _edited(turn["content"], edit)}
            if role != "system" or turn.get("content"):
                turns.append(turn)
        system = request.body.get("system")
        return request.with_fields(
            messages=turns, system=_edited(system, edit) if in_system else system
        )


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


def _edited(content: Any, edit: Edit) -> Any:
    if isinstance(content, str):
        return edit(content)
    if not isinstance(content, list):
        return content
    parts = [
        part | {"text": edit(part["text"])}
        if isinstance(part, dict) and isinstance(part.get("text"), str)
        else part
        for part in content
    ]
    # Providers refuse an empty text block.
    return [part for part in parts if not isinstance(part, dict) or part.get("text") != ""] or ""


def _paragraphs(text: str, spans: Sequence[Span], boundary: str) -> list[Span]:
    widened: list[Span] = []
    for start, end in spans:
        done = widened[-1][1] if widened else 0
        if end > done:
            before, after = (
                text.rfind(boundary, done, start),
                text.find(boundary, max(end - len(boundary), start)),
            )
            widened.append(
                (
                    done if before < 0 else before + len(boundary),
                    len(text) if after < 0 else after + len(boundary),
                )
            )
    return widened


def _cut(text: str, spans: Sequence[Span], replacement: str) -> str:
    if not spans:
        return text
    starts, ends = [0, *(end for _, end in spans)], [*(start for start, _ in spans), len(text)]
    edited = replacement.join(text[start:end] for start, end in zip(starts, ends, strict=True))
    return edited if replacement else edited.strip()
