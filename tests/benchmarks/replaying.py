"""Replay a gateway's traffic through its own config, beside routing the same requests from memory.

python -m tests.benchmarks.replaying [REQUESTS]
"""

import sys
import tempfile
import time
from pathlib import Path

from routelab import Router, Workbench
from tests.support import write_config
from tests.tuning.served import requests, serve, world


def timed(name, count, work):
    cpu, wall = time.process_time(), time.perf_counter()
    result = work()
    cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    print(f"| {name} | {count:,} | {cpu:.1f} | {wall:.1f} | {cpu / count * 1e6:.0f} |", flush=True)
    return result


def record(folder, lab, count):
    routing = {"fallback_providers": ["b", "c"], "cache": {"ttl": "10m"}}
    budget = {"metric": "requests", "period": "day", "limit": 20_000, "action": "downgrade"}
    sections = {"routing": routing, "budgets": [budget]}
    serve(lab.store, write_config(folder, world(**sections)), requests(count), failing=0.02)
    keywords_only = world(**sections, classifiers=world()["classifiers"][:1])
    write_config(folder, keywords_only, "keywords.yaml")


def main(count):
    with tempfile.TemporaryDirectory() as name, Workbench(f"{name}/s.db", progress=False) as lab:
        folder = Path(name)
        record(folder, lab, count)
        print("| What | Requests | CPU s | Wall s | CPU µs a request |\n|---|--:|--:|--:|--:|")
        result = timed("`replay`", count, lambda: lab.replay(folder / "router.yaml"))
        router, traffic = Router.from_config(folder / "keywords.yaml"), list(requests(count))
        timed(
            "`Router.route` from memory, keywords only",
            count,
            lambda: sum(router.route(*it).status for it in traffic),
        )
        print(
            {it: result.to_dict()[it] for it in ("compared", "flipped", "undecided", "decided_by")}
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100_000)
