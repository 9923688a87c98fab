"""Policy routers, and the three-valued evaluator under them."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from routelab.config.conditions import WhenReader
from routelab.core.signals import Signals
from routelab.core.verdict import Outcome, Verdict
from routelab.routing.evaluator import compile_condition
from tests.routing.ladder import (
    IMAGE,
    PROVIDERS,
    Models,
    ask,
    build,
    chain,
    choice,
    decisions,
    group,
    llm,
    policy,
    row,
    simple,
    to,
    words,
)

CLASSIFIERS = [
    words(code=["bug"]),
    words("difficulty", hard=["deadlock"]),
    words("cost_class", budget=["cheap"]),
    words("tags", sql=["postgres"], vision=["french"]),
    words("tone", angry=["!!"]),
    {
        "name": "shape",
        "type": "capability_detector",
        "config": {"detect": ["tool_use", "attachment"], "keywords": {"vision": ["photo"]}},
    },
]
STOP = {"stop": {"error": 406, "message": "not here"}}


@pytest.mark.parametrize(
    ("when", "matching", "other"),
    [
        ({"domain": "code"}, ask("bug"), ask("hi")),
        ({"intent": "code"}, ask("bug"), ask("hi")),
        ({"cost_sensitivity": "budget"}, ask("cheap"), ask("hi")),
        ({"tone": "angry"}, ask("!!"), ask("hi")),
        ({"domain": "code", "difficulty": "hard"}, ask("bug deadlock"), ask("bug")),
        ({"tags": ["sql"]}, ask("postgres french"), ask("french")),
        ({"tags": ["sql", "vision"]}, ask("postgres french"), ask("postgres")),
        ({"tags": ["vision"]}, ask("french"), ask("photo")),
        ({"capabilities": ["vision"]}, ask("photo"), ask("french")),
        ({"capabilities": ["vision", "tool_use"]}, ask("photo", tools=[{}]), ask("photo")),
        ({"capabilities": ["attachment"]}, ask([IMAGE]), ask("photo")),
        ({"effort": "high"}, ask(reasoning_effort="high"), ask(reasoning_effort="High")),
        ({"effort": "high"}, ask(output_config={"effort": "high"}), ask(reasoning_effort="max")),
        ({"application": "shop"}, ask(application="shop"), ask(application="Shop")),
        ({"workflow": "w", "user": "u"}, ask(workflow="w", userId="u"), ask(workflow="w")),
        ({"department": "d"}, ask(department="d"), ask()),
        ({"task_type": "FAQ"}, ask(taskType=" Faq "), ask(taskType="coding")),
        ({"any": [{"domain": "code"}, {"tone": "angry"}]}, ask("!!"), ask("hi")),
        ({"domain": "code", "not": {"tone": "angry"}}, ask("bug"), ask("bug!!")),
        ({"confidence": {"domain": {"gte": 0.5, "lt": 0.6}}}, ask("bug"), ask("hi")),
    ],
)
def test_the_when_vocabulary(when, matching, other):
    router = build(classifiers=CLASSIFIERS, routers=[policy(to("c-1", **when)), simple()])
    assert [router.route(it).decided_by for it in (matching, other)] == ["rule", "default"]


def test_values_are_compared_with_their_case():
    router = build(classifiers=CLASSIFIERS, routers=[policy(to("c-1", domain="Code")), simple()])
    assert router.route("bug").decided_by == "default"


def test_a_header_states_the_caller_and_beats_the_body():
    router = build(routers=[policy(to("c-1", application="shop")), simple()])
    assert router.route(ask(application="blog"), {"X-Application": "shop"}).model == "c-1"


def test_an_axis_named_like_a_request_fact_is_read_from_its_classifier():
    router = build(
        classifiers=[words("department", billing=["invoice"])],
        routers=[policy(to("c-1", department="billing")), simple()],
    )
    assert router.route("my invoice").model == "c-1"


@pytest.mark.parametrize("rule", [{"provider": "c"}, {"when": {}, "provider": "c"}])
def test_a_rule_with_no_conditions_matches_everything(rule):
    assert build(routers=[policy(rule)]).route("hi").model == "c-1"


def test_the_three_kinds_of_target():
    def decided(rule):
        aliases = {"g": group("ordered", "b/b-2", "c")}
        return build(aliases=aliases, routers=[policy(rule), simple()]).route("hi")

    assert chain(decided({"target": "g"})) == ["b/b-2", "c/c-1"]
    assert chain(decided({"provider": "b", "model": "undeclared"})) == ["b/undeclared"]
    refused = decided({"target": STOP})
    assert (refused.status, refused.error, refused.provider) == (406, "not here", None)
    assert (refused.decided_by, refused["rule"]["rule"]) == ("rule", "1")


def test_with_no_match_the_next_router_is_tried_and_then_the_request_gets_500():
    first, second = policy(to("b-1", effort="low")), policy(to("b-2", effort="high"), name="more")
    router = build(routers=[first, second])
    assert router.route(ask(reasoning_effort="high")).model == "b-2"
    assert (router.route("hi").status, router.route("hi").code) == (500, "no_route")


@pytest.mark.parametrize("broken", [{"provider": "nobody"}, {"target": "nothing"}, {"target": "f"}])
def test_a_target_that_does_not_exist_fails_its_router_only(broken):
    router = build(aliases={"f": {"force": {}}}, routers=[policy(broken, to("c-1")), simple("b")])
    decision = router.route("hi")
    assert decision.model == "b-1"
    assert 'Router "rules" failed' in decision.explanation
    assert len(router.config.faults) == 1


def test_a_rule_that_is_off_or_whose_provider_is_off_is_skipped():
    providers = PROVIDERS | {"b": PROVIDERS["b"] | {"enabled": False}}
    rules = policy(to("mid") | {"enabled": False}, to("b-1"), to("c-1"))
    assert build(providers=providers, routers=[rules]).route("hi").model == "c-1"


@settings(max_examples=40)
@given(
    st.lists(
        st.tuples(st.integers(-1, 1), st.sets(st.sampled_from(["user", "workflow"]))),
        min_size=1,
        max_size=6,
    ),
    st.sets(st.sampled_from(["user", "workflow"])),
    st.sampled_from(["declared", "most_conditions"]),
)
def test_the_winner_has_the_highest_priority_then_the_tie_break(rules, stated, ties):
    written = [to("c-1", priority, **dict.fromkeys(keys, "x")) for priority, keys in rules]
    router = build(routers=[policy(*written, ties=ties)])
    ranks = [
        (priority, len(keys) if ties == "most_conditions" else 0, -number)
        for number, (priority, keys) in enumerate(rules, 1)
        if keys <= stated
    ]
    winner = router.route(ask(**dict.fromkeys(stated, "x"))).rule
    assert (winner and winner.name) == (str(-max(ranks)[2]) if ranks else None)


@pytest.mark.parametrize(
    ("catalog", "expected"),
    [
        ([row("b/b-1", input_modalities=["text", "image", "file"])], "b-1"),
        ([row("b/b-1", input_modalities=["text", "image"])], "big"),
        ([row("b/b-1", 1)], "big"),
        ([], "big"),
    ],
)
def test_modalities_are_asked_of_the_target_and_unknown_is_not_permission(catalog, expected):
    rule = to("b-1", requires_input_modalities=["image", "file"])
    router = build(model_catalog=catalog, routers=[policy(rule), simple()])
    assert router.route("no image here").model == expected


def test_modalities_narrow_a_groups_fallbacks_and_do_not_bind_a_stop():
    when, catalog = (
        {"requires_input_modalities": ["image"]},
        [row("b/b-1", input_modalities=["image"])],
    )
    sections = {"aliases": {"g": group("ordered", "b/b-1", "c/c-1")}, "model_catalog": catalog}
    routed, stopped = (
        build(routers=[policy({"when": when, "target": it})], **sections).route("hi")
        for it in ("g", STOP)
    )
    assert (chain(routed), stopped.status) == (["b/b-1"], 406)


def test_a_confidence_condition_reads_the_winning_labels_probability():
    answer = choice("code", 0.4) | {"probabilities": {"code": 0.9, "other": 0.1}}
    router = build(
        Models({"q": answer}),
        classifiers=[decisions({"q": {"axis": "domain", "labels": ["code"]}})],
        routers=[policy(to("c-1", confidence={"domain": {"gt": 0.8}})), simple()],
    )
    assert router.route("hi").model == "c-1"


# Kleene's tables, written out. Rows and columns run false, unknown, true.
STATES = (False, None, True)
AND = ((False, False, False), (False, None, None), (False, None, True))
OR = ((False, None, True), (None, None, True), (True, True, True))
NOT = (True, None, False)

trees = st.recursive(
    st.sampled_from("pqr"),
    lambda inner: (
        st.tuples(st.just("not"), st.tuples(inner))
        | st.tuples(st.sampled_from(["all", "any"]), st.lists(inner, min_size=1, max_size=3))
    ),
    max_leaves=8,
)


def written(tree, on_error=None):
    if isinstance(tree, str):
        return {"score": {"classifier": tree, "label": "yes", "gte": 0.5, "on_error": on_error}}
    parts = [written(it, on_error) for it in tree[1]]
    return {tree[0]: parts[0] if tree[0] == "not" else parts}


def by_table(tree, states):
    if isinstance(tree, str):
        return states[tree]
    result, *rest = (by_table(it, states) for it in tree[1])
    if tree[0] == "not":
        return NOT[STATES.index(result)]
    for it in rest:
        result = (AND if tree[0] == "all" else OR)[STATES.index(result)][STATES.index(it)]
    return result


def signals_in(states):
    def verdict(name, state):
        if state is None:
            return Verdict("x", name, "llm", None, Outcome.FAILED)
        shares = {"yes": 0.9, "no": 0.1} if state else {"yes": 0.1, "no": 0.9}
        return Verdict(
            "x", name, "llm", None, Outcome.ANSWERED, max(shares, key=shares.get), 0.9, shares
        )

    return Signals(standing={name: [verdict(name, it)] for name, it in states.items()})


@given(trees, st.sampled_from(["unknown", "match", "no_match"]))
def test_the_evaluator_agrees_with_the_truth_tables(tree, failure):
    reader = WhenReader([])
    when = reader.read(written(tree, None if failure == "unknown" else failure), ())
    assert not reader.problems
    test = compile_condition(when.condition, three_valued=failure == "unknown")
    failed = {"unknown": None, "match": True, "no_match": False}[failure]
    for combination in itertools.product(STATES, repeat=3):
        states = dict(zip("pqr", combination, strict=True))
        meant = {name: failed if it is None else it for name, it in states.items()}
        assert test({}, signals_in(states)) is by_table(tree, meant)


@pytest.mark.parametrize(
    ("on_unknown", "user", "expected"),
    [
        ("match", "u", (200, "c-1")),
        ("match", "another", (200, "big")),
        ("no_match", "u", (200, "big")),
        ("fail_request", "u", (503, None)),
        ("fail_request", "another", (200, "big")),
    ],
)
def test_a_failed_classifier_leaves_a_rule_unknown_unless_the_rest_settles_it(
    on_unknown, user, expected
):
    rule = to("c-1", user="u", score={"classifier": "llm", "label": "code", "gt": 0.5})
    routers = [policy(rule | {"on_unknown": on_unknown}), simple()]
    decision = build(Models(500), classifiers=[llm()], routers=routers).route(ask(user=user))
    assert (decision.status, decision.model) == expected
