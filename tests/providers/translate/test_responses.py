"""The Responses API to and from chat, checked against the types of OpenAI's SDK."""

import json
import random
from contextlib import suppress

import pytest
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from routelab.core.errors import DataError
from routelab.providers.translate import BadReplyError, reply_as_stream, translate_reply
from routelab.providers.translate.responses.request_from_chat import responses_request
from routelab.providers.translate.responses.request_to_chat import chat_request
from routelab.providers.translate.responses.view import ResponsesRequest, body_of
from tests.providers.translate import vendors
from tests.providers.translate.vendors import CALLS, TEXT, call_chunk, chunk, damaged, encode, relay

EVENT = TypeAdapter(ResponseStreamEvent)
FUNCTION = {"type": "function", "name": "close", "parameters": {"type": "object"}, "strict": False}
GRAMMAR = {"type": "grammar", "syntax": "lark", "definition": "start: PATCH"}
PICTURE = {"type": "input_image", "image_url": "https://example.com/a.png", "detail": "original"}
BODY = {
    "model": "auto",
    "instructions": "Be brief.",
    "reasoning": {"effort": "low"},
    "text": {"format": {"type": "json_schema", "name": "n", "schema": {"type": "object"}}},
    "tools": [
        {"type": "custom", "name": "patch", "format": GRAMMAR},
        {"type": "namespace", "name": "agents", "description": "", "tools": [FUNCTION]},
        {"type": "tool_search", "execution": "client", "parameters": {"type": "object"}},
    ],
    "input": [
        {"role": "developer", "content": "Be kind."},
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Go"}]},
        {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"},
        {"type": "custom_tool_call", "call_id": "1", "name": "patch", "input": '+ "x"'},
        {"role": "assistant", "content": [{"type": "output_text", "text": "And"}]},
        {
            "type": "tool_search_call",
            "call_id": "2",
            "execution": "client",
            "arguments": {"q": "m"},
        },
        {"type": "custom_tool_call_output", "call_id": "1", "output": [PICTURE]},
        {"role": "developer", "content": "Approved."},
        {"type": "tool_search_output", "call_id": "2", "tools": [FUNCTION | {"name": "mail"}]},
    ],
}


def events_of(data):
    lines = [line[6:] for line in data.split(b"\n") if line.startswith(b"data: ")]
    events = [EVENT.validate_json(line) for line in lines]
    assert [event.sequence_number for event in events] == list(range(len(events)))
    return events


def test_items_become_messages_in_the_order_that_chat_demands():
    request, notes = chat_request(BODY)
    system, _, reply, picture_result, search_result, *rest = request["messages"]

    assert system == {"role": "system", "content": "Be brief.\n\nBe kind."}
    assert reply["content"] == "And"
    assert [json.loads(call["function"]["arguments"]) for call in reply["tool_calls"]] == [
        {"input": '+ "x"'},
        {"q": "m"},
    ]
    assert [picture_result["tool_call_id"], search_result["tool_call_id"]] == ["1", "2"]
    assert rest[0]["content"][1]["image_url"] == {"url": PICTURE["image_url"], "detail": "high"}
    assert rest[1] == {"role": "system", "content": "Approved."}
    functions = [tool["function"] for tool in request["tools"]]
    assert [tool["name"] for tool in functions] == ["patch", "agents__close", "tool_search", "mail"]
    assert "start: PATCH" in functions[0]["description"]
    assert request["response_format"]["json_schema"] == {"name": "n", "schema": {"type": "object"}}
    assert notes == []


def test_the_view_gives_back_the_body():
    request = ResponsesRequest(BODY, {})
    assert (request.text, request.effort, request.has_tools) == ("Go", "low", True)
    assert body_of(request.with_fields()) == BODY


def test_calls_of_flat_functions_come_back_as_the_clients_own_tools():
    long_name = "n" * 64
    body = {"tools": [*BODY["tools"], BODY["tools"][1] | {"name": long_name}], "input": "Go"}
    flat = chat_request(body)[0]["tools"][-1]["function"]["name"]
    made = [
        ("patch", '{"input": "+ x"}'),
        ("agents__close", ""),
        ("tool_search", '{"q": 1}'),
        (flat, "{}"),
    ]
    chunks = [
        call_chunk(index, given, str(index), name) for index, (name, given) in enumerate(made)
    ]

    _, data = relay(
        "openai", "responses", [encode([*chunks, chunk(finish="stop"), "[DONE]"])], body
    )
    patch, close, search, shortened = events_of(data)[-1].response.output

    assert (patch.type, patch.input) == ("custom_tool_call", "+ x")
    assert (close.namespace, close.name, close.arguments) == ("agents", "close", "{}")
    assert (search.type, search.arguments) == ("tool_search_call", {"q": 1})
    assert (len(flat), shortened.namespace) == (64, long_name)


@pytest.mark.parametrize("source", vendors.FORMATS)
def test_streams_and_whole_replies_say_the_same(source):
    options = {"interleaved": True} if source == "openai" else {}
    data = encode(vendors.EVENTS[source](random.Random(0), **options))
    events = events_of(relay(source, "responses", [data[:99], data[99:]], {})[1])
    whole = translate_reply(vendors.REPLIES[source](), source, "responses", {})
    replayed = events_of(reply_as_stream(whole, "responses", {}))

    for response in (events[-1].response, Response.model_validate(whole), replayed[-1].response):
        calls = [
            (call.call_id, call.name, json.loads(call.arguments)) for call in response.output[1:]
        ]
        assert (response.output_text, calls) == (TEXT, CALLS)
        assert (response.usage.input_tokens, response.usage.input_tokens_details.cached_tokens) == (
            100,
            60,
        )
    for stream in (events, replayed):
        assert [
            event.item for event in stream if event.type == "response.output_item.done"
        ] == stream[-1].response.output


@pytest.mark.parametrize("ending", [[], [chunk(finish="length"), "[DONE]"]])
def test_half_a_call_is_never_closed(ending):
    data = encode([call_chunk(0, '{"path": "/', "1", "remove"), *ending])
    events = events_of(relay("openai", "responses", [data], {})[1])
    assert events[-1].type == ("response.incomplete" if ending else "response.failed")
    assert events[-1].response.output == []
    assert not [event for event in events if event.type.endswith(".done")]


@pytest.mark.parametrize("target", [*vendors.FORMATS, "responses"])
def test_a_failed_response_is_an_error_in_every_format(target):
    response = {"id": "r", "model": "m", "output": []}
    failed = response | {"status": "failed", "error": {"code": "server_error", "message": "Oh no"}}
    sent = [
        {"type": "response.created", "response": response},
        {"type": "response.failed", "response": failed},
    ]
    stream, data = relay("responses", target, [encode(sent)], {})
    assert stream.error == "Oh no" and b"Oh no" in data
    with pytest.raises(BadReplyError, match="Oh no"):
        translate_reply(failed, "responses", target, {})


def test_malformed_input_raises_only_our_errors():
    for body in filter(lambda body: isinstance(body, dict), damaged(BODY)):
        with suppress(DataError):
            body_of(ResponsesRequest(body, {}).with_fields())
            chat_request(body)
    for body in filter(lambda body: isinstance(body, dict), damaged(chat_request(BODY)[0])):
        with suppress(DataError):
            responses_request(body)
    whole = translate_reply(vendors.openai_reply(), "openai", "responses", {})
    for reply in damaged(whole):
        with suppress(BadReplyError):
            translate_reply(reply, "responses", "anthropic", {})
            reply_as_stream(reply, "responses", {})
    for reply in damaged(vendors.openai_reply()):
        with suppress(BadReplyError):
            translate_reply(reply, "openai", "responses", {})
