"""Propose, show, approve and revert a task-to-model policy."""

import getpass
from collections.abc import Sequence
from typing import Any

import pandas as pd

from routelab.classifiers.free_text import AXIS, FreeText
from routelab.config.loader import Config, load_config
from routelab.core import wording as say
from routelab.core.errors import ConfigError, DataError, suggest
from routelab.core.interface import command, option
from routelab.core.locations import ConfigSource
from routelab.core.progress import Progress
from routelab.core.sync import run_sync
from routelab.core.verdict import Outcome, Verdict
from routelab.lab.policy import proposals
from routelab.lab.policy.proposals import Proposal, Task
from routelab.lab.policy.result import PolicyView
from routelab.lab.policy.traffic import recent_traffic, reprice, task_types
from routelab.lab.running.spending import StopRunError
from routelab.lab.running.trial import Allowance, trial
from routelab.providers.targets import Target
from routelab.routing.automatic import automatic_settings, policy_path
from routelab.routing.destinations import Destinations
from routelab.routing.policy_file import PolicyFile, named_models
from routelab.store.database import Store
from routelab.store.queries import Window

_REPLY_TOKENS_A_TASK = 100
_SPARE_REPLY_TOKENS = 2000  # A reasoning model thinks within the same cap.


def propose(
    store: Store,
    path: ConfigSource,
    application: str | None,
    axis: str | None,
    window: Window,
    model: str | None,
    allowance: Allowance,
) -> PolicyView:
    config, _ = _open(path)
    traffic = recent_traffic(store, config, axis, window, application)
    tasks, notes = task_types(config, traffic)
    if model is None:
        cheap = automatic_settings(config).cheap_task_types
        proposal = proposals.from_catalog(tasks, Destinations(config).literal, cheap)
    else:
        proposal = _ask_llm(store, config, model, tasks, allowance)
    if traffic is None:
        notes.append("The store has no recent requests with a task type, so none is re-priced.")
    file = PolicyFile.read(policy_path(config))  # Someone may have approved one meanwhile.
    draft = file.propose(proposal.assignments, proposal.reasons, model or "catalog", application)
    file.write(policy_path(config))
    return _view(config, file, file.version(draft), traffic, [*proposal.notes, *notes])


def show(
    store: Store,
    path: ConfigSource,
    version: int | None,
    application: str | None,
    axis: str | None,
    window: Window,
) -> PolicyView:
    config, file = _open(path)
    if version is None:
        own = [policy for policy in file.versions if policy.get("application") == application]
        shown = file.in_force(application) or next(reversed(own), None)
    else:
        shown = file.version(version)
    scope = shown.get("application") if shown else application
    return _view(config, file, shown, recent_traffic(store, config, axis, window, scope))


def approve(path: ConfigSource, version: int | None, by: str | None) -> PolicyView:
    config, file = _open(path)
    if not file.versions:
        raise ConfigError(f"There is no policy to approve. {command('policy propose')} drafts one.")
    chosen = file.versions[-1] if version is None else file.version(version)
    if unknown := sorted(named_models(chosen).difference(config.settings.destinations)):
        hint = suggest(unknown[0], config.settings.destinations, "choices")
        raise ConfigError(
            f"Policy {chosen['version']} names {say.listing(unknown)}, which {config.path} does not "
            f"declare, so it was not approved. {hint}"
        )
    file.approve(chosen["version"], _person(by))
    file.write(policy_path(config))
    return _view(config, file, chosen)


def revert(path: ConfigSource, application: str | None, by: str | None) -> PolicyView:
    config, file = _open(path)
    news = f"Policy {file.revert(_person(by), application)} is reverted. "
    file.write(policy_path(config))
    return _view(config, file, file.in_force(application) or file.in_force(), news=news)


def _open(path: ConfigSource) -> tuple[Config, PolicyFile]:
    config = load_config(path)
    return config, PolicyFile.read(policy_path(config))


def _person(named: str | None) -> str:
    try:
        return named or getpass.getuser()
    except (KeyError, OSError):
        raise DataError(f"This account has no name. Give one with {option('by')}.") from None


def _view(
    config: Config,
    file: PolicyFile,
    policy: dict[str, Any] | None,
    traffic: pd.DataFrame | None = None,
    notes: Sequence[str] = (),
    news: str = "",
) -> PolicyView:
    assignments, notes = policy["assignments"] if policy else {}, list(notes)
    costs = reprice(config, assignments, traffic)
    if policy and automatic_settings(config).mode != "ai":
        notes.append("No policy routes anything until routing.automatic.mode is ai.")
    if costs["repriced"].sum():
        notes.append(
            "Re-pricing keeps each request's token counts and ignores prompt caching, and "
            "counts requests that a rule or a named model would still decide."
        )
    version, state = (policy["version"], file.state_of(policy)) if policy else (None, None)
    return PolicyView(version, state, assignments, file, costs, news, notes)


class _PolicyWriter(FreeText):
    def __init__(self, config: Config, name: str, tasks: list[Task]) -> None:
        most_tokens = _SPARE_REPLY_TOKENS + _REPLY_TOKENS_A_TASK * len(tasks)
        super().__init__(config, name, "the policy writer", proposals.PROMPT, most_tokens)
        self._tasks, self._models = tasks, Destinations(config).literal
        self.question = proposals.question(tasks, self._models)

    def proposal(self, reply: Verdict) -> Proposal:
        return proposals.from_reply(reply.value or "", self._tasks, self._models)

    def parse(self, target: Target, reply: Any) -> list[Verdict]:
        """A reply that holds no policy is a failure, so that it can be asked for again."""
        [said] = super().parse(target, reply)
        try:
            self.proposal(said)
        except DataError as error:
            return [self.failure(AXIS, str(error))]
        return [said]


def _ask_llm(
    store: Store, config: Config, name: str, tasks: list[Task], allowance: Allowance
) -> Proposal:
    """Make one call, unless its longest reply could cost more than is allowed."""
    destinations = Destinations(config)
    if not destinations.named(name):
        hint = suggest(name, filter(destinations.named, config.settings.destinations), "choices")
        raise ConfigError(
            f'{option("model")} is "{name}", which is not a connected model or alias. {hint}'
        )
    writer = _PolicyWriter(config, name, tasks)
    estimate = writer.estimate_cost(writer.question)
    if estimate is None and allowance.max_cost is not None:
        raise DataError(
            f"{name} has no price, so {option('max_cost')} cannot limit it. Add it to model_catalog."
        )
    if not store.exists():  # The reply is kept there.
        with store.write(create=True):
            pass

    async def ask() -> tuple[Verdict, int]:
        async with trial(store, allowance, Progress()) as asking:
            return await asking.ask_text(writer, writer.question), asking.calls.reused

    try:
        reply, reused = run_sync(ask)
    except StopRunError as stop:
        raise DataError(
            f"{name} was not asked: at up to {say.dollars(estimate)}, {stop}."
        ) from None
    if reply.outcome is Outcome.FAILED:
        raise DataError(f"{name} gave no policy: {reply.rationale}")
    proposal = writer.proposal(reply)
    if reused:
        proposal.notes.append("The reply came from the cache, and cost nothing.")
    elif reply.cost_usd is not None:
        proposal.notes.append(f"The call cost {say.dollars(reply.cost_usd)}.")
    return proposal
