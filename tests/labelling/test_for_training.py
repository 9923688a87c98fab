"""The queue for training: what it chooses, and that chosen labels reach no figure."""

import csv
import threading

import numpy as np
import pytest

from routelab import Workbench
from routelab.core.errors import DataError
from routelab.lab.evidence.evidence import load_evidence
from routelab.lab.labelling.chooser import ModelChooser
from routelab.learn.choosing import labels_to_certify
from routelab.store.queries import Window
from tests.labelling.taught import taught_rows
from tests.support import write_rows

TEACHER = {"teacher": "llm", "encoder": None}


@pytest.fixture
def taught(lab, tmp_path):
    def store(size=600, into=lab, **options):
        rows, truth = taught_rows(size, **options)
        into.import_(write_rows(tmp_path / "verdicts.jsonl", rows))
        return truth

    return store


def work(queue, truth, most=10_000):
    seen = []
    while len(seen) < most and (card := queue.current):
        queue.label(truth[card.id])
        seen.append(card.id)
    return seen


def evidence_of(lab):
    with lab.store.read() as connection:
        return load_evidence(connection, None, Window())


def chosen_ids(lab):
    labels = lab.labels()
    return set(labels["id"][labels["label_chosen"]])


@pytest.mark.slow
def test_it_opens_beside_imported_labels_that_were_drawn_at_random(lab, taught, tmp_path):
    truth = taught()
    rows = [{"id": id_, "label": truth[id_], "chance": 0.5} for id_ in list(truth)[::2]]
    lab.import_(write_rows(tmp_path / "labels.jsonl", rows))
    offered = work(lab.label(20, **TEACHER), truth)
    assert len(offered) == 20
    assert not set(offered) & {row["id"] for row in rows}


@pytest.mark.slow
def test_it_chooses_hard_requests_and_draws_what_the_certificate_needs(lab, taught):
    truth = taught()
    queue = lab.label(120, **TEACHER)
    assert len(queue) == 120
    assert len(set(work(queue, truth))) == 120 == queue.done
    labels = lab.labels()
    assert (labels["label_chosen"] == labels["chance"].isna()).all()
    assert 0 <= labels["chance"].count() - labels_to_certify(120) <= 3
    verdicts = lab.verdicts()
    wrong = verdicts["verdict"] != verdicts["id"].map(truth)
    assert wrong[verdicts["label_chosen"]].mean() > 1.5 * wrong.mean()
    evidence, chosen = evidence_of(lab), len(chosen_ids(lab))
    assert np.count_nonzero(evidence.label) == 120 - chosen
    assert np.count_nonzero(evidence.chosen_label) == chosen
    assert any(f"{chosen} labels chosen for training" in note for note in lab.compare().notes)


@pytest.mark.slow
def test_the_same_labels_and_seed_give_the_same_queue(lab, taught, tmp_path):
    with Workbench(tmp_path / "other.db", progress=False) as other:
        truth = taught(300)
        taught(300, other)
        assert work(lab.label(70, **TEACHER), truth) == work(other.label(70, **TEACHER), truth)


@pytest.mark.slow
def test_random_labels_that_exist_already_count(lab, taught):
    truth = taught()
    work(lab.label(40), truth)
    work(lab.label(50, **TEACHER), truth)
    assert len(chosen_ids(lab)) >= 47


@pytest.mark.slow
def test_no_chosen_request_shares_a_session_with_an_earlier_label(lab, taught):
    truth = taught(session=4)
    order = work(lab.label(100, **TEACHER), truth)
    sessions, chosen = [int(id_[1:]) // 4 for id_ in order], chosen_ids(lab)
    assert len(chosen) > 50
    assert not [
        at for at, id_ in enumerate(order) if id_ in chosen and sessions[at] in sessions[:at]
    ]


@pytest.mark.slow
@pytest.mark.parametrize("session", [1, 20])
def test_a_small_store_is_labelled_to_its_end_and_then_every_label_counts(lab, taught, session):
    truth = taught(70, session=session)
    queue = lab.label(300, **TEACHER)
    assert len(queue) == 70 == len(work(queue, truth))
    assert evidence_of(lab).label.all()
    assert lab.label(10, **TEACHER).current is None


@pytest.mark.slow
def test_new_labels_renames_skips_and_undo_across_rounds(lab, taught):
    truth = taught()
    queue = lab.label(130, **TEACHER)
    skipped = queue.current.id
    queue.skip()
    seen = work(queue, dict.fromkeys(truth, "brand new"), 5) + work(queue, truth, 44)
    assert queue.current.id not in seen
    assert queue.undo() and queue.current.id == seen[-1]
    lab.rename_label("code", "coding")
    seen += work(queue, truth)
    assert skipped not in seen and len(set(seen)) == 129 == len(lab.labels())
    assert {"brand new", "coding"} <= set(lab.labels()["label"])


@pytest.mark.slow
@pytest.mark.parametrize("what", ["labels", "verdicts"])
def test_chosen_survives_correction_export_and_import(lab, taught, tmp_path, what):
    truth = taught()
    work(lab.label(30, **TEACHER), truth)
    chosen = chosen_ids(lab)
    lab.import_(write_rows(tmp_path / "fix.jsonl", [{"id": min(chosen), "label": "other"}]))
    lab.export(what, tmp_path / "out.csv")
    lab.import_(tmp_path / "out.csv")
    assert chosen_ids(lab) == chosen and len(chosen) > 15
    with Workbench(tmp_path / "other.db", progress=False) as other:
        other.import_(tmp_path / "out.csv")
        assert chosen_ids(other) == chosen
        assert np.count_nonzero(evidence_of(other).chosen_label) == len(chosen)


@pytest.mark.slow
def test_a_sheet_filled_halfway_keeps_both_kinds_apart(lab, taught, tmp_path):
    taught()
    path = tmp_path / "sheet.csv"
    assert "50 to 100" in " ".join(lab.export_queue(path, 60, **TEACHER).notes)
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.reader(file))
    for row in rows[1:31]:
        row[0] = "code"
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
    assert lab.import_queue(path).skipped == 0
    labels = lab.labels()
    random = labels["chance"].count()
    assert abs(random - labels_to_certify(60) / 2) < 1
    assert labels["label_chosen"].sum() == 30 - random
    assert not {card.id for card in lab.label(50, **TEACHER).cards()} & set(labels["id"])


@pytest.mark.slow
def test_the_widget_plans_ahead_and_shows_progress(lab, taught, monkeypatch):
    truth, threads, plan = taught(), [], ModelChooser.plan
    queue = lab.label(60, **TEACHER)

    def recorded(*arguments):
        threads.append(threading.current_thread())
        return plan(*arguments)

    monkeypatch.setattr(ModelChooser, "plan", recorded)
    state = queue._widget.reply_to({"action": "show"})["state"]
    assert state["certificate"] == {"drawn": 0, "planned": labels_to_certify(60)}
    while card := state["card"]:
        message = {"action": "label", "item": card["item"], "labels": [truth[queue.current.id]]}
        state = queue._widget.reply_to(message)["state"]
    assert state["done"] == 60 and state["certificate"]["drawn"] >= labels_to_certify(60)
    assert len(threads) == 1 and threads[0] is not threading.current_thread()


@pytest.mark.slow
def test_two_tabs_never_label_the_same_request(lab, taught):
    truth = taught()
    first = lab.label(60, **TEACHER)
    second = first.another()
    seen = [id_ for _ in range(60) for tab in (first, second) for id_ in work(tab, truth, 1)]
    assert len(set(seen)) == 120 == len(lab.labels())


def test_what_cannot_be_chosen_for_says_why(lab, taught, tmp_path):
    taught(60)
    with pytest.raises(DataError, match='"lmm" has no verdicts'):
        lab.label(10, teacher="lmm")
    with pytest.raises(DataError, match="not both"):
        lab.label(10, classifiers="llm", **TEACHER)
    with pytest.raises(DataError, match="at most 1,000"):
        lab.export_queue(tmp_path / "sheet.csv", 5000, **TEACHER)
    failed = {"id": "i1", "axis": "domain", "classifier": "down", "outcome": "failed"}
    lab.import_(write_rows(tmp_path / "failed.jsonl", [failed]))
    with pytest.raises(DataError, match="`down` answered no request"):
        lab.label(10, teacher="down")
    tagged = {"id": "i1", "axis": "tags", "classifier": "first", "verdict": ["code"]}
    lab.import_(write_rows(tmp_path / "tagged.jsonl", [tagged]))
    with pytest.raises(DataError, match="several labels"):
        lab.label(10, axis="tags", teacher="first")
