"""demo, init, lab and report."""

import json
import os
import shutil
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from routelab.cli.common import (
    Json,
    Since,
    StoreOption,
    Until,
    app,
    bench,
    print_json,
    print_prose,
    show,
)
from routelab.core.errors import DataError
from routelab.core.files import replacing
from routelab.core.locations import DEMO_STORE, STORE_VARIABLE, shipped, user_path
from routelab.core.wording import count

_KEYWORDS = {"None": None, "True": True, "False": False}
_IGNORED = "# Stores and models hold prompts and words from them.\n/data/\n/models/\n/reports/\n.ipynb_checkpoints/\n"


@app.command()
def demo(
    out: Annotated[Path, Option(help="Where the report goes.")] = Path("reports/demo"),
    store: Annotated[str, Option(help="The demo's own store.")] = DEMO_STORE,
    as_json: Json = False,
) -> None:
    """Run the whole loop on the sample. It needs no API key."""
    from routelab.workbench import Workbench

    print(
        "Importing the sample, then comparing, calibrating, training and auditing.", file=sys.stderr
    )
    with Workbench.sample(store) as lab:
        report = lab.report(out, axis="domain", include_text=True)
    if as_json:
        print_json(report.to_dict())
        return
    for section in report.sections:
        print(f"\n{section['title']}")
        print_prose(section["conclusion"])
    print()
    print_prose(
        "The labels are model-made, and the verdicts come from small open models: "
        "they show the workflow, not how hosted models rank."
    )
    print(f"\n{report.conclusion()}")


def _copy_missing(pairs: dict[Path, Path]) -> list[Path]:
    missing = [target for target in pairs if not target.exists()]
    for target in missing:
        with replacing(target, private=False) as draft:
            shutil.copyfile(pairs[target], draft)
    return missing


def _notebooks_in(folder: Path) -> dict[Path, Path]:
    return {
        folder / "notebooks" / it.name: it for it in sorted(shipped("notebooks").glob("*.ipynb"))
    }


@app.command()
def init(folder: Annotated[Path, Argument()] = Path(), as_json: Json = False) -> None:
    """Start a project: the notebooks, a config and a nightly job. No file is overwritten."""
    folder, examples = user_path(folder), shipped("data/examples")
    starters = {
        folder / "router.yaml": examples / "starter.yaml",
        folder / "nightly.yaml": examples / "nightly-job.yaml",
    }
    written = _copy_missing(_notebooks_in(folder) | starters)
    if not (ignore := folder / ".gitignore").exists():
        with replacing(ignore, private=False) as draft:
            draft.write_text(_IGNORED, encoding="utf-8")
        written.append(ignore)
    if as_json:
        print_json({"written": [str(path) for path in written]})
    else:
        files = count(len(written), "file")
        print_prose(f"Wrote {files}. In {folder.resolve()}, `routelab lab` opens the notebooks.")


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def lab(context: Context, store: StoreOption = None) -> None:
    """Open the notebooks in JupyterLab, which gets any further options."""
    if not Path("notebooks").is_dir():
        _copy_missing(_notebooks_in(Path()))
    environment = (
        os.environ | {"JUPYTER_PREFER_ENV_PATH": "1"} | ({STORE_VARIABLE: store} if store else {})
    )
    options = ["--LabApp.default_url=/lab/tree/notebooks", *context.args]
    # As in a container, where there is no one else.
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.append("--allow-root")
    os.execve(sys.executable, [sys.executable, "-m", "jupyterlab", *options], environment)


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
    axis: Annotated[list[str] | None, Option(help="May be repeated. Default: every axis.")] = None,
    since: Since = None,
    until: Until = None,
    notebook: Annotated[
        list[str] | None,
        Option(help="Run this one: a name such as compare, or a path. May be repeated."),
    ] = None,
    parameter: Annotated[
        list[str] | None,
        Option(
            "--parameter", "-p", metavar="NAME=VALUE", help="For the notebooks. JSON, else text."
        ),
    ] = None,
    include_text: Annotated[
        bool, Option("--include-text", help="Let the report quote prompts.")
    ] = False,
    cell_timeout: Annotated[int, Option(min=1, help="Seconds that one cell may take.")] = 1800,
    store: StoreOption = None,
    as_json: Json = False,
) -> None:
    """Run the notebooks into one HTML page that opens offline, conclusions first."""
    with bench(store) as workbench:
        summary = workbench.report(
            out,
            axis=axis,
            since=since,
            until=until,
            notebooks=notebook,
            parameters=_parameters(parameter),
            include_text=include_text,
            cell_timeout=cell_timeout,
        )
    show(summary, as_json)
