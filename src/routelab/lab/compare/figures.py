"""The figures of a comparison."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from routelab.lab.evidence.evidence import ClassifierVerdicts, Evidence
from routelab.lab.results import figures as draw
from routelab.lab.results.result import MOST_LINES, interval_of
from routelab.lab.results.tables import Row

Rows = Sequence[Row]

_MOST_LABELS_IN_A_MATRIX = 16
_BLACK = 6
_NO_LABELS = "This figure needs verdicts on labelled requests."


def _two(first: str, joint: str, second: str) -> str:
    return f"{draw.brief(first, 19)} {joint} {draw.brief(second, 19)}"


def draw_accuracy(
    ax: Axes, evidence: Evidence, scores: Rows, pairs: Rows, baseline: Row | None
) -> None:
    axis = draw.brief(evidence.axis.name)
    if scores:
        ranked = sorted(scores, key=lambda row: -row["accuracy"])
        names = [draw.counted(row["classifier"], row["n"]) for row in ranked]
        styles = [evidence.classifiers[row["classifier"]].style for row in ranked]
        lines = list(ranked)
        if baseline:
            names.append(draw.counted(f'always "{baseline["label"]}"', baseline["n"]))
            styles.append(draw.REFERENCE)
            lines.append(baseline)
        draw.whiskers(ax, names, [interval_of(row, "accuracy") for row in lines], styles)
        for line, row in enumerate(lines):
            text, place = f"{row['accuracy']:.1%}", (row["accuracy"], line)
            ax.annotate(text, place, (0, 6), textcoords="offset points", ha="center", fontsize=9)
        ax.set_xlim(0, 1.02)
        title = f"Accuracy on {axis}"
        if len(ranked) > 1:
            title += ", the highest first"
        draw.label(ax, title, "Accuracy, with its 95% interval", percent="x")
    elif shared := [row for row in pairs if row["n_both"]][:MOST_LINES]:
        names = [f"{_two(row['a'], 'and', row['b'])} (n = {row['n_both']:,})" for row in shared]
        draw.whiskers(
            ax, names, [interval_of(row, "agreement") for row in shared], [_BLACK] * len(shared)
        )
        ax.set_xlim(0, 1.02)
        title = f"Agreement on {axis}, which is not accuracy"
        draw.label(ax, title, "Same answer, with its 95% interval", percent="x")
    else:
        draw.nothing(ax, _NO_LABELS)


def plot_differences(ax: Axes | None, evidence: Evidence, pairs: Rows) -> Axes:
    tested = [row for row in pairs if not np.isnan(row["difference"])][:MOST_LINES]
    ax = draw.canvas(ax, len(tested))
    if not tested:
        return draw.nothing(ax, "This figure needs two classifiers on the same labelled requests.")
    draw.whiskers(
        ax,
        [f"{_two(row['a'], '−', row['b'])} (n = {row['n']:,})" for row in tested],
        [[100 * row[key] for key in ("difference", "low", "high")] for row in tested],
        [evidence.classifiers[row["a"]].style for row in tested],
    )
    ax.axvline(0, color=draw.GREY, linestyle="--")
    draw.label(ax, "Gaps in accuracy on the same requests", "Points, with the 95% interval")
    return ax


def plot_confusion(
    ax: Axes | None, judged: ClassifierVerdicts | None, matrix: pd.DataFrame, uneven: bool = False
) -> Axes:
    """`uneven` says that the labels have unequal sampling weights, which plain counts ignore."""
    if judged is None or matrix.empty:
        return draw.nothing(ax, _NO_LABELS)
    counts, n = matrix.to_numpy(), int(matrix.to_numpy().sum())
    name, caveat = draw.brief(judged.name), ", not weighted" if uneven else ""
    if len(matrix.columns) > _MOST_LABELS_IN_A_MATRIX:
        mistakes = counts * (1 - np.eye(*counts.shape, dtype=int))
        shown = min(MOST_LINES, np.count_nonzero(mistakes))
        worst = np.argsort(-mistakes, axis=None, kind="stable")[:shown]
        rows, columns = np.unravel_index(worst, counts.shape)
        names = [
            f"{draw.brief(matrix.index[i])} → {draw.brief(matrix.columns[j])}"
            for i, j in zip(rows, columns, strict=True)
        ]
        ax = draw.canvas(ax, len(names))
        if not names:
            return draw.nothing(ax, f"{name} made no mistake in {n:,}.")
        draw.bars(ax, names, mistakes[rows, columns].tolist(), judged.style)
        title = f"Commonest mistakes of {name} ({mistakes.sum():,} in {n:,}{caveat})"
        draw.label(ax, title, "Requests", "Label → verdict")
        return ax
    ax = draw.canvas(ax, len(matrix) + 4)
    shares = counts / counts.sum(axis=1, keepdims=True)
    ax.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for (row, column), value in np.ndenumerate(counts):
        ink = "white" if shares[row, column] > 0.55 else "black" if value else "#bbbbbb"
        ax.text(column, row, f"{value:,}", ha="center", va="center", color=ink, fontsize=9)
    ax.set_yticks(range(len(matrix)), [draw.plain(draw.brief(label, 24)) for label in matrix.index])
    names = [draw.plain(draw.brief(label, 24)) for label in matrix.columns]
    ax.set_xticks(range(len(names)), names, rotation=30, ha="right", rotation_mode="anchor")
    draw.label(ax, f"What {name} says for each label (n = {n:,}{caveat})", "Verdict", "Label")
    return ax


def plot_slices(ax: Axes | None, evidence: Evidence, by: str, table: pd.DataFrame) -> Axes:
    ax = draw.canvas(ax)
    if table.empty:
        return draw.nothing(ax, _NO_LABELS)
    sizes = table.groupby("slice", sort=False)["n"].max()
    title = f"Accuracy by {by}, with 95% intervals"
    if by != "time" and len(sizes) > MOST_LINES:
        title += f" (the {MOST_LINES} largest of {len(sizes)})"
        sizes = sizes.nlargest(MOST_LINES)
    place = pd.Series(np.arange(len(sizes)), sizes.index)
    shifts = np.linspace(-0.3, 0.3, len(evidence.classifiers) + 2)[1:-1]
    for shift, judged in zip(shifts, evidence.classifiers.values(), strict=True):
        rows = table[(table["classifier"] == judged.name) & table["slice"].isin(sizes.index)]
        value, low, high = interval_of(rows, "accuracy")
        ax.errorbar(
            place[rows["slice"]] + shift,
            value,
            [value - low, high - value],
            linestyle="-" if by == "time" else "",
            ecolor=(draw.colour(judged.style), 0.25 if by == "time" else 0.5),
            elinewidth=1,
            label=draw.plain(draw.brief(judged.name)),
            **draw.pen(judged.style),
        )
    every = -(-len(sizes) // (MOST_LINES + 1))
    names = [draw.plain(draw.counted(str(name), n), 60) for name, n in sizes.items()]
    ax.set_xticks(
        place[::every], names[::every], rotation=35, ha="right", rotation_mode="anchor", fontsize=8
    )
    ax.set_xlim(-0.6, len(sizes) - 0.4)
    ax.set_ylim(-0.03, 1.03)
    draw.label(ax, title, "Characters" if by == "length" else "", "Accuracy", percent="y")
    draw.legend(ax, "beside")
    return ax
