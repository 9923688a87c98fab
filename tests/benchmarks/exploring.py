"""How long the explorer's kernel takes to answer, and `items` beside SQL.

python -m tests.benchmarks.exploring STORE [VERDICTS [LABELS]]

STORE is built if it does not exist. With LABELS, only that many requests keep their label.
"""

import json
import sqlite3
import sys
import time
from contextlib import closing
from pathlib import Path
from statistics import median

import pandas as pd

from routelab import Workbench
from tests.benchmarks.analysis_speed import LABELS, build

ROUNDS = 9
CELL = {"classifier": "llm", "label": "code", "verdict": "chat"}
CELL_IN_SQL = """
WITH verdict AS (
    SELECT item_id, value_id, confidence, max(id) FROM verdicts
    WHERE classifier_id = (SELECT id FROM classifiers WHERE name = 'llm') GROUP BY item_id
), label AS (SELECT item_id, value_id, max(id) FROM labels WHERE undone IS NOT TRUE GROUP BY item_id)
SELECT external_id, body, confidence FROM verdict JOIN label USING (item_id)
JOIN items ON items.id = item_id JOIN texts ON texts.id = text_id
WHERE label.value_id = (SELECT id FROM label_names WHERE name = 'code')
AND verdict.value_id = (SELECT id FROM label_names WHERE name = 'chat')
"""


def timed(function):
    started = time.process_time()
    result = function()
    return (time.process_time() - started) * 1000, result


def main(path, verdicts=1_000_000, labels=None):
    if not Path(path).exists():
        build(path, verdicts)
        if labels:
            with closing(sqlite3.connect(path)) as store, store:
                kept = "SELECT id FROM labels ORDER BY random() LIMIT ?"
                store.execute(f"DELETE FROM labels WHERE id NOT IN ({kept})", [int(labels)])
    lab, times = Workbench(path), {}
    lab.axes()
    spent, widget = timed(lambda: lab.explore()._widget)
    print(f"opening: {spent:,.0f} ms")

    def ask(name, **message):
        spent, sent = timed(lambda: json.dumps(widget.reply_to(message)))
        reply = json.loads(sent)
        assert "error" not in reply and not reply["is_stale"], reply.get("error")
        times.setdefault(name, []).append(spent)
        return reply["state"]

    nights = ask("first view")["figures"]["nights"]
    for number in range(ROUNDS):
        name = ("llm", "decisions", "local")[number % 3]
        ask("another classifier", conditions={"classifier": name, "wrong": True})
        cell = {"classifier": name, "label": LABELS[0], "verdict": LABELS[number % 2]}
        ask("confusion cell", conditions=cell)
        ask("confidence bin", conditions={"classifier": name, "confidence": [0.9, 1]})
        ask("night", conditions={"night": nights[number % len(nights)]["night"]})
        ask("likely label errors", conditions={"likely_label_errors": True})
        ask("search", conditions={"search": ("quick help", "a", "12345")[number % 3]})
        ask("disagreements", conditions={"disagree": True})
        card = ask("another page", position=20 * number)["card"]
        for kind in ("label of a disagreement", "correction"):
            other = LABELS[card["label"] == LABELS[0]]
            ask(kind, action="correct", item=card["item"], labels=[other])
            ask("undo", action="undo")
            card = ask("confusion cell", conditions=cell | {"verdict": LABELS[0]})["card"]
    for name, spent in times.items():
        print(f"{name}: median {median(spent):,.0f} ms, slowest {max(spent):,.0f} ms")

    ours, table = timed(lambda: lab.items(**CELL))
    with closing(sqlite3.connect(path)) as store:
        theirs, plain = timed(lambda: pd.read_sql(CELL_IN_SQL, store))
    assert set(table["id"]) == set(plain["external_id"])
    print(f"items, {len(table):,} rows: {ours:,.0f} ms; SQL written for it: {theirs:,.0f} ms")


if __name__ == "__main__":
    main(*sys.argv[1:])
