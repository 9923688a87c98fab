"""A config's correction, applied to a classifier's verdicts on one axis."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from routelab.config import corrections
from routelab.core.verdict import Outcome, Verdict, label_key
from routelab.evaluation.correction import Correction, best_answers, from_confidence


class Corrector:
    def __init__(
        self,
        written: corrections.Correction,
        own_labels: Mapping[str, str],
        rubric: Mapping[str, Any],
    ) -> None:
        """`own_labels` has the classifier's spelling of each label by key, which rules match."""
        self.correction = Correction.from_config(written.model_dump())
        self._model_version = written.model_version
        keys = list(map(label_key, self.correction.labels))
        self._labels = [own_labels.get(label_key(name), name) for name in self.correction.labels]
        self._columns = {key: column for column, key in enumerate(keys)}
        self._columns |= {label: column for column, label in enumerate(self._labels)}
        self.escape = self._column(rubric.get("escape") or "")
        """The column of the label that means "nothing fits", if there is one."""
        levels = rubric["labels"] if rubric.get("kind") == "levels" else ()
        self._levels = {level: position for position, level in enumerate(levels)}

    def __call__(self, verdict: Verdict) -> Verdict:
        """Return the corrected verdict, or the same one if there is nothing to correct it from."""
        if verdict.outcome in (Outcome.DECLINED, Outcome.FAILED) or verdict.reason_code:
            return verdict
        if verdict.is_final or (column := self._column(verdict.value or "")) is None:
            return verdict
        if verdict.model_version and self._model_version not in (None, verdict.model_version):
            why = f"its correction was fitted on {self._model_version}, not {verdict.model_version}"
            return replace(verdict, rationale=f"not corrected: {why}")
        answer, size = np.array([column]), len(self._labels)
        if self.correction.reads == "probabilities" and verdict.probabilities:
            given = np.full((1, size), np.nan)
            for name, probability in verdict.probabilities.items():
                if (place := self._column(name)) is not None:
                    given[0, place] = probability
        elif self.correction.reads == "confidence" and verdict.confidence is not None:
            given = from_confidence(answer, np.array([verdict.confidence]), size)
        else:
            return verdict

        corrected = self.correction.apply(given)
        best = int(best_answers(corrected, answer)[0])
        probabilities = dict(zip(self._labels, corrected[0].tolist(), strict=True))
        score, was = verdict.score, verdict.threshold_score
        if self._levels:
            score = sum(self._levels[level] * p for level, p in probabilities.items())
        return replace(
            verdict,
            outcome=Outcome.ESCAPED if best == self.escape else Outcome.ANSWERED,
            value=self._labels[best],
            confidence=probabilities[self._labels[best]],
            probabilities=probabilities,
            score=score,
            rationale=f'corrected from "{verdict.value}" at {was:.2f}',
            is_final=True,
        )

    def _column(self, name: str) -> int | None:
        column = self._columns.get(name)
        return self._columns.get(label_key(name)) if column is None else column
