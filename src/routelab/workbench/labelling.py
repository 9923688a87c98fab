"""Checking what classifiers read, and making labels."""

import shlex
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

import pandas as pd

from routelab.analysis.summaries import Summary
from routelab.core import wording as say
from routelab.core.errors import DataError
from routelab.core.locations import StrPath, user_path
from routelab.core.matching import Mode
from routelab.core.times import Moment
from routelab.store import queries
from routelab.workbench.base import Base, Names, as_list, window

if TYPE_CHECKING:
    import httpx

    from routelab.analysis.audit import Audit
    from routelab.analysis.patterns import PatternTest
    from routelab.classifiers.stack import ClassifierStack
    from routelab.core.preparation import Block
    from routelab.labelling.queue import LabelQueue
    from routelab.runs.trial import Allowance
    from routelab.store.runs import StoredItem
    from routelab.tuning.stripping import Stripping


class LabellingMethods(Base):
    def audit(
        self,
        config: StrPath | None = None,
        *,
        axis: str | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
        max_items: int = 20_000,
        sample: int = 400,
        max_calls: int | None = None,
        max_cost: float | None = None,
        transport: "httpx.AsyncBaseTransport | None" = None,
    ) -> "Audit":
        """Boilerplate, cut-off questions, repeats, outages, and what gates kept from view.

        With a config it also prices a `sample` of what each classifier never saw, and tries
        stripping the boilerplate. It makes paid calls only if `max_calls` or `max_cost` is given.
        """
        from routelab.analysis.audit import Audit
        from routelab.analysis.boilerplate import find_boilerplate
        from routelab.analysis.evidence import load_evidence
        from routelab.classifiers.stack import ClassifierStack
        from routelab.runs.trial import Allowance
        from routelab.store.runs import sample_items

        if min(max_items, sample) < 1:
            raise DataError(f"max_items is {max_items} and sample is {sample}. Give 1 or more.")
        stack = None if config is None else ClassifierStack.from_config(config)
        with self.store.read() as connection:
            span = window(since, until)
            evidence = load_evidence(connection, axis, span)
            items = sample_items(connection, span, max_items)
            definitions = dict(queries.definitions(connection))
        if stack is not None:  # What was stored with the verdicts outranks today's config.
            configured = stack.definitions(stack.classifiers.values())
            definitions = {key[0]: it for key, it in configured.items()} | definitions
        found = find_boilerplate(item.request.text for item in items)
        audit = Audit(evidence, items, found, definitions, self._texts)
        if stack is None:
            return audit
        partial = [
            name
            for name, judged in evidence.classifiers.items()
            if name in stack.classifiers and len(judged.at) < len(evidence.items)
        ]
        audit.gaps = self._price_gaps(stack, partial, span, sample)
        if found:
            calls = 0 if max_calls is None and max_cost is None else max_calls
            allowance = Allowance(max_cost, calls, transport=transport)
            blocks = [it.block for it in found]
            tried = self._try_stripping(stack, evidence.axis.name, blocks, items, allowance)
            audit.stripping, audit.patch = tried.frame, tried.patch if self._texts.shown else ""
            audit.notes += tried.notes
        return audit

    def _price_gaps(
        self, stack: "ClassifierStack", names: Sequence[str], span: queries.Window, sample: int
    ) -> pd.DataFrame:
        """What `run --sample` would plan for each classifier."""
        from routelab.core.sync import run_sync
        from routelab.runs.runner import Run, RunOptions

        rows = []
        for name in names:
            options = RunOptions([name], span, sample=sample, dry_run=True)
            with self._progress() as progress:
                plan = run_sync(Run(self.store, stack, options, progress).execute)
            if plan.items:
                command = ["routelab", "run", "--config", str(stack.config.path)]
                command += ["--classifier", name, "--sample", str(sample)]
                rows.append(
                    {
                        "classifier": name,
                        "items": plan.items,
                        "calls": plan.planned_calls,
                        "usd": None if plan.unpriced else plan.estimate,
                        "command": shlex.join(command),
                    }
                )
        return pd.DataFrame(rows, dtype=object)

    def _try_stripping(
        self,
        stack: "ClassifierStack",
        axis: str,
        blocks: Sequence["Block"],
        items: Sequence["StoredItem"],
        allowance: "Allowance",
    ) -> "Stripping":
        from routelab.core.sync import run_sync
        from routelab.runs.trial import trial
        from routelab.tuning.stripping import try_stripping

        async def strip() -> "Stripping":
            with self._progress() as progress:
                async with trial(self.store, allowance, progress) as asking:
                    return await try_stripping(asking, stack, axis, blocks, items)

        return run_sync(strip)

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

        if not self._texts.shown:
            raise DataError("Labelling shows prompts, and this workbench has include_text off.")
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

        check_new_sheet(path := user_path(file))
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
            f"top, as far as you like, then run `routelab label --import {shlex.quote(str(path))}`."
        )
        notes = [f"The labels so far: {say.listing(queue.choices, 20)}."] if queue.choices else []
        if queue.takes_several:
            notes.append("Put commas between an item's labels, and write [] for none.")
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
            done = read_sheet(connection, user_path(file), source, new_labels, encoding)
        sentence = f"Added {say.count(done.labels, 'label')}. Rows left blank: {done.blank:,}."
        remarks = {
            "Labels that replaced an earlier one: {:,}.": done.corrected,
            "Items that keep a later label than the sheet's: {:,}.": done.superseded,
            "Items passed over, which count as skipped: {:,}. The figures do not speak for such "
            "items, so label in the order of the export and pass over few.": done.skipped,
        }
        notes = [remark.format(number) for remark, number in remarks.items() if number]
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
