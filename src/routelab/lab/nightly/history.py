"""How each night ended. A night whose job broke may have no report, so this is kept apart."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from datetime import date
from pathlib import Path

from routelab.core.files import replacing
from routelab.lab.reports.report import read_summary
from routelab.lab.reports.state import Outcome

LAST_RUN = "last-run.json"
STATE_KEYS = ("night", "status", "conclusion")
_HISTORY = ".nights.json"
_ALARM_KEYS = ("kind", "subject", "what", "message", "advice", "cause", "since", "age")
_READING_KEYS = ("kind", "subject", "what", "n", "value", "value_low", "value_high")


@dataclass
class History:
    nights: dict[str, Outcome] = field(default_factory=dict)
    """By date."""
    bad_job_file: Outcome | None = None
    """Set while the job file cannot be loaded, whichever night it was run for."""

    @classmethod
    def load(cls, folder: Path) -> "History":
        """A night that is not in the file is read from its report, if it has one."""
        history = cls()
        with suppress(OSError, ValueError, TypeError):
            history = cls(**json.loads((folder / _HISTORY).read_bytes()))
        for dated in folder.glob("????-??-??"):
            if dated.name not in history.nights:
                with suppress(ValueError, KeyError):  # A folder that is not a night's.
                    history.add(read_summary(dated) | {"night": dated.name})
        with suppress(OSError, ValueError, KeyError, TypeError):
            last = json.loads((folder / LAST_RUN).read_bytes())
            if last["night"] not in history.nights:
                history.add(last)
        return history

    def add(self, outcome: Outcome) -> None:
        """A run that broke before it checked the night keeps what an earlier one found."""
        night = str(date.fromisoformat(outcome["night"]))
        entry = {key: outcome[key] for key in STATE_KEYS} | {"error": outcome.get("error")}
        found = outcome if "readings" in outcome else self.nights.get(night, {})
        # Only these keys are known to hold no word from a prompt.
        for name, keys in (("alarms", _ALARM_KEYS), ("readings", _READING_KEYS)):
            entry[name] = [{key: row.get(key) for key in keys} for row in found.get(name, ())]
        self.nights[night] = entry | {"items": found.get("items")}

    @property
    def in_order(self) -> list[Outcome]:
        return [self.nights[night] for night in sorted(self.nights)]

    @property
    def state(self) -> Outcome:
        """How things stand now. To run an older night again does not change that."""
        return self.bad_job_file or self.nights[max(self.nights)]

    def save(self, folder: Path) -> None:
        state = {key: self.state[key] for key in STATE_KEYS}
        for name, content in ((_HISTORY, asdict(self)), (LAST_RUN, state)):
            with replacing(folder / name, private=False) as draft:
                draft.write_text(json.dumps(content), encoding="utf-8")
