"""The Python face of routelab. A method resolves its arguments and calls one job in `lab`.

Each job is imported inside its method, so that no command waits for the libraries of another.
"""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from datetime import date
from functools import wraps
from pathlib import Path
from typing import Any, Concatenate, Literal, ParamSpec, Self, TypeVar

import pandas as pd

import routelab
from routelab.core import lazy
from routelab.core.locations import (
    DEMO_STORE,
    REPORT_VARIABLE,
    STORE_VARIABLE,
    WITHOUT_TEXT,
    ConfigSource,
    StrPath,
    paths_from,
    project_root,
    store_location,
    user_path,
)
from routelab.core.matching import Mode
from routelab.core.progress import Progress
from routelab.core.times import DateOrder, Moment
from routelab.lab.evidence.arguments import Names, as_list, window
from routelab.lab.evidence.texts import Texts
from routelab.lab.results.examples import examples
from routelab.lab.results.progress import showing_progress
from routelab.lab.results.summaries import Summary
from routelab.lab.status.overview import Overview, overview
from routelab.store import listing, queries
from routelab.store.database import Store
from routelab.store.listing import Selection

_Arguments = ParamSpec("_Arguments")
_Returned = TypeVar("_Returned")
_Method = Callable[Concatenate["Workbench", _Arguments], _Returned]


def _with_project_paths(method: _Method[_Arguments, _Returned]) -> _Method[_Arguments, _Returned]:
    """Start relative paths from the notebook's project while the method runs.

    Paths are read at many depths (a config names a model folder), so it is not passed down.
    """

    @wraps(method)
    def call(
        self: "Workbench", /, *arguments: _Arguments.args, **options: _Arguments.kwargs
    ) -> _Returned:
        with paths_from(self._project or Path()):
            return method(self, *arguments, **options)

    return call


class Workbench:
    """A store of requests, verdicts and labels, and the questions that you can ask of it.

    Parameters
    ----------
    store : path or str, optional
        A file or a database URL. By default `$ROUTELAB_STORE`, else `data/routelab.db`.
        If it does not exist, `import_` creates it.
    include_text : bool
        If false, no result holds a prompt.
    progress : bool
        Show the progress of long jobs.

    Examples
    --------
    >>> with routelab.Workbench("data/routelab.db") as lab:
    ...     axes = lab.axes()
    """

    _project: Path | None = None
    """Set by `in_notebook`: the folder from which this workbench's relative paths start."""
    _awaited_store: Store | None = None
    """The user's own store, while it does not exist and the sample is shown in its place."""

    def __init__(
        self, store: StrPath | None = None, *, include_text: bool = True, progress: bool = True
    ) -> None:
        self.store = Store(store_location(store))
        in_report = os.environ.get(REPORT_VARIABLE)
        self._texts = Texts(self.store, include_text and in_report != WITHOUT_TEXT)
        self._shows_progress = progress and not in_report
        if "IPython" in sys.modules:  # A prompt with two dollar signs is not a formula.
            pd.set_option("display.html.use_mathjax", False)

    @classmethod
    def in_notebook(cls, store: StrPath | None = None) -> Self:
        """Open the project's store, or the sample if there is none yet.

        The project is the folder that holds `notebooks`. Relative paths given to this workbench
        start there, and the working folder stays as it is. `import_` never adds to the sample: it
        creates your own store, and the workbench goes on with that.

        Parameters
        ----------
        store : path or str, optional
            A file or a database URL. By default `$ROUTELAB_STORE`, else `data/routelab.db`.

        Examples
        --------
        >>> routelab.Workbench.in_notebook("data/mine.db")
        """
        project = Path.cwd() if REPORT_VARIABLE in os.environ else project_root(Path.cwd())
        with paths_from(project):
            lab = cls(store)
            if not (store or os.environ.get(STORE_VARIABLE) or lab.store.exists()):
                own = lab.store
                print(
                    f"There is no {own.name} yet, so this notebook shows the sample in {DEMO_STORE}."
                )
                lab = cls.sample()
                lab._awaited_store = own
        lab._project = project
        return lab

    @classmethod
    def sample(cls, store: StrPath = DEMO_STORE) -> Self:
        """Open the sample: a staged fortnight of a gateway, model-labelled, with recorded verdicts.

        Parameters
        ----------
        store : path or str
            Where to keep it. A store that holds requests of your own is refused, and one that holds
            an earlier sample is kept under another name.

        Examples
        --------
        >>> routelab.Workbench.sample().axes()
        """
        from routelab.lab.reports.sample import load_sample

        load_sample(lab := cls(store))
        return lab

    def __repr__(self) -> str:
        return f"Workbench({self.store.name!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the store's connections. Leaving a `with` block does the same.

        Examples
        --------
        >>> lab.close()
        """
        self.store.close()

    @_with_project_paths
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

    @_with_project_paths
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

    @_with_project_paths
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

    @_with_project_paths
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

    @_with_project_paths
    def axes(self) -> list[str]:
        """List the questions on which the store has verdicts or labels.

        Examples
        --------
        >>> "domain" in lab.axes()
        True
        """
        with self.store.read() as connection:
            return [axis.name for axis in queries.list_axes(connection)]

    @_with_project_paths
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

    @_with_project_paths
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

    @_with_project_paths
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

    @_with_project_paths
    def discover(
        self,
        topics: int | None = None,
        *,
        names: Mapping[int | str, str | tuple[str, str]] | None = None,
        merge: Sequence[Sequence[int | str]] = (),
        export: StrPath | None = None,
        edits: StrPath | None = None,
        writer: str | None = None,
        config: ConfigSource | None = None,
        out: StrPath | None = None,
        axis: str | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
        encoder: str | None = "default",
        seed: int | None = None,
        afresh: bool = False,
        max_cost: float | None = None,
        max_calls: int | None = None,
        dry_run: bool = False,
        transport: "lazy.AsyncBaseTransport | None" = None,
    ) -> "routelab.Discovery":
        """Find the topics of the traffic, and turn them into a rubric. It needs no labels.

        The topics are stored with their names, and `label` then starts from them. A later call
        keeps them, places the requests that came since, and adds the topics that are new.

        Parameters
        ----------
        topics : int, optional
            How many to find. By default, the number up to 24 that fits best.
        names : dict, optional
            By a topic's number or name: its new name, or a pair of name and description.
            Topics that get one name are merged.
        merge : list of lists, optional
            Topics to merge, such as `[[3, 7], [2, 5, 9]]`. Each list keeps its first number.
        export, edits : path, optional
            Write the topics as a YAML file to edit, or apply such a file.
        writer : str, optional
            A model or alias of `config` that drafts the names you have not given. It is sent a few
            requests of each topic. The calls are paid, and cached.
        config : path or dict, optional
            Your config. The result shows the change that adds the topics to it.
        out : path, optional
            Write a config that classifies by the topics: `config` with that change, or a new one.
        axis : str, optional
            The question whose labels the topics are, such as "domain".
        since, until : str or datetime, optional
            Which requests to place and describe: an age such as "7d", or a time.
        encoder, seed : optional
            As in `train`. By default, those with which the stored topics were found.
        afresh : bool
            Drop the stored topics and their names, and start again. Labels stay.
        max_cost, max_calls, dry_run, transport : optional
            For the writer's calls, as in `run`.

        Examples
        --------
        >>> found = lab.discover(6, encoder=None, axis="subject")
        >>> found = lab.discover(merge=[[2, 3]], names={1: "code"}, out="by-topic.yaml")
        >>> len(found.frame), "code" in found.rubric
        (5, True)
        """
        from routelab.lab.discover.discover import DiscoverOptions, discover
        from routelab.lab.running.trial import Allowance

        finding = (topics, axis, window(since, until), encoder, seed, afresh)
        naming = (merge, names or {}, edits, export, writer, dry_run)
        options = DiscoverOptions(*finding, *naming, config, out)
        allowance = Allowance(max_cost, max_calls, transport=transport)
        with self._progress() as progress:
            return discover(self._texts, options, allowance, progress)

    @_with_project_paths
    def label(
        self,
        size: int | None = None,
        *,
        labeller: str | None = None,
        ties: bool = False,
        axis: str | None = None,
        classifiers: Names = None,
        teacher: str | None = None,
        encoder: str | None = "default",
        seed: int = 0,
        since: Moment | None = None,
        until: Moment | None = None,
        source: str = "queue",
    ) -> "routelab.LabelQueue":
        """Label the requests that tell you most. A notebook shows the queue as a widget.

        Parameters
        ----------
        size : int, optional
            How many requests to offer: by default 100, a whole share or all ties. You may stop sooner.
        labeller : str, optional
            Who is labelling. If `split_queue` left them a share, the queue is that share.
        ties : bool
            Settle the requests on which the labellers are tied. Each answer is a correction.
        axis : str, optional
            The question, such as "domain". Needed only if the store has several.
        classifiers : str or list of str, optional
            Favour requests on which these disagree. By default, all that judged the axis.
        teacher : str, optional
            Label for training a model on this classifier's verdicts. The queue chooses what
            teaches most, and draws the random labels that a certificate needs.
        encoder, seed : optional
            With a teacher, as in `train`. The same labels and seed give the same queue.
        since, until : str or datetime, optional
            An age such as "7d", or a time.
        source : str
            What makes the labels. It is the labeller too, if none is named.

        Examples
        --------
        >>> queue = lab.label(20, axis="domain")
        >>> for_training = lab.label(300, axis="domain", teacher="domain-llm", encoder=None)
        """
        from routelab.lab.labelling.rounds import labeller_of, round_options
        from routelab.lab.labelling.shares import open_queue

        span, shown, who = window(since, until), self._texts.shown, labeller_of(labeller, source)
        options = round_options(
            axis, size, as_list(classifiers), span, shown, teacher, encoder, seed, who, ties
        )
        with self._progress() as progress:
            return open_queue(self.store, options, source, progress)

    @_with_project_paths
    def export_queue(
        self,
        file: StrPath,
        size: int | None = None,
        *,
        labeller: str | None = None,
        ties: bool = False,
        axis: str | None = None,
        classifiers: Names = None,
        teacher: str | None = None,
        encoder: str | None = "default",
        seed: int = 0,
        since: Moment | None = None,
        until: Moment | None = None,
    ) -> Summary:
        """Write the requests to label as a spreadsheet, to be filled in from the top.

        Other sheets and queues pass over its requests while it is out.

        Parameters
        ----------
        file : path
            A new .csv or .xlsx file.
        size, labeller, ties, axis, classifiers, teacher, encoder, seed, since, until
            As for `label`.

        Examples
        --------
        >>> sheet = lab.export_queue("queue.csv", 20, axis="domain")
        """
        from routelab.lab.labelling.rounds import round_options
        from routelab.lab.labelling.sheet_writing import export_sheet

        span, shown = window(since, until), self._texts.shown
        options = round_options(
            axis, size, as_list(classifiers), span, shown, teacher, encoder, seed, labeller, ties
        )
        with self._progress() as progress:
            return export_sheet(self.store, options, user_path(file), progress)

    @_with_project_paths
    def split_queue(
        self,
        labellers: Names,
        size: int | None = None,
        *,
        overlap: float = 0.2,
        sheets: StrPath | None = None,
        axis: str | None = None,
        classifiers: Names = None,
        teacher: str | None = None,
        encoder: str | None = "default",
        seed: int = 0,
        since: Moment | None = None,
        until: Moment | None = None,
    ) -> Summary:
        """Split a round of the queue between people. Each opens their share with `label`.

        A new split takes back what nobody has answered of an earlier one, unless it is in a sheet.

        Parameters
        ----------
        labellers : list of str
            Two or more names.
        size : int, optional
            How many different requests there are in all. By default, 100.
        overlap : float
            The share of them that several people label: two people, or three if there are more.
        sheets : path, optional
            Also write a sheet for each: "queue.xlsx" gives "queue-ana.xlsx" and so on.
        axis, classifiers, teacher, encoder, seed, since, until
            As for `label`.

        Examples
        --------
        >>> split = lab.split_queue(["ana", "ben"], 20, overlap=0.2, axis="domain")
        >>> anas_share = lab.label(labeller="ana", axis="domain")
        """
        from routelab.lab.labelling.rounds import round_options
        from routelab.lab.labelling.splitting import split_queue

        span, shown = window(since, until), self._texts.shown
        options = round_options(
            axis, size, as_list(classifiers), span, shown, teacher, encoder, seed
        )
        path = None if sheets is None else user_path(sheets)
        with self._progress() as progress:
            return split_queue(self.store, options, as_list(labellers), overlap, path, progress)

    @_with_project_paths
    def import_queue(
        self,
        file: StrPath | pd.DataFrame | Iterable[Any],
        *,
        labeller: str | None = None,
        source: str = "queue",
        new_labels: bool = False,
        encoding: str | None = None,
    ) -> Summary:
        """Store the labels of a filled-in sheet. A blank above the last label counts as a skip.

        Parameters
        ----------
        file : path, DataFrame or list of dict
            A sheet from `export_queue`.
        labeller : str, optional
            Who filled it in. By default, the person for whom it was made.
        source : str
            What made the labels. It is the labeller too, if none is named.
        new_labels : bool
            Accept labels that the axis does not have yet. Otherwise they are taken for typos.
        encoding : str, optional
            The file's encoding, if it is not UTF-8.

        Examples
        --------
        >>> pd.DataFrame({"text": ["Sort this list"]}).to_csv("new.csv", index=False)
        >>> lab.import_("new.csv")
        >>> sheet = lab.export_queue("blank.csv", 1, axis="domain")
        >>> lab.import_queue(sheet.file, source="me").blank
        1
        """
        from routelab.lab.labelling.sheet import import_sheet

        return import_sheet(self.store, file, source, labeller, new_labels, encoding)

    @_with_project_paths
    def agreement(
        self, axis: str | None = None, *, since: Moment | None = None, until: Moment | None = None
    ) -> "routelab.Agreement":
        """Find out how well the labellers agree, and which labels they confuse.

        Parameters
        ----------
        axis : str, optional
            The question, such as "domain". Needed only if the store has several.
        since, until : str or datetime, optional
            An age such as "7d", or a time.

        Examples
        --------
        >>> lab.agreement("domain").conclusion()
        """
        from routelab.lab.labelling.agreement import agreement

        return agreement(self.store, axis, window(since, until))

    @_with_project_paths
    def set_label(
        self,
        id: str | int,
        label: str | list[str],
        axis: str | None = None,
        labeller: str | None = None,
        *,
        saw_verdicts: bool = True,
        at_random: bool = False,
        new_label: bool = False,
        id_source: str | None = None,
    ) -> Summary:
        """Correct one request's label. The correction wins over every labeller's vote.

        A label that counted in the figures keeps its weight. A request's first label is used for
        training, but is left out of accuracy unless the request was picked at random.

        Parameters
        ----------
        id : str
            The request's id, as any table shows it.
        label : str or list of str
            One label, or any number on an axis that takes sets.
        axis : str, optional
            The question, such as "domain". Needed only if the store has several.
        labeller : str, optional
            Who is correcting.
        saw_verdicts : bool
            Whether you saw classifiers' verdicts on the request. `compare` shows how much of a
            gap rests on such corrections.
        at_random : bool
            The request was picked at random, so its first label counts as an imported one does.
        new_label : bool
            Accept a label that the axis does not have yet. Otherwise it is taken for a typo.
        id_source : str, optional
            Needed only if several sources have this id.

        Examples
        --------
        >>> request = lab.labels("domain").iloc[0]
        >>> lab.set_label(request["id"], "poetry", "domain", new_label=True).label
        'poetry'
        """
        from routelab.lab.labelling.correcting import set_label

        how = {"saw_verdicts": saw_verdicts, "at_random": at_random, "new_label": new_label}
        return set_label(self.store, str(id), label, axis, id_source, labeller, **how)

    @_with_project_paths
    def rename_label(self, old: str, new: str, *, axis: str | None = None) -> Summary:
        """Rename a label, or merge it into another, in all labels and verdicts, past and future.

        Parameters
        ----------
        old, new : str
            The label's name now, and afterwards. If `new` is in use, the two are merged.
        axis : str, optional
            The question, such as "domain". Needed only if the store has several.

        Examples
        --------
        >>> lab.rename_label("code", "software", axis="domain").merged
        False
        """
        from routelab.lab.labelling.renaming import rename_label

        return rename_label(self.store, old, new, axis)

    @_with_project_paths
    def compare(
        self,
        classifiers: Names = None,
        *,
        axis: str | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
        by: str | None = None,
        config: ConfigSource | None = None,
    ) -> "routelab.Comparison":
        """Find out which classifier is right most often.

        Parameters
        ----------
        classifiers : str or list of str, optional
            Names, or `NAME@VERSION`. By default, all that judged the axis.
        axis : str, optional
            The question, such as "domain". Needed only if the store has several.
        since, until : str or datetime, optional
            An age such as "7d", or a time.
        by : {"time", "label", "length", "version"}, optional
            Also break accuracy down this way.
        config : path or dict, optional
            Show each classifier under the correction that this config gives it.

        Examples
        --------
        >>> best = lab.compare(axis="domain").frame.iloc[0]
        """
        from routelab.lab.compare.comparison import compare

        return compare(
            self._texts, axis, window(since, until), as_list(classifiers), by, config=config
        )

    @_with_project_paths
    def items(
        self,
        *,
        axis: str | None = None,
        classifier: str | None = None,
        label: str | None = None,
        verdict: str | None = None,
        wrong: bool = False,
        confidence: tuple[float, float] | None = None,
        outcome: str | None = None,
        disagree: bool | Names = False,
        likely_label_errors: bool = False,
        search: str | None = None,
        ids: str | Iterable[str] | None = None,
        session: str | None = None,
        topic: int | str | None = None,
        night: str | date | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
        timezone: str = "UTC",
        limit: int | None = None,
    ) -> "routelab.Examples":
        """List the requests behind a figure, as a DataFrame with a row for each, the newest first.

        A request is listed if it meets every condition that you give.

        Parameters
        ----------
        axis : str, optional
            The question, such as "domain". Needed only if the store has several.
        classifier : str, optional
            A name or `NAME@VERSION`: whose verdict `verdict`, `wrong`, `confidence` and `outcome`
            are about. By default, any one classifier's.
        label, verdict : str, optional
            The right answer, and the one given. Together they are a cell of the confusion matrix.
        wrong : bool
            The verdict is not the label.
        confidence : pair of float, optional
            Above the first number, up to and including the second, like a bin of `calibration`.
        outcome : {"answered", "escaped", "declined", "failed"}, optional
            How the call ended. "failed" also finds calls that worked when they were tried again.
        disagree : bool or list of str
            Any two classifiers gave different answers, or two of those named did.
        likely_label_errors : bool
            No classifier gave the label, and most gave the same other one. The likeliest come first.
        search : str, optional
            A phrase in the person's request, in any case.
        ids : str or list of str, optional
            These requests, in this order.
        session : str, optional
            The requests of one session.
        topic : int or str, optional
            The number or name of a topic from `discover`.
        night : str or date, optional
            One day's requests, as `watch` counts them.
        since, until : str or datetime, optional
            An age such as "7d", or a time.
        timezone : str
            The zone of `night`, and of times that name none.
        limit : int, optional
            List only the first so many. The table's `total` still counts them all.

        Examples
        --------
        >>> taken_for_chat = lab.items(axis="domain", label="code", verdict="chat")
        >>> sure_but_wrong = lab.items(axis="domain", wrong=True, confidence=(0.9, 1))
        """
        from routelab.lab.explore.items import list_items
        from routelab.lab.explore.selection import ItemSelection

        return list_items(self._texts, ItemSelection.of(locals()), limit)

    @_with_project_paths
    def explore(
        self,
        *,
        axis: str | None = None,
        classifier: str | None = None,
        label: str | None = None,
        verdict: str | None = None,
        wrong: bool = False,
        confidence: tuple[float, float] | None = None,
        outcome: str | None = None,
        disagree: bool | Names = False,
        likely_label_errors: bool = False,
        search: str | None = None,
        ids: str | Iterable[str] | None = None,
        session: str | None = None,
        topic: int | str | None = None,
        night: str | date | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
        timezone: str = "UTC",
        labeller: str | None = None,
    ) -> "routelab.Explorer":
        """Click a figure to read the requests behind it, and correct their labels, in a widget.

        Parameters
        ----------
        axis, since, until, timezone : optional
            What the figures cover, as in `items`.
        classifier, label, verdict, wrong, confidence, outcome, disagree : optional
            The requests to open on, as in `items`.
        likely_label_errors, search, ids, session, topic, night : optional
            The same.
        labeller : str, optional
            Who is correcting.

        Examples
        --------
        >>> explorer = lab.explore(axis="domain", likely_label_errors=True)
        """
        from routelab.lab.explore.explorer import explore
        from routelab.lab.explore.selection import ItemSelection

        return explore(self._texts, ItemSelection.of(locals()), labeller)

    @_with_project_paths
    def calibration(
        self,
        classifiers: Names = None,
        *,
        axis: str | None = None,
        bins: int = 10,
        since: Moment | None = None,
        until: Moment | None = None,
        config: ConfigSource | None = None,
    ) -> "routelab.Calibration":
        """Find out whether a classifier's confidence can be taken at face value.

        Parameters
        ----------
        classifiers, axis, since, until : optional
            Which verdicts to use, as in `compare`.
        bins : int, default 10
            The number of equal ranges into which confidences are sorted.
        config : path or dict, optional
            Show each classifier under the correction that this config gives it.

        Examples
        --------
        >>> errors = lab.calibration(axis="domain").frame[["classifier", "ece"]]
        """
        from routelab.lab.calibration.calibration import measure_calibration

        span = window(since, until)
        return measure_calibration(self.store, axis, span, as_list(classifiers), bins, config)

    @_with_project_paths
    def audit(
        self,
        config: ConfigSource | None = None,
        *,
        axis: str | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
        max_items: int = 20_000,
        sample: int = 400,
        max_calls: int | None = None,
        max_cost: float | None = None,
        transport: "lazy.AsyncBaseTransport | None" = None,
    ) -> "routelab.Audit":
        """Find boilerplate, cut-off questions, outages, and traffic that a classifier never saw.

        Parameters
        ----------
        config : path or dict, optional
            With a router config, also try stripping the boilerplate, and price filling each gap.
        axis, since, until : optional
            Which verdicts to use, as in `compare`.
        max_items : int, default 20000
            Read the texts of a random sample of this many requests.
        sample : int, default 400
            Price a run on this many of the requests that each classifier never saw.
        max_calls, max_cost : optional
            Caps, in calls and dollars, for trying the stripping. With neither, no call is paid for.
        transport : httpx.AsyncBaseTransport, optional
            Stands in for the network.

        Examples
        --------
        >>> len(lab.audit(axis="domain").boilerplate)
        7
        """
        from routelab.lab.audit.audit import audit
        from routelab.lab.running.trial import Allowance

        allowance = Allowance(max_cost, max_calls, transport=transport)
        span = window(since, until)
        with self._progress() as progress:
            return audit(self._texts, config, axis, span, max_items, sample, allowance, progress)

    @_with_project_paths
    def try_patterns(
        self,
        patterns: Names,
        *,
        mode: Mode = "regex",
        since: Moment | None = None,
        until: Moment | None = None,
    ) -> "routelab.PatternTest":
        """See which stored system prompts a `match` pattern would hit, before it goes in a config.

        Parameters
        ----------
        patterns : str or list of str
            The candidates.
        mode : str, default "regex"
            How they match, as `mode` does in a config's `match`.
        since, until : str or datetime, optional
            An age such as "7d", or a time.

        Examples
        --------
        >>> hits = lab.try_patterns("(?i)title").hits
        """
        from routelab.lab.audit.patterns import try_patterns

        return try_patterns(self._texts, window(since, until), as_list(patterns), mode)

    @_with_project_paths
    def report(
        self,
        out: StrPath = "reports",
        *,
        axis: Names = None,
        since: Moment | None = None,
        until: Moment | None = None,
        notebooks: Names = None,
        parameters: Mapping[str, Any] | None = None,
        include_text: bool = False,
        cell_timeout: int = 1800,
    ) -> Summary:
        """Run notebooks into one HTML page, conclusions first, and a `summary.json`.

        Parameters
        ----------
        out : path
            The folder to write.
        axis : str or list of str, optional
            By default, every axis with labels or verdicts.
        since, until : str or datetime, optional
            An age such as "7d", or a time.
        notebooks : str or list of str, optional
            Names such as "compare", or paths. By default recommend, compare, calibration, train,
            audit and browse.
        parameters : dict, optional
            Values for the notebooks that have these parameters.
        include_text : bool
            Let the report quote prompts.
        cell_timeout : int
            The seconds that one cell may take.

        Examples
        --------
        >>> lab.report("reports", notebooks="browse")
        """
        from routelab.lab.reports import report

        span = window(since, until)
        axes = report.axes_to_report(self.store, as_list(axis), span)
        names = dict.fromkeys(as_list(notebooks) or report.DEFAULT_NOTEBOOKS)
        chosen: list[tuple[str, Mapping[str, Any]]] = [(name, {}) for name in names]
        plan = report.ReportPlan(
            axes, span, chosen, parameters or {}, include_text, cell_timeout, {}, self._project
        )
        with self._progress() as progress:
            progress.start("Running the notebooks")
            return report.report(self.store, plan, user_path(out))

    @_with_project_paths
    def tune_calibration(
        self,
        classifier: str | None = None,
        *,
        config: ConfigSource | None = None,
        axis: str | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
    ) -> "routelab.Recalibration":
        """Learn from labels a correction of a classifier's probabilities. It makes no calls.

        Parameters
        ----------
        classifier : str, optional
            By default, one that gives probabilities, and whose confidence takes the most values.
        config : path or dict, optional
            With a config, the result's `snippet` is a diff of it.
        axis, since, until : str, optional
            The question, such as "domain", and the period, as ages such as "7d" or times.

        Examples
        --------
        >>> lab.tune_calibration("decisions", axis="domain").conclusion()
        """
        from routelab.lab.tuning.corrections.tune import tune_calibration

        return tune_calibration(self.store, classifier, config, axis, window(since, until))

    @_with_project_paths
    def config_path(self, config: StrPath | None = None) -> Path:
        """Find the config that a notebook works on: the given one, the sample's, or `router.yaml`.

        Parameters
        ----------
        config : path, optional
            Returned as it is, if given.

        Examples
        --------
        >>> lab.config_path("router.yaml").name
        'router.yaml'
        """
        from routelab.lab.reports.own_config import config_for

        return config_for(self.store, config)

    @_with_project_paths
    def config_if_any(self, config: StrPath | None = None) -> Path | None:
        """Like `config_path`, for an analysis that can do without a config.

        If `router.yaml` is missing, broken or about other classifiers than the store's, it prints
        that and returns None.

        Parameters
        ----------
        config : path, optional
            Returned as it is, if given.

        Examples
        --------
        >>> lab.audit(lab.config_if_any()).conclusion()
        """
        from routelab.lab.reports.own_config import config_if_any

        return config_if_any(self.store, config)

    @_with_project_paths
    def apply(self, result: "routelab.Result") -> Summary:
        """Make the change that a result suggests to its config, and keep the old file beside it.

        Parameters
        ----------
        result : Result
            From a tuner, `train`, `audit`, `boundaries` or `discover`, with `config` given. A
            recommendation has `apply=True` for this.

        Examples
        --------
        >>> lab.apply(lab.tune_cascade(config="router.yaml"))  # doctest: +SKIP
        """
        from routelab.lab.tuning.applying import apply_change

        return apply_change(result)

    @_with_project_paths
    def recommend(
        self,
        config: ConfigSource | None = None,
        *,
        teacher: Names = None,
        prefer: Literal["accuracy", "cost", "speed"] | None = None,
        tolerance: float = 0.01,
        apply: bool = False,
        local_model: bool = True,
        save_model: bool = True,
        encoder: str | None = "default",
        requests_per_month: float | None = None,
        call: bool = False,
        max_cost: float | None = None,
        max_calls: int | None = None,
        axis: Names = None,
        since: Moment | None = None,
        until: Moment | None = None,
        transport: "lazy.AsyncBaseTransport | None" = None,
    ) -> "routelab.Recommendation":
        """Find out what to ship and what it saves. This makes no paid call unless `call` is set.

        It searches over keywords, a new local model, corrections, thresholds and order, and offers
        up to three configs: the most accurate, the cheapest and the fastest.

        Parameters
        ----------
        config : path or dict, optional
            The config that serves today. By default, the project's `router.yaml`.
        teacher : str or list of str, optional
            A classifier, or one for each axis, whose stored verdicts teach the local model.
        prefer : {"accuracy", "cost", "speed"}, optional
            Which offer to choose. By default, the one that improves most.
        tolerance : float
            The accuracy that a cheaper or faster config may lose, with 95% confidence.
        apply : bool
            Write the chosen config, and keep the old one beside it. So does the result's `apply`.
        local_model, encoder : optional
            Whether to train and try a local model, and its encoder, as in `train`.
        save_model : bool
            If an offer has the local model, save it in `models` beside the config, so that the
            diff works. Otherwise only `apply` saves it.
        requests_per_month : float, optional
            For the monthly figures. By default, the rate of the stored traffic.
        call, max_cost, max_calls, transport : optional
            As in `replay`: pay for the verdicts that the config's classifiers have not given.
        axis : str or list of str, optional
            The questions to work on. By default, all that the config's rules read.
        since, until : str or datetime, optional
            An age such as "7d", or a time.

        Examples
        --------
        >>> result = lab.recommend("router.yaml", local_model=False)
        >>> result.conclusion()
        >>> result.bill.frame
        """
        from routelab.lab.recommend.job import Wishes
        from routelab.lab.recommend.recommend import recommend
        from routelab.lab.reports.own_config import config_to_improve
        from routelab.lab.running.trial import Allowance

        wishes = Wishes(
            as_list(axis),
            as_list(teacher),
            tolerance,
            prefer,
            local_model,
            encoder,
            requests_per_month,
            window(since, until),
        )
        limits = Allowance(max_cost, max_calls, transport=transport) if call else None
        with self._progress() as progress, config_to_improve(self.store, config) as source:
            result = recommend(self._texts, source, wishes, limits, progress)
        if save_model:
            result.save_model()
        return result.apply() if apply else result

    @_with_project_paths
    def tune_threshold(
        self,
        classifier: str | None = None,
        max_error: float = 0.05,
        *,
        config: ConfigSource | None = None,
        axis: str | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
    ) -> "routelab.Threshold":
        """Find how many requests a classifier can answer at a guaranteed error rate.

        Parameters
        ----------
        classifier : str, optional
            By default, the one whose confidence takes the most values.
        max_error : float
            The share of its answers that may be wrong. This holds with 95% confidence.
        config : path or dict, optional
            With a config, the result's `snippet` is a diff of it.
        axis, since, until : str, optional
            The question, such as "domain", and the period, as ages such as "7d" or times.

        Examples
        --------
        >>> lab.tune_threshold("decisions", 0.3, axis="domain").conclusion()
        """
        from routelab.lab.tuning.thresholds.threshold import tune_threshold

        return tune_threshold(self.store, classifier, max_error, config, axis, window(since, until))

    @_with_project_paths
    def tune_cascade(
        self,
        classifiers: Names = None,
        *,
        accuracy: float | None = None,
        tolerance: float = 0.01,
        minimise: Literal["cost", "latency", "calls"] | None = None,
        config: ConfigSource | None = None,
        axis: str | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
    ) -> "routelab.Cascade":
        """Find the cheapest order in which to ask classifiers, and when each should pass on.

        Parameters
        ----------
        classifiers : list of str, optional
            Two to six names. By default the config's, or else all that judged the axis.
        accuracy, tolerance : float, optional
            The accuracy to reach, or else how far it may fall below the best classifier's.
        minimise : {"cost", "latency", "calls"}, optional
            By default, the first of these that is known for every classifier.
        config, axis, since, until : optional
            As in `tune_threshold`.

        Examples
        --------
        >>> lab.tune_cascade(axis="domain", tolerance=0.02).conclusion()
        """
        from routelab.lab.tuning.cascades.cascade import tune_cascade
        from routelab.lab.tuning.cascades.search import Goal

        goal, span = Goal(accuracy, tolerance, minimise), window(since, until)
        return tune_cascade(self.store, as_list(classifiers), goal, config, axis, span)

    @_with_project_paths
    def tune_routes(
        self,
        config: ConfigSource | None = None,
        classifiers: Names = None,
        *,
        miss_cost: float | None = None,
        gap: float | None = None,
        max_strong: float | None = None,
        train: StrPath | None = None,
        encoder: str | None = "default",
        axis: str | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
    ) -> "routelab.Routes | routelab.OutcomeRoutes":
        """Find the classifier and threshold that route best. This makes no paid call.

        It uses weak and strong outcomes if the store has them, and otherwise labels.

        Parameters
        ----------
        config : path or dict, optional
            Its rules and prices weigh the errors. Only outcomes can do without it.
        classifiers : str or list of str, optional
            By default, all that judged the axis.
        miss_cost : float, optional
            What it costs you, in USD, when a request gets too weak a model. Selects labels.
        gap, max_strong : float, optional
            The share of the strong model's lead to recover (0.5), or the most requests to send it.
        train, encoder : optional
            A folder in which to save a judge trained on the outcomes, and its encoder, as in `train`.
        axis, since, until : optional
            As in `tune_threshold`. An axis other than the outcomes' selects labels.

        Examples
        --------
        >>> config = routelab.shipped("data/examples") / "starter.yaml"
        >>> lab.tune_routes(config, "decisions", axis="domain", miss_cost=0.05).conclusion()
        """
        from routelab.lab.tuning.routes.tune import RouteOptions, tune_routes

        replace, span = self._project is None, window(since, until)
        options = RouteOptions(
            as_list(classifiers), axis, span, miss_cost, gap, max_strong, train, encoder, replace
        )
        with self._progress() as progress:
            return tune_routes(self.store, config, options, progress)

    @_with_project_paths
    def boundaries(
        self,
        classifier: str | None = None,
        *,
        config: ConfigSource | None = None,
        axis: str | None = None,
    ) -> "routelab.Boundaries":
        """Find the labels that a classifier confuses, and suggest keywords. This makes no call.

        Parameters
        ----------
        classifier : str, optional
            By default, the paid classifier with the most verdicts.
        config, axis : optional
            As in `tune_threshold`.

        Examples
        --------
        >>> lab.boundaries("domain-llm", axis="domain").conclusion()
        """
        from routelab.lab.tuning.rubrics.boundaries import find_boundaries

        return find_boundaries(self._texts, classifier, config, axis)

    @_with_project_paths
    def tune_rubric(
        self,
        config: ConfigSource,
        classifier: str,
        *,
        search: bool | None = None,
        examples: bool = False,
        variants: Mapping[str, Mapping[str, Any]] | StrPath | None = None,
        writer: str | None = None,
        rounds: int = 6,
        sensitivity: bool = False,
        axis: str | None = None,
        max_rows: int = 200,
        test_rows: int | None = None,
        dry_run: bool = False,
        max_cost: float | None = None,
        max_calls: int | None = None,
        concurrency: int = 8,
        transport: "lazy.AsyncBaseTransport | None" = None,
    ) -> "routelab.RubricTrial":
        """Search for a better rubric, or try your own. This makes paid calls, which are cached.

        Parameters
        ----------
        config, classifier : path or dict, str
            A config, and the name of an `llm` or `decisions` classifier in it.
        search : bool, optional
            Try words learnt from the labels, notes on what a label is not, and other orders of the
            options. By default it does, unless only `variants` or `sensitivity` is given.
        examples : bool
            Also try labelled requests as examples. This puts users' text into the config, and
            sends it to the provider with every call.
        variants : dict, str or Path, optional
            By name, `labels` (label: description), `instructions` or both; or a YAML file of that.
        writer : str, optional
            A model of the config that reads errors and rewrites descriptions, once in each round.
        rounds : int
            The most rounds to search. Each keeps at most one change.
        sensitivity : bool
            Count the answers that change when asked again, or with the options reversed.
        axis : str, optional
            Needed only if the classifier has several.
        max_rows : int
            The most labels to use in each of the three splits.
        test_rows : int, optional
            Another limit for the locked test split. More labels there narrow the gain's interval.
        dry_run : bool
            Only count and price the calls.
        max_cost, max_calls, concurrency, transport : optional
            As in `run`.

        Examples
        --------
        >>> lab.tune_rubric("router.yaml", "domain-llm", max_cost=1).conclusion()  # doctest: +SKIP
        >>> wider = {"wider": {"labels": {"code": "Software, shells and spreadsheets."}}}
        >>> lab.tune_rubric("router.yaml", "domain-llm", variants=wider)  # doctest: +SKIP
        """
        from routelab.lab.running.trial import Allowance
        from routelab.lab.tuning.rubrics.planning import RubricOptions
        from routelab.lab.tuning.rubrics.rubric import tune_rubric

        options = RubricOptions(
            search,
            examples,
            variants,
            writer,
            rounds,
            sensitivity,
            axis,
            max_rows,
            test_rows,
            dry_run,
        )
        allowance = Allowance(max_cost, max_calls, concurrency, transport)
        with self._progress() as progress:
            return tune_rubric(self._texts, config, classifier, options, allowance, progress)

    @_with_project_paths
    def train(
        self,
        out: StrPath | None = None,
        *,
        axis: Names = None,
        teacher: Names = None,
        max_error: float | None = None,
        config: ConfigSource | None = None,
        encoder: str | None = "default",
        since: Moment | None = None,
        until: Moment | None = None,
        max_rows: int | None = None,
        seed: int = 0,
        scheduler: str | None = None,
        replace: bool | None = None,
    ) -> "routelab.Trained":
        """Train a local model, and find out whether it can replace a paid classifier.

        Parameters
        ----------
        out : path, optional
            The folder to save the model in. Without it, nothing is saved.
        axis : str or list of str, optional
            The questions to learn, such as "domain". By default, the store's main axis.
        teacher : str or list of str, optional
            A classifier, or one for each axis, whose stored verdicts teach the model.
        max_error : float, optional
            Certify at most this much error among the requests that the model answers. By default,
            certify that it loses at most one point against the call, or 0.05 if there is no call.
        config : path or dict, optional
            With a config, `snippet` is the diff that puts the model in front, and it is billed.
        encoder : str or None
            A Hugging Face name or a folder. None needs no download.
        since, until : str or datetime, optional
            An age such as "7d", or a time.
        max_rows : int, optional
            The most requests to learn from. Labelled ones are kept first.
        seed : int
            Chooses the requests that are held out.
        scheduler : str, optional
            The address of a Dask cluster to encode texts on.
        replace : bool, optional
            Whether to replace another model in `out`, which is then kept as `OUT-VERSION`. If not,
            the new model gets such a name. By default, a notebook does not and a script does.

        Examples
        --------
        >>> trained = lab.train("models/domain", encoder=None, max_rows=200)
        >>> trained.path
        'models/domain'
        """
        from routelab.config.loader import load_config
        from routelab.lab.training.train import train
        from routelab.lab.tuning.local_model import in_front

        span, loaded = window(since, until), None if config is None else load_config(config)
        with self._progress() as progress:
            trained = train(
                self._texts,
                progress,
                out,
                axes=as_list(axis),
                teachers=as_list(teacher),
                window=span,
                max_error=max_error,
                encoder=encoder,
                max_rows=max_rows,
                seed=seed,
                scheduler=scheduler,
                replace=self._project is None if replace is None else replace,
                serving=[entry.name for entry in loaded.settings.classifiers if entry.serves]
                if loaded
                else (),
            )
            return in_front(self.store, trained, loaded, span, progress) if loaded else trained

    @_with_project_paths
    def predict(
        self,
        model: StrPath,
        file: StrPath | pd.DataFrame | Iterable[Any],
        *,
        axis: str | None = None,
        columns: Mapping[str, str] | None = None,
        encoding: str | None = None,
    ) -> pd.DataFrame:
        """Classify each row of a table, or each text of a list, with a saved model.

        Parameters
        ----------
        model : path
            The model's folder.
        file : path, DataFrame or list
            Any table that `import_` reads. Only its ids and texts are used.
        axis : str, optional
            One of the model's axes. By default, all of them.
        columns : dict, optional
            The file's own names for columns, such as `{"text": "prompt"}`.
        encoding : str, optional
            The file's encoding, if it is not UTF-8.

        Examples
        --------
        >>> _ = lab.train("models/domain", encoder=None, max_rows=200)
        >>> list(lab.predict("models/domain", ["Fix my loop", "Name my cat"]).columns)
        ['text', 'axis', 'verdict', 'confidence', 'declined']
        """
        from routelab.lab.training.predicting import predictions

        table = pd.DataFrame(predictions(model, file, axis, columns or {}, encoding))
        return examples(table, noun="verdict")

    @_with_project_paths
    def replay(
        self,
        config: ConfigSource,
        against: ConfigSource | None = None,
        *,
        axis: str | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
        trust_names: bool = False,
        call: bool = False,
        max_cost: float | None = None,
        max_calls: int | None = None,
        transport: "lazy.AsyncBaseTransport | None" = None,
    ) -> "routelab.Replay":
        """Find out which routes a new config would change, by sending stored traffic through it.

        Parameters
        ----------
        config, against : path or dict
            The new config, and the old one. Without `against`, the recorded routes are compared.
        axis : str, optional
            The axis whose accuracy is shown. By default, the main one that the rules read.
        since, until : str or datetime, optional
            An age such as "7d", or a time.
        trust_names : bool
            Reuse the verdicts of a classifier of the same name, even if it has since changed.
        call : bool
            Pay for the verdicts that are not stored. Otherwise their requests stay undecided.
        max_cost, max_calls : number, optional
            Limits for `call`, in US dollars and in calls.
        transport : httpx.AsyncBaseTransport, optional
            Carries the calls in place of the network.

        Examples
        --------
        >>> lab.replay("router.yaml", against="router.yaml")["flipped"]
        0
        """
        from routelab.lab.replay.replay import replay
        from routelab.lab.running.trial import Allowance

        limits = Allowance(max_cost, max_calls, transport=transport) if call else None
        span = window(since, until)
        with self._progress() as progress:
            return replay(self._texts, config, against, axis, span, trust_names, limits, progress)

    @_with_project_paths
    def propose_policy(
        self,
        config: ConfigSource,
        *,
        model: str | None = None,
        application: str | None = None,
        axis: str | None = None,
        since: Moment | None = "14d",
        until: Moment | None = None,
        max_cost: float | None = None,
        transport: "lazy.AsyncBaseTransport | None" = None,
    ) -> "routelab.PolicyView":
        """Draft a policy of which model serves each type of task. It routes nothing until approved.

        Parameters
        ----------
        config : path or dict
            The router's config. The draft is saved in its policy file.
        model : str, optional
            An LLM to ask, once. Without it, the catalog's tiers and prices decide.
        application, axis, since, until : optional
            As in `show_policy`.
        max_cost : float, optional
            The most that the call may cost, in US dollars.
        transport : httpx.AsyncBaseTransport, optional
            Carries the call in place of the network.

        Examples
        --------
        >>> lab.propose_policy("router.yaml", model="big", max_cost=0.5)  # doctest: +SKIP
        """
        from routelab.lab.policy.policy import propose
        from routelab.lab.running.trial import Allowance

        limits = Allowance(max_cost, transport=transport)
        return propose(self.store, config, application, axis, window(since, until), model, limits)

    @_with_project_paths
    def show_policy(
        self,
        config: ConfigSource,
        version: int | None = None,
        *,
        application: str | None = None,
        axis: str | None = None,
        since: Moment | None = "14d",
        until: Moment | None = None,
    ) -> "routelab.PolicyView":
        """Show a policy, and what recent traffic would have cost under it.

        Parameters
        ----------
        config : path or dict
            The router's config.
        version : int, optional
            By default the policy in force, or else the newest.
        application : str, optional
            The policy and the traffic of this application alone.
        axis : str, optional
            Where the store keeps task types, if not on the config's `routing.task_axis`.
        since, until : str or datetime, optional
            Which traffic counts as recent: an age such as "7d", or a time.

        Examples
        --------
        >>> lab.show_policy("router.yaml").assignments
        {}
        """
        from routelab.lab.policy.policy import show

        return show(self.store, config, version, application, axis, window(since, until))

    @_with_project_paths
    def approve_policy(
        self, config: ConfigSource, version: int | None = None, *, by: str | None = None
    ) -> "routelab.PolicyView":
        """Put a policy in force. A running gateway follows it within a second.

        Parameters
        ----------
        config : path or dict
            The router's config.
        version : int, optional
            By default, the newest.
        by : str, optional
            The name to record. By default, your login name.

        Examples
        --------
        >>> lab.approve_policy("router.yaml", 1)  # doctest: +SKIP
        """
        from routelab.lab.policy.policy import approve

        return approve(config, version, by)

    @_with_project_paths
    def revert_policy(
        self, config: ConfigSource, *, application: str | None = None, by: str | None = None
    ) -> "routelab.PolicyView":
        """Go back to the policy that was in force before, or to none.

        Parameters
        ----------
        config : path or dict
            The router's config.
        application, by : str, optional
            The application whose own policy to revert, and the name to record.

        Examples
        --------
        >>> lab.revert_policy("router.yaml")  # doctest: +SKIP
        """
        from routelab.lab.policy.policy import revert

        return revert(config, application, by)

    @_with_project_paths
    def watch(
        self,
        day: str | date | None = None,
        *,
        axis: Names = None,
        timezone: str = "UTC",
        baseline_nights: int = 30,
    ) -> "routelab.Watch":
        """Find out whether anything is wrong on a day, since when, and what caused it.

        Parameters
        ----------
        day : str or date, optional
            By default yesterday. "latest" is the last full day that had traffic, else today.
        axis : str or list of str, optional
            By default, every axis with labels or verdicts.
        timezone : str
            Where a day begins and ends, such as "Europe/Berlin".
        baseline_nights : int
            How many earlier days to compare with. Days that alarmed do not count.

        Examples
        --------
        >>> lab.watch("latest", axis="domain").conclusion()
        """
        from routelab.lab.nightly.checking import check, scope_of

        scope = scope_of(self.store, day, timezone, as_list(axis), baseline_nights)
        return check(scope, self._texts.shown)

    @_with_project_paths
    def accept(
        self,
        incident: str,
        day: str | date | None = None,
        *,
        job: StrPath | None = None,
        axis: Names = None,
        timezone: str = "UTC",
        baseline_nights: int = 30,
        undo: bool = False,
    ) -> Summary:
        """Accept an open incident as the new normal: from the next day, its level is the baseline.

        Parameters
        ----------
        incident : str
            Its `id`, as `watch` gives it.
        day : str or date, optional
            A day on which it is open. By default yesterday.
        job : path, optional
            A job file. Its time zone, axes and baseline then replace the next three.
        axis, timezone, baseline_nights : optional
            As in `watch`.
        undo : bool
            Take back the latest acceptance of that id.

        Examples
        --------
        >>> for alarm in lab.watch("latest").alarms:
        ...     lab.accept(alarm["id"], "latest")
        """
        from routelab.lab.nightly import checking

        if undo:
            return checking.take_back(self.store, incident)
        if job:
            scope = checking.scope_of_job(self.store, day, user_path(job))
        else:
            scope = checking.scope_of(self.store, day, timezone, as_list(axis), baseline_nights)
        return checking.accept(scope, incident)

    @_with_project_paths
    def nightly(
        self, job: StrPath = "nightly.yaml", day: str | date | None = None, *, rebuild: bool = False
    ) -> Summary:
        """Run a job file on this store. A job that breaks says so in `status`, and raises nothing.

        Parameters
        ----------
        job : path
            The job file. `routelab init` writes one.
        day : str or date, optional
            The day whose traffic to check. By default yesterday.
        rebuild : bool
            Only remake that day's report from what is stored, with no import, call or webhook.

        Examples
        --------
        >>> from pathlib import Path
        >>> Path("nightly.yaml").write_text("notebooks: []")
        >>> lab.nightly("nightly.yaml", "2020-01-01").status
        'no data'
        """
        from routelab.lab.nightly.run import run_nightly

        with self._progress() as progress:
            return run_nightly(self, user_path(job), day, rebuild, progress)

    @_with_project_paths
    def promote(self, candidate: StrPath, to: StrPath) -> Summary:
        """Put a model in service, keeping the one before. A gateway picks it up by itself.

        Parameters
        ----------
        candidate, to : path
            The new model's folder, and the folder that the config names.

        Examples
        --------
        >>> lab.train("models/new", axis="domain", encoder=None, max_rows=200)
        >>> lab.promote("models/new", "models/served")
        """
        from routelab.lab.nightly.promote import promote_candidate

        return promote_candidate(self.store, candidate, to)

    @contextmanager
    def _leaving_the_sample(self) -> Iterator[None]:
        """Send an import to the user's own store instead of the sample, then keep using it."""
        if (own := self._awaited_store) is None:
            yield
            return
        sample = self.store
        self._use(own)
        try:
            yield
        finally:
            if own.exists():
                self._awaited_store = None
                sample.close()
                print(f"This notebook now shows your own store, {own.name}, and not the sample.")
            else:
                self._use(sample)

    def _use(self, store: Store) -> None:
        self.store, self._texts = store, Texts(store, self._texts.shown)

    def _progress(self) -> AbstractContextManager[Progress]:
        return showing_progress(self._shows_progress)
