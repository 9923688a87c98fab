import pytest

from tests.classifiers.fakes import Provider, answers, chat, choice, decisions, keywords, llm

ESCAPING = {"labels": ["code", "chat", "misc"], "escape": "misc"}
BOTH = {
    "topic": {"axis": "domain", "labels": ["code", "chat"]},
    "size": {"axis": "difficulty", "labels": ["easy", "hard"]},
}


def test_each_axis_goes_to_its_surest_answer_and_a_tie_to_the_earlier(router):
    reply = answers(topic=choice("chat", 0.98), size=choice("easy", 0.5))
    hard = keywords("hard", axis="difficulty", keywords={"hard": ["bug"]})
    signals = router(
        keywords(), hard, decisions(questions=BOTH), provider=Provider(reply)
    ).classify("bug")
    assert signals.values == {"domain": "chat", "difficulty": "hard"}


@pytest.mark.parametrize("order", [1, -1])
def test_a_weak_real_value_beats_a_sure_escape(router, order):
    stack = router(*[keywords(), llm(**ESCAPING)][::order], provider=Provider("misc"))
    signals = stack.classify("a bug")
    assert (signals.values, signals.confidence) == ({"domain": "code"}, 1)


def test_no_confidence_at_all_fills_nothing(router):
    reply = answers(topic=choice("chat", 0))
    assert router(decisions(), provider=Provider(reply)).classify("hi").values == {}


def test_sets_are_unions_and_the_first_request_kind_stands(router):
    first, second = (
        keywords(it, axis="tags", keywords=None, match="sig", value=it, request_kind=it)
        for it in "ba"
    )
    signals = router(first, second).classify(chat("hi", system="sig"))
    assert signals.values == {"request_kind": "b", "tags": ["a", "b"]}


@pytest.mark.parametrize(
    ("earlier", "gated", "is_asked"),
    [
        (keywords(), llm, False),
        (keywords(keywords={"code": ["rust"]}), llm, True),
        (keywords(axis="difficulty"), llm, True),
        (llm("first", **ESCAPING), llm, True),
        (keywords(axis="tags"), lambda name, **it: llm(name, axis="tags", **it), True),
        (keywords(), decisions, False),
        (keywords(), lambda name, **it: decisions(name, questions=BOTH, **it), True),
        (keywords(threshold=0.6), llm, True),
        (keywords(threshold=0.5), llm, False),
    ],
)
def test_a_gate_opens_unless_all_its_axes_hold_real_values(router, earlier, gated, is_asked):
    stack = router(earlier, gated("gated", only_if_unset=True), provider=Provider("misc"))
    assert ("gated" in {it.classifier for it in stack.classify("a bug").verdicts}) == is_asked


@pytest.mark.parametrize("order", [1, -1])
def test_a_fallback_that_also_runs_in_its_place_is_paid_for_once(router, order):
    provider = Provider(lambda body: answers() if "state" in body else "chat")
    signals = router(*[decisions(fallback="llm"), llm()][::order], provider=provider).classify("hi")
    assert (signals.values, len(provider.requests)) == ({"domain": "chat"}, 2)


def test_a_fallback_answers_on_its_own_axis_and_a_failure_spares_other_axes(router):
    size = keywords("size", axis="difficulty", keywords={"hard": ["bug"]}, on_demand=True)
    stack = router(llm(fallback="size"), size, keywords(axis="tags"), provider=Provider("?"))
    assert stack.classify("a bug").values == {"difficulty": "hard", "tags": ["code"]}


@pytest.mark.parametrize(
    ("threshold", "kept"),
    [
        (0.8, True),
        (0.81, False),
        ({"domain": {"at_least": 0.1, "model_version": "jev-1.13.0"}}, True),
        ({"domain": {"at_least": 0.1, "model_version": "jev-1.12.0"}}, False),
    ],
)
def test_a_threshold_acts_on_the_probability_and_leaves_the_verdict_whole(router, threshold, kept):
    reply = answers(topic=choice("code", 0.3, code=0.8, chat=0.2))
    signals = router(decisions(threshold=threshold), provider=Provider(reply)).classify("hi")
    assert signals.is_set("domain") == kept
    assert signals.verdicts[0].outcome == "answered"


def test_the_merged_verdict_costs_each_call_once(router):
    signed = llm(match="sig", request_kind="title")
    stack = router(keywords(), signed, llm("size", axis="difficulty"), prices=(2, 10))
    merged = stack.stack.merged_verdicts(stack.classify("a bug"))
    assert [(it.axis, it.value) for it in merged] == [
        ("domain", "code"),
        ("request_kind", None),
        ("difficulty", "code"),
    ]
    assert [it.cost_usd for it in merged] == pytest.approx([2 * 120e-6] * 3)


def test_an_unknown_key_inside_config_is_advice(router):
    stack = router(llm(lables=["x"]))
    assert any("lables" in line for line in stack.config.advice)
    assert stack.classify("hi").values == {"domain": "code"}
