"""Other tools' exports. A preset says where a tool keeps what routelab's own columns hold."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from routelab.lab.importing import hints
from routelab.lab.importing.cells import unpack
from routelab.lab.importing.paths import columns_of, find

Cells = Mapping[str, Any]
Split = Callable[[Cells], Iterable[Cells]]

USED = "(used)"
"""The key under which a split row lists the columns that were read to make it."""
_USAGE_KINDS = {
    "input": re.compile("input|cache"),
    "output": re.compile("output"),
    "cache_read": re.compile("cache_read|(?<!un)cached"),
    "cache_write": re.compile("cache_(creation|write)"),
}
"""Langfuse's usage types, which each integration names in its own way, by the total they add to."""


def as_it_is(sample: hints.Sample) -> Split:
    return lambda row: [row]


@dataclass(frozen=True)
class Preset:
    name: str
    signs: tuple[str, ...]
    """A row is this tool's if it has every column in one of these lists."""
    columns: Mapping[str, str]
    """Our columns and their paths. Of several paths, the first that holds something counts."""
    splitter: Callable[[hints.Sample], Split] = as_it_is
    """Given a file's first rows, makes the function that turns one of its rows into any number."""
    id_source: str = ""
    """Set for a log of calls, whose ids are the tool's own."""
    advice: str = ""
    """What to do if the file holds no prompts."""

    needs_label: bool = False
    """Each row is a label, so a file in which none is found was misread."""

    def recognises(self, row: Cells) -> bool:
        return any(
            all(name in row or name.replace("_", "") in row for name in sign.split())
            for sign in self.signs
        )


def _entries(value: Any, *paths: str) -> list[dict[str, Any]]:
    found = unpack(find(value, *paths))
    return [entry for entry in found if isinstance(entry, dict)] if isinstance(found, list) else []


def _chats(sample: hints.Sample) -> Split:
    """LiteLLM logs every kind of call."""
    others = re.compile("embed|moderation|transcription|speech|image|rerank")
    return lambda row: (
        [] if others.search(str(row.get("call_type"))) else [{**row, USED: ["call_type"]}]
    )


def _generations(sample: hints.Sample) -> Split:
    """Of Langfuse's observations, only generations are calls to a model. A trace has no type."""
    return lambda row: [_with_usage(row)] if row.get("type") in (None, "GENERATION") else []


def _with_usage(row: Cells) -> Cells:
    """Langfuse counts each token once, so its `input` leaves out the cached ones."""
    details = unpack(find(row, "usageDetails"))
    if not isinstance(details, dict):
        return row
    counts = {str(key): count for key, count in details.items() if isinstance(count, int | float)}
    totals: dict[str, float] = {}
    for total, kinds in _USAGE_KINDS.items():
        if parts := [count for key, count in counts.items() if kinds.search(key)]:
            totals[total] = sum(parts)
    return {**row, "usage_totals": totals, USED: ["usage_totals", *columns_of("usageDetails")]}


def _spans(sample: hints.Sample) -> Split:
    def split(row: Cells) -> Iterator[Cells]:
        scopes = (
            scope
            for resource in _entries(row, "resourceSpans")
            for scope in _entries(resource, "scopeSpans")
        )
        spans = [span for scope in scopes for span in _entries(scope, "spans")]
        for span in spans if "resource_spans" in row else [row]:
            attributes = unpack(span.get("attributes"))
            if isinstance(attributes, list):
                attributes = _any_value({"kvlistValue": {"values": attributes}})
            operation = find(attributes, "gen_ai.operation.name")
            is_call = operation in ("chat", "generate_content", "text_completion")
            if is_call or (operation is None and find(attributes, "gen_ai.request.model")):
                yield {**span, "attributes": attributes}

    return split


def _any_value(value: Any) -> Any:
    """Undo OTLP's wrapping of each value in the name of its type."""
    if not isinstance(value, dict):
        return None
    if "kvlistValue" in value:
        pairs = _entries(value, "kvlistValue.values")
        return {str(pair.get("key")): _any_value(pair.get("value")) for pair in pairs}
    if "arrayValue" in value:
        return [_any_value(entry) for entry in _entries(value, "arrayValue.values")]
    return next(iter(value.values()), None)


def _test_results(sample: hints.Sample) -> Split:
    """The prompt is a variable of promptfoo's test, since the rendered one holds the rubric too."""
    text = hints.text_path([{"vars": find(row, "vars", "testCase.vars")} for row in sample])

    def split(row: Cells) -> Iterator[Cells]:
        name = find(row, "provider.label", "provider.id")
        if isinstance(index := row.get("prompt_idx"), int) and index:
            name = f"{name} (prompt {index + 1})"
        checks = _entries(row, "testCase.assert")
        expected = next(
            (check.get("value") for check in checks if check.get("type") == "equals"), None
        )
        row = {**row, "vars": find(row, "vars", "testCase.vars"), USED: ["provider", "test_case"]}
        if find(row, "response.cached"):
            row |= {"latency_ms": None, "cost": None}
        yield row | {"text": find(row, text or "prompt.raw"), "classifier": name, "label": expected}

    return split


def _annotations(sample: hints.Sample) -> Split:
    """A row for each choice in a Label Studio task. Several questions get an axis each."""
    text = "data.text" if find(sample[0], "data.text") else None
    text = text or hints.text_path([{"data": row.get("data")} for row in sample]) or "data"

    def choices(row: Cells, kind: str) -> Iterator[tuple[Cells, Cells]]:
        for answer in _entries(row, kind):
            for result in [] if answer.get("was_cancelled") else _entries(answer, "result"):
                if result.get("type") == "choices":
                    yield answer, result

    questions = {
        str(one.get("from_name")) for row in sample for _, one in choices(row, "annotations")
    }

    def split(row: Cells) -> list[Cells]:
        rows: list[Cells] = []
        task = {**row, "text": find(row, text), USED: ["predictions"]}
        for kind in ("predictions", "annotations"):
            for answer, result in choices(row, kind):
                question, value = str(result.get("from_name")), find(result, "value.choices")
                is_the_only_one = not questions or questions == {question}
                given = {"axis": None if is_the_only_one else question, kind: answer}
                rows.append(task | given | {"label" if kind == "annotations" else "verdict": value})
        return rows or [task]

    return split


def _flat_annotations(sample: hints.Sample) -> Split:
    """In Label Studio's CSV, the label's column is named after the question."""
    fixed = {"id", "annotation_id", "annotator", "created_at", "updated_at", "lead_time", "text"}
    fixed |= {"agreement", hints.text_path(sample) or ""}
    others = sorted({name for row in sample for name in row if row[name] is not None} - fixed)
    if len(others) != 1:
        return as_it_is(sample)
    return lambda row: [{**row, "label": row.get(others[0]), USED: others}]


def _typed_by_the_user(sample: hints.Sample) -> Split:
    """Claude Code also logs tool results, commands, summaries and subagents' tasks as the user's."""

    def split(row: Cells) -> list[Cells]:
        is_generated = any(
            str(find(row, flag)).lower() in ("true", "1", "1.0")
            for flag in ("isMeta", "isSidechain", "isCompactSummary")
        )
        start = find(row, "message.content.0.text", "message.content")
        is_notice = isinstance(start, str) and start.startswith(
            ("<command-", "<local-command-", "<bash-", "<task-notification", "[Request interrupted")
        )
        is_result = find(row, "message.content.0.type") == "tool_result"
        is_prompt = row.get("type") == "user" and not (is_generated or is_notice or is_result)
        return [{**row, USED: ["type"]}] if is_prompt else []

    return split


def _user_events(sample: hints.Sample) -> Split:
    """Codex names its session once, and logs what the user typed as events with no id."""
    session = None

    def split(row: Cells) -> Iterator[Cells]:
        nonlocal session
        if row.get("type") == "session_meta":
            session = find(row, "payload.id")
        elif row.get("type") == "event_msg" and find(row, "payload.type") == "user_message":
            turn = {"role": "user", "content": find(row, "payload.message") or ""}
            yield {
                **row,
                "id": f"{session}@{row.get('timestamp')}",
                "session": session,
                "turn": turn,
                USED: ["type", "payload"],
            }

    return split


_REPLY = "{0}.choices.0.message.content {0}.content.-1.text {0}.output.-1.content.0.text"
_LITELLM = {
    "timestamp": "startTime",
    "ended_at": "endTime",
    "model": "model",
    "requested_model": "model_group",
    "input_tokens": "prompt_tokens",
    "output_tokens": "completion_tokens",
    "cache_read_tokens": "metadata.usage_object.prompt_tokens_details.cached_tokens",
    "cache_write_tokens": "metadata.usage_object.cache_creation_input_tokens",
    "status": "status",
    "reply": _REPLY.format("response"),
}

PRESETS = (
    Preset(
        "LiteLLM's spend logs",
        ("request_id call_type spend",),
        _LITELLM
        | {
            "id": "request_id",
            "text": "proxy_server_request proxy_server_request.messages messages",
        }
        | {"session": "session_id", "cost_usd": "spend"},
        _chats,
        id_source="litellm",
        advice="LiteLLM keeps prompts only with `store_prompts_in_spend_logs: true`.",
    ),
    Preset(
        "LiteLLM's logging payload",
        ("id call_type response_cost",),
        _LITELLM
        | {"id": "id", "text": "messages", "session": "trace_id", "cost_usd": "response_cost"},
        _chats,
        id_source="litellm",
        advice="LiteLLM leaves prompts out while `turn_off_message_logging` is set.",
    ),
    Preset(
        "Langfuse's traces or observations",
        ("id timestamp user_id session_id input output", "id trace_id start_time type input"),
        {
            "id": "id",
            "text": "input",
            "session": "sessionId",
            "timestamp": "startTime timestamp",
            "ended_at": "endTime",
            "latency_s": "latency",
            "cost_usd": "totalCost calculatedTotalCost costDetails.total",
            "model": "model providedModelName",
            "input_tokens": "usage_totals.input usageDetails.input usage.input",
            "output_tokens": "usage_totals.output usageDetails.output usage.output",
            "cache_read_tokens": "usage_totals.cache_read",
            "cache_write_tokens": "usage_totals.cache_write",
            "reply": _REPLY.format("output") + " output.content output",
        },
        _generations,
        id_source="langfuse",
    ),
    Preset(
        "OpenTelemetry's GenAI spans",
        ("resource_spans", "attributes span_id trace_id", "attributes context start_time"),
        {
            "id": "spanId context.span_id",
            "text": "attributes.gen_ai.input.messages attributes.gen_ai.prompt",
            "system": "attributes.gen_ai.system_instructions",
            "session": "attributes.gen_ai.conversation.id",
            "timestamp": "startTimeUnixNano start_time",
            "ended_at": "endTimeUnixNano end_time",
            "model": "attributes.gen_ai.response.model attributes.gen_ai.request.model",
            "requested_model": "attributes.gen_ai.request.model",
            "input_tokens": "attributes.gen_ai.usage.input_tokens",
            "output_tokens": "attributes.gen_ai.usage.output_tokens",
            "cache_read_tokens": "attributes.gen_ai.usage.cache_read.input_tokens",
            "cache_write_tokens": "attributes.gen_ai.usage.cache_creation.input_tokens",
            "reply": "attributes.gen_ai.output.messages.0.parts.-1.content",
        },
        _spans,
        id_source="opentelemetry",
        advice="Spans hold prompts only if the instrumentation is set to capture message content.",
    ),
    Preset(
        "promptfoo's results",
        ("provider prompt success vars", "provider prompt success test_case"),
        {
            "text": "text",
            "label": "vars.expected vars.label vars.expected_label label",
            "classifier": "classifier",
            "reply": "response.output",
            "latency_ms": "latencyMs",
            "cost_usd": "cost",
        },
        _test_results,
    ),
    Preset(
        "Label Studio's tasks",
        ("id data annotations",),
        {
            "id": "data.id",
            "text": "text",
            "labeller": "annotations.completed_by.email annotations.completed_by",
            "labelled_at": "annotations.updated_at annotations.created_at",
            "verdict": "verdict",
            "classifier": "predictions.model_version",
            "score": "predictions.score",
        },
        _annotations,
    ),
    Preset(
        "Label Studio's table of annotations",
        ("annotation_id annotator",),
        {"text": "text", "labeller": "annotator", "labelled_at": "updated_at created_at"},
        _flat_annotations,
        needs_label=True,
    ),
    Preset(
        "OpenAI's batch output",
        ("custom_id response error", "custom_id response id"),
        {
            "id": "custom_id",
            "classifier": "response.body.model",
            "judged_at": "response.body.created response.body.created_at",
            "reply": _REPLY.format("response.body"),
        },
    ),
    Preset(
        "Anthropic's batch output",
        ("custom_id result",),
        {
            "id": "custom_id",
            "classifier": "result.message.model",
            "reply": _REPLY.format("result.message"),
        },
    ),
    Preset(
        "Claude Code's log",
        ("type uuid session_id message",),
        {"id": "uuid", "text": "message", "session": "sessionId", "timestamp": "timestamp"},
        _typed_by_the_user,
        id_source="claude-code",
    ),
    Preset(
        "Codex's log",
        ("timestamp type payload",),
        {"id": "id", "text": "turn", "session": "session", "timestamp": "timestamp"},
        _user_events,
        id_source="codex",
    ),
)


def preset_for(sample: hints.Sample, maps_text: bool = False) -> Preset | None:
    """Recognise an export, but not a table that happens to share some of its column names."""
    for preset in PRESETS:
        own = {"verdict"} if preset.needs_label else {"verdict", "text"}
        if any(preset.recognises(row) and own.isdisjoint(row) for row in sample):
            split = preset.splitter(sample)
            return None if maps_text and not any(list(split(row)) for row in sample) else preset
    return None
