"""The result of `lab.explore()`: a widget in a notebook, and plain tables in a report."""

import html
import os
from functools import cached_property
from typing import Any

import pandas as pd

from routelab.core import wording as say
from routelab.core.locations import REPORT_VARIABLE
from routelab.lab.evidence.texts import Texts
from routelab.lab.explore.board import Board
from routelab.lab.explore.items import list_found
from routelab.lab.explore.selection import ItemSelection
from routelab.lab.explore.view import View
from routelab.lab.results.examples import Examples
from routelab.lab.results.result import as_text_html
from routelab.lab.results.tables import display_table

_ROWS_IN_REPORT = 10


class Explorer:
    """The requests behind the figures. A notebook shows it as a widget, and a report as tables.

    Examples
    --------
    >>> explorer = lab.explore(axis="domain", wrong=True)
    >>> mistakes = explorer.items()
    """

    def __init__(self, board: Board, labeller: str | None) -> None:
        self._board, self._labeller = board, labeller
        self._selection = board.opening
        """The one that was last made in any view."""

    def items(self) -> Examples:
        """List the requests that are selected in the widget now, as `Workbench.items` would."""
        if not self._board.catch_up():
            self._board.reload()
        return list_found(self._board.finder, self._selection, None)

    def __repr__(self) -> str:
        return f"Explorer({self._board.finder.evidence.axis.name!r})"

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

        self._board.prepare()
        return ExploreWidget(self._open_view, self._remember)

    def _open_view(self) -> View:
        opening = self._board.opening
        return View(self._board, self._labeller, opening, opening.classifier)

    def _remember(self, selection: ItemSelection) -> None:
        self._selection = selection

    def _accuracy_html(self) -> str:
        rows = (
            row | {"accuracy": say.percent_range(row["accuracy"])}
            for row in self._board.panels.accuracies()
        )
        columns = {"classifier": "classifier", "labels": "n", "accuracy": "accuracy"}
        return _table_html("Accuracy, with 95% intervals", display_table(rows, columns))

    def _as_tables(self) -> str:
        finder, panels = self._board.finder, self._board.panels
        parts = [self._accuracy_html()]
        best = next((row["classifier"] for row in panels.accuracies()), None)
        if name := self._selection.classifier or best:
            cells = panels.confusion(finder.classifier(name))["cells"]
            mistakes = [cell for cell in cells if cell[0] != cell[1]][:_ROWS_IN_REPORT]
            table = pd.DataFrame(mistakes, columns=["label", "verdict", "requests"])
            parts.append(_table_html(f"The commonest mistakes of {name}", table))
        requests = list_found(finder, self._selection, _ROWS_IN_REPORT)
        return as_text_html("".join(parts)) + (requests._repr_html_() or "")


def _table_html(caption: str, table: pd.DataFrame) -> str:
    if table.empty:
        return ""
    return f"<p><em>{html.escape(caption)}</em></p>{table.to_html(index=False, border=0)}"


def explore(texts: Texts, selection: ItemSelection, labeller: str | None) -> Explorer:
    board = Board.open(texts, selection.with_fixed_times())
    board.finder.find(board.opening)  # A wrong name is refused in the cell, and not in the widget.
    return Explorer(board, labeller)
