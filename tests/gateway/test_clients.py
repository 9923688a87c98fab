"""The vendors' own clients, to providers of either format."""

import json

import anthropic
import openai
import pytest

from tests.gateway.configs import CALL_USD, KEYS
from tests.gateway.provider import ARGUMENTS
from tests.gateway.servers import eventually

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
OPENAI_TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]
ANTHROPIC_TOOLS = [{"name": "weather", "input_schema": SCHEMA}]
HELLO = [{"role": "user", "content": "héllo there"}]
PIXEL = "iVBORw0KGgo="
either_provider = pytest.mark.parametrize("model", ["small", "claude"])
either_way = pytest.mark.parametrize("streamed", [False, True])


@pytest.fixture
def gpt(gateway):
    with openai.OpenAI(
        base_url=f"{gateway.url}/v1", api_key="the-clients-key", max_retries=0
    ) as client:
        yield client


@pytest.fixture
def claude(gateway):
    with anthropic.Anthropic(
        base_url=gateway.url, api_key="the-clients-key", max_retries=0
    ) as client:
        yield client


def ask_openai(client, streamed, **fields):
    if not streamed:
        return client.chat.completions.create(**fields)
    with client.chat.completions.stream(**fields, stream_options={"include_usage": True}) as stream:
        return stream.get_final_completion()


def ask_anthropic(client, streamed, **fields):
    if not streamed:
        return client.messages.create(max_tokens=50, **fields)
    with client.messages.stream(max_tokens=50, **fields) as stream:
        return stream.get_final_message()


@either_provider
@either_way
def test_openai_client_gets_text_tools_and_usage(gpt, provider, model, streamed):
    reply = ask_openai(gpt, streamed, model=model, messages=HELLO, tools=OPENAI_TOOLS)

    message = reply.choices[0].message
    (call,) = message.tool_calls
    assert message.content == f"{model} heard héllo there"
    assert (call.function.name, json.loads(call.function.arguments)) == ("weather", ARGUMENTS)
    assert reply.choices[0].finish_reason == "tool_calls"
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (1000, 100)

    asked = {
        "id": call.id,
        "type": "function",
        "function": {"name": "weather", "arguments": call.function.arguments},
    }
    turns = [
        {"role": "assistant", "tool_calls": [asked]},
        {"role": "tool", "tool_call_id": call.id, "content": "rain"},
    ]
    ask_openai(gpt, streamed, model=model, messages=HELLO + turns, tools=OPENAI_TOOLS)
    last = provider.calls[-1].body["messages"][-1]
    assert (
        last["content"][0]["tool_use_id"] if model == "claude" else last["tool_call_id"]
    ) == "t1"


@either_provider
@either_way
def test_anthropic_client_gets_text_tools_and_usage(claude, provider, model, streamed):
    reply = ask_anthropic(claude, streamed, model=model, messages=HELLO, tools=ANTHROPIC_TOOLS)

    text, use = reply.content
    assert text.text == f"{model} heard héllo there"
    assert (use.name, use.input, reply.stop_reason) == ("weather", ARGUMENTS, "tool_use")
    assert (reply.usage.input_tokens, reply.usage.output_tokens) == (1000, 100)

    result = {"type": "tool_result", "tool_use_id": use.id, "content": "rain"}
    turns = [{"role": "assistant", "content": reply.content}, {"role": "user", "content": [result]}]
    ask_anthropic(claude, streamed, model=model, messages=HELLO + turns, tools=ANTHROPIC_TOOLS)
    last = provider.calls[-1].body["messages"][-1]
    assert (
        last["content"][0]["tool_use_id"] if model == "claude" else last["tool_call_id"]
    ) == "t1"


def test_images_and_effort_cross_formats(gpt, claude, provider):
    url = f"data:image/png;base64,{PIXEL}"
    source = {"type": "base64", "media_type": "image/png", "data": PIXEL}

    parts = [{"type": "image_url", "image_url": {"url": url}}]
    gpt.chat.completions.create(
        model="claude", messages=[{"role": "user", "content": parts}], reasoning_effort="high"
    )
    parts = [{"type": "image", "source": source}]
    ask_anthropic(
        claude,
        False,
        model="small",
        messages=[{"role": "user", "content": parts}],
        output_config={"effort": "low"},
    )

    to_anthropic, to_openai = (it.body for it in provider.calls)
    assert to_anthropic["messages"][0]["content"][0]["source"] == source
    assert to_anthropic["output_config"]["effort"] == "high"
    assert to_openai["messages"][0]["content"][0]["image_url"]["url"] == url
    assert to_openai["reasoning_effort"] == "low"


def test_same_format_traffic_keeps_unknown_fields_but_not_the_routers_own(gpt, claude, provider):
    extra = {"extra_body": {"brand_new": {"x": [1]}, "workflow": "w"}, "messages": HELLO}
    replies = [
        ask_openai(gpt, False, model="small", **extra),
        ask_anthropic(
            claude, False, model="claude", extra_headers={"anthropic-beta": "b-1"}, **extra
        ),
    ]

    assert [it.novel for it in replies] == [1, 1]
    assert [(it.body["brand_new"], "workflow" in it.body) for it in provider.calls] == [
        ({"x": [1]}, False)
    ] * 2
    assert provider.calls[1].headers["anthropic-beta"] == "b-1"


def test_the_clients_key_stays_here_and_the_providers_goes(gpt, claude, provider):
    for model in ("small", "claude"):
        ask_openai(
            gpt, False, model=model, messages=HELLO, extra_headers={"cookie": "the-clients-key"}
        )
        ask_anthropic(claude, True, model=model, messages=HELLO)

    assert "the-clients-key" not in str(provider.calls)
    assert {it.headers["authorization"] for it in provider.to("a")} == {f"Bearer {KEYS['a']}"}
    assert {it.headers["x-api-key"] for it in provider.to("b")} == {KEYS["b"]}


def test_both_clients_list_models(gpt, claude):
    listed = {it.id: it for it in gpt.models.list()}

    assert (
        list(listed)
        == [it.id for it in claude.models.list()]
        == ["auto", "claude", "large", "sage", "small"]
    )
    assert listed["small"].input_modalities == ["text", "image"]


def test_errors_become_each_clients_own_exceptions(gpt, claude, provider):
    with pytest.raises(openai.BadRequestError, match='Did you mean "small"'):
        ask_openai(gpt, False, model="smal", messages=HELLO)
    provider.script["a"].append(429)
    with pytest.raises(anthropic.RateLimitError) as raised:
        ask_anthropic(claude, True, model="small", messages=HELLO)
    assert raised.value.response.headers["retry-after"] == "30"


@either_provider
@pytest.mark.parametrize("fault", ["cut", "error"])
def test_a_broken_stream_raises_in_both_clients(gpt, claude, model, fault):
    messages = [{"role": "user", "content": f"a={fault} b={fault}"}]
    with pytest.raises(openai.APIError) as first:
        ask_openai(gpt, True, model=model, messages=messages)
    with pytest.raises(anthropic.APIStatusError) as second:
        ask_anthropic(claude, True, model=model, messages=messages)

    for raised in (first, second):
        assert ("stream" if fault == "cut" else "[redacted]") in str(raised.value)
        assert not any(key in str(raised.value) for key in KEYS.values())


def test_a_whole_reply_to_a_streaming_request_is_streamed(claude):
    reply = ask_anthropic(
        claude, True, model="small", messages=[{"role": "user", "content": "a=whole"}]
    )

    assert reply.content[0].text == "small heard a=whole"


@either_way
def test_headers_row_and_metrics_tell_the_same_route(gateway, streamed):
    labels = {"status": "200", "decided_by": "rule", "provider": "b", "model": "claude"}
    before = gateway.metric("requests_total", **labels)

    reply = gateway.chat("a traceback", stream=streamed)

    assert [reply.headers[f"x-routelab-{it}"] for it in ("decided-by", "provider", "model")] == [
        "rule",
        "b",
        "claude",
    ]
    assert "domain" in reply.headers["x-routelab-reason"]
    row = gateway.row(reply)
    assert (row["status"], row["served_model"], row["text"]) == (200, "claude", "a traceback")
    assert (row["input_tokens"], row["output_tokens"], row["cost_usd"]) == (1000, 100, CALL_USD)
    assert eventually(lambda: gateway.metric("requests_total", **labels) == before + 1)
