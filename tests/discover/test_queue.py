"""The labelling queue after `discover`."""

import pandas as pd
import pytest

from tests.discover.traffic import FIRST, numbers, prompts, subject_of


def answer(queue):
    ids = []
    while card := queue.current:
        ids.append(card.id)
        queue.label(subject_of(card.id))
    return ids


@pytest.mark.slow
def test_the_queue_offers_the_topics_and_starts_with_one_of_each(lab):
    lab.import_(pd.concat([prompts(40, ["code"]), prompts(10, FIRST[1:])]))
    found = lab.discover(4, encoder=None)
    lab.discover(names={number: name for name, number in numbers(found).items()})
    queue = lab.label(12)
    assert set(queue.choices) == {*FIRST, "other"} and all(queue.choices.values())
    assert sorted(map(subject_of, answer(queue)[:4])) == sorted(FIRST)

    # This classifier is wrong on every chosen request, and right on all others.
    labels = lab.labels()
    chosen = labels["id"][labels["chance"].isna()]
    assert len(chosen) in (8, 9)
    ids = lab.items()["id"]
    verdicts = ids.map(subject_of).mask(ids.isin(chosen), "wrong")
    lab.import_(pd.DataFrame({"id": ids, "classifier": "llm", "verdict": verdicts}))
    row = lab.compare().frame.set_index("classifier").loc["llm"]
    assert row["accuracy"] == 1


def test_a_sheet_starts_on_every_topic_and_takes_its_names(lab, found, tmp_path):
    sheet = lab.export_queue(tmp_path / "queue.csv", 8)
    assert sheet.choices == list(found.rubric)
    rows = pd.read_csv(sheet.file)
    topics = [lab.items(search=text, topic=n).total for n, text in enumerate(rows["text"][:4], 1)]
    assert topics == [1, 1, 1, 1]
    rows.assign(label=sheet.choices[0]).to_csv(sheet.file, index=False)
    assert lab.import_queue(sheet.file).labels == 8
    assert lab.labels()["chance"].notna().sum() in (2, 3)


@pytest.mark.slow
def test_beside_classifiers_only_a_named_topic_without_a_label_is_chosen(lab):
    lab.import_(prompts(20, classifier="llm", verdict="chat"))
    found = lab.discover(4, encoder=None)
    untouched = lab.label(5)
    assert list(untouched.choices) == ["chat"]
    untouched.release()
    lab.discover(names={numbers(found)["food"]: "food"})
    queue = lab.label(6)
    assert set(queue.choices) == {"chat", "food"}
    assert subject_of(answer(queue)[0]) == "food"
    assert lab.labels()["chance"].isna().sum() == 1


@pytest.mark.slow
def test_every_one_of_twenty_prompts_can_be_labelled(lab):
    lab.import_(prompts(5))
    lab.discover(encoder=None)
    assert len(set(answer(lab.label(300)))) == 20
