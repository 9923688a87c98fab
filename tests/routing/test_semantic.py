"""Semantic Router's decisions, loaded from its own format."""

import asyncio
import operator
import re

import httpx
import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from routelab.config.dialects import translate
from routelab.routing.router import Router
from tests.config.dialects.upstream import (
    Upstream,
    assistant,
    chat,
    decision,
    leaf,
    node,
    scores,
    semantic,
    signalling,
)
from tests.support import write_config

RISKY, CODE = leaf(), leaf("topic", "code")


@pytest.fixture
def route(tmp_path):
    def route(*decisions, risky=None, code=None):
        host = Upstream(signalling(risky, code))
        return host.router(tmp_path, semantic(*decisions)).route(chat("a text"))

    return route


@pytest.mark.parametrize(
    ("predicate", "risky", "matches"),
    [
        ({"gte": 0.25}, 0.25, True),
        ({"gt": 0.25}, 0.25, False),
        ({"gte": 0.25}, 0.25 - 1e-12, False),
        ({"lte": 0}, 0, True),
        ({"gt": 0.2, "lt": 0.5}, 0.5, False),
        ({"gte": 0.5, "lte": 0.5}, 0.5, True),
    ],
)
def test_a_predicate_tests_its_label_exactly_whether_or_not_it_won(
    route, predicate, risky, matches
):
    made = route(decision("d", leaf(**predicate)), risky=risky)
    assert (made.model, made.decided_by) == (("a", "rule") if matches else ("default", "default"))


@pytest.mark.parametrize(
    ("rules", "code", "model"),
    [
        (RISKY, 1, "default"),
        (leaf(on_error="match"), 1, "a"),
        (node("NOT", RISKY), 1, "a"),
        (node("not", RISKY, on_unknown="no_match"), 1, "default"),
        (node("NOT", RISKY, on_unknown="match"), 1, "a"),
        (node("AND", RISKY, CODE, on_unknown="fail_request"), 0, "default"),
        (node("AND", RISKY, CODE, on_unknown="fail_request"), 1, None),
        (node("OR", RISKY, CODE, on_unknown="fail_request"), 1, "a"),
        (node("", RISKY, CODE), 1, "a"),
        (RISKY | {"on_unknown": "match"}, 1, "a"),
    ],
)
def test_what_a_failed_classifier_does(route, rules, code, model):
    assert route(decision("d", rules), code=code).model == model


def test_fail_request_beats_a_clean_match_and_names_the_first_in_config_order(route):
    closed = node("AND", RISKY, on_unknown="fail_request")
    made = route(
        decision("clean", CODE, priority=9),
        decision("z-first", closed, priority=1),
        decision("second", closed, priority=2),
        code=1,
    )
    assert (made.status, made.code, made.provider) == (503, "decision_unresolved", None)
    assert '"z-first"' in made.error


def test_diagnostics_give_the_error_and_the_policy(route):
    made = route(decision("d", node("AND", RISKY, on_unknown="match"))).to_dict()
    assert (made["verdicts"][0]["outcome"], made["rules"][0]["result"]) == ("failed", "unknown")
    assert "on_unknown is match" in made["explanation"]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"tier": 2, "priority": 9}, {"tier": 1}),
        ({"tier": 1, "priority": 9}, {}),
        ({"priority": -1}, {}),
        ({"name": "a"}, {"name": "Z"}),
        ({"priority": 9, "rules": {}}, {}),
        ({"tier": 1}, {"rules": node("AND")}),
    ],
)
def test_tier_then_a_real_match_then_priority_then_name(route, first, second):
    decisions = decision("one", RISKY) | first, decision("two", CODE, "b") | second
    assert route(*decisions, risky=1, code=0.5).model == "b"


def test_only_used_classifiers_run_once_on_the_whole_current_message(tmp_path):
    host, text = Upstream(signalling(0.6)), "x" * 20_000
    config = semantic(decision("high", leaf(gte=0.9), priority=1), decision("low", RISKY, "b"))
    router = host.router(tmp_path, config)
    assert router.route(chat("first", assistant("a"), text)).model == "b"
    assert (len(host.requests), host.shown) == (1, [("user", text)])
    host.says = signalling(0.95)
    assert router.route(chat("first", assistant("a"), "no pin holds this")).model == "a"


def test_classifiers_run_at_once(tmp_path):
    both = asyncio.Barrier(2)

    async def answer(request):
        await both.wait()
        return httpx.Response(500, json={"error": "both arrived"})

    path = write_config(tmp_path, semantic(decision("d", node("OR", RISKY, CODE))))
    made = Router.from_config(path, transport=httpx.MockTransport(answer)).route("x")
    assert [it.rationale for it in made.classified.verdicts] == ["HTTP 500: both arrived"] * 2


def test_the_external_entry_sets_the_call(tmp_path, monkeypatch):
    monkeypatch.setenv("JUDGE_KEY", "a-test-key")
    config, host = semantic(decision("d", RISKY)), Upstream(signalling(1))
    external = config["global"]["model_catalog"]["external"][0]
    external |= {"access_key": "${JUDGE_KEY}", "max_tokens": 64, "temperature": 1}
    assert host.router(tmp_path, config).route("x").model == "a"
    (request,), (body,) = host.requests, host.bodies
    assert str(request.url) == "http://judge.test:8000/v1/chat/completions"
    assert request.headers["authorization"] == "Bearer a-test-key"
    assert (body["model"], body["max_tokens"], body["temperature"]) == ("J", 64, 0)
    external["max_response_bytes"] = 20
    assert host.router(tmp_path, config).route("x").model == "default"


def test_model_names_entrypoints_and_recipes(tmp_path):
    config = semantic(decision("d", RISKY))
    own = {"signals": config["routing"]["signals"], "decisions": [decision("d", CODE, "b")]}
    config["recipes"] = [{"name": "coding", "routing": own}]
    config["entrypoints"] = [{"model_names": ["coder"], "recipe": "coding"}]
    config["global"]["router"] = {"auto_model_name": "mine"}
    router = Upstream(signalling(1, 1)).router(tmp_path, config)
    expected = {"auto": "a", "": "a", "MoM": "a", "mine": "a", "coder": "b", "c": "c", "z": None}
    assert {it: router.route(chat("x", model=it)).model for it in expected} == expected


def test_a_systemone_signal_asks_a_decision_model_for_exactly_its_labels(shared, tmp_path):
    config = yaml.safe_load(
        (shared / "peer-configs/semantic-router/signal-systemone-dev.yaml").read_text()
    )
    config["routing"]["decisions"] = [decision("d", leaf("tool-risk", gte=0.3))]
    answer = {"type": "choice", "choice": "SAFE", "probabilities": {"SAFE": 0.6, "RISKY": 0.4}}
    host = Upstream({"answers": {"label": answer}})
    assert host.router(tmp_path, config).route("x").model == "a"
    assert host.requests[0].url.path == "/v1/systemone"
    assert list(host.bodies[0]["questions"]["label"]["criteria"]) == ["SAFE", "RISKY"]


@pytest.mark.slow
def test_every_published_classifier_signal_loads_with_the_decisions_on_it(shared):
    rules = []
    for path in sorted((shared / "peer-configs/semantic-router").glob("*.yaml")):
        routing = yaml.safe_load(path.read_text())["routing"]
        router = Router.from_config(path, transport=Upstream(500).transport)
        signals = routing.get("signals", {}).get("classifiers", [])
        assert list(router.stack.classifiers)[: len(signals)] == [it["name"] for it in signals]
        made = router.route(chat("x"))
        assert made.model == "qwen3-8b-instruct" or "names no default model" in made.error
        loaded = [it["rule"] for it in made.to_dict()["rules"] if it["router"] == "decisions"]
        for name in {it["name"] for it in routing.get("decisions", [])} - set(loaded):
            assert f'("{name}") is left out' in "".join(router.config.advice)
        rules += loaded
    assert rules == ["classifier_band_route", "long_context_latency_route", "phishing-local"]


def test_the_examples_of_the_spec_and_the_reference(shared, tmp_path):
    spec = (shared / "specs/semantic-router-classifier.txt").read_text()
    example = spec[spec.index("routing:") : spec.index("LLM classifiers reference")]
    made = Upstream().router(tmp_path, example).route("x").to_dict()
    assert (made["rules"][0]["rule"], made["rules"][0]["result"]) == ("phishing-local", "unknown")

    reference = (shared / "reference/semantic-router.md").read_text()
    topic = [{"label": it, "score": 1 / 3} for it in ("code", "math", "other")]
    host = Upstream(lambda it: topic if "head" in it.url.host else scores(SAFE=0.3, RISKY=0.7))
    made = host.router(tmp_path, re.findall("```yaml(.*?)```", reference, re.DOTALL)[0]).route("x")
    assert (made.provider, made.model, made.rule.name) == ("b", "upstream-id", "risky-code")


def obvious_truth(rules, said, three_valued):
    """Kleene's logic as arithmetic: 0 is False, 1 is True and a half is Unknown."""
    if "type" in rules:
        if (score := said[rules["name"]]) is None:
            return 0.5 if three_valued else float(rules.get("on_error") == "match")
        score = score if rules["label"] in ("RISKY", "code") else 1 - score
        tests = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}
        return float(all(tests[name](score, bound) for name, bound in rules["predicate"].items()))
    parts = [obvious_truth(it, said, three_valued) for it in rules["conditions"]]
    if rules["operator"] == "NOT":
        return 1 - parts[0]
    return min(parts, default=1) if rules["operator"] == "AND" else max(parts)


def obvious_semantic_router(decisions, said):
    matched = []
    for it in decisions:
        policy = it["rules"].get("on_unknown")
        truth = obvious_truth(it["rules"], said, policy is not None)
        if truth == 0.5 and policy == "fail_request":
            return 503, it["name"]
        if truth == 1 or (truth == 0.5 and policy == "match"):
            matched.append(it)
    if not matched:
        return 200, "default"
    matched = [it for it in matched if it["tier"] == min(it["tier"] for it in matched)]
    matched = [it for it in matched if it["rules"].get("conditions") != []] or matched
    matched = [it for it in matched if it["priority"] == max(it["priority"] for it in matched)]
    return 200, min(matched, key=lambda it: it["name"].encode())["modelRefs"][0]["model"]


QUARTERS = st.sampled_from([0, 0.25, 0.5, 0.75, 1])


def trees(on_error):
    leaves = st.builds(
        lambda which, bound, value, error: leaf(*which, error, **{bound: value}),
        st.sampled_from([("risk", "SAFE"), ("risk", "RISKY"), ("topic", "code")]),
        st.sampled_from(["gt", "gte", "lt", "lte"]),
        QUARTERS,
        on_error,
    )
    return st.recursive(
        leaves,
        lambda inner: (
            st.builds(node, st.just("NOT"), inner)
            | st.builds(node, st.sampled_from(["AND", "OR"]), inner, inner)
        ),
        max_leaves=4,
    )


RULES = st.one_of(
    trees(st.sampled_from([None, "match", "no_match"])),
    st.builds(
        lambda tree, policy: tree | {"on_unknown": policy},
        trees(st.none()),
        st.sampled_from(["match", "no_match", "fail_request"]),
    ),
    st.builds(node, st.just("AND")),
)


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    drawn=st.lists(st.tuples(RULES, st.integers(0, 1), st.integers(-1, 1)), min_size=2, max_size=5),
    names=st.permutations(["a", "B", "é", "10", "9"]),
    replies=st.lists(st.tuples(*[st.none() | QUARTERS] * 2), min_size=4, max_size=4),
)
@pytest.mark.slow
def test_a_converted_config_routes_as_its_original_does(tmp_path, drawn, names, replies):
    decisions = [
        decision(name, rules, model, tier=tier, priority=priority)
        for (rules, tier, priority), name, model in zip(drawn, names, "abcde", strict=False)
    ]
    host = Upstream()
    converted = translate(yaml.safe_dump(semantic(*decisions)), tmp_path / "original.yaml")
    assert converted.left_out == []
    router = host.router(tmp_path, converted.text)
    for number, (risky, code) in enumerate(replies):
        host.says = signalling(risky, code)
        made = router.route(chat(f"text {number}"))
        outcome = made.status, made.model or made.error.split('"')[1]
        assert outcome == obvious_semantic_router(decisions, {"risk": risky, "topic": code})
