"""Loaded into a report's kernels: shows figures and tables for a page, and describes errors."""

import re
from collections.abc import Callable
from functools import partial
from traceback import walk_tb
from typing import Any

from routelab.core.errors import RoutelabError

FIGURE_TYPE = "application/vnd.routelab.figure+json"
"""An output with a figure's `description`, and its SVG in a `wide` and a `narrow` layout."""
EMPTY_TYPE = "application/vnd.routelab.empty+json"
"""An output that stands for a figure or a table with nothing in it, and gives the `reason`."""
ERROR_TYPE = "application/vnd.routelab.error+json"
"""An output with the `line` of a cell's error, and a `message` if one is known to hold no prompt."""

Display = Callable[[dict[str, Any]], None]


def load_ipython_extension(shell: Any) -> None:
    display, formatters = shell.display_pub.publish, shell.display_formatter
    # By name, so that a notebook which uses neither library does not import them.
    by_name = formatters.ipython_display_formatter.for_type_by_name
    by_name("matplotlib.figure", "Figure", partial(_show_figure, display))
    by_name("pandas", "DataFrame", partial(_show_frame, display))
    shell.events.register("post_run_cell", partial(_describe_error, display))


def _empty(reason: str) -> dict[str, Any]:
    return {"text/plain": reason, EMPTY_TYPE: {"reason": reason}}


def _show_figure(display: Display, figure: Any) -> None:
    from routelab.lab.results.figures import why_empty
    from routelab.lab.results.layouts import draw_for_page

    if reason := why_empty(figure):
        display(_empty(reason))
    else:
        png, layouts = draw_for_page(figure)
        display({"text/plain": layouts["description"], "image/png": png, FIGURE_TYPE: layouts})


def _show_frame(display: Display, frame: Any) -> None:
    from routelab.lab.results.examples import frame_html

    if frame.empty:
        display(_empty("There are none."))
    else:
        display({"text/plain": repr(frame), "text/html": frame_html(frame)})


def _describe_error(display: Display, result: Any) -> None:
    if (error := result.error_before_exec or result.error_in_exec) is None:
        return
    if result.error_before_exec:
        line = getattr(error, "lineno", None)
    else:
        frames = walk_tb(error.__traceback__)
        line = next((at for frame, at in frames if frame.f_code.co_name == "<module>"), None)
    display({ERROR_TYPE: {"line": line, "message": safe_message(error, result.info.raw_cell)}})


def safe_message(error: BaseException, source: str) -> str | None:
    """Say what went wrong from the error's type and the names in the cell's code.

    The error's own message may quote a prompt, and this one goes to logs and webhooks.
    """

    def is_in_code(name: object) -> bool:
        return isinstance(name, str) and bool(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", source))

    match error:
        case RoutelabError():
            return str(error)
        case ModuleNotFoundError(name=str(name)) if re.fullmatch(r"[\w.]+", name, re.ASCII):
            return f"No module named '{name}'"
        case ImportError(name=name) if is_in_code(name):
            return f"a name could not be imported from '{name}'"
        case NameError(name=name) if is_in_code(name):
            return f"name '{name}' is not defined"
        case AttributeError(name=name, obj=owner) if is_in_code(name):
            return f"'{type(owner).__name__}' object has no attribute '{name}'"
        case KeyError(args=(str(key),)) if key.isidentifier() and is_in_code(key):
            return repr(key)
        case OSError(errno=int(), strerror=str(reason), filename=file):
            return f"{reason}: '{file}'" if is_in_code(file) else reason
        case SyntaxError(text=str(text)) if text.strip() in source:
            return error.msg
    return None
