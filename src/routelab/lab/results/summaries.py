"""Results that are a sentence and some counts."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from routelab.core import lazy
from routelab.lab.results.result import Result


@dataclass(repr=False, eq=False)
class Summary(Result):
    """What a command did, such as an import or a run.

    Attributes
    ----------
    facts : dict
        The counts and names that `--json` prints. Each key is also an attribute.
    details : dict of DataFrame
        Tables that go with them, by caption.

    Examples
    --------
    >>> summary = lab.export("labels", "labels.csv")
    >>> summary.facts.keys() <= summary.to_dict().keys()
    True
    """

    title: str
    sentence: str
    facts: dict[str, Any]
    notes: Sequence[str] = ()
    details: dict[str, pd.DataFrame] = field(default_factory=dict)

    def __getattr__(self, name: str) -> Any:
        if name not in self.__dict__.get("facts", ()):
            raise AttributeError(name)
        return self.facts[name]

    def __getitem__(self, name: str) -> Any:
        return self.facts[name] if name in self.facts else super().__getitem__(name)

    @property
    def frame(self) -> pd.DataFrame:
        return next(iter(self.details.values()), pd.DataFrame([self.facts]))

    def tables(self) -> dict[str, pd.DataFrame]:
        return self.details

    def _conclude(self) -> str:
        return self.sentence

    def _data(self) -> dict[str, Any]:
        return self.facts

    def _draw(self, ax: "lazy.Axes") -> None:
        from routelab.lab.results import figures as draw

        counts = {name: value for name, value in self.facts.items() if type(value) is int}
        draw.ranked_bars(ax, counts)
        draw.label(ax, self.title, "Count")
