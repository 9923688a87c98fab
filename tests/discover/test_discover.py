"""Finding topics, at first and in later traffic."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from routelab import DataError, ModelError, Workbench
from routelab.lab.discover.figure import lay_out
from routelab.lab.discover.placing import moved_topics, topics_of
from routelab.lab.evidence import distinct
from routelab.learn.encoder import DEFAULT_ENCODER, Encoder
from routelab.store.schema import requests
from tests.discover.traffic import FIRST, WORDS, numbers, prompts, subjects_in
from tests.support import cli


def test_twenty_prompts_give_their_subjects_and_the_same_topics_in_any_store(lab, tmp_path):
    with Workbench(tmp_path / "other.db", progress=False) as other:
        for bench in (lab, other):
            bench.import_(prompts(5))
        found = lab.discover(encoder=None)
        assert other.discover(encoder="none").to_dict() == found.to_dict()
    for subject, number in numbers(found).items():
        assert subjects_in(lab, number) == {subject: 5}
        words = found.frame.set_index("topic")["words"][number]
        assert {*words} <= {*WORDS[subject].split()} and len(words) > 3
    assert len(found.frame) == 4


@pytest.mark.parametrize("texts", [["hi"], ["same"] * 9, list("?!#%&*+-=~"), ["a b", "c d", "e"]])
def test_next_to_nothing_is_still_described_and_drawn(lab, texts):
    lab.import_(pd.DataFrame({"id": range(len(texts)), "text": texts}))
    found = lab.discover(3, encoder=None)
    assert found.frame["requests"].sum() == len(texts)
    assert "too few or too alike" in repr(found)
    found.plot()
    lab.import_(pd.DataFrame({"id": ["later"], "text": ["something else"]}))
    assert lab.discover().frame["requests"].sum() == len(texts) + 1


def test_wrapping_boilerplate_repeats_and_a_long_session_make_no_topics(lab):
    rows = prompts(20)
    preamble = "".join(f"Obey house rule {n} of the corporation at all times.\n" for n in range(9))
    reminder = "<system-reminder>Mind the kernel and the linter.</system-reminder>"
    rows["text"] = [(reminder, preamble, "")[at % 3] + text for at, text in enumerate(rows["text"])]
    session = prompts(150, ["code"], start=100, session="long")
    repeats = pd.DataFrame({"id": [f"food-again{n}" for n in range(60)], "text": rows["text"][5]})
    lab.import_(pd.concat([rows, session, repeats]))
    found = lab.discover(4, encoder=None)
    sizes = found.frame.set_index("topic")[["requests", "sessions"]]
    by_subject = {subject: sizes.loc[at].tolist() for subject, at in numbers(found).items()}
    assert by_subject == {
        "code": [170, 21],
        "food": [80, 80],
        "travel": [20, 20],
        "money": [20, 20],
    }
    assert not any(word in str(found.to_dict()) for word in ("corporation", "linter"))


def test_chinese_has_telling_words(lab):
    texts = [f"请帮我{n}{what}" for what in ("翻译文章", "修改代码") for n in "一二三四五六七八"]
    lab.import_(pd.DataFrame({"text": texts}))
    words = [set(own) for own in lab.discover(2, encoder=None).frame["words"]]
    assert sorted(("翻译" in own, "代码" in own) for own in words) == [(False, True), (True, False)]


@pytest.mark.slow
def test_texts_that_there_is_no_time_to_encode_are_placed_by_their_words(lab, monkeypatch):
    monkeypatch.setattr(distinct, "_MOST_TOKENS", 1000)
    lab.import_(prompts(50))
    lab.discover(4, encoder=None)
    lab.import_(prompts(50, start=50))
    for subject, number in numbers(lab.discover()).items():
        assert subjects_in(lab, number) == {subject: 100}


def test_costs_add_up_by_topic_and_an_unknown_one_stays_unknown(lab, found):
    with lab.store.write() as connection:  # The subjects take turns, and `code` comes first.
        costs = [{"item_id": item, "cost_usd": 0.25} for item in (1, 5, 9, 2)]
        connection.execute(requests.insert(), costs)
    cost = (
        lab.discover()
        .frame.set_index("topic")["cost_usd"]
        .rename({v: k for k, v in numbers(found).items()})
    )
    assert cost.dropna().to_dict() == {"code": 0.75, "food": 0.25}


@pytest.mark.slow
def test_later_traffic_shows_what_is_new_and_what_the_escape_hides(lab, found):
    usual = prompts(20, start=100, classifier="llm", verdict="known")
    lab.import_(usual)
    assert "80 requests have no topic yet" in repr(lab.items(topic=1))
    assert not lab.discover().frame["new"].any()
    lab.import_(prompts(20, ["garden"], start=200, classifier="llm", verdict="other"))
    lab.set_label("garden-200", "known")
    later = lab.discover()
    (new,) = later.frame.query("new")["topic"]
    assert subjects_in(lab, new) == {"garden": 20}
    assert numbers(later) == numbers(found) | {"garden": new}
    assert later.hidden[["topic", "escaped", "judged"]].to_numpy().tolist() == [[new, 19, 20]]
    assert {*later.hidden["words"][0]} <= {*WORDS["garden"].split()}
    assert lab.discover().frame["new"].sum() == 1
    assert not lab.discover(names={new: "garden"}).frame["new"].any()


@pytest.mark.slow
def test_a_topic_that_only_grew_is_not_new_but_has_moved(lab, found):
    lab.import_(pd.concat([prompts(120, ["food"], start=100), prompts(5, start=300)]))
    before, after = range(1, 81), range(81, 221)
    assert topics_of(lab.store, [81, 999]).to_dict() == {81: numbers(found)["food"]}
    moved = moved_topics(lab.store, before, after).iloc[0]
    assert moved["name"] == f"topic_{numbers(found)['food']}"
    assert (moved["before"], moved["after"]) == (0.25, 125 / 140)
    assert moved_topics(lab.store, before[:40], before[40:]).empty
    assert not lab.discover().frame["new"].any()


@pytest.mark.slow
def test_a_subject_that_trickles_in_and_a_repeated_prompt_become_new_topics(lab, found):
    for day in range(4):
        lab.import_(prompts(3, ["garden"], start=100 + 3 * day))
        lab.discover()
    lab.import_(pd.DataFrame({"id": [f"ping-{n}" for n in range(30)], "text": "heartbeat probe"}))
    new = lab.discover().frame.query("new")["topic"]
    assert [subjects_in(lab, number) for number in new] == [{"ping": 30}, {"garden": 12}]


def test_topics_add_no_axis_that_would_hide_the_users_own(lab, found):
    lab.import_(prompts(2, start=50, axis="intent", classifier="llm", verdict="other"))
    assert lab.axes() == ["intent"]
    assert lab.discover().hidden["escaped"].sum() == 8


def test_other_settings_start_again_unless_names_would_be_lost(lab, found):
    assert len(lab.discover(2, names={1: "mine"}).frame) == 2
    with pytest.raises(DataError, match="afresh"):
        lab.discover(3)
    assert "mine" in lab.discover(2).rubric
    assert "mine" not in lab.discover(3, afresh=True, encoder=None).rubric


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--topics", "0"], "Give 1 to 250"),
        (["--merge", "1"], "two topics or more"),
        (["--merge", "1,9"], 'no topic "9"'),
        (["--name", "1"], "3=billing"),
        (["--name", "1= "], "characters"),
        (["--name", "1=unmatched"], "reserved"),
        (["--axis", "tags"], "several labels"),
        (["--writer", "small"], "`--config`"),
        (["--until", "2001-01-01"], "no request with a text in this period"),
    ],
)
def test_a_mistake_exits_2(lab, found, arguments, said):
    ran = cli("discover", "--store", lab.store.path, *arguments)
    assert (ran.code, said in ran.err) == (2, True), ran.err


def test_no_discs_of_the_map_overlap_and_alike_ones_are_nearer():
    group = np.arange(24) % 4
    similarities = np.where(group[:, None] == group, 0.6, 0.0) + 0.4 * np.eye(24)
    radii = np.linspace(0.05, 0.2, 24)
    places = lay_out(similarities, radii)
    gaps = {True: [], False: []}
    for a, b in combinations(range(24), 2):
        gaps[group[a] == group[b]].append(np.hypot(*places[a] - places[b]) - radii[a] - radii[b])
    assert min(gaps[True] + gaps[False]) > -0.002
    assert np.mean(gaps[True]) < np.mean(gaps[False]) / 1.5


@pytest.mark.slow
def test_the_default_encoder_finds_the_subjects(lab):
    try:
        Encoder.find(DEFAULT_ENCODER)
    except ModelError as error:
        pytest.skip(str(error))
    lab.import_(prompts(15))
    found = lab.discover()
    assert [subjects_in(lab, numbers(found)[name]) for name in FIRST] == [
        {name: 15} for name in FIRST
    ]
