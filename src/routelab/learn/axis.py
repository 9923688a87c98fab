"""One axis of a trained model: a table of term scores, and an encoder head for the hard texts."""

from dataclasses import dataclass, field
from math import exp
from typing import Any, Literal, TypeAlias

import numpy as np

from routelab.core.verdict import UNFAMILIAR, encode_set
from routelab.learn.arrays import Floats
from routelab.learn.lexicon import Lexicon
from routelab.learn.reading import Reading
from routelab.learn.unseen import UnseenAnswer, UnseenAnswers

Kind: TypeAlias = Literal["choice", "levels", "yes_no", "tags"]
Label: TypeAlias = Any
"""A string, or in a scikit-learn classifier any JSON scalar."""


_Shares: TypeAlias = tuple[list[Label], Floats, float]
"""Labels, unscaled probabilities and their total. Most callers never ask for them as a dict."""


class Prediction:
    __slots__ = ("_shares", "confidence", "declined", "reason", "value")

    def __init__(
        self,
        value: Label,
        confidence: float,
        declined: bool,
        reason: str | None,
        probabilities: dict[Label, float] | _Shares,
    ) -> None:
        self.value = value
        """The best guess, even if declined. For tags, the set as `encode_set` spells it."""
        self.confidence = confidence
        self.declined = declined
        self.reason = reason
        self._shares = probabilities

    @property
    def probabilities(self) -> dict[Label, float]:
        if isinstance(shares := self._shares, tuple):
            labels, unscaled, total = shares
            self._shares = shares = dict(
                zip(labels, (unscaled.astype(float) / total).tolist(), strict=True)
            )
        return shares

    @property
    def unfamiliar(self) -> bool:
        """Whether it declined because the text is unlike its training texts."""
        return self.reason == UNFAMILIAR

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Prediction) and self._parts() == other._parts()

    def __repr__(self) -> str:
        declined = f", declined: {self.reason}" if self.declined else ""
        return f"Prediction({self.value!r}, confidence {self.confidence:.3f}{declined})"

    def _parts(self) -> tuple[Any, ...]:
        return self.value, self.confidence, self.declined, self.reason, self.probabilities


@dataclass(slots=True, eq=False)
class StageScores:
    """The scores that one stage, the terms or the encoder, gives a text."""

    logits: Floats
    unscaled: Floats
    total: float
    best: int
    confidence: float
    familiar: bool


@dataclass(frozen=True, eq=False)
class EncoderHead:
    """Kernel regression on an embedding, mixed with the logits of the terms."""

    centre: Floats
    """As wide as the part of the embedding that is read: the topic, or the opening too."""
    basis: Floats
    """The directions in which training texts differ most, one to a row."""
    landmarks: Floats
    """The centred embeddings of training texts, in that basis."""
    weights: Floats
    """Landmarks by labels."""
    slopes: Floats
    """One for each of `evidence_of`."""
    bias: Floats
    novelty: Floats
    """Each label's slope on the distance to the nearest landmark. A catch-all's is large."""
    gate: float
    """The encoder is used if the terms' best answer leads the next by less than this, in logits."""
    least_similarity: float

    def logits(self, embedding: Floats, term_logits: Floats) -> tuple[Floats, bool]:
        similarity = self.landmarks @ (
            self.basis @ centred(embedding[: len(self.centre)], self.centre)
        )
        nearest = float(similarity.max())
        evidence = evidence_of(term_logits, kernel_of(similarity) @ self.weights)
        logits = self.slopes @ np.array(evidence) + self.bias + (1 - nearest) * self.novelty
        return logits, nearest >= self.least_similarity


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
    unseen: UnseenAnswers | None = field(default=None, repr=False)
    """For replaying its training texts. They change no answer either."""

    def __post_init__(self) -> None:
        self._ones = np.ones(len(self.labels), dtype=np.float32)

    def score_terms(self, reading: Reading) -> StageScores:
        rows, weights, known = self.lexicon.weigh(reading)
        scores = np.fromiter(weights, np.float32, len(rows)).dot(self.table.take(rows, 0))
        return self._read_logits(scores + self.bias, known > self.least_known)

    def needs_encoder(self, stage: StageScores) -> bool:
        if self.head is None or not stage.familiar:
            return self.head is not None
        # The lead is at least the confidence's log-odds, which settles most texts without a sort.
        if stage.confidence * (1 + exp(-self.head.gate)) > 1:
            return False
        return bool(lead_of(stage.logits, tags=self.kind == "tags") < self.head.gate)

    def decide(self, stage: StageScores, embedding: Floats | None = None) -> Prediction:
        if embedding is not None and self.head is not None:
            logits, near = self.head.logits(embedding, stage.logits)
            stage = self._read_logits(logits, near and stage.familiar)
        if self.kind == "tags":
            value = encode_set(self.labels[index] for index in np.flatnonzero(stage.logits > 0))
        else:
            value = self.labels[stage.best]
        reason = self._why_declined(stage.confidence, stage.familiar)
        shares = (self.labels, stage.unscaled, stage.total)
        return Prediction(value, stage.confidence, reason is not None, reason, shares)

    def decide_unseen(self, answer: UnseenAnswer) -> Prediction:
        value, confidence = answer.value, answer.confidence
        shares = {value: confidence}
        if len(self.labels) == 2:
            shares = dict.fromkeys(self.labels, 1 - confidence) | shares
        reason = self._why_declined(confidence, answer.familiar)
        return Prediction(
            value, confidence, reason is not None, reason, {} if self.kind == "tags" else shares
        )

    def _why_declined(self, confidence: float, familiar: bool) -> str | None:
        if not familiar:
            return UNFAMILIAR
        if confidence < self.threshold:
            return f"confidence {confidence:.3f} is below the threshold {self.threshold:.3f}"
        return None

    def _read_logits(self, logits: Floats, familiar: bool) -> StageScores:
        if self.kind == "tags":
            shares = probabilities_of(logits, tags=True)
            return StageScores(
                logits, shares, 1.0, 0, float(confidence_of(shares, tags=True)), familiar
            )
        best = int(logits.argmax())
        unscaled = np.exp(logits - logits.item(best))
        total = float(unscaled.dot(self._ones))  # On so few numbers, quicker than `sum`.
        return StageScores(logits, unscaled, total, best, 1 / total, familiar)


def probabilities_of(logits: Floats, *, tags: bool) -> Floats:
    """Apply a softmax along the last dimension, or for tags a sigmoid to each logit."""
    if tags:
        return np.asarray(0.5 + 0.5 * np.tanh(0.5 * logits))
    unscaled = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return np.asarray(unscaled / unscaled.sum(axis=-1, keepdims=True))


def confidence_of(shares: Floats, *, tags: bool) -> Floats:
    """Return the probability that the answer is right. For tags, every tag must be right."""
    right: Floats = np.maximum(shares, 1 - shares).prod(axis=-1) if tags else shares.max(axis=-1)
    return right


def lead_of(logits: Floats, *, tags: bool) -> Floats:
    """Return the margin between the best answer's logit and the next."""
    if tags:
        return np.asarray(np.abs(logits).min(axis=-1))
    ranked = np.sort(logits, axis=-1)
    return np.asarray(ranked[..., -1] - ranked[..., -2])


def centred(embeddings: Floats, centre: Floats) -> Floats:
    """Subtract the mean of the training texts from embeddings, and scale them to unit length."""
    offsets = embeddings - centre
    scaled: Floats = offsets / (np.linalg.norm(offsets, axis=-1, keepdims=True) + 1e-6)
    return scaled


def kernel_of(similarity: Floats) -> Floats:
    """The Gaussian kernel of unit vectors. It overwrites its argument, which can be a gigabyte."""
    similarity -= 1
    similarity *= 2
    np.exp(similarity, out=similarity)
    return similarity


def evidence_of(term_logits: Floats, kernel_scores: Floats) -> list[Floats]:
    # Regression scores are like probabilities, so they also enter on a logarithmic scale.
    return [term_logits, kernel_scores, np.arcsinh(16 * kernel_scores)]
