"""Checking what classifiers read, and making labels."""

from pathlib import Path
from typing import TYPE_CHECKING

from routelab.analysis.summaries import Summary
from routelab.core import wording as say
from routelab.core.locations import StrPath
from routelab.core.matching import Mode
from routelab.core.times import Moment
from routelab.store import queries
from routelab.workbench.base import Base, Names, as_list, window

if TYPE_CHECKING:
    import httpx

    from routelab.analysis.audit import Audit
    from routelab.analysis.patterns import PatternTest
    from routelab.labelling.queue import LabelQueue


class LabellingMethods(Base):
    def audit(
        self,
        config: StrPath | None = None,
        *,
        axis: str | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
        max_items: int = 20_000,
        max_calls: int = 0,
        max_cost: float | None = None,
        transport: "httpx.AsyncBaseTransport | None" = None,
    ) -> "Audit":
        """Boilerplate, cut-off questions, repeats, outages, and what gates kept from view.

        With a config it also tries stripping the boilerplate, making at most `max_calls` paid calls.
        """
        from routelab.analysis.audit import Audit
        from routelab.analysis.evidence import load_evidence
        from routelab.classifiers.stack import ClassifierStack
        from routelab.core.sync import run_sync
        from routelab.runs.trial import Allowance, trial
        from routelab.store.runs import sample_items
        from routelab.tuning.stripping import try_stripping

        stack = None if config is None else ClassifierStack.from_config(config)
        with self.store.read() as connection:
            span = window(since, until)
            evidence = load_evidence(connection, axis, span)
            items = sample_items(connection, span, max_items)
            definitions = dict(queries.definitions(connection))
        if stack is not None:  # What was stored with the verdicts outranks today's config.
            configured = stack.definitions(stack.classifiers.values())
            definitions = {key[0]: it for key, it in configured.items()} | definitions
        audit = Audit(evidence, items, definitions, self._texts)

        async def strip(stack: ClassifierStack) -> None:
            with self._progress() as progress:
                allowance = Allowance(max_cost, max_calls, transport=transport)
                async with trial(self.store, allowance, progress) as asking:
                    audit.stripping, audit.patch = await try_stripping(
                        asking, stack, evidence.axis.name, audit.blocks, items
                    )
            if asking.stopped:
                audit.notes = [
                    *audit.notes,
                    "Comparing every changed input needs paid calls. --max-calls allows them.",
                ]

        if stack is not None and audit.blocks:
            run_sync(lambda: strip(stack))
        return audit

    def try_patterns(
        self,
        patterns: Names,
        *,
        mode: Mode = "regex",
        since: Moment | None = None,
        until: Moment | None = None,
    ) -> "PatternTest":
        """Which of the distinct stored system prompts each candidate `match` pattern hits."""
        from routelab.analysis.patterns import PatternTest

        with self.store.read() as connection:
            return PatternTest(
                connection, window(since, until), as_list(patterns), mode, self._texts
            )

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

        A notebook shows it as a widget. `source` records who is labelling.
        """
        from routelab.labelling.queue import LabelQueue

        return LabelQueue(
            self.store, axis, size, as_list(classifiers), window(since, until), source
        )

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
        from routelab.labelling.sheet import check_new_sheet, write_sheet

        check_new_sheet(path := Path(file).expanduser())
        queue = self.label(size, axis=axis, classifiers=classifiers, since=since, until=until)
        facts = {
            "axis": queue.axis,
            "items": len(queue),
            "file": str(path),
            "choices": list(queue.choices),
        }
        if not len(queue):
            return Summary(
                "Queue",
                f"No item with a text is left to label on {queue.axis}.",
                facts | {"file": None},
            )
        write_sheet(queue, path)
        sentence = (
            f"Wrote {say.count(len(queue), 'item')} to {path}. Fill in the label column from the "
            f"top, as far as you like, then run `routelab label --import {path}`."
        )
        notes = [f"The labels so far: {say.listing(queue.choices, 20)}."] if queue.choices else []
        return Summary("Queue", sentence, facts, notes)

    def import_queue(
        self,
        file: StrPath,
        *,
        source: str = "queue",
        new_labels: bool = False,
        encoding: str | None = None,
    ) -> Summary:
        """Read a filled-in sheet back. A blank above the last label counts as a skip."""
        from routelab.labelling.sheet import read_sheet

        with self.store.write() as connection:
            new, blank = read_sheet(
                connection, Path(file).expanduser(), source, new_labels, encoding
            )
        sentence = f"Added {say.count(new, 'label')}. Rows left blank: {blank:,}."
        return Summary("Queue", sentence, {"labels": new, "blank": blank})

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
