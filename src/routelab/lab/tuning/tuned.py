"""What the results of all tuners share."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from routelab.config.patch import Patch
from routelab.core import wording as say
from routelab.core.errors import TooLittleDataError
from routelab.core.interface import command, option
from routelab.evaluation.design import Design
from routelab.lab.replay.change import Baseline
from routelab.lab.results.bill import Bill, Billed

FEWEST_GROUPS = 10
"""A choice is cross-validated only on at least this many groups of related requests."""
MOST_LABELS = 20_000


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Tuned(Billed):
    """A result that ends in a config change, `snippet`. Each key of `facts` is an attribute."""

    title: str
    facts: dict[str, Any]
    notes: Sequence[str] = ()
    snippet: str = ""
    bill: Bill | None = None

    def billed(self, baseline: Baseline) -> Self:
        """Replay the config with and without the change, and end in that table."""
        if self.snippet and not isinstance(self.snippet, Patch):
            return self  # The change is no diff, so there is no config to replay.
        if isinstance(self.snippet, Patch) and self.snippet:
            return self.with_bill(baseline.bill(baseline.replay(self.snippet.changed)))
        return self.with_bill(baseline.bill(baseline.replay(baseline.config)))

    def with_bill(self, bill: Bill, *, is_held_out: bool = False) -> Self:
        notes = [*self.notes, *bill.notes]
        if self.snippet and bill.after["n_labels"] and not is_held_out:
            notes.append(
                "The last table replays the change itself, so its accuracy is partly on the labels "
                f"that chose it. {command('recommend')} measures it on others."
            )
        return replace(self, bill=bill, notes=list(dict.fromkeys(notes)))

    def __getattr__(self, name: str) -> Any:
        if name not in self.__dict__.get("facts", ()):
            raise AttributeError(name)
        return self.facts[name]

    def _data(self) -> dict[str, Any]:
        return self.facts | {"change": self.snippet or None}

    @property
    def _next_step(self) -> str:
        if not self.snippet:
            return ""
        step, effects = "Apply the suggested change to your config.", []
        if self.bill:
            losses = self.bill.losses()
            effects = [*losses, self.bill.money()]
            if losses or self.bill.costs_more:
                step = "Apply the suggested change only if that is worth it."
        return "".join(f" {sentence}" for sentence in (*effects, step) if sentence)


def require_labels(design: Design, classifiers: Iterable[str]) -> None:
    """Refuse to choose among classifiers that share too few labelled requests."""
    if len(np.unique(design.groups)) < FEWEST_GROUPS:
        raise TooLittleDataError(
            f"Only {say.count(len(design), 'labelled request was', 'labelled requests were')} judged "
            f"by {say.listing(map(say.name, classifiers))}, and tuning needs {FEWEST_GROUPS} unrelated "
            f"ones. Label more, get the missing verdicts with {command('run')}, or name fewer "
            f"classifiers with {option('classifier', argument='classifiers')}."
        )
