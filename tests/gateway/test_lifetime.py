"""Stopping, starting again, and several workers."""

import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import psutil
import pytest

from routelab import Workbench
from tests.gateway.configs import CALL_USD
from tests.gateway.servers import ADMIN_KEY, Gateway, eventually

SESSION = {"x-session-id": "s1"}
GUEST = {"x-user": "guest"}


def remembering(config):
    budget = {"dimension": "user", "value": "guest", "limit": 2 * CALL_USD, "action": "block"}
    config["providers"]["b"]["models"].append("other")
    config["aliases"]["biased"] = {
        "type": "pinned",
        "provider": "a",
        "extra_body": {"logit_bias": {50256: -100}},
    }
    return config | {"session_affinity": {"enabled": True}, "budgets": [budget]}


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.slow
def test_sigterm_finishes_and_records_all_and_a_restart_remembers(tmp_path, config, provider):
    config = remembering(config)
    with Gateway(tmp_path, config) as gateway, ThreadPoolExecutor() as pool:
        assert gateway.chat("a traceback", headers=SESSION).headers["x-routelab-model"] == "claude"
        assert gateway.chat("with numbers as keys", "biased").status_code == 200
        assert gateway.chat("one", headers=GUEST).status_code == 200
        slow = pool.submit(gateway.chat, "a=wait", headers=GUEST)
        eventually(lambda: len(provider.calls) == 4)
        tree = gateway.tree()

        gateway.process.terminate()
        eventually(lambda: not [it for it in tree[0].net_connections() if it.status == "LISTEN"])
        provider.gate.set()

        assert (slow.result().status_code, gateway.process.wait(60)) == (200, 0)
        assert all(map(is_gone, tree))
        assert [it["status"] for it in gateway.query("SELECT status FROM requests")] == [200] * 4

    with closing(sqlite3.connect(gateway.store, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")  # What it remembers must not hang on a lock.
        with Gateway(tmp_path, config) as gateway:
            pinned = gateway.chat("no keyword", headers=SESSION).headers
            assert (pinned["x-routelab-decided-by"], pinned["x-routelab-model"]) == (
                "pin",
                "claude",
            )
            assert gateway.chat("three", headers=GUEST).json()["error"]["code"] == "budget_exceeded"
            other.rollback()
            gateway.settle()

            for n in range(20):
                gateway.chat(f"just before the end {n}")
            tree = gateway.tree()
            gateway.process.kill()
            eventually(lambda: all(map(is_gone, tree)))

    assert gateway.query("PRAGMA integrity_check") == [{"integrity_check": "ok"}]
    with Workbench(gateway.store, progress=False) as lab:
        assert "a traceback" in set(lab.verdicts(axis="domain")["text"])


@pytest.mark.slow
def test_two_workers_share_pins_budgets_and_reloads(tmp_path, config, provider):
    config = remembering(config) | {"model_catalog_file": "catalog.yaml"}
    (catalog := tmp_path / "catalog.yaml").write_text("model_catalog: []")
    with Gateway(tmp_path, config, "--workers", 2) as gateway:
        by_worker = {}

        def found_both():
            client = httpx.Client(
                base_url=gateway.url,
                trust_env=False,
                verify=False,
                timeout=60,
                limits=httpx.Limits(keepalive_expiry=60),
            )
            worker = client.get("/metrics").text.split('worker="')[1].split('"')[0]
            if by_worker.setdefault(worker, client) is not client:
                client.close()
            return len(by_worker) == 2

        eventually(found_both)
        first, second = by_worker.values()

        def ask(client, text, headers, model="auto"):
            gateway.http = client
            return gateway.chat(text, model, headers=headers)

        ask(first, "a traceback", SESSION)
        ask(first, "one", GUEST)
        ask(second, "two", GUEST)
        eventually(lambda: gateway.query("SELECT * FROM spending WHERE amount > ?", 1.5 * CALL_USD))
        row = {"provider": "b", "model": "other", "max_input_tokens": 4242}
        catalog.write_text(json.dumps({"model_catalog": [row]}))  # No worker watches this file.
        for asked, other in ((first, second), (second, first)):
            # The news of a reload comes with, or after, that of the pin and the spending.
            gateway.http = other
            before = gateway.metric("reloads_total")
            assert asked.post("/admin/reload", headers={"x-api-key": ADMIN_KEY}).status_code == 200
            eventually(lambda before=before: gateway.metric("reloads_total") > before)
            assert "4242" in other.get("/v1/models").text

        assert ask(second, "no keyword", SESSION).headers["x-routelab-model"] == "claude"
        assert [ask(it, "three", GUEST).status_code for it in (first, second)] == [429, 429]
        first.close()
        assert gateway.stop() == 0
        assert len(gateway.query("SELECT * FROM requests")) == 6
