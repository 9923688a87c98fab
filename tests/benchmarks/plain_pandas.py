"""What a user would write with pandas and SciPy for the figures that routelab reports.

Its intervals are closed-form, and take no account of sessions, near-duplicates or label weights.
"""

import sqlite3
from contextlib import closing
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.stats import binomtest, sem
from sklearn.metrics import roc_auc_score

TABLES = """FROM verdicts v JOIN classifiers c ON c.id = v.classifier_id
    LEFT JOIN label_names said ON said.id = v.value_id
    LEFT JOIN labels l ON l.item_id = v.item_id AND l.axis_id = v.axis_id
    LEFT JOIN label_names truth ON truth.id = l.value_id"""
ANSWERS = "c.name AS classifier, said.name AS verdict, truth.name AS label"


def read(path, query):
    with closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as connection:
        return pd.read_sql(query, connection)


def share(hits):
    test = binomtest(int(hits.sum()), len(hits))
    return test.statistic, *test.proportion_ci()


def mean(values):
    centre, margin = values.mean(), 1.96 * sem(values)
    return centre, centre - margin, centre + margin


def compare(path):
    rows = read(path, f"SELECT v.item_id, {ANSWERS}, v.outcome, v.latency_ms, v.cost_usd {TABLES}")
    rows["right"] = rows["verdict"] == rows["label"]
    found = {}
    for name, own in rows.groupby("classifier"):
        table = pd.crosstab(own["label"], own["verdict"].fillna("none"))
        hits = pd.Series({label: table.loc[label, label] for label in table.index})
        found[name] = {
            "accuracy": share(own["right"]),
            "accuracy_when_answered": share(own["right"][own["verdict"].notna()]),
            "macro_f1": [(2 * hits / (table.sum(axis=0) + table.sum(axis=1))).mean()],
            "failure_rate": share(own["outcome"] == 3),
            "latency_ms_p50": own["latency_ms"].quantile([0.5, 0.95]).tolist(),
            "cost_usd_per_1000": [own["cost_usd"].mean() * 1000],
        }
    wide = rows.pivot(index="item_id", columns="classifier", values=["right", "verdict"])
    right, said = wide["right"].astype(bool), wide["verdict"]
    for a, b in combinations(right, 2):
        table = pd.crosstab(right[a], right[b])
        wins, losses = table.loc[True, False], table.loc[False, True]
        gap = mean(right[a].astype(int) - right[b])
        found[a, b] = gap, binomtest(wins, wins + losses).pvalue, share(said[a] == said[b])
    return found


def ece(confidence, right):
    bins = pd.cut(confidence, np.linspace(0, 1, 11) + 1e-10)
    return (right - confidence).groupby(bins).sum().abs().sum() / len(right)


def calibration(path):
    rows = read(path, f"SELECT {ANSWERS}, l.value_id, v.confidence, v.probabilities {TABLES}")
    found = {}
    for name, own in rows.dropna(subset="confidence").groupby("classifier"):
        right, confidence = own["verdict"] == own["label"], own["confidence"]
        of_truth, squares = confidence.where(right, 1 - confidence), (confidence - right) ** 2
        if own["probabilities"].notna().all():
            pairs = np.frombuffer(b"".join(own["probabilities"]), "<i4,<f8").reshape(len(own), -1)
            is_truth = pairs["f0"] == own[["value_id"]].to_numpy()
            of_truth, squares = pairs["f1"][is_truth], ((pairs["f1"] - is_truth) ** 2).sum(axis=1)
        found[name] = {
            "accuracy": share(right),
            "ece": [ece(confidence, right)],
            "auroc": [roc_auc_score(right, confidence)],
            "brier": mean(squares),
            "nll": mean(-np.log(np.maximum(of_truth, 1e-6))),
        }
    return found


def verdicts(path):
    """The columns of `Workbench.verdicts`, with times and probabilities left as they are stored."""
    query = f"""SELECT i.external_id, t.body, a.name AS axis, {ANSWERS}, c.type, v.confidence,
        v.probabilities, v.latency_ms, v.cost_usd, v.outcome, v.score, c.version,
        v.model_version_id, v.in_sample, l.chance, l.chosen, v.sampled, v.judged_at, v.rationale,
        v.reason_code, i.session, i.timestamp, i.id_source, i.cut, i.system_id {TABLES}
        JOIN items i ON i.id = v.item_id JOIN axes a ON a.id = v.axis_id
        LEFT JOIN texts t ON t.id = i.text_id"""
    return read(path, query)
