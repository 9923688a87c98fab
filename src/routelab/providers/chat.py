"""One system prompt and one user text, in the OpenAI and Anthropic chat formats."""

from typing import Any, NamedTuple

from routelab.providers.targets import Target
from routelab.providers.wire import Call, as_list, as_number, as_text, build_call, dig

TOP_LOGPROBS = 20


class Token(NamedTuple):
    text: str
    alternatives: list[tuple[str, float]]
    """The likeliest tokens at this position with their log probabilities, this one included."""


def chat_call(
    target: Target, system: str, text: str, max_tokens: int, logprobs: bool, extra: dict[str, Any]
) -> Call:
    if target.provider.type == "anthropic":
        body: dict[str, Any] = {
            "max_tokens": max_tokens,
            "system": [_cached_block(system)],
            "messages": [{"role": "user", "content": [_cached_block(text)]}],
        }
        return build_call(target, "/v1/messages", body, extra)
    body = {
        "messages": [{"role": "system", "content": system}, {"role": "user", "content": text}],
        "max_tokens": max_tokens,
    }
    if logprobs:
        # Without sampling, the reply is the label that the probabilities favour.
        body |= {"logprobs": True, "top_logprobs": TOP_LOGPROBS, "temperature": 0}
    return build_call(target, "/chat/completions", body, extra)


def _cached_block(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}


def reply_text(target: Target, reply: Any) -> str | None:
    if target.provider.type == "anthropic":
        blocks = dig(reply, "content")
    else:
        blocks = dig(reply, "choices", 0, "message", "content")
    if not isinstance(blocks, list):
        return as_text(blocks)
    return "".join(
        as_text(dig(block, "text")) or "" for block in blocks if dig(block, "type") == "text"
    )


def reply_tokens(reply: Any) -> list[Token]:
    tokens = []
    for entry in as_list(dig(reply, "choices", 0, "logprobs", "content")):
        chosen = as_text(dig(entry, "token")) or ""
        listed = as_list(dig(entry, "top_logprobs"))
        if not any(dig(other, "token") == chosen for other in listed):
            listed = [entry, *listed]
        pairs = ((as_text(dig(top, "token")), as_number(dig(top, "logprob"))) for top in listed)
        tokens.append(Token(chosen, [(t, p) for t, p in pairs if t is not None and p is not None]))
    return tokens
