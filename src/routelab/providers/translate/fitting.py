"""Fits a request to what its model accepts, and says what had to change."""

from typing import Any

from routelab.catalog.abilities import Abilities
from routelab.providers.translate.fields import Json, text_part
from routelab.providers.wire import as_list, as_object, as_text, dig

_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_SAMPLING = ("temperature", "top_p", "top_k", "presence_penalty", "frequency_penalty")
_EFFORT_HOLDERS = {"anthropic": "output_config", "responses": "reasoning"}
_LEAST_THINKING_BUDGET = 1024


def fit_request(body: Json, format: str, abilities: Abilities) -> tuple[Json, list[str]]:
    """Return the request to send, and a note on each change.

    `format` is that of `body`: "openai", "anthropic" or "responses". A malformed value is left as
    it is, for the provider to name.
    """
    request = dict(body)
    notes: list[str] = []
    _fit_limit(request, format, abilities, notes)
    effort = _fit_effort(request, format, abilities, notes)
    if not abilities.takes_temperature(effort):
        _drop(request, _SAMPLING, notes)
    if not abilities.stop_sequences:
        _drop(request, ("stop", "stop_sequences"), notes)
    if not abilities.forced_tool_choice:
        _free_tool_choice(request, format, notes)
    if format == "anthropic":
        _fit_thinking(request, abilities, effort, notes)
    # Few hosts of Anthropic's format take these messages, and most hosts of OpenAI's do.
    if format == "anthropic" or (format == "openai" and abilities.system_in_conversation is False):
        _fit_system_messages(request, format, abilities, notes)
    return request, notes


def _drop(request: Json, names: tuple[str, ...], notes: list[str]) -> None:
    notes.extend(f"{name} dropped" for name in names if request.pop(name, None) is not None)


def _set_within(request: Json, holder: str, name: str, value: Any) -> None:
    """Set a field in a copy of a nested object. None removes it, and the object if it is empty."""
    fields = request.pop(holder) | {name: value}
    if value is None:
        del fields[name]
    if fields:
        request[holder] = fields


def _fit_limit(request: Json, format: str, abilities: Abilities, notes: list[str]) -> None:
    if highest := abilities.max_output_tokens:
        for name in _LIMITS:
            if type(asked := request.get(name)) is int and asked > highest:
                request[name] = highest
                notes.append(f"{name} capped from {asked} to {highest}")
    refused, field = abilities.refused_limit_field, abilities.limit_field
    if format == "openai" and refused and (limit := request.pop(refused, None)) is not None:
        request[field] = request.get(field) or limit
        notes.append(f"{refused} sent as {field}")


def _fit_effort(request: Json, format: str, abilities: Abilities, notes: list[str]) -> str | None:
    """Return the effort that is sent."""
    holder = _EFFORT_HOLDERS.get(format)
    wanted = as_text(dig(request, holder, "effort") if holder else request.get("reasoning_effort"))
    if format == "responses" and abilities.efforts == ():
        _drop(request, ("reasoning",), notes)
        if "reasoning.encrypted_content" in (included := as_list(request.get("include"))):
            request["include"] = [
                part for part in included if part != "reasoning.encrypted_content"
            ]
        return None
    # Hosts of the chat format turn an effort into a budget for a model that takes only that.
    if wanted is None or (format == "openai" and not abilities.efforts and abilities.thinking):
        return wanted
    effort = abilities.nearest_effort(wanted)
    if effort == "max" and format == "openai" and _max_needs_responses(request, abilities):
        effort = "xhigh"
    if effort == wanted:
        return effort
    if holder:
        _set_within(request, holder, "effort", effort)
    elif effort:
        request["reasoning_effort"] = effort
    else:
        del request["reasoning_effort"]
    notes.append(f"effort changed from {wanted} to {effort}" if effort else "effort dropped")
    return effort


def _max_needs_responses(request: Json, abilities: Abilities) -> bool:
    """OpenAI takes the level `max` only through the Responses API, where requests with tools go."""
    return abilities.tools_need_responses and not request.get("tools")


def _free_tool_choice(request: Json, format: str, notes: list[str]) -> None:
    choice = request.get("tool_choice")
    if choice == "required" or dig(choice, "type") in ("any", "tool", "function"):
        kept = {name: value for name, value in as_object(choice).items() if name != "name"}
        request["tool_choice"] = kept | {"type": "auto"} if format == "anthropic" else "auto"
        notes.append("tool_choice changed to auto")


def _fit_thinking(
    request: Json, abilities: Abilities, effort: str | None, notes: list[str]
) -> None:
    kind = as_text(dig(request, "thinking", "type"))
    if kind is None:
        return
    if abilities.thinking is not None and kind not in abilities.thinking:
        if kind == "enabled" and "adaptive" in abilities.thinking:
            _set_within(request, "thinking", "type", "adaptive")
            _set_within(request, "thinking", "budget_tokens", None)
            notes.append("thinking changed from a budget to adaptive")
        else:
            _drop_thinking(request, notes)
    elif kind == "enabled":
        budget, limit = dig(request, "thinking", "budget_tokens"), request.get("max_tokens")
        if type(budget) is int and type(limit) is int and budget >= limit:
            if (lower := limit * 3 // 4) < _LEAST_THINKING_BUDGET:
                _drop_thinking(request, notes)
            else:
                _set_within(request, "thinking", "budget_tokens", lower)
                notes.append(f"budget_tokens capped from {budget} to {lower}")
    elif kind != "adaptive" and abilities.reasons_by_default and effort in ("xhigh", "max"):
        _set_within(request, "output_config", "effort", "high")
        notes.append(f"effort changed from {effort} to high, since thinking is off")


def _drop_thinking(request: Json, notes: list[str]) -> None:
    _drop(request, ("thinking",), notes)
    # Anthropic refuses an edit that clears thinking from a request that has none.
    edits = as_list(dig(request, "context_management", "edits"))
    kept = [edit for edit in edits if not str(dig(edit, "type")).startswith("clear_thinking")]
    if len(kept) < len(edits):
        _set_within(request, "context_management", "edits", kept or None)


def _fit_system_messages(
    request: Json, format: str, abilities: Abilities, notes: list[str]
) -> None:
    """Send as the user's text each system message that cannot stay one.

    It keeps its place. Moving it to the system prompt would change the cached prefix.
    """
    messages = as_list(request.get("messages"))
    roles = [message.get("role") if type(message) is dict else None for message in messages]
    if "system" not in roles and "developer" not in roles:
        return
    fitted: list[Any] = []
    moved, has_begun = 0, format == "anthropic"
    for index, (message, role) in enumerate(zip(messages, roles, strict=True)):
        is_system = role in ("system", "developer")
        has_begun = has_begun or not is_system
        if not is_system or not has_begun or _can_stay(messages, index, abilities):
            fitted.append(message)
            continue
        moved += 1
        if blocks := _as_reminder(message):
            fitted.append({"role": "user", "content": blocks})
    if moved:
        request["messages"] = _joined_user_turns(fitted) if format == "anthropic" else fitted
        notes.append("system messages in mid-conversation sent as user text")


def _can_stay(messages: list[Any], index: int, abilities: Abilities) -> bool:
    """Anthropic takes text only between a user's turn and the reply, and a setting anywhere."""
    if not abilities.system_in_conversation:
        return False
    follows_user = index > 0 and dig(messages, index - 1, "role") == "user"
    precedes_reply = dig(messages, index + 1, "role") in ("assistant", None)
    return (follows_user and precedes_reply) or not messages[index].get("content")


def _blocks(message: Json) -> list[Any]:
    content = message.get("content")
    return [text_part(content)] if isinstance(content, str) else as_list(content)


def _as_reminder(message: Json) -> list[Json]:
    return [
        block | {"text": f"<system-reminder>\n{text}\n</system-reminder>"}
        for block in _blocks(message)
        if (text := as_text(dig(block, "text")))
    ]


def _joined_user_turns(messages: list[Any]) -> list[Any]:
    joined: list[Any] = []
    for message in messages:
        if joined and dig(joined[-1], "role") == dig(message, "role") == "user":
            blocks = _blocks(joined[-1]) + _blocks(message)
            # Anthropic wants a turn's tool results before all else in it.
            blocks.sort(key=lambda block: dig(block, "type") != "tool_result")
            joined[-1] = joined[-1] | {"content": blocks}
        else:
            joined.append(message)
    return joined
