"""Verdicts that were given on a request's wrapping are asked for again, and no others."""

import pytest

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
