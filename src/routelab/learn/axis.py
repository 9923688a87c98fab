"""One axis of a trained model: a table of term scores, and an encoder head for the hard texts."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from routelab.core.verdict import encode_set
from routelab.learn.arrays import Floats
from routelab.learn.lexicon import Lexicon
from routelab.learn.reading import Reading

Kind: TypeAlias = Literal["choice", "levels", "yes_no", "tags"]
Label: TypeAlias = Any
"""A string, or in a scikit-learn classifier any JSON scalar."""

UNFAMILIAR = "unlike the training texts"


class Prediction(NamedTuple):
    value: Label
    """The best guess, even if declined. For tags, the set as `encode_set` spells it."""
    confidence: float
    declined: bool
    reason: str | None
    probabilities: dict[Label, float]


class Glance(NamedTuple):
    """What the terms alone say about a text."""

    scores: Floats
    probabilities: Floats
    best: int
    confidence: float
    familiar: bool


@dataclass(frozen=True, eq=False)
class EncoderHead:
    """Kernel regression on an embedding, mixed with the scores of the terms."""

    landmarks: Floats
    weights: Floats
    """Landmarks by labels."""
    term_weights: Floats
    bias: Floats
    sharpness: float
    gate: float
    """Texts whose confidence from terms alone is below this come here."""
    least_similarity: float

    def logits(self, embedding: Floats, term_scores: Floats) -> tuple[Floats, bool]:
        similarity = self.landmarks @ embedding
        scores = np.exp(self.sharpness * (similarity - 1)) @ self.weights
        logits = scores + self.term_weights * term_scores + self.bias
        return logits, bool(similarity.max() >= self.least_similarity)


@dataclass(eq=False)
class AxisModel:
    kind: Kind
    labels: list[Label]
    threshold: float
    """The model declines below this confidence."""
    lexicon: Lexicon = field(repr=False)
    table: Floats = field(repr=False)
    """Terms by labels."""
    bias: Floats = field(repr=False)
    least_known: float
    head: EncoderHead | None = field(default=None, repr=False)
    certified: bool = False
    max_error: float | None = None
    bound_on: str = "error"
    facts: dict[str, Any] = field(default_factory=dict, repr=False)
    """Figures from training, for the model card. They change no answer."""

    def glance(self, reading: Reading) -> Glance:
        rows, weights, known = self.lexicon.weigh(reading)
        scores = np.dot(np.array(weights, dtype=np.float32), self.table.take(rows, axis=0))
        return self._read_logits(scores, scores + self.bias, known > self.least_known)

    def needs_encoder(self, glance: Glance) -> bool:
        return self.head is not None and (glance.confidence < self.head.gate or not glance.familiar)

    def decide(self, glance: Glance, embedding: Floats | None = None) -> Prediction:
        if embedding is not None and self.head is not None:
            logits, near = self.head.logits(embedding, glance.scores)
            glance = self._read_logits(glance.scores, logits, near and glance.familiar)
        _, shares, best, confidence, familiar = glance
        probabilities = dict(zip(self.labels, shares.tolist(), strict=True))
        if self.kind == "tags":
            value = encode_set(tag for tag, share in probabilities.items() if share > 0.5)
        else:
            value = self.labels[best]
        reason = None
        if not familiar:
            reason = UNFAMILIAR
        elif confidence < self.threshold:
            reason = f"confidence {confidence:.3f} is below the threshold {self.threshold:.3f}"
        return Prediction(value, confidence, reason is not None, reason, probabilities)

    def _read_logits(self, scores: Floats, logits: Floats, familiar: bool) -> Glance:
        if self.kind == "tags":
            shares = probabilities_of(logits, tags=True)
            return Glance(scores, shares, 0, float(confidence_of(shares, tags=True)), familiar)
        best = int(logits.argmax())
        shares = np.exp(logits - logits[best])
        shares /= np.add.reduce(shares)
        return Glance(scores, shares, best, shares.item(best), familiar)


def probabilities_of(logits: Floats, *, tags: bool) -> Floats:
    """Along the last dimension: a softmax, or for tags one sigmoid each."""
    shares: Floats
    if tags:
        shares = 0.5 + 0.5 * np.tanh(0.5 * logits)
    else:
        shares = np.exp(logits - logits.max(axis=-1, keepdims=True))
        shares /= shares.sum(axis=-1, keepdims=True)
    return shares


def confidence_of(shares: Floats, *, tags: bool) -> Floats:
    """The chance that the answer is right. A set of tags is right only if every tag is."""
    chance: Floats = np.maximum(shares, 1 - shares).prod(axis=-1) if tags else shares.max(axis=-1)
    return chance
