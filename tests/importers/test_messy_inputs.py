"""What pandas, NumPy and databases make of a table on its way to the import."""

import numpy as np
import pandas as pd
import pytest

from routelab.core.errors import DataError
from tests.importers.test_general_reader import LABELS, TEXTS, TURNS, read

LABELLED = pd.DataFrame({"text": TEXTS, "label": LABELS})
JUDGED = pd.DataFrame({"text": TEXTS, "classifier": "llm", "verdict": LABELS})


def as_csv(frame, tmp_path):
    frame.to_csv(tmp_path / "table.csv", index=False)
    return tmp_path / "table.csv"


def test_numpy_arrays_and_durations_in_a_csv_file(tmp_path):
    frame = pd.DataFrame(
        {
            "text": [np.array(TURNS)],
            "classifier": "llm",
            "verdict": [np.array(["it's", "a' 'b", "sql"])],
            "latency_ms": pd.to_timedelta([61.2], unit="s"),
        }
    )
    (record,) = read(as_csv(frame, tmp_path), axis="tags")
    assert (record.text, record.system) == ("Fix my loop", "Be brief.")
    assert record.verdict.value == '["a\' \'b", "it\'s", "sql"]'
    assert record.verdict.latency_ms == 61_200


def test_bytes_are_text():
    assert read([{"text": "café".encode()}])[0].text == "café"
    with pytest.raises(DataError, match="not UTF-8"):
        read([{"text": b"\xff"}])


def test_a_call_with_an_outcome_and_no_verdict_is_kept_without_a_classifier_column(lab):
    outcomes = ["answered", "failed", "declined", None]
    rows = {"text": list("abcd"), "verdict": ["code", None, None, None], "outcome": outcomes}
    lab.import_(pd.DataFrame(rows), classifier="llm")
    assert lab.verdicts()["outcome"].tolist() == outcomes[:3]


def test_a_series_of_labels_is_not_a_list_of_prompts():
    labels = LABELLED.set_index("text")["label"]
    assert [(row.text, row.label) for row in read(labels)] == list(zip(TEXTS, LABELS, strict=True))
    with pytest.raises(DataError, match='no column "text"'):
        read(LABELLED["label"])


@pytest.mark.parametrize("form", ["upper", "lower", "flattened"])
def test_an_export_is_recognised_after_a_change_of_headers(tmp_path, form):
    prompt = {"type": "user", "uuid": "u", "sessionId": "s", "isSidechain": False}
    prompt["message"] = {"role": "user", "content": [{"type": "text", "text": "Fix my loop"}]}
    reply = {"role": "assistant", "content": [{"type": "text", "text": "Done"}]}
    rows = [
        prompt,
        prompt | {"uuid": "v", "isSidechain": True},
        prompt | {"type": "assistant", "uuid": "w", "message": reply},
    ]
    given = pd.json_normalize(rows)
    if form != "flattened":
        given = as_csv(pd.DataFrame(rows).rename(columns=getattr(str, form)), tmp_path)
    assert [(row.id, row.text, row.session) for row in read(given)] == [("u", "Fix my loop", "s")]


def test_details_may_repeat_the_whole_name_of_an_answer_column():
    frame = pd.DataFrame({"text": ["a"], "pred_m": "code", "pred_m_confidence": 1.0})
    assert [(row.verdict.classifier, row.verdict.confidence) for row in read(frame)] == [("m", 1)]


def test_outcomes_are_mapped_by_either_name():
    rows = [{"text": "a", "small": 0, "large": 0.75}]
    records = read(rows, columns={"weak_ok": "small", "strong_ok": "large"})
    assert [row.label for row in records if row.label] == ["no", "0.75"]


@pytest.mark.parametrize("earlier", [LABELLED, JUDGED.assign(classifier="old", label=LABELS)])
@pytest.mark.slow
def test_rows_with_ids_join_requests_stored_without(lab, earlier):
    lab.import_(earlier)
    later = pd.concat([JUDGED, JUDGED[:1]]).assign(id=list("abcd"))
    assert "now have this file's ids: 3" in str(lab.import_(later))
    rows = lab.verdicts().query("classifier == 'llm'").sort_values("id")
    assert rows["id"].tolist() == list("abcd")
    assert rows["label"].tolist()[:3] == LABELS
    assert "Added 0 requests, 0 verdicts" in lab.import_(later, earlier).conclusion()


def test_other_requests_with_the_same_text_stay_apart(lab):
    lab.import_(JUDGED.assign(session="one"))
    other = JUDGED.assign(id=list("abc"), session="two")
    assert "Added 3 requests" in lab.import_(other).conclusion()
    assert "Added 3 requests" in lab.import_(other.assign(session="one"), source="x").conclusion()


def test_a_request_on_a_labelling_sheet_keeps_its_id(lab, tmp_path):
    lab.import_(JUDGED)
    before = set(lab.verdicts()["id"])
    lab.export_queue(tmp_path / "queue.csv")
    summary = lab.import_(JUDGED.assign(id=list("abc"), classifier="new"))
    assert "drawn for labelling" in str(summary)
    assert before < set(lab.verdicts()["id"])


def test_ids_that_match_nothing_are_reported(lab):
    lab.import_(JUDGED.assign(id=list("abc")))
    summary = lab.import_({"id": ["a", "z"], "label": ["code", "chat"]})
    assert "new requests with no text: 1, such as z." in str(summary)


def test_whole_numbers_with_a_gap_are_the_same_labels(lab, tmp_path):
    lab.import_(as_csv(LABELLED.assign(label=[1, 0, None]), tmp_path))
    lab.import_(JUDGED.assign(verdict=[1, 0, 1]))
    rows = lab.verdicts().dropna(subset="label")
    assert rows["label"].tolist() == rows["verdict"].tolist() == ["1.0", "0.0"]


def test_a_functions_answer_is_the_same_label_as_a_whole_number(lab):
    lab.import_(LABELLED[["text"]])
    lab.run(functions={"mine": lambda texts: ["1.0"] * len(texts)}, axis="domain")
    lab.import_(LABELLED.assign(label=1))
    rows = lab.verdicts()
    assert rows["label"].tolist() == rows["verdict"].tolist()


@pytest.mark.parametrize("columns", [["id", "text"], ["id"], ["text"]])
def test_votes_by_id_and_by_text_are_counted_together(lab, columns):
    requests = LABELLED.assign(id=list("abc"))
    files = [
        requests.assign(annotator="ann"),
        requests[[*columns, "label"]].assign(annotator="ben"),
        LABELLED.assign(annotator="cat", label="other"),
    ]
    lab.import_(*files)
    assert lab.labels().sort_values("id")["label"].tolist() == LABELS
    assert "0 requests, 0 verdicts and 0 labels" in lab.import_(*files).conclusion()
