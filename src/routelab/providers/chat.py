"""One system prompt and one user text, in the OpenAI and Anthropic chat formats."""

import re
from dataclasses import replace
from typing import Any, NamedTuple

from routelab.providers.targets import Target
from routelab.providers.translate import fit_request
from routelab.providers.wire import Call, as_list, as_number, as_object, as_text, build_call, dig

TOP_LOGPROBS = 20
THINKING_TOKENS = 2000
"""The room that a model gets for its reasoning, if it cannot be told to do without."""
OUTPUT_LIMITS = ("max_tokens", "max_completion_tokens")
_TOO_FEW_TO_THINK = 500
_REASONING_FIELDS = frozenset({"reasoning_effort", "reasoning", "thinking"})
_THOUGHT_END = re.compile(r"</think(?:ing)?>")
_CUT_OFF = ("length", "max_tokens")
_REFUSED = ("content_filter", "refusal")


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


def fit_to_model(target: Target, call: Call, may_raise_limit: bool) -> Call:
    """Adapt a classifier's chat call to what its model takes.

    A classifier's version is hashed from the call before this step, so that neither tuned
    thresholds nor cached replies are lost when more becomes known about a model.
    """
    abilities, body = target.abilities, dict(call.body)
    is_anthropic = target.provider.type == "anthropic"
    limit = output_limit(body)
    if abilities.reasons_by_default and (body.get("logprobs") or 0 < limit < _TOO_FEW_TO_THINK):
        body |= _least_reasoning(target, body)
    effort = as_text(body.get("reasoning_effort") or dig(body, "reasoning", "effort"))
    if dig(body, "thinking", "type") in ("disabled", "between_tools"):
        effort = "none"
    if may_raise_limit and abilities.reasons_at(effort) and 0 < limit < _TOO_FEW_TO_THINK:
        body |= {field: limit + THINKING_TOKENS for field in OUTPUT_LIMITS if field in body}
    if not abilities.takes_temperature(effort):
        # A model refuses logprobs whenever it refuses a temperature.
        body = {name: body[name] for name in body if name not in ("logprobs", "top_logprobs")}
    if is_anthropic:
        # Writing to the cache costs more than plain input, and no later call repeats this text.
        body["messages"] = [_unmarked(message) for message in body["messages"]]
    fitted, _ = fit_request(body, "anthropic" if is_anthropic else "openai", abilities)
    return replace(call, body=fitted)


def output_limit(body: dict[str, Any]) -> int:
    """Return the most tokens that a call lets the model write, or 0 if it sets no limit."""
    return int(max(as_number(body.get(field), 0) or 0 for field in OUTPUT_LIMITS))


def _least_reasoning(target: Target, body: dict[str, Any]) -> dict[str, Any]:
    """Return the fields that ask for as little reasoning as possible, unless the config chose."""
    abilities, output_config = target.abilities, as_object(body.get("output_config"))
    if body.keys() & _REASONING_FIELDS or "effort" in output_config:
        return {}
    effort = abilities.nearest_effort("none") if abilities.efforts else None
    if target.provider.type != "anthropic":
        return {"reasoning_effort": effort} if effort else {}
    if "disabled" in (abilities.thinking or ()):
        return {"thinking": {"type": "disabled"}}
    return {"output_config": output_config | {"effort": effort}} if effort else {}


def _unmarked(message: Any) -> Any:
    if not isinstance(blocks := dig(message, "content"), list):
        return message
    plain = [{key: block[key] for key in block if key != "cache_control"} for block in blocks]
    return message | {"content": plain}


def was_cut_off(reply: Any) -> bool:
    return _stop_reason(reply) in _CUT_OFF


def refusal_in(reply: Any) -> str | None:
    """Return the model's own words or the stop reason, if it refused to answer."""
    if said := as_text(dig(reply, "choices", 0, "message", "refusal")):
        return said
    if (reason := _stop_reason(reply)) in _REFUSED:
        return as_text(dig(reply, "stop_details", "explanation")) or reason
    return None


def _stop_reason(reply: Any) -> str | None:
    return as_text(dig(reply, "stop_reason") or dig(reply, "choices", 0, "finish_reason"))


def answer_text(target: Target, reply: Any) -> str | None:
    """Return what the model answered, without the reasoning that some hosts leave in front."""
    text = reply_text(target, reply)
    return text and text[_answer_start(text) :]


def _answer_start(text: str) -> int:
    # A chat template may write the opening tag itself, so that the reply has only the closing one.
    opening = text.lstrip()
    is_thought = opening.startswith(("<think>", "<thinking>"))
    if (is_thought or not opening.startswith(("{", "```"))) and (end := _THOUGHT_END.search(text)):
        return end.end()
    return len(text) if is_thought else 0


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
    """Return the tokens of the answer, each with its alternatives."""
    tokens = []
    for entry in as_list(dig(reply, "choices", 0, "logprobs", "content")):
        chosen = as_text(dig(entry, "token")) or ""
        listed = as_list(dig(entry, "top_logprobs"))
        if not any(dig(other, "token") == chosen for other in listed):
            listed = [entry, *listed]
        pairs = ((as_text(dig(top, "token")), as_number(dig(top, "logprob"))) for top in listed)
        tokens.append(Token(chosen, [(t, p) for t, p in pairs if t is not None and p is not None]))
    # Hosts list the tokens of the reasoning too, even where they keep its text apart.
    to_skip = _answer_start("".join(token.text for token in tokens))
    for index, token in enumerate(tokens):
        if to_skip <= 0:
            return tokens[index:]
        to_skip -= len(token.text)
    return []
