"""train and predict."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from routelab.cli import options
from routelab.cli.common import app, call_workbench


@app.command()
def train(
    out: Annotated[Path, Option(help="The model folder to write.")],
    axis: Annotated[
        list[str] | None, Option(help="Repeat it to train one model for several.")
    ] = None,
    teacher: Annotated[
        list[str] | None, Option(help="Learn from this classifier where there is no label.")
    ] = None,
    max_error: Annotated[
        float | None,
        Option(
            help="Certify this error rate among its answers. Default: certify that it loses at most "
            "one point against the call, or 0.05 if there is no call."
        ),
    ] = None,
    config: Annotated[
        Path | None, Option(help="Give the change as a diff of this config, with its bill.")
    ] = None,
    encoder: options.Encoder = "default",
    since: options.Since = None,
    until: options.Until = None,
    max_rows: Annotated[int | None, Option(help="Use at most this many requests.")] = None,
    seed: Annotated[int, Option(help="The seed of the random splits.")] = 0,
    scheduler: options.Scheduler = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Train, evaluate and save a local model."""
    call_workbench("train", locals())


@app.command()
def predict(
    model: Annotated[Path, Argument(help="A model folder.")],
    file: Annotated[Path, Argument(help="A table with a text column.")],
    axis: Annotated[str | None, Option(help="Default: each of the model's axes.")] = None,
    columns: options.Columns = None,
    encoding: options.Encoding = None,
    store: options.UnusedStore = None,
    as_json: Annotated[bool, Option("--json", hidden=True)] = False,
) -> None:
    """Print a local model's answer for each row of a file, as JSONL."""
    from routelab.lab.training.predicting import predictions

    for row in predictions(model, file, axis, options.column_map(columns), encoding):
        print(json.dumps(row))
