import json
import random
import re

import pytest

from routelab.catalog.prices import Usage
from routelab.providers.translate import StreamRelay
from tests.providers.translate.vendors import (
    CALLS,
    EVENTS,
    FORMATS,
    PAIRS,
    SDK_ERRORS,
    TEXT,
    anthropic_events,
    call_chunk,
    chunk,
    damaged,
    encode,
    ending,
    openai_events,
    read_stream,
    relay,
    said,
    tokens,
)

TOOL_ENDING = {"openai": "tool_calls", "anthropic": "tool_use"}


def data_of(stream):
    return [json.loads(line[6:]) for line in stream.splitlines() if line.startswith(b"data: {")]


def timeless(stream):
    return re.sub(rb'"created":\d+', b"", stream)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(("source", "target"), PAIRS)
def test_the_sdk_reads_the_same_reply_wherever_the_bytes_are_split(source, target, newline):
    rng = random.Random(0)
    data = encode(EVENTS[source](rng), newline)
    stream, whole = relay(source, target, [data])
    reply = read_stream(target, whole)
    assert (said(reply), ending(reply), tokens(reply)) == (
        (TEXT, CALLS),
        TOOL_ENDING[target],
        (40, 60, 7),
    )
    assert (stream.usage, stream.model, stream.error) == (Usage(40, 7, 60), "up", None)

    splits = [[data[at : at + 1] for at in range(len(data))]]
    for _ in range(20):
        cuts = sorted(rng.sample(range(len(data)), 30))
        splits.append([data[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)])
    if newline == "\n":
        splits += ([data[:at], data[at:]] for at in range(len(data)))
    for chunks in splits:
        assert timeless(relay(source, target, chunks)[1]) == timeless(whole)


@pytest.mark.parametrize("seed", range(15))
def test_interleaved_calls_become_blocks_that_do_not_overlap(seed):
    data = encode(openai_events(random.Random(seed), interleaved=True))
    out = relay("openai", "anthropic", [data])[1]
    assert said(read_stream("anthropic", out)) == (TEXT, CALLS)
    indices = [event["index"] for event in data_of(out) if "index" in event]
    assert indices == sorted(indices)


def test_calls_that_come_one_after_another_are_not_held_back():
    stream = StreamRelay("openai", "anthropic", {})
    assert b'"name":"f"' in stream.feed(encode([call_chunk(0, '{"x":1}', "a", "f")]))
    assert b'"name":"g"' in stream.feed(encode([call_chunk(1, '{"y":', "b", "g")]))


@pytest.mark.parametrize("index", [0, None])
def test_calls_that_share_an_index_are_told_apart_by_id(index):
    events = [call_chunk(index, json.dumps(it), id, name) for id, name, it in CALLS]
    out = relay("openai", "anthropic", [encode([*events, chunk(finish="stop"), "[DONE]"])])[1]
    reply = read_stream("anthropic", out)
    assert (said(reply), ending(reply)) == (("", CALLS), "tool_use")


def test_half_a_call_is_an_error_unless_the_token_limit_cut_it():
    def ended_by(reason):
        events = [call_chunk(0, '{"x": "a', "a", "f"), chunk(finish=reason), "[DONE]"]
        return read_stream("anthropic", relay("openai", "anthropic", [encode(events)])[1])

    assert ending(ended_by("length")) == "max_tokens"
    with pytest.raises(SDK_ERRORS["anthropic"], match="not a JSON object"):
        ended_by("tool_calls")


def test_refusals_cross_in_both_directions():
    events = [chunk({"refusal": "No."}), chunk(finish="stop"), "[DONE]"]
    reply = read_stream("anthropic", relay("openai", "anthropic", [encode(events)])[1])
    assert (said(reply), ending(reply)) == (("No.", []), "refusal")

    start, *_, last, stop = anthropic_events(random.Random(0))
    last["delta"] = {
        "stop_reason": "refusal",
        "stop_details": {"type": "refusal", "explanation": "No."},
    }
    reply = read_stream("openai", relay("anthropic", "openai", [encode([start, last, stop])])[1])
    assert (reply.choices[0].message.refusal, ending(reply)) == ("No.", "content_filter")


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("format", FORMATS)
def test_the_same_format_passes_byte_for_byte(format, newline):
    data = b": waiting\n\n" + encode(EVENTS[format](random.Random(0)), newline)
    assert relay(format, format, [data])[1] == data


@pytest.mark.parametrize("source", FORMATS)
def test_usage_is_counted_but_not_sent_unless_asked_for(source):
    stream, out = relay(source, "openai", [encode(EVENTS[source](random.Random(0)))], body={})
    assert all(event["choices"] for event in data_of(out))
    assert stream.usage == Usage(40, 7, 60)


@pytest.mark.parametrize(("source", "target"), PAIRS)
def test_a_cut_stream_never_looks_complete(source, target):
    rng = random.Random(0)
    events = EVENTS[source](rng)
    data = encode(events)
    answer_end = len(encode(events[:-2]) if source == "openai" else data) - 2
    between_events = [found.end() for found in re.finditer(b"\n\n", data[:answer_end])]
    for at in [0, *between_events, *rng.sample(range(answer_end), 10)]:
        stream, out = relay(source, target, [data[:at]])
        assert stream.error
        assert stream.finish() == stream.feed(data[at:]) == b""
        with pytest.raises(SDK_ERRORS[target], match="ended before"):
            read_stream(target, out)


@pytest.mark.parametrize("target", FORMATS)
def test_a_missing_done_is_forgiven_only_if_the_body_ended_cleanly(target):
    data = encode(openai_events(random.Random(0))[:-1])
    assert said(read_stream(target, relay("openai", target, [data])[1])) == (TEXT, CALLS)
    assert "reset" in relay("openai", target, [data], problem="reset")[0].error
    assert relay("openai", target, [data + b"data: [DONE]"], problem="reset")[0].error is None


def test_one_finished_choice_of_two_is_a_cut_stream():
    assert relay("openai", "openai", [encode([chunk(finish="stop")])], body={"n": 2})[0].error


def test_output_tokens_of_a_cut_stream_are_unknown():
    stream, _ = relay("anthropic", "openai", [encode(anthropic_events(random.Random(0))[:5])])
    assert stream.usage == Usage(40, None, 60)


@pytest.mark.parametrize(("source", "target"), PAIRS)
def test_an_error_inside_the_stream_reaches_the_client_once(source, target):
    error = {"error": {"type": "rate_limit_error", "message": "Slow down"}}
    events = EVENTS[source](random.Random(0))
    events.insert(3, error if source == "openai" else {"type": "error", **error})
    stream, out = relay(source, target, [encode(events)])
    assert stream.error == "Slow down"
    assert data_of(out)[-1]["error"]["type"] == "rate_limit_error"
    with pytest.raises(SDK_ERRORS[target], match="Slow down"):
        read_stream(target, out)


@pytest.mark.parametrize(
    "data", [b"data: {oops\n\n", b"data: [DONE]\n\n", b"<html>502</html>", b"event: error\n\n"]
)
@pytest.mark.parametrize(("source", "target"), PAIRS)
def test_what_is_not_a_reply_is_an_error(source, target, data):
    with pytest.raises(SDK_ERRORS[target]):
        read_stream(target, relay(source, target, [data])[1])


def test_an_endless_event_is_refused_at_the_limit():
    stream = StreamRelay("openai", "openai", {})
    assert not any(stream.feed(b"x" * 2**20) for _ in range(16))
    assert b"16 MiB" in stream.feed(b"x")


def test_endless_arguments_are_refused_at_the_limit():
    piece = encode([call_chunk(0, "x" * 2**20, "a", "f")])
    assert "16 MiB" in relay("openai", "anthropic", [piece] * 17)[0].error


def test_half_an_emoji_survives():
    data = b'data: {"choices":[{"delta":{"content":"\\ud83c"},"finish_reason":"stop"}]}\n\n'
    assert said(read_stream("anthropic", relay("openai", "anthropic", [data])[1]))[0] == "\ud83c"


@pytest.mark.parametrize(("source", "target"), PAIRS)
def test_a_damaged_event_ends_in_a_whole_reply_or_an_error_event(source, target):
    events = EVENTS[source](random.Random(0))
    encoded = [encode([event]) for event in events]
    for at, event in enumerate(events):
        for wrong in damaged(event):
            stream, out = relay(
                source, target, [*encoded[:at], encode([wrong]), *encoded[at + 1 :]]
            )
            last = out.split(b"\n\n")[-2]
            assert (
                b'"error"' in last if stream.error else b"[DONE]" in last or b"message_stop" in last
            )
