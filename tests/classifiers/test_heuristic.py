import pytest

from routelab.core.errors import ConfigError
from tests.classifiers.fakes import Provider, chat, decisions, entry, keywords, llm

IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}
GROUPS = {"code": ["Python", "bug", "stack"], "chat": ["hi", "thanks"]}


@pytest.mark.parametrize(
    ("text", "value", "confidence"),
    [
        ("a PYTHON bug", "code", 2 / 3),
        ("bug bug bug", "code", 1 / 2),
        ("this", "chat", 1 / 2),
        ("hi, thanks, a bug", "chat", 2 / 3),
        ("thanks, a bug", "code", 1 / 2),
    ],
)
def test_most_distinct_substrings_win_and_the_first_declared_takes_a_tie(
    router, text, value, confidence
):
    winner = router(keywords(keywords=GROUPS)).classify(text).winners["domain"]
    assert (winner.value, winner.confidence) == (value, pytest.approx(confidence))
    assert (winner.classifier, winner.type, winner.cost_usd) == ("words", "heuristic", 0)


def test_no_hit_is_a_decline_and_not_an_escape(router):
    signals = router(keywords()).classify("good morning")
    assert signals.values == {}
    assert [(it.outcome, it.confidence) for it in signals.verdicts] == [("declined", None)]


def test_every_group_with_a_hit_joins_a_set(router):
    tags = keywords(axis="tags", keywords=None, detectors=GROUPS)
    assert router(tags).classify("thanks, a bug").values == {"tags": ["chat", "code"]}


def test_keywords_read_the_whole_text_unless_capped(router):
    text = "x" * 9000 + " bug " + "x" * 9000
    assert router(keywords()).classify(text).values == {"domain": "code"}
    assert router(keywords(max_input_chars=9000)).classify(text).values == {}


@pytest.mark.parametrize(
    ("body", "found", "confidence"),
    [
        (chat("a screenshot"), ["vision"], 0.5),
        (chat("a screenshot", tools=[{"name": "ls"}]), ["tool_use", "vision"], 1),
        (chat("see", [IMAGE]), ["attachment"], 1),
        (chat([{"type": "document", "source": {}}]), ["attachment"], 1),
        (chat("é" * 10, system="s" * 20), ["long_context"], 1),
        (chat("é" * 10, system="s" * 19, tools=[]), None, None),
        (chat("hi", {"role": "tool", "content": "t" * 400}), ["long_context"], 1),
    ],
)
def test_a_request_s_shape_proves_capabilities(router, body, found, confidence):
    options = {
        "detect": ["tool_use", "attachment", "long_context", "vision"],
        "long_context_tokens": 10,
        "keywords": {"vision": ["screenshot"]},
    }
    signals = router(entry("capability_detector", "can", options)).classify(body)
    assert (signals.values.get("capabilities"), signals.confidence) == (found, confidence)


@pytest.mark.parametrize(
    ("mode", "pattern", "hit", "miss"),
    [
        ("prefix", "You name", "\n YOU NAME chats", "Now you name"),
        ("exact", " title ", "TITLE\n", "title it"),
        ("line_prefix", "title", "a\n  Title: b", "a title"),
        ("line_exact", "title", "a\n Title \nb", "a\ntitle b"),
        ("paragraph_prefix", "title", "a\n \nTitle b", "a\ntitle b"),
        ("paragraph_exact", "title", "a\n\nTitle\n\nb", "a\n\ntitle\nb"),
        ("regex", r"title \(3-7", "a title (3-7 words)", "a Title (3-7 words)"),
        ("regex", r"(?i)^\w+$", "TITLE", "títle"),
    ],
)
def test_match_modes(router, mode, pattern, hit, miss):
    matcher = router(keywords(match={"mode": mode, "pattern": pattern}, value="title"))
    assert matcher.classify(chat("a bug", system=hit)).values == {"domain": "title"}
    assert matcher.classify(chat("a bug", system=hit)).confidence == 1
    assert matcher.classify(chat("a bug", system=miss)).values == {"domain": "code"}


@pytest.mark.parametrize(
    ("where", "expected"),
    [(None, [True, False]), (["messages"], [False, True]), (["all"], [True, True])],
)
def test_where_a_match_looks(router, where, expected):
    matcher = router(keywords(keywords=None, match=["no", "sig"], request_kind="k", where=where))
    parts = [{"type": "text", "text": "first"}, {"type": "text", "text": "signature"}]
    bodies = [
        chat({"role": "system", "content": "signature"}, "hi"),
        chat("hi", {"role": "assistant", "content": parts}),
    ]
    assert [matcher.classify(it).values == {"request_kind": "k"} for it in bodies] == expected


def test_a_match_sees_the_system_prompt_as_the_client_sent_it(router):
    prepend = {"name": "house", "type": "system_prompt", "config": {"prompt": "House rules."}}
    matcher = router(keywords(match="You name", value="title"), guardrails={"pre": [prepend]})
    assert matcher.classify(chat("hi", system="You name chats")).values == {"domain": "title"}


@pytest.mark.parametrize("kind", [llm, decisions])
def test_a_match_on_a_model_classifier_saves_the_call(router, kind):
    provider = Provider()
    matcher = router(kind(match="You name", value="chat"), provider=provider)
    assert matcher.classify(chat("a bug", system="You name")).values == {"domain": "chat"}
    assert provider.requests == []


def test_a_decisive_hit_ends_the_merge_and_a_miss_does_not(router):
    provider = Provider()
    title = keywords("kind", keywords=None, match="You name", request_kind="title", decisive=True)
    stack = router(title, llm(), provider=provider)
    assert stack.classify(chat("one", system="You name")).values == {"request_kind": "title"}
    assert stack.classify(chat("two", system="Be kind")).values == {"domain": "code"}
    assert provider.texts == ["two"]


@pytest.mark.parametrize(
    ("classifier", "words"),
    [
        (keywords(only_if_unset=True), "only_if_unset"),
        (keywords(max_input_chars=0), "max_input_chars"),
        (keywords(match="x"), "request_kind"),
        (keywords(match={"mode": "regex", "pattern": "(?=a)"}, value="v"), "RE2"),
        (keywords(detect=["tool_use"]), "capabilities"),
        (keywords(axis="capabilities", detect=["long_context"]), "long_context_tokens"),
        (llm(alias="pair"), "exactly one"),
        (llm(escape="nope"), "escape"),
        (llm(fallback="llm"), "fallback"),
        (llm(threshold={"tags": {"at_least": 0.5}}), "not an axis"),
        (llm(threshold={"domain": {"at_least": 0.5, "version": "abc"}}), "has since changed"),
        (decisions(model="m"), "decisions"),
        (decisions(questions={it: {"axis": "domain", "labels": ["x"]} for it in "ab"}), "both"),
    ],
)
def test_a_classifier_that_cannot_work_is_refused_on_load(router, classifier, words):
    with pytest.raises(ConfigError, match=words):
        router(classifier)
