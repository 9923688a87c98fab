"""The task-to-model policy: drafts, and the history of what people approved."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from routelab.core import times
from routelab.core.errors import ConfigError, suggest
from routelab.core.files import replacing
from routelab.core.interface import command

Assignments = dict[str, dict[str, str]]
"""By task type: the alias or model under `model`, and those for `easy` and `hard` requests."""


@dataclass
class PolicyFile:
    versions: list[dict[str, Any]] = field(default_factory=list)
    """Each has a `version`, `application`, `assignments`, `reasons`, `proposed_by` and `proposed_at`."""
    approvals: list[dict[str, Any]] = field(default_factory=list)
    """Each has a `version`, `by` and `at`, and once reverted a `reverted_by` and `reverted_at`."""

    @classmethod
    def read(cls, path: Path) -> "PolicyFile":
        try:
            file = cls(**json.loads(path.read_bytes()))
            numbers = [version["version"] for version in file.versions]
            if (
                len(set(numbers)) == len(numbers)
                and all(map(_is_a_version, file.versions))
                and all(
                    approval["version"] in numbers and approval["by"] and approval["at"]
                    for approval in file.approvals
                )
                and isinstance(file.versions, list)
                and isinstance(file.approvals, list)
            ):
                return file
        except FileNotFoundError:
            return cls()
        except OSError as error:
            raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
            pass
        raise ConfigError(f"{path} is not a policy file as {command('policy propose')} writes it.")

    def write(self, path: Path) -> None:
        with replacing(path, private=False) as draft:
            draft.write_text(
                json.dumps(asdict(self), indent=2, ensure_ascii=False) + "\n", encoding="utf-8"
            )

    def version(self, number: int) -> dict[str, Any]:
        for version in self.versions:
            if version["version"] == number:
                return version
        hint = suggest(
            str(number), [str(version["version"]) for version in self.versions], "policies"
        )
        raise ConfigError(f"There is no policy {number}. {hint}")

    def standing(self) -> dict[str | None, dict[str, Any]]:
        """The approval in force for each application that has its own, and under None for the rest."""
        return {
            self.version(approval["version"]).get("application"): approval
            for approval in self.approvals
            if "reverted_at" not in approval
        }

    def in_force(self, application: str | None = None) -> dict[str, Any] | None:
        approval = self.standing().get(application)
        return approval and self.version(approval["version"])

    def state_of(self, version: dict[str, Any]) -> str:
        if self.in_force(version.get("application")) is version:
            return "in force"
        own = [approval for approval in self.approvals if approval["version"] == version["version"]]
        return "draft" if not own else "reverted" if "reverted_at" in own[-1] else "replaced"

    def propose(
        self, assignments: Assignments, reasons: dict[str, str], by: str, application: str | None
    ) -> int:
        number: int = max((version["version"] for version in self.versions), default=0) + 1
        self.versions.append(
            {
                "version": number,
                "application": application,
                "proposed_by": by,
                "proposed_at": _now(),
                "assignments": assignments,
                "reasons": reasons,
            }
        )
        return number

    def approve(self, number: int, by: str) -> None:
        version = self.version(number)
        if self.in_force(version.get("application")) is not version:
            self.approvals.append({"version": number, "by": by, "at": _now()})

    def revert(self, by: str, application: str | None) -> int:
        """Go back to the policy that was in force before, or to none. Returns the one undone."""
        if (approval := self.standing().get(application)) is None:
            scope = "" if application is None else f' for the application "{application}"'
            raise ConfigError(f"No policy is in force{scope}, so there is nothing to revert.")
        approval |= {"reverted_by": by, "reverted_at": _now()}
        return int(approval["version"])


def named_models(version: dict[str, Any]) -> set[str]:
    return {model for models in version["assignments"].values() for model in models.values()}


def _is_a_version(version: dict[str, Any]) -> bool:
    return (
        isinstance(version["version"], int)
        and isinstance(version.get("application"), str | None)
        and isinstance(version.get("reasons", {}), dict)
        and all(
            models["model"] and all(isinstance(name, str) for name in models.values())
            for models in version["assignments"].values()
        )
    )


def _now() -> str:
    return times.to_datetime(times.now()).isoformat(timespec="seconds")
