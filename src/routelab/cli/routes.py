"""tune routes."""

from pathlib import Path
from typing import Annotated

from typer import Option

from routelab.cli.common import Axis, Classifiers, Json, Since, StoreOption, Until, bench, show
from routelab.cli.training import Encoder
from routelab.cli.tuning import tune


@tune.command()
def routes(
    config: Annotated[
        Path | None, Option(help="Its rules and prices weigh the errors, and it gets the diff.")
    ] = None,
    classifiers: Classifiers = None,
    miss_cost: Annotated[
        float | None,
        Option(help="USD for a request that is under-routed. Default: ten of the dearest."),
    ] = None,
    gap: Annotated[
        float | None, Option(help="The part of the quality gap to recover. Default: 0.5.")
    ] = None,
    max_strong: Annotated[
        float | None, Option(help="Or else: the largest share to send to the strong model.")
    ] = None,
    train: Annotated[
        Path | None, Option(help="Train a local judge from the outcomes, into this folder.")
    ] = None,
    encoder: Encoder = "default",
    axis: Axis = None,
    since: Since = None,
    until: Until = None,
    store: StoreOption = None,
    as_json: Json = False,
) -> None:
    """Weigh errors by the routes that they change, or tune a weak-or-strong router."""
    with bench(store) as lab:
        result = lab.tune_routes(
            config,
            classifiers,
            miss_cost=miss_cost,
            gap=gap,
            max_strong=max_strong,
            train=train,
            encoder=encoder,
            axis=axis,
            since=since,
            until=until,
        )
        show(result, as_json)
