"""Stretches in which a classifier's calls failed, so that something else answered."""

from typing import Any

import numpy as np
from scipy.special import bdtrc

from routelab.analysis.evidence import Evidence, Judged
from routelab.core.times import to_datetime
from routelab.store.schema import FAILED

_FEWEST_FAILURES = 5
_MOST_SUCCESSES_BETWEEN = 2


def outages(evidence: Evidence, judged: Judged, fallback: str | None) -> list[dict[str, Any]]:
    moments = evidence.items["timestamp"].to_numpy()[judged.at]
    order = np.lexsort((judged.column("id"), moments))
    failed = np.flatnonzero(judged.column("outcome")[order] == FAILED)
    found = []
    for run in np.split(failed, np.flatnonzero(np.diff(failed) > _MOST_SUCCESSES_BETWEEN + 1) + 1):
        if len(run) < _FEWEST_FAILURES:
            continue
        calls = int(run[-1] - run[0] + 1)
        elsewhere = (len(failed) - len(run)) / max(len(order) - calls, 1)
        # A classifier that fails now and then has runs of failures by chance.
        if bdtrc(len(run) - 1, calls, elsewhere) * len(order) < 0.05:
            start, end = (
                None if np.isnan(it) else to_datetime(int(it))
                for it in moments[order[run[[0, -1]]]]
            )
            found.append(
                {
                    "classifier": judged.name,
                    "from": start,
                    "to": end,
                    "calls": calls,
                    "failed": len(run),
                    "fallback": fallback,
                }
            )
    return found
