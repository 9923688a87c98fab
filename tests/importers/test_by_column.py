"""Reading a table by column gives the store that reading it row by row gives."""

import json
import random

import pandas as pd
import pytest
from sqlalchemy import select

from routelab import Workbench
from routelab.core import times
from routelab.core.errors import DataError
from routelab.lab.importing import table_files
from routelab.lab.importing.rows import RowReader
from routelab.store import held_rows, schema
from routelab.store.ingest import Ingest

CELLS = {
    "system": [None, None, "", "Be brief."],
    "session": [None, "s1", "s2"],
    "timestamp": [None, "2026-01-02T03:04:05Z", "2026-02-03"],
    "axis": [None, "domain", "Effort"],
    "label": [None, "code", "Code", "chat", "1"],
    "label_source": [None, "first", "second"],
    "labelled_at": [None, None, "2026-03-01", "2026-03-02"],
    "chance": [None, None, "0.5"],
    "classifier": ["llm", "local", "llm", None],
    "verdict": ["code", "chat", "unmatched", None],
    "confidence": [None, "0.5", "90%"],
    "probabilities": [None, '{"code": 0.7, "chat": 0.3}', '{"chat": 0.6, "math": 0.4}'],
    "latency_ms": [None, "12", "1.5 s"],
    "rationale": [None, "match", "it has a stack trace", "'=1+1"],
    "judged_at": [None, "2026-04-01"],
    "in_sample": [None, "true"],
}


def random_rows(rng, with_ids):
    columns = ["label", "verdict", "session", *rng.sample(sorted(CELLS), 9)]
    rows = []
    for _ in range(120):
        number = rng.randrange(25)
        row = {"id": f"r{number}"} if with_ids else {}
        row["text"] = f"request {number % 20}\nin two lines"
        row |= {name: rng.choice(CELLS[name]) for name in columns}
        rows += [row] * rng.choice([1, 1, 2])
    return rows


def as_source(rows, kind, folder):
    frame, path = pd.DataFrame(rows), folder / f"rows.{kind}"
    if kind == "frame":
        return frame
    if kind == "jsonl":  # Rows differ in their keys.
        known = ({name: cell for name, cell in row.items() if cell is not None} for row in rows)
        path.write_text("".join(json.dumps(row) + "\n" for row in known))
    else:
        getattr(frame, f"to_{kind}")(path, index=False)
    return path


def contents(lab):
    with lab.store.read() as connection:
        return {
            table.name: connection.execute(select(table).order_by(*table.primary_key)).all()
            for table in schema.metadata.tables.values()
        }


def imported(path, source):
    """Import, import again, forget a session and import once more."""
    lab = Workbench(path)
    summaries = [lab.import_(source, axis="domain").facts for _ in range(2)]
    before = contents(lab)
    lab.forget(session="s1")
    summaries.append(lab.import_(source, axis="domain").facts)
    return summaries, before, contents(lab)


@pytest.mark.slow
@pytest.mark.parametrize("with_ids", [False, True])
@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet", "frame"])
def test_columns_and_rows_give_one_store(tmp_path, monkeypatch, kind, with_ids):
    monkeypatch.setattr(times, "now", lambda: 1_800_000_000_000_000)
    source = as_source(random_rows(random.Random(f"{kind}{with_ids}"), with_ids), kind, tmp_path)
    with monkeypatch.context() as patch:
        patch.delattr(RowReader, "_read_rows")
        by_column = imported(tmp_path / "columns.db", source)
    monkeypatch.setattr(RowReader, "_columns", lambda self, block: None)

    assert by_column == imported(tmp_path / "rows.db", source)


@pytest.mark.slow
def test_rows_without_ids_pair_across_blocks_and_parts(tmp_path, monkeypatch):
    source = as_source(random_rows(random.Random(0), with_ids=False), "csv", tmp_path)
    whole, split = Workbench(tmp_path / "whole.db"), Workbench(tmp_path / "split.db")
    expected = whole.import_(source, axis="domain").facts
    monkeypatch.setattr(table_files, "_CHARS_A_BLOCK", 2_000)
    monkeypatch.setattr(held_rows, "_TEXTS_A_BUCKET", 8)
    monkeypatch.setattr(held_rows, "_ROWS_A_PART", 1)
    monkeypatch.setattr(held_rows, "_BYTES_IN_MEMORY", 1)
    sizes, add = [], Ingest._add_verdicts_by_text
    monkeypatch.setattr(
        Ingest,
        "_add_verdicts_by_text",
        lambda self, rows: sizes.append(len(rows)) or add(self, rows),
    )

    first, again = (split.import_(source, axis="domain").facts for _ in range(2))

    assert max(sizes) < expected["verdicts"] / 2
    assert first["verdicts"] == expected["verdicts"]
    assert again["repeats"] == again["rows"] == expected["rows"]
    columns = ["text", "axis", "classifier", "verdict", "confidence"]
    stored = [sorted(map(repr, lab.verdicts()[columns].to_numpy())) for lab in (whole, split)]
    assert stored[0] == stored[1]


def test_a_bad_cell_in_a_later_block_is_named_by_its_line(lab, tmp_path):
    lines = ["text,classifier,verdict,confidence"]
    lines += [f'"request {number}\nin two lines",llm,code,0.5' for number in range(600)]
    path = tmp_path / "verdicts.csv"
    path.write_text("\n".join([*lines, "last,llm,code,7", ""]))

    with pytest.raises(DataError, match=r'verdicts.csv:1202: confidence "7" is not between'):
        lab.import_(path)
    assert lab.import_(path, skip_bad_rows=True).facts["verdicts"] == 600


def test_cells_that_python_finds_equal_stay_apart(lab):
    answers = [1, True, "a\0b", "a\0c"]
    lab.import_([{"text": repr(cell), "classifier": "llm", "verdict": cell} for cell in answers])

    assert lab.verdicts()["verdict"].nunique() == len(answers)
