import numpy as np

from routelab.learn.related import find_groups
from routelab.learn.splits import assign_folds, hold_out
from tests.learn.traffic import traffic

LONG = (
    "Summarise the attached report on river pollution and list three actions for the town council"
)


def test_repeats_near_repeats_and_sessions_are_grouped():
    texts = [
        "Where is order 1234?",
        "where is ORDER 98",
        LONG,
        LONG + " please",
        "Summarise the attached poem",
        "thanks a lot",
        "something else",
    ]
    groups = find_groups(texts, [None, None, "", "", "s", "s", float("nan")])

    assert groups.tolist() == [0, 0, 1, 1, 2, 2, 3]


def test_a_shared_preamble_does_not_make_one_group():
    texts = [f"{LONG}. {LONG[::-1]}. {text}" for text in traffic(200)[0]]

    assert len(set(find_groups(texts))) > 190


def test_a_stock_text_does_not_chain_sessions_together():
    texts = [it for text in traffic(50)[0] for it in (text, "continue")]

    assert len(set(find_groups(texts, [row // 2 for row in range(100)]))) == 51


def test_no_group_is_split_and_an_outsize_one_is_never_held_out():
    groups = np.append(np.repeat(np.arange(200), 2), np.full(300, 200))
    for seed in range(10):
        held = hold_out(groups, np.ones(700, dtype=bool), 0.2, seed)
        folds = assign_folds(groups, groups % 4, 5, seed)

        assert held.sum() == 80
        assert not set(groups[held]) & set(groups[~held])
        assert len(set(zip(groups, folds, strict=True))) == 201
