"""A file that is still being written invents nothing, and its later import sets all right."""

import csv
import io
import json
from contextlib import suppress

import pytest

from routelab import Workbench
from routelab.core.errors import DataError
from routelab.store import schema

ROWS = [
    {"id": "r1", "text": "fix it", "label": "code", "classifier": "llm", "verdict": "code"},
    {"id": "r2", "text": "hello", "label": "chat", "classifier": "llm", "verdict": "chat"},
    {"id": "r30", "text": 'a,\n"b', "label": "math", "classifier": "llm", "verdict": "law"},
]
MORE = {"confidence": "0.95", "session": "s12"}


def as_csv(columns):
    writer = csv.DictWriter(
        out := io.StringIO(), columns, extrasaction="ignore", lineterminator="\n"
    )
    writer.writeheader()
    writer.writerows(row | MORE for row in ROWS)
    return out.getvalue()


def save(folder, text, name="rows.csv"):
    (folder / name).write_bytes(text.encode())
    return folder / name


def contents(lab):
    tables = (lab.verdicts(), lab.labels().drop(columns="labelled_at"))
    with lab.store.read() as connection:
        sizes = [
            len(connection.execute(table.select()).all())
            for table in (schema.items, schema.texts, schema.classifiers, schema.labels)
        ]
    return [sorted(table.to_csv(index=False).splitlines()) for table in tables], sizes


@pytest.mark.slow
@pytest.mark.parametrize(
    "columns",
    [
        "text,label,classifier,verdict",
        "id,classifier,verdict,label,confidence",
        "id,classifier,verdict,label,text",
        "text,verdict,classifier",
        "text,classifier,verdict,session",
        "text,label",
        "label,id",
    ],
)
def test_the_finished_file_gives_the_right_store_after_every_cut(lab, tmp_path, columns):
    whole = as_csv(columns.split(","))
    for size in range(len(whole) - 9, len(whole) + 1):
        with suppress(DataError):  # Cut just after a line break inside quotes.
            lab.import_(save(tmp_path, whole[:size]))
        if "classifier" in columns:
            assert set(lab.verdicts()["classifier"]) <= {"llm", "rows"}
    with Workbench(tmp_path / "clean.db", progress=False) as clean:
        clean.import_(save(tmp_path, whole))
        assert contents(lab) == contents(clean)


def test_an_unquoted_text_that_was_cut_leaves_no_item_behind(lab, tmp_path):
    for text in ("label,text\na,one\nb,tw", "label,text\na,one\nb,two\n"):
        lab.import_(save(tmp_path, text))
    assert list(lab.labels()["text"]) == ["one", "two"]
    assert contents(lab)[1][:2] == [2, 2]


@pytest.mark.parametrize("last", ["c,ll", "c,llm", "c,llm,co", 'c,llm,"co', "c,llm,code,2026-0"])
def test_a_half_written_row_is_listed_and_the_others_are_imported(lab, tmp_path, last):
    text = f"text,classifier,verdict,timestamp\na,llm,code,\nb,llm,chat,\n{last}"
    summary = lab.import_(save(tmp_path, text))
    assert (summary.items, summary.verdicts, summary.skipped) == (2, 2, 1)
    assert "rows.csv:4: the last row seems half written" in summary.problems[0]


@pytest.mark.parametrize("short", ["b,ll", "b,llm,co", "b,other"])
def test_a_row_that_was_cut_in_the_middle_of_a_file_is_an_error(lab, tmp_path, short):
    text = f"text,classifier,verdict,confidence\na,llm,code,1\n{short}\nc,llm,chat,1\n"
    with pytest.raises(DataError, match=r"rows.csv:3: this row has \d of the header's 4 cells"):
        lab.import_(save(tmp_path, text))


@pytest.mark.parametrize(
    "text",
    [
        "text,label\na,code_review\nb,code\nc,code",
        'text,label\na,x\nb,y\n"c\nd","z"',
        "text,label,note\na,x\nb,y,unsure\nc,z",
    ],
)
def test_a_whole_file_needs_no_final_line_break(lab, tmp_path, text):
    summary = lab.import_(save(tmp_path, text))
    assert (summary.labels, summary.skipped) == (3, 0)
    longer = lab.import_(save(tmp_path, text + "\ne,x\n"))
    assert (longer.labels, longer.repeats) == (1, 3)


def test_a_quote_that_swallows_rows_is_still_an_error(lab, tmp_path):
    with pytest.raises(DataError, match=":3: this row is not valid CSV"):
        lab.import_(save(tmp_path, 'text,label\na,x\n"b,y\nc,x\nd,y'))


def test_a_label_given_meanwhile_keeps_its_item(lab, tmp_path):
    lab.import_(save(tmp_path, "id,text\n1,one\n2,tw"))
    lab.import_(save(tmp_path, "id,label\n2,mine\n", "labels.csv"))
    lab.import_(save(tmp_path, "id,text\n1,one\n2,two\n"))
    assert lab.labels()[["text", "label", "text_cut"]].values.tolist() == [["two", "mine", False]]


def test_a_half_written_json_line(lab, tmp_path):
    whole = "\n".join(map(json.dumps, ROWS))
    summary = lab.import_(save(tmp_path, whole[:-5], "rows.jsonl"))
    assert (summary.verdicts, summary.skipped) == (2, 1)
    summary = lab.import_(save(tmp_path, whole, "rows.jsonl"))
    assert (summary.verdicts, summary.skipped, summary.repeats) == (1, 0, 2)


def test_a_half_written_line_of_switchyards_stderr(lab, tmp_path):
    line = (
        "2026-01-01T00:00:0{}Z INFO switchyard: LLM request handled status=200 selected_model=big\n"
    )
    whole = line.format(1) + line.format(2)
    assert lab.import_(save(tmp_path, whole[:-2], "server.log")).items == 1
    assert lab.import_(save(tmp_path, whole, "server.log")).items == 1
