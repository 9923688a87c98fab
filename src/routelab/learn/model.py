"""A trained model at serving time. It needs NumPy, and onnxruntime if it holds an encoder."""

import os
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from routelab.core.errors import DataError, suggest
from routelab.core.hashing import text_fingerprint
from routelab.core.verdict import decode_set
from routelab.learn.axis import AxisModel, Prediction, StageScores
from routelab.learn.encoder import Encoder
from routelab.learn.folder import Contents, Saved, read_folder, version_of, write_folder
from routelab.learn.reading import read, wording_of

__all__ = ["AxisModel", "LocalModel", "Prediction", "fingerprints"]

_BATCH = 2048


@dataclass(eq=False)
class LocalModel:
    """Answers on one or more axes. Classifying changes nothing, so threads can share a model."""

    axes: dict[str, AxisModel]
    preparation: dict[str, Any] = field(default_factory=dict)
    """How the caller prepared the training texts. It is kept for the caller, not applied."""
    seen: dict[str, NDArray[np.int64]] = field(default_factory=dict, repr=False)
    """By axis, the `fingerprints` of the texts that were fitted or that set the threshold."""
    boilerplate: frozenset[int] = field(default=frozenset(), repr=False)
    encoder: Encoder | None = field(default=None, repr=False)

    @cached_property
    def version(self) -> str:
        """A hash of all that changes an answer."""
        return version_of(self._contents())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "LocalModel":
        return cls(*read_folder(Path(path)))

    def save(self, path: str | os.PathLike[str], *, replace: bool = True) -> Saved:
        """Write the folder. Another model that is there is kept beside it, as `NAME-VERSION`.

        With `replace` off that model stays in place, and this one is saved beside it.
        """
        return write_folder(Path(path), self._contents(), replace=replace)

    def classify(self, text: str, axis: str | None = None) -> Prediction:
        model = self._axis(axis)
        reading = read(text, self.boilerplate)
        scores = model.score_terms(reading)
        if self.encoder is not None and model.needs_encoder(scores):
            return model.decide(scores, self.encoder.embed(reading.text))
        return model.decide(scores)

    def classify_axes(self, text: str, axes: Iterable[str] | None = None) -> dict[str, Prediction]:
        """Classify a text on several axes, with at most one pass of the encoder."""
        text, by_axis, unsure = self._score_terms(text, axes)
        embedding = self.encoder.embed(text) if unsure and self.encoder else None
        return {
            name: self.axes[name].decide(scores, embedding if name in unsure else None)
            for name, scores in by_axis.items()
        }

    def classify_quickly(
        self, text: str, axes: Iterable[str] | None = None
    ) -> dict[str, Prediction] | None:
        """Answer as `classify_axes` does, or return None if that needs the encoder."""
        _, by_axis, unsure = self._score_terms(text, axes)
        return None if unsure else {name: self.axes[name].decide(by_axis[name]) for name in by_axis}

    def classify_batch(
        self, texts: Iterable[str], axes: Iterable[str] | None = None
    ) -> dict[str, list[Prediction]]:
        """Classify many texts as `classify_axes` does, running the encoder on all cores."""
        texts = list(texts)
        answers: dict[str, list[Prediction]] = {name: [] for name in self._named(axes)}
        for start in range(0, len(texts), _BATCH):
            batch = [self._score_terms(text, answers) for text in texts[start : start + _BATCH]]
            hard = list(dict.fromkeys(text for text, _, unsure in batch if unsure))
            embeddings = {}
            if hard and self.encoder:
                embeddings = dict(zip(hard, self.encoder.embed_all(hard), strict=True))
            for text, by_axis, unsure in batch:
                for name, scores in by_axis.items():
                    embedding = embeddings[text] if name in unsure else None
                    answers[name].append(self.axes[name].decide(scores, embedding))
        return answers

    def usual_ms(self, texts: Sequence[str]) -> float:
        """Measure the mean time to classify a new text that is like these.

        The model is sure of the texts that it was fitted on, and skips the encoder for them. So
        the encoder is timed apart, and counted for the share that took it in validation.
        """
        quick = _mean_ms(self.classify_quickly, texts)
        if self.encoder is None:
            return quick
        share: float = max(axis.facts.get("encoder_share", 0.0) for axis in self.axes.values())
        return quick + share * _mean_ms(self.encoder.embed, texts[::4])

    def explain(self, text: str, axis: str | None = None, top: int = 8) -> list[tuple[str, float]]:
        """The words that most favour the verdict over the other labels, with their log-odds.

        The encoder's part in a verdict cannot be split by word, and is left out.
        """
        model = self._axis(axis)
        value = self.classify(text, axis).value
        chosen = np.array([label in _members(model, value) for label in model.labels], dtype=bool)
        direction = chosen - (0.0 if model.kind == "tags" else 1 / len(chosen))
        reading = read(text, self.boilerplate)
        totals: dict[str, float] = {}
        for term, row, weight in model.lexicon.attribute(reading):
            words = wording_of(term)
            totals[words] = totals.get(words, 0.0) + weight * float(model.table[row] @ direction)
        ranked = sorted(totals.items(), key=lambda item: -item[1])
        return [(words, weight) for words, weight in ranked[:top] if weight > 0]

    def _score_terms(
        self, text: str, axes: Iterable[str] | None
    ) -> tuple[str, dict[str, StageScores], list[str]]:
        reading = read(text, self.boilerplate)
        by_axis = {name: model.score_terms(reading) for name, model in self._named(axes).items()}
        unsure = [name for name in by_axis if self.axes[name].needs_encoder(by_axis[name])]
        return reading.text, by_axis, unsure

    def _named(self, axes: Iterable[str] | None) -> dict[str, AxisModel]:
        return self.axes if axes is None else {name: self._axis(name) for name in axes}

    def _axis(self, name: str | None) -> AxisModel:
        if name is None:
            if len(self.axes) > 1:
                raise DataError(f"Name one of the model's axes: {', '.join(self.axes)}.")
            return next(iter(self.axes.values()))
        if name not in self.axes:
            raise DataError(f'The model has no axis "{name}". {suggest(name, self.axes, "axes")}')
        return self.axes[name]

    def _contents(self) -> Contents:
        return Contents(self.axes, self.preparation, self.seen, self.boilerplate, self.encoder)


def fingerprints(texts: Iterable[str]) -> NDArray[np.int64]:
    """Return sorted, distinct 64-bit hashes, by which a text can be recognised but not read."""
    return np.array(sorted(set(map(text_fingerprint, texts))), dtype=np.int64)


def _mean_ms(work: Callable[[str], object], texts: Sequence[str]) -> float:
    work(texts[0])  # The first call builds tables, or starts the encoder.
    started = time.perf_counter()
    for text in texts:
        work(text)
    return (time.perf_counter() - started) * 1000 / len(texts)


def _members(model: AxisModel, value: Any) -> Sequence[Any]:
    return decode_set(value) if model.kind == "tags" else [value]
