"""What `tune calibration` found."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import pandas as pd

from routelab.core import lazy
from routelab.core import wording as say
from routelab.core.interface import command
from routelab.evaluation.calibration import bin_of
from routelab.evaluation.correction_fit import FEWEST_GROUPS, SMALLEST_GAIN
from routelab.evaluation.intervals import Finding, finding, proportion
from routelab.lab.calibration.trial import CorrectionTrial
from routelab.lab.evidence.scores import split_by
from routelab.lab.results.result import interval_of
from routelab.lab.results.tables import Column, display_table
from routelab.lab.tuning.tuned import Tuned

_BINS = 5
_FEWEST_IN_A_BIN = 5


class NotOffered(StrEnum):
    NO_GAIN = "no_gain"
    TOO_FEW_LABELS = "too_few_labels"
    NO_CONFIDENCE = "no_confidence"
    UNSUPPORTED = "unsupported"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Recalibration(Tuned):
    """A correction of a classifier's probabilities, and what it gains on held-out labels.

    Attributes
    ----------
    offered : bool
        Whether a correction helps. If not, `reason` is "no_gain", "too_few_labels",
        "no_confidence" or "unsupported".
    held_out : dict or None
        Accuracy, log loss (`nll`) and ECE, each `_before` and `_after`, with 95% intervals.
    correction : dict or None
        The correction, as a config holds it.
    frame : DataFrame
        For each label, its recall and how often it is the answer, before and after.

    Examples
    --------
    >>> lab.tune_calibration("decisions", axis="domain").frame.head(3)
    """

    frame: pd.DataFrame
    trial: CorrectionTrial | None
    why_unsupported: str | None
    style: int

    def _conclude(self) -> str:
        name, held_out = say.name(self.classifier), self.held_out
        if self.reason is not None:
            return f"No correction is offered for {name}: {self._why_not()}."
        labels = say.count(held_out["n"], "held-out label")
        before, after = (say.percent(held_out[f"accuracy_{when}"]) for when in ("before", "after"))
        loss = f"from {held_out['nll_before']:.2f} to {held_out['nll_after']:.2f}"
        change = interval_of(held_out, "accuracy_change")
        if finding(change, held_out["accuracy_p_value"]) is Finding.BETTER:
            return (
                f"A correction makes {name} more accurate: {after} against "
                f"{before}, on {labels}. Its log loss falls {loss}.{self._next_step}"
            )
        accuracy = f"goes from {before} to {after}, which could be chance"
        return (
            f"A correction makes the probabilities of {name} more reliable: its log loss falls {loss}, "
            f"on {labels}. Its accuracy {accuracy if before != after else f'stays at {before}'}."
            f"{self._next_step}"
        )

    def _why_not(self) -> str:
        if self.reason is NotOffered.UNSUPPORTED:
            return str(self.why_unsupported)
        if self.reason is NotOffered.NO_CONFIDENCE:
            return "its verdicts have no probabilities or confidence over two or more labels"
        if self.reason is NotOffered.TOO_FEW_LABELS:
            return (
                f"it has {say.count(self.n, 'labelled verdict')}, and needs at least {FEWEST_GROUPS} "
                f"unrelated ones. About 200 usually show a gain: {command('label', axis=self.axis)}"
            )
        labels = say.count(self.held_out["n"], "held-out label")
        if self.held_out["nll_change_high"] < 0 and self.held_out["accuracy_change"] < 0:
            return f"on {labels}, it would lower the accuracy. Keep the classifier as it is"
        if self.held_out["nll_change"] < -SMALLEST_GAIN and self.held_out["nll_change_high"] >= 0:
            more = command("label", axis=self.axis)
            return f"its gain on {labels} could be chance. More labels would tell: {more}"
        return f"on {labels}, it shows no clear gain. Keep the classifier as it is"

    def tables(self) -> dict[str, pd.DataFrame]:
        if (held_out := self.held_out) is None:
            return {}
        measures = (
            ("accuracy", "accuracy", say.percent_range, say.points_range),
            ("log loss (0 is best)", "nll", say.decimal_range, say.decimal_range),
            ("calibration error (ECE)", "ece", say.decimal_range, None),
        )
        overall = pd.DataFrame(
            {
                "measure": title,
                "before": level(interval_of(held_out, f"{key}_before")),
                "after": level(interval_of(held_out, f"{key}_after")),
                "change": change and change(interval_of(held_out, f"{key}_change")),
            }
            for title, key, level, change in measures
        )
        tables = {f"On {say.count(held_out['n'], 'held-out label')}, with 95% intervals": overall}
        moved = self.frame["answered_before"] != self.frame["answered_after"]
        if self.offered and moved.any():
            by_label: dict[str, Column] = {
                "label": "label",
                "labels": "n",
                "answered before": "answered_before",
                "answered after": "answered_after",
                "recall before": ("recall_before", say.percent_range),
                "recall after": ("recall_after", say.percent_range),
            }
            tables["By label"] = display_table(self.frame.to_dict("records"), by_label)
        return tables

    def _draw(self, ax: "lazy.Axes") -> None:
        from routelab.lab.results import figures as draw

        if (trial := self.trial) is None:
            draw.nothing(ax, "This figure needs more labelled verdicts that have a confidence.")
            return
        ax.plot([0, 1], [0, 1], color=draw.GREY, linestyle="--", label="perfect")
        lines = (
            ("before", trial.examples.outcomes(), draw.REFERENCE),
            ("after", trial.after, self.style),
        )
        for when, (right, _, confidence, _), style in lines:
            points = [
                (part.mean(confidence[rows]), *proportion(right[rows], part))
                for _, rows in split_by(bin_of(confidence, _BINS))
                if len(part := trial.design.take(rows)) >= _FEWEST_IN_A_BIN
            ]
            stated, accuracy, low, high = np.reshape(points, (-1, 4)).T
            legend = f"{when}: {say.percent(self.held_out[f'accuracy_{when}'])} right"
            ax.plot(stated, accuracy, label=legend, **draw.pen(style))
            ax.vlines(stated, low, high, color=draw.colour(style), alpha=0.4)
        ax.set(xlim=(0, 1.01), ylim=(0, 1.02))
        title = f"{draw.counted(self.classifier, len(trial.design))}, before and after a correction"
        draw.label(ax, title, "Stated confidence", "Held-out accuracy, with 95% intervals", "xy")
        draw.legend(ax)
