"""Forgotten text stays forgotten through every way in, and new requests keep theirs."""

import random
import shutil
from datetime import UTC, datetime

import pytest

from routelab.core.errors import DataError
from tests.classifiers.fakes import Provider, config_of, llm
from tests.importers.arbiter_store import ArbiterStore, write_traffic
from tests.store.test_erasing import on_disk
from tests.support import write_config, write_rows

ASKED = {"text": "CANARY text", "system": "CANARY system"}
WHEN = {"session": "s", "timestamp": "2026-03-01T12:00:00Z"}
JUDGED = {"classifier": "c", "verdict": "code", "rationale": "CANARY why"}
TURNS = [{"role": "user", "content": "CANARY text"}, {"role": "user", "content": "CANARY later"}]
FORMS = {
    "verdict with an id": {"id": "a"} | ASKED | WHEN | JUDGED,
    "verdict": ASKED | WHEN | JUDGED | {"label": "code"},
    "verdict with no session or time": ASKED | JUDGED,
    "text": ASKED | WHEN,
    "label": {"text": "CANARY text", "label": "code"},
    "request body": {"messages": TURNS} | WHEN,
}


@pytest.fixture
def add(lab, tmp_path):
    def import_rows(*rows, name="rows.jsonl", **options):
        return lab.import_(write_rows(tmp_path / name, rows), **options)

    return import_rows


def added(summary):
    return summary["items"], summary["verdicts"], summary["labels"]


def texts_by_id(lab):
    return lab.labels().set_index("id")["text"].dropna().to_dict()


@pytest.mark.parametrize("first", FORMS)
def test_no_form_of_a_request_brings_its_text_back(lab, add, first):
    add(FORMS[first])
    assert lab.forget(since="2000-01-01")["items"] == 1
    assert added(add(FORMS[first], name="renamed.jsonl")) == (0, 0, 0)
    assert b"CANARY" not in on_disk(lab)
    for name, row in FORMS.items():
        summary = add(row, source=name)
        assert "forgotten or expired: " in " ".join(summary.notes)
        assert b"CANARY" not in on_disk(lab), name


def test_an_earlier_export_does_not_bring_it_back(lab, add, tmp_path):
    add(FORMS["verdict"], FORMS["verdict with an id"])
    lab.export("verdicts", export := tmp_path / "verdicts.csv")
    lab.forget(session="s")
    assert added(lab.import_(export)) == (0, 0, 0)
    assert b"CANARY" not in on_disk(lab)


def test_a_sheet_gives_its_labels_and_not_its_text(lab, add, tmp_path):
    add(FORMS["verdict with an id"])
    lab.export_queue(sheet := tmp_path / "sheet.csv", 1)
    sheet.write_text(sheet.read_text().replace('"","CANARY', '"code","CANARY'))
    lab.forget(session="s")
    assert lab.import_queue(sheet)["labels"] == 1
    lab.import_(sheet)
    assert b"CANARY" not in on_disk(lab)


def test_an_arbiter_store_does_not_bring_it_back(lab, tmp_path):
    with ArbiterStore(arbiter := tmp_path / "arbiter.db") as store:
        write_traffic(store, 30, texts=["CANARY", "CANARY " * 400])
    lab.import_(arbiter)
    assert b"CANARY" in on_disk(lab)
    lab.forget(since="2000-01-01")
    lab.import_(shutil.copy(arbiter, tmp_path / "copy.db"), source="another")
    assert b"CANARY" not in on_disk(lab)


def test_a_log_that_comes_late_adds_no_text_to_a_forgotten_session(lab, add):
    add({"id": "a", "session": "s", "verdict": "x"})
    lab.forget(session="s")
    later = {"id": "c", "text": "after", "session": "s", "timestamp": datetime.now(UTC).isoformat()}
    add(
        FORMS["verdict with an id"],
        {"id": "b", "text": "CANARY unseen"} | WHEN,
        {"text": "CANARY without an id"} | WHEN,
        later | {"label": "chat"},
    )
    assert b"CANARY" not in on_disk(lab)
    assert texts_by_id(lab) == {"c": "after"}


@pytest.mark.parametrize("has_ids", [True, False])
@pytest.mark.parametrize("sign", [{"session": "other"}, {"timestamp": "2026-03-02T00:00:00Z"}])
def test_a_new_request_keeps_the_same_words(lab, add, has_ids, sign):
    old, new = ({"text": "hi", "label": "chat"} | JUDGED | own for own in (WHEN, sign))
    if has_ids:
        old, new = old | {"id": "old"}, new | {"id": "new"}
    add(old)
    lab.forget(until="2026-03-02")
    assert added(add(old, new)) == (1, 1, 1)
    assert added(add(new, old)) == (0, 0, 0)
    assert lab.verdicts()["text"].notna().tolist() == [False, True]


@pytest.mark.parametrize("seed", range(5))
def test_shared_texts_stay_with_the_sessions_that_were_not_forgotten(lab, add, seed):
    rng = random.Random(seed)
    rows = [
        {"text": rng.choice("abc"), "session": rng.choice("stu"), "classifier": rng.choice("xy")}
        | {"verdict": "code", "rationale": f"why {number}"}
        | rng.choice([{}, {"timestamp": f"2026-03-0{rng.randint(1, 3)}T00:00:00Z"}])
        for number in range(40)
    ]
    add(*rows)
    lab.forget(session="s")
    before = lab.verdicts()
    assert added(add(*rng.sample(rows, len(rows)))) == (0, 0, 0)
    assert lab.verdicts().equals(before)
    assert before["text"].isna().equals(before["session"] == "s")


def test_a_forgotten_id_still_refuses_another_text(lab, add):
    add({"id": "a", "text": "one"} | WHEN, {"id": "b", "text": "tw", "text_cut": True} | WHEN)
    lab.forget(session="s")
    assert added(add({"id": "b", "text": "two"})) == (0, 0, 0)
    with pytest.raises(DataError, match="already belongs to another text"):
        add({"id": "a", "text": "three"})


def test_the_start_of_a_text_goes_with_the_whole(lab, add):
    add({"id": "a", "text": "CANARY", "text_cut": True} | WHEN)
    add({"id": "a", "text": "CANARY and the rest"})
    lab.forget(session="s")
    assert b"CANARY" not in on_disk(lab)


def test_a_cached_reply_loses_its_quote_and_is_not_paid_for_again(lab, add, tmp_path):
    def conversation(session, last):
        turns = [{"role": "user", "content": text} for text in ("hi", last)]
        return {"session": session, "messages": turns}

    def run(name):
        config = config_of(llm(name, turn="last"))
        return lab.run(write_config(tmp_path, config), transport=provider)

    provider = Provider(lambda body: f"What is {body['messages'][-1]['content']}?")
    add(conversation("s", "CANARY"), conversation("other", "the weather"))
    assert run("first")["calls"] == 2
    lab.forget(session="s")
    assert b"CANARY" not in on_disk(lab).upper()
    assert run("renamed")["calls"] == 0


def test_a_reply_that_arrives_after_forget_leaves_no_quote(lab, add, tmp_path):
    def reply(body):
        lab.forget(session="s")
        return "What is CANARY?"

    add(FORMS["text"])
    lab.run(write_config(tmp_path, config_of(llm())), transport=Provider(reply))
    assert b"CANARY" not in on_disk(lab).upper()


@pytest.mark.parametrize("id_", [{}, {"id": "b"}])
@pytest.mark.parametrize(
    ("first", "again"),
    [
        ("CANARY", {"text": "CANARY \n", "label": "code"}),
        (" CANARY\n", {"text": "CANARY", "label": "code"}),
        ("CANARY\n", {"text": "CANARY ", "label": "code"}),
        ("CANARY", {"text": "CANARY", "session": "trace", "timestamp": "2026-03-01T12:00:00.6Z"}),
        ("CANARY", {"text": "CANARY", "session": "s", "timestamp": "2099-01-01"}),
        ("CANARY text", {"messages": TURNS, "session": "s", "timestamp": "2099-01-01"}),
        ("a turn that was dropped", {"messages": TURNS, "session": "s", "timestamp": "2099-01-01"}),
    ],
)
def test_padding_another_log_and_a_later_turn_bring_nothing_back(lab, add, first, again, id_):
    add({"id": "a", "text": first} | WHEN)
    lab.forget(session="s")
    assert add(again | id_)["items"] == 1
    assert b"CANARY" not in on_disk(lab)
