"""How good the classifiers are, and the requests behind each figure."""

from collections.abc import Iterable, Mapping
from datetime import date
from typing import Any

import routelab
from routelab.core import lazy
from routelab.core.locations import (
    ConfigSource,
    StrPath,
    user_path,
)
from routelab.core.matching import Mode
from routelab.core.times import Moment
from routelab.lab.evidence.arguments import Names, as_list, window
from routelab.lab.results.summaries import Summary
from routelab.workbench.base import Bench, with_project_paths


class Evaluating(Bench):
    @with_project_paths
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

    @with_project_paths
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

    @with_project_paths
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

    @with_project_paths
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

    @with_project_paths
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

    @with_project_paths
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

    @with_project_paths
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
