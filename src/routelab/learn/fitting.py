"""Fitting one axis: both stages, their mix, and the gate between them, all by validation."""

from dataclasses import dataclass

import numpy as np

from routelab.core.verdict import encode_set
from routelab.learn.arrays import Bools, Floats, Ints, as_stored
from routelab.learn.axis import AxisModel, EncoderHead, Label, confidence_of, probabilities_of
from routelab.learn.calibration import fit_mix
from routelab.learn.corpus import Corpus
from routelab.learn.features import build_features
from routelab.learn.scorers import SHARPNESS, fit_kernel, fit_terms, kernel
from routelab.learn.splits import assign_folds
from routelab.learn.targets import AxisData, as_values, labels_of, truth_of


@dataclass(frozen=True, eq=False)
class Fit:
    """A model without a threshold, and its out-of-fold answers on some of its rows."""

    model: AxisModel
    rows: Ints
    values: list[Label]
    confidences: Floats
    familiar: Bools
    encoder_share: float


def fit_axis(corpus: Corpus, rows: Ints, data: AxisData, seed: int) -> Fit:
    tags = data.kind == "tags"
    values = as_values([data.targets[row] for row in rows], data.kind)
    labels = labels_of(values, data)
    truth = truth_of(values, labels, data.kind)
    features = build_features([corpus.texts[row] for row in rows], len(labels))
    matrix = features.terms @ features.spelling
    embeddings = corpus.embeddings(rows)
    folds = assign_folds(corpus.groups[rows], np.unique(values, return_inverse=True)[1], 5, seed)
    tested = np.flatnonzero(folds < (5 if len(rows) < 4000 else 1))
    first, second = np.zeros((2, *truth.shape))
    for fold in np.unique(folds[tested]):
        test = folds == fold
        if test.all():
            continue
        weights, intercepts = fit_terms(matrix[~test], truth[~test], seed)
        first[test] = matrix[test] @ weights + intercepts
        if embeddings is not None:
            landmarks, weights = fit_kernel(embeddings[~test], truth[~test])
            second[test] = kernel(embeddings[test], landmarks) @ weights
    first, second = first[tested], second[tested]
    (slope,), bias = fit_mix([first], truth[tested], tags=tags)
    shares = probabilities_of(slope * first + bias, tags=tags)
    weights, intercepts = fit_terms(matrix, truth, seed)
    table = as_stored(slope * (features.spelling @ weights))
    least_known = max(float(np.quantile(features.known, 0.005)) - 1e-6, 0.0)
    familiar = features.known[tested] > least_known
    model = AxisModel(
        data.kind, labels, 0.0, features.lexicon, table, slope * intercepts + bias, least_known
    )
    hard = np.zeros(len(tested), dtype=bool)
    if embeddings is not None:
        slopes, bias = fit_mix([first, second], truth[tested], tags=tags)
        landmarks, weights = fit_kernel(embeddings, truth)
        model.head = EncoderHead(
            landmarks,
            (slopes[1] * weights).astype(np.float32),
            np.full(len(labels), slopes[0] / slope),
            slopes[0] * intercepts + bias,
            SHARPNESS,
            0.9,
            0.1,
        )
        hard = (confidence_of(shares, tags=tags) < 0.9) | ~familiar
        mixed = probabilities_of(slopes[0] * first + slopes[1] * second + bias, tags=tags)
        shares[hard] = mixed[hard]
    if tags:
        answers = [encode_set(labels[it] for it in np.flatnonzero(row > 0.5)) for row in shares]
    else:
        answers = [labels[it] for it in shares.argmax(axis=1)]
    confidences = confidence_of(shares, tags=tags)
    return Fit(model, rows[tested], answers, confidences, familiar, float(hard.mean()))
