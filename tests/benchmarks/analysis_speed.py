"""Analyses and exports beside plain pandas, and on a growing store.

python -m tests.benchmarks.analysis_speed build STORE VERDICTS
python -m tests.benchmarks.analysis_speed sizes STORE...
python -m tests.benchmarks.analysis_speed pandas [VERDICTS [STORE [JOB...]]]
python -m tests.benchmarks.analysis_speed night STORE...

`pandas` builds STORE only if it does not exist. The jobs are compare, calibration, verdicts, and
an export to csv, jsonl or parquet.
"""

import resource
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import softmax

from routelab import Workbench
from routelab.core.hashing import text_hash
from routelab.lab.evidence.arguments import window
from routelab.store import queries, schema
from routelab.store.bulk import insert_frame
from tests.benchmarks import plain_pandas as peer

LABELS = ("code", "chat", "writing", "reasoning", "math", "search", "legal", "medical")
CLASSIFIERS = (("llm", "llm", 2.6), ("decisions", "decisions", 2.8), ("local", "local", 2.4))
FILLER = ("the", "a", "please", "my", "how", "why", "this", "with", "for", "today", "quick", "help")
ITEMS_A_NIGHT = 33_334
NIGHTS_DRAWN = 10
FIRST_NIGHT = datetime(2026, 9, 1, tzinfo=UTC)
ROUNDS = 3
DAY = 86_400_000_000


def build(path, verdicts):
    """Synthetic traffic, all labelled: three classifiers, 100,000 verdicts a night, with sessions
    and repeated texts. Past ten nights, those nights are copied."""
    rng, items = np.random.default_rng(0), -(-int(verdicts) // len(CLASSIFIERS))
    nights = -(-items // ITEMS_A_NIGHT)
    with Workbench(path) as lab, lab.store.write_or_create() as connection:
        connection.execute(schema.axes.insert().values(name="domain"))
        for name in LABELS:
            connection.execute(schema.label_names.insert().values(axis_id=1, key=name, name=name))
        for name, type_, _ in CLASSIFIERS:
            connection.execute(
                schema.classifiers.insert().values(name=name, type=type_, version="")
            )
        for night in range(min(nights, NIGHTS_DRAWN)):
            size = min(ITEMS_A_NIGHT, items - night * ITEMS_A_NIGHT)
            for table, frame in _night(rng, night, size):
                insert_frame(connection, table, frame)
        for copy in range(1, nights // NIGHTS_DRAWN):
            _copy_first_nights(connection, copy)


def _night(rng, night, size):
    ids = night * ITEMS_A_NIGHT + 1 + np.arange(size)
    source = np.where(rng.random(size) < 0.1, rng.integers(size // 10 + 1, size=size), ids - ids[0])
    truth = rng.choice(len(LABELS), size, p=softmax(-0.3 * np.arange(len(LABELS))))
    bodies = [
        f"{' '.join(FILLER[it] for it in words[: 3 + id_ % 17])} {LABELS[label]} {id_}"
        for words, label, id_ in zip(
            rng.integers(len(FILLER), size=(size, 20)).tolist(), truth, ids.tolist(), strict=True
        )
    ]
    truth = truth[source]
    start = int(FIRST_NIGHT.timestamp()) * 1_000_000 + night * DAY
    moments = start + np.sort(rng.integers(DAY, size=size))
    yield schema.texts, pd.DataFrame({"id": ids, "hash": map(text_hash, bodies), "body": bodies})
    items = {
        "id": ids,
        "id_source": "",
        "external_id": [f"request-{it}" for it in ids],
        "text_id": ids[source],
        "cut": False,
        "length": np.array([len(it) for it in bodies])[source],
        "session": [f"session-{night}-{it}" for it in np.cumsum(rng.random(size) < 0.25)],
        "timestamp": moments,
        "seen_at": moments,
    }
    yield schema.items, pd.DataFrame(items)
    slot = {"item_id": ids, "axis_id": 1}
    labels = {"value_id": truth + 1, "source": "synthetic", "labelled_at": moments}
    yield schema.labels, pd.DataFrame(slot | labels)
    shared, frames = rng.normal(size=(size, len(LABELS)))[source], []
    for number, (name, _, skill) in enumerate(CLASSIFIERS, 1):
        noise = 0.9 * shared + 0.4 * rng.normal(size=shared.shape)
        p = softmax(2.5 * (noise + skill * np.eye(len(LABELS))[truth]), axis=1)
        packed = np.empty(p.shape, [("label", "<i4"), ("p", "<f8")])
        packed["label"], packed["p"] = np.arange(len(LABELS)) + 1, p
        failed = rng.random(size) < 0.01 * (name == "llm")
        verdicts = {
            "classifier_id": number,
            "outcome": failed * schema.FAILED,
            "value_id": (p.argmax(axis=1) + 1) * ~failed,
            "confidence": np.where(failed, np.nan, p.max(axis=1).round(2 if name == "llm" else 17)),
            "latency_ms": rng.lognormal(8 - 2 * number, 0.4, size),
            "cost_usd": 0.0001 * (3 - number),
            "in_sample": False,
            "sampled": False,
            "judged_at": moments,
            "probabilities": None if name == "llm" else [it.tobytes() for it in packed],
        }
        frames.append(pd.DataFrame(slot | verdicts))
    yield schema.verdicts, pd.concat(frames).sort_values("item_id", kind="stable")


def _copy_first_nights(connection, copy):
    drawn = NIGHTS_DRAWN * ITEMS_A_NIGHT
    later = f"+ {copy * NIGHTS_DRAWN * DAY}"
    changes = dict.fromkeys(("timestamp", "seen_at", "judged_at", "labelled_at"), later)
    changes |= dict.fromkeys(("external_id", "session"), f"|| '-{copy}'")
    changes["item_id"] = f"+ {copy * drawn}"
    for table, each in ((schema.items, 1), (schema.labels, 1), (schema.verdicts, len(CLASSIFIERS))):
        names = [it.name for it in table.c if it.name != "id"]
        values = ", ".join(f"{it} {changes.get(it, '')}" for it in names)
        first = "item_id" if table is schema.labels else "id"
        connection.exec_driver_sql(
            f"INSERT INTO {table.name} ({', '.join(names)}) SELECT {values} "
            f"FROM {table.name} WHERE {first} <= {drawn * each} ORDER BY id"
        )


def timed(work):
    """The result, CPU seconds and wall seconds."""
    cpu, wall = time.process_time(), time.perf_counter()
    return work(), time.process_time() - cpu, time.perf_counter() - wall


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


def ours(path, method, **options):
    with Workbench(path) as lab:
        return getattr(lab, method)(**options).to_dict()


def sizes(*paths):
    """Give the stores from small to large, since the peak of memory only grows."""
    for method in ("compare", "calibration"):
        ours(paths[0], method)
    for path in paths:
        for method in ("compare", "calibration"):
            _, cpu, wall = timed(partial(ours, path, method))
            print(
                f"| {path} | {method} | {cpu:.2f} | {wall:.2f} | {peak_megabytes()} |", flush=True
            )


def beside_pandas(verdicts=600_000, store=None, *jobs):
    """Time each job and its pandas peer in turn, and check that their figures agree."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(store or f"{folder}/store.db")
        if not path.exists():
            build(path, verdicts)

        def on_workbench(method, *arguments):
            with Workbench(path) as lab:
                return getattr(lab, method)(*arguments)

        pairs = {
            "compare": (partial(ours, path, "compare"), peer.compare),
            "calibration": (partial(ours, path, "calibration"), peer.calibration),
            "verdicts": (partial(on_workbench, "verdicts"), peer.verdicts),
        }
        for kind in ("csv", "jsonl", "parquet"):
            export = partial(on_workbench, "export", "verdicts", f"{folder}/verdicts.{kind}")
            pairs[kind] = export, peer.verdicts
        print("| Job | routelab, CPU s | pandas, CPU s | routelab / pandas |")
        for job in jobs or pairs:
            own_seconds, peer_seconds = [], []
            for _ in range(ROUNDS if job in ("compare", "calibration") else 1):
                own, seconds, _ = timed(pairs[job][0])
                own_seconds.append(seconds)
                theirs, seconds, _ = timed(partial(pairs[job][1], path))
                peer_seconds.append(seconds)
            if job in ("compare", "calibration"):
                _check(own, theirs)
            else:
                assert len(theirs) == (len(own) if job == "verdicts" else own["rows"])
            del own, theirs
            best, peer_best = min(own_seconds), min(peer_seconds)
            print(f"| {job} | {best:.2f} | {peer_best:.2f} | {best / peer_best:.2f} |", flush=True)


def _check(own, theirs):
    for row in own["classifiers"]:
        for key, (value, *_) in theirs[row["classifier"]].items():
            assert abs(row[key] - value) < 1e-6, (row["classifier"], key, row[key], value)


def _axes(lab, since, until):
    with lab.store.read() as connection:
        return queries.axes_worth_reporting(connection, window(since, until))


def night(*paths):
    """CPU seconds for the fifth night in each store, the best of three."""
    span = {"since": FIRST_NIGHT + timedelta(4), "until": FIRST_NIGHT + timedelta(5)}
    calls = {
        "compare": lambda lab: lab.compare(**span).to_dict(),
        "calibration": lambda lab: lab.calibration(**span).to_dict(),
        "overview": lambda lab: lab.overview(**span).to_dict(),
        "verdicts(limit=100)": lambda lab: lab.verdicts(limit=100, **span),
        "verdicts(limit=100), no window": lambda lab: lab.verdicts(limit=100),
        "axes_worth_reporting": lambda lab: _axes(lab, **span),
        "axes_worth_reporting, no window": lambda lab: _axes(lab, None, None),
    }
    for name, call in calls.items():
        seconds = []
        for path in paths:
            with Workbench(path) as lab:
                seconds.append(min(timed(partial(call, lab))[1] for _ in range(3)))
        print(f"| {name} | {' | '.join(f'{it:.3f}' for it in seconds)} |", flush=True)


if __name__ == "__main__":
    {"build": build, "sizes": sizes, "pandas": beside_pandas, "night": night}[sys.argv[1]](
        *sys.argv[2:]
    )
