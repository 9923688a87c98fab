"""Topics from bare texts: what the first 300 labels are worth, and how long 100,000 prompts take.

OMP_NUM_THREADS=1 python -m tests.benchmarks.discover [labels] [speed] [peer]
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
from routelab.lab.discover.placing import topics_of
from routelab.lab.labelling.choosers import chooser_for
from routelab.lab.labelling.drawing import draw_whole_round
from routelab.lab.labelling.rounds import RoundOptions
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


def speed():
    for count in (PEER_PROMPTS, PROMPTS):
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


if __name__ == "__main__":
    parts = {part.__name__: part for part in (labels, speed, peer)}
    for name in sys.argv[1:] or parts:
        parts[name]()
