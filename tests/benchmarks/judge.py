"""The local judge on RouteLLM's outcomes, through `import` and `tune routes`.

python tests/benchmarks/judge.py DATA_FOLDER [--encoder none] [--set mmlu]
"""

import argparse
import tempfile
import time
from pathlib import Path

from routelab import Workbench
from routelab.core import wording as say
from routelab.lab.results.result import interval_of


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds routellm-mmlu and routellm-gsm8k")
    parser.add_argument("--encoder", default="default")
    parser.add_argument("--set", action="append", choices=["mmlu", "gsm8k"])
    options = parser.parse_args()
    print(
        "| Set | n | Strong calls for half the gap | Mean gap recovered "
        "| Held out: to strong | Held out: gap recovered | CPU s |"
    )
    for name in options.set or ["mmlu", "gsm8k"]:
        with (
            tempfile.TemporaryDirectory() as folder,
            Workbench(Path(folder, "store.db"), progress=False) as lab,
        ):
            lab.import_(next((options.data / f"routellm-{name}").glob("outcomes.*")))
            started = time.process_time()
            row = lab.tune_routes(encoder=options.encoder).to_dict()
        cells = [
            name,
            f"{row['n']:,}",
            say.percent_range(interval_of(row, "half_gap_share")),
            say.decimal_range(interval_of(row, "mean_gap_recovered")),
            say.percent_range(interval_of(row, "strong_share")),
            say.percent_range(interval_of(row, "gap_recovered")),
            f"{time.process_time() - started:.0f}",
        ]
        print(f"| {' | '.join(cells)} |", *row["notes"], sep="\n", flush=True)


if __name__ == "__main__":
    main()
