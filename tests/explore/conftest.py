from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

LABELS = ["chat", "code", "math"]
START = datetime(2026, 3, 27, tzinfo=UTC)  # Berlin's clocks change on the 29th.


def traffic(size=240, labels=LABELS, text=lambda number: f"Request {number}"):
    """Two classifiers on some days of requests, of which two thirds have labels."""
    rng, rows = np.random.default_rng(0), []
    for number in range(size):
        truth = labels[number % len(labels)]
        for name in ("llm", "small"):
            failed = name == "llm" and number % 20 == 7
            verdict = truth if rng.random() < 0.7 else labels[rng.integers(len(labels))]
            rows.append(
                {
                    "id": f"r{number}",
                    "text": text(number),
                    "session": f"s{number // 4}",
                    "timestamp": START + timedelta(minutes=30 * number),
                    "label": truth if number % 9 < 6 else None,
                    "classifier": name,
                    "verdict": None if failed else verdict,
                    "outcome": "failed" if failed else "answered",
                    "confidence": None if failed else rng.integers(11) / 10,
                }
            )
    return pd.DataFrame(rows)


@pytest.fixture
def rows(lab):
    frame = traffic()
    lab.import_(frame, axis="domain")
    return frame
