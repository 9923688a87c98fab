"""The marks that figures share. Only this module and its callers' `plot` load matplotlib."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from routelab.core.wording import printable, shorten

GREY = "#8a8a8a"
# Okabe and Ito's palette, which readers with any colour vision can tell apart.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS = "osD^vP"


def colour(style: int) -> str:
    return _COLOURS[style % len(_COLOURS)]


def pen(style: int, size: int = 5) -> dict[str, Any]:
    return {"color": colour(style), "marker": _MARKERS[style % len(_MARKERS)], "markersize": size}


def plain(text: str, most: int = 40) -> str:
    """Users' text as matplotlib must be given it: `$` starts maths, and `_` hides a legend entry."""
    shown = printable(shorten(text, most)).replace("$", r"\$")
    return f" {shown}" if shown.startswith("_") else shown


def canvas(ax: Axes | None, rows: int | None = None) -> Axes:
    if ax is None:
        import matplotlib.pyplot as plt

        height = 4.4 if rows is None else 1.5 + 0.34 * max(rows, 2)
        _, ax = plt.subplots(figsize=(8, height), layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def label(ax: Axes, title: str, x: str = "", y: str = "", percent: str = "") -> None:
    """`percent` names the axes that show shares: "x", "y" or "xy"."""
    ax.set_title(plain(title, 85), loc="left", fontsize=11, wrap=True)
    ax.set(xlabel=x, ylabel=y)
    for name in percent:
        getattr(ax, f"{name}axis").set_major_formatter(PercentFormatter(1))


def legend(ax: Axes, where: str = "best") -> None:
    if ax.get_legend_handles_labels()[0]:
        ax.legend(loc=where, frameon=False, fontsize=9)  # type: ignore[call-overload]


def nothing(ax: Axes, reason: str) -> None:
    ax.set_axis_off()
    ax.text(0.5, 0.5, plain(reason, 100), ha="center", va="center", color=GREY)
    if isinstance(ax.figure, Figure) and len(ax.figure.axes) == 1:
        ax.figure.set_size_inches(8, 0.6)


def whiskers(
    ax: Axes, names: Sequence[str], estimates: Sequence[Sequence[float]], styles: Sequence[int]
) -> None:
    """A dot and its interval for each name, from the top down."""
    for row, ((value, low, high), style) in enumerate(zip(estimates, styles, strict=True)):
        ax.plot([low, high], [row, row], color=colour(style), linewidth=2)
        ax.plot(value, row, **pen(style, size=8))
    _name_rows(ax, names)


def bars(ax: Axes, names: Sequence[str], values: Sequence[float], style: int = 0) -> None:
    """Counts, printed on their bars, from the top down."""
    drawn = ax.barh(np.arange(len(names)), values, color=colour(style), height=0.65)
    ax.bar_label(drawn, fmt="{:,.0f}", padding=3, fontsize=9)
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    ax.margins(x=0.1)
    _name_rows(ax, names)


def _name_rows(ax: Axes, names: Sequence[str]) -> None:
    ax.set_yticks(np.arange(len(names)), [plain(name, 60) for name in names])
    ax.set_ylim(max(len(names), 1) - 0.4, -0.6)
    ax.grid(axis="x", color="#e8e8e8")
    ax.set_axisbelow(True)
