"""The figures of a calibration."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from routelab.lab.evidence.evidence import Evidence
from routelab.lab.results import figures as draw
from routelab.lab.results.result import interval_of
from routelab.lab.results.tables import Row

_NO_CONFIDENCE = "This figure needs labelled verdicts that have a confidence."
_FEWEST_ON_THE_LINE = 5
_HISTOGRAM_HEIGHT = 0.2
_HISTOGRAM_FLOOR = -0.24


def draw_reliability(ax: Axes, evidence: Evidence, bins: pd.DataFrame) -> None:
    if bins.empty:
        draw.nothing(ax, _NO_CONFIDENCE)
        return
    ax.plot([0, 1], [0, 1], color=draw.GREY, linestyle="--", label="perfect")
    groups = bins.groupby("classifier", sort=False)
    has_sparse = False
    for index, (name, rows) in enumerate(groups):
        style = evidence.classifiers[str(name)].style
        colour = draw.colour(style)
        title = draw.plain(draw.counted(str(name), rows["n"].sum()), 60)
        # A bin with a label or two would swing the line and its band across the whole figure.
        full = rows["n"] >= min(_FEWEST_ON_THE_LINE, rows["n"].max())
        x, (y, low, high) = rows["confidence"][full], interval_of(rows[full], "accuracy")
        ax.plot(x, y, label=title, **draw.pen(style))
        ax.fill_between(x, low, high, color=colour, alpha=0.1, linewidth=0)
        ax.vlines(x, low, high, color=colour, alpha=0.3)
        sparse = rows.loc[~full, ["confidence", "accuracy"]].to_numpy().T
        ax.plot(*sparse, linestyle="", fillstyle="none", alpha=0.6, **draw.pen(style))
        has_sparse |= not full.all()
        width = (rows["high"] - rows["low"]) * 0.9 / len(groups)
        height = rows["share"] / bins["share"].max() * _HISTOGRAM_HEIGHT
        left = rows["low"] + index * width
        ax.bar(left, height, width, _HISTOGRAM_FLOOR, align="edge", color=colour)
    if has_sparse:
        name = f"under {_FEWEST_ON_THE_LINE} in the bin"
        ax.plot([], [], "o", fillstyle="none", color=draw.GREY, markersize=5, label=name)
    ax.axhline(-0.02, color="#dddddd", linewidth=1)
    caption = f"bars: verdicts (tallest {bins['share'].max():.0%})"
    ax.plot([], [], "s", color=draw.GREY, markersize=6, label=caption)
    ax.set(xlim=(0, 1.01), ylim=(_HISTOGRAM_FLOOR, 1.02), yticks=np.linspace(0, 1, 6))
    title = f"Below the diagonal, a classifier is overconfident ({draw.brief(evidence.axis.name)})"
    draw.label(ax, title, "Stated confidence", "Accuracy, with 95% bands", percent="xy")
    draw.legend(ax, "beside")


def plot_risk_coverage(
    ax: Axes | None, evidence: Evidence, scores: Sequence[Row], curves: pd.DataFrame
) -> Axes:
    ax = draw.canvas(ax)
    if curves.empty:
        return draw.nothing(ax, _NO_CONFIDENCE)
    labels = {row["classifier"]: row["n"] for row in scores}
    for name, rows in curves.groupby("classifier", sort=False):
        title = draw.plain(draw.counted(str(name), labels[name]), 60)
        pen = draw.pen(evidence.classifiers[str(name)].style)
        every = max(len(rows) // 12, 1)
        ax.plot(rows["coverage"], rows["risk"], label=title, markevery=every, **pen)
        ax.axhline(rows["risk"].iloc[-1], color=draw.GREY, linestyle=":", linewidth=1)
    ax.plot([], [], color=draw.GREY, linestyle=":", label="dropping at random")
    ax.set(xlim=(0, 1.01), ylim=(0, None))
    title = "Errors left when only the most confident answers are kept"
    draw.label(ax, title, "Share of answers kept", "Wrong among those kept", percent="xy")
    draw.legend(ax, "beside")
    return ax


def plot_recalibration(ax: Axes | None, evidence: Evidence, table: pd.DataFrame) -> Axes:
    ax = draw.canvas(ax, 2 * len(table))
    if table.empty:
        return draw.nothing(ax, "No classifier that can be corrected has labels enough.")
    lines = [(row, when) for row in table.to_dict("records") for when in ("before", "after")]
    draw.whiskers(
        ax,
        [f"{draw.brief(row['classifier'])}, {when} (n = {row['n']:,})" for row, when in lines],
        [interval_of(row, f"ece_{when}") for row, when in lines],
        [evidence.classifiers[row["classifier"]].style for row, _ in lines],
    )
    ax.set_xlim(left=0)
    draw.label(
        ax,
        "ECE before and after a correction",
        "Held-out ECE, with its 95% interval",
    )
    return ax
