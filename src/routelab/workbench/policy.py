"""The task-to-model policy: propose, show, approve and revert."""

import getpass
from typing import TYPE_CHECKING

import pandas as pd

from routelab.core.errors import ConfigError, DataError
from routelab.core.locations import StrPath
from routelab.core.times import Moment
from routelab.workbench.base import Base, window

if TYPE_CHECKING:
    import httpx

    from routelab.config.loader import Config
    from routelab.lab.policy.policy import PolicyView
    from routelab.routing.policy_file import PolicyFile

RECENT = "14d"


class PolicyMethods(Base):
    def propose_policy(
        self,
        config: StrPath,
        *,
        model: str | None = None,
        application: str | None = None,
        axis: str | None = None,
        since: Moment | None = RECENT,
        until: Moment | None = None,
        max_cost: float | None = None,
        transport: "httpx.AsyncBaseTransport | None" = None,
    ) -> "PolicyView":
        """Save a draft, which routes nothing until it is approved.

        `model` names an LLM to ask, once. Without it the catalog and the stored traffic decide.
        `axis` is where the store keeps task types, if not on the config's `task_axis`.
        """
        from routelab.config.routers import Automatic
        from routelab.lab.policy.policy import PolicyView, ask_llm, task_types
        from routelab.routing.automatic import policy_path
        from routelab.routing.destinations import Destinations
        from routelab.routing.policy_file import PolicyFile
        from routelab.routing.proposals import from_catalog

        loaded, _ = _open(config)
        traffic = self._recent(loaded, axis, since, until, application)
        tasks, notes = task_types(loaded, traffic)
        if model is None:
            cheap = (loaded.settings.routing.automatic or Automatic()).cheap_task_types
            proposal = from_catalog(tasks, Destinations(loaded).literal, cheap)
        else:
            proposal = ask_llm(self.store, loaded, model, tasks, max_cost, transport)
        if traffic is None:
            notes.append("The store has no recent requests with a task type, so none is re-priced.")
        file = PolicyFile.read(policy_path(loaded))  # Someone may have approved one meanwhile.
        number = file.propose(
            proposal.assignments, proposal.reasons, model or "catalog", application
        )
        file.write(policy_path(loaded))
        return PolicyView(loaded, file, file.version(number), traffic, [*proposal.notes, *notes])

    def show_policy(
        self,
        config: StrPath,
        version: int | None = None,
        *,
        application: str | None = None,
        axis: str | None = None,
        since: Moment | None = RECENT,
        until: Moment | None = None,
    ) -> "PolicyView":
        """A version; by default the one in force, else the newest."""
        from routelab.lab.policy.policy import PolicyView

        loaded, file = _open(config)
        if version is None:
            own = [it for it in file.versions if it.get("application") == application]
            shown = file.in_force(application) or next(reversed(own), None)
        else:
            shown = file.version(version)
        scope = shown.get("application") if shown else application
        return PolicyView(loaded, file, shown, self._recent(loaded, axis, since, until, scope))

    def approve_policy(
        self, config: StrPath, version: int | None = None, *, by: str | None = None
    ) -> "PolicyView":
        """Put a version, by default the newest, in force. A running gateway follows in a second."""
        from routelab.lab.policy.policy import PolicyView, check_routable
        from routelab.routing.automatic import policy_path

        loaded, file = _open(config)
        if not file.versions:
            raise ConfigError(
                "There is no policy to approve. `routelab policy propose` drafts one."
            )
        chosen = file.versions[-1] if version is None else file.version(version)
        check_routable(loaded, chosen)
        file.approve(chosen["version"], _person(by))
        file.write(policy_path(loaded))
        return PolicyView(loaded, file, chosen)

    def revert_policy(
        self, config: StrPath, *, application: str | None = None, by: str | None = None
    ) -> "PolicyView":
        """Go back to the policy that was in force before, or to none."""
        from routelab.lab.policy.policy import PolicyView
        from routelab.routing.automatic import policy_path

        loaded, file = _open(config)
        news = f"Policy {file.revert(_person(by), application)} is reverted."
        file.write(policy_path(loaded))
        return PolicyView(loaded, file, file.in_force(application) or file.in_force(), news=news)

    def _recent(
        self,
        config: "Config",
        axis: str | None,
        since: Moment | None,
        until: Moment | None,
        application: str | None,
    ) -> pd.DataFrame | None:
        from routelab.lab.policy.policy import recent_traffic

        span = window(since, until)
        if not self.store.exists():
            return None
        with self.store.read() as connection:
            return recent_traffic(connection, config, axis, span, application)


def _open(config: StrPath) -> tuple["Config", "PolicyFile"]:
    from routelab.config.loader import load_config
    from routelab.routing.automatic import policy_path
    from routelab.routing.policy_file import PolicyFile

    loaded = load_config(config)
    return loaded, PolicyFile.read(policy_path(loaded))


def _person(named: str | None) -> str:
    try:
        return named or getpass.getuser()
    except (KeyError, OSError):
        raise DataError("This account has no name to record. Give one with --by.") from None
