"""How much of each figure rests on labels that were corrected while verdicts were on show."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from routelab.core import wording as say
from routelab.evaluation.intervals import holm
from routelab.lab.evidence import scores
from routelab.lab.evidence.evidence import Evidence
from routelab.lab.results.tables import Column, Row, display_table

_COLUMNS: dict[str, Column] = {
    "figure": "figure",
    "now": "now",
    "without them": "before",
    "points that rest on them": ("change", say.points),
}


@dataclass(frozen=True)
class LabelCorrections:
    count: int
    """The labels in the figures that such corrections changed or added."""
    accuracies: dict[str, float]
    """Each classifier's accuracy without them."""
    pairs: dict[tuple[str, str], Row]
    """Each pair's figures without them."""

    def of_classifier(self, row: Row) -> dict[str, Any]:
        return {"blind_accuracy": self.accuracies.get(row["classifier"], row["accuracy"])}

    def of_pair(self, row: Row) -> dict[str, Any]:
        return {"blind_difference": self.pairs.get((row["a"], row["b"]), row)["difference"]}

    @property
    def caption(self) -> str:
        return f"What rests on the {say.count(self.count, 'label')} corrected while seeing verdicts"

    def table(self, classifiers: list[Row], pairs: list[Row]) -> pd.DataFrame:
        figures = [
            (f"{row['a']}'s lead over {row['b']}, points", row, "difference", say.points)
            for row in pairs
        ] + [
            (f"accuracy of {row['classifier']}", row, "accuracy", say.percent)
            for row in classifiers
        ]
        rows = [
            {
                "figure": figure,
                "now": write(row[key]),
                "before": write(before := row[f"blind_{key}"]),
                "change": row[key] - before,
            }
            for figure, row, key, write in figures
            if self.count and row["n"]
        ]
        return display_table(rows, _COLUMNS)


def label_corrections(evidence: Evidence, pairs: list[tuple[str, str]]) -> LabelCorrections:
    """Score everything again, on the labels as they would be had nobody seen a verdict."""
    if evidence.blind_label is None:
        return LabelCorrections(0, {}, {})
    label = np.where(evidence.label != 0, evidence.blind_label, 0)
    classifiers = {
        name: replace(judged, right=evidence.vocabulary.is_right(judged.answer, label[judged.at]))
        for name, judged in evidence.classifiers.items()
    }
    blind = replace(evidence, label=label, classifiers=classifiers)
    rows = [scores.score_pair(blind, classifiers[a], classifiers[b])[0] for a, b in pairs]
    corrected = holm([row["p_value"] for row in rows])
    return LabelCorrections(
        int((label != evidence.label).sum()),
        {name: scores.accuracy(blind, judged)[0].value for name, judged in classifiers.items()},
        {
            pair: row | {"p_value": p_value}
            for pair, row, p_value in zip(pairs, rows, corrected, strict=True)
        },
    )
