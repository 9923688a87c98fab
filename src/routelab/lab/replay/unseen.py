"""A new model's answers on the stored traffic, as if it had not learnt from it.

A model is sure of the texts that it was fitted on, so replaying it as it is would spare too many
calls. Training leaves, for some of those texts, the answer of a model that was fitted without them.
"""

from dataclasses import dataclass, field

import numpy as np

from routelab.classifiers.base import Classifier, Judgement
from routelab.classifiers.local import Local
from routelab.core.request import Request
from routelab.evaluation.design import Flags, Ints
from routelab.learn.model import LocalModel, Prediction
from routelab.store.traffic import StoredRequest


@dataclass(frozen=True, eq=False)
class UnseenAnswers:
    model: LocalModel
    predictions: dict[str, dict[int, Prediction]]
    """By axis and text id."""
    trained_on: dict[str, frozenset[int]]
    """By axis, the ids of the texts that it learnt from."""
    latency_ms: float
    _fresh: dict[str, dict[str, Prediction]] = field(default_factory=dict)

    def learnt(self, text_ids: Ints) -> tuple[Flags, Flags]:
        """Tell which texts it learnt from, and which have a fair answer on every axis."""
        ids = text_ids.tolist()
        learnt = [any(text in own for own in self.trained_on.values()) for text in ids]
        return np.array(learnt, bool), np.array([not self._seen_on(text) for text in ids], bool)

    def judge(
        self, classifier: Classifier, stored: StoredRequest, request: Request
    ) -> Judgement | None:
        """Return None for any other classifier, or where there is no text to read."""
        if not isinstance(classifier, Local) or classifier.model_version != self.model.version:
            return None
        if not (stored.has_text and (text := classifier.read(request))):
            return None
        own = self.predictions.items()
        said = {axis: held[stored.text_id] for axis, held in own if stored.text_id in held}
        if len(said) < len(self.model.axes):
            if text not in self._fresh:
                self._fresh[text] = self.model.classify_axes(text)
            said = self._fresh[text] | said
        return classifier.judge_as_told(said, self._seen_on(stored.text_id), self.latency_ms / 1000)

    def _seen_on(self, text_id: int) -> list[str]:
        return [
            axis
            for axis, texts in self.trained_on.items()
            if text_id in texts and text_id not in self.predictions[axis]
        ]
