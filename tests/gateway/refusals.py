"""What the vendors refuse, from their SDKs, docs and reported errors. It shares nothing with routelab."""

import json

OUTPUT_LIMITS = {"gpt-4o": 16384, "gpt-": 128000, "claude-haiku-4-5": 64000, "claude-": 128000}
CURRENT_CLAUDE = ("claude-opus-5", "claude-sonnet-5", "claude-haiku-5", "claude-fable-5")


def refusal(format, body):
    """The body of the 400 that the model's vendor would send, or None."""
    model = str(body.get("model"))
    if format == "anthropic":
        message = next(_anthropic(model, body), None) if model.startswith("claude-") else None
        return message and {
            "type": "error",
            "error": {"type": "invalid_request_error", "message": message},
        }
    if model.startswith("gemini-3"):
        message = next(_gemini(body), None)
        return message and [{"error": {"code": 400, "message": message}}]
    found = next(_openai(model, body), None) if model.startswith("gpt-") else None
    fields = ("param", "code", "message")
    return found and {
        "error": {"type": "invalid_request_error", **dict(zip(fields, found, strict=True))}
    }


def _limit(model):
    return next(limit for prefix, limit in OUTPUT_LIMITS.items() if model.startswith(prefix))


def _openai(model, body):
    effort = body.get("reasoning_effort")
    for name in ("max_tokens", "max_completion_tokens"):
        if (body.get(name) or 0) > _limit(model):
            yield name, "invalid_value", f"{name} is too large: {body[name]}."
    for name in ("thinking", "output_config", "cache_control", "top_k"):
        if name in body:
            yield name, "unknown_parameter", f"Unknown parameter: '{name}'."
    if not model.startswith(("gpt-5", "gpt-6")):
        if effort:
            yield None, None, "Unrecognized request argument supplied: reasoning_effort"
        return
    refused = ["max_tokens", "stop"]
    if effort != "none":
        refused += [name for name in ("temperature", "top_p") if body.get(name) != 1]
    for name in refused:
        if name in body:
            yield name, "unsupported_parameter", f"'{name}' is not supported with this model."
    if effort in ("minimal", "max") or (effort == "none" and "astra" in model):
        yield "reasoning_effort", "unsupported_value", f"Unsupported value: '{effort}'."
    if body.get("tools") and effort != "none" and model.startswith(("gpt-5.6", "gpt-6")):
        yield "reasoning_effort", None, "Function tools with reasoning_effort are not supported."


def _anthropic(model, body):
    is_current = model.startswith(CURRENT_CLAUDE)
    thinking = body.get("thinking", {})
    if body["max_tokens"] > _limit(model):
        yield f"max_tokens: {body['max_tokens']} > {_limit(model)}, which is the maximum allowed"
    if is_current and body.keys() & {"temperature", "top_p", "top_k"}:
        yield "`temperature` is deprecated for this model."
    if model.startswith("claude-haiku-4-5") and "effort" in body.get("output_config", {}):
        yield "This model does not support the effort parameter."
    refused = ["enabled"] if is_current else ["adaptive"] if "-4-5" in model else []
    if model.startswith(("claude-opus-5-5", "claude-sonnet-5-5")):
        refused.append("disabled")
        if body.get("tool_choice", {}).get("type") in ("any", "tool"):
            yield "Forced tool_choice is not supported for this model."
    if thinking.get("type") in refused:
        yield f"thinking.type.{thinking['type']} is not supported for this model."
    if thinking.get("budget_tokens", 0) >= body["max_tokens"]:
        yield "`max_tokens` must be greater than `thinking.budget_tokens`."
    if not thinking and "clear_thinking" in json.dumps(body.get("context_management")):
        yield "`clear_thinking_20251015` strategy requires `thinking` to be enabled"
    if json.dumps(body).count('"cache_control":') > 4:
        yield "A maximum of 4 blocks with cache_control may be provided."
    roles = [None, *(message["role"] for message in body["messages"]), "assistant"]
    for before, role, after in zip(roles, roles[1:], roles[2:], strict=False):
        if role == "system" and not model.startswith(("claude-opus-5", "claude-sonnet-5-5")):
            yield "role 'system' is not supported on this model"
        if role == "system" and (before, after) != ("user", "assistant"):
            yield "role 'system' must follow a 'user' message and precede an 'assistant' message"


def _gemini(body):
    for message in reversed(body["messages"]):
        if message["role"] == "user":
            return
        if message.get("tool_calls") and "extra_content" not in message["tool_calls"][0]:
            yield "Function call is missing a thought_signature in functionCall parts."
