"""Can a classifier's confidence be trusted?"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from routelab.core import wording as say
from routelab.core.errors import DataError
from routelab.evaluation import calibration as maths
from routelab.evaluation.design import Design, Flags, Floats
from routelab.evaluation.intervals import UNKNOWN, mean, proportion
from routelab.lab.evidence.confidence import Confidences
from routelab.lab.evidence.evidence import ClassifierVerdicts, Evidence
from routelab.lab.evidence.scores import split_by
from routelab.lab.results.result import Result, interval_of, with_interval

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_BINS = 1000
_MOST_IN_CONCLUSION = 5
_MOST_CURVE_POINTS = 400
_SLIGHT_ECE, _GROSS_ECE = 0.02, 0.25


@dataclass(frozen=True, eq=False)
class Scored:
    """A classifier's verdicts that have both a label and a score."""

    judged: ClassifierVerdicts
    source: str
    score: Floats
    right: Flags
    design: Design
    of_truth: Floats
    squared_error: Floats

    @property
    def is_constant(self) -> bool:
        return len(self.score) > 1 and float(np.ptp(self.score)) < 1e-9


def scored_rows(evidence: Evidence, judged: ClassifierVerdicts, sure: Confidences) -> Scored:
    rows = np.flatnonzero(~np.isnan(sure.score) & (evidence.label[judged.at] != 0))
    design = evidence.design_of_labels(judged.at[rows], judged)
    return Scored(
        judged,
        sure.source,
        sure.score[rows],
        sure.right[rows],
        design,
        sure.of_truth[rows],
        sure.squared_error[rows],
    )


class Calibration(Result):
    def __init__(self, evidence: Evidence, sureness: Mapping[str, Confidences], bins: int) -> None:
        if not 1 <= bins <= MAX_BINS:
            raise DataError(f"--bins is {bins}. Give 1 to {MAX_BINS}.")
        self.evidence, self.bins = evidence, bins
        self.title = f"Confidence on {evidence.axis.name}"
        everyone = [
            scored_rows(evidence, it, sureness[name]) for name, it in evidence.classifiers.items()
        ]
        self._scored = [it for it in everyone if len(it.score)]
        self._rows = [self._measure(it) for it in everyone]
        self._measured = [row for row in self._rows if row["n"]]
        self.notes = list(filter(None, [*evidence.notes, evidence.repeats_note]))
        if self._scored and (silent := [it.judged.name for it in everyone if not len(it.score)]):
            self.notes.append(f"No labelled verdict of {say.listing(silent)} has a confidence.")

    def _measure(self, scored: Scored) -> dict[str, Any]:
        score, right, design = scored.score, scored.right, scored.design
        row: dict[str, Any] = {
            "classifier": scored.judged.name,
            "type": scored.judged.type,
            "n": len(score),
            "source": scored.source if len(score) else None,
            "informative": bool(len(score)) and not scored.is_constant,
        }
        error = maths.CalibrationError(UNKNOWN, np.nan, np.nan)
        if len(score):
            error = maths.calibration_error(score, right, design, self.bins)
        return row | {
            "mean_confidence": mean(score, design).value,
            **with_interval("accuracy", proportion(right, design)),
            **with_interval("ece", error.ece),
            "ece_if_perfect": error.if_perfect,
            "ece_if_perfect_high": error.if_perfect_high,
            **with_interval(
                "auroc", maths.auroc(score, right, design) if row["informative"] else UNKNOWN
            ),
            **with_interval("brier", maths.brier(scored.squared_error, design)),
            **with_interval("nll", maths.nll(scored.of_truth, score, design)),
        }

    @property
    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(self._rows)

    @cached_property
    def reliability(self) -> pd.DataFrame:
        """Each bin (low, high] that holds a verdict: how sure it was, and how often right."""
        return pd.DataFrame(
            {
                "classifier": it.judged.name,
                "low": index / self.bins,
                "high": (index + 1) / self.bins,
                "n": len(rows),
                "share": (part := it.design.take(rows)).total / it.design.total,
                "confidence": part.mean(it.score[rows]),
                **with_interval("accuracy", proportion(it.right[rows], part)),
            }
            for it in self._scored
            for index, rows in split_by(maths.bin_of(it.score, self.bins))
        )

    @cached_property
    def risk_coverage(self) -> pd.DataFrame:
        """The error among answers kept at each threshold. It is measured, not guaranteed."""
        tables = []
        for it in self._scored:
            curve = maths.risk_coverage(it.score, it.right, it.design.weights)
            kept = np.unique(
                np.linspace(0, len(curve.risk) - 1, _MOST_CURVE_POINTS).round().astype(int)
            )
            columns = {name: values[kept] for name, values in vars(curve).items()}
            tables.append(pd.DataFrame({"classifier": it.judged.name, **columns}))
        return pd.concat(tables or [pd.DataFrame()], ignore_index=True)

    @cached_property
    def recalibration(self) -> pd.DataFrame:
        """ECE and the Brier score of being right, before and after a map fitted on other folds."""
        table = []
        for it in self._scored:
            if it.is_constant or not (fitted := maths.recalibrate(it.score, it.right, it.design)):
                continue
            row = {"classifier": it.judged.name, "n": len(it.score), "method": fitted[1]}
            for when, score in (("before", it.score), ("after", fitted[0])):
                error = maths.calibration_error(score, it.right, it.design, self.bins)
                row |= with_interval(f"ece_{when}", error.ece)
                row |= with_interval(
                    f"brier_{when}", maths.brier((score - it.right) ** 2, it.design)
                )
            table.append(row)
        return pd.DataFrame(table)

    def _conclude(self) -> str:
        if not self._measured:
            return (
                f"No verdict on {self.evidence.axis.name} has both a label and a confidence, so "
                "there is nothing to calibrate."
            )
        return " ".join(map(_describe, self._measured[:_MOST_IN_CONCLUSION]))

    def _data(self) -> dict[str, Any]:
        return {
            "axis": self.evidence.axis.name,
            "bins": self.bins,
            "classifiers": self._rows,
            "recalibration": self.recalibration,
        }

    def tables(self) -> dict[str, pd.DataFrame]:
        def ranges(row: Any, **columns: str) -> dict[str, str]:
            return {
                shown: say.decimal_range(interval_of(row, key)) for key, shown in columns.items()
            }

        return {
            f"Does it mean what it says? ({self.bins} bins, 95% intervals)": pd.DataFrame(
                {"classifier": row["classifier"], "n": row["n"], "measured on": row["source"]}
                | ranges(row, ece="ECE")
                | {"ECE if perfect": say.decimal(row["ece_if_perfect"])}
                for row in self._measured
            ),
            "Does it tell right from wrong?": pd.DataFrame(
                {"classifier": row["classifier"]}
                | ranges(row, auroc="AUROC", brier="Brier", nll="NLL")
                for row in self._measured
            ),
            "Recalibrated, out of fold": pd.DataFrame(
                {"classifier": row["classifier"], "method": row["method"]}
                | ranges(row, ece_before="ECE before", ece_after="ECE after")
                for row in self.recalibration.to_dict("records")
            ),
        }

    def _draw(self, ax: "Axes") -> None:
        from routelab.lab.calibration.figures import draw_reliability

        draw_reliability(ax, self.evidence, self.reliability)

    def plot_risk_coverage(self, ax: "Axes | None" = None) -> "Axes":
        from routelab.lab.calibration.figures import plot_risk_coverage

        return plot_risk_coverage(ax, self._scored, self.risk_coverage)

    def plot_recalibration(self, ax: "Axes | None" = None) -> "Axes":
        from routelab.lab.calibration.figures import plot_recalibration

        return plot_recalibration(ax, self.evidence, self.recalibration)


def _describe(row: dict[str, Any]) -> str:
    name, sure, right = row["classifier"], row["mean_confidence"], row["accuracy"]
    if not row["informative"]:
        return f"{name} always reports {sure:.3g} (n = {row['n']:,}), so its confidence carries no information."
    ece = f"ECE {row['ece']:.3f} against {row['ece_if_perfect']:.3f} if perfect, n = {row['n']:,}"
    if row["ece"] > row["ece_if_perfect_high"]:
        way, how = "miscalibrated", ""
        if abs(sure - right) > row["ece"] / 2:
            way = "overconfident" if sure > right else "underconfident"
            how = f": {say.percent(sure)} sure, {say.percent(right)} right"
        level = (
            f"{name} is {'slightly ' if row['ece_high'] < _SLIGHT_ECE else ''}{way}{how} ({ece})"
        )
    elif row["ece_high"] > _GROSS_ECE:
        level = f"{name} has too few labels to judge its calibration ({ece})"
    else:
        level = f"{name} shows no miscalibration ({ece})"
    if np.isnan(row["auroc"]):
        return f"{level}."
    ranks = "helps" if row["auroc_low"] > 0.5 else "is not shown"
    auroc = f"{row['auroc']:.2f}, {row['auroc_low']:.2f} to {row['auroc_high']:.2f}"
    source = "top probability" if row["source"] == "top probability" else "confidence"
    return f"{level}; its {source} {ranks} to spot errors (AUROC {auroc})."
