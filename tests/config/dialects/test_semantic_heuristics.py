"""Semantic Router's signals that need no model."""

import pytest

from routelab.config.loader import load_config
from routelab.core.errors import ConfigError
from tests.config.dialects.upstream import (
    Upstream,
    assistant,
    chat,
    decision,
    leaf,
    node,
    semantic,
    signalling,
    user,
)
from tests.support import cli, write_config

IMAGE = [{"type": "image_url", "image_url": {"url": "https://images.test/a.png"}}]
TOOLS = {"tools": [{"type": "function", "function": {"name": "run"}}]}


def words(*keywords, operator="OR", **more):
    return "keyword", {"operator": operator, "keywords": list(keywords), **more}


def feature(kind, measure, predicate=None, **source):
    signal = {"feature": {"type": measure, "source": source}}
    return kind, signal | ({"predicate": predicate} if predicate else {})


def config_with(kind, signal, *more):
    config = semantic(decision("d", {"type": kind, "name": "s"}), *more)
    section = "keywords" if kind == "keyword" else kind
    config["routing"]["signals"][section] = [{"name": "s"} | signal]
    return config


@pytest.mark.parametrize(
    ("signal", "matching", "others"),
    [
        (words("prove", "紧急"), ["PROVE it", "很紧急啊"], ["improve it"]),
        (words("node.js", "${HOME}x"), ["in node.js?", "a${HOME}x"], ["nodexjs"]),
        (words("SQL", case_sensitive=True), ["in SQL"], ["in sql"]),
        (words("a", "b", operator="AND"), ["b then a"], ["a alone"]),
        (words("a", "b", operator="NOR"), ["neither"], ["b"]),
        (words(r"\d{3}-\d{4}", "^hi", method="regex"), ["call 555-1234", "Hi"], ["oh hi"]),
        (words("now"), [chat("a", assistant("b"), "now")], [chat("now", assistant("now"), "a")]),
        (
            ("context", {"min_tokens": "1K", "max_tokens": 2000}),
            ["x" * 4000, "x" * 8000],
            ["x" * 3990, "x" * 8010],
        ),
        (("context", {"min_tokens": "0", "max_tokens": "9"}), ["short"], ["long" * 20]),
        (
            feature("structure", "count", {"gt": 2}, type="regex", pattern="[?]"),
            ["a?\nb? c?"],
            ["a? b?"],
        ),
        (
            feature("structure", "sequence", type="sequence", sequences=[["first", "then"]]),
            ["First this,\nthen that"],
            ["then first"],
        ),
        (feature("conversation", "exists", type="image_content"), [chat(user(IMAGE))], ["text"]),
        (
            feature("conversation", "count", {"gte": 1}, type="tool_definition"),
            [chat("a") | TOOLS],
            ["a"],
        ),
    ],
)
def test_a_signal_matches_what_it_does_in_semantic_router(tmp_path, signal, matching, others):
    router = (host := Upstream()).router(tmp_path, config_with(*signal))
    assert [router.route(request).model for request in matching] == ["a"] * len(matching)
    assert [router.route(request).model for request in others] == ["default"] * len(others)
    assert (router.config.lost_rules, host.requests) == (None, [])


@pytest.mark.parametrize(
    "signal",
    [
        words("a", method="bm25"),
        words("a", fuzzy_match=True),
        feature("structure", "density", {"gt": 0.1}, type="regex", pattern="a"),
        feature("structure", "count", {"lt": 3}, type="regex", pattern="a"),
        feature("conversation", "count", {"gte": 2}, type="tool_definition"),
    ],
)
def test_check_leads_with_the_rules_that_were_lost(tmp_path, signal):
    path = write_config(tmp_path, config_with(*signal, decision("kept", leaf())))
    said = cli("check", "--config", path).out
    assert said.startswith("1 of the 2 decisions")
    assert "is valid" not in said
    assert cli("config", "convert", path).err.startswith("1 of the 2 decisions")


def test_a_lost_rule_leaves_no_classifier_behind(tmp_path):
    config = config_with(*words("a"))
    config["routing"]["decisions"][0]["plugins"] = [{"type": "fast_response"}]
    names = [
        entry.name for entry in load_config(write_config(tmp_path, config)).settings.classifiers
    ]
    assert names == ["risk", "topic"]


def test_a_bad_token_count_is_named(tmp_path):
    with pytest.raises(ConfigError, match=r"context\[0\].max_tokens must be a number of tokens"):
        load_config(write_config(tmp_path, config_with("context", {"max_tokens": "lots"})))


def test_a_refusal_s_trace_shows_the_rules_that_matched(tmp_path):
    closed = decision("closed", node("AND", leaf(), on_unknown="fail_request"))
    config = semantic(closed, decision("code", leaf("topic", "code"), priority=1))
    made = Upstream(signalling(None, 1)).router(tmp_path, config).route("x")
    assert made.status == 503
    assert [(rule.name, result) for rule, result in made.tried] == [
        ("code", True),
        ("closed", None),
    ]
