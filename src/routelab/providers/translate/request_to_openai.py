"""An Anthropic request as an OpenAI one."""

from typing import Any

from routelab.catalog.abilities import Abilities
from routelab.core.errors import DataError
from routelab.core.hashing import text_hash
from routelab.providers.translate.caching import carry_mark, without_billing_line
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
from routelab.providers.translate.tool_calls import as_tool_call

_ROLES = {role: role for role in ("user", "assistant", "system")}
_TOOL_MODES = {"auto": "auto", "any": "required", "none": "none", "tool": "function"}
_LONGEST_USER = 64
_SEE_BELOW = "The result's attachments are in the next user message."


def openai_request(body: Json, model: str, abilities: Abilities) -> Json:
    # Claude needs its cache marks behind this format too. Other models' hosts may refuse them.
    keeps_marks = abilities.cache_control
    for key in ("mcp_servers", "container"):
        if body.get(key):
            raise untranslatable(key, "a server tool", "openai")
    output = optional(body, "output_config", dict) or {}
    effort = None
    if output.get("effort") is not None:
        effort = one_of(output, "effort", EFFORTS, "output_config")
    return present(
        model=model,
        messages=_messages(body, keeps_marks),
        cache_control=body.get("cache_control") if keeps_marks else None,
        stream=optional(body, "stream", bool),
        stop=strings(body, "stop_sequences") or None,
        temperature=number(body, "temperature", 1),
        top_p=number(body, "top_p", 1),
        user=_user(body),
        reasoning_effort=effort,
        response_format=_response_format(output, "format", "output_config")
        or _response_format(body, "output_format", ""),
        **{abilities.limit_field: token_limit(body, "max_tokens")},
        **_tools(body, keeps_marks),
    )


def _user(body: Json) -> str | None:
    user = optional(optional(body, "metadata", dict) or {}, "user_id", str, "metadata")
    if user and len(user) > _LONGEST_USER:
        return text_hash(user).hex()
    return user or None


def _response_format(holder: Json, key: str, place: str) -> Json | None:
    if (wanted := optional(holder, key, dict, place)) is None:
        return None
    here = f"{place}.{key}".lstrip(".")
    if (kind := required(wanted, "type", str, here)) != "json_schema":
        raise untranslatable(here, of_type(kind), "openai")
    schema = required(wanted, "schema", dict, here)
    named = {"name": "response", "schema": schema, "strict": _can_be_strict(schema)}
    return {"type": "json_schema", "json_schema": named}


def _can_be_strict(schema: Json) -> bool:
    """OpenAI enforces a schema only if each of its objects is closed and has no optional field."""
    waiting: list[Any] = [schema]
    while waiting:
        node = waiting.pop()
        if isinstance(node, list):
            waiting += node
        elif isinstance(node, dict):
            if node.get("type") == "object" or "properties" in node:
                names, needed = node.get("properties", {}), node.get("required", [])
                if not (isinstance(names, dict) and isinstance(needed, list)):
                    return False
                optional_names = set(names) - set(map(str, needed))
                if node.get("additionalProperties") is not False or optional_names:
                    return False
            for key in ("properties", "$defs", "definitions"):
                if isinstance(node.get(key), dict):
                    waiting += node[key].values()
            if "allOf" in node:
                return False
            waiting += (node.get("items"), node.get("anyOf"))
    return schema.get("type") == "object"


def _messages(body: Json, keeps_marks: bool) -> list[Json]:
    messages = _system_messages(body, "system", "", keeps_marks)
    if not required(body, "messages", list):
        raise DataError("messages must not be empty.")
    for turn, place in objects(body, "messages"):
        role = one_of(turn, "role", _ROLES, place)
        if turn.get("content") is None:
            raise DataError(f"{place}.content must be a string or a list of parts.")
        if role == "system":
            added = _system_messages(turn, "content", place, keeps_marks)
        elif role == "assistant":
            added = _assistant_messages(turn, place, keeps_marks)
        else:
            added = _user_messages(turn, place, keeps_marks)
        messages += added
    if role == "assistant" and added and "tool_calls" not in added[0]:
        # Anthropic would continue this text, where OpenAI would start a reply of its own.
        raise untranslatable(place, "a prefilled reply", "openai")
    return messages


def _system_messages(holder: Json, key: str, place: str, keeps_marks: bool) -> list[Json]:
    content: list[Json] = []
    for kind, block, here in parts(holder, key, place):
        if kind != "text":
            raise untranslatable(here, of_type(kind), "openai")
        if text := without_billing_line(required(block, "text", str, here)):
            content.append(text_part(text))
        if keeps_marks:
            carry_mark(block, content)
    if any("cache_control" in part for part in content):
        return [{"role": "system", "content": content}]
    text = "\n\n".join(part["text"] for part in content)
    return [{"role": "system", "content": text}] if text else []


def _assistant_messages(turn: Json, place: str, keeps_marks: bool) -> list[Json]:
    texts, calls = [], []
    for kind, block, here in parts(turn, "content", place):
        if kind == "text":
            texts.append(required(block, "text", str, here))
        elif kind == "tool_use":
            calls.append(as_tool_call(block, here))
        elif kind not in ("thinking", "redacted_thinking"):
            raise untranslatable(here, of_type(kind), "openai")
    text: str | list[Json] = "".join(texts)
    if keeps_marks and text:
        text = _marked("".join(texts), [block for _, block, _ in parts(turn, "content", place)])
    if calls:
        return [{"role": "assistant", "content": text or None, "tool_calls": calls}]
    return [{"role": "assistant", "content": text}] if text else []


def _marked(text: str, blocks: list[Json]) -> str | list[Json]:
    """Return the text that these blocks became, as a marked part if one of them was marked."""
    content = [text_part(text)]
    for block in blocks:
        carry_mark(block, content)
    return content if text and "cache_control" in content[0] else text


def _user_messages(turn: Json, place: str, keeps_marks: bool) -> list[Json]:
    messages: list[Json] = []
    content: list[Json] = []
    for kind, block, here in parts(turn, "content", place):
        if kind == "tool_result":
            result, attachments = _tool_message(block, here)
            if keeps_marks:
                result["content"] = _marked(result["content"], [block])
            messages.append(result)
            content += attachments
        else:
            content += _user_parts(kind, block, here)
            if keeps_marks:
                carry_mark(block, content)
    if len(content) == 1 and content[0].keys() == {"type", "text"}:
        messages.append({"role": "user", "content": content[0]["text"]})
    elif content or not messages:
        messages.append({"role": "user", "content": content or ""})
    return messages


def _tool_message(block: Json, place: str) -> tuple[Json, list[Json]]:
    """A tool message holds only text, so images and files are returned apart from it."""
    call_id = required(block, "tool_use_id", str, place)
    if block.get("status") == "running":
        raise untranslatable(f"{place}.status", "a call that is still running", "openai")
    content, attachments = block.get("content"), []
    if not isinstance(content, str):
        found = [part for given in parts(block, "content", place) for part in _user_parts(*given)]
        texts = [part["text"] for part in found if part["type"] == "text"]
        if attachments := [part for part in found if part["type"] != "text"]:
            attachments.insert(0, text_part(f"Attached to the result of tool call {call_id}:"))
            texts.append(_SEE_BELOW)
        content = "\n".join(texts)
    if optional(block, "is_error", bool, place) or block.get("status") == "failed":
        content = f"Error: {content}"
    return {"role": "tool", "tool_call_id": call_id, "content": content}, attachments


def _user_parts(kind: str, block: Json, place: str) -> list[Json]:
    if kind == "document":
        return _document_parts(block, place)
    if kind == "search_result":
        heading = [required(block, key, str, place) for key in ("title", "source")]
        return [text_part("\n".join(heading)), *_plain_parts(block, place)]
    if kind == "tool_reference":
        return [text_part(f"The tool {required(block, 'tool_name', str, place)} is available.")]
    return [_plain_part(kind, block, place)]


def _plain_parts(holder: Json, place: str) -> list[Json]:
    return [_plain_part(*part) for part in parts(holder, "content", place)]


def _plain_part(kind: str, block: Json, place: str) -> Json:
    if kind == "text":
        return text_part(required(block, "text", str, place))
    if kind != "image":
        raise untranslatable(place, of_type(kind), "openai")
    source, here = required(block, "source", dict, place), f"{place}.source"
    is_link = source.get("type") == "url"
    url = required(source, "url", str, here) if is_link else _data_url(source, here)
    return {"type": "image_url", "image_url": {"url": url}}


def _document_parts(block: Json, place: str) -> list[Json]:
    source, here = required(block, "source", dict, place), f"{place}.source"
    title, context = optional(block, "title", str, place), optional(block, "context", str, place)
    heading = [text_part(text) for text in (title, context) if text]
    if source.get("type") == "text":
        return [*heading, text_part(required(source, "data", str, here))]
    if source.get("type") == "content":
        return heading + _plain_parts(source, here)
    file = {"filename": "document.pdf", "file_data": _data_url(source, here)}
    return [*heading, {"type": "file", "file": file}]


def _data_url(source: Json, place: str) -> str:
    if (kind := required(source, "type", str, place)) != "base64":
        raise untranslatable(place, of_type(kind), "openai")
    media_type = required(source, "media_type", str, place)
    return f"data:{media_type};base64,{required(source, 'data', str, place)}"


def _tools(body: Json, keeps_marks: bool) -> Json:
    tools = []
    for tool, place in objects(body, "tools"):
        tools.append(_tool(tool, place))
        if keeps_marks:
            carry_mark(tool, tools)
    wanted = optional(body, "tool_choice", dict)
    if wanted is None:
        return {"tools": tools or None}
    choice: str | Json = one_of(wanted, "type", _TOOL_MODES, "tool_choice")
    if not tools:
        if choice in ("required", "function"):
            raise DataError("tool_choice demands a tool call, but there are no tools.")
        return {}
    if choice == "function":
        name = required(wanted, "name", str, "tool_choice")
        choice = {"type": "function", "function": {"name": name}}
    one_call = optional(wanted, "disable_parallel_tool_use", bool, "tool_choice")
    parallel = False if one_call else None
    return {"tools": tools, "tool_choice": choice, "parallel_tool_calls": parallel}


def _tool(tool: Json, place: str) -> Json:
    if (kind := optional(tool, "type", str, place) or "custom") != "custom":
        raise untranslatable(place, f"a tool of {of_type(kind)}", "openai")
    schema = required(tool, "input_schema", dict, place)
    function = present(
        name=required(tool, "name", str, place),
        description=optional(tool, "description", str, place),
        parameters=schema,
        strict=(optional(tool, "strict", bool, place) and _can_be_strict(schema)) or None,
    )
    return {"type": "function", "function": function}
