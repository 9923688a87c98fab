"""Requests, replies and rows that no one should send, and that must cost nothing else."""

import subprocess
import sys
from pathlib import Path

import pytest

from routelab.gateway.batches import Batch
from routelab.gateway.writer import Writer
from routelab.store.database import Store
from tests.gateway import provider as stand_in
from tests.gateway.servers import Gateway, Server

PATHS = ("/v1/chat/completions", "/v1/messages")
DEEP = '{"messages": [{"role": "tool", "content": [{"type": %s}]}]}' % ("[" * 1000 + "]" * 1000)


def test_a_request_that_is_nested_too_deeply_is_refused(gateway):
    for path in PATHS:
        reply = gateway.http.post(path, content=DEEP)
        assert (reply.status_code, "250 levels" in reply.text) == (400, True)

    command = [Path(sys.executable).with_name("routelab"), "route", "--config", gateway.config]
    ended = subprocess.run(command, input=DEEP, capture_output=True, text=True)
    assert (ended.returncode, "250 levels" in ended.stderr) == (2, True)


@pytest.mark.parametrize("count", [1e200, 10**19, float("nan"), float("inf"), -5, "12", True, [1]])
def test_a_count_that_cannot_be_true_is_unknown(gateway, provider, monkeypatch, count):
    details = {"reasoning_tokens": count, "thinking_tokens": count}
    more = {"cost": count, "completion_tokens_details": details, "output_tokens_details": details}
    for kind, usage in stand_in.USAGE.items():
        monkeypatch.setitem(stand_in.USAGE, kind, dict.fromkeys(usage, count) | more)

    replies = [
        gateway.chat(text, path=path, stream=stream)
        for text in ("hi", "a traceback")
        for path in PATHS
        for stream in (False, True)
    ]

    for reply in replies:
        assert (reply.status_code, '"error"' in reply.text) == (200, False)
    for row in map(gateway.row, replies):
        assert row["status"] == 200
        assert row["input_tokens"] in (None, 1000)  # An Anthropic stream opens with a true count.
        assert (row["cost_usd"] or 0) < 0.01


@pytest.mark.parametrize("path", PATHS)
def test_an_error_in_a_stream_holds_no_password_from_the_url(gateway, config, provider, path):
    endpoint = config["providers"]["a"]["endpoint"]
    config["providers"]["a"]["endpoint"] = endpoint.replace("//", "//me:open-sesame@")
    gateway.use(config)

    reply = gateway.chat("open-sesame a=error", path=path, stream=True)

    assert "[redacted]" in reply.text and "open-sesame" not in reply.text


@pytest.mark.slow
def test_rows_are_recorded_where_the_system_has_no_nice(config, tmp_path):
    site = tmp_path / "site"
    site.mkdir()
    (site / "sitecustomize.py").write_text("import os\ndel os.nice\n")
    search_path = ":".join([str(site), *filter(None, sys.path)])

    with Gateway(tmp_path, config, env={"PYTHONPATH": search_path}) as gateway:
        assert gateway.health()["recording"]
        assert gateway.row(gateway.chat("kept"))["text"] == "kept"


def test_values_that_the_store_cannot_take_cost_no_other_row(tmp_path):
    rows = [(f"id{n}", n, None, f"text {n}", None, None, []) for n in range(8)]
    rows[2] = ("id2", 2, None, "text 2", None, None, [("too few fields",)])
    rows[5] = ("id5", 5, {"no": "session"}, "text 5", None, None, [])
    store = Store(tmp_path / "store.db")

    receipt = Writer(store).handle(Batch(rows, pins={"half an emoji \ud83d": None}))

    with store.read() as connection:
        kept = connection.exec_driver_sql("SELECT external_id FROM items").scalars().all()
    store.close()
    assert sorted(kept) == ["id0", "id1", "id3", "id4", "id6", "id7"]
    assert (receipt.error, receipt.lost) == (None, 2)
    assert receipt.problems and "text" not in str(receipt.problems)


def test_a_model_of_yes_and_no_answers_only_its_own_question(fit, tmp_path):
    folder = fit(tmp_path / "model", lambda text: "yes" if len(text) % 2 else "no")
    choice = {"type": "choice", "criteria": {"yes": None, "no": None}}

    with Server(tmp_path, "--model", folder, "--axis", "urgent") as server:
        statuses = [
            server.http.post(
                "/v1/systemone", json={"state": "hi", "questions": {name: choice}}
            ).status_code
            for name in ("urgent", "toxic")
        ]
        for question in ("Is it urgent?", "Is it toxic?"):
            system = {"role": "system", "content": f"{question}\n\n- yes\n- no"}
            body = {"messages": [system, {"role": "user", "content": "hi"}]}
            statuses.append(server.http.post(PATHS[0], json=body).status_code)

    assert statuses == [200, 400, 200, 400]
