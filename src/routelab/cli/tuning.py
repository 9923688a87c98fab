"""tune threshold, tune cascade and replay."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Option

from routelab.cli.common import (
    SETTINGS,
    Axis,
    Classifiers,
    ConfigOption,
    Json,
    MaxCalls,
    MaxCost,
    Since,
    StoreOption,
    Until,
    app,
    bench,
    show,
)

tune = typer.Typer(**SETTINGS, help="Choose thresholds, cascades, routes and rubrics on evidence.")
app.add_typer(tune, name="tune")

ConfigToPatch = Annotated[Path | None, Option(help="Give the change as a diff of this config.")]


@tune.command()
def threshold(
    classifier: Annotated[
        str | None, Option(help="Default: the one whose confidence takes most values.")
    ] = None,
    max_error: Annotated[float, Option(help="The most error allowed among its answers.")] = 0.05,
    config: ConfigToPatch = None,
    axis: Axis = None,
    since: Since = None,
    until: Until = None,
    store: StoreOption = None,
    as_json: Json = False,
) -> None:
    """Certify the threshold at which a classifier answers most, at a stated error."""
    with bench(store) as lab:
        show(
            lab.tune_threshold(
                classifier, max_error, config=config, axis=axis, since=since, until=until
            ),
            as_json,
        )


@tune.command()
def cascade(
    classifiers: Classifiers = None,
    accuracy: Annotated[float | None, Option(help="The accuracy to reach.")] = None,
    tolerance: Annotated[
        float, Option(help="Or else: how far below the best classifier it may be.")
    ] = 0.01,
    minimise: Annotated[
        Literal["cost", "latency", "calls"] | None,
        Option(help="Default: the first that is known for all."),
    ] = None,
    config: ConfigToPatch = None,
    axis: Axis = None,
    since: Since = None,
    until: Until = None,
    store: StoreOption = None,
    as_json: Json = False,
) -> None:
    """Find the order and thresholds that are accurate enough at least cost. It makes no calls."""
    with bench(store) as lab:
        result = lab.tune_cascade(
            classifiers,
            accuracy=accuracy,
            tolerance=tolerance,
            minimise=minimise,
            config=config,
            axis=axis,
            since=since,
            until=until,
        )
        show(result, as_json)


@app.command()
def replay(
    config: ConfigOption,
    against: Annotated[
        Path | None, Option(help="The old config. Default: the routes on record.")
    ] = None,
    since: Since = None,
    until: Until = None,
    trust_names: Annotated[
        bool,
        Option("--trust-names", help="Reuse verdicts by classifier name, whatever their version."),
    ] = False,
    call: Annotated[bool, Option("--call", help="Pay for the verdicts that are missing.")] = False,
    max_cost: MaxCost = None,
    max_calls: MaxCalls = None,
    store: StoreOption = None,
    as_json: Json = False,
) -> None:
    """Send stored traffic through a config, and show the routes that flip."""
    with bench(store) as lab:
        result = lab.replay(
            config,
            against,
            since=since,
            until=until,
            trust_names=trust_names,
            call=call,
            max_cost=max_cost,
            max_calls=max_calls,
        )
        show(result, as_json)
