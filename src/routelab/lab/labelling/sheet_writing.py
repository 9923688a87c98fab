"""Writes requests to label as a spreadsheet."""

import csv
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from routelab.core import wording as say
from routelab.core.errors import DataError
from routelab.core.files import replacing
from routelab.core.hashing import text_hash
from routelab.core.interface import command
from routelab.core.progress import Progress
from routelab.lab.importing import cells
from routelab.lab.labelling.choosers import chooser_for
from routelab.lab.labelling.display import for_reading
from routelab.lab.labelling.drawing import check_whole_round, draw_whole_round, share_of, ties_of
from routelab.lab.labelling.rounds import Card, Round, RoundOptions
from routelab.lab.results.summaries import Summary
from routelab.store import assignments
from routelab.store.copies import Kind, record_copy
from routelab.store.database import Store
from routelab.store.names import Names

COLUMNS = ("label", "text", "axis", "item")
TIE_MARK = "-tie"
_MAX_CELL_CHARS = 16_000  # Excel holds 32,767, and counts an emoji as two.
_CUT_MARK = "\n[Only this preview was stored.]"


def item_key(item: int, public_id: str) -> str:
    """Make a key that no spreadsheet reads as a number or date, and no other store accepts."""
    return f"item-{item}-{text_hash(public_id).hex()[:6]}"


def check_new_sheet(path: Path) -> None:
    if path.suffix.lower() not in (".csv", ".xlsx"):
        raise DataError(f"{path}: a labelling sheet is a .csv or an .xlsx file.")
    if path.exists():
        raise DataError(f"{path} exists, and may hold labels. Import it, or name another file.")


def export_sheet(store: Store, options: RoundOptions, path: Path, progress: Progress) -> Summary:
    """Write the ties if they are asked for, else the labeller's share, else a newly drawn round."""
    check_new_sheet(path)
    notes = []
    if (drawn := ties_of(store, options) if options.ties else share_of(store, options)) is None:
        check_whole_round(options)
        drawn = draw_whole_round(store, options, chooser_for(store, options, progress))
        notes += _about_reserved(store, drawn)
    items, axis = list(drawn.ranks), drawn.axis.name
    file = str(path) if items else None
    facts = {"axis": axis, "items": len(items), "file": file, "choices": list(drawn.choices)}
    if not items:
        left = "tie is left to settle" if options.ties else "request with a text is left to label"
        return Summary("Queue", f"No {left} on {say.name(axis)}.", facts, notes)
    copy_notes = write_sheet(store, drawn, options.labeller, path)
    sentence = (
        f"Wrote {say.count(len(items), 'request')} to {path}. Fill in the label column from the "
        f"top, as far as you like, then run {command('label --import', file)}."
    )
    if known := say.listing(map(say.name, drawn.choices), 20):
        notes.append(f"The labels so far: {known}.")
    if drawn.takes_several:
        notes.append("Put commas between a request's labels, and write [] for none.")
    if chosen := len(drawn.chosen.intersection(items)):
        some = say.count(
            chosen, "was chosen for what it teaches", "were chosen for what they teach"
        )
        notes.append(
            f"{some}, and the rest at random for the certificate. Several sheets of 50 to 100 teach "
            "more than one long one, if you import each before you export the next."
        )
    return Summary("Queue", sentence, facts, notes + copy_notes)


def _about_reserved(store: Store, drawn: Round) -> list[str]:
    with store.read() as connection:
        reserved = assignments.open_assignments(connection, drawn.axis.id)["item_id"].nunique()
    note = (
        f"Passed over: {say.count(reserved, 'request')} that another sheet or labeller has. An "
        "unnamed sheet gives them back when it is imported, even blank, and any does after "
        f"{assignments.RESERVED_DAYS} days."
    )
    return [note] if reserved else []


def write_sheet(store: Store, drawn: Round, labeller: str | None, path: Path) -> list[str]:
    """Write the round's requests, keep them for this sheet, and return any notes on the copy."""
    items = list(drawn.ranks)
    ending = TIE_MARK if drawn.votes else f"-r{drawn.id}"
    rows = [
        {
            "label": "",
            "text": _shown(card),
            **({"votes": card.votes} if card.votes else {}),
            "axis": drawn.axis.name,
            "item": item_key(card.item, card.id) + ending,
            **({"labeller": labeller} if labeller else {}),
        }
        for card in drawn.cards(store, items)
    ]
    lines = [tuple(rows[0] if rows else COLUMNS), *(tuple(row.values()) for row in rows)]
    with replacing(path) as draft:
        if path.suffix.lower() == ".xlsx":
            _write_workbook(lines, drawn, draft)
        else:  # Without a byte order mark, Excel would not read the file as UTF-8.
            with draft.open("w", encoding="utf-8-sig", newline="") as file:
                writer = csv.writer(file, quoting=csv.QUOTE_ALL)
                writer.writerows(map(cells.defuse, line) for line in lines)
    if not drawn.votes:
        with store.write() as connection:
            labeller_id = Names(connection).labeller(labeller)
            if assignments.items_of(connection, drawn.id, labeller_id):
                assignments.mark_in_sheet(connection, drawn.id, labeller_id)
            else:
                dealt = pd.DataFrame({"item_id": items, "labeller_id": labeller_id or 0})
                assignments.assign(connection, drawn.id, dealt, in_sheet=True)
    return record_copy(store, Kind.SHEET, path, items)


def _shown(card: Card) -> str:
    return for_reading(card.text, _MAX_CELL_CHARS) + (_CUT_MARK if card.cut else "")


def _write_workbook(rows: Sequence[tuple[str, ...]], drawn: Round, path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.styles import Alignment
    from openpyxl.worksheet.datavalidation import DataValidation

    book = Workbook()
    sheet, rubric = book.active, book.create_sheet("Rubric")
    sheet.title, sheet.freeze_panes = "Queue", "A2"
    choices = [("choice", "meaning"), *drawn.choices.items()]
    for page, lines in ((sheet, rows), (rubric, choices)):
        page.column_dimensions["A"].width, page.column_dimensions["B"].width = 24, 110
        for number, line in enumerate(lines, 1):
            for column, value in enumerate(line, 1):
                cell = page.cell(number, column, for_reading(value, 2 * _MAX_CELL_CHARS) or None)
                cell.data_type, cell.number_format = "s", "@"  # Text, even if it begins with "=".
                cell.alignment = Alignment(wrap_text=True, vertical="top")
    if drawn.choices and len(rows) > 1 and not drawn.takes_several:
        menu = DataValidation(
            type="list", formula1=f"Rubric!$A$2:$A${len(choices)}", allow_blank=True
        )
        sheet.add_data_validation(menu)
        menu.add(f"A2:A{len(rows)}")
    book.save(path)
