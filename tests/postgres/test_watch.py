"""SQLite is the oracle for an incident: its alarm, its topics, its requests and its acceptance."""

import pytest

from routelab import Workbench
from tests.nightly.simulated import LABELS, World, day

BERLIN = "Europe/Berlin"


def incidents(lab):
    change = {"failures": 0.3, "mix": [0.05, 0.05, 0.05, 0.05, 0.8]}
    world = World(3, 5, 2, 200, 60, zone=BERLIN, change=change, changed=range(3, 5))
    rows = [row | {"rationale": "HTTP 503"} if "outcome" in row else row for row in world.rows()]
    for row in rows:
        subject = LABELS[world.truth[int(row["id"][1:])]]
        row["text"] = f"{subject} {subject}ish {subject}like {row['text'].split()[0]}"
    lab.import_(rows)
    lab.discover(topics=5, encoder=None)
    first = lab.watch(day(3), timezone=BERLIN)
    from_cache = lab.watch(day(3), timezone=BERLIN)
    assert from_cache.alarms == first.alarms
    lab.accept("label-mix", day(3), timezone=BERLIN)
    errors = lab.items(classifier="llm", outcome="failed", night=day(3), timezone=BERLIN)
    assert errors["rationale"].tolist() == ["HTTP 503"] * first.alarms[0]["requests"]
    keys = ("id", "message", "ids", "moved")
    return [
        [{key: alarm[key] for key in keys} for alarm in watch.to_dict()["alarms"]]
        for watch in (first, lab.watch(day(4), timezone=BERLIN))
    ]


@pytest.mark.slow
def test_incidents_agree_with_sqlite(postgres, lab):
    with Workbench(postgres, progress=False) as remote:
        first, second = incidents(remote)
    assert [first, second] == incidents(lab)
    assert [alarm["id"] for alarm in first] == ["failures-llm", "label-mix"]
    assert [alarm["id"] for alarm in second] == ["failures-llm"]
    topics = [move for move in first[1]["moved"] if move["what"] == "share of sessions"]
    assert topics[0]["now"] > 0.7 > topics[0]["before"]
