"""`status` and the first notebook name a next step that runs as typed, and `init` leaves one set."""

import re
import shlex
import shutil

import pytest

from routelab import Workbench
from routelab.core import times
from routelab.core.locations import shipped
from routelab.core.starter import notebooks_by_name
from routelab.lab.reports.notebooks import find_notebook
from tests.classifiers.fakes import WORDS, labelled_prompts
from tests.reports.test_run_all import RELEASED
from tests.routing import ladder
from tests.support import cli, write_config, write_rows
from tests.tuning import served

CONFIG = {
    "providers": ladder.PROVIDERS,
    "classifiers": [ladder.words(name="words", **WORDS)],
    "routers": [ladder.simple("a")],
    "storage": {"capture_content": True},
}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def add(project, rows, *options):
    assert cli("import", write_rows(project / "rows.jsonl", rows), *options).code == 0


def follow(stage, *options):
    """Check the stage, and run the command that `status` gives. Returns its words."""
    status = cli("status", "--json", *options).json
    assert status["stage"] == stage
    assert f"`{status['next_command']}`" in status["conclusion"]
    words = shlex.split(status["next_command"])[1:]
    needs_encoder = words[0] in ("discover", "recommend", "train")
    if words[0] not in ("demo", "serve", "nightly"):
        ran = cli(*words, *["--encoder", "none"] * needs_encoder)
        assert ran.code == (2 if stage == "broken_config" else 0), ran.err
    return words


@pytest.mark.slow
def test_each_step_from_an_empty_folder_to_the_nightly_job_runs_as_typed(project, monkeypatch):
    rows = [row | {"id": f"r{number}"} for number, row in enumerate(labelled_prompts(160))]
    assert follow("no_traffic") == ["demo"]
    cli("init")
    add(project, [{"id": row["id"], "text": row["text"]} for row in rows])
    assert follow("prompts_only") == ["discover"]
    write_config(project, "classifiers: [")
    follow("broken_config")
    write_config(project, CONFIG)
    assert follow("no_verdicts")[0] == "run"
    assert follow("no_labels") == ["label", "--export", "queue.xlsx", "--size", "100"]
    assert cli("status", "--json").json["next_command"] == "routelab label --import queue.xlsx"
    add(project, rows[:40])
    assert follow("few_labels") == ["label", "--export", "queue-2.xlsx", "--size", "60"]
    add(project, rows[:-1])
    add(project, [rows[-1] | {"label": label, "labeller": label} for label in list(WORDS)[:2]])
    assert "--ties" in follow("ties")
    assert cli("label", "--set", rows[-1]["id"], rows[-1]["label"]).code == 0
    assert follow("ready")[0] == "recommend"
    (project / "router.yaml").rename("router.before-2026-09-17.yaml")
    assert follow("no_config") == ["compare"]
    write_config(project, CONFIG)
    assert follow("tuned") == ["serve", "--config", "router.yaml"]
    monkeypatch.setattr(served, "START", times.now() / 1e6 - 60)
    with Workbench() as lab:
        served.serve(lab.store, CONFIG, [({"messages": [{"role": "user", "content": "hi"}]}, {})])
    assert follow("serving") == ["nightly"]


def test_the_command_names_the_store_and_the_axis_and_runs_in_python_too(project):
    rows = [
        {"text": f"text {number}", "axis": axis, "classifier": "a", "verdict": "x"}
        for number in range(5)
        for axis in ("size", "tone")
    ]
    add(project, rows, "--store", "my store.db")
    assert follow("no_labels", "--store", "my store.db")[-4:] == [
        "--axis",
        "size",
        "--store",
        "my store.db",
    ]
    (project / "queue.xlsx").unlink()
    with Workbench("my store.db") as lab:
        assert lab.overview().next_command == "lab.label(100, axis='size')"
    assert cli("status", "--store", "mistyped.db").code == 2


def test_a_notebook_says_why_it_goes_without_the_config(project, capsys):
    add(project, [{"text": "hello", "classifier": "words", "verdict": "chat"}])
    with Workbench() as lab:
        assert lab.config_if_any() is None
        cli("init")
        assert lab.config_if_any() is None
        write_config(project, CONFIG)
        assert lab.config_if_any().name == "router.yaml"
    missing, unrelated = capsys.readouterr().out.splitlines()
    assert "has no router.yaml" in missing and "No classifier of router.yaml" in unrelated


@pytest.mark.slow
def test_replaying_the_sample_with_its_own_config_changes_nothing():
    with Workbench.sample() as lab:
        replayed = lab.replay(lab.config_path(), until="2026-09-06").to_dict()
    assert replayed["flipped"] == 0
    for key in ("classifier_calls_per_1000", "cost_usd_per_1000"):
        assert replayed["after"][key] == pytest.approx(replayed["before"][key], rel=0.01)


def test_init_leaves_one_set_of_notebooks_and_loses_no_edit(project):
    folder = shutil.copytree(RELEASED, project / "notebooks")
    edited = (folder / "06-train.ipynb").read_text().replace("models/candidate", "models/mine")
    (folder / "06-train.ipynb").write_text(edited)
    assert "09-train.ipynb" in cli("init").out
    names = sorted(path.name for path in shipped("notebooks").glob("*.ipynb"))
    assert sorted(path.name for path in folder.iterdir()) == names
    assert find_notebook("train", project).read_text() == edited
    assert find_notebook("browse", project) == folder / "01-start.ipynb"
    assert cli("init", "--json").json["written"] == []


def test_init_leaves_a_notebook_where_a_job_file_names_its_path(project):
    folder = shutil.copytree(RELEASED, project / "notebooks")
    write_config(project, {"notebooks": ["notebooks/06-train.ipynb"]}, "nightly.yaml")
    cli("init")
    assert notebooks_by_name(folder)["train"] == [folder / "06-train.ipynb"]


def test_the_first_notebook_links_to_all_the_others_in_order():
    first, *others = sorted(shipped("notebooks").glob("*.ipynb"))
    assert re.findall(r"\]\((.+?\.ipynb)\)", first.read_text()) == [path.name for path in others]
