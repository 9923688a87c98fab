"""What does the store hold?"""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from routelab.core import lazy
from routelab.core import wording as say
from routelab.core.interface import command
from routelab.core.times import shown_zone, to_datetime
from routelab.lab.results.result import Result
from routelab.store import counts
from routelab.store.database import Store
from routelab.store.queries import Window


@dataclass(frozen=True, eq=False, repr=False)
class Overview(Result):
    """How many requests, verdicts and labels the store holds.

    Attributes
    ----------
    frame : DataFrame
        The verdicts of each classifier on each axis, by outcome.
    labels : DataFrame
        The labels on each axis, by who gave them.

    Examples
    --------
    >>> verdicts = lab.overview().frame["verdicts"].sum()
    """

    frame: pd.DataFrame
    labels: pd.DataFrame
    _items: dict[str, Any]
    _window: Window
    title = "Stored verdicts"

    def _conclude(self) -> str:
        items = self._items
        if not items["items"]:
            remedy = " in this period" if self._window else f". Add some with {command('import')}"
            return f"The store holds no requests{remedy}."
        span = ""
        if items["first"] is not None:
            first, last = (
                to_datetime(items[end]).astimezone(shown_zone()).date() for end in ("first", "last")
            )
            span = f" on {first}" if first == last else f" from {first} to {last}"
        verdicts, labels = int(self.frame["verdicts"].sum()), int(self.labels["labels"].sum())
        next_step = "run" if not verdicts else "compare" if labels else "label"
        return (
            f"{'This period has' if self._window else 'The store holds'} {say.count(items['items'], 'request')}{span}, "
            f"{say.count(verdicts, 'verdict')} by "
            f"{say.count(self.frame['classifier'].nunique(), 'classifier')}, and "
            f"{say.count(labels, 'label')}. Next, try {command(next_step)}."
        )

    def _data(self) -> dict[str, Any]:
        items = {key: self._items[key] for key in ("items", "with_text")}
        return items | {"classifiers": self.frame, "labels": self.labels}

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"Verdicts": self.frame, "Labels": self.labels}

    @property
    def _figure_rows(self) -> int:
        return min(len(self.frame), 20)

    def _draw(self, ax: "lazy.Axes") -> None:
        from routelab.lab.results import figures as draw

        rows = self.frame.nlargest(20, "verdicts")
        if rows.empty:
            draw.nothing(ax, "There are no verdicts yet.")
            return
        draw.bars(
            ax, (rows["classifier"] + " on " + rows["axis"]).tolist(), rows["verdicts"].tolist()
        )
        draw.label(ax, f"Verdicts on {say.count(self._items['items'], 'request')}", "Verdicts")


def overview(store: Store, window: Window) -> Overview:
    """Count in SQL, which is quick on a store of any size."""
    with store.read() as connection:
        verdicts = counts.verdict_counts(connection, window)
        labels = counts.label_counts(connection, window)
        return Overview(verdicts, labels, counts.item_counts(connection, window), window)
