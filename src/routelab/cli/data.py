"""import, export, status, run and forget."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from routelab.cli import options
from routelab.cli.common import app, call_workbench


@app.command("import")
def import_(
    files: Annotated[
        list[Path], Argument(help="Tables, other tools' exports, or a gateway's logs.")
    ],
    columns: options.Columns = None,
    axis: Annotated[str | None, Option(help="The axis of rows that name none.")] = None,
    classifier: Annotated[
        str | None,
        Option(help="The classifier of verdicts that name none, or whose calls a log holds."),
    ] = None,
    source: Annotated[
        str | None, Option(help="Keep these files' ids apart, under this name.")
    ] = None,
    label_source: Annotated[str | None, Option(help="Who or what made the labels.")] = None,
    labeller: Annotated[
        str | None, Option(help="Who gave the labels, which then count as that person's votes.")
    ] = None,
    config: Annotated[
        Path | None, Option(help="The gateway's config, to name its classifiers and axes.")
    ] = None,
    encoding: options.Encoding = None,
    date_order: Annotated[
        Literal["dmy", "mdy"] | None, Option(help="How to read dates such as 3/4/2026.")
    ] = None,
    skip_bad_rows: Annotated[
        bool, Option("--skip-bad-rows", help="List unreadable rows, and import the rest.")
    ] = False,
    where: Annotated[
        list[str] | None, Option(metavar="COLUMN=VALUE", help="Read only the rows with this value.")
    ] = None,
    dry_run: Annotated[
        bool,
        Option("--dry-run", help="Show the first rows as they would be stored; store nothing."),
    ] = False,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Add requests, verdicts, labels or gateway logs to the store.

    Importing the same file twice adds nothing.
    """
    call_workbench(
        "import_",
        locals()
        | {"columns": options.column_map(columns)}
        | {"where": options.column_map(where, "--where", "model=gpt-5-nano")},
        files,
        skip=["files"],
    )


@app.command()
def export(
    what: Annotated[Literal["verdicts", "labels"], Argument()],
    file: Annotated[Path, Argument(help=".csv, .tsv, .jsonl (each may end in .gz) or .parquet.")],
    axis: Annotated[str | None, Option(help="Default: all.")] = None,
    classifiers: options.Classifiers = None,
    since: options.Since = None,
    until: options.Until = None,
    no_text: Annotated[bool, Option("--no-text", help="Leave out prompt text.")] = False,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Write verdicts or labels to a file that import can read."""
    call_workbench("export", locals() | {"include_text": not no_text}, skip=["no_text"])


@app.command()
def status(
    since: options.Since = None,
    until: options.Until = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Count what the store holds, and say what to do next."""
    call_workbench("overview", locals())


@app.command()
def run(
    config: options.Config,
    classifiers: options.Classifiers = None,
    since: options.Since = None,
    until: options.Until = None,
    limit: Annotated[
        int | None, Option(help="Only the first N requests without a verdict.")
    ] = None,
    sample: Annotated[
        int | None, Option(help="Only a random N, weighted to represent all.")
    ] = None,
    as_routed: Annotated[
        bool, Option("--as-routed", help="Apply gates and fallbacks, as a gateway would.")
    ] = False,
    concurrency: Annotated[int, Option(help="How many calls to make at once.")] = 8,
    retries: Annotated[int, Option(help="Retries after a rate limit or a transient error.")] = 4,
    max_cost: options.MaxCost = None,
    max_calls: options.MaxCalls = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only count and price the calls.")] = False,
    scheduler: options.Scheduler = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Classify stored requests with a config's classifiers.

    Running it again repeats no paid call.
    """
    call_workbench("run", locals())


@app.command()
def forget(
    session: Annotated[str | None, Option(help="Only this session.")] = None,
    since: options.Since = None,
    until: options.Until = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Permanently delete the prompts of a session or a period.

    Verdicts and labels stay.
    """
    call_workbench("forget", locals())
