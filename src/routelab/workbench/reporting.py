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
    shipped,
    user_path,
)
from routelab.core.times import Moment
from routelab.lab.results.summaries import Summary
from routelab.store import queries
from routelab.store.queries import Window
from routelab.workbench.base import Names, as_list, window
from routelab.workbench.data import DataMethods

_SAMPLE_KEYWORDS = ("domain-keywords", "difficulty-keywords")


class ReportingMethods(DataMethods):
    @classmethod
    def in_notebook(cls, store: StrPath | None = None) -> Self:
        """Open the project's store, or the sample if there is none yet.

        The project is the folder that holds `notebooks`. Relative paths given to this workbench
        start there, and the working folder stays as it is. `import_` never adds to the sample: it
        creates your own store, and the workbench goes on with that.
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
        """A store of the sample: model-labelled prompts, and verdicts recorded from small open models."""
        from routelab.classifiers.stack import ClassifierStack
        from routelab.store.runs import save_definitions

        lab, folder = cls(store), shipped("data/sample")
        lab.import_(folder / "prompts.jsonl", folder / "verdicts.jsonl.gz")
        lab.run(folder / "router.yaml", _SAMPLE_KEYWORDS)
        stack = ClassifierStack.from_config(folder / "router.yaml")
        with lab.store.write() as connection:
            save_definitions(connection, stack.definitions(stack.classifiers.values()))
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
        """Run notebooks, on every axis unless some are named, into one page and `summary.json`."""
        from routelab.lab.reports import report

        span = window(since, until)
        plan = report.ReportPlan(
            self._axes_to_report(axis, span),
            span,
            {name: {} for name in as_list(notebooks) or report.DEFAULT_NOTEBOOKS},
            parameters or {},
            include_text,
            cell_timeout,
            working_folder=self._project,
        )
        folder = user_path(out)
        with self._progress() as progress, report.draft_in(self.store, plan, folder) as draft:
            progress.start("Running the notebooks")
            summary = report.write_report(self.store, plan, draft, "Classifier report")
            unrecorded = report.publish(self.store, plan, draft, folder)
        page = folder / report.PAGE
        notes = [it["conclusion"] for it in summary["sections"] if it["conclusion"]] + unrecorded
        return Summary("Report", f"The report is at {page}", summary | {"report": str(page)}, notes)

    def _axes_to_report(self, named: Names, span: Window | None = None) -> list[str]:
        with self.store.read() as connection:
            if named:
                return [queries.find_axis(connection, name).name for name in as_list(named)]
            # With nothing to say on any, one axis is enough for the notebooks to say so.
            return queries.axes_worth_reporting(connection, span) or [
                axis.name for axis in queries.list_axes(connection)[:1]
            ]
