"""Time and memory of `routelab import` and `export`, each in a process of its own.

python -m tests.benchmarks.importing arbiter [ROWS ...]
python -m tests.benchmarks.importing tables [ROWS ...]
python -m tests.benchmarks.importing pandas [ROWS ...]
python -m tests.benchmarks.importing ingest
"""

import csv
import json
import os
import random
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import deque
from contextlib import closing
from pathlib import Path

from tests.importers.arbiter_store import CONFIG, ArbiterStore, write_traffic

WORDS = ("the", "a", "fix", "bug", "write", "letter", "why", "how", "in", "my", "code", "plan")
LABELS = ("code", "chat", "writing", "reasoning")
CALLS_A_REQUEST = 1.8  # An llm and a decision model, on the nine requests in ten with no pin.
WITH_PANDAS = """
import sqlite3, pandas
def work(path, store):
    with sqlite3.connect(store) as db:
        frame = pandas.read_csv(path)
        frame.to_sql("verdicts", db, index=False)
        db.execute(f"CREATE INDEX by_request ON verdicts ({frame.columns[0]})")
"""
WITH_ROUTELAB = """
import routelab.lab.importing.importing, routelab.store.migrations
from routelab import Workbench
def work(path, store):
    Workbench(store).import_(path)
"""
TIMED = """
import resource, sys, time
started = time.process_time()
work(*sys.argv[1:])
print(time.process_time() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
"""


def prompts(rng):
    """From a few words to a few paragraphs; the median is about 130 characters."""
    lengths = (min(int(rng.lognormvariate(3.4, 0.9)) + 1, 600) for _ in range(2_000))
    return [
        " ".join(rng.choices(WORDS, k=it)) + rng.choice(["", "?", "\nThanks"]) for it in lengths
    ]


def measure(what, *arguments):
    """Prints a row of a Markdown table."""
    started = time.perf_counter()
    command = [sys.executable, "-c", "from routelab.cli import main; main()", *map(str, arguments)]
    with subprocess.Popen([*command, "--json"], stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    facts, cpu = json.loads(output), usage.ru_utime + usage.ru_stime
    figures = f"{cpu:.1f} ({usage.ru_stime:.1f}) | {time.perf_counter() - started:.1f} | {usage.ru_maxrss / 1024:.0f}"
    print(f"| {what} | {facts['rows']:,} | {facts.get('verdicts', 0):,} | {figures} |", flush=True)


def add_traffic(path, classifier_rows):
    rng, left = random.Random(0), round(classifier_rows / CALLS_A_REQUEST)
    texts = prompts(rng)
    with ArbiterStore(path) as store:
        store.db.execute("PRAGMA cache_size = -20000")  # A child's peak memory starts at ours.
        while left > 0:
            write_traffic(store, min(left, 2_000), rng.random(), texts, hardness=False)
            store.commit()
            left -= 2_000


def arbiter(folder, rows):
    source, config = folder / "arbiter.db", folder / "arbiter.yaml"
    config.write_text(CONFIG)
    add_traffic(source, rows)
    with closing(sqlite3.connect(source)) as db:
        [(exact,)] = db.execute("SELECT count(*) FROM requests WHERE kind = 'classifier'")
        started = time.process_time()
        for table in ("requests", "content_refs", "content"):
            deque(db.execute(f"SELECT * FROM {table}"), maxlen=0)
        print(f"| only reading it with sqlite3 | | | {time.process_time() - started:.1f} | | |")
    command = ("import", source, "--config", config, "--store", folder / "store.db")
    measure(f"{exact:,} classifier rows", *command)
    measure("again, with nothing new", *command)
    add_traffic(source, 10_000)
    measure("again, with 10,000 more", *command)


def tables(folder, rows):
    rng = random.Random(0)
    texts = prompts(rng)
    with (folder / "plain.jsonl").open("w") as file:
        for item in range(rows // 2):
            shared = {"text": f"{item} {rng.choice(texts)}", "label": rng.choice(LABELS)}
            for name in ("llm", "decisions"):
                verdict = {"verdict": rng.choice(LABELS), "confidence": round(rng.random(), 2)}
                row = shared | {"classifier": name, **verdict, "latency_ms": rng.randrange(900)}
                file.write(json.dumps(row) + "\n")
    store = folder / "store.db"
    measure("import JSONL, 6 columns, no ids", "import", folder / "plain.jsonl", "--store", store)
    for suffix in ("csv", "jsonl", "parquet"):
        path = folder / f"export.{suffix}"
        measure(f"export {suffix}", "export", "verdicts", path, "--store", store)
        measure(f"import that {suffix}", "import", path, "--store", folder / f"{suffix}.db")


def write_verdicts(path, rows, with_ids):
    """Three classifiers' verdicts on each labelled text."""
    rng = random.Random(0)
    texts = prompts(rng)
    with path.open("w", newline="") as file:
        writer, first = csv.writer(file), 0 if with_ids else 1
        header = ["id", "text", "label", "classifier", "verdict", "confidence", "latency_ms"]
        writer.writerow(header[first:])
        for item in range(rows // 3):
            shared = [f"request-{item}", f"{item} {rng.choice(texts)}", rng.choice(LABELS)]
            for name in ("llm", "decisions", "local"):
                verdict = [rng.choice(LABELS), round(rng.random(), 3), rng.randrange(900)]
                writer.writerow([*shared[first:], name, *verdict])


def beside_pandas(folder, rows):
    """CPU time after Python's imports, and peak memory. pandas indexes the id, or else the text."""
    for ids in ("no", "yes"):
        path, figures = folder / f"{ids}.csv", []
        write_verdicts(path, rows, with_ids=ids == "yes")
        for program in (WITH_PANDAS, WITH_ROUTELAB):
            command = [sys.executable, "-c", program + TIMED, path, folder / "store.db"]
            figures.append(list(map(float, subprocess.check_output(command).split())))
            for file in folder.glob("store.db*"):
                file.unlink()
        (theirs, their_memory), (ours, our_memory) = figures
        times = f"{theirs:.1f} | {ours:.1f} | {ours / theirs:.1f}"
        print(f"| {rows:,} | {ids} | {times} | {their_memory:.0f} | {our_memory:.0f} |", flush=True)


def ingest(folder):
    """What a gateway's recorder pays for each call."""
    from routelab.core.record import Record, Served
    from routelab.core.verdict import Outcome, Verdict
    from routelab.store.database import Store
    from routelab.store.ingest import Ingest

    store = Store(folder / "store.db")
    with store.write(create=True):
        pass
    verdict = Verdict("domain", "llm", "llm", "v1", Outcome.ANSWERED, "code", 1.0, latency_ms=9)
    for size in (1, 100, 3_000):
        spent = 0.0
        for call in range(20):
            ids = (f"{size}-{call}-{it}" for it in range(size))
            batch = [
                Record(
                    0, it, text=f"text {it}", axis="domain", verdict=verdict, served=Served("{}")
                )
                for it in ids
            ]
            started = time.process_time()
            with store.write() as connection:
                one = Ingest(connection)
                one.add(batch, "gateway", from_gateway=True)
                one.finish()
            spent += time.process_time() - started
        print(f"| {size:,} requests a call | {spent / 20 * 1000:.1f} ms of CPU |")


if __name__ == "__main__":
    name, *sizes = sys.argv[1:]
    if name == "ingest":
        with tempfile.TemporaryDirectory() as scratch:
            ingest(Path(scratch))
    elif name == "pandas":
        print("| Verdicts | Ids | pandas, s | routelab, s | Ratio | pandas, MB | routelab, MB |")
        for size in map(int, sizes or (600_000,)):
            with tempfile.TemporaryDirectory() as scratch:
                beside_pandas(Path(scratch), size)
    else:
        print(
            "| Step | Rows | New verdicts | CPU (system), s | Wall, s | Peak memory, MB |\n"
            + "|---" * 6
            + "|"
        )
        for size in map(int, sizes or (100_000, 1_000_000)):
            with tempfile.TemporaryDirectory() as scratch:
                {"arbiter": arbiter, "tables": tables}[name](Path(scratch), size)
