"""Retries, cooldowns, fallbacks, disconnects, escalation and the cache."""

import json
import socket
from contextlib import contextmanager

import pytest

from tests.gateway.configs import CALL_USD, KEYS, teacher
from tests.gateway.servers import chat_body, eventually

either_way = pytest.mark.parametrize("streamed", [False, True])


@pytest.fixture
def with_fallback(gateway, config):
    config["routing"]["fallback_providers"] = ["b"]
    config["providers"]["a"]["retry_max"] = 1
    gateway.use(config)
    return gateway


def called(provider):
    return [it.name for it in provider.calls]


@either_way
@pytest.mark.parametrize("fault", [500, 408, "drop", "html", 302])
def test_a_passing_fault_is_retried(with_fallback, provider, fault, streamed):
    provider.script["a"].append(fault)

    reply = with_fallback.chat("hi", stream=streamed)

    assert (reply.status_code, called(provider)) == (200, ["a", "a"])
    assert "x-routelab-fallback-from" not in reply.headers


@pytest.mark.parametrize(
    ("fault", "streamed"), [(503, False), (503, True), ("cut", False), ("empty", True)]
)
def test_a_fallback_serves_and_is_recorded(with_fallback, provider, fault, streamed):
    reply = with_fallback.chat(f"a={fault}", stream=streamed)

    assert (reply.status_code, called(provider)) == (200, ["a", "a", "b"])
    assert reply.headers["x-routelab-fallback-from"] == "a/small"
    row = with_fallback.row(reply)
    (override,) = json.loads(row["details"])["overrides"]
    assert (row["model"], row["served_model"]) == ("small", "claude")
    assert (override["type"], override["from"], override["to"]) == (
        "fallback",
        "a/small",
        "b/claude",
    )


def test_a_request_that_the_provider_rejects_goes_nowhere_else(with_fallback, provider):
    reply = with_fallback.chat("a=422")

    assert (reply.status_code, called(provider)) == (422, ["a"])


def test_a_fallback_that_cannot_take_the_request_does_not_blame_the_client(with_fallback, provider):
    reply = with_fallback.chat("a=503", n=2)

    assert (reply.status_code, called(provider)) == (503, ["a", "a"])


def test_a_rate_limit_rests_the_model_until_it_is_cleared(with_fallback, provider):
    gateway = with_fallback
    provider.script["a"].append(429)

    first, second = gateway.chat("one"), gateway.chat("two")
    named = gateway.chat("three", model="small")

    assert (first.status_code, second.status_code, called(provider)) == (200, 200, ["a", "b", "b"])
    assert "rate limited" in json.loads(gateway.row(second)["details"])["overrides"][0]["why"]
    assert named.status_code == 429
    assert 0 < int(named.headers["retry-after"]) <= 30
    gateway.admin("cooldowns/clear")
    assert gateway.chat("four").headers["x-routelab-provider"] == "a"


def test_a_cooldown_ends_by_itself(gateway):
    assert gateway.chat("a=blip").status_code == 429
    assert eventually(lambda: gateway.chat("hi").status_code == 200)


@either_way
def test_a_silent_provider_times_out(gateway, config, provider, streamed):
    config["providers"]["a"]["timeout"] = "100ms"
    gateway.use(config)

    reply = gateway.chat("a=hang", stream=streamed)

    assert reply.status_code == 504
    assert eventually(lambda: all(it.abandoned for it in provider.calls))


def test_a_stream_that_stalls_says_so_and_does_not_fall_back(with_fallback, config, provider):
    config["providers"]["a"]["timeout"] = "500ms"
    with_fallback.use(config)

    reply = with_fallback.chat("a=stall", stream=True)

    assert "ended before the reply did" in reply.text
    assert "[DONE]" not in reply.text
    assert (with_fallback.row(reply)["status"], called(provider)) == (502, ["a"])


def test_streams_share_a_connection(gateway, provider):
    before = provider.connections
    for _ in range(8):
        gateway.chat("a=linger", stream=True)
        eventually(lambda: not gateway.metric("requests_in_flight"))

    assert provider.connections - before <= 4


def test_an_unset_key_is_named_and_nothing_is_sent(gateway, config, provider):
    config["providers"]["a"]["key"] = "${NO_SUCH_KEY}"
    gateway.use(config)

    reply = gateway.chat("hi")

    assert (reply.status_code, called(provider)) == (502, [])
    assert "NO_SUCH_KEY" in reply.text


@pytest.mark.parametrize("change", [{"endpoint": "no url"}, {"headers": {"bad name": "x"}}])
def test_a_provider_that_cannot_be_called_is_a_clear_502(gateway, config, change):
    config["providers"]["a"] |= change
    gateway.use(config)

    reply = gateway.chat("hi")

    assert (reply.status_code, "is not valid" in reply.text) == (502, True)


def test_provider_keys_reach_no_reply_log_or_store(gateway, config, provider):
    config["providers"]["teacher"]["key"] = KEYS["b"]
    config["classifiers"].append(teacher())
    gateway.use(config)

    replies = [
        gateway.chat(f"a={fault} b={fault} teacher=401", model, stream=fault == "error")
        for fault in (401, 500, "error")
        for model in ("small", "claude")
    ]
    gateway.row(replies[-1])

    assert all("[redacted]" in it.text for it in replies)
    seen = f"{[(it.text, it.headers.raw) for it in replies]} {gateway.log} {gateway.http.get('/metrics').text}"
    assert not [
        key for key in KEYS.values() if key in seen or key.encode() in gateway.store_bytes()
    ]


@contextmanager
def connected(gateway, body):
    content = json.dumps(body).encode()
    with socket.create_connection(("127.0.0.1", gateway.http.base_url.port)) as client:
        client.sendall(
            b"POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\ncontent-length: %d\r\n\r\n%s"
            % (len(content), content)
        )
        yield client


def row_with(gateway, text):
    sql = "SELECT requests.* FROM requests JOIN items ON items.id = item_id "
    sql += "JOIN texts ON texts.id = text_id WHERE body = ?"
    return eventually(lambda: gateway.query(sql, text))[0]


@pytest.mark.parametrize(("act", "streamed"), [("hang", False), ("hang", True), ("stall", True)])
def test_a_disconnect_cancels_the_upstream_call(with_fallback, provider, act, streamed):
    text = f"a={act} and gone, {streamed}"
    with connected(with_fallback, chat_body(text, stream=streamed)) as client:
        eventually(lambda: provider.calls)
        if act == "stall":
            assert b"200 OK" in client.recv(100)

    assert eventually(lambda: provider.calls[0].abandoned, 20)
    assert row_with(with_fallback, text)["status"] == 499
    assert called(provider) == ["a"]


def test_a_disconnect_during_a_classifier_call_keeps_the_verdicts_so_far(gateway, config, provider):
    config["classifiers"].append(teacher())
    gateway.use(config)

    with connected(gateway, chat_body("traceback teacher=hang")):
        eventually(lambda: provider.calls)

    assert eventually(lambda: provider.calls[0].abandoned, 20)
    row = row_with(gateway, "traceback teacher=hang")
    assert (row["status"], row["decided_by"]) == (499, "request")
    assert (
        len(gateway.query("SELECT id FROM verdicts WHERE item_id = ? AND value_id", row["item_id"]))
        >= 1
    )


@pytest.fixture
def escalating(gateway, config, provider):
    provider.says["teacher"] = lambda call: json.dumps(
        {"escalate": "stuck" in call.text, "reason": "r"}
    )
    config["classifiers"] = [
        {"name": "judge", "type": "escalation_judge", "config": {"model": "sage"}}
    ]
    route = {"judge": "judge", "weak": "small", "strong": "claude", "confirmations": 2}
    config["routers"] = [{"name": "up", "type": "escalation", "config": route}]
    gateway.use(config)
    return gateway


@either_way
def test_two_bad_turns_escalate_a_session_for_good(escalating, provider, streamed):
    session = {"x-session-id": f"escalates-{streamed}"}
    turns = ["stuck 1", "fine", "stuck 2", "stuck 3", "fine again"]

    replies = [escalating.chat(it, headers=session, stream=streamed) for it in turns]

    assert [it.headers["x-routelab-model"] for it in replies] == ["small"] * 3 + ["claude"] * 2
    assert called(provider) == ["a", "teacher"] * 4 + ["b", "b"]
    assert all(it.text.endswith("[DONE]\n\n") == streamed for it in replies)
    assert "small heard" not in replies[3].text
    assert escalating.row(replies[3])["cost_usd"] == pytest.approx(2 * CALL_USD)


def test_a_dropped_weak_reply_is_charged_to_its_own_provider(escalating, config):
    config["routers"][0]["config"]["confirmations"] = 1
    config["budgets"] = [
        {"dimension": "model", "value": "small", "limit": CALL_USD, "action": "block"}
    ]
    escalating.use(config)

    reply = escalating.chat("stuck b=500")

    assert (reply.status_code, escalating.row(reply)["cost_usd"]) == (500, CALL_USD)
    assert escalating.chat("fine").json()["error"]["code"] == "budget_exceeded"


def test_a_weak_model_that_overflows_hands_the_turn_over_unjudged(escalating, provider):
    assert escalating.chat("a=overflow").headers["x-routelab-model"] == "claude"
    assert called(provider) == ["a", "b"]


def test_the_cache_answers_a_repeat_in_either_form_for_nothing(gateway, config, provider):
    config["routing"]["cache"] = {"ttl": "10m"}
    gateway.use(config)
    provider.script["a"].append(500)

    failed, first, again = (gateway.chat("the same") for _ in range(3))
    streamed = gateway.chat("the same", stream=True)

    assert (failed.status_code, called(provider)) == (500, ["a", "a"])
    assert (again.content, again.headers["x-routelab-decided-by"]) == (first.content, "cache")
    assert "small heard the same" in streamed.text
    assert streamed.text.endswith("[DONE]\n\n")
    assert gateway.row(again)["cost_usd"] == 0
    assert gateway.chat("the same", path="/v1/messages").json()["type"] == "message"
    assert gateway.chat("the same", temperature=1).headers["x-routelab-decided-by"] == "default"
