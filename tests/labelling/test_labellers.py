"""Several labellers: which label counts, corrections, splits, ties, and export and import."""

import random
from collections import Counter

import pandas as pd
import pytest

from routelab import Workbench
from routelab.core import times
from routelab.core.errors import DataError
from routelab.store import corrections, queries
from routelab.store.choices import assign_keys
from tests.formats.test_formats import HERE, unpacked
from tests.labelling.test_widget import stored
from tests.support import cli


def vote(lab, labeller, **labels):
    rows = [{"id": id_, "label": label} for id_, label in labels.items()]
    return lab.import_(rows, labeller=labeller)


def fill_in(path, label, rows=None):
    sheet = pd.read_csv(path, dtype=str)
    sheet.loc[sheet.index[:rows], "label"] = label
    sheet.to_csv(path, index=False)
    return path


def answer(queue, label, count=10_000):
    ids = []
    while queue.current and len(ids) < count:
        ids.append(queue.current.id)
        queue.label(label)
    return ids


def label_that_counts(events):
    """The rule, one label at a time."""
    cast, corrected = {}, None
    for labeller, label, is_correction in events:
        if is_correction or labeller is None:
            cast, corrected = {None: label}, label if is_correction else None
        else:
            cast[labeller] = label
    (first, most), *others = Counter(cast.values()).most_common()
    return corrected or (None if others and others[0][1] == most else first)


@pytest.mark.slow
def test_every_reader_follows_the_rule_and_an_export_keeps_it(lab, tmp_path):
    choose = random.Random(0)
    people = ["ana", "ben", "cy", "di"] * 2 + [None]
    events = {
        f"i{number}": [
            (choose.choice(people), choose.choice("abc"), choose.random() < 0.1)
            for _ in range(choose.randint(1, 6))
        ]
        for number in range(150)
    }
    lab.import_([{"id": id_, "text": id_, "classifier": "m", "verdict": "a"} for id_ in events])
    for turn in range(6):
        rows = [(id_, *given[turn]) for id_, given in events.items() if turn < len(given)]
        frame = pd.DataFrame(rows, columns=["id", "labeller", "label", "label_correction"])
        flags = {"label_saw_verdicts": frame["label_correction"]}
        lab.import_(frame.assign(labelled_at=f"2026-09-0{turn + 1}", **flags))
    outcomes = {id_: label_that_counts(given) for id_, given in events.items()}
    expected = {id_: label for id_, label in outcomes.items() if label}
    assert stored(lab) == lab.verdicts().set_index("id")["label"].dropna().to_dict() == expected
    assert lab.overview().tables()["Labels"]["labels"].sum() == len(expected)
    compared = lab.compare().to_dict()
    assert compared["classifiers"][0]["accuracy"] == pytest.approx(
        list(expected.values()).count("a") / len(expected)
    )
    assert len(lab.label(ties=True)) == len(events) - len(expected) > 5

    files = [lab.export(what, tmp_path / f"{what}.csv").file for what in ("verdicts", "labels")]
    assert lab.import_(files).labels == 0
    with Workbench(tmp_path / "copy.db", progress=False) as copy:
        copy.import_(files)
        assert stored(copy) == expected
        assert copy.compare().to_dict() == compared
        assert copy.agreement()["alpha"] == pytest.approx(lab.agreement()["alpha"])


@pytest.mark.slow
def test_votes_count_across_imports_sheets_and_widgets(lab, fill, tmp_path):
    fill(1)
    lab.split_queue(["ana", "ben"], overlap=1)
    lab.label(labeller="ANA").label("code")
    lab.export_queue(sheet := tmp_path / "ben.csv", labeller="ben")
    assert (lab.import_queue(fill_in(sheet, "chat")).ties, stored(lab)) == (1, {})
    assert lab.label().current is None
    assert vote(lab, "cy", i0="chat").conflicts == 1 and stored(lab) == {"i0": "chat"}
    lab.set_label("i0", "code", labeller="ana")
    vote(lab, "di", i0="chat")
    assert stored(lab) == {"i0": "code"}


def test_a_merge_settles_a_tie_between_the_merged_labels(lab, fill):
    fill(3)
    vote(lab, "ana", i0="code")
    assert vote(lab, "ben", i0="coding").ties == 1
    lab.rename_label("coding", "code")
    assert stored(lab) == {"i0": "code"}


@pytest.mark.parametrize("column", ["annotator", "labeller"])
def test_a_tools_own_ids_for_one_text_give_votes(lab, column):
    rows = [(1, "ana", "code"), (2, "ben", "chat"), (3, "cy", "code"), (4, "ana", "math")]
    frame = pd.DataFrame(rows, columns=["id", column, "label"]).assign(text="Fix my loop")
    lab.import_(frame)
    assert stored(lab) == {"1": "code", "4": "math"}
    assert lab.import_(frame).labels == 0


def test_a_file_of_a_released_store_does_not_outvote_later_corrections(tmp_path):
    with Workbench(unpacked(HERE / "store-0001", tmp_path), progress=False) as lab:
        old = lab.labels().iloc[:1][["id", "axis", "label", "label_source"]]
        lab.import_(old[["id", "axis"]].assign(label="mended"))
        before = lab.labels()
        assert lab.import_(old.assign(labeller="ana")).labels == 0
        pd.testing.assert_frame_equal(lab.labels(), before)


@pytest.mark.slow
def test_a_correction_keeps_its_weight_and_compare_says_what_rests_on_it(lab, fill):
    fill(100)
    answer(lab.label(12), "math")
    before, chances = lab.compare(["first", "second"]), lab.labels().set_index("id")["chance"]
    said = (
        lab.verdicts().pivot(index="id", columns="classifier", values="verdict").loc[chances.index]
    )
    id_ = said.index[(said["first"] != said["second"]) & (said != "math").all(axis=1)][0]
    done = cli("label", "--set", id_, said["first"][id_], "--store", lab.store.name, "--json").json
    assert (done["previous"], done["in_figures"]) == ("math", True)
    assert lab.labels().set_index("id")["chance"].to_dict() == chances.to_dict()

    after = lab.compare(["first", "second"])
    disagreements = (said["first"] != said["second"]).sum()
    assert after.pairs["difference"][0] - before.pairs["difference"][0] == pytest.approx(
        0.2 / disagreements  # They differ on a fifth of the traffic.
    )
    assert after.pairs["blind_difference"][0] == before.pairs["difference"][0]
    assert list(after.frame["blind_accuracy"]) == list(before.frame["accuracy"])
    assert "Without the 1 label corrected while seeing verdicts" in after.conclusion()


def test_a_label_picked_by_eye_counts_once_every_request_has_one(lab, fill):
    fill(4)
    lab.import_([{"id": "i0", "label": "code"}])
    assert lab.set_label("i1", "code", at_random=True).in_figures
    assert not lab.set_label("i2", "code").in_figures
    assert (lab.compare()["labels"], len(stored(lab))) == (2, 3)
    lab.set_label("i3", "code")
    assert lab.compare()["labels"] == 4


def test_undoing_a_correction_restores_the_votes_and_the_choices(lab, fill):
    fill(3)
    vote(lab, "ana", i0="code")
    with pytest.raises(DataError, match='Did you mean "chat"'):
        lab.set_label("i0", "caht")
    with pytest.raises(DataError, match="No request has"):
        lab.set_label("i9", "chat")
    with lab.store.write() as connection:
        axis = queries.find_axis(connection, None)
        done = corrections.correct(connection, axis, 1, "caht", new_label=True)
        assert corrections.undo(connection, done)
    assert stored(lab) == {"i0": "code"} and "caht" not in lab.label(1).choices


@pytest.mark.slow
def test_a_split_gives_even_shares_with_the_chosen_overlap(lab, fill, tmp_path):
    fill(100)
    split = ("--split", "ana,ben", "-n", 10, "--overlap", 0.4, "--export", tmp_path / "q.csv")
    assert cli("label", *split, "--store", lab.store.name, "--json").json["shared"] == 4
    ana, ben = (set(pd.read_csv(tmp_path / f"q-{name}.csv")["text"]) for name in ("ana", "ben"))
    assert (len(ana), len(ben), len(ana & ben)) == (7, 7, 4)
    assert not {card.text for card in lab.label(20).cards()} & (ana | ben)

    assert lab.import_queue(fill_in(tmp_path / "q-ana.csv", "code")).skipped == 0
    halfway = lab.labels().set_index("id")["chance"]
    queue = lab.label(labeller="ben")
    queue.skip()
    queue.undo()
    queue.label("math")
    queue.undo()
    assert len(answer(queue, "chat")) == 7
    assert sorted(stored(lab).values()) == ["chat"] * 3 + ["code"] * 3

    ties = lab.label(ties=True, labeller="cy")
    assert ties.current.votes == "ana: code, ben: chat"
    ties.label("math")
    ties.undo()
    ties.label("math")
    assert lab.export_queue(sheet := tmp_path / "ties.csv", ties=True).items == 3
    assert lab.import_queue(fill_in(sheet, "math")).labels == 3
    assert lab.import_queue(sheet).labels == 0

    with Workbench(tmp_path / "alone.db", progress=False) as alone:
        alone.import_(tmp_path / "verdicts.jsonl")
        answer(alone.label(10), "code")
        split, whole = (
            bench.labels().set_index("id")["chance"].to_dict() for bench in (lab, alone)
        )
        assert split == pytest.approx(whole)
    assert all(0 < chance < split[id_] for id_, chance in halfway.items())


def test_a_new_split_takes_back_what_nobody_answered(lab, fill):
    fill(6)
    lab.split_queue(["ana", "ben"], overlap=0)
    answer(lab.label(labeller="ana"), "code")
    assert lab.split_queue(["ana", "cy"], overlap=0).items == 3
    assert lab.label(labeller="ben").current is None


def test_two_exports_differ_until_the_first_is_given_back_or_lapses(
    lab, fill, tmp_path, monkeypatch
):
    def export(name):
        return set(pd.read_csv(lab.export_queue(tmp_path / name, 5).file)["text"])

    fill()
    first, second = export("1.csv"), export("2.csv")
    assert not first & second
    lab.import_queue(tmp_path / "1.csv")
    assert export("3.csv") == first
    now = times.now
    monkeypatch.setattr(times, "now", lambda: now() + 15 * 86_400_000_000)
    assert export("4.csv") == first


def test_two_people_with_copies_of_one_sheet_both_keep_their_labels(lab, fill, tmp_path):
    fill()
    lab.export_queue(sheet := tmp_path / "queue.csv", 2)
    lab.import_queue(fill_in(sheet, "code"), source="ana")
    lab.import_queue(fill_in(sheet, "chat", 1), source="ben")
    assert list(stored(lab).values()) == ["code"] and len(lab.labels(everyone=True)) == 4


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"labellers": ["ana", " Ana"]}, "different labellers"),
        ({"labellers": ["ana", " "]}, "name has 1 to"),
        ({"labellers": ["ana", "ben"], "overlap": 20}, "from 0 to 1"),
        ({"labellers": ["a/b", "a b"], "sheets": "q.csv"}, "one file name"),
    ],
)
def test_an_impossible_split_is_refused(lab, fill, arguments, cause):
    fill(3)
    with pytest.raises(DataError, match=cause):
        lab.split_queue(**arguments)


def test_a_digit_label_has_its_own_key_and_no_other_label_has_a_digit():
    assert assign_keys([*"0123", "10", "other"], {}) == {
        **{digit: digit for digit in "0123"},
        **{"10": "a", "other": "b"},
    }


def test_keys_stay_when_a_label_is_added_renamed_or_taken_back(lab, fill):
    def keys(queue):
        return {name: key for name, _, key in queue._view_state()["choices"]}

    fill()
    queue = lab.label(5)
    assert (before := keys(queue)) == {"chat": "1", "code": "2", "math": "3"}
    queue.label("alram")
    queue.undo()
    assert keys(queue) == keys(lab.label(1)) == before
    queue.label("alarm")
    lab.rename_label("chat", "talk")
    assert list(keys(lab.label(1)).items()) == list(
        zip(["talk", "code", "math", "alarm"], "1234", strict=True)
    )
