"""recommend, tune and replay."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Option

from routelab.cli import options
from routelab.cli.common import SETTINGS, app, call_workbench, only, print_prose
from routelab.core.errors import DataError

tune = typer.Typer(
    **SETTINGS,
    help="Choose corrections, thresholds, cascades, routes and rubrics from your labels.",
)
app.add_typer(tune, name="tune")

ConfigToPatch = Annotated[Path | None, Option(help="Give the change as a diff of this config.")]


@tune.command()
def calibration(
    classifier: Annotated[str | None, Option(help="Default: one that gives probabilities.")] = None,
    config: ConfigToPatch = None,
    axis: options.Axis = None,
    since: options.Since = None,
    until: options.Until = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Learn from labels a correction of a classifier's probabilities.

    It makes no calls.
    """
    call_workbench("tune_calibration", locals())


@app.command()
def recommend(
    config: options.Config,
    teacher: Annotated[
        list[str] | None, Option(help="Let the local model learn from this classifier too.")
    ] = None,
    prefer: Annotated[
        Literal["accuracy", "cost", "speed"] | None,
        Option(help="Which offer to choose. Default: the one that improves most."),
    ] = None,
    tolerance: Annotated[
        float, Option(help="The accuracy that a cheaper or faster config may lose.")
    ] = 0.01,
    apply: Annotated[
        bool, Option("--apply", help="Write the chosen config, and keep the old one beside it.")
    ] = False,
    local_model: Annotated[bool, Option(help="Train and try a local model.")] = True,
    encoder: options.Encoder = "default",
    requests_per_month: Annotated[
        float | None, Option(help="For the monthly figures. Default: the stored traffic's rate.")
    ] = None,
    call: Annotated[bool, Option("--call", help="Pay for the verdicts that are missing.")] = False,
    max_cost: options.MaxCost = None,
    max_calls: options.MaxCalls = None,
    axis: options.Axes = None,
    since: options.Since = None,
    until: options.Until = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Say what to ship and what it saves. It makes no paid call unless asked."""
    result = call_workbench("recommend", locals())
    if result.answer == "change" and not as_json:
        print("\nTo pass on:")
        print_prose(result.summary)


@tune.command()
def threshold(
    classifier: Annotated[
        str | None, Option(help="Default: the one with the most distinct confidences.")
    ] = None,
    max_error: options.MaxError = 0.05,
    config: ConfigToPatch = None,
    axis: options.Axis = None,
    since: options.Since = None,
    until: options.Until = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Find the confidence threshold that keeps a classifier's errors under a limit."""
    call_workbench("tune_threshold", locals())


@tune.command()
def cascade(
    classifiers: options.Classifiers = None,
    accuracy: Annotated[float | None, Option(help="The accuracy to reach.")] = None,
    tolerance: Annotated[
        float, Option(help="Without --accuracy: the accuracy that may be lost.")
    ] = 0.01,
    minimise: Annotated[
        Literal["cost", "latency", "calls"] | None,
        Option(help="Default: the first of these that is known for every classifier."),
    ] = None,
    config: ConfigToPatch = None,
    axis: options.Axis = None,
    since: options.Since = None,
    until: options.Until = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Find the cheapest order and thresholds that are accurate enough.

    It makes no calls.
    """
    call_workbench("tune_cascade", locals())


@app.command()
def replay(
    config: options.Config,
    against: Annotated[
        Path | None, Option(help="The old config. Default: the routes on record.")
    ] = None,
    axis: options.Axis = None,
    since: options.Since = None,
    until: options.Until = None,
    trust_names: Annotated[
        bool,
        Option("--trust-names", help="Reuse verdicts by classifier name, whatever their version."),
    ] = False,
    call: Annotated[bool, Option("--call", help="Pay for the verdicts that are missing.")] = False,
    max_cost: options.MaxCost = None,
    max_calls: options.MaxCalls = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Show which stored requests a new config would route differently."""
    call_workbench("replay", locals())


@tune.command()
def routes(
    config: Annotated[
        Path | None, Option(help="The config whose rules and prices weigh the errors.")
    ] = None,
    classifiers: options.Classifiers = None,
    miss_cost: Annotated[
        float | None,
        Option(
            help="The penalty in USD for too weak a model. Default: 10 requests on the costliest route."
        ),
    ] = None,
    gap: Annotated[
        float | None, Option(help="The share of the strong model's lead to keep. Default: 0.5.")
    ] = None,
    max_strong: Annotated[
        float | None,
        Option(help="Instead of --gap: the largest share to send to the strong model."),
    ] = None,
    train: Annotated[
        Path | None, Option(help="Train a local judge from the outcomes, into this folder.")
    ] = None,
    encoder: options.Encoder = "default",
    axis: options.Axis = None,
    since: options.Since = None,
    until: options.Until = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Weigh errors by the routes that they change, or tune a weak-or-strong router."""
    call_workbench("tune_routes", locals())


@tune.command()
def rubric(
    config: Annotated[Path | None, Option(help="The router's config.")] = None,
    classifier: Annotated[str | None, Option(help="An llm or a decisions classifier.")] = None,
    search: Annotated[
        bool | None,
        Option(
            "--search/--no-search",
            help="Try words learnt from the labels, notes on what a label is not, and other orders.",
        ),
    ] = None,
    examples: Annotated[
        bool,
        Option(
            "--examples",
            help="Search with labelled examples too. This puts users' text into the config, "
            "and sends it to the provider with every call.",
        ),
    ] = False,
    variants: Annotated[
        Path | None, Option(help="A YAML file of rubrics to try side by side.")
    ] = None,
    writer: Annotated[
        str | None, Option(help="A model or alias of the config that rewrites descriptions.")
    ] = None,
    rounds: Annotated[int, Option(min=1, help="The most rounds to search.")] = 6,
    sensitivity: Annotated[
        bool, Option("--sensitivity", help="Also test a repeat, and the labels reversed.")
    ] = False,
    axis: options.Axis = None,
    max_rows: Annotated[int, Option(min=5, help="Labels in each of the three splits.")] = 200,
    test_rows: Annotated[
        int | None, Option(min=5, help="Labels in the locked test split. Default: --max-rows.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only count and price the calls.")] = False,
    max_cost: options.MaxCost = None,
    max_calls: options.MaxCalls = None,
    concurrency: Annotated[int, Option(min=1, help="How many calls to make at once.")] = 8,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Show where a rubric fails, or search for a better one.

    Only --search, --examples, --variants, --writer and --sensitivity make paid calls.
    """
    if not (search or examples or variants or writer or sensitivity or dry_run):
        call_workbench("boundaries", only(locals(), "classifier", "config", "axis"))
    elif config is None or classifier is None:
        raise DataError("Trying rubrics needs --config and --classifier.")
    else:
        call_workbench("tune_rubric", locals())
