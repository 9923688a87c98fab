"""The index keeps every night, and its banner tells how things stand now."""

import json
import shutil

import pytest
from bs4 import BeautifulSoup

from tests.nightly.simulated import World, day
from tests.support import cli, write_config

BREAKS_EARLY = {"imports": ["absent.csv"]}
BREAKS_LATE = {"retrain": {"model": "absent"}}


@pytest.fixture(autouse=True)
def traffic(lab, tmp_path, monkeypatch):
    """Quiet nights, but for an outage on night 2."""
    monkeypatch.setattr("routelab.lab.nightly.night_page._figure", lambda result: "")
    World(nights=4, requests=60, labels=20, change={"failures": 1}, changed=range(2, 3)).into(
        lab, tmp_path
    )


@pytest.fixture
def read(tmp_path):
    return lambda name="index.html": BeautifulSoup(
        (tmp_path / "reports" / name).read_text(), "html.parser"
    )


@pytest.fixture
def banner(read, tmp_path):
    def heading():
        shown = read().select_one(".state h2").get_text()
        saved = json.loads((tmp_path / "reports/last-run.json").read_text())
        assert shown.endswith(f"{saved['status'].capitalize()} {saved['night']}")
        return shown

    return heading


def test_a_broken_night_stays_with_its_alarms_and_has_a_page(nightly, read, banner):
    alarms = nightly(2, **BREAKS_LATE)["alarms"]
    nightly(3)
    assert banner() == f"✓ Fine {day(3)}"
    row = read().find(id=f"night-{day(2)}")
    assert "✕ job broken" in row.get_text()
    assert "no model folder" in row.get_text()
    messages = [alarm["message"].replace("`", "") for alarm in alarms]
    assert [entry.get_text() for entry in row.select("li")] == messages != []
    state = read(row.a["href"]).select_one(".state").get_text()
    assert "no model folder" in state
    assert messages[0] in state


def test_a_rerun_that_breaks_early_keeps_the_alarms_of_the_run_before(nightly, read, banner):
    alarms = nightly(2)["alarms"]
    nightly(2, **BREAKS_EARLY)
    assert banner() == f"✕ Job broken {day(2)}"
    assert len(read().find(id=f"night-{day(2)}").select("li")) == len(alarms) > 0


def test_a_rebuild_clears_the_banner(nightly, banner):
    nightly(1, **BREAKS_EARLY)
    assert banner() == f"✕ Job broken {day(1)}"
    nightly(1, "--rebuild", **BREAKS_EARLY)
    assert banner() == f"✓ Fine {day(1)}"


def test_neither_an_older_night_nor_a_mistyped_year_changes_the_banner(nightly, banner):
    nightly(2)
    nightly(1)
    assert "has not begun" in str(nightly(100_000)["notes"])
    assert banner() == f"! Quality dropped {day(2)}"


@pytest.mark.parametrize(
    ("typo", "said"),
    [("timezon: UTC", "timezon is not a known key"), ("axes: [a", "not valid YAML")],
)
def test_a_typo_in_the_job_file_shows_until_it_is_mended(nightly, tmp_path, hook, typo, said):
    index = tmp_path / "site/index.html"
    nightly(1, out="site")
    written = f"out: site\n{typo}\nwebhook:\n  url: {hook.url}\n"
    assert (
        cli("nightly", write_config(tmp_path, written, "nightly.yaml"), "--date", day(0)).code == 2
    )
    state = BeautifulSoup(index.read_text(), "html.parser").select_one(".state").get_text()
    assert "Job broken" in state
    assert said in state
    assert said in hook.heard[0]["text"]
    nightly(0, out="site")
    assert "Job broken" not in index.read_text()


def test_a_secret_in_a_bad_job_file_stays_out_of_the_index(nightly, tmp_path):
    nightly(1)
    job = write_config(tmp_path, "timezone: postgresql://me:DBSECRET@db/x", "nightly.yaml")
    assert cli("nightly", job).code == 2
    written = [path.read_text() for path in (tmp_path / "reports").glob("*.*")]
    assert "not a zone" in str(written)
    assert "DBSECRET" not in str(written)


def test_each_page_links_to_the_index_and_to_neighbours_made_later(nightly, read, tmp_path):
    def links(number):
        return [link["href"] for link in read(f"{day(number)}/report.html").select(".nights a")]

    pages = [f"../{day(number)}/report.html" for number in range(4)]
    nightly(0, include_text=True)
    nightly(3)
    nightly(1)
    assert links(0) == ["../index.html", pages[1]]
    assert links(1) == [pages[0], "../index.html", pages[3]]
    assert (tmp_path / f"reports/{day(0)}/report.html").stat().st_mode & 0o077 == 0
    shutil.rmtree(tmp_path / f"reports/{day(1)}")
    nightly(3, "--rebuild")
    assert links(3) == [pages[0], "../index.html"]
    assert read().find(id=f"night-{day(1)}").a is None


def test_without_its_history_the_index_is_made_from_the_reports(nightly, read, tmp_path):
    nightly(2)
    (tmp_path / "reports/.nights.json").write_text("{")
    broken = {"night": str(day(3)), "status": "job broken", "conclusion": "The disk was full."}
    (tmp_path / "reports/last-run.json").write_text(json.dumps(broken))
    nightly(0)
    statuses = [status.get_text() for status in read().select(".night > b")]
    assert statuses == ["✕ job broken", "! quality dropped", "✓ fine"]


def test_a_night_that_did_not_run_is_a_gap_in_the_trends_and_not_a_zero(nightly, read):
    for number in (0, 1, 3):
        nightly(number)
    assert read().select_one(".large .line")["d"].count("M") == 2
    assert "no run" in read().select_one(".calendar").get_text()
