"""The local model beside its peers: accuracy, declining, speed and the cost of training.

    OMP_NUM_THREADS=1 python tests/benchmarks/local_model.py [SECTION...]

The sections are: full peers speed few scope declining resampled long training large.
"""

import json
import os
import resource
import sys
import tempfile
import time
from functools import cache

import numpy as np
import pandas as pd
from local_peers import DATA, PEERS, MiniLm, Routelab, few_per_label, load, train_and_test
from scipy.stats import binomtest

from routelab.core.verdict import UNFAMILIAR
from routelab.evaluation.certify import certify_threshold
from routelab.learn.model import LocalModel
from routelab.learn.training import AxisData, train_model

SETS = ("banking77", "clinc150", "dolly-15k")


def columns(frame):
    return frame["text"].tolist(), frame["label"].tolist()


def share(hits):
    low, high = binomtest(int(np.sum(hits)), len(hits)).proportion_ci(method="wilson")
    return f"{np.mean(hits):.2%} ({low:.1%} to {high:.1%}, n = {len(hits):,})"


def answers(model, frame):
    """For each row: right, confidence, declined and unfamiliar."""
    (found,) = model.classify_batch(frame["text"]).values()
    right = np.array([it.value for it in found]) == frame["label"].to_numpy()
    rest = [(it.confidence, it.declined, it.reason == UNFAMILIAR) for it in found]
    return right, *map(np.array, zip(*rest, strict=True))


def ece(right, confidence):
    return np.abs(
        np.bincount(np.ceil(15 * confidence).astype(int), right - confidence)
    ).sum() / len(right)


@cache
def fitted(name):
    return Routelab().fit(*columns(train_and_test(name)[0]))


@cache
def fitted_peers(name):
    return [peer().fit(*columns(train_and_test(name)[0])) for peer in PEERS]


def timings(systems, texts):
    """Microseconds of CPU per text, taking turns in blocks so that all meet the same load."""
    spent = {it.name: [] for it in systems}
    for start in range(0, len(texts), 500):
        for system in systems:
            for text in texts[start : start + 500]:
                began = time.thread_time()
                system.one(text)
                spent[system.name].append(1e6 * (time.thread_time() - began))
    for name, times in spent.items():
        median, tail = np.percentile(times, [50, 99])
        print(f"  {name}: median {median:,.0f} µs, mean {np.mean(times):,.0f}, p99 {tail:,.0f}")


def full():
    for name in (*SETS, "arena-hard"):
        model = fitted(name).model.model_
        test = train_and_test(name)[1]
        right, confidence, *_ = answers(model, test)
        slow = np.mean([model.classify_quickly(text) is None for text in test["text"]])
        print(f"{name}: {share(right)}, ECE {ece(right, confidence):.3f}, encoder {slow:.1%}")


def peers():
    for name in SETS:
        test = train_and_test(name)[1]
        for peer in fitted_peers(name):
            print(f"{name}: {peer.name}: {share(peer.predict(columns(test)[0]) == test['label'])}")


def speed():
    texts = train_and_test("banking77")[1]["text"].sample(frac=1, random_state=0).tolist()
    timings([fitted("banking77"), *fitted_peers("banking77")], texts)


def few():
    for name in SETS:
        train, test = train_and_test(name)
        rows, test = columns(few_per_label(train, 10, 0)), test.sample(1000, random_state=0)
        for system in (Routelab, *PEERS):
            right = system().fit(*rows).predict(columns(test)[0]) == test["label"]
            print(f"{name}, 10 a label: {system.name}: {share(right)}")


def scope():
    lines = (DATA / "clinc150-jev-vs-llms/verdicts.jsonl").read_text("utf-8").splitlines()
    rows = pd.DataFrame(map(json.loads, lines))
    train = pd.concat([load("clinc150", "train"), load("clinc150", "val")])
    model = Routelab().fit(*columns(train)).model.model_
    tests = {"200 items": rows[rows["classifier"] == "jev"], "test split": load("clinc150", "test")}
    for name, test in tests.items():
        right, _, declined, unfamiliar = answers(model, test)
        outside = (test["label"] == "oos").to_numpy()
        print(f"{name}: predict {share(right)}")
        print(f"  unfamiliar as out of scope: {share(np.where(unfamiliar, outside, right))}")
        print(f"  any decline as out of scope: {share(np.where(declined, outside, right))}")


def declining():
    train, test = train_and_test("banking77")
    for rows, target in [(train, 0.961), (train.sample(3000, random_state=0), 0.99)]:
        plain = fitted("banking77") if rows is train else Routelab().fit(*columns(rows))
        right, confidence, *_ = answers(plain.model.model_, test)
        running = right[np.argsort(-confidence)].cumsum() / np.arange(1, len(right) + 1)
        most = (np.flatnonzero(running >= target).max(initial=-1) + 1) / len(right)
        print(f"{len(rows):,} labels: ranked, {most:.1%} answered at {target:.1%};", end=" ")
        print(f"the top 95% are {running[int(0.95 * len(right))]:.2%} right;", end=" ")
        print(f"ECE {ece(right, confidence):.3f}")
        texts, labels = columns(rows)
        for certify in (False, True):
            axes = {"intent": AxisData(labels)}
            model = train_model(texts, axes, max_error=1 - target, certify=certify).model
            right, _, declined, _ = answers(model, test)
            kind = "certified" if model.axes["intent"].certified else "cross-validated"
            print(f"  {kind}: {1 - declined.mean():.1%} answered at {right[~declined].mean():.2%}")


def resampled():
    """The test split stands for the traffic, so the true error of any threshold is known."""
    for name, limit in [("banking77", 0.05), ("banking77", 0.02), ("dolly-15k", 0.1)]:
        right, confidence, _, unfamiliar = answers(
            fitted(name).model.model_, train_and_test(name)[1]
        )
        right, confidence = right[~unfamiliar], confidence[~unfamiliar]
        for size in (300, 1000):
            rng, misses, coverage = np.random.default_rng(0), [], []
            for rows in rng.integers(len(right), size=(200, size)):
                threshold = certify_threshold(
                    confidence[rows], ~right[rows], limit, advise=False
                ).threshold
                answered = confidence >= (np.inf if threshold is None else threshold)
                misses.append((~right[answered]).sum() > limit * answered.sum())
                coverage.append(answered.sum() / len(unfamiliar))
            print(f"{name}, limit {limit}, {size} rows: exceeded in {sum(misses)} of 200,", end=" ")
            print(f"answering {np.mean(coverage):.1%}")


def long():
    texts = load("dolly-15k", "test")["text"].tolist()
    prompts = ["\n".join(texts[start : start + 80])[:8192] for start in range(0, 2400, 8)]
    model = fitted("dolly-15k")
    for size in (8192, 8192 * 128):
        print(f"{size:,} characters")
        timings([model], [it * (size // 8192) for it in prompts[: 300 if size == 8192 else 50]])


def training():
    texts, labels = columns(train_and_test("clinc150")[0])
    for system in (MiniLm, Routelab):
        with tempfile.TemporaryDirectory() as os.environ["ROUTELAB_CACHE"]:
            wall, cpu = time.perf_counter(), time.process_time()
            trained = system().fit(texts, labels)
            wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        del os.environ["ROUTELAB_CACHE"]
        print(f"{len(texts):,} texts: {system.name}: {wall:.1f} s, {cpu:.1f} s of CPU")
    with tempfile.TemporaryDirectory() as folder:
        trained.model.save(folder)
        loaded = LocalModel.load(folder)
    (batch,) = trained.model.model_.classify_batch(texts[::30]).values()
    print(
        "loaded and singly equals fitted and batched:",
        batch == [*map(loaded.classify, texts[::30])],
    )


def large():
    """Run this section alone, since it reports the peak memory of the process."""
    texts, labels = columns(load("clinc150", "train"))
    words = " ".join(load("dolly-15k", "train")["text"]).split()
    rng = np.random.default_rng(0)
    rows = rng.integers(len(texts), size=200_000)
    extra = rng.integers(len(words), size=(len(rows), 3))
    texts = [
        " ".join([texts[r], *(words[it] for it in e)]) for r, e in zip(rows, extra, strict=True)
    ]
    cpu = time.process_time()
    train_model(texts, {"intent": AxisData([labels[row] for row in rows])})
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"200,000 texts, 151 labels: {time.process_time() - cpu:.0f} s of CPU, {peak:.2f} GB")


USUAL = (full, peers, speed, few, scope, declining, resampled, long, training)

if __name__ == "__main__":
    for section in [globals()[name] for name in sys.argv[1:]] or USUAL:
        print(f"\n## {section.__name__}", flush=True)
        section()
