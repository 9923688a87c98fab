import json
import time

import jsonschema
import pytest

from routelab.classifiers.capability_card import RULES, SCHEMA, verdict_problem
from routelab.core.errors import ConfigError
from routelab.core.verdict import Outcome
from tests.config.dialects.upstream import (
    Upstream,
    assistant,
    chat,
    forecast,
    native,
    tool_call,
    tool_result,
)

CUSTOM = {
    "prompt": "Pick.",
    "response_schema": {"type": "object"},
    "selector": "/to",
    "labels": ["a", "b"],
}


@pytest.fixture
def ask(tmp_path):
    def ask(says, request="a task", kind="capability_judge", provider="openai", **options):
        host = Upstream(says)
        router = host.router(tmp_path, native(kind, options, provider))
        return router.classify(request).verdicts, host

    return ask


def test_a_forecast_is_a_verdict_on_the_weak_model_and_one_on_the_boundary(ask):
    (solves, boundary), _ = ask(forecast(0.3, "unmatched"))
    assert (solves.axis, solves.value, solves.confidence) == ("weak_correct", "no", 0.7)
    assert solves.probabilities == {"yes": 0.3, "no": 0.7}
    assert solves.rationale == "none: a crux"
    assert (boundary.value, boundary.outcome) == ("unmatched", Outcome.ANSWERED)
    assert ask(forecast(0.5))[0][0].value == "yes"


def test_the_request_has_a_strict_schema_and_neither_temperature_nor_tools(ask):
    body = ask(forecast(1))[1].bodies[0]
    assert body.keys() == {"model", "messages", "max_completion_tokens", "response_format"}
    assert body["max_completion_tokens"] == 4096
    wrapper = {"name": "CapabilityClassifierDecision", "strict": True, "schema": SCHEMA}
    assert body["response_format"] == {"type": "json_schema", "json_schema": wrapper}
    assert all(name in body["messages"][0]["content"] for name in RULES)
    assert "threshold" not in body["messages"][0]["content"]


def test_the_schema_and_the_rules_are_switchyards(shared):
    text = (shared / "reference/switchyard.md").read_text()
    theirs = json.loads(text.split("```json\n")[1].split("```")[0])
    assert theirs == SCHEMA
    assert list(theirs["properties"]) == list(SCHEMA["properties"])
    assert all(f"| {name} | {rule.boundary} |" in text for name, rule in RULES.items())


@pytest.mark.parametrize("rule", RULES)
def test_a_rule_goes_with_one_boundary(rule):
    for boundary in SCHEMA["properties"]["capability_boundary"]["enum"]:
        verdict = json.loads(forecast(0.01, boundary, primary_rule=rule))
        jsonschema.validate(verdict, SCHEMA)
        assert (verdict_problem(verdict) is None) == (boundary == RULES[rule].boundary)


@pytest.mark.parametrize(
    "says",
    [
        forecast(1.01),
        forecast(-0.1),
        forecast("0.9"),
        forecast(True),
        forecast(float("nan")),
        forecast(0.9, crux=" "),
        forecast(0.9, extra=1),
        forecast(0.9, primary_rule="LIM-1"),
        forecast(0.9, primary_rule=["SUP-1"]),
        forecast(0.9).replace('"crux": "a crux", ', ""),
        forecast(0.9).replace("{", '{"p_solve": 1, '),
        forecast(0.9)[:-5],
        f"Here it is: {forecast(0.9)}",
        f"<think>hm</think>{forecast(0.9)}",
        f"```JSON\n{forecast(0.9)}\n```",
        "[" * 5000,
        "",
        {"choices": [{"message": {"content": None, "reasoning_content": forecast(0.9)}}]},
        500,
    ],
    ids=lambda it: str(it)[-30:],
)
def test_an_unusable_forecast_fails_on_both_axes(ask, says):
    verdicts, _ = ask(says)
    assert [(it.outcome, it.probabilities) for it in verdicts] == [(Outcome.FAILED, None)] * 2


@pytest.mark.parametrize("form", [" %s\n", "```\n%s\n```", "```json\n%s\n```", "```json%s"])
def test_one_fence_is_forgiven(ask, form):
    assert ask(form % forecast(0.9))[0][0].probabilities["yes"] == 0.9


def test_a_prompt_replaces_the_instructions_alone(ask):
    verdicts, host = ask('{"p_solve": 1}', prompt="Mine.", max_output_tokens=7)
    body = host.bodies[0]
    assert (body["messages"][0]["content"], body["max_completion_tokens"]) == ("Mine.", 7)
    assert body["response_format"]["json_schema"]["schema"] == SCHEMA
    assert verdicts[0].outcome is Outcome.FAILED


def test_json_object_puts_the_schema_in_the_prompt(ask):
    body = ask(forecast(1), response_format_type="json_object")[1].bodies[0]
    assert body["response_format"] == {"type": "json_object"}
    assert json.dumps(SCHEMA) in body["messages"][0]["content"]


def test_an_anthropic_judge_gets_the_schema_without_the_bounds_that_it_refuses(ask):
    from anthropic.types import OutputConfigParam
    from pydantic import TypeAdapter

    verdicts, host = ask(forecast(0.8), provider="anthropic")
    body = host.bodies[0]
    assert TypeAdapter(OutputConfigParam).validate_python(body["output_config"])["format"]
    assert body["output_config"]["format"]["schema"]["properties"]["p_solve"] == {"type": "number"}
    assert (body["max_tokens"], host.shown) == (4096, [("user", "a task")])
    assert verdicts[0].probabilities["yes"] == 0.8


SESSION = [
    {"role": "system", "content": "SYSTEM"},
    "task",
    assistant("a1"),
    {"role": "developer", "content": "DEVELOPER"},
    "follow-up",
    tool_call("1"),
    tool_result("1"),
    assistant("a2"),
]
CALL, RESULT = 'tool_call run({"cmd":"ls"})', "[tool] a.py"
ANTHROPIC_CALL = assistant([{"type": "tool_use", "id": "1", "name": "run", "input": {"cmd": "ls"}}])
ANTHROPIC_RESULT = {
    "role": "user",
    "content": [{"type": "tool_result", "tool_use_id": "1", "content": "a.py"}],
}


@pytest.mark.parametrize(
    ("messages", "window", "texts"),
    [
        (["task"], None, ["task"]),
        (SESSION, None, ["task", "follow-up"]),
        (["same", assistant("a"), "same"], None, ["same", "same"]),
        (["task", ANTHROPIC_CALL, ANTHROPIC_RESULT], None, ["task"]),
        (SESSION, 0, ["task"]),
        (SESSION, 1, ["task", "a2"]),
        (SESSION, 2, ["task", CALL, RESULT, "a2"]),
        (SESSION, 99, ["task", "a1", "follow-up", CALL, RESULT, "a2"]),
        (["task", tool_call("1"), tool_result("lost")], 1, ["task", RESULT]),
        (["task", ANTHROPIC_CALL, ANTHROPIC_RESULT], 1, ["task", CALL, RESULT]),
    ],
)
def test_what_the_judge_is_shown(ask, messages, window, texts):
    shown = ask(forecast(1), chat(*messages), recent_turn_window=window)[1].shown
    if window:
        assert shown.pop()[0] == "user"  # The reminder to answer in JSON.
    assert [text for _, text in shown] == texts
    assert [role == "assistant" for role, _ in shown] == [it in ("a1", "a2", CALL) for it in texts]


def test_a_cap_applies_to_each_message(ask):
    host = ask(forecast(1), chat("a" * 9, "b" * 9), max_input_chars=3)[1]
    assert host.shown == [("user", "aa…a"), ("user", "bb…b")]


def test_a_request_with_no_words_costs_no_call(ask):
    verdicts, host = ask(forecast(1), chat({"role": "system", "content": "x"}))
    assert (verdicts[0].outcome, host.requests) == (Outcome.DECLINED, [])


def test_the_version_follows_whatever_changes_the_answer(tmp_path):
    changes = [{}, {"recent_turn_window": 1}, {"recent_turn_window": 2}, {"selector": "/x"}]
    changes += [{"prompt": "Other."}, {"labels": ["a", "c"]}, {"response_schema": {}}]
    routers = [Upstream().router(tmp_path, native("custom_judge", CUSTOM | it)) for it in changes]
    assert len({it.stack.classifiers["it"].version for it in routers}) == len(changes)


@pytest.mark.parametrize(
    ("selector", "said", "value"),
    [
        ("/x/to", {"x": {"to": "b"}}, "b"),
        ("/x/1", {"x": ["a", "b"]}, "b"),
        ("/a~1b/~01", {"a/b": {"~1": "a"}}, "a"),
        ("/x/01", {"x": ["a", "b"]}, None),
        ("/to", {}, None),
        ("/to", {"to": 1}, None),
        ("/to", {"to": "A"}, None),
    ],
)
def test_a_custom_judge_follows_its_pointer(ask, selector, said, value):
    (verdict,), _ = ask(json.dumps(said), kind="custom_judge", **CUSTOM | {"selector": selector})
    assert (verdict.value, verdict.outcome is Outcome.FAILED) == (value, value is None)


def test_a_custom_verdict_is_checked_again(ask):
    schema = {"required": ["why"], "properties": {"why": {"$ref": "#/$defs/word"}}}
    schema["$defs"] = {"word": {"type": "string", "pattern": "^[a-z]+$"}}
    options = CUSTOM | {"response_schema": json.dumps(schema), "kind": "custom_judge"}
    verdicts, host = ask('{"to": "a", "why": "so"}', **options)
    wrapper = {"name": "switchyard_classifier_response", "strict": True, "schema": schema}
    assert (verdicts[0].value, host.bodies[0]["response_format"]["json_schema"]) == ("a", wrapper)
    for says in ('{"to": "a"}', '{"to": "a", "why": "So"}'):
        assert "breaks the schema" in ask(says, **options)[0][0].rationale


DOUBLING = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(40)} | {"40": {}}
SLOW_PATTERN = {"properties": {"x": {"pattern": "^(a+)+$"}}}


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "#"},
        {"$ref": "#/nowhere"},
        {"$ref": "#/$defs/0", "$defs": DOUBLING},
        SLOW_PATTERN,
        {"allOf": [{"$schema": "http://json-schema.org/draft-07/schema#", **SLOW_PATTERN}]},
    ],
)
def test_no_schema_can_hang_a_request(ask, schema):
    started, says = time.process_time(), json.dumps({"to": "a", "x": "a" * 60 + "!"})
    verdicts, _ = ask(says, kind="custom_judge", **CUSTOM | {"response_schema": schema})
    assert verdicts[0].outcome is Outcome.FAILED
    assert time.process_time() - started < 10


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"prompt": "See {{RESPONSE_SCHEMA}}"}, "sent apart from the prompt"),
        ({"prompt": " "}, "prompt is empty"),
        ({"selector": "to"}, "not a JSON Pointer"),
        ({"selector": "/a~2"}, "not a JSON Pointer"),
        ({"labels": ["a"]}, "at least 2"),
        ({"max_output_tokens": 0}, "max_output_tokens must be greater"),
        ({"turn": "last", "recent_turn_window": 2}, "reads one message"),
        ({"response_schema": "{"}, "not valid JSON"),
        ({"response_schema": "[]"}, "must be a JSON object"),
        ({"response_schema": {"type": "objec"}}, "not a JSON Schema"),
        ({"response_schema": {"type": "json_schema"}}, "already wrapped"),
        ({"response_schema": {"$ref": "http://host.test/s.json"}}, "never fetched"),
        ({"response_schema": {"pattern": "(?=a)"}}, "RE2"),
        ({"response_schema": {"patternProperties": {}}}, "not supported"),
        ({"response_schema": '{"not":' * 40 + "{}" + "}" * 40}, "past the limit"),
    ],
)
def test_load_errors(ask, change, message):
    with pytest.raises(ConfigError, match=message):
        ask("", kind="custom_judge", **CUSTOM | change)


@pytest.mark.parametrize(
    ("says", "value"),
    [
        ('{"escalate": true, "reason": "loops"}', "yes"),
        ('{"escalate": false}', "no"),
        ('{"escalate": "true", "reason": ""}', None),
        ("[true]", None),
    ],
)
def test_an_escalation_judge_reads_a_whole_text(ask, says, value):
    (verdict,), host = ask(says, "x" * 17_000, kind="escalation_judge")
    assert (verdict.axis, verdict.value) == ("escalate", value)
    assert host.shown == [("user", "x" * 17_000)]
    assert host.bodies[0]["response_format"]["json_schema"]["name"] == "EscalationVerdict"
