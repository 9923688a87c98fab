"""Getting rows in and out, and running classifiers over them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Literal

import pandas as pd
from sqlalchemy import Connection

from routelab.core import wording as say
from routelab.core.errors import DataError
from routelab.core.garbage import fewer_collections
from routelab.core.locations import StrPath, user_path
from routelab.core.times import DateOrder, Moment
from routelab.core.verdict import Outcome
from routelab.lab.explore.overview import Overview, overview
from routelab.lab.results.summaries import Summary
from routelab.store import queries
from routelab.store.copies import Kind, items_with_text, record_copy, record_folder
from routelab.store.listing import Selection, label_pages, verdict_pages
from routelab.workbench.base import Base, Names, as_list, window

if TYPE_CHECKING:
    import httpx

    from routelab.lab.importing.rows import Findings
    from routelab.lab.running.options import RunOptions, Tally
    from routelab.lab.running.spending import Spending


class DataMethods(Base):
    def import_(
        self,
        *files: StrPath | Iterable[StrPath],
        columns: Mapping[str, str] | None = None,
        axis: str | None = None,
        classifier: str | None = None,
        source: str | None = None,
        label_source: str | None = None,
        config: StrPath | None = None,
        encoding: str | None = None,
        date_order: DateOrder | None = None,
        skip_bad_rows: bool = False,
    ) -> Summary:
        """Add verdicts, labels, texts or a gateway's logs. `columns` maps our names to the file's."""
        from routelab.lab.importing.importing import import_files
        from routelab.lab.importing.rows import ImportOptions

        groups = [
            it if isinstance(it, Iterable) and not isinstance(it, str) else [it] for it in files
        ]
        paths = [user_path(path) for group in groups for path in group]
        options = ImportOptions(
            columns or {},
            axis,
            classifier,
            source,
            label_source,
            encoding,
            date_order,
            skip_bad_rows,
            config,
        )
        if config is not None and not user_path(config).is_file():
            raise DataError(f"The gateway's config, {config}, is not a file.")
        with self._leaving_the_sample(), self._progress() as progress:
            return _import_summary(*import_files(self.store, paths, options, progress))

    def export(
        self,
        what: Literal["verdicts", "labels"],
        file: StrPath,
        *,
        axis: str | None = None,
        classifiers: Names = None,
        since: Moment | None = None,
        until: Moment | None = None,
        include_text: bool = True,
    ) -> Summary:
        """Write CSV, JSONL or Parquet in the columns that `import_` reads."""
        from routelab.lab.importing.export import write_table

        if what not in ("verdicts", "labels"):
            raise DataError(f'There is no "{what}" to export. Give verdicts or labels.')
        path = user_path(file)
        if self.store.path is not None and path.resolve() == self.store.path.resolve():
            raise DataError(f"{path} is the store itself.")
        if quotes := include_text and self._texts.shown:
            record_folder(self.store, path.resolve().parent)
        with self.store.read() as connection, fewer_collections():
            selection = self._select(connection, axis, since, until, None, include_text)
            rows = write_table(_pages(connection, what, selection, classifiers), path)
            quoted = (
                items_with_text(connection, selection.window, what == "labels")
                if quotes and rows
                else []
            )
        notes = record_copy(self.store, Kind.EXPORT, path, quoted)
        sentence = f"Wrote {say.count(rows, what[:-1])} to {path}."
        return Summary("Export", sentence, {"rows": rows, "file": str(path)}, notes)

    def verdicts(
        self,
        axis: str | None = None,
        *,
        classifiers: Names = None,
        since: Moment | None = None,
        until: Moment | None = None,
        limit: int | None = None,
    ) -> pd.DataFrame:
        """A row for each stored verdict, on every axis unless one is named; `limit` keeps the latest."""
        with self.store.read() as connection, fewer_collections():
            selection = self._select(connection, axis, since, until, limit)
            return pd.concat(
                _pages(connection, "verdicts", selection, classifiers), ignore_index=True
            )

    def labels(
        self,
        axis: str | None = None,
        *,
        since: Moment | None = None,
        until: Moment | None = None,
        limit: int | None = None,
    ) -> pd.DataFrame:
        """A row for each label that counts now."""
        with self.store.read() as connection:
            selection = self._select(connection, axis, since, until, limit)
            return pd.concat(label_pages(connection, selection), ignore_index=True)

    def axes(self) -> list[str]:
        with self.store.read() as connection:
            return [axis.name for axis in queries.list_axes(connection)]

    def overview(self, *, since: Moment | None = None, until: Moment | None = None) -> Overview:
        """Counts of what the store holds."""
        return overview(self.store, window(since, until))

    def run(
        self,
        config: StrPath,
        classifiers: Names = None,
        *,
        since: Moment | None = None,
        until: Moment | None = None,
        limit: int | None = None,
        sample: int | None = None,
        as_routed: bool = False,
        concurrency: int = 8,
        retries: int = 4,
        max_cost: float | None = None,
        max_calls: int | None = None,
        dry_run: bool = False,
        scheduler: str | None = None,
        transport: "httpx.AsyncBaseTransport | None" = None,
    ) -> Summary:
        """Ask a config's classifiers about the stored items that they have not judged."""
        from routelab.lab.running.options import RunOptions

        options = RunOptions(
            as_list(classifiers),
            window(since, until),
            limit,
            sample,
            as_routed,
            concurrency,
            retries,
            max_cost,
            max_calls,
            dry_run,
            scheduler,
        )
        return self._run(config, options, transport)

    def _run(
        self,
        config: StrPath,
        options: "RunOptions",
        transport: "httpx.AsyncBaseTransport | None" = None,
        spending: "Spending | None" = None,
    ) -> Summary:
        from routelab.classifiers.stack import ClassifierStack
        from routelab.core.sync import run_sync
        from routelab.lab.running.runner import Run

        stack = ClassifierStack.from_config(config)
        with self._progress() as progress, fewer_collections():
            run = Run(self.store, stack, options, progress, spending)
            return _run_summary(
                run_sync(lambda: run.execute(transport)), options.dry_run, stack.config.advice
            )

    def forget(
        self,
        *,
        session: str | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
    ) -> Summary:
        """Delete the prompt text of a session or a period, for good. Verdicts and labels stay.

        Importing the same requests again does not bring the text back. The result's `models` and
        `files` name what was made from the text, which is yours to delete or make again.
        """
        from routelab.lab.forgetting.forget import forget

        if session is None and since is None and until is None:
            raise DataError(
                "Say whose text to delete: --session ID, or a period with --since and --until."
            )
        return forget(self.store, window(since, until), session, user_path(".").absolute())

    def _select(
        self,
        connection: Connection,
        axis: str | None,
        since: Moment | None,
        until: Moment | None,
        limit: int | None,
        include_text: bool = True,
    ) -> Selection:
        found = None if axis is None else queries.find_axis(connection, axis)
        return Selection(found, window(since, until), include_text and self._texts.shown, limit)


def _pages(
    connection: Connection, what: str, selection: Selection, classifiers: Names
) -> Iterator[pd.DataFrame]:
    if what == "labels":
        return label_pages(connection, selection)
    return verdict_pages(connection, selection, as_list(classifiers))


def _import_summary(counts: Counter[str], findings: "Findings") -> Summary:
    facts = {name: counts[name] for name in ("items", "verdicts", "labels")}
    added = say.listing(say.count(number, name[:-1]) for name, number in facts.items())
    sentence = f"Added {added} from {say.count(counts['rows'], 'row')}."
    if counts["repeats"]:
        sentence += f" {say.count(counts['repeats'], 'row was', 'rows were')} already stored."
    if skipped := findings.skipped.total():
        sentence += f" {say.count(skipped, 'row')} could not be read."
    remarks = {
        "corrected": "Labels that replaced an earlier one: {:,}.",
        "superseded": "Items that keep a later label than the file's: {:,}.",
        "kept_erased": "Items that get no text, because it was forgotten or expired: {:,}.",
        "same_verdict_other_label": (
            "Rows that repeat a stored verdict with another label, and so were added as new: {:,}. "
            "To correct labels, import a file of ids or texts with labels alone."
        ),
    }
    notes = [
        *findings.notes,
        *(it.format(counts[key]) for key, it in remarks.items() if counts[key]),
    ]
    rest = {"skipped": skipped, "repeats": counts["repeats"], "rows": counts["rows"]}
    problems = {
        "Rows that could not be read": pd.DataFrame({"place and reason": findings.problems})
    }
    facts_and_problems = facts | rest | {"problems": findings.problems}
    return Summary("Import", sentence, facts_and_problems, notes, problems if skipped else {})


def _run_summary(tally: "Tally", dry_run: bool, advice: list[str]) -> Summary:
    rows = [
        {"classifier": name} | {it.value: counts[it] for it in Outcome}
        for name, counts in tally.outcomes.items()
    ]
    items = say.count(tally.items, "item")
    if dry_run:
        sentence = (
            f"{items} to classify, with {say.count(tally.planned_calls, 'call')}: {tally.price}."
        )
    elif tally.items or tally.stopped:
        cost = "cost unknown" if tally.unpriced_calls else say.dollars(tally.spent)
        sentence = f"Classified {items} with {say.count(tally.calls, 'call')} ({cost})."
        sentence += f" {say.count(tally.reused, 'answer')} came from the cache." * bool(
            tally.reused
        )
    else:
        sentence = "No stored item with a whole text lacks these classifiers' verdicts."
    if tally.stopped:
        sentence += f" The run stopped because {tally.stopped}. Run it again to go on."
    facts = {
        "items": tally.items,
        "verdicts": sum(counts.total() for counts in tally.outcomes.values()),
        "calls": tally.calls,
        "cached": tally.reused,
        "failed": sum(counts[Outcome.FAILED] for counts in tally.outcomes.values()),
        "cost_usd": None if tally.unpriced_calls else tally.spent,
        "planned_calls": tally.planned_calls,
        "estimated_cost_usd": None if tally.unpriced else tally.estimate,
        "stopped": tally.stopped,
        "classifiers": rows,
    }
    failures = [f"The first failure of {name}: {why}" for name, why in tally.first_failures.items()]
    if tally.estimated_calls:
        failures.append(
            f"The cost includes an estimate for {say.count(tally.estimated_calls, 'attempt')} "
            "that gave no bill, but may have been charged for."
        )
    return Summary("Run", sentence, facts, [*failures, *advice], {"Verdicts": pd.DataFrame(rows)})
