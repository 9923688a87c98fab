"""Choosing a config, trying it on the stored traffic, and writing it."""

from pathlib import Path
from typing import Literal

import routelab
from routelab.core import lazy
from routelab.core.locations import (
    ConfigSource,
    StrPath,
)
from routelab.core.times import Moment
from routelab.lab.evidence.arguments import Names, as_list, window
from routelab.lab.results.summaries import Summary
from routelab.workbench.base import Bench, with_project_paths


class Shipping(Bench):
    @with_project_paths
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
        from routelab.lab.recommend.job import RecommendOptions
        from routelab.lab.recommend.recommend import recommend
        from routelab.lab.reports.own_config import config_to_improve
        from routelab.lab.running.trial import Allowance

        options = RecommendOptions(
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
            result = recommend(self._texts, source, options, limits, progress)
        if save_model:
            result.save_model()
        return result.apply() if apply else result

    @with_project_paths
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

    @with_project_paths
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

    @with_project_paths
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

    @with_project_paths
    def apply(self, result: "routelab.Result") -> Summary:
        """Make the change that a result suggests to its config, and keep the old file beside it.

        Parameters
        ----------
        result : Result
            From `recommend`, a tuner, `train`, `audit`, `boundaries` or `discover`, with `config`
            given.

        Examples
        --------
        >>> lab.apply(lab.tune_cascade(config="router.yaml"))  # doctest: +SKIP
        """
        from routelab.lab.tuning.applying import apply_change

        return apply_change(result)

    @with_project_paths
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

    @with_project_paths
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

    @with_project_paths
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

    @with_project_paths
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
