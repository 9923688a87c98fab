"""Topics from bare texts: what the first 300 labels are worth, and how long 100,000 prompts take.

OMP_NUM_THREADS=1 python -m tests.benchmarks.discover [labels] [speed] [peer] [bias]
"""

import os
import resource
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import normalized_mutual_info_score

from routelab import Workbench
from routelab.core.progress import Progress
from routelab.evaluation.intervals import proportion
from routelab.evaluation.queue import random_keys
from routelab.lab.discover.placing import topics_of
from routelab.lab.evidence.evidence import load_evidence
from routelab.lab.labelling.choosers import chooser_for
from routelab.lab.labelling.drawing import draw_whole_round
from routelab.lab.labelling.rounds import RoundOptions
from routelab.store import schema
from routelab.store.queries import Window
from tests.benchmarks.local_peers import MiniLm, load
from tests.benchmarks.training_queue import ROUND, answer

LABELS, DRAWS = 300, 3
PROMPTS, PEER_PROMPTS = 100_000, 5000


def stored(folder, texts):
    lab = Workbench(Path(folder, "store.db"), progress=False)
    lab.import_(pd.DataFrame({"id": range(len(texts)), "text": list(texts)}))
    return lab


def journey(name, draw, discovers):
    """Import bare texts, answer the queue with the data set's labels, train, and test."""
    rows, test = load(name, "train").sample(frac=1, random_state=draw), load(name, "test")
    truth, given = rows["label"].tolist(), []
    with tempfile.TemporaryDirectory() as folder, stored(folder, rows["text"]) as lab:
        if discovers:
            lab.discover()
        options = RoundOptions(None, ROUND, (), Window(), True)
        chooser = chooser_for(lab.store, options, Progress())
        for _ in range(LABELS // ROUND):  # The rounds of `lab.label`, each answered in one write.
            drawn = draw_whole_round(lab.store, options, chooser)
            answer(lab, drawn, list(drawn.ranks), truth)
            given.extend(truth[item - 1] for item in drawn.ranks)
        assert len(lab.labels()) == LABELS
        (answers,) = lab.train().model.classify_batch(test["text"]).values()
    right = test["label"] == [said.value for said in answers]
    is_outside = test["label"] == "oos"
    return {
        "accuracy": 100 * right.mean(),
        "in scope": 100 * right[~is_outside].mean(),
        "out of scope": 100 * right[is_outside].mean(),
        "oos labels": given.count("oos"),
        "labels missed": len(set(truth).difference(given)),
    }


def labels():
    for name in ("dolly-15k", "clinc150"):
        for queue, discovers in (("discover", True), ("random", False)):
            found = pd.DataFrame(journey(name, draw, discovers) for draw in range(DRAWS))
            found.loc["mean"] = found.mean()
            print(name, queue, found.dropna(axis=1).round(1), sep="\n", flush=True)


def many_prompts(count):
    """Distinct prompts of Dolly, CLINC150 and Banking77, a fifth in an agent's wrapping."""
    rows = pd.concat(
        load(name, "train").assign(kind=lambda rows, name=name: rows.get("domain", name))
        for name in ("dolly-15k", "clinc150", "banking77")
    ).sample(count, replace=True, random_state=0)
    reminder = (
        "<system-reminder>" + "Follow the project's conventions. " * 60 + "</system-reminder>"
    )
    return rows["kind"].to_numpy(), [
        f"{reminder * (at % 5 == 0)}{text} (ticket {at})" for at, text in enumerate(rows["text"])
    ]


def timed(title, work):
    wall, cpu = time.perf_counter(), time.process_time()
    result = work()
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{title}: {cpu:.1f} CPU s, {wall:.1f} s, peak {peak:.0f} MB", flush=True)
    return result


def speed(counts=(PEER_PROMPTS, PROMPTS)):
    for count in counts:
        kinds, texts = many_prompts(count)
        with (
            tempfile.TemporaryDirectory() as folder,
            patch.dict(os.environ, ROUTELAB_CACHE=folder),
            stored(folder, texts) as lab,
        ):
            found = timed(f"{count:,} prompts, cold cache", lab.discover)
            timed("again", lab.discover)
            timed("opening the queue", lambda lab=lab: lab.label(LABELS).release())
            topics = topics_of(lab.store, range(1, count + 1))
        print(
            len(found.frame), "topics, NMI", round(normalized_mutual_info_score(kinds, topics), 3)
        )


def peer():
    """MiniLM on every prompt as it came, k-means, and c-TF-IDF for the words."""
    kinds, texts = many_prompts(PEER_PROMPTS)

    def work():
        clusters = KMeans(24, random_state=0).fit_predict(MiniLm().embed(texts))
        joined = pd.Series(texts).groupby(clusters).agg(" ".join)
        counts = CountVectorizer(stop_words="english").fit_transform(joined).toarray()
        rarity = np.log1p(counts.sum(axis=1).mean() / counts.sum(axis=0))
        return clusters, np.argsort(-counts / counts.sum(axis=1, keepdims=True) * rarity)[:, :10]

    clusters, _ = timed(f"MiniLM and k-means, {PEER_PROMPTS:,} prompts", work)
    print("NMI", round(normalized_mutual_info_score(kinds, clusters), 3))


def bias(draws=200, size=60):
    """The weighted share right of a classifier that is wrong on the less typical requests."""
    rows = load("clinc150", "train").sample(400, random_state=0)
    with tempfile.TemporaryDirectory() as folder, stored(folder, rows["text"]) as lab:
        lab.discover()
        options = RoundOptions(None, size, (), Window(), True)
        chooser = chooser_for(lab.store, options, Progress())
        plan, found = chooser.plan(size), []
        right = np.random.default_rng(0).random(len(rows)) < 0.5
        right[np.array(plan.picks) - 1] = True
        for stream in range(1, draws + 1):
            with lab.store.write() as connection:
                for table in (schema.draws, schema.rounds, schema.labels):
                    connection.execute(table.delete())
            keys = lambda ids, _, own=stream: random_keys(ids, own)  # noqa: E731
            with patch("routelab.lab.labelling.rounds.random_keys", keys):
                drawn = chooser.draw(plan, size)
            answer(lab, drawn, list(drawn.ranks), rows["label"].tolist())
            with lab.store.read() as connection:
                evidence = load_evidence(connection, None, Window())
            at = np.flatnonzero(evidence.label)
            share = proportion(right[at], evidence.design_of_labels(at))
            found.append([*share[:3], right[evidence.any_label != 0].mean()])
    value, low, high, plain = 100 * (np.transpose(found) - right.mean())
    print(
        f"Bias {value.mean():+.1f} ± {value.std() / np.sqrt(draws):.1f} points, intervals cover "
        f"{np.mean((low <= 0) & (high >= 0)):.1%}, bias of the plain share {plain.mean():+.1f}"
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (labels, speed, peer, bias)}
    for name in sys.argv[1:] or parts:
        parts[name]()
