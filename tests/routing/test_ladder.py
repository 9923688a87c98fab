"""The order of the stages, literal models, aliases, defaults and fallbacks."""

import itertools
import json
import random
from collections import Counter

import pytest

from routelab import RoutelabError, Router
from routelab.routing.policy_file import PolicyFile
from tests.routing.ladder import (
    IMAGE,
    PROVIDERS,
    Models,
    ask,
    at,
    build,
    chain,
    group,
    llm,
    load,
    pinned,
    policy,
    provider,
    row,
    simple,
    to,
    words,
    world,
)

STAGES = ("budget", "literal", "pin", "alias", "cache", "rule", "policy")


@pytest.fixture(scope="module")
def approved(tmp_path_factory):
    folder, file = tmp_path_factory.mktemp("policy"), PolicyFile()
    file.approve(file.propose({"faq": {"model": "mid"}}, {}, "test", None), "test")
    file.write(folder / "policy.json")
    return folder


def test_the_first_stage_that_applies_decides_in_every_combination(approved):
    config = world(
        aliases={"named": pinned("b", "b-2")},
        routers=[policy(to("c-1", workflow="ruled")), simple()],
        routing={"automatic": {"mode": "ai"}, "cache": {}},
        session_affinity={},
        budgets=[{"limit": 1, "action": "block"}],
    )
    config, seen = load(config, approved), set()
    for switches in itertools.product([False, True], repeat=len(STAGES)):
        on = {stage for stage, is_on in zip(STAGES, switches, strict=True) if is_on}
        if {"literal", "alias"} <= on:  # A request names one model.
            continue
        router = Router(config)
        body = ask(
            "why?",
            model="b-1" if "literal" in on else "named" if "alias" in on else "auto",
            workflow="ruled" if "rule" in on else "other",
            taskType="faq" if "policy" in on else "other",
        )
        session = {"x-session-id": "this" if "pin" in on else "another"}
        reply, cost = b"{}" if "cache" in on else None, float("budget" in on)
        at(router, 0, body, cost, reply, session)

        decision = at(router, 1, body, headers={"x-session-id": "this"})

        assert decision.decided_by == next((it for it in STAGES if it in on), "default"), on
        seen.add(decision.decided_by)
    assert seen == {*STAGES, "default"}


def test_a_literal_model_skips_the_rules_but_is_classified_for_the_record():
    stop = {"target": {"stop": {"error": 403, "message": "no"}}}
    router = build(classifiers=[words(code=["bug"])], routers=[policy(stop)])
    decision = router.route(ask("a bug", "b-2"))
    assert (chain(decision), decision.decided_by) == (["b/b-2"], "literal")
    assert (decision.signals, decision.tried) == ({"domain": "code"}, [])


def test_a_model_of_two_providers_belongs_to_the_first_by_name():
    providers = {"z": provider("z", "m"), "y": provider("y", "m")}
    assert build(providers=providers, routers=[]).route(ask(model="m")).provider == "y"


@pytest.mark.parametrize("model", ["bigg", "BIG", "a/big", "auto", "decider", "a"])
def test_an_unknown_model_gets_400(model):
    decision = build().route(ask(model=model))
    assert (decision.status, decision.code, decision.provider) == (400, "model_not_found", None)
    assert f'"{model}" is not a configured provider model or alias' in decision.error


def test_an_unknown_model_gets_a_suggestion():
    assert 'Did you mean "big"?' in build().route(ask(model="bigg")).error


@pytest.mark.parametrize("model", [None, "", "  ", "auto", " AUTO "])
def test_with_automatic_routing_a_missing_blank_or_auto_model_defers(model):
    assert build(routing={"automatic": {}}).route(ask(model=model)).decided_by == "default"


@pytest.mark.parametrize(
    ("setting", "fields", "expected"),
    [
        (True, {"model": "new", "provider": "b"}, ["b/new"]),
        (True, {"model": "b/new/er"}, ["b/new/er"]),
        ("c", {"model": "vendor/new"}, ["c/vendor/new"]),
        ("c", {"model": "new", "provider": {"sort": "price"}}, ["c/new"]),
        (True, {"model": "new"}, "model_not_found"),
        ("c", {"model": "n" * 501}, "model_not_found"),
        (True, {"model": "new", "provider": "nobody"}, "provider_not_connected"),
        (False, {"model": "new", "provider": "b"}, "model_not_found"),
    ],
)
def test_pass_through(setting, fields, expected):
    decision = build(routing={"pass_through": setting}).route(ask(**fields))
    assert (decision.code or chain(decision)) == expected
    assert decision.decided_by == "passthrough" if decision.targets else decision.status == 400


def test_a_provider_that_is_off_never_falls_to_the_default():
    providers = PROVIDERS | {"b": PROVIDERS["b"] | {"enabled": False}}
    router = build(providers=providers, aliases={"x": pinned("b")})
    for model in ("b-1", "x"):
        decision = router.route(ask(model=model))
        assert (decision.status, decision.code) == (400, "provider_not_connected")


def test_a_pinned_alias_routes_with_no_classifier_and_defaults_to_the_first_model():
    models = Models("code")
    router = build(models, aliases={"x": pinned("b"), "y": pinned("b", "b-2")}, classifiers=[llm()])
    assert [chain(router.route(ask(model=it))) for it in "xy"] == [["b/b-1"], ["b/b-2"]]
    assert not models.calls


CATALOG = [
    row("a/big", input_cost_per_mtok=9, output_cost_per_mtok=1, latency_ms_p50=500),
    row("b/b-1", input_cost_per_mtok=0, output_cost_per_mtok=5),
    row("a/mid", input_cost_per_mtok=0, output_cost_per_mtok=7, latency_ms_p50=100),
]
MEMBERS = ["c/c-1", "a/big", "b/b-1", "a/mid"]


@pytest.mark.parametrize(
    ("select", "catalog", "first"),
    [
        ("ordered", CATALOG, "c/c-1"),
        ("cheapest_input", CATALOG, "b/b-1"),  # Free is a price, and a tie goes to the earlier.
        ("cheapest_output", CATALOG, "a/big"),
        ("fastest", CATALOG, "a/mid"),  # A row without the figure is unknown, not 0.
        ("cheapest_input", [], "c/c-1"),
    ],
)
def test_a_group_selects_and_the_rest_follow_in_declared_order(select, catalog, first):
    router = build(aliases={"g": group(select, *MEMBERS)}, model_catalog=catalog)
    assert chain(router.route(ask(model="g"))) == [first, *(it for it in MEMBERS if it != first)]


def test_a_group_selects_at_random_by_default():
    random.seed(0)
    router = build(aliases={"g": group(None, *MEMBERS)})
    picks = Counter(chain(router.route(ask(model="g")))[0] for _ in range(800))
    assert all(150 < picks[it] < 250 for it in MEMBERS)


def test_when_the_cheapest_member_is_off_the_next_cheapest_serves():
    providers = PROVIDERS | {"b": PROVIDERS["b"] | {"enabled": False}}
    aliases = {"g": group("cheapest_input", *MEMBERS)}
    router = build(providers=providers, aliases=aliases, model_catalog=CATALOG)
    assert chain(router.route(ask(model="g"))) == ["a/mid", "c/c-1", "a/big"]


def test_a_member_may_be_an_alias_but_is_then_no_fallback():
    aliases = {
        "inner": pinned("b"),
        "first": group("ordered", "inner", "c"),
        "own-model": group("ordered", "inner/b-2"),
        "second": group("ordered", "c", "inner"),
    }
    routes = [chain(build(aliases=aliases).route(ask(model=it))) for it in list(aliases)[1:]]
    assert routes == [["b/b-1", "c/c-1"], ["b/b-2"], ["c/c-1"]]


def test_a_force_alias_overrides_only_its_own_axes():
    force = {"intent": ["code", "ignored"], "tags": ["forced"], "cost_class": []}
    classifiers = [
        words(chat=["x"]),
        words("difficulty", hard=["x"]),
        words("tags", found=["x"]),
        words("cost_class", budget=["x"]),
    ]
    router = build(aliases={"f": {"force": force}}, classifiers=classifiers)
    decision = router.route(ask("x", "f"))
    expected = {"domain": "code", "difficulty": "hard", "tags": ["forced"], "cost_class": "budget"}
    assert decision.signals == expected
    assert decision["sources"]["domain"]["classifier"] == "f"


def test_an_aliass_request_kind_beats_a_match_and_is_stamped_on_every_path():
    title = {"name": "t", "type": "heuristic", "config": {"match": "You", "request_kind": "title"}}
    router = build(
        aliases={"sub": {"force": {}, "request_kind": "subagent"}},
        classifiers=[title],
        routers=[policy(to("c-1", request_kind="subagent")), simple()],
        routing={"cache": {}},
        session_affinity={},
    )
    body = ask("why?", "sub", "You")
    turns = [at(router, 0, body, reply=b"{}", headers={"x-session-id": it}) for it in "112"]
    assert [it.decided_by for it in turns] == ["rule", "pin", "cache"]
    assert {(it.model, it.signals["request_kind"]) for it in turns} == {("c-1", "subagent")}


def test_the_simple_router():
    def routed(*routers, model=None):
        providers = PROVIDERS | {"open": provider("open")}
        router = build(providers=providers, routers=list(routers), aliases={"f": {"force": {}}})
        return chain(router.route(ask(model=model)))

    assert routed(simple("b", fallback_provider="c")) == ["b/b-1"]
    assert routed(simple("b", default_model="b-2")) == ["b/b-2"]
    assert routed(simple("nobody", fallback_provider="c")) == ["c/c-1"]
    assert routed(simple("nobody"), simple("b", "next")) == ["b/b-1"]
    assert routed(simple("open"), model="f") == ["open/f"]
    assert routed(simple("b") | {"models": ["f"]}, simple("c", "rest")) == ["c/c-1"]
    assert routed(simple("b") | {"models": ["f"]}, simple("c", "rest"), model="f") == ["b/b-1"]


def test_an_application_may_have_its_own_default():
    router = build(routers=[simple(by_application={"shop": "b-2"})])
    own, other = (router.route(ask(application=it)) for it in ("shop", "blog"))
    assert (own.model, own["default_scope"]) == ("b-2", "application")
    assert (other.model, other["default_scope"]) == ("big", "global")


@pytest.mark.parametrize(
    ("routing", "model", "expected"),
    [
        ({}, "mid", ["a/mid"]),
        ({"fallback_providers": ["c", "a", "b"]}, "mid", ["a/mid", "c/c-1", "b/b-1"]),
        ({"fallback_providers": ["b", "c"]}, "g", ["a/mid", "b/b-2", "b/b-1", "c/c-1"]),
        ({"fallback_scope": "same-provider"}, "mid", ["a/mid", "a/big"]),
        ({"fallback_scope": "same-provider"}, "big", ["a/big"]),
        ({"fallback_scope": "cross-provider"}, "mid", ["a/mid", "b/b-1", "c/c-1"]),
    ],
)
def test_fallback_chains(routing, model, expected):
    router = build(routing=routing, aliases={"g": group("ordered", "a/mid", "b/b-2")})
    assert chain(router.route(ask(model=model))) == expected


def test_a_scope_adds_no_model_that_cannot_take_the_image():
    catalog = [row("b/b-1", input_modalities=["text"])]
    router = build(routing={"fallback_scope": "cross-provider"}, model_catalog=catalog)
    assert chain(router.route(ask([IMAGE], "mid"))) == ["a/mid", "c/c-1"]


def test_a_decision_explains_itself_as_data_and_as_a_sentence():
    rules = policy(to("b-1", domain="chat"), to("c-1", domain="code") | {"name": "x", "note": "n"})
    router = build(Models(500), classifiers=[words(code=["bug"]), llm()], routers=[rules])
    decision = router.route("a bug")
    data = json.loads(json.dumps(decision.to_dict()))
    assert data["explanation"] == (
        'Routed to c/c-1: rule x of router "rules" matched: domain is "code". '
        'Signals: domain is "code" (domain, 0.50). Failed: llm.'
    )
    assert [(it["rule"], it["result"]) for it in data["rules"]] == [
        ("1", "did not match"),
        ("x", "matched"),
    ]
    assert data["rule"] == {"router": "rules", "rule": "x", "when": 'domain is "code"', "note": "n"}
    assert (data["sources"]["domain"]["confidence"], data["classified_by"]) == (0.5, "keyword")
    assert [it["outcome"] for it in data["verdicts"]] == ["answered", "failed"]


def test_a_callers_text_stays_text_in_a_notebook():
    assert "<script>" not in build().route(ask(model="<script>"))._repr_html_()


def test_a_malformed_request_is_refused_with_its_place():
    router = build(classifiers=[words(code=["bug"])])
    decision = router.route({"messages": [{"role": "user", "content": 7}]})
    assert (decision.status, decision.decided_by) == (400, "request")
    assert "messages[0].content" in decision.error
    with pytest.raises(RoutelabError, match='needs "messages"'):
        router.route({"prompt": "hi"})
