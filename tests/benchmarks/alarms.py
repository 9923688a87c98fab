"""How often the nightly watch raises a false alarm, and how it follows real trouble.

python -m tests.benchmarks.alarms [quiet|drop|harder|lasting|histories] [RUNS]
python -m tests.benchmarks.alarms large STORE [VERDICTS]
"""

import sys
import tempfile
import time
from collections import Counter
from datetime import timedelta
from pathlib import Path
from unittest.mock import patch

from scipy.stats import binomtest

from routelab import Workbench
from routelab.store import schema
from tests.benchmarks import analysis_speed
from tests.nightly.simulated import HISTORIES, World, day

WARM_UP = 10
DROP = {"change": {"accuracy": 0.8}}


def share(hits, runs):
    low, high = binomtest(hits, runs).proportion_ci()
    return f"{hits} of {runs} ({hits / runs:.1%}; {low:.1%} to {high:.1%})"


def quiet(runs, first_seed=600_000):
    for number, settings in enumerate(
        (
            {"classifiers": 1, "session_size": 4},
            {"classifiers": 3, "session_size": 4},
            {"classifiers": 2, "session_size": 1.5, "queued": True},
        )
    ):
        kinds, alarmed = Counter(), 0
        for seed in range(runs):
            nights = World(first_seed + 1000 * number + seed, WARM_UP + 30, **settings).alarms()
            raised = {kind for night in range(WARM_UP, WARM_UP + 30) for kind, _ in nights[night]}
            kinds.update(raised)
            alarmed += bool(raised)
        print(f"quiet {settings}: an alarm in {share(alarmed, runs)} {dict(kinds)}", flush=True)


def caught(runs, first_seed, **settings):
    """Count the runs with an alarm on the right classifier within three nights."""
    named = as_accuracy = blamed = 0
    for seed in range(runs):
        nights = World(first_seed + seed, WARM_UP + 3, **DROP | settings).alarms()
        raised = [alarm for night in range(WARM_UP, WARM_UP + 3) for alarm in nights[night]]
        named += any(name == "llm" for _, name in raised)
        as_accuracy += ("accuracy", "llm") in raised
        blamed += any(kind == "accuracy" and name != "llm" for kind, name in raised)
    print(
        f"{settings}: {share(named, runs)}; as accuracy {as_accuracy}; of another {blamed}",
        flush=True,
    )


def drop(runs, first_seed=700_000):
    for classifiers in (1, 3):
        caught(runs, first_seed, classifiers=classifiers, session_size=4)


def harder(runs, first_seed=300_000):
    for settings in (
        {"has_confidence": False},
        {"change": {"accuracy": 0.8, "doubt": 0.15}},
        {"new_topic": 0.5},
        {"cached": True},
        {"cached": True, "classifiers": 3},
        {"labels": 20},
        {"labels": 0},
        {"labels": 0, "classifiers": 3},
    ):
        caught(runs, first_seed, session_size=4, **settings)


def lasting(runs, first_seed=400_000):
    """A drop of ten nights: does the alarm stay once it is raised, and how soon does it end?"""
    for classifiers in (1, 3):
        unbroken, delays = 0, Counter()
        for seed in range(runs):
            settings = DROP | {"session_size": 4, "changed": range(10, 20)}
            nights = World(first_seed + seed, 26, classifiers, **settings).alarms()
            if first := next((night for night in range(10, 20) if nights[night]), None):
                unbroken += all(nights[night] for night in range(first, 20))
                delays[next((night - 20 for night in range(20, 26) if not nights[night]), 6)] += 1
        said = f"{unbroken} of the {delays.total()} caught in {runs} alarm on every later night"
        print(f"{classifiers}: {said}; alarmed nights after its end {sorted(delays.items())}")


def histories(runs, first_seed=500_000):
    """Each history, through `import_` and `Workbench.watch`."""
    for name, (settings, cause) in HISTORIES.items():
        during, after, same = Counter(), Counter(), 0
        for seed in range(runs):
            world = World(first_seed + seed, 16, 2, 400, **{"changed": range(8, 13)} | settings)
            with (
                tempfile.TemporaryDirectory() as at,
                Workbench(f"{at}/s.db", progress=False) as lab,
            ):
                world.into(lab, Path(at))
                for night, expected in world.alarms().items():
                    alarms = lab.watch(day(night)).alarms
                    found = [(alarm["kind"], alarm["classifier"] or "") for alarm in alarms]
                    same += found == expected
                    if night in world.changed:
                        during[found[:1] == [cause]] += 1
                    else:
                        after[bool(found)] += 1
        print(
            f"{name}: cause first on {during[True]} of {during.total()} nights of trouble; "
            f"alarms on {after[True]} of {after.total()} others; {same} of {16 * runs} as in memory",
            flush=True,
        )


def large(path, verdicts=10_000_000):
    """Time the first check of a store, the next night's, and that of an older night."""

    def with_few_labels(*arguments, night=analysis_speed._night):
        for table, frame in night(*arguments):
            yield table, frame[::333] if table is schema.labels else frame

    if not Path(path).exists():
        with patch.object(analysis_speed, "_night", with_few_labels):
            analysis_speed.build(path, verdicts)
    nights = int(verdicts) // 100_000
    for name, night in (("first", nights - 2), ("next", nights - 1), ("older", nights // 2)):
        with Workbench(path, progress=False) as lab:
            start = time.process_time()
            watch = lab.watch(analysis_speed.FIRST_NIGHT.date() + timedelta(days=night))
            print(f"{name}: {time.process_time() - start:.1f} s. {watch.conclusion()}", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["large"]:
        large(*sys.argv[2:])
    for part, usual in ((quiet, 120), (drop, 200), (harder, 60), (lasting, 40), (histories, 1)):
        if sys.argv[1:2] in ([], [part.__name__]):
            part(int(sys.argv[2]) if sys.argv[2:] else usual)
    print(f"{time.process_time():.0f} s of CPU")
