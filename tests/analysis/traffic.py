"""Stores whose every true label is known, for simulating people who label."""

import json

import numpy as np
import pandas as pd

from routelab.core.hashing import text_hash
from routelab.evaluation.intervals import proportion
from routelab.lab.evidence import scores
from routelab.lab.evidence.evidence import load_evidence
from routelab.store import draws, schema
from routelab.store.bulk import insert_frame
from routelab.store.queries import Window

LABELS = 160
NAMES = ("a", "b", "c")


def synthetic(disagreement, gap, classifiers=2, size=20_000):
    """The true label, then each classifier's answer. The first leads the second by about `gap`."""
    rng = np.random.default_rng(0)
    truth = rng.integers(1, 6, size)
    answers = np.tile(np.where(rng.random(size) < 0.94, truth, truth % 5 + 1), (classifiers, 1))
    split = int(disagreement * size)
    lead = gap / disagreement
    patterns = [(1, 0, 1), (0, 1, 0), (0, 0, 0), (1, 1, 0)]
    rest = 0.1 if classifiers == 2 else 0.2
    shares = [(1 - rest + lead) / 2, (1 - rest - lead) / 2, 0.1, rest - 0.1]
    right = np.array(patterns)[rng.choice(4, split, p=np.abs(shares) / np.abs(shares).sum())]
    for index in range(classifiers):
        own = truth[:split]
        answers[index, :split] = np.where(right[:, index], own, (own + index) % 5 + 1)
    return np.column_stack([truth, *answers])


def recorded(path, classifiers):
    rows = pd.DataFrame(map(json.loads, path.read_text(encoding="utf-8").splitlines()))
    table = rows.pivot(index=["text", "label"], columns="classifier", values="verdict")
    names = table.reset_index()[["label", *classifiers]].to_numpy()
    return np.unique(names, return_inverse=True)[1].reshape(names.shape) + 1


class Traffic:
    """Rows drawn from a population, put straight into a store."""

    def __init__(self, lab, population, rng, capacity=5000):
        self.lab, self.population, self.rng = lab, population, rng
        ids = np.arange(1, capacity + 1)
        bodies = [f"text {it}" for it in ids]
        texts = {"id": ids, "hash": list(map(text_hash, bodies)), "body": bodies}
        names = [f"label {it}" for it in range(1, LABELS + 1)]
        with lab.store.write_or_create() as connection:
            for table, columns in (
                (schema.axes, {"name": ["domain"]}),
                (schema.label_names, {"axis_id": 1, "key": names, "name": names}),
                (schema.classifiers, {"name": NAMES, "type": "llm", "version": ""}),
                (schema.texts, texts),
            ):
                insert_frame(connection, table, pd.DataFrame(columns))
        self.clear()

    def clear(self):
        self.rows = self.population[:0]
        with self.lab.store.write() as connection:
            for name in ("assignments", "draws", "rounds", "labels", "verdicts", "items"):
                connection.execute(schema.metadata.tables[name].delete())

    def add(self, size, classifiers=None, population=None):
        source = self.population if population is None else population
        ids = len(self.rows) + 1 + np.arange(size)
        self.rows = np.vstack([self.rows, source[self.rng.integers(len(source), size=size)]])
        columns = {"id": ids, "id_source": "", "external_id": ids.astype(str), "text_id": ids}
        self._insert(schema.items, columns | {"cut": False, "seen_at": ids})
        for number in classifiers or range(1, self.rows.shape[1]):
            self.judge(number, ids)

    def judge(self, number, ids):
        columns = {"item_id": ids, "axis_id": 1, "classifier_id": number, "outcome": 0}
        flags = {"in_sample": False, "sampled": False}
        self._insert(schema.verdicts, columns | flags | {"value_id": self.rows[ids - 1, number]})

    def work(self, size, stop=None, skip=0.0):
        """One round, answered from the top in one write where a person would make many."""
        cards = self.lab.label(size).cards()[:stop]
        ids = np.array([card.item for card in cards], dtype=int)
        skipped = self.rng.random(len(ids)) < skip
        kept = ids[~skipped]
        columns = {"item_id": kept, "axis_id": 1, "value_id": self.rows[kept - 1, 0]}
        self._insert(schema.labels, columns | {"source": "queue", "labelled_at": 1})
        with self.lab.store.write() as connection:
            if skipped.any():
                draws.set_state(connection, 1, ids[skipped], schema.SKIPPED)
            draws.set_state(connection, 1, kept, schema.LABELLED)

    def name_of(self, item):
        return f"label {self.rows[item - 1, 0]}"

    def import_labels(self, ids):
        path = self.lab.store.path.with_name("labels.csv")
        pd.DataFrame({"id": ids, "label": map(self.name_of, ids)}).to_csv(path, index=False)
        self.lab.import_(path)

    def import_mistakes(self, share):
        """What someone collects from complaints: some of the first classifier's mistakes."""
        wrong = self.rows[:, 0] != self.rows[:, 1]
        self.import_labels(np.flatnonzero(wrong & (self.rng.random(len(wrong)) < share)) + 1)

    def evidence(self, lab=None):
        with (lab or self.lab).store.read() as connection:
            return load_evidence(connection, None, Window(), columns=("latency_ms", "cost_usd"))

    def _insert(self, table, columns):
        with self.lab.store.write() as connection:
            insert_frame(connection, table, pd.DataFrame(columns))


def estimates(evidence):
    """The first two classifiers' accuracies and their difference, each with its interval."""
    pair = [evidence.classifiers[name] for name in NAMES[:2]]
    found = []
    for judged in pair:
        rows, design = evidence.labelled(judged.at, judged.weight)
        found.append(proportion(judged.right[rows], design))
    return np.array([*found, scores.score_pair(evidence, *pair)[1].difference])


def true_figures(rows):
    first, second = (rows[:, 1:3] == rows[:, :1]).mean(axis=0)
    return np.array([first, second, first - second])
