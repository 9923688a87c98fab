"""CPU seconds and peak memory of every command, and of each `Workbench` method that has none.

python -m tests.benchmarks.commands FOLDER ITEMS [CASE...]

The store is built in FOLDER/ITEMS if it is not there, and the cases work on a copy. A case may need
what an earlier one wrote. Each runs in a process of its own, so start-up is included.
"""

import csv
import os
import shlex
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import yaml

NIGHT = "2026-09-01"
CASES = {
    "--help": "--help",
    "init": "init project",
    "check": "check --config router.yaml",
    "route": "route --config router.yaml 'fix this code'",
    "config convert": "config convert router.yaml",
    "status": "status",
    "axes()": "lab.axes()",
    "verdicts(limit=100)": "lab.verdicts(limit=100)",
    "verdicts()": "lab.verdicts()",
    "labels()": "lab.labels()",
    "export verdicts": "export verdicts verdicts.parquet",
    "export labels": "export labels labels.csv",
    "import": "import verdicts.parquet --store imported.db",
    "compare": "compare",
    "compare --by time": "compare --by time",
    "calibration": "calibration",
    "audit": "audit",
    "audit --pattern": "audit --pattern help",
    "tune threshold": "tune threshold --classifier decisions",
    "tune cascade": "tune cascade",
    "tune routes": "tune routes --config router.yaml --classifier llm",
    "tune rubric": "tune rubric",
    "tune calibration": "tune calibration --classifier decisions",
    "recommend": "recommend --config router.yaml --encoder none",
    "discover": "discover --encoder none",
    "items": "items --classifier llm --wrong",
    "watch": "watch --date latest",
    "policy propose": f"policy propose --config policy.yaml --axis domain --since {NIGHT}",
    "policy approve": "policy approve --config policy.yaml --by benchmark",
    "policy show": f"policy show --config policy.yaml --axis domain --since {NIGHT}",
    "policy revert": "policy revert --config policy.yaml --by benchmark",
    "replay": "replay --config router.yaml --trust-names",
    "train": "train --out model --encoder none --max-rows 200000",
    "predict": "predict model labels.csv",
    "promote": "promote model --to serving",
    "report": "report --out report",
    "nightly": f"nightly nightly.yaml --date {NIGHT}",
    "label --export": "label --export queue.csv",
    "label --import": "label --import filled.csv",
    "run --dry-run": "run --config router.yaml --classifier llm --dry-run",
    "run": "run --config router.yaml --classifier keywords",
    "label --rename": "label --rename legal=law",
    "forget": "forget --until 2026-09-02",
}
LABELS = ("code", "chat", "writing", "reasoning", "math", "search", "legal", "medical")
MODELS = {"small": ("light", 0.2), "large": ("premium", 3)}
ROUTER = {
    "providers": {
        "main": {"type": "openai", "endpoint": "https://main.example/v1", "models": list(MODELS)}
    },
    "model_catalog": [
        {"provider": "main", "model": model, "tier": tier}
        | {"input_cost_per_mtok": price, "output_cost_per_mtok": 4 * price}
        for model, (tier, price) in MODELS.items()
    ],
    "aliases": {"strong": {"type": "pinned", "provider": "main", "model": "large"}},
    "classifiers": [
        {"name": "keywords", "type": "heuristic", "axis": "domain"}
        | {"config": {"keywords": {it: [it] for it in LABELS[:2]}}},
        {"name": "llm", "type": "llm", "axis": "domain", "only_if_unset": True}
        | {"config": {"model": "small", "labels": list(LABELS)}},
    ],
    "routers": [
        {"name": "rules", "type": "policy"}
        | {"config": {"rules": [{"when": {"domain": "reasoning"}, "target": "strong"}]}},
        {"name": "default", "type": "simple"}
        | {"config": {"default_provider": "main", "default_model": "small"}},
    ],
}
FILES = {
    "router.yaml": ROUTER,
    "policy.yaml": ROUTER | {"routing": {"task_axis": "domain", "automatic": {"mode": "ai"}}},
    "nightly.yaml": {"store": "store.db", "out": "nights"},
}


def build(path, items):
    """In another process, because a child's peak of memory starts from its parent's."""
    module = "tests.benchmarks.analysis_speed"
    subprocess.run([sys.executable, "-m", module, "build", path, str(3 * items)], check=True)
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("DELETE FROM labels WHERE item_id % 5 > 0")


def fill_in(folder):
    with (folder / "queue.csv").open(encoding="utf-8-sig", newline="") as sheet:
        rows = [row | {"label": "code"} for row in csv.DictReader(sheet)]
    with (folder / "filled.csv").open("w", encoding="utf-8", newline="") as sheet:
        writer = csv.DictWriter(sheet, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def measure(case, folder):
    """CPU seconds, with those of a notebook's kernel, and the largest process's peak in MB."""
    if case.startswith("lab."):
        arguments = ["-c", f"import routelab; lab = routelab.Workbench(); {case}"]
    else:
        arguments = ["-m", "routelab", *shlex.split(case)]
    settings = {"ROUTELAB_STORE": "store.db", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    with (folder / "output.txt").open("w") as output:
        child = subprocess.Popen(
            [sys.executable, *arguments],
            cwd=folder,
            env=os.environ | settings,
            stdout=output,
            stderr=output,
        )
        _, status, used = os.wait4(child.pid, 0)
    if status:
        return f"failed: {(folder / 'output.txt').read_text()[-300:].strip()}"
    return f"{used.ru_utime + used.ru_stime:.1f} | {used.ru_maxrss // 1024:,}"


def main(folder, items, *names):
    folder = Path(folder, items).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    if not (built := folder / "built.db").exists():
        build(built, int(items))
    shutil.copyfile(built, folder / "store.db")
    for written in ("imported.db", "queue.csv"):
        (folder / written).unlink(missing_ok=True)
    for name, document in FILES.items():
        (folder / name).write_text(yaml.safe_dump(document, sort_keys=False))
    for name in names or CASES:
        if name == "label --import":
            fill_in(folder)
        print(f"| `{name}` | {measure(CASES[name], folder)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
