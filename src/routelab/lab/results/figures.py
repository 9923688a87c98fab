"""The colours, text and marks that figures share. Import it only to draw: it loads matplotlib."""

from collections.abc import Mapping, Sequence
from typing import Any
from unicodedata import east_asian_width

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from routelab.core.wording import printable, shorten
from routelab.lab.results.fonts import drawable, fit_fonts

GREY = "#8a8a8a"
# Okabe and Ito's palette, which readers with any colour vision can tell apart.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS = "osD^vP"
_EMPTY = "routelab-empty"
REFERENCE = -1
"""The style of a baseline."""


def colour(style: int) -> str:
    return GREY if style == REFERENCE else _COLOURS[style % len(_COLOURS)]


def pen(style: int, size: int = 5) -> dict[str, Any]:
    return {"color": colour(style), "marker": _MARKERS[style % len(_MARKERS)], "markersize": size}


def brief(name: str, most: int = 28) -> str:
    """Shorten a name to `most` letters in the middle, since long names often differ only at the end."""
    pieces = [drawable(letter) for letter in printable(shorten(name, 1000))]
    widths = np.array([len(piece) + (east_asian_width(piece[0]) in "WF") for piece in pieces])
    if widths.sum() <= most:
        return "".join(pieces)
    head, tail = (int((side.cumsum() <= (most - 1) // 2).sum()) for side in (widths, widths[::-1]))
    return "".join([*pieces[:head], "…", *pieces[len(pieces) - tail :]])


def counted(name: str, n: int) -> str:
    return f"{brief(name)} (n = {n:,})"


def plain(text: str, most: int = 40) -> str:
    """Escape users' text for matplotlib, where `$` starts maths, and `_` hides a legend entry."""
    shown = shorten(drawable(printable(shorten(text, most))), most).replace("$", r"\$")
    return f" {shown}" if shown.startswith("_") else shown


def figure_size(rows: int | None) -> tuple[float, float]:
    return 8, 4.4 if rows is None else 1.5 + 0.34 * max(rows, 2)


def canvas(ax: Axes | None, rows: int | None = None) -> Axes:
    if ax is None:
        import matplotlib.pyplot as plt

        _, ax = plt.subplots(figsize=figure_size(rows), layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def label(ax: Axes, title: str, x: str = "", y: str = "", percent: str = "") -> None:
    """`percent` names the axes that show shares: "x", "y" or "xy"."""
    ax.set_title(plain(title.replace("`", ""), 110), loc="left", fontsize=11, wrap=True)
    ax.set(xlabel=x, ylabel=y)
    for name in percent:
        getattr(ax, f"{name}axis").set_major_formatter(PercentFormatter(1))
    fit_fonts(ax)


def legend(ax: Axes, where: str = "best") -> None:
    """`where` is one of matplotlib's places, or "beside"."""
    if ax.get_legend_handles_labels()[0]:
        beside = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
        place: dict[str, Any] = beside if where == "beside" else {"loc": where}
        ax.legend(frameon=False, fontsize=9, **place)
        fit_fonts(ax)


def nothing(ax: Axes | None, reason: str) -> Axes:
    """Say why there is no figure, in its place."""
    ax = canvas(ax)
    ax.set_axis_off()
    ax.text(
        0.5,
        0.5,
        plain(reason.replace("`", ""), 100),
        ha="center",
        va="center",
        color=GREY,
        gid=_EMPTY,
    )
    fit_fonts(ax)
    if isinstance(ax.figure, Figure) and len(ax.figure.axes) == 1:
        ax.figure.set_size_inches(8, 0.6)
    return ax


def why_empty(figure: Figure) -> str | None:
    """The reason that `nothing` gave, if that is all the figure holds."""
    reasons = [text for ax in figure.axes for text in ax.texts if text.get_gid() == _EMPTY]
    is_empty = reasons and len(reasons) == len(figure.axes)
    return reasons[0].get_text().replace(r"\$", "$") if is_empty else None


def whiskers(
    ax: Axes, names: Sequence[str], estimates: Sequence[Sequence[float]], styles: Sequence[int]
) -> None:
    """A dot and its interval for each name, from the top down."""
    for row, ((value, low, high), style) in enumerate(zip(estimates, styles, strict=True)):
        ax.plot([low, high], [row, row], color=colour(style), linewidth=2)
        ax.plot(value, row, **pen(style, size=8))
    _name_rows(ax, names)


def bars(ax: Axes, names: Sequence[str], values: Sequence[float], style: int = 0) -> None:
    """Counts, printed on their bars, from the top down. NaN is printed as unknown, not as 0."""
    drawn = ax.barh(np.arange(len(names)), np.nan_to_num(values), color=colour(style), height=0.65)
    counts = ["unknown" if np.isnan(value) else f"{value:,.0f}" for value in values]
    ax.bar_label(drawn, counts, padding=3, fontsize=9)
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    ax.margins(x=0.1)
    _name_rows(ax, names)


def ranked_bars(ax: Axes, counts: Mapping[str, float]) -> None:
    names = sorted(counts, key=lambda name: -np.nan_to_num(counts[name], nan=-1))
    bars(ax, names, [counts[name] for name in names])


def _name_rows(ax: Axes, names: Sequence[str]) -> None:
    ax.set_yticks(np.arange(len(names)), [plain(name, 60) for name in names])
    ax.set_ylim(max(len(names), 1) - 0.4, -0.6)
    ax.grid(axis="x", color="#e8e8e8")
    ax.set_axisbelow(True)
