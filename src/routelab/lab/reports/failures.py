"""What is kept of a notebook that failed, so that its owner can see why and make it fail again."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path

from routelab.core.errors import DataError, ReportError
from routelab.core.files import replacing
from routelab.core.locations import (
    DEFAULT_STORE,
    REPORT_VARIABLE,
    STORE_VARIABLE,
    WITH_TEXT,
    short_path,
)
from routelab.lab.reports.execute import Failure
from routelab.lab.reports.notebooks import without_error_markers
from routelab.store.copies import Kind, items_with_text, record_copy
from routelab.store.database import Store
from routelab.store.queries import Window

_SUFFIXES = (".ipynb", ".txt")


class NotebookError(ReportError):
    """A notebook failed. `public` is the message without anything that may quote a prompt."""

    public: str


def kept_folder(store: Store, project: Path, report: Path) -> Path:
    """Tracebacks quote prompts, so they stay by the store, and out of what is published."""
    beside = store.path or project / DEFAULT_STORE
    return beside.absolute().parent / "failed-notebooks" / report.resolve().name


def discard_kept(folder: Path, name: str) -> None:
    """Delete what an earlier failure left of a notebook that now runs."""
    for suffix in _SUFFIXES:
        (folder / name).with_suffix(suffix).unlink(missing_ok=True)


def keep_and_explain(
    store: Store,
    failure: Failure,
    folder: Path,
    project: Path,
    environment: Mapping[str, str],
    redact: Callable[[str], str],
) -> NotebookError:
    shows_text = environment[REPORT_VARIABLE] == WITH_TEXT
    sentences = [f"The notebooks stopped: {failure.problem}"]
    if failure.names_text and not shows_text:
        sentences.append("A report hides prompts, so its tables have no `text` column.")
    notebook = folder / Path(failure.output).name
    traceback = notebook.with_suffix(".txt")
    try:
        for level in (folder.parent, folder):
            level.mkdir(0o700, parents=True, exist_ok=True)
        if failure.traceback:
            _keep(store, traceback, redact(failure.traceback))
            sentences.append(
                f"The traceback, which only you can read, is in {short_path(traceback)}."
            )
        executed = without_error_markers(Path(failure.output))
        executed["cells"].insert(0, _setup_cell(store, project, environment, executed))
        _keep(store, notebook, redact(json.dumps(executed, indent=1)))
        sentences.append(
            f"To run it as the report did, open {short_path(notebook)} in Jupyter and choose Run All."
        )
    except (OSError, DataError, ReportError):
        sentences.append("The notebook could not be kept.")
    public = redact(" ".join(sentences))
    quoted = f" Its message: {redact(failure.withheld)}" if shows_text and failure.withheld else ""
    error = NotebookError(public + quoted)
    error.public = public
    return error


def _keep(store: Store, path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")
    with store.read() as connection:  # A notebook may read beyond the report's window.
        quoted = items_with_text(connection, Window())
    record_copy(store, Kind.REPORT, path, quoted)


def _setup_cell(
    store: Store, project: Path, environment: Mapping[str, str], notebook: Mapping[str, object]
) -> dict[str, object]:
    variables = dict(environment)
    lines = ["# Added by routelab: the folder and the settings with which the report ran this."]
    if not store.path:
        del variables[STORE_VARIABLE]
        lines.append("# The store's URL may hold a password: use `routelab lab --store URL`.")
    lines += ["import os", "", f"os.chdir({str(project.absolute())!r})"]
    lines += [f"os.environ[{name!r}] = {value!r}" for name, value in variables.items()]
    cell: dict[str, object] = {
        "cell_type": "code",
        "metadata": {},
        "execution_count": None,
        "outputs": [],
    }
    has_ids = notebook.get("nbformat_minor") not in range(5)
    return cell | {"source": "\n".join(lines)} | ({"id": "routelab-setup"} if has_ids else {})
