"""Which messages of a conversation a judge is shown."""

from collections.abc import Iterable, Sequence
from typing import Any

from routelab.core.wrapping import DEFAULT_READER, Reader
from routelab.providers.transcript import transcript_line
from routelab.providers.wire import as_list, as_text, dig

INSTRUCTION_ROLES = ("system", "developer")


def task_and_window(
    turns: Sequence[Any], size: int | None, reader: Reader = DEFAULT_READER
) -> list[tuple[str, str]]:
    """The opening task and the last `size` messages after it; for None, the latest user message.

    Each is a role and a text. Tool results have the role `tool` in either request format.
    """
    spoken = [turn for turn in turns if dig(turn, "role") not in INSTRUCTION_ROLES]
    task = _first_from_user(spoken, range(len(spoken)), reader)
    after_task = 0 if task is None else task + 1
    if size is None:
        shown: Iterable[int | None] = [
            _first_from_user(spoken, reversed(range(after_task, len(spoken))), reader)
        ]
    else:
        start = max(len(spoken) - size, after_task)
        shown = range(_with_its_call(spoken, start, after_task), len(spoken))
    return [transcript_line(spoken[index]) for index in (task, *shown) if index is not None]


def latest_from_user(turns: Sequence[Any], reader: Reader) -> list[tuple[str, str]]:
    latest = _first_from_user(turns, reversed(range(len(turns))), reader)
    return [] if latest is None else [transcript_line(turns[latest])]


def _first_from_user(turns: Sequence[Any], order: Iterable[int], reader: Reader) -> int | None:
    for index in order:
        if dig(turns[index], "role") == "user":
            role, text = transcript_line(turns[index])
            if role == "user" and reader.unwrap(text):
                return index
    return None


def _with_its_call(turns: Sequence[Any], start: int, earliest: int) -> int:
    """A window that would open on a tool's result grows back to the call, if there is one."""
    opening = dig(turns, start)
    answered = [dig(block, "tool_use_id") for block in as_list(dig(opening, "content"))]
    if ids := set(map(as_text, [*answered, dig(opening, "tool_call_id")])) - {None}:
        for index in reversed(range(earliest, start)):
            calls = as_list(dig(turns, index, "tool_calls")) + as_list(dig(turns, index, "content"))
            if any(as_text(dig(call, "id")) in ids for call in calls):
                return index
    return start
