"""A verdict's reason code outlives its rationale."""

import gzip
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from routelab import Workbench

SAID = [
    ("answered", "match", "match"),
    ("declined", "no text", "no_text"),
    ("declined", "unlike the training texts", "unfamiliar"),
    ("answered", "no text", ""),
]
CODES = [code for _, _, code in SAID]


def codes(lab):
    return lab.verdicts()["reason_code"].fillna("").tolist()


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_codes_survive_forgetting_export_and_import(tmp_path, suffix):
    rows = [
        {"id": str(number), "text": f"text {number}", "session": "s", "classifier": "c"}
        | {"verdict": "code", "outcome": outcome, "rationale": rationale}
        for number, (outcome, rationale, _) in enumerate(SAID)
    ]
    (old_export := tmp_path / "old.jsonl").write_text("\n".join(map(json.dumps, rows)))
    with Workbench(tmp_path / "a.db", progress=False) as lab:
        lab.import_(old_export)
        lab.forget(session="s")
        lab.import_(old_export)
        assert codes(lab) == CODES
        lab.export("verdicts", tmp_path / f"new.{suffix}")
    with Workbench(tmp_path / "b.db", progress=False) as lab:
        lab.import_(tmp_path / f"new.{suffix}")
        assert codes(lab) == CODES


def test_the_upgrade_fills_codes_from_rationales(tmp_path):
    packed = Path(__file__).parents[1] / "formats/store-0001/store.db.gz"
    (path := tmp_path / "store.db").write_bytes(gzip.decompress(packed.read_bytes()))
    with closing(sqlite3.connect(path)) as connection, connection:
        for number, (outcome, rationale, _) in enumerate(SAID, 1):
            connection.execute(
                "UPDATE verdicts SET outcome = ?, rationale = ?, confidence = 1 WHERE id = ?",
                (0 if outcome == "answered" else 2, rationale, number),
            )
    with Workbench(path, progress=False) as lab:
        lab.overview()
    with closing(sqlite3.connect(path)) as connection:
        found = connection.execute("SELECT reason_code FROM verdicts WHERE id <= 4 ORDER BY id")
        assert [code or "" for (code,) in found] == CODES
