import json

import pytest

from routelab.core.errors import DataError
from routelab.core.request import Request
from routelab.store.runs import load_items
from tests.support import write_rows

OPENAI = {
    "model": "auto",
    "reasoning_effort": "high",
    "tools": [{"type": "function"}],
    "messages": [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "first"},
        {"role": "assistant", "content": "ok"},
        {"role": "user", "content": "second"},
    ],
}
ANTHROPIC = {
    "system": [{"type": "text", "text": "Be kind."}],
    "messages": [
        {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "what?"}]}
    ],
}


def test_request_bodies_can_be_routed_again_as_they_came(lab, tmp_path):
    rows = [OPENAI, OPENAI, {"custom_id": "1", "params": ANTHROPIC}, {"messages": [3]}]
    summary = lab.import_(path := write_rows(tmp_path / "bodies.jsonl", rows))

    assert summary.problems == [f'{path}:4: messages[0] must be an object with a "role".']
    with lab.store.read() as connection:
        stored = [item.request for item in load_items(connection, [1, 2, 3, 4])]
    for ours, sent in zip(stored, map(Request, [OPENAI, OPENAI, ANTHROPIC]), strict=True):
        assert (ours.system, ours.messages) == (sent.system, sent.messages)
        assert json.loads(ours.facts()) == json.loads(sent.facts())
    assert lab.import_(path).items == 0


def test_a_request_body_may_carry_a_label(lab, tmp_path):
    lab.import_(write_rows(tmp_path / "bodies.jsonl", [OPENAI | {"id": "a", "label": "NA"}]))
    assert lab.labels()[["id", "text", "label"]].to_numpy().tolist() == [["a", "first", "NA"]]


def test_each_row_of_outcomes_is_an_item(lab, tmp_path):
    path = tmp_path / "outcomes.csv"
    path.write_text("text,weak_ok,strong_ok\nq,1,TRUE\nq,0,yes\nr,,0.0\n")
    summary = lab.import_(path)

    assert (summary.rows, summary.items, summary.notes) == (3, 3, [])
    assert list(lab.labels("weak_correct")["label"]) == ["yes", "no"]
    assert list(lab.labels("strong_correct")["label"]) == ["yes", "yes", "no"]
    assert lab.import_(path).repeats == 3


def test_outcome_columns_can_be_mapped(lab, tmp_path):
    (path := tmp_path / "outcomes.csv").write_text("Prompt,Mixtral,GPT-4\nq,False,True\nr,7,1\n")
    columns = {"text": "Prompt", "weak_correct": "Mixtral", "strong_correct": "GPT-4"}
    with pytest.raises(DataError, match=r'outcomes.csv:3: mixtral "7" is neither true, false nor'):
        lab.import_(path, columns=columns)
    with pytest.raises(DataError, match="needs a column for both"):
        lab.import_(path, columns=columns | {"weak_correct": "Llama"})
    assert lab.import_(path, columns=columns, skip_bad_rows=True).labels == 2


def test_the_published_shares_of_gsm8k(lab, shared):
    assert lab.import_(shared / "data/routellm-gsm8k/outcomes.csv").items == 1_319
    shares = lab.labels().groupby("axis")["label"].apply(lambda answers: (answers == "yes").mean())
    assert shares.round(4).to_dict() == {"weak_correct": 0.6384, "strong_correct": 0.8567}
