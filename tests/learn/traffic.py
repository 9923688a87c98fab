"""Made-up traffic whose true labels are known, in any amount."""

import numpy as np

_WORDS = {
    "code": "python function compile bug traceback refactor variable segfault",
    "math": "integral prove equation prime matrix theorem derivative fraction",
    "travel": "flight hotel visa luggage beach itinerary airport passport",
}
_FILLER = """please can you help with the my a this that about for today now quickly thanks again
some more really just need want look into explain show tell give what how why when"""
TOPICS = {topic: words.split() for topic, words in _WORDS.items()}
FILLER = _FILLER.split()


def traffic(n, seed=0, vague=0.0):
    """A `vague` share of the texts holds no word of its topic, so its label is a guess."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(list(TOPICS), size=n).tolist()
    texts = []
    for label in labels:
        clues = [] if rng.random() < vague else list(rng.choice(TOPICS[label], 2))
        texts.append(" ".join(rng.permutation([*clues, *rng.choice(FILLER, 5)])))
    return texts, labels
