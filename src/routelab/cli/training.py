"""train and predict."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from routelab.cli.common import Json, Scheduler, Since, StoreOption, Until, app, bench, show
from routelab.cli.data import ColumnMap, Encoding, column_map

Encoder = Annotated[str, Option(help="A hub name, a folder, or none for no download.")]


@app.command()
def train(
    out: Annotated[Path, Option(help="The model folder to write.")],
    axis: Annotated[
        list[str] | None, Option(help="May be repeated, for one model of several.")
    ] = None,
    teacher: Annotated[
        list[str] | None, Option(help="Learn from this classifier where there is no label.")
    ] = None,
    max_error: Annotated[float, Option(help="The most error allowed among its answers.")] = 0.05,
    encoder: Encoder = "default",
    since: Since = None,
    until: Until = None,
    max_rows: Annotated[int | None, Option(help="Use at most this many rows.")] = None,
    seed: int = 0,
    scheduler: Scheduler = None,
    store: StoreOption = None,
    as_json: Json = False,
) -> None:
    """Fit, evaluate and save a local model."""
    with bench(store) as lab:
        trained = lab.train(
            out,
            axis=axis,
            teacher=teacher,
            max_error=max_error,
            encoder=encoder,
            since=since,
            until=until,
            max_rows=max_rows,
            seed=seed,
            scheduler=scheduler,
        )
        show(trained, as_json)


@app.command()
def predict(
    model: Annotated[Path, Argument(help="A model folder.")],
    file: Annotated[Path, Argument(help="A table with a text column.")],
    axis: Annotated[str | None, Option(help="Default: each of the model's axes.")] = None,
    columns: ColumnMap = None,
    encoding: Encoding = None,
    store: Annotated[str | None, Option(hidden=True)] = None,
    as_json: Annotated[bool, Option("--json", hidden=True)] = False,
) -> None:
    """Print a model's answer for each row of a file, as JSONL."""
    from routelab.lab.training.predicting import predictions

    for row in predictions(model, file, axis, column_map(columns), encoding):
        print(json.dumps(row))
