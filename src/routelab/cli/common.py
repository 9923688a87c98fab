"""The options that commands share, and how results are printed."""

import json
import shutil
import sys
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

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
app = typer.Typer(**SETTINGS)

StoreOption = Annotated[
    str | None,
    Option(
        metavar="PATH_OR_URL", help="The store. Default: $ROUTELAB_STORE, else data/routelab.db."
    ),
]
Json = Annotated[bool, Option("--json", help="Print one JSON document.")]
Axis = Annotated[str | None, Option(help="Default: the store's only axis, else domain.")]
Since = Annotated[str | None, Option(help="From this time on: an age such as 7d, or a date (UTC).")]
Until = Annotated[str | None, Option(help="Up to, but not at, this time.")]
ConfigOption = Annotated[Path, Option(help="The router's config.")]
Classifiers = Annotated[
    list[str] | None, Option("--classifier", help="Only this classifier. May be repeated.")
]
MaxCost = Annotated[
    float | None, Option(help="Stop before spending more USD than this. Default: 5.")
]
MaxCalls = Annotated[int | None, Option(help="Stop after this many paid calls.")]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Spread local models' work over this Dask cluster.")
]

_MOST_LINE_CHARS = 100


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


def bench(store: str | None) -> "Workbench":
    from routelab.workbench import Workbench

    return Workbench(store)


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def print_prose(text: str, indent: str = "") -> None:
    if sys.stdout.isatty():
        width = min(shutil.get_terminal_size().columns, _MOST_LINE_CHARS)
        text = textwrap.fill(
            text, width, subsequent_indent=indent, break_on_hyphens=False, break_long_words=False
        )
    print(printable(text))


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
                it + " " * (width - cell_len(it)) for it, width in zip(line, widths, strict=True)
            )
            print(printable("  ".join(cells).rstrip()))
    if result.snippet:
        # The diff of a file with CRLF line ends must keep them to apply.
        print("\n" + "\r\n".join(map(printable, result.snippet.split("\r\n"))).removesuffix("\n"))
    if result.notes:
        print()
    for note in result.notes:
        print_prose(f"- {note}", indent="  ")
