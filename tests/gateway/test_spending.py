"""Budgets, checked against what the provider would bill."""

import itertools
import random
import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import pytest

from tests.gateway.configs import CALL_USD, base_config, teacher
from tests.gateway.provider import reply
from tests.gateway.servers import Gateway, chat_body, eventually

PATH = "/v1/chat/completions"
FILLER = "word " * 700
"""With `max_tokens` at 100, a request is as large as the provider bills every call for."""
TIMEOUT = "traceback b=hang"
_users = itertools.count()


@pytest.fixture(scope="module")
def _gateway(_provider, tmp_path_factory):
    """A gateway learns from the bills that it sees, so other files' tests must not share this one."""
    with Gateway(tmp_path_factory.mktemp("spending"), base_config(_provider.url)) as running:
        yield running


def with_budget(config, calls, **budget):
    """Returns the headers of a new user, who may spend what this many calls cost."""
    user = f"spender-{next(_users)}"
    scope = {"dimension": "user", "value": user, "limit": calls * CALL_USD, "action": "block"}
    config.setdefault("budgets", []).append(scope | budget)
    config["providers"]["b"]["timeout"] = "300ms"
    return {"x-user": user}


def without_usage(call):
    return reply(call, "hello") | {"usage": None} if "no usage" in call.text else "hello"


def ask(http, act, headers):
    """The status. `a=...` tells the provider what to do, and "leave" is the client's doing."""
    streamed = act in ("a=cut", "a=stall", "a=stall leave", "a=error", "stream")
    body = chat_body(f"{act} {FILLER}", max_tokens=100, stream=streamed)
    with http.stream("POST", PATH, json=body, headers=headers) as response:
        if "leave" not in act:
            response.read()
        return response.status_code


@pytest.mark.parametrize("act", ["a=cut", TIMEOUT, "a=drop", "a=html", "a=504", "no usage"])
def test_a_call_that_gave_no_bill_counts_at_its_estimate(gateway, config, provider, act):
    user, provider.says["a"] = with_budget(config, 2), without_usage
    gateway.use(config)
    assert [ask(gateway.http, act, user) == 429 for _ in range(3)] == [False, False, True]
    assert len(provider.calls) == 2


def test_each_retry_is_checked_against_the_budget(gateway, config, provider):
    user = with_budget(config, 2)
    config["providers"]["a"]["retry_max"] = 5
    gateway.use(config)
    assert (ask(gateway.http, "a=drop", user), len(provider.calls)) == (502, 2)


def test_refusals_and_refused_connections_are_free(gateway, config, provider):
    user = with_budget(config, 1)
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        config["providers"]["b"]["endpoint"] = f"http://127.0.0.1:{not_listening.getsockname()[1]}"
        gateway.use(config)
        statuses = [ask(gateway.http, act, user) for act in ("a=400", "a=503", "traceback", "", "")]
    assert statuses == [400, 503, 502, 200, 429]


def test_a_model_with_no_price_is_not_free(gateway, config):
    user = with_budget(config, 2)
    del config["model_catalog"][0]
    gateway.use(config)
    assert [ask(gateway.http, "", user) for _ in range(3)] == [200, 200, 429]


def test_a_client_that_leaves_at_the_finish_reason_pays_the_real_bill(gateway, config, provider):
    user = with_budget(config, 1)
    gateway.use(config)
    body = chat_body("a=late_usage", max_tokens=1, stream=True)
    with gateway.http.stream("POST", PATH, json=body, headers=user) as response:
        next(line for line in response.iter_lines() if '"stop"' in line)
    assert gateway.row(response)["cost_usd"] == pytest.approx(CALL_USD)
    assert ask(gateway.http, "", user) == 429


def test_a_burst_waits_for_the_bills_of_the_calls_in_flight(gateway, config, provider):
    user = with_budget(config, 3)
    gateway.use(config)
    body = chat_body("a=wait", max_tokens=10_000)  # Reserves far more than it will cost.
    with ThreadPoolExecutor(8) as pool:
        sent = [pool.submit(gateway.http.post, PATH, json=body, headers=user) for _ in range(8)]
        eventually(lambda: provider.calls)
        provider.gate.set()
    assert sorted(future.result().status_code for future in sent) == [200] * 3 + [429] * 5


@pytest.mark.slow
def test_a_classifier_that_times_out_is_not_free(tmp_path, config, provider):
    config["classifiers"] = [teacher()]
    config["classifiers"][0]["config"]["timeout"] = "100ms"
    config["model_catalog"] += [
        {
            "provider": "teacher",
            "model": "sage",
            "input_cost_per_mtok": 1,
            "output_cost_per_mtok": 1e5,
        }
    ]
    config["budgets"] = [{"limit": 1, "action": "block"}]
    with Gateway(tmp_path, config) as gateway:
        for number in range(3):
            gateway.chat(f"teacher=hang {number}")
    assert len(provider.to("teacher")) == 1


def one_client_for_each_worker(gateway, count):
    """A client stays with its worker for as long as it keeps its connection."""
    by_worker = {}
    while len(by_worker) < count:
        client = httpx.Client(base_url=gateway.url, trust_env=False, verify=False, timeout=60)
        worker = client.get("/metrics").text.split('worker="')[1].split('"')[0]
        if by_worker.setdefault(worker, client) is not client:
            client.close()
    return list(by_worker.values())


@pytest.mark.slow
def test_workers_keep_budgets_under_random_faults_while_the_store_is_locked(
    tmp_path, config, provider
):
    allowed, in_flight = 12, 4
    free = ["a=400", "a=503"]
    billed = ["", "stream", "a=cut", "a=error", TIMEOUT, "a=drop", "a=stall leave", "no usage"]
    steady, *users = (with_budget(config, allowed) for _ in range(4))
    provider.says["a"] = without_usage
    with (
        Gateway(tmp_path, config, "--workers", 2) as gateway,
        closing(sqlite3.connect(gateway.store, isolation_level=None)) as other,
    ):
        clients = one_client_for_each_worker(gateway, 2)
        other.execute("BEGIN IMMEDIATE")
        statuses = [ask(client, "", steady) for client in clients * allowed]
        assert statuses == [200] * allowed + [429] * allowed

        for seed, user in enumerate(users):
            provider.calls.clear()
            rng = random.Random(seed)
            plan = [(rng.choice(clients), rng.choice(free + billed), user) for _ in range(40)]
            with ThreadPoolExecutor(in_flight) as pool:
                list(pool.map(lambda step: ask(*step), plan))
            bill = sum(call.text.split()[0] not in free for call in provider.calls)
            assert allowed - 1 <= bill <= allowed + in_flight
        other.rollback()
        for client in clients:
            client.close()
        assert gateway.stop() == 0
    with Gateway(tmp_path, config) as restarted:
        assert {ask(restarted.http, "", user) for user in (steady, *users)} == {429}


@pytest.mark.slow
def test_a_pin_to_a_removed_model_gives_way_after_a_restart(tmp_path, config):
    config["session_affinity"], session = {"enabled": True}, {"x-session-id": "s1"}
    with Gateway(tmp_path, config) as gateway:
        assert (
            gateway.chat("plan my trip to the coast", headers=session).headers["x-routelab-model"]
            == "small"
        )
        assert gateway.stop() == 0
    config["providers"]["a"]["models"], config["model_catalog"] = ["large"], []
    with Gateway(tmp_path, config) as gateway:
        assert (
            gateway.chat("plan my trip to the coast", headers=session).headers["x-routelab-model"]
            == "large"
        )


@pytest.mark.parametrize("declares_models", [True, False])
def test_a_pin_to_a_removed_model_gives_way_after_a_reload(gateway, config, declares_models):
    config |= {"session_affinity": {"enabled": True}, "model_catalog": []}
    session, seen = {"x-session-id": f"removed-{declares_models}"}, []
    for model in ("old", "old", "new"):
        config["providers"]["a"]["models"] = [model] if declares_models else []
        config["routers"][1]["config"]["default_model"] = model
        gateway.use(config)
        headers = gateway.chat("plan my trip to the coast", headers=session).headers
        seen.append((headers["x-routelab-model"], headers["x-routelab-decided-by"]))
    assert seen == [("old", "default"), ("old", "pin"), ("new", "default")]
