import csv

import pandas as pd
import pytest

from routelab import Workbench
from routelab.core.errors import DataError
from tests.support import write_rows

NAMES = [
    "NA",
    "none",
    "no",
    "007",
    "null",
    "nan",
    "1e3",
    "1.0",
    "True",
    "-1",
    "=1+1",
    "'@a",
    "日本",
]
TEXTS = [
    "=cmd()",
    "'=x",
    "+1 more",
    "-",
    "\tx",
    ' a;"b",\r\nc\n',
    "NA",
    "\ufeffx\u2028\x00y",
    "text",
]
FORMATS = ["csv", "tsv", "csv.gz", "jsonl", "jsonl.gz", "parquet"]


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    rows = [
        {
            "text": TEXTS[number % len(TEXTS)],
            "system": "-be brief",
            "session": name,
            "label": name,
            "classifier": "@c",
            "verdict": name,
            "confidence": 1 / 3,
            "probabilities": {name: 1 / 3, "other": 2 / 3},
            "cost_usd": 1.5e-7,
            "score": -0.5,
            "timestamp": "2026-09-17T10:11:12.123456+02:00",
        }
        for number, name in enumerate(NAMES)
    ]
    rows += [
        {
            "id": "007",
            "classifier": "c",
            "outcome": "failed",
            "rationale": "=down",
            "latency_ms": 0,
        },
        {"id": "7", "id_source": "s", "text": "cu…", "text_cut": True, "verdict": "unmatched"},
        {"id": "t", "axis": "tags", "label": ["b", "a,c"], "verdict": [], "chance": 0.25},
    ]
    with Workbench(folder / "store.db", progress=False) as lab:
        lab.import_(write_rows(folder / "rows.jsonl", rows))
        yield lab


def test_names_stay_what_they_are(full):
    assert sorted(full.labels("domain")["label"]) == sorted(NAMES)


@pytest.mark.parametrize("what", ["verdicts", "labels"])
@pytest.mark.parametrize("suffix", FORMATS)
def test_an_export_imports_back_unchanged(full, lab, tmp_path, what, suffix):
    full.export(what, path := tmp_path / f"out.{suffix}")
    assert lab.import_(path).notes == []
    pd.testing.assert_frame_equal(getattr(lab, what)(), getattr(full, what)())
    again = full.import_(path)
    assert (again.items, again.verdicts, again.labels) == (0, 0, 0)


def test_no_cell_of_a_csv_is_a_formula(full, tmp_path):
    full.export("verdicts", path := tmp_path / "out.csv")
    with path.open(newline="") as file:
        starts = {
            cell for row in csv.reader(file) for cell in row if cell.startswith(tuple("=+-@\t\r"))
        }
    assert starts == {"-1", "-0.5"}


def test_an_export_without_text_holds_none(full, tmp_path):
    full.export("verdicts", path := tmp_path / "out.jsonl", include_text=False)
    assert not any(word in path.read_text() for word in ("cmd", "brief", "down"))


def test_texts_join_an_export_that_had_none(full, lab, tmp_path):
    full.export("verdicts", path := tmp_path / "out.csv", include_text=False)
    lab.import_(path)
    lab.import_(write_rows(tmp_path / "texts.jsonl", [{"text": "NA"}]))
    assert len(lab.verdicts()) == len(full.verdicts())


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_an_empty_export_is_a_file_that_imports(full, tmp_path, suffix):
    assert full.export("verdicts", path := tmp_path / f"out.{suffix}", until="2000-01-01").rows == 0
    assert full.import_(path).rows == 0


def test_a_refused_export_leaves_the_old_file(full, tmp_path):
    (path := tmp_path / "out.csv").write_text("mine")
    with pytest.raises(DataError, match="nobody"):
        full.export("verdicts", path, classifiers="nobody")
    assert path.read_text() == "mine" and list(tmp_path.iterdir()) == [path]
