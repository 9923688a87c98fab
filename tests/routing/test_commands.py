"""`routelab route` and `routelab check`."""

import json
import subprocess
import sys

import pytest

from routelab.routing.advice import advise
from tests.routing.ladder import (
    EXAMPLES,
    PROVIDERS,
    ask,
    build,
    llm,
    policy,
    provider,
    row,
    simple,
    to,
    words,
    world,
)
from tests.support import cli, write_config

LADDER = EXAMPLES / "ladder.yaml"
CODE, OFF = words(code=["bug"]), PROVIDERS | {"b": PROVIDERS["b"] | {"enabled": False}}
SEES = [row("c/c-1", input_modalities=["image"])]


def test_route_reads_a_request_on_stdin():
    decision = cli(
        "route", "--config", LADDER, stdin=json.dumps(ask("a deadlock in this function"))
    ).json
    assert {
        key: decision[key]
        for key in ("status", "provider", "model", "fallbacks", "decided_by", "signals")
    } == {
        "status": 200,
        "provider": "cloud",
        "model": "large",
        "fallbacks": [{"provider": "desk", "model": "tiny"}],
        "decided_by": "rule",
        "signals": {"domain": "code", "difficulty": "hard"},
    }


def test_a_refusal_is_a_decision_and_headers_can_be_given():
    refused = cli("route", "--config", LADDER, "what dosage?").json
    assert (refused["status"], refused["provider"]) == (403, None)
    assert (
        cli("route", "--config", LADDER, "hi", "-H", "X-Application: trial").json["decided_by"]
        == "budget"
    )


@pytest.mark.parametrize(
    ("stdin", "message"),
    [
        ("", "Give a prompt"),
        ("{", "not valid JSON"),
        ("[" * 100_000, "nested too deeply"),
        ("[]", "must be a JSON object"),
        ("{}", 'needs "messages"'),
        ('{"messages": [], "model": 0}', '"model" must be a string'),
        ('{"messages": ["hi"]}', "messages[0] must be an object"),
    ],
    ids=range(7),
)
def test_a_bad_request_exits_2_with_one_message(stdin, message):
    ran = cli("route", "--config", LADDER, stdin=stdin)
    assert (ran.code, ran.out, ran.err.count("\n")) == (2, "", 1)
    assert message in ran.err


def test_a_bad_header_is_not_echoed():
    ran = cli("route", "--config", LADDER, "hi", "-H", "Authorization sk-secret")
    assert (ran.code, "sk-secret" in ran.err) == (2, False)


def test_route_imports_nothing_heavy():
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "routelab",
        "route",
        "--config",
        LADDER,
        "hi",
    ]
    trace = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in trace.splitlines()}
    assert "routelab.routing.router" in imported
    assert not imported & {"pandas", "numpy", "httpx", "sklearn", "sqlalchemy", "matplotlib"}


def test_a_rule_with_an_unknown_target_routes_on_but_fails_the_check(tmp_path):
    config = write_config(tmp_path, world(routers=[policy({"provider": "aa"}), simple()]))
    routed, checked = cli("route", "--config", config, "hi"), cli("check", "--config", config)
    assert (routed.json["model"], checked.code) == ("big", 2)
    assert all('Did you mean "a"?' in it.err for it in (routed, checked))


def test_advice_alone_exits_0_and_names_no_key(tmp_path):
    providers = {
        "a": provider("a", "m", key="sk-secret\nmore"),
        "b": provider("b", key="${NOT_SET_HERE}"),
    }
    ran = cli("check", "--config", write_config(tmp_path, world(providers=providers)), "--json")
    assert (ran.json["ok"], len(ran.json["advice"]), "sk-secret" in ran.out) == (True, 2, False)
    assert "NOT_SET_HERE" in ran.out


def advice(*rules, **sections):
    return advise(build(**{"routers": [policy(*rules), simple()]} | sections))


@pytest.mark.parametrize(
    ("rules", "sections", "expected"),
    [
        (
            [to("c-1", user="u"), to("mid", user="u", effort="low")],
            {},
            "rules[1] is unreachable: rule 1",
        ),
        (
            [to("c-1", user="u", effort="low"), to("mid", 1, user="u")],
            {},
            "rules[0] is unreachable: rule 2",
        ),
        ([to("c-1")], {}, "routers[1] is never reached: rule 1"),
        ([to("c-1", domain="code")], {}, 'nothing in this config makes domain "code"'),
        (
            [to("c-1", domain="code")],
            {"classifiers": [CODE | {"on_demand": True}]},
            'makes domain "code"',
        ),
        ([to("b-1", user="u")], {"providers": OFF}, "is always skipped"),
        ([to("b-1", user="u", requires_input_modalities=["image"])], {}, "is always skipped"),
        (
            [to("c-1", domain="code")],
            {"classifiers": [words(code=["a"], chat=["b"])]},
            "no rule uses: chat",
        ),
        ([to("c-1", user="x")], {"classifiers": [words("user", x=["a"])]}, "fills the axis user"),
        ([to("c-1", user="u") | {"priorty": 1}], {}, 'Did you mean "priority"?'),
        ([to("c-1", domain="code")], {"classifiers": [llm(["code"], timeout=5)]}, 'Write "5s"'),
        ([], {"routers": []}, "routers is empty"),
        ([], {"guardrails": {"post": [{"name": "p"}]}}, "is not applied"),
        ([], {"budgets": [{"limit": 1}]}, "they have no price"),
        ([], {"routing": {"automatic": {"mode": "ai"}}}, "until a policy is approved"),
        (
            [],
            {"routing": {"automatic": {"mode": "guardrail"}}, "routers": [policy(to("mid"))]},
            "automatic is never reached",
        ),
        (
            [],
            {"routing": {"automatic": {"mode": "guardrail"}}, "routers": [policy()]},
            "no simple router",
        ),
        (
            [],
            {"routing": {"automatic": {"mode": "guardrail"}}, "providers": {"a": provider("a")}},
            "no provider has a light_model",
        ),
    ],
)
def test_check_points_out(rules, sections, expected):
    [line] = advice(*rules, **sections)
    assert expected in line
    assert line.startswith("router.yaml:")


@pytest.mark.parametrize(
    ("change", "is_named"),
    [
        ({}, True),
        ({"only_if_unset": True}, False),
        ({"shadow": 0.1}, False),
        ({"axis": "difficulty"}, False),
    ],
)
def test_check_points_out_a_paid_classifier_that_is_ungated_behind_another(change, is_named):
    lines = advice(classifiers=[llm() | {"name": "first"}, llm() | {"name": "second"} | change])
    found = [line for line in lines if "is paid for on every request" in line]
    assert ["classifiers[1]" in line and '"first"' in line for line in found] == [True] * is_named


def test_check_knows_that_a_modality_rule_alone_takes_all_traffic():
    lines = advice(to("c-1", requires_input_modalities=["image"]), model_catalog=SEES)
    assert "add capabilities: [attachment]" in lines[0]
    assert "routers[1] is never reached" in lines[1]


@pytest.mark.parametrize(
    ("rules", "sections"),
    [
        ([to("c-1", user="u", effort="low"), to("mid", user="u")], {}),
        ([to("c-1", user="u", **{"not": {"effort": "low"}}), to("mid", user="u")], {}),
        ([to("c-1") | {"enabled": False}, to("mid", task_type="anything")], {}),
        (
            [to("c-1", domain="unmatched"), to("mid", domain="code")],
            {"classifiers": [llm(escape="chat")]},
        ),
        ([to("c-1", domain="code")], {"aliases": {"f": {"force": {"intent": ["code"]}}}}),
        ([], {"providers": OFF, "routers": [simple("b"), simple("a", "next")]}),
    ],
)
def test_check_is_quiet_about_what_can_be_reached(rules, sections):
    assert advice(*rules, **sections) == []
