"""A local model from a teacher and few labels, on the test splits, as the mean of three draws.

OMP_NUM_THREADS=1 python -m tests.benchmarks.few_labels [queue] [random] [gpt] [speed]
"""

import sys
import tempfile
import time
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from routelab import Workbench
from tests.benchmarks.local_peers import DATA, MiniLm, load

SETS, DRAWS = ("banking77", "dolly-15k"), range(3)


@cache
def with_teacher(name, split):
    verdicts = pd.read_csv(DATA / f"teacher-verdicts/{name}.csv.gz").query("split == @split")
    return load(name, split).join(verdicts.set_index("row")[["verdict", "confidence"]], how="inner")


def with_gpt():
    """All training texts are traffic, and the LLM judged a tenth of them."""
    verdicts = pd.read_csv(DATA / "banking77-gpt/verdicts.csv").drop_duplicates("text")
    return load("banking77", "train").join(verdicts.set_index("text")["verdict"], on="text")


def stored(folder, traffic, labels, draw):
    """A store with the traffic in a random order, and its first `labels` requests labelled."""
    rows = traffic.sample(frac=1, random_state=draw).reset_index(drop=True)
    rows["id"], taught = rows.index, rows["verdict"].notna()
    table = rows.assign(
        label=rows["label"].where(rows.index < labels),
        classifier=np.where(taught, "teacher", None),
        type=np.where(taught, "llm", None),
    )
    table.to_csv(path := Path(folder, "traffic.csv"), index=False)
    lab = Workbench(Path(folder, "store.db"), progress=False)
    lab.import_(path)
    return lab, rows


def measure(trained, test):
    (answers,) = trained.model.classify_batch(test["text"]).values()
    said = np.array([answer.value for answer in answers])
    declined = np.array([answer.declined for answer in answers])
    return {
        "alone": np.mean(said == test["label"]),
        "served": np.mean(np.where(declined, test["verdict"], said) == test["label"]),
        "answered": 1 - declined.mean(),
        "certified": float(trained["certified"]),
    }


def show(title, results):
    means = pd.DataFrame(results).mean()
    print(
        f"{title}: {', '.join(f'{key} {100 * value:.1f}' for key, value in means.items())}",
        flush=True,
    )


@cache
def embeddings(name, split):
    return MiniLm().embed(with_teacher(name, split)["text"].tolist())


def usual_recipe(name, labels, draw):
    """MiniLM with logistic regression on the teacher's verdicts, random labels overriding."""
    train = with_teacher(name, "train")
    has_label = np.random.default_rng(draw).permutation(len(train)) < labels
    targets = np.where(has_label, train["label"], train["verdict"])
    model = LogisticRegression(C=30, max_iter=1000).fit(embeddings(name, "train"), targets)
    return np.mean(model.predict(embeddings(name, "test")) == with_teacher(name, "test")["label"])


def queue():
    for name in SETS:
        results, test = {300: [], 1000: []}, with_teacher(name, "test")
        for draw in DRAWS:
            with tempfile.TemporaryDirectory() as folder:
                lab, rows = stored(folder, with_teacher(name, "train"), 0, draw)
                for more in (300, 700):
                    cards = lab.label(more, teacher="teacher")
                    while card := cards.current:
                        cards.label(rows["label"][int(card.id)])
                    total = len(lab.labels())
                    found = measure(lab.train(teacher="teacher", seed=draw), test)
                    results[total].append(found | {"usual recipe": usual_recipe(name, total, draw)})
        for labels, found in results.items():
            show(f"{name}, {labels} labels from the queue", found)


def by_random_labels(title, traffic, test, alone=True):
    for labels in (0, 100, 300, 1000, 3000):
        results = []
        for draw in DRAWS:
            with tempfile.TemporaryDirectory() as folder:
                lab, _ = stored(folder, traffic, labels, draw)
                results.append(measure(lab.train(teacher="teacher", seed=draw), test))
            if labels and alone:
                with tempfile.TemporaryDirectory() as folder:
                    lab, _ = stored(
                        folder, traffic[["text", "label"]].assign(verdict=None), labels, draw
                    )
                    results[-1]["no teacher"] = measure(lab.train(seed=draw), test)["alone"]
        show(f"{title}, {labels} random labels", results)


def random():
    for name in SETS:
        by_random_labels(name, with_teacher(name, "train"), with_teacher(name, "test"))


def gpt():
    """The LLM gave no verdicts on the test split, so only `alone` means anything."""
    by_random_labels("banking77-gpt", with_gpt(), with_teacher("banking77", "test"), alone=False)


def speed():
    """CPU time for one text, the two systems taking turns. No teacher: labels and traffic only."""
    for name in SETS:
        train, test = with_teacher(name, "train"), with_teacher(name, "test")
        texts, peer = test["text"].sample(1000, random_state=0).tolist(), MiniLm()
        for labels in (300, 1000, len(train)):
            with tempfile.TemporaryDirectory() as folder:
                lab, rows = stored(folder, train[["text", "label"]].assign(verdict=None), labels, 0)
                trained = lab.train()
            order = train.reset_index(drop=True).sample(frac=1, random_state=0).index[:labels]
            peer.model = LogisticRegression(C=30, max_iter=1000)
            peer.model.fit(embeddings(name, "train")[order], rows["label"][:labels])
            spent = {trained.model.classify: [], peer.one: []}
            for start in range(0, len(texts), 250):
                for classify, times in spent.items():
                    for text in texts[start : start + 250]:
                        began = time.thread_time()
                        classify(text)
                        times.append(1e6 * (time.thread_time() - began))
            ours, theirs = map(np.mean, spent.values())
            right = np.mean(peer.model.predict(embeddings(name, "test")) == test["label"])
            print(
                f"{name}, {labels} labels: {measure(trained, test)['alone']:.1%} in {ours:.0f} µs; "
                f"MiniLM {right:.1%} in {theirs:.0f} µs; {theirs / ours:.1f} times",
                flush=True,
            )


if __name__ == "__main__":
    for section in sys.argv[1:] or ("queue", "random", "gpt", "speed"):
        globals()[section]()
