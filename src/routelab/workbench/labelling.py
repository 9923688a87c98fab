"""Making labels, and renaming them."""

import shlex
from dataclasses import asdict
from typing import TYPE_CHECKING

from routelab.core import wording as say
from routelab.core.errors import DataError
from routelab.core.locations import StrPath, user_path
from routelab.core.times import Moment
from routelab.lab.results.summaries import Summary
from routelab.store import queries
from routelab.store.copies import Kind, record_copy
from routelab.workbench.base import Base, Names, as_list, window

if TYPE_CHECKING:
    from routelab.lab.labelling.queue import LabelQueue


class LabellingMethods(Base):
    def label(
        self,
        size: int = 100,
        *,
        axis: str | None = None,
        classifiers: Names = None,
        since: Moment | None = None,
        until: Moment | None = None,
        source: str = "queue",
    ) -> "LabelQueue":
        """A round of the labelling queue, favouring items on which `classifiers` disagree.

        A notebook shows it as a widget. `source` records who is labelling. Several may be open at
        once: each gets items of its own.
        """
        from routelab.lab.labelling.queue import LabelQueue

        self._check_text_is_shown()
        return LabelQueue(
            self.store, axis, size, as_list(classifiers), window(since, until), source
        )

    def _check_text_is_shown(self) -> None:
        if not self._texts.shown:
            raise DataError("Labelling shows prompts, and this workbench has include_text off.")

    def export_queue(
        self,
        file: StrPath,
        size: int = 100,
        *,
        axis: str | None = None,
        classifiers: Names = None,
        since: Moment | None = None,
        until: Moment | None = None,
    ) -> Summary:
        """Write a round of the queue as a .csv or .xlsx sheet, to be filled in from the top."""
        from routelab.lab.labelling.rounds import draw_round
        from routelab.lab.labelling.sheet import check_new_sheet, write_sheet

        check_new_sheet(path := user_path(file))
        self._check_text_is_shown()
        drawn = draw_round(self.store, axis, size, as_list(classifiers), window(since, until))
        items = list(drawn.ranks)
        facts = {
            "axis": drawn.axis.name,
            "items": len(items),
            "file": str(path),
            "choices": list(drawn.choices),
        }
        if not items:
            return Summary(
                "Queue",
                f"No item with a text is left to label on {drawn.axis.name}.",
                facts | {"file": None},
            )
        write_sheet(drawn, drawn.cards(self.store, items), path)
        unrecorded = record_copy(self.store, Kind.SHEET, path, items)
        sentence = (
            f"Wrote {say.count(len(items), 'item')} to {path}. Fill in the label column from the "
            f"top, as far as you like, then run `routelab label --import {shlex.quote(str(path))}`."
        )
        notes = [f"The labels so far: {say.listing(drawn.choices, 20)}."] if drawn.choices else []
        if drawn.takes_several:
            notes.append("Put commas between an item's labels, and write [] for none.")
        return Summary("Queue", sentence, facts, [*notes, *unrecorded])

    def import_queue(
        self,
        file: StrPath,
        *,
        source: str = "queue",
        new_labels: bool = False,
        encoding: str | None = None,
    ) -> Summary:
        """Read a filled-in sheet back. A blank above the last label counts as a skip."""
        from routelab.lab.labelling.sheet import read_sheet

        with self.store.write() as connection:
            done = read_sheet(connection, user_path(file), source, new_labels, encoding)
        sentence = f"Added {say.count(done.labels, 'label')}. Rows left blank: {done.blank:,}."
        remarks = {
            "Labels that replaced an earlier one: {:,}.": done.corrected,
            "Items that keep a later label than the sheet's: {:,}.": done.superseded,
            "Items passed over, which count as skipped: {:,}. The figures do not speak for such "
            "items, so label in the order of the export and pass over few.": done.skipped,
        }
        notes = [remark.format(number) for remark, number in remarks.items() if number]
        if done.conflicts:
            notes.append(
                "Someone else's label stays on these lines of the sheet: "
                f"{say.listing(map(str, done.conflicts), 20)}. To change one, import a file with "
                "the item's id and the label."
            )
        return Summary("Queue", sentence, asdict(done), notes)

    def rename_label(self, old: str, new: str, *, axis: str | None = None) -> Summary:
        """Rename a label, or merge it into another, in all labels and verdicts, past and future."""
        from routelab.store.renaming import rename_label

        with self.store.write() as connection:
            found = queries.find_axis(connection, axis)
            merged = rename_label(connection, found, old, new)
        sentence = f'On {found.name}, "{old}" is now {"part of " * merged}"{new}".'
        return Summary(
            "Rename", sentence, {"axis": found.name, "old": old, "new": new, "merged": merged}
        )
