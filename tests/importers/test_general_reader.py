import json

import numpy as np
import pandas as pd
import pytest

from routelab import Workbench
from routelab.core.errors import DataError
from routelab.lab.importing.frames import as_source
from routelab.lab.importing.reading import read_table
from routelab.lab.importing.rows import Findings, ImportOptions
from routelab.lab.tuning.routes.forecasts import load_outcomes
from routelab.store.queries import Window
from tests.support import write_rows

TEXTS = ["Fix my loop", "Name my cat", "Add two primes"]
LABELS = ["code", "chat", "math"]
TURNS = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Fix my loop"}]


def read(given, **options):
    reading = read_table(as_source(given), ImportOptions(**options), lambda: "domain", Findings())
    return list(reading.records)


def test_the_same_data_gives_the_same_store_in_any_form(tmp_path):
    frame = pd.DataFrame(
        {
            "id": [7, 8, 9],
            "text": TEXTS,
            "label": pd.Categorical(["NA", None, "007"]),
            "classifier": "llm",
            "verdict": ["code", "chat", None],
            "confidence": np.array([0.9, np.nan, 0.3], dtype="float32"),
            "latency_ms": pd.array([5, None, 7], dtype="Int64"),
            "timestamp": pd.to_datetime(["2026-09-01 12:00+02:00", None, "2026-09-03 00:00+02:00"]),
        }
    )
    frame.to_csv(tmp_path / "a.csv", index=False)
    frame.to_parquet(tmp_path / "a.parquet")
    as_json = {"date_format": "iso", "double_precision": 6}
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True, **as_json)
    frame.to_json(tmp_path / "a.json", **as_json)
    frame.to_json(tmp_path / "split.json", orient="split", **as_json)
    expected = read(frame.set_index("id"), label_source="me")
    assert [(row.id, row.label, row.verdict.confidence) for row in expected] == [
        ("7", "NA", 0.9),
        ("8", None, None),
        ("9", "007", 0.3),
    ]
    for path in tmp_path.iterdir():
        for ours, theirs in zip(expected, read(path, label_source="me"), strict=True):
            theirs.line = ours.line
            assert theirs == ours, path.name

    stores = []
    for number, source in enumerate([frame, tmp_path / "a.csv"]):
        with Workbench(tmp_path / f"{number}.db", progress=False) as lab:
            lab.import_(source, label_source="me")
            stores.append(lab.verdicts())
    pd.testing.assert_frame_equal(*stores)


def test_a_list_holds_texts_rows_or_files(lab, tmp_path):
    assert lab.import_(["Why is package.json", "~nobody said so", "x" * 5000]).items == 3
    assert lab.import_([{"text": "a b", "label": np.str_("code")}, TURNS]).items == 2
    assert lab.import_({"text": ["c d"], "label": ["chat"]}, pd.Series(["e f"])).items == 2
    with pytest.raises(DataError, match=r"gone.csv is missing"):
        lab.import_([str(tmp_path / "gone.csv")])
    with pytest.raises(DataError, match="list:1: this row is not a text"):
        lab.import_([("a", "b")])


def test_a_sheet_may_come_back_as_a_dataframe(lab, tmp_path):
    lab.import_(TEXTS)
    sheet = pd.read_csv(lab.export_queue(tmp_path / "sheet.csv", 3).file)
    assert lab.import_queue(sheet.assign(label="code")).labels == 3


def test_paths_lead_into_json_even_in_a_csv_cell(tmp_path):
    rows = [{"in": {"user.text": "a b"}, "Output": [{"choice": "code", "took_s": 1.5}]}]
    columns = {
        "text": "in.user.text",
        "verdict": "Output[0].choice",
        "latency_ms": "Output.-1.took_s",
    }
    pd.DataFrame(rows).to_csv(tmp_path / "repr.csv", index=False)
    pd.DataFrame(rows).map(json.dumps).to_csv(tmp_path / "json.csv", index=False)
    (tmp_path / "page.json").write_text(json.dumps({"id": "p", "result": {"found": rows}}))
    for source in (rows, *tmp_path.iterdir()):
        [row] = read(source, columns=columns)
        assert (row.text, row.verdict.value, row.verdict.latency_ms) == ("a b", "code", 1500)
    with pytest.raises(DataError, match=r'no column "Output.0.choise".*output.0.choice'):
        read(rows, columns=columns | {"verdict": "Output.0.choise"})


def test_rows_under_several_keys_need_a_choice(tmp_path):
    document = {"train": [{"text": "a"}], "test": [{"text": "b"}]}
    (path := tmp_path / "splits.json").write_text(json.dumps(document))
    with pytest.raises(DataError, match=r"several keys \(train, test\)"):
        read(path)
    assert [row.text for row in read(path, columns={"rows": "test"})] == ["b"]


@pytest.mark.parametrize(
    "conversation",
    [
        TURNS,
        json.dumps({"messages": TURNS}),
        [{"from": "system", "value": "Be brief."}, {"from": "human", "value": "Fix my loop"}],
        [{"type": "system", "content": "Be brief."}, {"type": "human", "content": "Fix my loop"}],
        {"model": "m", "instructions": "Be brief.", "input": "Fix my loop"},
        {
            "systemInstruction": {"parts": [{"text": "Be brief."}]},
            "contents": [{"role": "user", "parts": [{"text": "Fix my loop"}]}],
        },
    ],
    ids=["chat", "text", "sharegpt", "langchain", "responses", "gemini"],
)
@pytest.mark.parametrize("column", ["text", "dialogue"])
def test_a_conversation_is_read_under_any_name(conversation, column):
    [row] = read([{column: conversation, "kind": ["code"]}], columns={"label": "kind"})
    assert (row.text, row.system, row.label) == ("Fix my loop", "Be brief.", "code")


def test_pairs_and_parts_are_conversations_too():
    rows = [
        {"text": [("user", "Fix my loop")]},
        {"text": [{"type": "text", "text": "Name my cat"}]},
    ]
    assert [row.text for row in read(rows)] == TEXTS[:2]


def test_hints_lead_to_a_whole_conversation_and_into_an_object(lab):
    with pytest.raises(DataError, match=r"""Fix my loop.*'text': 'event.call'"""):
        read([{"event": {"call": {"messages": TURNS}}}])
    [note] = lab.import_([{"text": {"question": "Fix my loop"}}]).notes
    assert "'text': 'text.question'" in note


def test_a_parsed_document_is_read_as_its_file_is():
    assert [row.text for row in read({"data": [{"text": "a"}, {"text": "b"}], "total": 2})] == [
        "a",
        "b",
    ]


def test_a_prompt_that_quotes_a_conversation_stays_text():
    texts = [json.dumps(TURNS), *TEXTS]
    assert [row.text for row in read(texts)] == texts


def test_classifiers_rows_about_one_conversation_are_one_request(lab):
    turns = [*TURNS, {"role": "assistant", "content": "ok"}, {"role": "user", "content": "More"}]
    rows = [{"messages": turns, "classifier": name, "verdict": "code"} for name in "ab"]
    summary = lab.import_(rows)
    assert (summary.items, summary.verdicts) == (1, 2)


def test_a_wide_frame_is_compared_in_one_go(lab, verdicts):
    frame = pd.DataFrame(
        {
            "text": TEXTS,
            "label": LABELS,
            "gpt-5.1": LABELS,
            "gpt-5.1 latency (s)": [1.5, 2, 0.25],
            "keyword": ["code", "code", "code"],
            "small_pred": ["code", None, "chat"],
            "reviewer_2": LABELS,
        }
    )
    summary = lab.import_(frame)
    assert (summary.items, summary.verdicts, summary.labels) == (3, 8, 3)
    assert "not read: reviewer_2." in summary.notes[-1]
    assert "`lab.compare()`" in summary.sentence
    assert verdicts("latency_ms", classifiers="gpt-5.1") == [(1500,), (2000,), (250,)]
    assert {"gpt-5.1", "keyword", "small"} <= set(lab.compare().frame["classifier"])
    assert lab.import_(frame).verdicts == 0


def test_one_confidence_column_is_given_to_none_of_several_classifiers():
    frame = pd.DataFrame({"text": TEXTS, "a_pred": LABELS, "b_pred": LABELS, "confidence": 0.5})
    assert [row.verdict.confidence for row in read(frame)] == [None] * 6


def test_a_plain_conversation_joins_the_request_with_its_text(lab):
    lab.import_({"text": TEXTS, "verdict": LABELS})
    assert lab.import_([{"messages": TURNS}]).items == 0


def test_columns_of_numbers_are_answers_only_when_named():
    frame = pd.DataFrame({"text": TEXTS, "label": [0, 1, 1], "a": [0, 1, 0], "b": [1, 1, 0]})
    assert not any(row.verdict for row in read(frame))
    rows = read(frame, columns={"verdict": ["a", "b"]})
    assert [(row.verdict.classifier, row.verdict.value) for row in rows[:2]] == [
        ("a", "0"),
        ("b", "1"),
    ]
    with pytest.raises(DataError, match='no column "c"'):
        read(frame, columns={"verdict": "a,c"})


@pytest.mark.parametrize(
    ("cells", "columns"),
    [
        ({"Latency (s)": 1.2}, {}),
        ({"latency_ms": "1.2 s"}, {}),
        ({"latency_s": "1200ms"}, {}),
        ({"latency_ms": pd.Timedelta(seconds=1.2)}, {}),
        ({"duration_seconds": 1.2}, {"latency_ms": "duration_seconds"}),
        ({"took": 1.2}, {"latency_s": "took"}),
        ({"latency_us": 1_200_000}, {}),
    ],
    ids=str,
)
def test_units(cells, columns):
    [row] = read([{"text": "a", "verdict": "b", **cells}], columns=columns)
    assert row.verdict.latency_ms == 1200


def test_a_duration_with_no_unit_that_looks_like_seconds_is_not_guessed():
    rows = [{"text": "a", "verdict": "b", "latency": 1.2}]
    with pytest.raises(DataError, match="'latency_s': 'latency'"):
        read(rows, columns={"latency_ms": "latency"})
    assert read(rows, columns={"latency_millis": "latency"})[0].verdict.latency_ms == 1.2


def test_grades_reach_the_tuner(lab):
    lab.import_({"text": TEXTS, "weak_ok": [0.25, 1, 0], "strong_ok": ["75%", True, 0.5]})
    with lab.store.read() as connection:
        outcomes = load_outcomes(connection, Window(), [])
    assert (list(outcomes.weak), list(outcomes.strong)) == ([0.25, 1, 0], [0.75, 1, 0.5])


def test_tags_split_at_a_hash_between_names():
    rows = read({"text": TEXTS, "label": ["sql#perf", "c##sql", "c#"]}, axis="tags")
    assert [json.loads(row.label) for row in rows] == [["perf", "sql"], ["c#", "sql"], ["c#"]]


def test_a_labelling_tools_ids_do_not_duplicate_stored_texts(lab):
    lab.import_({"id": [3, 1, 2], "text": TEXTS, "verdict": LABELS})
    summary = lab.import_({"id": [1, 2, 3], "text": TEXTS, "label": LABELS})
    assert (summary.items, summary.labels) == (0, 3)
    assert dict(lab.labels()[["id", "label"]].to_numpy()) == {"3": "code", "1": "chat", "2": "math"}


@pytest.mark.parametrize("times", [{}, {"labelled_at": "2026-09-01"}])
def test_the_majority_counts_and_every_vote_is_kept(lab, times):
    votes = {"text": "a b", "annotator": ["ann", "bo", "cy"], "label": ["code", "code", "chat"]}
    summary = lab.import_(frame := pd.DataFrame(votes | times))
    assert summary.conflicts == 1
    assert len(summary.notes) == 1
    assert list(lab.labels()["label"]) == ["code"]
    assert list(lab.labels(everyone=True)["labeller"]) == ["ann", "bo", "cy"]

    lab.import_({"text": ["a b"], "label": ["math"]})
    assert lab.import_(frame).labels == 0
    assert list(lab.labels()["label"]) == ["math"]


def test_requests_with_nothing_in_them_are_refused(lab):
    with pytest.raises(DataError, match=r"2 requests with no text.*'text': 'data.question'"):
        lab.import_(
            [{"id": n, "data": {"question": TEXTS[n]}, "answer": "It is so"} for n in (0, 1)]
        )
    assert not lab.store.exists()
    rows = [{"id": "a", "text": "Fix it"}, {"id": "b", "text": None}]
    with pytest.raises(DataError, match="no verdict: b"):
        lab.import_(rows)
    assert lab.import_(rows, skip_bad_rows=True).items == 1


def test_every_unread_column_is_named_with_a_hint_that_fits(lab):
    others = {f"Extra {n}": n for n in range(30)}
    frame = pd.DataFrame({"text": TEXTS, "trace_id": ["a", "b", "c"], "Topic": LABELS} | others)
    [note] = lab.import_(frame).notes
    assert all(name in note for name in frame.columns[1:])
    assert note.endswith("`columns={'label': 'Topic'}`.")


def test_a_dry_run_shows_rows_and_stores_nothing(lab, tmp_path):
    path = write_rows(tmp_path / "rows.jsonl", [{"messages": TURNS, "label": "code"}])
    summary = lab.import_(path, dry_run=True)
    assert summary.preview == [{"text": "Fix my loop", "axis": "domain", "label": "code"}]
    assert (summary.items, lab.store.exists()) == (1, False)


def test_an_old_workbook_is_named_as_such(lab, tmp_path):
    (path := tmp_path / "labels.xls").write_bytes(b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1")
    with pytest.raises(DataError, match=r"old \.xls format"):
        lab.import_(path)
