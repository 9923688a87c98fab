"""What an import tells its user."""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import pandas as pd
from sqlalchemy import Connection, select

from routelab.core import wording as say
from routelab.core.interface import command, option
from routelab.core.record import Record
from routelab.core.verdict import STRONG_CORRECT
from routelab.lab.evidence.notes import tie_note
from routelab.lab.importing.rows import Findings
from routelab.lab.results.summaries import Summary
from routelab.store import queries
from routelab.store.schema import labels, verdicts

_NOTES_BY_COUNT = {
    "labels_with_no_item": (
        "Labelled texts that match no stored request, and so were added as new: {:,}. A text must "
        "match to the last space and line break. If a spreadsheet may have changed it, label by id."
    ),
    "conflicts": (
        "Requests on which the labellers disagree: {:,}. Each person's label is kept, and the "
        "majority's counts."
    ),
    "corrected": "Labels that replaced an earlier one: {:,}.",
    "superseded": "Labels that were not applied, because the store has a later one: {:,}.",
    "kept_erased": "Requests that get no text, because it was forgotten or expired: {:,}.",
    "same_verdict_other_label": (
        "Rows that repeat a stored verdict with another label, and so were added as new: {:,}. "
        "To correct labels, import a file that has only ids or texts, and labels."
    ),
}


def next_step(connection: Connection) -> str:
    if STRONG_CORRECT in queries.axis_names(connection).values():
        return f"Next, see which requests need the strong model with {command('tune routes')}."
    if not connection.scalar(select(verdicts.c.id).limit(1)):
        run = command("run", config="router.yaml")
        return f"Next, find their topics with {command('discover')}, or get verdicts with {run}."
    if not connection.scalar(select(labels.c.id).limit(1)):
        return f"Next, label some requests with {command('label')}, to see who is right."
    return f"Next, see which classifier is right most often with {command('compare')}."


def summarise(
    counts: Counter[str],
    findings: Findings,
    conflicts: pd.DataFrame,
    step: str,
    preview: Sequence[Record] | None,
) -> Summary:
    """`preview` is None unless this was a dry run."""
    nouns = {"items": "request", "verdicts": "verdict", "labels": "label"}
    added = say.listing(say.count(counts[key], noun) for key, noun in nouns.items())
    sentence = f"Added {added}." if preview is None else f"This would add {added}."
    facts: dict[str, Any] = {key: counts[key] for key in (*nouns, "repeats", "rows")}
    tables = {}
    if preview is not None:
        facts["preview"] = [_as_stored(record) for record in preview]
        tables["The first rows, as they would be stored"] = pd.DataFrame(facts["preview"]).fillna(
            ""
        )
        step = f"Nothing was stored. If this is right, import without {option('dry_run', True)}."
    if counts["repeats"]:
        sentence += f" {say.count(counts['repeats'], 'row was', 'rows were')} already stored."
    if skipped := findings.skipped.total():
        sentence += f" {say.count(skipped, 'row')} could not be read; the reasons are below."
        tables["Rows that could not be read"] = pd.DataFrame(
            {"place and reason": findings.problems}
        )
    if len(conflicts):
        tables["Where the labellers disagree"] = conflicts
    notes = [note.format(counts[key]) for key, note in _NOTES_BY_COUNT.items() if counts[key]]
    notes += filter(None, [tie_note(counts["ties"])])
    facts |= {"skipped": skipped, "problems": findings.problems, "conflicts": counts["conflicts"]}
    facts["ties"] = counts["ties"]
    return Summary("Import", f"{sentence} {step}", facts, [*findings.notes, *notes], tables)


def _as_stored(record: Record) -> dict[str, Any]:
    time = record.timestamp and datetime.fromtimestamp(record.timestamp / 1e6, UTC).isoformat()
    row: dict[str, Any] = {
        "id": record.id,
        "text": record.text and say.shorten(record.text, 60),
        "session": record.session,
        "timestamp": time,
        "axis": record.axis,
        "label": record.label,
    }
    if verdict := record.verdict:
        row |= {"classifier": verdict.classifier, "verdict": verdict.value}
        row |= {"confidence": verdict.confidence}
    if call := verdict or record.served:
        row |= {"latency_ms": call.latency_ms, "cost_usd": call.cost_usd}
    return {name: value for name, value in row.items() if value is not None}
