"""What the results of all tuners share."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from routelab.core import wording as say
from routelab.core.errors import TooLittleDataError
from routelab.core.interface import command, option
from routelab.evaluation.design import Design
from routelab.lab.results.result import Result

FEWEST_GROUPS = 10
"""A choice is cross-validated only on at least this many groups of related requests."""
MOST_LABELS = 20_000


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Tuned(Result):
    """A result that ends in a config change, `snippet`. Each key of `facts` is an attribute."""

    title: str
    facts: dict[str, Any]
    notes: Sequence[str] = ()
    snippet: str = ""

    def __getattr__(self, name: str) -> Any:
        if name not in self.__dict__.get("facts", ()):
            raise AttributeError(name)
        return self.facts[name]

    def _data(self) -> dict[str, Any]:
        return self.facts | {"change": self.snippet or None}

    @property
    def _next_step(self) -> str:
        return " Apply the suggested change to your config." if self.snippet else ""


def require_labels(design: Design, classifiers: Iterable[str]) -> None:
    """Refuse to choose among classifiers that share too few labelled requests."""
    if len(np.unique(design.groups)) < FEWEST_GROUPS:
        raise TooLittleDataError(
            f"Only {say.count(len(design), 'labelled request was', 'labelled requests were')} judged "
            f"by {say.listing(map(say.name, classifiers))}, and tuning needs {FEWEST_GROUPS} unrelated "
            f"ones. Label more, get the missing verdicts with {command('run')}, or name fewer "
            f"classifiers with {option('classifier', argument='classifiers')}."
        )
