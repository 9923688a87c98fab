"""What the classifiers of a config tell the rules."""

import pytest

from tests.routing.ladder import (
    IMAGE,
    Models,
    ask,
    build,
    choice,
    decisions,
    group,
    llm,
    policy,
    simple,
    words,
)

TITLES = "You are a title generator. You output ONLY a thread title."
TOPIC = {"axis": "domain", "labels": ["code", "chat"]}


def signals(body, models=None, *classifiers, **sections):
    return build(models, classifiers=list(classifiers), **sections).route(body).signals


def matcher(name="m", **options):
    return {"name": name, "type": "heuristic", "config": options}


def test_keywords_match_as_substrings_most_hits_win_and_ties_go_to_the_first():
    router = build(classifiers=[words(chat=["hi"], code=["BUG", "fix"])])
    texts = ("this", "hi hi hi, fix a bug", "bug, hi", "none")
    winners = [router.classify(it).winners.get("domain") for it in texts]
    assert [it and (it.value, it.confidence) for it in winners] == [
        ("chat", 1 / 2),
        ("code", 2 / 3),
        ("chat", 1 / 2),
        None,
    ]


def test_axes_are_merged_apart_and_sets_are_unions():
    assert signals(
        "a b",
        None,
        words(first=["a"]),
        words(name="tied", second=["b"]),
        words("difficulty", easy=["a"]),
        words("difficulty", "surer", hard=["a", "b"]),
        words("tags", x=["a"], y=["b"]),
        words("tags", "more", z=["a"]),
    ) == {"domain": "first", "difficulty": "hard", "tags": ["x", "y", "z"]}


def test_the_first_user_turn_with_text_is_read_up_to_the_cap():
    models, result = Models("code"), {"type": "tool_result", "content": "output"}
    turns = [{"role": "user", "content": it} for it in ([result], "é" * 9, "later")]
    signals({"messages": turns}, models, llm(max_input_chars=4))
    signals("x" * 9000, models, llm())
    signals("x" * 9000, models, llm(max_input_chars=-1))
    sent = [it["messages"][1]["content"] for it in models.bodies]
    assert sent == ["éé…éé", "x" * 4096 + "…" + "x" * 4096, "x" * 9000]


def test_nothing_to_classify_makes_no_call():
    models = Models("code")
    assert (signals(ask([IMAGE]), models, llm()), models.calls) == ({}, [])


def test_the_prompt_is_framing_then_sorted_labels_then_the_contract():
    models = Models("code")
    signals("x", models, llm(["code", {"chat": "small talk"}], instructions="Pick."))
    framing, labels, contract = models.bodies[0]["messages"][0]["content"].split("\n\n")
    assert (framing, labels) == ("Pick.", "- chat: small talk\n- code")
    assert contract.startswith("Reply with the single matching word")


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (" CODE\n", "code"),
        ("else", "unmatched"),
        ("none", "unmatched"),
        ("code.", "chat"),
        (500, "chat"),
    ],
)
def test_an_llm_answers_escapes_or_leaves_it_to_its_fallback(reply, expected):
    spare = words(chat=["x"]) | {"on_demand": True}
    model = llm(["code", "else"], escape="else", fallback="domain")
    assert signals("x", Models(reply), model, spare) == {"domain": expected}


def test_a_rule_can_refuse_what_escaped():
    stop = {"stop": {"error": 406, "message": "requests in this domain are not supported"}}
    rules = policy({"when": {"domain": "unmatched"}, "target": stop})
    router = build(Models("chat"), classifiers=[llm(escape="chat")], routers=[rules, simple()])
    assert router.route("x").status == 406


def test_a_gated_classifier_runs_only_while_its_own_axis_has_no_real_value():
    def calls(*before):
        models = Models("chat")
        signals("x", models, *before, llm(gated=True))
        return len(models.calls)

    assert calls(words(code=["x"])) == 0
    assert calls(words(code=["y"])) == calls(words("difficulty", hard=["x"])) == 1
    assert calls(llm(name="escapes", escape="chat")) == 2


def test_a_classifiers_group_tries_its_next_member():
    models, aliases = Models(500, "code"), {"g": group("ordered", "b", "c")}
    assert signals("x", models, llm(model=None, alias="g"), aliases=aliases) == {"domain": "code"}
    assert [it.url.host for it in models.calls] == ["b.example", "c.example"]


def test_one_decisions_call_answers_three_kinds_of_question_and_drops_an_off_list_one():
    questions = {
        "topic": TOPIC,
        "size": {"axis": "difficulty", "type": "score", "levels": ["low", "mid", "high"]},
        "yes": {"axis": "tags", "type": "noul", "value": "urgent"},
        "no": {"axis": "cost_class", "type": "noul", "value": "budget"},
        "odd": {"axis": "tone", "labels": ["calm"]},
    }
    models = Models(
        {
            "topic": choice("other", 0.9),
            "size": {"type": "score", "score": 1.6, "confidence": 0.7},
            "yes": {"type": "noul", "noul": 0.8},
            "no": {"type": "noul", "noul": 0.5},
            "odd": choice("angry", 0.9),
        }
    )
    found = signals("x", models, decisions(questions))
    assert found == {"domain": "unmatched", "difficulty": "high", "tags": ["urgent"]}
    assert [str(it.url) for it in models.calls] == ["https://judge.example"]
    assert "other" in models.bodies[0]["questions"]["topic"]["criteria"]


def test_each_axis_of_a_decisions_call_competes_on_its_own_confidence():
    questions = {"topic": TOPIC, "cost": {"axis": "cost_class", "labels": ["budget"]}}
    models = Models({"topic": choice("code", 0.98), "cost": choice("budget", 0.61)})
    rivals = words(chat=["a", "b"]), words("cost_class", quality=["a", "b"])
    found = signals("a b", models, *rivals, decisions(questions))
    assert found == {"domain": "code", "cost_class": "quality"}


def test_a_gated_decisions_call_is_made_while_any_of_its_axes_is_open():
    questions = {"topic": TOPIC, "cost": {"axis": "cost_class", "labels": ["budget"]}}
    before = words(chat=["a"]), words("cost_class", quality=["b"])
    for text, expected in (("a", 1), ("a b", 0)):
        signals(text, models := Models(500), *before, decisions(questions, gated=True))
        assert len(models.calls) == expected


def test_decisions_may_fall_back_to_an_llm():
    spare = llm() | {"on_demand": True}
    found = signals("x", Models(500, "chat"), decisions({"q": TOPIC}, fallback="llm"), spare)
    assert found == {"domain": "chat"}


def test_a_decisive_hit_ends_classification_and_a_miss_does_not():
    title, models = (
        matcher(match="you are a title", request_kind="title", decisive=True),
        Models("code"),
    )
    assert signals(ask("x", system=TITLES), models, title, llm()) == {"request_kind": "title"}
    assert not models.calls
    assert signals(ask(TITLES), models, title, llm()) == {"domain": "code"}


def test_a_match_is_certain_skips_the_keywords_and_spares_a_call():
    options, models = {"match": "#code", "where": ["messages"], "value": "code"}, Models("chat")
    for classifier in (matcher(keywords={"chat": ["hi"]}, **options), llm(**options)):
        winner = build(models, classifiers=[classifier]).classify("#code hi").winners["domain"]
        assert (winner.value, winner.confidence) == ("code", 1.0)
    assert not models.calls


@pytest.mark.parametrize(
    ("tokens", "expected"), [(10, {"capabilities": ["long_context"]}), (11, {})]
)
def test_long_context_starts_at_its_threshold(tokens, expected):
    shape = matcher(detect=["long_context"], long_context_tokens=tokens) | {"axis": "capabilities"}
    assert signals(ask("x" * 20, system="y" * 20), None, shape) == expected


def test_a_prompt_is_paid_for_once():
    for remembered, expected in ((2000, 2), (0, 3)):
        router = build(
            models := Models("code"), classifiers=[llm()], routing={"classifier_cache": remembered}
        )
        assert [router.route(it).signals["domain"] for it in "xyx"] == ["code"] * 3
        assert len(models.calls) == expected
