"""Imports a filled-in labelling sheet."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sqlalchemy import Connection

from routelab.core import times
from routelab.core import wording as say
from routelab.core.errors import DataError, suggest
from routelab.core.interface import command, option
from routelab.core.locations import StrPath
from routelab.core.verdict import SET_AXES, decode_set, encode_set, label_key
from routelab.lab.evidence.notes import tie_note
from routelab.lab.importing import cells
from routelab.lab.importing.frames import as_source
from routelab.lab.importing.tables import Table
from routelab.lab.labelling.rounds import labeller_of
from routelab.lab.labelling.sheet_writing import COLUMNS, TIE_MARK, item_key
from routelab.lab.results.summaries import Summary
from routelab.store import assignments, queries
from routelab.store.choices import as_known, choices_of
from routelab.store.database import Store
from routelab.store.draws import note_imported_labels, skipped_items, update_reached
from routelab.store.labels import append_new_labels, standing_of
from routelab.store.names import Names
from routelab.store.queries import Axis
from routelab.store.renaming import check_names

_KEY = re.compile(rf"(item-(\d{{1,18}})-[0-9a-f]{{6}})(?:-r(\d{{1,9}})|({TIE_MARK}))?")
"""The item, then the round that the sheet was made from. Sheets of release 0.1.0 name no round."""
_MAX_PROBLEMS_SHOWN = 10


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
    ties: int = 0
    """The sheet's items on which the labellers are now tied."""
    axis: str | None = None


@dataclass(frozen=True)
class _Row:
    line: int
    item: int
    key: str
    axis: Axis
    names: list[str] | None
    """None for a blank."""
    round_id: int
    is_tie: bool
    owner: str | None
    """The labeller for whom the sheet was made."""


class _Offer(NamedTuple):
    """A row's label, in the store's ids."""

    item_id: int
    axis_id: int
    line: int
    value_id: int
    round_id: int
    correction: bool


def import_sheet(
    store: Store,
    sheet: StrPath | Iterable[Any],
    source: str,
    labeller: str | None,
    new_labels: bool,
    encoding: str | None,
) -> Summary:
    given = as_source(sheet)
    table = Table(given, (*COLUMNS, "labeller"), encoding) if isinstance(given, Path) else given
    with store.write() as connection:
        done = _read_sheet(connection, table, source, labeller, new_labels)
    sentence = f"Added {say.count(done.labels, 'label')}, with {done.blank:,} left blank."
    if done.labels:
        how = command("compare", axis=done.axis)
        sentence += f" See which classifier is right most often with {how}."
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
            f"{say.listing(map(str, done.conflicts), 20)}. To count yours as votes, give "
            f"{option('labeller', 'NAME')}."
        )
    notes += filter(None, [tie_note(done.ties, done.axis)])
    return Summary("Queue", sentence, asdict(done), notes)


def _read_sheet(
    connection: Connection, table: Table, source: str, labeller: str | None, new_labels: bool
) -> Imported:
    """Store a sheet's labels, all or none."""
    read, blank = _read_rows(connection, table)
    filled = [row for row in read if row.names is not None]
    if not filled and not blank:
        raise DataError(f"{table.path} holds no rows of a labelling sheet.")
    ours = _of_this_store(connection, table.path, read)
    if labeller:
        _check_whose(connection, table.path, filled, labeller)
    for round_id in {row.round_id for row in ours}:
        assignments.release_unnamed(connection, round_id)
    if not filled:
        return Imported(blank=blank)
    names, now, axes = Names(connection), times.now(), {row.axis for row in filled}
    by_line = {
        row.line: names.labeller(labeller_of(labeller or row.owner, source)) or 0 for row in filled
    }
    rows = _offered(connection, table.path, filled, new_labels)
    rows = rows.assign(labeller_id=rows["line"].map(by_line), source=source, saw_verdicts=False)
    in_force = _in_force(connection, rows)
    is_others = _must_not_replace(rows, in_force)
    conflicts = tuple(rows["line"][is_others & (in_force["value_id"] != rows["value_id"])].tolist())
    # A label with no time cannot repeat one that was taken back, so an item with none gets a time.
    labelled_at = np.where(in_force["id"].isna(), now, np.nan)
    own = rows.assign(labelled_at=labelled_at, chance=np.nan)[~is_others]
    appended = append_new_labels(connection, own, now)
    is_new = rows.index.isin(own.index[appended.is_new])

    skipped_before = _skipped(connection, axes)
    knows_its_rows = _note_progress(connection, filled)
    answered = rows.assign(is_new=is_new)[~rows["correction"]]
    note_imported_labels(connection, answered, is_sheet=True, finds_skips=not knows_its_rows)
    return Imported(
        labels=int(is_new.sum()),
        corrected=appended.corrected,
        superseded=appended.superseded + len(conflicts),
        blank=blank,
        skipped=len(_skipped(connection, axes) - skipped_before),
        conflicts=conflicts,
        ties=int(_in_force(connection, rows)["tied"].eq(True).sum()),
        axis=filled[0].axis.name,
    )


def _of_this_store(connection: Connection, path: Path, rows: Sequence[_Row]) -> list[_Row]:
    """Leave out the blank rows whose item is not in this store. One with a label is an error."""
    ids = queries.item_texts(connection, [row.item for row in rows], texts=False)["external_id"]
    ours = []
    for row in rows:
        if row.key == item_key(row.item, ids.get(row.item, "")):
            ours.append(row)
        elif row.names is not None:
            raise DataError(
                f"{path}:{row.line}: {row.key} is not in this store. Was the sheet made from another?"
            )
    return ours


def _check_whose(connection: Connection, path: Path, filled: Sequence[_Row], labeller: str) -> None:
    """Refuse one person's share under the name of another of that split, whose votes it would replace."""
    names = Names(connection)
    given = names.labeller(labeller)
    for round_id, owner in {(row.round_id, row.owner) for row in filled if row.owner}:
        if names.labeller(owner) != given and assignments.items_of(connection, round_id, given):
            raise DataError(
                f"{path} was made for {say.name(owner)}, and {say.name(labeller)} has another share "
                f"of that split. Nothing was stored. Leave out {option('labeller')} or, if "
                f"{say.name(labeller)} did fill it in, put that name in its labeller column."
            )


def _in_force(connection: Connection, rows: pd.DataFrame) -> pd.DataFrame:
    """The label or the tie that each row's item has in the store."""
    standing = pd.concat(
        standing_of(connection, axis_id, rows["item_id"])
        for axis_id in set(rows["axis_id"].tolist())
    )
    return rows[["item_id", "axis_id"]].merge(standing, how="left")


def _must_not_replace(rows: pd.DataFrame, in_force: pd.DataFrame) -> "pd.Series[bool]":
    """A vote replaces nobody's label. Any other row may correct only its own sheet's."""
    is_correction = in_force["correction"].eq(True)
    is_own = (
        (in_force["round_id"] == rows["round_id"])
        & (in_force["labeller_id"] == rows["labeller_id"])
        & (is_correction == rows["correction"])
    )
    is_vote = (rows["labeller_id"] != 0) & ~rows["correction"]
    settles_a_tie = rows["correction"] & in_force["tied"].eq(True)
    return in_force["id"].notna() & ~(is_own | is_vote | settles_a_tie)


def _note_progress(connection: Connection, filled: Sequence[_Row]) -> bool:
    """Record how far each sheet was filled in, and count the blanks above that as skipped.

    Return False if the store does not know the sheet's rows, as for one of release 0.1.0.
    """
    names, is_known = Names(connection), True
    answered: dict[tuple[int, int, str | None], set[int]] = defaultdict(set)
    for row in filled:
        answered[row.axis.id, row.round_id, row.owner].add(row.item)
    for (axis_id, round_id, owner), items in answered.items():
        update_reached(connection, round_id)
        exported = assignments.items_of(connection, round_id, owner_id := names.labeller(owner))
        is_known &= bool(exported)
        last = max((place for place, item in enumerate(exported) if item in items), default=0)
        blanks = [item for item in exported[:last] if item not in items]
        assignments.skip(connection, axis_id, round_id, owner_id, blanks)
    return is_known


def _skipped(connection: Connection, axes: set[Axis]) -> set[tuple[int, int]]:
    return {(axis.id, item) for axis in axes for item in skipped_items(connection, axis.id)}


def _read_rows(connection: Connection, table: Table) -> tuple[list[_Row], int]:
    """Return the rows that name an item, and the number of those that have no label."""
    read, blank, path = [], 0, table.path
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
            owner = None if row.get("labeller") is None else cells.read_name(row["labeller"])
        except ValueError as error:
            raise DataError(f"{path}:{line}: the label or the labeller {error}.") from None
        found, names = _KEY.fullmatch(key), None
        if value is None:
            blank += bool(key)
        elif not found:
            raise DataError(
                f"{path}:{line}: the row has a label, but its item is not as it was exported."
            )
        elif axis not in axes:
            hint = suggest(axis, axes, "axes")
            raise DataError(f'{path}:{line}: the store has no axis "{axis}". {hint}')
        else:
            names = check_names(decode_set(value) if axis in SET_AXES else value, axis)
        if found and axis in axes:
            item, round_id, is_tie = int(found[2]), int(found[3] or 0), bool(found[4])
            read.append(_Row(line, item, found[1], axes[axis], names, round_id, is_tie, owner))
    return read, blank


def _offered(
    connection: Connection, path: Path, filled: Sequence[_Row], new_labels: bool
) -> pd.DataFrame:
    """Check every row, and return the ids of each item, axis and label."""
    choices = {axis: choices_of(connection, axis) for axis in {row.axis for row in filled}}
    renamed = {axis: queries.renamings(connection, axis) for axis in choices}
    stored, typos = Names(connection), []
    offered: dict[tuple[int, int, str | None], _Offer] = {}
    for row in filled:
        axis, known = row.axis, choices[row.axis]
        names = as_known(row.names or (), known, renamed[axis])
        if known and not new_labels:
            typos += [(row, name) for name in names if name not in known]
        # A former name stays, so that the same sheet is still a repeat after a rename.
        written = as_known(row.names or (), known, {})
        value = stored.label(
            axis.name, encode_set(written) if axis.name in SET_AXES else written[0]
        )
        offer = _Offer(row.item, axis.id, row.line, value, row.round_id, row.is_tie)
        first = offered.setdefault((row.item, axis.id, row.owner), offer)
        if first.value_id != value:
            raise DataError(
                f"{path}:{row.line}: line {first.line} gives the same item another label."
            )
    if typos:
        lines = [
            f'{path}:{row.line}: "{name}" is not a label. {suggest(name, choices[row.axis], "labels")}'
            for row, name in typos[:_MAX_PROBLEMS_SHOWN]
        ]
        ending = f"Nothing was stored. Correct {say.count(len(typos), 'label')}, or give {option('new_labels', True)}."
        raise DataError("\n".join([*lines, ending]))
    return pd.DataFrame(list(offered.values()))
