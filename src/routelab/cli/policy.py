"""policy propose, show, approve and revert."""

from typing import Annotated

import typer
from typer import Argument, Option

from routelab.cli import options
from routelab.cli.common import SETTINGS, app, call_workbench

policy_app = typer.Typer(**SETTINGS, help="Draft, approve or revert a task-to-model policy.")
app.add_typer(policy_app, name="policy")

Application = Annotated[str | None, Option(help="The policy of this application alone.")]
TaskAxis = Annotated[
    str | None, Option(help="The store's axis of task types. Default: routing.task_axis.")
]
By = Annotated[str | None, Option(help="The name to record. Default: your login.")]


@policy_app.command()
def propose(
    config: options.Config,
    model: Annotated[
        str | None, Option(help="A model or alias to ask. Default: rank by the catalog.")
    ] = None,
    application: Application = None,
    axis: TaskAxis = None,
    since: options.Since = "14d",
    until: options.Until = None,
    max_cost: options.MaxCost = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Save a draft, which routes nothing until it is approved."""
    call_workbench("propose_policy", locals())


@policy_app.command("show")
def show_policy(
    config: options.Config,
    version: Annotated[int | None, Argument(help="Default: in force, else the newest.")] = None,
    application: Application = None,
    axis: TaskAxis = None,
    since: options.Since = "14d",
    until: options.Until = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Show a policy, what recent traffic would cost under it, and all versions."""
    call_workbench("show_policy", locals())


@policy_app.command()
def approve(
    config: options.Config,
    version: Annotated[int | None, Argument(help="Default: the newest.")] = None,
    by: By = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Put a policy in force."""
    call_workbench("approve_policy", locals())


@policy_app.command()
def revert(
    config: options.Config,
    application: Application = None,
    by: By = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Go back to the policy that was in force before, or to none."""
    call_workbench("revert_policy", locals())
