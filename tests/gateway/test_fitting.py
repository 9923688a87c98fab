"""A request that asks for `auto` is served by models that refuse what their vendors refuse."""

import json
import re

import pytest

from tests.gateway.provider import SIGNATURE
from tests.gateway.refusals import refusal

MESSAGES, CHAT = "/v1/messages", "/v1/chat/completions"
MARK = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
TOOL = {"name": "weather", "input_schema": {"type": "object"}}
FUNCTION = {"type": "function", "function": {"name": "weather"}}
LATER_SYSTEM = [
    {"role": "user", "content": "Hi"},
    {"role": "system", "content": "Plan first."},
    {"role": "assistant", "content": "Hello"},
    {"role": "system", "content": "Hurry."},
    {"role": "user", "content": "Name three rivers."},
]
AGENT = {
    "max_tokens": 200_000,
    "messages": LATER_SYSTEM,
    "context_management": {"edits": [{"type": "clear_thinking_20251015"}]},
    "temperature": 0.2,
}
REQUESTS = [
    (MESSAGES, AGENT | {"thinking": {"type": "adaptive"}, "output_config": {"effort": "max"}}),
    (MESSAGES, AGENT | {"thinking": {"type": "enabled", "budget_tokens": 199_999}}),
    (MESSAGES, {"thinking": {"type": "disabled"}, "stop_sequences": ["END"]}),
    (CHAT, {"max_tokens": 200_000, "temperature": 0, "stop": "END", "messages": LATER_SYSTEM}),
    (CHAT, {"reasoning_effort": "minimal", "top_p": 0.5}),
    (CHAT, {"reasoning_effort": "none", "temperature": 0}),
]
MODELS = ["gpt-4o-mini", "gpt-6-luna", "gpt-6.3-astra", "claude-haiku-4-5", "claude-opus-5-5"]


@pytest.fixture
def serve(gateway, config):
    """Routes `auto` to these models in order."""

    def use(*models):
        members = [
            {"provider": "b" if model.startswith("claude") else "a", "model": model}
            for model in models
        ]
        for member in members:
            config["providers"][member["provider"]]["models"].append(member["model"])
        config["aliases"]["auto"] = {"type": "group", "select": "ordered", "members": members}
        gateway.use(config)
        return gateway

    return use


def text(words):
    return {"type": "text", "text": words}


@pytest.mark.parametrize("model", MODELS)
def test_each_request_is_served_by_each_model(serve, model):
    gateway = serve(model)
    for path, fields in REQUESTS:
        reply = gateway.chat("hi", path=path, **fields)
        assert reply.status_code == 200, (fields, reply.text)


@pytest.mark.parametrize("model", MODELS)
def test_the_stand_in_refuses_those_requests_as_they_came(model):
    format, path = ("anthropic", MESSAGES) if "claude" in model else ("openai", CHAT)
    plain = {"model": model, "max_tokens": 50, "messages": []}
    assert sum(bool(refusal(format, plain | body)) for at, body in REQUESTS if at == path) >= 2


@pytest.mark.parametrize("streamed", [False, True])
def test_each_change_is_noted_in_the_reply_and_the_store(serve, provider, streamed):
    gateway = serve("gpt-4o-mini")
    asked = {"max_tokens": 32000, "output_config": {"effort": "high"}, "stream": streamed}

    reply = gateway.chat("hi", path=MESSAGES, **asked)

    notes = ["max_tokens capped from 32000 to 16384", "effort dropped"]
    assert provider.calls[0].body["max_tokens"] == 16384
    assert reply.headers["x-routelab-notes"] == "; ".join(notes)
    assert json.loads(gateway.row(reply)["details"])["adjustments"] == notes


def test_a_fallback_is_fitted_from_the_original_request(serve, provider):
    reply = serve("gpt-4o-mini", "claude-opus-5-5").chat("a=503", max_tokens=32000)

    assert [call.body["max_tokens"] for call in provider.calls] == [16384, 32000]
    assert "x-routelab-notes" not in reply.headers


def test_a_client_that_names_its_model_gets_that_models_own_error(serve, config, provider):
    config["routing"]["fallback_providers"] = ["b"]

    reply = serve("gpt-6-luna").chat("hi", "gpt-6-luna")

    (call,) = provider.calls
    assert (reply.status_code, reply.json()) == (400, refusal("openai", call.body))


def test_the_catalog_describes_a_model_whose_name_says_nothing(gateway, config, provider):
    stated = {"limit_field": "max_completion_tokens", "temperature": "never"}
    config["model_catalog"][0] |= {"abilities": stated, "metadata": {"reasoning": False}}
    gateway.use(config)

    gateway.chat("hi", temperature=0, reasoning_effort="low")

    assert provider.calls[0].body.keys() == {"model", "messages", "max_completion_tokens"}


def test_a_refusal_that_only_this_model_gives_tries_the_fallback(serve, provider):
    gateway = serve("small", "claude")

    served, failed = gateway.chat("a=overflow"), gateway.chat("a=overflow b=503")
    malformed = gateway.chat("a=400")

    assert served.headers["x-routelab-fallback-from"] == "a/small"
    assert (failed.status_code, malformed.status_code) == (503, 400)
    assert [call.name for call in provider.calls] == ["a", "b", "a", "b", "a"]


def test_an_overflow_is_told_in_the_terms_of_the_clients_format(gateway):
    error = gateway.chat("a=overflow", path=MESSAGES).json()["error"]

    assert error["message"].startswith("prompt is too long")
    assert error["code"] == "context_length_exceeded"


@pytest.mark.parametrize("path", [CHAT, MESSAGES])
def test_x_should_retry_is_obeyed_and_passed_on(gateway, config, provider, path):
    config["providers"]["a"]["retry_max"] = 2
    gateway.use(config)

    reply = gateway.chat("a=hopeless", path=path)

    assert (reply.status_code, reply.headers["x-should-retry"]) == (500, "false")
    assert len(provider.calls) == 1


def test_a_rate_limit_rests_one_model_and_not_its_provider(serve, provider):
    gateway = serve("small", "large")
    provider.script["a"].append(429)

    replies = [gateway.chat("one"), gateway.chat("two"), gateway.chat("three", "large")]

    assert [reply.status_code for reply in replies] == [200] * 3
    assert [call.body["model"] for call in provider.calls] == ["small"] + ["large"] * 3


def test_spent_credit_rests_all_of_a_providers_models(serve, provider):
    assert serve("small", "large", "claude").chat("a=broke").status_code == 200
    assert [call.body["model"] for call in provider.calls] == ["small", "claude"]


def second_turn(call_id):
    return [
        {"role": "user", "content": "Open the file"},
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": call_id, "name": "weather", "input": {}}],
        },
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id}]},
    ]


def signature_sent(provider):
    (call,) = provider.calls[-1].body["messages"][1]["tool_calls"]
    return call.get("extra_content", {}).get("google", {}).get("thought_signature")


@pytest.mark.parametrize("streamed", [False, True])
def test_a_thought_signature_goes_back_with_its_call(serve, config, provider, streamed):
    gateway = serve(f"gemini-3-pro-{streamed}", "large")
    first = gateway.chat("Open the file", path=MESSAGES, tools=[TOOL], stream=streamed)
    turn = second_turn(re.search(r'"tool_use","id":"(\w+)"', first.text)[1])
    gateway.use(config)

    assert gateway.chat("", path=MESSAGES, messages=turn).status_code == 200
    assert signature_sent(provider) == SIGNATURE
    gateway.chat("", "large", path=MESSAGES, messages=turn)
    assert signature_sent(provider) is None


def test_gemini_can_take_over_from_another_model_in_mid_turn(serve, provider):
    reply = serve("gemini-3-pro").chat("", path=MESSAGES, messages=second_turn("toolu_other"))

    assert (reply.status_code, "placeholder" in reply.headers["x-routelab-notes"]) == (200, True)


def test_the_billing_line_goes_only_to_anthropics_format(gateway, provider):
    line = "x-anthropic-billing-header: cc_version=2.1.200.abc; cch=1a2b3;"
    for system in ([text(line), text("Be brief.")], f"{line}\nBe brief."):
        gateway.chat("hi", path=MESSAGES, system=system)
        assert provider.calls[-1].body["messages"][0] == {"role": "system", "content": "Be brief."}
        gateway.chat("traceback", path=MESSAGES, system=system)
        assert provider.calls[-1].body["system"] == system


def test_cache_marks_reach_anthropic_and_the_latest_are_kept(serve, provider):
    messages = [{"role": "system", "content": "Be brief."} | MARK]
    for number in range(3):
        messages += [
            {"role": "assistant", "content": f"a{number}"} | MARK,
            {"role": "user", "content": [text(f"u{number}") | MARK]},
        ]

    assert serve("claude-opus-5-5").chat("", messages=messages).status_code == 200

    sent = provider.calls[0].body
    blocks = sent["system"] + [turn["content"][0] for turn in sent["messages"]]
    marked = [block for block in blocks if "cache_control" in block]
    assert marked == [text(words) | MARK for words in ("Be brief.", "u1", "a2", "u2")]


def test_a_conversation_is_marked_for_caching_and_a_single_question_is_not(serve, provider):
    gateway = serve("claude-haiku-4-5")
    system = {"role": "system", "content": "Be brief."}

    gateway.chat("hi")
    gateway.chat("", messages=[system, *LATER_SYSTEM], tools=[FUNCTION])

    single, conversation = (call.body for call in provider.calls)
    mark = {"cache_control": {"type": "ephemeral"}}
    assert "cache_control" not in json.dumps(single)
    assert conversation["system"] == [text("Be brief.") | mark]
    assert conversation["messages"][-1]["content"] == [
        text("<system-reminder>\nHurry.\n</system-reminder>"),
        text("Name three rivers.") | mark,
    ]


@pytest.mark.parametrize(("model", "marks"), [("anthropic/claude-opus-5.5", 3), ("small-2", 0)])
def test_behind_the_chat_format_only_claude_is_sent_marks(serve, provider, model, marks):
    turns = second_turn("t9")
    turns[0]["content"] = [text("Open the file") | MARK]
    turns[2]["content"][0] |= {"content": "hello"} | MARK

    serve(model).chat("", path=MESSAGES, messages=turns, system=[text("Be brief.") | MARK])

    assert json.dumps(provider.calls[0].body).count('"ttl": "1h"') == marks
