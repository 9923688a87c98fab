"""Filling the store, reading it out, and deleting from it."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

import pandas as pd

from routelab.core import lazy
from routelab.core.locations import (
    ConfigSource,
    StrPath,
)
from routelab.core.times import DateOrder, Moment
from routelab.lab.evidence.arguments import Names, as_list, window
from routelab.lab.results.examples import examples
from routelab.lab.results.summaries import Summary
from routelab.lab.status.overview import Overview, overview
from routelab.store import listing, queries
from routelab.store.listing import Selection
from routelab.workbench.base import Bench, with_project_paths


class Collecting(Bench):
    @with_project_paths
    def import_(
        self,
        *files: StrPath | pd.DataFrame | Iterable[Any],
        columns: Mapping[str, str | list[str]] | None = None,
        axis: str | None = None,
        classifier: str | None = None,
        source: str | None = None,
        label_source: str | None = None,
        labeller: str | None = None,
        config: ConfigSource | None = None,
        encoding: str | None = None,
        date_order: DateOrder | None = None,
        skip_bad_rows: bool = False,
        where: Mapping[str, Any] | None = None,
        dry_run: bool = False,
    ) -> Summary:
        """Add verdicts, labels, prompts or a gateway's logs to the store, all or nothing.

        Parameters
        ----------
        *files : path, DataFrame or list
            Tables, other tools' exports or logs. The format is recognised from the content. A list
            may hold texts, conversations, dicts of columns, or paths.
        columns : dict, optional
            routelab's column names to the file's, as in `{"text": "Prompt"}`, or to paths into
            nested data, as in `{"verdict": "output.0.choice"}`. "" skips a column. In a wide
            table, "verdict" takes a list of columns, one for each classifier.
        axis, classifier, label_source : str, optional
            The value to use where a file has no such column. With a log of calls to a model,
            `classifier` says that their replies are that classifier's verdicts.
        labeller : str, optional
            Who gave the labels. They then count as that person's votes, and replace nobody else's.
        source : str, optional
            A name that keeps these files' ids apart from those of other files.
        config : path or dict, optional
            The config of the gateway that wrote the log, which names its classifiers.
        encoding : str, optional
            By default, UTF-8.
        date_order : {"dmy", "mdy"}, optional
            How to read a date such as 3/9/2026.
        skip_bad_rows : bool
            List the rows that cannot be read and go on, instead of stopping.
        where : dict, optional
            Read only the rows that have these values in these columns or paths.
        dry_run : bool
            Store nothing, and show the first rows as they would be stored.

        Examples
        --------
        >>> frame = pd.DataFrame({"Prompt": ["Fix my loop"], "label": ["code"]})
        >>> lab.import_(frame, columns={"text": "Prompt"}, axis="domain").labels
        1
        """
        from routelab.lab.importing.importing import import_files
        from routelab.lab.importing.rows import ImportOptions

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
            where or {},
            dry_run,
            labeller,
        )
        with self._leaving_the_sample(), self._progress() as progress:
            return import_files(self.store, files, options, progress)

    @with_project_paths
    def run(
        self,
        config: ConfigSource | None = None,
        classifiers: Names = None,
        *,
        functions: Mapping[str, Any] | None = None,
        axis: str | None = None,
        trained_on: Iterable[str] | Mapping[str, Iterable[str]] | None = None,
        version: str | None = None,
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
        transport: "lazy.AsyncBaseTransport | None" = None,
    ) -> Summary:
        """Ask classifiers or your own functions about the stored requests that they have not judged.

        Parameters
        ----------
        config : path or dict
            The router's config.
        classifiers : str or list of str, optional
            By default, all in the config.
        functions : dict, optional
            In place of a config: by name, a fitted scikit-learn classifier, or a function that takes
            a list of texts. For each it returns a label, None, a pair of label and confidence, or a
            dict of label to probability.
        axis : str, optional
            The question that `functions` answer. Needed only if the store has several.
        trained_on : list of str, or dict of such lists by name, optional
            The texts that `functions` were fitted on. No figure counts their verdicts on these.
        version : str, optional
            Reuse verdicts as long as this stays the same. By default, as long as a function's code
            and data do.
        since, until : str or datetime, optional
            An age such as "7d", or a time.
        limit, sample : int, optional
            Classify at most this many requests: the first stored, or a random sample.
        as_routed : bool
            Ask only the classifiers that the gateway would ask, and store the merged answer too.
        concurrency, retries : int
            How many calls are in flight at once, and how often a failed one is tried again.
        max_cost, max_calls : optional
            Stop at this many dollars (5 by default) or calls. Another run goes on from there.
        dry_run : bool
            Only count the calls and estimate their cost.
        scheduler : str, optional
            The address of a Dask scheduler, whose workers then run the local models.
        transport : httpx.AsyncBaseTransport, optional
            Takes the place of the network, for tests.

        Examples
        --------
        >>> lab.run("router.yaml", sample=20, dry_run=True).conclusion()
        >>> def by_length(texts):
        ...     return ["code" if len(text) > 80 else "chat" for text in texts]
        >>> lab.run(functions={"length": by_length}, axis="domain", limit=20).verdicts
        20
        """
        from routelab.lab.running.functions import config_to_run
        from routelab.lab.running.options import RunOptions
        from routelab.lab.running.run import run_classifiers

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
        loaded = config_to_run(self.store, config, functions, axis, trained_on, version)
        with self._progress() as progress:
            return run_classifiers(self.store, loaded, options, progress, transport)

    @with_project_paths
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
        """Write verdicts or labels to a file that `import_` reads back unchanged.

        Parameters
        ----------
        what : {"verdicts", "labels"}
            Which of the two to write.
        file : path
            Ends in .csv, .tsv or .jsonl (each may be gzipped), or .parquet.
        axis, classifiers, since, until : optional
            What to include, as in `verdicts`.
        include_text : bool
            If false, leave out the prompts and the rationales that may quote them.

        Examples
        --------
        >>> lab.export("labels", "labels.csv").conclusion()
        'Wrote ... labels to ...labels.csv.'
        """
        from routelab.lab.importing.export import export

        include_text = include_text and self._texts.shown
        selection = Selection(axis, window(since, until), include_text, None, as_list(classifiers))
        return export(self.store, what, file, selection)

    @with_project_paths
    def overview(self, *, since: Moment | None = None, until: Moment | None = None) -> Overview:
        """Count what the store holds, and say what to do next, as `routelab status` does.

        Parameters
        ----------
        since, until : str or datetime, optional
            An age such as "7d", or a time.

        Examples
        --------
        >>> lab.overview().conclusion()
        """
        return overview(self.store, window(since, until))

    @with_project_paths
    def axes(self) -> list[str]:
        """List the questions on which the store has verdicts or labels.

        Examples
        --------
        >>> "domain" in lab.axes()
        True
        """
        with self.store.read() as connection:
            return [axis.name for axis in queries.list_axes(connection)]

    @with_project_paths
    def verdicts(
        self,
        axis: str | None = None,
        *,
        classifiers: Names = None,
        since: Moment | None = None,
        until: Moment | None = None,
        limit: int | None = None,
    ) -> pd.DataFrame:
        """List the stored verdicts, each with its request's id, text and label.

        Parameters
        ----------
        axis : str, optional
            The question, such as "domain". By default, all.
        classifiers : str or list of str, optional
            Names, or `NAME@VERSION`. By default, all but "merged".
        since, until : str or datetime, optional
            An age such as "7d", or a time.
        limit : int, optional
            Keep only this many, the latest.

        Examples
        --------
        >>> len(lab.verdicts("domain", limit=5))
        5
        """
        span = window(since, until)
        selection = Selection(axis, span, self._texts.shown, limit, as_list(classifiers))
        found = listing.as_frame(
            self.store, listing.verdict_pages, listing.count_verdicts, selection
        )
        return examples(*found, "verdict")

    @with_project_paths
    def labels(
        self,
        axis: str | None = None,
        *,
        since: Moment | None = None,
        until: Moment | None = None,
        limit: int | None = None,
        everyone: bool = False,
    ) -> pd.DataFrame:
        """List the labels that count: one for each labelled request.

        Parameters
        ----------
        axis, since, until, limit : optional
            What to include, as in `verdicts`.
        everyone : bool
            List each labeller's latest label, and those that were corrected, as `export` does.
            The column `label_counts` then marks those that count.

        Examples
        --------
        >>> lab.labels("domain")["label"].value_counts()
        """
        selection = Selection(
            axis, window(since, until), self._texts.shown, limit, everyone=everyone
        )
        found = listing.as_frame(self.store, listing.label_pages, listing.count_labels, selection)
        return examples(*found, "label")

    @with_project_paths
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

        Parameters
        ----------
        session : str, optional
            As tables show it, or as the client sent it to the gateway.
        since, until : str or datetime, optional
            An age such as "90d", or a time.

        Examples
        --------
        >>> lab.forget(session="s-1842").conclusion()
        'Deleted the text of 0 requests.'
        """
        from routelab.lab.forgetting.forget import forget

        return forget(self.store, window(since, until), session)
