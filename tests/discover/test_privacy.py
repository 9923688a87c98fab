"""Words from prompts stay out of what is passed around, and go when their texts do."""

import pandas as pd
import pytest
from sqlalchemy import select

from routelab import Workbench
from routelab.store.erasing import expire_text
from routelab.store.schema import items
from tests.discover.traffic import WORDS, numbers, prompts

OLD = "2020-01-01T00:00:00Z"


def test_without_text_no_word_is_shown_or_written(lab, found, tmp_path):
    lab.discover(names={1: "mine"})
    with Workbench(lab.store.path, include_text=False, progress=False) as closed:
        closed.import_(prompts(2, start=50, classifier="llm", verdict="other"))
        result = closed.discover(out=tmp_path / "a.yaml", export=tmp_path / "b.yaml")
        assert closed.discover(edits=tmp_path / "b.yaml").rubric == result.rubric
    shown = [repr(result), result._repr_html_(), result.to_dict(), result.typical.to_csv()]
    shown += [result.plot().texts[:], *(path.read_text() for path in tmp_path.glob("*.yaml"))]
    words = " ".join(WORDS.values()).split()
    assert not [word for word in words if word in str(shown)]
    assert list(result.rubric) == ["mine", "topic_2", "topic_3", "topic_4", "other"]


@pytest.mark.slow
@pytest.mark.parametrize("by", ["forget", "expiry", "forget after a draft"])
def test_erasing_a_topics_texts_erases_its_words(lab, provider, config, tmp_path, by):
    lab.import_(pd.concat([prompts(10, ["code", "food"]), prompts(10, ["garden"], timestamp=OLD)]))
    lab.import_(prompts(1, ["code"], start=50, timestamp=OLD))
    writer = {"writer": "small", "config": config, "transport": provider.transport}
    found = lab.discover(
        3, encoder=None, export=tmp_path / "t.yaml", **writer if "draft" in by else {}
    )
    if by == "expiry":
        with lab.store.write() as connection:
            source = connection.scalar(select(items.c.id_source))
            assert expire_text(connection, 1_600_000_000_000_000, source) == 11
    else:
        lab.label(1).release()
    assert lab.forget(until="2021-01-01")["files"] == [str(tmp_path / "t.yaml")]
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("store.db*"))
    assert not [word for word in WORDS["garden"].split() if word.encode() in stored]
    assert lab.discover().frame["name"].tolist() == [
        name
        for topic, name in found.frame[["topic", "name"]].to_numpy()
        if topic != numbers(found)["garden"]
    ]


def test_names_and_keys_reach_no_rubric_and_keys_reach_no_writer(lab, provider, config):
    rows = prompts(10)
    rows.loc[rows["id"].str.startswith("money"), "text"] += (
        " for Zelda with sk-live0123456789abcdef"
    )
    lab.import_(rows)
    assert "zelda" not in str(lab.discover(4, encoder=None).rubric)
    provider.reply = "Name: {}\nDescription: What Zelda asks."
    drafted = lab.discover(writer="small", config=config, transport=provider.transport)
    assert "zelda" not in str(drafted.rubric).lower()
    assert "copies a name" in repr(drafted)
    assert "sk-live" not in str(provider.asked)
