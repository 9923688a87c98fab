"""Notebooks in a project. `released/` holds some as `routelab init` of release 0.1.0 copied them."""

import shutil
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_notebook

from routelab import Workbench
from routelab.core.errors import DataError
from routelab.core.locations import shipped
from routelab.learn.model import LocalModel
from tests.classifiers.fakes import labelled_prompts
from tests.support import write_config, write_rows

RELEASED = Path(__file__).with_name("released")


@pytest.fixture
def project(tmp_path):
    """A new project, which itself lies below a folder named `notebooks`."""
    folder = tmp_path / "notebooks" / "router"
    (folder / "notebooks").mkdir(parents=True)
    write_rows(folder / "mine.jsonl", labelled_prompts(60))
    write_rows(folder / "more.jsonl", labelled_prompts(120, seed=1))
    return folder


def cells_of(path, overrides=""):
    """A notebook's parameters, changed by `overrides`, and the cell that does its work."""
    cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    return [cells[0].source, overrides, cells[1].source]


def run_in_one_kernel(project, *cells):
    """Returns all that the cells printed."""
    notebook = new_notebook(cells=[new_code_cell(cell) for cell in cells])
    resources = {"metadata": {"path": str(project / "notebooks")}}
    NotebookClient(notebook, kernel_name="python3", timeout=300, resources=resources).execute()
    return "".join(output.get("text", "") for cell in notebook.cells for output in cell.outputs)


def count_labels(store):
    with Workbench(store) as lab:
        return len(lab.labels())


@pytest.mark.slow
def test_the_released_notebooks_lose_nothing_on_a_second_run_all(project):
    shutil.copy(shipped("data/examples/ladder.yaml"), project / "ladder.yaml")
    browse = cells_of(RELEASED / "01-browse.ipynb")
    train = cells_of(RELEASED / "06-train.ipynb", "encoder = None")
    route = cells_of(RELEASED / "07-route.ipynb", "config = 'ladder.yaml'")
    printed = run_in_one_kernel(
        project,
        "import os; started = os.getcwd()",
        *browse,
        "print('sample:', len(lab.labels()))",
        "lab.import_('mine.jsonl'); assert len(lab.labels()) == 60",
        *browse,
        "assert len(lab.labels()) == 60",
        *train,
        "assert 'model_path: models/candidate' in trained.snippet",
        "print('first:', trained.model.version); lab.import_('more.jsonl')",
        *train,
        "print('second:', trained.model.version, trained.path)",
        *train,
        *cells_of(shipped("notebooks") / "13-route.ipynb", "config = 'ladder.yaml'"),
        "assert os.getcwd() == started",
        *route,
        *route,
        *browse,
        "assert lab.store.name == 'data/routelab.db'",
    )
    said = dict(line.split(": ", 1) for line in printed.splitlines() if ": " in line)
    version, beside = said["second"].split()

    assert count_labels(project / "data/demo.db") == int(said["sample"])
    assert LocalModel.load(project / "models/candidate").version == said["first"] != version
    assert LocalModel.load(project / beside).version == version
    assert len(list((project / "models").iterdir())) == 2
    assert not list((project / "notebooks").iterdir())


@pytest.mark.slow
def test_a_failed_import_leaves_the_sample_on_show_and_the_next_leaves_it(project, monkeypatch):
    monkeypatch.chdir(project / "notebooks")
    with Workbench.in_notebook() as lab:
        in_sample = len(lab.labels())
        with pytest.raises(DataError):
            lab.import_("missing.jsonl")
        assert len(lab.labels()) == in_sample
        lab.import_("mine.jsonl")
    assert count_labels(project / "data/demo.db") == in_sample
    assert count_labels(project / "data/routelab.db") == 60


@pytest.fixture
def opened(project, monkeypatch):
    with Workbench(project / "data/routelab.db", progress=False) as lab:
        lab.import_(project / "mine.jsonl")
    monkeypatch.chdir(project / "notebooks")
    with Workbench.in_notebook() as lab:
        yield lab


def test_opening_twice_finds_the_same_store_and_stays_in_the_folder(project, opened):
    with Workbench.in_notebook() as again:
        assert again.store.path == opened.store.path == project / "data/routelab.db"
    assert Path.cwd() == project / "notebooks"


def test_a_notebook_replaces_a_model_only_when_told_to(project, opened):
    served = opened.train("models/domain", encoder=None).model.version
    opened.import_("more.jsonl")
    trained = opened.train("models/domain", encoder=None)
    assert LocalModel.load(project / "models/domain").version == served
    assert f"lab.promote({trained.path!r}, 'models/domain')" in trained.notes[0]

    opened.train("models/domain", encoder=None, replace=True)
    assert LocalModel.load(project / "models/domain").version == trained.model.version
    assert LocalModel.load(project / f"models/domain-{served}").version == served


def test_paths_start_from_the_project_at_every_depth(project, opened):
    opened.train("models/domain", encoder=None)
    opened.import_("more.jsonl")
    options = {"model_path": "models/domain", "threshold": 0}
    local = {"name": "local", "type": "local", "config": options}
    (project / "configs").mkdir()
    write_config(project / "configs", {"classifiers": [local]})
    assert opened.run("configs/router.yaml").items > 60
    change = opened.tune_threshold("local", 0.3, config="configs/router.yaml").to_dict()["change"]
    assert "--- configs/router.yaml" in change

    (project / "jobs").mkdir()
    write_rows(project / "jobs/log.jsonl", [{"text": "from the log", "label": "code"}])
    write_config(project / "jobs", {"imports": ["*.jsonl"], "notebooks": []}, "nightly.yaml")
    opened.nightly("jobs/nightly.yaml")
    assert "from the log" in opened.labels()["text"].tolist()
    assert (project / "jobs/reports/last-run.json").is_file()
    assert not list((project / "notebooks").iterdir())
