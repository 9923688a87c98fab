"""`routelab tune rubric` from bare label names, on public labels and an open model.

RECORD_VENV/bin/python tests/benchmarks/rubric_models.py chat HuggingFaceTB/SmolLM2-1.7B-Instruct
python -m tests.benchmarks.rubric_run llm PORT clinc FOLDER --max-rows 150 --rounds 3

Options that it does not know go to the command. FOLDER keeps the store with its replies, so a run
can be resumed. The labels come from a set's training file. With `--develop` they are other rows,
for work on the search itself: CLINC150's validation file, or the first half of a training file.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import httpx
import pandas as pd
import yaml

SHARED = Path(os.environ.get("ROUTELAB_SHARED", "../shared"))
LABELS = 1500
"""Enough for 400 in the locked test split. `--max-rows` says how many the search may use."""


def clinc(develop):
    rows = pd.read_csv(SHARED / "data/clinc150" / ("val.csv" if develop else "train.csv"))
    return rows.query("domain != 'oos'").assign(label=lambda rows: rows["domain"])


def dolly(develop):
    return half(pd.read_csv(SHARED / "data/dolly-15k/train.csv.gz"), develop)


def banking(develop):
    """The intents that have "card" in their name, which are easily confused."""
    rows = pd.read_csv(SHARED / "data/banking77/train.csv")
    return half(rows[rows["label"].str.contains("card")], develop)


def half(rows, first):
    return rows.iloc[0 if first else 1 :: 2]


def config_for(kind, port, labels):
    if kind == "llm":
        provider, path, rubric = "openai", "/v1", {"labels": labels}
    else:
        questions = {"topic": {"axis": "domain", "labels": labels}}
        provider, path, rubric = "decisions", "/v1/systemone", {"questions": questions}
    endpoint = f"http://127.0.0.1:{port}{path}"
    settings = {"model": "open", "max_input_chars": 300, "timeout": "600s"} | rubric
    return {
        "providers": {"local": {"type": provider, "endpoint": endpoint, "models": ["open"]}},
        "classifiers": [{"name": "bare", "type": kind, "config": settings}],
    }


def routelab(folder, *arguments):
    command = [sys.executable, "-m", "routelab", *arguments, "--store", "store.db", "--json"]
    return json.loads(
        subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=True).stdout
    )


def main():
    sets = {"clinc": clinc, "dolly": dolly, "banking": banking}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kind", choices=["llm", "decisions"])
    parser.add_argument("port", type=int)
    parser.add_argument("set", choices=sets)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--develop", action="store_true")
    args, options = parser.parse_known_args()
    rows = sets[args.set](args.develop)
    rows = rows.sample(min(LABELS, len(rows)), random_state=0)[["text", "label"]]
    args.folder.mkdir(parents=True, exist_ok=True)
    rows.to_csv(args.folder / "labels.csv", index=False)
    config = config_for(args.kind, args.port, sorted(set(rows["label"])))
    (args.folder / "router.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    routelab(args.folder, "import", "labels.csv")

    def model_seconds():
        return httpx.get(f"http://127.0.0.1:{args.port}", timeout=600).json()["cpu_seconds"]

    started = model_seconds()
    given = ["--config", "router.yaml", "--classifier", "bare", "--search", "--test-rows", "400"]
    given += ["--concurrency", "16", "--max-calls", "10000", *options]
    result = routelab(args.folder, "tune", "rubric", *given)
    (args.folder / "result.json").write_text(json.dumps(result, indent=1))
    for row in result["variants"]:
        print(
            f"{row['variant']:45}{row['n']:5}{row['difference'] or 0:+7.1%}", "kept" * row["kept"]
        )
    print(result["change"], result["conclusion"], *result["notes"], sep="\n")
    print(f"The model used {model_seconds() - started:.0f} CPU seconds.")


if __name__ == "__main__":
    main()
