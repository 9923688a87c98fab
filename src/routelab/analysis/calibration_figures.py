"""The figures of a calibration."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from routelab.analysis import figures as draw
from routelab.analysis.evidence import Evidence
from routelab.analysis.result import interval_of

if TYPE_CHECKING:
    from routelab.analysis.calibration import Scored

_NO_CONFIDENCE = "This figure needs labelled verdicts that have a confidence."
_HISTOGRAM_HEIGHT = 0.2
_HISTOGRAM_FLOOR = -0.24


def draw_reliability(ax: Axes, evidence: Evidence, bins: pd.DataFrame) -> None:
    if bins.empty:
        draw.nothing(ax, _NO_CONFIDENCE)
        return
    ax.plot([0, 1], [0, 1], color=draw.GREY, linestyle="--", label="perfect")
    groups = bins.groupby("classifier", sort=False)
    for index, (name, rows) in enumerate(groups):
        style = evidence.classifiers[str(name)].style
        colour, x = draw.colour(style), rows["confidence"]
        title = f"{draw.plain(str(name))} (n = {rows['n'].sum():,})"
        ax.plot(x, rows["accuracy"], label=title, **draw.pen(style))
        ax.fill_between(
            x, rows["accuracy_low"], rows["accuracy_high"], color=colour, alpha=0.1, linewidth=0
        )
        ax.vlines(x, rows["accuracy_low"], rows["accuracy_high"], color=colour, alpha=0.3)
        width = (rows["high"] - rows["low"]) * 0.9 / len(groups)
        height = rows["share"] / bins["share"].max() * _HISTOGRAM_HEIGHT
        left = rows["low"] + index * width
        ax.bar(left, height, width, _HISTOGRAM_FLOOR, align="edge", color=colour)
    ax.axhline(-0.02, color="#dddddd", linewidth=1)
    ax.text(
        0.01,
        -0.09,
        f"Share of verdicts in each bin (tallest: {bins['share'].max():.0%})",
        color=draw.GREY,
        fontsize=8,
    )
    ax.set(xlim=(0, 1.01), ylim=(_HISTOGRAM_FLOOR, 1.02), yticks=np.linspace(0, 1, 6))
    title = f"Below the diagonal, a classifier is too sure ({evidence.axis.name})"
    draw.label(ax, title, "Stated confidence", "Right, with 95% bands", percent="xy")
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9)


def plot_risk_coverage(ax: Axes | None, scored: Sequence["Scored"], curves: pd.DataFrame) -> Axes:
    ax = draw.canvas(ax)
    if not scored:
        draw.nothing(ax, _NO_CONFIDENCE)
        return ax
    for it in scored:
        rows = curves[curves["classifier"] == it.judged.name]
        title = f"{draw.plain(it.judged.name)} (n = {len(it.score):,})"
        every = max(len(rows) // 12, 1)
        ax.plot(
            rows["coverage"],
            rows["risk"],
            label=title,
            markevery=every,
            **draw.pen(it.judged.style),
        )
        ax.axhline(rows["risk"].iloc[-1], color=draw.GREY, linestyle=":", linewidth=1)
    ax.plot([], [], color=draw.GREY, linestyle=":", label="dropping at random")
    ax.set(xlim=(0, 1.01), ylim=(0, None))
    title = "Errors left when only the surest answers are kept"
    draw.label(ax, title, "Share of answers kept", "Wrong among those kept", percent="xy")
    draw.legend(ax)
    return ax


def plot_recalibration(ax: Axes | None, evidence: Evidence, table: pd.DataFrame) -> Axes:
    ax = draw.canvas(ax, 2 * len(table))
    if table.empty:
        draw.nothing(ax, _NO_CONFIDENCE)
        return ax
    lines = [(row, when) for row in table.to_dict("records") for when in ("before", "after")]
    draw.whiskers(
        ax,
        [f"{row['classifier']}, {when} (n = {row['n']:,})" for row, when in lines],
        [interval_of(row, f"ece_{when}") for row, when in lines],
        [evidence.classifiers[row["classifier"]].style for row, _ in lines],
    )
    ax.set_xlim(left=0)
    draw.label(ax, "ECE before and after recalibration", "ECE out of fold, with its 95% interval")
    return ax
