"""Ties between labellers are the hard requests, so no promise may rest on leaving them out."""

import random

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

from routelab.core.errors import DataError
from routelab.evaluation.design import Design
from routelab.evaluation.intervals import loses_at_most, paired
from tests.labelling.test_labellers import fill_in
from tests.tuning.worlds import World


def tie(lab, ids, first="code", second="chat"):
    lab.import_([{"id": id_, "label": first} for id_ in ids], labeller="ana")
    lab.import_([{"id": id_, "label": second} for id_ in ids], labeller="ben")


def with_hard_requests(lab, count, verdict_on_hard="code"):
    """Every fifth request reads like `code`, and is tied. The rest are easy and labelled."""
    rng, rows = random.Random(0), []
    for number in range(count):
        is_hard = number % 5 == 0
        label = "code" if is_hard else rng.choice(["code", "chat"])
        noise = " ".join(f"w{rng.randrange(300)}" for _ in range(4))
        rows.append(
            {"id": f"r{number}", "text": f"about {label} {noise}", "classifier": "llm"}
            | {"verdict": verdict_on_hard if is_hard else label, "confidence": 0.9}
            | {"label": None if is_hard else label}
        )
    lab.import_(rows)
    tie(lab, hard := [row["id"] for row in rows if not row["label"]])
    return hard


def settle(lab, ids, label):
    lab.import_([{"id": id_, "label": label} for id_ in ids])


def test_a_threshold_counts_ties_as_mistakes_until_they_are_settled(lab):
    hard = with_hard_requests(lab, 200)

    result = lab.tune_threshold("llm", 0.1)

    assert result.threshold is None
    assert "lab.label(40, ties=True, axis='domain')" in result.conclusion()
    exact = binomtest(40, 200, alternative="less").proportion_ci().high
    assert lab.tune_threshold("llm", exact + 0.001).threshold is not None
    assert lab.tune_threshold("llm", exact - 0.001).threshold is None
    settle(lab, hard, "code")
    assert lab.tune_threshold("llm", 0.1).coverage == 1


@pytest.mark.slow
@pytest.mark.parametrize("promise", [{"max_error": 0.06}, {"teacher": "llm"}])
def test_a_local_model_is_not_certified_on_the_easy_requests_alone(lab, promise):
    hard = with_hard_requests(lab, 600, verdict_on_hard="chat")

    result = lab.train(encoder=None, **promise)

    assert not result["certified"] or result["coverage"] < 0.7
    assert "lab.label(120, ties=True, axis='domain')" in result.conclusion()
    assert "provably" not in result.conclusion()
    settle(lab, hard, "code")
    result = lab.train(encoder=None, **promise)
    assert result["certified"]
    assert result["coverage"] > 0.9


def test_an_interval_spans_both_ways_of_settling_and_little_more(lab):
    with_hard_requests(lab, 200)

    row = lab.compare().frame.iloc[0]

    worst = binomtest(160, 160).proportion_ci().low * 0.8
    for figure in ("accuracy", "accuracy_when_answered"):
        assert (row[f"{figure}_low"], row[f"{figure}_high"]) == pytest.approx((worst, 1), abs=2e-3)


def test_no_worse_allows_for_losing_every_tie():
    same = np.ones(100_000, dtype=bool)
    test = paired(same, same, Design(np.ones(len(same)), tied=0.05))
    assert not loses_at_most(test, 0.049) and loses_at_most(test, 0.051)


@pytest.mark.slow
def test_recommend_asks_to_settle_the_ties_that_hold_a_change_back(lab, tmp_path):
    world = World(2, skill=0.7, quick=0.9, clues=0)
    path = world.stored_without_calls(lab, tmp_path, 250, 200)
    open_ = [row for row in world.rows if not row["label"]]
    tie(lab, [row["id"] for row in open_])

    result = lab.recommend(path, local_model=False)

    assert (result.answer, result["labels_needed"]) == ("label", len(open_))
    assert result.conclusion().startswith(f"Settle {len(open_)} ties first.")
    for row in open_:
        lab.set_label(row["id"], world.truth[row["messages"][0]["content"]], saw_verdicts=False)
    assert lab.recommend(path, local_model=False).answer == "change"


@pytest.mark.slow
def test_recommend_weights_labels_from_the_queue_as_compare_does(lab, tmp_path):
    world = World(2, skill=0.75, quick=0.95, clues=0)
    path = world.stored_without_calls(lab, tmp_path, 500, 0)
    lab.export_queue(sheet := tmp_path / "queue.csv", 160)
    rows = pd.read_csv(sheet)
    lab.import_queue(rows.assign(label=rows["text"].map(world.truth)))
    tie(lab, lab.items().query("label.isna()")["id"][:2])

    result = lab.recommend(path, local_model=False)

    compared = lab.compare().frame.set_index("classifier").loc["llm"]
    assert result.answer == "change"
    for key in ("accuracy", "accuracy_low", "accuracy_high"):
        assert result["before"][key] == pytest.approx(compared[key])


def test_a_file_of_labels_settles_a_tie_and_an_old_export_of_verdicts_does_not(lab):
    lab.import_([{"id": "a", "text": "Fix it", "classifier": "llm", "verdict": "code"}])
    lab.import_([{"id": "a", "label": "code"}], labeller="ana")
    exported = lab.verdicts()
    lab.import_([{"id": "a", "label": "chat"}], labeller="ben")

    assert lab.import_(exported).labels == 0
    assert lab.import_(settled := [{"id": "a", "label": "code"}]).labels == 1
    assert list(lab.labels()["label"]) == ["code"]
    assert lab.import_([{"id": "a", "label": "chat"}], labeller="cy").ties == 1
    assert lab.import_(settled).labels == 0


def test_nobody_is_asked_to_settle_a_tie_whose_text_is_deleted(lab):
    with_hard_requests(lab, 20)
    lab.import_([{"id": "old", "text": "Old", "session": "s", "classifier": "llm", "verdict": "a"}])
    tie(lab, ["old"])
    lab.forget(session="s")

    results = lab.overview(), lab.compare(), lab.tune_threshold()

    assert len(lab.label(ties=True)) == 4
    assert all("lab.label(4, ties=True" in str(result) for result in results)


def test_a_list_of_requests_says_which_lack_a_label_for_a_tie(lab):
    with_hard_requests(lab, 20)
    assert "tied on 1 of these" in str(lab.items(ids=["r0", "r1"]))
    assert "tied" not in str(lab.items(ids=["r1"]))


def test_a_share_is_refused_under_the_name_of_another_of_its_split(lab, fill, tmp_path):
    fill(30)
    lab.split_queue(["ana", "ben"], 10, overlap=1, sheets=tmp_path / "q.csv")
    lab.import_queue(fill_in(tmp_path / "q-ana.csv", "code"), labeller="ANA")
    bens = fill_in(tmp_path / "q-ben.csv", "chat")

    with pytest.raises(DataError, match="was made for `ben`"):
        lab.import_queue(bens, labeller="ana")

    assert set(lab.labels()["label"]) == {"code"}
    assert lab.import_queue(bens, labeller="cy").ties == 10
