"""Verdicts that were given on a request's wrapping are asked for again, and no others."""

import pytest

from routelab.store.schema import items
from tests.classifiers.fakes import Provider, config_of, keywords, llm
from tests.core.clients import codex, tag
from tests.support import write_config, write_rows


@pytest.mark.parametrize("as_routed", [False, True])
def test_only_texts_that_the_reader_changes_are_paid_for_again(lab, tmp_path, as_routed):
    rows = [{"text": "plain"}, {"text": tag("system-reminder", "python") + " wrapped"}]
    lab.import_(write_rows(tmp_path / "texts.jsonl", rows))
    lab.import_(write_rows(tmp_path / "bodies.jsonl", [{"messages": codex("the task")}]))

    def sent(**more):
        config = write_config(tmp_path, config_of(keywords(), llm(), **more))
        lab.run(config, as_routed=as_routed, transport=(provider := Provider()))
        return sorted(provider.texts)

    assert len(sent(reading="arbiter")) == 3
    assert sent() == ["the task", "wrapped"]
    latest = lab.verdicts().query("classifier == 'words'").drop_duplicates("id", keep="last")
    assert set(latest["outcome"]) == {"declined"}
    count = len(lab.verdicts())
    assert (sent(), len(lab.verdicts())) == ([], count)
    assert sent(wrappings=[{"start": "th", "end": "e"}]) == ["task"]
    assert sent(reading="arbiter") == []


def test_a_request_that_was_stored_with_its_wrapping_is_not_imported_twice(lab, tmp_path):
    wrapped = tag("system-reminder", "notes") + " the task"
    body = {"messages": [{"role": "user", "content": wrapped}]}
    # The second id is the one that stores of the first format hold for this body.
    stored = [{"id": id_, "text": wrapped} for id_ in ("mine", "afa1caabd428c508-1")]
    lab.import_(write_rows(tmp_path / "stored.jsonl", stored))
    for name, row in (("named", body | {"id": "mine"}), ("bare", body)):
        lab.import_(write_rows(tmp_path / f"{name}.jsonl", [row]))
    with lab.store.read() as connection:
        assert len(connection.execute(items.select()).all()) == 2
