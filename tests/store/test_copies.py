"""What is made from prompt text is private, leaves no draft behind, and is named by `forget`."""

import os
import subprocess
import sys

import pytest

from routelab import Workbench
from tests.classifiers.fakes import labelled_prompts
from tests.runs.tiny_encoder import write_encoder
from tests.support import cli, write_rows

KILLED = """
import os, sys
from routelab import Workbench
os.fsync = os.link = lambda *_: os._exit(9)
lab = Workbench("store.db", progress=False)
lab.export("labels", "out/labels.csv") if sys.argv[1] == "export" else lab.import_("rows.jsonl")
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ROUTELAB_CACHE", str(tmp_path / "cache"))
    rows = [
        row | {"session": f"s{number}", "timestamp": f"2026-03-0{number // 60 + 1}T12:00:00Z"}
        for number, row in enumerate(labelled_prompts(120))
    ]
    unlabelled = {"text": "please label me", "classifier": "c", "verdict": "code", "session": "new"}
    write_rows(tmp_path / "rows.jsonl", [*rows, unlabelled])
    before = os.umask(0o022)
    yield
    os.umask(before)


def mode(path):
    return path.stat().st_mode & 0o777


@pytest.mark.slow
def test_exports_sheets_and_models_are_private_until_the_user_says_otherwise(lab, tmp_path):
    lab.import_("rows.jsonl")
    lab.export("labels", export := tmp_path / "labels.parquet")
    lab.export_queue(sheet := tmp_path / "sheet.xlsx", 1)
    lab.train(model := tmp_path / "model", encoder=None)
    assert not any(mode(path) & 0o077 for path in (export, sheet, model, *model.iterdir()))
    export.chmod(0o640)
    lab.export("labels", export)
    assert mode(export) == 0o640


def test_a_report_turns_private_when_it_starts_to_quote_prompts(lab, tmp_path, monkeypatch):
    monkeypatch.setattr("routelab.lab.reports.report.plan_jobs", lambda *_: [])
    lab.import_("rows.jsonl")
    lab.report("reports")
    assert {mode(file) for file in (tmp_path / "reports").iterdir()} == {0o644}
    page = lab.report("reports", include_text=True)["report"]
    assert {mode(file) for file in (tmp_path / "reports").iterdir()} == {0o600}
    (tmp_path / page).chmod(0o640)
    lab.report("reports", include_text=True)
    assert mode(tmp_path / page) == 0o640
    assert lab.forget(session="s1")["files"] == [str(tmp_path / "reports")]


@pytest.mark.slow
@pytest.mark.parametrize("killed", ["import", "export"])
def test_a_killed_command_leaves_no_copy_past_the_next_forget(lab, tmp_path, killed):
    if killed == "export":
        lab.import_("rows.jsonl")
    assert subprocess.run([sys.executable, "-c", KILLED, killed]).returncode == 9
    assert list(tmp_path.rglob(".*"))
    lab.import_("rows.jsonl")
    lab.forget(session="s1")
    assert not list(tmp_path.rglob(".*"))


@pytest.mark.slow
def test_forget_names_what_was_made_from_the_text_and_nothing_else(lab, tmp_path):
    lab.import_("rows.jsonl")
    lab.train("models/all", encoder=None)
    lab.train(encoder=None, since="2026-03-02").save("elsewhere/late")
    lab.promote("models/all", "models/serving")
    with Workbench("other.db", progress=False) as other:
        other.import_(write_rows(tmp_path / "other.jsonl", labelled_prompts(60, seed=1)))
        other.train("models/foreign", encoder=None)
    for name in ("all.csv", "moved.csv", "rewritten.csv"):
        lab.export("labels", name)
    lab.export("labels", "late.csv", since="2026-03-02")
    lab.export("labels", "rewritten.csv", include_text=False)
    lab.export_queue("sheet.csv", 1)
    (tmp_path / "moved.csv").rename(tmp_path / "somewhere.csv")

    def paths(*names):
        return [str(tmp_path / name) for name in names]

    assert (
        cli("forget", "--session", "s1", "--store", lab.store.path, "--json").json.items()
        >= {
            "models": paths("models/all", "models/serving"),
            "files": paths("all.csv"),
            "not_found": paths("moved.csv"),
            "unknown_models": paths("models/foreign"),
        }.items()
    )
    assert "elsewhere/late" in cli("forget", "--session", "s99", "--store", lab.store.path).out
    assert lab.forget(session="new")["files"] == paths("sheet.csv")


def test_forget_deletes_the_cached_vectors(lab, tmp_path):
    words = [word for row in labelled_prompts(120) for word in row["text"].split()]
    lab.import_("rows.jsonl")
    lab.train(encoder=str(write_encoder(tmp_path / "encoder", words)))
    assert [mode(file) for file in tmp_path.glob("cache/*/*")] == [0o600]
    lab.forget(session="s1")
    assert not list(tmp_path.glob("cache/*/*"))


def test_forget_names_a_model_that_was_promoted_anywhere(lab, tmp_path):
    lab.import_("rows.jsonl")
    lab.train("models/new", encoder=None)
    lab.promote("models/new", "gateway/domain")
    named = lab.forget(session="s1")["models"]
    assert named == [str(tmp_path / "gateway/domain"), str(tmp_path / "models/new")]
