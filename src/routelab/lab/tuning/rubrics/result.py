"""The result of a rubric trial."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from routelab.core import lazy
from routelab.core import wording as say
from routelab.core.errors import DataError, suggest
from routelab.evaluation.intervals import Finding, finding
from routelab.lab.results.result import interval_of
from routelab.lab.results.tables import Column, display_table
from routelab.lab.tuning.rubrics.planning import CallEstimate
from routelab.lab.tuning.rubrics.variants import Variant
from routelab.lab.tuning.tuned import Tuned

_COLUMNS: dict[str, Column] = {
    "variant": "variant",
    "labels": "n",
    "accuracy": ("accuracy", say.percent_range),
    "points gained": ("difference", say.points_range),
    "fixed": "fixed",
    "broken": "broken",
    "failed calls": "failed",
    "p-value": ("p_value", say.p_value),
    "cost per 1,000": ("cost_usd_per_1000", say.dollars),
}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RubricTrial(Tuned):
    """Other rubrics for a classifier, measured against the current one.

    Attributes
    ----------
    frame : DataFrame
        Each variant on the development split.
    best, test : Variant, dict or None
        The winner, and its figures on the locked test split if it is a new rubric.
    changed : list of str
        What the winner changes, in words.
    estimate : dict
        The most `calls` that the trial could make, and about what they would cost, `cost_usd`.

    Examples
    --------
    >>> lab.tune_rubric("router.yaml", "domain-llm").test  # doctest: +SKIP
    """

    frame: pd.DataFrame
    best: Variant
    changes: dict[str, pd.DataFrame]

    def changed_rows(self, variant: str | None = None) -> pd.DataFrame:
        """List the requests of the development split that a variant fixes or breaks.

        Parameters
        ----------
        variant : str, optional
            Its name. By default, the best.
        """
        if variant is not None and variant not in self.changes:
            raise DataError(
                f'There is no variant "{variant}". {suggest(variant, self.changes, "variants")}'
            )
        return self.changes[variant or self.best.name]

    def _conclude(self) -> str:
        sentences = []
        if self.dry_run:
            return f"{CallEstimate(**self.estimate)} None was made. Replies that are cached cost nothing."
        if self.test:
            sentences.append(self._on_the_test(self.test))
        elif self.stopped:
            sentences.append(
                "The trial was cut short before it had a winner. Run it again to go on."
            )
        elif len(self.frame) > 1:
            sentences.append(
                "Keep the current rubric: no other did better on the development split."
            )
        elif not self.sensitivity:
            sentences.append("Keep the current rubric: the train split gave no change to try.")
        sentences += [
            f"{row['when'].capitalize()}, {say.name(self.classifier)} changes "
            f"{say.percent(row['changed'])} of its answers."
            for row in self.sensitivity
        ]
        return " ".join(sentences)

    def _on_the_test(self, test: dict[str, Any]) -> str:
        verdict = finding(interval_of(test, "difference"), test["p_value"])
        name = "The tuned rubric" if self.rounds else say.name(self.best.name)
        gain, low, high = map(say.points, interval_of(test, "difference"))
        is_ahead = test["difference"] > 0
        result = (
            f"{name} is {verdict}: {say.percent(test['accuracy'])} right against "
            f"{say.percent(test['current'])} for the current one, on {test['n']:,} locked test labels. "
            f"That is a {'gain' if is_ahead else 'change'} of {gain} points (95% interval {low} to {high})."
        )
        if not is_ahead:
            return f"Keep the current rubric. {result}"
        sentences = [result, f"It {say.listing(self.changed)}.", *self._on_the_cost()]
        if verdict is not Finding.BETTER:
            sentences.append("The gain may be chance, so label more requests before you apply it.")
        elif self.snippet:
            sentences.append("Apply the suggested change if the gain is worth its cost.")
        return " ".join(sentences)

    def _on_the_cost(self) -> Iterator[str]:
        if self.bill is None:
            return
        sides = self.bill.before, self.bill.after
        before, after = (side["classifier_cost_usd_per_1000"] for side in sides)
        if money := self.bill.money():
            yield money
        elif before > 0 and after > 0:  # The answering models have no price.
            yield f"Classifiers cost {say.dollars(after)} per 1,000 requests in place of {say.dollars(before)}."

    def tables(self) -> dict[str, pd.DataFrame]:
        changed: dict[str, Column] = {
            "when": "when",
            "answers": "n",
            "changed": ("changed", say.percent_range),
        }
        shown = [
            row if number else row | {"difference": None}  # The first is the current rubric.
            for number, row in enumerate(self._finishers)
        ]
        outcome: dict[str, Column] = (
            {"kept": "kept"} if self.rounds else {"dropped early": "stopped_early"}
        )
        return {
            "On the development split, which picked the winner": display_table(
                shown, _COLUMNS | outcome
            ),
            "The winner on the locked test split": display_table(
                filter(None, [self.test]), _COLUMNS
            ),
            "Sensitivity": display_table(self.sensitivity, changed),
        }

    @property
    def _finishers(self) -> list[dict[str, Any]]:
        """The variants to show. A search's early losers are only in `frame`."""
        return [
            row for row in self.variants if row["n"] and not (self.rounds and row["stopped_early"])
        ]

    @property
    def _figure_rows(self) -> int:
        return len(self._finishers) + 2

    def _draw(self, ax: "lazy.Axes") -> None:
        from routelab.lab.results import figures as draw

        lines = [
            (f"{row['variant']}, development (n = {row['n']:,})", interval_of(row, "accuracy"), 5)
            for row in self._finishers
        ]
        if test := self.test:
            lines += [
                (f"{name}, locked test (n = {test['n']:,})", interval_of(test, key), 0)
                for name, key in (("current", "current"), (self.best.name, "accuracy"))
            ]
        if not lines:
            draw.nothing(ax, "No rubric was scored.")
            return
        draw.whiskers(ax, *zip(*lines, strict=True))
        draw.label(ax, self.title, "Accuracy, with its 95% interval", percent="x")
