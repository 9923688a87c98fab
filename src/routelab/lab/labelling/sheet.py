"""Exports the queue as a spreadsheet, and imports the filled-in sheet."""

import csv
import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sqlalchemy import Connection

from routelab.core import times
from routelab.core import wording as say
from routelab.core.errors import DataError, suggest
from routelab.core.files import replacing
from routelab.core.hashing import text_hash
from routelab.core.interface import command, option
from routelab.core.locations import StrPath
from routelab.core.progress import Progress
from routelab.core.verdict import SET_AXES, decode_set, encode_set, label_key
from routelab.lab.importing import cells
from routelab.lab.importing.frames import as_source
from routelab.lab.importing.tables import Table
from routelab.lab.labelling.display import for_reading
from routelab.lab.labelling.rounds import (
    Card,
    Round,
    RoundOptions,
    draw_round,
)
from routelab.lab.results.summaries import Summary
from routelab.store import queries
from routelab.store.choices import as_known, choices_of
from routelab.store.copies import Kind, record_copy
from routelab.store.database import Store
from routelab.store.draws import note_imported_labels, skipped_items
from routelab.store.labels import append_new_labels, standing_of
from routelab.store.names import Names
from routelab.store.queries import Axis
from routelab.store.renaming import check_name

_COLUMNS = ("label", "text", "axis", "item")
_KEY = re.compile(r"(item-(\d{1,18})-[0-9a-f]{6})(?:-r(\d{1,9}))?")
"""The item, then the round that the sheet was made from. Sheets of release 0.1.0 name no round."""
_MAX_CELL_CHARS = 16_000  # Excel holds 32,767, and counts an emoji as two.
_CUT_MARK = "\n[Only this preview was stored.]"
_MAX_PROBLEMS_SHOWN = 10
_MAX_FOR_TRAINING = 1_000


@dataclass(frozen=True)
class Imported:
    labels: int = 0
    corrected: int = 0
    """New labels that replaced a different one."""
    superseded: int = 0
    """Rows whose item keeps another label, which it was given after the sheet was made."""
    blank: int = 0
    skipped: int = 0
    """Items now passed over, because one later in the queue has a label."""
    conflicts: tuple[int, ...] = ()
    """The lines of the superseded rows whose item was last labelled outside this sheet."""


@dataclass(frozen=True)
class _Filled:
    line: int
    item: int
    key: str
    axis: Axis
    names: list[str]
    round_id: int


def _key(item: int, public_id: str) -> str:
    """Make a key that no spreadsheet reads as a number or date, and no other store accepts."""
    return f"item-{item}-{text_hash(public_id).hex()[:6]}"


def export_sheet(store: Store, options: RoundOptions, path: Path, progress: Progress) -> Summary:
    """Draw a round and write it to a new file."""
    if path.suffix.lower() not in (".csv", ".xlsx"):
        raise DataError(f"{path}: a labelling sheet is a .csv or an .xlsx file.")
    if path.exists():
        raise DataError(f"{path} exists, and may hold labels. Import it, or name another file.")
    drawn = _draw(store, options, progress)
    items, axis = list(drawn.ranks), drawn.axis.name
    file = str(path) if items else None
    facts = {"axis": axis, "items": len(items), "file": file, "choices": list(drawn.choices)}
    if not items:
        sentence = f"No request with a text is left to label on {say.name(axis)}."
        return Summary("Queue", sentence, facts)
    _write_sheet(drawn, drawn.cards(store, items), path)
    sentence = (
        f"Wrote {say.count(len(items), 'request')} to {path}. Fill in the label column from the "
        f"top, as far as you like, then run {command('label --import', file)}."
    )
    known = say.listing(map(say.name, drawn.choices), 20)
    notes = [f"The labels so far: {known}."] if known else []
    if drawn.takes_several:
        notes.append("Put commas between a request's labels, and write [] for none.")
    if drawn.chosen:
        notes.append(
            f"{len(drawn.chosen):,} were chosen for what they teach, and the rest at random for the "
            "certificate. Several sheets of 50 to 100 teach more than one long one, if you import "
            "each before you export the next."
        )
    return Summary("Queue", sentence, facts, notes + record_copy(store, Kind.SHEET, path, items))


def _draw(store: Store, options: RoundOptions, progress: Progress) -> Round:
    if options.teacher is None:
        return draw_round(store, options)
    from routelab.lab.labelling.chooser import prepare_chooser

    if options.size > _MAX_FOR_TRAINING:
        raise DataError(
            f"A sheet for training holds at most {_MAX_FOR_TRAINING:,} requests, not "
            f"{options.size:,}. Several sheets of 50 to 100 teach more than one long one."
        )
    chooser = prepare_chooser(store, options, progress)
    return chooser.draw(chooser.plan(options.size), options.size)


def _write_sheet(drawn: Round, cards: Sequence[Card], path: Path) -> None:
    rows = [
        ("", _shown(card), drawn.axis.name, f"{_key(card.item, card.id)}-r{drawn.id}")
        for card in cards
    ]
    with replacing(path) as draft:
        if path.suffix.lower() == ".xlsx":
            _write_workbook(rows, drawn, draft)
        else:  # Without a byte order mark, Excel would not read the file as UTF-8.
            with draft.open("w", encoding="utf-8-sig", newline="") as file:
                writer = csv.writer(file, quoting=csv.QUOTE_ALL)
                writer.writerows([_COLUMNS, *(map(cells.defuse, row) for row in rows)])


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
    for page, lines in ((sheet, [_COLUMNS, *rows]), (rubric, choices)):
        page.column_dimensions["A"].width, page.column_dimensions["B"].width = 24, 110
        for number, line in enumerate(lines, 1):
            for column, value in enumerate(line, 1):
                cell = page.cell(number, column, for_reading(value, 2 * _MAX_CELL_CHARS) or None)
                cell.data_type, cell.number_format = "s", "@"  # Text, even if it begins with "=".
                cell.alignment = Alignment(wrap_text=True, vertical="top")
    if drawn.choices and rows and not drawn.takes_several:
        menu = DataValidation(
            type="list", formula1=f"Rubric!$A$2:$A${len(choices)}", allow_blank=True
        )
        sheet.add_data_validation(menu)
        menu.add(f"A2:A{len(rows) + 1}")
    book.save(path)


def import_sheet(
    store: Store,
    sheet: StrPath | Iterable[Any],
    source: str,
    new_labels: bool,
    encoding: str | None,
) -> Summary:
    given = as_source(sheet)
    table = Table(given, _COLUMNS, encoding) if isinstance(given, Path) else given
    with store.write() as connection:
        done = _read_sheet(connection, table, source, new_labels)
    sentence = f"Added {say.count(done.labels, 'label')}, with {done.blank:,} left blank."
    if done.labels:
        sentence += f" See which classifier is right most often with {command('compare')}."
    remarks = {
        "Labels that replaced an earlier one: {:,}.": done.corrected,
        "Requests that keep a later label than the sheet's: {:,}.": done.superseded,
        "Blanks above the last label, which count as skipped: {:,}. Results do not cover such "
        "requests, so label in the order of the export and skip few.": done.skipped,
    }
    notes = [remark.format(number) for remark, number in remarks.items() if number]
    if done.conflicts:
        notes.append(
            "Someone else's label stays on these lines of the sheet: "
            f"{say.listing(map(str, done.conflicts), 20)}. To change one, import a file with "
            "the request's id and the label."
        )
    return Summary("Queue", sentence, asdict(done), notes)


def _read_sheet(connection: Connection, table: Table, source: str, new_labels: bool) -> Imported:
    """Store a sheet's labels, all or none."""
    path = table.path
    filled, blank = _filled_rows(connection, table)
    if not filled and not blank:
        raise DataError(f"{path} holds no rows of a labelling sheet.")
    if not filled:
        return Imported(blank=blank)
    rows, now = _offered(connection, path, filled, new_labels), times.now()
    axes = {row.axis for row in filled}
    standing = pd.concat(
        standing_of(connection, axis.id, rows["item_id"].unique()) for axis in axes
    )
    in_force = rows[["item_id", "axis_id"]].merge(standing, how="left")
    # A sheet may correct its own labels, but not one that was given elsewhere while it was out.
    is_others = in_force["id"].notna() & (in_force["round_id"] != rows["round_id"])
    conflicts = tuple(rows["line"][is_others & (in_force["value_id"] != rows["value_id"])].tolist())
    # A label with no time cannot repeat one that was taken back, so an item with none gets a time.
    labelled_at = np.where(in_force["id"].isna(), now, np.nan)
    own = rows.assign(source=source, labelled_at=labelled_at, chance=np.nan)[~is_others]
    appended = append_new_labels(connection, own, now)
    skipped_before = _skipped(connection, axes)
    is_new = rows.index.isin(own.index[appended.is_new])
    note_imported_labels(connection, rows.assign(is_new=is_new), is_sheet=True)
    skipped = len(_skipped(connection, axes) - skipped_before)
    superseded = appended.superseded + len(conflicts)
    return Imported(int(is_new.sum()), appended.corrected, superseded, blank, skipped, conflicts)


def _skipped(connection: Connection, axes: set[Axis]) -> set[tuple[int, int]]:
    return {(axis.id, item) for axis in axes for item in skipped_items(connection, axis.id)}


def _filled_rows(connection: Connection, table: Table) -> tuple[list[_Filled], int]:
    """Return the rows that have a label, and the number of those that have none."""
    filled, blank, path = [], 0, table.path
    axes = {axis.name: axis for axis in queries.list_axes(connection)}
    for line, row in table:
        if isinstance(row, str):
            raise DataError(f"{path}:{line}: {row}.")
        if missing := [column for column in ("label", "axis", "item") if column not in row]:
            raise DataError(
                f"{path} is not a labelling sheet: it has no column {say.listing(missing)}. "
                f"{command('import')} reads other files of labels."
            )
        axis, key = (label_key(str(row[name] or "")) for name in ("axis", "item"))
        try:
            value = (cells.read_set if axis in SET_AXES else cells.read_name)(row["label"])
        except ValueError as error:
            raise DataError(f"{path}:{line}: the label {error}.") from None
        if value is None:
            blank += bool(key)
        elif not (found := _KEY.fullmatch(key)):
            raise DataError(
                f"{path}:{line}: the row has a label, but its item is not as it was exported."
            )
        elif axis not in axes:
            hint = suggest(axis, axes, "axes")
            raise DataError(f'{path}:{line}: the store has no axis "{axis}". {hint}')
        else:
            names = decode_set(value) if axis in SET_AXES else [value]
            names = [check_name(name, axis) for name in names]
            filled.append(
                _Filled(line, int(found[2]), found[1], axes[axis], names, int(found[3] or 0))
            )
    return filled, blank


def _offered(
    connection: Connection, path: Path, filled: Sequence[_Filled], new_labels: bool
) -> pd.DataFrame:
    """Check every row, and return the ids of each item, axis and label."""
    ids = queries.item_texts(connection, [row.item for row in filled], texts=False)["external_id"]
    choices = {axis: choices_of(connection, axis) for axis in {row.axis for row in filled}}
    renamed = {axis: queries.renamings(connection, axis) for axis in choices}
    stored, typos = Names(connection), []
    offered: dict[tuple[int, int], tuple[int, int, int]] = {}
    for row in filled:
        axis, known = row.axis, choices[row.axis]
        if row.key != _key(row.item, ids.get(row.item, "")):
            raise DataError(
                f"{path}:{row.line}: {row.key} is not in this store. Was the sheet made from another?"
            )
        names = as_known(row.names, known, renamed[axis])
        if known and not new_labels:
            typos += [(row, name) for name in names if name not in known]
        # A former name stays, so that the same sheet is still a repeat after a rename.
        written = as_known(row.names, known, {})
        value = stored.label(
            axis.name, encode_set(written) if axis.name in SET_AXES else written[0]
        )
        line, first, _ = offered.setdefault((row.item, axis.id), (row.line, value, row.round_id))
        if first != value:
            raise DataError(f"{path}:{row.line}: line {line} gives the same item another label.")
    if typos:
        lines = [
            f'{path}:{row.line}: "{name}" is not a label. {suggest(name, choices[row.axis], "labels")}'
            for row, name in typos[:_MAX_PROBLEMS_SHOWN]
        ]
        ending = f"Nothing was stored. Correct {say.count(len(typos), 'label')}, or give {option('new_labels', True)}."
        raise DataError("\n".join([*lines, ending]))
    rows = [(*slot, *answer) for slot, answer in offered.items()]
    return pd.DataFrame(rows, columns=["item_id", "axis_id", "line", "value_id", "round_id"])
