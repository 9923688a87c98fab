"""compare, calibration and audit."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from routelab.cli import options
from routelab.cli.common import app, call_workbench, only
from routelab.core.matching import Mode

ConfigToApply = Annotated[Path | None, Option(help="Apply the corrections of this config.")]


@app.command()
def compare(
    classifiers: options.Classifiers = None,
    axis: options.Axis = None,
    since: options.Since = None,
    until: options.Until = None,
    by: Annotated[
        Literal["time", "label", "length", "version"] | None, Option(help="Break accuracy down.")
    ] = None,
    config: ConfigToApply = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Find out which classifier is right most often."""
    call_workbench("compare", locals())


@app.command()
def calibration(
    classifiers: options.Classifiers = None,
    axis: options.Axis = None,
    bins: Annotated[int, Option(help="Bins for the expected calibration error.")] = 10,
    since: options.Since = None,
    until: options.Until = None,
    config: ConfigToApply = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Find out whether each classifier's confidence can be trusted."""
    call_workbench("calibration", locals())


@app.command()
def audit(
    config: Annotated[
        Path | None, Option(help="Also price missing verdicts, and try removing boilerplate.")
    ] = None,
    axis: options.Axis = None,
    since: options.Since = None,
    until: options.Until = None,
    pattern: Annotated[
        list[str] | None, Option(help="Instead, try this match pattern on the system prompts.")
    ] = None,
    mode: Annotated[Mode, Option(help="How --pattern matches.", metavar="MODE")] = "regex",
    max_items: Annotated[
        int, Option(min=1, help="Read a random sample of this many texts.")
    ] = 20_000,
    sample: Annotated[
        int, Option(min=1, help="Estimate that price from this many requests.")
    ] = 400,
    max_calls: Annotated[
        int | None, Option(help="Paid calls allowed, to try removing it. Default: none.")
    ] = None,
    max_cost: options.MaxCost = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Show what each classifier read, and which requests it missed."""
    if pattern:
        call_workbench("try_patterns", only(locals(), "mode", "since", "until"), pattern)
    else:
        call_workbench("audit", locals(), skip=["pattern", "mode"])
