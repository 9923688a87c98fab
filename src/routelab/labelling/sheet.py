"""The queue as a spreadsheet, out and back."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from sqlalchemy import Connection

from routelab.core import times
from routelab.core.errors import DataError, suggest
from routelab.core.files import replacing
from routelab.core.hashing import text_hash
from routelab.core.verdict import SET_AXES, decode_set, label_key
from routelab.core.wording import printable
from routelab.importers import cells
from routelab.importers.tables import Table
from routelab.labelling.queue import LabelQueue, choices_of
from routelab.store import queries
from routelab.store.draws import note_imported_labels
from routelab.store.labels import append_new_labels
from routelab.store.names import Names

_COLUMNS = ("label", "text", "axis", "item")
_KEY = re.compile(r"item-(\d{1,18})-[0-9a-f]{6}")
_MOST_CELL_CHARS = 30_000  # Excel holds 32,767.


def _key(item: int, public_id: str) -> str:
    """No spreadsheet takes it for a number or a date, and another store will not accept it."""
    return f"item-{item}-{text_hash(public_id).hex()[:6]}"


def check_new_sheet(path: Path) -> None:
    if path.suffix.lower() not in (".csv", ".xlsx"):
        raise DataError(f"{path}: a labelling sheet is a .csv or an .xlsx file.")
    if path.exists():
        raise DataError(f"{path} exists, and may hold labels. Import it, or name another file.")


def write_sheet(queue: LabelQueue, path: Path) -> None:
    rows = [("", _shown(card.text), queue.axis, _key(card.item, card.id)) for card in queue.cards()]
    with replacing(path) as draft:
        if path.suffix.lower() == ".xlsx":
            _write_workbook(rows, queue, draft)
        else:  # Without the mark at its start, Excel would not read the file as UTF-8.
            with draft.open("w", encoding="utf-8-sig", newline="") as file:
                writer = csv.writer(file, quoting=csv.QUOTE_ALL)
                writer.writerows([_COLUMNS, *(map(cells.defuse, row) for row in rows)])


def _shown(text: str) -> str:
    half = _MOST_CELL_CHARS // 2
    return printable(text if len(text) <= 2 * half else f"{text[:half]}\n[…]\n{text[-half:]}")


def _write_workbook(rows: Sequence[tuple[str, ...]], queue: LabelQueue, path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.styles import Alignment
    from openpyxl.worksheet.datavalidation import DataValidation

    book = Workbook()
    sheet, rubric = book.active, book.create_sheet("Rubric")
    sheet.title, sheet.freeze_panes = "Queue", "A2"
    choices = [("choice", "meaning"), *queue.choices.items()]
    for page, lines in ((sheet, [_COLUMNS, *rows]), (rubric, choices)):
        page.column_dimensions["A"].width, page.column_dimensions["B"].width = 24, 110
        for number, line in enumerate(lines, 1):
            for column, value in enumerate(line, 1):
                cell = page.cell(number, column, printable(value) or None)
                cell.data_type, cell.number_format = "s", "@"  # Text, even if it begins with "=".
                cell.alignment = Alignment(wrap_text=True, vertical="top")
    if queue.choices and rows and not queue.takes_several:
        menu = DataValidation(
            type="list", formula1=f"Rubric!$A$2:$A${len(choices)}", allow_blank=True
        )
        sheet.add_data_validation(menu)
        menu.add(f"A2:A{len(rows) + 1}")
    book.save(path)


def read_sheet(
    connection: Connection, path: Path, source: str, new_labels: bool, encoding: str | None
) -> tuple[int, int]:
    """Store a sheet's labels, all or none. Returns how many were new, and how many rows were blank."""
    filled, blank = [], 0
    for line, row in Table(path, _COLUMNS, encoding):
        if isinstance(row, str):
            raise DataError(f"{path}:{line}: {row}.")
        if not {"label", "axis", "item"} <= row.keys():
            raise DataError(
                f"{path} lacks the columns label, axis and item of a labelling sheet. "
                "`routelab import` reads other files of labels."
            )
        axis, key = (str(row[name] or "").strip() for name in ("axis", "item"))
        try:
            value = (cells.read_set if label_key(axis) in SET_AXES else cells.read_name)(
                row["label"]
            )
        except ValueError as error:
            raise DataError(f"{path}:{line}: the label {error}.") from None
        if value is None:
            blank += 1
        elif not (found := _KEY.fullmatch(key.lower())) or not axis:
            raise DataError(f"{path}:{line}: the item or the axis is not as it was exported.")
        else:
            filled.append(
                (line, int(found[1]), key.lower(), queries.find_axis(connection, axis), value)
            )

    ids = queries.item_texts(connection, [row[1] for row in filled], texts=False)["external_id"]
    choices = {axis: choices_of(connection, axis) for axis in {row[3] for row in filled}}
    known = {
        axis: {*map(label_key, it), *queries.renamings(connection, axis)}
        for axis, it in choices.items()
    }
    names, offered = Names(connection), []
    for line, item, key, found_axis, value in filled:
        if key != _key(item, ids.get(item, "")):
            raise DataError(
                f"{path}:{line}: {key} is not in this store. Was the sheet made from another?"
            )
        for name in decode_set(value) if found_axis.name in SET_AXES else [value]:
            if known[found_axis] and label_key(name) not in known[found_axis] and not new_labels:
                hint = suggest(name, choices[found_axis], "labels")
                raise DataError(
                    f'{path}:{line}: "{name}" is not a label. {hint} --new-labels accepts it.'
                )
        offered.append((item, found_axis.id, names.label(found_axis.name, value)))
    if not offered:
        return 0, blank
    rows = pd.DataFrame(offered, columns=["item_id", "axis_id", "value_id"])
    appended = append_new_labels(
        connection, rows.assign(source=source, labelled_at=np.nan, chance=np.nan), times.now()
    )
    note_imported_labels(connection, rows.assign(is_new=appended.is_new))
    return int(appended.is_new.sum()), blank
