"""What a reply's `usage` is taken to cost. None is unknown, which a cap counts at its estimate."""

import json

import pytest

from routelab.catalog.prices import cost_of
from routelab.config.schema import CatalogRow
from routelab.providers.translate import StreamRelay
from routelab.providers.wire import read_usage

A_DOLLAR_A_TOKEN = CatalogRow(
    provider="p", model="m", input_cost_per_mtok=1e6, output_cost_per_mtok=1e6
)
COUNTS = {"prompt_tokens": 10, "completion_tokens": 5}
UPSTREAM = {"cost_details": {"upstream_inference_cost": 2}}


@pytest.mark.parametrize(
    ("usage", "dollars"),
    [
        (COUNTS | {"total_tokens": 15}, 15),
        (COUNTS | {"total_tokens": 115}, 115),
        (COUNTS | {"total_tokens": 0}, 15),
        (COUNTS | {"total_tokens": 15, "prompt_tokens_details": {"cached_tokens": 10}}, 15),
        (COUNTS | {"total_tokens": 22, "cache_read_input_tokens": 7}, 22),
        ({"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}, None),
        ({"input_tokens": 0, "output_tokens": 0}, None),
        ({"input_tokens": 0, "output_tokens": 1, "cache_read_input_tokens": 7}, 8),
        ({"input_tokens": 10, "output_tokens": 0}, 10),
        (COUNTS | {"cost": 0}, 0),
        (COUNTS | UPSTREAM | {"cost": 0}, 2),
        (COUNTS | UPSTREAM | {"cost": 0.5, "is_byok": True}, 2.5),
        (COUNTS | UPSTREAM | {"cost": 2, "is_byok": False}, 2),
        (COUNTS | {"cost": 0, "is_byok": True}, 15),
    ],
)
def test_every_token_and_charge_counts_once(usage, dollars):
    assert cost_of(read_usage({"usage": usage}), A_DOLLAR_A_TOKEN) == dollars


RUNNING = {"choices": [{"delta": {"content": "a"}}], "usage": COUNTS | {"cost": 15}}
FINISH = {"choices": [{"delta": {}, "finish_reason": "stop"}]}
START = {"type": "message_start", "message": {"usage": {"input_tokens": 10}}}
DELTA = {"type": "message_delta", "delta": {}, "usage": {"output_tokens": 5}}


@pytest.mark.parametrize(
    ("format", "events", "dollars"),
    [
        ("openai", [RUNNING], None),
        ("openai", [RUNNING, FINISH], None),
        ("openai", [RUNNING, RUNNING | FINISH], 15),
        ("openai", [RUNNING, FINISH, "[DONE]"], 15),
        ("anthropic", [START, DELTA], None),
        ("anthropic", [START, DELTA | {"delta": {"stop_reason": "end_turn"}}], 15),
    ],
)
def test_a_running_count_is_not_the_bill_of_a_cut_stream(format, events, dollars):
    relay = StreamRelay(format, format, {})
    for event in events:
        relay.feed(f"data: {event if event == '[DONE]' else json.dumps(event)}\n\n".encode())
    assert cost_of(relay.usage, A_DOLLAR_A_TOKEN) == dollars
