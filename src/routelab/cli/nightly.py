"""nightly, watch and promote."""

import os
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from routelab.cli.common import Json, StoreOption, app, bench, show
from routelab.core.locations import DEFAULT_STORE, STORE_VARIABLE, user_path

Day = Annotated[
    str | None, Option("--date", help="The day whose traffic to look at. Default: yesterday.")
]


@app.command()
def nightly(
    job: Annotated[Path, Argument(help="The job file.")] = Path("nightly.yaml"),
    day: Day = None,
    rebuild: Annotated[
        bool, Option("--rebuild", help="Only remake the report from what is stored.")
    ] = False,
    store: StoreOption = None,
    as_json: Json = False,
) -> None:
    """Import, run, check and publish one night. Exits 0 if fine, 2 if broken, 3 if worse, 4 with no data."""
    from routelab.lab.nightly.job import load_job

    job = user_path(job)
    named = load_job(job).store
    if store is None and (named or not os.environ.get(STORE_VARIABLE)):
        named = named or DEFAULT_STORE
        store = named if "://" in named else str(job.parent / user_path(named))
    with bench(store) as lab:
        outcome = lab.nightly(job, day, rebuild=rebuild)
    show(outcome, as_json)
    raise typer.Exit(outcome.exit_code)


@app.command()
def watch(
    day: Day = None,
    axis: Annotated[list[str] | None, Option(help="May be repeated. Default: every axis.")] = None,
    timezone: Annotated[str, Option(help="Where a day begins and ends.")] = "UTC",
    store: StoreOption = None,
    as_json: Json = False,
) -> None:
    """Say what got worse on one day, with no job file and no report."""
    with bench(store) as lab:
        show(lab.watch(day, axis=axis, timezone=timezone), as_json)


@app.command()
def promote(
    candidate: Annotated[Path, Argument(help="A model folder.")],
    to: Annotated[Path, Option(help="The folder that the config names.")],
    as_json: Json = False,
) -> None:
    """Put a retrained model in service, keeping a copy of the one before."""
    show(bench(None).promote(candidate, to), as_json)
