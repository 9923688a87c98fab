"""`recommend`: how often it is wrong in simulation, and what it does on Banking77.

OMP_NUM_THREADS=1 python -m tests.benchmarks.recommend [simulate DRAWS] [banking DRAWS]

`simulate` makes that many draws in each of five worlds.
"""

import os
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from itertools import product
from pathlib import Path

import numpy as np
import yaml

from routelab import Workbench
from tests.benchmarks.few_labels import stored, with_teacher
from tests.benchmarks.local_peers import MiniLm
from tests.gateway.provider import Provider
from tests.gateway.servers import Gateway
from tests.tuning.worlds import World

TOLERANCE = 0.01
WORLDS = {
    "a local model is about as good as the call": {"skill": 0.9, "quick": 0.7, "clues": 0.27},
    "a local model is better": {"skill": 0.8, "quick": 0.7, "clues": 0.35},
    "a cheaper classifier knows when it is wrong": {"skill": 0.9, "quick": 0.87, "clues": 0.2},
    "sessions, and the weaker classifier first": {"sessions": True, "first": "quick", "clues": 0.2},
    "all that is cheaper is a little worse": {
        "skill": 0.9,
        "quick": 0.88,
        "clues": 0,
        "blind": True,
    },
}


def one_draw(seed, fresh=6000, **kind):
    """Recommend from 300 labels, then ask the router about texts that it has not seen."""
    world = World(seed, **kind)
    with (
        tempfile.TemporaryDirectory() as folder,
        Workbench(Path(folder, "s.db"), progress=False) as lab,
    ):
        path = world.stored_without_calls(lab, Path(folder), count=700, labels=300)
        texts = [world.text() for _ in range(fresh)]
        today = world.true_accuracy(path, texts)
        result = lab.recommend(path, encoder=None, tolerance=TOLERANCE, apply=True)
        truth = world.true_accuracy(path, texts) if result.chosen else today
    after = result["after"]
    return {
        result.answer: 1,
        "covered": after["accuracy_low"] <= truth <= after["accuracy_high"],
        "truly worse": truth < today - TOLERANCE,
    }


def simulate(draws):
    """The same number of draws in each world."""
    total = Counter()
    for number, (name, kind) in enumerate(WORLDS.items()):
        counts = Counter()
        for seed in range(1000 * (number + 1), 1000 * (number + 1) + draws):
            counts.update({key: int(value) for key, value in one_draw(seed, **kind).items()})
        print(f"{name}: {dict(counts)}", flush=True)
        total.update(counts)
    print(f"{draws * len(WORLDS)} draws: {dict(total)}")


def banking_config(labels, endpoint):
    """The teacher decides, and every third intent goes to the strong model."""
    rules = [
        {"when": {"domain": label}, "provider": "main", "model": "big"} for label in labels[::3]
    ]
    prices = {"teacher": (0.15, 0.6), "small": (0.15, 0.6), "big": (2.5, 10)}
    return {
        "providers": {"main": {"type": "openai", "endpoint": endpoint, "models": [*prices]}},
        "model_catalog": [
            {
                "provider": "main",
                "model": model,
                "input_cost_per_mtok": sent,
                "output_cost_per_mtok": got,
            }
            for model, (sent, got) in prices.items()
        ],
        "storage": {"capture_content": True},
        "aliases": {"auto": {"force": {}}},
        "classifiers": [
            {"name": "teacher", "type": "llm", "config": {"model": "teacher", "labels": labels}}
        ],
        "routers": [
            {"name": "rules", "type": "policy", "config": {"rules": rules}},
            {
                "name": "rest",
                "type": "simple",
                "config": {"default_provider": "main", "default_model": "small"},
            },
        ],
    }


def served(folder, settings, test, upstream):
    """Send the test split through a real gateway, and read what it stored."""
    with Gateway(Path(folder), settings) as gateway:
        for text in test["text"]:
            body = {"model": "auto", "messages": [{"role": "user", "content": text}]}
            gateway.http.post("/v1/chat/completions", json=body).raise_for_status()
        gateway.stop()
    with Workbench(gateway.store, progress=False) as lab:
        verdicts = lab.verdicts(classifiers="merged")
    models = [call.body["model"] for call in upstream.calls]
    truth = verdicts["text"].map(test.drop_duplicates("text").set_index("text")["label"])
    strong = set(sorted(test["label"].unique())[::3])
    routed = np.array([model for model in models if model != "teacher"]) == "big"
    return {
        "accuracy": np.mean(verdicts["verdict"] == truth),
        "route_accuracy": np.mean(routed == test["label"].isin(strong)),
        "classifier_calls_per_1000": 1000 * models.count("teacher") / len(test),
    }


def by_hand(rows, test):
    """What a capable user would write: MiniLM and logistic regression, in front of the teacher.

    Its threshold is the lowest that loses at most a point on the 300 labels, which it does not fit.
    """
    labelled, model = rows.head(300), MiniLm()
    model.fit(rows["text"][300:].tolist(), rows["verdict"][300:])

    def cascade(table):
        shares = model.model.predict_proba(model.embed(table["text"].tolist()))
        said, sure = model.model.classes_[shares.argmax(axis=1)], shares.max(axis=1)
        return lambda threshold: (
            np.mean(np.where(sure >= threshold, said, table["verdict"]) == table["label"]),
            1000 * np.mean(sure < threshold),
        )

    at = cascade(labelled)
    threshold = next(t for t in np.linspace(0, 1.01, 102) if at(t)[0] >= at(2)[0] - TOLERANCE)
    return lambda: cascade(test)(threshold)


def banking(draws):
    train, test = (with_teacher("banking77", split) for split in ("train", "test"))
    says = dict(zip(test["text"], test["verdict"], strict=True))
    for draw, from_queue in product(range(draws), (False, True)):
        with tempfile.TemporaryDirectory() as folder, closing(Provider()) as upstream:
            upstream.says["main"] = lambda call: says[call.body["messages"][-1]["content"]]
            os.environ["ROUTELAB_CACHE"] = folder  # No embedding is left from an earlier draw.
            lab, rows = stored(folder, train, 0 if from_queue else 300, draw)
            if not from_queue:
                cpu, on_test = time.process_time(), by_hand(rows, test)
                took, (accuracy, calls) = time.process_time() - cpu, on_test()
                print(
                    f"Draw {draw}, by hand, {took:.0f} s of CPU: {accuracy:.3f}, {calls:.1f} calls"
                )
            cards = lab.label(300, teacher="teacher") if from_queue else None
            while cards and (card := cards.current):
                cards.label(rows["label"][int(card.id)])
            config = banking_config(sorted(train["label"].unique()), f"{upstream.url}/main/v1")
            (path := Path(folder, "router.yaml")).write_text(
                yaml.safe_dump(config, sort_keys=False)
            )
            cpu, began = time.process_time(), time.time()
            result = lab.recommend(path, teacher="teacher", apply=True)
            took = f"{time.time() - began:.0f} s ({time.process_time() - cpu:.0f} of CPU)"
            lab.close()
            Path(folder, "store.db").rename(Path(folder, "traffic.db"))
            print(
                f"Draw {draw}, {'queued' if from_queue else 'random'} labels, {took}: {result.answer}"
            )
            for key, value in served(folder, path.read_text(), test, upstream).items():
                before, after = result["before"], result["after"]
                ends = [
                    round(after[f"{key}_{end}"], 3)
                    for end in ("low", "high")
                    if f"{key}_{end}" in after
                ]
                print(
                    f"  {key}: {before[key]:.3f} to {after[key]:.3f} {ends}; served {value:.3f}",
                    flush=True,
                )


if __name__ == "__main__":
    for job, draws in zip(sys.argv[1::2], sys.argv[2::2], strict=True):
        {"simulate": simulate, "banking": banking}[job](int(draws))
