"""discover."""

from pathlib import Path
from typing import Annotated

from typer import Option

from routelab.cli import options
from routelab.cli.common import app, call_workbench


@app.command()
def discover(
    topics: Annotated[
        int | None, Option(help="How many topics to find. Default: what fits best, up to 24.")
    ] = None,
    names: Annotated[
        list[str] | None,
        Option("--name", metavar="TOPIC=NAME", help="Name a topic. May be repeated."),
    ] = None,
    merge: Annotated[
        list[str] | None, Option(metavar="A,B", help="Merge these topics. May be repeated.")
    ] = None,
    export: Annotated[Path | None, Option(help="Write the topics as a file to edit.")] = None,
    edits: Annotated[
        Path | None, Option("--edits", "--import", help="Apply an edited file.")
    ] = None,
    writer: Annotated[
        str | None, Option(help="A model or alias of the config, to draft the names. Paid.")
    ] = None,
    config: Annotated[Path | None, Option(help="Your config, to add the topics to.")] = None,
    out: Annotated[
        Path | None, Option(help="Write a config that classifies by the topics.")
    ] = None,
    axis: options.Axis = None,
    since: options.Since = None,
    until: options.Until = None,
    encoder: options.Encoder = "default",
    seed: Annotated[int | None, Option(help="Varies how the requests are grouped.")] = None,
    afresh: Annotated[
        bool, Option("--afresh", help="Drop the stored topics and their names, and start again.")
    ] = False,
    max_cost: options.MaxCost = None,
    max_calls: options.MaxCalls = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only price the writer's calls.")] = False,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Find the topics of unlabelled requests, and draft a rubric.

    The topics are stored. Later runs place new requests, and show which topics are new.
    """
    given = dict(locals(), names=options.column_map(names, "--name", "3=billing"))
    given["merge"] = [[key.strip() for key in group.split(",")] for group in merge or ()]
    call_workbench("discover", given)
