"""Traffic with known labels, and a teacher that errs most where two topics mix."""

import numpy as np

TOPICS = ("code", "chat", "math", "law")


def taught_rows(size, session=1, seed=0):
    """Return rows to import, and each id's true label."""
    rng = np.random.default_rng(seed)
    rows, truth = [], {}
    for number in range(size):
        own, other = rng.choice(TOPICS, 2, replace=False).tolist()
        is_mixed = rng.random() < 0.3
        topics = [own] * 4 + [other if is_mixed else own] * 4
        words = [f"{topic}{rng.integers(40)}" for topic in rng.permutation(topics)]
        truth[f"i{number}"] = own
        rows.append(
            {
                "id": f"i{number}",
                "text": " ".join(words),
                "session": f"s{number // session}",
                "axis": "domain",
                "classifier": "llm",
                "type": "llm",
                "verdict": other if rng.random() < (0.5 if is_mixed else 0.05) else own,
            }
        )
    return rows, truth
