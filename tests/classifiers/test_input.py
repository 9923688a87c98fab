import pytest

from routelab.classifiers.stack import ClassifierStack
from routelab.core.preparation import Preparation
from tests.classifiers.fakes import Provider, chat, config_of, decisions, keywords, llm
from tests.support import write_config

RESULT = {"type": "tool_result", "tool_use_id": "1", "content": "output"}
TAG = [{"tag": "env"}]


def text(words):
    return {"type": "text", "text": words}


@pytest.mark.parametrize(
    ("options", "body", "sent"),
    [
        ({}, chat([RESULT], [text("a"), RESULT, text("b")], "later"), "a b"),
        ({}, chat({"role": "developer", "content": "rules"}, " "), " "),
        ({}, chat("x" * 8192), "x" * 8192),
        ({}, chat("x" * 8193), "x" * 4096 + "…" + "x" * 4096),
        ({"max_input_chars": -1}, chat("x" * 9000), "x" * 9000),
        ({"max_input_chars": 3}, chat("日本語です"), "日本…す"),
        ({}, chat("half \ud83d"), "half \ud83d"),
        ({"turn": "last"}, chat("a", "b", [RESULT], {"role": "assistant", "content": "c"}), "b"),
        ({"strip": TAG}, chat('<env id="1">a</env> ask <env>b</env>'), "ask"),
        ({"strip": TAG}, chat(" <envy>a</env> <env>open"), " <envy>a</env> <env>open"),
        ({"strip": TAG}, chat("<env>a</env>\n", "next"), "next"),
        ({"strip": TAG, "turn": "last"}, chat("first", "<env>a</env>"), "first"),
        ({"strip": TAG, "max_input_chars": 3}, chat("<env>a</env>question"), "qu…n"),
        ({"strip": [{"text": "Be brief."}, {"regex": r"#\d+"}]}, chat("Be brief. é #12"), "é"),
    ],
    ids=range(14),
)
def test_what_a_model_is_sent(router, options, body, sent):
    provider = Provider()
    router(llm(**options), provider=provider).classify(body)
    assert provider.texts == [sent]


@pytest.mark.parametrize("kind", [llm, decisions])
@pytest.mark.parametrize("body", [chat([RESULT]), chat("<env>all</env>")])
def test_nothing_to_read_means_no_call_and_the_fallback_runs(router, kind, body):
    provider, proof = Provider(), keywords(on_demand=True, match="sig", value="chat")
    stack = router(kind(fallback="words", strip=TAG), proof, provider=provider)
    assert stack.classify(body | {"system": "sig"}).values == {"domain": "chat"}
    assert provider.requests == []


def test_a_preparation_survives_its_record():
    prepare = Preparation(5, (("tag", "env"),), last_turn=True)
    assert Preparation.from_json(prepare.to_json()) == prepare
    assert Preparation().to_json() == {}


def version(folder, classifier, **more):
    stack = ClassifierStack.from_config(write_config(folder, config_of(classifier, **more)))
    return stack.merged[0].version


@pytest.mark.parametrize(
    "change",
    [
        {"labels": {"code": "programs", "chat": "small talk"}},
        {"option_order": "declared"},
        {"model": "spare"},
        {"instructions": "Sort it."},
        {"escape": "chat"},
        {"logprobs": True},
        {"max_input_chars": 100},
        {"max_output_tokens": 100},
        {"strip": TAG},
        {"turn": "last"},
        {"extra_body": {"seed": 1}},
        {"match": "sig", "value": "chat"},
    ],
    ids=lambda change: next(iter(change)),
)
def test_what_changes_an_answer_changes_the_version(tmp_path, change):
    assert version(tmp_path, llm(**change)) != version(tmp_path, llm())


def test_what_changes_no_answer_keeps_the_version(tmp_path):
    labels = {"chat": "small talk", "code": "software"}
    same = llm("renamed", labels=labels, timeout="3s", threshold=0.9, only_if_unset=True)
    assert version(tmp_path, same, key="rotated", prices=(1, 2)) == version(tmp_path, llm())


def test_versions_that_stores_hold_stay_valid(tmp_path):
    found = [version(tmp_path, kind()) for kind in (keywords, llm, decisions)]
    assert found == ["853a47c4234f", "31a8c556d2e6", "804d60f0fd11"]
