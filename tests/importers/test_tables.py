"""Files as people and spreadsheets save them read as the clean one does, or say why not."""

import gzip
import json
from datetime import UTC, datetime

import openpyxl
import pandas as pd
import pytest

from routelab.core.errors import DataError
from routelab.lab.importing import cells
from routelab.lab.importing.rows import Findings, ImportOptions, RowReader
from tests.support import write_rows

CLEAN = '''\
text,label,classifier,verdict,confidence,latency_ms,timestamp
"Fix it, ""now""",NA,llm,none,0.95,1234,2026-09-17 12:00:00
Écris,007,llm,no,0.5,80.5,2026-09-23 00:00:00
'''
GERMAN = '''\
Text;Label;Classifier;Verdict;Confidence;Latency (ms);Timestamp
"Fix it, ""now""";NA;llm;none;0,95;1.234;17.09.2026 12:00
Écris;007;llm;no;0,5;80,5;23.09.2026
'''
HEADER, *BODY = CLEAN.splitlines(keepends=True)
ROWS = [
    ('Fix it, "now"', "NA", "llm", "none", 0.95, 1234, datetime(2026, 9, 17, 12)),
    ("Écris", "007", "llm", "no", 0.5, 80.5, datetime(2026, 9, 23)),
]
NAMES = HEADER.strip().split(",")
OBJECTS = [dict(zip(NAMES, row, strict=True)) for row in ROWS]
LINES = "".join(json.dumps(row, default=str) + "\n" for row in OBJECTS)


def read(path, **options):
    return list(RowReader(path, ImportOptions(**options), lambda: "domain", Findings()).records())


def rows_of(path, **options):
    return [
        (
            *(record.text, record.label, record.verdict.classifier, record.verdict.value),
            *(record.verdict.confidence, record.verdict.latency_ms),
            datetime.fromtimestamp(record.timestamp / 1e6, UTC).replace(tzinfo=None),
        )
        for record in read(path, **options)
    ]


def save(folder, text, name="file.csv"):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / name


SAME = {
    "clean.csv": CLEAN,
    "bom.csv": "\ufeff" + CLEAN,
    "windows.csv": CLEAN.replace("\n", "\r\n"),
    "old-mac.csv": CLEAN.replace("\n", "\r"),
    "german.csv": GERMAN,
    "hint.csv": "sep=;\n" + GERMAN,
    "title.csv": "Verdicts of September;;\nClassifier;llm\n;;\n" + GERMAN,
    "semicolons-and-points.csv": GERMAN.replace("1.234", "1234").replace("0,", "0."),
    "tabs.txt": GERMAN.replace(";", "\t"),
    "UPPER.CSV": HEADER.upper() + "".join(BODY),
    "empty-rows.csv": f"\n{HEADER},,,,,,\n{BODY[0]}\n{BODY[1]},,,\n",
    "trailing-commas.csv": CLEAN.replace("\n", ",,\n"),
    "joined.csv": HEADER + BODY[0] + HEADER + BODY[1],
    "fenced.csv": f"```csv\n{CLEAN}```\n",
    "units.csv": CLEAN.replace("0.95", "95 %").replace("1234", '"1,234 ms"'),
    "wide-digits.csv": CLEAN.replace("0.95", "０．９５"),
    "serial-days.csv": CLEAN.replace("2026-09-17 12:00:00", "46282.5"),
    "month-first.csv": CLEAN.replace("2026-09-17 12:00:00", "9/17/2026 12:00 PM"),
    "packed.csv.gz": gzip.compress(CLEAN.encode()),
    "lines.jsonl": "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
    "lines.json": LINES,
    "lines.log": LINES,
    "camel.jsonl": LINES.replace("latency_ms", "latencyMs"),
    "array.jsonl": json.dumps(OBJECTS, default=str, indent=2),
}


@pytest.mark.parametrize("name", SAME)
def test_a_variant_reads_as_the_clean_file(tmp_path, name):
    assert rows_of(save(tmp_path, SAME[name], name)) == ROWS


def test_a_workbook_with_notes_and_a_title(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Rows")
    for row in (["September"], [], [None, *map(str.title, NAMES)], *([None, *row] for row in ROWS)):
        sheet.append(row)
    book.save(path := tmp_path / "book.xlsx")
    assert rows_of(path) == ROWS
    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(DataError, match="several sheets"):
        read(path)


def test_parquet_with_typed_columns(tmp_path):
    pd.DataFrame(OBJECTS).to_parquet(path := tmp_path / "rows.parquet")
    assert rows_of(path) == ROWS


def test_options_settle_what_a_file_leaves_open(tmp_path):
    assert rows_of(save(tmp_path, CLEAN.encode("cp1252")), encoding="cp1252") == ROWS
    renamed = save(tmp_path, CLEAN.replace("text,label", "Prompt,Gold"))
    assert rows_of(renamed, columns={"text": "Prompt", "label": "gold"}) == ROWS
    doubtful = save(tmp_path, CLEAN.replace("2026-09-23", "3/9/2026"))
    assert rows_of(doubtful, date_order="dmy")[1][-1] == datetime(2026, 9, 3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.encode("cp1252"), "is not UTF-8 text"),
        (CLEAN.encode("utf-16"), "encoding='utf-16'"),
        (CLEAN.replace("2026-09-23", "3/9/2026"), r':3: timestamp "3/9/2026 .*`date_order`'),
        (CLEAN.replace("0.95", "95"), ':2: confidence "95" is not between 0 and 1'),
        (CLEAN.replace("0.95", "#DIV/0!"), ':2: confidence "#DIV/0!" is not a number'),
        (CLEAN.replace(",0.5,", ",0,5,"), ":3: this row has 8 cells"),
        (CLEAN.replace('""now"""', "now"), ":2: this row is not valid CSV"),
        (CLEAN.replace("text,", "prompt,"), "columns={'text': 'COLUMN'}"),
        (CLEAN.replace("verdict", "Label"), '"label" more than once'),
        ('text,verdict,latency_ms\na,b,"1,234"', "could mean 1234 or 1.234"),
        ("text;verdict;latency_ms\na;b;1.234", "could mean 1234 or 1.234"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "bytes",
)
def test_the_message_names_the_cause(tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        read(save(tmp_path, text))


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet", "a.csv.gz", "a.json", "a.pdf"])
def test_a_file_that_is_not_what_its_name_says(lab, tmp_path, name):
    with pytest.raises(DataError, match=name):
        lab.import_(save(tmp_path, CLEAN, name))


def test_a_table_or_a_log_inside_a_prompt_stays_text(lab, tmp_path):
    prompt = "Sort this:\nid,text,label,score\n2026-01-01T00:00:00Z INFO switchyard: hi\n"
    lab.import_(save(tmp_path, f'text,label\nfirst,a\n"{prompt}",b\n'))
    assert list(lab.labels()["text"]) == ["first", prompt]


def test_a_label_that_misses_its_text_is_pointed_out(lab, tmp_path):
    lab.import_(write_rows(tmp_path / "v.jsonl", [{"text": "a\nb", "verdict": "x"}]))
    summary = lab.import_(save(tmp_path, 'text,label\r\n"a\r\nb",x\r\n'))
    assert "match no stored request, and so were added as new: 1" in summary.notes[0]


def test_bad_rows_are_listed_when_skipped(lab, tmp_path):
    path = save(tmp_path, LINES + '{"text": \n[1]\n{"label": "x"}\n', "rows.jsonl")
    summary = lab.import_(path, skip_bad_rows=True)
    assert (summary.verdicts, summary.skipped) == (2, 3)
    assert [problem.split(":")[1] for problem in summary.problems] == ["3", "4", "5"]


def test_json_that_only_python_writes(tmp_path):
    line = (
        '{"id": 123456789012345678901234, "text": "a\\ud83d", "verdict": 1.0, "confidence": NaN}\n'
    )
    broken, long = read(save(tmp_path, line + '{"id": 123456789012345678901234}', "a.jsonl"))
    assert (broken.text, broken.verdict.value, broken.verdict.confidence) == ("a\ufffd", "1", None)
    assert broken.id == long.id == "123456789012345678901234"


def test_an_accent_is_one_name_however_it_is_composed():
    assert cells.read_name("re\u0301sume\u0301") == "résumé"
