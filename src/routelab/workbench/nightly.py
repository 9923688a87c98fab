"""The nightly job, the check that it makes, and promoting the models that it trains."""

from datetime import date
from typing import TYPE_CHECKING

from routelab.core.locations import StrPath, user_path
from routelab.lab.results.summaries import Summary
from routelab.workbench.base import Names, as_list
from routelab.workbench.reporting import ReportingMethods
from routelab.workbench.training import TrainingMethods

if TYPE_CHECKING:
    from routelab.lab.nightly.watch import Watch


class NightlyMethods(ReportingMethods, TrainingMethods):
    def watch(
        self,
        day: str | date | None = None,
        *,
        axis: Names = None,
        timezone: str = "UTC",
        baseline_nights: int = 30,
    ) -> "Watch":
        """Find out whether anything got worse on a day, compared with the days before.

        Parameters
        ----------
        day : str or date, optional
            By default yesterday. "latest" is the last full day that had traffic, else today.
        axis : str or list of str, optional
            By default, every axis with labels or verdicts.
        timezone : str
            Where a day begins and ends, such as "Europe/Berlin".
        baseline_nights : int
            How many earlier days to compare with.

        Examples
        --------
        >>> lab.watch("latest", axis="domain").conclusion()
        """
        from routelab.lab.nightly.watch import watch_day

        return watch_day(self.store, day, timezone, as_list(axis), baseline_nights)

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

        return promote_candidate(candidate, to)
