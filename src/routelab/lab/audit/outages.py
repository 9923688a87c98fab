"""Stretches in which a classifier's calls failed, so that something else answered."""

from typing import Any

import numpy as np
from scipy.special import bdtrc

from routelab.core.times import to_datetime
from routelab.evaluation.design import Flags, Ints
from routelab.lab.evidence.evidence import ClassifierVerdicts, Evidence
from routelab.store.schema import FAILED

_FEWEST_FAILURES = 5
_MOST_SUCCESSES_BETWEEN = 2
_FALSE_ALARMS = 0.05


def outages(
    evidence: Evidence, judged: ClassifierVerdicts, fallback: str | None
) -> list[dict[str, Any]]:
    moments = evidence.items["timestamp"].to_numpy()[judged.at]
    order = np.lexsort((judged.column("id"), moments))
    found = []
    for run in stretches(judged.column("outcome")[order] == FAILED):
        start, end = (
            None if np.isnan(moment) else to_datetime(int(moment))
            for moment in moments[order[run[[0, -1]]]]
        )
        found.append(
            {
                "classifier": judged.name,
                "from": start,
                "to": end,
                "calls": int(run[-1] - run[0] + 1),
                "failed": len(run),
                "fallback": fallback,
            }
        )
    return found


def stretches(failed: Flags) -> list[Ints]:
    """The positions of the failures in each run of them that is too dense to be chance."""
    at = np.flatnonzero(failed)
    runs = np.split(at, np.flatnonzero(np.diff(at) > _MOST_SUCCESSES_BETWEEN + 1) + 1)
    found, failures, calls = [], len(at), len(failed)
    # Each outage is taken out of the usual failure rate, so that a long one hides no short one.
    for run in sorted(runs, key=len, reverse=True):
        if len(run) < _FEWEST_FAILURES:
            break
        span = int(run[-1] - run[0] + 1)
        usual = (failures - len(run)) / max(calls - span, 1)
        if bdtrc(len(run) - 1, span, usual) * len(failed) < _FALSE_ALARMS:
            found.append(run)
            failures, calls = failures - len(run), calls - span
    return sorted(found, key=lambda run: run[0])
