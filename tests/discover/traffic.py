"""Prompts on a few subjects that share no word, so that the right topics are known."""

import numpy as np
import pandas as pd

WORDS = {
    "code": "python function compile traceback refactor variable debugger module",
    "food": "recipe oven garlic simmer pasta sauce dinner onion",
    "travel": "flight hotel passport luggage airport visa itinerary train",
    "money": "invoice refund payment account balance overdraft transfer loan",
    "garden": "compost seedling prune roses soil weeds hedge mulch",
}
FIRST = ("code", "food", "travel", "money")


def prompts(each, subjects=FIRST, start=0, **columns):
    """A table to import. Each id starts with its subject."""
    rng, rows = np.random.default_rng(start), []
    for number in range(start, start + each):
        for subject in subjects:
            words = rng.choice(WORDS[subject].split(), 5, replace=False)
            rows.append({"id": f"{subject}-{number}", "text": f"Please {' '.join(words)} {number}"})
    return pd.DataFrame(rows).assign(**columns)


def subject_of(id_):
    return id_.split("-")[0]


def numbers(found):
    """The number of each subject's topic."""
    typical = found.typical
    return dict(zip(map(subject_of, typical["id"]), typical["topic"].tolist(), strict=True))


def subjects_in(lab, topic):
    return lab.items(topic=topic)["id"].map(subject_of).value_counts().to_dict()
