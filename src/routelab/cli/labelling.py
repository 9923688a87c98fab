"""label and agreement."""

from pathlib import Path
from typing import Annotated

from typer import Option

from routelab.cli import options
from routelab.cli.common import app, call_workbench, only
from routelab.core.errors import DataError

_WHAT_TO_DRAW = ("size", "axis", "classifiers", "teacher", "encoder", "seed", "since", "until")


@app.command()
def label(
    export: Annotated[
        Path | None,
        Option("--export", "--out", help="Write the requests to label as .csv or .xlsx."),
    ] = None,
    import_: Annotated[Path | None, Option("--import", help="Read a filled-in sheet back.")] = None,
    split: Annotated[
        str | None,
        Option(metavar="NAME,NAME", help="Split a round; with --export, into a sheet for each."),
    ] = None,
    set_: Annotated[
        tuple[str, str] | None,
        Option("--set", metavar="ID LABEL", help="Correct one request's label."),
    ] = None,
    rename: Annotated[
        str | None, Option(metavar="OLD=NEW", help="Rename or merge a label.")
    ] = None,
    size: Annotated[
        int | None,
        Option("--size", "-n", help="How many requests. Default: 100, a whole share or all ties."),
    ] = None,
    labeller: Annotated[str | None, Option(help="Who is labelling.")] = None,
    overlap: Annotated[
        float, Option(help="With --split: the share of requests that several people label.")
    ] = 0.2,
    ties: Annotated[
        bool, Option("--ties", help="With --export: the requests on which labellers are tied.")
    ] = False,
    axis: options.Axis = None,
    classifiers: options.Classifiers = None,
    teacher: Annotated[
        str | None, Option(help="Choose what most helps a model that learns from this classifier.")
    ] = None,
    encoder: options.Encoder = "default",
    seed: Annotated[int, Option(help="Varies what is chosen with --teacher.")] = 0,
    since: options.Since = None,
    until: options.Until = None,
    source: Annotated[
        str, Option(help="What made the labels. It is the labeller too, if none is named.")
    ] = "queue",
    new_labels: Annotated[
        bool, Option("--new-labels", "--new-label", help="Accept labels not seen before.")
    ] = False,
    blind: Annotated[
        bool, Option("--blind", help="With --set: you saw no verdict on the request.")
    ] = False,
    at_random: Annotated[
        bool, Option("--at-random", help="With --set: the request was picked at random.")
    ] = False,
    id_source: Annotated[
        str | None, Option(help="With --set: the id's source, if several have it.")
    ] = None,
    encoding: options.Encoding = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Label requests in spreadsheets, correct a label, or rename one."""
    given = locals()
    if [split or export, import_, set_, rename].count(None) != 3:
        raise DataError(
            "Give one of --export SHEET, --import SHEET, --split NAMES, --set ID LABEL and "
            "--rename OLD=NEW. To label with the keyboard, open the labelling notebook in "
            "`routelab lab`."
        )
    if split:
        if ties or labeller:
            raise DataError("--split names its own labellers, and takes no --ties or --labeller.")
        chosen = only(given, "overlap", *_WHAT_TO_DRAW) | {"sheets": export}
        call_workbench("split_queue", chosen, split)
    elif export is not None:
        call_workbench("export_queue", only(given, "labeller", "ties", *_WHAT_TO_DRAW), export)
    elif import_ is not None:
        chosen = only(given, "source", "labeller", "new_labels", "encoding")
        call_workbench("import_queue", chosen, import_)
    elif set_ is not None:
        chosen = only(given, "axis", "labeller", "at_random", "id_source")
        how = {"saw_verdicts": not blind, "new_label": new_labels}
        call_workbench("set_label", chosen | how, *set_)
    elif rename is not None and "=" in rename:
        call_workbench("rename_label", only(given, "axis"), *rename.split("=", 1))
    else:
        raise DataError(f'--rename is "{rename}". Write OLD=NEW.')


@app.command()
def agreement(
    axis: options.Axis = None,
    since: options.Since = None,
    until: options.Until = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Find out how well the labellers agree."""
    call_workbench("agreement", locals())
