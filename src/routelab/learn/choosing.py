"""Which texts to label next, so that a model learns most and can then be certified."""

import numpy as np
from scipy.special import expit

from routelab.learn.arrays import Bools, Floats, Ints
from routelab.learn.correction import Correction, Corrector

_CANDIDATES = 1200
_CANDIDATES_PER_PICK = 4
_JITTER = 0.2
_DISAGREEMENT_SCALE = 0.08
_MOST_SAMPLING_WEIGHT = 3.0
"""With more, one disagreement that nobody foresaw would outweigh dozens that were drawn on purpose."""
_FIRST_LABELS, _FIRST_SHARE, _LATER_SHARE = 300, 0.4, 0.06


def labels_to_certify(labels: int) -> int:
    """How many of this many labels should be random, and held out for the certificate."""
    first = min(labels, _FIRST_LABELS)
    return round(_FIRST_SHARE * first + _LATER_SHARE * (labels - first))


def most_instructive(
    corrector: Corrector, correction: Correction, allowed: Bools, count: int, seed: int
) -> Ints:
    """Up to `count` of the allowed texts, the best first.

    Among the texts whose two best labels are close, each pick is the one whose label would most
    reduce the variance of the others' scores. So picks are typical, and unlike each other.
    """
    scores = correction.scores()[: len(allowed)]
    ranked = np.sort(scores, axis=1)
    margin = ranked[:, -1] - ranked[:, -min(2, ranked.shape[1])] + 1e-6
    rows = np.flatnonzero(allowed)
    noise = np.exp(_JITTER * np.random.default_rng(seed).standard_normal(len(rows)))
    rows = rows[np.argsort(margin[rows] * noise)[: max(_CANDIDATES, _CANDIDATES_PER_PICK * count)]]
    if not len(rows):
        return rows
    known = correction.kernel[rows]
    covariance = corrector.space.kernel(rows, rows, correction.mix)
    covariance -= (known @ correction.inverse @ known.T).astype(np.float32)
    doubt = np.exp(-((margin[rows] / np.median(margin[rows])) ** 2) / 2).astype(np.float32)
    picks: list[int] = []
    for _ in range(min(count, len(rows))):
        variance = np.diag(covariance) + correction.ridge
        gain = doubt * ((covariance * covariance) @ doubt) / variance
        gain[picks] = -1
        picks.append(pick := int(gain.argmax()))
        explained = covariance[pick] / np.sqrt(variance[pick])
        covariance -= np.outer(explained, explained)
    return rows[picks]


def certificate_sampling_weights(correction: Correction, call: Ints) -> Floats:
    """Larger where the model is likely to answer differently from the call.

    `call` has the column of the call's answer on each text, or -1 where it gave none. Only
    disagreements tell the certificate anything, but every text keeps a share, so that the same
    labels give unbiased accuracies.
    """
    scores = correction.scores()[: len(call)]
    is_call = np.arange(scores.shape[1]) == call[:, None]
    own = np.where(is_call, scores, -1).max(axis=1)
    lead = np.where(is_call, -1, scores).max(axis=1) - own
    weights: Floats = 1 + expit(lead / _DISAGREEMENT_SCALE) * (_MOST_SAMPLING_WEIGHT - 1)
    return weights
