"""Checking what classifiers read."""

from typing import TYPE_CHECKING

from routelab.core import lazy
from routelab.core.locations import StrPath
from routelab.core.matching import Mode
from routelab.core.times import Moment
from routelab.workbench.base import Base, Names, as_list, window

if TYPE_CHECKING:
    from routelab.lab.audit.patterns import PatternTest
    from routelab.lab.audit.result import Audit


class AuditingMethods(Base):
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
        transport: "lazy.AsyncBaseTransport | None" = None,
    ) -> "Audit":
        """Find boilerplate, cut-off questions, outages, and traffic that a classifier never saw.

        Parameters
        ----------
        config : str or Path, optional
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

    def try_patterns(
        self,
        patterns: Names,
        *,
        mode: Mode = "regex",
        since: Moment | None = None,
        until: Moment | None = None,
    ) -> "PatternTest":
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
