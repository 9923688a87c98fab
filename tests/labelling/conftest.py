import pytest

from tests.support import write_rows


@pytest.fixture
def fill(lab, tmp_path):
    """Store texts with the verdicts of two classifiers, which differ on every fifth."""

    def fill(texts=30, axis="domain", names=("code", "chat", "math")):
        if isinstance(texts, int):
            texts = [f"prompt number {number}" for number in range(texts)]
        rows = [
            {
                "id": f"i{number}",
                "text": text,
                "axis": axis,
                "classifier": classifier,
                "verdict": names[
                    (number + (classifier == "second" and number % 5 == 0)) % len(names)
                ],
            }
            for number, text in enumerate(texts)
            for classifier in ("first", "second")
        ]
        lab.import_(write_rows(tmp_path / "verdicts.jsonl", rows))

    return fill
