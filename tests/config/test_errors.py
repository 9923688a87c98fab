"""Each mistake is refused on load, with its file, line and key."""

import re

import pytest

from routelab.core.errors import ConfigError
from tests.routing.ladder import (
    decisions,
    group,
    llm,
    load,
    pinned,
    policy,
    provider,
    row,
    simple,
    words,
    world,
)

CODE = words(code=["bug"])
TOPIC = {"axis": "domain", "labels": ["code"]}
STOP = {"error": 406, "message": "no"}


def alias(value):
    return {"aliases": {"x": value}}


def classifier(*entries, **sections):
    return {"classifiers": list(entries)} | sections


def heuristic(entry=None, **options):
    return classifier({"name": "h", "type": "heuristic", "config": options} | (entry or {}))


def question(**fields):
    return classifier(decisions({"q": {"axis": "domain"} | fields}))


def rule(**fields):
    return {"routers": [policy(fields)]}


def when(**conditions):
    return classifier(CODE) | rule(when=conditions, provider="a")


def guardrail(kind, **options):
    return {"guardrails": {"pre": [{"name": "g", "type": kind, "config": options}]}}


def nested(depth):
    return {"not": nested(depth - 1)} if depth else {"domain": "code"}


MISTAKES = [
    ({"router": []}, 'router is not a known key. Did you mean "routers"?'),
    ({"logging": {"level": "loud"}}, 'logging.level is "loud"'),
    ({"providers": {"a": {"endpoint": "x"}}}, "providers.a.type is missing"),
    ({"providers": {"a": {"type": "openai"}}}, "providers.a.endpoint is missing"),
    ({"providers": {"a": provider("a", type="opnai")}}, 'Did you mean "openai"?'),
    ({"providers": {"a": provider("a", timeout="7d")}}, 'timeout is "7d", which is not a duration'),
    ({"providers": {"a": provider("a", retry_max="many")}}, "retry_max must be a whole number"),
    ({"providers": {"a": provider("a", "m", light_model="n")}}, 'light_model is "n"'),
    ({"providers": {str(n): provider("a") for n in range(1001)}}, "limit of 1,000 entries"),
    # Aliases
    ({"aliases": {"a": pinned("b")}}, "aliases.a has the name of a provider"),
    ({"aliases": {"big": pinned("b")}}, "aliases.big has the name of a provider or of a declared"),
    (alias(pinned("a") | {"force": {}}), 'exactly one of "force" and "type"'),
    (alias({"force": None}), 'exactly one of "force" and "type"'),
    (alias({"force": {"domain": "code"}}), "force.domain must be a list"),
    (alias({"force": {"domian": ["code"]}}), 'Did you mean "domain"?'),
    (alias({"force": {"effort": ["hard"]}}), 'is now "difficulty"'),
    (alias({"force": {"request_kind": ["title"]}}), "not an axis"),
    (alias({"force": {}, "request_kind": " "}), "request_kind is empty"),
    (alias(pinned("a") | {"request_kind": "title"}), "only a force alias may declare"),
    (alias({"type": "pinned"}), 'needs "provider"'),
    (alias(pinned("nobody")), 'aliases.x.provider is "nobody"'),
    (alias(pinned("a", "bigg")), 'Did you mean "big"?'),
    (alias(group("ordered")), 'needs "members"'),
    (alias(group("cheapest", "a")), 'select is "cheapest". Did you mean "cheapest_input"?'),
    (alias({"type": "group", "members": [{"model": "big"}]}), "members[0].provider is missing"),
    (alias(group("ordered", "a", "b/big")), 'members[1].model is "big"'),
    (alias(group("ordered", "x")), "leads back to itself: x -> x"),
    ({"aliases": {"x": group("ordered", "a", "y"), "y": pinned("x")}}, "leads back to itself"),
    (
        {"aliases": {f"x{n}": pinned(f"x{n - 1}" if n else "a") for n in range(6)}},
        "more than 5 aliases deep",
    ),
    # The catalog
    ({"model_catalog": [{"provider": "a"}]}, "model_catalog[0].model is missing"),
    ({"model_catalog": [row("z/big")]}, 'model_catalog[0].provider is "z"'),
    ({"model_catalog": [row("a/huge")]}, 'model_catalog[0].model is "huge"'),
    ({"model_catalog": [row("a/big"), row("a/big")]}, "model_catalog[1] repeats a/big"),
    ({"model_catalog": [row("a/big", latency_ms_p50=-1)]}, "must be greater than or equal to 0"),
    ({"model_catalog_file": "absent.yaml"}, "model_catalog_file cannot be used"),
    # Classifiers
    (classifier(CODE, CODE), "already taken"),
    (classifier(CODE | {"name": None}), "classifiers[0].name is missing"),
    (classifier(CODE | {"name": "merged"}), "names the merged answer"),
    (classifier(CODE | {"type": "heuristics"}), 'Did you mean "heuristic"?'),
    (classifier(CODE | {"type": None}), "classifiers[0].type is missing"),
    (classifier("words"), "classifiers[0] must be a map"),
    (classifier(CODE | {"only_if_unset": True}), "makes no call to save"),
    (classifier(CODE | {"type": "capability_detector"}), "always fills capabilities"),
    (heuristic(), 'at least one of "keywords", "words", "match" and "detect"'),
    (heuristic(keywords={"a": ["b"]}, max_input_chars=0), "or negative for no cap"),
    (heuristic(keywords={"a": ["b"]}, max_input_chars=1.5), "must be a whole number"),
    (heuristic(match="x"), 'neither "value" nor "request_kind"'),
    (heuristic(match="", value="v"), "match is empty"),
    (heuristic(match=[], value="v"), "match is empty"),
    (heuristic(match={"mode": "glob", "pattern": "x"}, value="v"), 'is "glob"'),
    (heuristic(match={"mode": "regex", "pattern": "(?=x)"}, value="v"), "not a valid RE2 pattern"),
    (heuristic(match="x", value="v", where="system"), "where must be a list"),
    (heuristic(match="x", value="v", where=["tools"]), 'where[0] is "tools"'),
    (heuristic(detect=["tool_use"]), "only on the capabilities axis"),
    (heuristic({"axis": "capabilities"}, detect=[]), "detect is empty"),
    (heuristic({"axis": "capabilities"}, detect="tool_use"), "detect must be a list"),
    (heuristic({"axis": "capabilities"}, detect=["tools"]), 'detect[0] is "tools"'),
    (heuristic({"axis": "capabilities"}, detect=["long_context"]), 'needs "long_context_tokens"'),
    (classifier(llm(model=None)), 'exactly one of "alias" and "model"'),
    (classifier(llm(alias="x"), **alias(pinned("a"))), 'exactly one of "alias" and "model"'),
    (classifier(llm(model=None, alias="x"), **alias({"force": {}})), "not a pinned or group alias"),
    (classifier(llm(model="c/c-1")), 'not a declared model. Did you mean "c-1"?'),
    (classifier(llm(model="decider")), "a classifier of type llm cannot call"),
    (classifier(llm(None)), "labels is missing"),
    (classifier(llm([])), "labels is empty"),
    (classifier(llm(["a", ""])), "an entry with no name"),
    (classifier(llm(["a", "A"])), '"A" twice'),
    (classifier(llm(["Unmatched"])), "reserved for an escape"),
    (classifier(llm(escape="cht")), 'Did you mean "chat"?'),
    (classifier(llm(fallback="nothing")), 'fallback is "nothing"'),
    (classifier(llm(fallback="other"), llm(name="other")), "only paid fallback allowed"),
    (classifier(decisions({"q": TOPIC}, fallback="decisions")), "only paid fallback allowed"),
    (classifier(decisions({"q": TOPIC}) | {"axis": "domain"}), "names its own"),
    (
        classifier(decisions({"q": TOPIC}, model=None, alias="x"), **alias(pinned("a"))),
        "type decisions cannot call",
    ),
    (classifier(decisions({})), "questions is empty"),
    (classifier(decisions({"q": TOPIC, "r": TOPIC})), 'asks both "q" and "r"'),
    (question(axis=None, labels=["a"]), "q.axis is missing"),
    (question(), 'needs "labels"'),
    (question(type="bool"), 'q.type is "bool"'),
    (question(labels=["other"]), "added as the escape"),
    (question(type="noul"), 'needs "value"'),
    (question(type="noul", value="unmatched"), "reserved for an escape"),
    (question(type="noul", value="v", labels=["a"]), 'not "labels"'),
    (question(type="noul", value="v", escape="a"), 'not "escape"'),
    (question(type="score", levels=["one"]), "at least two levels"),
    (question(type="score", levels={"a": "", "b": ""}), "must be a list"),
    (question(type="score", levels=["a", "A"]), "twice"),
    (question(type="score", levels=["a", "b"], value="v"), 'not "value"'),
    # Routers
    ({"routers": [simple(), simple()]}, 'has "default" twice'),
    ({"routers": [simple() | {"type": "simpel"}]}, 'Did you mean "simple"?'),
    ({"routers": [simple(None)]}, "default_provider is missing"),
    ({"routers": [simple(default_model="bigg")]}, 'Did you mean "big"?'),
    ({"routers": [simple(by_application={"shop": "bigg"})]}, 'by_application.shop is "bigg"'),
    ({"routers": [simple() | {"models": ["big"]}]}, "not a force alias"),
    ({"routers": [policy(*[{"provider": "a"}] * 2001)]}, "limit of 2,000 rules"),
    (rule(), 'exactly one of "target" and "provider"'),
    (rule(provider="a", target="x"), 'exactly one of "target" and "provider"'),
    (rule(target="x", model="big"), 'needs "provider" beside it'),
    (
        rule(target={"stop": STOP | {"error": 99}}),
        "stop.error must be greater than or equal to 100",
    ),
    (rule(target={"stop": STOP | {"error": 600}}), "stop.error must be less than or equal to 599"),
    (rule(target={"stop": STOP | {"message": ""}}), "stop.message is empty"),
    (when(domian="code"), 'when.domian is not a known key. Did you mean "domain"?'),
    (when(domain=["code"]), "must be one value"),
    (when(capabilities="vision"), "must be a list of names"),
    (when(domain="a", intent="b"), 'old spelling of "domain"'),
    (when(capabilities=[]), "constrains nothing"),
    (when(any=[]), "one or more conditions"),
    (when(any=[{"requires_input_modalities": ["image"]}]), "cannot be nested"),
    (when(**nested(25)), "nested more than 24 deep"),
    (when(confidence={"domain": {"gt": 0.9, "lt": 0.1}}), "no number meets"),
    (when(confidence={"tags": {"gt": 0.9}}), "is not an axis"),
    (when(score={"classifier": "nobody", "gt": 0}), 'score.classifier is "nobody"'),
    (when(tags=["pyton"]) | classifier(words("tags", python=["x"])), 'Did you mean "python"?'),
    (when(tags=["x"]) | classifier(words("capabilities", x=["x"])), "not a tag"),
    (when(tags=["x"]) | classifier(words("tags", x=["x"]) | {"shadow": 1}), "not a tag"),
    (when(tags=["a"]) | question(axis="tags", type="score", levels=["a", "b"]), "not a tag"),
    # The rest
    ({"routing": {"fallback_providers": ["z"]}}, 'fallback_providers[0] is "z"'),
    ({"routing": {"fallback_providers": ["a", "a"]}}, 'has "a" twice'),
    ({"routing": {"fallback_scope": "all"}}, 'fallback_scope is "all"'),
    ({"routing": {"pass_through": "z"}}, 'pass_through is "z"'),
    ({"routing": {"automatic": {"mode": "smart"}}}, 'mode is "smart"'),
    ({"routing": {"task_axis": "tags"}}, "cannot hold a task type"),
    ({"session_affinity": {"no_pin": ["title"]}}, "not a request kind"),
    ({"budgets": [{"limit": "inf"}]}, "must be a finite number"),
    ({"budgets": [{"limit": "${NOT_SET_HERE}"}]}, "needs the environment variable NOT_SET_HERE"),
    ({"budgets": [{"limit": 1, "dimension": "user"}]}, 'both "dimension" and "value"'),
    ({"budgets": [{"limit": 1, "dimension": "provider", "value": "z"}]}, 'value is "z"'),
    (guardrail("censor"), 'type is "censor"'),
    (guardrail("unpin"), "match is missing"),
    (guardrail("prompt_rewrite", match="x", action="replace"), 'needs a "replacement"'),
    (guardrail("prompt_rewrite", match="(", mode="regex"), "not a valid RE2 pattern"),
    (
        {"guardrails": guardrail("rate_limit")["guardrails"] | {"post": [{"name": "g"}]}},
        '"g" twice',
    ),
]


@pytest.mark.parametrize(("sections", "expected"), MISTAKES, ids=[it for _, it in MISTAKES])
def test_a_mistake_is_refused(sections, expected):
    with pytest.raises(ConfigError) as raised:
        load(world(**sections))
    lines = str(raised.value).splitlines()
    assert expected in str(raised.value)
    assert all(re.match(r"router\.yaml:\d+: \S+ ", it) for it in lines)
    assert len(lines) == 1


@pytest.mark.parametrize(
    "source",
    [
        classifier(words("tags", x=["a"])),
        heuristic({"axis": "tags"}, match="a", value="x"),
        classifier(llm(["x"], "tags")),
        question(axis="tags", labels=["x"]),
        question(axis="tags", type="noul", value="x"),
        alias({"force": {"tags": ["x"]}}),
    ],
)
def test_each_source_of_a_tag_makes_it_producible(source):
    assert len(load(world(**when(tags=["x"]) | source)).whens) == 1


def test_all_mistakes_come_at_once_in_the_order_of_their_lines():
    text = """\
providers:
  good: {type: openai, endpoint: https://good.example, models: [m]}
  typo:
    type: openai
    endpont: https://typo.example
    key: sk-secret
aliases:
  fine: {type: pinned, provider: typo}
  lost: {type: pinned, provider: god}
routers:
  - name: rules
    type: policy
    config:
      rules:
        - {when: {domain: code}, taget: fine}
        - {when: {efort: high}, target: fine}
        - {provider: goood}
budget: []
"""
    with pytest.raises(ConfigError) as raised:
        load(text)
    said = str(raised.value)
    assert re.findall(
        r'^router.yaml:(\d+): (\S+)(?:.*?Did you mean "(\w+)")?', said, re.MULTILINE
    ) == [
        ("3", "providers.typo.endpoint", ""),
        ("5", "providers.typo.endpont", "endpoint"),
        ("9", "aliases.lost.provider", "good"),
        ("15", "routers[0].config.rules[0]", ""),
        ("15", "routers[0].config.rules[0].taget", "target"),
        ("16", "routers[0].config.rules[1].when.efort", "effort"),
        ("17", "routers[0].config.rules[2].provider", "good"),
        ("18", "budget", "budgets"),
    ]
    assert "sk-secret" not in said
