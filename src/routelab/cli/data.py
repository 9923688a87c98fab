"""import, export, status, run and forget."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from routelab.cli.common import (
    Classifiers,
    ConfigOption,
    Json,
    MaxCalls,
    MaxCost,
    Scheduler,
    Since,
    StoreOption,
    Until,
    app,
    bench,
    show,
)
from routelab.core.errors import DataError


def column_map(pairs: list[str] | None) -> dict[str, str]:
    for pair in pairs or ():
        if "=" not in pair:
            raise DataError(f'--map is "{pair}". Write OURS=THEIRS, as in --map text=prompt.')
    return dict(pair.split("=", 1) for pair in pairs or ())


ColumnMap = Annotated[
    list[str] | None,
    Option("--map", metavar="OURS=THEIRS", help="Read a column under another name: text=prompt."),
]
Encoding = Annotated[str | None, Option(help="For text files that are not UTF-8.")]


@app.command("import")
def import_(
    files: Annotated[list[Path], Argument(help="Tables, or a gateway's store or logs.")],
    columns: ColumnMap = None,
    axis: Annotated[str | None, Option(help="For rows that name no axis.")] = None,
    classifier: Annotated[str | None, Option(help="For verdicts that name no classifier.")] = None,
    source: Annotated[str | None, Option(help="Give the files' ids a scope of their own.")] = None,
    label_source: Annotated[str | None, Option(help="Who or what made the labels.")] = None,
    config: Annotated[Path | None, Option(help="The gateway's config, for names and axes.")] = None,
    encoding: Encoding = None,
    date_order: Annotated[
        Literal["dmy", "mdy"] | None, Option(help="For dates like 3/4/2026.")
    ] = None,
    skip_bad_rows: Annotated[
        bool, Option("--skip-bad-rows", help="List the rows that cannot be read, and go on.")
    ] = False,
    store: StoreOption = None,
    as_json: Json = False,
) -> None:
    """Add verdicts, labels, texts or gateway logs. Importing twice adds nothing."""
    with bench(store) as lab:
        summary = lab.import_(
            files,
            columns=column_map(columns),
            axis=axis,
            classifier=classifier,
            source=source,
            label_source=label_source,
            config=config,
            encoding=encoding,
            date_order=date_order,
            skip_bad_rows=skip_bad_rows,
        )
    show(summary, as_json)


@app.command()
def export(
    what: Annotated[Literal["verdicts", "labels"], Argument()],
    file: Annotated[Path, Argument(help=".csv, .tsv, .jsonl (each may end in .gz) or .parquet.")],
    axis: Annotated[str | None, Option(help="Default: all.")] = None,
    classifiers: Classifiers = None,
    since: Since = None,
    until: Until = None,
    no_text: Annotated[
        bool, Option("--no-text", help="Leave out all that holds a prompt.")
    ] = False,
    store: StoreOption = None,
    as_json: Json = False,
) -> None:
    """Write verdicts or labels in the columns that import reads."""
    with bench(store) as lab:
        summary = lab.export(
            what,
            file,
            axis=axis,
            classifiers=classifiers,
            since=since,
            until=until,
            include_text=not no_text,
        )
    show(summary, as_json)


@app.command()
def status(
    since: Since = None, until: Until = None, store: StoreOption = None, as_json: Json = False
) -> None:
    """Count what the store holds."""
    with bench(store) as lab:
        show(lab.overview(since=since, until=until), as_json)


@app.command()
def run(
    config: ConfigOption,
    classifiers: Classifiers = None,
    since: Since = None,
    until: Until = None,
    limit: Annotated[int | None, Option(help="Only the first N items that lack a verdict.")] = None,
    sample: Annotated[
        int | None, Option(help="A random N of them, weighted to speak for the rest.")
    ] = None,
    as_routed: Annotated[
        bool, Option("--as-routed", help="Apply gates and fallbacks, as a gateway would.")
    ] = False,
    concurrency: Annotated[int, Option(help="Calls in flight at once.")] = 8,
    retries: Annotated[int, Option(help="Retries after a rate limit or a passing fault.")] = 4,
    max_cost: MaxCost = None,
    max_calls: MaxCalls = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only count and price the calls.")] = False,
    scheduler: Scheduler = None,
    store: StoreOption = None,
    as_json: Json = False,
) -> None:
    """Send stored items through a config's classifiers. A rerun repeats no call."""
    with bench(store) as lab:
        summary = lab.run(
            config,
            classifiers,
            since=since,
            until=until,
            limit=limit,
            sample=sample,
            as_routed=as_routed,
            concurrency=concurrency,
            retries=retries,
            max_cost=max_cost,
            max_calls=max_calls,
            dry_run=dry_run,
            scheduler=scheduler,
        )
    show(summary, as_json)


@app.command()
def forget(
    session: Annotated[str | None, Option(help="Only this session.")] = None,
    since: Since = None,
    until: Until = None,
    store: StoreOption = None,
    as_json: Json = False,
) -> None:
    """Delete the prompt text of a session or a period, for good. Verdicts and labels stay."""
    with bench(store) as lab:
        show(lab.forget(session=session, since=since, until=until), as_json)
