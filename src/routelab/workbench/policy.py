"""The task-to-model policy: propose, show, approve and revert."""

from typing import TYPE_CHECKING

from routelab.core import lazy
from routelab.core.locations import StrPath
from routelab.core.times import Moment
from routelab.workbench.base import Base, window

if TYPE_CHECKING:
    from routelab.lab.policy.result import PolicyView


class PolicyMethods(Base):
    def propose_policy(
        self,
        config: StrPath,
        *,
        model: str | None = None,
        application: str | None = None,
        axis: str | None = None,
        since: Moment | None = "14d",
        until: Moment | None = None,
        max_cost: float | None = None,
        transport: "lazy.AsyncBaseTransport | None" = None,
    ) -> "PolicyView":
        """Draft a policy of which model serves each type of task. It routes nothing until approved.

        Parameters
        ----------
        config : path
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

    def show_policy(
        self,
        config: StrPath,
        version: int | None = None,
        *,
        application: str | None = None,
        axis: str | None = None,
        since: Moment | None = "14d",
        until: Moment | None = None,
    ) -> "PolicyView":
        """Show a policy, and what recent traffic would have cost under it.

        Parameters
        ----------
        config : path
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

    def approve_policy(
        self, config: StrPath, version: int | None = None, *, by: str | None = None
    ) -> "PolicyView":
        """Put a policy in force. A running gateway follows it within a second.

        Parameters
        ----------
        config : path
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

    def revert_policy(
        self, config: StrPath, *, application: str | None = None, by: str | None = None
    ) -> "PolicyView":
        """Go back to the policy that was in force before, or to none.

        Parameters
        ----------
        config : path
            The router's config.
        application, by : str, optional
            The application whose own policy to revert, and the name to record.

        Examples
        --------
        >>> lab.revert_policy("router.yaml")  # doctest: +SKIP
        """
        from routelab.lab.policy.policy import revert

        return revert(config, application, by)
