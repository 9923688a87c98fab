"""One axis's texts, labels and teacher, coded for a `Corrector`."""

from dataclasses import dataclass

import numpy as np

from routelab.learn.arrays import Ints
from routelab.learn.axis import Label
from routelab.learn.corpus import Corpus
from routelab.learn.correction import Correction, Corrector, Teaching, TextSpace
from routelab.learn.features import Features, build_features
from routelab.learn.targets import AxisData, as_values, descriptions_of, labels_of

MOST_TEXTS = 30_000
"""Every text that is corrected must be encoded, which takes about a millisecond."""
_LEAST_WEIGHT = 0.05


@dataclass(frozen=True, eq=False)
class Lessons:
    rows: Ints
    """Where the texts are in the corpus. The descriptions of labels follow them."""
    labels: list[Label]
    given: Ints
    """For each text, the column of its label, or -1."""
    features: Features
    corrector: Corrector

    def correct(self) -> Correction:
        labelled = np.flatnonzero(self.given >= 0)
        return self.corrector.fit(labelled, self.given[labelled])


def prepare_lessons(corpus: Corpus, rows: Ints, data: AxisData, seed: int) -> Lessons:
    """From the texts at `rows`. Past `MOST_TEXTS`, labelled and taught ones are kept first."""
    given, verdicts = data.labels(), data.teacher_verdicts()
    rank = np.array([(given[row] is None) + (verdicts[row] is None) / 2 for row in rows])
    rank += np.random.default_rng(seed).random(len(rows)) / 2
    rows = np.sort(rows[np.argsort(rank)[:MOST_TEXTS]])
    values = [value for row in rows for value in (given[row], verdicts[row]) if value is not None]
    labels = labels_of(as_values(values, data.kind), data)
    column_of = {label: column for column, label in enumerate(labels)}
    descriptions, described = descriptions_of(labels, data)
    texts = [*(corpus.texts[row] for row in rows), *descriptions]

    targets = np.zeros((len(texts), len(labels)), dtype=np.float32)
    confidence = np.zeros(len(texts))
    for place, row in enumerate(rows.tolist()):
        if verdicts[row] is None:
            continue
        stored = data.teacher_probabilities[row] if data.teacher_probabilities else None
        for label, probability in (stored or {}).items():
            if label in column_of:
                targets[place, column_of[label]] = probability
        # Half of the weight stays on the answer, since some teachers' probabilities are very flat.
        targets[place, column_of[verdicts[row]]] += targets[place].sum() or 1
        targets[place] /= targets[place].sum()
        confidence[place] = (
            np.nan if data.teacher_confidence is None else data.teacher_confidence[row]
        )
    is_taught, known = targets.any(axis=1), confidence[confidence > 0]
    squared = np.nan_to_num(confidence, nan=known.mean() if len(known) else 1) ** 2
    weights = np.where(is_taught, np.maximum(squared, _LEAST_WEIGHT * (squared.max() or 1)), 0.0)

    features = build_features(texts, corpus.boilerplate, len(labels))
    space = TextSpace.of(corpus, texts, features)
    corrector = Corrector(space, Teaching(targets, weights), corpus.groups[rows], described, seed)
    columns = np.array([column_of.get(given[row], -1) for row in rows], dtype=np.int64)
    return Lessons(rows, labels, columns, features, corrector)
