"""A judge for a weak and a strong model, learnt from which of them solved each text.

It ranks texts by expected gain, the strong model's outcome less the weak one's: a text that both
would fail is not worth a strong call. P("yes") falls as that gain rises, and is scaled to be the
chance that the weak model loses nothing.
"""

import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.linalg import cholesky, solve, solve_triangular
from scipy.optimize import minimize, nnls
from scipy.special import expit

from routelab.core.errors import TooLittleDataError
from routelab.core.verdict import WEAK_CORRECT
from routelab.learn.arrays import Bools, Floats, Ints, as_stored
from routelab.learn.axis import AxisModel, EncoderHead, centred, kernel_of
from routelab.learn.boilerplate import find_boilerplate
from routelab.learn.corpus import Corpus
from routelab.learn.features import Features, build_features
from routelab.learn.model import LocalModel, fingerprints
from routelab.learn.reading import BODY, CLOSING, read
from routelab.learn.related import find_groups
from routelab.learn.splits import assign_folds
from routelab.learn.unseen import UnseenAnswer, UnseenAnswers

FOLDS = 5
FEWEST_GROUPS = 50

# One outcome is mostly noise, so the default fit is heavily regularised. A lightly regularised
# one suits traffic whose words do predict the gain, and cross-validation weights the two.
_TERM_RIDGES, _KERNEL_RIDGES = (80.0, 3.0), (5.0, 0.5)
_USUAL_WEIGHTS = (0.6, 0.0)
_WEIGHT_PRIOR = 1.0
_EMPHASIS = {CLOSING: 2.5, BODY: 2.0}
"""A lexicon stresses the opening, where the intent is. Difficulty lies all through a text."""
_USUAL_RARITY = 4.0
_STEPS = 14
_LANDMARKS = 1500
_LEAST_SLOPE, _USUAL_SLOPE, _SLOPE_PRIOR = 1.0, 5.0, 0.05
_ALWAYS, _NEVER = 1e6, -2.0
"""A gate that every text passes, and a familiarity that none falls below."""
_YES_NO = np.array([-0.5, 0.5], dtype=np.float32)

_Ridge = tuple[Floats, Floats]
"""Weights, and the gain that each row was forecast to have by a fit without its fold."""


class JudgeTrainer:
    """The texts are grouped and embedded once, for the folds and the final model alike."""

    def __init__(
        self,
        texts: Sequence[str],
        weak: NDArray[Any],
        strong: NDArray[Any],
        sessions: Sequence[Hashable | None] | None = None,
        *,
        encoder: str | os.PathLike[str] | None,
        seed: int = 0,
        progress: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.groups = find_groups(texts, sessions) if len(texts) else np.zeros(0, dtype=int)
        if (count := len(np.unique(self.groups))) < FEWEST_GROUPS:
            raise TooLittleDataError(
                f"A judge needs outcomes for {FEWEST_GROUPS} unrelated texts, and there are "
                f"{count}. It takes thousands to route well."
            )
        self._gain = strong.astype(np.float32) - weak.astype(np.float32)
        self._seed, self._say = seed, progress
        self._corpus = Corpus(texts, self.groups, find_boilerplate(texts), encoder, progress)
        self._embeddings = self._corpus.embed(texts)
        if self._embeddings is not None and self._corpus.encoder is not None:
            self._embeddings = self._embeddings[:, : self._corpus.encoder.topic_width]
        self.notes = self._corpus.notes
        self.folds = assign_folds(self.groups, np.sign(self._gain).astype(int), FOLDS, seed)

    def cross_validate(self) -> Floats:
        """Return each text's P("yes") from a judge that was trained without its fold."""
        corpus, p_solve = self._corpus, np.empty(len(self.folds))
        for fold in range(FOLDS):
            self._say(f"Fitting a judge for fold {fold + 1} of {FOLDS}")
            model = self._fit(np.flatnonzero(self.folds != fold))
            for row in np.flatnonzero(self.folds == fold).tolist():
                scores = model.score_terms(read(corpus.texts[row], corpus.boilerplate))
                embedding = None if self._embeddings is None else self._embeddings[row]
                p_solve[row] = model.decide(scores, embedding).probabilities["yes"]
        return p_solve

    def train(
        self, preparation: Mapping[str, Any] | None = None, p_solve: Floats | None = None
    ) -> LocalModel:
        """Fit on every row. The model keeps `p_solve`, from `cross_validate`, for replays."""
        self._say("Fitting the judge on every row")
        corpus, model = self._corpus, self._fit(np.arange(len(self.folds)))
        if p_solve is not None:
            said = (
                UnseenAnswer("yes" if p >= 0.5 else "no", max(p, 1 - p), True)
                for p in p_solve.tolist()
            )
            model.unseen = UnseenAnswers.of(dict(zip(corpus.texts, said, strict=True)))
        return LocalModel(
            {WEAK_CORRECT: model},
            dict(preparation or {}),
            {WEAK_CORRECT: fingerprints(corpus.texts)},
            corpus.boilerplate,
            corpus.encoder if model.head else None,
        )

    def _fit(self, rows: Ints) -> AxisModel:
        corpus, gain = self._corpus, self._gain[rows]
        folds = assign_folds(self.groups[rows], gain.astype(int), FOLDS, self._seed + 1)
        features = build_features([corpus.texts[row] for row in rows], corpus.boilerplate, 2)
        fits = _fit_terms(features, gain, folds)
        if self._embeddings is not None:
            centre = self._embeddings[rows].mean(axis=0)
            points = centred(self._embeddings[rows], centre)
            drawn = np.random.default_rng(self._seed).permutation(len(rows))[:_LANDMARKS]
            landmarks = as_stored(points[drawn])
            similar = kernel_of(points @ landmarks.T)
            fits += _fit_kernel(similar, similar[drawn], gain, folds)

        forecasts = np.column_stack([forecast for _, forecast in fits])
        mix = _mix(forecasts, gain)
        slope, bias = _scale(forecasts @ mix, gain > 0)
        scaled = [
            np.float32(slope * weight) * fit[0] for weight, fit in zip(mix, fits, strict=True)
        ]
        split = len(_TERM_RIDGES)
        by_term, head = np.sum(scaled[:split], axis=0), None
        bias -= float(features.terms.mean(axis=0) @ by_term)
        if mix[split:].any():
            by_landmark = np.sum(scaled[split:], axis=0, dtype=np.float32)
            head = EncoderHead(
                centre=centre,
                basis=np.eye(len(centre), dtype=np.float32),
                landmarks=landmarks,
                weights=np.outer(by_landmark, _YES_NO),
                slopes=np.array([1.0, 1.0, 0.0]),
                bias=-float(similar.mean(axis=0) @ by_landmark) * _YES_NO.astype(float),
                novelty=np.zeros(2),
                gate=_ALWAYS,
                least_similarity=_NEVER,
            )
        return AxisModel(
            kind="yes_no",
            labels=["yes", "no"],
            threshold=0.0,
            lexicon=features.lexicon,
            table=as_stored(np.outer(by_term, _YES_NO)),
            bias=bias * _YES_NO.astype(float),
            least_known=_NEVER,
            head=head,
            facts={"n_fit": len(rows), "encoder_share": float(head is not None)},
        )


def _fit_terms(features: Features, gain: Floats, folds: Ints) -> list[_Ridge]:
    """Ridge regression by conjugate gradients on the dual, for every fold and ridge at once.

    The weights are the mean of the folds' own, so they have the scale that was validated.
    """
    matrix = features.terms @ features.spelling
    texts_with = np.bincount(matrix.indices, minlength=matrix.shape[1])
    kept = np.flatnonzero(texts_with > 1)
    scale: Floats = np.log(len(gain) / texts_with[kept]) / _USUAL_RARITY
    for mark, emphasis in _EMPHASIS.items():
        scale *= [
            emphasis if features.lexicon.terms[column].startswith(mark) else 1 for column in kept
        ]
    # The lightly regularised fit looks for a few common words, so it weights those more.
    common = (texts_with[kept] / len(gain)) ** 0.25 * 2
    scale = np.column_stack([scale, common]).repeat(FOLDS, axis=1).astype(np.float32)
    matrix = sparse.csr_array(matrix[:, kept], dtype=np.float32)

    ridges = np.repeat(_TERM_RIDGES, FOLDS).astype(np.float32)
    fitted = np.tile(folds[:, None] != np.arange(FOLDS), len(_TERM_RIDGES)).astype(np.float32)

    def centre(columns: Floats) -> Floats:
        offsets: Floats = columns - (fitted * columns).sum(axis=0) / fitted.sum(axis=0)
        return offsets

    residual = fitted * centre(gain[:, None])
    duals, direction = np.zeros_like(residual), residual
    size = (residual**2).sum(axis=0) + 1e-20
    for _ in range(_STEPS):
        image = fitted * centre(matrix @ (scale**2 * (matrix.T @ direction))) + ridges * direction
        step = size / ((direction * image).sum(axis=0) + 1e-20)
        duals, residual = duals + step * direction, residual - step * image
        size, previous = (residual**2).sum(axis=0) + 1e-20, size
        direction = residual + size / previous * direction
    weights = scale**2 * (matrix.T @ duals)
    forecasts = centre(matrix @ weights) * (1 - fitted)
    by_term = features.spelling[:, kept] @ weights
    parts = (slice(start, start + FOLDS) for start in range(0, len(ridges), FOLDS))
    return [(by_term[:, part].mean(axis=1), forecasts[:, part].sum(axis=1)) for part in parts]


def _fit_kernel(similar: Floats, among: Floats, gain: Floats, folds: Ints) -> list[_Ridge]:
    """Kernel ridge regression through a sample of landmarks (Nyström's method)."""
    # The jitter lets a text be a landmark twice.
    root = cholesky((among + among.T) / 2 + 0.01 * np.eye(len(among), dtype=np.float32))
    basis = solve_triangular(root, (similar - similar.mean(axis=0)).T, trans="T").T
    grams = [(part := basis[folds == fold]).T @ part for fold in range(FOLDS)]
    whole, identity = np.sum(grams, axis=0), np.eye(len(root), dtype=np.float32)
    fits: list[_Ridge] = []
    for ridge in _KERNEL_RIDGES:
        total, forecast = np.zeros(len(root), dtype=np.float32), np.empty(len(gain))
        for fold, gram in enumerate(grams):
            out = folds == fold
            target = basis.T @ (~out * (gain - gain[~out].mean()))
            weights = solve(whole - gram + ridge * identity, target, assume_a="pos")
            total, forecast[out] = total + weights, basis[out] @ weights
        fits.append((solve_triangular(root, total / FOLDS), forecast))
    return fits


def _mix(forecasts: Floats, gain: Floats) -> Floats:
    """Fit a non-negative weight for each forecast, shrunk towards the default weights."""
    usual = np.resize(_USUAL_WEIGHTS, forecasts.shape[1])
    prior = np.sqrt(_WEIGHT_PRIOR) * np.eye(len(usual))
    weights: Floats = nnls(
        np.vstack([forecasts, prior]), np.append(gain - gain.mean(), prior @ usual)
    )[0]
    return weights if weights.any() else usual


def _scale(forecast: Floats, lost: Bools) -> tuple[float, float]:
    """Platt scaling to the log-odds of a loss. The slope stays positive, so the order is kept."""
    target = np.where(lost, 1 - 1 / (lost.sum() + 2), 1 / ((~lost).sum() + 2))

    def loss(values: Floats) -> tuple[float, Floats]:
        logits, shift = values[0] * forecast + values[1], values[0] - _USUAL_SLOPE
        error = expit(logits) - target
        total = (np.logaddexp(0, logits) - target * logits).sum() + _SLOPE_PRIOR * shift**2 / 2
        return total, np.array([error @ forecast + _SLOPE_PRIOR * shift, error.sum()])

    bounds = [(_LEAST_SLOPE, None), (None, None)]
    slope, bias = minimize(loss, [_USUAL_SLOPE, 0.0], jac=True, bounds=bounds).x
    return float(slope), float(bias)
