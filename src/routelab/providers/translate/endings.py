"""Why a reply ended and what it used, in each format. Whole replies and streams share these."""

from typing import Any

from routelab.core.errors import DataError
from routelab.providers.translate.fields import Json
from routelab.providers.wire import as_text, as_token_count, dig, read_usage

_CUT_SHORT = ("max_tokens", "model_context_window_exceeded", "pause_turn")


def finish_reason(stop_reason: Any, has_calls: bool) -> str:
    if stop_reason == "schema_enforcement_failed":
        # OpenAI's format cannot tell a client to discard a reply and run none of its calls.
        raise DataError("The model's output did not match the schema.")
    if stop_reason in _CUT_SHORT:
        return "length"
    if stop_reason == "refusal":
        return "content_filter"
    return "tool_calls" if has_calls else "stop"


def refusal_text(ending: Json) -> str | None:
    if ending.get("stop_reason") != "refusal":
        return None
    return as_text(dig(ending, "stop_details", "explanation")) or "The model declined to answer."


def stop_reason(finish_reason: Any, has_calls: bool, refused: bool) -> str:
    if finish_reason == "error":
        raise DataError('The finish_reason is "error".')
    if refused or finish_reason == "content_filter":
        return "refusal"
    if finish_reason == "length":
        return "max_tokens"
    # A forced tool call finishes with "stop", so the calls decide.
    return "tool_use" if has_calls else "end_turn"


def openai_usage(reply: Json) -> Json:
    usage = read_usage(reply)
    read, written = usage.cache_read_tokens, usage.cache_write_tokens
    prompt, completion = (usage.input_tokens or 0) + read + written, usage.output_tokens or 0
    counts: Json = {
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "total_tokens": prompt + completion,
        "prompt_tokens_details": {"cached_tokens": read, "cache_write_tokens": written},
    }
    if thought := as_token_count(dig(reply, "usage", "output_tokens_details", "thinking_tokens")):
        counts["completion_tokens_details"] = {"reasoning_tokens": thought}
    return counts


def anthropic_usage(reply: Json) -> Json:
    """Anthropic's format requires the counts, so an unknown one is 0."""
    usage = read_usage(reply)
    counts: Json = {
        "input_tokens": usage.input_tokens or 0,
        "output_tokens": usage.output_tokens or 0,
        "cache_read_input_tokens": usage.cache_read_tokens,
        "cache_creation_input_tokens": usage.cache_write_tokens,
    }
    details = dig(reply, "usage", "completion_tokens_details")
    if thought := as_token_count(dig(details, "reasoning_tokens")):
        counts["output_tokens_details"] = {"thinking_tokens": thought}
    return counts
