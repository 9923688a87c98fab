import json

import pytest

from routelab.core.errors import DataError
from tests.importers.test_general_reader import TURNS, read

NOON = 1_788_264_000
START, END = "2026-09-01T12:00:00Z", "2026-09-01T12:00:01.5Z"


def reply(text):
    return {"model": "nano", "choices": [{"message": {"role": "assistant", "content": text}}]}


def attribute(key, value):
    kind = "intValue" if isinstance(value, int) else "stringValue"
    return {"key": f"gen_ai.{key}", "value": {kind: str(value)}}


def parts(role, text):
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])


CALL = {"call_type": "acompletion", "model": "nano", "prompt_tokens": 9, "response": reply("code")}
SPEND = CALL | {
    "request_id": "r1",
    "session_id": "s1",
    "spend": 0.5,
    "startTime": START,
    "endTime": END,
    "messages": {},
    "proxy_server_request": {"model": "auto", "messages": TURNS},
}
PAYLOAD = CALL | {"id": "r1", "trace_id": "s1", "response_cost": 0.5, "messages": TURNS}
PAYLOAD |= {"startTime": NOON + 0.0, "endTime": NOON + 1.5}
OBSERVATION = {
    "id": "r1",
    "trace_id": "t",
    "session_id": "s1",
    "type": "GENERATION",
    "start_time": "2026-09-01 12:00:00.000000",
    "latency": 1.5,
    "provided_model_name": "nano",
    "usage_details": {"input": 9},
    "input": json.dumps(TURNS),
    "output": json.dumps({"role": "assistant", "content": "code"}),
}
SPAN = {
    "spanId": "r1",
    "startTimeUnixNano": f"{NOON}000000000",
    "endTimeUnixNano": f"{NOON + 1}500000000",
    "attributes": [
        attribute("operation.name", "chat"),
        attribute("conversation.id", "s1"),
        attribute("request.model", "nano"),
        attribute("usage.input_tokens", 9),
        attribute("system_instructions", json.dumps([{"type": "text", "content": "Be brief."}])),
        attribute("input.messages", parts("user", "Fix my loop")),
        attribute("output.messages", parts("assistant", "code")),
    ],
}
TOOL_SPAN = {"spanId": "r2", "attributes": [attribute("operation.name", "execute_tool")]}
LOGS = {
    "spend": [{"data": [SPEND], "total": 1}],
    "payload": [PAYLOAD],
    "langfuse": [OBSERVATION, OBSERVATION | {"id": "r2", "type": "SPAN"}],
    "spans": [{"resourceSpans": [{"scopeSpans": [{"spans": [TOOL_SPAN, SPAN]}]}]}],
}


@pytest.mark.parametrize("log", LOGS)
def test_a_logged_call_is_a_request_or_a_verdict(log):
    [row] = read(LOGS[log])
    assert (row.id, row.text, row.system, row.session) == ("r1", "Fix my loop", "Be brief.", "s1")
    assert (row.timestamp, row.verdict) == (NOON * 10**6, None)
    assert (row.served.model, row.served.input_tokens, row.served.latency_ms) == ("nano", 9, 1500)

    [row] = read(LOGS[log], classifier="llm")
    assert (row.id, row.text, row.system, row.served) == (None, "Fix my loop", None, None)
    assert (row.verdict.classifier, row.verdict.value, row.verdict.latency_ms) == (
        "llm",
        "code",
        1500,
    )


def span_with(**usage):
    more = [attribute(f"usage.{key}", count) for key, count in usage.items()]
    return SPAN | {"attributes": [*SPAN["attributes"], *more]}


@pytest.mark.parametrize(
    "usage",
    [
        {"input": 2, "input_cached_tokens": 4, "input_cache_creation": 3, "output": 5, "total": 14},
        {"input": 2, "input_cache_read": 4, "input_cache_write": 3, "output_reasoning": 5},
        json.dumps(
            {
                "input": 2,
                "cache_read_input_tokens": 4,
                "cache_creation_input_tokens": 3,
                "output": 1,
                "output_reasoning_tokens": 4,
            }
        ),
    ],
)
def test_langfuse_counts_cached_and_reasoning_tokens_apart(usage):
    [row] = read([OBSERVATION | {"usage_details": usage}])
    assert tokens(row.served) == (9, 4, 3, 5)
    [row] = read([OBSERVATION | {"usage_details": usage}], classifier="llm")
    assert tokens(row.verdict) == (9, 4, 3, 5)


def test_a_spans_cached_tokens_are_part_of_its_input():
    cached = {"cache_read.input_tokens": 4, "cache_creation.input_tokens": 3}
    spans = [span_with(output_tokens=5, **cached)]
    [row] = read([{"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}])
    assert tokens(row.served) == (9, 4, 3, 5)


def tokens(call):
    return call.input_tokens, call.cache_read_tokens, call.cache_write_tokens, call.output_tokens


def test_a_classifiers_calls_are_picked_out_of_a_log(lab, verdicts):
    rows = [
        SPEND | {"response": reply("Here is\nthe fix"), "model": "big"},
        SPEND | {"request_id": "r2", "response": reply('{"topic": "code", "p": 0.8}')},
    ]
    lab.import_(rows, where={"model": "big"})
    with pytest.raises(DataError, match="No reply in list is one label"):
        lab.import_(rows, classifier="llm")
    columns = {"verdict": "reply.topic", "confidence": "reply.p"}
    assert lab.import_(rows, columns=columns, where={"model": "nano"}).items == 0
    assert verdicts("id", "classifier", "verdict", "confidence", "cost_usd") == [
        ("r1", "nano", "code", 0.8, 0.5)
    ]


def test_a_table_that_only_resembles_an_export_is_read_as_asked():
    event = {"timestamp": START, "type": "chat", "payload": {"prompt": "Fix my loop"}}
    assert read([event], columns={"text": "payload.prompt"})[0].text == "Fix my loop"
    assert read([{"custom_id": 1, "result": "ok", "text": "a"}])[0].text == "a"


def test_litellm_gives_only_chats_and_marks_those_that_it_cut():
    cut = [{"role": "user", "content": "Fix... (litellm_truncated skipped 9 chars) ...loop"}]
    rows = read([PAYLOAD | {"call_type": "aembedding"}, PAYLOAD | {"messages": cut}])
    assert [row.cut for row in rows] == [True]


def test_a_log_with_no_prompts_is_refused_with_the_setting_to_change():
    with pytest.raises(DataError, match="store_prompts_in_spend_logs"):
        read([SPEND | {"proxy_server_request": {}}])


@pytest.mark.parametrize(
    "output",
    [
        [
            {"id": "b", "custom_id": "two", "response": None, "error": {"code": "expired"}},
            {"id": "a", "custom_id": "one", "response": {"body": reply("code")}, "error": None},
        ],
        [
            {"custom_id": "two", "result": {"type": "errored"}},
            {
                "custom_id": "one",
                "result": {
                    "message": {"model": "nano", "content": [{"type": "text", "text": "code"}]}
                },
            },
        ],
    ],
    ids=["openai", "anthropic"],
)
def test_batch_output_joins_its_input_by_id(lab, verdicts, output):
    lab.import_([{"custom_id": name, "body": {"messages": TURNS}} for name in ("one", "two")])
    assert lab.import_(output).items == 0
    assert sorted(verdicts("id", "text", "classifier", "outcome", "verdict")) == [
        ("one", "Fix my loop", "nano", "answered", "code"),
        ("two", "Fix my loop", "nano", "failed", None),
    ]


def test_promptfoo_gives_a_classifier_for_each_provider_and_prompt(tmp_path):
    result = {
        "provider": {"id": "nano"},
        "prompt": {"raw": "Sort this: Fix my loop"},
        "vars": {"query": "Fix my loop"},
        "testCase": {"assert": [{"type": "equals", "value": "code"}]},
        "response": {"output": "chat\n"},
        "success": False,
    }
    results = {"prompts": [{"raw": "p"}], "results": [result | {"promptIdx": n} for n in (0, 1)]}
    (path := tmp_path / "results.json").write_text(json.dumps({"results": results}))
    assert [
        (row.text, row.label, row.verdict.classifier, row.verdict.value) for row in read(path)
    ] == [
        ("Fix my loop", "code", "nano", "chat"),
        ("Fix my loop", "code", "nano (prompt 2)", "chat"),
    ]


def test_label_studio_gives_labels_and_predictions():
    def chose(label, **more):
        return {
            "result": [{"from_name": "q", "type": "choices", "value": {"choices": [label]}}]
        } | more

    task = {
        "id": 1,
        "data": {"prompt": "Fix my loop"},
        "annotations": [chose("code", completed_by=4), chose("chat", was_cancelled=True)],
        "predictions": [chose("math", model_version="v1")],
    }
    predicted, labelled = read([task])
    assert (predicted.verdict.classifier, predicted.verdict.value) == ("v1", "math")
    assert (labelled.text, labelled.label, labelled.labeller) == ("Fix my loop", "code", "4")


def test_label_studios_table_is_refused_if_the_label_could_be_in_two_columns():
    row = {"id": 1, "annotation_id": 9, "annotator": 4, "text": "Fix my loop", "topic": "code"}
    assert read([row | {"note": None}])[0].label == "code"
    with pytest.raises(DataError, match="which column holds the label"):
        read([row | {"team": "web"}])


def test_agents_logs_give_only_what_the_user_typed():
    def said(content, **more):
        message = {"role": "user", "content": content}
        return {"type": "user", "uuid": "u", "sessionId": "s1", "message": message} | more

    claude_code = [
        {"type": "summary"},
        said("<command-name>/clear</command-name>"),
        said("Caveat", isMeta=True),
        said("Search the tree", isSidechain=True),
        said([{"type": "tool_result", "content": "ok"}]),
        said([{"type": "text", "text": "Fix my loop"}]),
    ]
    codex = [
        {"timestamp": START, "type": "session_meta", "payload": {"id": "s1"}},
        {"timestamp": START, "type": "response_item", "payload": TURNS[1]},
        {
            "timestamp": END,
            "type": "event_msg",
            "payload": {"type": "user_message", "message": "Fix my loop"},
        },
    ]
    for log in (claude_code, codex):
        assert [(row.text, row.session) for row in read(log)] == [("Fix my loop", "s1")]


@pytest.mark.parametrize(
    ("file", "columns", "labels"),
    [
        ("litellm-spend/page.json", {}, 0),
        ("litellm-payload/payload.jsonl", {"timestamp": "startTime"}, 0),
        ("langfuse/traces.csv", {}, 0),
        ("agent-transcript/session.jsonl", {}, 0),
        ("label-studio/full.json", {}, 3),
        ("label-studio-ids/export.csv", {"label": "topic"}, 3),
        ("messages-with-category/rows.jsonl", {"label": "category"}, 3),
        ("promptfoo/results.json", {}, 6),
    ],
)
def test_sample_exports(shared, file, columns, labels):
    rows = read(shared / "cases/files" / file, columns=columns)
    assert [row.text[:7] for row in rows[:3]] == ["Why doe", "Suggest", "How man"]
    assert sum(row.label is not None for row in rows) == labels
