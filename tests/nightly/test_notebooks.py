"""The job with real kernels."""

import json
import subprocess
import sys

import pytest

from tests.nightly.simulated import day
from tests.reports.notebooks import files_in, write_notebook
from tests.support import write_config, write_rows

KEY = "sk-0123456789abcdefghij"


@pytest.fixture
def good(lab, nightly, tmp_path):
    """The files of a report for night 0."""
    rows = [
        {"text": f"CANARY {at}", "timestamp": f"{day(0)}T11:00:00Z", "label": "code"}
        | {"classifier": name, "verdict": name, "rationale": "CANARY"}
        for at in range(5)
        for name in ("code", "chat")
    ]
    lab.import_(write_rows(tmp_path / "rows.jsonl", rows))
    assert nightly(0)["status"] == "fine"
    return files_in(tmp_path / f"reports/{day(0)}")


@pytest.mark.slow
def test_a_users_notebook_gets_the_night_and_shows_no_prompt_or_key(
    good, nightly, tmp_path, monkeypatch
):
    monkeypatch.setenv("SOME_API_KEY", KEY)
    write_notebook(
        tmp_path / "mine {1}.ipynb",
        "import os, routelab\nlab = routelab.Workbench(store)",
        "print(day, since, top + 1, os.path.exists('nightly.yaml'), os.environ['SOME_API_KEY'])",
        "print(lab.verdicts().to_csv(), lab.labels().to_csv(), lab.compare().disagreements.to_csv())",
        "print('the', 'end'); raise SystemExit",
        parameters="store = 'elsewhere.db'\nday = since = top = None",
    )
    said = nightly(0, timezone="Europe/Berlin", notebooks=[{"mine {1}.ipynb": {"top": 6}}])
    assert said["status"] == "fine", said["conclusion"]
    page = (tmp_path / f"reports/{day(0)}/report.html").read_text()
    assert f"{day(0)} {day(-1)}T23:00:00+00:00 7 True ***" in page
    assert "the end" in page
    written = str(files_in(tmp_path / "reports"))
    assert "CANARY" not in written
    assert KEY not in written


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "said"),
    [
        (
            "import time; time.sleep(600)",
            "code cell 2 of mine.ipynb ran past its limit of 5 seconds",
        ),
        (
            "import os; os.system('cat rows.jsonl'); os._exit(1)",
            "the kernel died in code cell 2 of mine.ipynb",
        ),
        (
            "class DataError(Exception): ...\nraise DataError(open('rows.jsonl').read())",
            "code cell 2 of mine.ipynb raised DataError on line 2. The traceback",
        ),
    ],
    ids=["timeout", "death", "error"],
)
def test_a_broken_notebook_leaves_the_last_report(good, nightly, tmp_path, code, said):
    write_notebook(tmp_path / "mine.ipynb", code)
    ended = nightly(0, notebooks=["mine.ipynb"], cell_timeout=5 if "sleep" in code else 600)
    assert (ended["exit_code"], said in ended["conclusion"]) == (2, True), ended["conclusion"]
    assert files_in(tmp_path / f"reports/{day(0)}") == good
    assert said in (tmp_path / "reports/index.html").read_text()
    assert "CANARY" not in str([ended, files_in(tmp_path / "reports")])
    assert not list((tmp_path / "reports").glob(".night-*"))


@pytest.mark.slow
def test_a_full_disk_leaves_the_last_report(good, tmp_path):
    pytest.importorskip("resource")
    write_notebook(tmp_path / "mine.ipynb", "print('x' * 2_000_000)")
    job = write_config(tmp_path, {"store": "store.db", "notebooks": ["mine.ipynb"]}, "job.yaml")
    limited = (
        "import resource, routelab.cli; resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6));"
        "routelab.cli.main()"
    )
    command = [sys.executable, "-c", limited, "nightly", job, "--date", str(day(0)), "--json"]
    ran = subprocess.run(command, capture_output=True, text=True, check=False)
    assert ran.returncode == 2, ran.stderr
    assert "could not be run and saved: File too large" in json.loads(ran.stdout)["conclusion"]
    assert files_in(tmp_path / f"reports/{day(0)}") == good
