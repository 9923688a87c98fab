"""vLLM Semantic Router's replay records, alone or in pages, and its eval records."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from routelab.core.record import Record, Served
from routelab.core.request import Request
from routelab.core.verdict import Outcome, Verdict, label_key
from routelab.lab.importing import cells, logs
from routelab.lab.importing.logs import Cells, Log, cell, count_in, mapping_in, name_in

_PAGE = "data"
_PREFIX = "classifier:"
FEEDBACK_AXIS = "fit"


def recognises(row: Cells) -> bool:
    keys = logs.first_entry(row, _PAGE).keys()
    return (
        row.get("object") == "router_replay.list"
        or {"original_text", "decision_result"} <= keys
        or ("id" in keys and bool({"signal_values", "lifecycle_state", "original_model"} & keys))
    )


def records(log: Log) -> Iterator[Record]:
    yield from log.read(lambda line, row: _records(line, row, log), _PAGE)
    log.note(
        "Semantic Router keeps no classifier's type, version, latency or cost, so classifiers "
        "can be compared only on their answers."
    )
    notes = {
        "no text": (
            "records with no prompt, which rules out labelling, training and running again: {:,}. "
            "Save the pages with showDetails=true."
        ),
        "cut": "records with a prompt that was cut, which cannot be trained on or run again: {:,}.",
        "no verdict": "records with no classifier signal, which give only routes, tokens and costs: {:,}.",
        "all or nothing": "records with scores of only 1 and 0, which say nothing about calibration: {:,}.",
    }
    log.note_counts(notes)


def _records(line: int, row: Cells, log: Log) -> list[Record]:
    if row.get("object") == "router_replay.list":
        return []  # Go writes an empty page as null.
    item = Record(line, name_in(row, "id"), log.options.source or "semantic-router")
    request = _request(row)
    item.text = cell(row, "prompt", cells.read_text) or cell(row, "original_text", cells.read_text)
    item.cut = bool(item.text and cell(row, "prompt_truncated", cells.read_flag))
    if request is not None:
        item.system = logs.texts_of(request)[1]
        # The classifiers read the current turn.
        current = cells.read_text(next(request.user_texts(newest_first=True), None))
        if current and (item.cut or not item.text):
            item.text, item.cut = current, False
    if item.id is None and not item.text:
        raise ValueError("this record has neither an id nor a text")
    item.session = name_in(row, "session_id")
    item.timestamp = cell(row, "timestamp", cells.read_time)
    if item.id is not None and row.get("lifecycle_state") != "in_progress":
        item.served = _served(row, request)

    verdicts, feedback = _verdicts(row, log.options.axis), _feedback(row, item)
    log.tally["no text"] += not item.text
    log.tally["cut"] += item.cut
    log.tally["no verdict"] += not verdicts
    log.tally["all or nothing"] += any(
        verdict.probabilities and set(verdict.probabilities.values()) <= {0, 1}
        for verdict in verdicts
    )
    return (
        [replace(item, axis=verdict.axis, verdict=verdict) for verdict in verdicts] or [item]
    ) + feedback


def _request(row: Cells) -> Request | None:
    """Return None for a body that was cut or is of another API. The prompt has its own field."""
    with suppress(ValueError, TypeError, RecursionError):
        request = Request(json.loads(row.get("request_body") or ""))
        request.facts()  # Reads every turn.
        return request
    return None


def _verdicts(row: Cells, axis: str | None) -> list[Verdict]:
    scores: dict[str, dict[str, float]] = defaultdict(dict)
    values = {**mapping_in(row, "signal_confidences"), **mapping_in(row, "signal_values")}
    for key in values:
        name, _, label = key.removeprefix(_PREFIX).partition(":")
        if key.startswith(_PREFIX) and cells.read_name(name) and cells.read_name(label):
            scores[name][label] = cell(values, key, cells.read_probability) or 0.0
    listed = mapping_in(row, "signals").get("classifier") or []
    if not isinstance(listed, list):
        raise ValueError("signals.classifier is not a list")
    # The list settles a tie, which goes to the label that the config declares first.
    tops = dict(
        entry.split(":", 1) for entry in filter(None, map(cells.read_name, listed)) if ":" in entry
    )
    errors = {
        key.removeprefix(_PREFIX): str(error)
        for holder in (row, mapping_in(row, "route_diagnostics"))
        for key, error in mapping_in(holder, "signal_errors").items()
        if key.startswith(_PREFIX)
    }
    verdicts = []
    for name in filter(None, dict.fromkeys([*scores, *tops, *errors])):
        verdict = Verdict(label_key(axis or name), name, None, None, Outcome.ANSWERED)
        given = scores.get(name, {})
        if name in errors:
            verdict.outcome, verdict.rationale = Outcome.FAILED, logs.safe_error(errors[name])
        else:
            verdict.value = tops.get(name) or max(given, key=given.__getitem__, default=None)
            verdict.confidence = given.get(verdict.value or "")
            verdict.probabilities = given or None
        verdicts.append(verdict)
    return verdicts


def _feedback(row: Cells, item: Record) -> list[Record]:
    outcomes = row.get("outcomes") or []
    if not isinstance(outcomes, list) or not all(isinstance(outcome, dict) for outcome in outcomes):
        raise ValueError("outcomes is not a list of JSON objects")
    return [
        replace(
            item,
            axis=FEEDBACK_AXIS,
            label=label,
            label_source=f"semantic-router:{name_in(outcome, 'source') or 'unknown'}",
            labelled_at=cell(outcome, "timestamp", cells.read_time),
        )
        for outcome in outcomes
        if (label := name_in(outcome, "verdict"))
    ]


def _served(row: Cells, request: Request | None) -> Served:
    asked_for, model = name_in(row, "original_model"), name_in(row, "selected_model")
    decision, status = name_in(row, "decision"), count_in(row, "response_status")
    decided_by = "rule" if decision else "literal" if model and asked_for == model else "default"
    in_dollars = name_in(row, "currency") in (None, "USD")
    return Served(
        facts=request.facts(model=asked_for or request.model)
        if request
        else logs.compact(model=asked_for),
        conversation=request.conversation() if request else None,
        status=status,
        decided_by="cache" if cell(row, "from_cache", cells.read_flag) else decided_by,
        model=model,
        served_model=model if (status or 200) < 400 else None,
        input_tokens=count_in(row, "prompt_tokens"),
        output_tokens=count_in(row, "completion_tokens"),
        cost_usd=cell(row, "actual_cost", cells.read_amount) if in_dollars else None,
        latency_ms=cell(row, "duration_ms", cells.read_amount),
        details=logs.compact(
            explanation=f'decision "{decision}"' if decision else "no decision matched",
            category=name_in(row, "category"),
            recipe=name_in(row, "recipe"),
        ),
    )
