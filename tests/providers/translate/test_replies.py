import copy

import anthropic
import openai
import pytest

from routelab.providers.transcript import transcript_line
from routelab.providers.translate import (
    BadReplyError,
    error_body,
    reply_as_stream,
    reply_message,
    translate_reply,
)
from tests.providers.translate.vendors import (
    ANTHROPIC_USAGE,
    CALLS,
    FORMATS,
    PAIRS,
    REPLIES,
    TEXT,
    WITH_USAGE,
    anthropic_reply,
    damaged,
    ending,
    openai_reply,
    read_reply,
    read_stream,
    said,
    tokens,
)


@pytest.mark.parametrize(("source", "target"), PAIRS)
def test_the_sdk_reads_a_reply_whole_and_as_a_stream(source, target):
    original = REPLIES[source]()
    before = copy.deepcopy(original)
    reply = translate_reply(original, source, target)
    streamed = read_stream(target, reply_as_stream(reply, target, WITH_USAGE))
    for read in (read_reply(target, reply), streamed):
        assert (said(read), tokens(read), read.model) == ((TEXT, CALLS), (40, 60, 7), "up")
        assert ending(read) == ("tool_calls" if target == "openai" else "tool_use")
    assert original == before


def test_a_reply_as_a_stream_keeps_thinking_and_every_choice():
    thought = read_stream("anthropic", reply_as_stream(anthropic_reply(), "anthropic", {})).content[
        0
    ]
    assert (thought.thinking, thought.signature) == ("Hm", "sig")
    reply = openai_reply("stop", content="one")
    reply["choices"] += openai_reply("stop", content="two")["choices"]
    read = read_stream("openai", reply_as_stream(reply, "openai", {}))
    assert ([it.message.content for it in read.choices], read.usage) == (["one", "two"], None)


@pytest.mark.parametrize(
    ("finish", "stop"),
    [("stop", "end_turn"), ("length", "max_tokens"), ("content_filter", "refusal")],
)
def test_stop_reasons(finish, stop):
    assert (
        translate_reply(openai_reply(finish, content="a"), "openai", "anthropic")["stop_reason"]
        == stop
    )
    reply = translate_reply(anthropic_reply(content=[], stop_reason=stop), "anthropic", "openai")
    assert ending(read_reply("openai", reply)) == finish


def test_a_refusal_keeps_its_words():
    reply = read_reply(
        "anthropic", translate_reply(openai_reply("stop", refusal="No."), "openai", "anthropic")
    )
    assert (said(reply), ending(reply)) == (("No.", []), "refusal")


def test_cache_writes_count_towards_the_prompt():
    usage = ANTHROPIC_USAGE | {"cache_creation_input_tokens": 900}
    read = read_reply(
        "openai", translate_reply(anthropic_reply(usage=usage), "anthropic", "openai")
    ).usage
    assert (read.prompt_tokens, read.total_tokens) == (1000, 1007)
    assert read.prompt_tokens_details.cache_write_tokens == 900


def test_half_a_call_is_a_bad_reply_unless_the_token_limit_cut_it():
    calls = [{"id": "a", "function": {"name": "f", "arguments": '{"x":'}}]
    cut = translate_reply(openai_reply("length", tool_calls=calls), "openai", "anthropic")
    assert (cut["content"], cut["stop_reason"]) == ([], "max_tokens")
    with pytest.raises(BadReplyError, match=r"tool_calls\[0\].function.arguments"):
        translate_reply(openai_reply(tool_calls=calls), "openai", "anthropic")


def test_a_reply_that_must_be_discarded_is_not_passed_off_as_an_answer():
    with pytest.raises(BadReplyError, match="schema"):
        translate_reply(
            anthropic_reply(stop_reason="schema_enforcement_failed"), "anthropic", "openai"
        )


@pytest.mark.parametrize(("source", "target"), PAIRS)
def test_an_error_sent_as_a_reply_is_a_bad_reply(source, target):
    with pytest.raises(BadReplyError, match="Overloaded"):
        translate_reply({"error": {"message": "Overloaded"}}, source, target)


@pytest.mark.parametrize(("source", "target"), PAIRS)
def test_a_damaged_reply_raises_only_bad_reply(source, target):
    refused = 0
    for wrong in damaged(REPLIES[source]()):
        try:
            reply = translate_reply(wrong, source, target)
            assert all(isinstance(it, str) for it in transcript_line(reply_message(reply, target)))
            reply_as_stream(reply, target, WITH_USAGE)
        except BadReplyError:
            refused += 1
    assert refused > 50


@pytest.mark.parametrize("status", [400, 401, 402, 403, 404, 413, 429, 500, 502, 504, 529])
def test_the_sdks_read_error_bodies(status):
    with pytest.raises(openai.APIStatusError, match="Nope") as raised:
        read_reply("openai", error_body("openai", status, "Nope", "over_budget"), status)
    assert raised.value.code == "over_budget"
    body = error_body("anthropic", status, "Nope")
    assert anthropic.types.ErrorResponse.model_validate(body).error.message == "Nope"


@pytest.mark.parametrize("format", FORMATS)
def test_transcript_of_a_reply(format):
    role, text = transcript_line(reply_message(REPLIES[format](), format))
    assert role == "assistant"
    assert text.startswith(TEXT + "\ntool_call weather(")
    assert "\ntool_call now({})\n" in text


def test_only_a_turn_of_nothing_but_results_is_the_tools():
    result = {"type": "tool_result", "content": [{"type": "text", "text": "4"}, {"type": "image"}]}
    assert transcript_line({"role": "user", "content": [result]}) == ("tool", "4\n[image]")
    assert transcript_line({"role": "tool", "content": "4"}) == ("tool", "4")
    mixed = {"role": "user", "content": [result, {"type": "text", "text": "Go on"}]}
    assert transcript_line(mixed) == ("user", "4\n[image]\nGo on")
