"""serve."""

from pathlib import Path
from typing import Annotated

from typer import Option

from routelab.cli import options
from routelab.cli.common import app
from routelab.core.errors import DataError


@app.command()
def serve(
    config: Annotated[Path | None, Option(help="Serve this router as a gateway.")] = None,
    model: Annotated[Path | None, Option(help="Serve this trained model alone.")] = None,
    host: Annotated[
        str, Option(help="Any but a loopback address needs client keys.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(help="The port to listen on.")] = 8080,
    workers: Annotated[int, Option(help="How many processes to start.")] = 1,
    axis: Annotated[
        str | None,
        Option(help="With --model: the axis that /classify answers, or a name for an unnamed one."),
    ] = None,
    upstream: Annotated[
        str | None,
        Option(
            help="With --model: where to send requests that it is unsure of. Key: $ROUTELAB_UPSTREAM_KEY."
        ),
    ] = None,
    upstream_model: Annotated[
        str | None, Option(help="The model to ask for upstream. Default: the caller's.")
    ] = None,
    store: options.Store = None,
) -> None:
    """Run the gateway, or serve a local model on its own."""
    from routelab.gateway.serving import serve_config, serve_model

    if config is not None and model is None:
        if axis or upstream or upstream_model:
            raise DataError("--axis, --upstream and --upstream-model go with --model.")
        serve_config(config, store, host, port, workers)
    elif model is not None and config is None:
        serve_model(model, host, port, workers, axis, upstream, upstream_model)
    else:
        raise DataError("Give either --config FILE or --model FOLDER.")
