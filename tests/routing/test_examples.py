"""The shipped examples, and Arbiter's own, do what their comments say."""

import json
import shutil

import pytest

from routelab import LocalClassifier, Router
from routelab.core.locations import shipped
from tests.routing.ladder import (
    EXAMPLES,
    IMAGE,
    Models,
    ask,
    chain,
    choice,
    load,
)
from tests.support import cli

HARD_CODE = {
    "topic": choice("code", 0.9),
    "size": {"type": "score", "score": 0.9, "confidence": 0.8},
}
KEY = "-----BEGIN RSA PRIVATE KEY-----"


@pytest.fixture(autouse=True)
def keys(monkeypatch):
    for name in (
        "CLOUD_KEY",
        "JUDGE_KEY",
        "OPENAI_API_KEY",
        "ANTHROPIC_API_KEY",
        "OPENROUTER_API_KEY",
    ):
        monkeypatch.setenv(name, "a-test-key")
    monkeypatch.setenv("OPENAI_BASE_URL", "https://chat.example/v1")


def outcome(path, body, reply=500):
    decision = Router.from_config(path, transport=Models(reply).transport).route(body)
    return " ".join(chain(decision)) or decision.status


@pytest.mark.parametrize(
    ("name", "body", "reply", "expected"),
    [
        ("starter", ask("a traceback", "auto"), 500, "main/gpt-6-sol"),
        ("starter", "which job should I take?", "reasoning", "main/gpt-6-sol"),
        ("starter", "hello", "general", "main/gpt-6-luna"),
        ("ladder", "translate this", 500, "cloud/small desk/tiny"),
        ("aliases", ask(model="helper"), 500, "desk/tiny cloud/small"),
        ("aliases", ask(model="coder"), 500, "cloud/large"),
        ("rules", ask("a function", system="Write a short title for this chat."), 500, "desk/tiny"),
        ("rules", ask([IMAGE]), 500, "cloud/large"),
        ("rules", "a postgres query", 500, "desk/tiny"),
        ("rules", ask("a function", application="playground"), 500, "cloud/small"),
        ("rules", ask("a lawsuit", reasoning_effort="high"), 500, 451),
        ("llm-classifier", "why is my loop slow?", "code", "cloud/large"),
        ("decisions-classifier", "a lock-free queue", HARD_CODE, "cloud/large"),
        ("guardrails", "Open file: function.py\nA poem, please", 500, "cloud/small"),
        ("guardrails", f"Use {KEY}", 500, 403),
        ("affinity", ask(model="titler"), 500, "cloud/small"),
        ("budgets", "hi", 500, "cloud/large"),
        ("cost-guardrail", ask("translate", "auto"), 500, "cloud/small"),
        ("cost-guardrail", ask("translate", "auto", application="contracts"), 500, "cloud/large"),
        ("ai-policy", "translate", 500, "cloud/medium"),
        ("cache", "hi", 500, "cloud/small"),
        ("fallbacks", ask(model="cloud/brand-new"), 500, "cloud/brand-new desk/tiny cloud/large"),
        ("combined", "hello, thanks", 500, "cloud/small"),
        ("combined", "hello", {"domain": choice("chat", 0.6)}, "cloud/large"),
    ],
)
def test_our_examples(name, body, reply, expected):
    path = EXAMPLES / f"{name}.yaml"
    assert outcome(path, body, reply) == expected
    advice = cli("check", "--config", path, "--json").json["advice"]
    assert not [it for it in advice if "reach" in it or "not a known key" in it]


def test_the_policy_example_routes_once_approved(tmp_path):
    import routelab.cli.policy  # noqa: F401

    config = shutil.copy(EXAMPLES / "ai-policy.yaml", tmp_path)
    for command in ("propose", "approve"):
        assert cli("policy", command, "--config", config, "--store", tmp_path / "none.db").code == 0
    texts = ("translate", "a function", "a deadlock in a function", "a typo in a function")
    assert [outcome(config, it) for it in texts] == [
        "cloud/small",
        "cloud/medium",
        "cloud/large",
        "cloud/small",
    ]


def test_a_local_model_then_a_decision_model_under_a_budget_with_a_confidence_predicate(tmp_path):
    phrases = {
        "code": "fix the broken loop in my parser",
        "chat": "lovely weather we are having today",
    }
    rows = [(f"{text} {n}", label) for label, text in phrases.items() for n in range(120)]
    LocalClassifier(encoder=None).fit(*zip(*rows, strict=True)).save(tmp_path / "models/domain")
    text = (EXAMPLES / "combined.yaml").read_text().replace("# - {name: local", "- {name: local")
    models = Models({"domain": choice("chat", 0.9)}, {"domain": choice("chat", 0.6)})
    router = Router(load(text, tmp_path), transport=models.transport)

    def routed(prompt):
        decision = router.route(prompt)
        return decision.model, decision.decided_by, decision["sources"]["domain"]["classifier"]

    assert (routed(phrases["chat"]), models.calls) == (("small", "rule", "local"), [])
    assert routed("Καλημέρα σε όλους") == ("small", "rule", "decider")
    assert routed("Доброе утро всем") == ("large", "default", "decider")
    assert sum(router.state.ledger.totals.values()) == pytest.approx(2 * 1000 * 0.05 / 1e6)
    router.charge(router.route(ask(phrases["code"], "large")), [20])
    assert routed(phrases["code"]) == ("small", "budget", "local")


def test_the_notebook_runs_with_no_network_and_holds_no_outputs(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    cells = json.loads((shipped("notebooks") / "13-route.ipynb").read_text())["cells"]
    code, names = [it for it in cells if it["cell_type"] == "code"], {}
    assert not any(it["outputs"] for it in code)
    for cell in code:
        exec("".join(cell["source"]), names)
        if "parameters" in cell["metadata"].get("tags", ()):
            names |= {"config": shipped("data/examples/ladder.yaml"), "store": "none.db"}
    assert names["decision"].decided_by == "rule"
    assert list(names["stages"]["decided_by"]) == [
        "budget",
        "literal",
        "pin",
        "alias",
        "rule",
        "cost_guardrail",
        "default",
    ]


@pytest.mark.parametrize(
    ("name", "body", "reply", "expected"),
    [
        ("classifier-capability-detect", "a photo", 500, "oai/omni-1"),
        ("classifier-capability-detect", ask([IMAGE]), 500, "anthro/big-1"),
        ("classifier-decisions", "hi", {"domain": choice("chat", 0.9)}, "anthro/small-1"),
        ("classifier-heuristic", "patch the deadlock", 500, "anthro/big-1"),
        ("classifier-llm", "hi", "code_generation", "anthro/small-1"),
        (
            "classifier-request-kind-match",
            ask(system="You name chat sessions. Given"),
            500,
            "anthro/small-1",
        ),
        (
            "classifier-request-kind-match",
            ask(system="You are a title generator. You"),
            500,
            "anthro/small-1",
        ),
        (
            "classifier-request-kind-match",
            ask(system="x\nGenerate a concise, sentence-case title (3-7 words)"),
            500,
            "anthro/small-1",
        ),
        (
            "classifier-request-kind-match",
            ask(system="title-generation grouping in the UI"),
            500,
            "anthro/big-1",
        ),
        ("router-alias-shapes", ask("patch", "auto"), 500, "desk/tiny-local"),
        ("router-alias-shapes", ask(model="dev-deep"), 500, "anthro/big-1"),
        (
            "router-group-select",
            ask(model="bargain"),
            500,
            "broker/broker/gratis anthro/small-1 desk/tiny-local",
        ),
        ("router-policy-rules", "patch postgres", 500, "anthro/small-1"),
        ("router-policy-rules", ask(reasoning_effort="high"), 500, "anthro/big-1"),
        ("session-affinity", ask(model="namer"), 500, "anthro/big-1"),
    ],
)
def test_arbiters_examples(shared, name, body, reply, expected):
    assert outcome(shared / f"peer-configs/arbiter/{name}.yaml", body, reply) == expected


def test_every_arbiter_config_passes_the_check_unchanged_with_no_variable_set(shared, monkeypatch):
    for name in ("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "OPENROUTER_API_KEY"):
        monkeypatch.delenv(name)
    paths = list((shared / "peer-configs/arbiter").glob("*.yaml"))
    assert paths
    assert all(cli("check", "--config", it, "--json").json["ok"] for it in paths)
