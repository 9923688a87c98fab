"""Reading a notebook's parameters before it runs, and its findings afterwards."""

import ast
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from routelab.core.errors import ReportError, TooLittleDataError, suggest
from routelab.core.locations import shipped, user_path
from routelab.lab.results.result import CONCLUSION_TYPE, Conclusion

Cell = dict[str, Any]

_MARK = "routelab_report"


@dataclass(frozen=True)
class Section:
    """An executed notebook."""

    file: str
    axis: str | None
    title: str
    cells: list[Cell]
    findings: list[dict[str, Any]]
    """The data behind each conclusion that it showed."""


def find_notebook(name: str) -> Path:
    """A path, or the name of a notebook that comes with routelab, such as `compare`."""
    if name.endswith(".ipynb"):
        return user_path(name)
    ours = {it.stem.partition("-")[2]: it for it in shipped("notebooks").glob("*.ipynb")}
    if name not in ours:
        raise ReportError(f'There is no notebook "{name}". {suggest(name, ours, "notebooks")}')
    return ours[name]


def source_of(part: str | list[str]) -> str:
    return "".join(part)


def tags_of(cell: Cell) -> list[str]:
    return list(cell.get("metadata", {}).get("tags", ()))


def _read(path: Path) -> dict[str, Any]:
    try:
        notebook = json.loads(path.read_bytes())
    except OSError as error:
        raise ReportError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError:
        notebook = None
    cells = notebook.get("cells") if isinstance(notebook, dict) else None
    if not isinstance(cells, list) or not all(
        isinstance(it, dict) and "source" in it for it in cells
    ):
        raise ReportError(f"{path} is not a Jupyter notebook.")
    return dict(notebook)


def parameters_of(path: Path) -> set[str]:
    """Papermill only warns about a parameter that a notebook lacks, so we look first."""
    code = "\n".join(
        source_of(it["source"]) for it in _read(path)["cells"] if "parameters" in tags_of(it)
    )
    try:
        names = (it for it in ast.walk(ast.parse(code)) if isinstance(it, ast.Name))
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


def _tidy(cells: list[Cell]) -> Iterator[Cell]:
    """Two errors end a notebook well: `sys.exit()`, and a lack of data, which is its conclusion."""
    for cell in cells:
        if "papermill-error-cell-tag" in tags_of(cell):
            continue
        if "outputs" in cell:
            cell["outputs"] = [it for it in cell["outputs"] if it.get("name") != "stderr"]
        for error in (it for it in cell.get("outputs", ()) if it["output_type"] == "error"):
            cell["outputs"].remove(error)
            if error["ename"] == TooLittleDataError.__name__:
                said = Conclusion(error["evalue"])._repr_mimebundle_()
                cell["outputs"] = [{"output_type": "display_data", "data": said, "metadata": {}}]
            yield cell
            return
        yield cell


def tidy_and_read(path: Path, axis: str | None, redact: Callable[[str], str]) -> Section:
    """Drops warnings and papermill's paths, which tell of the machine and not of the data."""
    notebook = _read(path)
    for key in ("input_path", "output_path"):
        notebook["metadata"].get("papermill", {}).pop(key, None)
    notebook["metadata"][_MARK] = True
    notebook["cells"] = list(_tidy(notebook["cells"]))
    notebook = json.loads(redact(json.dumps(notebook)))
    path.write_text(json.dumps(notebook, indent=1), encoding="utf-8")

    cells = notebook["cells"]
    prose = (source_of(it["source"]) for it in cells if it["cell_type"] == "markdown")
    title = next((it.splitlines()[0][2:] for it in prose if it.startswith("# ")), path.stem)
    shown = (output.get("data", {}) for cell in cells for output in cell.get("outputs", ()))
    return Section(
        path.name,
        axis,
        title,
        cells,
        [it[CONCLUSION_TYPE] for it in shown if CONCLUSION_TYPE in it],
    )
