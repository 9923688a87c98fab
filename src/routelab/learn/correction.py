"""Correcting a teacher's systematic errors with a few labels, to get a target for every text.

A student is fitted to the teacher by kernel ridge regression, which averages its noise away.
A second regression, on the labels, learns where that student is wrong. With no teacher, the second
one works alone. The model that serves is then fitted on the corrected targets of all the traffic.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import cholesky, solve, solve_triangular
from scipy.optimize import minimize_scalar, nnls
from scipy.special import log_softmax, softmax

from routelab.learn.arrays import Floats, Ints, Sparse
from routelab.learn.axis import centred, kernel_of
from routelab.learn.corpus import Corpus
from routelab.learn.features import Features


class Mix(NamedTuple):
    """How much two texts' similarity rests on their topic, their opening words and their terms."""

    topic: float
    opening: float
    terms: float


_MIXES = (Mix(0.77, 0.0, 0.23), Mix(0.45, 0.15, 0.4), Mix(0.25, 0.25, 0.5))
_TERMS_ONLY = Mix(0.0, 0.0, 1.0)
_FEWEST_TO_CHOOSE = 30
_MOST_TO_CHOOSE = 1000
_MOST_LABELS = 4000
_RIDGES = (0.1, 0.3, 0.7)
_USUAL_RIDGE = 0.3
_STUDENT_RIDGE = 0.3
_LANDMARKS = 2500
_USUAL_TRUST = (0.85, 0.1)
"""The weights of the student and of the teacher's own verdict, which decide where labels are few."""
_TRUST_PRIOR = 3.0
_USUAL_SHARPNESS = 7.0
_CHUNK = 2000


@dataclass(frozen=True, eq=False)
class TextSpace:
    """The kernel between any two texts."""

    terms: Sparse
    topic: Floats | None
    opening: Floats | None

    @classmethod
    def of(cls, corpus: Corpus, texts: Sequence[str], features: Features) -> "TextSpace":
        terms = sparse.csr_array(features.terms @ features.spelling, dtype=np.float32)
        norms = np.sqrt(terms.power(2).sum(axis=1)) + np.float32(1e-6)
        terms = sparse.csr_array(terms / norms[:, None])
        if corpus.encoder is None or (embeddings := corpus.embed(texts)) is None:
            return cls(terms, None, None)
        topic, opening = np.split(embeddings, [corpus.encoder.topic_width], axis=1)
        topic, opening = (centred(part, part.mean(axis=0)) for part in (topic, opening))
        return cls(terms, topic, opening if opening.size else topic)

    @property
    def mixes(self) -> tuple[Mix, ...]:
        return (_TERMS_ONLY,) if self.topic is None else _MIXES

    def kernel(self, rows: Ints, columns: Ints, mix: Mix) -> Floats:
        others, kernel = self.terms[columns], np.empty((len(rows), len(columns)), dtype=np.float32)
        # Common terms fill a sparse product, so they are multiplied as dense blocks.
        common = np.bincount(others.indices, minlength=others.shape[1]) > len(columns) / 16 + 1
        dense, rare = others[:, common].toarray().T, others[:, ~common].T.tocsr()
        for start in range(0, len(rows), _CHUNK):
            part = rows[start : start + _CHUNK]
            terms = self.terms[part]
            block = terms[:, common].toarray() @ dense + (terms[:, ~common] @ rare).toarray()
            block *= mix.terms
            for weight, points in ((mix.topic, self.topic), (mix.opening, self.opening)):
                if weight and points is not None:
                    block += weight * kernel_of(points[part] @ points[columns].T)
            kernel[start : start + _CHUNK] = block
        return kernel


class Teaching(NamedTuple):
    """Each array has an entry for every text."""

    targets: Floats
    """Texts by labels: the teacher's probabilities or its answer, and zeros where it gave none."""
    weights: Floats


@dataclass(frozen=True, eq=False)
class Correction:
    """The fit to one set of labels."""

    labelled: Ints
    truth: Floats
    mix: Mix
    ridge: float
    prior: Floats
    """Texts by labels: the scores that the teacher alone gives."""
    kernel: Floats
    """Texts by labelled texts."""
    inverse: Floats
    sharpness: float
    """The factor that turns scores into log-probabilities."""

    def scores(self, without: Ints | None = None) -> Floats:
        """For every text, from all labels or from all but those at the places in `without`."""
        weights = self.inverse @ (self.truth - self.prior[self.labelled])
        if without is not None and len(without):
            block = self.inverse[np.ix_(without, without)]
            weights -= self.inverse[:, without] @ solve(block, weights[without], assume_a="pos")
        scores: Floats = self.prior + self.kernel @ weights.astype(np.float32)
        return scores

    def probabilities(self) -> Floats:
        probabilities: Floats = softmax(self.sharpness * self.scores(), axis=1)
        return probabilities


class Corrector:
    """Keeps the student between fits, since the labelling queue fits again after every round."""

    def __init__(
        self, space: TextSpace, teaching: Teaching, groups: Ints, described: Ints, seed: int
    ) -> None:
        """`described` gives the label of each of the last texts, which are descriptions of labels."""
        self.space, self.teaching = space, teaching
        self._groups, self._described, self._seed = groups, described, seed
        self._students: dict[Mix, Floats] = {}

    def fit(self, labelled: Ints, labels: Ints) -> Correction:
        """`labels` gives, for each text at `labelled`, the column of its label."""
        count, width = self.teaching.targets.shape
        kept = np.sort(np.random.default_rng(self._seed).permutation(len(labels))[:_MOST_LABELS])
        real = len(kept)
        rows = np.append(labelled[kept], np.arange(count - len(self._described), count))
        truth = np.eye(width)[np.append(labels[kept], self._described)]
        groups = self._groups[rows[:real]]
        mix = self._choose_mix(rows[:real], truth[:real], groups)
        kernel = self.space.kernel(np.arange(count), rows, mix)
        hints = [self._student(mix), self.teaching.targets]

        fits = []
        for ridge in _RIDGES if _FEWEST_TO_CHOOSE <= real <= 1500 else (_USUAL_RIDGE,):
            inverse = np.linalg.inv(kernel[rows].astype(float) + ridge * np.eye(len(rows)))
            missed, *missed_hints = (
                _left_out_residuals(inverse, targets, groups)
                for targets in (truth, *(hint[rows] for hint in hints))
            )
            trust = _fit_trust(missed_hints, missed)
            missed = missed - np.tensordot(trust, missed_hints, 1)
            fits.append((float((missed**2).sum()), ridge, inverse, trust, missed))
        _, ridge, inverse, trust, missed = min(fits, key=lambda fit: fit[0])
        prior = np.tensordot(trust, hints, 1).astype(np.float32)
        sharpness = _fit_sharpness(truth[:real] - missed, labels[kept])
        return Correction(rows, truth, mix, ridge, prior, kernel, inverse, sharpness)

    def _choose_mix(self, rows: Ints, truth: Floats, groups: Ints) -> Mix:
        """The one under which the labels best predict each other. The teacher has no say."""
        mixes = self.space.mixes
        if len(mixes) == 1 or len(rows) < _FEWEST_TO_CHOOSE:
            return mixes[len(mixes) // 2]
        first = slice(_MOST_TO_CHOOSE)
        rows, truth, groups = rows[first], truth[first], groups[first]

        def error(mix: Mix) -> float:
            kernel = self.space.kernel(rows, rows, mix).astype(float)
            inverse = np.linalg.inv(kernel + _USUAL_RIDGE * np.eye(len(rows)))
            return float(
                (_left_out_residuals(inverse, truth - truth.mean(axis=0), groups) ** 2).sum()
            )

        return min(mixes, key=error)

    def _student(self, mix: Mix) -> Floats:
        """Kernel ridge regression on the teacher, through a sample of landmarks (Nyström's method)."""
        targets, weights = self.teaching
        if mix in self._students or not weights.any():
            return self._students.get(mix, targets)
        taught = np.random.default_rng(self._seed).permutation(np.flatnonzero(weights))
        landmarks = taught[:_LANDMARKS]
        kernel = self.space.kernel(np.arange(len(targets)), landmarks, mix)
        identity = np.eye(len(landmarks), dtype=np.float32)
        # The jitter lets a text be a landmark twice.
        root = cholesky(kernel[landmarks] + 0.01 * identity, check_finite=False)
        basis = solve_triangular(root, kernel.T, trans="T", overwrite_b=True, check_finite=False).T
        scale = np.sqrt(weights / weights[taught].mean(), dtype=np.float32)[:, None]
        weighted = basis * scale
        gram = weighted.T @ weighted + _STUDENT_RIDGE * identity
        solved = solve(gram, weighted.T @ (targets * scale), assume_a="pos", check_finite=False)
        self._students[mix] = basis @ solved
        return self._students[mix]


def _left_out_residuals(inverse: Floats, targets: Floats, groups: Ints) -> Floats:
    """For the first `len(groups)` rows, the residual of a fit without the row's whole group."""
    weights = (inverse @ targets)[: len(groups)]
    residuals: Floats = weights / np.diag(inverse)[: len(groups), None]
    names, sizes = np.unique(groups, return_counts=True)
    for name in names[sizes > 1]:
        rows = np.flatnonzero(groups == name)
        residuals[rows] = np.linalg.solve(inverse[np.ix_(rows, rows)], weights[rows])
    return residuals


def _fit_trust(hints: Sequence[Floats], target: Floats) -> Floats:
    pull = np.sqrt(_TRUST_PRIOR) * np.eye(len(hints))
    columns = np.vstack([np.column_stack([hint.ravel() for hint in hints]), pull])
    trust: Floats = nnls(columns, np.append(target.ravel(), pull @ _USUAL_TRUST))[0]
    return trust


def _fit_sharpness(scores: Floats, labels: Ints) -> float:
    def loss(power: float) -> float:
        logs = log_softmax(_USUAL_SHARPNESS * np.exp(power) * scores, axis=1)
        return float(2 * power**2 - logs[np.arange(len(labels)), labels].sum())

    return _USUAL_SHARPNESS * float(np.exp(minimize_scalar(loss, bounds=(-4, 2)).x))
