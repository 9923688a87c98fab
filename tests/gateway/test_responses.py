"""The Responses API through a real gateway, as the vendors' SDKs use it."""

import json

import anthropic
import openai
import pytest

from tests.gateway.configs import CALL_USD, base_config
from tests.gateway.strict_provider import SEALED, THOUGHT, StrictProvider

ARGUMENTS = {"city": "Zürich"}
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
WEATHER = {"type": "function", "name": "weather", "parameters": SCHEMA, "strict": False}
PICTURE = {"type": "input_image", "image_url": "data:image/png;base64,AAAA", "detail": "auto"}
MODELS = {"openai": "deepseek-chat", "anthropic": "claude-opus-5", "responses": "gpt-6-sol"}
each_format = pytest.mark.parametrize("format", MODELS)
streamed_or_not = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture(scope="module")
def _strict():
    with StrictProvider({"weather": ARGUMENTS}) as running:
        yield running


@pytest.fixture
def strict(_strict):
    _strict.seen.clear()
    return _strict


@pytest.fixture
def serve(gateway, strict):
    """Serves a config whose default provider speaks a format, and returns an OpenAI client."""

    def use(format, provider=None, **sections):
        config, model = base_config(strict.url), MODELS[format]
        name = "b" if format == "anthropic" else "a"
        config["providers"][name] |= {"models": [model]} | (provider or {})
        prices = {"input_cost_per_mtok": 1, "output_cost_per_mtok": 10}
        config["model_catalog"] = [{"provider": name, "model": model, **prices}]
        config["routers"][1]["config"]["default_provider"] = name
        gateway.use(config | sections)
        return openai.OpenAI(
            base_url=f"{gateway.url}/v1",
            api_key="k",
            max_retries=0,
            _strict_response_validation=True,
        )

    return use


def respond(client, stream, **fields):
    if not stream:
        return client.responses.create(model="auto", **fields)
    with client.responses.stream(model="auto", **fields) as events:
        deltas = [event.delta for event in events if event.type == "response.output_text.delta"]
        response = events.get_final_response()
    assert "".join(deltas) == response.output_text
    return response


def post(gateway, **fields):
    return gateway.http.post("/v1/responses", json={"model": "auto", "input": "Hello"} | fields)


@each_format
@streamed_or_not
def test_a_tool_calling_turn(serve, strict, format, stream):
    client = serve(format)
    fields = {"instructions": "Be brief.", "tools": [WEATHER], "reasoning": {"effort": "high"}}
    items = [{"role": "user", "content": [{"type": "input_text", "text": "Weather?"}, PICTURE]}]

    first = respond(client, stream, input=items, **fields)
    call = first.output[-1]
    items += [item.to_dict() for item in first.output]
    items.append({"type": "function_call_output", "call_id": call.call_id, "output": "sunny"})
    second = respond(client, stream, input=items, **fields)

    assert (call.name, json.loads(call.arguments)) == ("weather", ARGUMENTS)
    assert (second.output_text, second.status) == ("The tool said: sunny", "completed")
    assert (second.usage.input_tokens, second.usage.output_tokens) == (1000, 100)
    assert [seen.format for seen in strict.seen] == [format] * 2
    sent = json.dumps(strict.seen[1].body)
    assert all(text in sent for text in ("Be brief.", "AAAA", "high"))
    assert {"openai": THOUGHT, "responses": SEALED}.get(format, "") in sent


@each_format
@streamed_or_not
def test_it_is_routed_recorded_and_priced(serve, gateway, format, stream):
    serve(format)
    row = gateway.row(post(gateway, input="Name a cat", instructions="Be brief.", stream=stream))
    assert (row["text"], row["status"], row["model"]) == ("Name a cat", 200, MODELS[format])
    assert row["cost_usd"] == pytest.approx(CALL_USD)


def test_it_passes_untouched_where_the_provider_speaks_it(serve, gateway, strict):
    serve("openai", {"responses_api": True})
    fields = {"previous_response_id": "resp_1", "tools": [{"type": "file_search"}], "store": True}
    reply = post(gateway, **fields)
    assert strict.seen[0].body == {"model": "deepseek-chat", "input": "Hello", **fields}
    assert reply.json()["novel"] == 1


def test_a_conversation_can_move_from_a_chat_provider_to_a_responses_one(serve, gateway, strict):
    serve("openai")
    first = post(gateway).json()
    serve("responses")
    asked = {"role": "user", "content": "More"}
    assert post(gateway, input=[asked, *first["output"], asked]).status_code == 200
    refused = post(gateway, previous_response_id=first["id"])
    assert refused.status_code == 400
    assert "send the whole conversation" in refused.json()["error"]["message"]


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id: this provider does not hold"),
        ({"conversation": "conv_1"}, "conversation: this provider does not hold"),
        ({"background": True}, "background"),
        ({"input": [{"id": "msg_1"}]}, "input[0]: this provider does not hold"),
        (
            {"tools": [{"type": "file_search"}]},
            'tools[0]: a built-in tool of the type "file_search"',
        ),
        ({"input": None, "messages": []}, 'needs "input"'),
        (
            {"input": [{"role": "user", "content": [{"type": "input_text"}]}]},
            "input[0].content[0].text",
        ),
    ],
)
def test_what_cannot_be_served_is_refused_by_name(serve, gateway, strict, fields, named):
    serve("openai")
    reply = post(gateway, **fields)
    assert (reply.status_code, list(strict.seen)) == (400, [])
    assert named in reply.json()["error"]["message"]


def test_web_search_is_dropped_with_a_note(serve, gateway):
    serve("anthropic")
    reply = post(gateway, tools=[{"type": "web_search"}], tool_choice="auto")
    assert reply.status_code == 200
    assert "web_search dropped" in reply.headers["x-routelab-notes"]


@each_format
def test_guardrails_reach_every_text(serve, gateway, strict, format):
    rewrite = {
        "match": "hunter2",
        "mode": "regex",
        "action": "replace",
        "replacement": "XXX",
        "where": ["all"],
    }
    guards = [
        {"name": "secrets", "type": "prompt_rewrite", "config": rewrite},
        {"name": "house", "type": "system_prompt", "config": {"prompt": "House rules."}},
    ]
    serve(format, guardrails={"pre": guards})
    items = [
        {"role": "developer", "content": "a hunter2"},
        {"role": "user", "content": [{"type": "input_text", "text": "b hunter2"}, PICTURE]},
        {"type": "function_call", "call_id": "1", "name": "f", "arguments": '{"c": "hunter2"}'},
        {"type": "custom_tool_call", "call_id": "2", "name": "g", "input": "d hunter2"},
        {"type": "function_call_output", "call_id": "1", "output": "e hunter2"},
        {
            "type": "custom_tool_call_output",
            "call_id": "2",
            "output": [{"type": "input_text", "text": "f hunter2"}],
        },
    ]
    assert post(gateway, input=items, instructions="g hunter2").status_code == 200
    sent = json.dumps(strict.seen[0].body)
    assert ("hunter2" in sent, sent.count("XXX")) == (False, 7)
    assert "House rules." in sent and "AAAA" in sent


@each_format
def test_a_cached_reply_is_served_whole_or_streamed(serve, strict, format):
    client = serve(format, routing={"cache": {"enabled": True}})
    replies = [
        respond(client, stream, input="Hi", tools=[WEATHER]) for stream in (False, False, True)
    ]
    assert len(strict.seen) == 1
    assert {(reply.output_text, reply.output[-1].arguments) for reply in replies} == {
        ("Let me see.", json.dumps(ARGUMENTS, separators=(",", ":"), ensure_ascii=False))
        if format == "anthropic"
        else ("Let me see.", json.dumps(ARGUMENTS))
    }


def test_a_stored_conversation_is_never_answered_from_the_cache(serve, gateway, strict):
    serve("responses", routing={"cache": {"enabled": True}})
    assert [post(gateway, conversation="conv_1").status_code for _ in range(2)] == [200, 200]
    assert len(strict.seen) == 2


def test_a_conversation_is_pinned(serve, gateway):
    serve("openai", session_affinity={"enabled": True})
    opening = [{"role": "user", "content": "Suggest a name for my grey cat, please."}]
    later = [
        *opening,
        {"role": "assistant", "content": "Ash."},
        {"role": "user", "content": "More"},
    ]
    stages = [
        post(gateway, input=items).headers["x-routelab-decided-by"] for items in (opening, later)
    ]
    assert stages[0] != "pin" == stages[1]


@each_format
def test_a_budget_counts_the_limit_and_the_usage(serve, gateway, format):
    scope = {"dimension": "application", "value": format}
    serve(format, budgets=[scope | {"limit": 1.9 * CALL_USD, "action": "block"}])
    fields = {"max_output_tokens": 100, "application": format, "stream": True}
    assert [post(gateway, **fields).status_code for _ in range(4)] == [200, 200, 429, 429]


@pytest.mark.parametrize("act", ["cut", "error"])
@pytest.mark.parametrize("model", ["small", "claude"])
def test_a_broken_stream_fails_in_the_sdk(gateway, act, model):
    client = openai.OpenAI(base_url=f"{gateway.url}/v1", api_key="k", max_retries=0)
    with pytest.raises(openai.APIError) as raised:
        list(client.responses.create(model=model, input=f"a={act} b={act}", stream=True))
    assert "sk-secret" not in str(raised.value.body)


@streamed_or_not
def test_a_chat_client_reaches_a_model_that_needs_responses(serve, strict, stream):
    chat = serve("responses").chat.completions
    tools = [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Weather?"}]

    def ask(**fields):
        fields |= {"model": "auto", "messages": messages, "max_tokens": 9, "temperature": 0}
        if not stream:
            return chat.create(**fields).choices[0]
        with chat.stream(**fields) as events:
            return events.until_done().current_completion_snapshot.choices[0]

    first = ask(tools=tools)
    [call] = first.message.tool_calls
    assert (first.finish_reason, json.loads(call.function.arguments)) == ("tool_calls", ARGUMENTS)
    made = {"id": call.id, "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    messages.append({"role": "assistant", "content": "Let me see.", "tool_calls": [made]})
    messages.append({"role": "tool", "tool_call_id": call.id, "content": "sunny"})
    assert ask(tools=tools).message.content == "The tool said: sunny"
    ask(tools=tools, reasoning_effort="none")
    ask()
    assert [seen.format for seen in strict.seen] == ["responses", "responses", "openai", "openai"]
    assert strict.seen[0].body["store"] is strict.seen[0].body["tools"][0]["strict"] is False


@streamed_or_not
def test_an_anthropic_client_reaches_a_model_that_needs_responses(serve, gateway, strict, stream):
    serve("responses")
    client = anthropic.Anthropic(base_url=gateway.url, api_key="k", max_retries=0)
    fields = {
        "model": "auto",
        "max_tokens": 99,
        "tools": [{"name": "weather", "input_schema": SCHEMA}],
    }
    fields["messages"] = [{"role": "user", "content": "Weather?"}]
    if stream:
        with client.messages.stream(**fields) as events:
            reply = events.get_final_message()
    else:
        reply = client.messages.create(**fields)
    assert (reply.content[0].text, reply.content[1].input) == ("Let me see.", ARGUMENTS)
    assert (reply.stop_reason, reply.usage.output_tokens) == ("tool_use", 100)
    assert strict.seen[0].format == "responses"
