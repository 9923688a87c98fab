"""tune rubric."""

from pathlib import Path
from typing import Annotated

from typer import Option

from routelab.cli.common import Axis, Json, MaxCalls, MaxCost, StoreOption, bench, show
from routelab.cli.tuning import tune
from routelab.core.errors import DataError


@tune.command()
def rubric(
    config: Annotated[Path | None, Option(help="The router's config.")] = None,
    classifier: Annotated[str | None, Option(help="An llm or a decisions classifier.")] = None,
    variants: Annotated[
        Path | None, Option(help="A YAML file of rubrics to try side by side.")
    ] = None,
    writer: Annotated[
        str | None, Option(help="A model or alias of the config that rewrites descriptions.")
    ] = None,
    rounds: Annotated[int, Option(min=1, help="Rewrites to try.")] = 6,
    sensitivity: Annotated[
        bool, Option("--sensitivity", help="Also ask again, and in reverse order.")
    ] = False,
    axis: Axis = None,
    max_rows: Annotated[
        int, Option(min=5, help="Labelled items in each of the three splits.")
    ] = 200,
    max_cost: MaxCost = None,
    max_calls: MaxCalls = None,
    concurrency: Annotated[int, Option(min=1, help="Calls in flight at once.")] = 8,
    store: StoreOption = None,
    as_json: Json = False,
) -> None:
    """Show where a rubric fails. With --variants, --writer or --sensitivity, pay to try others."""
    with bench(store) as lab:
        if not (variants or writer or sensitivity):
            show(lab.boundaries(classifier, config=config, axis=axis), as_json)
            return
        if config is None or classifier is None:
            raise DataError("Trying rubrics needs --config and --classifier.")
        result = lab.tune_rubric(
            config,
            classifier,
            variants=variants,
            writer=writer,
            rounds=rounds,
            sensitivity=sensitivity,
            axis=axis,
            max_rows=max_rows,
            max_cost=max_cost,
            max_calls=max_calls,
            concurrency=concurrency,
        )
        show(result, as_json)
