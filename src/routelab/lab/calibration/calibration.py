"""Can a classifier's confidence be trusted?"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from routelab.classifiers.types import traits_of
from routelab.core import lazy
from routelab.core import wording as say
from routelab.core.errors import DataError
from routelab.core.interface import command, option
from routelab.core.locations import ConfigSource
from routelab.evaluation import calibration as maths
from routelab.evaluation.design import Design, Flags, Floats, Ints
from routelab.evaluation.intervals import UNKNOWN, mean, proportion
from routelab.lab.evidence.confidence import VERDICT_COLUMNS, Confidences, load_confidences
from routelab.lab.evidence.evidence import ClassifierVerdicts, Evidence, load_evidence
from routelab.lab.evidence.scores import split_by
from routelab.lab.results.result import Result, with_interval
from routelab.lab.results.tables import Column, Row, display_table
from routelab.store.database import Store
from routelab.store.queries import Window

MAX_BINS = 1000
_MOST_IN_CONCLUSION = 5
_MOST_CURVE_POINTS = 400
_SLIGHT_ECE, _LARGE_ECE = 0.02, 0.1


@dataclass(frozen=True, eq=False)
class Scored:
    """A classifier's verdicts that have both a label and a score."""

    judged: ClassifierVerdicts
    source: str
    score: Floats
    right: Flags
    design: Design
    rows: Ints
    """Their positions among the classifier's verdicts."""

    @property
    def is_constant(self) -> bool:
        return len(self.score) > 1 and float(np.ptp(self.score)) < 1e-9


def scored_rows(evidence: Evidence, judged: ClassifierVerdicts, given: Confidences) -> Scored:
    rows = np.flatnonzero(~np.isnan(given.score) & (evidence.label[judged.at] != 0))
    design = evidence.design_of_labels(judged.at[rows], judged)
    return Scored(judged, given.source, given.score[rows], given.right[rows], design, rows)


@dataclass(frozen=True, eq=False, repr=False)
class Calibration(Result):
    """Whether each classifier's confidence means what it says, and singles out its mistakes.

    Attributes
    ----------
    frame : DataFrame
        Each classifier's expected calibration error (ECE), AUROC, Brier score and log loss.
    bins : int
        The number of equal ranges into which confidences were sorted.

    Examples
    --------
    >>> by_confidence = lab.calibration(axis="domain").reliability
    """

    evidence: Evidence
    bins: int
    _scored: list[Scored]
    _rows: list[Row]
    _try_corrections: Callable[[], list[Row]]
    title: str
    notes: Sequence[str] = ()

    @property
    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(self._rows)

    @cached_property
    def reliability(self) -> pd.DataFrame:
        """Each bin (low, high] that holds a verdict: its mean confidence and its accuracy."""
        return pd.DataFrame(
            {
                "classifier": scored.judged.name,
                "low": index / self.bins,
                "high": (index + 1) / self.bins,
                "n": len(rows),
                "share": (part := scored.design.take(rows)).total / scored.design.total,
                "confidence": part.mean(scored.score[rows]),
                **with_interval("accuracy", proportion(scored.right[rows], part)),
            }
            for scored in self._scored
            for index, rows in split_by(maths.bin_of(scored.score, self.bins))
        )

    @cached_property
    def risk_coverage(self) -> pd.DataFrame:
        """The error among answers kept at each threshold. It is measured, not guaranteed."""
        tables = []
        for scored in self._scored:
            curve = maths.risk_coverage(scored.score, scored.right, scored.design.weights)
            kept = np.unique(
                np.linspace(0, len(curve.risk) - 1, _MOST_CURVE_POINTS).round().astype(int)
            )
            columns = {name: values[kept] for name, values in vars(curve).items()}
            tables.append(pd.DataFrame({"classifier": scored.judged.name, **columns}))
        return pd.concat(tables or [pd.DataFrame()], ignore_index=True)

    @cached_property
    def recalibration(self) -> pd.DataFrame:
        """Each classifier's held-out accuracy, log loss and ECE, before and after a correction.

        These are the figures of `tune_calibration`, and take about a second for each classifier.
        """
        return pd.DataFrame(self._try_corrections())

    def _conclude(self) -> str:
        axis = self.evidence.axis.name
        if not self._scored:
            return (
                f"No verdict on {say.name(axis)} has both a label and a "
                f"confidence, so there is nothing to calibrate. Add labels with {command('label', axis=axis)}."
            )
        measured = [row for row in self._rows if row["n"]]
        judged = self.evidence.classifiers
        measured.sort(key=lambda row: traits_of(judged[row["classifier"]].type).uses_keywords)
        sentences = [_describe(row) for row in measured[:_MOST_IN_CONCLUSION]]
        if useful := [say.name(row["classifier"]) for row in measured if row["auroc_low"] > 0.5]:
            sentences.append(
                f"Low confidence points to the mistakes of {say.listing(useful)}, so a threshold "
                f"can help: choose one with {command('tune threshold', axis=axis)}."
            )
        elif any(row["informative"] for row in measured):
            sentences.append("These labels do not show that a confidence threshold would help.")
        if any(row["ece"] > row["ece_if_perfect_high"] for row in measured):
            sentences.append(
                "A correction can make confidence reliable, and may raise accuracy too: try "
                f"{command('tune calibration', axis=axis)}."
            )
        return " ".join(sentences)

    def _data(self) -> dict[str, Any]:
        return {
            "axis": self.evidence.axis.name,
            "bins": self.bins,
            "classifiers": self._rows,
        }

    def tables(self) -> dict[str, pd.DataFrame]:
        measured = [row for row in self._rows if row["n"]]
        level: dict[str, Column] = {
            "classifier": "classifier",
            "labels": "n",
            "confidence taken from": "source",
            "calibration error (ECE, 0 is best)": ("ece", say.decimal_range),
            "ECE from noise alone": ("ece_if_perfect", say.decimal),
        }
        ranking: dict[str, Column] = {
            "classifier": "classifier",
            "AUROC (0.5 is chance)": ("auroc", say.decimal_range),
            "Brier score (0 is best)": ("brier", say.decimal_range),
            "log loss (0 is best)": ("nll", say.decimal_range),
        }
        return {
            f"Does confidence match accuracy? ({self.bins} bins, 95% intervals)": display_table(
                measured, level
            ),
            "Does confidence tell right from wrong?": display_table(measured, ranking),
        }

    def _draw(self, ax: "lazy.Axes") -> None:
        from routelab.lab.calibration.figures import draw_reliability

        draw_reliability(ax, self.evidence, self.reliability)

    def plot_risk_coverage(self, ax: "lazy.Axes | None" = None) -> "lazy.Axes":
        """Draw the error left at each confidence threshold.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, on a new figure.
        """
        from routelab.lab.calibration.figures import plot_risk_coverage

        return plot_risk_coverage(ax, self.evidence, self._rows, self.risk_coverage)

    def plot_recalibration(self, ax: "lazy.Axes | None" = None) -> "lazy.Axes":
        """Draw the held-out ECE before and after the correction that `tune_calibration` would fit.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, on a new figure.
        """
        from routelab.lab.calibration.figures import plot_recalibration

        return plot_recalibration(ax, self.evidence, self.recalibration)


def measure_calibration(
    store: Store,
    axis: str | None,
    window: Window,
    names: Sequence[str],
    bins: int,
    config: ConfigSource | None = None,
) -> Calibration:
    if not 1 <= bins <= MAX_BINS:
        raise DataError(f"{option('bins')} is {bins}. Give 1 to {MAX_BINS}.")
    with store.read() as connection:
        evidence = load_evidence(connection, axis, window, names, VERDICT_COLUMNS)
        if config is not None:  # The classifiers take a while to import.
            from routelab.lab.evidence.corrected import under_config

            evidence = under_config(connection, evidence, config)
        classifiers = evidence.classifiers.values()
        loaded = {judged: load_confidences(connection, evidence, judged) for judged in classifiers}
    everyone = [scored_rows(evidence, judged, given) for judged, given in loaded.items()]
    rows = [_measure(scored, loaded[scored.judged], bins) for scored in everyone]
    usable = [scored for scored in everyone if len(scored.score)]
    notes = list(filter(None, [*evidence.notes, evidence.repeats_note]))
    if usable and (silent := [say.name(row["classifier"]) for row in rows if not row["n"]]):
        notes.append(f"No labelled verdict of {say.listing(silent)} has a confidence.")
    axis = evidence.axis.name

    def trials() -> list[Row]:
        from routelab.lab.calibration.trial import try_corrections

        return try_corrections(store, axis, window, names, config, bins)

    return Calibration(evidence, bins, usable, rows, trials, f"Confidence on {axis}", notes)


def _measure(scored: Scored, given: Confidences, bins: int) -> Row:
    score, right, design = scored.score, scored.right, scored.design
    row: dict[str, Any] = {
        "classifier": scored.judged.name,
        "type": scored.judged.type,
        "n": len(score),
        "source": given.source if len(score) else None,
        "informative": bool(len(score)) and not scored.is_constant,
    }
    error = maths.CalibrationError(UNKNOWN, np.nan, np.nan)
    if len(score):
        error = maths.calibration_error(score, right, design, bins)
    return row | {
        "mean_confidence": mean(score, design).value,
        **with_interval("accuracy", proportion(right, design)),
        **with_interval("ece", error.ece),
        "ece_if_perfect": error.if_perfect,
        "ece_if_perfect_high": error.if_perfect_high,
        **with_interval(
            "auroc", maths.auroc(score, right, design) if row["informative"] else UNKNOWN
        ),
        **with_interval("brier", maths.brier(given.squared_error[scored.rows], design)),
        **with_interval("nll", maths.nll(given.of_truth[scored.rows], score, design)),
    }


def _describe(row: Row) -> str:
    name, stated, actual = say.name(row["classifier"]), row["mean_confidence"], row["accuracy"]
    if not row["informative"]:
        return f"{name} always reports {stated:.3g}, so its confidence carries no information."
    if row["ece"] > row["ece_if_perfect_high"]:
        degree = "slightly " if row["ece_high"] < _SLIGHT_ECE else ""
        if abs(stated - actual) > row["ece"] / 2:
            direction = "overconfident" if stated > actual else "underconfident"
            return (
                f"{name} is {degree}{direction}: it says {say.percent(stated)} on average, and is "
                f"right {say.percent(actual)} of the time."
            )
        return (
            f"The confidence of {name} is {degree}off, too high in some ranges and too low in "
            f"others: by {say.points(row['ece'])} points on average."
        )
    if row["ece_high"] > _LARGE_ECE:
        return (
            f"The confidence of {name} looks right so far, but with {say.count(row['n'], 'label')} "
            f"it could still be off by {100 * row['ece_high']:.0f} points."
        )
    return (
        f"You can take the confidence of {name} at face value: when it says {stated:.0%}, it is "
        f"right about {stated:.0%} of the time."
    )
