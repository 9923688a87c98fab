"""Incidents from start to end, through a real store."""

import json
import re
import shlex
from datetime import datetime

import matplotlib.pyplot as plt
import pytest
from sqlalchemy import func, select

from routelab import Workbench
from routelab.core.errors import DataError
from routelab.lab.evidence.nights import Night
from routelab.lab.nightly import sums
from routelab.lab.nightly.advice import Scope
from routelab.lab.nightly.job import Baseline
from routelab.lab.nightly.kinds import Key
from routelab.lab.nightly.timeline import Acceptance
from routelab.store import schema
from routelab.store.bookmarks import drop_nightly_sums
from routelab.store.database import Store
from tests.classifiers.fakes import config_of, llm
from tests.nightly.simulated import HISTORIES, World, day, rows_of
from tests.support import cli, write_config

BERLIN = "Europe/Berlin"


def troubled_nights(world, **options):
    return [night for night, alarms in world.alarms(**options).items() if alarms]


def failing(night, share, count=200):
    def outcome(at):
        return "failed" if at % 100 < 100 * share else "answered"

    return rows_of(
        night,
        count,
        outcome=outcome,
        verdict=lambda at: None if outcome(at) == "failed" else "code",
    )


def run_as_typed(line):
    program, *arguments = shlex.split(line)
    assert program == "routelab"
    ran = cli(*arguments, "--json")
    assert ran.code == 0, (line, ran.err)
    return ran.json


@pytest.mark.slow
@pytest.mark.parametrize("name", HISTORIES)
def test_a_history_alarms_while_it_lasts_and_its_advice_runs(name, lab, tmp_path, monkeypatch):
    settings, cause = HISTORIES[name]
    world = World(3, 6, 2, 250, 80, zone=BERLIN, **{"changed": range(2, 4)} | settings)
    world.into(lab, tmp_path)
    for night in range(6):
        alarms = lab.watch(day(night), timezone=BERLIN).alarms
        found = [(alarm["kind"], alarm["classifier"] or "", alarm["age"]) for alarm in alarms]
        age = night - world.changed.start + 1
        assert found == ([(*cause, age)] if night in world.changed else [])

    watch = lab.watch(day(3), timezone=BERLIN)
    for result in (watch, *watch.incidents):
        assert result.plot().has_data()
        assert not re.search(r"\bnan\b|NaN|UTC|<td>–</td>|<tbody>\s*</tbody>", result._repr_html_())
    plt.close("all")

    monkeypatch.chdir(tmp_path.parent)
    arguments = "--date", day(3), "--timezone", BERLIN, "--store", lab.store.path, "--json"
    (alarm,) = cli("watch", *arguments).json["alarms"]
    monkeypatch.chdir(tmp_path)
    listed, *_ = [run_as_typed(command["line"]) for command in alarm["commands"]]
    assert set(alarm["ids"]) <= {item["id"] for item in listed["items"]}
    for command in watch.alarms[0]["commands"]:
        eval(command["line"], {"lab": lab})
    exec(alarm["explore"].replace(".explore(", ".items("), {})


@pytest.fixture(scope="module")
def outage(tmp_path_factory):
    """Three quiet nights in Berlin, then one on which `llm` is down from 9 to 15."""
    folder = tmp_path_factory.mktemp("outage")
    settings = {"change": {"failures": 1}, "changed": range(3, 4), "hours": range(9, 15)}
    with Workbench(folder / "store.db", progress=False) as lab:
        yield World(0, 4, 2, 300, zone=BERLIN, **settings).into(lab, folder)


def test_an_outage_leads_with_its_cause_and_its_hours(outage):
    watch = outage.watch(day(3), timezone=BERLIN)
    (alarm,) = watch.alarms
    assert watch.conclusion().startswith(f"`llm` is failing, on {day(3)} from 0")
    assert "When it answered, it was" in alarm["message"]
    assert "rubric" not in str(watch)
    assert [effect["kind"] for effect in alarm["effects"]] == ["accuracy"]
    start, end = (datetime.fromisoformat(alarm[name]) for name in ("from", "to"))
    assert start.utcoffset().seconds == 3600
    assert [one.hour + one.minute / 60 for one in (start, end)] == pytest.approx([9, 15], abs=0.4)
    failed = outage.items(classifier="llm", outcome="failed", night=day(3), timezone=BERLIN)
    assert (alarm["requests"], alarm["ids"]) == (len(failed), failed["id"].head(10).tolist())


def test_the_figures_and_the_matrix_are_those_of_compare(outage):
    watch = outage.watch(day(3), timezone=BERLIN)
    compared = outage.compare(since=f"{day(3)}T00:00+01:00", until=f"{day(4)}T00:00+01:00")
    readings = watch.frame.drop_duplicates(["kind", "subject"]).set_index(["kind", "subject"])
    for row in compared.to_dict()["classifiers"]:
        own = readings.xs(f"{row['classifier']} on domain", level="subject")
        for kind in ("accuracy", "accuracy when answered", "failures"):
            name = "failure_rate" if kind == "failures" else kind.replace(" ", "_")
            for end in ("", "_low", "_high"):
                assert own.loc[kind, f"value{end}"] == pytest.approx(row[f"{name}{end}"])
        assert own.loc["cost", "value"] * 1000 == pytest.approx(row["cost_usd_per_1000"])
    agreement = readings.loc["agreement", "value"].item()
    assert agreement == pytest.approx(compared.pairs["agreement"].item())
    assert watch.incidents[0].confusion.to_dict() == compared.confusion("llm").to_dict()
    before = outage.compare("llm", until=f"{day(3)}T00:00+01:00").frame["accuracy"].item()
    assert readings.loc[("accuracy", "llm on domain"), "baseline"] == pytest.approx(before)


@pytest.mark.slow
def test_the_jobs_advice_runs_from_any_folder_and_the_webhook_names_the_report(
    lab, stock, nightly, hook, tmp_path, monkeypatch
):
    stock(rows_of(0), failing(1, 0.5), failing(2, 0.5))
    write_config(tmp_path, config_of(llm("llm"), prices=(1, 1)))
    keys = {"timezone": BERLIN, "run": {"config": "router.yaml", "max_calls": 0}}
    said = nightly(1, webhook={"url": hook.url}, **keys)
    assert hook.heard[0]["report"] == said["report"]
    assert hook.heard[0]["text"].endswith(f"The report is at {said['report']}")
    (elsewhere := tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(elsewhere)
    lines = [command["line"] for command in said["alarms"][0]["commands"]]
    assert [line.split()[1] for line in lines] == ["items", "run", "accept"]
    for line in (*lines, said["to_label"][0]["command"]):
        run_as_typed(line)
    assert (nightly(1, **keys)["exit_code"], nightly(2, **keys)["exit_code"]) == (3, 0)


def test_an_outage_does_not_excuse_the_failures_after_it(lab, stock):
    stock(*(failing(night, share) for night, share in enumerate([0, 0, 1, 0, 0.13, 0])))
    (alarm,) = lab.watch(day(4)).alarms
    assert (alarm["before"], alarm["now"], alarm["age"]) == (0, pytest.approx(0.13), 1)
    ended = {"id": "failures-llm", "since": str(day(4)), "age": 1, "state": "ended"}
    assert lab.watch(day(5))["incidents"] == [ended | {"cause": "llm is failing"}]


def test_an_incident_outlasts_the_baseline_and_a_night_with_no_traffic(lab, stock):
    stock(*(failing(night, 0.3 * (night > 0), 100) for night in (0, 1, 2, 3, 60)))
    assert lab.watch(day(60), baseline_nights=1).alarms[0]["age"] == 60
    empty = lab.watch(day(5))
    assert (empty.state, empty.alarms, empty["incidents"][0]["age"]) == ("no data", [], 5)


@pytest.mark.slow
def test_accepting_makes_the_level_the_baseline_until_the_old_one_returns(lab, stock):
    shares = [0, 1, 0.2, 0.2, 0.6, 0.2, 0, 0.2]
    stock(*(failing(night, share) for night, share in enumerate(shares)))
    before = lab.watch(day(2)).alarms
    with pytest.raises(DataError, match='Did you mean "failures-llm"'):
        lab.accept("failure-llm", day(2))
    lab.accept("failures-llm", day(2))
    assert lab.watch(day(2)).alarms == before
    later = {night: lab.watch(day(night)).alarms for night in range(3, 8)}
    levels = {night: alarms[0]["before"] for night, alarms in later.items() if alarms}
    assert levels == {4: pytest.approx(0.2), 7: 0}
    assert cli("accept", "failures-llm", "--undo", "--store", lab.store.path).code == 0
    assert lab.watch(day(3)).alarms[0]["age"] == 3


@pytest.mark.parametrize(
    ("change", "key"),
    [
        ({"silent": True}, Key("coverage", "domain", "llm")),
        ({"requests": 30}, Key("traffic")),
    ],
)
def test_what_was_meant_can_be_accepted(change, key):
    world = World(0, 12, labels=0, requests=400, change=change, changed=range(3, 99))
    assert troubled_nights(world) == list(range(3, 12))
    assert troubled_nights(world, acceptances=[Acceptance("", day(4), [key])]) == [3, 4]


def test_an_outage_does_not_take_the_blame_for_what_began_before_it(lab, stock):
    shifted = rows_of(1, verdict="chat")
    down = [row | {"verdict": row["verdict"] and "chat"} for row in failing(2, 0.5)]
    stock(rows_of(0), shifted, down)
    alarms = lab.watch(day(2)).alarms
    assert [(alarm["kind"], alarm["age"]) for alarm in alarms] == [
        ("failures", 1),
        ("label mix", 2),
    ]


@pytest.mark.slow
def test_a_classifier_that_the_config_removed_alarms_once(lab, stock):
    merged = [
        rows_of(night, 50, classifier="merged", type="merged", version=f"v{night > 0}")
        for night in range(3)
    ]
    stock(rows_of(0, 50), *merged)
    assert [alarm["cause"] for alarm in lab.watch(day(1)).alarms] == ["The config changed"]
    after = lab.watch(day(2))
    assert not after.alarms
    assert "counts as removed" in str(after.notes)


@pytest.mark.slow
def test_weekends_alarm_at_most_once():
    quiet = World(0, 22, labels=0, weekend=0.1)
    assert troubled_nights(quiet) == []
    deserted = World(0, 22, labels=0, weekend=0.015)
    assert troubled_nights(deserted) == [5, 6]
    weekends = [night for night in range(22) if night % 7 > 4]
    other_mix = World(
        0, 22, labels=0, change={"mix": [0.05, 0.05, 0.1, 0.7, 0.1]}, changed=weekends
    )
    assert troubled_nights(other_mix) == [5, 6]


def test_a_night_without_labels_offers_what_the_queue_would_and_draws_nothing(lab, tmp_path):
    World(0, 2, 2, 100, labels=0).into(lab, tmp_path)
    watch = lab.watch(day(1))
    assert "Accuracy on `domain` is unknown" in watch.conclusion()
    assert "checked without labels: failures, agreement between classifiers" in str(watch.notes)
    with lab.store.read() as connection:
        assert connection.scalar(select(func.count()).select_from(schema.rounds)) == 0
    (offer,) = watch.to_label
    queue, shown = eval(offer["command"], {"lab": lab}), []
    for _ in range(20):
        shown.append(queue.current.id)
        queue.skip()
    assert shown == offer["ids"]


@pytest.mark.slow
def test_the_cache_saves_work_and_changes_no_answer(lab, stock, monkeypatch):
    def checked(night):
        """The answer with the cache as it is, and the nights that had to be summed for it."""
        summed.clear()
        cached, nights = json.dumps(lab.watch(day(night)).to_dict()), list(summed)
        with lab.store.write() as connection:
            drop_nightly_sums(connection)
        assert json.dumps(lab.watch(day(night)).to_dict()) == cached
        return nights

    summed, sum_up = [], sums.sum_up
    monkeypatch.setattr(sums, "sum_up", lambda *given: summed.append(given[1]) or sum_up(*given))
    stock(*(rows_of(night, 60, label="code" if night == 0 else None) for night in range(3)))
    assert checked(1) == [day(0), day(1)]
    assert checked(2) == [day(2)]
    stock(rows_of(1, 60, label="chat"))
    assert checked(2) == [day(1)]
    stock(rows_of(0, 60, classifier="late"))
    assert checked(2) == [day(0)]
    stock(rows_of(0, 60, confidence=0.9))
    assert day(0) in checked(2)
    lab.rename_label("chat", "code")
    assert len(checked(2)) == 3
    assert checked(1) == []


def test_a_password_stays_out_of_the_lines_to_paste():
    scope = Scope(Store("postgresql://me:SECRET@localhost/x"), Night(day(0)), [], Baseline())
    assert scope.explore({"axis": "a"}) == "import routelab; routelab.Workbench().explore(axis='a')"
