"""`lab.items` against the figures that it explains, and against plain pandas."""

import pandas as pd
import pytest

from routelab import DataError, Workbench
from tests.support import cli

WRAPPED = "<system-reminder>\n" + "Be careful. " * 50 + "\n</system-reminder>\n"


def ids(table):
    return set(table["id"])


@pytest.mark.slow
def test_each_cell_has_the_count_of_the_confusion_matrix(lab, rows):
    matrix = lab.compare().confusion("llm")
    assert "(no answer)" in matrix.columns
    for (label, verdict), count in matrix.stack().items():
        cell = lab.items(classifier="llm", label=label, verdict=verdict)
        assert len(cell) == cell.total == count


def test_a_right_denial_is_on_the_diagonal_and_training_labels_are_left_out(lab):
    frame = pd.DataFrame(
        {
            "id": list("abcd"),
            "text": list("abcd"),
            "label": ["calm", "urgent", "urgent", "urgent"],
            "verdict": ["not urgent", "not urgent", "urgent", "not urgent"],
            "label_chosen": [False, False, False, True],
        }
    )
    lab.import_(frame, classifier="q")
    for (label, verdict), count in lab.compare().confusion().stack().items():
        assert len(lab.items(classifier="q", label=label, verdict=verdict)) == count
    assert ids(lab.items(label="urgent")) == set("bcd")
    assert "1 more request" in lab.items(wrong=True).notes[0]


@pytest.mark.parametrize(("name", "errors"), [("llm", ["429", "500"]), ("llm@v1", ["429"])])
def test_failures_have_their_errors_also_for_one_version(lab, name, errors):
    rows = {"id": ["a", "b"], "text": ["a", "b"], "version": ["v1", "v2"]}
    failed = pd.DataFrame(rows).assign(outcome="failed", verdict=None, rationale=["429", "500"])
    lab.import_(failed, classifier="llm")
    assert sorted(lab.items(classifier=name, outcome="failed")["rationale"]) == errors


def test_a_confidence_range_holds_what_its_calibration_bin_holds(lab, rows):
    for row in lab.calibration("small").reliability.itertuples():
        found = lab.items(classifier="small", confidence=(row.low, row.high))
        assert found["label"].notna().sum() == row.n


@pytest.mark.slow
def test_selections_equal_plain_filters(lab, rows):
    llm = rows[rows["classifier"] == "llm"]
    answers = rows.fillna({"verdict": ""}).groupby("id")["verdict"].nunique()
    in_berlin = llm["timestamp"].dt.tz_convert("Europe/Berlin").dt.strftime("%F") == "2026-03-29"
    assert in_berlin.sum() == 46
    expected = [
        (
            {"classifier": "llm", "wrong": True},
            llm.dropna(subset="label").query("label != verdict"),
        ),
        ({"outcome": "failed"}, llm[llm["outcome"] == "failed"]),
        ({"verdict": "MATH"}, rows[rows["verdict"] == "math"]),
        ({"disagree": True}, answers[answers > 1].reset_index()),
        ({"disagree": ["llm", "small"]}, answers[answers > 1].reset_index()),
        ({"session": "s3"}, llm[llm["session"] == "s3"]),
        ({"search": "REQUEST  11"}, llm[llm["text"].str.contains("Request 11")]),
        ({"night": "2026-03-29", "timezone": "Europe/Berlin"}, llm[in_berlin]),
        (
            {"since": "2026-03-29", "until": "2026-03-30", "timezone": "Europe/Berlin"},
            llm[in_berlin],
        ),
        ({"since": "2026-03-29T00:00+01:00", "until": "2026-03-30T00:00+02:00"}, llm[in_berlin]),
    ]
    for selection, wanted in expected:
        assert ids(lab.items(**selection)) == ids(wanted) != set(), selection
    assert lab.items(ids=["r7", "r2", "r9"])["id"].tolist() == ["r7", "r2", "r9"]
    assert lab.items(limit=2)["id"].tolist() == ["r239", "r238"]
    assert lab.items(classifier="llm", search=".*").empty and lab.items(ids=[]).empty


def test_a_failure_is_still_found_after_a_retry(lab, rows):
    retry = {"id": "r7", "classifier": "llm", "verdict": "code", "judged_at": "2030-01-01"}
    lab.import_([retry], axis="domain")
    failed = lab.items(classifier="llm", outcome="failed")
    assert len(failed) == 12 and failed.set_index("id")["outcome"]["r7"] == "answered"
    assert failed.notes == ["For 1 of these, the call failed and a later one worked."]


def test_likely_label_errors_are_those_that_the_classifiers_jointly_contradict(lab):
    said = {
        "both, unsure": [("chat", 0.6), ("chat", 0.6)],
        "both, sure": [("chat", 0.9), ("chat", 0.9)],
        "one backs the label": [("chat", 1), ("code", 0.1)],
        "they differ": [("chat", 1), ("math", 1)],
        "alone, sure": [("chat", 0.95)],
        "alone, unsure": [("chat", 0.5)],
    }
    lab.import_(
        [
            {"id": id_, "text": id_, "label": "code", "classifier": f"c{number}"}
            | {"verdict": verdict, "confidence": confidence}
            for id_, verdicts in said.items()
            for number, (verdict, confidence) in enumerate(verdicts)
        ]
    )
    found = lab.items(likely_label_errors=True)["id"].tolist()
    assert found == ["both, sure", "both, unsure", "alone, sure"]


def test_the_request_is_listed_and_searched_without_its_wrapping(lab):
    lab.import_([{"id": "a", "text": f"{WRAPPED}Grüße aus der STRASSE", "label": "chat"}])
    assert lab.items(search="straße")["text"].tolist() == ["Grüße aus der STRASSE"]
    assert lab.items(search="careful").empty


def test_withheld_text_is_neither_listed_nor_searched(lab, rows):
    with Workbench(lab.store.path, include_text=False) as private:
        assert "Request" not in private.items(wrong=True).to_csv()
        with pytest.raises(DataError, match="withheld"):
            private.items(search="Request")


@pytest.mark.parametrize(
    ("selection", "message"),
    [
        ({"label": "cod"}, 'Did you mean "code"'),
        ({"classifier": "lm"}, 'Did you mean "llm"'),
        ({"outcome": "fail"}, 'Did you mean "failed"'),
        ({"confidence": (90, 100)}, "from 0 to 1"),
        ({"confidence": 0.9}, "from 0 to 1"),
        ({"disagree": "llm"}, "two classifiers"),
        ({"ids": ["r1", "nope"]}, 'the id "nope"'),
        ({"night": "Monday"}, '`night` is "Monday"'),
        ({"timezone": "Mars"}, "not a zone"),
        ({"limit": -1}, "0 or more"),
    ],
)
def test_a_wrong_selection_is_explained(lab, rows, selection, message):
    with pytest.raises(DataError, match=message):
        lab.items(**selection)


def test_the_command_gives_the_same_requests(lab, rows):
    command = ["items", "--store", lab.store.path, "--between", "llm", "small"]
    command += ["--classifier", "llm", "--confidence", "0.2", "1"]
    table = lab.items(classifier="llm", disagree=True, confidence=(0.2, 1))
    document = cli(*command, "--json").json
    assert [row["id"] for row in document["items"]] == table["id"].tolist()
    printed = cli(*command).out
    assert printed.startswith(f"{len(table)} requests match. This lists 20")
    assert f"\n    {table['text'][0]}\n" in printed
