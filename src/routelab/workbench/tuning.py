"""Changing one thing about the classifiers."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

import pandas as pd

import routelab
from routelab.core import lazy
from routelab.core.locations import (
    ConfigSource,
    StrPath,
)
from routelab.core.times import Moment
from routelab.lab.evidence.arguments import Names, as_list, window
from routelab.lab.results.examples import examples
from routelab.workbench.base import Bench, with_project_paths


class Tuning(Bench):
    @with_project_paths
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

    @with_project_paths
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

    @with_project_paths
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

    @with_project_paths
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

    @with_project_paths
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

    @with_project_paths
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

    @with_project_paths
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
                serving=loaded,
            )
            return in_front(self.store, trained, loaded, span, progress) if loaded else trained

    @with_project_paths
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
