"""Replaying a config before it ships."""

from typing import TYPE_CHECKING

from routelab.core import lazy
from routelab.core.locations import StrPath
from routelab.core.times import Moment
from routelab.workbench.base import Base, window

if TYPE_CHECKING:
    from routelab.lab.replay.result import Replay


class ReplayMethods(Base):
    def replay(
        self,
        config: StrPath,
        against: StrPath | None = None,
        *,
        since: Moment | None = None,
        until: Moment | None = None,
        trust_names: bool = False,
        call: bool = False,
        max_cost: float | None = None,
        max_calls: int | None = None,
        transport: "lazy.AsyncBaseTransport | None" = None,
    ) -> "Replay":
        """Find out which routes a new config would change, by sending stored traffic through it.

        Parameters
        ----------
        config, against : path
            The new config, and the old one. Without `against`, the recorded routes are compared.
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
            return replay(self._texts, config, against, span, trust_names, limits, progress)
