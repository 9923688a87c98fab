"""How often the nightly watch cries wolf, and how soon it catches real trouble.

python -m tests.benchmarks.alarms [quiet|queued|trouble|store] [RUNS]
"""

import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from scipy.stats import binomtest

from routelab import Workbench
from tests.nightly.simulated import World, day

WARM_UP = 10
DROP = {"change": {"accuracy": 0.8}}
THREE = {"classifiers": 3}
TROUBLE = [
    *(
        (f"90% to 80%, one of {count}, sessions of {size}", "accuracy", 3, DROP | settings)
        for count in (1, 3)
        for size in (1, 1.5, 4)
        for settings in [{"classifiers": count, "session_size": size}]
    ),
    ("every call fails", "failures", 1, THREE | {"change": {"failures": 1}}),
    ("one call in ten fails", "failures", 1, THREE | {"change": {"failures": 0.1}}),
    ("a swapped model", "model version", 1, THREE | {"change": {"model": 2}}),
    ("half as slow again", "latency", 1, THREE | {"change": {"slowdown": 1.5}}),
    ("twice the price", "cost", 1, THREE | {"change": {"price": 2}}),
]


def share(hits, runs):
    low, high = binomtest(hits, runs).proportion_ci()
    return f"{hits} of {runs} ({hits / runs:.1%}; {low:.1%} to {high:.1%})"


def quiet(runs, classifiers=3, **settings):
    kinds, alarmed = Counter(), 0
    for seed in range(runs):
        world = World(seed, WARM_UP + 30, classifiers, **settings)
        nights = range(WARM_UP, WARM_UP + 30)
        raised = {it["kind"] for night in nights for it in world.watch(night).alarms}
        kinds.update(raised)
        alarmed += bool(raised)
    said = f"an alarm in {share(alarmed, runs)} {dict(kinds)}"
    print(f"quiet, {classifiers} classifiers {settings or ''}: {said}", flush=True)


def queued(runs):
    quiet(runs, 2, session_size=4, queued=True)


def trouble(most):
    for name, kind, within, settings in TROUBLE:
        named = noticed = 0
        runs = most if kind == "accuracy" else most // 5
        for seed in range(runs):
            world = World(10_000 + seed, WARM_UP + within, **settings)
            raised = [it for n in range(within) for it in world.watch(WARM_UP + n).alarms]
            named += any(it["kind"] == kind and it["subject"].startswith("llm") for it in raised)
            noticed += bool(raised)
        print(f"{name}, in {within}: {kind} {share(named, runs)}; any alarm {noticed}", flush=True)


def store(runs):
    """The same nights through `import` and `Workbench.watch` must give the same alarms."""
    same = alarms = 0
    for seed in range(runs):
        world = World(seed, WARM_UP + 6, 3, changed=range(WARM_UP + 3, 99), **DROP)
        with tempfile.TemporaryDirectory() as at, Workbench(f"{at}/s.db", progress=False) as lab:
            world.into(lab, Path(at))
            for night in range(WARM_UP, world.nights):
                both = world.watch(night), lab.watch(day(night))
                ours, stored = ([it["message"] for it in watch.alarms] for watch in both)
                same, alarms = same + (ours == stored), alarms + len(stored)
    print(f"through a store: {same} of {runs * 6} nights the same, with {alarms} alarms")


if __name__ == "__main__":
    for part, usual in ((quiet, 200), (queued, 100), (trouble, 300), (store, 3)):
        if sys.argv[1:2] in ([], [part.__name__]):
            part(int(sys.argv[2]) if sys.argv[2:] else usual)
    print(f"{time.process_time():.0f} s of CPU")
