"""Task types, the cost guardrail, and an approved policy at work."""

import pytest

from routelab.config.routers import CHEAP_TASK_TYPES
from routelab.routing import automatic
from routelab.routing.policy_file import PolicyFile
from tests.routing.ladder import (
    EXAMPLES,
    PROVIDERS,
    Models,
    ask,
    build,
    chain,
    decisions,
    llm,
    policy,
    provider,
    row,
    simple,
    to,
    words,
)

TASKS = [
    words("task_type", translation=["translate"]),
    llm(["faq", "coding"], "task_type", gated=True) | {"only_in_ai_mode": True},
]
LEVELS = {"q": {"axis": "difficulty", "type": "score", "levels": list(range(1, 11))}}


def approve(folder, assignments, application=None):
    file = PolicyFile.read(folder / "policy.json")
    file.approve(file.propose(assignments, {}, "test", application), "test")
    file.write(folder / "policy.json")


def in_mode(mode, folder=EXAMPLES, models=None, settings=None, **sections):
    return build(
        models, folder, routing={"automatic": {"mode": mode} | (settings or {})}, **sections
    )


@pytest.mark.parametrize(
    ("mode", "body", "task", "by"),
    [
        ("ai", ask("translate", taskType=" Made Up "), "made up", "provided"),
        ("ai", ask("translate", taskType=" "), "translation", "keyword"),
        ("ai", ask("hi"), "faq", "ai"),
        ("ai", ask("hi", "big"), None, None),
        ("ai", ask("translate", "big"), "translation", "keyword"),
        ("guardrail", ask("hi"), None, None),
        ("off", ask("hi"), None, None),
    ],
)
def test_how_a_request_was_classified(tmp_path, mode, body, task, by):
    decision = in_mode(mode, tmp_path, models := Models("faq"), classifiers=TASKS).route(body)
    assert (decision.signals.get("task_type"), decision.classified_by) == (task, by)
    assert len(models.calls) == (by == "ai")


def test_off_substitutes_nothing_even_with_an_approved_policy(tmp_path):
    approve(tmp_path, {"faq": {"model": "mid"}})
    assert in_mode("off", tmp_path).route(ask(taskType="faq")).model == "big"


def test_the_guardrail_moves_the_six_cheap_tasks_and_no_other():
    router = in_mode("guardrail")
    cheap = {
        "classification",
        "extraction",
        "summarisation",
        "translation",
        "faq",
        "support response",
    }
    assert set(CHEAP_TASK_TYPES) == cheap
    for task in (*cheap, "coding", ""):
        decision = router.route(ask(taskType=task))
        expected = ("small", "cost_guardrail") if task in cheap else ("big", "default")
        assert (decision.model, decision.decided_by) == expected
    own = in_mode("guardrail", settings={"cheap_task_types": ["Coding"]})
    assert [own.route(ask(taskType=it)).model for it in ("coding", "faq")] == ["small", "big"]


@pytest.mark.parametrize(
    ("how", "catalog", "expected"),
    [
        ("conservative", [row("a/big", tier="premium")], "small"),
        ("conservative", [row("a/big", 9, tier="mid"), row("a/small", 1)], "big"),
        ("aggressive", [row("a/big", 9, tier="mid"), row("a/small", 1)], "small"),
        ("aggressive", [row("a/big", 1), row("a/small", 1)], "big"),
        ("aggressive", [row("a/small", 1)], "big"),
    ],
)
def test_conservative_and_aggressive(how, catalog, expected):
    router = in_mode("guardrail", settings={"guardrail": how}, model_catalog=catalog)
    assert router.route(ask(taskType="faq")).model == expected


@pytest.mark.parametrize("mode", ["off", "guardrail", "ai"])
def test_a_named_model_and_a_rule_come_first_in_every_mode(tmp_path, mode):
    approve(tmp_path, {"faq": {"model": "mid"}})
    router = in_mode(mode, tmp_path, routers=[policy(to("c-1", workflow="w")), simple()])
    assert router.route(ask(model="big", taskType="faq")).model == "big"
    assert router.route(ask(model="auto", taskType="faq", workflow="w")).model == "c-1"


@pytest.mark.parametrize("model", ["gone", "decider", "f", "b-1"])
def test_an_assignment_that_cannot_serve_falls_to_the_default(tmp_path, model):
    approve(tmp_path, {"faq": {"model": model}})
    providers = PROVIDERS | {"b": PROVIDERS["b"] | {"enabled": False}}
    router = in_mode("ai", tmp_path, providers=providers, aliases={"f": {"force": {}}})
    assert [router.route(ask(taskType=it)).decided_by for it in ("faq", "other")] == ["default"] * 2


@pytest.mark.parametrize(
    ("score", "confidence", "adjust", "expected"),
    [
        (3, 0.9, True, "b-1"),
        (4, 0.9, True, "mid"),
        (7, 0.9, True, "mid"),
        (8, 0.9, True, "c-1"),
        (10, 0.5, True, "c-1"),
        (10, 0.49, True, "mid"),
        (1, 0.9, False, "mid"),
    ],
)
def test_difficulty_tiers_and_the_confidence_floor(tmp_path, score, confidence, adjust, expected):
    approve(tmp_path, {"coding": {"model": "mid", "easy": "b-1", "hard": "c-1"}})
    models = Models({"q": {"type": "score", "score": score - 1, "confidence": confidence}})
    router = in_mode(
        "ai", tmp_path, models, {"adjust_for_difficulty": adjust}, classifiers=[decisions(LEVELS)]
    )
    decision = router.route(ask(taskType="coding"))
    assert (decision.model, decision.decided_by) == (expected, "policy")
    tier = {"b-1": "easy", "c-1": "hard"}.get(expected)
    assert decision["policy"] == {
        "version": 1,
        "source": "global",
        "base": "mid",
        "adjusted_for": tier,
    }


def test_a_tier_with_no_model_of_its_own_stays_with_the_provider(tmp_path):
    approve(tmp_path, {"coding": {"model": "z-mid"}})
    own = provider("z", "z-mid", "small", "big", light_model="small", strong_model="big")
    classifiers = [words("difficulty", light=["typo"], premium=["deadlock"])]
    router = in_mode("ai", tmp_path, providers=PROVIDERS | {"z": own}, classifiers=classifiers)
    routes = [chain(router.route(ask(it, taskType="coding"))) for it in ("typo", "deadlock")]
    assert routes == [["z/small"], ["z/big"]]


def test_an_applications_policy_replaces_the_global_one_whole(tmp_path):
    approve(tmp_path, {"faq": {"model": "mid"}, "coding": {"model": "b-1"}})
    approve(tmp_path, {"FAQ": {"model": "c-1"}}, "shop")
    router = in_mode("ai", tmp_path)
    asked = [(app, task) for app in ("shop", "blog") for task in ("faq", "coding")]
    decisions = [router.route(ask(application=app, taskType=task)) for app, task in asked]
    assert [it.model for it in decisions] == ["c-1", "big", "mid", "b-1"]
    assert decisions[0]["policy"]["source"] == "application"


def test_a_running_router_follows_the_file_and_survives_a_broken_one(tmp_path, monkeypatch):
    monkeypatch.setattr(automatic, "_SECONDS_BETWEEN_CHECKS", 0)
    router, body, path = in_mode("ai", tmp_path), ask(taskType="faq"), tmp_path / "policy.json"
    assert router.route(body).model == "big"
    approve(tmp_path, {"faq": {"model": "mid"}})
    assert router.route(body).model == "mid"
    path.write_text("{")
    assert router.route(body).model == "mid"
    path.unlink()
    assert router.route(body).model == "big"
