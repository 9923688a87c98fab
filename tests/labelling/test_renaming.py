import json

import pytest

from routelab.core.errors import DataError
from tests.support import cli, write_rows

SETS = [["a"], ["a", "b"], ["b", "c"], []]


@pytest.fixture
def rows(lab, tmp_path):
    rows = [
        {"id": f"{label}{verdict}", "label": label, "classifier": "x", "verdict": verdict}
        | {"probabilities": dict.fromkeys("abc", 0.25) | {verdict: 0.5}}
        for label in "abc"
        for verdict in "abc"
    ]
    rows += [{"id": f"s{n}", "axis": "tags", "label": it} for n, it in enumerate(SETS)]
    lab.import_(path := write_rows(tmp_path / "rows.jsonl", rows))
    return path


def labels(lab):
    return "".join(lab.labels("domain").sort_values("id")["label"])


def tags(lab):
    return [json.loads(it) for it in lab.labels("tags").sort_values("id")["label"]]


def test_a_rename_reaches_labels_verdicts_and_later_files(lab, rows, tmp_path):
    assert not cli("label", "--rename", " A =z", "--store", lab.store.name, "--json").json["merged"]
    assert labels(lab) == "zzzbbbccc" and set(lab.verdicts()["verdict"]) == set("zbc")
    assert lab.import_(rows).to_dict()["labels"] == 0
    lab.import_(write_rows(tmp_path / "later.jsonl", [{"id": "later", "label": "a"}]))
    assert labels(lab) == "zzzbbbcccz" and tags(lab) == SETS


def test_a_merge_counts_in_accuracy_and_can_be_taken_back(lab, rows):
    def accuracy():
        return lab.compare().to_dict()["classifiers"][0]["accuracy"]

    assert lab.rename_label("a", "b").to_dict()["merged"]
    assert accuracy() == pytest.approx(5 / 9)
    lab.rename_label("a", "a")
    assert labels(lab) == "aaabbbccc" and accuracy() == pytest.approx(3 / 9)


@pytest.mark.parametrize(
    ("steps", "expected", "expected_sets"),
    [
        (["az", "za"], "aaabbbccc", SETS),
        (["az", "zy"], "yyybbbccc", [["y"], ["b", "y"], ["b", "c"], []]),
        (["az", "zy", "ya"], "aaabbbccc", SETS),
        (["aA"], "AAAbbbccc", [["A"], ["A", "b"], ["b", "c"], []]),
        (["ab"], "bbbbbbccc", [["b"], ["b"], ["b", "c"], []]),
        (["ab", "bc"], "ccccccccc", [["c"], ["c"], ["c"], []]),
        (["ab", "ba"], "aaaaaaccc", [["a"], ["a"], ["a", "c"], []]),
        (["ab", "aa"], "aaabbbccc", SETS),
    ],
)
def test_chains_of_renames(lab, rows, steps, expected, expected_sets):
    for old, new in steps:
        lab.rename_label(old, new)
        lab.rename_label(old, new, axis="tags")
    assert (labels(lab), tags(lab)) == (expected, expected_sets)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("b", "a", '"a" was renamed to "z"'),
        ("a", "y", '"a" is now "z"'),
        ("bb", "y", 'Did you mean "b"'),
        ("b", " ", "1 to"),
    ],
)
def test_a_rename_that_would_mix_up_history_is_refused(lab, rows, old, new, cause):
    lab.rename_label("a", "z")
    with pytest.raises(DataError, match=cause):
        lab.rename_label(old, new)
    assert labels(lab) == "zzzbbbccc"


def test_the_answer_no_follows_its_label(lab, tmp_path):
    rows = [
        {"id": 1, "label": "urgent", "classifier": "x", "verdict": "urgent"},
        {"id": 2, "label": "calm", "classifier": "x", "verdict": "not urgent"},
    ]
    lab.import_(write_rows(tmp_path / "rows.jsonl", rows))
    lab.rename_label("urgent", "now")
    assert lab.compare().to_dict()["classifiers"][0]["accuracy"] == 1


def test_a_rename_reaches_a_set_that_arrives_later(lab, rows, tmp_path):
    lab.rename_label("a", "z", axis="tags")
    later = {"id": "later", "text": "later", "axis": "tags", "label": ["a", "new"]}
    lab.import_(write_rows(tmp_path / "later.jsonl", [later]))
    assert lab.labels("tags")["label"].iloc[-1] == '["new", "z"]'
