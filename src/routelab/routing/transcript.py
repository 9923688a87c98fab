"""A conversation as the few thousand characters that a judge reads in one text."""

from typing import Any

from routelab.classifiers.window import INSTRUCTION_ROLES
from routelab.core.request import Request
from routelab.providers.transcript import transcript_line

_INSTRUCTION_CHARS = 1000
_MOST_INSTRUCTIONS = 8
_TASK_CHARS = 2000
_TOTAL_CHARS = 18_000
_HEADER_CHARS = 100
_TRIM_MARK = " ...[trimmed] "


def transcript(request: Request, reply: dict[str, Any], window: int, message_chars: int) -> str:
    """For an escalation judge: the instructions, the task, and the last messages up to `reply`."""
    system = {"role": "system", "content": request.body.get("system")}
    lines = [transcript_line(turn) for turn in [system, *request.turns, reply]]
    anchors = [
        f"[{role}] {_trim(text, _INSTRUCTION_CHARS)}"
        for role, text in lines
        if role in INSTRUCTION_ROLES and text
    ][:_MOST_INSTRUCTIONS]
    spoken = [line for line in lines if line[0] not in INSTRUCTION_ROLES]
    task = next((index for index, (role, _) in enumerate(spoken) if role == "user"), None)
    if task is not None:
        anchors.append(f"[user (task)] {_trim(spoken[task][1], _TASK_CHARS)}")
    later = spoken[0 if task is None else task + 1 :]
    room = _TOTAL_CHARS - _HEADER_CHARS - sum(len(anchor) + 1 for anchor in anchors)
    recent: list[str] = []
    for role, text in reversed(later[-window:]):
        line = f"[{role}] {_trim(text, message_chars)}"
        if recent and len(line) >= room:
            break
        recent.append(_trim(line, room))
        room -= len(recent[-1]) + 1
    turn = sum(role == "assistant" for role, _ in spoken)
    header = (
        f"Turn {turn}. The last {len(recent)} of {len(later)} messages after the task are shown."
    )
    return "\n".join([header, *anchors, *reversed(recent)])


def _trim(text: str, most: int) -> str:
    """The start says what was tried, and the end how it came out."""
    if len(text) <= most:
        return text
    kept = most - len(_TRIM_MARK)
    head = kept * 2 // 3
    return text[:head] + _TRIM_MARK + text[len(text) - (kept - head) :]
