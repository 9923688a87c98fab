import json
import re
from pathlib import Path

import pytest

from routelab import Workbench
from routelab.core.errors import ReportError
from routelab.core.locations import shipped
from routelab.lab.reports import page, report
from routelab.lab.reports.notebooks import Section
from routelab.lab.reports.opening import report_opening
from routelab.lab.reports.report import redactor
from routelab.store.database import Store
from routelab.store.queries import Window
from tests.reports.notebooks import files_in, write_notebook
from tests.support import cli, write_rows

HOSTILE = "<script>alert(1)</script> $\\frac$"


@pytest.mark.slow
def test_the_default_report_on_verdicts_alone_holds_no_prompt(lab, tmp_path):
    rows = [
        {"text": f"CANARY question {at}", "classifier": name, "rationale": "CANARY"}
        | {"verdict": HOSTILE if at % step else "code", "confidence": 0.5 + at / 100}
        for at in range(30)
        for name, step in (("a", 2), ("b", 3))
    ]
    lab.import_(write_rows(tmp_path / "rows.jsonl", rows))
    out = tmp_path / "out"
    said = cli("report", "--store", lab.store.path, "--out", out, "--json").json
    assert len(said["sections"]) == len(list(out.glob("*.ipynb"))) == len(report.DEFAULT_NOTEBOOKS)
    assert json.loads((out / "summary.json").read_text())["sections"] == said["sections"]
    assert "has no router.yaml" in said["sections"][0]["conclusion"]
    assert "agree" in said["sections"][1]["conclusion"]
    assert "No request with a whole text has a label" in said["sections"][3]["conclusion"]
    assert "canary" not in str(files_in(out)).lower()
    shown = (out / "report.html").read_text()
    assert shown.count('<li><a href="#s') == len(said["sections"])
    assert shown.index('class="tiles"') < shown.index('id="contents"') < shown.index("<section>")
    assert "Nothing to show for" in shown
    assert "Is the gap real?</h3>" not in shown
    assert "&lt;script&gt;" in shown
    assert not re.search(r'<script|<link|(src|href)="(?!data:|#)', shown)


def test_each_axis_gets_a_run_of_the_notebooks_that_take_one(tmp_path):
    plan = report.ReportPlan(
        ["a/b", "a b"], Window(0), [("browse", {}), ("train", {})], {"max_rows": 9}
    )
    jobs = report.plan_jobs(plan, tmp_path)
    assert [job.axis for job in jobs] == ["a/b", "a b", None]
    assert len({job.run.output for job in jobs}) == 3
    since = {"since": "1970-01-01T00:00:00+00:00", "until": None}
    assert jobs[0].run.parameters == since | {
        "store": None,
        "out": None,
        "max_rows": 9,
        "axis": "a/b",
    }


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["-p", "bin=5"], 'Did you mean "bins"?'),
        (["-p", "bins"], "NAME=VALUE"),
        (["-p", "store=other.db"], "--store"),
        (["-p", "axis=[1]"], "Give one name"),
        (["--notebook", "compar"], 'Did you mean "compare"?'),
        (["--notebook", "absent.ipynb"], "Cannot read absent.ipynb"),
        (["--notebook", "bad.ipynb"], "not a Jupyter notebook"),
        (["--axis", "domian"], 'Did you mean "domain"?'),
        (["--store", "absent.db"], "There is no store"),
        (["--out", "bad.ipynb"], "Cannot write to bad.ipynb"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(lab, tmp_path, monkeypatch, options, said):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bad.ipynb").write_text('{"cells": [1]}')
    lab.import_(write_rows(tmp_path / "rows.jsonl", [{"text": "x", "label": "code"}]))
    ran = cli("report", "--store", lab.store.path, *options)
    assert (ran.code, said in ran.err) == (2, True), ran.err
    assert not files_in(tmp_path / "reports")


def test_a_report_opens_with_the_recommendation_and_never_applies_it(tmp_path):
    plan = report.ReportPlan(["domain"], Window(), [("compare", {}), ("recommend", {})])
    first, _ = report.plan_jobs(plan, tmp_path)
    assert (first.name, first.run.parameters["apply"]) == ("recommend", False)
    finding = {"conclusion": "Ship `local`.", "change": "a diff"}
    finding |= {"before": {"accuracy": 0.8}, "after": {"accuracy": 0.9}}
    opening = report_opening([Section("f", "recommend", None, "", "T", [], finding)])
    assert re.search("Recommendation.*Ship <code>local</code>.*90.0%.*▲ from 80.0%", opening, re.S)


def draft_of(folder, *names):
    folder.mkdir()
    for name in names:
        (folder / name).write_text(json.dumps({"cells": [], "metadata": {"routelab_report": True}}))
    (folder / report.PAGE).write_text(page.document("Report", "", ""))
    sections = [{"notebook": name} for name in names]
    (folder / report.SUMMARY).write_text(json.dumps({"made_at": "", "sections": sections}))
    return folder


@pytest.fixture
def publish(lab, tmp_path):
    lab.import_(write_rows(tmp_path / "rows.jsonl", [{"text": "x", "label": "code"}]))
    plan = report.ReportPlan([], Window(), [], {}, False, 60)
    return lambda draft, out: report.publish(lab.store, plan, draft, out)


def test_publishing_drops_the_last_reports_notebooks_and_nothing_else(publish, tmp_path):
    out = draft_of(tmp_path / "out", "a.ipynb", "quotes.ipynb", "mine.ipynb")
    write_notebook(out / "mine.ipynb")
    publish(draft_of(tmp_path / "draft", "a.ipynb"), out)
    assert {file.name for file in out.iterdir()} == {
        "a.ipynb",
        "mine.ipynb",
        "report.html",
        "summary.json",
    }


@pytest.mark.parametrize("name", ["a.ipynb", "summary.json", "report.html"])
def test_a_users_file_is_not_overwritten(publish, tmp_path, name):
    (out := tmp_path / "out").mkdir()
    write_notebook(out / name)
    before = files_in(out)
    with pytest.raises(ReportError, match="left alone"):
        publish(draft_of(tmp_path / "draft", "a.ipynb"), out)
    assert files_in(out) == before


def test_the_nightly_job_leaves_a_users_index_alone(lab, tmp_path):
    lab.import_(write_rows(tmp_path / "rows.jsonl", [{"text": "x", "label": "code"}]))
    (tmp_path / "site").mkdir()
    (tmp_path / "site/index.html").write_text("mine")
    (job := tmp_path / "job.yaml").write_text("{out: site, notebooks: []}")
    notes = lab.nightly(job).notes
    assert (tmp_path / "site/index.html").read_text() == "mine"
    assert "index.html is not routelab's" in " ".join(notes)


def test_a_page_keeps_names_as_text_and_leaves_out_interactive_cells():
    def printing(text, *tags):
        outputs = [{"output_type": "stream", "text": text}]
        return {"cell_type": "code", "metadata": {"tags": tags}, "outputs": outputs}

    prose = {"cell_type": "markdown", "source": HOSTILE}
    cells = [prose, printing(HOSTILE), printing("widget", "interactive")]
    sections = [Section("f", "f", HOSTILE, HOSTILE, HOSTILE, cells, {"conclusion": HOSTILE})]
    shown = page.render("R", "", report_opening(sections), page.chapters_of(sections))
    assert shown.count("&lt;script&gt;") == 10
    assert "<script" not in shown
    assert "widget" not in shown


def test_a_databases_password_is_redacted():
    store = Store("postgresql://me:hunter2@localhost/lab")
    assert redactor(store)(f"at {store.location}") == "at postgresql://me:***@localhost/lab"


def test_init_starts_a_project_and_overwrites_nothing(tmp_path):
    (tmp_path / "router.yaml").write_text("mine")
    written = cli("init", tmp_path, "--json").json["written"]
    assert len(written) == len(list(shipped("notebooks").glob("*.ipynb"))) + 2
    assert (tmp_path / "router.yaml").read_text() == "mine"
    assert cli("init", tmp_path, "--json").json["written"] == []
    assert cli("init", tmp_path / "router.yaml").code == 2
    cli("init", tmp_path / "new")
    assert cli("check", "--config", tmp_path / "new/router.yaml").code == 0


def test_a_notebook_finds_the_projects_store_from_its_own_folder(tmp_path, monkeypatch):
    with Workbench(tmp_path / "data/routelab.db", progress=False) as lab:
        lab.import_(write_rows(tmp_path / "rows.jsonl", [{"text": "x", "label": "code"}]))
    (tmp_path / "notebooks").mkdir()
    monkeypatch.chdir(tmp_path / "notebooks")
    with Workbench.in_notebook() as found:
        assert found.labels()["text"].tolist() == ["x"]


@pytest.mark.slow
def test_the_demo_has_a_store_of_its_own_and_prints_its_conclusions(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ROUTELAB_STORE", "mine.db")
    monkeypatch.setattr(report, "DEFAULT_NOTEBOOKS", ())
    ran = cli("demo")
    assert "Did anything get worse last night?\n" in ran.out, ran.err
    for output in ran.out, (tmp_path / ran.out.split()[-1]).read_text():
        assert all(word in output for word in ("model-labelled", "recorded", "staged"))
    opening = (tmp_path / ran.out.split()[-1]).read_text().partition('id="contents"')[0]
    assert all(part in opening for part in ("Quality dropped", '<div class="trend">'))
    assert not (tmp_path / "mine.db").exists()


@pytest.mark.parametrize("row", [{"text": "mine"}, {"id": "s0001", "text": "mine"}])
def test_the_demo_refuses_a_store_with_the_users_own_requests(lab, tmp_path, row):
    lab.import_(write_rows(tmp_path / "rows.jsonl", [row | {"label": "code"}]))
    ran = cli("demo", "--store", lab.store.path, "--out", tmp_path / "out")
    assert (ran.code, "requests of your own" in ran.err) == (2, True), ran.err
    assert lab.labels()["text"].tolist() == ["mine"]
    assert lab.verdicts().empty


@pytest.mark.parametrize("start", [".", "notebooks", "notebooks/drafts"])
def test_lab_opens_the_project_from_inside_its_notebooks(tmp_path, monkeypatch, start):
    cli("init", tmp_path)
    (tmp_path / "notebooks/drafts").mkdir()
    before, started = files_in(tmp_path), []
    monkeypatch.chdir(tmp_path / start)
    monkeypatch.setattr("os.execve", lambda *call: started.append((Path.cwd(), call[2])))
    assert cli("lab", "--store", "mine.db").code == 0
    ((folder, environment),) = started
    assert (folder, files_in(tmp_path)) == (tmp_path, before)
    assert folder / environment["ROUTELAB_STORE"] == tmp_path / start / "mine.db"
