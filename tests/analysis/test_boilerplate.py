import random

import pandas as pd
import pytest

from routelab.core.preparation import Preparation
from routelab.learn.boilerplate import find_blocks

REMINDER = "The task list is empty. Do not mention this reminder to the user, who knows of it."
PREAMBLE = (
    "You are working in a sandbox. Read a file before you edit it.\n"
    "Never guess at the result of a call. Keep your answers short!"
)
FOOTER = "This message is confidential. If it reached you in error, tell the sender and delete it."


def questions(number, seed=0):
    rng = random.Random(seed)
    words = ["".join(rng.choices("abcdefghijklmnop", k=6)) for _ in range(3000)]
    return [" ".join(rng.choices(words, k=rng.randint(5, 20))) + "?" for _ in range(number)]


def blocks(texts):
    return [it.block for it in find_blocks(texts)]


@pytest.mark.parametrize("seed", range(3))
def test_stripping_what_is_found_leaves_exactly_the_questions(seed):
    rng, asked = random.Random(seed), questions(400, seed)
    texts = [
        f'<reminder turn="{number}">\nIt is day {number}.\n{REMINDER}\n</reminder>\n'
        * (rng.random() < 0.3)
        + f"{PREAMBLE}\n\n" * (rng.random() < 0.2)
        + question
        + f"\n\n{FOOTER}" * (rng.random() < 0.05)
        for number, question in enumerate(asked)
    ]
    found = find_blocks(texts)
    assert {it.block: it.texts for it in found} == {
        ("tag", "reminder"): sum(REMINDER in it for it in texts),
        ("text", PREAMBLE): sum(PREAMBLE in it for it in texts),
        ("text", FOOTER): sum(FOOTER in it for it in texts),
    }
    assert list(map(Preparation(strip=tuple(it.block for it in found)), texts)) == asked


def test_a_very_long_block_is_found_by_its_outer_tag():
    memory = "\n".join(f"<fact>{it}</fact>" for it in questions(400, seed=1))
    assert blocks(f"<memory>{memory}</memory>{it}" for it in questions(10)) == [("tag", "memory")]


def test_a_tag_around_the_users_own_words_is_kept():
    pairs = zip(questions(50), questions(50, seed=1), strict=True)
    assert blocks(f"<document>{a}</document>\n{b}" for a, b in pairs) == []


def test_a_tag_around_both_boilerplate_and_question_is_kept():
    found = blocks(f"<task>\n{PREAMBLE}\n{it}\n</task>" for it in questions(50))
    assert len(found) == 1 and found[0][0] == "text" and PREAMBLE in found[0][1]


def test_a_question_asked_again_and_again_is_not_boilerplate():
    assert blocks([f"{PREAMBLE} {number}" for number in range(50)] + questions(50)) == []


@pytest.mark.parametrize(
    "unit", ["<", "<a ", "<ab>", "</ab>", "<ab></ab>", ".", ". ", " ", "a", "\n"]
)
def test_degenerate_text_around_a_block_does_not_hide_it(unit):
    texts = [f"<note>{REMINDER}</note>{it}{unit * 5000}" for it in questions(4)]
    assert ("tag", "note") in blocks(texts)


def test_prompts_that_people_wrote_hold_next_to_none(shared):
    texts = pd.read_csv(shared / "data/dolly-15k/test.csv.gz")["text"]
    assert sum(it.texts for it in find_blocks(texts)) < 0.005 * len(texts)


def test_templated_tickets_hold_none(shared):
    tickets = pd.read_json(shared / "data/support-tickets-jev/verdicts.jsonl", lines=True)
    assert blocks(tickets["text"]) == []
