"""What an operator reads on a bad night, and the lines that they paste."""

import re
import shlex

import nbformat
import pytest

from routelab.core import times
from routelab.core.errors import TooLittleDataError
from routelab.lab.evidence.nights import Night
from routelab.lab.reports.state import headline_tiles
from tests.classifiers.fakes import config_of, llm
from tests.nightly.simulated import World, day, rows_of
from tests.support import cli, write_config

BERLIN = "Europe/Berlin"


def troubled(lab, folder, **change):
    world = World(3, 4, 2, 250, 80, zone=BERLIN, change=change, changed=range(3, 4))
    return world.into(lab, folder).watch(day(3), timezone=BERLIN)


def metrics_shown(watch):
    table = list(watch.tables().values())[-1]
    return list(zip(table["subject"], table["metric"], strict=True))


def test_the_table_marks_an_outages_effects_and_the_explorer_line_runs(lab, tmp_path):
    watch = troubled(lab, tmp_path, failures=0.3)
    assert metrics_shown(watch)[:3] == [
        ("llm on domain", "failure rate (alarm)"),
        ("llm on domain", "accuracy (effect)"),
        ("decide and llm on domain", "agreement (effect)"),
    ]
    assert {("llm on domain", "accuracy when it answered"), ("decide on domain", "accuracy")} <= {
        *metrics_shown(watch)
    }
    assert "failed calls count as wrong" in headline_tiles(watch.to_dict())
    [alarm] = watch.alarms
    scope = {}
    exec(alarm["explore"].replace("; ", "; explorer = "), scope)
    assert len(scope["explorer"].items()) == alarm["requests"]


def test_a_fall_in_accuracy_marks_the_accuracy_tile(lab, tmp_path):
    headlines = troubled(lab, tmp_path, accuracy=0.55).to_dict()["headlines"]
    [tile] = [one for one in headlines if one["name"] == "Accuracy"]
    assert (tile["subject"], tile["note"]) == ("llm on domain", None)
    assert [point["alarm"] for point in tile["series"]] == [False, False, False, True]


@pytest.mark.slow
def test_failures_are_listed_with_their_errors_in_the_zone_asked_for(lab, stock):
    failed = {"outcome": "failed", "verdict": None}
    stock(
        rows_of(0, 2, rationale=lambda at: f"{'the provider said so, ' * 6}HTTP 40{at}", **failed),
        rows_of(0, 2, classifier="other", rationale="timed out", **failed),
    )
    options = ["--classifier", "llm", "--outcome", "failed", "--store", lab.store.path]
    listed = cli("items", *options, "--timezone", BERLIN).out
    assert "HTTP 400" in listed and "HTTP 401" in listed and "timed out" not in listed
    assert "2026-03-02 13:00:00 CET" in listed
    with type(lab)(lab.store.path, include_text=False) as discreet:
        assert "rationale" not in discreet.items(classifier="llm", outcome="failed")


def test_nobody_is_asked_to_label_side_calls(lab, stock):
    stock(
        *(rows_of(night, 20, axis=axis) for night in (0, 1) for axis in ("domain", "request_kind"))
    )
    watch = lab.watch(day(1))
    assert [offer["axis"] for offer in watch.to_label] == ["domain"]
    assert "request_kind" not in watch.conclusion() + "".join(watch.notes)
    assert "llm on request_kind" in set(watch.frame["subject"])
    assert lab.watch(day(1), axis="request_kind").to_label


def test_today_is_the_day_in_the_zone(monkeypatch):
    late = times.parse_time("2026-03-02T23:30:00Z")
    monkeypatch.setattr("routelab.lab.evidence.nights.now", lambda: late)
    assert [Night.named("today", zone).day for zone in ("UTC", BERLIN)] == [day(0), day(1)]


UNFIT_CONFIGS = {
    "absent": (None, "has no router.yaml"),
    "invalid": ("classifiers: [", "does not load"),
    "another gateway's": (config_of(llm(name="stranger")), "has verdicts in the store"),
    "its model is gone": (
        config_of({"name": "llm", "type": "local", "config": {"model_path": "gone"}}),
        "gone|does not load",
    ),
    "only tags": (config_of(llm(name="llm", axis="tags")), "picks one label"),
}


@pytest.mark.parametrize("name", UNFIT_CONFIGS)
def test_an_unfit_project_config_is_a_lack_of_data(name, lab, stock, tmp_path, monkeypatch):
    config, reason = UNFIT_CONFIGS[name]
    monkeypatch.chdir(tmp_path)
    stock(rows_of(0, 5))
    if config:
        write_config(tmp_path, config)
    with pytest.raises(TooLittleDataError, match=reason):
        lab.recommend(encoder=None)


@pytest.mark.slow
def test_a_broken_night_names_its_alarm_and_its_rebuild_line_runs(
    lab, nightly, stock, tmp_path, monkeypatch
):
    stock(rows_of(0), rows_of(1, outcome="failed", verdict=None))
    write_config(tmp_path, "classifiers: [")
    mine = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell("1 / 0")])
    nbformat.write(mine, tmp_path / "mine.ipynb")
    keys = {"store": "not-this.db", "notebooks": ["mine.ipynb"]}
    said = nightly(1, "--store", lab.store.path, **keys)
    index = (tmp_path / "reports/index.html").read_text(encoding="utf-8")
    assert "What to do <small>llm is failing</small>" in index
    assert f'href="{day(1)}/report.html#alarm0"' in index

    write_config(tmp_path, keys | {"notebooks": ["recommend"]}, "nightly.yaml")
    monkeypatch.chdir(tmp_path / "reports")
    again = cli(*shlex.split(re.search(r"`routelab (nightly .*?)`", said["error"])[1]))
    assert again.code == 3, again.out
    page = (tmp_path / f"reports/{day(1)}/report.html").read_text(encoding="utf-8")
    assert "router.yaml does not load" in page and "Recommendation" not in page
