"""What is kept, for how long, and what happens when the store will not take it."""

import sqlite3
import time
from contextlib import closing

import psutil
import pytest

from routelab import Workbench
from routelab.gateway import recorder
from routelab.gateway.batches import Batch
from routelab.gateway.metrics import Metrics
from routelab.gateway.writer import Writer
from routelab.routing.state import State
from tests.gateway.configs import teacher
from tests.gateway.servers import eventually
from tests.support import write_rows


def test_with_capture_on_the_workbench_reads_texts_and_verdicts(gateway, config):
    config["classifiers"].append(teacher())
    gateway.use(config)
    turns = [
        {"role": "system", "content": "be kind"},
        {"role": "user", "content": "a recorded traceback"},
        {"role": "assistant", "content": "a recorded answer"},
    ]

    gateway.row(gateway.chat("", messages=turns))

    with Workbench(gateway.store, progress=False) as lab:
        said = lab.verdicts(axis="domain").query("text == 'a recorded traceback'")
    assert dict(zip(said["classifier"], said["verdict"], strict=True)) == {
        "words": "code",
        "teacher": "prose",
    }
    assert all(it in gateway.store_bytes() for it in (b"be kind", b"a recorded answer"))


def test_with_capture_off_no_word_of_a_prompt_is_anywhere_in_the_store(gateway, config, provider):
    provider.says["teacher"] = lambda call: call.text
    config["classifiers"] += [teacher(), teacher("shadow", shadow=1.0)]
    config |= {"storage": {}, "session_affinity": {"enabled": True}}
    gateway.use(config)
    talk = [
        {"role": role, "content": "zanzibar said here"}
        for role in ("system", "user", "assistant", "user")
    ]
    before = gateway.metric("verdicts_total", classifier="shadow")

    replies = [
        gateway.chat("", messages=talk),
        gateway.chat("zanzibar teacher=500"),
        gateway.chat("zanzibar a=400"),
        gateway.chat("zanzibar a=error", stream=True),
        gateway.chat([{"type": "text", "text": "zanzibar"}, "zanzibar"]),
        gateway.http.post("/v1/messages", content=b'{"zanzibar'),
    ]
    eventually(lambda: gateway.metric("verdicts_total", classifier="shadow") >= before + 4)
    gateway.settle()

    assert [(it["status"], it["text"]) for it in map(gateway.row, replies)] == [
        (it, None) for it in (200, 200, 400, 502, 400, 400)
    ]
    assert b"zanzibar" not in gateway.store_bytes()
    assert "zanzibar" not in gateway.log
    assert "capture_content is off" in gateway.log


def test_text_expires_but_never_from_under_a_label(gateway, config, tmp_path):
    kept, lapsed = gateway.chat("keep the kumquat"), gateway.chat("lose the loquat")
    gateway.row(lapsed)
    with Workbench(gateway.store, progress=False) as lab:
        lab.import_(
            write_rows(tmp_path / "l.jsonl", [{"text": "keep the kumquat", "label": "prose"}]),
            axis="domain",
        )

    config["storage"]["content_ttl"] = "100ms"
    gateway.use(config)

    eventually(lambda: gateway.row(lapsed)["text"] is None)
    assert (gateway.row(kept)["text"], gateway.row(lapsed)["status"]) == ("keep the kumquat", 200)
    assert eventually(lambda: b"loquat" not in gateway.store_bytes(), 20)


def test_a_refusal_is_recorded_with_its_text(gateway, config):
    config["routers"][0]["config"]["rules"] = [
        {"when": {"domain": "code"}, "target": {"stop": {"error": 451, "message": "not here"}}}
    ]
    gateway.use(config)

    reply = gateway.chat("a refused traceback")

    row = gateway.row(reply)
    assert (reply.status_code, reply.json()["error"]["message"]) == (451, "not here")
    assert (row["status"], row["decided_by"], row["text"]) == (451, "rule", "a refused traceback")


@pytest.mark.slow
def test_a_locked_store_stops_nothing_and_loses_nothing(gateway):
    with closing(sqlite3.connect(gateway.store, isolation_level=None, timeout=60)) as other:
        other.execute("BEGIN IMMEDIATE")
        replies = [gateway.chat("before it is noticed")]
        eventually(lambda: not gateway.health()["recording"])
        replies += [gateway.chat(f"while locked {n}") for n in range(5)]
        assert gateway.health()["rows_waiting"] >= 6

    assert [gateway.row(it)["status"] for it in replies] == [200] * 6
    assert "locked" in gateway.log


def writer_of(gateway):
    return next(it for it in gateway.tree() if "routelab.gateway.writer" in it.cmdline())


@pytest.mark.skipif(
    not hasattr(psutil, "RLIMIT_FSIZE"), reason="only Linux can limit another process's files"
)
def test_a_full_disk_stops_nothing_and_rows_wait_for_room(gateway):
    writer = writer_of(gateway)
    limits = writer.rlimit(psutil.RLIMIT_FSIZE)
    writer.rlimit(psutil.RLIMIT_FSIZE, (1, limits[1]))
    try:
        replies = [gateway.chat("there is no room")]
        eventually(lambda: not gateway.health()["recording"])
        replies.append(gateway.chat("still no room"))
    finally:
        writer.rlimit(psutil.RLIMIT_FSIZE, limits)

    assert [gateway.row(it)["status"] for it in replies] == [200, 200]


@pytest.mark.slow
def test_a_writer_that_dies_is_replaced(gateway):
    writer_of(gateway).kill()

    assert gateway.row(gateway.chat("after the writer died"))["status"] == 200


def row(id_, text="fine", session=None):
    return id_, round(time.time() * 1e6), session, text, None, None, []


@pytest.mark.parametrize("limit", [{"MAX_WAITING_ROWS": 3}, {"MAX_WAITING_CHARS": 12}])
def test_rows_past_what_may_wait_are_counted_as_lost(monkeypatch, limit):
    monkeypatch.setattr(recorder, *next(iter(limit.items())))
    metrics = Metrics()
    waiting = recorder.Recorder("unused.db", State(), metrics)

    for n in range(5):
        waiting.add(row(str(n)))

    assert (waiting.waiting, metrics.total("rows_lost")) == (3, 2)


def test_a_row_that_the_store_refuses_costs_no_other(lab):
    rows = [row(f"r{n}", session="\ud83d" if n in (3, 8) else None) for n in range(10)]

    receipt = Writer(lab.store).handle(Batch(rows, spent={("b", "9999"): 1.0}))

    assert (receipt.error, receipt.lost, receipt.totals) == (None, 2, {("b", "9999"): 1.0})
    with lab.store.read() as connection:
        stored = connection.exec_driver_sql("SELECT external_id FROM items").scalars().all()
    assert sorted(stored) == [f"r{n}" for n in range(10) if n not in (3, 8)]
