"""The routers that ask a judge, in the native format, and what can stand in for the judge."""

import json

import pytest

from routelab import LocalClassifier
from routelab.core.errors import ConfigError
from routelab.core.request import Request
from routelab.routing.router import Router
from routelab.routing.transcript import transcript
from tests.config.dialects.upstream import (
    Upstream,
    assistant,
    chat,
    forecast,
    native,
    scores,
    tool_call,
    tool_result,
)
from tests.conftest import ROOT

TIERS = {"judge": "it", "weak": "W", "strong": "S"}


def routed(kind, **options):
    return {"routers": [{"name": "r", "type": kind, "config": options}]}


def deciding(axis, **sections):
    questions = {"q": {"axis": axis, "type": "noul", "value": "yes"}}
    return native("decisions", {"questions": questions}, "decisions", **sections)


@pytest.mark.parametrize(("yes", "model"), [(0.3, "W"), (0.29, "S"), (None, "S")])
def test_a_decision_model_can_be_the_capability_judge(tmp_path, yes, model):
    config = deciding("weak_correct", **routed("capability", **TIERS, base_threshold=0.3))
    host = Upstream({"answers": {"q": {"type": "noul", "noul": yes}}})
    assert host.router(tmp_path, config).route("a task").model == model
    assert len(host.requests) == 1


def test_a_local_model_can_be_the_capability_judge(tmp_path):
    texts = [f"{words} {n}" for words in ("say hello", "prove theorem") for n in range(15)]
    LocalClassifier().fit(texts, ["yes"] * 15 + ["no"] * 15).save(tmp_path / "model")
    config = native("local", {}, **routed("capability", **TIERS, base_threshold=0.5))
    config["classifiers"][0]["config"] = {"model_path": "model"}
    router = Upstream().router(tmp_path, config)
    assert [router.route(it).model for it in ("say hello 1", "prove theorem 1")] == ["W", "S"]


def test_any_classifier_can_be_the_custom_judge(tmp_path):
    router = routed("custom", judge="it", targets={"a": "W", "b": "S"}, default_target="b")
    config = native("llm", {"labels": ["a", "b", "c"]}, **router)
    models = [Upstream(it).router(tmp_path, config).route("x").model for it in ("a", "c", 500)]
    assert models == ["W", "S", "S"]


def test_a_stand_in_escalation_judge_reads_the_reply_even_if_it_has_read_the_request(tmp_path):
    def answer(request):
        stuck = "I give up" in json.loads(request.content)["state"]
        return {"answers": {"q": {"type": "noul", "noul": 0.9 if stuck else 0.1}}}

    config = deciding("escalate", **routed("escalation", **TIERS, confirmations=1))
    router = Upstream(answer).router(tmp_path, config)
    assert router.review(router.route("task"), assistant("Done")).model == "W"
    assert router.review(router.route("task"), assistant("I give up")).model == "S"


def test_a_judge_without_the_label_is_refused_on_load(tmp_path):
    config = native("llm", {"labels": ["a"]}, **routed("capability", **TIERS, base_threshold=0.5))
    with pytest.raises(ConfigError, match='"yes", which is not a label of it'):
        Upstream().router(tmp_path, config)


def test_the_explanation_gives_the_evidence(tmp_path):
    router = routed("capability", **TIERS, base_threshold=0.5, threshold_step=0.1)
    host = Upstream(forecast(0.55, "uncertain"))
    made = host.router(tmp_path, native("capability_judge", {}, **router)).route("x")
    assert "p_solve is 0.55 (uncertain) against a threshold of 0.6, so strong" in made.explanation
    assert (made.decided_by, made.fallbacks) == ("judge", [{"provider": "chat", "model": "W"}])


def test_a_transcript_has_a_header_the_instructions_the_task_and_the_window():
    instructions = [{"role": it, "content": it.upper()} for it in ("system", "developer")]
    request = Request(
        chat(*instructions, "task", assistant("old"), tool_call("1"), tool_result("1"))
    )
    assert transcript(request, assistant("new"), 3, 500).split("\n") == [
        "Turn 3. The last 3 of 4 messages after the task are shown.",
        "[system] SYSTEM",
        "[developer] DEVELOPER",
        "[user (task)] task",
        '[assistant] tool_call run({"cmd":"ls"})',
        "[tool] a.py",
        "[assistant] new",
    ]


def test_long_texts_keep_two_thirds_head_and_one_third_tail():
    long = "h" * 5000 + "t" * 5000
    request = Request(chat(long) | {"system": long})
    lines = transcript(request, assistant(long), 28, 104).split("\n")[1:]
    texts = [line.split("] ", 1)[1] for line in lines]
    assert [len(it) for it in texts] == [1000, 2000, 104]
    assert texts[2] == "h" * 60 + " ...[trimmed] " + "t" * 30


@pytest.mark.parametrize("chars", [500, 50_000])
def test_the_oldest_lines_give_way_to_the_total_limit(chars):
    request = Request(chat("task", *(assistant(f"<{n}>" + "x" * chars) for n in range(60))))
    text = transcript(request, assistant("y" * chars + "newest"), 100, chars)
    assert 17_000 < len(text) <= 18_000
    assert text.endswith("newest")
    assert "[user (task)] task" in text
    assert "<0>" not in text


@pytest.mark.parametrize(
    ("name", "says", "model"),
    [
        ("capability.yaml", forecast(0.9), "gpt-6-luna"),
        ("custom-judge.yaml", '{"why": "clear", "work": "routine"}', "gpt-5.6-terra"),
        ("escalation.yaml", None, "gpt-6-luna"),
        ("score-predicates.yaml", scores(harmless=0.6, destructive=0.4), "gpt-6-sol"),
        ("score-predicates.yaml", scores(harmless=0.9, destructive=0.1), "gpt-5.6-terra"),
        ("switchyard.toml", forecast(0.7, "uncertain"), "gpt-6-sol"),
        ("semantic-router.yaml", scores(PUBLIC=0.9, PERSONAL=0.1), "gpt-5.6-terra"),
        ("semantic-router.yaml", 500, "qwen3-8b"),
    ],
)
def test_the_examples_route_as_their_comments_say(monkeypatch, name, says, model):
    for variable in ("OPENAI_API_KEY", "SCREENER_KEY"):
        monkeypatch.setenv(variable, "a-test-key")
    monkeypatch.delenv("TOPIC_SERVER_URL", raising=False)
    router = Router.from_config(ROOT / "data/examples" / name, transport=Upstream(says).transport)
    assert router.route(chat("a request")).model == model
    assert router.config.advice == []
