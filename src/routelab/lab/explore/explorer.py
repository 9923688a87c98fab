"""The result of `lab.explore()`: a widget in a notebook, and plain tables in a report."""

import os
from functools import cached_property
from typing import Any

import pandas as pd

from routelab.core import wording as say
from routelab.core.locations import REPORT_VARIABLE
from routelab.lab.evidence.texts import Texts
from routelab.lab.explore.items import list_found
from routelab.lab.explore.selection import ItemSelection
from routelab.lab.explore.shared_data import SharedData
from routelab.lab.explore.view import View
from routelab.lab.results.examples import Examples
from routelab.lab.results.result import as_text_html, table_html
from routelab.lab.results.tables import display_table

_ROWS_IN_REPORT = 10


class Explorer:
    """The requests behind the figures. A notebook shows it as a widget, and a report as tables.

    Examples
    --------
    >>> explorer = lab.explore(axis="domain", wrong=True)
    >>> mistakes = explorer.items()
    """

    def __init__(self, shared: SharedData, labeller: str | None) -> None:
        self._shared, self._labeller = shared, labeller
        self._selection = shared.opening
        """The one that was last made in any view."""

    def items(self) -> Examples:
        """List the requests that are selected in the widget now, as `Workbench.items` would."""
        if not self._shared.catch_up():
            self._shared.reload()
        return list_found(self._shared.finder, self._selection, None)

    def __repr__(self) -> str:
        return f"Explorer({self._shared.finder.evidence.axis.name!r})"

    def _repr_mimebundle_(self, **options: Any) -> Any:
        if REPORT_VARIABLE in os.environ:
            return {"text/plain": repr(self), "text/html": self._as_tables()}
        data, metadata = self._widget._repr_mimebundle_(**options) or ({}, {})
        # A notebook file keeps this, so it holds no prompt.
        note = "<p>Run this cell in JupyterLab to read the requests behind these figures.</p>"
        still = as_text_html(self._accuracy_html() + note)
        return data | {"text/plain": repr(self), "text/html": still}, metadata

    @cached_property
    def _widget(self) -> Any:
        from routelab.lab.explore.widget import ExploreWidget

        self._shared.prepare()
        return ExploreWidget(self._open_view, self._remember)

    def _open_view(self) -> View:
        opening = self._shared.opening
        return View(self._shared, self._labeller, opening, opening.classifier)

    def _remember(self, selection: ItemSelection) -> None:
        self._selection = selection

    def _accuracy_html(self) -> str:
        rows = (
            row | {"accuracy": say.percent_range(row["accuracy"])}
            for row in self._shared.panels.accuracies()
        )
        columns = {"classifier": "classifier", "labels": "n", "accuracy": "accuracy"}
        return table_html("Accuracy, with 95% intervals", display_table(rows, columns))

    def _as_tables(self) -> str:
        finder, panels = self._shared.finder, self._shared.panels
        parts = [self._accuracy_html()]
        best = next((row["classifier"] for row in panels.accuracies()), None)
        if name := self._selection.classifier or best:
            cells = panels.confusion(finder.classifier(name))["cells"]
            mistakes = [cell for cell in cells if cell[0] != cell[1]][:_ROWS_IN_REPORT]
            table = pd.DataFrame(mistakes, columns=["label", "verdict", "requests"])
            parts.append(table_html(f"The commonest mistakes of {name}", table))
        requests = list_found(finder, self._selection, _ROWS_IN_REPORT)
        return as_text_html("".join(parts)) + (requests._repr_html_() or "")


def explore(texts: Texts, selection: ItemSelection, labeller: str | None) -> Explorer:
    shared = SharedData.open(texts, selection.with_fixed_times())
    # A wrong name is refused in the cell, and not in the widget.
    shared.finder.find(shared.opening)
    return Explorer(shared, labeller)
