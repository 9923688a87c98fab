"""Reading a notebook's parameters before it runs, and its findings afterwards."""

import ast
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from routelab.analysis.result import CONCLUSION_TYPE, Words
from routelab.core.errors import ReportError, suggest
from routelab.core.locations import shipped

Cell = dict[str, Any]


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
        return Path(name).expanduser()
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
    if not isinstance(notebook, dict) or not isinstance(notebook.get("cells"), list):
        raise ReportError(f"{path} is not a Jupyter notebook.")
    return notebook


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


def _up_to_an_error(cells: list[Cell]) -> Iterator[Cell]:
    """The only error that a report lets pass is a lack of data, which becomes the conclusion."""
    for cell in cells:
        if "papermill-error-cell-tag" in tags_of(cell):
            continue
        if "outputs" in cell:
            cell["outputs"] = [it for it in cell["outputs"] if it.get("name") != "stderr"]
            if errors := [it["evalue"] for it in cell["outputs"] if it["output_type"] == "error"]:
                said = Words(errors[0])._repr_mimebundle_()
                yield cell | {
                    "outputs": [{"output_type": "display_data", "data": said, "metadata": {}}]
                }
                return
        yield cell


def tidy_and_read(path: Path, axis: str | None) -> Section:
    """Drops warnings and papermill's paths, which tell of the machine and not of the data."""
    notebook = _read(path)
    for key in ("input_path", "output_path"):
        notebook["metadata"].get("papermill", {}).pop(key, None)
    notebook["cells"] = list(_up_to_an_error(notebook["cells"]))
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
