from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from routelab.lab.audit.outages import stretches
from tests.support import write_rows


@pytest.mark.parametrize("rate", [0.01, 0.1, 0.3, 0.6])
def test_failures_at_random_seldom_make_a_stretch(rate):
    rng = np.random.default_rng(0)
    alarms = [bool(stretches(rng.random(2000) < rate)) for _ in range(100)]
    assert np.mean(alarms) <= 0.08


def test_a_long_outage_does_not_hide_a_short_one():
    failed = np.zeros(5000, dtype=bool)
    failed[100:108] = failed[2000:4000] = True
    failed[2500] = False
    assert [(run[0], run[-1], len(run)) for run in stretches(failed)] == [
        (100, 107, 8),
        (2000, 3999, 1999),
    ]


def test_no_failures_and_nothing_but_failures():
    assert stretches(np.zeros(50, dtype=bool)) == []
    assert [len(run) for run in stretches(np.ones(50, dtype=bool))] == [50]


def test_an_outage_is_placed_in_time_whatever_the_order_of_the_rows(lab, tmp_path):
    start = datetime(2026, 3, 1, tzinfo=UTC)
    rows = [
        {
            "id": minute,
            "timestamp": (start + timedelta(minutes=minute)).isoformat(),
            "classifier": "llm",
            **({"outcome": "failed"} if 60 <= minute < 90 or minute == 7 else {"verdict": "code"}),
        }
        for minute in np.random.default_rng(0).permutation(300).tolist()
    ]
    lab.import_(write_rows(tmp_path / "rows.jsonl", rows))
    audit = lab.audit()
    (outage,) = audit.outages.to_dict("records")
    assert (outage["from"], outage["to"], outage["failed"]) == (
        start + timedelta(minutes=60),
        start + timedelta(minutes=89),
        30,
    )
    assert "30 calls failed in 1 stretch." in audit.conclusion()
    assert audit.to_dict()["no_text"] == 300
