"""Reports, and the sample that shows the whole loop."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from routelab.core.locations import (
    DEMO_STORE,
    REPORT_VARIABLE,
    STORE_VARIABLE,
    StrPath,
    paths_from,
    project_root,
    user_path,
)
from routelab.core.times import Moment
from routelab.lab.results.summaries import Summary
from routelab.workbench.base import Names, as_list, window
from routelab.workbench.data import DataMethods


class ReportingMethods(DataMethods):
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
        """Open the sample: model-labelled prompts, and verdicts recorded from small open models.

        Parameters
        ----------
        store : path or str
            Where to keep it. A store that holds requests of your own is refused.

        Examples
        --------
        >>> routelab.Workbench.sample().axes()
        """
        from routelab.lab.reports.sample import load_sample

        load_sample(lab := cls(store))
        return lab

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
            Names such as "compare", or paths. By default compare, calibration, train, audit, browse.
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
        chosen: dict[str, Any] = {
            name: {} for name in as_list(notebooks) or report.DEFAULT_NOTEBOOKS
        }
        plan = report.ReportPlan(
            axes, span, chosen, parameters or {}, include_text, cell_timeout, {}, self._project
        )
        with self._progress() as progress:
            progress.start("Running the notebooks")
            return report.report(self.store, plan, user_path(out))
