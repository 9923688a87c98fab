"""The tutorial, followed to the letter. Only the ports and the encoder differ."""

import csv
import re
import shlex
import socket
import subprocess
import sys
import time

import httpx
import pytest
import yaml

from tests.conftest import ROOT
from tests.importers import arbiter_store as arbiter
from tests.support import cli, write_config

SUBJECTS = {
    "code": ["traceback", "compiler", "refactor", "segfault", "regex"],
    "chat": ["weekend", "morning", "weather", "holiday", "neighbour"],
    "writing": ["sonnet", "essay", "proofread", "headline", "paragraph"],
}


def prompt(number):
    label = list(SUBJECTS)[number % 3]
    words = SUBJECTS[label]
    return label, f"{words[number % 5]} about {words[number // 5 % 5]} case{number} of{number * 7}"


def write_arbiter_files(folder):
    """Arbiter asks two paid classifiers about every request, and stores it in its own database."""
    usage = {"input_tokens": 200, "output_tokens": 2}
    with arbiter.ArbiterStore(folder / "arbiter.db") as store:
        for number in range(600):
            label, text = prompt(number)
            arrival, columns = store.arrival(session=f"s{number}"), {"domain": label, **usage}
            store.classifier(arrival, arbiter.replied(label), text, **columns)
            second = ("chat", "big-1"), arbiter.TOPIC_PROMPT
            store.classifier(arrival, arbiter.replied(label), text, *second, **columns)
            store.client(arrival, 'simple router "main": default', [("user", [text])], **columns)
    config = yaml.safe_load(arbiter.CONFIG)
    words, topic = config["classifiers"][:2]
    del topic["only_if_unset"]
    second_opinion = topic | {"name": "second", "config": topic["config"] | {"model": "big-1"}}
    config["classifiers"] = [words, topic, second_opinion]
    rules = [{"when": {"domain": "code"}, "provider": "chat", "model": "big-1"}]
    config["routers"] = [
        {"name": "rules", "type": "policy", "config": {"rules": rules}},
        {"name": "main", "type": "simple", "config": {"default_provider": "chat"}},
    ]
    prices = {"provider": "chat", "input_cost_per_mtok": 1, "output_cost_per_mtok": 4}
    config["model_catalog"] = [prices | {"model": model} for model in ("small-1", "big-1")]
    config["storage"] = {"path": "arbiter.db", "capture_content": True}
    write_config(folder, config, "arbiter.yaml")


def fill_in(sheet):
    with sheet.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        row["label"] = next(
            label for label, words in SUBJECTS.items() if row["text"].split()[0] in words
        )
    with sheet.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def serves(words):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with subprocess.Popen([sys.executable, "-m", "routelab", *words[:-1], str(port)]) as server:
        try:
            while server.poll() is None:
                try:
                    return httpx.get(f"http://127.0.0.1:{port}/health").json()["status"] == "ok"
                except httpx.TransportError:
                    time.sleep(0.2)
        finally:
            server.terminate()
    return False


def steps():
    """Yield each shell line and each block of Python."""
    text = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
    for language, block in re.findall(r"^```(\w*)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        assert language in ("sh", "python"), "The reader would have to do this by hand."
        yield from (
            (language, step) for step in (block.splitlines() if language == "sh" else [block])
        )


@pytest.mark.slow
def test_the_tutorial_works_when_followed_literally(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_arbiter_files(tmp_path)
    assert cli("check", "--config", "arbiter.yaml").out.count("paid for on every request") == 2
    said = {}
    for language, step in steps():
        if language == "python":
            exec(step, {})
            continue
        program, *words = shlex.split(step)
        if program != "routelab":
            subprocess.run([program, *words], check=True)
        elif words[0] == "serve":
            assert serves(words), step
        else:
            if "--import" in words:
                fill_in(tmp_path / "queue.csv")
            ran = cli(
                *words, *["--encoder", "none"] * (words[0] in ("discover", "recommend", "train"))
            )
            assert ran.code == (4 if words == ["nightly"] else 0), (step, ran.err)
            said.setdefault(words[0], []).append(ran.out)

    assert "routelab label --export" in said["status"][0]
    before, after = said["compare"]
    assert "only agreement" in before and "100.0%" in after
    assert said["recommend"][1].startswith("router.yaml is changed")
    assert "paid for on every request" not in said["check"][0]
    bill = cli("replay", "--config", "router.yaml", "--against", "arbiter.yaml", "--json").json
    assert bill["before"]["classifier_calls_per_1000"] == 2000
    assert bill["after"]["classifier_calls_per_1000"] < 500
    next_command = cli("status", "--json").json["next_command"]
    assert next_command == "routelab serve --config router.yaml --store data/routelab.db"
