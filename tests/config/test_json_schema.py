import json

import pytest
from jsonschema import Draft202012Validator

from routelab.config.dialects import translate
from routelab.config.document import parse_document
from routelab.core.errors import ConfigError
from tests.routing.ladder import (
    EXAMPLES,
    load,
)
from tests.support import cli

SCHEMA = json.loads((EXAMPLES / "config.schema.json").read_text())
VALIDATOR = Draft202012Validator(SCHEMA)


def is_valid(text):
    return VALIDATOR.is_valid(parse_document(text, "").value)


def test_the_published_schema_is_current():
    assert cli("config", "schema").json == SCHEMA, "Run `routelab config schema` into the file."
    assert SCHEMA["$defs"]["Rule"]["properties"]["priority"]["description"] == "Higher goes first."


@pytest.mark.parametrize(
    "path",
    [it for it in sorted(EXAMPLES.glob("*.yaml")) if it.stem != "nightly-job"],
    ids=lambda it: it.stem,
)
def test_every_example_validates(path):
    translation = translate(text := path.read_text(), path)
    assert is_valid(translation.text if translation else text)


def test_every_arbiter_config_validates(shared):
    paths = list((shared / "peer-configs/arbiter").glob("*.yaml"))
    assert paths
    assert all(is_valid(it.read_text()) for it in paths)


HEAD = "providers: {a: {type: openai, endpoint: 'https://a.example', models: [m, 4]}}\n"
WORDS = "classifiers: [{name: k, type: heuristic, config: {value: v, %s}}]"
LLM = "classifiers: [{name: k, type: llm, config: {model: m, %s}}]"
RULE = "routers: [{name: r, type: policy, config: {rules: [{provider: a, when: %s}]}}]"


@pytest.mark.parametrize(
    ("text", "accepted"),
    [
        ("version: 1.0\nrouting:\nstorage: {content_ttl: '', capture_content: yes}", True),
        ("routers: [{name: r, type: simple, config: {default_provider: a, extra: 1}}]", True),
        ("routers: [{name: r, type: simple, extra: 1, config: {default_provider: a}}]", False),
        ("routers: [{name: r, type: simpel, config: {default_provider: a}}]", False),
        ("routers: [{name: ' ', type: simple, config: {default_provider: a}}]", False),
        ("session_affinity: {default_ttl: 1h30m}", True),
        ("session_affinity: {default_ttl: 0}", True),
        ("session_affinity: {default_ttl: 30}", False),
        ("session_affinity: {default_ttl: 7d}", False),
        ("budgets: [{limit: 1, warning_threshold: 2}]", False),
        ("budgets: [{period: day}]", False),
        ("routing: {automatic: {mode: off}, pass_through: a, cache: {}}", True),
        ("routing: {cache: {max_entries: 0}}", False),
        (WORDS % "match: x", True),
        (WORDS % "match: [x, {mode: regex, pattern: y}]", True),
        (WORDS % "match: []", False),
        (WORDS % "match: {mode: glob, pattern: y}", False),
        (WORDS % "keywords: {a: [1, ~], b: }, threshold: 0.5", True),
        (LLM % "labels: [a, {b: text}, {name: c, description: text}], timeout: 5", True),
        (LLM % "labels: {a: text, b: }", True),
        (LLM % "labels: a", False),
        (RULE % "{any: [{effort: high}, {not: {confidence: {domain: {gte: 0.5}}}}]}", True),
        (RULE % "{any: []}", False),
        (RULE % "{not: {}}", False),
        (RULE % "{domain: [a]}", False),
        (RULE % "{confidence: {domain: {above: 0.5}}}", False),
    ],
)
def test_the_schema_and_the_loader_agree(text, accepted):
    try:
        loads = bool(load(HEAD + text))
    except ConfigError:
        loads = False
    assert (is_valid(HEAD + text), loads) == (accepted, accepted)


def test_a_variable_may_stand_for_a_number_a_choice_or_a_duration():
    assert is_valid("budgets: [{limit: ${L}, period: ${P}}]\nsession_affinity: {default_ttl: ${T}}")
