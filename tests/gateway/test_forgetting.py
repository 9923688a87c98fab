"""Text that a gateway recorded can be forgotten by any session id, and stays away once expired."""

import json

import pytest

from routelab import Workbench
from routelab.core import times
from routelab.gateway.batches import Batch
from routelab.gateway.writer import Writer
from tests.classifiers.fakes import labelled_prompts
from tests.gateway.servers import eventually
from tests.runs.tiny_encoder import write_encoder
from tests.store.test_erasing import on_disk
from tests.support import write_rows

HEADERS = {
    "claude-code": {"x-claude-code-session-id": "ID"},
    "subagent": {"x-claude-code-session-id": "ID", "x-claude-code-agent-id": "explorer"},
    "plain": {"session-id": "ID"},
    "codex": {"x-codex-turn-metadata": json.dumps({"session_id": "ID", "more": "x" * 600})},
    "second": {"x-chat": "another", "x-session-id": "ID"},
}


@pytest.mark.parametrize("affinity", [True, False])
@pytest.mark.slow
def test_a_session_is_found_in_any_header_that_names_one(gateway, config, affinity):
    config["session_affinity"] = {"enabled": affinity, "header": "X-Chat"}
    gateway.use(config)
    session = f"50%_{affinity}"
    for client, headers in HEADERS.items():
        sent = {name: value.replace("ID", session) for name, value in headers.items()}
        gateway.row(gateway.chat(f"the persimmon that {client} sent", headers=sent))
    others = [{"x-user": session}, {"x-session-id": f"{session}0"}]
    kept = [gateway.chat("somebody else's words", headers=headers) for headers in others]
    gateway.settle()

    with Workbench(gateway.store) as lab:
        assert lab.forget(session=session)["items"] == len(HEADERS)

    assert b"persimmon" not in gateway.store_bytes()
    assert all(gateway.row(reply)["text"] for reply in kept)


def test_expired_text_does_not_come_back_but_can_be_said_again(gateway, config, tmp_path):
    lapsed = gateway.chat("the medlar traceback")
    gateway.row(lapsed)
    with Workbench(gateway.store, progress=False) as lab:
        lab.export("verdicts", export := tmp_path / "verdicts.jsonl")
        gateway.use(config | {"storage": {"capture_content": True, "content_ttl": "100ms"}})
        eventually(lambda: gateway.row(lapsed)["text"] is None)
        gateway.use(config)
        lab.import_(export, write_rows(tmp_path / "bare.jsonl", [{"text": "the medlar traceback"}]))
    assert not gateway.query("SELECT id FROM texts WHERE body LIKE '%medlar%'")
    assert gateway.row(gateway.chat("the medlar traceback"))["text"] == "the medlar traceback"


def write(lab, *rows, content_ttl=None):
    assert Writer(lab.store).handle(Batch(list(rows), {}, {}, {}, content_ttl)).error is None


def test_a_request_in_flight_during_forget_is_stored_without_its_text(lab):
    write(lab, ("first", times.now(), "s", "CANARY one", None, None, []))
    in_flight = ("second", times.now(), "s", "CANARY two", "CANARY system", None, [])
    lab.forget(session="s")
    write(lab, in_flight)
    assert b"CANARY" not in on_disk(lab)


def test_expiry_deletes_cached_vectors_of_the_text(lab, tmp_path, monkeypatch):
    monkeypatch.setenv("ROUTELAB_CACHE", str(tmp_path / "cache"))
    lab.import_(write_rows(tmp_path / "rows.jsonl", labelled_prompts(60)))
    write(lab, ("old", times.now() - 10_000_000, "s", "please tell", None, None, []))
    lab.train(encoder=str(write_encoder(tmp_path / "encoder", ["please", "tell"])))
    write(lab, content_ttl=3600)
    assert list(tmp_path.glob("cache/*/*"))
    write(lab, content_ttl=1)
    assert not list(tmp_path.glob("cache/*/*"))
