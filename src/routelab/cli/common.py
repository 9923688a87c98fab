"""The application, its help page, and how a command calls the workbench and prints."""

import json
import shutil
import sys
import textwrap
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option
from typer.core import TyperGroup

from routelab.core import interface
from routelab.core.locations import store_location
from routelab.core.wording import printable

if TYPE_CHECKING:
    from routelab.lab.results.result import Result
    from routelab.workbench import Workbench

SETTINGS: dict[str, Any] = {
    "no_args_is_help": True,
    "add_completion": False,
    "pretty_exceptions_enable": False,  # They print local variables, which hold keys and prompts.
    "rich_markup_mode": None,
    "context_settings": {"help_option_names": ["-h", "--help"]},
}
JOBS = {
    "Get started": ("demo", "init", "lab"),
    "Collect and label requests": (
        "import",
        "discover",
        "run",
        "label",
        "agreement",
        "status",
        "export",
        "forget",
    ),
    "Evaluate classifiers": ("compare", "items", "calibration", "audit", "report"),
    "Improve them": ("recommend", "tune", "train", "predict", "replay"),
    "Route and serve": ("check", "route", "serve", "config", "catalog", "policy"),
    "Monitor": ("nightly", "watch", "accept", "promote"),
}
"""The headings of `routelab --help`, with the commands under each."""
_MOST_LINE_CHARS = 100


class _GroupedByJob(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for job, names in JOBS.items():
            with formatter.section(job):
                formatter.write_dl(
                    [
                        (
                            name.ljust(width),
                            self.commands[name].get_short_help_str(_MOST_LINE_CHARS),
                        )
                        for name in names
                    ]
                )


app = typer.Typer(**SETTINGS, cls=_GroupedByJob)


def _print_version(wanted: bool) -> None:
    if wanted:
        import routelab

        print(f"routelab {routelab.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """A workbench for the classifiers inside LLM routers."""


def call_workbench(
    method: str, given: dict[str, Any], /, *arguments: Any, skip: Collection[str] = ()
) -> Any:
    """Call a workbench method with a command's options, then print and return its result.

    `given` is the command's `locals()`. All but `store`, `as_json` and the names in `skip` are
    passed on by name, so a command lists its options only once, in its signature.
    """
    options = {key: given[key] for key in given.keys() - {"store", "as_json", *skip}}
    with open_workbench(given) as lab:
        result = getattr(lab, method)(*arguments, **options)
        show(result, given["as_json"])
    return result


def open_workbench(given: dict[str, Any]) -> "Workbench":
    """Open a command's store, and have the advice that it prints name the same."""
    from routelab.workbench import Workbench

    lab = Workbench(given.get("store"))
    axes = given.get("axis") or []
    named = {
        "store": lab.store.argument_from(Path(), store_location(None)),
        "config": given.get("config"),
        "axis": axes if isinstance(axes, str) else axes[0] if len(axes) == 1 else None,
    }
    interface.given = {key: str(value) for key, value in named.items() if value}
    return lab


def only(given: dict[str, Any], *names: str) -> dict[str, Any]:
    """Pick the options for `call_workbench`, where a command stands for several methods."""
    return {name: given[name] for name in ("store", "as_json", *names)}


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def print_prose(text: str, indent: str = "") -> None:
    if sys.stdout.isatty():
        width = min(shutil.get_terminal_size().columns, _MOST_LINE_CHARS)
        text = textwrap.fill(
            text, width, subsequent_indent=indent, break_on_hyphens=False, break_long_words=False
        )
    print(printable(text))


def print_error(line: str) -> None:
    print(printable(line), file=sys.stderr)


def show(result: "Result", as_json: bool) -> None:
    if as_json:
        print_json(result.to_dict())
        return
    from rich.cells import cell_len

    print_prose(result.conclusion())
    for caption, table in result.shown_tables().items():
        lines = [[str(name) for name in table.columns], *table.to_numpy().tolist()]
        widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
        lines.insert(1, ["-" * width for width in widths])
        print(f"\n{printable(caption)}".rstrip())
        for line in lines:
            cells = (
                cell + " " * (width - cell_len(cell))
                for cell, width in zip(line, widths, strict=True)
            )
            print(printable("  ".join(cells).rstrip()))
    if result.snippet:
        # The diff of a file with CRLF line ends must keep them to apply.
        print("\n" + "\r\n".join(map(printable, result.snippet.split("\r\n"))).removesuffix("\n"))
    if result.notes:
        print()
    for note in result.notes:
        print_prose(f"- {note}", indent="  ")
