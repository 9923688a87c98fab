"""A correction of a classifier's probabilities, applied to one verdict or to many.

    score[k] = log(p[k] + floor) / temperature + bias[k] + sum of weights[k][j] * log(p[j] + floor)

The corrected probabilities are the softmax of the scores. A router imports this, so it needs
NumPy alone.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float64]
Columns = NDArray[np.integer[Any]]
Reads = Literal["probabilities", "confidence"]
Form = Literal["temperature", "bias", "diagonal", "matrix"]

_TIE = 1e-9


@dataclass(frozen=True, eq=False)
class Correction:
    """Arrays of probabilities have a row for each verdict, and a column for each of `labels`."""

    labels: tuple[str, ...]
    temperature: float
    floor: float
    bias: Matrix
    weights: Matrix
    reads: Reads = "probabilities"
    form: Form | None = None
    strength: float = 0.0
    """With `form`, how it was fitted, so that it can be fitted again without some labels."""

    def scores(self, probabilities: Matrix) -> Matrix:
        logs = np.log(completed(probabilities) + self.floor)
        scores: Matrix = logs / self.temperature + self.bias + logs @ self.weights.T
        return scores

    def apply(self, probabilities: Matrix) -> Matrix:
        """Return the corrected probabilities. NaN stands for a label that a verdict left out."""
        return softmax(self.scores(probabilities))

    def to_config(self) -> dict[str, Any]:
        """Return the value for one axis of a classifier's `correction`."""
        weights = {
            label: {other: value for other, value in zip(self.labels, row, strict=True) if value}
            for label, row in zip(self.labels, self.weights.tolist(), strict=True)
            if any(row)
        }
        written = {
            "fitted": self.form and {"form": self.form, "strength": self.strength},
            "reads": None if self.reads == "probabilities" else self.reads,
            "temperature": self.temperature,
            "floor": self.floor,
            "bias": dict(zip(self.labels, self.bias.tolist(), strict=True)),
            "weights": weights,
        }
        return {key: value for key, value in written.items() if value}

    @classmethod
    def from_config(cls, written: Mapping[str, Any]) -> Self:
        labels, fitted = tuple(written["bias"]), written.get("fitted") or {}
        weights = np.zeros((len(labels), len(labels)))
        for label, row in written.get("weights", {}).items():
            weights[labels.index(label), list(map(labels.index, row))] = list(row.values())
        return cls(
            labels,
            written["temperature"],
            written["floor"],
            np.array(list(written["bias"].values()), dtype=float),
            weights,
            written.get("reads", "probabilities"),
            fitted.get("form"),
            fitted.get("strength", 0.0),
        )


def completed(probabilities: Matrix) -> Matrix:
    """Share the probability that is left over evenly among the labels that have NaN."""
    missing = np.isnan(probabilities)
    if not missing.any():
        return probabilities
    rest = np.maximum(1 - np.nansum(probabilities, axis=1, keepdims=True), 0)
    return np.where(
        missing, rest / np.maximum(missing.sum(axis=1, keepdims=True), 1), probabilities
    )


def from_confidence(answers: Columns, confidence: Matrix, labels: int) -> Matrix:
    """Probabilities for verdicts that give only an answer and a confidence in it."""
    probabilities = np.full((len(answers), labels), np.nan)
    # However low its confidence, the answer is the label that the classifier liked best.
    probabilities[np.arange(len(answers)), answers] = np.clip(confidence, 1 / labels, 1)
    return probabilities


def best_answers(probabilities: Matrix, given: Columns) -> Columns:
    """The most probable column of each row. A tie goes to the answer that was `given`."""
    own = probabilities[np.arange(len(given)), given]
    return np.where(own >= probabilities.max(axis=1) - _TIE, given, probabilities.argmax(axis=1))


def softmax(scores: Matrix) -> Matrix:
    powers: Matrix = np.exp(scores - scores.max(axis=-1, keepdims=True))
    powers /= powers.sum(axis=-1, keepdims=True)
    return powers
