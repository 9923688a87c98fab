"""What does the store hold?"""

from typing import Any

import pandas as pd
from sqlalchemy import Connection

from routelab.core import lazy
from routelab.core import wording as say
from routelab.core.times import to_datetime
from routelab.lab.results.result import Result
from routelab.store import counts
from routelab.store.queries import Window


class Overview(Result):
    """Counted in SQL, so it is quick on any size of store."""

    title = "Stored verdicts"

    def __init__(self, connection: Connection, window: Window) -> None:
        self._window = window
        self._items = counts.item_counts(connection, window)
        self._verdicts = counts.verdict_counts(connection, window)
        self.labels = counts.label_counts(connection, window)

    @property
    def frame(self) -> pd.DataFrame:
        return self._verdicts

    def _conclude(self) -> str:
        items = self._items
        if not items["items"]:
            return f"The store holds no items{' in this period' if self._window else ''}."
        span = ""
        if items["first"] is not None:
            span = f" from {to_datetime(items['first']):%Y-%m-%d} to {to_datetime(items['last']):%Y-%m-%d}"
        names = self._verdicts["classifier"].nunique()
        return (
            f"The store holds {say.count(items['items'], 'item')}{span}, "
            f"{say.count(int(self._verdicts['verdicts'].sum()), 'verdict')} by "
            f"{say.count(names, 'classifier')}, and {say.count(int(self.labels['labels'].sum()), 'label')}."
        )

    def _data(self) -> dict[str, Any]:
        items = {key: self._items[key] for key in ("items", "with_text")}
        return items | {"classifiers": self._verdicts, "labels": self.labels}

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"Verdicts": self._verdicts, "Labelled items": self.labels}

    @property
    def _figure_rows(self) -> int:
        return min(len(self._verdicts), 20)

    def _draw(self, ax: "lazy.Axes") -> None:
        from routelab.lab.results import figures as draw

        rows = self._verdicts.nlargest(20, "verdicts")
        if rows.empty:
            draw.nothing(ax, "There are no verdicts yet.")
            return
        draw.bars(
            ax, (rows["classifier"] + " on " + rows["axis"]).tolist(), rows["verdicts"].tolist()
        )
        draw.label(ax, f"Verdicts on {say.count(self._items['items'], 'item')}", "Verdicts")
