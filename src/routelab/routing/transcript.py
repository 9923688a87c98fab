"""A conversation as the few thousand characters that an escalation judge reads."""

from typing import Any

from routelab.core.request import Request
from routelab.providers.translate import transcript_line

_INSTRUCTION_CHARS = 1000
_TASK_CHARS = 2000
_TOTAL_CHARS = 18_000
_TRIM_MARK = " ...[trimmed] "


def transcript(request: Request, reply: dict[str, Any], window: int, message_chars: int) -> str:
    lines = [transcript_line(turn) for turn in [*request.turns, reply]]
    instructions = [("system", request.system)] * bool(request.system) + [
        it for it in lines if it[0] == "developer"
    ]
    spoken = [it for it in lines if it[0] not in ("system", "developer")]
    task = next((index for index, (role, _) in enumerate(spoken) if role == "user"), None)
    anchors = [f"[{role}] {_trim(text, _INSTRUCTION_CHARS)}" for role, text in instructions[:8]]
    if task is not None:
        anchors.append(f"[user (task)] {_trim(spoken[task][1], _TASK_CHARS)}")
    later = spoken[0 if task is None else task + 1 :]
    recent = [f"[{role}] {_trim(text, message_chars)}" for role, text in later[-window:]]
    room = _TOTAL_CHARS - 100 - sum(len(it) + 1 for it in anchors)
    while len(recent) > 1 and sum(len(it) + 1 for it in recent) > room:
        del recent[0]
    turn = sum(role == "assistant" for role, _ in spoken)
    header = (
        f"Turn {turn}. The last {len(recent)} of {len(later)} messages after the task are shown."
    )
    return "\n".join([header, *anchors, *(_trim(it, room) for it in recent)])


def _trim(text: str, most: int) -> str:
    """The start says what was tried, and the end how it came out."""
    if len(text) <= most:
        return text
    kept = most - len(_TRIM_MARK)
    head = kept * 2 // 3
    return text[:head] + _TRIM_MARK + text[len(text) - (kept - head) :]
