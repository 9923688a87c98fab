"""The vendors' own clients over canned bytes, and replies and streams written by hand."""

import json
from functools import cache

import anthropic
import httpx2
import openai

from routelab.providers.translate import StreamRelay

FORMATS = ("openai", "anthropic")
PAIRS = [(source, target) for source in FORMATS for target in FORMATS]
SDK_ERRORS = {"openai": openai.APIError, "anthropic": anthropic.APIStatusError}
ASK = {"model": "m", "max_tokens": 50, "messages": [{"role": "user", "content": "Hi"}]}
WITH_USAGE = {"stream_options": {"include_usage": True}}
TEXT = 'Voilà 🌍\n\ndata: [DONE] "error"'
CALLS = [
    ("a1", "weather", {"city": "Zürich", "at": {"h": 9}}),
    ("b2", "now", {}),
    ("c3", "add", {"x": 1}),
]
OPENAI_USAGE = {
    "prompt_tokens": 100,
    "completion_tokens": 7,
    "total_tokens": 107,
    "prompt_tokens_details": {"cached_tokens": 60},
}
ANTHROPIC_USAGE = {"input_tokens": 40, "cache_read_input_tokens": 60, "output_tokens": 7}
_responses = []


@cache
def _client(format):
    http = httpx2.Client(transport=httpx2.MockTransport(lambda _: _responses.pop()))
    make = openai.OpenAI if format == "openai" else anthropic.Anthropic
    return make(
        api_key="test",
        base_url="http://mock.invalid",
        http_client=http,
        max_retries=0,
        _strict_response_validation=True,
    )


def _endpoint(format, response):
    _responses.append(response)
    client = _client(format)
    return client.chat.completions if format == "openai" else client.messages


def read_reply(format, body, status=200):
    return _endpoint(format, httpx2.Response(status, json=body)).create(**ASK)


def read_stream(format, data):
    response = httpx2.Response(200, content=data, headers={"content-type": "text/event-stream"})
    with _endpoint(format, response).stream(**ASK) as stream:
        if format == "anthropic":
            return stream.get_final_message()
        return stream.until_done().current_completion_snapshot


def said(reply):
    """The text and the tool calls of what either SDK returned."""
    if hasattr(reply, "choices"):
        message = reply.choices[0].message
        calls = message.tool_calls or []
        return message.content, [
            (it.id, it.function.name, json.loads(it.function.arguments)) for it in calls
        ]
    calls = [(it.id, it.name, it.input) for it in reply.content if it.type == "tool_use"]
    return "".join(it.text for it in reply.content if it.type == "text"), calls


def ending(reply):
    return reply.choices[0].finish_reason if hasattr(reply, "choices") else reply.stop_reason


def tokens(reply):
    """Uncached input, cached input and output."""
    usage = reply.usage
    if hasattr(reply, "choices"):
        cached = usage.prompt_tokens_details.cached_tokens
        return usage.prompt_tokens - cached, cached, usage.completion_tokens
    return usage.input_tokens, usage.cache_read_input_tokens, usage.output_tokens


def relay(source, target, chunks, body=WITH_USAGE, problem=None):
    stream = StreamRelay(source, target, body)
    return stream, b"".join(map(stream.feed, chunks)) + stream.finish(problem)


def openai_reply(finish="tool_calls", **message):
    calls = [
        {
            "id": id,
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(arguments)},
        }
        for id, name, arguments in CALLS
    ]
    message = {"role": "assistant", **(message or {"content": TEXT, "tool_calls": calls})}
    choice = {"index": 0, "message": message, "finish_reason": finish}
    head = {"id": "r1", "object": "chat.completion", "created": 1, "model": "up"}
    return head | {"choices": [choice], "usage": OPENAI_USAGE}


def anthropic_reply(**changes):
    content = [
        {"type": "thinking", "thinking": "Hm", "signature": "sig"},
        {"type": "text", "text": TEXT},
        *({"type": "tool_use", "id": id, "name": name, "input": it} for id, name, it in CALLS),
    ]
    head = {"id": "r1", "type": "message", "role": "assistant", "model": "up"}
    return (
        head | {"content": content, "stop_reason": "tool_use", "usage": ANTHROPIC_USAGE} | changes
    )


def chunk(delta=None, finish=None, **fields):
    choices = [{"index": 0, "delta": delta or {}, "finish_reason": finish}]
    head = {"id": "r1", "object": "chat.completion.chunk", "created": 1, "model": "up"}
    return head | {"choices": choices} | fields


def call_chunk(index, arguments, id=None, name=None):
    call = {"index": index, "function": {"arguments": arguments}}
    if name:
        call |= {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
    return chunk({"tool_calls": [call]})


def _pieces(text, rng):
    cuts = sorted(rng.sample(range(1, len(text)), min(2, len(text) - 1)))
    return [text[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]


def openai_events(rng, interleaved=False):
    events = [chunk({"role": "assistant"}), *(chunk({"content": it}) for it in _pieces(TEXT, rng))]
    waiting = []
    for index, (id, name, arguments) in enumerate(CALLS):
        events.append(call_chunk(index, "", id, name))
        pieces = [call_chunk(index, it) for it in _pieces(json.dumps(arguments), rng)]
        waiting.append(pieces) if interleaved else events.extend(pieces)
    while any(waiting):
        events.append(rng.choice([it for it in waiting if it]).pop(0))
    return [*events, chunk(finish="tool_calls"), chunk(choices=[], usage=OPENAI_USAGE), "[DONE]"]


def anthropic_events(rng):
    start = anthropic_reply(
        content=[], stop_reason=None, usage=ANTHROPIC_USAGE | {"output_tokens": 1}
    )
    events = [{"type": "message_start", "message": start}, {"type": "ping"}]
    for index, block in enumerate(anthropic_reply()["content"]):
        if block["type"] == "tool_use":
            pieces = _pieces(json.dumps(block["input"]), rng) if block["input"] else [""]
            deltas = [{"type": "input_json_delta", "partial_json": it} for it in pieces]
            block = block | {"input": {}}
        else:
            kind = block["type"]
            deltas = [{"type": f"{kind}_delta", kind: it} for it in _pieces(block[kind], rng)]
            block = block | {kind: ""}
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": it} for it in deltas]
        events.append({"type": "content_block_stop", "index": index})
    usage = {"output_tokens": 7, "input_tokens": None}
    events.append({"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": usage})
    return [*events, {"type": "message_stop"}]


EVENTS = {"openai": openai_events, "anthropic": anthropic_events}
REPLIES = {"openai": openai_reply, "anthropic": anthropic_reply}


def encode(events, newline="\n"):
    lines = []
    for event in events:
        if isinstance(event, dict) and "type" in event:
            lines.append(f"event: {event['type']}")
        lines += [
            f"data: {event if event == '[DONE]' else json.dumps(event, ensure_ascii=False)}",
            "",
        ]
    return (newline.join(lines) + newline).encode()


def damaged(value):
    """Every copy of a JSON value that has one part replaced by a wrong one, or removed."""
    yield from (None, True, -1, 1.5, "", "x", [], [1], [[]], {}, {"type": []})
    if isinstance(value, dict):
        for key, inner in value.items():
            yield {name: it for name, it in value.items() if name != key}
            yield from (value | {key: wrong} for wrong in damaged(inner))
    elif isinstance(value, list):
        for index, inner in enumerate(value):
            yield from ([*value[:index], wrong, *value[index + 1 :]] for wrong in damaged(inner))
