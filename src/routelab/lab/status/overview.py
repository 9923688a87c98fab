"""What does the store hold, and what comes next?"""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from routelab.core import lazy
from routelab.core import wording as say
from routelab.core.locations import DEFAULT_STORE
from routelab.core.times import shown_zone, to_datetime
from routelab.lab.results.result import Result
from routelab.lab.status.standing import Standing, standing
from routelab.store import counts
from routelab.store.database import Store
from routelab.store.queries import Window

_MOST_BARS = 20


@dataclass(frozen=True, eq=False, repr=False)
class Overview(Result):
    """How many requests, verdicts and labels the store holds, and what to do next.

    Attributes
    ----------
    frame : DataFrame
        The verdicts of each classifier on each axis, by outcome.
    labels : DataFrame
        The labels on each axis, by who gave them.
    stage : str
        Where you stand, such as "no_labels" or "ready".
    next_command : str
        The command for the next step.

    Examples
    --------
    >>> verdicts = lab.overview().frame["verdicts"].sum()
    """

    frame: pd.DataFrame
    labels: pd.DataFrame
    _items: dict[str, Any]
    _window: Window
    _standing: Standing
    title = "Stored verdicts"

    @property
    def stage(self) -> str:
        return self._standing.stage.value

    @property
    def next_command(self) -> str:
        return self._standing.command.strip("`")

    def _conclude(self) -> str:
        standing = self._standing
        notebook = f" Its notebook is {say.name(standing.notebook)}." if standing.notebook else ""
        return f"{self._holdings()} {standing}{notebook}"

    def _holdings(self) -> str:
        items = self._items
        if not items["items"]:
            return f"The store holds no requests{' in this period' if self._window else ' yet'}."
        span = ""
        if items["first"] is not None:
            first, last = (
                to_datetime(items[end]).astimezone(shown_zone()).date() for end in ("first", "last")
            )
            span = f" on {first}" if first == last else f" from {first} to {last}"
        verdicts, labels = int(self.frame["verdicts"].sum()), int(self.labels["labels"].sum())
        axes = self.labels["axis"].nunique()
        holds = "This period has" if self._window else "The store holds"
        return (
            f"{holds} {say.count(items['items'], 'request')}{span}, "
            f"{say.count(verdicts, 'verdict')} by "
            f"{say.count(self.frame['classifier'].nunique(), 'classifier')}, and "
            f"{say.count(labels, 'label')}{f' on {axes} axes' if axes > 1 else ''}."
        )

    def _data(self) -> dict[str, Any]:
        items = {key: self._items[key] for key in ("items", "with_text")}
        standing = {"stage": self.stage, "next_command": self.next_command}
        return items | {"classifiers": self.frame, "labels": self.labels} | standing

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"Verdicts": self.frame, "Labels": self.labels}

    @property
    def _figure_rows(self) -> int:
        return min(len(self.frame), _MOST_BARS)

    def _draw(self, ax: "lazy.Axes") -> None:
        from routelab.lab.results import figures as draw

        rows = self.frame.nlargest(_MOST_BARS, "verdicts")
        if rows.empty:
            draw.nothing(ax, "There are no verdicts yet.")
            return
        draw.bars(
            ax, (rows["classifier"] + " on " + rows["axis"]).tolist(), rows["verdicts"].tolist()
        )
        draw.label(ax, f"Verdicts on {say.count(self._items['items'], 'request')}", "Verdicts")


def overview(store: Store, window: Window) -> Overview:
    """Count in SQL, which is quick on a store of any size."""
    if store.name == DEFAULT_STORE and not store.exists():  # Any other name may be mistyped.
        verdicts = pd.DataFrame(columns=["axis", "classifier", "type", "verdicts"], dtype=int)
        labels = pd.DataFrame(columns=["axis", "source", "labels"], dtype=int)
        return Overview(verdicts, labels, {"items": 0, "with_text": 0}, window, standing(store))
    with store.read() as connection:
        verdicts = counts.verdict_counts(connection, window)
        labels = counts.label_counts(connection, window)
        items = counts.item_counts(connection, window)
    return Overview(verdicts, labels, items, window, standing(store))
