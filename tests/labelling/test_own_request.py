"""A text that was stored with its wrapping is shown without it."""

import csv

from tests.core.clients import tag

REQUESTS = [f"prompt number {number}" for number in range(10)]


def test_cards_and_examples_show_the_persons_request(lab, fill, tmp_path):
    fill([f"{tag('system-reminder')}\n{request}" for request in REQUESTS])

    lab.export_queue(path := tmp_path / "queue.csv", 10)

    with path.open(encoding="utf-8-sig", newline="") as file:
        assert sorted(row["text"] for row in csv.DictReader(file)) == REQUESTS
    assert sorted(lab.compare().disagreements["text"]) == [REQUESTS[0], REQUESTS[5]]
