"""policy propose, show, approve and revert."""

from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from routelab.cli.common import (
    SETTINGS,
    ConfigOption,
    Json,
    MaxCost,
    Since,
    StoreOption,
    Until,
    app,
    show,
)

if TYPE_CHECKING:
    from routelab.workbench.policy import PolicyMethods

policy_app = typer.Typer(**SETTINGS, help="Draft, approve or revert a task-to-model policy.")
app.add_typer(policy_app, name="policy")

Application = Annotated[str | None, Option(help="The policy of this application alone.")]
TaskAxis = Annotated[
    str | None, Option(help="The store's axis of task types. Default: routing.task_axis.")
]
By = Annotated[str | None, Option(help="The name to record. Default: your login.")]


def _bench(store: str | None) -> "PolicyMethods":
    from routelab.workbench.policy import PolicyMethods

    return PolicyMethods(store)


@policy_app.command()
def propose(
    config: ConfigOption,
    model: Annotated[
        str | None, Option(help="A model or alias to ask. Default: rank by the catalog.")
    ] = None,
    application: Application = None,
    axis: TaskAxis = None,
    since: Since = "14d",
    until: Until = None,
    max_cost: MaxCost = None,
    store: StoreOption = None,
    as_json: Json = False,
) -> None:
    """Save a draft, which routes nothing until it is approved."""
    with _bench(store) as lab:
        draft = lab.propose_policy(
            config,
            model=model,
            application=application,
            axis=axis,
            since=since,
            until=until,
            max_cost=max_cost,
        )
    show(draft, as_json)


@policy_app.command("show")
def show_policy(
    config: ConfigOption,
    version: Annotated[int | None, Argument(help="Default: in force, else the newest.")] = None,
    application: Application = None,
    axis: TaskAxis = None,
    since: Since = "14d",
    until: Until = None,
    store: StoreOption = None,
    as_json: Json = False,
) -> None:
    """Show a policy, what recent traffic would cost under it, and all versions."""
    with _bench(store) as lab:
        policy = lab.show_policy(
            config, version, application=application, axis=axis, since=since, until=until
        )
    show(policy, as_json)


@policy_app.command()
def approve(
    config: ConfigOption,
    version: Annotated[int | None, Argument(help="Default: the newest.")] = None,
    by: By = None,
    store: StoreOption = None,
    as_json: Json = False,
) -> None:
    """Put a policy in force."""
    with _bench(store) as lab:
        show(lab.approve_policy(config, version, by=by), as_json)


@policy_app.command()
def revert(
    config: ConfigOption,
    application: Application = None,
    by: By = None,
    store: StoreOption = None,
    as_json: Json = False,
) -> None:
    """Go back to the policy that was in force before, or to none."""
    with _bench(store) as lab:
        show(lab.revert_policy(config, application=application, by=by), as_json)
