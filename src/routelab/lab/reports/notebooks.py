"""Reading a notebook's parameters before it runs, and its findings afterwards."""

import ast
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from routelab.core.errors import ReportError, TooLittleDataError, suggest
from routelab.core.locations import shipped, short_path, user_path
from routelab.core.starter import notebooks_by_name
from routelab.core.wording import listing
from routelab.lab.reports.extension import ERROR_TYPE
from routelab.lab.results.result import CONCLUSION_TYPE, Conclusion

Cell = dict[str, Any]

_MARK = "routelab_report"


@dataclass(frozen=True)
class Section:
    """An executed notebook."""

    file: str
    name: str
    """Such as `compare`, without its number."""
    axis: str | None
    detail: str
    """What tells it from other runs of the same notebook."""
    title: str
    cells: list[Cell]
    finding: dict[str, Any]
    """The data behind the first conclusion that it showed, if any."""


def find_notebook(name: str, project: Path) -> Path:
    """Find a notebook by its path, or by a name such as `compare`: the project's copy, else ours."""
    if name.endswith(".ipynb"):
        return user_path(name)
    by_name = notebooks_by_name(shipped("notebooks")) | notebooks_by_name(project / "notebooks")
    by_name.setdefault("browse", by_name["start"])  # Job files know it by either name.
    if name not in by_name:
        raise ReportError(f'There is no notebook "{name}". {suggest(name, by_name, "notebooks")}')
    if len(by_name[name]) > 1:
        copies = listing(map(short_path, by_name[name]))
        raise ReportError(
            f'The notebook "{name}" could be {copies}. Give its path, or keep only one.'
        )
    return by_name[name][0]


def tags_of(cell: Cell) -> list[str]:
    return list(cell.get("metadata", {}).get("tags", ()))


def _is_cell(value: object) -> bool:
    return isinstance(value, dict) and "source" in value


def _read(path: Path) -> dict[str, Any]:
    try:
        notebook = json.loads(path.read_bytes())
    except OSError as error:
        raise ReportError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError:
        notebook = None
    cells = notebook.get("cells") if isinstance(notebook, dict) else None
    if not isinstance(cells, list) or not all(map(_is_cell, cells)):
        raise ReportError(f"{path} is not a Jupyter notebook.")
    return dict(notebook)


def parameters_of(path: Path) -> set[str]:
    """List a notebook's parameters, since papermill only warns about an unknown one."""
    code = "\n".join(
        "".join(cell["source"]) for cell in _read(path)["cells"] if "parameters" in tags_of(cell)
    )
    try:
        names = (node for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name))
    except SyntaxError as error:
        raise ReportError(
            f"The parameters cell of {path} is not plain Python: {error.msg}."
        ) from None
    return {name.id for name in names if isinstance(name.ctx, ast.Store)}


def is_from_a_report(path: Path) -> bool:
    try:
        return _MARK in _read(path).get("metadata", ())
    except ReportError:
        return False


def without_error_markers(path: Path) -> dict[str, Any]:
    """Read an executed notebook without papermill's notes on an error, which miscount its cells."""
    notebook = _read(path)
    cells = [cell for cell in notebook["cells"] if "papermill-error-cell-tag" not in tags_of(cell)]
    return notebook | {"cells": cells}


def _tidy(cells: list[Cell]) -> Iterator[Cell]:
    """Drop warnings, and stop at `sys.exit()` or a lack of data, which becomes the conclusion."""
    for cell in cells:
        if "outputs" not in cell:
            yield cell
            continue
        outputs = cell["outputs"]
        error = next((output for output in outputs if output["output_type"] == "error"), None)
        if error and error["ename"] == TooLittleDataError.__name__:
            conclusion = Conclusion(error["evalue"])._repr_mimebundle_()
            outputs = [{"output_type": "display_data", "data": conclusion, "metadata": {}}]
        yield cell | {"outputs": list(filter(_is_for_readers, outputs))}
        if error:
            return


def _is_for_readers(output: dict[str, Any]) -> bool:
    is_error = output["output_type"] == "error" or ERROR_TYPE in output.get("data", ())
    return not is_error and output.get("name") != "stderr"


def tidy_and_read(
    path: Path, name: str, axis: str | None, detail: str, redact: Callable[[str], str]
) -> Section:
    """Rewrite an executed notebook without secrets, warnings or local paths, and read it."""
    notebook = without_error_markers(path)
    for key in ("input_path", "output_path"):
        notebook["metadata"].get("papermill", {}).pop(key, None)
    notebook["metadata"][_MARK] = True
    notebook["cells"] = list(_tidy(notebook["cells"]))
    notebook = json.loads(redact(json.dumps(notebook)))
    path.write_text(json.dumps(notebook, indent=1), encoding="utf-8")

    cells = notebook["cells"]
    prose = ("".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown")
    title = next((text.splitlines()[0][2:] for text in prose if text.startswith("# ")), path.stem)
    shown = (output.get("data", {}) for cell in cells for output in cell.get("outputs", ()))
    finding: dict[str, Any] = next(
        (data[CONCLUSION_TYPE] for data in shown if CONCLUSION_TYPE in data), {}
    )
    return Section(path.name, name, axis, redact(detail), title, cells, finding)
