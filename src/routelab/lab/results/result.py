"""What all results share, so that learning one teaches the rest."""

import html
import math
import re
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from routelab.core import lazy, times
from routelab.core.keyed import Keyed
from routelab.core.wording import UNKNOWN, printable, shorten

CONCLUSION_TYPE = "application/vnd.routelab.conclusion+json"
"""The notebook output from which a report takes its first page and its summary."""
MOST_ROWS_SHOWN = 25
MOST_LINES = 15
"""The most bars or lines that a figure shows."""
_MOST_CELL_CHARS = 160
_MARKED = re.compile(r"`([^`]+)`")


def as_text_html(inner: str) -> str:
    """Wrap HTML so that a notebook does not typeset text between dollar signs as a formula."""
    return f'<div class="routelab tex2jax_ignore mathjax_ignore">{inner}</div>'


def prose_html(text: str) -> str:
    """A sentence as HTML, with what stands between backticks shown as code."""
    return _MARKED.sub(r"<code>\1</code>", html.escape(text))


def table_html(caption: str, table: pd.DataFrame) -> str:
    """A table under its caption, or nothing if it is empty."""
    if table.empty:
        return ""
    return f"<p><em>{prose_html(caption)}</em></p>{table.to_html(index=False, border=0)}"


def list_html(sentences: Iterable[str]) -> str:
    entries = "".join(f"<li>{prose_html(sentence)}</li>" for sentence in sentences)
    return f"<ul>{entries}</ul>" if entries else ""


class Conclusion(str):
    """A conclusion: an ordinary string that a notebook shows as prose."""

    _data: Callable[[], dict[str, Any]]

    def __new__(cls, text: str, data: Callable[[], dict[str, Any]] = dict) -> Self:
        words = super().__new__(cls, text)
        words._data = data
        return words

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)

    def _repr_mimebundle_(self, **_: object) -> dict[str, Any]:
        prose = as_text_html(f"<p><strong>{prose_html(self)}</strong></p>")
        summary = self._data() | {"conclusion": str(self)}
        return {"text/plain": printable(self), "text/html": prose, CONCLUSION_TYPE: summary}


class Result(Keyed):
    """The answer to one question. It shows itself as tables in a notebook and in a terminal.

    A result can also be read like the dictionary that `to_dict` returns: `result["conclusion"]`.

    Attributes
    ----------
    title : str
        What the result is about.
    frame : DataFrame
        The main numbers.
    notes : sequence of str
        Caveats, and what was left out.
    snippet : str
        Config text or a diff to paste. It is empty if the result proposes no change.

    Examples
    --------
    >>> result = lab.overview()
    >>> result["conclusion"] == result.conclusion()
    True
    """

    # Read-only to the type checker, so that a subclass may supply each as a frozen field,
    # a class attribute or a property.
    if TYPE_CHECKING:

        @property
        def title(self) -> str: ...
        @property
        def frame(self) -> pd.DataFrame: ...
        @property
        def notes(self) -> Sequence[str]: ...
        @property
        def snippet(self) -> str: ...

    else:
        notes, snippet = (), ""

    @abstractmethod
    def _conclude(self) -> str: ...

    @abstractmethod
    def _data(self) -> dict[str, Any]: ...

    @abstractmethod
    def _draw(self, ax: "lazy.Axes") -> None: ...

    def tables(self) -> Mapping[str, pd.DataFrame]:
        """Return the tables as they are shown, by caption."""
        return {"": self.frame}

    def conclusion(self) -> Conclusion:
        """Return the answer in a few sentences, as a string that a notebook shows as prose."""
        return Conclusion(self._conclude(), self.to_dict)

    def to_dict(self) -> dict[str, Any]:
        """Return the numbers as plain lists and dictionaries. This is what `--json` prints."""
        data = self._data() | {"conclusion": self._conclude(), "notes": list(self.notes)}
        plain: dict[str, Any] = jsonable(data)
        return plain

    def plot(self, ax: "lazy.Axes | None" = None) -> "lazy.Axes":
        """Draw the result's main figure, and return its axes.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, on a new figure.
        """
        from routelab.lab.results.figures import canvas
        from routelab.lab.results.fonts import fit_fonts

        ax = canvas(ax, self._figure_rows)
        self._draw(ax)
        fit_fonts(ax)
        return ax

    @property
    def _figure_rows(self) -> int | None:
        """How many bars the figure has, if its height should follow from that."""
        return None

    def shown_tables(self) -> dict[str, pd.DataFrame]:
        """Return the tables that are not empty, as text and cut to a readable size."""
        shown = {}
        for caption, table in self.tables().items():
            if len(table) > MOST_ROWS_SHOWN:
                caption = f"{caption} (first {MOST_ROWS_SHOWN} of {len(table):,})".strip()
            if len(table):
                shown[caption] = table.head(MOST_ROWS_SHOWN).map(cell_text)
        return shown

    def __repr__(self) -> str:
        tables = (
            f"{caption}\n{table.to_string(index=False)}"
            for caption, table in self.shown_tables().items()
        )
        parts = [self.title, self._conclude(), *map(str.strip, tables), self.snippet, *self.notes]
        return printable("\n\n".join(filter(None, parts)))

    def _repr_html_(self) -> str:
        parts = [
            table_html(caption or self.title, table)
            for caption, table in self.shown_tables().items()
        ] or [f"<p>{prose_html(self._conclude())}</p>"]
        if self.snippet:
            parts.append(f"<pre>{html.escape(self.snippet)}</pre>")
        return as_text_html("".join(parts) + list_html(self.notes))


def cell_text(value: Any) -> str:
    if isinstance(value, str):
        return shorten(value, _MOST_CELL_CHARS)
    if (
        value is None
        or value is pd.NA
        or value is pd.NaT
        or (isinstance(value, float | np.floating) and np.isnan(value))
    ):
        return UNKNOWN
    if isinstance(value, datetime) and value.tzinfo:
        zone = value.tzinfo if value.utcoffset() else times.shown_zone()
        return f"{value.astimezone(zone):%Y-%m-%d %H:%M:%S %Z}"
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, int | np.integer):
        return f"{value:,}"
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def jsonable(value: Any) -> Any:
    """Plain lists, maps and numbers, with null for what is unknown."""
    if isinstance(value, pd.DataFrame):
        value = value.to_dict("records")
    if isinstance(value, Mapping):
        return {str(key): jsonable(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [jsonable(inner) for inner in value]
    if isinstance(value, np.generic):
        value = value.item()
    if value is pd.NA or value is pd.NaT or (isinstance(value, float) and not math.isfinite(value)):
        return None
    return value.isoformat() if isinstance(value, datetime) else value


def with_interval(name: str, estimate: Sequence[float]) -> dict[str, float]:
    """An estimate as the three columns that results give it."""
    return dict(zip((name, f"{name}_low", f"{name}_high"), estimate, strict=True))


def interval_of(row: Any, name: str) -> tuple[float, float, float]:
    return row[name], row[f"{name}_low"], row[f"{name}_high"]
