import pytest

from routelab.core.errors import ConfigError
from tests.classifiers.fakes import Provider, answers, choice, decisions, keywords, llm

QUESTIONS = {
    "topic": {"axis": "domain", "labels": {"code": "", "chat": "small talk"}},
    "size": {
        "axis": "difficulty",
        "type": "score",
        "instructions": "How hard?",
        "levels": [{"name": "easy", "description": "quick"}, "medium", "hard"],
    },
    "urgent": {"axis": "tags", "type": "noul", "instructions": "Urgent?", "value": "rush"},
}


@pytest.fixture
def ask(router):
    def classify(reply, *others, questions=QUESTIONS, **options):
        stack = router(decisions(questions=questions, **options), *others, provider=Provider(reply))
        return stack.classify("a bug")

    return classify


def test_all_questions_go_in_one_call_to_the_endpoint_as_written(router):
    provider = Provider()
    router(decisions(questions=QUESTIONS), provider=provider).classify("hi")
    assert [it.url.path for it in provider.requests] == ["/v1/systemone"]
    criteria = {"chat": "small talk", "code": "", "other": "none of the above apply"}
    questions = {
        "size": {
            "type": "score",
            "instructions": "How hard?",
            "criteria": ["quick", "medium", "hard"],
        },
        "topic": {"type": "choice", "criteria": criteria},
        "urgent": {"type": "noul", "instructions": "Urgent?"},
    }
    assert provider.bodies == [{"model": "jev", "state": "hi", "questions": questions}]
    assert list(provider.bodies[0]["questions"]["topic"]["criteria"]) == list(criteria)


def test_a_named_escape_is_sent_in_place_of_other(router):
    provider, topic = Provider(), {"axis": "domain", "labels": ["none", "code"], "escape": "none"}
    router(decisions(questions={"q": topic}, option_order="declared"), provider=provider).classify(
        "a"
    )
    sent = provider.bodies[0]["questions"]["q"]["criteria"]
    assert list(sent.items()) == [("none", "none of the above apply"), ("code", "")]


def test_each_axis_keeps_its_own_confidence_and_distribution(ask):
    size = {"score": 1.6, "confidence": 0.4, "probabilities": {"0": 0.1, "1": 0.2, "2": 0.7}}
    topic = choice("CODE", 0.85, code=0.9, chat=0.1, other=0)
    signals = ask(answers(topic=topic, size=size, urgent={"noul": 0.7}))
    assert signals.values == {"domain": "code", "difficulty": "hard", "tags": ["rush"]}
    domain, difficulty = signals.winners["domain"], signals.winners["difficulty"]
    assert (domain.confidence, difficulty.confidence, signals.confidence) == (0.85, 0.4, 0.85)
    assert domain.probabilities == {"code": 0.9, "chat": 0.1, "other": 0}
    assert difficulty.probabilities == {"easy": 0.1, "medium": 0.2, "hard": 0.7}
    assert (difficulty.score, domain.model_version) == (1.6, "jev-1.13.0")


@pytest.mark.parametrize(
    ("score", "level"),
    [(-3, "easy"), (0.49, "easy"), (0.5, "medium"), (1.5, "hard"), (9, "hard"), ("1", None)],
)
def test_a_score_snaps_to_the_nearest_level_and_halves_go_up(ask, score, level):
    assert ask(answers(size={"score": score})).values.get("difficulty") == level


@pytest.mark.parametrize(("yes", "filled"), [(0.51, True), (0.5, False), (0.1, False)])
@pytest.mark.parametrize("axis", ["cost_class", "tags", "capabilities"])
def test_a_no_leaves_the_axis_as_it_was(ask, axis, yes, filled):
    question = {"axis": axis, "type": "noul", "value": "big"}
    signals = ask(answers(q={"noul": yes}), questions={"q": question})
    assert signals.values == ({axis: "big" if axis == "cost_class" else ["big"]} if filled else {})
    assert [(it.outcome, it.confidence) for it in signals.verdicts] == [
        ("answered", max(yes, 1 - yes))
    ]


def test_questions_on_one_set_add_up(ask):
    questions = {it: {"axis": "tags", "type": "noul", "value": it} for it in "abcd"}
    signals = ask(answers(a={"noul": 0.9}, b={"noul": 0.3}, c={"noul": 0.8}), questions=questions)
    assert signals.values == {"tags": ["a", "c"]}
    assert signals.verdicts[0].confidence == 0.7
    assert '"d"' in signals.verdicts[0].rationale


@pytest.mark.parametrize(
    ("escape", "said", "outcome"),
    [(None, "other", "escaped"), ("chat", "chat", "escaped"), ("chat", "other", "failed")],
)
def test_other_is_the_escape_only_when_none_is_named(ask, escape, said, outcome):
    topic = QUESTIONS["topic"] | ({"escape": escape} if escape else {})
    signals = ask(answers(topic=choice(said)), questions={"topic": topic})
    assert signals.verdicts[0].outcome == outcome
    assert signals.values == ({"domain": "unmatched"} if outcome == "escaped" else {})


@pytest.mark.parametrize("bad", [None, choice("poetry"), choice(7), {"type": "refusal"}, "code"])
def test_a_partial_answer_stands_and_calls_no_fallback(ask, bad):
    reply = answers(topic=bad, size={"score": 0, "confidence": 0.5}, urgent={"noul": 1.5})
    signals = ask(reply, keywords(on_demand=True), fallback="words")
    assert signals.values == {"difficulty": "easy"}
    assert [it.outcome for it in signals.verdicts] == ["answered", "failed", "failed"]


@pytest.mark.parametrize("given", [{"code": 0.9, "poetry": 0.1}, {"code": 2}, {"code": "1"}])
def test_a_distribution_that_makes_no_sense_is_dropped(ask, given):
    verdict = ask(answers(topic=choice("code", None, **given))).winners["domain"]
    assert (verdict.value, verdict.confidence, verdict.probabilities) == ("code", None, None)


def test_no_usable_answer_falls_back_to_an_llm_and_then_to_keywords(router):
    provider = Provider(answers(), "poetry")
    chain = decisions(fallback="llm"), llm(fallback="words", on_demand=True), keywords()
    signals = router(*chain, provider=provider).classify("a bug")
    assert [(it.classifier, it.outcome) for it in signals.verdicts] == [
        ("decide", "failed"),
        ("llm", "failed"),
        ("words", "answered"),
    ]


def listed(*names):
    score = {"score": 0.2, "confidence": 0.6, "probabilities": [{"value": 0, "probability": 0.8}]}
    given = [score, {"choice": "chat", "confidence": 0.8}, {"probability": 0.9}]
    return {"answers": [it | {"name": name} for it, name in zip(given, names, strict=False)]}


def test_openai_answers_pair_by_name_or_else_by_position(ask):
    whole = {"difficulty": "easy", "domain": "chat", "tags": ["rush"]}
    assert ask(listed("size", "topic", "urgent"), model="luna").values == whole
    assert ask(listed(None, None, None), model="luna").values == whole
    assert ask(listed(None, "topic"), model="luna").values == {"domain": "chat"}


@pytest.mark.parametrize(
    ("key", "most", "more"),
    [("labels", 254, {}), ("labels", 255, {"escape": "n0"}), ("levels", 10, {"type": "score"})],
)
def test_a_question_may_have_as_many_options_as_the_api_takes(router, key, most, more):
    def load(count):
        question = {"axis": "domain", key: [f"n{number}" for number in range(count)]} | more
        return router(decisions(questions={"q": question}))

    load(most)
    with pytest.raises(ConfigError, match=r"questions.q has .* takes at most (255|10)\b"):
        load(most + 1)
