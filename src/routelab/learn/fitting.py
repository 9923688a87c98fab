"""Fits one axis by cross-validation: the terms, the encoder head, and when to use the head."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from routelab.core.verdict import encode_set
from routelab.learn.arrays import Bools, Floats, Ints, as_stored
from routelab.learn.axis import (
    AxisModel,
    EncoderHead,
    Kind,
    Label,
    centred,
    confidence_of,
    evidence_of,
    lead_of,
    probabilities_of,
)
from routelab.learn.calibration import fit_mix, fit_sharpness
from routelab.learn.catch_all import favour_catch_all
from routelab.learn.corpus import Corpus
from routelab.learn.encoder import MOST_TOKENS
from routelab.learn.examples import Examples, gather
from routelab.learn.kernel import centroids_of, find_basis, fit_kernel, left_out_error
from routelab.learn.scorers import Linear, fit_counts, fit_imitation, fit_margins, fit_order
from routelab.learn.targets import AxisData, as_values

_USUAL_HEAD_SLOPES = (0.35, 2.0, 2.0)
_UNFAMILIAR_SHARE = 0.005
"""The share of ordinary traffic that each of the two tests of familiarity may turn away."""
_SURELY_KNOWN, _SURELY_SIMILAR = 0.35, 0.5
"""Where training texts all resemble each other, a new one need not resemble them as much."""
_WORTH_OF_CONFIDENCE = 0.15
_ENCODER_PRICE = 0.05
"""An encoder pass is worth its time if it is at least this likely to correct an answer."""
_ROWS_FOR_FULL_PRICE = 9000
_LEAST_GAIN = 0.002
_MOST_ENTRIES = 40_000_000
_ROWS_TO_CHOOSE_WIDTH = 1500
_ROWS_FOR_TIME_LIMIT = 3000
_MOST_ENCODER_TIME, _MOST_ENCODER_TIME_IF_CORRECTED = 0.22, 0.185
"""Once terms have that many texts to learn from, passes get this share of the time that a plain
encoder would take over all texts. Corrected targets leave the encoder less to add."""
_PASS_TOKENS, _HEAD_TOKENS, _PLAIN_TOKENS = 8, 10, 256
"""What starting a pass and our kernel step cost, counted in tokens, and the most a plain one reads."""


class OwnAnswers(NamedTuple):
    """The first stage's answers on the rows that were fitted and not validated."""

    rows: Ints
    values: list[Label]
    confidences: Floats


@dataclass(frozen=True, eq=False)
class Fit:
    """A model without a threshold, and its out-of-fold answers on some of its rows."""

    model: AxisModel
    rows: Ints
    values: list[Label]
    confidences: Floats
    familiar: Bools
    encoder_share: float
    targets: list[Label]
    beliefs: Floats | None
    others: OwnAnswers

    def probability_of(self, values: Sequence[Label]) -> Floats:
        """Return the probability that each value is right for the corresponding row."""
        if self.beliefs is None:
            return np.array(
                [a == b for a, b in zip(values, self.targets, strict=True)], dtype=float
            )
        column_of = {label: column for column, label in enumerate(self.model.labels)}
        columns = np.array([column_of.get(value, -1) for value in values], dtype=np.int64)
        return np.where(columns >= 0, self.beliefs[np.arange(len(columns)), columns], 0.0)


def fit_axis(corpus: Corpus, rows: Ints, traffic: Ints, data: AxisData, seed: int) -> Fit:
    examples = gather(corpus, rows, traffic, data, seed)
    labels, validated, tags = examples.labels, examples.validated, data.kind == "tags"
    truth = examples.truth[validated]
    features = examples.features
    believed = truth if examples.beliefs is None else examples.beliefs
    widths = () if corpus.encoder is None else (corpus.encoder.topic_width, corpus.encoder.width)
    if examples.embeddings is not None:
        width = _choose_width(examples, examples.embeddings, widths, seed)
        examples = replace(examples, embeddings=examples.embeddings[:, :width])
    terms, logits = _fit_terms(examples, data.kind, seed)

    known = features.known[validated]
    least_known = min(max(_unfamiliar_below(known), 0.0), _SURELY_KNOWN)
    familiar = known > least_known
    head, hard = None, np.zeros(len(validated), dtype=bool)
    if examples.embeddings is not None:
        head, mixed, nearest = _fit_head(examples, examples.embeddings, logits, tags, seed)
        if _encoder_helps(logits, mixed, truth, tags):
            if not tags:
                shifts = favour_catch_all(mixed, truth, nearest)
                terms = Linear(terms.weights, terms.intercepts + shifts)
                head = replace(head, bias=head.bias + (1 - head.slopes[0]) * shifts)
                logits, mixed = logits + shifts, mixed + shifts
            lengths = np.array([len(corpus.own_text(row)) for row in examples.rows[validated]])
            gate = _choose_gate(logits, mixed, lengths, examples, tags)
            hard = (lead_of(logits, tags=tags) < gate) | ~familiar
            familiar &= (nearest >= head.least_similarity) | ~hard
        else:
            head = None

    # Each stage answers only its own kind of text, so each is calibrated on that kind.
    sharpness = fit_sharpness(logits[~hard], believed[~hard], tags=tags)
    logits = sharpness * logits
    if head is not None:
        factor = fit_sharpness(mixed[hard], believed[hard], tags=tags)
        logits[hard] = factor * mixed[hard]
        head = replace(
            head,
            slopes=factor * head.slopes / [sharpness, 1, 1],
            bias=factor * head.bias,
            novelty=factor * head.novelty,
            gate=sharpness * gate,
        )
    table = as_stored(sharpness * (features.spelling @ terms.weights))
    bias = (sharpness * terms.intercepts).astype(np.float32)
    model = AxisModel(data.kind, labels, 0.0, features.lexicon, table, bias, least_known, head)

    values = _values_of(logits, model)
    confidences = confidence_of(probabilities_of(logits.astype(float), tags=tags), tags=tags)
    rows = examples.rows[validated]
    targets = as_values([data.targets[row] for row in rows], data.kind)
    share = float(hard.mean())
    others = _own_answers(model, examples)
    return Fit(model, rows, values, confidences, familiar, share, targets, examples.beliefs, others)


def _values_of(logits: Floats, model: AxisModel) -> list[Label]:
    labels = model.labels
    if model.kind == "tags":
        return [encode_set(labels[index] for index in np.flatnonzero(row > 0)) for row in logits]
    return [labels[index] for index in logits.argmax(axis=1)]


def _own_answers(model: AxisModel, examples: Examples) -> OwnAnswers:
    places = np.setdiff1d(np.arange(len(examples.rows)), examples.validated)
    logits = examples.features.terms[places] @ model.table + model.bias
    tags = model.kind == "tags"
    confidences = confidence_of(probabilities_of(logits.astype(float), tags=tags), tags=tags)
    return OwnAnswers(examples.rows[places], _values_of(logits, model), confidences)


def _choose_width(examples: Examples, embeddings: Floats, widths: Sequence[int], seed: int) -> int:
    """Choose whether to use only the topic part of the embeddings, or the opening part too."""
    rows = np.random.default_rng(seed).permutation(len(examples.landmarks))[:_ROWS_TO_CHOOSE_WIDTH]

    def error(width: int) -> float:
        points = embeddings[rows, :width]
        truth = examples.truth[examples.landmarks[rows]]
        return left_out_error(centred(points, points.mean(axis=0)), truth)

    return min(widths, key=error)


def _fit_terms(examples: Examples, kind: Kind, seed: int) -> tuple[Linear, Floats]:
    """Fit the first stage, and return it with its out-of-fold logits."""
    validated, folds, features = examples.validated, examples.folds, examples.features
    scores: dict[int, Floats] = {}
    for fold in np.unique(folds[validated]):
        within = folds[validated] == fold
        tested = features.terms[validated[within]] @ features.spelling
        without = replace(examples, truth=examples.fold_truths.get(fold, examples.truth))
        for index, (scorer, _) in enumerate(_scorers(without, folds != fold, kind, seed)):
            scores.setdefault(index, np.zeros((len(validated), len(examples.labels))))
            scores[index][within] = tested @ scorer.weights + scorer.intercepts
    everything = np.ones(len(folds), dtype=bool)
    scorers, usual = zip(*_scorers(examples, everything, kind, seed), strict=True)
    mix = fit_mix(list(scores.values()), usual, examples.truth[validated], tags=kind == "tags")
    weighted = list(zip(mix.slopes.tolist(), scorers, strict=True))
    weights = sum((slope * scorer.weights for slope, scorer in weighted), np.float32(0))
    intercepts = sum((slope * scorer.intercepts for slope, scorer in weighted), mix.bias)
    return Linear(np.asarray(weights), intercepts), mix.logits


def _scorers(
    examples: Examples, allowed: Bools, kind: Kind, seed: int
) -> list[tuple[Linear, float]]:
    """Fit each scorer on the allowed texts, and pair it with its prior slope in the mix."""
    features = examples.features
    rows: Ints = np.flatnonzero(allowed[: len(examples.truth)])
    entries = (features.terms[rows] != 0) @ np.diff(features.spelling.indptr)
    if entries.sum() > _MOST_ENTRIES:
        # The solver holds several copies of its matrix, so very many long texts are sampled.
        count = int(len(rows) * _MOST_ENTRIES / entries.sum())
        rows = examples.sample(rows, count, seed)
    matrix, truth = features.terms[rows] @ features.spelling, examples.truth[rows]
    counts = fit_counts(matrix, truth, tags=kind == "tags")
    scorers = [(fit_margins(matrix, truth, seed, counts), 2.5), (counts, 0.1)]
    if kind == "levels" and truth.shape[1] > 2:
        scorers.append((fit_order(matrix, truth, seed), 1.0))
    if examples.embeddings is not None:
        encoded = np.concatenate([examples.landmarks, examples.unlabelled])
        kept = allowed[encoded]
        imitation = Linear(np.zeros_like(scorers[0][0].weights), np.zeros(truth.shape[1]))
        if kept[: len(examples.landmarks)].any():
            points = centred(examples.embeddings[kept], examples.embeddings[kept].mean(axis=0))
            members = examples.truth[examples.landmarks[allowed[examples.landmarks]]]
            centroids = centroids_of(points[: len(members)], members)
            terms = features.terms[encoded[kept]]
            imitation = fit_imitation(terms, features.spelling, points @ centroids.T)
        scorers.append((imitation, 9.0))
    return scorers


def _fit_head(
    examples: Examples, embeddings: Floats, logits: Floats, tags: bool, seed: int
) -> tuple[EncoderHead, Floats, Floats]:
    """Fit the second stage. Also return out-of-fold logits and nearest-neighbour similarities."""
    centre = embeddings.mean(axis=0)
    points = centred(embeddings[: len(examples.landmarks)], centre)
    basis = as_stored(find_basis(points))
    points = as_stored(points @ basis.T)
    folds = examples.folds[examples.validated]
    by_fold = {fold: truth[examples.landmarks] for fold, truth in examples.fold_truths.items()}
    fit = fit_kernel(points, examples.truth[examples.landmarks], folds, seed, by_fold)
    evidence, truth = evidence_of(logits, fit.scores), examples.truth[examples.validated]
    mix = fit_mix(evidence, _USUAL_HEAD_SLOPES, truth, tags=tags, distance=1 - fit.nearest)
    least = min(_unfamiliar_below(fit.nearest), _SURELY_SIMILAR)
    weights = as_stored(fit.weights)
    head = EncoderHead(
        centre, basis, fit.points, weights, mix.slopes, mix.bias, mix.novelty, 0.0, least
    )
    return head, mix.logits, fit.nearest


def _unfamiliar_below(values: Floats) -> float:
    return float(np.quantile(values, _UNFAMILIAR_SHARE, method="lower")) - 1e-6


def _encoder_helps(plain: Floats, mixed: Floats, truth: Bools, tags: bool) -> bool:
    """Tell whether the encoder lowers the Brier score, allowing it one standard error."""
    before, after = (
        ((probabilities_of(logits, tags=tags) - truth) ** 2).sum(axis=1)
        for logits in (plain, mixed)
    )
    gains = before - after
    return bool(gains.mean() + gains.std() / np.sqrt(len(gains)) > _LEAST_GAIN)


def _choose_gate(
    plain: Floats, mixed: Floats, lengths: Ints, examples: Examples, tags: bool
) -> float:
    """Choose the margin below which the encoder corrects enough answers to be worth its time."""
    # Gains as the second stage expects them vary far less than a count of corrected answers.
    shares = probabilities_of(mixed, tags=tags)
    if tags:
        kept = np.where(plain > 0, shares, 1 - shares).prod(axis=1)
    else:
        kept = shares[np.arange(len(shares)), plain.argmax(axis=1)]
    # A pass that changes no answer can still correct a confidence, and so what gets declined.
    before = probabilities_of(plain, tags=tags)
    divergence = (shares * np.log((shares + 1e-9) / (before + 1e-9)) - shares + before).sum(axis=1)
    gains = confidence_of(shares, tags=tags) - kept + _WORTH_OF_CONFIDENCE * divergence
    n_rows, is_corrected = len(examples.rows), examples.beliefs is not None
    # With few rows validation misses gains that new traffic would show, so accuracy comes first.
    price = _ENCODER_PRICE * min(max(n_rows / _ROWS_FOR_FULL_PRICE, 1 / 3), 1) ** 3
    if n_rows >= _ROWS_FOR_TIME_LIMIT and not is_corrected:
        price /= 2  # The limit on time holds the share down, so smaller gains are worth having.
    leads = lead_of(plain, tags=tags)
    order = np.argsort(leads)
    worth = np.cumsum(gains[order] - price)
    if n_rows >= _ROWS_FOR_TIME_LIMIT:
        tokens = lengths / 4
        spent = np.cumsum(_PASS_TOKENS + _HEAD_TOKENS + np.minimum(tokens, MOST_TOKENS)[order])
        plain_time = (_PASS_TOKENS + np.minimum(tokens, _PLAIN_TOKENS)).sum()
        most = _MOST_ENCODER_TIME_IF_CORRECTED if is_corrected else _MOST_ENCODER_TIME
        worth[1:][spent[1:] > most * plain_time] = -np.inf
    return float(leads[order[worth.argmax()]]) + 1e-6
