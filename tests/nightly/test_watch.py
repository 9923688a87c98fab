from datetime import UTC, date, datetime, timedelta

import pytest

from routelab.core.errors import DataError
from routelab.core.times import to_datetime
from routelab.lab.evidence.nights import Night
from routelab.lab.nightly.advice import Scope
from routelab.lab.nightly.checking import check
from routelab.lab.nightly.job import Baseline
from routelab.store import schema
from routelab.store.runs import save_definitions
from tests.nightly.simulated import World, day, rows_of
from tests.support import cli


def kinds(watch):
    """Those of the causes and of their effects."""
    return {one["kind"] for alarm in watch.alarms for one in (alarm, *alarm["effects"])}


def test_a_month_of_quiet_nights_raises_nothing():
    assert not any(World(1, 40, classifiers=3, session_size=4).alarms().values())


@pytest.mark.slow
@pytest.mark.parametrize("classifiers", [1, 3])
def test_a_drop_in_accuracy_is_mostly_caught_within_three_nights(classifiers):
    drop = {"change": {"accuracy": 0.8}, "session_size": 4}
    runs = [World(seed, 13, classifiers, **drop).alarms() for seed in range(20)]
    caught = [{name for night in (10, 11, 12) for _, name in run[night]} for run in runs]
    assert sum("llm" in names for names in caught) >= 14


@pytest.mark.parametrize(
    ("classifiers", "change", "kind"),
    [
        (3, {"accuracy": 0.7}, "agreement"),
        (1, {"accuracy": 0.5}, "consistency"),
        (1, {"doubt": 1.0}, "confidence"),
    ],
)
def test_trouble_shows_without_labels(classifiers, change, kind):
    settings = {"labels": 0, "session_size": 4, "change": change, "changed": range(4, 5)}
    nights = World(0, 5, classifiers, 600, **settings).alarms()
    assert (nights[3], nights[4]) == ([], [(kind, "llm")])


def test_a_baseline_can_be_held_or_started_afresh():
    world = World(nights=16, labels=0, change={"price": 2}, changed=range(5, 99))
    assert world.alarms(Baseline(nights=3))[15] == [("cost", "llm")]
    assert world.alarms(Baseline(since=day(20), until=day(24)))[5] == [("cost", "llm")]
    afresh = world.alarms(Baseline(since=day(8)))
    assert [night for night, alarms in afresh.items() if alarms] == [5, 6, 7]


def test_slow_drift_shows_against_a_held_baseline(lab, stock):
    stock(*(rows_of(night, 30, cost_usd=0.001 * 1.1**night) for night in range(6)))
    scope = Scope(lab.store, Night(day(5)), [], Baseline(nights=1, until=day(1)))
    assert kinds(check(scope)) == {"cost"}


def test_retrying_failed_calls_does_not_hide_the_outage(lab, stock):
    failed = rows_of(1, outcome="failed", verdict=None, judged_at=f"{day(1)}T12:00:00Z")
    stock(rows_of(0), failed)
    stock(rows_of(1, judged_at=f"{day(2)}T02:00:00Z"))
    assert kinds(lab.watch(day(1))) == {"failures"}


def test_an_outage_with_only_the_fallbacks_rows_lasts_until_the_classifier_is_back(lab, stock):
    stock(rows_of(0), *(rows_of(night, classifier="spare") for night in (1, 2)), rows_of(3))
    assert [alarm["message"] for alarm in lab.watch(day(1)).alarms] == [
        f"`llm` is silent, on {day(1)} (UTC). `llm` on `domain`: share of requests that it saw fell "
        "from 100.0% to 0.0% (200 requests)."
    ]
    assert [alarm["age"] for alarm in lab.watch(day(2)).alarms] == [2]
    assert not lab.watch(day(3)).alarms


def test_a_swap_just_before_midnight_is_raised_the_night_after_and_until_accepted(lab, stock):
    late = rows_of(1, model_version=lambda at: "new" if at > 196 else "old")
    stock(rows_of(0, model_version="old"), late, *(rows_of(n, model_version="new") for n in (2, 3)))
    assert [bool(lab.watch(day(n)).alarms) for n in (1, 2, 3)] == [False, True, True]
    assert "`new` answered 200 calls in place of `old`" in lab.watch(day(2)).conclusion()
    lab.accept("model-version-llm", day(2))
    stock(rows_of(4, model_version="newer"))
    assert not lab.watch(day(3)).alarms
    assert "`newer` answered 200 calls in place of `new`" in lab.watch(day(4)).conclusion()


def test_a_model_that_the_config_changed_is_a_note(lab, stock):
    stock(rows_of(0, model_version="a", version="v1"), rows_of(1, model_version="b", version="v2"))
    watch = lab.watch(day(1))
    assert not watch.alarms
    assert "`llm` is a new version, so a change in it may be intended." in watch.notes


@pytest.mark.slow
def test_a_fast_classifier_may_double_its_time(lab, stock):
    stock(rows_of(0, latency_ms=0.2), rows_of(1, latency_ms=0.5))
    assert not lab.watch(day(1)).alarms


def test_new_inputs_the_label_mix_and_declines(lab, stock):
    odd = {"text": lambda at: f"Почему небо синее {at}", "verdict": "chat"}
    declined = rows_of(1, outcome=lambda at: "declined" if at % 2 else "answered", **odd)
    stock(rows_of(0), declined)
    watch = lab.watch(day(1))
    assert [alarm["cause"] for alarm in watch.alarms] == ["The traffic shifted"]
    assert kinds(watch) == {"new inputs", "label mix", "declines"}


def test_labels_that_come_a_day_late_still_count(lab, stock):
    stock(rows_of(0, label="code"), [], [], rows_of(3, label="chat"), rows_of(4))
    (alarm,) = lab.watch(day(4)).alarms
    assert (alarm["kind"], alarm["since"], alarm["age"]) == ("accuracy", str(day(3)), 2)
    assert "no newer labels" in alarm["message"]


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
    monkeypatch.setattr("routelab.lab.evidence.nights.now", Night(date(2026, 5, 10)).start)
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
