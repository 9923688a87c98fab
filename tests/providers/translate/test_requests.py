import copy
import re
from collections.abc import Iterator

import pytest
from anthropic.types.message_create_params import MessageCreateParamsBase
from openai.types.chat.completion_create_params import CompletionCreateParamsBase
from pydantic import TypeAdapter

from routelab.core.errors import DataError
from routelab.providers.translate import translate_request
from tests.providers.translate.vendors import ASK, FORMATS, PAIRS, damaged

SCHEMA = {
    "type": "object",
    "properties": {"x": {"type": "integer"}},
    "required": ["x"],
    "additionalProperties": False,
}
CACHED = {"cache_control": {"type": "ephemeral"}}
PNG_PART = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
PNG_BLOCK = {
    "type": "image",
    "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"},
}
LINK_PART = {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}
LINK_BLOCK = {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}}
PDF_PART = {
    "type": "file",
    "file": {"filename": "document.pdf", "file_data": "data:application/pdf;base64,JVBERi0="},
}
PDF_BLOCK = {
    "type": "document",
    "source": {"type": "base64", "media_type": "application/pdf", "data": "JVBERi0="},
}
TOOL_CALLS = [
    {"id": it, "type": "function", "function": {"name": "f", "arguments": '{"x":1}'}} for it in "ab"
]
TOOL_USES = [{"type": "tool_use", "id": it, "name": "f", "input": {"x": 1}} for it in "ab"]
FUNCTION = {
    "type": "function",
    "function": {"name": "f", "description": "d", "parameters": SCHEMA, "strict": True},
}
TOOL = {"name": "f", "description": "d", "input_schema": SCHEMA, "strict": True}


def text(words):
    return {"type": "text", "text": words}


def user(*content):
    return {"role": "user", "content": list(content)}


OPENAI = {
    "model": "auto",
    "messages": [
        {"role": "system", "content": "Be brief."},
        {"role": "developer", "content": [text("Use tools.")]},
        user(text("Look"), text(""), PNG_PART, LINK_PART, PDF_PART),
        {"role": "assistant", "content": None, "tool_calls": TOOL_CALLS},
        {"role": "tool", "tool_call_id": "a", "content": "1"},
        {"role": "user", "content": "And?"},
        {"role": "tool", "tool_call_id": "b", "content": [text("2"), PNG_PART]},
    ],
    "tools": [FUNCTION],
    "tool_choice": "required",
    "parallel_tool_calls": False,
    "max_completion_tokens": 99,
    "stop": "END",
    "user": "u1",
    "seed": 3,
    "reasoning_effort": "minimal",
    "response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": SCHEMA}},
}
ANTHROPIC = {
    "model": "auto",
    "system": [text("Be brief.") | CACHED, text("Use tools.")],
    "messages": [
        user(text("Look") | CACHED, PNG_BLOCK, LINK_BLOCK, PDF_BLOCK),
        {
            "role": "assistant",
            "content": [{"type": "thinking", "thinking": "Hm", "signature": "s"}, *TOOL_USES],
        },
        user(
            {"type": "tool_result", "tool_use_id": "a", "content": [text("1"), PNG_BLOCK]},
            {"type": "tool_result", "tool_use_id": "b", "content": "gone", "is_error": True},
            text("And?"),
        ),
        {"role": "system", "content": "Hurry."},
    ],
    "tools": [TOOL | CACHED],
    "tool_choice": {"type": "tool", "name": "f", "disable_parallel_tool_use": True},
    "max_tokens": 99,
    "stop_sequences": ["END"],
    "metadata": {"user_id": "u1"},
    "thinking": {"type": "adaptive"},
    "output_config": {"effort": "high", "format": {"type": "json_schema", "schema": SCHEMA}},
}
BODIES = {"openai": OPENAI, "anthropic": ANTHROPIC}


def translated(body, source, target=None, model="up", default=None):
    target = target or ("openai" if source == "anthropic" else "anthropic")
    return translate_request(body, source, target, model=model, default_max_tokens=default)


def as_the_sdk_types_it(body, params):
    """Validation drops unknown keys, and checks a list only when it is read."""

    def read(value):
        if isinstance(value, dict):
            return {key: read(it) for key, it in value.items()}
        return [read(it) for it in value] if isinstance(value, list | Iterator) else value

    adapter = TypeAdapter(params)
    return read(adapter.validate_python(body))


def test_an_openai_agent_request_as_anthropic():
    request = translated(OPENAI, "openai")
    assert request == {
        "model": "up",
        "system": "Be brief.\n\nUse tools.",
        "messages": [
            user(text("Look"), PNG_BLOCK, LINK_BLOCK, PDF_BLOCK | {"title": "document.pdf"}),
            {"role": "assistant", "content": TOOL_USES},
            user(
                {"type": "tool_result", "tool_use_id": "a", "content": "1"},
                {"type": "tool_result", "tool_use_id": "b", "content": [text("2"), PNG_BLOCK]},
                text("And?"),
            ),
        ],
        "tools": [TOOL],
        "tool_choice": {"type": "any", "disable_parallel_tool_use": True},
        "max_tokens": 99,
        "stop_sequences": ["END"],
        "metadata": {"user_id": "u1"},
        "output_config": {"effort": "low", "format": {"type": "json_schema", "schema": SCHEMA}},
    }
    assert as_the_sdk_types_it(request, MessageCreateParamsBase) == request


def test_an_anthropic_agent_request_as_openai():
    request = translated(ANTHROPIC, "anthropic")
    assert request == {
        "model": "up",
        "messages": [
            {"role": "system", "content": "Be brief.\n\nUse tools."},
            user(text("Look"), PNG_PART, LINK_PART, PDF_PART),
            {"role": "assistant", "content": None, "tool_calls": TOOL_CALLS},
            {
                "role": "tool",
                "tool_call_id": "a",
                "content": "1\nThe result's attachments are in the next user message.",
            },
            {"role": "tool", "tool_call_id": "b", "content": "Error: gone"},
            user(text("Attached to the result of tool call a:"), PNG_PART, text("And?")),
            {"role": "system", "content": "Hurry."},
        ],
        "tools": [FUNCTION],
        "tool_choice": {"type": "function", "function": {"name": "f"}},
        "parallel_tool_calls": False,
        "max_tokens": 99,
        "stop": ["END"],
        "user": "u1",
        "reasoning_effort": "high",
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "response", "schema": SCHEMA, "strict": True},
        },
    }
    assert as_the_sdk_types_it(request, CompletionCreateParamsBase) == request


@pytest.mark.parametrize(("source", "target"), PAIRS)
def test_the_input_is_never_changed(source, target):
    body = BODIES[source] | {"stream": True, "stream_options": {"include_usage": False}}
    before = copy.deepcopy(body)
    request = translated(body, source, target)
    assert body == before
    assert request["stream"] is True
    assert target == "anthropic" or request["stream_options"] == {"include_usage": True}


@pytest.mark.parametrize("format", FORMATS)
def test_the_same_format_keeps_unknown_fields_and_shares_the_messages(format):
    body = BODIES[format] | {"novel": 1}
    request = translated(body, format, format, default=5)
    assert request == body | {"model": "up"}
    assert request["messages"] is body["messages"]


@pytest.mark.parametrize("source", FORMATS)
def test_default_token_limits(source):
    body = {"messages": ASK["messages"]}
    assert translated(body, source, "anthropic")["max_tokens"] == 4096
    assert translated(body, source, "anthropic", default=5)["max_tokens"] == 5
    assert translated(body, source, "openai").keys() == {"model", "messages"}
    assert translated(body, source, "openai", default=5)["max_tokens"] == 5
    assert translated(body, source, "openai", "gpt-5-mini", 5)["max_completion_tokens"] == 5


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ({"temperature": 0}, {"temperature": 0}),
        ({"temperature": 1.7}, {}),
        ({"temperature": 0.2, "top_p": 0.5}, {"temperature": 0.2}),
        ({"temperature": 1, "top_p": 0.5}, {"top_p": 0.5}),
    ],
)
def test_anthropic_gets_one_sampling_setting_within_its_range(given, sent):
    assert translated(ASK | given, "openai") == translated(ASK, "openai") | sent


def test_call_ids_are_made_acceptable_and_stay_paired():
    ids = ["functions.f:0", "functions:f.0"]
    calls = {"role": "assistant", "tool_calls": [TOOL_CALLS[0] | {"id": it} for it in ids]}
    results = [{"role": "tool", "tool_call_id": it, "content": ""} for it in ids]
    asked, answered = translated({"messages": [calls, *results]}, "openai")["messages"]
    sent = [it["id"] for it in asked["content"]]
    assert sent == [it["tool_use_id"] for it in answered["content"]]
    assert len(set(sent)) == 2
    assert all(re.fullmatch(r"[\w-]+", it) for it in sent)


def test_allowed_tools_narrow_the_list():
    other = {"type": "function", "function": {"name": "g"}}
    choice = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [other]}}
    request = translated(ASK | {"tools": [FUNCTION, other], "tool_choice": choice}, "openai")
    assert request["tools"] == [{"name": "g", "input_schema": {"type": "object", "properties": {}}}]
    assert request["tool_choice"] == {"type": "any"}


def test_json_mode_becomes_an_instruction():
    assert (
        "JSON" in translated(ASK | {"response_format": {"type": "json_object"}}, "openai")["system"]
    )


def test_a_schema_with_an_optional_field_is_not_sent_as_strict():
    schema = SCHEMA | {"properties": {"x": {"type": "array", "items": SCHEMA | {"required": []}}}}
    request = translated(
        ASK | {"output_config": {"format": {"type": "json_schema", "schema": schema}}}, "anthropic"
    )
    assert request["response_format"]["json_schema"]["strict"] is False


def test_text_files_cross_as_text():
    file = {"type": "file", "file": {"file_data": "data:text/csv;base64,YSxi"}}
    there = translated({"messages": [user(file)]}, "openai")
    assert translated(there, "anthropic")["messages"] == [{"role": "user", "content": "a,b"}]


def asking(*content):
    return {"messages": [user(*content)]}


@pytest.mark.parametrize(
    ("source", "change", "place"),
    [
        ("openai", {"n": 2}, "n:"),
        ("openai", {"modalities": ["text", "audio"]}, "modalities"),
        ("openai", {"web_search_options": {}}, "web_search_options"),
        ("openai", {"logprobs": True}, "logprobs"),
        ("openai", {"temperature": 3}, "temperature"),
        ("openai", {"tool_choice": "required"}, "tool_choice"),
        ("openai", {"tools": [{"type": "custom", "custom": {"name": "f"}}]}, "tools[0]"),
        ("openai", asking({"type": "input_audio"}), "messages[0].content[0]"),
        (
            "openai",
            asking({"type": "file", "file": {"file_id": "f"}}),
            "messages[0].content[0].file.file_id",
        ),
        (
            "openai",
            asking({"type": "image_url", "image_url": {"url": "data:,x"}}),
            "messages[0].content[0].image_url.url",
        ),
        ("openai", {"messages": [{"role": "assistant", "content": "a"}, user()]}, "messages[1]"),
        (
            "anthropic",
            {"tools": [{"type": "web_search_20250305", "name": "web_search"}]},
            "tools[0]",
        ),
        ("anthropic", {"mcp_servers": [{}]}, "mcp_servers"),
        ("anthropic", asking(LINK_BLOCK | {"type": "document"}), "messages[0].content[0].source"),
        (
            "anthropic",
            {"messages": [user(text("a")), {"role": "assistant", "content": "{"}]},
            "messages[1]",
        ),
    ],
)
def test_what_cannot_cross_is_refused_by_place(source, change, place):
    with pytest.raises(DataError, match=f"^{re.escape(place)}"):
        translated(ASK | change, source)


@pytest.mark.parametrize("source", FORMATS)
def test_a_damaged_request_raises_only_data_error(source):
    refused = 0
    for wrong in damaged(BODIES[source]):
        try:
            assert translated(wrong, source)["model"] == "up"
        except DataError:
            refused += 1
    assert refused > 500
