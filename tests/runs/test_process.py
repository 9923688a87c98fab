"""A real process, real signals and a real socket."""

import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.classifiers.fakes import KEY, completion, config_of, llm
from tests.runs.upstream import PATIENCE
from tests.support import cli, write_config

# A shell's background jobs inherit an ignored SIGINT.
HEARS_CTRL_C = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
COMMAND = "from routelab.cli import main; main()"
IN_A_LOOP = """
import asyncio, sys, threading, routelab

async def cell():
    try:
        routelab.Workbench(sys.argv[-1]).run(sys.argv[-3])
    except KeyboardInterrupt:
        print("interrupted with", threading.active_count(), "thread")

asyncio.run(cell())
"""


@pytest.fixture
def arguments(lab, tmp_path, upstream, monkeypatch):
    monkeypatch.setenv("TEST_PROVIDER_KEY", KEY)
    config = config_of(llm(timeout="10m"), root=upstream.root, key="${TEST_PROVIDER_KEY}")
    return ["run", "--config", str(write_config(tmp_path, config)), "--store", lab.store.location]


@contextmanager
def started(program, arguments):
    command = [sys.executable, "-c", HEARS_CTRL_C + program, *arguments]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("program", "sent", "code", "printed"),
    [
        (COMMAND, signal.SIGKILL, -signal.SIGKILL, ""),
        (COMMAND, signal.SIGINT, 130, ""),
        (IN_A_LOOP, signal.SIGINT, 0, "interrupted with 1 thread\n"),
    ],
    ids=["killed", "Ctrl-C", "Ctrl-C inside a running loop"],
)
def test_stopped_halfway_it_spends_no_more_and_a_rerun_repeats_no_finished_call(
    lab, stock, upstream, arguments, program, sent, code, printed
):
    texts, upstream.allowed = stock(60), 30
    with started(program, arguments) as process:
        upstream.wait_until_hanging(8)
        process.send_signal(sent)
        out, err = process.communicate(timeout=PATIENCE)
    assert (process.returncode, out, "Traceback" in err) == (code, printed, False)
    assert (len(upstream.answered), len(upstream.hanging)) == (30, 8)
    assert sent == signal.SIGKILL or len(lab.verdicts()) == 30

    upstream.allowed = 1000
    assert cli(*arguments, "--json").json["calls"] == 30
    assert sorted(upstream.answered) == sorted(lab.verdicts()["text"]) == texts


@pytest.mark.slow
def test_a_bad_key_stops_at_once_and_is_written_nowhere(lab, stock, upstream, arguments, tmp_path):
    stock(60)
    upstream.reply = lambda _: (401, {}, {"error": {"message": f"Incorrect key: {KEY}"}})
    with started(COMMAND, arguments) as process:
        out, err = process.communicate(timeout=PATIENCE)
    assert (process.returncode, len(upstream.answered), len(lab.verdicts())) == (2, 1, 0)
    assert 'Provider "chat" refused the key' in err
    assert "Traceback" not in err

    upstream.reply = lambda _: (400, {}, {"error": {"message": f"Bad request from {KEY}"}})
    failed = cli(*arguments, "--limit", 2)
    upstream.reply = lambda _: (200, {}, completion(KEY))
    echoed = cli(*arguments, "--limit", 2)
    assert len(lab.verdicts()) == 4
    assert KEY not in "".join([out, err, failed.out, failed.err, echoed.out, echoed.err])
    assert not any(KEY.encode() in file.read_bytes() for file in tmp_path.iterdir())


@pytest.mark.slow
def test_retry_after_is_sat_out_and_is_not_the_classifier_s_latency(
    lab, stock, upstream, arguments
):
    stock(10)
    limited = [(429, {"Retry-After": "1"}, {})]
    upstream.reply = lambda _: limited.pop() if limited else (200, {}, completion("code"))
    assert cli(*arguments, "--json").json["failed"] == 0
    assert len(upstream.arrivals) == 11
    assert upstream.arrivals[1] - upstream.arrivals[0] >= 1
    span_ms = (upstream.arrivals[-1] - upstream.arrivals[0]) * 1000
    assert lab.verdicts().set_index("text")["latency_ms"]["prompt 000"] < span_ms
