"""A provider on loopback that speaks both formats, and fails on demand.

A path's first part is a provider's name. What a call does comes from `script[name]`, else from
`name=act` in its last message, else it answers. An act is "ok", a status, or a name in `_act`.
"""

import asyncio
import json
import re
import threading
from collections import defaultdict, deque
from dataclasses import dataclass

import httptools

from tests.gateway.refusals import refusal

ARGUMENTS = {"city": "Zürich", "days": 3}
SIGNATURE = "CiQB+/signature=="
USAGE = {
    "openai": {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100},
    "anthropic": {"input_tokens": 1000, "output_tokens": 100},
}


@dataclass
class Call:
    name: str
    format: str
    headers: dict
    body: dict
    connection: int
    abandoned: bool = False

    @property
    def text(self):
        try:
            content = self.body["messages"][-1]["content"]
            return content if isinstance(content, str) else content[-1]["text"]
        except (LookupError, TypeError):
            return ""


class Provider:
    def __init__(self, remembers=True, tls=None):
        self.calls = deque(maxlen=None if remembers else 0)
        self.script = defaultdict(deque)
        self.says = {}
        """By name, a function from a call to the reply's text, or to its whole body."""
        self.gate = threading.Event()
        self.connections = 0
        self._loop = asyncio.new_event_loop()
        self._server = self._loop.run_until_complete(
            self._loop.create_server(
                lambda: _Connection(self), "127.0.0.1", 0, backlog=1024, ssl=tls
            )
        )
        scheme = "https" if tls else "http"
        self.url = f"{scheme}://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def to(self, name):
        return [it for it in list(self.calls) if it.name == name]

    def reset(self):
        for held in (self.calls, self.script, self.says, self.gate):
            held.clear()

    def close(self):
        self._loop.call_soon_threadsafe(self._server.close)
        self._loop.call_soon_threadsafe(self._loop.stop)


class _Connection(asyncio.Protocol):
    def __init__(self, provider):
        self.provider, self.parser = provider, httptools.HttpRequestParser(self)
        provider.connections += 1
        self.number, self.pending = provider.connections, None

    def connection_made(self, transport):
        self.transport = transport

    def connection_lost(self, error):
        if self.pending and not self.task.done():
            self.pending.abandoned = True
            self.task.cancel()

    def data_received(self, data):
        self.parser.feed_data(data)

    def on_url(self, url):
        self.path, self.headers, self.body = url.decode(), {}, b""

    def on_header(self, name, value):
        self.headers[name.decode().lower()] = value.decode("latin-1")

    def on_body(self, body):
        self.body += body

    def on_message_complete(self):
        kind = "anthropic" if self.path.endswith("/messages") else "openai"
        call = Call(self.path.split("/")[1], kind, self.headers, json.loads(self.body), self.number)
        self.provider.calls.append(call)
        self.pending, self.task = call, asyncio.ensure_future(self._act(call))

    async def _act(self, call):
        asked = re.search(rf"\b{call.name}=(\w+)", call.text)
        script = self.provider.script[call.name]
        act = str(script.popleft() if script else asked[1] if asked else "ok")
        # Real providers quote the key back in their errors.
        secrets = " ".join(
            call.headers.get(it, "") for it in ("authorization", "x-api-key", "x-org")
        )
        error = {
            "type": "error",
            "error": {"type": "api_error", "message": f"no: {secrets} {call.text}"},
        }
        if refused := refusal(call.format, call.body):
            return self._send(400, refused)
        if act == "broke":
            return self._send(429, {"error": {"code": "insufficient_quota", "message": "Spent."}})
        if act == "hopeless":
            return self._send(500, error, "x-should-retry: false\r\n")
        if act == "hang":
            await asyncio.Future()
        while act == "wait" and not self.provider.gate.is_set():
            await asyncio.sleep(0.005)
        if act == "drop":
            return self.transport.abort()
        if act == "html":
            return self._send(200, b"<html>")
        if act == "blip":
            return self._send(429, error, "retry-after-ms: 1\r\n")
        if act == "overflow":
            return self._send(400, {"error": {"message": "maximum context length exceeded"}})
        if act.isdigit():
            return self._send(
                int(act), error, f"retry-after: 30\r\nlocation: {self.provider.url}/moved\r\n"
            )
        says = self.provider.says.get(call.name)
        said = says(call) if says else f"{call.body.get('model')} heard {call.text}"
        if not isinstance(said, str):
            return self._send(200, said)
        if not call.body.get("stream") or act == "whole":
            whole = json.dumps(reply(call, said)).encode()
            if act != "cut":
                return self._send(200, whole)
            self.transport.write(_head(200, len(whole)) + whole[:20])
            return self.transport.close()
        return await self._stream(act, events(call, said), _event(call, error))

    async def _stream(self, act, whole, error):
        if act == "late_usage":
            self.transport.write(STREAM_HEAD + b"".join(map(chunk, whole[:-2])))
            await asyncio.sleep(0.8)
            self.transport.write(b"".join(map(chunk, [*whole[-2:], b""])))
            return
        sent = {"cut": whole[:3], "stall": whole[:3], "empty": [], "error": [*whole[:3], error]}
        self.transport.write(STREAM_HEAD + b"".join(map(chunk, sent.get(act, whole))))
        if act == "stall":
            await asyncio.Future()
        if act in ("cut", "error", "linger"):
            await asyncio.sleep(0.01)
        if act == "cut":
            self.transport.close()
        else:
            self.transport.write(chunk(b""))

    def _send(self, status, body, more=""):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.transport.write(_head(status, len(body), more) + body)


STREAM_HEAD = (
    b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
)


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def _head(status, length, more=""):
    return f"HTTP/1.1 {status} OK\r\ncontent-type: application/json\r\ncontent-length: {length}\r\n{more}\r\n".encode()


def as_http(body):
    content = json.dumps(body).encode()
    return _head(200, len(content)) + content


def reply(call, said):
    tools, common = (
        call.body.get("tools"),
        {"id": "r1", "model": call.body.get("model"), "usage": USAGE[call.format]},
    )
    if call.format == "anthropic":
        use = {"type": "tool_use", "id": "t1", "name": "weather", "input": ARGUMENTS}
        content = [{"type": "text", "text": said}] + [use] * bool(tools)
        stop = "tool_use" if tools else "end_turn"
        return common | {
            "type": "message",
            "role": "assistant",
            "content": content,
            "stop_reason": stop,
            "stop_sequence": None,
            "novel": 1,
        }
    message = {"role": "assistant", "content": said}
    if tools:
        function = {"name": "weather", "arguments": json.dumps(ARGUMENTS)}
        message["tool_calls"] = [
            {"id": "t1", "type": "function", "function": function} | _signed(call)
        ]
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if tools else "stop"}
    return common | {"object": "chat.completion", "created": 1, "choices": [choice], "novel": 1}


def _signed(call):
    if not str(call.body.get("model")).startswith("gemini"):
        return {}
    return {"extra_content": {"google": {"thought_signature": SIGNATURE}}}


def _event(call, data):
    name = f"event: {data['type']}\n" if call.format == "anthropic" else ""
    return f"{name}data: {json.dumps(data)}\n\n".encode()


def _pieces(text, n):
    size = -(-len(text) // n)
    return [text[at : at + size] for at in range(0, len(text), size)]


def events(call, said, pieces=4):
    words = _pieces(said, pieces)
    arguments = _pieces(json.dumps(ARGUMENTS), 3) if call.body.get("tools") else []
    if call.format == "anthropic":
        return [_event(call, it) for it in _anthropic_events(call, words, arguments)]
    deltas = [{"role": "assistant", "content": ""}, *({"content": it} for it in words)]
    if arguments:
        opening = {
            "index": 0,
            "id": "t1",
            "type": "function",
            "function": {"name": "weather", "arguments": ""},
        }
        parts = [
            opening | _signed(call),
            *({"index": 0, "function": {"arguments": it}} for it in arguments),
        ]
        deltas += [{"tool_calls": [it]} for it in parts]
    choices = [{"index": 0, "delta": it, "finish_reason": None} for it in deltas]
    choices.append(
        {"index": 0, "delta": {}, "finish_reason": "tool_calls" if arguments else "stop"}
    )
    common = {
        "id": "r1",
        "object": "chat.completion.chunk",
        "created": 1,
        "model": call.body.get("model"),
    }
    chunks = [
        *(common | {"choices": [it]} for it in choices),
        common | {"choices": [], "usage": USAGE["openai"]},
    ]
    return [*(_event(call, it) for it in chunks), b"data: [DONE]\n\n"]


def _anthropic_events(call, words, arguments):
    opening = {
        "content": [],
        "stop_reason": None,
        "usage": {"input_tokens": 1000, "output_tokens": 1},
    }
    yield {"type": "message_start", "message": reply(call, "") | opening}
    blocks = [({"type": "text", "text": ""}, [{"type": "text_delta", "text": it} for it in words])]
    if arguments:
        use = {"type": "tool_use", "id": "t1", "name": "weather", "input": {}}
        blocks.append((use, [{"type": "input_json_delta", "partial_json": it} for it in arguments]))
    for index, (block, deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    stop = {"stop_reason": "tool_use" if arguments else "end_turn", "stop_sequence": None}
    yield {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 100}}
    yield {"type": "message_stop"}
