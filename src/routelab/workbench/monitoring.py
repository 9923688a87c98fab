"""What changed overnight."""

from datetime import date

import routelab
from routelab.core.locations import (
    StrPath,
    user_path,
)
from routelab.lab.evidence.arguments import Names, as_list
from routelab.lab.results.summaries import Summary
from routelab.workbench.base import with_project_paths
from routelab.workbench.collecting import Collecting


class Monitoring(Collecting):
    @with_project_paths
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

    @with_project_paths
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

    @with_project_paths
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

    @with_project_paths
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
