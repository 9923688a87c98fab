"""An OpenAI request as an Anthropic one."""

import re
from base64 import b64decode

from routelab.core.errors import DataError
from routelab.core.hashing import version_hash
from routelab.providers.translate.caching import carry_mark
from routelab.providers.translate.fields import (
    EFFORTS,
    Json,
    number,
    objects,
    of_type,
    one_of,
    optional,
    parts,
    present,
    required,
    strings,
    text_part,
    token_limit,
    untranslatable,
)
from routelab.providers.translate.tool_calls import as_tool_use, function_of

_REFUSED = {
    "audio": "audio",
    "functions": "the deprecated form of tools",
    "function_call": "the deprecated form of tool_choice",
    "logit_bias": "a bias on tokens",
    "logprobs": "a request for log probabilities",
    "moderation": "moderation",
}
_ROLES = {"developer": "system"} | {role: role for role in ("system", "user", "assistant", "tool")}
_EFFORTS = {"none": "low", "minimal": "low"} | EFFORTS
_TOOL_MODES = {"auto": "auto", "required": "any", "none": "none"}
_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_NOT_IN_AN_ID = re.compile(r"[^a-zA-Z0-9_-]")
# Anthropic can enforce a schema, but has no mode for JSON of any shape.
_ANY_JSON = "Reply with one valid JSON object and nothing else, without a code fence."


def anthropic_request(body: Json, model: str) -> Json:
    _refuse_untranslatable(body)
    system, turns = _conversation(body)
    output: Json = {}
    if body.get("reasoning_effort") is not None:
        output["effort"] = one_of(body, "reasoning_effort", _EFFORTS)
    if wanted := optional(body, "response_format", dict):
        kind = required(wanted, "type", str, "response_format")
        if kind == "json_schema":
            named = required(wanted, "json_schema", dict, "response_format")
            schema = required(named, "schema", dict, "response_format.json_schema")
            output["format"] = {"type": "json_schema", "schema": schema}
        elif kind == "json_object":
            system.append(text_part(_ANY_JSON))
        elif kind != "text":
            raise untranslatable("response_format", of_type(kind), "anthropic")
    stops = [stop] if isinstance(stop := body.get("stop"), str) else strings(body, "stop")
    user = optional(body, "safety_identifier", str) or optional(body, "user", str)
    return present(
        model=model,
        system=_system_prompt(system),
        messages=turns,
        max_tokens=token_limit(body, "max_completion_tokens") or token_limit(body, "max_tokens"),
        stream=optional(body, "stream", bool),
        stop_sequences=list(filter(None, stops)) or None,
        metadata={"user_id": user} if user else None,
        output_config=output or None,
        **_sampling(body),
        **_tools(body),
    )


def _system_prompt(blocks: list[Json]) -> str | list[Json] | None:
    if any("cache_control" in block for block in blocks):
        return blocks
    return "\n\n".join(block["text"] for block in blocks) or None


def _refuse_untranslatable(body: Json) -> None:
    for key, what in _REFUSED.items():
        if body.get(key):
            raise untranslatable(key, what, "anthropic")
    if optional(body, "n", int) not in (None, 1):
        raise untranslatable("n", "any number of choices but one", "anthropic")
    if "audio" in strings(body, "modalities"):
        raise untranslatable("modalities", "audio", "anthropic")
    if body.get("web_search_options") is not None:
        raise untranslatable("web_search_options", "a server tool", "anthropic")


def _sampling(body: Json) -> Json:
    # Anthropic's temperature ends at 1, its default. Its models refuse the two settings together
    # and the newest refuse either, so only one is sent, and only if it changes something.
    temperature, top_p = number(body, "temperature", 2), number(body, "top_p", 1)
    if temperature is not None and temperature < 1:
        return {"temperature": temperature}
    return {"top_p": top_p} if top_p is not None and top_p < 1 else {}


def _conversation(body: Json) -> tuple[list[Json], list[Json]]:
    system: list[Json] = []
    turns: list[Json] = []
    required(body, "messages", list)
    empty_question = None
    for message, place in objects(body, "messages"):
        role = one_of(message, "role", _ROLES, place)
        if role == "assistant":
            blocks = _assistant_blocks(message, place)
        elif role == "tool":
            blocks = [_tool_result(message, place)]
        else:
            blocks = _blocks(message, place, media=role == "user")
        carry_mark(message, blocks)
        if role == "system" and not turns:  # A later one keeps its place, and so the cached prefix.
            system += blocks
            continue
        empty_question = place if role == "user" and not blocks else None
        speaker = "user" if role == "tool" else role
        if turns and turns[-1]["role"] == speaker:
            turns[-1]["content"] += blocks
        elif blocks:
            turns.append({"role": speaker, "content": blocks})
    if not turns:
        raise DataError("messages must hold a user message that is not empty.")
    for turn in turns:
        if turn["role"] == "user" and len(turn["content"]) > 1:
            # Anthropic wants a turn's tool results before all else in it.
            turn["content"].sort(key=lambda block: block["type"] != "tool_result")
    if turns[-1]["role"] == "assistant":
        if empty_question:
            raise untranslatable(empty_question, "an empty last message", "anthropic")
        if (last := turns[-1]["content"][-1])["type"] == "text":
            last["text"] = last["text"].rstrip()  # Anthropic refuses white space at this place.
    return system, turns


def _blocks(message: Json, place: str, *, media: bool) -> list[Json]:
    blocks: list[Json] = []
    for kind, part, here in parts(message, "content", place):
        if kind in ("text", "refusal"):
            text = required(part, kind, str, here)
            if text and not text.isspace():  # Anthropic refuses a blank block.
                blocks.append(text_part(text))
        elif media and kind == "image_url":
            blocks.append(_image(part, here))
        elif media and kind == "file":
            blocks.append(_document(required(part, "file", dict, here), f"{here}.file"))
        else:
            raise untranslatable(here, of_type(kind), "anthropic")
        carry_mark(part, blocks)
    return blocks


def _assistant_blocks(message: Json, place: str) -> list[Json]:
    for key in ("audio", "function_call"):
        if message.get(key):
            raise untranslatable(f"{place}.{key}", "this field", "anthropic")
    blocks = _blocks(message, place, media=False)
    if refusal := (optional(message, "refusal", str, place) or "").strip():
        blocks.append(text_part(refusal))
    for call, here in objects(message, "tool_calls", place):
        blocks.append(as_tool_use(call, _call_id(required(call, "id", str, here)), here))
        carry_mark(call, blocks)
    return blocks


def _tool_result(message: Json, place: str) -> Json:
    call_id = _call_id(required(message, "tool_call_id", str, place))
    content = message.get("content")
    mark = None
    if not isinstance(content, str):
        content = _blocks(message, place, media=True)
        for block in content:  # Anthropic takes a mark on the result, and not inside it.
            mark = block.pop("cache_control", mark)
    return present(
        type="tool_result", tool_use_id=call_id, content=content or None, cache_control=mark
    )


def _call_id(original: str) -> str:
    """An id that Anthropic accepts. The hash keeps `a.1` apart from `a:1`."""
    if original and not _NOT_IN_AN_ID.search(original):
        return original
    return f"{_NOT_IN_AN_ID.sub('_', original)}_{version_hash(original)}"


def _image(part: Json, place: str) -> Json:
    url, here = part.get("image_url"), f"{place}.image_url"
    if not isinstance(url, str):  # Some compatible clients send the URL bare.
        url = required(required(part, "image_url", dict, place), "url", str, here)
    if url[:8].lower().startswith(("http://", "https://")):
        return {"type": "image", "source": {"type": "url", "url": url}}
    source = _inline_source(url, f"{here}.url")
    if source["media_type"] not in _IMAGE_TYPES:
        raise untranslatable(f"{here}.url", of_type(source["media_type"]), "anthropic")
    return {"type": "image", "source": source}


def _document(file: Json, place: str) -> Json:
    if file.get("file_id"):
        raise untranslatable(f"{place}.file_id", "a file kept by a provider", "anthropic")
    data, here = required(file, "file_data", str, place), f"{place}.file_data"
    if data.startswith("JVBERi"):  # "%PDF" in bare base64.
        data = f"data:application/pdf;base64,{data}"
    source = _inline_source(data, here)
    media_type = source["media_type"]
    if media_type in _IMAGE_TYPES:
        return {"type": "image", "source": source}
    if media_type.startswith("text/"):
        try:
            text = b64decode(source["data"], validate=True).decode()
        except ValueError:
            raise DataError(f"{here} must hold UTF-8 text in base64.") from None
        source = {"type": "text", "media_type": "text/plain", "data": text}
    elif media_type != "application/pdf":
        raise untranslatable(here, of_type(media_type), "anthropic")
    title = optional(file, "filename", str, place) or None
    return present(type="document", source=source, title=title)


def _inline_source(url: str, place: str) -> Json:
    header, _, data = url.partition(",")
    header = header.lower()
    if not (data and header.startswith("data:") and header.endswith(";base64")):
        raise DataError(f"{place} must look like data:TYPE;base64,DATA.")
    media_type = header.removeprefix("data:").partition(";")[0].replace("image/jpg", "image/jpeg")
    return {"type": "base64", "media_type": media_type, "data": data}


def _tools(body: Json) -> Json:
    tools = [_tool(tool, place) for tool, place in objects(body, "tools")]
    wanted = body.get("tool_choice")
    if wanted is None:
        choice: Json = {}
    elif not isinstance(wanted, dict):
        choice = {"type": one_of(body, "tool_choice", _TOOL_MODES)}
    elif wanted.get("type") == "allowed_tools":
        allowed = required(wanted, "allowed_tools", dict, "tool_choice")
        here = "tool_choice.allowed_tools"
        names = {_name(tool, place) for tool, place in objects(allowed, "tools", here)}
        tools = [tool for tool in tools if tool["name"] in names]
        choice = {"type": one_of(allowed, "mode", _TOOL_MODES, here)}
    else:
        choice = {"type": "tool", "name": _name(wanted, "tool_choice")}
    if not tools:
        if choice.get("type") in ("any", "tool"):
            raise DataError("tool_choice demands a tool call, but there are no tools.")
        return {}
    if optional(body, "parallel_tool_calls", bool) is False and choice.get("type") != "none":
        choice = {"type": "auto", **choice, "disable_parallel_tool_use": True}
    return {"tools": tools, "tool_choice": choice or None}


def _name(holder: Json, place: str) -> str:
    return required(function_of(holder, place), "name", str, f"{place}.function")


def _tool(tool: Json, place: str) -> Json:
    function, here = function_of(tool, place), f"{place}.function"
    schema = optional(function, "parameters", dict, here) or {"properties": {}}
    return present(
        name=required(function, "name", str, here),
        description=optional(function, "description", str, here),
        input_schema=schema if "type" in schema else {"type": "object", **schema},
        strict=optional(function, "strict", bool, here) or None,
        cache_control=optional(tool, "cache_control", dict, place)
        or optional(function, "cache_control", dict, here),
    )
