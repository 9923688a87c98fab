"""A user's own notebooks: which file runs, how often, and what is left of one that fails."""

import json
import re
import shlex
import shutil
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError

from routelab.core.errors import DataError, ReportError
from routelab.core.locations import shipped
from routelab.lab.nightly.job import load_job
from routelab.lab.reports.extension import safe_message
from routelab.lab.reports.notebooks import find_notebook
from tests.reports.notebooks import files_in, write_notebook
from tests.support import cli, write_config, write_rows

RELEASED = Path(__file__).with_name("released")
NIGHT = "2026-03-02"


@pytest.fixture
def job(lab, tmp_path):
    rows = [{"text": "CANARY", "label": "code", "timestamp": f"{NIGHT}T12:00:00Z"}]
    lab.import_(write_rows(tmp_path / "rows.jsonl", rows))

    def run(notebooks, **keys):
        keys |= {"store": "store.db", "notebooks": notebooks}
        path = write_config(tmp_path, keys, "job.yaml")
        return json.loads(cli("nightly", path, "--date", NIGHT, "--json").out)

    return run


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("import seaborne.plots", "No module named 'seaborne'"),
        ("from json import lods", "a name could not be imported from 'json'"),
        ("print(lenght)", "name 'lenght' is not defined"),
        ("prompt.lenght", "'str' object has no attribute 'lenght'"),
        ("{}['text']", "'text'"),
        ("open('absent.csv')", "No such file or directory: 'absent.csv'"),
        ("print(", "'(' was never closed"),
        ("raise DataError('Give an axis.')", "Give an axis."),
        ("open(prompt)", "No such file or directory"),
        ("{}[prompt]", None),
        ("int(prompt)", None),
        ("getattr(1, prompt)", None),
        ("eval(prompt)", None),
        ("eval(prompt + ' ‘')", None),
    ],
)
def test_an_error_is_described_as_far_as_no_prompt_leaks(code, said):
    with pytest.raises(Exception) as raised:
        exec(code, {"prompt": "CANARY", "DataError": DataError})
    assert safe_message(raised.value, code) == said


@pytest.mark.slow
def test_a_notebook_that_fails_only_in_the_job_can_be_debugged(job, lab, tmp_path):
    write_notebook(
        tmp_path / "mine.ipynb",
        "import routelab\nlab = routelab.Workbench(store)\nprint(open('rows.jsonl').read())",
        "",
        "labels = lab.labels()\nlabels['text']",
    )
    said = job(["mine.ipynb"])["conclusion"]
    assert "code cell 3 of mine.ipynb raised KeyError on line 2: 'text'." in said
    assert "no `text` column" in said
    assert "CANARY" not in str([said, files_in(tmp_path / "reports")])

    traceback, kept = map(Path, re.findall(r"\S+/failed-notebooks/\S+\.(?:txt|ipynb)", said))
    assert "----> 2 labels['text']" in traceback.read_text()
    assert [path.stat().st_mode & 0o077 for path in (traceback, kept, kept.parent)] == [0, 0, 0]
    notebook = nbformat.read(kept, 4)
    nbformat.validate(notebook)
    with pytest.raises(CellExecutionError, match=r"KeyError.*'text'"):
        resources = {"metadata": {"path": str(kept.parent)}}
        NotebookClient(notebook, kernel_name="python3", timeout=300, resources=resources).execute()
    assert str(kept) in lab.forget(until="2027-01-01").to_dict()["files"]

    write_notebook(tmp_path / "mine.ipynb", "print('mended')")
    [again] = re.findall("`routelab (nightly .+?)`", said)
    assert cli(*shlex.split(again)).code == 0
    assert not kept.exists()
    assert not traceback.exists()


@pytest.mark.slow
def test_with_text_the_whole_error_is_printed_but_not_published(job, tmp_path):
    write_notebook(tmp_path / "mine.ipynb", "int(open('rows.jsonl').read())")
    said = job(["mine.ipynb"], include_text=True)
    assert "CANARY" in str(said["notes"])
    assert "CANARY" not in str([said["conclusion"], files_in(tmp_path / "reports")])


@pytest.mark.slow
def test_an_edited_copy_that_is_listed_twice_runs_twice_in_fresh_kernels(job, tmp_path):
    (tmp_path / "notebooks").mkdir()
    write_notebook(
        tmp_path / "notebooks/04-compare.ipynb",
        "import sys, numpy\nprint('edited', top, hasattr(sys, 'seen'), numpy.random.rand())",
        "sys.seen = True",
        parameters="top = 0",
    )
    job([{"compare": {"top": top}} for top in (1, 2, 3)])
    page = (tmp_path / f"reports/{NIGHT}/report.html").read_text()
    tops, draws = zip(*re.findall(r"edited (\d) False (\S+)", page), strict=True)
    assert (tops, len(set(draws))) == (("1", "2", "3"), 3)
    assert "<small>top = 2</small>" in page
    assert len(list((tmp_path / f"reports/{NIGHT}").glob("*.ipynb"))) == 3


def test_notebooks_may_also_be_a_map(tmp_path):
    written = write_config(tmp_path, "notebooks: {compare: , calibration: {bins: 5}}")
    assert load_job(written).notebooks == [{"compare": None, "calibration": {"bins": 5}}]


def test_a_copy_is_found_under_any_number_and_init_adds_no_second(tmp_path):
    (folder := tmp_path / "notebooks").mkdir()
    copy = Path(shutil.copy(RELEASED / "06-train.ipynb", folder / "77-train.ipynb"))
    write_notebook(folder / "compare.ipynb")
    assert find_notebook("compare", tmp_path).parent == shipped("notebooks")
    cli("init", tmp_path)
    assert find_notebook("train", tmp_path) == copy
    assert find_notebook("compare", tmp_path).parent == folder
    shutil.copy(copy, folder / "78-train.ipynb")
    with pytest.raises(ReportError, match=r"77-train\.ipynb and .*78-train\.ipynb"):
        find_notebook("train", tmp_path)
