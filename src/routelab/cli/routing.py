"""route, check, and config convert and schema."""

import atexit
import gc
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from routelab.cli import options
from routelab.cli.common import SETTINGS, app, print_error, print_json, print_prose
from routelab.core.errors import ConfigError, DataError
from routelab.core.nesting import TOO_DEEP
from routelab.core.request import MAX_BODY_BYTES
from routelab.core.wording import count

config_app = typer.Typer(**SETTINGS, help="Convert a config, or print the schema of the format.")
app.add_typer(config_app, name="config")


@app.command()
def route(
    config: options.Config,
    text: Annotated[
        str | None, Argument(help="A prompt. Default: a chat request as JSON on stdin.")
    ] = None,
    header: Annotated[
        list[str] | None,
        Option("--header", "-H", metavar="'NAME: VALUE'", help="A request header."),
    ] = None,
    as_json: options.Json = False,
    store: options.UnusedStore = None,
) -> None:
    """Show where a request would go, and why. Only classifiers are called."""
    with _without_garbage_collection():
        from routelab.routing.router import Router

        router = Router.from_config(config)
    for fault in router.config.faults:
        print_error(fault)
    if any(":" not in line for line in header or ()):
        raise DataError("A --header has no colon. Write 'NAME: VALUE'.")
    headers = {
        name.strip(): value.strip()
        for name, _, value in (line.partition(":") for line in header or ())
    }
    decision = router.route(_request_on_stdin() if text is None else text, headers)
    if decision.decided_by == "request":
        raise DataError(decision.reason)
    if as_json or not sys.stdout.isatty():
        print_json(decision.to_dict())
        return
    print_prose(decision.explanation)
    if decision.fallbacks:
        print_prose(f"Fallbacks: {', '.join(target.name for target in decision.targets[1:])}.")
    for rule in decision.to_dict()["rules"]:
        print_prose(
            f"- {rule['router']}, rule {rule['rule']} ({rule['when']}): {rule['result']}", "  "
        )


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Skip garbage collection at start and exit, where it takes a tenth of the command's time."""
    atexit.register(gc.freeze)
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def _request_on_stdin() -> dict[str, object]:
    given = b"" if sys.stdin.isatty() else sys.stdin.buffer.read(MAX_BODY_BYTES + 1)
    if len(given) > MAX_BODY_BYTES:
        raise DataError(f"The request is larger than the limit of {MAX_BODY_BYTES >> 20} MiB.")
    if not given.strip():
        raise DataError("Give a prompt as an argument, or a chat request as JSON on stdin.")
    try:
        body = json.loads(given)
    except RecursionError:
        raise DataError(f"The request is {TOO_DEEP}.") from None
    except ValueError as error:
        raise DataError(f"The request on stdin is not valid JSON: {error}.") from None
    if not isinstance(body, dict):
        raise DataError('The request on stdin must be a JSON object with "messages".')
    return body


@app.command()
def check(
    config: options.Config, as_json: options.Json = False, store: options.UnusedStore = None
) -> None:
    """Validate a config, and point out dead rules and unused labels.

    It makes no calls, and imports no `python` classifier.
    """
    from routelab.config.loader import load_config
    from routelab.routing.advice import advise
    from routelab.routing.router import Router

    router = Router(replace(load_config(config), imports_code=False))
    if router.config.faults:
        raise ConfigError("\n".join(router.config.faults))
    advice, settings = advise(router), router.config.settings
    if as_json:
        versions = [
            {
                "classifier": classifier.name,
                "type": classifier.type,
                "version": classifier.version if classifier.is_loaded else None,
            }
            for classifier in router.stack.classifiers.values()
        ]
        print_json({"ok": True, "advice": advice, "classifiers": versions})
        return
    sizes = (
        count(len(settings.providers), "provider"),
        count(len(settings.classifiers), "classifier"),
        count(len(settings.routers), "router"),
    )
    lost = router.config.lost_rules
    opening = f"{lost} The rest loads" if lost else f"{config} is valid"
    print_prose(f"{opening}: {', '.join(sizes)}.")
    for line in advice[1:] if lost else advice:
        print_prose(f"- {line}", "  ")


@config_app.command()
def convert(
    file: Annotated[Path | None, Argument(help="Switchyard TOML or Semantic Router YAML.")] = None,
    config: Annotated[Path | None, Option(help="The same, as an option.")] = None,
    as_json: options.Json = False,
) -> None:
    """Print a config in the native format. What cannot be carried over is listed on stderr."""
    from routelab.config.loader import load_config

    if (path := file or config) is None:
        raise DataError("Name the config to convert.")
    loaded = load_config(path)
    if as_json:
        print_json({"config": loaded.text, "left_out": loaded.advice})
        return
    print(loaded.text, end="")
    for line in loaded.advice:
        print_error(line)


@config_app.command()
def schema() -> None:
    """Print the JSON Schema of the native format, for editors."""
    from routelab.config.json_schema import json_schema

    print_json(json_schema())
