"""Made-up prompts whose right answers follow from their words."""

import random

TOPICS = {
    "code": ["python traceback", "compile error", "refactor function", "unit test", "git rebase"],
    "math": ["prove theorem", "integral limit", "prime number", "matrix rank", "solve equation"],
    "prose": ["cover letter", "short poem", "blog post", "wedding speech", "proofread essay"],
}
LEVELS = {"easy": ["quick", "simple"], "medium": ["careful", "fair"], "hard": ["brutal", "deep"]}
_FILLER = ["please", "help", "with", "my", "this", "today", "again", "for", "me", "now", "some"]
UNFAMILIAR = "жук ёж щавель объём юрта"


def prompts(n, seed=0):
    chance = random.Random(seed)
    made = []
    for _ in range(n):
        topic, level = (chance.choice(list(it.values())) for it in (TOPICS, LEVELS))
        parts = [*chance.sample(topic, 2), chance.choice(level), *chance.sample(_FILLER, 3)]
        parts.append(chance.choice(["outage", "someday"]))
        chance.shuffle(parts)
        made.append(" ".join(parts))
    return made


def _found(table, text):
    return next((name for name, words in table.items() if any(it in text for it in words)), None)


def topic_of(text):
    return _found(TOPICS, text)


def level_of(text):
    return _found(LEVELS, text)
