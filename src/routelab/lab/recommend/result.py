"""The result of `recommend`: the answer, the offers, the diff, and a paragraph to pass on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import pandas as pd

from routelab.config.loader import Config
from routelab.config.patch import check_replaceable, replace_config, why_fixed
from routelab.core import lazy
from routelab.core import wording as say
from routelab.core.interface import command, for_shell, option
from routelab.core.locations import short_path
from routelab.evaluation.intervals import Estimate
from routelab.lab.recommend.job import RecommendOptions
from routelab.lab.recommend.offers import Offer
from routelab.lab.recommend.options import Kind
from routelab.lab.recommend.search import PREFERRED, Goal
from routelab.lab.recommend.writing import describe_all, mutes_an_axis
from routelab.lab.results.bill import Bill, Billed, Figures
from routelab.lab.results.result import Conclusion
from routelab.lab.results.tables import Column, display_table
from routelab.lab.training.trained import Trained

_PREFERENCES = {goal: word for word, goal in PREFERRED.items()}
_BETTER = {Goal.ACCURATE: "more accurate", Goal.CHEAP: "cheaper", Goal.FAST: "faster"}
_OFFER_COLUMNS: dict[str, Column] = {
    "config": "config",
    "right model": ("route_accuracy", say.percent),
    "cash per 1,000": ("cost_usd_per_1000", say.dollars),
    "calls per 1,000": ("classifier_calls_per_1000", lambda calls: say.decimal(calls, 0)),
    "median latency": ("classifier_latency_ms", say.duration),
}
_WAITS = {"median": "classifier_latency_ms", "mean": "classifier_latency_ms_mean"}
_WITHHELD = "# The change holds words from prompts, so it is not shown here.\n"


class LabelAdvice(NamedTuple):
    axis: str
    more: int
    reason: str
    teacher: str | None
    ties: bool = False
    """Whether the requests to label are those on which the labellers are tied."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Recommendation(Billed):
    """What to ship, and what it does to accuracy, cash and latency.

    Attributes
    ----------
    answer : str
        "change", "keep" or "label".
    snippet : str
        The diff of the chosen config. It is empty unless the answer is "change".
    frame : DataFrame
        Today's config and each offer, with their figures.
    bill
        The chosen config's figures: `bill.before`, `bill.after` and `bill.frame`.
    summary : str
        A paragraph for someone who has not seen the config.

    Examples
    --------
    >>> result = lab.recommend("router.yaml", local_model=False)
    >>> result.answer in ("change", "keep", "label")
    True
    """

    title = "What should you ship?"

    config: Config
    offers: Sequence[Offer]
    chosen: Offer | None
    bill: Bill
    advice: LabelAdvice | None
    axes: Sequence[str]
    searched: Sequence[str]
    options: RecommendOptions
    trained: Trained | None
    folder: Path
    shows_text: bool
    caveats: Sequence[str]
    unnamed_import: str | None
    """Why verdicts that are stored seem to be missing."""
    previous: Path | None = None

    @property
    def answer(self) -> str:
        return "change" if self.chosen else "label" if self.advice else "keep"

    @property
    def snippet(self) -> str:
        return self._shown(self.chosen) if self.chosen and not self.previous else ""

    @property
    def notes(self) -> list[str]:
        others = [
            f"The {say.listing(offer.goals)} is to {self._asks(offer)}. "
            f"{option('prefer', _PREFERENCES[offer.goals[0]])} chooses it."
            for offer in self.offers
            if offer is not self.chosen
        ]
        if self.chosen and mutes_an_axis(self.chosen.change.changed):
            others.append(
                "A threshold of 1 keeps a classifier from answering on an axis that is left to others."
            )
        return [*others, *self.caveats]

    def _shown(self, offer: Offer) -> str:
        return _WITHHELD if offer.uses(Kind.NEW_KEYWORDS) and not self.shows_text else offer.change

    def save_model(self) -> None:
        """Save the local model where the offers name it, if any has one. `apply` does this too."""
        if self.trained is not None:
            self.trained.save(self.folder)

    def apply(self) -> Self:
        """Write the chosen config over the old one, which is kept beside it.

        With nothing to change, it does nothing. The result says where the old config is.
        """
        if self.chosen is None or self.previous is not None:
            return self
        check_replaceable(self.config)
        if self.chosen.uses(Kind.NEW_MODEL):
            self.save_model()
        return replace(self, previous=replace_config(self.config, self.chosen.change.changed.text))

    @property
    def frame(self) -> pd.DataFrame:
        rows = [{"config": "today", **self.bill.before}]
        rows += [{"config": self._name(offer), **offer.bill.after} for offer in self.offers]
        return pd.DataFrame(rows)

    @property
    def _axis(self) -> str:
        """The axis that the chosen offer is about."""
        offer = self.chosen
        return [*offer.more_accurate_on, *offer.chains][0] if offer else self.bill.axis

    def _name(self, offer: Offer) -> str:
        return say.listing(offer.goals) + " (chosen)" * (offer is self.chosen)

    def _asks(self, offer: Offer, plainly: bool = False) -> str:
        return describe_all(offer.chains, plainly=plainly, one_axis=len(self.axes) == 1)

    def _conclude(self) -> str:
        if (offer := self.chosen) is None:
            return self._why_not()
        sentences = [f"Change your config to {self._asks(offer)}.", self._accuracy(offer)]
        sentences += [self.bill.money(), self._waiting()]
        path = short_path(self.config.path)
        if self.previous is None:
            sentences.append(why_fixed(self.config) or self._how_to_apply())
        else:
            old = short_path(self.previous)
            sentences[0] = f"{path} is changed to {self._asks(offer)}."
            sentences.append(
                f"The old config is {old}: {command('replay', config=path, against=old)}."
            )
        if self.advice is not None:
            sentences.append(f"{self.advice.reason}: {self._how_to_label(self.advice)}.")
        return " ".join(filter(None, sentences))

    def _how_to_apply(self) -> str:
        if not for_shell():
            return "To make the change, call this result's `apply()`."
        flags = {"config": short_path(self.config.path), **self.options.as_flags(), "apply": True}
        return f"To make the change: {command('recommend', **flags)}."

    def _how_to_label(self, advice: LabelAdvice) -> str:
        if advice.ties:
            return command("label", advice.more, ties=True, axis=advice.axis)
        teacher = {"teacher": advice.teacher} if advice.teacher else {}
        return command("label", advice.more, axis=advice.axis, **teacher)

    def _accuracy(self, offer: Offer, plainly: bool = False) -> str:
        if math.isnan(self.bill.after["accuracy"]):
            return ""
        tolerance, sentences = self.options.tolerance, []
        most = f"{100 * tolerance:g} point{'s' * (tolerance != 0.01)}"
        for axis in dict.fromkeys([*offer.more_accurate_on, *offer.chains]):
            what = (
                f"Accuracy on {axis if plainly else say.name(axis)}"
                if len(self.axes) > 1
                else "Accuracy"
            )
            own = offer.bill.accuracies[axis]
            before, after = say.percent(own.before.value), say.percent(own.after.value)
            if axis in offer.more_accurate_on:
                sentences.append(f"{what} rises from {before} to {after}.")
            else:
                sentences.append(
                    f"{what} holds: {after} against {before} today, and at worst {most} lower."
                )
        return " ".join(sentences)

    def _waiting(self) -> str:
        """Name the first figure that moves. The median stays if few requests wait for a call."""
        for name, key in _WAITS.items():
            before, after = self.bill.before[key], self.bill.after[key]
            if abs(after - before) > 0.1 * max(before, after, 10):
                return f"The {name} wait for classifiers goes from {say.duration(before)} to {say.duration(after)}."
        return ""

    def _why_not(self) -> str:
        if (advice := self.advice) is not None:
            step = f"Label {advice.more:,} more requests"
            if advice.ties:
                step = f"Settle {say.count(advice.more, 'tie')}"
            text = f"{step} first. {advice.reason}: {self._how_to_label(advice)}."
            if self.searched and advice.axis not in self.searched and not self.offers:
                axes = say.listing(map(say.name, self.searched))
                text += f" On {axes}, nothing is shown to be better than what you have."
            return text
        if not self.searched and not self.bill.is_complete:
            how = command("run", config=short_path(self.config.path))
            return (
                f"Get verdicts first: your config's classifiers have not judged {say.percent(self.bill.left_out)} "
                f"of the requests. "
                + (self.unnamed_import or f"Use {how}, or add {option('call', True)}.")
            )
        if self.offers:
            other, prefer = self.offers[0], self.options.prefer
            lack = (
                f"Nothing is shown to be {_BETTER[PREFERRED[prefer]]} at no loss"
                if prefer
                else "Each offer costs more, and is no more accurate"
            )
            return (
                f"Keep what you have. {lack}. To take the {say.listing(other.goals)} instead, give "
                f"{option('prefer', _PREFERENCES[other.goals[0]])}."
            )
        return (
            "Keep what you have. Nothing that was tried is more accurate, or cheaper or faster "
            "without a loss of accuracy."
        )

    @property
    def summary(self) -> Conclusion:
        bill, before, after = self.bill, self.bill.before, self.bill.after
        if (offer := self.chosen) is None:
            return Conclusion(" ".join(filter(None, self._summary_of_today())))
        accuracy, on = bill.accuracies[self._axis], f" on {self._axis}" * (len(self.axes) > 1)
        low, high = say.percent(accuracy.after.low), say.percent(accuracy.after.high)
        calls = [say.decimal(side["classifier_calls_per_1000"], 0) for side in (before, after)]
        sentences = [
            f"We recommend a change to how our gateway sorts requests: it should {self._asks(offer, True)}.",
            self._accuracy(offer, plainly=True),
        ]
        if not math.isnan(after["route_accuracy"] + before["route_accuracy"]):
            sentences.append(
                f"{say.percent(after['route_accuracy'])} of requests then reach the right model, "
                f"against {say.percent(before['route_accuracy'])} today."
            )
        if after["under_routed"] > before["under_routed"]:
            sentences.append(
                f"{say.percent(after['under_routed'])} get too weak a model, up from "
                f"{say.percent(before['under_routed'])}."
            )
        sentences += [bill.money(), self._waiting()]
        if calls[0] != calls[1] and not math.isnan(bill.cost_change.value):
            sentences.append(
                f"Paid classifier calls go from {calls[0]} to {calls[1]} per 1,000 requests."
            )
        sentences.append(
            f"These figures come from replaying {say.count(int(after['n']), 'request')} of our own. Accuracy{on} was "
            f"checked on {say.count(accuracy.n, 'labelled request')}, each left out of the tuning "
            f"that it checks, and most likely lies between {low} and {high}. The change is one config "
            "file, and can be undone."
        )
        return Conclusion(" ".join(filter(None, sentences)))

    def _summary_of_today(self) -> list[str]:
        today = self.bill.before
        sentences = ["We recommend no change to how our gateway sorts requests for now."]
        if not math.isnan(today["accuracy"]):
            labels = say.count(int(today["n_labels"]), "labelled request")
            sentences.append(f"It is right on {say.percent(today['accuracy'])} of {labels}.")
        if not math.isnan(today["cost_usd_per_1000"]):
            sentences.append(
                f"It costs {say.dollars(today['cost_usd_per_1000'])} per 1,000 requests, of which "
                f"{say.dollars(today['classifier_cost_usd_per_1000'])} is for classifiers."
            )
        if self.advice:
            sentences.append(
                f"About {self.advice.more:,} more labels would show whether we can do better."
            )
        return sentences

    def _data(self) -> dict[str, Any]:
        return {
            "answer": self.answer,
            "change": str(self._shown(self.chosen)) if self.chosen else None,
            "summary": str(self.summary),
            "axes": list(self.searched),
            "tolerance": self.options.tolerance,
            "labels_needed": self.advice.more if self.advice else None,
            "labels_needed_on": self.advice.axis if self.advice else None,
            "model": short_path(self.folder) if self.trained else None,
            "previous": self.previous and short_path(self.previous),
            "offers": [
                {
                    "goals": [_PREFERENCES[goal] for goal in offer.goals],
                    "chosen": offer is self.chosen,
                    "asks": self._asks(offer),
                    "change": str(self._shown(offer)),
                    "after": offer.bill.to_dict()["after"],
                    "bill": offer.bill.to_dict()["bill"],
                }
                for offer in self.offers
            ],
        }

    def _accuracies(self, axis: str) -> list[Estimate]:
        """Today's, and then each offer's."""
        offered = (offer.bill.accuracies[axis].after for offer in self.offers)
        return [self.bill.accuracies[axis].before, *offered]

    def tables(self) -> dict[str, pd.DataFrame]:
        """Return the tables as they are shown, by caption."""
        if not self.offers:
            return {}
        table = display_table(self.frame.to_dict("records"), _OFFER_COLUMNS)
        for place, axis in enumerate(self.bill.accuracies, 1):
            title = f"accuracy on {axis}" if len(self.bill.accuracies) > 1 else "accuracy"
            table.insert(place, title, list(map(say.percent_range, self._accuracies(axis))))
        known = table.loc[:, table.ne(say.UNKNOWN).any()]
        return {"The offers, on requests that they were not tuned on": known}

    def _draw(self, ax: "lazy.Axes") -> None:
        from routelab.lab.results import figures as draw

        rows: list[Any] = self.frame.to_dict("records")
        if not self.offers or math.isnan(rows[0]["accuracy"]):
            draw.nothing(ax, "There is no offer to compare with today's config.")
            return
        is_priced = not any(math.isnan(row["cost_usd_per_1000"]) for row in rows)
        x = "cost_usd_per_1000" if is_priced else "classifier_calls_per_1000"
        points = zip(rows, self._accuracies(self._axis), strict=True)
        for style, (row, accuracy) in enumerate(points, draw.REFERENCE):
            ax.plot([row[x]] * 2, accuracy[1:], color=draw.colour(style))
            ax.plot(row[x], accuracy.value, linestyle="", label=_legend(row), **draw.pen(style, 9))
        ax.set_xlim(0, 1.15 * max(row[x] for row in rows) or 1)
        words = (
            "Cash per 1,000 requests, USD" if is_priced else "Classifier calls per 1,000 requests"
        )
        title = f"Today and the offers (n = {self.bill.accuracies[self._axis].n:,} labels, 95% intervals)"
        draw.label(ax, title, words, f"Accuracy on {draw.plain(self._axis)}", percent="y")
        draw.legend(ax)


def _legend(row: Figures | dict[str, Any]) -> str:
    latency = row["classifier_latency_ms"]
    return str(row["config"]) + ("" if math.isnan(latency) else f", {say.duration(latency)}")
