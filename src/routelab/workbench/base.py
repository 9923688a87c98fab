"""What all of a workbench's methods share: its store, its project folder and its progress bar."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import wraps
from pathlib import Path
from typing import Concatenate, ParamSpec, Self, TypeVar

import pandas as pd

from routelab.core.locations import (
    REPORT_VARIABLE,
    WITHOUT_TEXT,
    StrPath,
    paths_from,
    store_location,
)
from routelab.core.progress import Progress
from routelab.lab.evidence.texts import Texts
from routelab.lab.results.progress import showing_progress
from routelab.store.database import Store

_Arguments = ParamSpec("_Arguments")
_Returned = TypeVar("_Returned")
_Bench = TypeVar("_Bench", bound="Bench")
_Method = Callable[Concatenate[_Bench, _Arguments], _Returned]


def with_project_paths(
    method: _Method[_Bench, _Arguments, _Returned],
) -> _Method[_Bench, _Arguments, _Returned]:
    """Start relative paths from the notebook's project while the method runs.

    Paths are read at many depths (a config names a model folder), so it is not passed down.
    """

    @wraps(method)
    def call(
        self: _Bench, /, *arguments: _Arguments.args, **options: _Arguments.kwargs
    ) -> _Returned:
        with paths_from(self._project or Path()):
            return method(self, *arguments, **options)

    return call


class Bench:
    _project: Path | None = None
    """Set by `in_notebook`: the folder from which this workbench's relative paths start."""
    _awaited_store: Store | None = None
    """The user's own store, while it does not exist and the sample is shown in its place."""

    def __init__(
        self, store: StrPath | None = None, *, include_text: bool = True, progress: bool = True
    ) -> None:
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
        """Close the store's connections. Leaving a `with` block does the same.

        Examples
        --------
        >>> lab.close()
        """
        self.store.close()

    @contextmanager
    def _leaving_the_sample(self) -> Iterator[None]:
        """Send an import to the user's own store instead of the sample, then keep using it."""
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
