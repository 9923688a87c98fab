"""demo, init, lab and report."""

import json
import os
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from routelab.cli import options
from routelab.cli.common import app, call_workbench, print_json, print_prose
from routelab.core.errors import DataError
from routelab.core.locations import DEMO_STORE, STORE_VARIABLE, project_root, shipped, user_path
from routelab.core.starter import copy_notebooks, renumber_notebooks, start_project
from routelab.core.wording import count, listing

_KEYWORDS = {"None": None, "True": True, "False": False}


@app.command()
def demo(
    out: Annotated[Path, Option(help="Where the report goes.")] = Path("reports/demo"),
    store: Annotated[str, Option(help="The demo's own store.")] = DEMO_STORE,
    as_json: options.Json = False,
) -> None:
    """Try routelab on the sample, with no API key."""
    from routelab.lab.reports.notebooks import find_notebook
    from routelab.lab.reports.report import DEFAULT_NOTEBOOKS
    from routelab.lab.reports.sample import NOTE
    from routelab.workbench import Workbench

    print(
        "Importing the sample, then finding what to ship and checking its last night.",
        file=sys.stderr,
    )
    # Ours, and not the project's copies, which may have been edited for other traffic.
    ours = shipped("notebooks").parent
    notebooks = [str(find_notebook(name, ours)) for name in (*DEFAULT_NOTEBOOKS, "watch")]
    with Workbench.sample(store) as lab:
        report = lab.report(out, axis="domain", notebooks=notebooks, include_text=True)
    if as_json:
        print_json(report.to_dict())
        return
    for section in report.sections:
        print(f"\n{section['title']}")
        print_prose(section["conclusion"])
    print()
    print_prose(NOTE)
    print_prose(
        "Its gateway routes by `domain-keywords` and the paid `decisions`, with `decisions-mini` "
        "and `domain-llm` as shadows."
    )
    print_prose(f"To try a command on the sample, add `--store {store}`.")
    print(f"\n{report.conclusion()}")


@app.command()
def init(folder: Annotated[Path, Argument()] = Path(), as_json: options.Json = False) -> None:
    """Start a project: the notebooks, a config and a nightly job. No work of yours is overwritten."""
    kept = renumber_notebooks(folder := user_path(folder))
    written = start_project(folder)
    if as_json:
        print_json(
            {"written": [str(path) for path in written], "kept": [str(path) for path in kept]}
        )
    else:
        files = count(len(written), "file")
        print_prose(f"Wrote {files}. In {folder.resolve()}, `routelab lab` opens the notebooks.")
        if kept:
            print_prose(
                f"Your own copies were kept as {listing([path.name for path in kept], 20)}. To get "
                "the latest of one, move yours away and run this again."
            )


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def lab(context: Context, store: options.Store = None) -> None:
    """Open the notebooks in JupyterLab. Further options are passed on to it."""
    if store and "://" not in store:
        store = str(user_path(store).absolute())
    os.chdir(project_root(Path.cwd()))
    if not Path("notebooks").is_dir():
        copy_notebooks(Path())
    environment = (
        os.environ | {"JUPYTER_PREFER_ENV_PATH": "1"} | ({STORE_VARIABLE: store} if store else {})
    )
    arguments = ["--LabApp.default_url=/lab/tree/notebooks", *context.args]
    # Containers often have no other user than root.
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        arguments.append("--allow-root")
    os.execve(sys.executable, [sys.executable, "-m", "jupyterlab", *arguments], environment)


def _parameters(pairs: list[str] | None) -> dict[str, Any]:
    given = {}
    for pair in pairs or ():
        name, equals, value = pair.partition("=")
        try:
            # YAML would read the label `no` as false, and `007` as 7.
            given[name] = json.loads(value)
        except ValueError:
            given[name] = _KEYWORDS.get(value, value)
        if not equals:
            raise DataError(f'--parameter is "{pair}". Write NAME=VALUE, as in -p bins=15.')
    return given


@app.command()
def report(
    out: Annotated[Path, Option(help="The folder to write.")] = Path("reports"),
    axis: options.Axes = None,
    since: options.Since = None,
    until: options.Until = None,
    notebooks: Annotated[
        list[str] | None,
        Option(
            "--notebook", help="Run this one: a name such as compare, or a path. May be repeated."
        ),
    ] = None,
    parameters: Annotated[
        list[str] | None,
        Option(
            "--parameter",
            "-p",
            metavar="NAME=VALUE",
            help="Set a notebook parameter, as JSON or text.",
        ),
    ] = None,
    include_text: Annotated[
        bool, Option("--include-text", help="Let the report quote prompts.")
    ] = False,
    cell_timeout: Annotated[int, Option(min=1, help="Seconds that one cell may take.")] = 1800,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Run the notebooks into one HTML page that opens offline."""
    call_workbench("report", locals() | {"parameters": _parameters(parameters)})
