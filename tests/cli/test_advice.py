"""A command that a message suggests runs as typed, on the store and axis that the message is about."""

import json
import re
import shlex

import pandas as pd
import pytest

from tests.support import cli, write_config, write_rows

STORE = ("--store", "my logs/other.db")


def advice(text, start):
    return shlex.split(re.search(f"`routelab ({start}[^`]*)`", text)[1])


@pytest.fixture
def imported(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [
        {"text": f"request {'abcdef'[n]}", "axis": axis, "classifier": "llm", "verdict": answer}
        for n in range(6)
        for axis, answer in (("domain", "code"), ("difficulty", "hard"))
    ]
    return cli("import", write_rows(tmp_path / "log.jsonl", rows), *STORE).out


@pytest.mark.slow
def test_each_step_of_labelling_leads_to_the_next_in_the_same_store_and_axis(imported, tmp_path):
    assert advice(imported, "label")[-2:] == list(STORE)
    compared = cli("compare", "--axis", "difficulty", *STORE).out
    exported = cli(*advice(compared, "label")).out
    pd.read_excel("queue.xlsx").assign(label="hard").to_excel("queue.xlsx", index=False)
    added = cli(*advice(exported, "label --import")).out
    found = cli(*advice(added, "compare"), "--json").json
    assert (found["axis"], found["labels"]) == ("difficulty", 6)
    assert not (tmp_path / "data").exists()


@pytest.mark.slow
def test_the_store_that_a_command_would_use_anyway_is_not_named(imported, monkeypatch):
    monkeypatch.setenv("ROUTELAB_STORE", STORE[1])
    assert "--store" not in cli("compare").out


@pytest.mark.slow
def test_a_report_names_its_store_though_its_reader_has_no_variable_set(imported, tmp_path):
    job = write_config(tmp_path, {"store": STORE[1], "notebooks": ["compare"]}, "nightly.yaml")
    night = cli("nightly", job, "--date", "today", "--json").json["night"]
    summary = json.loads((tmp_path / "reports" / night / "summary.json").read_text())
    for section in summary["sections"]:
        words = advice(section["conclusion"], "label")
        assert words[-2:] == list(STORE)
        assert words[words.index("--axis") + 1] == section["axis"]
    assert len(summary["sections"]) == 2


def test_a_mistyped_store_is_not_advised_away_to_the_default(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert advice(cli("compare", *STORE).err, "import") == ["import", "FILE", *STORE]
