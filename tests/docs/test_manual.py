"""The manual's commands exist, its links lead somewhere, and its tutorial runs."""

import csv
import re
import shlex
import socket
import subprocess
import sys
import time

import httpx
import pytest
import typer
import yaml

from routelab.cli import app
from tests.conftest import ROOT
from tests.importers import arbiter_store as arbiter
from tests.support import cli, write_config

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
SUBJECTS = {
    "code": ["traceback", "compiler", "refactor", "segfault", "regex"],
    "chat": ["weekend", "morning", "weather", "holiday", "neighbour"],
    "writing": ["sonnet", "essay", "proofread", "headline", "paragraph"],
}


def commands_in(page):
    text = page.read_text(encoding="utf-8").replace("\\\n", " ")
    blocks = "\n".join(re.findall(r"^```\w*\n(.*?)^```", text, re.DOTALL | re.MULTILINE))
    return [
        shlex.split(it, comments=True)[1:]
        for it in re.findall(r"^routelab [^|<>\n]*", blocks, re.MULTILINE)
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda it: it.name)
def test_commands_and_links_exist(page):
    for words in commands_in(page):
        command = typer.main.get_command(app)
        while hasattr(command, "commands"):
            assert words[0] in command.commands, f"{page.name}: {words}"
            command, words = command.commands[words[0]], words[1:]
        known = {name for it in command.params for name in it.opts}
        assert {it for it in words if it.startswith("--")} <= known or command.name == "lab"
    for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists(), f"{page.name} links to {target}"


def prompt(number):
    label = list(SUBJECTS)[number % 3]
    words = SUBJECTS[label]
    return label, f"{words[number % 5]} about {words[number // 5 % 5]} case{number} of{number * 7}"


def write_arbiter_files(folder):
    with arbiter.ArbiterStore(folder / "arbiter.db") as store:
        for number in range(450):
            label, text = prompt(number)
            arrival = store.arrival(session=f"s{number}")
            store.classifier(arrival, arbiter.replied(label), text, domain=label)
            rationale = 'simple router "main": default provider'
            store.client(arrival, rationale, [("user", [text])], domain=label)
    config = yaml.safe_load(arbiter.CONFIG)
    config["classifiers"] = [
        it for it in config["classifiers"] if it["name"] == "topic" or it["type"] == "heuristic"
    ]
    config["routers"] = [{"name": "main", "type": "simple", "config": {"default_provider": "chat"}}]
    write_config(folder, config, "arbiter.yaml")
    return config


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


def test_the_tutorial_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tutorial = ROOT / "docs/tutorial.md"
    config = write_arbiter_files(tmp_path)
    entry = re.search(r"```yaml\n(.*?)```", tutorial.read_text(encoding="utf-8"), re.DOTALL)[1]
    said = {}
    for words in commands_in(tutorial):
        if "--import" in words:
            fill_in(tmp_path / "queue.csv")
        if words[0] == "check":
            gated = [it | {"only_if_unset": it["name"] == "topic"} for it in config["classifiers"]]
            write_config(tmp_path, config | {"classifiers": yaml.safe_load(entry) + gated})
        if words[0] == "serve":
            assert serves(words)
            continue
        ran = cli(*words, *["--encoder", "none"] * (words[0] == "train"))
        assert ran.code == 0, (words, ran.err)
        said.setdefault(words[0], []).append(ran.out)

    before, after = said["compare"]
    assert "accuracy is unknown" in before
    assert re.search(r"`topic` is (the most accurate on `\w+`: it is )?right on 100.0%", after)
    assert "changes 0 of 450 routes" in said["replay"][0]
    assert (tmp_path / "reports/report.html").exists()
