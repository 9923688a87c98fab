"""audit and label."""

from pathlib import Path
from typing import Annotated

from typer import Option

from routelab.cli.common import (
    Axis,
    Classifiers,
    Json,
    MaxCost,
    Since,
    StoreOption,
    Until,
    app,
    bench,
    show,
)
from routelab.cli.data import Encoding
from routelab.core.errors import DataError
from routelab.core.matching import Mode


@app.command()
def audit(
    config: Annotated[
        Path | None, Option(help="Also price gaps and try stripping boilerplate.")
    ] = None,
    axis: Axis = None,
    since: Since = None,
    until: Until = None,
    pattern: Annotated[
        list[str] | None, Option(help="Instead, try this match pattern on the system prompts.")
    ] = None,
    mode: Annotated[Mode, Option(help="How --pattern matches.", metavar="MODE")] = "regex",
    max_items: Annotated[
        int, Option(min=1, help="Read a random sample of this many texts.")
    ] = 20_000,
    sample: Annotated[
        int, Option(min=1, help="Price this many of the items that a classifier never saw.")
    ] = 400,
    max_calls: Annotated[
        int | None, Option(help="Paid calls allowed, to try stripping. Default: none.")
    ] = None,
    max_cost: MaxCost = None,
    store: StoreOption = None,
    as_json: Json = False,
) -> None:
    """Show what each classifier really read, and what it never saw."""
    with bench(store) as lab:
        if pattern:
            show(lab.try_patterns(pattern, mode=mode, since=since, until=until), as_json)
            return
        result = lab.audit(
            config,
            axis=axis,
            since=since,
            until=until,
            max_items=max_items,
            sample=sample,
            max_calls=max_calls,
            max_cost=max_cost,
        )
        show(result, as_json)


@app.command()
def label(
    export: Annotated[
        Path | None, Option("--export", "--out", help="Write the queue as .csv or .xlsx.")
    ] = None,
    import_: Annotated[Path | None, Option("--import", help="Read a filled-in sheet back.")] = None,
    rename: Annotated[
        str | None, Option(metavar="OLD=NEW", help="Rename or merge a label.")
    ] = None,
    size: Annotated[int, Option("--size", "-n", help="Items in the sheet.")] = 100,
    axis: Axis = None,
    classifiers: Classifiers = None,
    since: Since = None,
    until: Until = None,
    source: Annotated[str, Option(help="Who or what made the labels.")] = "queue",
    new_labels: Annotated[
        bool, Option("--new-labels", help="Accept labels not seen before.")
    ] = False,
    encoding: Encoding = None,
    store: StoreOption = None,
    as_json: Json = False,
) -> None:
    """Send the labelling queue to a spreadsheet and take it back, or rename a label."""
    if [export, import_, rename].count(None) != 2:
        raise DataError(
            "Give one of --export SHEET, --import SHEET and --rename OLD=NEW. "
            "To label with the keyboard, open the labelling notebook in `routelab lab`."
        )
    with bench(store) as lab:
        if export is not None:
            done = lab.export_queue(
                export, size, axis=axis, classifiers=classifiers, since=since, until=until
            )
        elif import_ is not None:
            done = lab.import_queue(
                import_, source=source, new_labels=new_labels, encoding=encoding
            )
        elif rename is not None and "=" in rename:
            old, new = rename.split("=", 1)
            done = lab.rename_label(old, new, axis=axis)
        else:
            raise DataError(f'--rename is "{rename}". Write OLD=NEW.')
    show(done, as_json)
