"""A table of requests that a notebook shows in a readable way."""

import html
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, ClassVar

import pandas as pd

from routelab.core import wording as say
from routelab.core.wrapping import own_request
from routelab.lab.results.result import MOST_ROWS_SHOWN, as_text_html, cell_text, prose_html

_OPEN_CHARS = 400
"""A longer text is folded, and opens on a click."""
_FOLDED_CHARS = 10_000
_CELL_STYLE = "text-align: left; vertical-align: top"
_TEXT_STYLE = "white-space: pre-wrap; overflow-wrap: anywhere; min-width: 22em; max-width: 60em"
_PROSE_COLUMNS = ("text", "system", "rationale")


class Examples(pd.DataFrame):
    """A DataFrame of requests. When shown, it says how many there are in all and keeps long texts.

    Attributes
    ----------
    total : int
        How many rows there are in all, before any limit, `head` or filter.
    notes : sequence of str
        What was left out, and why.

    Examples
    --------
    >>> first = lab.items(axis="domain", limit=3)
    >>> len(first), first.total > 3
    (3, True)
    """

    _metadata: ClassVar[list[str]] = ["total", "notes", "_noun"]
    total: int = 0
    notes: Sequence[str] = ()
    _noun: str | None = None
    """What a row is. None in a frame that pandas made from several, which is shown as usual."""

    @property
    def _constructor(self) -> type["Examples"]:
        return Examples

    @property
    def _lists_requests(self) -> bool:
        """False once the rows are no longer requests, as after `describe` or a grouped `count`."""
        kinds = (kind for name, kind in self.dtypes.items() if name in ("id", "text"))
        return bool(self._noun) and any(isinstance(kind, pd.StringDtype) for kind in kinds)

    def _shown(self) -> tuple[str, pd.DataFrame]:
        """Return the caption, and the rows that fit."""
        most = pd.get_option("display.max_rows") or len(self)
        rows = pd.DataFrame(self if len(self) <= most else self.head(min(most, MOST_ROWS_SHOWN)))
        total = max(self.total, len(self))
        caption = say.count(total, self._noun or "")
        if len(self) < total:
            caption = f"{len(self):,} of {caption}"
        if len(rows) < len(self):
            caption += f" (the first {len(rows)} are shown)"
        return caption, rows

    def __repr__(self) -> str:
        if not self._lists_requests:
            return super().__repr__()
        caption, rows = self._shown()
        blocks = [
            _short_row_text(rows.columns, row) for row in rows.itertuples(index=False, name=None)
        ]
        return say.printable("\n\n".join([caption, *blocks, *self.notes]))

    def _repr_html_(self) -> str | None:
        if not self._lists_requests:
            return pd.DataFrame(self)._repr_html_()  # type: ignore[operator, no-any-return]
        caption, rows = self._shown()
        if not pd.api.types.is_integer_dtype(rows.index):
            rows = rows.reset_index(allow_duplicates=True)
        head = "".join(f'<th style="{_CELL_STYLE}">{_escaped(str(name))}</th>' for name in rows)
        body = "".join(
            f"<tr>{''.join(map(_cell_html, rows.columns, row))}</tr>"
            for row in rows.itertuples(index=False, name=None)
        )
        table = (
            f'<table class="dataframe"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>'
        )
        notes = "".join(f"<p>{prose_html(note)}</p>" for note in self.notes)
        return as_text_html(f"<p><em>{caption}</em></p>{table if body else ''}{notes}")


def examples(
    table: pd.DataFrame, total: int | None = None, noun: str = "request", notes: Sequence[str] = ()
) -> Examples:
    """Mark a table as one of examples. Give `total` if it holds only some of them."""
    marked = Examples(table)
    marked.total, marked.notes, marked._noun = len(table) if total is None else total, notes, noun
    return marked


def frame_html(frame: pd.DataFrame) -> str:
    """Any DataFrame in the form of a result's tables, with a dash for what is unknown."""
    if isinstance(frame, Examples) and frame._lists_requests:
        return frame._repr_html_() or ""
    most = pd.get_option("display.max_rows") or len(frame)
    rows = pd.DataFrame(frame.head(most)).apply(_column_text)
    has_names = frame.index.name is not None or not pd.api.types.is_integer_dtype(frame.index)
    if has_names and any(frame.index.names):
        rows, has_names = rows.reset_index(allow_duplicates=True), False
    table = rows.map(cell_text).to_html(index=has_names, border=0, sparsify=False)
    cut = f"<p>The first {most:,} of {len(frame):,} rows.</p>" if len(frame) > most else ""
    return as_text_html(table + cut)


def row_text(row: Mapping[Hashable, Any], most_chars: int) -> str:
    """Write a request for a terminal: a line of its facts, then its text, indented."""
    text = row.get("text")
    facts = "  ".join(
        str(value) if name == "id" else f"{name}: {cell_text(value)}"
        for name, value in row.items()
        if name not in ("text", "rationale") and cell_text(value) != say.UNKNOWN
    )
    if isinstance(why := row.get("rationale"), str):
        facts += f"\n  rationale: {say.both_ends(' '.join(why.split()), most_chars)}"
    lines = (
        say.both_ends(own_request(text), most_chars).splitlines() if isinstance(text, str) else []
    )
    return say.printable("\n    ".join([facts, *lines]))


def _short_row_text(columns: "pd.Index[str]", row: tuple[Any, ...]) -> str:
    return row_text(dict(zip(columns, row, strict=True)), _OPEN_CHARS)


def _column_text(column: "pd.Series[Any]") -> "pd.Series[Any]":
    """A user's numbers may be amounts, so they keep the digits that pandas would show."""
    if not pd.api.types.is_float_dtype(column):
        return column.astype(object)
    known = column.dropna().abs()
    if known.between(0, 1e-4, inclusive="neither").any():
        return column.map("{:.3g}".format, na_action="ignore")
    places = next((places for places in range(6) if known.round(places).equals(known)), 6)
    return column.map(f"{{:,.{places}f}}".format, na_action="ignore")


def _escaped(text: str) -> str:
    return html.escape(say.printable(text.replace("\r\n", "\n")))


def _cell_html(column: str, value: Any) -> str:
    if not isinstance(value, str):
        inner = _escaped(cell_text(value))
    elif column not in _PROSE_COLUMNS:
        inner = _escaped(value)
    else:
        text = own_request(value) if column == "text" else value
        inner = _escaped(say.both_ends(text, _FOLDED_CHARS))
        if len(text) > _OPEN_CHARS:
            half = _OPEN_CHARS // 2
            ends = " ".join(f"{text[:half]} … {text[-half:]}".split())
            inner = f"<details><summary>{_escaped(ends)}</summary>{inner}</details>"
        inner = f'<div dir="auto" style="{_TEXT_STYLE}">{inner}</div>'
    return f'<td style="{_CELL_STYLE}">{inner}</td>'
