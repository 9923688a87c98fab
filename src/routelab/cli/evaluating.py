"""compare and calibration."""

from typing import Annotated, Literal

from typer import Option

from routelab.cli.common import Axis, Classifiers, Json, Since, StoreOption, Until, app, bench, show


@app.command()
def compare(
    classifiers: Classifiers = None,
    axis: Axis = None,
    since: Since = None,
    until: Until = None,
    by: Annotated[
        Literal["time", "label", "length", "version"] | None, Option(help="Also slice accuracy.")
    ] = None,
    store: StoreOption = None,
    as_json: Json = False,
) -> None:
    """Say which classifier is right more often, and how sure that is."""
    with bench(store) as lab:
        show(lab.compare(classifiers, axis=axis, since=since, until=until, by=by), as_json)


@app.command()
def calibration(
    classifiers: Classifiers = None,
    axis: Axis = None,
    bins: Annotated[int, Option(help="Equal bins (lo, hi] for the ECE.")] = 10,
    since: Since = None,
    until: Until = None,
    store: StoreOption = None,
    as_json: Json = False,
) -> None:
    """Say whether each classifier's confidence can be trusted."""
    with bench(store) as lab:
        show(lab.calibration(classifiers, axis=axis, bins=bins, since=since, until=until), as_json)
