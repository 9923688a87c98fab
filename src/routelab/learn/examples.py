"""The rows that one axis learns from: labelled texts, descriptions of labels, and traffic."""

import re
from dataclasses import dataclass
from math import ceil

import numpy as np

from routelab.learn.arrays import Bools, Floats, Ints
from routelab.learn.axis import Label
from routelab.learn.corpus import Corpus
from routelab.learn.splits import assign_folds
from routelab.learn.targets import AxisData, as_values, labels_of, truth_of

NO_FOLD = -1

_FOLDS = 5
_ENOUGH_VALIDATED = 2000
_MOST_VALIDATED = 4000
_MOST_ENCODED = 16_000
"""Encoding is most of the time that training takes, and further texts add little."""
_MOST_UNLABELLED = 6000
_NAME_PARTS = re.compile(r"[^\W_]+")


@dataclass(frozen=True, eq=False)
class Examples:
    """Labelled texts come first, then descriptions, then texts with no label."""

    labels: list[Label]
    texts: list[str]
    truth: Bools
    """For the labelled texts and the descriptions."""
    rows: Ints
    """Where the labelled texts are in the corpus."""
    folds: Ints
    """The fold that each text must be left out of, if any."""
    validated: Ints
    landmarks: Ints
    """The texts with a label that get encoded, ending with `validated`."""
    unlabelled: Ints
    embeddings: Floats | None
    """For `landmarks`, then `unlabelled`."""

    def sample(self, rows: Ints, count: int, seed: int) -> Ints:
        """Some of these rows that have a label, sparing the rare labels."""
        shuffled = np.random.default_rng(seed).permutation(rows)
        return _evenly(shuffled, self.truth.argmax(axis=1), count)


def gather(corpus: Corpus, rows: Ints, traffic: Ints, data: AxisData, seed: int) -> Examples:
    """`rows` have targets, and `traffic` may be read but has none."""
    rng = np.random.default_rng(seed)
    values = as_values([data.targets[row] for row in rows], data.kind)
    labels = labels_of(values, data)
    descriptions, described = _descriptions(labels, data)
    truth = np.vstack(
        [truth_of(values, labels, data.kind), described[:, None] == np.arange(len(labels))]
    )
    code_of: dict[Label, int] = {}
    strata = np.array([code_of.setdefault(value, len(code_of)) for value in values])

    folds = _folds(corpus.groups[rows], strata, seed)
    validated = np.flatnonzero(folds != NO_FOLD)
    validated = np.sort(rng.permutation(validated)[: _MOST_VALIDATED + _ENOUGH_VALIDATED])

    room = _MOST_ENCODED - len(validated)
    others = _evenly(rng.permutation(np.flatnonzero(folds == NO_FOLD)), strata, room)
    landmarks = np.concatenate([len(rows) + np.arange(len(described)), others, validated])
    room = 0 if corpus.encoder is None else min(_MOST_UNLABELLED, room - len(others))
    traffic = np.sort(rng.permutation(traffic)[:room])
    fold_of_group = np.full(corpus.groups.max() + 1, NO_FOLD)
    fold_of_group[corpus.groups[rows]] = folds

    texts = [corpus.texts[row] for row in rows] + descriptions
    texts += [corpus.texts[row] for row in traffic]
    unlabelled = np.arange(len(truth), len(texts))
    folds = np.concatenate(
        [folds, np.full(len(described), NO_FOLD), fold_of_group[corpus.groups[traffic]]]
    )
    embeddings = None
    if len(labels) > (data.kind != "tags"):
        embeddings = corpus.embed([texts[it] for it in (*landmarks, *unlabelled)])
    return Examples(labels, texts, truth, rows, folds, validated, landmarks, unlabelled, embeddings)


def _folds(groups: Ints, strata: Ints, seed: int) -> Ints:
    sizes = np.bincount(groups)
    # A group that is much of the data would leave too little to fit on while it is validated.
    ordinary = sizes[groups] <= len(groups) / 3
    if len(np.unique(groups[ordinary])) < _FOLDS:
        # A hopeful validation serves better than none, and so few groups certify nothing.
        groups, ordinary = np.arange(len(groups)), np.ones(len(groups), dtype=bool)
    n_folds = max(_FOLDS, ceil(ordinary.sum() / _MOST_VALIDATED))
    dealt = assign_folds(groups[ordinary], strata[ordinary], n_folds, seed)
    # Further folds cost a fit each, and add little once a few thousand rows are validated.
    dealt[dealt > np.searchsorted(np.bincount(dealt).cumsum(), _ENOUGH_VALIDATED)] = NO_FOLD
    folds = np.full(len(groups), NO_FOLD)
    folds[ordinary] = dealt
    return folds


def _descriptions(labels: list[Label], data: AxisData) -> tuple[list[str], Ints]:
    """A label's rubric, and a name that means something, each count as one more example."""
    found = []
    for column, label in enumerate(labels):
        if description := (data.descriptions or {}).get(label):
            found.append((description, column))
        if data.kind == "choice" and isinstance(label, str) and sum(map(str.isalpha, label)) > 3:
            found.append((" ".join(_NAME_PARTS.findall(label)), column))
    return [text for text, _ in found], np.array([column for _, column in found], dtype=int)


def _evenly(rows: Ints, strata: Ints, count: int) -> Ints:
    """At most `count` rows, taken from each stratum in turn so that rare labels lose none."""
    rows = rows[np.argsort(strata[rows], kind="stable")]
    rank = np.arange(len(rows)) - np.searchsorted(strata[rows], strata[rows])
    return np.sort(rows[np.argsort(rank, kind="stable")[:count]])
