"""Whether `compare` is unbiased after the queue for training, wherever labelling stops.

python -m tests.benchmarks.training_queue [DRAWS]

The store is small, so that chosen labels are a large share of it and any bias would show.
"""

import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

from routelab import Workbench
from routelab.core.progress import Progress
from routelab.evaluation.queue import random_keys
from routelab.lab.evidence import scores
from routelab.lab.evidence.evidence import load_evidence
from routelab.lab.labelling.chooser import prepare_chooser
from routelab.lab.labelling.rounds import RoundOptions
from routelab.store import draws, schema
from routelab.store.bulk import insert_frame
from routelab.store.names import Names
from routelab.store.queries import Window
from tests.labelling.taught import taught_rows
from tests.support import write_rows

REQUESTS, ROUND, STOPS = 500, 50, (75, 100, 135)


def answer(lab, drawn, items, truth):
    """Label in one write, where a person would make many."""
    with lab.store.write() as connection:
        names = Names(connection)
        labels = {
            "item_id": items,
            "value_id": [names.label("domain", truth[item - 1]) for item in items],
            "chosen": [item in drawn.chosen for item in items],
        }
        shared = {"axis_id": drawn.axis.id, "source": "queue", "labelled_at": 1}
        insert_frame(connection, schema.labels, pd.DataFrame(labels | shared))
        draws.set_state(connection, drawn.axis.id, items, schema.LABELLED)


def estimate(lab):
    """The teacher's accuracy with its interval, then its share right among all the labels."""
    with lab.store.read() as connection:
        evidence = load_evidence(connection, None, Window())
    teacher = evidence.only("llm")
    right = (teacher.answer == evidence.any_label)[evidence.any_label != 0]
    return [*scores.accuracy(evidence, teacher)[0][:3], right.mean()]


def one_draw(lab, chooser, truth):
    with lab.store.write() as connection:
        for table in (schema.draws, schema.rounds, schema.labels):
            connection.execute(table.delete())
    done, waiting = 0, []
    for stop in STOPS:
        while done < stop:
            if not waiting:
                drawn = chooser.draw(chooser.plan(ROUND), ROUND)
                waiting = list(drawn.ranks)
            now, waiting = waiting[: stop - done], waiting[stop - done :]
            answer(lab, drawn, now, truth)
            done += len(now)
        yield estimate(lab)


def main(folder, count=200):
    rows, truth = taught_rows(REQUESTS)
    accuracy = np.mean([row["verdict"] == truth[row["id"]] for row in rows])
    found = []
    with Workbench(folder / "store.db", progress=False) as lab:
        lab.import_(write_rows(folder / "verdicts.jsonl", rows))
        options = RoundOptions(None, ROUND, (), Window(), True, "llm", None)
        chooser = prepare_chooser(lab.store, options, Progress())
        for stream in range(1, count + 1):
            with patch(
                "routelab.lab.labelling.rounds.random_keys",
                lambda ids, _, own=stream: random_keys(ids, own),
            ):
                found.append(list(one_draw(lab, chooser, list(truth.values()))))
            if stream % 50 == 0 or stream == count:
                report(100 * np.array(found), 100 * accuracy)


def report(found, accuracy):
    print(f"{len(found)} draws, true accuracy {accuracy:.1f}")
    print("| Labels | Bias | Intervals that cover | Bias of the plain share right |")
    for stop, (value, low, high, plain) in zip(STOPS, found.transpose(1, 2, 0), strict=True):
        bias = f"{value.mean() - accuracy:+.1f} ± {value.std() / np.sqrt(len(value)):.1f}"
        covered = np.mean((low <= accuracy) & (accuracy <= high))
        print(f"| {stop} | {bias} | {covered:.1%} | {plain.mean() - accuracy:+.1f} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), *map(int, sys.argv[1:]))
