"""Topics from bare texts: what the first 300 labels are worth, and how long 100,000 prompts take.

OMP_NUM_THREADS=1 python -m tests.benchmarks.discover [labels] [speed] [peer] [new] [bias]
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

LABELS, DRAWS = 300, {"dolly-15k": 5, "clinc150": 3}
PROMPTS, PEER_PROMPTS = 100_000, 5000


def stored(folder, texts):
    lab = Workbench(Path(folder, "store.db"), progress=False)
    lab.import_(pd.DataFrame({"id": range(len(texts)), "text": list(texts)}))
    return lab


def journey(name, draw, discovers):
    """Import bare texts, answer the queue with the data set's labels, train, and test."""
    rows, test = load(name, "train").sample(frac=1, random_state=draw), load(name, "test")
    truth, given = rows["label"].tolist(), set()
    with tempfile.TemporaryDirectory() as folder, stored(folder, rows["text"]) as lab:
        if discovers:
            lab.discover()
        options = RoundOptions(None, ROUND, (), Window(), True)
        chooser = chooser_for(lab.store, options, Progress())
        for _ in range(LABELS // ROUND):  # The rounds of `lab.label`, each answered in one write.
            drawn = draw_whole_round(lab.store, options, chooser)
            answer(lab, drawn, list(drawn.ranks), truth)
            given.update(truth[item - 1] for item in drawn.ranks)
        assert len(lab.labels()) == LABELS
        (answers,) = lab.train().model.classify_batch(test["text"]).values()
    right = test["label"] == [said.value for said in answers]
    return 100 * right.mean(), 100 * right[test["label"] != "oos"].mean(), len({*truth} - given)


def labels():
    for name, draws in DRAWS.items():
        found = []
        for draw in range(draws):
            found.append([journey(name, draw, discovers) for discovers in (True, False)])
            print(name, draw, np.round(found[-1], 1).tolist(), flush=True)
        means, errors = np.mean(found, axis=0), np.std(found, axis=0, ddof=1) / np.sqrt(draws)
        for arm, mean, error in zip(("discover", "random"), means, errors, strict=True):
            print(
                name, arm, "accuracy, in scope, labels missed:", mean.round(1), "±", error.round(1)
            )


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


def new():
    """Withhold one of CLINC150's domains at first, or let it grow, and see what is called new."""
    rows = load("clinc150", "train").query("label != 'oos'")
    for is_withheld in (True, False):
        counts = []
        for draw, domain in enumerate(sorted(set(rows["domain"]))):
            mixed = rows.sample(frac=1, random_state=draw)
            first, later = mixed[:3000], mixed[-1000:]
            if is_withheld:
                first = first[first["domain"] != domain]
            else:
                later = pd.concat([later[:600], mixed[3000:-1000].query("domain == @domain")[:400]])
            with tempfile.TemporaryDirectory() as folder, stored(folder, first["text"]) as lab:
                lab.discover()
                lab.import_(later[["text"]].assign(id=range(3000, 4000)))
                added = lab.discover().frame.query("new")["topic"]
                is_new = (
                    topics_of(lab.store, np.arange(1000) + len(first) + 1).isin(added).to_numpy()
                )
            is_own = (later["domain"] == domain).to_numpy()
            counts.append([len(added) > 0, is_own.sum(), (is_new & is_own).sum(), is_new.sum()])
        runs, own, own_new, all_new = np.sum(counts, axis=0)
        print(
            f"{'Withheld' if is_withheld else 'Grown'}: new topics in {runs} of {len(counts)} runs, "
            f"with {own_new} of the domains' {own} requests and {all_new - own_new} others",
            flush=True,
        )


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
    parts = {part.__name__: part for part in (labels, speed, peer, new, bias)}
    for name in sys.argv[1:] or parts:
        parts[name]()
