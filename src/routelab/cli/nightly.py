"""nightly, watch, accept and promote."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from routelab.cli import options
from routelab.cli.common import app, call_workbench, only
from routelab.core.locations import user_path

Day = Annotated[str | None, Option("--date", help="A date, or today. Default: yesterday.")]
Timezone = Annotated[str, Option(help="The time zone in which a day begins and ends.")]


@app.command()
def nightly(
    job: Annotated[Path, Argument(help="The job file.")] = Path("nightly.yaml"),
    day: Day = None,
    rebuild: Annotated[
        bool, Option("--rebuild", help="Only remake the report from what is stored.")
    ] = False,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Import, classify, check and report on one day of traffic.

    Exits 0 if all is well, 2 if the job failed, 3 if something got worse, 4 with no data.
    """
    from routelab.lab.nightly.job import store_of

    store = store_of(user_path(job)) if store is None else store
    outcome = call_workbench("nightly", only(locals(), "job", "day", "rebuild"))
    raise typer.Exit(outcome.exit_code)


@app.command()
def watch(
    day: Day = None,
    axis: options.Axes = None,
    timezone: Timezone = "UTC",
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Show what is wrong on one day, without a job file."""
    call_workbench("watch", locals())


@app.command()
def accept(
    incident: Annotated[str, Argument(help="The incident's id, as the report gives it.")],
    day: Annotated[
        str | None, Option("--date", help="A day on which it is open. Default: yesterday.")
    ] = None,
    job: Annotated[
        Path | None, Option(help="Take the store, time zone, axes and baseline from this job file.")
    ] = None,
    axis: options.Axes = None,
    timezone: Timezone = "UTC",
    baseline_nights: Annotated[int, Option(help="How many earlier days to compare with.")] = 30,
    undo: Annotated[bool, Option("--undo", help="Take the acceptance back.")] = False,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Accept an open incident, so that its level becomes the baseline."""
    given = dict(locals())
    if job and store is None:
        from routelab.lab.nightly.job import store_of

        given["store"] = store_of(user_path(job))
    call_workbench("accept", given)


@app.command()
def promote(
    candidate: Annotated[Path, Argument(help="A model folder.")],
    to: Annotated[Path, Option(help="The folder that the config names.")],
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Put a retrained model in service, and keep a copy of the old one."""
    call_workbench("promote", locals())
