"""What every part of the workbench shares: the store, and what may be shown."""

import os
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Self

import pandas as pd

from routelab.analysis.texts import Texts
from routelab.core.errors import DataError
from routelab.core.locations import REPORT_VARIABLE, WITHOUT_TEXT, StrPath, store_location
from routelab.core.progress import Progress
from routelab.core.times import Moment, parse_bound
from routelab.store.database import Store
from routelab.store.queries import Window
from routelab.workbench.progress import showing_progress

Names = str | Sequence[str] | None


class Base:
    def __init__(
        self, store: StrPath | None = None, *, include_text: bool = True, progress: bool = True
    ) -> None:
        """`store` is a path or a database URL. With `include_text` off, no result holds a prompt."""
        self.store = Store(store_location(store))
        in_report = os.environ.get(REPORT_VARIABLE)
        self._texts = Texts(self.store, include_text and in_report != WITHOUT_TEXT)
        self._shows_progress = progress and not in_report
        if "IPython" in sys.modules:  # A prompt with two dollar signs is not a formula.
            pd.set_option("display.html.use_mathjax", False)

    def __repr__(self) -> str:
        return f"Workbench({self.store.name!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.store.close()

    def _progress(self) -> AbstractContextManager[Progress]:
        return showing_progress(self._shows_progress)


def window(since: Moment | None, until: Moment | None) -> Window:
    span = Window(parse_bound(since, "since"), parse_bound(until, "until"))
    if span.since is not None and span.until is not None and span.since > span.until:
        raise DataError(f"since ({since}) is later than until ({until}).")
    return span


def as_list(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(dict.fromkeys(names or ()))
