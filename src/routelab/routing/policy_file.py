"""The task-to-model policy: drafts, and the history of what people approved."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from routelab.core import times
from routelab.core.errors import ConfigError, suggest
from routelab.core.files import replacing

Assignments = dict[str, dict[str, str]]
"""By task type: the alias or model under `model`, and those for `easy` and `hard` requests."""


@dataclass
class PolicyFile:
    versions: list[dict[str, Any]] = field(default_factory=list)
    """Each has a `version`, `assignments`, `reasons`, `proposed_by` and `proposed_at`."""
    approvals: list[dict[str, Any]] = field(default_factory=list)
    """Each has a `version`, `by` and `at`. The last is in force; a draft has none."""

    @classmethod
    def read(cls, path: Path) -> "PolicyFile":
        try:
            file = cls(**json.loads(path.read_bytes()))
            for version in file.versions:
                if not all(isinstance(it["model"], str) for it in version["assignments"].values()):
                    raise TypeError
            file.in_force()
        except FileNotFoundError:
            return cls()
        except OSError as error:
            raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
        except (ValueError, TypeError, KeyError, AttributeError):
            raise ConfigError(
                f"{path} is not a policy file as `routelab policy propose` writes it."
            ) from None
        return file

    def write(self, path: Path) -> None:
        with replacing(path) as draft:
            draft.write_text(
                json.dumps(asdict(self), indent=2, ensure_ascii=False) + "\n", encoding="utf-8"
            )

    def version(self, number: int) -> dict[str, Any]:
        for version in self.versions:
            if version["version"] == number:
                return version
        hint = suggest(str(number), [str(it["version"]) for it in self.versions], "policies")
        raise ConfigError(f"There is no policy {number}. {hint}")

    def in_force(self) -> dict[str, Any] | None:
        return self.version(self.approvals[-1]["version"]) if self.approvals else None

    def propose(self, assignments: Assignments, reasons: dict[str, str], by: str) -> int:
        number: int = max((it["version"] for it in self.versions), default=0) + 1
        self.versions.append(
            {
                "version": number,
                "proposed_by": by,
                "proposed_at": _now(),
                "assignments": assignments,
                "reasons": reasons,
            }
        )
        return number

    def approve(self, number: int, by: str) -> None:
        self.approvals.append({"version": self.version(number)["version"], "by": by, "at": _now()})

    def revert(self) -> None:
        """Go back to the policy that was in force before this one, or to none."""
        if not self.approvals:
            raise ConfigError("No policy is in force, so there is nothing to revert.")
        self.approvals.pop()


def _now() -> str:
    return times.to_datetime(times.now()).isoformat(timespec="seconds")
