"""Finding topics, and giving and checking labels."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

import routelab
from routelab.core import lazy
from routelab.core.locations import (
    ConfigSource,
    StrPath,
    user_path,
)
from routelab.core.times import Moment
from routelab.lab.evidence.arguments import Names, as_list, window
from routelab.lab.results.summaries import Summary
from routelab.workbench.base import Bench, with_project_paths


class Labelling(Bench):
    @with_project_paths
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

        options = DiscoverOptions(
            count=topics,
            axis=axis,
            window=window(since, until),
            encoder=encoder,
            seed=seed,
            afresh=afresh,
            merge=merge,
            names=names or {},
            edits=edits,
            export=export,
            writer=writer,
            dry_run=dry_run,
            config=config,
            out=out,
        )
        allowance = Allowance(max_cost, max_calls, transport=transport)
        with self._progress() as progress:
            return discover(self._texts, options, allowance, progress)

    @with_project_paths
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

    @with_project_paths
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

    @with_project_paths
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

    @with_project_paths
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

    @with_project_paths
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

    @with_project_paths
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

    @with_project_paths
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
