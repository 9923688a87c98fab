"""Prompt caching across formats. OpenAI caches unasked, and Anthropic only up to a mark."""

import re

from routelab.providers.translate.fields import Json, text_part

_MOST_MARKS = 4
_BILLING_LINE = re.compile(r"\Ax-anthropic-billing-header:[^\n]*\n*")


def without_billing_line(text: str) -> str:
    """Claude Code's first line changes on each request, so nothing after it would be cached."""
    return _BILLING_LINE.sub("", text)


def carry_mark(source: Json, converted: list[Json]) -> None:
    """If a part, message or tool is marked for caching, mark the end of what it became."""
    mark = source.get("cache_control")
    if mark is None and source.get("prompt_cache_breakpoint"):
        mark = {"type": "ephemeral"}
    if converted and isinstance(mark, dict):
        converted[-1]["cache_control"] = mark


def settle_marks(request: Json, original: Json, may_add: bool) -> None:
    """Leave a newly translated Anthropic request with the marks that it needs, and no more than four."""
    system, turns, tools = request.get("system"), request["messages"], request.get("tools", [])
    blocks = [*tools, *(system if isinstance(system, list) else ())]
    blocks += (block for turn in turns for block in turn["content"])
    marked = [block for block in blocks if "cache_control" in block]
    if isinstance(automatic := original.get("cache_control"), dict):
        request["cache_control"] = automatic
        marked.append(request)
    # The first mark is on what all conversations share, and the last ones on the longest prefixes.
    for block in marked[1 : 1 - _MOST_MARKS]:
        del block["cache_control"]
    if may_add and not marked and _will_be_continued(request, original):
        if system:
            request["system"] = [text_part(system)]
        for ends_prefix in (request.get("system") or tools, turns[-1]["content"]):
            carry_mark({"cache_control": {"type": "ephemeral"}}, ends_prefix)


def _will_be_continued(request: Json, original: Json) -> bool:
    """Writing to the cache costs a quarter more, which a one-off question would never earn back."""
    options = original.get("prompt_cache_options")
    if isinstance(options, dict) and options.get("mode") == "explicit":
        return False
    has_replies = any(turn["role"] == "assistant" for turn in request["messages"][:-1])
    return has_replies or "tools" in request or bool(original.get("prompt_cache_key"))
