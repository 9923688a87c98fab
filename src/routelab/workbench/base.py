"""What every part of the workbench shares: the store, and what may be shown."""

import inspect
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import wraps
from pathlib import Path
from typing import Any, Self

import pandas as pd

from routelab.core.errors import DataError
from routelab.core.locations import (
    REPORT_VARIABLE,
    WITHOUT_TEXT,
    StrPath,
    paths_from,
    store_location,
)
from routelab.core.progress import Progress
from routelab.core.times import Moment, parse_bound
from routelab.lab.evidence.texts import Texts
from routelab.lab.results.progress import showing_progress
from routelab.store.database import Store
from routelab.store.queries import Window

Names = str | Sequence[str] | None


def _with_project_paths(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def call(self: "Base", /, *arguments: Any, **options: Any) -> Any:
        with paths_from(self._project or Path()):
            return method(self, *arguments, **options)

    return call


class Base:
    _project: Path | None = None
    """Set by `in_notebook`: the folder from which this workbench's relative paths start."""
    _awaited_store: Store | None = None
    """The user's own store, while it does not exist and the sample is shown in its place."""

    def __init_subclass__(cls) -> None:
        # Paths are read at many depths (a config names a model folder), so the project is set
        # once around each public method instead of being passed down.
        for name, member in list(vars(cls).items()):
            if inspect.isfunction(member) and not name.startswith("_"):
                setattr(cls, name, _with_project_paths(member))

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

    @contextmanager
    def _leaving_the_sample(self) -> Iterator[None]:
        """Around an import: the user's data goes to their own store, which is then the one in use."""
        if (own := self._awaited_store) is None:
            yield
            return
        sample = self.store
        self._use(own)
        try:
            yield
        finally:
            if own.exists():
                self._awaited_store = None
                sample.close()
                print(f"This notebook now shows your own store, {own.name}, and not the sample.")
            else:
                self._use(sample)

    def _use(self, store: Store) -> None:
        self.store, self._texts = store, Texts(store, self._texts.shown)

    def _progress(self) -> AbstractContextManager[Progress]:
        return showing_progress(self._shows_progress)


def window(since: Moment | None, until: Moment | None) -> Window:
    span = Window(parse_bound(since, "since"), parse_bound(until, "until"))
    if span.since is not None and span.until is not None and span.since > span.until:
        raise DataError(f"since ({since}) is later than until ({until}).")
    return span


def as_list(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(dict.fromkeys(names or ()))
