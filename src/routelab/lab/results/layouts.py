"""Any matplotlib figure, laid out twice for a page: for a desk or paper, and for a phone.

A figure that is merely shrunk to a phone's width has text that nobody can read. So the narrow
layout keeps the size of the text, and wraps, stacks and moves things to make room for it.
"""

import base64
import copy
import io
import math
import re
import textwrap
from itertools import pairwise
from typing import Any

import matplotlib as mpl
import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.category import StrCategoryLocator
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.patches import Patch
from matplotlib.text import Text
from matplotlib.ticker import FixedLocator, LogFormatter, NullFormatter, StrMethodFormatter
from matplotlib.transforms import Bbox

from routelab.lab.results.figures import figure_size
from routelab.lab.results.fonts import fit_fonts
from routelab.lab.results.result import Result

# A page shows these widths at 700 and 360 pixels or more, which makes these sizes 12 pixels.
_WIDE_INCHES, _WIDE_POINTS = 8, 10
_NARROW_INCHES, _NARROW_POINTS = 3.75, 9
_LINE_INCHES = 0.16
_TITLE_CHARS, _AXIS_CHARS, _ROW_CHARS = 44, 32, 18
_PLOT_INCHES = 2.0
_CHAR_INCHES = 0.08
_HEAT_MAP_ROW_CHARS, _HEAT_MAP_INCHES, _MOST_HEAT_MAP_COLUMNS = 12, 2.2, 16
"""With row names of that length, a phone has that width for the cells, and so many columns."""
_COUNT = re.compile(r" (\(n = [\d,]+\))$")


def figure_of(result: Result) -> Figure:
    """Draw a result outside a notebook, where pyplot might open a window."""
    figure = Figure(figure_size(result._figure_rows), layout="constrained")
    result.plot(figure.add_subplot())
    return figure


def draw_for_page(original: Figure) -> tuple[str, dict[str, Any]]:
    """Return a PNG in base64, and the figure's `description` and `wide` and `narrow` layouts.

    A layout has its `svg`, its `width` and `height` in points, and the `font` size of its least text.
    """
    figure = copy.deepcopy(original)  # The notebook may go on to use its figure.
    plt.close(figure)
    titles = [figure.get_suptitle(), *map(_title, figure.axes)]
    description = "; ".join(filter(None, titles)).replace(r"\$", "$") or "Figure"
    width, height = figure.get_size_inches()
    figure.set_size_inches(min(width, _WIDE_INCHES), height)
    _enlarge_text(figure, _WIDE_POINTS)
    box = _settle(figure)
    figure.savefig(png := io.BytesIO(), format="png", dpi=100, bbox_inches=box)
    wide = _layout(figure, box, _WIDE_POINTS)
    _narrow(figure)
    narrow = _layout(figure, _settle(figure), _NARROW_POINTS)
    layouts = {"description": description, "wide": wide, "narrow": narrow}
    return base64.b64encode(png.getvalue()).decode(), layouts


def _title(ax: Axes) -> str:
    return ax.get_title("left") or ax.get_title()


def _enlarge_text(figure: Figure, points: float) -> None:
    for axis in (axis for ax in figure.axes for axis in (ax.xaxis, ax.yaxis)):
        if isinstance(axis.get_major_formatter(), LogFormatter):  # Exponents are set very small.
            axis.set_major_formatter(StrMethodFormatter("{x:,g}"))
            axis.set_minor_formatter(NullFormatter())
    for text in figure.findobj(Text):
        text.set_fontsize(max(float(text.get_fontsize()), points))


def _settle(figure: Figure) -> Bbox:
    """Lay the figure out once for all formats, and return a box that cuts nothing off."""
    # Axes that were placed by hand, as old-style colour bars are, cannot be moved safely.
    grids = {spec and spec.get_gridspec() for spec in (ax.get_subplotspec() for ax in figure.axes)}
    if figure.get_constrained_layout() or len(grids) == 1:
        ConstrainedLayoutEngine().execute(figure)
        if crowded := list(filter(_has_crowded_columns, figure.axes)):
            for ax in crowded:
                plt.setp(ax.get_xticklabels(), rotation=45, ha="right", rotation_mode="anchor")
            ConstrainedLayoutEngine().execute(figure)
    with mpl.rc_context({"figure.autolayout": False, "figure.constrained_layout.use": False}):
        figure.set_layout_engine(None)
    return Bbox.union([figure.bbox_inches, figure.get_tightbbox().padded(0.02)])


def _has_crowded_columns(ax: Axes) -> bool:
    level = [
        label for label in ax.get_xticklabels() if label.get_text() and not label.get_rotation()
    ]
    boxes = [label.get_window_extent().padded(1) for label in level]
    return any(left.overlaps(right) for left, right in pairwise(boxes))


def _layout(figure: Figure, box: Bbox, points: float) -> dict[str, Any]:
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "routelab"}):
        figure.savefig(svg := io.StringIO(), format="svg", bbox_inches=box, metadata={"Date": None})
    size = {"width": round(box.width * 72), "height": round(box.height * 72)}
    return size | {"svg": svg.getvalue(), "font": points}


def _narrow(figure: Figure) -> None:
    for text in figure.findobj(Text):
        text.set_fontsize(_NARROW_POINTS)
    panels = [ax for ax in figure.axes if ax.get_subplotspec() and ax.get_label() != "<colorbar>"]
    heights = [_narrow_panel(ax, len(figure.axes) == 1) for ax in panels] or [_PLOT_INCHES]
    places = list(dict.fromkeys(ax.get_subplotspec() for ax in panels))  # Twin axes share one.
    if len(places) > 1 and len(panels) == len(figure.axes):
        grid = figure.add_gridspec(len(places), 1)
        for ax in panels:
            ax.set_subplotspec(grid[places.index(ax.get_subplotspec())])
            ax.tick_params(labelbottom=True, labelleft=ax.yaxis.get_ticks_position() != "right")
    height = max(heights) * max(len(places), 1)
    if title := figure.get_suptitle():
        title = _wrap(title, _TITLE_CHARS)
        figure.suptitle(title, x=0.01, ha="left", fontsize=_NARROW_POINTS + 1)
        height += _inches(title)
    figure.set_size_inches(_NARROW_INCHES, height)
    if figure.axes:
        fit_fonts(figure)


def _narrow_panel(ax: Axes, is_alone: bool) -> float:
    """Rearrange one panel's text, and return the height in inches that it then needs."""
    title = _title(ax)
    ax.set_title("", loc="center")
    if is_alone and not ax.figure.get_suptitle():  # Over the figure it has the whole width.
        ax.figure.suptitle(title)
        title = ""
    ax.set_title(title := _wrap(title, _AXIS_CHARS), loc="left", fontsize=_NARROW_POINTS + 1)
    ax.set_xlabel(_wrap(ax.get_xlabel(), _AXIS_CHARS))
    ax.set_ylabel(_wrap(ax.get_ylabel(), _AXIS_CHARS))
    for text in ax.texts:
        text.set_text(_wrap(text.get_text(), _TITLE_CHARS))
    _move_names_to_legend(ax)
    height, row_chars = _PLOT_INCHES, _HEAT_MAP_ROW_CHARS if ax.images else _ROW_CHARS
    if rows := [_wrap(name, row_chars) for name in _names(ax.yaxis)]:
        ax.set_yticks(ax.get_yticks(), rows)
        if any(len(name) > 6 for name in rows):
            height = max(len(rows), 2) * (max(map(_inches, rows)) + 0.13)
    if ax.images:
        height = max(height, len(rows) * _narrow_cells(ax))
    below = _LINE_INCHES * 2 + _inches(ax.get_xlabel()) + _narrow_columns(ax)
    return height + _inches(title) + below + _legend_below(ax, is_alone)


def _narrow_cells(ax: Axes) -> float:
    """Fit a heat map's counts into its columns, and return the height that a row then needs.

    Counts that are too wide stand upright. Where even that cannot fit, the colours alone remain.
    """
    names = _names(ax.xaxis)
    if len(names) > _MOST_HEAT_MAP_COLUMNS:
        step = math.ceil(len(names) / _MOST_HEAT_MAP_COLUMNS)
        ax.set_xticks(ax.get_xticks()[::step], names[::step])
        plt.setp(ax.texts, visible=False)
        return _LINE_INCHES
    widest = _CHAR_INCHES * max((len(text.get_text()) for text in ax.texts), default=0)
    if widest * len(names) <= _HEAT_MAP_INCHES:
        return _LINE_INCHES
    plt.setp(ax.texts, rotation=90)
    ax.set_aspect("auto")
    return widest + 0.06


def _move_names_to_legend(ax: Axes) -> None:
    """A text whose artist has a label shows only that, since names on a map would cover each other."""
    if not (named := [text for text in ax.texts if text.get_label()]):
        return
    legend = ax.get_legend()
    handles: list[Any] = list(legend.legend_handles) if legend else []
    names = [text.get_text() for text in legend.get_texts()] if legend else []
    for text in named:
        handles.append(Patch(visible=False))
        names.append(" ".join(text.get_text().split()))
        text.set_text(str(text.get_label()))
    ax.legend(handles, names)


def _names(axis: Axis) -> list[str]:
    """The labels of an axis of categories, or of one whose ticks were chosen. Otherwise none."""
    is_fixed = isinstance(axis.get_major_locator(), FixedLocator | StrCategoryLocator)
    return [label.get_text() for label in axis.get_ticklabels()] if is_fixed else []


def _narrow_columns(ax: Axes) -> float:
    """Stand the labels below a panel upright if they do not fit, and return their height."""
    names = _names(ax.xaxis)
    if len(names) * (max(map(len, names), default=0) + 1) <= _TITLE_CHARS:
        return 0
    if len(names) <= 7:
        names = [_wrap(name, _ROW_CHARS) for name in names]
    upright = {"rotation": 90, "ha": "right", "va": "center", "rotation_mode": "anchor"}
    ax.set_xticks(ax.get_xticks(), names, **upright)  # type: ignore[arg-type]
    return 0.075 * max(len(line) for name in names for line in name.split("\n"))


def _legend_below(ax: Axes, is_alone: bool) -> float:
    if (legend := ax.get_legend()) is None:
        return 0
    if not is_alone:
        legend.set_bbox_to_anchor(None)
        legend.set_loc("best")
        return 0
    names = [textwrap.fill(text.get_text(), _TITLE_CHARS) for text in legend.get_texts()]
    handles: list[Any] = ax.get_legend_handles_labels()[0]
    if len(handles) != len(names):
        handles = legend.legend_handles
    heading = legend.get_title().get_text()
    legend.remove()
    sizes = {"fontsize": _NARROW_POINTS, "title_fontsize": _NARROW_POINTS}
    ax.figure.legend(
        handles, names, loc="outside lower left", frameon=False, title=heading, **sizes
    )
    return sum(_inches(name) + 0.04 for name in names) + _inches(heading) + 0.1


def _wrap(text: str, chars: int) -> str:
    """Break long lines, but not a formula, and not inside "(n = 20)"."""
    if "$" in text.replace(r"\$", ""):
        return text
    joined = _COUNT.sub(lambda count: " " + count[1].replace(" ", "\xa0"), text)
    return "\n".join(textwrap.fill(line, chars) for line in joined.split("\n"))


def _inches(text: str) -> float:
    return _LINE_INCHES * (text.count("\n") + 1) if text else 0
