from datetime import UTC, date, datetime, timedelta

import pytest

from routelab.core.errors import DataError
from routelab.core.times import to_datetime
from routelab.lab.nightly.job import Baseline, Night
from routelab.store import schema
from routelab.store.runs import save_definitions
from tests.nightly.simulated import World, day
from tests.support import cli, write_rows


def kinds(watch):
    return {it["kind"] for it in watch.alarms}


def rows_of(number, count=200, **fields):
    """One night. A field may be a function of the row's number."""
    usual = {"text": "fix my python code", "classifier": "llm", "verdict": "code"}
    return [
        {"id": f"{number}-{at}", "timestamp": f"{day(number)}T12:00:00Z"}
        | usual
        | {"text": f"{usual['text']} {number} {at}"}
        | {key: it(at) if callable(it) else it for key, it in fields.items()}
        for at in range(count)
    ]


@pytest.fixture
def stock(lab, tmp_path):
    return lambda *nights: lab.import_(
        write_rows(tmp_path / "rows.jsonl", [row for night in nights for row in night])
    )


def test_a_month_of_quiet_nights_raises_nothing():
    world = World(1, 40, classifiers=3)
    assert [it for night in range(10, 40) for it in world.watch(night).alarms] == []


def test_a_drop_in_accuracy_is_mostly_caught_within_three_nights():
    worlds = (World(seed, 13, change={"accuracy": 0.8}, requests=170) for seed in range(40))
    caught = [any("accuracy" in kinds(it.watch(night)) for night in (10, 11, 12)) for it in worlds]
    assert sum(caught) >= 30


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        ({"failures": 0.2}, "failures"),
        ({"model": 2}, "model version"),
        ({"slowdown": 1.6}, "latency"),
        ({"price": 2}, "cost"),
        ({"accuracy": 0.5}, "agreement"),
        ({"accuracy": 0.3}, "calibration"),
    ],
)
def test_trouble_is_caught_the_next_night(change, kind):
    world = World(classifiers=2, change=change)
    assert not world.watch(9).alarms
    assert kind in kinds(world.watch(10))


def test_a_store_gives_what_the_simulation_gives(lab, tmp_path):
    world = World(
        nights=5, classifiers=2, change={"failures": 0.3, "model": 2}, changed=range(4, 5)
    )
    stored, ours = world.into(lab, tmp_path).watch(day(4)), world.watch(4)
    assert {"failures", "model version"} <= kinds(stored)
    assert stored.conclusion() == ours.conclusion()
    assert stored.frame["value"].tolist() == pytest.approx(ours.frame["value"].tolist())


def test_an_outage_that_is_over_is_not_raised_again():
    world = World(nights=13, change={"failures": 1}, changed=range(10, 11))
    assert [bool(world.watch(night).alarms) for night in (10, 11, 12)] == [True, False, False]


def test_a_baseline_can_be_held_or_started_afresh():
    world = World(nights=25, change={"price": 2})
    assert not world.watch(24, Baseline(nights=5)).alarms
    assert kinds(world.watch(24, Baseline(nights=5, until=day(10)))) == {"cost"}
    assert kinds(world.watch(12)) == {"cost"}
    assert not world.watch(12, Baseline(since=day(10))).alarms
    assert kinds(world.watch(10, Baseline(since=day(20), until=day(24)))) == {"cost"}


def test_retrying_failed_calls_does_not_hide_the_outage(lab, stock):
    failed = rows_of(1, outcome="failed", verdict=None, judged_at=f"{day(1)}T12:00:00Z")
    stock(rows_of(0), failed)
    stock(rows_of(1, judged_at=f"{day(2)}T02:00:00Z"))
    assert kinds(lab.watch(day(1))) == {"failures"}


def test_an_outage_with_only_the_fallbacks_rows_is_caught_once(lab, stock):
    stock(rows_of(0), rows_of(1, classifier="spare"), rows_of(2, classifier="spare"))
    assert [it["message"] for it in lab.watch(day(1)).alarms] == [
        "`llm` on `domain`: share of requests that it saw fell from 100.0% to 0.0% last night "
        "(200 requests)."
    ]
    assert not lab.watch(day(2)).alarms


def test_a_swap_just_before_midnight_is_raised_the_night_after_and_only_then(lab, stock):
    late = rows_of(1, model_version=lambda at: "new" if at > 196 else "old")
    stock(rows_of(0, model_version="old"), late, *(rows_of(n, model_version="new") for n in (2, 3)))
    assert [bool(lab.watch(day(n)).alarms) for n in (1, 2, 3)] == [False, True, False]
    assert "`new` answered 200 calls in place of `old`" in lab.watch(day(2)).conclusion()


def test_a_model_that_the_config_changed_is_a_note(lab, stock):
    stock(rows_of(0, model_version="a", version="v1"), rows_of(1, model_version="b", version="v2"))
    watch = lab.watch(day(1))
    assert not watch.alarms
    assert "`llm` is a new version, so a change in it may be intended." in watch.notes


def test_a_fast_classifier_may_double_its_time(lab, stock):
    stock(rows_of(0, latency_ms=0.2), rows_of(1, latency_ms=0.5))
    assert not lab.watch(day(1)).alarms


def test_new_inputs_the_label_mix_and_declines(lab, stock):
    odd = {"text": lambda at: f"Почему небо синее {at}", "verdict": "chat"}
    declined = rows_of(1, outcome=lambda at: "declined" if at % 2 else "answered", **odd)
    stock(rows_of(0), declined)
    assert kinds(lab.watch(day(1))) == {"new inputs", "label mix", "declines"}


def test_labels_that_come_a_day_late_still_count(lab, stock):
    stock(rows_of(0, label="code"), [], [], rows_of(3, label="chat"), rows_of(4))
    assert [(it["kind"], it["nights"]) for it in lab.watch(day(4)).alarms] == [("accuracy", 3)]


@pytest.mark.parametrize("on", ["error", "disagreement"])
def test_a_local_model_is_held_to_the_bound_of_its_own_version(lab, stock, on):
    for number, version, wrong in ((0, "v1", 40), (1, "v2", 4)):
        said = {"verdict": lambda at, wrong=wrong: "chat" if at < wrong else "code"}
        local = rows_of(number, classifier="ours", type="local", version=version, **said)
        stock(local, rows_of(number, label="code" if on == "error" else None))
    with lab.store.write() as connection:
        for version, most in (("v1", 0.05), ("v2", 0.01)):
            bounds = {"domain": {"at_most": most, "on": on, "teacher": "llm"}}
            save_definitions(connection, {("ours", "local", version): {"bounds": bounds}})
    assert "was 20.0%, above its certified bound of 5.0%" in lab.watch(day(0)).conclusion()
    assert "bound" not in kinds(lab.watch(day(1)))


@pytest.mark.parametrize(("truth", "is_broken"), [("chat", False), ("code", True)])
def test_a_model_that_beat_its_teacher_is_judged_by_labels_alone(lab, stock, truth, is_broken):
    said = {"verdict": lambda at: "chat" if at < 40 else "code"}
    local = rows_of(0, classifier="ours", type="local", version="v1", **said)
    stock(local, rows_of(0, label=lambda at: truth if at < 40 else "code"))
    bound = {"at_most": 0.01, "on": "loss", "teacher": "llm", "max_disagreement": None}
    with lab.store.write() as connection:
        save_definitions(connection, {("ours", "local", "v1"): {"bounds": {"domain": bound}}})
    assert ("bound" in kinds(lab.watch(day(0)))) == is_broken


@pytest.mark.parametrize(
    ("status", "served", "alarms"),
    [(200, "spare", True), (502, None, True), (429, None, True), (400, None, False)],
)
def test_a_failing_provider(lab, stock, status, served, alarms):
    stock(rows_of(0), rows_of(1))
    rows = [
        {"item_id": id_, "provider": "main", "model": "m", "served_model": "m"}
        | {
            "status": 200 if id_ <= 300 else status,
            "served_provider": "main" if id_ <= 300 else served,
        }
        for id_ in range(1, 401)
    ]
    with lab.store.write() as connection:
        connection.execute(schema.requests.insert(), rows)
    assert kinds(lab.watch(day(1))) == ({"fallbacks"} if alarms else set())


@pytest.mark.parametrize(
    ("zone", "named", "start", "hours"),
    [
        ("Europe/Berlin", "2026-03-29", "2026-03-28T23:00", 23),
        ("Europe/Berlin", "2026-10-25", "2026-10-24T22:00", 25),
        ("America/Santiago", "2026-09-06", "2026-09-06T04:00", 23),  # That midnight is skipped.
        ("Asia/Kathmandu", "2026-01-01", "2025-12-31T18:15", 24),
    ],
)
def test_a_night_runs_from_midnight_to_midnight_in_its_zone(lab, stock, zone, named, start, hours):
    first = datetime.fromisoformat(start).replace(tzinfo=UTC)
    assert to_datetime(Night.named(named, zone).start()) == first
    moments = [first + timedelta(hours=it) for it in range(-30, 60)]
    stock(rows_of(0, 90, timestamp=lambda at: moments[at].isoformat()))
    watch = lab.watch(named, timezone=zone)
    assert (watch.items, watch.frame["n_baseline"].max()) == (hours, 30)


def test_the_default_night_is_the_last_that_has_ended_there(monkeypatch):
    monkeypatch.setattr("routelab.lab.nightly.job.now", Night(date(2026, 5, 10)).start)
    assert Night.named(None, "Asia/Tokyo").day == date(2026, 5, 9)
    assert Night.named(None, "America/New_York").day == date(2026, 5, 8)


def test_latest_is_today_only_if_there_is_nothing_else(lab, stock):
    stock(rows_of(9, 3, timestamp=None))
    assert "no earlier traffic to compare the 3 requests" in lab.watch("latest").conclusion()
    stock(rows_of(0, 5))
    assert lab.watch("latest").night.day == day(0)


@pytest.mark.parametrize(
    "rows",
    [
        [],
        rows_of(0, 3, classifier=None, verdict=None),
        rows_of(0, 1, classifier=None, verdict=None, label="code"),
        rows_of(0, 3, text=None, outcome="failed", verdict=None),
        [it for axis in "ab" for it in rows_of(0, 2, axis=axis, verdict="$\\x$<b>", label="x")],
    ],
)
def test_thin_stores_can_be_shown(lab, stock, rows):
    stock(rows, rows_of(-90, 1, classifier=None, verdict=None))
    watch = lab.watch(day(0))
    watch.plot().figure.canvas.draw()
    assert watch.to_dict()["items"] == len({it["id"] for it in rows})
    assert "<b>" not in watch._repr_html_()


@pytest.mark.parametrize(
    "option",
    [
        ("--date", "last week"),
        ("--date", "9999-12-31"),
        ("--timezone", "Mars/Base"),
        ("--axis", "x"),
    ],
)
def test_a_wrong_option_is_named(lab, stock, option):
    stock(rows_of(0, 1))
    ran = cli("watch", "--store", lab.store.path, *option)
    assert (ran.code, option[1] in ran.err) == (2, True)
    with pytest.raises(DataError, match="baseline_nights"):
        lab.watch(baseline_nights=0)
