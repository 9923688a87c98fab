import csv

import openpyxl
import pytest

from routelab import Workbench
from routelab.core.errors import DataError
from tests.support import cli, write_rows

HOSTILE = [
    "=1+1",
    "+cmd|' /C calc'!A0",
    "@SUM(A1)",
    "-2+3",
    'a;b,"c"\r\nd',
    "\x00\x1b\uffff",
    "😀" * 40_000,
]


def load(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def save(path, rows, encoding="utf-8", **dialect):
    with path.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, **dialect).writerows(rows)
    return path


def by_text(lab):
    return lab.labels().set_index("text")["label"].to_dict()


@pytest.fixture
def sheet(lab, fill, tmp_path):
    """A sheet of ten rows, of which the first six are filled in."""
    fill()
    lab.export_queue(path := tmp_path / "queue.csv", 10)
    rows = load(path)
    for row, name in zip(rows[1:], ["code", "chat", "math"] * 2, strict=False):
        row[0] = name
    return save(path, rows)


RESAVED = {
    "as it is": lambda path, rows: save(path, rows),
    "semicolons": lambda path, rows: save(path, rows, "utf-8-sig", delimiter=";"),
    "tabs": lambda path, rows: save(path, rows, delimiter="\t"),
    "titles": lambda path, rows: save(path, [["My labels"], [], *rows, ["", "", "", ""]]),
    "shouting": lambda path, rows: save(path, [[f" {it.upper()} " for it in row] for row in rows]),
    "sorted": lambda path, rows: save(path, [rows[0], *sorted(rows[1:])]),
    "other columns": lambda path, rows: save(path, [[*row[::-1], "note"] for row in rows]),
    "a row twice": lambda path, rows: save(path, [*rows, rows[1]]),
}


@pytest.mark.parametrize("resave", RESAVED.values(), ids=RESAVED)
def test_a_resaved_sheet_reads_the_same_and_only_once(lab, sheet, resave):
    rows = load(sheet)
    facts = lab.import_queue(resave(sheet, rows)).to_dict()
    assert (facts["labels"], facts["blank"], facts["skipped"]) == (6, 4, 0)
    assert by_text(lab) == {row[1]: row[0] for row in rows[1:7]}
    assert lab.labels()["chance"].between(0, 1, "right").all()
    assert lab.import_queue(sheet).to_dict()["labels"] == 0
    assert [card.text for card in lab.label(4).cards()] == [row[1] for row in rows[7:]]


def test_typos_are_listed_and_nothing_is_stored(lab, sheet):
    rows = load(sheet)
    rows[2][0], rows[4][0] = "cahat", "legal"
    ran = cli("label", "--import", save(sheet, rows), "--store", lab.store.name)
    assert ran.code == 2 and by_text(lab) == {}
    assert all(it in ran.err for it in (":3: ", 'Did you mean "chat"', ":5: ", "--new-labels"))
    assert "cahat" not in lab.label(1).choices
    assert lab.import_queue(sheet, new_labels=True).to_dict()["labels"] == 6


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda rows: [*rows, ["math", *rows[1][1:]]], ":12: line 2 gives the same item another"),
        (lambda rows: [*rows, ["math", "mine", "domain", ""]], ":12: .* not as it was exported"),
        (lambda rows: [*rows, ["math", "", "domian", rows[1][3]]], ':12: .*no axis "domian"'),
        (lambda rows: [*rows, ["math", "", "domain", "item-1-000000"]], ":12: .*not in this store"),
        (lambda rows: [row[:3] for row in rows], "no column item"),
        (lambda rows: rows[:1], "holds no rows"),
    ],
)
def test_a_damaged_sheet_is_refused_with_the_cause(lab, sheet, spoil, cause):
    with pytest.raises(DataError, match=cause):
        lab.import_queue(save(sheet, spoil(load(sheet))))
    assert by_text(lab) == {}


def test_a_blank_above_the_last_label_is_a_skip_until_it_is_filled(lab, sheet, tmp_path):
    rows = load(sheet)
    rows[2][0] = ""
    assert lab.import_queue(save(tmp_path / "gap.csv", rows)).to_dict()["skipped"] == 1
    assert lab.import_queue(sheet).to_dict()["labels"] == 1
    assert lab.labels()["chance"].notna().sum() == 6


def test_an_old_sheet_does_not_undo_a_correction(lab, sheet, tmp_path):
    lab.import_queue(sheet)
    rows = load(sheet)
    rows[1][0] = "math"
    assert lab.import_queue(save(tmp_path / "new.csv", rows)).to_dict()["corrected"] == 1
    assert lab.import_queue(sheet).to_dict()["superseded"] == 1
    assert by_text(lab)[rows[1][1]] == "math"


def test_a_label_that_was_taken_back_can_be_given_in_a_sheet(lab, sheet, tmp_path):
    lab.import_queue(save(tmp_path / "blank.csv", [load(sheet)[0], load(sheet)[-1]]))
    queue = lab.label(1)
    queue.label("code")
    queue.undo()
    taken_back = queue.current
    lab.import_queue(sheet)
    assert by_text(lab)[taken_back.text] == "code"


def test_a_sheet_outlives_a_rename(lab, sheet):
    lab.rename_label("code", "software")
    lab.import_queue(sheet)
    assert set(by_text(lab).values()) == {"software", "chat", "math"}


@pytest.mark.slow
def test_formulas_stay_text_in_csv(lab, fill, tmp_path):
    fill(HOSTILE)
    lab.export_queue(path := tmp_path / "queue.csv")
    assert not any(cell[:1] in tuple("=+-@") for row in load(path) for cell in row)


def test_a_workbook_goes_out_as_text_and_comes_back(lab, fill, tmp_path):
    fill(HOSTILE, names=["=odd", "7"])
    lab.export_queue(path := tmp_path / "queue.xlsx")
    book = openpyxl.load_workbook(path)
    cells = [cell for page in book for row in page.iter_rows() for cell in row if cell.value]
    assert {cell.data_type for cell in cells} == {"s"}
    assert {"=1+1", "=odd", 'a;b,"c"\nd'} <= {cell.value for cell in cells}
    assert max(len(cell.value.encode("utf-16-le")) // 2 for cell in cells) <= 32_767
    book["Queue"]["A2"], book["Queue"]["A3"], book["Queue"]["A4"] = 7, 7.0, "=odd"
    book["Queue"]["A4"].data_type = "s"
    book.active = book["Rubric"]
    book.save(path)
    lab.import_queue(path)
    assert sorted(by_text(lab).values()) == ["7", "7", "=odd"]


def test_a_set_axis(lab, fill, tmp_path):
    fill(axis="tags")
    lab.export_queue(path := tmp_path / "queue.csv", 3)
    rows = load(path)
    rows[1][0], rows[2][0], rows[3][0] = "math, Code", "[]", "chat"
    lab.rename_label("chat", "talk")
    lab.import_queue(save(path, rows))
    assert [by_text(lab)[row[1]] for row in rows[1:]] == ['["code", "math"]', "[]", '["talk"]']


def test_a_preview_is_marked(lab, tmp_path):
    lab.import_(write_rows(tmp_path / "rows.jsonl", [{"text": "The start of", "text_cut": True}]))
    assert lab.label().current.cut
    lab.export_queue(path := tmp_path / "queue.csv")
    assert "preview" in load(path)[1][1]


def test_a_sheet_is_never_overwritten_nor_read_into_another_store(lab, sheet, tmp_path):
    assert "may hold labels" in cli("label", "--export", sheet, "--store", lab.store.name).err
    with Workbench(tmp_path / "other.db", progress=False) as other:
        other.import_(
            write_rows(
                tmp_path / "rows.jsonl", [{"text": f"t{n}", "label": "code"} for n in range(40)]
            )
        )
        with pytest.raises(DataError, match="not in this store"):
            other.import_queue(sheet)
