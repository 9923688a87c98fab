import random
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pytest

from routelab.core.errors import StoreError
from routelab.store.erasing import compact, expire_text
from tests.classifiers.fakes import Provider, config_of, llm
from tests.support import cli, write_config, write_rows


def mark(session):
    return f"CANARY{session:02}"


def on_disk(lab):
    return b"".join(file.read_bytes() for file in lab.store.path.parent.glob("store.db*"))


@pytest.fixture
def full(lab, tmp_path):
    """Twenty sessions, one a day, mixed in the file, with texts from a few bytes to many pages."""
    rng = random.Random(0)
    rows = [
        {
            "id": f"r{at}",
            "session": f"s{at % 20}",
            "timestamp": f"2026-03-{at % 20 + 1:02}T12:00:00Z",
            "text": f"{at} " + f"{mark(at % 20)} " * rng.choice([1, 5, 30, 100, 1500]),
            "system": f"You serve {mark(at % 20)}",
            "rationale": f"It says {mark(at % 20)}",
            "label": "code",
            "classifier": "one",
            "verdict": rng.choice(["code", "code", "chat"]),
        }
        for at in range(400)
    ]
    lab.import_(write_rows(tmp_path / "rows.jsonl", rows))
    return lab


@pytest.mark.slow
def test_each_session_in_turn_leaves_no_trace_and_the_figures_stand(full):
    before = full.compare().frame[["n", "accuracy"]]
    for session in range(20):
        assert mark(session).encode() in on_disk(full)
        assert full.forget(session=f"s{session}")["items"] == 20
        assert mark(session).encode() not in on_disk(full)
    assert full.compare().frame[["n", "accuracy"]].equals(before)
    assert full.store.path.stat().st_mode & 0o777 == 0o600


def test_copies_in_free_pages_go_too(full):
    with closing(sqlite3.connect(full.store.path, isolation_level=None)) as file:
        file.execute("PRAGMA secure_delete = OFF")
        file.execute("CREATE TABLE scratch AS SELECT body FROM texts")
        file.execute("DROP TABLE scratch")
    full.forget(session="s3")
    assert mark(3).encode() not in on_disk(full)


def test_a_period_ends_before_its_until(full):
    period = ("--since", "2026-03-02", "--until", "2026-03-04T12:00:00Z")
    assert cli("forget", *period, "--store", full.store.path, "--json").json["items"] == 40
    held = on_disk(full)
    assert [number for number in range(20) if mark(number).encode() not in held] == [1, 2]


def test_cached_replies_and_quotes_of_a_missing_text_go(lab, tmp_path):
    rows = [
        {"id": "a", "session": "s", "text": mark(1)},
        {"id": "b", "session": "s", "classifier": "x", "verdict": "code", "rationale": mark(2)},
    ]
    lab.import_(write_rows(tmp_path / "rows.jsonl", rows))
    lab.run(write_config(tmp_path, config_of(llm())), transport=Provider(f"What is {mark(1)}?"))
    lab.forget(session="s")
    assert b"CANARY" not in on_disk(lab).upper()


def test_a_text_stays_for_another_session_that_has_it(lab, tmp_path):
    rows = [{"id": letter, "session": letter, "text": "hello", "label": "chat"} for letter in "ab"]
    lab.import_(write_rows(tmp_path / "rows.jsonl", rows))
    lab.forget(session="a")
    assert lab.labels().set_index("id")["text"].dropna().to_dict() == {"b": "hello"}


def test_a_reader_that_pins_the_log_is_reported_and_a_second_try_finishes(full, monkeypatch):
    monkeypatch.setattr("routelab.store.erasing.compact", lambda store: compact(store, 0.05))
    with full.store.read() as reader:
        reader.exec_driver_sql("SELECT count(*) FROM texts").all()
        with pytest.raises(StoreError, match=r"20 requests. Traces may remain.*Run this again"):
            full.forget(session="s1")
    assert full.forget(session="s1")["items"] == 0
    assert mark(1).encode() not in on_disk(full)


def test_nothing_is_deleted_unless_something_is_named(full):
    ran = cli("forget", "--store", full.store.path)
    assert (ran.code, "--session" in ran.err) == (2, True)
    assert full.forget(session="")["items"] == 0
    assert full.labels()["text"].notna().all()


def test_rows_without_ids_are_still_repeats_after_their_text_is_erased(lab, tmp_path):
    row = {"text": "fix it", "session": "s", "classifier": "c", "verdict": "code", "label": "code"}
    rows = write_rows(tmp_path / "rows.jsonl", [row, row])
    lab.import_(rows)
    assert lab.forget(session="s")["items"] == 2
    again = lab.import_(rows)
    assert (again["items"], again["verdicts"], again["labels"]) == (0, 0, 0)


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize("ending", ["", " ticket {day}", " and {letter}x"])
def test_repeated_texts_stay_one_piece_of_evidence_once_erased(lab, tmp_path, ending, labelled):
    """Each day has one copy of every text, so only groups that span erasures give the same figures."""
    rng = random.Random(1)
    texts = [" ".join("".join(rng.choices("abcdefg", k=6)) for _ in range(30)) for _ in range(12)]
    rows = [
        {
            "id": f"{number}-{day}",
            "timestamp": f"2026-03-0{day}T12:00:00Z",
            "text": text + ending.format(day=day, letter="abcde"[day]),
            "label": "code" if labelled else None,
            "classifier": name,
            "verdict": "code" if (number < 8) == (name == "a") or number < 3 else "chat",
        }
        for day in range(1, 5)
        for number, text in enumerate(texts)
        for name in "ab"
    ]
    lab.import_(write_rows(tmp_path / "rows.jsonl", rows), source="log")
    before = lab.compare().to_dict()
    for day in range(2, 6):
        if labelled:
            assert lab.forget(until=f"2026-03-0{day}")["items"] == 12
        else:
            with lab.store.write() as connection:
                until = int(datetime(2026, 3, day, tzinfo=UTC).timestamp() * 1e6)
                assert expire_text(connection, until, "log") == 12
        assert lab.compare().to_dict() == before
