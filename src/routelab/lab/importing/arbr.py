"""Arbr's request records: the CSV export, pages of the JSON list, dumps and audit JSONL."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from routelab.core.interface import command
from routelab.core.record import Record, Served
from routelab.core.request import Request
from routelab.core.verdict import DEFAULT_AXIS, MERGED, Outcome, Verdict, label_key
from routelab.lab.importing import cells, logs
from routelab.lab.importing.logs import Cells, Log, cell, count_in, name_in

COLUMNS = ("request_id", "task_type", "routing_decision", "classified_by")
_PAGE = "items"
_CLASSIFIERS = {"ai": ("arbr-ai", "llm"), "keyword": ("arbr-keyword", "heuristic")}
_STATUSES = {"success": 200, "blocked": 429, "failure": 502}
_DECIDERS = {
    "explicit": "literal",
    "rule": "rule",
    "ai": "policy",
    "auto": "policy",
    "budget": "budget",
    "cache": "cache",
    "semantic_cache": "cache",
    "passthrough": "passthrough",
}


def recognises(row: Cells) -> bool:
    is_empty_page = row.get(_PAGE) == [] and "total" in row
    return (
        is_empty_page or {"request_id", "task_type", "model"} <= logs.first_entry(row, _PAGE).keys()
    )


def records(log: Log) -> Iterator[Record]:
    yield from log.read(lambda line, row: _records(line, row, log), _PAGE)
    notes = {
        "left out": "requests left out, as Arbr's own calls or demo data: {:,}.",
        "no text": (
            "requests with no prompt, which rules out labelling, training and running again: {:,}. "
            "Prompts are only in single records and database dumps, where Arbr is set to keep them."
        ),
        "no confidence": (
            "requests with no confidence from the model, which rules out calibration: {:,}. The JSON list "
            "has it; the CSV does not."
        ),
        "keyword": "requests classified by keyword, whose confidence is a constant and no probability: {:,}.",
        "provided": "requests with a task type from the caller, which is stored as a label: {:,}.",
        "unattributed": (
            "requests that do not say who classified them, and so count as neither a label nor a "
            "classifier's verdict: {:,}. They give routes, tokens and costs."
        ),
    }
    log.note_counts(notes)
    if log.tally["ai"] or log.tally["keyword"]:
        log.note(f"Arbr records one classifier a request. To compare two, use {command('run')}.")


def _records(line: int, row: Cells, log: Log) -> list[Record]:
    if row.get("internal_kind") or cell(row, "is_demo_fixture", cells.read_flag):
        log.tally["left out"] += 1
        return []
    if (id_ := name_in(row, "request_id")) is None:
        raise ValueError("this row has no requestId")
    item = Record(line, id_, log.options.source or "arbr", timestamp=cell(row, "timestamp", _time))
    asked_for = name_in(row, "model_requested")
    request = None
    if row.get("messages"):
        request = Request({"messages": row["messages"], "model": asked_for})
        # Arbr's classifiers read the latest turn, so that is what their verdicts are about.
        item.text = cells.read_text(next(request.user_texts(newest_first=True), None))
        item.system = logs.texts_of(request)[1]
    item.served = _served(row, asked_for, request)

    axis = label_key(log.options.axis or DEFAULT_AXIS)
    task, by = name_in(row, "task_type"), name_in(row, "classified_by")
    confidence = cell(row, "confidence", cells.read_probability)
    name, kind = _CLASSIFIERS.get(by or "", (MERGED, MERGED))
    verdicts = []
    if task and by == "provided":
        item.axis, item.label, item.labelled_at = axis, task, item.timestamp
        item.label_source = log.options.label_source or "arbr:provided"
    elif task:
        verdicts.append(Verdict(axis, name, kind, None, Outcome.ANSWERED, task, confidence))
    if tier := name_in(row, "difficulty"):
        score = cell(row, "difficulty_score", cells.read_number)
        verdicts.append(
            Verdict("difficulty", name, kind, None, Outcome.ANSWERED, tier, score=score)
        )
    log.tally["no text"] += item.text is None
    log.tally["no confidence"] += by == "ai" and confidence is None
    log.tally[by if by in ("ai", "keyword", "provided") else "unattributed"] += task is not None
    return [
        item,
        *(replace(item, axis=verdict.axis, label=None, verdict=verdict) for verdict in verdicts),
    ]


def _served(row: Cells, asked_for: str | None, request: Request | None) -> Served:
    status = _STATUSES.get(name_in(row, "status") or "")
    decision = name_in(row, "routing_decision")
    explain = logs.mapping_in(row, "routing_explain")
    provider, model = name_in(row, "provider"), name_in(row, "model")
    overrides = explain.get("overrides") or [explain.get("override")]
    last = overrides[-1] if isinstance(overrides, list) else None
    fell_from = None
    if isinstance(last, dict) and last.get("type") == "fallback":
        fell_from = name_in(last, "from")
    # An unpriced model is logged at 0, and the CSV has no other sign of it.
    cost = cell(row, "total_cost", cells.read_amount)
    is_priced = cell(row, "known_pricing", cells.read_flag)
    basis = name_in(explain, "basis") if decision == "fallback" else decision
    answered = status in (None, 200)
    return Served(
        facts=request.facts() if request else logs.compact(model=asked_for),
        conversation=request.conversation() if request else None,
        status=status,
        decided_by=_DECIDERS.get(basis or ""),
        provider=None if decision == "fallback" else provider,
        model=fell_from if decision == "fallback" else model,
        served_provider=provider if answered else None,
        served_model=model if answered else None,
        input_tokens=count_in(row, "prompt_tokens"),
        output_tokens=count_in(row, "completion_tokens"),
        cache_read_tokens=count_in(row, "cached_read_tokens") or None,
        cache_write_tokens=count_in(row, "cache_write_tokens") or None,
        cost_usd=cost if is_priced or (cost and is_priced is None) else None,
        latency_ms=cell(row, "latency_ms", cells.read_amount),
        details=logs.compact(
            explanation=decision,
            routing_explain=explain or None,
            error=logs.safe_error(cell(row, "error_message", cells.read_text)),
            **{key: name_in(row, key) for key in ("application", "workflow", "department")},
        ),
    )


def _time(value: Any) -> int | None:
    """MongoDB's dumps wrap a time as {"$date": ...}, and a number in that as {"$numberLong": ...}."""
    while isinstance(value, dict) and len(value) == 1:
        [value] = value.values()
    return cells.read_time(value)
