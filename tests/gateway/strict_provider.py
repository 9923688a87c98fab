"""A provider on loopback that speaks all three formats, and refuses what the vendors refuse.

It plays an agent's model: offered a tool that is in `calls_to_make`, it calls it, and once it has a
result, it says what the result was.
"""

import json
import re
import threading
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple, get_type_hints

from anthropic.types.beta.message_create_params import MessageCreateParamsStreaming
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

from tests.gateway.refusals import refusal

_FORMATS = {"completions": "openai", "messages": "anthropic", "responses": "responses"}
_PARAMETERS = {
    "openai": CompletionCreateParamsStreaming,
    "anthropic": MessageCreateParamsStreaming,
    "responses": ResponseCreateParamsStreaming,
}
THOUGHT = "I should look."
SEALED = "sealed-by-the-vendor"


class Seen(NamedTuple):
    format: str
    body: dict
    refusal: object


class StrictProvider(ThreadingHTTPServer):
    def __init__(self, calls_to_make, says="Let me see."):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.calls_to_make, self.says, self.seen = calls_to_make, says, []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        format = _FORMATS[self.path.partition("?")[0].rpartition("/")[2]]
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        refused = refusal(format, body) if format != "responses" else None
        if fault := next(_faults(format, body), None):
            refused = {
                "type": "error",
                "error": {"type": "invalid_request_error", "message": fault},
            }
        self.server.seen.append(Seen(format, body, refused))
        if refused:
            return self._send(400, "application/json", json.dumps(refused))
        results, call = _results(format, body), None
        for tool in [] if results else _tools(body):
            if tool.get("name") in self.server.calls_to_make:
                call = tool["name"], self.server.calls_to_make[tool["name"]]
        text = f"The tool said: {results[-1]}" if results else self.server.says
        reply, events = _ANSWERS[format](body["model"], text, call)
        if not body.get("stream"):
            return self._send(200, "application/json", json.dumps(reply))
        if format == "openai":
            lines = [*(f"data: {json.dumps(event)}" for event in events), "data: [DONE]"]
        else:
            lines = [f"event: {event['type']}\ndata: {json.dumps(event)}" for event in events]
        return self._send(200, "text/event-stream", "\n\n".join([*lines, ""]))

    def _send(self, status, kind, text):
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())


def _tools(body):
    return [tool.get("function", tool) for tool in body.get("tools", [])]


def _blocks(message):
    return message["content"] if isinstance(message.get("content"), list) else []


def _items(body):
    return body["input"] if isinstance(body["input"], list) else []


def _results(format, body):
    if format == "responses":
        return [item["output"] for item in _items(body) if "output" in item]
    if format == "openai":
        return [message["content"] for message in body["messages"] if message["role"] == "tool"]
    blocks = [block for message in body["messages"] for block in _blocks(message)]
    return [block.get("content") for block in blocks if block["type"] == "tool_result"]


@cache
def _known_fields(format):
    # Codex sends the first to OpenAI, and Anthropic's older models still take the others.
    unlisted = {"responses": {"client_metadata"}, "anthropic": {"temperature", "top_p", "top_k"}}
    return get_type_hints(_PARAMETERS[format]).keys() | unlisted.get(format, set())


def _faults(format, body):
    for name in body.keys() - _known_fields(format):
        yield f"Unknown parameter: '{name}'."
    names = [tool["name"] for tool in _tools(body) if "name" in tool]
    if len(set(names)) < len(names) or not all(re.fullmatch(r"[\w-]{1,64}", n) for n in names):
        yield "Tool names must be unique, and match ^[a-zA-Z0-9_-]{1,64}$."
    if not body.get("tools") and "tool_choice" in body and format != "responses":
        yield "'tool_choice' is only allowed when 'tools' are specified."
    yield from {"openai": _chat_faults, "anthropic": _messages_faults}.get(format, _item_faults)(
        body
    )


def _chat_faults(body):
    if any(tool["type"] not in tool for tool in body.get("tools", [])):
        yield "Missing required parameter: 'tools[0].function'."
    waiting = set()
    for message in [*body["messages"], {"role": "user", "content": ""}]:
        if message["role"] == "tool":
            if message["tool_call_id"] not in waiting:
                yield "A 'tool' message must be a response to a preceding message with 'tool_calls'."
            waiting.discard(message["tool_call_id"])
        elif waiting:
            yield "An assistant message with 'tool_calls' must be followed by tool messages."
        else:
            waiting = {call["id"] for call in message.get("tool_calls", [])}
        allowed = ("text", "image_url", "file") if message["role"] == "user" else ("text",)
        if any(part["type"] not in allowed for part in _blocks(message)):
            yield f"Invalid part for a message with the role '{message['role']}'."
        if message.get("content") is None and not message.get("tool_calls"):
            yield "Invalid value for 'content': expected a string, got null."


def _messages_faults(body):
    if any(tool.get("input_schema", {}).get("type") != "object" for tool in _tools(body)):
        yield "tools.0.custom.input_schema.type: Input should be 'object'"
    waiting = []
    for message in body["messages"]:
        blocks = _blocks(message)
        if sorted(block.get("tool_use_id", "") for block in blocks[: len(waiting)]) != waiting:
            yield "`tool_use` ids were found without `tool_result` blocks immediately after"
        if any(block["type"] == "tool_result" for block in blocks[len(waiting) :]):
            yield "unexpected `tool_use_id` found in `tool_result` blocks"
        if any(block["type"] == "text" and not block["text"].strip() for block in blocks):
            yield "text content blocks must contain non-whitespace text"
        waiting = sorted(block["id"] for block in blocks if block["type"] == "tool_use")


def _item_faults(body):
    if any("function" in tool for tool in body.get("tools", [])):
        yield "Missing required parameter: 'tools[0].name'."
    if (body.get("max_output_tokens") or 16) < 16:
        yield "Invalid 'max_output_tokens': integer below minimum value."
    calls = {item["call_id"] for item in _items(body) if item.get("type", "").endswith("_call")}
    if calls != {
        item["call_id"] for item in _items(body) if item.get("type", "").endswith("_output")
    }:
        yield "No tool output found for function call."
    for item in _items(body):
        if item.get("type") == "reasoning" and item.get("encrypted_content") != SEALED:
            yield "The encrypted content could not be verified."
        wanted = "output_" if item.get("role") == "assistant" else "input_"
        if "role" in item and any(not part["type"].startswith(wanted) for part in _blocks(item)):
            yield f"Invalid value. Supported values begin with '{wanted}'."


def _halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def _chat_answer(model, text, call):
    message = {"role": "assistant", "content": text}
    deltas = [{"role": "assistant"}]
    if model.startswith("deepseek"):
        message["reasoning_content"] = THOUGHT
        deltas += [{"reasoning_content": half} for half in _halves(THOUGHT)]
    deltas += [{"content": half} for half in _halves(text)]
    if call:
        function = {"name": call[0], "arguments": json.dumps(call[1])}
        message["tool_calls"] = [made := {"id": "call_1", "type": "function", "function": function}]
        pieces = [made | {"function": function | {"arguments": ""}}]
        pieces += [{"function": {"arguments": half}} for half in _halves(function["arguments"])]
        deltas += [{"tool_calls": [piece | {"index": 0}]} for piece in pieces]
    ending = {"index": 0, "finish_reason": "tool_calls" if call else "stop"}
    head = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": model}
    usage = {"usage": {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100}}
    choices = [*({"index": 0, "delta": delta} for delta in deltas), ending | {"delta": {}}]
    chunks = [*(head | {"choices": [choice]} for choice in choices), head | usage | {"choices": []}]
    whole = {"object": "chat.completion", "choices": [ending | {"message": message}]}
    return head | usage | whole, chunks


def _messages_answer(model, text, call):
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": model, "content": []}
    head["usage"] = {"input_tokens": 1000, "output_tokens": 100}
    blocks = [({"type": "text", "text": text}, {"text": ""}, "text_delta", "text", text)]
    if call:
        use = {"type": "tool_use", "id": "toolu_1", "name": call[0], "input": call[1]}
        blocks.append((use, {"input": {}}, "input_json_delta", "partial_json", json.dumps(call[1])))
    events = [{"type": "message_start", "message": head}]
    for index, (block, empty, kind, field, whole) in enumerate(blocks):
        events.append(
            {"type": "content_block_start", "index": index, "content_block": block | empty}
        )
        for half in _halves(whole):
            delta = {"type": kind, field: half}
            events.append({"type": "content_block_delta", "index": index, "delta": delta})
        events.append({"type": "content_block_stop", "index": index})
    ending = {"stop_reason": "tool_use" if call else "end_turn", "stop_sequence": None}
    events.append({"type": "message_delta", "delta": ending, "usage": {"output_tokens": 100}})
    reply = head | ending | {"content": [block for block, *_ in blocks]}
    return reply, [*events, {"type": "message_stop"}]


def _responses_answer(model, text, call):
    head = {"id": "resp_1", "object": "response", "created_at": 1, "model": model, "output": []}
    head |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": [], "novel": 1}
    part = {"type": "output_text", "text": text, "annotations": []}
    message = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed"}
    output = [
        {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": SEALED},
        message | {"content": [part]},
    ]
    if call:
        made = {"type": "function_call", "id": "fc_1", "call_id": "call_1", "status": "completed"}
        output.append(made | {"name": call[0], "arguments": json.dumps(call[1])})
    events = [("created", {"response": head | {"status": "in_progress"}})]
    for index, item in enumerate(output):
        at = {"output_index": index, "item_id": item["id"]}
        empty = {"message": {"content": []}, "function_call": {"arguments": ""}}.get(
            item["type"], {}
        )
        events.append(("output_item.added", {"output_index": index, "item": item | empty}))
        if item["type"] == "message":
            at["content_index"] = 0
            events.append(("content_part.added", at | {"part": part | {"text": ""}}))
            for half in _halves(text):
                events.append(("output_text.delta", at | {"delta": half, "logprobs": []}))
        for half in _halves(item["arguments"]) if "arguments" in item else ():
            events.append(("function_call_arguments.delta", at | {"delta": half}))
        events.append(("output_item.done", {"output_index": index, "item": item}))
    usage = {"input_tokens": 1000, "output_tokens": 100, "total_tokens": 1100}
    usage["input_tokens_details"] = {"cached_tokens": 0, "cache_write_tokens": 0}
    usage["output_tokens_details"] = {"reasoning_tokens": 20}
    reply = head | {"status": "completed", "output": output, "usage": usage}
    return reply, [
        {"type": f"response.{kind}", "sequence_number": number, **fields}
        for number, (kind, fields) in enumerate([*events, ("completed", {"response": reply})])
    ]


_ANSWERS = {"openai": _chat_answer, "anthropic": _messages_answer, "responses": _responses_answer}
