"""What one axis is fitted on: texts with targets, descriptions of labels, and other traffic."""

from dataclasses import dataclass, field
from math import ceil

import numpy as np

from routelab.learn.arrays import Bools, Floats, Ints
from routelab.learn.axis import Label
from routelab.learn.corpus import Corpus
from routelab.learn.features import Features, build_features
from routelab.learn.lessons import prepare_lessons
from routelab.learn.splits import assign_folds
from routelab.learn.targets import AxisData, as_values, descriptions_of, labels_of, truth_of

NO_FOLD = -1

_FOLDS = 5
_ENOUGH_VALIDATED = 2000
_MOST_VALIDATED = 4000
_MOST_ENCODED = 16_000
"""Encoding is most of the time that training takes, and further texts add little."""
_MOST_UNLABELLED = 6000
_FEWEST_TO_CORRECT = 200
"""With fewer unlabelled texts than this, or than there are labels, correcting them gains nothing."""


@dataclass(frozen=True, eq=False)
class Examples:
    """Texts with a target come first, then descriptions, then texts with none."""

    labels: list[Label]
    features: Features
    truth: Bools
    """For the texts with a target, and the descriptions."""
    rows: Ints
    """Where the texts with a target are in the corpus."""
    folds: Ints
    """The fold that each text must be left out of, if any."""
    validated: Ints
    landmarks: Ints
    """The texts with a target that get encoded, ending with `validated`."""
    unlabelled: Ints
    embeddings: Floats | None
    """For `landmarks`, then `unlabelled`."""
    beliefs: Floats | None = None
    """If targets were corrected, the probability of each label on each validated text."""
    fold_truths: dict[int, Bools] = field(default_factory=dict)
    """If targets were corrected, what they would be without the labels in each fold."""

    def sample(self, rows: Ints, count: int, seed: int) -> Ints:
        """Sample from the rows that have a target, keeping those with rare labels."""
        shuffled = np.random.default_rng(seed).permutation(rows)
        return _evenly(shuffled, self.truth.argmax(axis=1), count)


def gather(corpus: Corpus, rows: Ints, traffic: Ints, data: AxisData, seed: int) -> Examples:
    """Collect the examples. `rows` have a label or a teacher's verdict; `traffic` has neither."""
    labels = data.labels()
    labelled = sum(labels[row] is not None for row in rows)
    unlabelled = len(rows) + len(traffic) - labelled
    is_choice = data.kind != "tags" and len({data.targets[row] for row in rows}) > 1
    # Without a label or an encoder, a corrector knows nothing that the model would not.
    can_correct = labelled if labelled < len(rows) else corpus.encoder is not None
    if is_choice and can_correct and unlabelled >= max(_FEWEST_TO_CORRECT, labelled / 2):
        return _corrected(corpus, np.union1d(rows, traffic), data, seed)
    return _as_given(corpus, rows, traffic, data, seed)


def _as_given(corpus: Corpus, rows: Ints, traffic: Ints, data: AxisData, seed: int) -> Examples:
    rng = np.random.default_rng(seed)
    values = as_values([data.targets[row] for row in rows], data.kind)
    labels = labels_of(values, data)
    descriptions, described = descriptions_of(labels, data)
    truth = np.vstack(
        [truth_of(values, labels, data.kind), described[:, None] == np.arange(len(labels))]
    )
    code_of: dict[Label, int] = {}
    strata = np.array([code_of.setdefault(value, len(code_of)) for value in values])
    folds = _folds(corpus.groups[rows], strata, seed)
    validated, landmarks = _validated_and_landmarks(folds, strata, len(described), rng)

    room = min(_MOST_UNLABELLED, _MOST_ENCODED + len(described) - len(landmarks))
    traffic = np.sort(rng.permutation(traffic)[: 0 if corpus.encoder is None else room])
    fold_of_group = np.full(corpus.groups.max() + 1, NO_FOLD)
    fold_of_group[corpus.groups[rows]] = folds
    folds = np.concatenate(
        [folds, np.full(len(described), NO_FOLD), fold_of_group[corpus.groups[traffic]]]
    )
    texts = [corpus.texts[row] for row in rows] + descriptions
    texts += [corpus.texts[row] for row in traffic]
    unlabelled = np.arange(len(truth), len(texts))
    embeddings = None
    if len(labels) > (data.kind != "tags"):
        embeddings = corpus.embed([texts[index] for index in (*landmarks, *unlabelled)])
    features = build_features(texts, corpus.boilerplate, len(labels))
    return Examples(
        labels, features, truth, rows, folds, validated, landmarks, unlabelled, embeddings
    )


def _corrected(corpus: Corpus, rows: Ints, data: AxisData, seed: int) -> Examples:
    """Every text gets the target that the labels and the teacher together make most likely."""
    lessons = prepare_lessons(corpus, rows, data, seed)
    rows, given, correction = lessons.rows, lessons.given, lessons.correct()
    descriptions, described = descriptions_of(lessons.labels, data)
    columns, has_label = np.arange(len(lessons.labels)), given >= 0

    def truth_from(scores: Floats, known: Bools) -> Bools:
        best = np.where(known, given, scores[: len(rows)].argmax(axis=1))
        truth: Bools = np.append(best, described)[:, None] == columns
        return truth

    beliefs = correction.probabilities()[: len(rows)]
    truth = truth_from(beliefs, has_label)
    beliefs[has_label] = truth[: len(rows)][has_label]
    strata = truth[: len(rows)].argmax(axis=1)
    folds = _folds_around_labels(corpus.groups[rows], strata, has_label, seed)
    rng = np.random.default_rng(seed)
    validated, landmarks = _validated_and_landmarks(folds, strata, len(described), rng, has_label)
    folds = np.append(folds, np.full(len(described), NO_FOLD))
    # A label has shaped its neighbours' targets, so a fair test of it needs targets made without it.
    fold_truths = {
        fold: truth_from(
            correction.scores(without=np.flatnonzero(folds[correction.labelled] == fold)),
            has_label & (folds[: len(rows)] != fold),
        )
        for fold in np.unique(folds[validated]).tolist()
    }
    texts = [*(corpus.texts[row] for row in rows), *descriptions]
    embeddings = corpus.embed([texts[index] for index in landmarks])
    return Examples(
        lessons.labels,
        lessons.features,
        truth,
        rows,
        folds,
        validated,
        landmarks,
        landmarks[:0],
        embeddings,
        beliefs[validated],
        fold_truths,
    )


def _validated_and_landmarks(
    folds: Ints,
    strata: Ints,
    descriptions: int,
    rng: np.random.Generator,
    first: Bools | None = None,
) -> tuple[Ints, Ints]:
    validated = rng.permutation(np.flatnonzero(folds != NO_FOLD))
    if first is not None:
        validated = validated[np.argsort(~first[validated], kind="stable")]
    validated = np.sort(validated[: _MOST_VALIDATED + _ENOUGH_VALIDATED])
    unvalidated = rng.permutation(np.flatnonzero(folds == NO_FOLD))
    others = _evenly(unvalidated, strata, _MOST_ENCODED - len(validated))
    return validated, np.concatenate([len(folds) + np.arange(descriptions), others, validated])


def _folds(groups: Ints, strata: Ints, seed: int) -> Ints:
    groups, ordinary = _ordinary_groups(groups)
    n_folds = max(_FOLDS, ceil(ordinary.sum() / _MOST_VALIDATED))
    dealt = assign_folds(groups[ordinary], strata[ordinary], n_folds, seed)
    # Further folds cost a fit each, and add little once a few thousand rows are validated.
    dealt[dealt > np.searchsorted(np.bincount(dealt).cumsum(), _ENOUGH_VALIDATED)] = NO_FOLD
    folds = np.full(len(groups), NO_FOLD)
    folds[ordinary] = dealt
    return folds


def _folds_around_labels(groups: Ints, strata: Ints, has_label: Bools, seed: int) -> Ints:
    """Choose folds that validate every label, and enough other texts to choose settings on."""
    groups, ordinary = _ordinary_groups(groups)
    drawn = np.random.default_rng(seed).random(groups.max() + 1) < _ENOUGH_VALIDATED / len(groups)
    drawn[groups[has_label]] = True
    kept = ordinary & drawn[groups]
    folds = np.full(len(groups), NO_FOLD)
    folds[kept] = assign_folds(groups[kept], (2 * strata + has_label)[kept], _FOLDS, seed)
    return folds


def _ordinary_groups(groups: Ints) -> tuple[Ints, Bools]:
    """A group that is much of the data would leave too little to fit on while it is validated."""
    ordinary = np.bincount(groups)[groups] <= len(groups) / 3
    if len(np.unique(groups[ordinary])) < _FOLDS:
        # An optimistic validation serves better than none, and so few groups certify nothing.
        return np.arange(len(groups)), np.ones(len(groups), dtype=bool)
    return groups, ordinary


def _evenly(rows: Ints, strata: Ints, count: int) -> Ints:
    """Take at most `count` rows, from each stratum in turn, so that rare labels lose none."""
    rows = rows[np.argsort(strata[rows], kind="stable")]
    rank = np.arange(len(rows)) - np.searchsorted(strata[rows], strata[rows])
    return np.sort(rows[np.argsort(rank, kind="stable")[:count]])
